"""Drawing a seed's arms once for all the entries of a sweep, on a CPU.

Generating fresh arms can be 40% of a run. So the runs of one seed take turns: a segment's draws are
made and kept, and then each run plays that segment.
"""

import collections
import dataclasses
import math
from collections.abc import Callable

import jax
import numpy as np

from fedjax_bandits._jax.jaxprs import equations, output_size
from fedjax_bandits._jax.retracing import afresh
from fedjax_bandits._jax.stacks import zeros_like
from fedjax_bandits.components import BUILT_IN
from fedjax_bandits.engine.segments import block_rounds, power_of_two
from fedjax_bandits.engine.world import Seeded
from fedjax_bandits.interfaces import Draw
from fedjax_bandits.interfaces.wrapper import layers
from fedjax_bandits.simulation import memory, programs, sizing
from fedjax_bandits.simulation.batches import Player
from fedjax_bandits.simulation.plan import Plan
from fedjax_bandits.simulation.process import is_debugging
from fedjax_bandits.storage.progress import Batch, Progress

_FEWEST_RUNS, _MOST_RUNS = 4, 32  # that share a draw
_FEWEST_FEATURES = 2**27  # numbers in all runs; with fewer, the compiling costs more than is saved
_DRAWN_BYTES = 2**27  # on each core
_FEWEST_BLOCKS = 16  # in a segment
_GENERATORS = ("xor", "random_bits")  # ours and JAX's


def where_it_pays(plan: Plan, runs: np.ndarray) -> Plan:
    """Let the plan's runs share their draws, if that saves time and there is memory to spare."""
    context, problem = plan.context, plan.context.job.problem
    seeds = len(np.unique(runs % len(context.job.seeds)))
    together = min(_MOST_RUNS, math.ceil(len(runs) / max(seeds, context.devices.cores)))
    features = problem.arms * problem.dim
    is_large = len(runs) * problem.rounds * problem.width * features >= _FEWEST_FEATURES
    # A stretch may then begin with empty slots, which a user's `observe_many` need not expect.
    is_known = {*map(type, layers(plan.algorithm))} <= BUILT_IN and not plan.algorithm.simultaneous
    can_read = plan.batch_size is None and (is_known or not plan.stretches)
    can_read &= not plan.algorithm._may_stop()  # such runs do not keep step
    if together < _FEWEST_RUNS or not is_large or not can_read or is_debugging():
        return plan

    one = (context.setting, plan.seed_world.outputs, np.int32(0))
    traced, draw = jax.make_jaxpr(afresh(_draw_one), return_shape=True)(*one)
    drawing = (step for step in equations(traced.jaxpr) if step.primitive.name in _GENERATORS)
    if 2 * max(map(output_size, drawing), default=0) < features:  # the arms are only looked up
        return plan
    rounds = _DRAWN_BYTES // (problem.width * memory.bytes_in(draw))
    capacity = min(plan.capacity, power_of_two(rounds))
    if capacity < _FEWEST_BLOCKS * block_rounds(problem.width):
        return plan
    sharing = dataclasses.replace(plan, capacity=capacity, runs_per_draw=together)
    needed = context.devices.cores * (2 * _DRAWN_BYTES + together * sizing.array_bytes(plan))
    return sharing if sharing.stretches == plan.stretches and 2 * needed < context.memory else plan


def in_groups(plan: Plan, batches: list[Batch]) -> list[list[Batch]]:
    """Cut the runs evenly into groups, each of one seed and equally far on."""
    alike = collections.defaultdict(list)
    for batch in batches:
        alike[batch.runs[0] % len(plan.context.job.seeds), batch.before].append(batch)
    counts = ((own, math.ceil(len(own) / plan.runs_per_draw)) for own in alike.values())
    return [own[first::count] for own, count in counts for first in range(count)]


def play_group(
    plan: Plan, group: list[Batch], progress: Progress, goes_on: Callable[[int], bool]
) -> None:
    """Play a group to the horizon, or until `goes_on` returns false."""
    players = [Player(plan, batch, progress) for batch in group]
    first, drawn = players[0], zeros_like(plan.draw_ahead.outputs)
    while first.carry.before < plan.context.job.rounds:
        segment = plan.segments.after(first.carry.before)
        schedule = first.stages().schedule(segment, first.carry.totals.pulls)
        shared = (plan.context.setting, plan.segments.on_devices(segment))
        drawn = plan.draw_ahead(shared, *first.inputs, schedule.slots, drawn)
        for player in players:
            stages = player.stages(drawn)._replace(schedule=lambda *_, known=schedule: known)
            if not goes_on(player.play_segment(stages)):
                return


def _draw_one(setting: programs.Setting, seeded: Seeded, index: jax.Array) -> Draw:
    world = programs.world_of(setting, seeded, None)
    return world.env.draw(world.instance, world.keys.pulls, index, index)

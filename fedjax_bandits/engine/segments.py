"""A run is played one segment at a time: some thousands of rounds, in arrays of a fixed size.

So one program can serve every horizon, and memory does not grow with it. A segment is a whole
number of blocks. A block is the unit in which arrivals are drawn and health is checked.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from fedjax_bandits._jax import control, random
from fedjax_bandits._jax.fusing import fused
from fedjax_bandits._jax.linalg import on_cpu, once
from fedjax_bandits.engine.world import Keys, Slots, in_working_precision
from fedjax_bandits.interfaces import Arrivals, Problem

NEVER = np.int32(2**31 - 1)

_BLOCK_PULLS, _MOST_BLOCK_ROUNDS = 2**11, 128
_SEGMENT_PULLS, _SEGMENT_PRODUCTS, _MOST_SEGMENT_ROUNDS = 2**17, 2**30, 2**15
_CPU_SEGMENT_PULLS = 2**18  # a core plays one run at a time, so it has room for longer segments
_BLOCKS_AT_ONCE = 8  # of arrivals, on an accelerator
_MOST_COMPARED = 2**8  # a CPU finds a round among more by bisection
_FITTED_ROUNDS = 2**13  # a caller may map thousands of runs, and each holds a segment
# The first segments end after these many pulls, if stretches are an option.
_EARLY_PULLS = (2**8, 2**11, 2**14)
EARLY_EXCHANGES = 200  # the first 200 exchanges of a segment are ignored when choosing the driver


class Segment(NamedTuple):
    before: Int[Array, ""]  # rounds already played
    length: Int[Array, ""]
    record: Int[Array, " window"]  # the next rounds to keep, padded with `NEVER`
    checks: Int[Array, " window"]  # those at which health is checked, padded in the same way

    def records_before(self, round: Array) -> Array:
        """Count the rounds to keep that come before `round`."""
        return search(self.record, round).astype(jnp.int32)

    def has_check(self, before: Array, end: Array) -> Array:
        passed = search(self.checks, jnp.stack([before, end]), side="right")
        return passed[1] > passed[0]


class Schedule(NamedTuple):
    """Who acts in a segment."""

    slots: Slots  # [capacity, width]
    pulls: Int[Array, ""]  # made by the end of the segment
    stray_round: Int[Array, ""]  # the first round whose agents break the contract of `Arrivals`


def block_rounds(width: int) -> int:
    return min(power_of_two(_BLOCK_PULLS // width), _MOST_BLOCK_ROUNDS)


def segment_capacity(problem: Problem, alone_on_cpu: bool = False) -> int:
    """Return the most rounds in a segment. Costly rounds get fewer, so a job can stop soon."""
    pulls = _CPU_SEGMENT_PULLS if alone_on_cpu else _SEGMENT_PULLS
    pulls = min(pulls, _SEGMENT_PRODUCTS // (problem.arms * problem.dim**2))
    rounds = min(power_of_two(pulls // problem.width), _MOST_SEGMENT_ROUNDS)
    return max(rounds, block_rounds(problem.width))


def fitted_capacity(problem: Problem, rounds: int) -> int:
    """Return a capacity that is no larger than `rounds` needs."""
    needed = max(power_of_two(2 * min(rounds, _FITTED_ROUNDS) - 1), block_rounds(problem.width))
    return min(segment_capacity(problem), needed)


def segment_length(before: Any, rounds: Any, capacity: int, width: int, turns: int) -> Any:
    """Return the rounds in the segment that follows `before` rounds, for Python or JAX integers.

    `turns` is the number of turns in a round, or 0 if stretches are not an option. If they are,
    the first segments are short, to find out early which driver is quicker.
    """
    length = capacity - before % capacity
    for pulls in reversed(_EARLY_PULLS):
        end = min(capacity, max(power_of_two(pulls // width), block_rounds(width)))
        if end * turns > EARLY_EXCHANGES:
            length += (before < end) * (end - before - length)
    return length + (rounds - before < length) * (rounds - before - length)


def draw_schedule(
    arrivals: Arrivals, keys: Keys, segment: Segment, pulls: Array, capacity: int, distinct: bool
) -> Schedule:
    """Draw the arrivals and tie-breaks. With `distinct`, look for an agent that comes twice."""
    arrivals, block = in_working_precision(arrivals), block_rounds(arrivals.width)
    block = block if on_cpu() else math.gcd(_BLOCKS_AT_ONCE * block, capacity)

    def add_block(index: Array, schedule: Schedule) -> Schedule:
        offsets = index * block + jnp.arange(block, dtype=jnp.int32)
        inside = offsets < segment.length
        ids = control.each(lambda i: arrivals.draw(keys.arrivals, i), segment.before + offsets)
        stray = inside & is_stray(ids, arrivals, distinct)
        active = (ids >= 0) & inside[:, None]
        if arrivals.everyone:
            counts = jnp.arange(1, active.size + 1, dtype=jnp.int32)
            made = schedule.pulls + jnp.minimum(
                counts, jnp.sum(inside, dtype=jnp.int32) * ids.shape[1]
            )
        else:
            made = schedule.pulls + running_count(active.ravel())
        own = made - active.ravel()
        bits = once(lambda: random.bits(keys.choices, own))
        own, bits = own.reshape(active.shape), bits.reshape(active.shape)
        drawn = Slots(jnp.clip(ids, 0, arrivals.agents - 1).astype(jnp.int32), active, own, bits)
        slots = jax.tree.map(
            lambda rows, new: jax.lax.dynamic_update_slice_in_dim(rows, new, index * block, 0),
            schedule.slots,
            drawn,
        )
        first_stray = jnp.min(jnp.where(stray, segment.before + offsets + 1, NEVER))
        return Schedule(slots, made[-1], jnp.minimum(schedule.stray_round, first_stray))

    nobody = no_slots(capacity, arrivals.width)
    blocks = (segment.length + (block - 1)) // block
    loop = functools.partial(control.fori_loop, np.int32(0), blocks, add_block)
    return fused(loop, Schedule(nobody, pulls, NEVER))  # type: ignore[arg-type]


def no_slots(rounds: int, width: int) -> Slots:
    kinds = (jnp.int32, bool, jnp.int32, jnp.uint32)
    return Slots(*(jnp.zeros((rounds, width), kind) for kind in kinds))


def running_count(flags: Array) -> Array:
    if not on_cpu():
        return jnp.cumsum(flags, dtype=jnp.int32)
    return control.scan(lambda count, flag: (count + flag,) * 2, jnp.int32(0), flags)[1]


def search(ordered: Array, values: Array, side: str = "left") -> Array:
    """Apply `searchsorted`, as one kernel and not a loop unless a CPU would be slowed down."""
    is_long = on_cpu() and len(ordered) > _MOST_COMPARED
    return jnp.searchsorted(ordered, values, side, method="scan" if is_long else "compare_all")


def is_stray(ids: Int[Array, "rounds width"], arrivals: Arrivals, distinct: bool) -> Array:
    wrong = (ids < -1) | (ids >= arrivals.agents) | (ids != ids.astype(jnp.int32))
    if arrivals.everyone:
        wrong |= ids != jnp.arange(arrivals.agents)
    elif distinct and arrivals.width > 1:
        ordered = jnp.sort(ids, axis=1)
        wrong |= (ordered >= 0) & (ordered == jnp.roll(ordered, 1, axis=1))
    return wrong.any(axis=1)


def power_of_two(most: int) -> int:
    """Return the largest that is at most `most`, or 1."""
    return 2 ** max(most.bit_length() - 1, 0)

"""The two compiled programs behind `simulate`: start a wave of seeds, and advance it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Int

from fedjax_bandits.interfaces import Algorithm, Arrivals, Environment
from fedjax_bandits.simulation.driver import Players, Runs, play_block, start_runs
from fedjax_bandits.simulation.world import World, make_world


class Inputs(NamedTuple):
    """The numbers of a job. Changing them compiles nothing."""

    groups: tuple[Algorithm, ...]
    env: Environment
    arrivals: Arrivals
    record: Int[Array, " records"]


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the programs are compiled for, beside the shapes of their inputs."""

    rounds: int
    stacked: tuple[int | None, ...]  # each device's share of a group; None for a lone algorithm
    mesh: Mesh | None  # axes "seed" and "entry"

    def inputs_spec(self) -> Any:
        groups = tuple(PartitionSpec("entry") if n else PartitionSpec() for n in self.stacked)
        return Inputs(groups, *[PartitionSpec()] * 3)  # type: ignore[arg-type]

    def wave_spec(self) -> Any:
        """A wave is the `Runs` of some seeds, whose leaves start [seeds] or [seeds, group]."""
        by_seed = PartitionSpec("seed")
        groups = tuple(PartitionSpec("seed", "entry") if n else by_seed for n in self.stacked)
        return Runs(by_seed, groups, groups)  # type: ignore[arg-type]


@jax.jit(static_argnames="layout")
def start_wave(inputs: Inputs, seeds: Array, layout: Layout) -> Runs:
    def start(inputs: Inputs, seed: Array) -> Runs:
        players, world = (
            Players(inputs.groups, layout.stacked),
            world_of(inputs, seed, layout.rounds),
        )
        return start_runs(players, world, len(inputs.record))

    return _over_devices(jax.vmap(start, (None, 0)), layout)(inputs, seeds)


@jax.jit(static_argnames="layout", donate_argnames="wave")
def advance_wave(inputs: Inputs, seeds: Array, wave: Runs, blocks: Array, layout: Layout) -> Runs:
    """Play the blocks from `blocks[0]` up to `blocks[1]`."""

    def advance(inputs: Inputs, seed: Array, runs: Runs, blocks: Array) -> Runs:
        players, world = (
            Players(inputs.groups, layout.stacked),
            world_of(inputs, seed, layout.rounds),
        )
        next_block = functools.partial(play_block, players, world, inputs.record)
        return jax.lax.fori_loop(blocks[0], blocks[1], next_block, runs)

    over_seeds = jax.vmap(advance, (None, 0, 0, None))
    return _over_devices(over_seeds, layout, layout.wave_spec(), PartitionSpec())(
        inputs, seeds, wave, blocks
    )


def world_of(inputs: Inputs, seed: Any, rounds: int) -> World:
    return make_world(inputs.env, inputs.arrivals, jax.random.key(seed), rounds)


def _over_devices(function: Callable[..., Runs], layout: Layout, *more_specs: Any) -> Any:
    """Share `function(inputs, seeds, *more)` among the devices, if there are several."""
    if layout.mesh is None:
        return function
    specs = (layout.inputs_spec(), PartitionSpec("seed"), *more_specs)
    return jax.shard_map(
        function, mesh=layout.mesh, in_specs=specs, out_specs=layout.wave_spec(), check_vma=False
    )

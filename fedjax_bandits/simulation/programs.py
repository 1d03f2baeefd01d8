"""The two compiled programs behind `simulate`: start a wave of seeds, and advance it.

All algorithms play each block of draws, which is made once. Alike algorithms form a group,
with their leaves stacked, and a second `vmap` runs over it.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Int

from fedjax_bandits.interfaces import Algorithm, Arrivals, Environment
from fedjax_bandits.simulation.driver import Run, play_block, start_run
from fedjax_bandits.simulation.world import World, draw_block, make_world

# XLA's older CPU code generator compiles these programs twice as fast. JAX 0.11 removed it.
_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else None


class Inputs(NamedTuple):
    """The numbers of a job. Changing them compiles nothing."""

    groups: tuple[Algorithm, ...]
    env: Environment
    arrivals: Arrivals
    record: Int[Array, " records"]


class Wave(NamedTuple):
    """Some seeds, part of the way through. Runs start [seeds], or [seeds, group] if stacked."""

    seeds: Array
    pulls: Int[Array, " seeds"]
    runs: tuple[Run, ...]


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
        by_seed = PartitionSpec("seed")
        runs = tuple(PartitionSpec("seed", "entry") if n else by_seed for n in self.stacked)
        return Wave(by_seed, by_seed, runs)  # type: ignore[arg-type]


@jax.jit(static_argnames="layout", compiler_options=_OPTIONS)
def start_wave(inputs: Inputs, seeds: Array, layout: Layout) -> Wave:
    def start_seed(inputs: Inputs, seed: Array) -> Wave:
        start = functools.partial(
            start_run, world=world_of(inputs, seed, layout.rounds), records=len(inputs.record)
        )
        runs = _each_group(start, layout, inputs.groups)
        return Wave(seed, jnp.int32(0), runs)

    return _each_seed(start_seed, layout, PartitionSpec("seed"))(inputs, seeds)


@jax.jit(static_argnames="layout", donate_argnames="wave", compiler_options=_OPTIONS)
def advance_wave(inputs: Inputs, wave: Wave, blocks: Int[Array, "2"], layout: Layout) -> Wave:
    """Play the blocks from `blocks[0]` up to `blocks[1]`."""

    def advance_seed(inputs: Inputs, wave: Wave, blocks: Array) -> Wave:
        world = world_of(inputs, wave.seeds, layout.rounds)

        def next_block(index: Array, wave: Wave) -> Wave:
            block = draw_block(world, index, wave.pulls)

            def play(algorithm: Algorithm, run: Run) -> Run:
                return play_block(algorithm, world.problem, run, block, wave.pulls, inputs.record)

            runs = _each_group(play, layout, inputs.groups, wave.runs)
            return Wave(wave.seeds, wave.pulls + block.active.sum(dtype=jnp.int32), runs)

        return jax.lax.fori_loop(blocks[0], blocks[1], next_block, wave)

    return _each_seed(advance_seed, layout, layout.wave_spec(), shared=1)(inputs, wave, blocks)


def world_of(inputs: Inputs, seed: Any, rounds: int) -> World:
    return make_world(inputs.env, inputs.arrivals, jax.random.key(seed), rounds)


def _each_group(function: Callable[..., Run], layout: Layout, *groups: Any) -> tuple[Run, ...]:
    return tuple(
        jax.vmap(function, axis_size=size)(*arguments) if size else function(*arguments)
        for size, *arguments in zip(layout.stacked, *groups, strict=True)
    )


def _each_seed(function: Callable[..., Wave], layout: Layout, spec: Any, shared: int = 0) -> Any:
    """Map `function(inputs, per_seed, *shared)` over seeds, and over devices if there are many."""
    mapped = jax.vmap(function, (None, 0, *[None] * shared))
    if layout.mesh is None:
        return mapped
    specs = (layout.inputs_spec(), spec, *[PartitionSpec()] * shared)
    return jax.shard_map(
        mapped, mesh=layout.mesh, in_specs=specs, out_specs=layout.wave_spec(), check_vma=False
    )

"""The one scan over rounds, for one seed. Every algorithm of a call plays each round's draws."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from fedjax_bandits.interfaces import Algorithm
from fedjax_bandits.kernels import control
from fedjax_bandits.simulation.reports import (
    Played,
    Report,
    empty_report,
    report_block,
    score_round,
)
from fedjax_bandits.simulation.totals import empty_ledger
from fedjax_bandits.simulation.turns import Network, play_round
from fedjax_bandits.simulation.world import (
    Slots,
    World,
    draw_block,
    draw_round,
    in_working_precision,
)


class Players(NamedTuple):
    """Groups of algorithms. Alike ones form one group, with their leaves stacked."""

    groups: tuple[Algorithm, ...]
    sizes: tuple[int | None, ...]  # None for a lone algorithm, which is not stacked

    def map(self, function: Callable[..., Any], *own: Any, shared: tuple[Any, ...] = ()) -> Any:
        """Return `function(algorithm, *own, *shared)` by group, given each of `own` by group."""

        def call(*arguments: Any) -> Any:
            return function(*arguments, *shared)

        return tuple(
            jax.vmap(call, axis_size=size)(*arguments) if size else call(*arguments)
            for size, *arguments in zip(
                self.sizes, in_working_precision(self.groups), *own, strict=True
            )
        )


class Runs(NamedTuple):
    """One seed, part of the way through, by group."""

    pulls: Int[Array, ""]
    networks: tuple[Network, ...]
    reports: tuple[Report, ...]


def start_runs(players: Players, world: World, records: int) -> Runs:
    def start(algorithm: Algorithm) -> Network:
        state = algorithm.init(world.problem, world.keys.algorithm)
        return Network(jax.tree.map(_strongly_typed, state), empty_ledger())

    reports = players.map(empty_report, shared=(world.problem, records))
    return Runs(jnp.int32(0), players.map(start), reports)


def play_block(players: Players, world: World, record: Array, block: Array, runs: Runs) -> Runs:
    """Play the block of rounds with this index. `record` lists the rounds to keep."""

    def next_round(networks: tuple[Network, ...], slots: Slots) -> tuple[Any, ...]:
        offer, draws = draw_round(world, slots)

        def play(algorithm: Algorithm, network: Network) -> tuple[Network, Played]:
            network, arms = play_round(
                algorithm, network, world.problem, offer, slots.active, draws.rewards
            )
            return network, score_round(arms, draws, network.ledger)

        return tuple(zip(*players.map(play, networks), strict=True))

    slots = draw_block(world, block, runs.pulls)
    networks, played = control.scan(next_round, runs.networks, slots)
    played = tuple(
        jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), group) if size else group
        for size, group in zip(players.sizes, played, strict=True)
    )
    states = tuple(network.state for network in networks)
    shared = (world.problem, slots, record)
    reports = players.map(report_block, states, runs.reports, played, shared=shared)
    return Runs(runs.pulls + slots.active.sum(dtype=jnp.int32), networks, reports)


def _strongly_typed(leaf: Any) -> Array:
    """A weakly typed leaf would change type in the first round, and compile everything twice."""
    leaf = jnp.asarray(leaf)
    return leaf.astype(leaf.dtype) if jax.typeof(leaf).weak_type else leaf

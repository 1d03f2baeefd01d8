"""The built-in metrics, and how any metric is computed from a played segment."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from fedjax_bandits._jax import control
from fedjax_bandits.components import component
from fedjax_bandits.engine.segments import Segment, block_rounds
from fedjax_bandits.engine.turns import Scores, make_pull
from fedjax_bandits.engine.world import Slots, World, draw_offers
from fedjax_bandits.interfaces import Algorithm, Draw, Metric, Pull, Snapshot, written_for
from fedjax_bandits.network.networked import inside_links, state_inside_links

_GROUP_BITS = 6


@component
class AgentRegret(Metric):
    axes = ("agent",)

    def of_pull(self, pull: Pull, draw: Draw, regret: Array) -> Array:
        return regret


@component
class AgentPulls(Metric):
    axes = ("agent",)

    def of_pull(self, pull: Pull, draw: Draw, regret: Array) -> ArrayLike:
        return 1


@component
class AgentMessages(Metric):
    """Counts the pulls, which each send `traffic_per_pull`. The drivers count the exchanges."""

    axes = ("agent",)

    def of_pull(self, pull: Pull, draw: Draw, regret: Array) -> ArrayLike:
        return pull.active


@component
class RowGroups(Metric):
    """Accepted rows and their reward, in each group of a log's rows. They give a replay's errors.

    All runs use the same groups, so the sums also show how far two runs share their rows.
    """

    axes = ("row_group", "accepted_and_reward")

    def of_pull(self, pull: Pull, draw: Draw, regret: Array) -> Array:
        return jnp.stack([pull.active, pull.reward])


@component
class EstimateError(Metric):
    axes = ("agent",)

    def of_state(self, now: Snapshot) -> Array:
        estimates = now.algorithm.acting_estimates(now.problem, now.state)
        if estimates is None:
            raise ValueError(
                f"{type(now.algorithm).__name__} gives no estimate of theta; an algorithm that "
                "keeps one returns it from acting_estimates"
            )
        latest, agents = jnp.maximum(now.pulls - 1, 0), jnp.arange(now.problem.agents)
        thetas = None
        if written_for(now.env, "true_theta", "draw"):
            thetas = jax.vmap(lambda agent: now.env.true_theta(now.instance, latest, agent))(agents)
        if thetas is None:
            raise ValueError(
                f"the env {type(now.env).__name__} gives no true theta; an env whose means are "
                "linear in one returns it from true_theta"
            )
        shape = (len(agents), -1, now.problem.dim)
        estimates = jnp.broadcast_to(estimates, (len(agents), *estimates.shape[1:]))
        gaps = estimates.reshape(shape) - thetas.reshape(shape)
        return jnp.sqrt(jnp.sum(gaps**2, axis=(1, 2)))


def sum_pulls(
    metrics: Sequence[Metric], world: World, segment: Segment, slots: Slots, scores: Scores
) -> dict[str, Array]:
    """Sum each metric between consecutive rounds to keep. A last row holds the rest."""
    block = block_rounds(world.problem.width)
    scores = Scores(*(part.reshape(slots.active.shape) for part in scores))

    def values_in(index: Array) -> tuple[Array, Slots, dict[str, Array]]:
        def cut(rows: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(rows, index * block, block).ravel()

        own, scored = jax.tree.map(cut, (slots, scores))
        rounds = segment.before + 1 + index * block + jnp.arange(block, dtype=jnp.int32)
        # XLA drops these draws unless a metric reads them.
        offers, draws = draw_offers(world, rounds.repeat(world.problem.width), own)
        pulls = make_pull(offers, own.active, scored.arms, draws.rewards, world.problem.replay)
        pulls = pulls._replace(reward=scored.reward)
        regret = scored.regret * jnp.nan if world.problem.replay else scored.regret
        values = {m.name: _summable(jax.vmap(m.of_pull)(pulls, draws, regret)) for m in metrics}
        return segment.records_before(rounds).repeat(world.problem.width), own, values

    def add_block(index: Array, sums: dict[str, Array]) -> dict[str, Array]:
        places, own, values = values_in(index)
        places = jnp.where(own.active, places, len(segment.record) + 1)
        return {
            m.name: sums[m.name]
            .at[(places, *_bins(m, world, own)[1])]
            .add(values[m.name], mode="drop")
            for m in metrics
        }

    def nothing(metric: Metric, values: Any) -> Array:
        bins, _ = _bins(metric, world, slots)
        return jnp.zeros((len(segment.record) + 1, *bins, *values.shape[1:]), values.dtype)

    shapes = control.shapes_of(functools.partial(values_in, jnp.int32(0)))[2]
    start = {metric.name: nothing(metric, shapes[metric.name]) for metric in metrics}
    return control.fori_loop(np.int32(0), (segment.length + (block - 1)) // block, add_block, start)


def read_state(
    metrics: Sequence[Metric],
    algorithm: Algorithm,
    world: World,
    state: Any,
    round: Array,
    pulls: Array,
) -> dict[str, Array]:
    algorithm, state = inside_links(algorithm), state_inside_links(algorithm, state)
    now = Snapshot(world.problem, round, pulls, algorithm, state, world.env, world.instance)
    return {metric.name: jnp.asarray(metric.of_state(now), float) for metric in metrics}


def _bins(metric: Metric, world: World, slots: Slots) -> tuple[tuple[int, ...], tuple[Array, ...]]:
    """Return the size of the axis that `of_pull` leaves out, if any, and each slot's place."""
    if isinstance(metric, RowGroups):
        return (2**_GROUP_BITS,), (_row_group(slots.pull),)
    if tuple(metric.axes[:1]) == ("agent",):
        return (world.problem.agents,), (slots.agent,)
    return (), ()


def _row_group(row: Array) -> Array:
    """Spread each run of 64 rows over the groups, from a hashed start. Saved results need it."""
    start = (jnp.uint32(row >> _GROUP_BITS) * np.uint32(0x9E3779B9)) >> (32 - _GROUP_BITS)
    return (row + jnp.int32(start)) % 2**_GROUP_BITS


def _summable(values: Any) -> Array:
    values = jnp.asarray(values)
    return values.astype(float if jnp.issubdtype(values.dtype, jnp.floating) else int)

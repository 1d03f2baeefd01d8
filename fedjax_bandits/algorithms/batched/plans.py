"""Planned LinUCB's policy for one batch: LinUCB, played ahead on the mean decision set.

On a finite pool the stages add up to one table, so that a round is one look-up. Otherwise they are
kept, and each pull scores its arms under one of them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from fedjax_bandits import kernels
from fedjax_bandits._jax import control, random
from fedjax_bandits._jax.linalg import inner, inverse_factor, matmul, root
from fedjax_bandits._jax.stacks import put, take
from fedjax_bandits.algorithms.batched import distributions
from fedjax_bandits.interfaces import Offer, Problem
from fedjax_bandits.kernels.choice import TIE_TOLERANCE

# A full stage at least doubles det Lambda, so this lets every eigenvalue grow 2^32-fold in a batch.
_STAGES_PER_DIM = 32


class Stage(NamedTuple):
    """The rule a(X) that one stage plays."""

    estimate: Float[Array, " dim"]
    beta: Float[Array, ""]
    factor: Float[Array, "dim dim"]  # W with W W' = Lambda^-1

    def arm(
        self, features: Float[Array, "*sets arms dim"], available: Bool[ArrayLike, "*sets arms"]
    ) -> Int[Array, "*sets"]:
        """Return the first arm whose upper bound ties with the highest."""
        widths = root(kernels.squared_widths(self.factor, features))
        scores = jnp.where(available, inner(features, self.estimate) + self.beta * widths, -jnp.inf)
        best = jnp.max(scores, axis=-1, keepdims=True)
        return jnp.int32(jnp.argmax(scores >= best - TIE_TOLERANCE * jnp.abs(best), axis=-1))


class Table(NamedTuple):
    """The stages of a batch on a finite pool."""

    cumulative: Float[Array, "sets arms"]  # probabilities, summed along the arms

    def with_stage(self, problem: Problem, index: Array, stage: Stage, share: Array) -> "Table":
        assert problem.pool is not None
        arms = stage.arm(problem.pool.features, problem.pool.available)
        reached = jnp.arange(problem.arms, dtype=jnp.int32) >= arms[:, None]
        return Table(self.cumulative + jnp.where(reached, share, 0))

    def draw_arm(self, offer: Offer) -> Int[Array, ""]:
        return random.categorical_in_row(offer.bits, self.cumulative, offer.info["set"])


class Stages(NamedTuple):
    """The stages of a batch on sets that are never the same twice."""

    stages: Stage  # stacked
    cumulative: Float[Array, " stages"]  # their chances, summed

    def with_stage(self, problem: Problem, index: Array, stage: Stage, share: Array) -> "Stages":
        reached = jnp.arange(len(self.cumulative), dtype=jnp.int32) >= index
        return Stages(
            put(self.stages, index, stage), self.cumulative + jnp.where(reached, share, 0)
        )

    def draw_arm(self, offer: Offer) -> Int[Array, ""]:
        stage = take(self.stages, random.categorical(offer.bits, self.cumulative))
        return stage.arm(offer.features, offer.available)


class Grams(NamedTuple):
    """A sum of E[x x'], without the ridge."""

    believed: Float[Array, "dim dim"]
    true: Float[Array, "dim dim"] | None  # if it may differ; read only to fail a run that diverges

    def plus(self, pulls: ArrayLike, mean: "Grams") -> "Grams":
        return jax.tree.map(lambda total, each: total + pulls * each, self, mean)


class Plan(NamedTuple):
    policy: Table | Stages
    mean: Grams  # of one pull


def plan(
    problem: Problem,
    mean_of: Callable[[Stage], Grams],
    estimate: Float[Array, " dim"],
    beta: Array,
    matrix: Float[Array, "dim dim"],
    pulls: Array,
) -> Plan:
    """Share out `pulls` among stages, starting from Lambda = `matrix`."""
    most = _STAGES_PER_DIM * problem.dim

    def add_stage(carry: tuple[Array, Array, Plan]) -> tuple[Array, Array, Plan]:
        index, left, (policy, planned) = carry
        stage = Stage(estimate, beta, inverse_factor(matrix + pulls * planned.believed))
        mean = mean_of(stage)
        mean_variance = jnp.sum(stage.factor * matmul(mean.believed, stage.factor))
        is_last = (left * mean_variance <= 1) | (index == most - 1)
        length = jnp.where(is_last, left, 1 / mean_variance)
        policy = policy.with_stage(problem, index, stage, length / pulls)
        return index + 1, left - length, Plan(policy, planned.plus(length / pulls, mean))

    def zeros(tree: Any, *rows: int) -> Any:
        return jax.tree.map(lambda leaf: jnp.zeros(rows + leaf.shape), tree)

    like = Stage(estimate, beta, matrix)
    policy: Table | Stages = (
        Stages(zeros(like, most), jnp.zeros(most))
        if problem.pool is None
        else Table(jnp.zeros(problem.pool.available.shape))
    )
    start = (jnp.int32(0), pulls, Plan(policy, zeros(control.shapes_of(lambda: mean_of(like)))))
    return control.while_loop(lambda carry: carry[1] > 0, add_stage, start)[2]


def stage_gram(
    problem: Problem, key: PRNGKeyArray, samples: int | None
) -> Callable[[Stage], Array]:
    """Return the function from a stage to E[a a']: exactly, or over `samples` drawn sets."""

    if (pool := problem.pool) is None:
        return lambda stage: distributions.sampled_gram(
            problem, key, samples, lambda sets: jax.nn.one_hot(stage.arm(sets, True), problem.arms)
        )
    shares = distributions.shares_of(pool, key, samples)

    def gram(stage: Stage) -> Array:
        played = jax.vmap(take)(pool.features, stage.arm(pool.features, pool.available))
        return kernels.design_gram(played, shares)

    return gram

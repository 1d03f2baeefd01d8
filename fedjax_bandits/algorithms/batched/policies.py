"""What an agent of batch elimination plays in one batch, and how the next policy follows.

A policy maps a decision set to probabilities. On a finite pool it is worked out for every set at
the end of a batch, so that a round is one look-up. Otherwise each set is worked out when met.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from fedjax_bandits._jax import random
from fedjax_bandits._jax.fusing import fused
from fedjax_bandits.algorithms.batched.distributions import (
    draw_counts,
    draw_sets,
    sampled_gram,
    shares_of,
)
from fedjax_bandits.interfaces import DecisionPool, Offer, Problem
from fedjax_bandits.kernels import exploration
from fedjax_bandits.kernels.design import ITERATIONS, design_gram, g_optimal_design

Survivors = Callable[[Array, Array], Array]  # from one set's features and available arms
ExpPol = Callable[..., exploration.SoftmaxMixture]  # from sets, survivors, designs and counts


class Sample(NamedTuple):
    """The decision sets that ExpPol learns from."""

    size: Int[Array, ""]
    most: int  # the largest size of any batch
    key: PRNGKeyArray
    counts: Int[Array, " sets"] | None  # how often the agent met each set; None to draw sets


class PoolPolicy(NamedTuple):
    """A policy on a finite pool."""

    cumulative: Float[Array, "sets arms"]  # probabilities, summed along the arms

    @classmethod
    def first(cls, problem: Problem, warm_start: bool) -> "PoolPolicy":
        pool = _pool(problem)
        if warm_start:
            return cls(random.accumulate(g_optimal_design(pool.features, pool.available)))
        return cls(random.accumulate(pool.available / pool.available.sum(1, float, keepdims=True)))

    def renewed(
        self, problem: Problem, survivors: Survivors, exp_pol: ExpPol, sample: Sample | None
    ) -> "PoolPolicy":
        """Return the next batch's policy. Without a sample, it is the G-optimal design."""
        pool = _pool(problem)
        sets = _with_designs(survivors, pool.features, pool.available)
        if sample is None:
            return PoolPolicy(random.accumulate(sets[2]))
        counts = sample.counts
        counts = draw_counts(pool, sample.key, sample.size) if counts is None else counts
        mixture = exp_pol(*sets, counts)
        policy = jax.vmap(exploration.mixed_softmax_policy, (None, 0, 0, 0))(mixture, *sets)
        return PoolPolicy(random.accumulate(policy))

    def mean_gram(
        self, problem: Problem, survivors: Survivors, key: PRNGKeyArray, samples: int | None
    ) -> Float[Array, "dim dim"]:
        """Return E[x x'] over all agents' sets: exactly, or over `samples` draws."""
        pool = _pool(problem)
        probabilities = jnp.diff(self.cumulative, axis=1, prepend=0)
        return design_gram(pool.features, shares_of(pool, key, samples)[:, None] * probabilities)

    def draw_arm(self, survivors: Survivors, offer: Offer) -> Int[Array, ""]:
        """Look up the offered set. `renewed` has already applied `survivors` to every set."""
        return random.categorical_in_row(offer.bits, self.cumulative, offer.info["set"])


class SampledPolicy(NamedTuple):
    """A policy on sets that are never the same twice."""

    mixture: exploration.SoftmaxMixture
    iterations: Int[Array, ""]  # of the G-optimal design; with none, play is uniform

    @classmethod
    def first(cls, problem: Problem, warm_start: bool) -> "SampledPolicy":
        return cls(exploration.empty_mixture(problem.dim), jnp.int32(ITERATIONS * warm_start))

    def renewed(
        self, problem: Problem, survivors: Survivors, exp_pol: ExpPol, sample: Sample | None
    ) -> "SampledPolicy":
        """Return the next batch's policy. Without a sample, it is the G-optimal design."""
        if sample is None:
            return self.first(problem, warm_start=True)
        features = draw_sets(problem, sample.key, sample.most)
        sets = _with_designs(survivors, features, jnp.ones(features.shape[:2], bool))
        mixture = exp_pol(*sets, jnp.arange(sample.most) < sample.size)
        return SampledPolicy(mixture, jnp.int32(ITERATIONS))

    def mean_gram(
        self, problem: Problem, survivors: Survivors, key: PRNGKeyArray, samples: int | None
    ) -> Float[Array, "dim dim"]:
        """Return the mean of x x' over `samples` draws."""
        every_arm = jnp.ones(problem.arms, bool)
        policy = jax.vmap(lambda arms: self._probabilities(survivors, arms, every_arm))
        return sampled_gram(problem, key, samples, policy)

    def draw_arm(self, survivors: Survivors, offer: Offer) -> Int[Array, ""]:
        probabilities = self._probabilities(survivors, offer.features, offer.available)
        cumulative = random.accumulate(probabilities)
        return jnp.where(cumulative[-1] > 0, random.categorical(offer.bits, cumulative), -1)

    def _probabilities(self, survivors: Survivors, features: Array, available: Array) -> Array:
        kept = survivors(features, available)
        design = g_optimal_design(features, kept, iterations=self.iterations)
        return exploration.mixed_softmax_policy(self.mixture, features, kept, design)


def _pool(problem: Problem) -> DecisionPool:
    assert problem.pool is not None
    return problem.pool


def _with_designs(
    survivors: Survivors, features: Array, available: Array
) -> tuple[Array, Array, Array]:
    kept = jax.vmap(survivors)(features, available)
    return features, kept, fused(lambda: g_optimal_design(features, kept))

"""What the algorithms for K arms share: a reward sum and a count for each arm, and their bounds."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from fedjax_bandits import kernels, validation
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import Algorithm, Arrivals, Offer, Problem
from fedjax_bandits.interfaces.left_out import Rewards, noise_for, or_one

_UNTRIED = 1e30  # above any upper bound


class ArmSums(NamedTuple):
    reward_sum: Float[Array, " arms"]
    count: Float[Array, " arms"]  # gossip makes fractions of it

    def plus(self, more: "ArmSums", weight: ArrayLike = 1) -> "ArmSums":
        return ArmSums(self.reward_sum + weight * more.reward_sum, self.count + weight * more.count)


def no_pulls(problem: Problem) -> ArmSums:
    return ArmSums(jnp.zeros(problem.arms), jnp.zeros(problem.arms))


def sums_of(problem: Problem, arm: Array, reward: Array, counts: ArrayLike = True) -> ArmSums:
    """Add up any number of pulls, but only those that `counts` marks."""
    is_arm = jnp.where(counts, arm, -1).reshape(-1, 1) == jnp.arange(problem.arms, dtype=jnp.int32)
    rewards = jnp.where(is_arm, reward.reshape(-1, 1), 0)
    return ArmSums(rewards.sum(axis=0), is_arm.sum(axis=0, dtype=float))


def summing_risk(sums: ArmSums) -> Array:
    """Bound the relative rounding error of sums that grew by about one pull at a time."""
    return jnp.finfo(sums.count.dtype).eps * jnp.max(sums.count)


@component
class ArmLearner(Algorithm):
    """An algorithm that ignores the features, and learns the mean of each arm."""

    _: KW_ONLY
    noise_std: float | None = None
    _assumes_unit_noise = True

    def __post_init__(self) -> None:
        if self.noise_std is not None:
            validation.non_negative("noise_std", self.noise_std)

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        changes = problem.sample_set is not None if problem.pool is None else not problem.pool.fixed
        if changes and problem.models == 1:
            raise ValueError(
                f"{type(self).__name__} ignores features, so it needs fixed arms, but this env's "
                "change from pull to pull; use one such as envs.Arms(means), or DLUCB"
            )

    def _left_out(self, rewards: Rewards) -> dict[str, Any]:
        return noise_for(self, rewards)

    def _pick(self, sums: ArmSums, exploration: Array, offer: Offer) -> Array:
        """Return the arm with the highest mean + noise_std sqrt(exploration / count).

        Arm t - 1 comes first in round t, and then any arm of which no pull is known.
        """
        is_untried = sums.count <= 0
        share = 1 / jnp.where(is_untried, 1, sums.count)
        bounds = sums.reward_sum * share + or_one(self.noise_std) * jnp.sqrt(exploration * share)
        opens = jnp.arange(len(bounds), dtype=jnp.int32) == offer.round - 1
        scores = jnp.where(opens, 2 * _UNTRIED, jnp.where(is_untried, _UNTRIED, bounds))
        return kernels.best_arm(scores, offer.available, offer.bits)

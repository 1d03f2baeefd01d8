"""What the algorithms for K arms share: a reward sum and a count for each arm, and their bounds."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax import control
from fedjax_bandits._jax.linalg import on_cpu, once
from fedjax_bandits._jax.stacks import put, stack, take
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import Algorithm, Offer, Problem
from fedjax_bandits.interfaces.left_out import Rewards, noise_for, or_one

_NO_PULL = 1e-9  # a count below this is none
_UNTRIED = 1e30  # above any upper bound


class ArmSums(NamedTuple):
    reward_sum: Float[Array, " arms"]
    pulls: Float[Array, " arms"]  # gossip makes fractions of it


def no_pulls(problem: Problem) -> ArmSums:
    return ArmSums(jnp.zeros(problem.arms), jnp.zeros(problem.arms))


def with_pulls(sums: ArmSums, arm: Array, reward: Array, weight: ArrayLike) -> ArmSums:
    """Add any number of pulls, each with its weight."""
    arm, reward, weight = map(jnp.ravel, (arm, reward, jnp.asarray(weight, float)))
    new = ArmSums(weight * reward, weight)
    if on_cpu():
        return _one_by_one(sums, arm, new)
    is_arm = arm == jnp.arange(len(sums.pulls), dtype=jnp.int32)[:, None]
    return jax.tree.map(lambda old, more: old + jnp.sum(is_arm * more, axis=1), sums, new)


def summing_risk(sums: ArmSums) -> Array:
    """Bound the relative rounding error of sums that grew by about one pull at a time."""
    return jnp.finfo(sums.pulls.dtype).eps * jnp.max(sums.pulls)


@component
class ArmLearner(Algorithm):
    """An algorithm that ignores the features, and learns the mean of each arm."""

    noise_std: float | None = None
    ignores_features = True
    _assumes_unit_noise = True

    def __post_init__(self) -> None:
        if self.noise_std is not None:
            validation.non_negative("noise_std", self.noise_std)

    def _left_out(self, rewards: Rewards) -> dict[str, Any]:
        return noise_for(self, rewards)

    def _pick(self, sums: ArmSums, exploration: Array, offer: Offer) -> Array:
        """Return the arm with the highest mean + noise_std sqrt(exploration / count).

        Arm t - 1 comes first in round t, and then any arm of which no pull is known.
        """
        variance = jnp.asarray(or_one(self.noise_std) ** 2 * exploration, float)
        bounds = _upper_bounds(*jax.lax.stop_gradient((sums, variance)))
        is_opening = offer.available.at[offer.round - 1].get(mode="fill", fill_value=False)
        best = kernels.best_arm(bounds, offer.available, offer.bits)
        return jnp.where(is_opening, offer.round - 1, best)


@jax.custom_batching.custom_vmap
def _upper_bounds(sums: ArmSums, variance: Array) -> Array:
    share = 1 / jnp.maximum(sums.pulls, _NO_PULL)
    bounds = sums.reward_sum * share + jnp.sqrt(variance * share)
    return jnp.where(sums.pulls < _NO_PULL, _UNTRIED, bounds)


@jax.custom_batching.custom_vmap
def _one_by_one(sums: ArmSums, arms: Array, new: ArmSums) -> ArmSums:
    def add_one(sums: ArmSums, pull: tuple[Array, ArmSums]) -> tuple[ArmSums, None]:
        arm, more = pull
        return put(sums, arm, jax.tree.map(jnp.add, take(sums, arm), more)), None

    return control.scan(add_one, sums, (arms, new))[0]


# Speed. Under `vmap`, both treat all agents' arms as one long row, which is faster on a CPU.


@_upper_bounds.def_vmap
def _bounds_of_all(size: int, batched: list[Any], sums: ArmSums, variance: Array) -> Any:
    if batched[1] or not all(batched[0]):
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
        return jax.vmap(_upper_bounds.fun, axes)(sums, variance), True
    bounds = once(lambda: _upper_bounds(jax.tree.map(jnp.ravel, sums), variance))
    return bounds.reshape(sums.pulls.shape), True


@_one_by_one.def_vmap
def _pulls_of_all(size: int, batched: list[Any], *operands: Any) -> Any:
    sums, arms, new = jax.tree.map(
        lambda is_batched, leaf: leaf if is_batched else stack(leaf, size), tuple(batched), operands
    )
    places = arms + sums.pulls.shape[1] * jnp.arange(size, dtype=jnp.int32)[:, None]
    rows = _one_by_one(*jax.tree.map(jnp.ravel, (sums, places, new)))
    return ArmSums(*(row.reshape(size, -1) for row in rows)), ArmSums(True, True)  # type: ignore[arg-type]

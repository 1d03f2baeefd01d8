"""What LinGapE and FALinPE share: their settings, the opening pulls, and the gap step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from fedjax_bandits import validation
from fedjax_bandits._jax.linalg import inner, matmul, root
from fedjax_bandits._jax.stacks import take
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import Algorithm, Arrivals, Offer, Problem
from fedjax_bandits.interfaces.left_out import Rewards, noise_for
from fedjax_bandits.kernels import RidgeModel


class Gap(NamedTuple):
    leader: Int[Array, ""]
    bound: Float[Array, ""]  # B, the most by which another arm may beat the leader
    next_arm: Int[Array, ""]


def gap_step(
    model: RidgeModel,
    features: Float[Array, "arms dim"],
    available: Bool[Array, " arms"],
    radius: ArrayLike,
) -> Gap:
    """Find the leader i, its rival j, and the arm whose pull most narrows the gap between them.

    1. The leader has the highest x' estimate.
    2. The rival has the highest B = (x_j - x_i)' estimate + radius |x_j - x_i|, in the V^-1 norm.
    3. The next arm has the highest (x' V^-1 (x_j - x_i))^2 / (1 + x' V^-1 x).

    A tie goes to the first arm. With one arm there is no rival, and B is minus infinity.
    """
    leader = _highest(inner(features, model.estimate), available)
    # Subtracting first gives a copy of the leader a bound of exactly 0, which allows a stop.
    differences = features - take(features, leader)
    whitened = matmul(differences, model.factor)
    bounds = inner(differences, model.estimate) + radius * root(inner(whitened, whitened))
    bounds = jnp.where(available & (jnp.arange(len(bounds)) != leader), bounds, -jnp.inf)
    rival = _highest(bounds, True)
    arms = whitened + matmul(take(features, leader), model.factor)
    narrowing = inner(arms, take(whitened, rival)) ** 2 / (1 + inner(arms, arms))
    return Gap(leader, take(bounds, rival), _highest(narrowing, available))


def _highest(scores: Array, available: ArrayLike) -> Array:
    return jax.lax.argmax(jnp.where(available, scores, -jnp.inf), 0, jnp.int32)


def opening_arm_or(arm: Array, pulled: Bool[Array, " arms"], offer: Offer) -> Array:
    """Return the first arm that nobody has pulled yet, or `arm` once the opening is over."""
    waiting = offer.available & ~pulled
    return jnp.where(waiting.any(), jax.lax.argmax(waiting, 0, jnp.int32), arm)


@component
class GapSearch(Algorithm):
    """An algorithm that takes gap steps until the bound B is at most `epsilon`."""

    noise_std: float | None = None
    epsilon: float = 0.0
    delta: float = 0.05
    ridge: float = 1.0
    theta_norm: float | None = None

    def __post_init__(self) -> None:
        validation.non_negative("epsilon", self.epsilon)
        validation.probability("delta", self.delta)
        validation.positive("ridge", self.ridge)
        for name in ("noise_std", "theta_norm"):
            if getattr(self, name) is not None:
                validation.non_negative(name, getattr(self, name))

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        if problem.models > 1:
            raise ValueError(
                f"{type(self).__name__} needs one theta for all arms, but this env gives each arm "
                "its own; give the arms one-hot features, as envs.Arms does"
            )

    def answer_tolerance(self, problem: Problem) -> float:
        return self.epsilon

    def _left_out(self, rewards: Rewards) -> dict[str, Any]:
        bound = {"theta_norm": rewards.theta_norm()} if self.theta_norm is None else {}
        return noise_for(self, rewards) | bound

"""The base of the UCB algorithms that take only a number or a schedule as their radius."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from fedjax_bandits import kernels, validation
from fedjax_bandits.algorithms.linear.learner import SelfNormalized, pooled_traffic, scheduled
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import Algorithm, Arrivals, Offer, Problem, Traffic
from fedjax_bandits.interfaces.left_out import Rewards, scale_for
from fedjax_bandits.kernels import RidgeModel


@component
class Optimist(Algorithm):
    """An algorithm that plays the highest upper bound, with a number or a schedule as radius."""

    _: KW_ONLY
    beta: float | Callable[[Any], ArrayLike] | None = None
    ridge: float = 1.0

    def __post_init__(self) -> None:
        if isinstance(self.beta, SelfNormalized):
            raise ValueError(
                f"{type(self).__name__} cannot take beta=SelfNormalized, whose bound holds only "
                "for plain ridge regression on one fixed parameter; give a number or a schedule"
            )
        if not (self.beta is None or callable(self.beta)):
            validation.non_negative("beta", self.beta)
        validation.positive("ridge", self.ridge)

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        if problem.models > 1:
            raise ValueError(
                f"{type(self).__name__} needs one parameter for all arms, but this environment "
                "has one for each arm"
            )

    def _left_out(self, rewards: Rewards) -> dict[str, Any]:
        return scale_for(self, "beta", rewards)

    def _pick(self, model: RidgeModel, offer: Offer) -> Array:
        scores = kernels.optimistic_scores(model, offer.features, scheduled(self.beta, offer.round))
        return kernels.best_arm(scores, offer.available, offer.bits)


@component
class Pooled(Optimist):
    """One learner that sees every pull. Its traffic is counted like that of `OFUL`."""

    def traffic_per_pull(self, problem: Problem) -> Traffic:
        return pooled_traffic(problem)

    def refuses_link(self, direction: str) -> str | None:
        if direction == "reward":
            return None
        return "it is one learner, whose messages are only counted; its rewards can cross reward="


def check_threshold(threshold: float | None) -> None:
    if threshold is not None:
        validation.at_least("threshold", threshold, 0)


def is_urgent(pulls: Array, gain: Array, threshold: ArrayLike) -> Array:
    """Tell whether n ln(det V / det(V - S)) passes the threshold, for n unsent pulls with sum S."""
    return kernels.trigger_fires(jnp.asarray(pulls, float) * gain, threshold)

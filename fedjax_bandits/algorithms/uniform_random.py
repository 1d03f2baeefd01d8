"""The baseline that learns nothing."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fedjax_bandits import kernels
from fedjax_bandits.components import component
from fedjax_bandits.protocols import Algorithm, Offer, Problem, Pull


@component
class UniformRandom(Algorithm):
    """Play a uniformly random available arm, and send nothing."""

    def init(self, problem: Problem, key: PRNGKeyArray) -> None:
        return None

    def choose(self, problem: Problem, state: None, offer: Offer) -> Array:
        return kernels.best_arm(jnp.zeros(problem.arms), offer.available, offer.bits)

    def observe(self, problem: Problem, state: None, pull: Pull) -> tuple[None, bool]:
        return state, False

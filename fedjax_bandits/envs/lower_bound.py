"""The problem behind the communication lower bound of Amani et al. (2023)."""

import math

import jax.numpy as jnp
from jaxtyping import ArrayLike, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits._jax import random
from fedjax_bandits.components import component, static
from fedjax_bandits.envs.pool import PoolEnvironment, PoolInstance
from fedjax_bandits.interfaces.environment import scale_of
from fedjax_bandits.interfaces.presets import (
    FROM_PROBLEM,
    Preset,
    check_sizes,
    made_for,
    preset_field,
    sizes_optional,
)


@component
class LowerBound(PoolEnvironment):
    """`dim / 2` separate two-armed bandits (Section 3 of Amani et al. 2023).

    Each pull meets the arms (e_1, e_2), or (e_3, e_4), and so on, with equal chances. The second
    arm of a pair has mean 0. The first has mean `gap` or `-gap`, by a coin tossed for each seed.
    """

    dim: int = static()
    gap: float
    noise_std: float = 1.0
    _preset: Preset | None = preset_field()

    def __post_init__(self) -> None:
        validation.count("dim", self.dim, minimum=2)
        if self.dim % 2:
            raise ValueError(f"dim must be even, since the arms come in pairs, got {self.dim}")
        validation.positive("gap", self.gap)
        validation.non_negative("noise_std", self.noise_std)

    @classmethod
    @sizes_optional
    def paper(cls, *, dim: int, rounds: int = FROM_PROBLEM) -> "LowerBound":
        """Use the gap of Theorem 3.1, 0.0695 sqrt(d / T), for T rounds of each agent.

        N agents that expect to send under d N / 64 bits then have a total regret of at least
        N sqrt(d T) / 1250, on average over the coins. By default `rounds` is each run's own.
        If it is given, a run of another length is refused.
        """
        validation.count("dim", dim, minimum=2)
        validation.count("rounds", rounds, minimum=math.ceil(4 * dim * math.log(8)))
        return made_for(cls(dim, gap=0.0695 * math.sqrt(dim / rounds)), dim=dim, rounds=rounds)

    @property
    def reward_scale(self) -> ArrayLike:
        return scale_of(self.gap)

    def check(self, agents: int, pulls: int) -> None:
        if pulls:  # it is 0 if the arrivals are traced, and so cannot be counted
            check_sizes(self, dim=self.dim, rounds=pulls / agents)

    def init(self, key: PRNGKeyArray, agents: int) -> PoolInstance:
        pairs = self.dim // 2
        first = jnp.where(random.uniform(key, 0, (pairs,)) < 0.5, self.gap, -self.gap)
        means = jnp.stack([first, jnp.zeros(pairs)], axis=1)
        features = jnp.eye(self.dim).reshape(pairs, 2, self.dim)
        return PoolInstance(features, means[None], thetas=means.reshape(1, -1))

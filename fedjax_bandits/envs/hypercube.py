"""The problem behind the communication lower bound of He et al. (2022)."""

import math

import jax.numpy as jnp
from jaxtyping import ArrayLike, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits._jax import random
from fedjax_bandits._jax.linalg import inner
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

_MOST_DIMENSIONS = 16


@component
class Hypercube(PoolEnvironment):
    """One fixed set of arms: the 2^dim vectors whose entries are 1 or -1.

    Each entry of theta is `magnitude` or `-magnitude`, by a coin tossed for each seed. The best arm
    has theta's signs, and each wrong sign costs 2 `magnitude`. An arm's length is sqrt(dim), so
    give that to a preset or bound that takes a `feature_norm`.

    Args:
        dim: The dimension, at most 16.
        magnitude: The size of each entry of theta.
        noise_std: The standard deviation of the Gaussian noise.

    >>> import fedjax_bandits as fb
    >>> fb.envs.Hypercube.paper(agents=25, dim=4, rounds=400).magnitude
    0.25
    """

    dim: int = static()
    magnitude: float
    noise_std: float = 1.0
    _preset: Preset | None = preset_field()

    def __post_init__(self) -> None:
        validation.count("dim", self.dim)
        if self.dim > _MOST_DIMENSIONS:
            raise ValueError(
                f"dim must be at most {_MOST_DIMENSIONS}, as there are 2^dim arms, got {self.dim}"
            )
        validation.positive("magnitude", self.magnitude)
        validation.non_negative("noise_std", self.noise_std)

    @classmethod
    @sizes_optional
    def paper(
        cls, *, dim: int, agents: int = FROM_PROBLEM, rounds: int = FROM_PROBLEM
    ) -> "Hypercube":
        """Use the magnitude sqrt(M / T), which an agent's own T / M pulls can barely tell from 0.

        This is a hard instance for Theorem 5.3 of He et al. (2022), and
        `bounds.regret_with_few_messages` is its lower bound. `rounds` is the paper's T, the pulls
        of all agents together. By default it and `agents` are each run's own. If they are given, a
        run of other sizes is refused.
        """
        validation.count("agents", agents)
        validation.count("rounds", rounds)
        preset = cls(dim, magnitude=math.sqrt(agents / rounds))
        return made_for(preset, agents=agents, dim=dim, pulls=rounds)

    @property
    def reward_scale(self) -> ArrayLike:
        return scale_of(self.dim * self.magnitude)

    def check(self, agents: int, pulls: int) -> None:
        if pulls:  # it is 0 if the arrivals are traced, and so cannot be counted
            check_sizes(self, agents=agents, dim=self.dim, pulls=pulls)

    def init(self, key: PRNGKeyArray, agents: int) -> PoolInstance:
        heads = random.uniform(key, 0, (self.dim,)) < 0.5
        theta = jnp.where(heads, self.magnitude, -self.magnitude)
        digits = jnp.arange(2**self.dim)[:, None] >> jnp.arange(self.dim) & 1
        corners = (2 * digits - 1).astype(float)[None]
        return PoolInstance(corners, inner(corners, theta)[None], thetas=theta[None])

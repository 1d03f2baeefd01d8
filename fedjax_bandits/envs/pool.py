"""Problems whose decision sets come from a finite pool that the agents know."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits._jax import random
from fedjax_bandits._jax.linalg import inner, matmul
from fedjax_bandits._jax.stacks import take, take_set
from fedjax_bandits.components import component, normalise, static
from fedjax_bandits.interfaces import DecisionPool, Draw, Environment
from fedjax_bandits.interfaces.environment import scale_of


class PoolInstance(NamedTuple):
    """One seed's pool. An `agents` axis of length 1 stands for all agents."""

    features: Float[Array, "sets arms dim"]
    means: Float[Array, "agents sets arms"]
    available: Array | None = None  # [sets, arms]; None: every arm
    probabilities: Array | None = None  # [agents, sets]; None: uniform
    thetas: Array | None = None  # [agents, dim] or [agents, arms, dim]


class PoolEnvironment(Environment):
    """Draws a set for each pull, and adds Gaussian noise. A subclass builds the instance."""

    noise_std: float

    @property
    def fixed(self) -> bool:
        """Whether each agent always meets the same set, even in a pool of several."""
        return False

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray, agents: int) -> PoolInstance: ...

    def draw(self, instance: PoolInstance, key: PRNGKeyArray, pull: Array, agent: Array) -> Draw:
        if instance.probabilities is None:
            index = random.integer(key, pull, len(instance.features))
        else:
            cumulative = random.accumulate(instance.probabilities.astype(jnp.float32))
            index = random.categorical(random.bits(key, pull), _own_row(cumulative, agent))
        features = take_set(instance.features, index)
        available = take(instance.available, index)
        means = take(instance.means, (agent if len(instance.means) > 1 else 0, index))
        noise = self.noise_std * random.normal(key, pull, stream=1)
        return Draw(features, means, means + noise, available, {"set": index})

    def true_theta(self, instance: PoolInstance, pull: Array, agent: Array) -> Array | None:
        return None if instance.thetas is None else _own_row(instance.thetas, agent)

    def pool(self, instance: PoolInstance, agents: int) -> DecisionPool:
        sets, arms, _ = instance.features.shape
        available = True if instance.available is None else instance.available
        return DecisionPool(
            instance.features,
            jnp.broadcast_to(available, (sets, arms)),
            self._probabilities(instance),
            fixed=self.fixed or sets == 1,
        )

    def pool_means(self, instance: PoolInstance) -> Array:
        return instance.means

    def _probabilities(self, instance: PoolInstance) -> Array | None:
        rows, sets = instance.probabilities, len(instance.features)
        return jnp.full((1, sets), 1 / sets) if rows is None else rows


@component
class Pool(PoolEnvironment):
    """The synthetic problem of Amani et al. (2023).

    Each seed draws theta and `sets` decision sets, all uniform on the unit sphere. Each pull
    meets a uniform draw from that pool, so `sets=1` is a fixed arm set.
    """

    dim: int = static()
    arms: int = static()
    sets: int = static(default=100)
    noise_std: float = 0.1

    def __post_init__(self) -> None:
        validation.count("dim", self.dim)
        validation.count("arms", self.arms)
        validation.count("sets", self.sets)
        validation.non_negative("noise_std", self.noise_std)

    @property
    def reward_scale(self) -> float:
        return 1.0

    def init(self, key: PRNGKeyArray, agents: int) -> PoolInstance:
        theta = unit_vectors(key, 0, (self.dim,))
        features = unit_vectors(key, 1, (self.sets, self.arms, self.dim))
        return PoolInstance(features, inner(features, theta)[None], thetas=theta[None])

    @staticmethod
    def from_arrays(
        sets: ArrayLike,
        theta: ArrayLike,
        *,
        probabilities: ArrayLike | None = None,
        noise_std: float = 0.1,
        available: ArrayLike | None = None,
        theta_per: str | None = None,
    ) -> "GivenPool":
        """Build a pool that is the same for every seed.

        Args:
            sets: Features, `[sets, arms, dim]`.
            theta: `[dim]` if shared, else `[arms, dim]` or `[agents, dim]`.
            probabilities: Weights of the sets, `[sets]` or `[agents, sets]`; uniform by default.
            noise_std: The standard deviation of the Gaussian noise.
            available: `[sets, arms]`, true for the arms that may be chosen.
            theta_per: `"arm"` or `"agent"`. Needed only if the shape of `theta` allows both.
        """
        return GivenPool(sets, theta, probabilities, noise_std, available, theta_per)


@component
class GivenPool(PoolEnvironment):
    """What `Pool.from_arrays` returns."""

    sets: Any
    theta: Any
    probabilities: Any
    noise_std: float
    available: Any
    theta_per: str | None = static()
    one_set_each: bool = static(default=False)

    def __post_init__(self) -> None:
        validation.non_negative("noise_std", self.noise_std)
        sets = validation.array("sets", self.sets, sets=None, arms=None, dim=None)
        count, arms, dim = sets.shape
        rows: dict[str, int | None] = {}
        if self.theta_per is not None:
            validation.one_of("theta_per", self.theta_per, ("arm", "agent"))
            rows = {"arms": arms} if self.theta_per == "arm" else {"agents": None}
        elif np.ndim(self.theta) > 1:
            rows = {"rows": None}
        normalise(self, sets=sets, theta=validation.array("theta", self.theta, **rows, dim=dim))
        if self.available is not None:
            available = validation.arm_mask("available", self.available, sets=count, arms=arms)
            normalise(self, available=available)
        if self.probabilities is not None:
            rows = {"agents": None} if np.ndim(self.probabilities) > 1 else {}
            weights = validation.weights("probabilities", self.probabilities, **rows, sets=count)
            fixed = isinstance(weights, np.ndarray) and bool((weights.max(axis=-1) == 1).all())
            normalise(self, probabilities=weights, one_set_each=fixed)

    @property
    def fixed(self) -> bool:
        return self.one_set_each

    @property
    def per_arm(self) -> bool:
        fits = self.theta.ndim == 2 and len(self.theta) == self.sets.shape[1]
        return fits and self.theta_per != "agent"

    @property
    def reward_scale(self) -> ArrayLike:
        if self.per_arm:
            means = (self.sets * self.theta).sum(axis=-1)[..., None]
        else:
            thetas = self.theta.reshape(-1, self.sets.shape[-1]).T
            is_known = all(isinstance(array, np.ndarray) for array in (self.sets, thetas))
            means = self.sets @ thetas if is_known else matmul(self.sets, thetas)
        return scale_of(means if self.available is None else means * self.available[..., None])

    def check(self, agents: int, pulls: int) -> None:
        if self.per_arm and self.theta_per is None and len(self.theta) == agents > 1:
            raise ValueError(
                f"theta has {agents} rows, as many as both the arms and the agents; "
                "say theta_per='arm' or theta_per='agent'"
            )
        by_agent = {
            "probabilities": self.probabilities,
            "theta": None if self.per_arm else self.theta,
        }
        for name, rows in by_agent.items():
            if np.ndim(rows) == 2 and len(rows) != agents:
                raise ValueError(f"{name} has {len(rows)} rows, but there are {agents} agents")

    def init(self, key: PRNGKeyArray, agents: int) -> PoolInstance:
        sets, theta, available, weights = jax.tree.map(
            jnp.asarray, (self.sets, self.theta, self.available, self.probabilities)
        )
        theta = theta[None, None] if self.per_arm else theta.reshape(-1, 1, 1, sets.shape[-1])
        weights = None if weights is None else jnp.atleast_2d(weights)
        return PoolInstance(sets, inner(sets, theta), available, weights, theta[:, 0])


def unit_vectors(
    key: PRNGKeyArray, index: ArrayLike, shape: tuple[int, ...], stream: int = 0
) -> Array:
    """Draw vectors that are uniform on the unit sphere, along the last axis."""
    vectors = random.normal(key, index, shape, stream=stream).astype(float)
    return vectors / jnp.linalg.norm(vectors, axis=-1, keepdims=True)


def _own_row(rows: Array, agent: Array) -> Array:
    return take(rows, agent if len(rows) > 1 else 0)

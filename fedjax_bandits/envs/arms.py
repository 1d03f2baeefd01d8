"""The classic bandit: K arms, and no context."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits._jax import random
from fedjax_bandits._jax.stacks import take
from fedjax_bandits.components import component, normalise, static
from fedjax_bandits.interfaces import DecisionPool, Draw, Environment
from fedjax_bandits.interfaces.environment import scale_of


@component
class Arms(Environment):
    """K arms with given means, which are the same for every seed.

    Arm k has the k-th unit vector as its features, and theta is the means. So linear algorithms
    run here too, with d = K. An agent's regret is measured against its own best arm.

    Args:
        means: `[arms]`, or `[agents, arms]` if they differ by agent.
        noise_std: The standard deviation of Gaussian rewards. Bernoulli rewards do not use it.
        rewards: `"gaussian"`, or `"bernoulli"` for a reward of 1 with the chance that is the arm's
            mean, and of 0 otherwise.

    >>> import fedjax_bandits as fb
    >>> env = fb.envs.Arms([0.2, 0.5, 0.9], rewards="bernoulli")
    >>> env.reward_scale, env.reward_noise
    (1.0, 0.5)
    """

    means: Any
    noise_std: float = 1.0
    rewards: str = static(default="gaussian")

    def __post_init__(self) -> None:
        validation.non_negative("noise_std", self.noise_std)
        validation.one_of("rewards", self.rewards, ("gaussian", "bernoulli"))
        is_list = isinstance(self.means, list | tuple) and len(self.means) > 0
        axes = 1 + np.ndim(self.means[0]) if is_list else np.ndim(self.means)
        rows = {"agents": None} if axes > 1 else {}
        means = validation.array("means", self.means, **rows, arms=None)
        if self.rewards == "bernoulli" and isinstance(means, np.ndarray):
            for mean in (means.min(), means.max()):
                validation.fraction("each of the means of Bernoulli rewards", float(mean))
        normalise(self, means=means)

    @property
    def reward_scale(self) -> ArrayLike:
        return scale_of(self.means)

    @property
    def reward_noise(self) -> ArrayLike:
        return 0.5 if self.rewards == "bernoulli" else self.noise_std

    def check(self, agents: int, pulls: int) -> None:
        if self.means.ndim == 2 and len(self.means) != agents:
            raise ValueError(f"means has {len(self.means)} rows, but there are {agents} agents")

    def draw(self, instance: None, key: PRNGKeyArray, pull: Array, agent: Array) -> Draw:
        means = self.true_theta(instance, pull, agent)
        if self.rewards == "bernoulli":
            rewards = (random.uniform(key, pull, stream=1) < means).astype(float)
        else:
            rewards = means + self.noise_std * random.normal(key, pull, stream=1)
        return Draw(jnp.eye(len(means)), means, rewards, None, {"set": jnp.int32(0)})

    def true_theta(self, instance: None, pull: Array, agent: Array) -> Array:
        return take(self.means, agent) if self.means.ndim == 2 else jnp.asarray(self.means)

    def pool(self, instance: None, agents: int) -> DecisionPool:
        arms = self.means.shape[-1]
        return DecisionPool(jnp.eye(arms)[None], jnp.ones((1, arms), bool), jnp.ones((1, 1)), True)

    def pool_means(self, instance: None) -> Array:
        return jnp.atleast_2d(self.means)[:, None]

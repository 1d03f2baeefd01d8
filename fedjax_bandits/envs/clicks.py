"""Rewards of 0 and 1, around any environment."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits._jax import random
from fedjax_bandits.components import component, static
from fedjax_bandits.envs.wrapper import RewardWrapper
from fedjax_bandits.interfaces import Draw, written_for

_STREAM = 15  # no other environment draws from it


@component
class Clicks(RewardWrapper):
    """The arms of another environment, each of which pays 1 with a chance that its mean sets.

    Regret is measured in those probabilities. Everything else comes from `env`, including its
    attributes, such as `agents` and `arrivals`.

    Args:
        env: Gives the arms and their means. Its own noise is not used.
        link: `"logistic"` for a chance of 1 / (1 + e^-mean), as `UCBGLM`, `GLOC` and `FedGLBUCB`
            assume. `"identity"` for the mean clipped to [0, 1], which suits the LinUCB family.

    >>> import fedjax_bandits as fb
    >>> env = fb.envs.Clicks(fb.envs.UniformBox(dim=4, arms=5))
    >>> sorted(set(fb.inspect(fb.OFUL(), env, fb.arrivals.Uniform(2), rounds=50)["reward"]))
    [0.0, 1.0]
    """

    link: str = static(default="logistic")

    reward_scale, reward_noise = 1.0, 0.5  # rewards of 0 and 1 are sub-Gaussian with 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.one_of("link", self.link, ("logistic", "identity"))

    def true_theta(self, instance: Any, pull: Array, agent: Array) -> Array | None:
        is_known = written_for(self.env, "true_theta", "draw")
        return self.env.true_theta(instance, pull, agent) if is_known else None

    def _means(self, means: Array) -> Array:
        return jax.nn.sigmoid(means) if self.link == "logistic" else jnp.clip(means, 0, 1)

    def _rewards(self, means: Array, original: Draw, key: PRNGKeyArray, pulls: Array) -> Array:
        return (random.uniform(key, pulls, stream=_STREAM)[..., None] < means).astype(float)

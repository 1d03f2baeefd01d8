"""Means that are not linear in the features, around any environment."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits.components import component, static
from fedjax_bandits.envs.wrapper import RewardWrapper
from fedjax_bandits.interfaces import Draw


@component
class Nonlinear(RewardWrapper):
    """The arms and the noise of another environment, with each mean passed through a curve.

    Around a linear environment, these are the two synthetic problems of Dai et al., "Federated
    Neural Bandits". Regret is measured in the new means. Everything else comes from `env`,
    including its attributes, such as `agents` and `arrivals`.

    Args:
        env: Gives the arms, their means x' theta, and the noise.
        shape: `"cosine"` for means of cos(3 x' theta), or `"square"` for 10 (x' theta)^2.

    >>> import fedjax_bandits as fb
    >>> one_arm = fb.envs.Pool.from_arrays([[[0.5]]], theta=[1], noise_std=0)
    >>> env = fb.envs.Nonlinear(one_arm, "square")
    >>> fb.inspect(fb.UniformRandom(), env, fb.arrivals.Uniform(1), rounds=2)["reward"].tolist()
    [2.5, 2.5]
    """

    shape: str = static(default="cosine")

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.one_of("shape", self.shape, ("cosine", "square"))

    @property
    def reward_scale(self) -> ArrayLike | None:
        if self.shape == "cosine":
            return 1.0
        return None if (scale := self.env.reward_scale) is None else self._means(scale)

    @property
    def reward_noise(self) -> ArrayLike | None:
        return self.env.reward_noise

    def _means(self, means: Any) -> Any:
        return jnp.cos(3 * means) if self.shape == "cosine" else 10 * means**2

    def _rewards(self, means: Array, original: Draw, key: PRNGKeyArray, pulls: Array) -> Array:
        return means + (jnp.asarray(original.rewards, float) - original.means)

    def _vouches_for(self, name: str) -> bool:
        """A scale of 1 says only that the means are no larger, so its square may be too high."""
        if type(self) is not Nonlinear:
            return super()._vouches_for(name)
        return self.shape == "cosine" if name == "reward_scale" else self.env._vouches_for(name)

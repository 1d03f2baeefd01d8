"""The interface of arms and rewards."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from fedjax_bandits._jax import control
from fedjax_bandits.components import is_built_in
from fedjax_bandits.interfaces.problem import DecisionPool

ABOUT_ONE = 1 + 1e-6  # rounding alone may take a product of unit vectors past 1


class Draw(NamedTuple):
    """All that the environment decides about one pull. Only the driver sees it whole."""

    features: Float[Array, "arms dim"]
    means: Float[Array, " arms"]
    rewards: Float[Array, " arms"]
    available: Bool[Array, " arms"] | None = None  # None: every arm
    info: dict[str, Array] | None = None  # public extras, such as a pool's "set" index


class Environment(abc.ABC):
    """Arms and rewards. Subclass it under `@component`.

    The number of arms and the dimension are those of the features that `draw` returns.
    """

    # Whether float32 holds the features exactly. A sweep then shares its draws in half the memory.
    _has_32_bit_features: ClassVar[bool] = False

    @property
    def per_arm(self) -> bool:
        """Whether each arm has its own parameter, so that learners keep one model for each."""
        return False

    @property
    def replays(self) -> bool:
        """Whether this is a log: means are unknown, and a reward of NaN rejects the pull."""
        return False

    @property
    def reward_scale(self) -> ArrayLike | None:
        """1 if all means lie within [-1, 1], and else the largest absolute mean or a tight bound.

        An algorithm's radius or clip follows it, unless that is given. With None, the simulator
        measures it on a fixed sample of draws.
        """
        return None

    @property
    def reward_noise(self) -> ArrayLike | None:
        """The standard deviation of a reward about its mean, or a sub-Gaussian bound on it.

        An algorithm's `noise_std` is this, unless that is given. By default it is the
        environment's own `noise_std`, if it has one. None means that it is unknown.
        """
        return getattr(self, "noise_std", None)

    def check(self, agents: int, pulls: int) -> None:  # noqa: B027
        """Raise a `ValueError` if this cannot serve `agents` agents for up to `pulls` pulls."""

    def init(self, key: PRNGKeyArray, agents: int) -> Any:
        """Draw this seed's instance, such as theta or a shuffle, in 32 bits."""
        return None

    @abc.abstractmethod
    def draw(
        self, instance: Any, key: PRNGKeyArray, pull: Int[Array, ""], agent: Int[Array, ""]
    ) -> Draw:
        """Return the pull with index `pull`, from 0. `key` is the same for all pulls of a run."""

    def draw_many(
        self,
        instance: Any,
        key: PRNGKeyArray,
        pulls: Int[Array, " pulls"],
        agents: Int[Array, " pulls"],
    ) -> Draw:
        """Return what `draw` would for each pull of a stretch. Replace it only for speed."""
        return control.each(
            lambda pull, agent: self.draw(instance, key, pull, agent), pulls, agents
        )

    def true_theta(
        self, instance: Any, pull: Int[Array, ""], agent: Int[Array, ""]
    ) -> Float[Array, "*arms dim"] | None:
        """Return the parameter behind the means of that pull, or one for each arm, if there is one.

        No algorithm sees it. It is for tracking `estimate_error`.
        """
        return None

    def pool(self, instance: Any, agents: int) -> DecisionPool | None:
        """Return the distribution of decision sets if it is finite; `info["set"]` indexes it."""
        return None

    def pool_means(self, instance: Any) -> Float[Array, "agents sets arms"] | None:
        """Return the means of the pool's sets, if every draw has just its set's arms and means.

        One row may stand for all agents. It is only for speed: both are then looked up.
        """
        return None

    def set_sampler(self, instance: Any) -> Callable[[PRNGKeyArray], Array] | None:
        """Return a `jax.tree_util.Partial` that samples one decision set, if there is no pool."""
        return None

    def _vouches_for(self, name: str) -> bool:
        """Tell whether to trust `reward_scale` or `reward_noise` without a sample of the draws."""
        return name in vars(type(self)) or is_built_in(self)


def scale_of(means: ArrayLike) -> ArrayLike:
    """Return the `reward_scale` of some means, which may be traced. NaN is skipped."""
    if isinstance(means, jax.core.Tracer):
        largest = jnp.nanmax(jnp.abs(means.astype(float)), initial=0)
        return jnp.where(largest > ABOUT_ONE, largest, 1)
    size = float(np.nanmax(np.abs(np.asarray(means, float)), initial=0))
    return size if size > ABOUT_ONE else 1.0

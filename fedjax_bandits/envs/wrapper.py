"""What the environments share that keep another's arms, and change what those pay."""

import abc
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import DecisionPool, Draw, Environment, promise_holds


@component
class RewardWrapper(Environment):
    """All but the means and the rewards comes from `env`, including its attributes."""

    env: Environment

    def __post_init__(self) -> None:
        validation.instance("env", self.env, Environment, "envs.UniformBox(dim=5, arms=10)")
        if self.env.replays:
            name = type(self).__name__
            raise ValueError(f"env is a log, which has no means for {name} to change; use it alone")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    @abc.abstractmethod
    def _means(self, means: Array) -> Array:
        """Return what becomes of the means of `env`."""

    @abc.abstractmethod
    def _rewards(self, means: Array, original: Draw, key: PRNGKeyArray, pulls: Array) -> Array:
        """Return the rewards about the new `means`, for one pull or for many."""

    @property
    def per_arm(self) -> bool:
        return self.env.per_arm

    def check(self, agents: int, pulls: int) -> None:
        self.env.check(agents, pulls)

    def init(self, key: PRNGKeyArray, agents: int) -> Any:
        return self.env.init(key, agents)

    def draw(self, instance: Any, key: PRNGKeyArray, pull: Array, agent: Array) -> Draw:
        return self._changed(self.env.draw(instance, key, pull, agent), key, pull)

    def draw_many(self, instance: Any, key: PRNGKeyArray, pulls: Array, agents: Array) -> Draw:
        if not promise_holds(self.env, "draw_many", "draw"):
            return super().draw_many(instance, key, pulls, agents)
        return self._changed(self.env.draw_many(instance, key, pulls, agents), key, pulls)

    def pool(self, instance: Any, agents: int) -> DecisionPool | None:
        return self.env.pool(instance, agents)

    def pool_means(self, instance: Any) -> Array | None:
        is_known = promise_holds(self.env, "pool_means", "draw", "pool")
        means = self.env.pool_means(instance) if is_known else None
        return None if means is None else self._means(jnp.asarray(means, float))

    def set_sampler(self, instance: Any) -> Callable[[PRNGKeyArray], Array] | None:
        return self.env.set_sampler(instance)

    def _changed(self, draw: Draw, key: PRNGKeyArray, pulls: Array) -> Draw:
        means = self._means(jnp.asarray(draw.means, float))
        return draw._replace(means=means, rewards=self._rewards(means, draw, key, pulls))

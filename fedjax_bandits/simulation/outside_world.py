"""What a `Policy` knows of the world that its arms and rewards come from."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits.components import component, static
from fedjax_bandits.engine.left_out import EnvironmentRewards
from fedjax_bandits.interfaces import DecisionPool, Draw, Environment, Problem

_FEWEST_REWARDS, _STANDARD_ERRORS = 10, 5


@component
class OutsideWorld(Environment):
    """All that agents may know of an environment, unless they can sample its decision sets."""

    arms: int = static()
    dim: int = static()
    per_arm: bool = static(default=False)
    reward_scale: float = 1.0
    sets: DecisionPool | None = None
    info: dict[str, Any] | None = None  # an example of an offer's extras
    reward_noise: float | None = None
    replays: bool = static(default=False)

    def draw(self, instance: Any, key: PRNGKeyArray, pull: Array, agent: Array) -> Draw:
        nothing = jnp.zeros(self.arms)
        return Draw(jnp.zeros((self.arms, self.dim)), nothing, nothing, info=self.info)

    def pool(self, instance: Any, agents: int) -> DecisionPool | None:
        return self.sets


def known_world(
    arms: int, dim: int, per_arm: bool, sets: Any, reward_scale: float | None, env: Any
) -> Environment:
    validation.count("arms", arms)
    validation.count("dim", dim)
    validation.flag("per_arm", per_arm)
    if env is not None:
        if per_arm or sets is not None or reward_scale is not None:
            raise ValueError(
                "env already says what per_arm, sets and reward_scale would; give one or the others"
            )
        return env
    if reward_scale is not None:
        validation.positive("reward_scale", reward_scale)
    scale = max(1.0, reward_scale or 1)
    if sets is None:
        return OutsideWorld(arms, dim, per_arm, scale)
    count = len(sets := validation.array("sets", sets, sets=None, arms=arms, dim=dim))
    chances = np.full((1, count), 1 / count)
    pool = DecisionPool(sets, np.ones((count, arms), bool), chances, fixed=count == 1)  # type: ignore[arg-type]
    return OutsideWorld(arms, dim, per_arm, scale, pool, {"set": np.int32(0)})


def public_part(env: Environment, problem: Problem) -> Environment:
    """Leave out an environment's data and true parameter, unless agents sample sets from it."""
    if problem.sample_set is not None or isinstance(env, OutsideWorld):
        return env
    rewards = EnvironmentRewards(env, problem.agents, problem.rounds * problem.width)
    scale, noise, pool = rewards.scale(), rewards.noise(env), jax.device_get(problem.pool)
    known = (scale, pool, blank_info(problem), None if rewards.lacking else noise, problem.replay)
    return OutsideWorld(problem.arms, problem.dim, env.per_arm, *known)


def blank_info(problem: Problem) -> dict[str, np.ndarray]:
    layouts = zip(problem.info, problem.info_layout, strict=True)
    return {key: np.zeros(like.shape, like.dtype) for key, like in layouts}


@dataclasses.dataclass(slots=True)
class ScaleCheck:
    """Refuses rewards whose mean is clearly past the scale that the algorithm has assumed."""

    scale: float
    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    def add(self, reward: float) -> None:
        count, total, squares = self.count + 1, self.total + reward, self.squares + reward**2
        mean = total / count
        error = math.sqrt(max(0, squares / count - mean**2) / count)
        if (
            count >= _FEWEST_REWARDS
            and abs(mean) > self.scale * (1 + 1e-6) + _STANDARD_ERRORS * error
        ):
            raise ValueError(
                f"the rewards average {mean:.3g}, but the algorithm's defaults are for means "
                f"of size {self.scale:g} at most; give Policy the largest as reward_scale="
            )
        self.count, self.total, self.squares = count, total, squares

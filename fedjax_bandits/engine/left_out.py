"""Filling in the settings that were left out, from what the environment states or draws."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from fedjax_bandits import validation
from fedjax_bandits._jax import random
from fedjax_bandits._jax.retracing import call_retraced
from fedjax_bandits.components import is_built_in
from fedjax_bandits.engine.precision import unshared
from fedjax_bandits.engine.world import in_working_precision
from fedjax_bandits.interfaces import Algorithm, Arrivals, Environment, Problem
from fedjax_bandits.interfaces.environment import scale_of
from fedjax_bandits.interfaces.left_out import Rewards, with_changes
from fedjax_bandits.interfaces.presets import check_sizes, with_sizes
from fedjax_bandits.interfaces.wrapper import innermost_problem

_INSTANCES, _DRAWS = 8, 256  # the sample has twice `_DRAWS` pulls of each instance
_DRAWS_AT_ONCE = 32
_COMPARED_PULLS = 4096
_SAMPLING_ERROR = 1.25  # the factor by which a sample may differ by chance


class _Measured(NamedTuple):
    scale: Any
    noise: Any


@dataclasses.dataclass
class EnvironmentRewards:
    """The scale and the noise of one job's rewards.

    A user's subclass may pay different rewards from its parent. So a value that it merely inherits
    is used only if a sample of its draws agrees.
    """

    env: Environment
    agents: int
    pulls: int
    lacking: str | None = None  # the error to raise if an algorithm needs a noise that is unknown

    def scale(self) -> Any:
        return self._scale

    @functools.cached_property
    def _scale(self) -> Any:
        stated = self.env.reward_scale
        if stated is not None:
            validation.positive(f"{type(self.env).__name__}.reward_scale", stated)
            if self.env._vouches_for("reward_scale"):
                return _number(stated)
        measured = self._measured.scale
        return measured if stated is None else _confirmed(stated, measured, 1.01)

    def theta_norm(self) -> Any:
        if self.env.per_arm or type(self.env).true_theta is Environment.true_theta:
            return self._scale
        measure = functools.partial(call_retraced, functools.partial(_theta_norm, self.agents))
        if is_built_in(self.env):
            measure = functools.partial(_remembered_theta_norm, self.agents)
        length: Any = scale_of(_at_once(measure, unshared(self.env)))
        is_traced = _is_traced(length) or _is_traced(self._scale)
        return jnp.maximum(length, self._scale) if is_traced else max(length, self._scale)

    def noise(self, asker: Any) -> Any:
        stated, name = self.env.reward_noise, type(self.env).__name__
        if stated is None:
            if not hasattr(asker, "_assumes_unit_noise"):
                self.lacking = (
                    f"{type(asker).__name__} needs noise_std, the standard deviation of the "
                    f"rewards about their means, which the env {name} does not state; give "
                    "noise_std="
                )
            return 1.0
        validation.non_negative(f"{name}.reward_noise", stated)
        if self.env._vouches_for("reward_noise"):
            return _number(stated)
        return _confirmed(stated, self._measured.noise, _SAMPLING_ERROR)

    @functools.cached_property
    def _measured(self) -> _Measured:
        measure = functools.partial(_measure, self.agents)
        found = _at_once(call_retraced, measure, unshared(self.env), float(self.pulls))
        return _Measured(*(x if _is_traced(x) else float(f"{x:.3g}") for x in found))


def completed(
    algorithm: Algorithm, rewards: EnvironmentRewards, problem: Problem, arrivals: Arrivals
) -> Algorithm:
    """Fill in what was left out, here and in all its parts, and refuse what cannot run."""
    seen = innermost_problem(algorithm, problem)
    sizes = {name: getattr(seen, name) for name in ("agents", "arms", "dim", "rounds")}

    def changes_of(part: Any) -> dict[str, Any]:
        if getattr(part, "_preset", None) is None:
            return _left_out(part, rewards)
        slots = problem.rounds * problem.width  # a preset may count empty slots, or not
        pulls = slots if ("pulls", slots) in part._preset.sizes else rewards.pulls
        check_sizes(part, **sizes, pulls=pulls)
        return _left_out(part, rewards) | {"_preset": None}

    algorithm = with_changes(with_sizes(algorithm, sizes | {"pulls": rewards.pulls}), changes_of)
    algorithm.check(problem, arrivals)
    if rewards.lacking:  # raised after `check`, since an unsuitable problem is the graver error
        raise ValueError(rewards.lacking)
    return algorithm


def follows_scale(algorithm: Algorithm) -> bool:
    """Tell whether the algorithm leaves any setting to the scale of the rewards."""
    rewards = _Listener()
    with_changes(algorithm, functools.partial(_left_out, rewards=rewards))
    return rewards.asked_for_scale


def draws_other_arms(env: Environment, agents: int, pulls: int, *, per_agent: bool = False) -> bool:
    """Tell whether a sample of a run's pulls shows more than one arm set. A traced env may not.

    With `per_agent`, each agent may have its own set, and masks are not compared.
    """
    differ = functools.partial(_differ, agents, per_agent)
    found = _at_once(call_retraced, differ, unshared(env), float(pulls))
    return not _is_traced(found) and bool(found)


class _Listener:
    asked_for_scale = False

    def scale(self) -> float:
        self.asked_for_scale = True
        return 1.0

    theta_norm = scale

    def noise(self, asker: Any) -> float:
        return 1.0


def _left_out(part: Any, rewards: Rewards) -> dict[str, Any]:
    return part._left_out(rewards) if hasattr(part, "_left_out") else {}


def _at_once(function: Callable[..., Any], *arguments: Any) -> Any:
    """Compute now, even inside the caller's `jit`, unless that needs a traced value."""
    if not any(map(_is_traced, jax.tree.leaves(arguments))):
        # A user's class may still close over one.
        with contextlib.suppress(jax.errors.UnexpectedTracerError), jax.core.eval_context():
            return jax.device_get(function(*arguments))
    return function(*arguments)


def _is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _number(value: Any) -> Any:
    return value if _is_traced(value) else float(value)


def _confirmed(stated: Any, measured: Any, slack: float) -> Any:
    """Return the stated bound if the sample fits it and reaches half of it, else the sample's."""
    fits = (measured <= slack * stated) & (stated <= 2 * measured)
    if _is_traced(fits):
        return jnp.where(fits, stated, measured)
    return float(stated if fits else measured)


def _theta_norm(agents: int, env: Environment) -> Array:
    """Return the length of the longest theta in a few instances, or 0 if there is none."""
    env, first = in_working_precision(env), jnp.int32(0)

    def length(seed: Array) -> Array:
        theta = env.true_theta(env.init(random.seed_key(seed), agents), first, first)
        return jnp.zeros(()) if theta is None else jnp.linalg.norm(theta)

    return jax.lax.map(length, jnp.arange(_INSTANCES, dtype=jnp.uint32)).max()


_remembered_theta_norm = jax.jit(_theta_norm, static_argnums=0)


def _differ(agents: int, per_agent: bool, env: Environment, pulls: Array) -> Array:
    env, key = in_working_precision(env), random.seed_key(0)
    instance, places = env.init(key, agents), jnp.arange(_COMPARED_PULLS, dtype=jnp.int32)
    spread = jnp.round(places * ((pulls - 1) / (_COMPARED_PULLS - 1))).astype(jnp.int32)

    def arms(pull: Array, agent: Array) -> list[Array]:
        drawn = env.draw(instance, random.seed_key(1), pull, agent)
        return jax.tree.leaves((drawn.features, None if per_agent else drawn.available))

    def differs(slot: tuple[Array, Array]) -> Array:
        first = arms(places[0], slot[1] if per_agent else places[0])
        pairs = zip(arms(*slot), first, strict=True)
        return jnp.stack([~jnp.array_equal(*pair, equal_nan=True) for pair in pairs]).any()

    return jax.lax.map(differs, (spread, places % agents), batch_size=_DRAWS_AT_ONCE).any()


def _measure(agents: int, env: Environment, pulls: Array) -> _Measured:
    """Measure the rewards of a few instances, on the first pulls and on pulls all over the run."""
    env, count = in_working_precision(env), _INSTANCES * _DRAWS
    places = jnp.arange(count, dtype=jnp.int32).reshape(_DRAWS, _INSTANCES).T
    spread = (places * ((pulls - 1) / (count - 1))).astype(jnp.int32)
    actors = places * max(1, agents // count) % agents

    def sample(row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        seed, indices, who = row
        instance = env.init(random.seed_key(seed), agents)

        def draw(slot: tuple[Array, Array]) -> tuple[Array, Array]:
            drawn = in_working_precision(env.draw(instance, random.seed_key(~seed), *slot))
            means = jnp.asarray(drawn.rewards if env.replays else drawn.means, float)
            counts = jnp.isfinite(means) & (True if drawn.available is None else drawn.available)
            squares = jnp.where(counts, (drawn.rewards - drawn.means) ** 2, jnp.nan)
            return jnp.max(jnp.abs(means), where=counts, initial=0), jnp.nanmean(squares)

        return jax.lax.map(draw, (indices, who), batch_size=_DRAWS_AT_ONCE)

    seeds = jnp.arange(_INSTANCES, dtype=jnp.uint32)
    sizes, squares = jax.lax.map(
        sample, (seeds, jnp.hstack([places, spread]), jnp.hstack([actors, actors]))
    )
    # Prefer the first pulls: they do not depend on the horizon, so an extended job keeps its
    # settings. Use the whole run only if its rewards are clearly larger or smaller.
    first, overall = jnp.max(sizes[:, :_DRAWS]), jnp.max(sizes[:, _DRAWS:])
    is_steady = jnp.maximum(first, overall) <= _SAMPLING_ERROR * jnp.minimum(first, overall)
    scale = jnp.asarray(scale_of(jnp.where(is_steady, first, overall)))
    unit = 10 ** (jnp.floor(jnp.log10(scale)) - 2)  # three digits are the same in both precisions
    rounded_up = jnp.where(scale > 1, unit * jnp.ceil(scale / unit - 1e-3), 1)
    return jax.lax.stop_gradient(_Measured(rounded_up, jnp.sqrt(jnp.nanmean(squares[:, :_DRAWS]))))

"""Random Fourier features (Rahimi and Recht 2007), around any linear algorithm."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits._jax import random
from fedjax_bandits._jax.linalg import WRITTEN_OUT, matmul, on_cpu, once
from fedjax_bandits.components import component, normalise, static
from fedjax_bandits.interfaces import Arrivals, Offer, Problem, Pull, Traffic
from fedjax_bandits.interfaces.messages import only_where
from fedjax_bandits.interfaces.traffic import ExchangeInfo
from fedjax_bandits.interfaces.wrapper import Wrapper, innermost

_USUAL_FEATURES = 32
_OWN_STREAM = (2**31 - 1, 2**31 - 3)  # counters that the inner algorithm's draws never reach


class FeatureMap(NamedTuple):
    """Call it on features with any leading axes."""

    frequencies: Float[Array, "dim features"]  # W' over the length scale
    phases: Float[Array, " features"]
    longest: Float[Array, ""] | None = None  # the length to which longer results are shortened

    def __call__(self, features: Float[Array, "*batch dim"]) -> Float[Array, "*batch features"]:
        size = math.sqrt(2 / len(self.phases))
        mapped = once(lambda: size * _cosine(_times(features, self.frequencies) + self.phases))
        if self.longest is None:
            return mapped
        return mapped / jnp.maximum(
            jnp.linalg.norm(mapped, axis=-1, keepdims=True) / self.longest, 1
        )


class _Fields(NamedTuple):
    algorithm: Any
    feature_map: FeatureMap


class State(_Fields):
    """The drivers read and replace the `agents` of a pairwise algorithm, which are inside."""

    @property
    def agents(self) -> Any:
        return self.algorithm.agents

    def _replace(self, **changes: Any) -> Any:
        if "agents" in changes:
            changes["algorithm"] = self.algorithm._replace(agents=changes.pop("agents"))
        return super()._replace(**changes)


@component
class Fourier(Wrapper):
    """A linear algorithm on random features, with which it can learn a smooth function of the arms.

    From Rahimi and Recht (2007), "Random Features for Large-Scale Kernel Machines". The inner
    product of two mapped arms approximates the kernel exp(-|x - x'|^2 / (2 length_scale^2)).

    1. Once for each seed, draw W as m by d standard normal numbers, and b as m numbers that are
       uniform on [0, 2 pi). All agents know both, at no cost.
    2. Map each arm's features x to sqrt(2 / m) cos(W x / length_scale + b).
    3. Run `algorithm` on those, with d = m. Its pool of decision sets is mapped too.

    The rewards and the regret stay those of the environment. All entries of a job draw the same W
    and b on a seed, and more features only add rows to them. A mapped arm's length is near 1, and
    at most sqrt(2). The private algorithms allow no more than 1, so for them a longer arm is
    shortened to that. No algorithm's guarantee on regret or on its answer carries over, since the
    means are only nearly linear in the new features.

    Args:
        algorithm: Any algorithm, also your own. `Networked` may go inside or outside.
        features: Their number, m. By default it is 32, or as many as `directions` or `phases` has.
        length_scale: About the distance between two arms over which their means may differ freely.
        directions: W, as `[features, dim]`, if it is not to be drawn.
        phases: b, as `[features]`, if it is not to be drawn.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.Nonlinear(fb.envs.UniformBox(4, 5)), fb.arrivals.Uniform(3)
    >>> both = {"linear": fb.OFUL(), "mapped": fb.Fourier(fb.OFUL(), features=20)}
    >>> regret = fb.summary(fb.simulate(both, env, arrivals, rounds=1000, seeds=2))["regret"]
    >>> bool(regret["mapped"] < regret["linear"] / 2)
    True
    """

    features: int = static(default=None)
    length_scale: float = 1.0
    _: KW_ONLY
    directions: Any = None
    phases: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.positive("length_scale", self.length_scale)
        if self.features is not None:
            validation.count("features", self.features)
        for name, axes in (("directions", {"dim": None}), ("phases", {})):
            if (given := getattr(self, name)) is not None:
                given = validation.array(name, given, features=self.features, **axes)
                normalise(self, **{name: given}, features=len(given))
        normalise(self, features=self.features or _USUAL_FEATURES)

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        if self.directions is not None and self.directions.shape[1] != problem.dim:
            raise ValueError(
                f"directions must have a column for each of the arms' {problem.dim} features, but "
                f"has {self.directions.shape[1]}"
            )
        super().check(problem, arrivals)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        own, rows = (
            random.derived_key(key, *_OWN_STREAM),
            jnp.arange(self.features, dtype=jnp.int32),
        )
        directions, phases = self.directions, self.phases
        if directions is None:
            directions = random.normal(own, rows, (problem.dim,)).astype(float).T
        if phases is None:
            phases = 2 * np.pi * random.uniform(own, rows, stream=1).astype(float)
        longest = getattr(innermost(self), "_longest_features", None)
        feature_map = FeatureMap(directions.T / self.length_scale, phases, longest)
        state = State(None, jax.tree.map(jnp.asarray, feature_map))
        return state._replace(algorithm=self.algorithm.init(self._inner(problem, state), key))

    def choose(self, problem: Problem, state: State, offer: Offer) -> Array:
        offer = _mapped_offer(state, offer)
        return self.algorithm.choose(self._inner(problem, state), state.algorithm, offer)

    def observe(self, problem: Problem, state: State, pull: Pull) -> tuple[State, ArrayLike]:
        return self._step(self.algorithm.observe, problem, state, _mapped_pull(state, pull))

    def communicate(self, problem: Problem, state: State, pull: Pull) -> tuple[State, Traffic]:
        return self._step(self.algorithm.communicate, problem, state, _mapped_pull(state, pull))

    def _run_exchange(
        self, problem: Problem, state: State, pull: Pull, by_agent: bool
    ) -> tuple[State, ExchangeInfo]:
        pull = _mapped_pull(state, pull)
        return self._step(self.algorithm._run_exchange, problem, state, pull, by_agent)

    def _run_opening(
        self, problem: Problem, state: State, round: Array, by_agent: bool
    ) -> tuple[State, ExchangeInfo]:
        return self._step(self.algorithm._run_opening, problem, state, round, by_agent)

    def _step(
        self, step: Callable[..., Any], problem: Problem, state: State, *arguments: Any
    ) -> tuple[State, Any]:
        inner, result = step(self._inner(problem, state), state.algorithm, *arguments)
        return state._replace(algorithm=inner), result

    def _inner(self, problem: Problem, state: State | None = None) -> Problem:
        """XLA drops the mapping of the pool unless the algorithm reads it."""

        def blank(*sizes: int) -> Any:
            return jax.ShapeDtypeStruct((*sizes, self.features), jnp.result_type(float))

        feature_map = state.feature_map if state else FeatureMap(blank(problem.dim), blank())
        pool, sampler = problem.pool, problem.sample_set
        if pool is not None:
            sets = feature_map(pool.features) if state else blank(*pool.features.shape[:-1])
            pool = dataclasses.replace(pool, features=sets)
        if sampler is not None:
            sampler = jax.tree_util.Partial(_mapped_sample, feature_map, sampler)
        return dataclasses.replace(problem, dim=self.features, pool=pool, sample_set=sampler)

    # Speed. None of this changes a result.

    @property
    def pairwise(self) -> bool:  # type: ignore[override]
        return self.algorithm.pairwise

    def plays_stretches(self, problem: Problem) -> bool:
        return self.algorithm.plays_stretches(self._inner(problem))

    def choose_many(self, problem: Problem, state: State, offers: Offer) -> Array:
        offers = _mapped_offer(state, offers)
        return self.algorithm.choose_many(self._inner(problem, state), state.algorithm, offers)


def _mapped_offer(state: State, offer: Offer) -> Offer:
    return offer._replace(features=state.feature_map(offer.features))


def _mapped_pull(state: State, pull: Pull) -> Pull:
    features = only_where(pull.active, state.feature_map(pull.features))
    return pull._replace(features=features, offer=_mapped_offer(state, pull.offer))


def _mapped_sample(feature_map: FeatureMap, sampler: Callable[[Any], Array], key: Any) -> Array:
    return feature_map(sampler(key).astype(float))


def _times(features: Array, matrix: Array) -> Array:
    if not on_cpu() or len(matrix) > WRITTEN_OUT:
        return matmul(features, matrix)
    return sum(features[..., i, None] * matrix[i] for i in range(len(matrix)))  # type: ignore[return-value]


def _cosine(angles: Array) -> Array:
    """Return `jnp.cos`, to within the rounding of the angle. A CPU would not vectorise its own."""
    if not on_cpu():
        return jnp.cos(angles)
    turns = angles * (0.5 / np.pi)
    rest = np.pi / 2 - 2 * np.pi * jnp.abs(turns - jnp.round(turns))  # its sine is the answer
    series = jnp.zeros_like(rest)
    for power in range(21, 0, -2):
        series = 1 / math.factorial(power) - rest * rest * series
    return rest * series

"""A labelled table as a bandit: each class is an arm, and the right one pays 1."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Int, Int32, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits.components import component, normalise, static
from fedjax_bandits.interfaces import Draw, Environment
from fedjax_bandits.kernels import random


@component
class _Labels:
    """Labels of any type, as positions in their sorted classes."""

    codes: Int32[np.ndarray, " rows"]
    classes: tuple[Any, ...] = static()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.classes, dtype)[self.codes]


class _Split(NamedTuple):
    """Each agent's mix of classes, and where to find the rows of a class."""

    cumulative: Float32[Array, "agents classes"]
    rows_by_class: Int32[Array, " rows"]
    starts: Int32[Array, " classes"]
    sizes: Int32[Array, " classes"]


@component
class Classification(Environment):
    """A classification data set as a bandit, with one arm and one model for each class."""

    features: Any
    labels: Any
    _: dataclasses.KW_ONLY
    passes: int = static(1)
    standardize: bool = static(False)
    unit_length: bool = static(True)
    dirichlet: float | None = None
    _scaled: Any = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        validation.count("passes", self.passes)
        validation.flag("standardize", self.standardize)
        validation.flag("unit_length", self.unit_length)
        if self.dirichlet is not None:
            validation.number(
                "dirichlet", self.dirichlet, lambda v: 1e-6 <= v <= 1e6, "between 1e-6 and 1e6"
            )
        features = validation.array("features", self.features, rows=None, dim=None)
        classes, codes = np.unique(np.asarray(self.labels), return_inverse=True)
        if codes.shape != (len(features),):
            raise ValueError(f"labels must have shape [{len(features)}], got {list(codes.shape)}")
        scaled = _standardized(features) if self.standardize else features
        normalise(
            self,
            features=features,
            labels=_Labels(codes.astype(np.int32), tuple(classes.tolist())),
            _scaled=_unit_rows(scaled) if self.unit_length else scaled,
        )

    @property
    def classes(self) -> tuple[Any, ...]:
        """The label that each arm stands for, in sorted order."""
        return self.labels.classes

    @property
    def per_arm(self) -> bool:
        return True

    def check(self, agents: int, pulls: int) -> None:
        rows = len(self._scaled)
        if pulls > rows * self.passes:
            raise ValueError(
                f"the run needs up to {pulls:,} pulls, but {rows:,} rows with "
                f"passes={self.passes} give {rows * self.passes:,}; run fewer rounds, or set "
                f"passes={-(-pulls // rows)} to show rows again"
            )

    def init(self, key: PRNGKeyArray, agents: int) -> Any:
        rows, classes = len(self._scaled), len(self.classes)
        if self.dirichlet is None:
            return jax.random.permutation(key, jnp.arange(rows, dtype=jnp.int32))
        sizes = jnp.bincount(self.labels.codes, length=classes).astype(jnp.int32)
        weights = jnp.float32(self.dirichlet) * sizes.astype(jnp.float32) * (classes / rows)
        mixes = jax.random.dirichlet(key, weights, (agents,), jnp.float32)
        rows_by_class = jnp.argsort(self.labels.codes).astype(jnp.int32)
        return _Split(mixes.cumsum(axis=1), rows_by_class, sizes.cumsum() - sizes, sizes)

    def draw(
        self, instance: Any, key: PRNGKeyArray, pull: Int[Array, ""], agent: Int[Array, ""]
    ) -> Draw:
        if self.dirichlet is None:
            row = _shuffled_row(instance, key, pull, self.passes)
        else:
            row = _sampled_row(instance, key, pull, agent)
        context, arms = jnp.asarray(self._scaled)[row], len(self.classes)
        rewards = jax.nn.one_hot(jnp.asarray(self.labels.codes)[row], arms, dtype=context.dtype)
        return Draw(jnp.broadcast_to(context, (arms, len(context))), rewards, rewards)


def _shuffled_row(order: Array, key: PRNGKeyArray, pull: Array, passes: int) -> Array:
    rows = len(order)
    lap, first = pull // rows, order[pull % rows]
    if passes == 1:
        return first
    # Rotating and permuting again gives each pass a new order without storing one for each.
    later = first
    for stream in range(2):
        later = order[(later + random.integer(key, lap, rows, stream=stream)) % rows]
    return jnp.where(lap == 0, first, later)


def _sampled_row(split: _Split, key: PRNGKeyArray, pull: Array, agent: Array) -> Array:
    label = random.categorical(random.bits(key, pull), jnp.float32(split.cumulative[agent]))
    place = random.integer(key, pull, split.sizes[label], stream=1)
    return split.rows_by_class[split.starts[label] + place]


def _standardized(features: np.ndarray) -> np.ndarray:
    """Give columns mean 0 and variance 1. Indicators stay, or rare ones would dominate."""
    indicator = ((features == 0) | (features == 1)).all(axis=0)
    shrunk = _divide(features, abs(features).max(axis=0))  # so that squares cannot overflow
    return np.where(indicator, features, _divide(shrunk - shrunk.mean(axis=0), shrunk.std(axis=0)))


def _unit_rows(features: np.ndarray) -> np.ndarray:
    shrunk = _divide(features, abs(features).max(axis=1, keepdims=True))
    return _divide(shrunk, np.linalg.norm(shrunk, axis=1, keepdims=True))


def _divide(values: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return values / np.where(scale == 0, 1, scale)

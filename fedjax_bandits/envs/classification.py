"""A labelled table as a bandit: each class is an arm, and the right one pays 1."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Int, Int32, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits._jax import random
from fedjax_bandits.components import component, normalise, static
from fedjax_bandits.data import columns, tables
from fedjax_bandits.protocols import Draw, Environment

MAX_CLASSES = 1000


@component
class _Labels:
    """Labels of any type, as positions in their sorted classes."""

    codes: Int32[np.ndarray, " rows"]
    classes: tuple[Any, ...] = static()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.fromiter(self.classes, object)[self.codes]


class _Split(NamedTuple):
    """Each agent's mix of classes, and where to find the rows of a class."""

    cumulative: Float32[Array, "agents classes"]
    rows_by_class: Int32[Array, " rows"]
    starts: Int32[Array, " classes"]
    sizes: Int32[Array, " classes"]


@component
class Classification(Environment):
    """A classification data set as a bandit, with one arm and one model for each class.

    Each pull shows one row to every arm, and the arm of the row's class pays 1. So regret
    counts mistakes. Each seed shuffles the rows, and again on each pass.

    Args:
        features: An array `[rows, dim]`, or a DataFrame, whose text columns are one-hot encoded.
        labels: One label of any type for each row, or the name of a column of the DataFrame.
        passes: How many times the rows may be shown. A longer run is refused.
        standardize: Give each column mean 0 and variance 1, unless it holds only 0 and 1.
        unit_length: Scale each row to length 1, after any standardising.
        dirichlet: Give each agent its own mix of classes, drawn from a Dirichlet distribution
            whose mean is the mix of the whole data and whose parameters average this number.
            Smaller is more uneven. A pull then draws a class from the agent's mix, and a row
            of that class with replacement.

    >>> import fedjax_bandits as fb
    >>> fb.envs.Classification([[1, 0], [0, 2], [1, 1]], ["cat", "dog", "cat"]).classes
    ('cat', 'dog')
    """

    features: Any
    labels: Any
    _: dataclasses.KW_ONLY
    passes: int = static(default=1)
    standardize: bool = static(default=False)
    unit_length: bool = static(default=True)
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
        features, labels = self.features, self.labels
        if hasattr(features, "iloc") and features.ndim == 2:
            features, labels = _from_frame(features, labels)
        if len(shape := getattr(features, "shape", ())) == 2:
            columns.check_size(*shape)
        features = validation.array("features", features, rows=None, dim=None)
        scaled = _standardized(features) if self.standardize else features
        normalise(
            self,
            features=features,
            labels=_encode_labels(labels, len(features)),
            _scaled=_unit_rows(scaled) if self.unit_length else scaled,
        )

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        label: str | int,
        drop: Sequence[str | int] = (),
        as_text: Sequence[str | int] = (),
        header: bool | None = None,
        separator: str | None = None,
        decimal: str = ".",
        encoding: str = "utf-8",
        quiet: bool = False,
        passes: int = 1,
        standardize: bool = False,
        unit_length: bool = True,
        dirichlet: float | None = None,
    ) -> "Classification":
        """Read a delimited text file, one-hot encode its text columns, and say what was read.

        Args:
            path: A file on this machine.
            label: The column of labels: a name in any letter case, or a position from 0.
            drop: Columns to leave out, such as an id.
            as_text: Columns whose cells are categories exactly as written, even if numbers.
            header: Whether a row names the columns. By default this is judged from the cells.
            separator: By default a comma, semicolon, tab or bar, whichever the file uses.
            decimal: The decimal mark, `"."` or `","`.
            encoding: The file's text encoding.
            quiet: Print nothing.

        The other arguments are those of the class.
        """
        validation.flag("quiet", quiet)
        table = tables.read(
            path,
            wanted=[label],
            label=label,
            header=header,
            separator=separator,
            decimal=decimal,
            encoding=encoding,
        )
        target, found = table.find("label", label), table.with_text(as_text)
        kept = sorted(set(range(len(found))) - {target} - table.find_all("drop", drop))
        for position in kept:
            if table.names and not table.names[position]:
                # A saved index would give away the labels of a sorted file.
                raise ValueError(
                    f"{found[position].title} has no name in the first row; name it, remove that "
                    f"row if it is a title, or pass drop=[{position}] if it numbers the rows"
                )
        env = cls(
            columns.feature_matrix([found[position] for position in kept]),
            _encode_labels(found[target].labels(), len(table.lines), found[target].title),
            passes=passes,
            standardize=standardize,
            unit_length=unit_length,
            dirichlet=dirichlet,
        )
        if not quiet:
            print(_report(table, target, env, {i: found[i] for i in kept}))
        return env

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
            with jax.threefry_partitionable(True):  # the same draws, whatever the caller has set
                return jax.random.permutation(key, jnp.arange(rows, dtype=jnp.int32))
        sizes = jnp.bincount(self.labels.codes, length=classes).astype(jnp.int32)
        weights = jnp.float32(self.dirichlet) * sizes.astype(jnp.float32) * (classes / rows)
        with jax.threefry_partitionable(True):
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


def _from_frame(frame: Any, labels: Any) -> tuple[np.ndarray, Any]:
    """Return a DataFrame's features as an array, and the labels."""
    if isinstance(labels, str | int):
        target = columns.find("labels", labels, [str(name) for name in frame.columns])
        frame, labels = frame.iloc[:, np.arange(frame.shape[1]) != target], frame.iloc[:, target]
    if hasattr(labels, "iloc") and labels.ndim == 1:
        if len(labels) == len(frame) and not labels.index.equals(frame.index):
            raise ValueError(
                "labels and features have different indexes; align them, or pass "
                "labels.to_numpy() to pair them by position"
            )
        if labels.name in frame.columns and labels.equals(frame[labels.name]):
            raise ValueError(
                f"features still hold the labels, in column {labels.name!r}; drop it, or pass "
                f"labels={labels.name!r}"
            )
        if isinstance(text := columns.of_series("labels", labels), columns.Column):
            text.categories()  # refuses a gap, and one class under two spellings
    if not len(frame):
        raise ValueError("features has no rows")
    return columns.feature_matrix(columns.of_frame(frame)), labels


def _encode_labels(labels: Any, rows: int, name: str = "labels") -> _Labels:
    if not isinstance(labels, _Labels):
        classes, codes = columns.encode(name, labels)
        labels = _Labels(codes, tuple(classes))
    if len(labels.codes) != rows:
        raise ValueError(f"{name} has {len(labels.codes):,} rows, but features has {rows:,}")
    if not 2 <= len(labels.classes) <= MAX_CLASSES:
        raise ValueError(
            f"{name} must have 2 to {MAX_CLASSES:,} classes, got {len(labels.classes):,}, "
            f"starting with {labels.classes[0]!r:.40}"
        )
    return labels


def _report(
    table: tables.Table, target: int, env: Classification, kept: dict[int, columns.Column]
) -> str:
    text = {position: column for position, column in kept.items() if not column.is_numeric()}
    lines = [
        str(table),
        f"label: column {table.handle(target)}, with {_tally(env.labels)}",
        f"features: {env.features.shape[1]}, from {len(kept) - len(text)} numeric and "
        f"{len(text)} text columns",
    ]
    lines += [
        f"{marker!r} is a category of its own in column {table.handle(position)}"
        for position, column in text.items()
        for marker in column.gap_markers()
    ]
    return "\n  ".join(lines)


def _tally(labels: _Labels, most: int = 12) -> str:
    sizes = zip(labels.classes[:most], np.bincount(labels.codes), strict=False)
    listed = ", ".join(f"{name!r:.40} ({size:,})" for name, size in sizes)
    return f"{len(labels.classes)} classes: {listed}{', ...' if labels.classes[most:] else ''}"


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

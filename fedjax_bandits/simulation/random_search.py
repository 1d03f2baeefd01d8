"""A random search over settings, which is a sweep in all but the choice of its points."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fedjax_bandits import validation
from fedjax_bandits.simulation.sweeps import Part, Value, entries_at, labelled_values

_MOST_ENTRIES = 100_000
_ROUNDING = 1e-3  # the most that a short label may move a draw, in probability


def sample(
    algorithm: Part, count: int, name: str | None = None, *, seed: int = 0, **settings: Any
) -> dict[str, Part]:
    """Draw `count` different entries at random. The dict that it returns is used like `sweep`'s.

    A larger `count` keeps the entries of a smaller one, so a checkpoint can be extended. A number
    is rounded to the few digits that its label shows.

    Args:
        algorithm: An algorithm, an environment or arrivals.
        count: The number of entries, at most 100,000.
        name: It replaces the class name in the labels.
        seed: It decides the draws, and has nothing to do with the seeds of `simulate`.
        **settings: Named as in `sweep`. Each is a list, whose values are equally likely, or a
            frozen SciPy distribution. They are drawn independently.

    >>> import fedjax_bandits as fb
    >>> from scipy.stats import loguniform
    >>> list(fb.sample(fb.FedLinUCB(), 2, alpha=loguniform(0.01, 100), beta=[0.1, 1]))
    ['FedLinUCB(alpha=0.0286, beta=1)', 'FedLinUCB(alpha=3.55, beta=0.1)']
    """
    validation.count("count", count)
    if count > _MOST_ENTRIES:
        raise ValueError(f"count must be at most {_MOST_ENTRIES:,}, got {count:,}")
    validation.count("seed", seed, minimum=0)
    if name is not None:
        validation.instance("name", name, str, "'Mine'")
    streams = [_stream(setting, source, seed) for setting, source in settings.items()]
    points = zip(*(draws for draws, _ in streams), strict=True)
    possible = math.prod(size for _, size in streams)
    return entries_at(algorithm, name, list(settings), _different(points, count, possible))


def _stream(setting: str, source: Any, seed: int) -> tuple[Iterator[Value], float]:
    """Return endless draws of one setting, and how many different values it can take."""
    # Seeded by its name, so that the order of the keywords changes no draw.
    rng = np.random.default_rng([seed, *setting.encode()])
    if hasattr(source, "rvs") or hasattr(source, "icdf"):
        return _from_distribution(setting, source, rng), math.inf
    if isinstance(source, str) or not isinstance(source, Iterable):
        raise ValueError(
            f"{setting} must be a list, or a frozen SciPy distribution such as "
            f"loguniform(0.01, 100), got {source!r:.80}"
        )
    values = labelled_values(setting, source)
    if isinstance(source, set | frozenset):  # its order changes with the process
        values.sort(key=lambda value: value[1])
    draws = (values[rng.integers(len(values))] for _ in itertools.count())
    return draws, len({text for _, text in values})


def _different(
    points: Iterator[tuple[Value, ...]], count: int, possible: float
) -> Iterator[tuple[Value, ...]]:
    """Yield the first `count` points that differ."""
    if count > possible:
        raise ValueError(
            f"count is {count}, but the lists make only {possible} different entries; use sweep "
            "to run them all"
        )
    seen: set[tuple[str, ...]] = set()
    for draws, point in enumerate(points):
        if (texts := tuple(text for _, text in point)) not in seen:
            seen.add(texts)
            yield point
        if len(seen) == count:
            return
        if possible == math.inf and draws > 1000 + 20 * len(seen):
            raise ValueError(
                f"count is {count}, but {draws:,} draws gave only {len(seen)} different entries; "
                "widen the distributions"
            )


def _from_distribution(setting: str, source: Any, rng: np.random.Generator) -> Iterator[Value]:
    taken: set[float] = set()
    while True:
        try:
            value = (
                source.rvs(random_state=rng) if hasattr(source, "rvs") else source.sample(rng=rng)
            )
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"cannot draw {setting}. Give its distribution valid parameters, as in "
                f"loguniform(0.01, 100). SciPy says: {error}"
            ) from error
        if isinstance(value, float) and hasattr(source, "pdf") and hasattr(source, "cdf"):
            value = _shortened(value, source, taken)
            taken.add(value)
        yield labelled_values(setting, [value])[0]


def _shortened(value: float, source: Any, taken: set[float]) -> float:
    """Round a draw to as few digits as keep it new, inside the support, and near its quantile."""
    options = [float(f"{value:.{digits}g}") for digits in range(3, 13)]
    *quantiles, exact = source.cdf([*options, value])
    for option, quantile in zip(options, quantiles, strict=True):
        if abs(quantile - exact) < _ROUNDING and 0 < quantile < 1 and option not in taken:
            return option
    return options[-1]

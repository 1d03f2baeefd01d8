"""Scaling laws: the exponent at which a metric grows with a setting, or with the rounds."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from fedjax_bandits import validation
from fedjax_bandits.results.runs import (
    GAINS,
    check_number,
    curves,
    families,
    final_runs,
    is_own_on_a_log,
    problem_axes,
    problems,
)
from fedjax_bandits.results.statistics import stacked
from fedjax_bandits.results.swept import Setting, lines_along, swept_settings
from fedjax_bandits.storage.names import ON_FRONT


class _Points(NamedTuple):
    name: str
    x: np.ndarray  # [points]
    values: np.ndarray  # [points, seeds], NaN in failed runs


def slope(
    result: xr.Dataset, x: str, y: str = "regret", *, confidence: float = 0.95
) -> pd.DataFrame:
    """Fit a power law to each algorithm: the least-squares slope of log mean `y` against log `x`.

    The error comes from the jackknife, which fits again without each seed in turn. A seed is left
    out at all points together, since they share its draws. The interval is Student's. It covers
    the luck of the seeds, and does not say whether a power law holds.

    Args:
        result: What `simulate` or `load` returned, or a selection from it. Every point counts, so
            for the late rounds alone pass `result.sel(round=slice(1000, None))`.
        x: `"round"`, or a swept number such as `"agents"` or `"alpha"`. Against a setting, `y` is
            read at the last round, and entries without that setting have no row.
        y: `"regret"`, `"reward"`, `"messages"`, `"scalars"`, `"bits"` or a tracked number.
        confidence: The coverage of each interval.

    Returns:
        One row for each line: the `slope`, `slope_se`, `ci_low`, `ci_high`, the number of `points`,
        and the fewest `seeds` behind any of them. A line is an entry over rounds or problems, or
        entries that differ in `x` alone, which a random search over several settings may lack.
        Failed runs are left out. A row that cannot be fitted is NaN, and a warning says why. Other
        swept problems add levels to the index.

    Raises:
        ValueError: No row can be fitted, as with a single point, or a mean that is not positive.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.UniformBox(dim=2, arms=3), fb.arrivals.Uniform(agents=2)
    >>> result = fb.simulate(fb.OFUL(), env, arrivals, rounds=500, seeds=4)
    >>> fb.slope(result, "round", "messages")["slope"].round(2).item()
    1.0
    """
    problems(result)
    check_number("y", y, result)
    validation.probability("confidence", confidence)
    setting = _setting(result, x)
    if setting is None and y in result and "round" not in result[y].dims:
        raise ValueError(f"a slope against round needs two rounds or more, but {y} has just one")
    across = setting.axis if setting else None
    each = {place: list(_lines(one, setting, y)) for place, one in problems(result, across).items()}

    causes = {
        " with ".join([line.name, *place]): _obstacle(line, x, y)
        for place, lines in each.items()
        for line in lines
    }
    if named := [f"{name} {cause}" for name, cause in causes.items() if cause]:
        text = "; ".join(named[:5]) + f"; and {len(named) - 5} more" * (len(named) > 5)
        has_lone_points = any(len(line.x) == 1 for lines in each.values() for line in lines)
        if setting and has_lone_points and setting.others.any():
            text += f". A line's entries differ in {x} alone, so a random search has no line"
        if len(named) == len(causes):
            raise ValueError(f"cannot fit a slope: {text}")
        warnings.warn(f"Some rows have no slope: {text}.", stacklevel=2)
    frames = {
        place: pd.DataFrame(
            [_row(line, not _obstacle(line, x, y), confidence) for line in lines],
            pd.Index([line.name for line in lines], name="algorithm"),
        )
        for place, lines in each.items()
    }
    frame = stacked([axis for axis in problem_axes(result) if axis != across], frames)
    if ("accepted" in result and y in GAINS) or is_own_on_a_log(result, y):
        frame[["slope_se", "ci_low", "ci_high"]] = np.nan
        warnings.warn("Seeds share a log's rows, so they give no error of a slope.", stacklevel=2)
    frame.attrs = {"confidence": float(confidence)}
    return frame


def log_fit(x: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the slope and intercept of log `means` against log `x`, along the first axis.

    Points at which all means are NaN are left out. Both are NaN unless two different values of
    `x` remain, and all is positive and finite.

    >>> float(log_fit(np.array([1, 4, 16]), np.array([3, 6, 12]))[0].round(6))
    0.5
    """
    known = ~np.isnan(means).reshape(len(x), -1).all(axis=1)
    if len(np.unique(x[known])) < 2:
        return (np.full(means.shape[1:], np.nan),) * 2
    log_x, log_y = (np.log(np.where(_has_log(v), v, np.nan)) for v in (x[known], means[known]))
    centred = log_x - log_x.mean()
    slopes = centred @ log_y / (centred @ centred)
    return slopes, log_y.mean(axis=0) - slopes * log_x.mean()


def _has_log(values: np.ndarray) -> np.ndarray:
    return (values > 0) & np.isfinite(values)


def _setting(result: xr.Dataset, x: str) -> Setting | None:
    if x == "round":
        return None
    settings = swept_settings(result)
    numbers = [name for name, own in settings.items() if own.values.dtype.kind == "f"]
    if isinstance(x, str) and x not in numbers:
        if x in settings:
            raise ValueError(f"x must be a number, but {x} is {settings[x].values.iloc[0]!r}")
        if x in result.coords and result[x].ndim == 0:
            raise ValueError(f"a slope needs two values of {x} or more, but the result has one")
    validation.one_of("x", x, ["round", *numbers])
    if settings[x].values.isna().all():
        raise ValueError(f"no entry of this selection has the setting {x}")
    if settings[x].is_of_problems and ON_FRONT in result.coords:
        raise ValueError(f"each {x} has its own front, so no entry makes a line; tune with best")
    return settings[x]


def _lines(problem: xr.Dataset, setting: Setting | None, y: str) -> Iterator[_Points]:
    if setting is None:
        runs = curves(problem, y)
        for label, values in zip(families(runs), runs[y].values, strict=True):
            yield _Points(label, runs["round"].values, values.T)
        return
    finals = [final_runs(one, y) for one in problems(problem).values()]
    values, family_of = np.stack([final[y].values for final in finals]), families(finals[0])
    entries = finals[0].indexes["algorithm"]
    for name, (_, selection) in lines_along(setting, family_of).items():
        along = setting.values[selection[setting.axis]].to_numpy()
        if setting.is_of_problems:
            places = setting.values.index.get_indexer(selection[setting.axis])
            yield _Points(name, along, values[places, entries.get_loc(selection["algorithm"])])
        elif not np.isnan(along).all():
            yield _Points(name, along, values[0, entries.get_indexer(selection["algorithm"])])


def _obstacle(line: _Points, x: str, y: str) -> str | None:
    """Say why a line has no slope, if it has none."""
    finished = ~np.isnan(line.values).all(axis=1)
    along, means = line.x[finished], np.nanmean(line.values[finished], axis=1)
    if (count := len(np.unique(along))) < 2:
        return f"has finished runs at {count} value{'s' * (count != 1)} of {x}, and needs two"
    for place, mean in zip(along[::-1], means[::-1], strict=True):
        if not _has_log(place):
            return f"has {x}={place:g}, which has no logarithm, so select the other points"
        if not _has_log(mean):
            return f"has a mean {y} of {mean:g} at {x}={place:g}, which has no logarithm"
    return None


def _row(line: _Points, can_fit: bool, confidence: float) -> dict[str, float]:
    finished = ~np.isnan(line.values)
    points, seeds = finished.any(axis=1), finished.any(axis=0)
    x, values, finished = line.x[points], line.values[points][:, seeds], finished[points][:, seeds]
    counts, fitted, se = finished.sum(axis=1), np.nan, np.nan
    fewest = int(counts.min()) if counts.size else 0
    if can_fit:
        values = np.where(finished, values, 0)
        totals = values.sum(axis=1)
        fitted = float(log_fit(x, totals / counts)[0])
        if fewest > 1:
            without_each = (totals[:, None] - values) / (counts[:, None] - finished)
            se = float(np.sqrt((seeds.sum() - 1) * log_fit(x, without_each)[0].var()))
    margin = se * stdtrit(fewest - 1, (1 + confidence) / 2)
    interval = {"ci_low": fitted - margin, "ci_high": fitted + margin}
    return {"slope": fitted, "slope_se": se, **interval, "points": len(x), "seeds": fewest}

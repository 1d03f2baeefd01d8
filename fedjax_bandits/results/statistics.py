"""Final figures with their errors, and paired comparisons."""

import functools
import warnings

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from fedjax_bandits import validation
from fedjax_bandits.results.lines import sweep_lines
from fedjax_bandits.results.runs import (
    COSTS,
    RATIO,
    check_metric,
    curves,
    estimate,
    problem_axes,
    problem_differences,
    problems,
)

_Pairs = dict[
    str, tuple[str, list[str]]
]  # by row: an entry, and the entries that it is set against


def summary(result: xr.Dataset) -> pd.DataFrame:
    """Return each algorithm's figures at the last round, averaged over the seeds.

    Args:
        result: What `simulate` or `load` returned, or a selection such as
            `result.sel(round=1000)` or `result.sel(direction="up")`.

    Returns:
        One row an algorithm: the mean `regret`, its standard error `regret_se` and sample standard
        deviation `regret_sd`; the mean `reward`, `messages`, `scalars` and `bits`; the number of
        `seeds` behind these, and the number that `failed` and count in none of them. Swept
        environments and arrivals add levels to the index, before the algorithm. On a log the
        regret is NaN, and there are also the mean `accepted`, `reward_per_accepted` and
        `reward_per_accepted_se`. A warning says so if an algorithm's seeds all give the same run.
    """
    return _stacked(result, list(map(_summary, problems(result).values())))


def _stacked(result: xr.Dataset, frames: list[pd.DataFrame]) -> pd.DataFrame:
    if not (axes := problem_axes(result)):
        return frames[0]
    return pd.concat(frames, keys=list(problems(result)), names=axes)


def _summary(result: xr.Dataset) -> pd.DataFrame:
    runs = curves(result)
    _warn_of_equal_seeds(runs)
    final, replayed = runs.isel(round=-1), {}
    regret = estimate(final["regret"])
    if RATIO in final:
        ratio = estimate(final[RATIO])
        replayed = {"accepted": estimate(final["accepted"]).mean}
        replayed |= {RATIO: ratio.mean, f"{RATIO}_se": ratio.se}
    return _frame(
        regret=regret.mean,
        regret_se=regret.se,
        regret_sd=regret.sd,
        **{name: estimate(final[name]).mean for name in ("reward", *COSTS)},
        seeds=final["reward"].count("seed"),
        failed=final["failed"].sum("seed"),
        **replayed,
    )


def _warn_of_equal_seeds(runs: xr.Dataset) -> None:
    figures = runs[["accepted" if RATIO in runs else "regret", "reward", *COSTS]].to_dataarray()
    is_equal = (figures.max("seed") == figures.min("seed")).all(["variable", "round"])
    is_equal &= runs["reward"].isel(round=-1).count("seed") > 1
    if labels := runs["algorithm"].values[is_equal.values].tolist():
        warnings.warn(
            f"All seeds give the same run of {', '.join(labels)}, so the error is zero and says "
            "nothing about noise. A seed changes nothing where the draws are fixed, as in "
            "envs.Recorded or a log, unless the arrivals or the algorithm are random.",
            stacklevel=4,
        )


def compare(
    result: xr.Dataset,
    baseline: str,
    *,
    metric: str = "regret",
    at_equal: str | None = None,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Compare each algorithm with a baseline at the last round, seed by seed.

    All algorithms meet the same draws on a seed, so pairing removes the luck of the seed. With n
    differences of mean m and standard error s, the interval is m +- s t(n - 1), where t is
    Student's quantile. Intervals are not corrected for the number of rows. A warning names any
    row whose problem is not the baseline's, as can happen in joined results.

    Args:
        result: What `simulate` or `load` returned, or a selection from it.
        baseline: A label. With `at_equal` it may also name a sweep, such as `"FedLinUCB"`.
        metric: `"regret"`, `"reward"`, `"messages"`, `"scalars"` or `"bits"`. A log has
            `"reward_per_accepted"` and `"accepted"` in place of regret.
        at_equal: `"messages"`, `"scalars"` or `"bits"`, to compare at the same cost. On each seed,
            a sweep's metric is interpolated, linearly in log(1 + cost), at the other side's cost.
            If the baseline is a sweep, the rows are the other entries; if it is one entry, they
            are the other sweeps. Nothing is extrapolated.
        confidence: The coverage of each interval.

    Returns:
        One row an algorithm: the mean `difference` (it minus the baseline, so a negative regret is
        better), `difference_se`, `ci_low`, `ci_high`, and the number of `seeds` paired. With
        `at_equal`, `outside` counts the seeds left out because the sweep did not span the cost.
        Swept environments and arrivals add levels to the index, and each is compared apart.
    """
    problems(result)
    check_metric("metric", metric, result)
    validation.probability("confidence", confidence)
    compared = functools.partial(_compare, baseline, metric, at_equal, confidence)
    return _stacked(result, list(map(compared, problems(result).values())))


def _compare(
    baseline: str, metric: str, at_equal: str | None, confidence: float, result: xr.Dataset
) -> pd.DataFrame:
    final = curves(result).isel(round=-1)
    if final.sizes["algorithm"] < 2:
        raise ValueError("result must hold two algorithms or more to compare")
    if at_equal is None:
        validation.one_of("baseline", baseline, final["algorithm"].values.tolist())
        values = final[metric].reset_coords(drop=True)
        others = values.drop_sel(algorithm=baseline)
        rows = others["algorithm"].values.tolist()
        _warn_of_other_problems(final, {label: (baseline, [label]) for label in rows})
        return _intervals(others - values.sel(algorithm=baseline, drop=True), confidence)

    validation.one_of("at_equal", at_equal, COSTS)
    sign, pairs = _pairs(final, baseline)
    _warn_of_other_problems(final, pairs)
    differences, outside = _at_equal_cost(final, pairs, metric, at_equal)
    frame = _intervals(sign * differences, confidence).assign(outside=outside)
    if any(outside):
        counts = ", ".join(f"{n} of {name}" for name, n in frame["outside"].items() if n)
        warnings.warn(
            f"Left out seeds whose {at_equal} lie outside the sweep's range: {counts}. "
            "Widen the sweep to compare on all seeds.",
            stacklevel=3,
        )
    return frame


def _warn_of_other_problems(final: xr.Dataset, pairs: _Pairs) -> None:
    found = {
        row: problem_differences(final, [label, *line]) for row, (label, line) in pairs.items()
    }
    if rows := [f"{row} in {', '.join(names)}" for row, names in found.items() if names]:
        warnings.warn(
            "Paired runs of different problems. These differ from the baseline: "
            f"{'; '.join(rows)}. Their results differ by more than the algorithm.",
            stacklevel=4,
        )


def _pairs(final: xr.Dataset, baseline: str) -> tuple[int, _Pairs]:
    """Return the sign that turns entry minus sweep into row minus baseline, and the rows."""
    labels = final["algorithm"].values.tolist()
    lines = [line for line in sweep_lines(final) if len(line.labels) > 1]
    sweeps = {line.key: line.labels for line in lines}
    names = {line.name: line.key for line in lines}
    validation.one_of("baseline", baseline, list(dict.fromkeys([*sweeps, *names, *labels])))
    baseline = names.get(baseline, baseline)
    if baseline in sweeps:
        sign, line = 1, sweeps[baseline]
        pairs = {label: (label, line) for label in labels if label not in line}
    else:
        sign = -1
        pairs = {name: (baseline, line) for name, line in sweeps.items() if baseline not in line}
    if not pairs:
        raise ValueError(
            "at_equal needs a sweep of two values or more (see sweep), and an entry outside it"
        )
    return sign, pairs


def _at_equal_cost(
    final: xr.Dataset, pairs: _Pairs, metric: str, cost: str
) -> tuple[xr.DataArray, list[int]]:
    """Return entry minus sweep over (algorithm, seed), and each row's seeds out of span."""
    differences, outside = [], []
    for label, line in pairs.values():
        entry, sweep = final.sel(algorithm=label), final.sel(algorithm=line)
        by_seed = zip(entry[cost].values, sweep[cost].values.T, sweep[metric].values.T, strict=True)
        matched = np.array([_interpolate(*one_seed) for one_seed in by_seed])
        differences.append(entry[metric].values - matched)
        finished = (entry[cost].notnull() & sweep[cost].notnull().any("algorithm")).values
        outside.append(int((finished & np.isnan(matched)).sum()))
    return xr.DataArray(differences, {"algorithm": list(pairs)}, ("algorithm", "seed")), outside


def _interpolate(cost: float, costs: np.ndarray, values: np.ndarray) -> float:
    """Read one seed's sweep at `cost`, or NaN beyond its ends. Equal costs share their mean."""
    finished = ~np.isnan(costs)
    knots, knot_of = np.unique(costs[finished], return_inverse=True)
    if not (knots.size and knots[0] <= cost <= knots[-1]):
        return np.nan
    means = np.bincount(knot_of, values[finished]) / np.bincount(knot_of)
    # Sweeps span decades, over which a straight line in cost would overstate their regret.
    return float(np.interp(np.log1p(cost), np.log1p(knots), means))


def _intervals(differences: xr.DataArray, confidence: float) -> pd.DataFrame:
    mean, _, se, seeds = estimate(differences)
    margin = se * stdtrit(seeds.values - 1, (1 + confidence) / 2)
    return _frame(
        difference=mean, difference_se=se, ci_low=mean - margin, ci_high=mean + margin, seeds=seeds
    )


def _frame(**columns: xr.DataArray) -> pd.DataFrame:
    return pd.DataFrame({name: values.to_series() for name, values in columns.items()})

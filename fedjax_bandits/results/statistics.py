"""Final metrics with their errors, and paired comparisons."""

import functools
import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fedjax_bandits import validation
from fedjax_bandits.kernels.health import RISK_LIMIT
from fedjax_bandits.results.equal_cost import Pairs, at_equal_cost, pairs_of
from fedjax_bandits.results.lines import front_families
from fedjax_bandits.results.means import difference, interval, p_value, sample_of
from fedjax_bandits.results.runs import (
    COSTS,
    check_number,
    curves,
    estimate,
    families,
    final_runs,
    higher_is_better,
    how_chosen,
    members_of,
    problem_axes,
    problem_differences,
    problems,
    tracked_numbers,
    warn_of_own_numbers,
    warn_of_unknown_errors,
)
from fedjax_bandits.results.stopping import (
    PULLS,
    has_stops,
    summary_columns,
    with_censored_costs,
    with_censoring,
)
from fedjax_bandits.storage.names import ON_FRONT, RATIO

_SUMMARY_CONFIDENCE = 0.95


class _WideFrame(pd.DataFrame):
    """A DataFrame that prints every column. In a terminal, pandas would hide the middle ones."""

    @property
    def _constructor(self) -> Any:
        return _WideFrame

    def __repr__(self) -> str:
        with pd.option_context("display.max_columns", None):
            return super().__repr__()


def summary(result: xr.Dataset) -> pd.DataFrame:
    """Return each algorithm's metrics at the last round, averaged over the seeds.

    Args:
        result: What `simulate` or `load` returned, or a selection such as
            `result.sel(round=1000)` or `result.sel(direction="up")`.

    Returns:
        One row an algorithm: the mean `regret`, its standard error `regret_se` and sample standard
        deviation `regret_sd`; the mean `reward`, `messages`, `scalars` and `bits`; the number of
        `seeds` behind these, and the number that `failed` and count in none of them. If the
        `rounding_risk` of any averaged run passes 0.01, the column `risky` counts such runs. Swept
        environments and arrivals add levels to the index, before the algorithm. On a log the
        regret is NaN, and there are also the mean `accepted` and `reward_per_accepted`. The
        latter has the error `reward_per_accepted_se` and a 95% interval from `ci_low` to
        `ci_high`, both of which include the noise of the log. Each tracked number has its mean
        `NAME` and its error `NAME_se`, and if it is NaN in some runs, the count `NAME_seeds`. On a
        log that error is NaN. After `best` on swept problems, `chosen` names the entry that won.

        If runs may stop, `stopped` counts those that have. `stopping_pulls` and its error
        `stopping_pulls_se` are NaN unless all have. `stopping_pulls_median` needs only more than
        half, and `stopping_pulls_at_least` bounds the mean by the pulls made so far. `error_rate`
        is the share of the answers that are wrong, and `error_rate_high` ends its 95% interval.
    """
    each = problems(result)
    frame = stacked(
        problem_axes(result), dict(zip(each, map(_summary, each.values()), strict=True))
    )
    warn_of_unknown_errors(result)
    tracked = _tracked_columns(result)
    numbers = tracked_numbers(result.drop_attrs(deep=False))  # also those that tuning flatters
    for name in tracked.keys() & warn_of_own_numbers(result, numbers):
        frame[f"{tracked[name]}_se"] = np.nan
    counts = (f"{column}_seeds" for column in tracked.values())
    idle = [name for name in counts if frame[name].equals(frame["seeds"])]
    frame = frame.drop(columns=idle + ["risky"] * (not frame["risky"].any()))
    better = {tracked[x]: "higher" if higher_is_better(result, x) else "lower" for x in tracked}
    frame.attrs = {"confidence": _SUMMARY_CONFIDENCE, "better": better}
    return frame


def stacked(axes: list[str], frames: dict[tuple[str, ...], pd.DataFrame]) -> pd.DataFrame:
    """Join the rows of each problem, with a level of the index for each axis."""
    return _WideFrame(pd.concat(frames.values(), keys=frames, names=axes) if axes else frames[()])


def _summary(result: xr.Dataset) -> pd.DataFrame:
    tracked = _tracked_columns(result)
    final, further = final_runs(result, tracked), {}
    regret = estimate(final["regret"])
    if RATIO in final:
        ratio = interval(sample_of(final, RATIO), _SUMMARY_CONFIDENCE)
        further = {"accepted": estimate(final["accepted"]).mean}
        further |= {RATIO: ratio.mean, f"{RATIO}_se": ratio.se}
        further |= {"ci_low": ratio.low, "ci_high": ratio.high}
    else:
        _warn_of_equal_seeds(result, final)
    if has_stops(final):
        found = estimate(final[PULLS])
        further |= {PULLS: found.mean, f"{PULLS}_se": found.se}
        further |= summary_columns(final, _SUMMARY_CONFIDENCE)
    for name, column in tracked.items():
        found = estimate(final[name])
        further |= {column: found.mean, f"{column}_se": found.se, f"{column}_seeds": found.seeds}
    if "chosen" in final.coords and final["chosen"].dtype.kind != "f":  # and is no swept number
        further["chosen"] = final["chosen"].broadcast_like(final["exists"]).isel(seed=0)
    risks = final.get("rounding_risk", xr.zeros_like(final["reward"]))
    return _frame(
        regret=regret.mean,
        regret_se=regret.se,
        regret_sd=regret.sd,
        **{name: estimate(final[name]).mean for name in ("reward", *COSTS)},
        seeds=final[RATIO if RATIO in final else "reward"].count("seed"),
        failed=final["failed"].sum("seed"),
        risky=(risks > RISK_LIMIT).sum("seed"),
        **further,
    )


def _tracked_columns(result: xr.Dataset) -> dict[str, str]:
    """Return each tracked number's column, which must not replace another."""
    names = tracked_numbers(result)
    taken = {"regret_se", "regret_sd", "seeds", "risky", f"{RATIO}_se", "ci_low", "ci_high"}
    taken |= {"chosen", *(f"{name}_{part}" for name in names for part in ("se", "seeds"))}
    return {name: f"tracked_{name}" if name in taken else name for name in names}


def _warn_of_equal_seeds(result: xr.Dataset, final: xr.Dataset) -> None:
    def equal_in(runs: xr.Dataset) -> list[str]:
        metrics = runs[["regret", "reward", *COSTS]].to_dataarray()
        is_equal = metrics.max("seed") == metrics.min("seed")
        is_equal = is_equal.all([axis for axis in is_equal.dims if axis != "algorithm"])
        return runs["algorithm"].values[is_equal.values].tolist()

    # Only entries that end alike on all seeds need their whole curves read.
    if labels := equal_in(final.where(final["reward"].count("seed") > 1)):
        suspects = result.sel(algorithm=labels) if "algorithm" in result.dims else result
        labels = equal_in(curves(suspects))
    if labels:
        warnings.warn(
            f"All seeds give the same run of {', '.join(labels)}, so the error is zero and says "
            "nothing about noise. A seed changes nothing where the draws are fixed, as in "
            "envs.Recorded, unless the arrivals or the algorithm are random.",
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
    Student's quantile. Each interval stands alone, while `p` allows for the number of rows. A
    warning names any row whose problem is not the baseline's, as can happen in joined results.

    On a log, the errors of `reward_per_accepted`, `reward` and `accepted` also include the noise
    of the accepted rows, less what the two algorithms share by accepting the same ones. A tracked
    number has no error there.

    For `stopping_pulls`, the columns `sooner` and `later` count the seeds on which an algorithm
    stopped before the baseline, and after it or not at all. If some run has not stopped, the mean
    difference is not known. It is then NaN, the interval is open on the side that this run leaves
    open, and `p` comes from the sign test on those two counts. The same holds for a cost, which
    is that of reaching a stop, except that `p` is then NaN.

    Args:
        result: What `simulate` or `load` returned, or a selection from it.
        baseline: A label, or the name of a sweep with one entry, as after `best`. With `at_equal`
            it may name any sweep. That of a whole grid or random search compares the fronts.
        metric: `"regret"`, `"reward"`, `"messages"`, `"scalars"`, `"bits"` or a tracked number.
            A log has `"reward_per_accepted"` and `"accepted"` in place of regret. Runs that may
            stop also have `"stopping_pulls"`, `"stopped"`, `"correct"` and `"error_rate"`.
        at_equal: `"messages"`, `"scalars"`, `"bits"` or a tracked cost, to compare at the same
            cost. On each seed, a sweep's metric is interpolated, linearly in log(1 + cost), at the
            other side's cost.
            If the baseline is a sweep, the rows are the other entries; if it is one entry, they
            are the other sweeps. Nothing is extrapolated. After `best` under a budget on this
            cost, the winners are compared as they are, with `mean_COST` and `baseline_COST`.
        confidence: The coverage of each interval.

    Returns:
        One row an algorithm: the mean `difference` (it minus the baseline, so a negative regret is
        better), `difference_se`, `ci_low`, `ci_high`, and the number of `seeds` paired. With
        `at_equal`, `outside` counts the seeds left out because the sweep did not span the cost.
        Swept environments and arrivals add levels to the index, and each is compared apart.
        `p` is the two-sided p-value of no difference, adjusted by Holm's rule over all rows: the
        chance that any row with no true difference falls below a level is at most that level.
    """
    each = problems(result)
    check_number("metric", metric, result)
    validation.probability("confidence", confidence)
    if at_equal is not None:
        validation.one_of("at_equal", at_equal, (*COSTS, *tracked_numbers(result)))
    if metric == at_equal:
        raise ValueError(f"at equal {at_equal}, the {metric} cannot differ; choose another metric")
    if metric not in COSTS:
        warn_of_unknown_errors(result)
    _require_on_each_front(baseline, result, each)
    compared = functools.partial(_compare, baseline, metric, at_equal, confidence)
    frame = stacked(
        problem_axes(result), dict(zip(each, map(compared, each.values()), strict=True))
    )
    if warn_of_own_numbers(result, [metric]):
        frame[["difference_se", "ci_low", "ci_high", "p"]] = np.nan
    frame["p"] = holm(frame.pop("p").to_numpy())
    frame.attrs = {"confidence": float(confidence)}
    return frame


def _require_on_each_front(
    baseline: str, result: xr.Dataset, each: dict[tuple[str, ...], xr.Dataset]
) -> None:
    if ON_FRONT in result.coords and str(baseline) in result["algorithm"].values:
        for place, problem in each.items():
            if baseline not in problem["algorithm"].values:
                raise ValueError(
                    f"the baseline {baseline} is not on the front with {' and '.join(place)}. "
                    "Select the other problems, or name its sweep and give at_equal"
                )


def _compare(
    baseline: str, metric: str, at_equal: str | None, confidence: float, result: xr.Dataset
) -> pd.DataFrame:
    final = final_runs(result, filter(None, [metric, at_equal]))
    if final.sizes["algorithm"] < 2:
        raise ValueError("result must hold two algorithms or more to compare")
    # After `best`, a sweep's name stands for its winner, whose label the user cannot foresee.
    sole = {name: own[0] for name, own in members_of(families(final)).items() if len(own) == 1}
    if isinstance(baseline, str) and not (at_equal and baseline in front_families(final)):
        baseline = sole.get(baseline, baseline)
    if at_equal is None:
        return _paired(final, baseline, metric, confidence)
    tuning, _ = how_chosen(result)
    if "tuned_for" in tuning and len(sole) == final.sizes["algorithm"]:
        if at_equal not in tuning.get("at_most", ()):
            raise ValueError(
                f"best kept one entry of each sweep, and not under one budget on {at_equal}. Tune "
                f"with at_most={{{at_equal!r}: ...}}, or compare the result of front"
            )
        frame, costs = _paired(final, baseline, metric, confidence), estimate(final[at_equal]).mean
        frame[f"mean_{at_equal}"] = costs.to_series()
        frame[f"baseline_{at_equal}"] = costs.sel(algorithm=baseline).item()
        return frame

    if (final[at_equal] < 0).any():
        raise ValueError(f"at_equal must be a cost, but {at_equal} is negative in some runs")
    rows_are_entries, pairs = pairs_of(final, baseline, metric, at_equal)
    _warn_of_other_problems(final, pairs)
    entries, sweeps, outside = at_equal_cost(final, pairs, metric, at_equal)
    rows, baselines = (entries, sweeps) if rows_are_entries else (sweeps, entries)
    frame = _differences(rows, baselines, confidence).assign(outside=outside)
    if any(outside):
        counts = ", ".join(f"{n} of {name}" for name, n in frame["outside"].items() if n)
        warnings.warn(
            f"Left out seeds whose {at_equal} lie outside the sweep's range: {counts}. "
            "Widen the sweep to compare on all seeds. A front ends at its best entry.",
            stacklevel=3,
        )
    return frame


def _paired(final: xr.Dataset, baseline: str, metric: str, confidence: float) -> pd.DataFrame:
    validation.one_of("baseline", baseline, final["algorithm"].values.tolist())
    may_be_cut = metric == PULLS and has_stops(final)
    values = sample_of(final, "pulls" if may_be_cut else metric).reset_coords(drop=True)
    others = values.drop_sel(algorithm=baseline)
    labels = others["algorithm"].values.tolist()
    _warn_of_other_problems(final, {label: (baseline, [label]) for label in labels})
    frame = _differences(others, values.sel(algorithm=baseline, drop=True), confidence)
    if metric in COSTS and has_stops(final):
        return with_censored_costs(frame, final, baseline)
    return with_censoring(frame, final, baseline) if may_be_cut else frame


def _warn_of_other_problems(final: xr.Dataset, pairs: Pairs) -> None:
    found = {
        row: problem_differences(final, [label, *line]) for row, (label, line) in pairs.items()
    }
    if rows := [f"{row} in {', '.join(names)}" for row, names in found.items() if names]:
        warnings.warn(
            "Paired runs of different problems. These differ from the baseline: "
            f"{'; '.join(rows)}. Their results differ by more than the algorithm.",
            stacklevel=4,
        )


def _differences(rows: xr.Dataset, baselines: xr.Dataset, confidence: float) -> pd.DataFrame:
    names = ("difference", "difference_se", "ci_low", "ci_high", "seeds")
    found = dict(zip(names, difference(rows, baselines, confidence), strict=True))
    return _frame(**found, p=p_value(rows, baselines))


def holm(p: np.ndarray) -> np.ndarray:
    """Adjust p-values by Holm's step-down rule. A NaN is no test, and does not count."""
    tested = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[tested] = np.maximum.accumulate(p[tested] * np.arange(len(tested), 0, -1)).clip(max=1)
    return adjusted


def _frame(**columns: xr.DataArray) -> pd.DataFrame:
    return pd.DataFrame({name: values.to_series() for name, values in columns.items()})

"""Statistics of runs that stop.

A run that has not stopped is *censored*: all that is known is that it needs more pulls than it has
made. Leaving it out, or counting those pulls as its stopping time, would both make the mean too
low. So an entry with such a run has no mean, and only what the runs still decide is given.
"""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import bdtr, betaincinv

from fedjax_bandits.storage.names import NOT_STOPPED

PULLS = "stopping_pulls"
STOP_METRICS = (PULLS, "stopped", "correct", "error_rate")


def has_stops(result: xr.Dataset) -> bool:
    return PULLS in result.data_vars and "correct" in result.data_vars


def as_of_each_round(result: xr.Dataset) -> xr.Dataset:
    """Return the `STOP_METRICS` as they stood in each round, in a form that may be averaged.

    `error_rate` is 1 or 0 in a run that has answered. `stopping_pulls` is NaN on all seeds of an
    entry unless all have stopped. A stopped run's own `pulls` always give its stopping time.
    """
    stopped, exists = result["pulls"] >= result[PULLS], result["pulls"].notnull()
    is_known = stopped | (result["failed"] != 0)
    is_complete = is_known.all("seed") if "seed" in is_known.dims else is_known
    correct = stopped & (result["correct"] == 1)
    return result.assign(
        stopping_pulls=result[PULLS].where(stopped & is_complete),
        stopped=stopped.where(exists),
        correct=correct.where(exists),
        error_rate=(~correct).where(stopped),
    )


def summary_columns(final: xr.Dataset, confidence: float) -> dict[str, xr.DataArray]:
    """Return what `summary` gives beyond the mean of `stopping_pulls`."""
    stopped, wrong = (final[name].sum("seed").astype(int) for name in ("stopped", "error_rate"))
    median = final["pulls"].isel(seed=0, drop=True).copy(data=list(map(_median, _times(final))))
    # A run that was cut off before the median might have stopped before it too.
    cut_off = final["pulls"].where(final["stopped"] == 0, np.inf).min("seed")
    # This is Clopper and Pearson's limit.
    high = betaincinv(wrong + 1, (stopped - wrong).clip(min=1), (1 + confidence) / 2)
    return {
        f"{PULLS}_median": median.where(median <= cut_off),
        f"{PULLS}_at_least": final["pulls"].mean("seed"),
        "stopped": stopped,
        "error_rate": wrong / stopped.where(stopped > 0),
        "error_rate_high": high.where(wrong < stopped, 1).where(stopped > 0),
    }


def with_censoring(pulls: pd.DataFrame, final: xr.Dataset, baseline: str) -> pd.DataFrame:
    """Turn a comparison of the pulls that were made into one of the pulls that a stop needs."""
    own, theirs = _paired_times(pulls, final, baseline)
    sooner, later = (own < theirs).sum(axis=1), (own > theirs).sum(axis=1)
    sign_test = np.minimum(1, 2 * bdtr(np.minimum(sooner, later), sooner + later, 0.5))
    p = np.where(sooner + later > 0, sign_test, np.nan)
    return _opened(pulls, own, theirs, p).assign(sooner=sooner, later=later)


def with_censored_costs(costs: pd.DataFrame, final: xr.Dataset, baseline: str) -> pd.DataFrame:
    """Do the same for a cost. Two entries that never stopped may be of a kind that cannot."""
    own, theirs = _paired_times(costs, final, baseline)
    has_stopped = np.isfinite(own).any(axis=1) | np.isfinite(theirs).any(axis=1)
    if names := costs.index[~has_stopped].tolist():
        warnings.warn(
            f"No run of {baseline} or of {', '.join(names)} has stopped, so their costs are "
            "compared at the last round, and are not those of reaching an answer.",
            stacklevel=5,
        )
    return _opened(costs, np.where(has_stopped[:, None], own, np.nan), theirs, np.nan)


def _paired_times(rows: pd.DataFrame, final: xr.Dataset, baseline: str) -> list[np.ndarray]:
    return [_times(final.sel(algorithm=labels)) for labels in (rows.index.tolist(), [baseline])]


def _opened(rows: pd.DataFrame, own: np.ndarray, theirs: np.ndarray, p: Any) -> pd.DataFrame:
    """Leave out what censored runs make unknown. Those rows get the p-value `p`."""
    is_paired = ~np.isnan(own) & ~np.isnan(theirs)
    is_cut, is_baseline_cut = ((np.isinf(x) & is_paired).any(axis=1) for x in (own, theirs))
    is_unknown = is_cut | is_baseline_cut
    return rows.assign(
        difference=rows["difference"].mask(is_unknown),
        difference_se=rows["difference_se"].mask(is_unknown),
        ci_low=rows["ci_low"].mask(is_baseline_cut, -np.inf),
        ci_high=rows["ci_high"].mask(is_cut, np.inf),
        p=np.where(is_unknown, p, rows["p"]),
    )


def require_stops(
    final: xr.Dataset, names: Iterable[str], members: Mapping[str, list[str]]
) -> None:
    """Refuse to tune on `stopping_pulls` if some sweep has no entry whose mean is known."""
    for family, labels in members.items() if PULLS in names and has_stops(final) else ():
        if labels != [family] and final[PULLS].sel(algorithm=labels).isnull().all():
            raise ValueError(
                f"no entry of {family} has stopped on all the seeds that choose, so none has a "
                f"mean {PULLS}; simulate more rounds"
            )


def beside_stops(parts: list[xr.Dataset]) -> list[xr.Dataset]:
    """If some results have runs that may stop, say of the others' runs that they have not."""

    def filled(part: xr.Dataset) -> xr.Dataset:
        like = part["failed"]
        return part.assign({k: xr.full_like(like, x, type(x)) for k, x in NOT_STOPPED.items()})

    if not any(map(has_stops, parts)):
        return parts
    return [part if NOT_STOPPED.keys() & part.keys() else filled(part) for part in parts]


def _times(final: xr.Dataset) -> np.ndarray:
    """Return the stopping times by entry and seed: infinite if censored, and NaN if failed."""
    return final["pulls"].where(final["stopped"] != 0, np.inf).values


def _median(times: np.ndarray) -> float:
    times = times[~np.isnan(times)]
    return float(np.median(times)) if times.size else np.nan

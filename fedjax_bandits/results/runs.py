"""One view of a result, or of any selection from it, for statistics and plots to share."""

import itertools
import json
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from fedjax_bandits import validation
from fedjax_bandits.results.stopping import PULLS, STOP_METRICS, as_of_each_round, has_stops
from fedjax_bandits.storage.dataset import separate_sweeps
from fedjax_bandits.storage.names import (
    AXES,
    BETTER,
    BY_GROUP,
    CURVE,
    NOT_STOPPED,
    ON_FRONT,
    PROBLEM_AXES,
    RATIO,
    ROW_GROUP,
    RUN_SETTINGS,
    VARIABLES,
)
from fedjax_bandits.storage.old_results import migrate
from fedjax_bandits.storage.settings import UNKNOWN, known_differences, problem

COSTS = ("messages", "scalars", "bits")
METRICS = ("regret", "reward", *COSTS)
GAINS = ("reward", "accepted", RATIO)  # the metrics of which more is better
_USED = (*METRICS, "pulls", "failed")
_ABSENT = ""  # the settings of a run that a join left a gap for
_FLATTERED = "counts all rows of the log, also those that chose these entries"


class Estimate(NamedTuple):
    """A mean over seeds. Its errors are NaN where fewer than two seeds have a value."""

    mean: xr.DataArray
    sd: xr.DataArray
    se: xr.DataArray
    seeds: xr.DataArray


def estimate(values: xr.DataArray) -> Estimate:
    """Average over the seeds that are not NaN."""
    seeds = values.count("seed")
    mean = values.sum("seed") / seeds.where(seeds > 0)
    sd = (((values - mean) ** 2).sum("seed") / (seeds - 1).where(seeds > 1)) ** 0.5
    return Estimate(mean, sd, sd / seeds**0.5, seeds)


def headline(result: xr.Dataset) -> str:
    """Return the metric by which algorithms are judged. A log has no regret."""
    return RATIO if "accepted" in result else PULLS if has_stops(result) else "regret"


def metrics_of(result: xr.Dataset) -> tuple[str, ...]:
    if "accepted" in result:
        return (*METRICS, "accepted", RATIO)
    return (*METRICS, *STOP_METRICS) if has_stops(result) else METRICS


def check_metric(argument: str, name: str, result: xr.Dataset, tracked: Iterable[str] = ()) -> None:
    if name == "regret" and "accepted" in result:
        raise ValueError(
            f"a log has no regret, since it shows only one arm's reward; pass {argument}={RATIO!r}"
        )
    validation.one_of(argument, name, (*metrics_of(result), *tracked))


def tracked_numbers(result: xr.Dataset) -> list[str]:
    """Name the tracked variables, and any that the user added, that have one number a run."""
    axes = {*CURVE, *PROBLEM_AXES}
    return [
        str(name)
        for name, values in result.data_vars.items()
        if name not in (*VARIABLES, RATIO, "arms")
        and not (has_stops(result) and name in (*NOT_STOPPED, *STOP_METRICS))
        and set(values.dims) <= axes
        and values.dtype.kind in "biuf"
        and not is_flattered(result, name)
    ]


def is_own_on_a_log(result: xr.Dataset, name: Any) -> bool:
    """Whether a variable is the user's own on a log. Its rows are not recorded by group."""
    built_in = (*VARIABLES, RATIO, "arms", "agent_pulls", "agent_messages")
    return "accepted" in result and name in result.data_vars and name not in built_in


def is_flattered(result: xr.Dataset, name: Any) -> bool:
    """Whether a variable of a tuned log counts the rows that chose, and was no cost to them."""
    if not is_own_on_a_log(result, name):
        return False
    tuning, front = how_chosen(result)
    costs = (*tuning.get("at_most", ()), front.get("cost"))
    return "tuned_on_seeds" in tuning and name not in costs


def how_chosen(result: xr.Dataset) -> list[dict[str, Any]]:
    """Return the settings, in which `best` and `front` note their tuning, and the front's plane."""
    return [json.loads(result.attrs.get(name, "{}")) for name in ("settings", "front")]


def check_number(argument: str, name: str, result: xr.Dataset) -> None:
    """Require a metric or a tracked variable that has one number for each run."""
    if isinstance(name, str) and name in result.data_vars and name not in VARIABLES:
        for axis in (axis for axis in result[name].dims if axis not in (*CURVE, *PROBLEM_AXES)):
            reduced = f"result[{name!r}].{'sum' if axis == 'direction' else 'mean'}({axis!r})"
            raise ValueError(
                f"{argument} must be one number for each run, but {name} has the axis {axis}. "
                f"Select along it, or pass result.assign({name}={reduced})"
            )
        if is_flattered(result, name):
            raise ValueError(f"{argument} cannot be {name}, which {_FLATTERED}")
    check_metric(argument, name, result, tracked_numbers(result))


def higher_is_better(result: xr.Dataset, name: str) -> bool:
    better = result.attrs.get(BETTER + name, "lower")
    validation.one_of(f"the attribute {BETTER}{name}", better, ("lower", "higher"))
    is_success = has_stops(result) and name in ("stopped", "correct")
    return name in GAINS or is_success or better == "higher"


def problem_axes(result: xr.Dataset) -> list[str]:
    return [axis for axis in PROBLEM_AXES if axis in result.dims]


def problems(result: xr.Dataset, keep: str | None = None) -> dict[tuple[str, ...], xr.Dataset]:
    """Check a result, and cut it along the swept environments and arrivals, but for `keep`.

    In a result of `front`, each problem keeps only the entries of its own fronts.
    """
    _check(result)
    axes = [axis for axis in problem_axes(result) if axis != keep]
    places = itertools.product(*(result[axis].values.tolist() for axis in axes))
    return {place: _on_front(result.sel(dict(zip(axes, place, strict=True)))) for place in places}


def _on_front(problem: xr.Dataset) -> xr.Dataset:
    if ON_FRONT not in problem.coords or problem[ON_FRONT].dims != ("algorithm",):
        return problem
    return problem.isel(algorithm=problem[ON_FRONT].values != 0).drop_vars(ON_FRONT)


def final_runs(result: xr.Dataset, also: str | Iterable[str] = ()) -> xr.Dataset:
    """Return `curves` at the last round, without working through the earlier ones."""
    if "round" in result.dims:
        result = result.isel(round=[result["round"].values.argmax()])
    return curves(result, also).isel(round=-1)


def curves(result: xr.Dataset, also: str | Iterable[str] = ()) -> xr.Dataset:
    """Return the metrics and pulls over (algorithm, seed, round), all NaN in failed runs.

    Traffic is summed over the directions that the selection holds, which the attribute
    `directions` lists. `settings` is each run's JSON text. `also` names tracked variables.
    """
    result, names = migrate(result), [*metrics_of(result), "pulls"]
    names += [also] if isinstance(also, str) else also
    result = as_of_each_round(result) if has_stops(result) else result
    if "accepted" in result:
        result = _on_selected_rows(result)
        names += [*BY_GROUP, "lowest_reward", "highest_reward", "rows_read"]
    names = list(dict.fromkeys(names + ["rounding_risk"] * ("rounding_risk" in result)))
    runs = result[[*names, "failed"]].drop_vars(RUN_SETTINGS, errors="ignore")
    runs = runs.expand_dims([axis for axis in AXES if axis not in runs.dims])
    within_a_run = [d for d in runs["failed"].dims if d in ("round", "direction")]
    exists = runs["failed"].notnull().any(within_a_run)
    failed = (runs["failed"] == 1).any(within_a_run)
    for name in names:
        values = runs[name]
        if "direction" in values.dims:
            is_cost = name in COSTS
            values = values.sum("direction", skipna=False) if is_cost else values.isel(direction=0)
        runs[name] = values.where(~failed)
    runs["failed"], runs["exists"] = failed, exists
    runs["settings"] = _settings_by_run(result[RUN_SETTINGS].variable).where(
        exists.variable, _ABSENT
    )
    runs = runs.assign_attrs(directions=runs["direction"].values.tolist())
    runs = runs.drop_vars("direction").transpose("algorithm", "seed", "round", ...).sortby("round")
    _warn_of_mixed_seeds(runs)
    return runs


def _on_selected_rows(result: xr.Dataset) -> xr.Dataset:
    """Count a log's rows and reward over the groups that the selection holds."""
    accepted, reward = (result[name].sum(ROW_GROUP, skipna=False) for name in BY_GROUP)
    is_part = accepted < result["accepted"]
    share = (accepted / result["accepted"].where(is_part)).fillna(1)
    accepted, reward = (
        part.where(is_part, result[name])
        for name, part in {"accepted": accepted, "reward": reward}.items()
    )
    ratio = reward / accepted.where(accepted > 0)
    counted = {"accepted": accepted, "reward": reward, "rows_read": share * result["pulls"]}
    return result.assign(counted | {RATIO: ratio})


def lacking_row_groups(result: xr.Dataset) -> str | None:
    """Say which entries of a log have no errors, and why, if there are any."""
    if "accepted" not in result:
        return None
    result = migrate(result)
    lacks = result["accepted_by_group"].isnull() & result["reward"].notnull()
    lacks = lacks.any([axis for axis in lacks.dims if axis != "algorithm"])
    if not lacks.any():
        return None
    labels = np.atleast_1d(result["algorithm"])[np.atleast_1d(lacks)]
    return (
        f"The runs of {', '.join(labels)} come from a result or checkpoint of an earlier release, "
        "which did not record the rows that each accepted. Seeds share one log, so their spread "
        "is no measure of its noise, and no error can be given. Simulate again, without that "
        "checkpoint."
    )


def warn_of_unknown_errors(result: xr.Dataset) -> None:
    if cause := lacking_row_groups(result):
        warnings.warn(cause, stacklevel=3)


def warn_of_own_numbers(result: xr.Dataset, names: Iterable[Any]) -> list[str]:
    """Say which of these variables get no error on a log, and return them."""
    own = [name for name in names if is_own_on_a_log(result, name)]
    if own:
        flattered = [f" {name} {_FLATTERED}." for name in own if is_flattered(result, name)]
        warnings.warn(
            f"Seeds share a log's rows, so they give no error of {', '.join(own)}."
            + "".join(flattered),
            stacklevel=3,
        )
    return own


def _settings_by_run(texts: xr.Variable) -> xr.Variable:
    """Drop the other axes. A run that was joined from the pieces of two jobs has no settings."""
    others = [axis for axis in texts.dims if axis not in ("algorithm", "seed")]
    first = texts.isel(dict.fromkeys(others, 0))
    return first.where((texts == first).all(others), UNKNOWN)


def _warn_of_mixed_seeds(runs: xr.Dataset) -> None:
    texts = runs["settings"].values
    for label, own in settings_of(runs.isel(algorithm=(texts != texts[:, :1]).any(axis=1))).items():
        known = [{"algorithm": s["algorithm"], **problem(s)} for s in own if s]
        if known and (differing := known_differences(known)):
            warnings.warn(
                f"The seeds of {label} differ in {', '.join(differing)}, so its mean mixes "
                "different experiments. Select seeds, or join the results along algorithm.",
                stacklevel=6,
            )


def settings_of(runs: xr.Dataset) -> dict[str, list[dict[str, Any]]]:
    """Return the different settings among each entry's runs. Unknown ones are empty."""
    by_label = zip(runs["algorithm"].values.tolist(), runs["settings"].values, strict=True)
    return {
        label: [json.loads(text) for text in dict.fromkeys(texts) if text != _ABSENT]
        for label, texts in by_label
    }


def agents(runs: xr.Dataset) -> xr.DataArray:
    """Return the number of agents in each run."""
    texts = runs["settings"]
    count_of = {text: json.loads(text or UNKNOWN).get("agents") for text in set(texts.values.flat)}
    counts = np.array([count_of[text] for text in texts.values.flat], float)
    found = texts.copy(data=counts.reshape(texts.shape))
    if (unknown := (found.isnull() & runs["exists"]).any("seed")).any():
        raise ValueError(
            f"the number of agents of {', '.join(runs['algorithm'].values[unknown.values])} is "
            "unknown, since the result has lost their settings: simulate again, or join the "
            "results after loading each"
        )
    return found


def problem_differences(runs: xr.Dataset, labels: Iterable[str]) -> list[str]:
    """Name the settings in which the problems of these entries differ on some seed."""
    found: dict[str, Any] = {}
    for texts in dict.fromkeys(map(tuple, runs["settings"].sel(algorithm=list(labels)).values.T)):
        if UNKNOWN in texts:
            found["settings that the result has lost"] = None
        if known := [problem(json.loads(text)) for text in texts if text not in (_ABSENT, UNKNOWN)]:
            found |= known_differences(known)
    return list(found)


def families(runs: xr.Dataset) -> dict[str, str]:
    """Return the family of each label."""
    # A join along seeds may give the coordinate that axis too.
    by_run = runs["family"].broadcast_like(runs["exists"]).transpose("algorithm", "seed")
    family_of = {}
    for label, names in zip(runs["algorithm"].values.tolist(), by_run.values.tolist(), strict=True):
        found = {name for name in names if isinstance(name, str)}
        family_of[label] = found.pop() if len(found) == 1 else label
    return separate_sweeps(family_of)


def members_of(family_of: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the labels of each family."""
    members: dict[str, list[str]] = {}
    for label, family in family_of.items():
        members.setdefault(family, []).append(label)
    return members


def _check(result: xr.Dataset) -> None:
    if not isinstance(result, xr.Dataset):
        raise ValueError(
            f"result must be the Dataset that simulate or load returns, got {type(result).__name__}"
        )
    needed = (*_USED, *AXES, "family")
    if missing := [name for name in needed if name not in result.variables]:
        raise ValueError(
            f"result lacks {', '.join(missing)}: pass the whole result, or a selection made with "
            "sel or isel, before any averaging"
        )
    if "accepted" in result and migrate(result).sizes.get(ROW_GROUP, 0) < 2:
        raise ValueError(f"a log's errors need two or more entries of its result's {ROW_GROUP}")
    known = (*AXES, *problem_axes(result))
    for extra in (axis for name in _USED for axis in result[name].dims if axis not in known):
        raise ValueError(
            f"result has the extra axis {extra}: select one of its entries first, as in "
            f"result.isel({extra}=0)"
        )
    for axis in known:
        values = pd.Index(np.atleast_1d(result[axis]))
        if values.empty:
            raise ValueError(f"result is empty: the selection holds no {axis}")
        if values.has_duplicates:
            raise ValueError(f"result holds {axis} {values[values.duplicated()][0]} twice")

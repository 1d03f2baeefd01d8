"""Picking each sweep's best entry on some seeds, and reporting it on the others."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fedjax_bandits import validation
from fedjax_bandits.results.runs import (
    check_number,
    estimate,
    families,
    final_runs,
    headline,
    higher_is_better,
    is_own_on_a_log,
    lacking_row_groups,
    members_of,
    problem_axes,
    problems,
)
from fedjax_bandits.results.stopping import require_stops
from fedjax_bandits.storage.names import ON_FRONT, ROW_GROUP
from fedjax_bandits.storage.old_results import migrate
from fedjax_bandits.storage.settings import job_settings, strict_json

HOW_TUNED = ("tuned_on_seeds", "tuned_for", "at_most")  # in the attribute `settings`


def best(
    result: xr.Dataset,
    tune: int | Iterable[int],
    *,
    metric: str = "regret",
    at_most: Mapping[str, float] | None = None,
) -> xr.Dataset:
    """Keep the entry of each sweep with the best mean final `metric` on the seeds `tune`.

    The result is over the *other* seeds, since the seeds that picked an entry flatter it. An entry
    outside any sweep is kept as it is. An entry that failed on fewer of the tuning seeds beats one
    that failed on more, and a tie goes to the first. A run whose metric is NaN counts as failed.

    On a log, the most reward for each accepted row wins. All seeds share the log, so its rows are
    split too: half of `row_group` picks the entry, and the result holds the other half. A tracked
    number cannot be split, so there it may only be a cost in `at_most`.

    With `metric="stopping_pulls"`, only entries that stopped on all the tuning seeds can win. A
    rash entry stops soonest, so add a budget such as `{"error_rate": 0.05}`.

    Args:
        result: What `simulate` or `load` returned, or a selection from it. It must hold a sweep.
            To pick among any entries, make them one: `result.assign_coords(family="search")`.
        tune: A list of seeds, or a count n for the result's first n.
        metric: `"regret"`, `"reward"`, a cost or a tracked number. The lowest wins, except for
            reward, for a `Metric` with `better = "higher"`, and for a variable NAME that is marked
            by `result.assign_attrs(better_NAME="higher")`.
        at_most: A budget, such as `{"messages": 100}`, on the final means over the tuning seeds.
            It may name several costs, metrics or tracked numbers. An entry that is outside any
            sweep and over the budget is left out, with a warning.

    Returns:
        A result with one entry for each sweep, under that entry's label. If environments or
        arrivals were swept, each problem is tuned apart. An entry is then labelled by its sweep,
        and the coordinate `chosen` says which it was on each problem.

    Raises:
        ValueError: Some sweep has no entry within the budget. It names the nearest.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.UniformBox(dim=2, arms=3), fb.arrivals.Uniform(agents=2)
    >>> result = fb.simulate(fb.sweep(fb.OFUL(), beta=[100, 1]), env, arrivals, rounds=500, seeds=4)
    >>> tuned = fb.best(result, tune=[0, 1])
    >>> tuned["algorithm"].item(), tuned["seed"].values.tolist()
    ('OFUL(beta=1)', [2, 3])
    """
    problems(result)
    result, axes = migrate(result), problem_axes(result)
    metric, budget = judged_by(metric, result), _budget(at_most, result)
    tuning = tuning_part(result, tune)
    each = problems(result.sel(tuning)).items()
    winners = pd.DataFrame([_winners(problem, place, metric, budget) for place, problem in each])
    if over := winners.columns[winners.isna().any()].tolist():
        warnings.warn(
            f"Left out {', '.join(over)}: over the budget {budget} on the tuning seeds, or failed "
            "on all of them.",
            stacklevel=2,
        )
    winners = winners.drop(columns=over)
    tuned = result.drop_sel(tuning).drop_vars(ON_FRONT, errors="ignore")
    if axes:
        shape = [*(result.sizes[axis] for axis in axes), winners.shape[1]]
        chosen = xr.Variable((*axes, "entry"), winners.to_numpy(str).reshape(shape))
        tuned = tuned.sel(algorithm=chosen).rename(algorithm="chosen").rename(entry="algorithm")
        names = winners.columns.tolist()
        tuned = tuned.assign_coords(algorithm=names, family=("algorithm", names))
        tuned = tuned.transpose(*axes, "algorithm", ...)
    elif "algorithm" in tuned.dims:
        tuned = tuned.sel(algorithm=winners.iloc[0].tolist())
    family_of = dict(zip(np.atleast_1d(tuned["algorithm"]).tolist(), winners.columns, strict=True))
    how = {"tuned_on_seeds": tuning["seed"], "tuned_for": metric}
    return described(tuned, family_of, how | ({"at_most": budget} if budget else {}))


def judged_by(metric: str, result: xr.Dataset) -> str:
    """Check a metric. A log has no regret, so there the default stands for its reward."""
    metric = headline(result) if metric == "regret" and "accepted" in result else metric
    check_number("metric", metric, result)
    _refuse_on_a_log(metric, result)
    return metric


def _refuse_on_a_log(name: str, result: xr.Dataset) -> None:
    if is_own_on_a_log(result, name):
        raise ValueError(
            f"cannot tune a log on {name}: it counts all rows, so none can be set aside to report "
            f"on. Judge by {headline(result)}; a number of your own can only be a cost"
        )


def tuning_part(result: xr.Dataset, tune: int | Iterable[int]) -> dict[str, Any]:
    """Return the seeds, and on a log the groups of rows, that choose and are not reported."""
    tuning: dict[str, Any] = {"seed": _tuning_seeds(tune, np.atleast_1d(result["seed"]).tolist())}
    if cause := lacking_row_groups(result):
        raise ValueError(f"cannot set rows aside to report on. {cause}")
    if "accepted" in result:
        tuning[ROW_GROUP] = result[ROW_GROUP].values[::2]
    return tuning


def described(kept: xr.Dataset, family_of: Mapping[str, str], how: dict[str, Any]) -> xr.Dataset:
    """Make the attributes describe just the entries that were kept, and how they were picked."""
    attrs = {"families": strict_json(family_of), "settings": strict_json(job_settings(kept) | how)}
    kept = kept.assign_attrs(attrs)
    kept.attrs.pop("front", None)
    return kept


def require_sweep(family_of: Mapping[str, str]) -> None:
    if all(label == family for label, family in family_of.items()):
        raise ValueError(
            "result holds no sweep, so there is nothing to pick from. Build the entries with sweep "
            "or sample, or to pick among all these, pass result.assign_coords(family='search')"
        )


def _budget(at_most: Any, result: xr.Dataset) -> dict[str, float]:
    if at_most is None:
        return {}
    validation.instance("at_most", at_most, Mapping, "{'messages': 100}")
    for name, limit in at_most.items():
        check_number("each key of at_most", name, result)
        if higher_is_better(result, name):
            _refuse_on_a_log(name, result)
        validation.number(f"at_most[{name!r}]", limit, lambda x: not np.isnan(x), "a number")
    return {name: float(limit) for name, limit in at_most.items()}


def _tuning_seeds(tune: int | Iterable[int], held: list[int]) -> list[int]:
    if not isinstance(tune, Iterable):
        validation.count("tune", tune)
        tune = held[: int(tune)]
    seeds = list(dict.fromkeys(np.ravel(list(tune)).tolist()))
    if strays := [seed for seed in seeds if seed not in held]:
        raise ValueError(f"tune holds {strays[0]!r}, which is not among the seeds {held!r:.80}")
    if not 0 < len(seeds) < len(held):
        raise ValueError(
            f"tune must take some of the result's {len(held)} seeds and leave some to report on, "
            f"but it takes {len(seeds)}"
        )
    return seeds


def _winners(
    problem: xr.Dataset, place: tuple[str, ...], metric: str, budget: dict[str, float]
) -> dict[str, str | None]:
    """Return each family's best entry, or `None` for a lone entry that is over the budget."""
    final = final_runs(problem, [metric, *budget])
    require_sweep(family_of := families(final))
    require_stops(final, [metric], members_of(family_of))
    mean, _, _, seeds = estimate(final[metric] * (-1 if higher_is_better(problem, metric) else 1))
    scores = pd.DataFrame({"lacking": -seeds.values, "mean": mean.values}, list(family_of))
    spent = pd.DataFrame({x: estimate(final[x]).mean.values for x in budget}, scores.index)
    within = scores[(spent <= list(budget.values())).all(axis="columns")]
    ranked = within.sort_values(["lacking", "mean"], kind="stable").index
    firsts = {family_of[label]: label for label in reversed(ranked)}
    members = members_of(family_of)
    for family, labels in members.items():
        if family not in firsts and labels != [family]:
            where = f" with {' and '.join(place)}" if place else ""
            raise ValueError(
                f"no entry of {family}{where} meets the budget {budget} on the tuning seeds: "
                f"{_nearest(spent.loc[labels])}. Raise the budget, or widen or drop that sweep"
            )
    return {family: firsts.get(family) for family in members}


def _nearest(spent: pd.DataFrame) -> str:
    if (spent := spent.dropna()).empty:
        return "all their runs failed, or are NaN"
    least = (f"least {name} is {x.min():.6g}, by {x.idxmin()}" for name, x in spent.items())
    return f"the {', and the '.join(least)}"

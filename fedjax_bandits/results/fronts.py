"""Each sweep's Pareto front: the entries that no other beats in both cost and metric."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from fedjax_bandits.results.runs import (
    check_number,
    families,
    final_runs,
    higher_is_better,
    members_of,
    problem_axes,
    problems,
)
from fedjax_bandits.results.stopping import require_stops
from fedjax_bandits.results.tuning import described, judged_by, require_sweep, tuning_part
from fedjax_bandits.storage.names import ON_FRONT
from fedjax_bandits.storage.old_results import migrate
from fedjax_bandits.storage.settings import strict_json


def front(
    result: xr.Dataset,
    *,
    cost: str = "scalars",
    metric: str = "regret",
    tune: int | Iterable[int] | None = None,
) -> xr.Dataset:
    """Keep the entries of each sweep that do better than all that cost no more.

    Entries are judged by their final means. As in `best`, only those that failed least often in
    their sweep take part, a tie goes to the first, and an entry outside any sweep is kept.

    Args:
        result: What `simulate` or `load` returned, or a selection from it. It must hold a sweep.
        cost: `"messages"`, `"scalars"`, `"bits"` or a tracked number. Less is better.
        metric: `"regret"`, `"reward"` or a tracked number, as in `best`.
        tune: The seeds that choose the front, as in `best`. The result then holds the other seeds.
            Without it all seeds do both, which flatters the front of a large sweep.

    Returns:
        A result with each sweep's entries in order of cost. `plot` and `compare` treat a front as
        one line. If environments or arrivals were swept, each problem has its own fronts. The
        result then holds the entries of all, and its coordinate `on_front` says whose they are.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.UniformBox(dim=2, arms=3), fb.arrivals.Uniform(agents=2)
    >>> grid = fb.sweep(fb.FedLinUCB(), alpha=[0.1, 10], beta=[1, 100])
    >>> result = fb.simulate(grid, env, arrivals, rounds=500, seeds=4)
    >>> fb.front(result, tune=2)["algorithm"].values.tolist()
    ['FedLinUCB(alpha=10, beta=1)', 'FedLinUCB(alpha=0.1, beta=1)']
    """
    problems(result)
    result, axes = migrate(result), problem_axes(result)
    metric = judged_by(metric, result)
    check_number("cost", cost, result)
    if cost == metric:
        raise ValueError(f"a front trades cost against metric, but both are {cost}")
    if higher_is_better(result, cost):
        raise ValueError(f"cost must be something of which less is better, got {cost!r}")
    tuning = {} if tune is None else tuning_part(result, tune)

    chosen: list[set[str]] = []  # for each problem
    family_of: dict[str, str] = {}
    cost_of: dict[str, float] = {}
    for problem in problems(result.sel(tuning)).values():
        final = final_runs(problem, [cost, metric])
        require_sweep(families(final))
        require_stops(final, [cost, metric], members_of(families(final)))
        fronts = fronts_of(final, cost, metric)
        family_of |= {label: family for family, own in fronts.items() for label in own}
        chosen.append({label for own in fronts.values() for label in own})
        # Where problems differ on the order, the first one decides.
        cost_of = final[cost].mean("seed").fillna(np.inf).to_series().to_dict() | cost_of
    members = members_of(family_of).values()
    labels = [label for own in members for label in sorted(own, key=cost_of.__getitem__)]

    kept = result.drop_sel(tuning)
    if "algorithm" in kept.dims:
        kept = kept.sel(algorithm=labels)
        if axes:
            marks = [[label in own for label in labels] for own in chosen]
            shape = [kept.sizes[axis] for axis in (*axes, "algorithm")]
            kept = kept.assign_coords({ON_FRONT: ((*axes, "algorithm"), np.reshape(marks, shape))})
    how = {"tuned_on_seeds": tuning["seed"]} if tuning else {}
    kept = described(kept, {label: family_of[label] for label in labels}, how)
    return kept.assign_attrs(front=strict_json({"cost": cost, "metric": metric, "entries": labels}))


def fronts_of(final: xr.Dataset, cost: str, metric: str) -> dict[str, list[str]]:
    """Return the labels on each family's front, in order of cost."""
    costs, values = final[cost].values, final[metric].values
    is_gain, fronts = higher_is_better(final, metric), {}
    for family, labels in members_of(families(final)).items():
        rows = final.indexes["algorithm"].get_indexer(labels)
        fronts[family] = [labels[i] for i in pareto(costs[rows], values[rows], is_gain)]
    return fronts


def pareto(costs: np.ndarray, values: np.ndarray, higher_is_better: bool = False) -> np.ndarray:
    """Return the positions of a front in order of cost, from arrays over (entry, seed).

    Failed runs are NaN. If all runs failed, the first entry stands for them.

    >>> pareto(np.array([[30], [10], [20]]), np.array([[1], [5], [7]])).tolist()
    [1, 0]
    """
    finished = ~(np.isnan(costs) | np.isnan(values))
    seeds = finished.sum(axis=1)
    if not seeds.any():
        return np.array([0])
    # A mean over the runs that survived would flatter an entry that often fails.
    (sound,) = np.nonzero(seeds == seeds.max())
    cost, value = (x[sound].mean(axis=1, where=finished[sound]) for x in (costs, values))
    loss = -value if higher_is_better else value
    order = np.lexsort((loss, cost))
    least_so_far = np.minimum.accumulate(loss[order])
    return sound[order[np.r_[True, least_so_far[1:] < least_so_far[:-1]]]]

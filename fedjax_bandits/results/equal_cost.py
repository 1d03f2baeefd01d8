"""Reading a sweep at another entry's cost of communication."""

import numpy as np
import xarray as xr

from fedjax_bandits import validation
from fedjax_bandits.results.fronts import fronts_of
from fedjax_bandits.results.lines import clouds, front_families, sweep_lines
from fedjax_bandits.results.means import sample_of
from fedjax_bandits.results.runs import families

# For each row of a comparison: an entry, and the entries that it is compared with.
Pairs = dict[str, tuple[str, list[str]]]


def pairs_of(final: xr.Dataset, baseline: str, metric: str, cost: str) -> tuple[bool, Pairs]:
    """Return whether the baseline is a sweep, and the rows."""
    family_of, lines, fronts = families(final), sweep_lines(final), front_families(final)
    is_grid, front_of = clouds(final, lines), fronts_of(final, cost, metric)
    lines = [
        line
        for line in lines
        if is_grid.get(family := family_of[line.labels[0]], True)
        and (len(line.labels) > 1 or family in fronts)
    ]
    sweeps = {line.key: line.labels for line in lines}
    whole = {family: front_of[family] for family in is_grid if family not in sweeps}
    sweeps |= {family: own for family, own in whole.items() if not is_grid[family]}
    names = {line.name: line.key for line in lines}
    choices = dict.fromkeys([*whole, *sweeps, *names, *family_of])
    validation.one_of("baseline", baseline, choices)
    baseline = names.get(baseline, baseline)
    if baseline in whole:
        rows = [label for family, own in front_of.items() if family != baseline for label in own]
        pairs = {label: (label, whole[baseline]) for label in rows}
    elif baseline in sweeps:
        line = sweeps[baseline]
        pairs = {label: (label, line) for label in family_of if label not in line}
    else:
        pairs = {name: (baseline, line) for name, line in sweeps.items() if baseline not in line}
    if not pairs:
        raise ValueError(
            "at_equal needs a sweep of two values or more (see sweep), and an entry outside it"
        )
    return baseline in sweeps | whole, pairs


def at_equal_cost(
    final: xr.Dataset, pairs: Pairs, metric: str, cost: str
) -> tuple[xr.Dataset, xr.Dataset, list[int]]:
    """Return each row's entry, its sweep at the entry's cost, and its seeds out of span."""
    sample = sample_of(final, metric).reset_coords(drop=True)
    costs = final[cost].where(sample["value"].notnull())
    entries, sweeps, outside = [], [], []
    for label, line in pairs.values():
        own, others = costs.sel(algorithm=label), costs.sel(algorithm=line)
        by_seed = [_weights(*one) for one in zip(own.values, others.values.T, strict=True)]
        weights = xr.DataArray(by_seed, dims=("seed", "algorithm"))
        weighted = sample.sel(algorithm=line).where(weights != 0, 0) * weights
        entries.append(sample.sel(algorithm=label, drop=True))
        sweeps.append(weighted.sum("algorithm", skipna=False))
        finished = own.notnull() & others.notnull().any("algorithm")
        outside.append(int((finished & weights.isnull().any("algorithm")).sum()))
    rows = xr.DataArray(list(pairs), dims="algorithm", name="algorithm")
    return xr.concat(entries, rows), xr.concat(sweeps, rows), outside


def _weights(cost: float, costs: np.ndarray) -> np.ndarray:
    """Weigh one seed's sweep to read it at `cost`; NaN beyond its ends. Equal costs share."""
    finished, weights = ~np.isnan(costs), np.zeros(len(costs))
    knots, knot_of, ties = np.unique(costs[finished], return_inverse=True, return_counts=True)
    if not (knots.size and knots[0] <= cost <= knots[-1]):
        return weights + np.nan
    # Sweeps span decades, over which a straight line in cost would overstate their regret.
    by_knot = [np.interp(np.log1p(cost), np.log1p(knots), unit) for unit in np.eye(len(knots))]
    weights[finished] = (by_knot / ties)[knot_of]
    return weights

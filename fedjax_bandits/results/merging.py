"""One result from several, such as those of different machines."""

import collections
import functools
import itertools
import json
import os
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fedjax_bandits.results.runs import problem_axes, problems
from fedjax_bandits.results.stopping import beside_stops
from fedjax_bandits.results.tuning import HOW_TUNED
from fedjax_bandits.storage.comparison import ABSENT, TOLERANCES, compare_code, differences
from fedjax_bandits.storage.dataset import separate_sweeps
from fedjax_bandits.storage.descriptions import CODE, without_data
from fedjax_bandits.storage.names import BETTER, ON_FRONT, PROBLEM_AXES, RUN_SETTINGS
from fedjax_bandits.storage.old_results import migrate
from fedjax_bandits.storage.result_file import load
from fedjax_bandits.storage.settings import UNKNOWN, job_settings, strict_json

_RUN = ("algorithm", "seed")
_SINCE_FORMAT_3 = ("accepted_by_group", "reward_by_group", "lowest_reward", "highest_reward")


def merge(results: Iterable[xr.Dataset | str | os.PathLike[str]]) -> xr.Dataset:
    """Join results that differ in seeds or in algorithms, as if one call had computed them.

    Args:
        results: What `simulate` or `load` returned, selections of seeds or algorithms from those,
            or the paths of saved results. Together they must hold every algorithm on every seed.

    Returns:
        A result with the seeds in rising order, and the algorithms in the order first met.

    Raises:
        ValueError: The results are of different problems, record different things, give one label
            to different algorithms, disagree on a run, or leave a gap. It names the difference.

    >>> import fedjax_bandits as fb
    >>> setting = fb.OFUL(), fb.envs.UniformBox(dim=2, arms=3), fb.arrivals.Uniform(agents=2)
    >>> parts = [fb.simulate(*setting, rounds=500, seeds=seeds) for seeds in ([0, 1], [2])]
    >>> fb.merge(parts)["seed"].values.tolist()
    [0, 1, 2]
    """
    if isinstance(results, xr.Dataset | str) or not isinstance(results, Iterable):
        raise ValueError("results must be a list, as in merge([first, second])")
    parts = [_with_all_axes(number, result) for number, result in enumerate(results, 1)]
    if not parts:
        raise ValueError("results is empty")
    parts = beside_stops([_aligned(number, part, parts[0]) for number, part in enumerate(parts, 1)])
    _check_settings(parts)
    indexes = {
        "algorithm": pd.Index(np.concatenate([part["algorithm"] for part in parts])).unique(),
        "seed": pd.Index(np.unique(np.concatenate([part["seed"] for part in parts]))),
    }
    _check_no_gap(parts, indexes)
    for (one, first), (other, second) in itertools.combinations(enumerate(parts, 1), 2):
        _check_agreement(first, second, f"results {one} and {other}")

    def joined(names: Iterable[Any]) -> dict[Any, xr.Variable]:
        return {name: _joined(name, parts, indexes) for name in dict.fromkeys(names)}

    coords = joined(name for part in parts for name in part.coords if name not in _RUN)
    labels = {"algorithm": indexes["algorithm"].tolist(), "seed": indexes["seed"].to_numpy()}
    merged = xr.Dataset(
        joined(parts[0].data_vars),
        labels | coords,
        parts[0].attrs | _fronts(parts) | _better(parts),
    )
    families = separate_sweeps(dict(zip(labels["algorithm"], coords["family"].values, strict=True)))
    versions = [json.loads(part.attrs["versions"]) for part in parts]
    return merged.assign_coords(
        family=("algorithm", list(map(str, families.values())))
    ).assign_attrs(
        settings=strict_json(job_settings(merged) | _shared_tuning(parts)),
        families=strict_json(families),
        device=_each_once(part.attrs["device"] for part in parts),
        versions=strict_json(
            {name: _each_once(own.get(name) for own in versions) for name in versions[0]}
        ),
    )


def _fronts(parts: list[xr.Dataset]) -> dict[str, str]:
    """Return the attribute that keeps each front a front, if there are any."""
    fronts = [json.loads(part.attrs["front"]) for part in parts if "front" in part.attrs]
    entries = list(dict.fromkeys(label for front in fronts for label in front["entries"]))
    return {"front": strict_json(fronts[0] | {"entries": entries})} if fronts else {}


def _better(parts: list[xr.Dataset]) -> dict[str, str]:
    """Return the attributes that say which values of a variable are better, from any part."""
    found: dict[str, str] = {}
    for part in parts:
        for name, better in part.attrs.items():
            if name.startswith(BETTER) and found.setdefault(name, better) != better:
                raise ValueError(f"the results disagree on the attribute {name}")
    return found


def _shared_tuning(parts: list[xr.Dataset]) -> dict[str, Any]:
    first, *others = (json.loads(part.attrs.get("settings", "{}")) for part in parts)
    known = {name: first[name] for name in HOW_TUNED if name in first}
    return {name: x for name, x in known.items() if all(own.get(name) == x for own in others)}


def _with_all_axes(number: int, result: Any) -> xr.Dataset:
    """Load and check a result, and give it back the axes that a selection has dropped."""
    result = load(result) if isinstance(result, str | os.PathLike) else result
    problems(result)
    result = migrate(result)
    if result["algorithm"].ndim == 0:  # its family and swept values lost their axis with it
        own = [name for name, x in result.coords.items() if x.ndim == 0 and name != "seed"]
        if {"round", "direction", *PROBLEM_AXES} & set(own):
            raise ValueError(f"result {number}: select with a list, as in sel(algorithm=[label])")
        result = result.reset_coords([name for name in own if name != "algorithm"])
        result = result.expand_dims("algorithm").set_coords(own)
    result = result if "seed" in result.dims else result.expand_dims("seed")
    texts = result[RUN_SETTINGS]
    if (texts.isnull() | (texts == UNKNOWN)).any():
        raise ValueError(
            f"result {number} has lost the settings of some runs, as after xr.concat: merge the "
            "results that it was joined from"
        )
    texts = texts.copy(data=np.vectorize(functools.cache(_without_data), [object])(texts))
    texts = texts.variable.set_dims({axis: result.sizes[axis] for axis in (*_RUN, *texts.dims)})
    return result.assign_coords({RUN_SETTINGS: texts}).transpose(*problem_axes(result), *_RUN, ...)


def _without_data(text: str) -> str:
    """Formats 1 and 2 listed an environment's small arrays and names."""
    settings = json.loads(text)
    return strict_json({k: without_data(v) if k == "env" else v for k, v in settings.items()})


def _aligned(number: int, part: xr.Dataset, first: xr.Dataset) -> xr.Dataset:
    """Put the problems of `part` in the order that `first` has."""
    for axis in PROBLEM_AXES:
        held = [x[axis].values.tolist() if axis in x.dims else None for x in (first, part)]
        if len({frozenset(labels or ()) for labels in held}) > 1:
            raise ValueError(
                f"results 1 and {number} are of different problems: the first sweeps {axis} over "
                f"{held[0] or 'nothing'}, and the other over {held[1] or 'nothing'}"
            )
    return part.sel({axis: first[axis].values for axis in problem_axes(first)})


def _check_settings(parts: list[xr.Dataset]) -> None:
    """Refuse results that differ in the problem, or in the algorithm behind a label."""
    seen: dict[Any, list[tuple[int, dict[str, Any]]]] = collections.defaultdict(list)
    unsure: set[str] = set()
    for number, part in enumerate(parts, 1):
        for place, label, settings in _settings_to_match(part):
            for earlier, theirs in seen[place, label]:
                if found := _first_difference(theirs, settings):
                    what = f"have different algorithms labelled {label}"
                    what = "are of different problems" if label is None else what
                    raise ValueError(f"results {earlier} and {number} {what}: {found}")
                for name in settings.keys() & {"algorithm", "env", "arrivals"}:
                    if (
                        earlier != number
                        and compare_code(theirs[name], settings[name]) == "unknown"
                    ):
                        unsure.add(f"the {name}" if label is None else label)
            if all(theirs != settings for _, theirs in seen[place, label]):
                seen[place, label].append((number, settings))
        _check_layout(parts[0], part, f"results 1 and {number}")
    if unsure:
        text = (
            f"merge cannot tell whether the code of {', '.join(sorted(unsure)):.200} was the same "
            "in all results, since they hold no digests of it from the same library versions"
        )
        warnings.warn(text, RuntimeWarning, stacklevel=3)


def _settings_to_match(result: xr.Dataset) -> Iterator[tuple[Any, str | None, dict[str, Any]]]:
    """Yield each problem's settings with no label, and each algorithm's with its label."""
    for place, problem in problems(result).items():
        by_label = zip(
            problem["algorithm"].values.tolist(), problem[RUN_SETTINGS].values, strict=True
        )
        for label, texts in by_label:
            for settings in map(json.loads, dict.fromkeys(texts.flat)):
                algorithm = {"algorithm": settings.pop("algorithm")}
                yield from ((place, None, settings), (place, label, algorithm))


def _first_difference(first: dict[str, Any], second: dict[str, Any]) -> str | None:
    for path, (one, other) in differences([first, second]).items():
        if path.endswith(CODE):
            return f"the code of the {path.partition('.')[0]} was changed between them"
        # The user may have dropped a tracked variable. `_check_layout` compares those that remain.
        if not (path.startswith("track") and ABSENT in (one, other)):
            return f"{path} is {one!r:.80} in one, and {other!r:.80} in the other"
    return None


def _check_layout(first: xr.Dataset, other: xr.Dataset, both: str) -> None:
    if odd := sorted(map(str, set(first.data_vars) ^ set(other.data_vars))):
        raise ValueError(
            f"{both} do not both hold {', '.join(odd)}; track the same, or use drop_vars"
        )
    for axis in {*first.indexes, *other.indexes} - {*_RUN}:
        if not np.array_equal(first[axis], other[axis]):
            fix = "give both the same record" if axis == "round" else "merge before selecting"
            raise ValueError(f"{both} differ along {axis}; {fix}")


def _check_no_gap(parts: list[xr.Dataset], indexes: dict[str, pd.Index]) -> None:
    held = pd.DataFrame(False, indexes["algorithm"], indexes["seed"])
    for part in parts:
        held.loc[part["algorithm"].values, part["seed"].values] = True
    for label, seeds in held.iterrows():
        if lacking := seeds.index[~seeds].tolist():
            raise ValueError(
                f"no result holds {label} on the seeds {lacking!r:.80}; run those too, or select "
                "the seeds that all share"
            )


def _check_agreement(first: xr.Dataset, second: xr.Dataset, both: str) -> None:
    shared = {axis: np.intersect1d(first[axis], second[axis]) for axis in _RUN}
    first, second = first.sel(shared), second.sel(shared)
    for name in (name for name in first.data_vars if name != "rounding_risk"):
        margin = TOLERANCES[first.attrs["dtype"]] * (first[name].dtype.kind == "f")
        close = np.isclose(first[name], second[name], margin, margin, equal_nan=True)
        if name in _SINCE_FORMAT_3:  # an older result holds NaN there
            close |= np.isnan(first[name].values) | np.isnan(second[name].values)
        if not close.all():
            run = first[name][*np.argwhere(~close)[0]]
            raise ValueError(
                f"{both} disagree on the {name} of {run['algorithm'].item()}, seed "
                f"{run['seed'].item()}; was its code changed between them?"
            )


def _joined(name: Any, parts: list[xr.Dataset], indexes: dict[str, pd.Index]) -> xr.Variable:
    """Join one variable of all parts. Some may lack a swept value, or the marks of a front."""
    holders = [part for part in parts if name in part.variables]
    first = holders[0][name].variable
    if not set(_RUN) & set(first.dims):
        return first
    shape = [len(indexes.get(str(axis), range(size))) for axis, size in first.sizes.items()]
    values = np.empty(shape, np.result_type(*(part[name].dtype for part in holders)))
    if values.dtype.kind == "f":
        values.fill(np.nan)
    elif name == ON_FRONT:
        values.fill(True)
    for part in reversed(holders):
        places = (
            indexes[axis].get_indexer(part[axis].values) if axis in indexes else np.arange(size)
            for axis, size in zip(map(str, first.dims), shape, strict=True)
        )
        values[np.ix_(*places)] = part[name].transpose(*first.dims).values
    return xr.Variable(first.dims, values, first.attrs)


def _each_once(names: Iterable[str | None]) -> str:
    return " and ".join(dict.fromkeys(filter(None, names)))

"""One view of a result, or of any selection from it, for statistics and plots to share."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

COSTS = ("messages", "scalars", "bits")
METRICS = ("regret", "reward", *COSTS)
_AXES = ("algorithm", "seed", "round")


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


def curves(result: xr.Dataset) -> xr.Dataset:
    """Return the metrics and pulls over (algorithm, seed, round), all NaN in failed runs.

    Traffic is summed over the directions that the selection holds.
    """
    _check(result)
    runs = result[[*METRICS, "pulls", "failed"]]
    runs = runs.expand_dims([axis for axis in (*_AXES, "direction") if axis not in runs.dims])
    failed = runs["failed"].any([d for d in runs["failed"].dims if d in ("round", "direction")])
    for name in (*METRICS, "pulls"):
        values = runs[name]
        if "direction" in values.dims:
            values = values.sum("direction") if name in COSTS else values.isel(direction=0)
        runs[name] = values.where(~failed)
    runs["failed"] = failed
    return runs.drop_vars("direction").transpose(*_AXES).sortby("round")


def families(runs: xr.Dataset) -> dict[str, str]:
    """Return the family of each label."""
    names = np.broadcast_to(runs["family"], runs.sizes["algorithm"])
    return dict(zip(runs["algorithm"].values.tolist(), names.tolist(), strict=True))


def sweep_lines(runs: xr.Dataset) -> dict[str, list[str]]:
    """Return the labels of each family, which trace one curve of regret against cost.

    A grid over several settings is no single curve. It is cut along the number with the most
    values, into lines named like `FedLinUCB, beta=0.5`.
    """
    family_of = pd.Series(families(runs))
    swept = {
        name: values.values
        for name, values in sorted(runs.coords.items(), key=lambda item: str(item[0]))
        if values.dims == ("algorithm",) and values.dtype.kind == "f"
    }
    choices = _choices(runs)
    lines: dict[str, list[str]] = {}
    for family, numbers in pd.DataFrame(swept, family_of.index).groupby(family_of, sort=False):
        sizes = numbers.nunique(dropna=False)
        across = sizes[(sizes > 1) & (sizes < len(numbers))].index
        if len(across):
            across = across.drop(sizes.idxmax(), errors="ignore")
        options = choices.loc[numbers.index]
        held = pd.concat([numbers[across], options.loc[:, options.nunique() > 1]], axis="columns")
        for label, values in held.iterrows():
            parts = [f"{name}={value}" for name, value in values.dropna().items()]
            lines.setdefault(", ".join([family, *parts]), []).append(label)
    return lines


def _choices(runs: xr.Dataset) -> pd.DataFrame:
    """Return each entry's settings that are words or flags, which have no coordinate."""

    def choice(value: object) -> object:
        return value if isinstance(value, str | bool) and value != "Infinity" else None

    labels = runs["algorithm"].values.tolist()
    settings = json.loads(runs.attrs.get("settings", "{}")).get("algorithms", {})
    flat = pd.json_normalize([settings.get(label, {}) for label in labels])
    return flat.set_axis(labels).map(choice)


def _check(result: xr.Dataset) -> None:
    if not isinstance(result, xr.Dataset):
        raise ValueError(
            f"result must be the Dataset that simulate or load returns, got {type(result).__name__}"
        )
    needed = (*METRICS, "pulls", "failed", *_AXES, "direction", "family")
    if missing := [name for name in needed if name not in result.variables]:
        raise ValueError(
            f"result lacks {', '.join(missing)}: pass the whole result, or a selection made with "
            "sel or isel, before any averaging"
        )
    for axis in (*_AXES, "direction"):
        values = pd.Index(np.atleast_1d(result[axis]))
        if values.empty:
            raise ValueError(f"result is empty: the selection holds no {axis}")
        if values.has_duplicates:
            raise ValueError(f"result holds {axis} {values[values.duplicated()][0]} twice")

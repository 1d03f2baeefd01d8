"""The layout of a result, which saved files keep from one release to the next."""

import re
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import xarray as xr

from fedjax_bandits.interfaces import DIRECTIONS
from fedjax_bandits.storage.names import (
    CURVE,
    REQUIRED,
    RESERVED,
    ROW_GROUP,
    RUN_SETTINGS,
    VARIABLES,
)
from fedjax_bandits.storage.settings import strict_json, with_settings
from fedjax_bandits.version import installed_versions

FORMAT_VERSION = 3


def build_dataset(
    *,
    labels: list[str],
    families: list[str],
    seeds: list[int],
    rounds: np.ndarray,
    curves: dict[str, np.ndarray],
    failed: np.ndarray,
    swept: dict[str, list[float]],
    settings: dict[str, Any],
    device: str,
    dtype: str,
    agents: int | None = None,
    versions: dict[str, str] | None = None,
    tracked: Mapping[str, tuple[tuple[str, ...], np.ndarray]] | None = None,
    stops: Mapping[str, np.ndarray] | None = None,
) -> xr.Dataset:
    """Label the arrays of a simulation, and blank the regret and reward of failed runs.

    Args:
        labels: The name of each entry along `algorithm`.
        families: For each entry, the name that its sweep shares, or else its label.
        seeds: The seeds, in the order of the arrays.
        rounds: The recorded rounds, counted from 1.
        curves: Every array of `REQUIRED` but `failed`, and any others of `VARIABLES`.
        failed: Whether each run failed, over (algorithm, seed).
        swept: Each swept setting's value by entry, NaN where it has none. A name that the
            result already uses, such as `bits`, is stored as `swept_bits`.
        settings: Everything needed to repeat the simulation.
        device: What it ran on.
        dtype: The precision that it ran in.
        agents: The number of agents. By default, what `settings` says of the arrivals.
        versions: The libraries that computed it. By default, `installed_versions()`.
        tracked: Further variables, each with its axes after algorithm, seed and round.
        stops: The variables of `names.NOT_STOPPED`, over (algorithm, seed).
    """
    family_of = separate_sweeps(dict(zip(labels, families, strict=True)))
    arrays = curves | {"failed": failed}
    result = xr.Dataset(
        {
            name: (dims, np.array(arrays[name], kind))
            for name, (dims, kind) in VARIABLES.items()
            if name in REQUIRED or name in arrays
        },
        coords={
            "algorithm": labels,
            "seed": np.asarray(seeds, np.int64),
            "round": np.asarray(rounds, np.int64),
            "direction": list(DIRECTIONS),
            "family": ("algorithm", list(family_of.values())),
        },
        attrs={
            # Selections keep attributes whole, so a plot of one keeps the colours of the whole.
            "families": strict_json(family_of),
            "versions": strict_json(versions or installed_versions()),
            "device": device,
            "dtype": dtype,
            "format_version": FORMAT_VERSION,
        },
    )
    if ROW_GROUP in result.dims:
        result.coords[ROW_GROUP] = np.arange(result.sizes[ROW_GROUP])
    result.update({name: (result["failed"].dims, rows) for name, rows in (stops or {}).items()})
    for name, (axes, rows) in (tracked or {}).items():
        result[name] = ((*CURVE, *axes), rows)
        result.coords.update({axis: np.arange(result.sizes[axis]) for axis in axes})
    for name in ("regret", "reward", *(tracked or {})):
        if result[name].dtype.kind == "f":
            result[name] = result[name].where(~result["failed"])
    result = with_settings(result, settings, agents)
    for name, values in swept.items():
        taken = {*result.variables, *result.dims}
        result.coords[_unused(name, taken)] = ("algorithm", np.array(values, float))
    return result


def along(
    axis: str, results: Mapping[str, xr.Dataset], values: Mapping[str, list[Any]]
) -> xr.Dataset:
    """Join results of different problems on a new axis, whose coordinates are `values`.

    A name that the result already uses is stored as `env_NAME` or `arrivals_NAME`. Where the
    problems differ in size, tracked variables are filled with NaN, and `arms` with -1.
    """
    joined = xr.concat(
        results.values(),
        xr.DataArray(list(map(str, results)), dims=axis, name=axis),
        data_vars="all",
        coords=[RUN_SETTINGS],
        compat="override",
        join="outer",
        fill_value={"arms": -1},
    )
    for name, column in values.items():
        taken = {*joined.variables, *joined.dims}
        joined.coords[f"{axis}_{name}" if name in taken else name] = (axis, column)
    return joined


def separate_sweeps(family_of: Mapping[str, str]) -> dict[str, str]:
    """An entry labelled "FedLinUCB" must not join a sweep of FedLinUCB beside it."""
    return {
        label: f"{family} sweep" if family != label and family_of.get(family) == family else family
        for label, family in family_of.items()
    }


def swept_setting(coordinate: str) -> str:
    """Return the name of the setting that a coordinate holds: `bits` for `swept_bits`."""
    root = re.sub("^(swept_)+", "", coordinate)
    is_renamed = root in RESERVED
    return coordinate.removeprefix("swept_") if is_renamed else coordinate


def _unused(name: str, taken: Container[Any]) -> str:
    return _unused(f"swept_{name}", taken) if name in taken else name

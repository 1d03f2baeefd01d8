"""The layout of a result, which saved files keep from one release to the next."""

import re
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import xarray as xr

from fedjax_bandits.protocols import DIRECTIONS
from fedjax_bandits.results.settings import RUN_SETTINGS, TEXT_AXIS, strict_json, with_settings
from fedjax_bandits.version import installed_versions

FORMAT_VERSION = 2
AXES = ("algorithm", "seed", "round", "direction")

_RUN = ("algorithm", "seed")
_CURVE = (*_RUN, "round")
_TRAFFIC = (*_CURVE, "direction")
VARIABLES: dict[str, tuple[tuple[str, ...], type]] = {
    "regret": (_CURVE, np.float64),
    "reward": (_CURVE, np.float64),
    "pulls": (_CURVE, np.int64),
    "messages": (_TRAFFIC, np.int64),
    "scalars": (_TRAFFIC, np.int64),
    "bits": (_TRAFFIC, np.int64),
    "lost": (_TRAFFIC, np.int64),
    "failed": (_RUN, np.bool_),
    "failed_round": (_RUN, np.int64),
    "rounding_risk": (_RUN, np.float64),
}
# What every result has held since version 1. Never add to it: older files would no longer open.
REQUIRED = (
    *("regret", "reward", "pulls", "messages", "scalars", "bits"),
    *("failed", "failed_round", "rounding_risk"),
)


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
    for name in ("regret", "reward"):
        result[name] = result[name].where(~result["failed"])
    result = with_settings(result, settings, agents)
    for name, values in swept.items():
        taken = {*result.variables, *result.dims}
        result.coords[_unused(name, taken)] = ("algorithm", np.array(values, float))
    return result


def separate_sweeps(family_of: Mapping[str, str]) -> dict[str, str]:
    """An entry labelled "FedLinUCB" must not join a sweep of FedLinUCB beside it."""
    return {
        label: f"{family} sweep" if family != label and family_of.get(family) == family else family
        for label, family in family_of.items()
    }


def swept_setting(coordinate: str) -> str:
    """Return the name of the setting that a coordinate holds: `bits` for `swept_bits`."""
    root = re.sub("^(swept_)+", "", coordinate)
    is_renamed = root in (*VARIABLES, *AXES, "family", RUN_SETTINGS, TEXT_AXIS)
    return coordinate.removeprefix("swept_") if is_renamed else coordinate


def _unused(name: str, taken: Container[Any]) -> str:
    return _unused(f"swept_{name}", taken) if name in taken else name

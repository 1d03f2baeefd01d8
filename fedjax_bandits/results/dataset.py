"""The layout of a result, which saved files keep from one release to the next."""

import importlib.metadata
import json
import platform
from collections.abc import Container
from typing import Any

import numpy as np
import xarray as xr

from fedjax_bandits.interfaces import DIRECTIONS
from fedjax_bandits.version import __version__

FORMAT_VERSION = 1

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
    "failed": (_RUN, np.bool_),
    "failed_round": (_RUN, np.int64),
    "rounding_risk": (_RUN, np.float64),
}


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
) -> xr.Dataset:
    """Label the arrays of a simulation, and blank the regret and reward of failed runs.

    Args:
        labels: The name of each entry along `algorithm`.
        families: For each entry, the name that its sweep shares, or else its label.
        seeds: The seeds, in the order of the arrays.
        rounds: The recorded rounds, counted from 1.
        curves: Every array of `VARIABLES` but `failed`.
        failed: Whether each run failed, over (algorithm, seed).
        swept: Each swept setting's value by entry, NaN where it has none. A name that the
            result already uses, such as `bits`, is stored as `swept_bits`.
        settings: Everything needed to repeat the simulation.
        device: What it ran on.
        dtype: The precision that it ran in.
    """
    # An entry labelled "FedLinUCB" must not join a sweep of FedLinUCB beside it.
    families = [
        f"{family} sweep" if family != label and family in labels else family
        for label, family in zip(labels, families, strict=True)
    ]
    arrays = curves | {"failed": failed}
    result = xr.Dataset(
        {name: (dims, np.array(arrays[name], kind)) for name, (dims, kind) in VARIABLES.items()},
        coords={
            "algorithm": labels,
            "seed": np.asarray(seeds, np.int64),
            "round": np.asarray(rounds, np.int64),
            "direction": list(DIRECTIONS),
            "family": ("algorithm", families),
        },
        attrs={
            "settings": _strict_json(settings),
            # Selections keep attributes whole, so a plot of one keeps the colours of the whole.
            "families": _strict_json(dict(zip(labels, families, strict=True))),
            "versions": _strict_json(_versions()),
            "device": device,
            "dtype": dtype,
            "format_version": FORMAT_VERSION,
        },
    )
    for name in ("regret", "reward"):
        result[name] = result[name].where(~result["failed"])
    for name, values in swept.items():
        result.coords[_unused(name, result.variables)] = ("algorithm", np.array(values, float))
    return result


def _unused(name: str, taken: Container[Any]) -> str:
    return _unused(f"swept_{name}", taken) if name in taken else name


def _strict_json(value: Any) -> str:
    """JSON has no infinity, so it becomes the text "Infinity", which `float` reads back."""
    lenient = json.dumps(value, default=lambda array: np.asarray(array).tolist())
    return json.dumps(json.loads(lenient, parse_constant=str), allow_nan=False)


def _versions() -> dict[str, str]:
    packages = ("jax", "jaxlib", "numpy", "xarray")
    installed = {name: importlib.metadata.version(name) for name in packages}
    return installed | {"fedjax-bandits": __version__, "python": platform.python_version()}

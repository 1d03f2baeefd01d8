"""Results of earlier formats, brought to today's layout."""

import json

import numpy as np
import xarray as xr

from fedjax_bandits.results.dataset import FORMAT_VERSION
from fedjax_bandits.results.names import AXES, RUN_SETTINGS, TEXT_AXIS
from fedjax_bandits.results.settings import UNKNOWN, run_settings


def migrate(result: xr.Dataset) -> xr.Dataset:
    """Return a result of any format in today's. One that is up to date comes back as it is."""
    if result.attrs.get("format_version") == 1:  # no link could lose a message then
        result = result.assign(lost=xr.zeros_like(result["messages"]))
    if RUN_SETTINGS not in result.coords:
        result = result.assign_coords({RUN_SETTINGS: _run_settings_of_version_1(result)})
    return result.assign_attrs(format_version=FORMAT_VERSION)


def _run_settings_of_version_1(result: xr.Dataset) -> xr.Variable:
    """Version 1 has one attribute for all runs. After a join, it describes only the first job."""
    if not {"algorithm", "seed"} <= set(result.coords):  # dropped by a selection
        return xr.Variable(TEXT_AXIS, np.array([UNKNOWN], object))
    found = run_settings(result, json.loads(result.attrs.get("settings", "{}")))
    is_described = "settings" in result.attrs and set(result["regret"].dims) <= set(AXES)
    return found.where(is_described, UNKNOWN)

"""Comparing with runs that another version, or another processor, computed."""

import json

import jax
import numpy as np
import xarray as xr


def is_of_this_jax(result):
    return json.loads(result.attrs["versions"])["jax"] == jax.__version__


def assert_same_runs(found, expected):
    for name in ("pulls", "messages", "scalars", "bits", "failed", "failed_round"):
        xr.testing.assert_equal(found[name], expected[name])
    # Normal draws have 32 bits, and their last bit depends on JAX's version and the processor.
    # A sum of them is only good to that rounding, however near zero it falls.
    rounding = 2.0**-23 * np.sqrt(expected["pulls"])
    if not is_of_this_jax(expected):  # a pool's arms then differ too, alike in every pull
        rounding = 2.0**-23 * expected["pulls"]
    for name in ("regret", "reward"):
        assert (abs(found[name] - expected[name]) <= rounding + 1e-6 * abs(expected[name])).all()
    np.testing.assert_allclose(found["rounding_risk"], expected["rounding_risk"], rtol=1e-4)

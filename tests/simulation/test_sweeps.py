import numpy as np
import pytest

import fedjax_bandits as fb
from fedjax_bandits.simulation.sweeps import group_alike, swept_values


def test_a_grid_reaches_into_parts():
    entries = fb.sweep(
        fb.LinUCB(beta=fb.SelfNormalized(1)), "Mine", alpha=[1, 2], delta=[0.1, 0.25]
    )
    assert list(entries)[1] == "Mine(alpha=1, delta=0.25)"
    settings = [(entry.upload.alpha, entry.beta.delta) for entry in entries.values()]
    assert settings == [(1, 0.1), (1, 0.25), (2, 0.1), (2, 0.25)]


def test_only_entries_of_one_structure_share_a_program():
    entries = fb.sweep(fb.OFUL(), choice=["ucb", "thompson"], beta=[1, 2])
    assert group_alike(entries) == [list(entries)[:2], list(entries)[2:]]


def test_coordinates_come_from_sweeps_and_from_alike_entries():
    entries = fb.sweep(fb.FedLinUCB(), alpha=[3]) | {"a": fb.OFUL(beta=1), "b": fb.OFUL(beta=2)}
    np.testing.assert_equal(
        swept_values(entries), {"alpha": [3, np.nan, np.nan], "beta": [np.nan, 1, 2]}
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"alpah": [1]}, "did you mean 'alpha'"),
        ({"alpha": 1}, "alpha must be a list"),
        ({"alpha": []}, "alpha must be a list"),
        ({"alpha": [1, 1.0]}, "twice"),
        ({}, "needs a setting"),
    ],
)
def test_bad_sweeps(values, message):
    with pytest.raises(ValueError, match=message):
        fb.sweep(fb.FedLinUCB(), **values)

"""The private algorithms clip their data, and say so."""

import warnings

import numpy as np
import pytest

import fedjax_bandits as fb
from tests.simulation.small import final, simulate

ALGORITHMS = {"private": fb.PrivateFedLinUCB(epsilon=np.inf), "FedUCB": fb.FedUCB(epsilon=np.inf)}


def run(length, pay):
    """Return the result on two fixed arms, and the warnings."""
    features = np.tile(np.eye(2), (400, 1, 1)) * np.reshape(length, (-1, 1, 1))
    env = fb.envs.Recorded(features, np.tile(pay, (400, 1)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = simulate(ALGORITHMS, env, fb.arrivals.Everyone(2))
    return result, sorted(str(warning.message) for warning in caught)


@pytest.mark.slow
def test_clipped_rewards_keep_their_curves_and_get_a_warning_with_the_cure():
    result, heard = run(1, [2.0, 5.0])
    assert [final(result.sel(algorithm=label)) for label in ALGORITHMS] == [621, 600]
    assert [text.partition(",")[0] for text in heard] == ["FedUCB", "private"]
    assert all("were clipped" in text and "rescale the rewards" in text for text in heard)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("length", "pay", "clipped"),
    [
        (1, [-1.0, 1.0], []),
        (1, [-3.0, -2.0], ["rewards"]),
        (1.01, [0.2, 0.5], ["features"]),
        ([1] * 399 + [2], [0.2, 0.5], ["features"]),
        (3, [2.0, 5.0], ["features", "rewards"]),
    ],
    ids=["on the bounds", "negative", "long", "only the last", "both"],
)
def test_a_warning_names_just_what_was_clipped(length, pay, clipped):
    assert [text.split(": ")[1].split()[0] for text in run(length, pay)[1]] == clipped * 2

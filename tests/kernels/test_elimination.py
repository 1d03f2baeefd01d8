import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedjax_bandits.kernels.elimination import elimination_mask, intersect_survivors

mask = jax.jit(elimination_mask)
EVERY_ARM = np.ones(4, bool)


def test_an_arm_stays_while_its_interval_touches_the_best():
    estimates, widths = np.array([1, 0.5, 0.5, -3]), np.array([0.25, 0.25, 0.125, 4])
    assert mask(estimates, widths, EVERY_ARM).tolist() == [True, True, False, True]


def test_an_unavailable_arm_eliminates_nothing():
    available = np.array([False, False, True, True])
    kept = mask(np.array([9, np.nan, 1, 0]), np.zeros(4), available)
    assert kept.tolist() == [False, False, True, False]


def test_a_nan_leaves_no_arm_to_play():
    assert not mask(np.array([1, np.nan, 0, 0]), np.ones(4), EVERY_ARM).any()


@settings(deadline=None)
@given(
    means=arrays(int, 4, elements=st.integers(-9, 9)),
    errors=arrays(int, 4, elements=st.integers(-9, 9)),
)
def test_the_best_arm_stays_whenever_the_intervals_hold(means, errors):
    assert mask(1.0 * (means + errors), 1.0 * np.abs(errors), EVERY_ARM)[np.argmax(means)]


def test_an_empty_intersection_gives_the_newer_mask():
    old = np.array([[1, 1, 0], [1, 0, 0]], bool)
    new = np.array([[0, 1, 1], [0, 1, 1]], bool)
    np.testing.assert_array_equal(jax.vmap(intersect_survivors)(old, new), [[0, 1, 0], [0, 1, 1]])

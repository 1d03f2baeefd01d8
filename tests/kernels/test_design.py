import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedjax_bandits.kernels.design import design_gram, g_optimal_design

design = jax.jit(g_optimal_design)


def worst_variance(arms, weights):
    """Return max x' V^+ x, or infinity if V misses a direction of the arms."""
    matrix = arms.T * weights @ arms
    inverse = np.linalg.pinv(matrix, rcond=1e-11)
    spanned = np.allclose(arms @ inverse @ matrix, arms, atol=1e-5 * np.abs(arms).max())
    return np.einsum("ki,ij,kj->k", arms, inverse, arms).max() if spanned else np.inf


@pytest.mark.parametrize(("dtype", "slack"), [(np.float64, 1.02), (np.float32, 1.03)])
@settings(deadline=None, max_examples=60, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    rank=st.integers(1, 5),
    survivors=st.integers(1, 12),
    scale=st.sampled_from([1e-6, 1.0, 1e6]),
)
def test_it_meets_the_kiefer_wolfowitz_bound(dtype, slack, seed, rank, survivors, scale):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(5, 5)))[0][:rank]
    arms = scale * rng.normal(size=(12, rank)) @ basis
    available = rng.permutation(12) < survivors
    with jax.enable_x64(dtype == np.float64):
        weights = design(arms.astype(dtype), available)
    assert weights.dtype == dtype
    weights = np.asarray(weights, float)
    assert weights.sum() == pytest.approx(1, abs=1e-5)
    assert weights.min() >= 0
    assert not weights[~available].any()
    assert worst_variance(arms[available], weights[available]) <= slack * min(rank, survivors)


def test_known_designs_under_vmap():
    sets = np.array(
        [
            [[1, 0], [0, 1], [0.3, 0.4]],
            [[1, 0], [0.8, 0.6], [0.6, 0.8]],
            [[1, 1], [-2, -2], [0, 0]],
            [[0, 0], [0, 0], [0, 0]],
        ]
    )
    expected = [[0.5, 0.5, 0], [0.5, 0, 0.5], [0, 1, 0], [1 / 3] * 3]
    np.testing.assert_allclose(jax.jit(jax.vmap(g_optimal_design))(sets), expected, atol=1e-4)


def test_an_unavailable_arm_is_never_read():
    arms = np.array([[1, 0], [np.nan, np.inf], [0, 2]])
    np.testing.assert_allclose(design(arms, np.array([True, False, True])), [0.5, 0, 0.5])


def test_the_gram_matrix_sums_over_sets_and_arms():
    sets = np.array([[[1.0, 0], [0, 1]], [[1, 1], [5, 5]]])
    weights = np.array([[1.0, 2], [3, 0]])
    np.testing.assert_array_equal(design_gram(sets, weights), [[4, 3], [3, 5]])


def test_stacked_sets_get_the_designs_that_they_get_alone():
    rng = np.random.default_rng(0)
    arms = rng.normal(size=(2, 3, 7, 4)) * 10.0 ** rng.integers(-6, 6, (2, 3, 1, 1))
    available = rng.random((2, 3, 7)) < 0.7
    with jax.enable_x64():
        stacked = design(arms, available)
        for place in np.ndindex(2, 3):
            np.testing.assert_allclose(stacked[place], design(arms[place], available[place]))

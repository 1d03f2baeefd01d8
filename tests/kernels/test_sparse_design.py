import jax
import numpy as np
import pytest

from fedjax_bandits.kernels.sparse_design import sparse_design


@pytest.mark.parametrize("rank", [1, 3, 12])
def test_variances_are_within_twice_the_rank_on_few_arms(rank):
    rng = np.random.default_rng(rank)
    features = rng.normal(size=(300, rank)) @ rng.normal(size=(rank, 12))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    available = rng.random(300) < 0.8
    weights = np.asarray(jax.jit(sparse_design)(features, available), float)
    inverse = np.linalg.pinv(features.T * weights @ features, 1e-10)
    assert np.sum(features @ inverse * features, axis=1)[available].max() <= 2 * rank + 1e-3
    assert weights.sum() == pytest.approx(1, abs=1e-5)
    assert not weights[~available].any()
    assert np.count_nonzero(weights) <= 3 * rank


def test_arms_that_are_all_zero_give_the_first_available_one():
    weights = jax.jit(sparse_design)(np.zeros((300, 12)), np.arange(300) >= 7)
    np.testing.assert_array_equal(weights, np.eye(300)[7])

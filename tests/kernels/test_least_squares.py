import jax
import numpy as np
import pytest

from fedjax_bandits.kernels import Sums
from fedjax_bandits.kernels.least_squares import add_row, empty_fit, fit_rows, fit_sums


def data(rank):
    rng = np.random.default_rng(rank)
    rows = rng.normal(size=(12, rank)) @ rng.normal(size=(rank, 4))
    rows[1], rows[2] = -2 * rows[0], 0  # neither raises the rank
    return rows, rng.normal(size=12)


@jax.jit
def one_by_one(fit, rows, targets):
    def step(fit, pull):
        fit, slope = add_row(fit, pull[0])
        fit = fit._replace(estimate=fit.estimate + pull[1] * slope)
        return fit, fit

    return jax.lax.scan(step, fit, (rows, targets))[1]


@pytest.mark.parametrize("rank", [0, 1, 3, 4])
def test_a_weighted_fit_is_the_solution_of_least_norm(rank):
    rows, targets = data(rank)
    weights = np.arange(12.0) % 5
    with jax.enable_x64():
        fit = jax.device_get(jax.jit(fit_rows)(rows, weights, targets))
    inverse = np.linalg.pinv(rows.T * weights @ rows, 1e-10)
    np.testing.assert_allclose(fit.factor @ fit.factor.T, inverse, atol=1e-10)
    np.testing.assert_allclose(fit.estimate, inverse @ rows.T @ (weights * targets), atol=1e-10)
    assert fit.rank == rank
    assert fit.risk < 1e-12


@pytest.mark.parametrize("rank", [0, 1, 3, 4])
@pytest.mark.parametrize("known", [0, 4])
@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-8), (False, 2e-3)])
def test_a_running_fit_equals_the_pseudo_inverse_after_every_row(rank, known, x64, tolerance):
    rows, targets = data(rank)
    with jax.enable_x64(x64):
        start = empty_fit(4)
        if known:
            old = rows[:known]
            start = jax.jit(fit_sums)(Sums(old.T @ old, targets[:known] @ old, known))
        fits = jax.device_get(one_by_one(start, rows[known : known + 8], targets[known:][:8]))
    for step in range(8):
        seen = slice(known + step + 1)
        expected = np.linalg.pinv(rows[seen], 1e-5) @ targets[seen]
        np.testing.assert_allclose(fits.estimate[step], expected, atol=tolerance, rtol=tolerance)
    assert fits.rank[-1] == rank


def test_a_fit_that_is_not_finite_says_so():
    rows, targets = data(4)
    with jax.enable_x64():
        assert np.isnan(jax.jit(fit_rows)(rows, np.ones(12), targets * np.inf).risk)

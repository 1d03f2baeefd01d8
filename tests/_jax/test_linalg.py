"""The factorisation that stands in for LAPACK inside a fused loop."""

import jax
import numpy as np
import pytest

from fedjax_bandits._jax import linalg


@pytest.fixture(params=[True, False], ids=["elimination", "LAPACK"], autouse=True)
def form(request, monkeypatch):
    monkeypatch.setattr(linalg, "is_fusing", lambda: request.param)
    with jax.enable_x64():
        traced = jax.make_jaxpr(lambda m: linalg.cholesky_solve(m, m))(np.eye(2))
        assert ("triangular_solve" not in str(traced)) == request.param
        yield


@pytest.mark.parametrize(
    ("dim", "dtype", "tolerance"), [(1, "f8", 1e-13), (3, "f4", 1e-5), (32, "f8", 1e-13)]
)
def test_it_agrees_with_numpy(dim, dtype, tolerance):
    rng = np.random.default_rng(dim)
    rows, sides = rng.normal(size=(3 * dim, dim)), rng.normal(size=(dim, 2))
    matrix = rows.T @ rows + np.eye(dim)
    expected = np.linalg.cholesky(matrix)

    lower, solved = linalg.cholesky_solve(matrix.astype(dtype), sides.astype(dtype))
    assert lower.dtype == solved.dtype == dtype
    np.testing.assert_allclose(lower, expected, rtol=0, atol=tolerance)
    np.testing.assert_allclose(solved, np.linalg.solve(expected, sides), rtol=0, atol=tolerance)


def test_the_inverse_factor_keeps_its_digits_on_badly_scaled_features():
    scales, alike = np.array([1e-9, 1, 1e9]), np.eye(3) + 1
    factor = np.asarray(linalg.inverse_factor(alike * np.outer(scales, scales)))
    np.testing.assert_array_equal(factor, np.triu(factor))
    expected = np.linalg.inv(alike) / np.outer(scales, scales)
    np.testing.assert_allclose(factor @ factor.T, expected, rtol=1e-13)


@pytest.mark.parametrize(
    "matrix",
    [
        np.diag([-1.0, 1, 1]),
        np.diag([1.0, 1, -1e-300]),
        np.diag([1.0, 0, 1]),
        np.diag([1.0, 1, 0]),
        np.array([[1.0, 0, 2], [0, 1, 0], [2, 0, 1]]),
        np.ones((3, 3)),
        np.diag([1, 1, np.nan]),
    ],
    ids=["first", "last", "zero", "last zero", "positive diagonal", "rank one", "NaN"],
)
def test_a_matrix_that_is_not_positive_definite_gives_nan(matrix):
    lower, solved = linalg.cholesky_solve(matrix, np.ones((3, 2)))
    assert np.isnan(np.diag(lower)).any()
    factor = np.asarray(linalg.inverse_factor(matrix))
    with np.errstate(invalid="ignore"):
        assert np.isnan(factor @ (factor.T @ np.ones(3))).all()
    assert not np.isfinite(solved[-1]).any()

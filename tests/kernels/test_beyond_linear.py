"""The mathematics of clicks, forgetting and clusters, against other libraries and theorems."""

import jax
import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from sklearn.linear_model import LogisticRegression

from benchmarks.baselines import plain_beyond_linear as plain
from fedjax_bandits import kernels


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize("start", [0.0, 30.0], ids=["near", "so far that steps must be halved"])
def test_the_logistic_fit_is_scikit_learns(start):
    rng = np.random.default_rng(0)
    rows = 3 * rng.normal(size=(150, 3))
    clicks = 1.0 * (rng.logistic(size=150) < rows @ [1, -1, 0.5])
    add = lambda history, pull: (kernels.add_to_history(history, *pull), None)  # noqa: E731
    history = jax.lax.scan(add, kernels.empty_history(400, 3), (rows, clicks))[0]
    theta, converged = jax.jit(kernels.fit_logistic)(history, np.full(3, start), 0.5)
    expected = LogisticRegression(C=2, fit_intercept=False, tol=1e-12).fit(rows, clicks).coef_[0]
    assert converged
    np.testing.assert_allclose(theta, expected, rtol=1e-6)
    np.testing.assert_allclose(kernels.logistic_gradient(history, theta, 0.5), 0, atol=1e-9)


def test_the_projection_is_that_of_bisection():
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(200, 5, 5)) * 10 ** rng.uniform(-2, 2, (200, 1, 5))
    matrices = roots @ roots.mT + 0.1 * np.eye(5)
    points = rng.normal(size=(200, 5)) * 10 ** rng.uniform(-1, 2, (200, 1))
    found = jax.jit(jax.vmap(kernels.project_to_ball, (0, 0, None)))(points, matrices, 1.5)
    expected = [plain.project(*given, 1.5) for given in zip(points, matrices, strict=True)]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_window_skips_empty_slots_and_forgets_the_rounding_of_a_huge_pull():
    rng = np.random.default_rng(0)
    active = rng.random(60) < 0.7
    rows, rewards = rng.normal(size=(60, 2)) * active[:, None], rng.normal(size=60) * active
    rows[active.argmax()] *= 1e9
    slide = lambda window, pull: (kernels.slide_window(window, *pull), None)  # noqa: E731
    sums = jax.lax.scan(slide, kernels.empty_window(7, 2), (rows, rewards, active))[0].sums
    rows, rewards = rows[active][-7:], rewards[active][-7:]
    np.testing.assert_allclose(sums.gram, rows.T @ rows, rtol=1e-12)
    np.testing.assert_allclose(sums.reward_sum, rewards @ rows, rtol=1e-12)
    assert sums.pulls == 7


def test_components_and_cliques_of_random_graphs():
    upper = np.triu(
        np.random.default_rng(0).random((40, 8, 8)) < np.linspace(0, 1, 40)[:, None, None], 1
    )
    graphs = upper | upper.mT
    labels = jax.jit(jax.vmap(kernels.component_labels))(graphs)
    cliques = np.asarray(jax.jit(jax.vmap(kernels.greedy_cliques))(graphs))
    for edges, own, rows in zip(graphs, labels, cliques, strict=True):
        parts = connected_components(edges)[1]
        assert own.tolist() == (parts == parts[:, None]).argmax(axis=1).tolist()
        rows = rows[rows.any(axis=1)]
        assert rows.any(axis=0).all()
        assert len(np.unique(rows, axis=0)) == len(rows)
        for members in rows:  # a maximal clique is just those who are linked to all of it
            assert ((edges | np.eye(8, dtype=bool))[:, members].all(axis=1) == members).all()


@pytest.mark.parametrize(("pulls", "degrees"), [(1, 0), (2, 1), (9, 3)])
def test_the_statistic_is_chi_square_if_the_parameter_is_shared(pulls, degrees):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2, 1000, pulls, 3))
    rewards = rows @ [1, 2, 3] + rng.normal(size=rows.shape[:-1])
    sums = [
        kernels.Sums(x.mT @ x, np.einsum("np,npd->nd", r, x), np.zeros(1000, int))
        for x, r in zip(rows, rewards, strict=True)
    ]
    statistics, found = jax.jit(jax.vmap(kernels.homogeneity_statistic))(*sums)
    assert np.median(found) == degrees
    assert statistics.mean() == pytest.approx(degrees, abs=4 * (2 * degrees / 1000) ** 0.5 + 0.01)

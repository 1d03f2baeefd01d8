import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, optimize, stats

from fedjax_bandits.kernels import privacy


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


@jax.jit
def stream(values, noises):
    """Return the released node and the total after each value, from a tree of 8 levels."""

    def step(tree, entry):
        tree, node = privacy.add_to_tree(tree, *entry)
        return tree, (node, privacy.tree_total(tree))

    return jax.lax.scan(step, privacy.empty_tree(8, values.shape[1:]), (values, noises))[1]


# Value k is the k-th unit vector, so each output lists the values that it holds.
UNITS = np.eye(256)


def test_prefix_sums_are_exact_until_the_tree_overflows():
    _, totals = stream(UNITS, 0 * UNITS)
    np.testing.assert_array_equal(totals[:255], np.tri(256)[:255])
    assert np.isnan(totals[255]).all()


def test_the_worst_value_enters_as_many_nodes_as_there_are_levels():
    nodes, _ = stream(UNITS, 0 * UNITS)
    worst = np.cumsum(nodes, axis=0).max(axis=1)
    assert worst[:255].tolist() == [n.bit_length() for n in range(1, 256)]


def test_a_total_holds_the_noise_of_one_node_for_each_set_bit():
    nodes, totals = stream(0 * UNITS, UNITS)
    np.testing.assert_array_equal(nodes, UNITS)
    assert np.sum(totals[:255], axis=1).tolist() == [n.bit_count() for n in range(1, 256)]
    assert (np.flatnonzero(totals[12]) + 1).tolist() == [8, 12, 13]


def test_no_pair_of_clipped_pulls_exceeds_the_sensitivity():
    rng = np.random.default_rng(0)
    x, y = jax.vmap(privacy.clip_pull)(rng.normal(size=(40_000, 2)), 9 * rng.normal(size=40_000))
    x, y = np.asarray(x), np.asarray(y)
    sent = np.hstack([x**2, x[:, :1] * x[:, 1:], y[:, None] * x])
    largest = np.sum((sent[::2] - sent[1::2]) ** 2, axis=1).max()
    assert 4.45 < largest <= privacy.PULL_SQUARED_SENSITIVITY + 1e-12


def test_clipping_a_long_vector_keeps_the_linear_model():
    features, reward = privacy.clip_pull(jnp.array([3.0, 4.0]), 2.0)
    np.testing.assert_allclose([*features, reward], [0.6, 0.8, 0.4])


@pytest.mark.parametrize(
    ("epsilon", "delta", "std", "exact_epsilon"),
    [(1, 0.1, 13.23, 0.186), (1, 1e-5, 27.50, 0.742), (5, 1e-5, 5.92, 4.117)],
)
def test_calibration_for_seven_levels(epsilon, delta, std, exact_epsilon):
    sensitivity = np.sqrt(7 * 4.5)
    found = privacy.zcdp_noise_std(epsilon, delta, sensitivity)
    assert found == pytest.approx(std, abs=0.005)
    spent = optimize.brentq(
        lambda e: privacy.gaussian_privacy_delta(e, found, sensitivity) - delta, 0, epsilon
    )
    assert spent == pytest.approx(exact_epsilon, abs=0.0005)


def test_calibration_passes_the_exact_check():
    grid = itertools.product(np.geomspace(0.01, 10, 13), np.geomspace(1e-10, 0.1, 10))
    epsilon, delta = np.array(list(grid)).T
    std = privacy.zcdp_noise_std(epsilon, delta, 3.0)
    assert (privacy.gaussian_privacy_delta(epsilon, std, 3.0) <= delta).all()


def test_the_exact_delta_is_the_hockey_stick_divergence():
    excess = lambda x: max(0, stats.norm.pdf(x, 3, 2) - np.exp(0.7) * stats.norm.pdf(x, 0, 2))  # noqa: E731
    expected = integrate.quad(excess, -20, 30, points=[2.4], epsabs=1e-10)[0]
    assert privacy.gaussian_privacy_delta(0.7, 2.0, 3.0) == pytest.approx(expected, rel=1e-6)


def test_limits():
    assert privacy.zcdp_noise_std(np.inf, 0.1, 1.0) == 0
    assert privacy.gaussian_privacy_delta(1.0, 0.0, 1.0) == 1

import jax
import numpy as np
import pytest

from fedjax_bandits.kernels import exploration
from fedjax_bandits.kernels.design import g_optimal_design
from tests.algorithms import plain_batches as plain

fit = jax.jit(exploration.fit_mixed_softmax)
core_set = jax.jit(exploration.core_set)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


def random_sets(seed, dim=3):
    rng = np.random.default_rng(seed)
    sets = rng.normal(size=(7, 5, dim)) * rng.uniform(0.2, 1, (7, 5, 1))
    alive = rng.random((7, 5)) < 0.7
    alive[:, 0] = True
    return sets, alive, np.array([*map(plain.design, sets, alive)])


def used(lengths):
    return np.trim_zeros(np.asarray(lengths)).tolist()


@pytest.mark.parametrize(("dim", "passes"), [(1, 1), (2, 6), (4, 45), (20, 2397)])
def test_passes(dim, passes):
    assert exploration.passes(dim) == passes


def test_the_worked_example():
    sets = np.array([[[1, 0], [0, 1], [0.3, 0.4]], [[1, 0], [0.8, 0.6], [0.6, 0.8]]] * 5)

    @jax.jit
    def explore(sets, alive):
        designs = jax.vmap(g_optimal_design)(sets)
        mixture = exploration.fit_mixed_softmax(sets, alive, designs, 0.01)
        policy = jax.vmap(exploration.mixed_softmax_policy, (None, 0, 0, 0))
        return mixture.lengths, policy(mixture, sets, alive, designs)

    lengths, policies = explore(sets, np.ones((10, 3), bool))
    assert used(lengths) == [14, 20, 26]
    expected = [[0.44365, 0.51764, 0.03872], [0.43321, 0.14888, 0.41792]]
    np.testing.assert_allclose(policies[:2], expected, atol=2e-5)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("ridge", [1e-4, 0.1])
def test_bisection_equals_the_single_steps(seed, ridge):
    sample = random_sets(seed)
    counts = np.array([1, 1, seed % 2, 1, 1, 1, seed < 3])  # a count of 0 leaves a set out
    mixture = fit(*sample, ridge, counts)
    lengths, matrices = zip(*plain.stages(*(x[counts > 0] for x in sample), ridge), strict=True)
    assert used(mixture.lengths) == list(lengths)
    factors = mixture.factors[: len(lengths)]
    inverses = sum(lengths) * np.linalg.inv(matrices)
    np.testing.assert_allclose(factors @ factors.mT, inverses, rtol=1e-9)
    long = np.where(np.array(lengths) >= counts.sum(), lengths, 0)
    np.testing.assert_allclose(mixture.weights[: len(long)], long / long.sum())


def test_counts_stand_for_a_shuffled_sample():
    sets, alive, designs = random_sets(0)
    order = np.random.default_rng(0).integers(7, size=500)
    mixture = fit(sets, alive, designs, 1e-3, np.bincount(order))
    exact = plain.stages(sets[order], alive[order], designs[order], 1e-3)
    np.testing.assert_allclose(used(mixture.lengths), [n for n, _ in exact], rtol=0.02)


def test_more_steps_than_32_bits_can_count():
    sample, counts = random_sets(0), np.full(7, 10**8)
    with jax.enable_x64(False):
        single = fit(*sample, 1e-3, counts)
    assert single.lengths.sum() == pytest.approx(20 * 7e8, rel=1e-6)
    np.testing.assert_allclose(single.weights, fit(*sample, 1e-3, counts).weights, atol=1e-4)


def test_softmax_takes_its_power_from_all_arms():
    arms, alive = np.array([[1.0, 0], [0, 1], [9, 9]]), np.array([True, True, False])
    odds = 4 ** np.log(3)
    for scale in (1e-100, 1, 1e100):
        policy = exploration.softmax_policy(scale * np.diag([2.0, 1]), arms, alive)
        np.testing.assert_allclose(policy, np.array([odds, 1, 0]) / (odds + 1))
    np.testing.assert_allclose(exploration.softmax_policy(np.eye(2), 0 * arms, alive), alive / 2)


def test_a_mixture_of_no_stages_plays_the_design():
    sets, alive, designs = (part[0] for part in random_sets(0))
    policy = exploration.mixed_softmax_policy(exploration.empty_mixture(3), sets, alive, designs)
    np.testing.assert_array_equal(policy, designs)


def test_the_core_drops_a_rare_direction():
    sets, ones = np.array([[[1.0, 0]]] * 99 + [[[0, 1]]]), np.ones((100, 1))
    assert core_set(sets, ones > 0, ones, 0.001).tolist() == [True] * 99 + [False]


@pytest.mark.parametrize(
    ("counts", "kept"),
    [
        ([99, 1, 0], [True, False, False]),
        ([95, 5, 0], [True, True, False]),  # a variance of 19.6: over half the limit, not over it
        ([979, 1, 20], [True, False, False]),  # without the third, the second is too rare
    ],
)
def test_the_core_prunes_to_half_the_limit(counts, kept):
    sets, ones = np.array([[[1.0, 0]], [[0, 1]], [[0, 2]]]), np.ones((3, 1))
    assert plain.core(sets, ones > 0, ones, 0.001, np.array(counts)).tolist() == kept
    assert core_set(sets, ones > 0, ones, 0.001, np.array(counts)).tolist() == kept


def test_a_core_that_would_be_empty_keeps_all_sets():
    sets, ones = np.array([[[1.0]], [[1.2]]]), np.ones((2, 1))
    assert core_set(sets, ones > 0, ones, 0.001).all()

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from fedjax_bandits._jax import random


def many(draw, count=4000):
    return np.asarray(jax.jit(jax.vmap(lambda i: draw(jax.random.key(3), i)))(jnp.arange(count)))


def test_the_cipher_is_jaxs_own():
    key, counters = jax.random.key(11), jnp.arange(100, 110, dtype=jnp.uint32)
    expected = jax.extend.random.threefry_2x32(jax.random.key_data(key), counters)
    np.testing.assert_array_equal(
        jnp.concatenate(random.threefry(key, *jnp.split(counters, 2))), expected
    )


def test_the_cpu_shortcut_gives_the_same_numbers():
    words = many(lambda key, i: random.bits(key, i, (7, 9)), 5)
    np.testing.assert_array_equal(
        many(lambda key, i: random.uniform(key, i, (7, 9)), 5), random.to_unit(words)
    )


def test_normals_are_standard_and_independent_across_places_and_streams():
    values = many(
        lambda key, i: jnp.concatenate([random.normal(key, i, (3,), stream=s) for s in (0, 1)])
    )
    assert scipy.stats.kstest(values.ravel(), "norm").pvalue > 0.01
    np.testing.assert_allclose(np.corrcoef(values.T), np.eye(6), atol=0.06)


def test_extreme_words_never_pick_an_index_of_zero_weight():
    cumulative = jnp.cumsum(jnp.array([0, 0.3, 0.7, 0]))
    assert [random.categorical(jnp.uint32(word), cumulative) for word in (0, 2**32 - 1)] == [1, 2]


@pytest.mark.parametrize("arms", [1, 2, 7, 20])
def test_bisecting_a_row_picks_what_numpys_search_does(arms):
    rng = np.random.default_rng(arms)
    weights = rng.random((6, arms)) * (rng.random((6, arms)) < 0.5)
    weights[np.arange(6), rng.integers(arms, size=6)] = 1
    table = weights.cumsum(axis=1, dtype=np.float32)
    table[5] = np.nan
    words, rows = np.uint32([0, 2**32 - 1, *rng.integers(2**32, size=298)]), np.arange(300) % 6
    levels = np.asarray(random.to_unit(words)) * table[rows, -1]
    wanted = [np.searchsorted(table[row], level) for row, level in zip(rows, levels, strict=True)]
    picked = jax.jit(jax.vmap(random.categorical_in_row, (0, None, 0)))(words, table, rows)
    np.testing.assert_array_equal(picked, np.where(rows == 5, -1, wanted))

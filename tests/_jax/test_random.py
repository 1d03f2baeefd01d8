import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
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

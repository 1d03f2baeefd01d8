"""Counter-based random numbers: each value depends only on a key and an index.

This is Threefry-2x32 (Salmon et al. 2011), JAX's own generator, written out so that XLA fuses
it into one vectorised loop and no key is derived for each pull. Values are drawn in 32 bits,
so they are the same whatever JAX's precision.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float32, Int32, PRNGKeyArray, UInt32

from fedjax_bandits.kernels.linalg import on_cpu, once

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_MANY = 32


def threefry(key: PRNGKeyArray, first: ArrayLike, second: ArrayLike) -> tuple[Array, Array]:
    """Encrypt a pair of 32-bit counters into a pair of random words."""
    key0, key1 = jax.random.key_data(key)
    schedule = (key0, key1, key0 ^ key1 ^ jnp.uint32(_KEY_PARITY))
    left, right = jnp.uint32(first) + key0, jnp.uint32(second) + key1
    for group in range(5):
        for rotation in _ROTATIONS[group % 2]:
            left = left + right
            right = ((right << rotation) | (right >> (32 - rotation))) ^ left
        left = left + schedule[(group + 1) % 3]
        right = right + (schedule[(group + 2) % 3] + jnp.uint32(group + 1))
    return left, right


def bits(
    key: PRNGKeyArray, index: ArrayLike, shape: tuple[int, ...] = (), *, stream: int = 0
) -> UInt32[Array, "..."]:
    """Return the random words of draw `index`. Streams 0 to 15 of one key are independent."""
    return _join(*_word_pairs(key, index, shape, stream), shape)


def to_key(words: UInt32[Array, "2"]) -> PRNGKeyArray:
    """Make a key of two random words, whatever JAX's default generator."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def to_unit(words: UInt32[Array, "..."]) -> Float32[Array, "..."]:
    """Map random words to the open interval (0, 1), exactly and symmetrically about 1/2."""
    return ((words >> 8) | 1).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def uniform(
    key: PRNGKeyArray, index: ArrayLike, shape: tuple[int, ...] = (), *, stream: int = 0
) -> Float32[Array, "..."]:
    """Return uniform numbers in (0, 1)."""
    if math.prod(shape) < _MANY or not on_cpu():
        return to_unit(bits(key, index, shape, stream=stream))
    # The same numbers. XLA's CPU loops have one output each, so two real halves would encrypt
    # every counter twice.
    pairs = once(lambda: jax.lax.complex(*map(to_unit, _word_pairs(key, index, shape, stream))))
    return _join(pairs.real, pairs.imag, shape)


def normal(
    key: PRNGKeyArray, index: ArrayLike, shape: tuple[int, ...] = (), *, stream: int = 0
) -> Float32[Array, "..."]:
    """Return standard normal numbers."""
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform(key, index, shape, stream=stream) - 1)


def integer(key: PRNGKeyArray, index: ArrayLike, limit: ArrayLike, *, stream: int = 0) -> Array:
    """Return one integer below `limit`, uniform to within `limit / 2**32`."""
    return (bits(key, index, stream=stream) % jnp.uint32(limit)).astype(jnp.int32)


def accumulate(weights: Array) -> Array:
    """Sum along the last axis. A parallel sum's rounding must give no width to a zero."""
    sums = jnp.where(weights == 0, 0, jnp.cumsum(weights, axis=-1))
    return jax.lax.cummax(sums, axis=sums.ndim - 1)


def categorical(word: UInt32[Array, ""], cumulative: Array) -> Int32[Array, ""]:
    """Sample an index from cumulative weights. An index of zero weight is never returned."""
    return jnp.sum(cumulative < to_unit(word) * cumulative[-1], dtype=jnp.int32)


def _word_pairs(
    key: PRNGKeyArray, index: ArrayLike, shape: tuple[int, ...], stream: int
) -> tuple[Array, Array]:
    lanes = jnp.arange((math.prod(shape) + 1) // 2, dtype=jnp.uint32)
    return threefry(key, index, lanes + jnp.uint32(stream << 28))


def _join(first: Array, second: Array, shape: tuple[int, ...]) -> Array:
    joined = jnp.concatenate([first, second]) if math.prod(shape) > 1 else first
    return joined[: math.prod(shape)].reshape(shape)

"""G-optimal design: the weights over some arms that make their largest variance smallest."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from fedjax_bandits._jax import control
from fedjax_bandits._jax.linalg import einsum

ITERATIONS = 200


def design_gram(
    features: Float[Array, "*sets arms dim"], weights: Float[Array, "*sets arms"]
) -> Float[Array, "dim dim"]:
    """Return the sum of w x x' over all arms of all sets."""
    weighted = (weights[..., None] * features).reshape(-1, features.shape[-1])
    return einsum("ki,kj->ij", weighted, features.reshape(weighted.shape))


def g_optimal_design(
    features: Float[Array, "*sets arms dim"],
    available: Bool[Array, "*sets arms"] | None = None,
    *,
    iterations: ArrayLike = ITERATIONS,
    tolerance: ArrayLike = 1e-5,
) -> Float[Array, "*sets arms"]:
    """Return the weights w on the available arms that minimise max x' V^-1 x, V = sum w x x'.

    By the Kiefer-Wolfowitz theorem, the minimum is the rank of those arms; V is inverted on
    their span. From equal weights, each iteration multiplies w by x' V^-1 x and rescales, until
    the largest variance is within a relative `tolerance` of the rank. Arms that are all zero
    keep equal weights. A direction counts as absent if the arms' spread along it is under 3e-5
    of their largest entry, or 1e-3 in float32. Leading axes of sets are faster than `vmap`.

    >>> arms = jnp.array([[1.0, 0.0], [0.0, 1.0], [0.3, 0.4]])
    >>> [round(weight, 3) for weight in g_optimal_design(arms).tolist()]
    [0.5, 0.5, 0.0]
    """
    chex.assert_shape(features, (..., None, None))
    available = jnp.ones(features.shape[:-1], bool) if available is None else available
    chex.assert_shape(available, features.shape[:-1])
    # With the sets on the last axis, a CPU works on several at once.
    available = available.T
    rows = jnp.where(available, features.T, 0)
    rows = rows / jnp.maximum(jnp.max(jnp.abs(rows), axis=(0, 1)), jnp.finfo(rows.dtype).tiny)

    def improve(carry: tuple) -> tuple:
        rows, weights, iteration, done = carry
        rows = _whiten(rows, weights)
        variances = jnp.sum(rows**2, axis=0)
        rank = jnp.sum(weights * variances, axis=0)
        done |= jnp.max(variances, axis=0) <= (1 + tolerance) * rank
        return rows, jnp.where(done, weights, weights * variances / rank), iteration + 1, done

    uniform = available / jnp.sum(available, axis=0, dtype=rows.dtype)
    start = (rows, uniform, jnp.int32(0), jnp.zeros(available.shape[1:], bool))
    return control.while_loop(lambda c: (c[2] < iterations) & ~c[3].all(), improve, start)[1].T


def _whiten(rows: Float[Array, "dim arms *sets"], weights: Float[Array, "arms *sets"]) -> Array:
    """Make the rows orthonormal under `weights`, and zero those that the others span.

    Gram-Schmidt needs no ridge, never squares the condition number, and it beats a LAPACK call for
    each small matrix.
    """
    negligible = max(1e-9, 10 * float(jnp.finfo(rows.dtype).eps))
    indices = jnp.arange(len(rows), dtype=jnp.int32)

    def project_out(rows: Array, index: Array) -> tuple[Array, Array]:
        row = jax.lax.dynamic_index_in_dim(rows, index, keepdims=False)
        overlaps = jnp.sum(rows * (weights * row), axis=1)
        squared_norm = jax.lax.dynamic_index_in_dim(overlaps, index, keepdims=False)
        scale = jnp.where(squared_norm > negligible, jax.lax.rsqrt(squared_norm), 0)
        return rows - (overlaps * scale**2)[:, None] * row, row * scale

    return control.scan(project_out, rows, indices)[1]

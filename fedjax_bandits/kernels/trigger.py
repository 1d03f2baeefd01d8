"""Determinant triggers. No determinant is formed, and no two log-determinants are subtracted."""

import chex
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from fedjax_bandits._jax.linalg import cholesky_solve, matmul

TIE_MARGIN = 1e-5
UNKNOWN_GAIN = 1e30  # a bound that always leads to the exact test


def determinant_gain(
    factor: Float[Array, "dim dim"], gram: Float[Array, "dim dim"]
) -> Float[Array, ""]:
    """Return ln det(V + gram) - ln det V, accurate even when tiny, given W with W W' = V^-1.

    >>> round(float(jnp.exp(determinant_gain(jnp.eye(2), jnp.diag(jnp.array([1.0, 2.0]))))), 4)
    6.0
    """
    return grown_factor(factor, gram, factor[:0])[1]


def grown_factor(factor: Array, gram: Array, rows: Array) -> tuple[Array, Array]:
    """Return some `rows` of W as they are once V has grown by `gram`, and the gain."""
    chex.assert_rank([factor, gram], 2)
    whitened = matmul(factor.T, matmul(gram, factor))
    identity = jnp.eye(len(factor), dtype=whitened.dtype)
    lower, solved = cholesky_solve(identity + whitened, rows.T)
    # Each pivot less 1, without the cancellation of forming the pivot first.
    excess = jnp.diagonal(whitened) - jnp.sum(jnp.tril(lower, -1) ** 2, axis=1)
    return solved.T, jnp.sum(jnp.log1p(excess))


def trigger_fires(gain: ArrayLike, threshold: ArrayLike) -> Bool[Array, "..."]:
    """Return whether `gain` passes `threshold`. A tie, to a relative 1e-5, does not fire."""
    return jnp.greater(gain, threshold * (1 + TIE_MARGIN))

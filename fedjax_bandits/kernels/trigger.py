"""Determinant triggers. No determinant is formed, and no two log-determinants are subtracted."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from fedjax_bandits.kernels.linalg import matmul

TIE_MARGIN = 1e-5


def determinant_gain(
    factor: Float[Array, "dim dim"], gram: Float[Array, "dim dim"]
) -> Float[Array, ""]:
    """Return ln det(V + gram) - ln det V, accurate even when tiny, given W with W W' = V^-1.

    >>> round(float(jnp.exp(determinant_gain(jnp.eye(2), jnp.diag(jnp.array([1.0, 2.0]))))), 4)
    6.0
    """
    return whitened_growth(factor, gram)[1]


def whitened_growth(factor: Array, gram: Array) -> tuple[Array, Array]:
    """Return the Cholesky factor of I + W' gram W, and that matrix's log-determinant."""
    chex.assert_rank([factor, gram], 2)
    whitened = matmul(factor.T, matmul(gram, factor))
    identity = jnp.eye(len(factor), dtype=whitened.dtype)
    lower = jax.lax.linalg.cholesky(identity + whitened, symmetrize_input=False)
    # Each pivot less 1, without the cancellation of forming the pivot first.
    excess = jnp.diagonal(whitened) - jnp.sum(jnp.tril(lower, -1) ** 2, axis=1)
    return lower, jnp.sum(jnp.log1p(excess))


def trigger_fires(gain: ArrayLike, threshold: ArrayLike) -> Bool[Array, "..."]:
    """Return whether `gain` passes `threshold`. A tie, to a relative 1e-5, does not fire."""
    return jnp.greater(gain, threshold * (1 + TIE_MARGIN))

"""A design on few arms whose largest variance is at most twice the least possible."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fedjax_bandits._jax import control
from fedjax_bandits._jax.linalg import inner
from fedjax_bandits.kernels.confidence import squared_widths
from fedjax_bandits.kernels.least_squares import NEGLIGIBLE, fit_rows

_STEPS_PER_DIMENSION = 10


def sparse_design(
    features: Float[Array, "arms dim"], available: Bool[Array, " arms"]
) -> Float[Array, " arms"]:
    """Return weights w with max x' V^+ x <= 2 rank over the available arms, V = sum w x x'.

    Frank-Wolfe steps from a spanning set each add at most one arm to the support.
    """
    features = jnp.where(available[:, None], features, 0)
    spanning = _spanning_arms(features)
    # Arms that are all zero span nothing, and any one of them will do.
    spanning = spanning.at[jnp.argmax(available)].max(~spanning.any())
    rank = jnp.sum(spanning, dtype=features.dtype)

    def variances(weights: Array) -> Array:
        return squared_widths(fit_rows(features, weights).factor, features)

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        return (jnp.max(carry[1]) > 2 * rank) & (carry[2] < _STEPS_PER_DIMENSION * len(features.T))

    def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        weights, spread, steps = carry
        share = (jnp.max(spread) / rank - 1) / (jnp.max(spread) - 1)
        weights = ((1 - share) * weights).at[_first_largest(spread)].add(share)
        return weights, variances(weights), steps + 1

    start = (spanning / rank, variances(spanning / rank), jnp.int32(0))
    return control.while_loop(unfinished, improve, start)[0]


def _spanning_arms(features: Array) -> Bool[Array, " arms"]:
    """Pick a basis by Gram-Schmidt, taking the longest residual first."""
    floor = NEGLIGIBLE**2 * jnp.max(inner(features, features))

    def pick(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        residuals, picked = carry
        lengths = inner(residuals, residuals)
        arm = _first_largest(lengths)
        is_new = lengths[arm] > floor
        overlaps = jnp.where(is_new, inner(residuals, residuals[arm]) / lengths[arm], 0)
        return residuals - jnp.outer(overlaps, residuals[arm]), picked.at[arm].max(is_new)

    none = jnp.zeros(len(features), bool)
    return control.fori_loop(0, min(features.shape), pick, (features, none))[1]


def _first_largest(values: Array) -> Array:
    """Break near-ties by position, so that rounding does not choose among arms of unit length."""
    return jnp.argmax(values >= (1 - 1e-5) * jnp.max(values))

"""Confidence widths and the scores built on them."""

import chex
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from fedjax_bandits.kernels.linalg import UNROLLED, inner, matmul
from fedjax_bandits.kernels.ridge import RidgeModel


def squared_widths(
    factor: Float[Array, "dim dim"], features: Float[Array, "*arms dim"]
) -> Float[Array, "*arms"]:
    """Return x' V^-1 x for each x, given a factor W with W W' = V^-1."""
    chex.assert_rank(factor, 2)
    if len(factor) <= UNROLLED:
        return jnp.asarray(sum(inner(features, column) ** 2 for column in factor.T))
    whitened = inner(factor.T, features) if features.ndim == 1 else matmul(features, factor)
    return inner(whitened, whitened)


def optimistic_scores(
    model: RidgeModel, features: Float[Array, "*arms dim"], beta: ArrayLike
) -> Float[Array, "*arms"]:
    """Return the upper confidence bounds x' estimate + beta sqrt(x' V^-1 x).

    >>> from fedjax_bandits.kernels import prior_model
    >>> optimistic_scores(prior_model(2, ridge=4.0), jnp.array([[3.0, 4.0]]), beta=2.0).tolist()
    [5.0]
    """
    return inner(features, model.estimate) + beta * jnp.sqrt(squared_widths(model.factor, features))


def sampled_scores(
    model: RidgeModel,
    features: Float[Array, "*arms dim"],
    beta: ArrayLike,
    noise: Float[Array, " dim"],
) -> Float[Array, "*arms"]:
    """Return Thompson scores x' theta, where standard normal `noise` samples theta.

    theta is normal about the estimate, with covariance beta^2 V^-1.
    """
    return inner(features, model.estimate + beta * inner(model.factor, noise))


def self_normalized_radius(
    log_det: ArrayLike,
    *,
    ridge: ArrayLike,
    noise_std: ArrayLike,
    delta: ArrayLike,
    theta_norm: ArrayLike = 1.0,
) -> Array:
    """Return the radius of Abbasi-Yadkori et al. (2011), given ln det(V / ridge)."""
    return noise_std * jnp.sqrt(log_det - 2 * jnp.log(delta)) + jnp.sqrt(ridge) * theta_norm

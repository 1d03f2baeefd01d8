"""Cautious estimates of a ridge model's relative rounding error.

Both grow with kappa = max_i V_ii (V^-1)_ii, which is large when columns are nearly collinear.
They take stacked models, and return the worst.
"""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from fedjax_bandits.kernels.ridge import RidgeModel

RISK_LIMIT = 0.01


def fit_risk(model: RidgeModel, terms: ArrayLike) -> Float[Array, ""]:
    """Return the risk of a model fitted to a Gram matrix that took `terms` additions."""
    return _epsilon(model) * jnp.max(terms * _collinearity(model))


def update_risk(model: RidgeModel, ridge: ArrayLike) -> Float[Array, ""]:
    """Return the risk from a model's rank-one updates."""
    drift = model.updates * jnp.sqrt(_collinearity(model))
    # The trace bounds the longest feature vector, which cancels against the ridge.
    cancellation = jnp.sqrt(jnp.sum(model.diagonal, axis=-1) / ridge)
    return _epsilon(model) * jnp.max(drift + cancellation)


def _collinearity(model: RidgeModel) -> Array:
    return jnp.max(model.diagonal * jnp.sum(model.factor**2, axis=-1), axis=-1)


def _epsilon(model: RidgeModel) -> float:
    return float(jnp.finfo(model.factor.dtype).eps)

"""Item features from a biased matrix factorisation of ratings."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float32, Int32

_STEPS = 200
_PENALTY = 3.0  # in ratings: an item's bias is shrunk as if by this many average ones


class _Model(NamedTuple):
    user_bias: Float32[Array, " users"]
    item_bias: Float32[Array, " items"]
    user_factors: Float32[Array, "users rank"]
    item_factors: Float32[Array, "items rank"]


def item_features(
    users: np.ndarray,
    items: np.ndarray,
    ratings: np.ndarray,
    *,
    shape: tuple[int, int],
    dim: int,
    seed: int,
) -> np.ndarray:
    """Return (1, bias, factors) for each item, scaled alike so that the longest has length 1.

    The fit minimises, over standardised ratings r,
    sum (r - a_user - b_item - p_user . q_item)^2 + 3 (|a|^2 + |b|^2 + |p|^2 + |q|^2).
    """
    standardized = (ratings - ratings.mean()) / (ratings.std() or 1)
    # In 32 bits on the CPU, to be the same in every process: a GPU sums in no fixed order.
    with jax.default_device(jax.local_devices(backend="cpu")[0]), jax.enable_x64(False):
        model = _fit(users, items, standardized.astype(np.float32), seed, shape, dim - 2)
    features = np.column_stack([np.ones(shape[1]), model.item_bias, model.item_factors])
    features[np.bincount(items, minlength=shape[1]) == 0, 1:] = 0  # nothing is known of these
    return features / np.linalg.norm(features, axis=1).max()


@functools.partial(jax.jit, static_argnames=("shape", "rank"))
def _fit(
    users: Int32[Array, " rows"],
    items: Int32[Array, " rows"],
    ratings: Float32[Array, " rows"],
    seed: int,
    shape: tuple[int, int],
    rank: int,
) -> _Model:
    def loss(model: _Model) -> Array:
        taste = jnp.sum(model.user_factors[users] * model.item_factors[items], axis=1)
        errors = ratings - model.user_bias[users] - model.item_bias[items] - taste
        return jnp.sum(errors**2) + _PENALTY * sum(jnp.sum(part**2) for part in model)

    def step(_: int, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        model, moments = carry
        updates, moments = adam.update(jax.grad(loss)(model), moments)
        return optax.apply_updates(model, updates), moments

    with jax.threefry_partitionable(True):
        key = jax.random.key(seed, impl="threefry2x32")
        factors = 0.1 * jax.random.normal(key, (sum(shape), rank), jnp.float32)
    biases = (jnp.zeros(size, jnp.float32) for size in shape)
    start = _Model(*biases, *jnp.split(factors, [shape[0]]))
    adam = optax.adam(optax.cosine_decay_schedule(0.1, _STEPS))
    return jax.lax.fori_loop(0, _STEPS, step, (start, adam.init(start)))[0]

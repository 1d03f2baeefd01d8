"""Splitting one reward between two linear models, by alternating minimisation."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from fedjax_bandits._jax import control
from fedjax_bandits._jax.linalg import inner

_MOST_ALTERNATIONS = 100


def bounded_prediction(
    features: Float[Array, " dim"], estimate: Float[Array, " dim"], slope: Float[Array, " dim"]
) -> Callable[[Array], Array]:
    """Return y -> x' theta, with theta = estimate + y slope projected onto the unit ball."""
    at_zero, rate = inner(features, estimate), inner(features, slope)

    def predict(target: Array) -> Array:
        theta = estimate + target * slope
        return (at_zero + target * rate) / jnp.sqrt(jnp.maximum(1, inner(theta, theta)))

    return predict


def split_reward(
    reward: Float[Array, ""],
    first_guess: Float[Array, ""],
    predict_first: Callable[[Array], Array],
    predict_second: Callable[[Array], Array],
) -> tuple[Array, Array]:
    """Return targets for two models, each the reward less what the other then predicts.

    They alternate 100 times, or until only rounding still moves them. With n pulls behind each
    model an alternation shrinks the change about n^2-fold, so a few are enough.
    """
    tolerance = 2 * jnp.finfo(reward.dtype).eps

    def alternate(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        previous, _, count, _ = carry
        second = reward - predict_first(previous)
        first = reward - predict_second(second)
        moving = jnp.abs(first - previous) > tolerance * (jnp.abs(first) + jnp.abs(second))
        return first, second, count + 1, moving & (count + 1 < _MOST_ALTERNATIONS)

    start: tuple[Array, ...] = (first_guess, reward, jnp.int32(0), jnp.bool_(True))
    first, second, _, _ = control.while_loop(lambda carry: carry[3], alternate, start)
    return first, second

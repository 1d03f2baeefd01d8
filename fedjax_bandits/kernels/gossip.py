"""Averaging over a graph, by talking to neighbours only."""

from typing import Any

import chex
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from fedjax_bandits._jax import control
from fedjax_bandits._jax.linalg import matmul


def mixing_matrix(adjacency: Shaped[Array, "agents agents"]) -> Float[Array, "agents agents"]:
    """Return the max-degree weights P = I - Laplacian / (largest degree + 1).

    `adjacency` is symmetric, with zeros on its diagonal. Rows and columns of P sum to 1.

    >>> mixing_matrix(jnp.array([[0, 1], [1, 0]])).tolist()
    [[0.5, 0.5], [0.5, 0.5]]
    """
    chex.assert_rank(adjacency, 2)
    degrees = jnp.sum(adjacency, axis=1)
    weights = adjacency / (jnp.max(degrees) + 1)
    return weights + jnp.diag(1 - jnp.sum(weights, axis=1))


def second_eigenvalue(mixing: Float[Array, "agents agents"]) -> Float[Array, ""]:
    """Return |lambda_2| of a symmetric mixing matrix. The nearer to 1, the slower the gossip."""
    chex.assert_rank(mixing, 2)
    return jnp.max(jnp.abs(jnp.linalg.eigvalsh(mixing - 1 / len(mixing))))


def chebyshev_gossip(
    values: Float[Array, "agents *dim"],
    mixing: Float[Array, "agents agents"],
    eigenvalue: ArrayLike,
    steps: ArrayLike,
) -> Float[Array, "agents *dim"]:
    """Return each agent's estimate of the mean row of `values`, after some accelerated steps.

    This is recurrence (28) of Amani et al. (2023) with w_0 = 1, written in ratios of the w, which
    cannot overflow and allow an `eigenvalue`, the `second_eigenvalue` of `mixing`, of 0.

    >>> mixing = mixing_matrix(jnp.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]))
    >>> means = chebyshev_gossip(jnp.array([3.0, 0.0, 0.0]), mixing, second_eigenvalue(mixing), 12)
    >>> [round(mean, 3) for mean in means.tolist()]
    [1.0, 1.0, 1.0]
    """
    chex.assert_rank([values, mixing], [{1, 2}, 2])

    def step(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        previous, current, ratio = carry
        mixed = previous + ratio * (matmul(mixing, current) - previous)
        return current, mixed, next_weight(ratio, index, eigenvalue).astype(values.dtype)

    return control.fori_loop(0, steps, step, (values, values, jnp.ones((), values.dtype)))[1]


def next_weight(weight: Any, step: Any, eigenvalue: Any) -> Any:
    """Return the weight of the mixed values in the step after `step`. That of step 0 is 1."""
    return 1 / (1 - eigenvalue**2 * (weight + (step == 0)) / 4)

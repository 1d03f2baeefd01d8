"""The distribution of decision sets, as the agents know it: exactly, wrongly or from a sample."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from fedjax_bandits._jax import control, random
from fedjax_bandits.interfaces import DecisionPool, Problem, set_shares
from fedjax_bandits.kernels.design import design_gram

_CHUNK = 256  # sets sampled at once, so that memory does not grow with the sample


def as_believed(problem: Problem, believed: Any) -> Problem:
    """Return the problem with `believed`, if it is given, for the chances of its pool's sets."""
    if believed is None or problem.pool is None:
        return problem
    pool = dataclasses.replace(problem.pool, probabilities=jnp.atleast_2d(believed))
    return dataclasses.replace(problem, pool=pool)


def shares_of(pool: DecisionPool, key: PRNGKeyArray, samples: int | None) -> Float[Array, " sets"]:
    """Return the agents' mean distribution over the sets: exactly, or in `samples` draws."""
    if samples is None:
        return set_shares(pool)
    return draw_counts(pool, key, samples).astype(float) / samples


def sampled_gram(
    problem: Problem, key: PRNGKeyArray, samples: int | None, policy: Callable[[Array], Array]
) -> Float[Array, "dim dim"]:
    """Return the mean of x x' over `samples` draws. `policy` maps stacked sets to probabilities."""
    assert samples is not None

    def add_chunk(total: Array, start: Array) -> tuple[Array, None]:
        sets = draw_sets(problem, jax.random.fold_in(key, start), _CHUNK)
        wanted = start + jnp.arange(_CHUNK) < samples
        return total + design_gram(sets, wanted[:, None] * policy(sets)), None

    starts = jnp.arange(0, samples, _CHUNK, dtype=jnp.int32)
    return control.scan(add_chunk, jnp.zeros((problem.dim,) * 2), starts)[0] / samples


def draw_counts(pool: DecisionPool, key: PRNGKeyArray, size: ArrayLike) -> Array:
    """Count each set among `size` draws from the agents' mean distribution."""
    cumulative = random.accumulate(set_shares(pool).astype(jnp.float32))

    def add_chunk(chunk: Array, counts: Array) -> Array:
        sets = jax.vmap(random.categorical, (0, None))(
            random.bits(key, chunk, (_CHUNK,)), cumulative
        )
        wanted = chunk * _CHUNK + jnp.arange(_CHUNK, dtype=jnp.int32) < size
        return counts.at[sets].add(wanted.astype(jnp.int32))

    chunks = -(-jnp.int32(size) // _CHUNK)
    return control.fori_loop(jnp.int32(0), chunks, add_chunk, jnp.zeros_like(cumulative, jnp.int32))


def draw_sets(problem: Problem, key: PRNGKeyArray, size: int) -> Array:
    assert problem.sample_set is not None
    with jax.threefry_partitionable(True):  # the same draws, whatever the caller has set
        keys = jax.random.split(key, size)
    return jax.vmap(problem.sample_set)(keys).astype(float)

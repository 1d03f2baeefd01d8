"""A branch that stays a branch under `vmap`.

`vmap` turns `lax.cond` into "run both sides for everyone", so a rare factorisation would be
paid in every round. Here a batch loops over just the runs that are due, and writes only their
rows. No Python function here may close over traced values: pass those as `context`.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from fedjax_bandits.kernels import control
from fedjax_bandits.kernels.linalg import on_cpu
from fedjax_bandits.kernels.stacks import put, stack, take

State = TypeVar("State")
Rows = TypeVar("Rows")


def when(due: ArrayLike, step: Callable[..., State], state: State, *context: Any) -> State:
    """Return `step(state, *context)` if `due`, else `state`; under `vmap`, only due runs pay.

    `step` must take every traced value as an argument. Reverse-mode gradients are not supported.

    >>> halve = lambda n: when(n % 2 == 0, lambda n: n // 2, n)
    >>> jax.vmap(halve)(jnp.array([3, 8, 5])).tolist()
    [3, 4, 5]
    """
    return when_row(due, lambda _, *args: ((), step(*args)), (), 0, state, *context)[1]


def when_row(
    due: ArrayLike,
    step: Callable[..., tuple[Rows, State]],
    rows: Rows,
    row: ArrayLike,
    state: State,
    *context: Any,
) -> tuple[Rows, State]:
    """As `when`, but `step(rows[row], state, *context)` also renews one row of a large stack."""
    leaves, structure = jax.tree.flatten(context)

    @jax.jit  # traced once, though each level of `vmap` asks again
    def flat_step(rows: Rows, state: State, leaves: list[Any]) -> tuple[Rows, State]:
        return step(rows, state, *jax.tree.unflatten(structure, leaves))

    return _branch(flat_step, ())(jnp.asarray(due, bool), jnp.int32(row), rows, state, leaves)


def each_where(mask: Array, step: Callable[..., State], states: State, *contexts: Any) -> State:
    """Apply `step` to the entries of stacked `states` and `contexts` that `mask` selects."""
    if len(mask) == 1:
        return control.cond(mask[0], jax.vmap(step), lambda states, *_: states, states, *contexts)
    return jax.vmap(lambda due, *args: when(due, step, *args))(mask, states, *contexts)


def _branch(step: Callable[..., Any], levels: tuple[list[bool], ...]) -> Callable[..., Any]:
    """Build the branch under some levels of `vmap`; each lists the context leaves it maps."""

    @jax.custom_batching.custom_vmap
    def branch(due: Array, row: Array, rows: Any, state: Any, context: list[Any]) -> Any:
        def run_step(runs: tuple[Array, ...], rows: Any, state: Any) -> Any:
            def own(index: int, leaf: Any) -> Any:
                axes = tuple(run for run, level in zip(runs, levels, strict=True) if level[index])
                return take(leaf, axes)

            owned = [own(index, leaf) for index, leaf in enumerate(context)]
            return step(take(rows, (*runs, take(row, runs))), take(state, runs), owned)

        def serve(carry: tuple[Array, Any, Any]) -> tuple[Array, Any, Any]:
            pending, rows, state = carry
            runs = _next_runs(pending)
            served = jax.vmap(run_step, (0, None, None)) if runs and runs[0].ndim else run_step
            new_row, new_state = served(runs, rows, state)
            rows = put(rows, (*runs, take(row, runs)), new_row)
            return put(pending, runs, jnp.bool_(False)), rows, put(state, runs, new_state)

        return control.while_loop(lambda carry: carry[0].any(), serve, (due, rows, state))[1:]

    @branch.def_vmap
    def mapped(size: int, batched: list[Any], *operands: Any) -> Any:
        full = jax.tree.map(
            lambda is_batched, leaf: leaf if is_batched else stack(leaf, size),
            tuple(batched[:-1]),
            operands[:-1],
        )
        result = _branch(step, (batched[-1], *levels))(*full, operands[-1])
        return result, jax.tree.map(lambda _: True, result)

    return branch


def _next_runs(pending: Array) -> tuple[Array, ...]:
    """Index the runs to serve next: one on a CPU, a group where launches are what cost."""
    flat = pending.ravel()
    first = jax.lax.argmax(flat, 0, jnp.int32)
    if pending.ndim and not on_cpu():
        group = min(flat.size, max(128, math.ceil(flat.size / 16)))
        # Spare places repeat the first run, and so write the same values again.
        is_due, found = jax.lax.top_k(flat.astype(jnp.int32), group)
        first = jnp.where(is_due > 0, found, first)
    strides = [math.prod(pending.shape[axis + 1 :]) for axis in range(pending.ndim)]
    return tuple(
        jax.lax.rem(jax.lax.div(first, jnp.int32(stride)), jnp.int32(size))
        for stride, size in zip(strides, pending.shape, strict=True)
    )

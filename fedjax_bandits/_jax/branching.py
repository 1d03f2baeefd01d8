"""A branch that stays a branch under `vmap`.

`vmap` turns `lax.cond` into a select that runs both sides, so a rare factorisation would be
computed in every round. Here a batch loops over only the runs that are due, and writes only their
rows. The functions passed in must not close over traced values; pass those as `context`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from fedjax_bandits._jax import control
from fedjax_bandits._jax.linalg import on_cpu
from fedjax_bandits._jax.masking import is_masking, select
from fedjax_bandits._jax.retracing import in_this_edition
from fedjax_bandits._jax.stacks import put, put_inside, stack, take

State = TypeVar("State")
Rows = TypeVar("Rows")


def when(due: ArrayLike, step: Callable[..., State], state: State, *context: Any) -> State:
    """Return `step(state, *context)` if `due`, and otherwise `state`.

    Under `vmap`, `step` runs only for the entries that are due. It must take every traced value as
    an argument. Only forward-mode derivatives are supported.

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
    """Like `when`, but `step(rows[row], state, *context)` also updates one row of a large stack."""
    if control.is_eager() and not isinstance(due, jax.core.Tracer):
        own, state = step(take(rows, row), state, *context) if due else (take(rows, row), state)
        return put(rows, row, own), state
    if is_masking():
        before = take(rows, row), state
        own, state = select(due, step(*before, *context), before)
        return put(rows, row, own), state
    leaves, structure = jax.tree.flatten(context)

    @in_this_edition
    @jax.jit  # so that it is traced once, and not again for each level of `vmap`
    def flat_step(rows: Rows, state: State, leaves: list[Any]) -> tuple[Rows, State]:
        return step(rows, state, *jax.tree.unflatten(structure, leaves))

    branch = jax.custom_jvp(lambda *operands: _branch(flat_step, ())(*operands))
    branch.defjvp(lambda at, tangents: (branch(*at), _tangents_of(flat_step, at, tangents)))
    return branch(jnp.asarray(due, bool), jnp.int32(row), rows, state, leaves)


def _tangents_of(step: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """Compute the tangents by running the branch again, with a tangent paired to each float.

    JAX's own rule would give the values the tangents' batch axis, which `jacfwd` refuses.
    """

    def paired(values: Any, slopes: Any) -> Any:
        slopes = zip(jax.tree.leaves(values), jax.tree.leaves(slopes), strict=True)
        return values, [slope for value, slope in slopes if _is_float(value)]

    def unpaired(values: Any, slopes: list[Array]) -> Any:
        def tangent(value: Any) -> Any:
            return next(given) if _is_float(value) else np.zeros(np.shape(value), jax.dtypes.float0)

        given = iter(slopes)
        return jax.tree.map(tangent, values)

    def step_both(*pairs: Any) -> Any:
        results = jax.jvp(step, [pair[0] for pair in pairs], [unpaired(*pair) for pair in pairs])
        return tuple(map(paired, *results))

    (due, row), (rows, state, context) = primals[:2], map(paired, primals[2:], tangents[2:])
    return tuple(unpaired(*pair) for pair in when_row(due, step_both, rows, row, state, context))


def _is_float(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jnp.inexact)


@jax.custom_batching.custom_vmap
def any_run(holds: Array) -> Array:
    """Return `holds`. Under `vmap`, return whether it holds in any run, so all loop together."""
    return holds


@any_run.def_vmap
def _any_of_batch(size: int, batched: list[bool], holds: Array) -> tuple[Array, bool]:
    return any_run(holds.any()), False


@jax.custom_batching.custom_vmap
def while_others_run(is_finished: Array) -> Array:
    """Return `is_finished` under `vmap`, and else False.

    A loop that `any_run` keeps going must mask its finished runs. A lone run has left the loop by
    then, so its mask is a constant, which XLA removes.
    """
    return jnp.zeros_like(is_finished)


@while_others_run.def_vmap
def _finished_in_batch(size: int, batched: list[bool], is_finished: Array) -> tuple[Array, bool]:
    return is_finished, True


def until_all_finish(
    unfinished: Callable[[State], Array], step: Callable[[State], State], start: State, steps: int
) -> State:
    """Repeat `step` while any run is unfinished, and test that only after each so many `steps`.

    `step` must leave a finished run as it is.
    """

    def repeat(carry: State) -> State:
        return control.scan(lambda carry, _: (step(carry), None), carry, length=steps)[0]

    body = step if steps == 1 else repeat
    return control.while_loop(lambda carry: any_run(unfinished(carry)), body, start)


def each_where(mask: Array, step: Callable[..., State], states: State, *contexts: Any) -> State:
    """Apply `step` to the entries of stacked `states` and `contexts` that `mask` selects."""
    if len(mask) == 1 and not is_masking():
        only = take((states, *contexts), 0)
        return stack(control.cond(mask[0], step, lambda state, *_: state, *only), 1)
    return jax.vmap(lambda due, *args: when(due, step, *args))(mask, states, *contexts)


def _branch(step: Callable[..., Any], levels: tuple[list[bool], ...]) -> Callable[..., Any]:
    """Build the branch for nested `vmap`s. Each level marks the context leaves that it maps."""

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
            if on_cpu() or not levels:
                runs = _unravel(jax.lax.argmax(pending.ravel(), 0, jnp.int32), pending.shape)
                served, write = run_step(runs, rows, state), put
            else:
                # Unused slots of the group have out-of-range indices, so their writes are dropped.
                runs = _unravel(_next_group(pending.ravel()), pending.shape)
                inside = tuple(map(jnp.minimum, runs, (size - 1 for size in pending.shape)))
                served, write = jax.vmap(run_step, (0, None, None))(inside, rows, state), put_inside
            rows = write(rows, (*runs, row.at[runs].get(mode="clip")), served[0])
            return write(pending, runs, jnp.bool_(False)), rows, write(state, runs, served[1])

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


def _next_group(pending: Array) -> Array:
    """Return the indices of the first due runs. An accelerator runs them in one kernel launch."""
    group = min(len(pending), max(128, len(pending) // 32))
    counts = jnp.cumsum(pending, dtype=jnp.int32)
    return jnp.sum(counts <= jnp.arange(group, dtype=jnp.int32)[:, None], axis=1, dtype=jnp.int32)


def _unravel(flat: Array, shape: tuple[int, ...]) -> tuple[Array, ...]:
    """Like `jnp.unravel_index`, but an out-of-range index stays out of range on the first axis."""
    if len(shape) < 2:
        return (flat,) * len(shape)
    outer, inner = jnp.divmod(flat, shape[-1])
    return (*_unravel(outer, shape[:-1]), inner)

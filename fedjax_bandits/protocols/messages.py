"""Messages, and what they cost.

A message is any pytree. Its floats are its scalars, at 32 bits each. Its integers and flags are
headers, such as a count of pulls: they cost nothing, and no link alters them. The wrappers below
may stand anywhere in it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from fedjax_bandits._jax.stacks import take
from fedjax_bandits.protocols.traffic import BITS


class Sparse(NamedTuple):
    """Stacked rows, of which only the `carried` ones are sent. Read no others."""

    rows: Any
    carried: Bool[Array, " rows"]


class Coded(NamedTuple):
    """Content that its sender has rounded to `bits` a scalar."""

    content: Any
    bits: Int[ArrayLike, ""]


class Each(NamedTuple):
    """A part of an answer with a row for each agent. An agent gets its own row, unwrapped."""

    rows: Any


class Shortcut(NamedTuple):
    """What the receiver could work out for itself, handed over to spare the simulator the work.

    It costs nothing, and is dropped unless the links are perfect.
    """

    value: Any

    def or_else(self, work_out: Callable[[], Any]) -> Any:
        return work_out() if self.value is None else self.value


def size_of(message: Any, triangular: bool = False) -> tuple[ArrayLike, ArrayLike]:
    """Return the scalars in a message, and their mean width in bits.

    With `triangular`, a matrix named `gram` counts only its upper triangle.
    """
    coded = [part for _, part in _parts(message, Coded, Shortcut) if isinstance(part, Coded)]
    scalars = _scalars_in(message, triangular)
    if not coded:
        return scalars, BITS
    saved = sum(jnp.asarray(BITS - x.bits, float) * _scalars_in(x, triangular) for x in coded)
    return scalars, BITS - saved / jnp.maximum(scalars, 1)


def is_named(name: str, path: Any) -> bool:
    return jax.tree_util.keystr(path[-1:], simple=True) == name


def addressed_to(agent: Array, answer: Any) -> Any:
    return _each_part(Each, lambda part: take(part.rows, agent), answer)


def without_shortcuts(message: Any) -> Any:
    return _each_part(Shortcut, lambda _: Shortcut(None), message)


def only_carried(message: Any) -> Any:
    """Clear the scalars that are not sent."""

    def cleared(part: Sparse) -> Sparse:
        scalars = only_where(part.carried, scalars_of(part.rows))
        return part._replace(rows=with_scalars(part.rows, scalars))

    return _each_part(Sparse, cleared, message)


def only_where(mask: Array, rows: Any) -> Any:
    """Clear the rows of a stacked pytree that `mask` leaves out."""

    def cleared(leaf: Array) -> Array:
        kept = jnp.expand_dims(mask, tuple(range(mask.ndim, leaf.ndim)))
        return jnp.where(kept, leaf, jnp.zeros((), leaf.dtype))

    return jax.tree.map(cleared, rows)


def scalars_of(message: Any) -> Any:
    """Return the message with None in place of its headers."""
    return jax.tree.map(lambda leaf: leaf if _is_scalars(leaf) else None, message)


def with_scalars(message: Any, scalars: Any) -> Any:
    """Put the headers of `message` back around what `scalars_of` returned."""

    def chosen(old: Any, new: Any) -> Any:
        return old if new is None else jnp.asarray(new, old.dtype)

    return jax.tree.map(chosen, message, scalars)


def _scalars_in(message: Any, triangular: bool) -> Any:
    total: Any = 0
    for path, part in _parts(message, Sparse, Shortcut):
        if isinstance(part, Sparse):
            each = _scalars_in(part.rows, triangular) // len(part.carried)
            total += each * jnp.sum(part.carried, dtype=jnp.int32)
        elif not isinstance(part, Shortcut) and _is_scalars(part):
            size = int(np.prod(shape := np.shape(part)))
            is_halved = triangular and len(shape) > 1 and is_named("gram", path)
            total += size // shape[-1] * (shape[-1] + 1) // 2 if is_halved else size
    return total


def _is_scalars(leaf: Any) -> bool:
    return jnp.issubdtype(getattr(leaf, "dtype", type(leaf)), jnp.floating)


def _parts(message: Any, *kinds: type) -> list[Any]:
    return jax.tree.leaves_with_path(message, is_leaf=lambda part: isinstance(part, kinds))


def _each_part(kind: type, change: Callable[[Any], Any], message: Any) -> Any:
    def changed(part: Any) -> Any:
        return change(part) if isinstance(part, kind) else part

    return jax.tree.map(changed, message, is_leaf=lambda part: isinstance(part, kind))

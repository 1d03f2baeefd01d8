"""Counts of what was sent."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

DIRECTIONS = ("up", "down", "peer")


class Traffic(NamedTuple):
    """What one exchange sent, in the order up, down, peer."""

    messages: Int[Array, "3"]
    scalars: Int[Array, "3"]
    bits_per_scalar: Float[Array, "3"]  # the mean

    @classmethod
    def of(
        cls,
        *,
        up: tuple[ArrayLike, ...] = (0, 0),
        down: tuple[ArrayLike, ...] = (0, 0),
        peer: tuple[ArrayLike, ...] = (0, 0),
    ) -> "Traffic":
        """Take (messages, scalars in all of them) by direction.

        A third entry gives the mean bits in a scalar, in place of 32. An exchange's bits are
        rounded to a whole number, so 10 scalars of 4 bits and one of 32 are `(1, 11, 72 / 11)`.
        """
        *counts, widths = zip(*((*sent, 32)[:3] for sent in (up, down, peer)), strict=True)
        messages, scalars = (jnp.array([whole(n) for n in column]) for column in counts)
        return cls(messages, scalars, jnp.array(widths, float))


def whole(count: Any) -> Any:
    """Round a count to the nearest 32-bit integer."""
    if isinstance(count, int):
        return np.int32(count)
    is_float = jnp.issubdtype(jnp.result_type(count), jnp.floating)
    return jnp.int32(jnp.round(count) if is_float else count)

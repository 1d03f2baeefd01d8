"""Counts of what was sent."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

DIRECTIONS = ("up", "down", "peer")
BITS = 32  # in a scalar, unless it is rounded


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
        *counts, widths = zip(*((*sent, BITS)[:3] for sent in (up, down, peer)), strict=True)
        messages, scalars = (jnp.array([whole(n) for n in column]) for column in counts)
        return cls(messages, scalars, jnp.array(widths, float))


def with_sent(
    traffic: Traffic, direction: str, messages: ArrayLike, scalars: ArrayLike, bits: ArrayLike
) -> Traffic:
    """Add messages that hold `scalars` in all, of `bits` each."""
    way = np.arange(len(DIRECTIONS)) == DIRECTIONS.index(direction)
    counts = way * whole(messages), way * whole(scalars)
    if isinstance(bits, int) and bits == BITS:  # then so are all others that go this way
        return Traffic(traffic.messages + counts[0], traffic.scalars + counts[1], traffic[2])
    return added(traffic, Traffic(*counts, bits))  # type: ignore[arg-type]


def added(traffic: Traffic, more: Traffic) -> Traffic:
    messages, scalars, widths = traffic
    total = scalars + whole(more.scalars)
    share = jnp.asarray(more.scalars, float) / jnp.maximum(total, 1)
    widths += share * (more.bits_per_scalar - widths)
    return Traffic(messages + whole(more.messages), total, widths)


def sent_by_one(agents: int, sender: Array, traffic: Traffic) -> Int[Array, " agents"]:
    return (jnp.arange(agents) == sender) * (traffic.messages[0] + traffic.messages[2])


def sent_by_all(agents: int, traffic: Traffic) -> Int[Array, " agents"]:
    return jnp.full(agents, traffic.messages[0] // agents)


def whole(count: Any) -> Any:
    """Round a count to the nearest 32-bit integer."""
    if isinstance(count, int):
        return np.int32(count)
    is_float = jnp.issubdtype(jnp.result_type(count), jnp.floating)
    return jnp.int32(jnp.round(count) if is_float else count)

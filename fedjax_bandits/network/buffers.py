"""Messages in flight, in arrays of a fixed size."""

import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from fedjax_bandits._jax.stacks import put, stack, take
from fedjax_bandits.interfaces.messages import only_where

FREE = np.int32(2**31 - 1)  # the round at which an empty place is due


class Buffer(NamedTuple):
    """The last place is never used. What is not to be kept is written there, to spare a branch."""

    messages: Any
    agents: Int[Array, " places"]
    due: Int[Array, " places"]
    numbers: Int[Array, " places"]  # in the order of sending
    posted: Int[Array, ""]
    soonest: Int[Array, ""]
    overflowed: Bool[Array, ""]


# The axes for `vmap` over one buffer for each edge of a graph. The places stay first.
BY_EDGE = Buffer(1, 1, 1, 1, 0, 0, 0)  # type: ignore[arg-type]


def empty_buffer(message: Any, size: int) -> Buffer:
    """Make room for messages with the shapes and dtypes of this one."""
    blank, none = jax.tree.map(jnp.zeros_like, message), jnp.int32(0)
    return Buffer(*stack((blank, none, FREE, none), size + 1), none, FREE, jnp.bool_(False))  # type: ignore[arg-type]


def with_more_places(path: str, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Give a checkpoint's leaf, which has a row for each run, the `shape` of a larger buffer.

    Any other leaf is returned as it is.
    """
    found = re.fullmatch(r"state(?:\.algorithm)*\.network\.in_flight\.\w+\.(.+)", path)
    if not found or not shape or rows.ndim < 2 or rows.shape[1] >= shape[0]:
        return rows
    free = np.zeros((len(rows), shape[0] - rows.shape[1], *rows.shape[2:]), rows.dtype)
    return np.concatenate([rows, free + FREE if found[1] == "due" else free], axis=1)


def post(buffer: Buffer, is_held: Array, message: Any, agent: Array, due: Array) -> Buffer:
    """Keep a message until round `due`, if it `is_held`."""
    spare = len(buffer.due) - 1
    place = jax.lax.argmax(buffer.due[:spare], 0, jnp.int32)
    fits = take(buffer.due, place) == FREE
    place, due = jnp.where(is_held & fits, place, spare), jnp.where(is_held & fits, due, FREE)
    return Buffer(
        *put(buffer[:4], place, (message, agent, due, buffer.posted)),
        posted=buffer.posted + is_held,
        soonest=jnp.minimum(buffer.soonest, due),
        overflowed=buffer.overflowed | (is_held & ~fits),
    )


def take_oldest(buffer: Buffer, round: Array) -> tuple[Buffer, Any, Array]:
    """Take out the oldest message that is due. Return it with its agent."""
    place = jax.lax.argmin(_numbers_due(buffer, round), 0, jnp.int32)
    return _with_due_rounds(buffer, buffer.due.at[place].set(FREE)), *take(buffer[:2], place)


def take_all(buffer: Buffer, round: Array) -> tuple[Buffer, Any, Array]:
    """Take out all that are due, oldest first. Other rows hold zeros, from agent -1."""
    is_due = buffer.due <= round
    order = jnp.argsort(_numbers_due(buffer, round))
    rows = only_where(is_due, buffer.messages), jnp.where(is_due, buffer.agents, -1)
    return _with_due_rounds(buffer, jnp.where(is_due, FREE, buffer.due)), *take(rows, order)


def _numbers_due(buffer: Buffer, round: Array) -> Array:
    return jnp.where(buffer.due <= round, buffer.numbers, FREE)


def _with_due_rounds(buffer: Buffer, due: Array) -> Buffer:
    return buffer._replace(due=due, soonest=jnp.min(due))

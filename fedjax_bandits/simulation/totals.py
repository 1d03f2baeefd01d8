"""Running totals that neither overflow nor stall in 32 bits."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int32

from fedjax_bandits.interfaces import Traffic

_LOW_BITS = 24

# [high and low part, (messages, scalars, bits), direction]; exact up to 2^55.
Ledger = Int32[Array, "*batch 2 3 3"]


def empty_ledger() -> Ledger:
    return jnp.zeros((2, 3, 3), jnp.int32)


def charge(ledger: Ledger, traffic: Traffic) -> Ledger:
    counts = jnp.stack([traffic.messages, traffic.scalars, traffic.scalars])
    scale = jnp.ones((3, 3), jnp.int32).at[2].set(traffic.bits_per_scalar)
    low = ledger[1] + (counts & (2**_LOW_BITS - 1)) * scale
    high = ledger[0] + (counts >> _LOW_BITS) * scale + (low >> _LOW_BITS)
    return jnp.stack([high, low & (2**_LOW_BITS - 1)])


def read_ledger(ledger: Any, dtype: Any) -> Any:
    """Return `[..., (messages, scalars, bits), direction]` from a JAX or NumPy ledger."""
    ledger = ledger.astype(dtype)
    return ledger[..., 0, :, :] * 2**_LOW_BITS + ledger[..., 1, :, :]


class Total(NamedTuple):
    """A sum, and what rounding dropped from it."""

    value: Float[Array, ""]
    dropped: Float[Array, ""]


def extend(total: Total, partial_sums: Float[Array, " rounds"]) -> tuple[Total, Array]:
    """Add a block, given its own running sums. Return the total, and its value at each round."""
    steps = total.dropped + partial_sums
    values = total.value + steps
    taken = values[-1] - total.value
    dropped = (total.value - (values[-1] - taken)) + (steps[-1] - taken)  # Knuth's two-sum
    return Total(values[-1], dropped), values

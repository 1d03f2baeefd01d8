"""Running totals that neither overflow nor stall in 32 bits."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int32

from fedjax_bandits._jax import control
from fedjax_bandits._jax.linalg import on_cpu
from fedjax_bandits.protocols import Algorithm, Problem, Traffic, whole

_LOW_BITS = 24
_LOW_MASK = 2**_LOW_BITS - 1

# [high and low part, (messages, scalars, bits), direction]; exact up to 2^55.
Ledger = Int32[Array, "*batch 2 3 3"]


def empty_ledger() -> Ledger:
    return jnp.zeros((2, 3, 3), jnp.int32)


def normalised(traffic: Traffic) -> Traffic:
    """Give traffic that was built by hand the dtypes of `Traffic.of`."""
    messages, scalars, widths = traffic
    return Traffic(whole(messages), whole(scalars), jnp.asarray(widths, float))


@jax.jit  # traced once for all algorithms
def charge(ledger: Ledger, traffic: Traffic) -> Ledger:
    messages, scalars, widths = normalised(traffic)
    counts = jnp.stack([messages, scalars, scalars])
    is_bits = jnp.arange(3)[:, None] == 2
    scale = jnp.where(is_bits, widths.astype(jnp.int32), 1)
    # Bits are multiplied in parts, so that no product passes 32 bits.
    rest = jnp.where(is_bits, whole(scalars * (widths % 1)), 0)
    lower, upper = (counts & 0xFFFF) * scale, (counts >> 16) * scale
    low = ledger[1] + (lower & _LOW_MASK) + ((upper & 0xFF) << 16) + (rest & _LOW_MASK)
    high = ledger[0] + (lower >> _LOW_BITS) + (upper >> 8) + (rest >> _LOW_BITS)
    return jnp.stack([high + (low >> _LOW_BITS), low & _LOW_MASK])


def ledger_per_pull(algorithm: Algorithm, problem: Problem) -> Ledger:
    return charge(empty_ledger(), algorithm.traffic_per_pull(problem))


def add_ledgers(left: Ledger, right: Ledger) -> Ledger:
    high, low = jnp.unstack(left + right, axis=-3)
    return jnp.stack([high + (low >> _LOW_BITS), low & _LOW_MASK], axis=-3)


def read_ledger(ledger: Any, dtype: Any) -> Any:
    """Return `[..., (messages, scalars, bits), direction]` from a JAX or NumPy ledger."""
    ledger = ledger.astype(dtype)
    return ledger[..., 0, :, :] * 2**_LOW_BITS + ledger[..., 1, :, :]


def traffic_curves(sent: Any, per_pull: Any, pulls: Any) -> dict[str, Any]:
    """Return cumulative traffic, from ledgers that have been read, with any leading axes.

    `sent` is what exchanges have sent by each recorded round.
    """
    total = sent + pulls[..., None, None] * per_pull[..., None, :, :]
    return {name: total[..., row, :] for row, name in enumerate(("messages", "scalars", "bits"))}


class Total(NamedTuple):
    """A sum, and what rounding dropped from it."""

    value: Float[Array, "*sums"]
    dropped: Float[Array, "*sums"]


def extend(total: Total, addends: Float[Array, "rounds *sums"]) -> tuple[Total, Array]:
    """Add the rounds of a leg. Return the total, and its value after each round."""
    # On a CPU a parallel prefix sum is slower, to compile and to run.
    if on_cpu() and not control.is_eager():
        return control.scan(_add, total, addends)
    partial_sums = jnp.cumsum(addends, axis=0)
    return _add(total, partial_sums[-1])[0], total.value + (total.dropped + partial_sums)


def _add(total: Total, addend: Array) -> tuple[Total, Array]:
    """Knuth's two-sum."""
    step = total.dropped + addend
    value = total.value + step
    taken = value - total.value
    return Total(value, (total.value - (value - taken)) + (step - taken)), value

"""Picking the best available arm, with seeded ties."""

import chex
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32, UInt32

TIE_TOLERANCE = 1e-6


def best_arm(
    scores: Float[Array, " arms"], available: Bool[Array, " arms"], bits: UInt32[Array, ""]
) -> Int32[Array, ""]:
    """Return the available arm with the highest score, or -1 if any of theirs is not finite.

    Scores within a relative 1e-6 of the best are tied, so that rounding never picks the arm.
    The random word `bits` picks among them.
    """
    chex.assert_rank([scores, available], 1)
    scores = jnp.where(available, jnp.where(jnp.isfinite(scores), scores, jnp.inf), -jnp.inf)
    best = jnp.max(scores)
    tied = available & (scores >= best - TIE_TOLERANCE * jnp.abs(best))
    # The arm rides in the low bits of its priority, so one maximum finds both.
    arms = jnp.arange(len(scores), dtype=jnp.uint32)
    arm_bits = (len(scores) - 1).bit_length()
    priority = (_scramble(jnp.uint32(bits) + arms) >> (arm_bits + 1) << arm_bits) | arms
    winner = jnp.max(jnp.where(tied, priority.astype(jnp.int32), -1))
    return jnp.where(winner < 0, -1, winner & (2**arm_bits - 1))


def _scramble(word: Array) -> Array:
    """Apply the 32-bit finaliser of MurmurHash3."""
    word = (word ^ (word >> 16)) * jnp.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * jnp.uint32(0xC2B2AE35)
    return word ^ (word >> 16)

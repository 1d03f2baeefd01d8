"""Adding up a played leg: regret and reward at the rounds to keep, and the run's health."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from fedjax_bandits.engine.legs import NEVER, Leg, Schedule
from fedjax_bandits.engine.totals import Total, extend
from fedjax_bandits.engine.turns import Played
from fedjax_bandits.kernels.stacks import take


class Standing(NamedTuple):
    """How a run stands between legs, beside its algorithm's state."""

    pulls: Int[Array, ""]
    sums: Total  # of regret and reward
    failed_round: Int[Array, ""]  # 0 while all is well
    risk: Float[Array, ""]


class Curves(NamedTuple):
    """Cumulative figures at the rounds to keep. Rows for rounds past the leg mean nothing."""

    sums: Float[Array, "window 2"]  # regret and reward
    pulls: Int[Array, " window"]
    arms: Int[Array, "window width"]


def first_standing() -> Standing:
    zeros = np.zeros(2, jax.dtypes.canonicalize_dtype(float))
    return Standing(np.int32(0), Total(zeros, zeros), np.int32(0), zeros[0])  # type: ignore[arg-type]


def tally(
    standing: Standing, leg: Leg, schedule: Schedule, played: Played
) -> tuple[Standing, Curves]:
    slots = schedule.slots
    arms, *values = (part.reshape(slots.active.shape) for part in played.scores)
    each_round = jnp.stack([jnp.sum(v, axis=1, where=slots.active) for v in values], axis=1)
    sums, running = extend(standing.sums, each_round)

    rounds = leg.before + 1 + jnp.arange(len(arms), dtype=jnp.int32)
    broken = jnp.min(jnp.where(jnp.isfinite(running.sum(axis=1)), NEVER, rounds))
    broken = jnp.minimum(broken, jnp.minimum(played.unsound_round, schedule.stray_round))
    newly_failed = (standing.failed_round == 0) & (broken < NEVER)
    failed_round = jnp.where(newly_failed, broken, standing.failed_round)

    pulls = slots.pull[:, -1] + slots.active[:, -1]
    rows = Curves(running, pulls, jnp.where(slots.active, arms, -1))
    curves = take(rows, jnp.clip(leg.record - leg.before - 1, 0, len(arms) - 1))
    risk = jnp.maximum(standing.risk, played.risk)
    return Standing(schedule.pulls, sums, failed_round, risk), curves

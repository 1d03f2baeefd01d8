"""Scoring a block of played rounds: regret, the recorded curves, and the health check."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from fedjax_bandits.interfaces import Algorithm, Draw, Problem
from fedjax_bandits.kernels import control
from fedjax_bandits.kernels.stacks import put_inside, stack
from fedjax_bandits.simulation.totals import (
    Ledger,
    Total,
    charge,
    empty_ledger,
    extend,
    read_ledger,
)
from fedjax_bandits.simulation.turns import of_arm
from fedjax_bandits.simulation.world import Slots


class Played(NamedTuple):
    """What came of one round, or of each in a block."""

    arms: Int[Array, "*rounds width"]
    regret: Float[Array, "*rounds width"]  # NaN if the arm was not available
    reward: Float[Array, "*rounds width"]
    ledger: Ledger


class Curves(NamedTuple):
    """Cumulative figures at each recorded round, and the arms played in it."""

    regret: Float[Array, " records"]
    reward: Float[Array, " records"]
    pulls: Int[Array, " records"]
    ledger: Ledger
    arms: Int[Array, "records width"]


class Report(NamedTuple):
    """What a run has to show so far."""

    curves: Curves
    regret: Total
    reward: Total
    ledger_per_pull: Ledger
    failed_round: Int[Array, ""]  # 0 while all is well
    risk: Float[Array, ""]


def empty_report(algorithm: Algorithm, problem: Problem, records: int) -> Report:
    zero, none = jnp.zeros(()), jnp.int32(0)
    row = Curves(zero, zero, none, empty_ledger(), jnp.zeros(problem.width, jnp.int32))
    per_pull = charge(empty_ledger(), algorithm.traffic_per_pull(problem))
    return Report(stack(row, records), Total(zero, zero), Total(zero, zero), per_pull, none, zero)


def score_round(arms: Int[Array, " width"], draws: Draw, ledger: Ledger) -> Played:
    chosen = jnp.clip(arms, 0, draws.means.shape[-1] - 1)
    allowed = arms == chosen
    if draws.available is not None:
        allowed &= of_arm(draws.available, chosen)
    best = jnp.max(draws.means, axis=-1, where=draws.available, initial=-jnp.inf)
    regret = best - of_arm(draws.means, chosen)
    return Played(arms, jnp.where(allowed, regret, jnp.nan), of_arm(draws.rewards, chosen), ledger)


def report_block(
    algorithm: Algorithm,
    state: Any,
    report: Report,
    played: Played,
    problem: Problem,
    slots: Slots,
    record: Int[Array, " records"],
) -> Report:
    """Add a block of rounds. `record` lists the rounds to keep."""
    regrets = jnp.sum(played.regret, axis=1, where=slots.active)
    rewards = jnp.sum(played.reward, axis=1, where=slots.active)
    # A parallel prefix sum can dip by a rounding error, and regret must never fall.
    regret, regret_curve = extend(report.regret, jax.lax.cummax(jnp.cumsum(regrets)))
    reward, reward_curve = extend(report.reward, jnp.cumsum(rewards))
    pulls = slots.pull[:, -1] + slots.active[:, -1]
    rows = Curves(
        regret_curve, reward_curve, pulls, played.ledger, jnp.where(slots.active, played.arms, -1)
    )
    curves, risk = control.cond(
        _is_recorded(record, slots.round).any(),
        lambda curves: (
            _keep(curves, rows, record, slots.round),
            jnp.asarray(algorithm.rounding_risk(problem, state), float),
        ),
        lambda curves: (curves, report.risk),
        report.curves,
    )

    broken = ~jnp.isfinite((regrets + rewards).at[-1].add(risk + regret.value + reward.value))
    first_broken = jnp.minimum(slots.round[jnp.argmax(broken)], problem.rounds) * broken.any()
    failed_round = jnp.where(report.failed_round > 0, report.failed_round, first_broken)
    risk = jnp.maximum(report.risk, risk)
    return Report(curves, regret, reward, report.ledger_per_pull, failed_round, risk)


def traffic_of(report: Report, dtype: Any) -> dict[str, Any]:
    """Return the traffic curves of JAX or NumPy reports, with any leading axes."""
    pulls = report.curves.pulls.astype(dtype)[..., None, None]
    steady = pulls * read_ledger(report.ledger_per_pull, dtype)[..., None, :, :]
    total = read_ledger(report.curves.ledger, dtype) + steady
    return {name: total[..., row, :] for row, name in enumerate(("messages", "scalars", "bits"))}


def _is_recorded(record: Array, rounds: Array) -> Array:
    return record.at[_places(record, rounds)].get(mode="clip") == rounds


def _places(record: Array, rounds: Array) -> Array:
    return jnp.searchsorted(record, rounds, method="scan_unrolled")


def _keep(curves: Curves, rows: Curves, record: Array, rounds: Array) -> Curves:
    places = jnp.where(_is_recorded(record, rounds), _places(record, rounds), len(record))
    return put_inside(curves, places, rows)

"""Playing a wave of runs leg by leg, and writing each leg into the job's work."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from fedjax_bandits.engine.legs import NEVER, Leg
from fedjax_bandits.engine.reports import Standing, first_standing
from fedjax_bandits.engine.setting import stray_arrivals
from fedjax_bandits.engine.stretches import too_busy
from fedjax_bandits.engine.totals import read_ledger
from fedjax_bandits.simulation.devices import BY_RUN
from fedjax_bandits.simulation.plan import Plan
from fedjax_bandits.simulation.settings import is_key
from fedjax_bandits.simulation.work import Wave, Work, by_path, raw


class Carry(NamedTuple):
    state: Any
    standing: Standing
    busy: np.ndarray  # whether the next leg is played in single rounds


def state_layout(plan: Plan) -> dict[str, Any]:
    """Return the dtype and shape of each leaf of one run's state, by its path."""
    leaves = by_path({"state": jax.tree.map(raw, plan.start.outputs)})
    return {path: [str(leaf.dtype), list(leaf.shape)] for path, leaf in leaves.items()}


def play_wave(plan: Plan, wave: Wave, work: Work, goes_on: Callable[[int], bool]) -> None:
    """Play to the end, while `goes_on` agrees. It is told the rounds just played, over all runs."""
    job, devices, setting = plan.context.job, plan.context.devices, plan.context.setting
    entries, places = np.divmod(_padded(plan, wave.runs), len(job.seeds))
    algorithm = devices.place(_algorithms(plan, entries), BY_RUN)
    seeds = np.vectorize(job.seeds.__getitem__, otypes=[np.uint32])(places)
    seeded = plan.seed_world(setting, devices.place(seeds, BY_RUN))
    if wave.before:
        state, standing, busy = _restored(plan, wave)
    else:
        state, busy = plan.start(setting, algorithm, seeded), plan.lanes_of(False)
        standing = devices.place(plan.lanes_of(first_standing()), BY_RUN)

    before, played_rounds, players = wave.before, 0, {}
    turns = 1 if algorithm.simultaneous else job.problem.width
    while before < job.rounds and goes_on(played_rounds):
        stretches = plan.stretches and not busy.any()
        if stretches not in players:
            players[stretches] = _player(plan, stretches)
        leg = plan.leg(before)
        placed = plan.placed_leg(before)
        schedule = plan.schedule((setting.arrivals, placed), seeded.key_words, standing.pulls)
        state, outcome = players[stretches](
            (setting, placed), algorithm, seeded, schedule.slots, state
        )
        standing, curves = plan.tally(placed, standing, schedule, outcome.played.without_traffic())
        outcome = outcome._replace(played=outcome.played._replace(scores=None))
        stray_round, *news = devices.fetch((schedule.stray_round, standing, curves, outcome))
        if stray_round.min() < NEVER:
            raise stray_arrivals(job.arrivals, stray_round.min())

        before, played_rounds = before + int(leg.length), int(leg.length) * len(wave.runs)
        busy = np.asarray(too_busy(news[-1].played.dues, int(leg.length) * turns))
        # Only this thread may gather from other processes, so it cannot wait for a save.
        kept = devices.fetch(jax.tree.map(raw, state)) if devices.span_processes else state
        wave = Wave(wave.runs, before, Carry(kept, news[0], busy), plan.lanes is not None)
        with work.lock:
            _write(work, wave, leg, job.record, *news)
    if before == job.rounds:
        goes_on(played_rounds)


def _player(plan: Plan, stretches: bool) -> Any:
    player = plan.play(stretches).start()
    if plan.arrays() + player.scratch() > plan.context.memory:
        raise plan.too_large(player.scratch())
    return player


def _padded(plan: Plan, rows: np.ndarray) -> np.ndarray:
    return rows[0] if plan.lanes is None else rows[np.arange(plan.lanes) % len(rows)]


def _algorithms(plan: Plan, entries: np.ndarray) -> Any:
    listed = list(plan.context.job.algorithms.values())
    distinct, places = np.unique(entries, return_inverse=True)
    own = (listed[entry] for entry in distinct)
    return jax.tree.map(lambda *leaves: np.stack(leaves)[places.reshape(np.shape(entries))], *own)


def _restored(plan: Plan, wave: Wave) -> Carry:
    fresh = Carry(plan.start.outputs, first_standing(), np.zeros((), bool))
    stored = wave.arrays()
    rows = [
        _padded(plan, stored[path]).astype(raw(leaf).dtype) for path, leaf in by_path(fresh).items()
    ]
    carry = jax.tree.unflatten(jax.tree.structure(fresh), rows)
    state, standing = plan.context.devices.place(carry[:2], BY_RUN)

    def typed(words: jax.Array, leaf: Any) -> jax.Array:
        return jax.random.wrap_key_data(words, dtype=leaf.dtype) if is_key(leaf) else words

    return Carry(jax.tree.map(typed, state, fresh.state), standing, carry.busy)


def _write(work: Work, wave: Wave, leg: Leg, record: np.ndarray, *news: Any) -> None:
    runs, figures = wave.runs, work.figures
    own = slice(len(runs)) if wave.batched else None
    standing, curves, outcome = jax.tree.map(lambda leaf: leaf[own], news)
    first, last = np.searchsorted(record, [int(leg.before), wave.before], side="right")
    figures["regret"][runs, first:last] = curves.sums[:, : last - first, 0]
    figures["reward"][runs, first:last] = curves.sums[:, : last - first, 1]
    figures["pulls"][runs, first:last] = curves.pulls[:, : last - first]
    last = min(last + 1, len(record))  # what was sent after the last of them counts in the next
    figures["sent"][runs, first:last] += read_ledger(
        outcome.played.sent[:, : last - first], np.int64
    )
    if outcome.played.lost is not None:
        figures["lost"][runs, first:last] += outcome.played.lost[:, : last - first]
    figures["per_pull"][runs] = read_ledger(outcome.per_pull, np.int64)
    figures["failed_round"][runs], figures["risk"][runs] = standing.failed_round, standing.risk
    figures["steps"][runs] += outcome.played.steps
    figures["rounds"][runs] = wave.before
    for message, applies in outcome.warnings.items():
        work.warnings.setdefault(message, set()).update(runs[applies.astype(bool)].tolist())
    work.waves[runs[0]] = wave
    if wave.before == record[-1]:
        del work.waves[runs[0]]

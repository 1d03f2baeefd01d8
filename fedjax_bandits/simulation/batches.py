"""Playing a batch of runs segment by segment, and recording each segment in the job's progress."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fedjax_bandits.engine.counters import read_counters
from fedjax_bandits.engine.precision import unshared
from fedjax_bandits.engine.running_totals import zero_totals
from fedjax_bandits.engine.segment_loop import Carry, SegmentInfo, Stages, play_segment
from fedjax_bandits.engine.segments import NEVER, Segment
from fedjax_bandits.engine.setting import stray_arrivals
from fedjax_bandits.engine.world import Seeded
from fedjax_bandits.interfaces import Draw
from fedjax_bandits.simulation import sizing
from fedjax_bandits.simulation.devices import BY_RUN, SHARED
from fedjax_bandits.simulation.plan import Plan
from fedjax_bandits.simulation.resuming import restored
from fedjax_bandits.simulation.tracking import ARMS, MESSAGES
from fedjax_bandits.storage.progress import OF_A_STOP, TRACKED, Batch, Progress, raw


def play_batch(
    plan: Plan, batch: Batch, progress: Progress, goes_on: Callable[[int], bool]
) -> None:
    """Play a batch to the horizon, or until `goes_on` returns false.

    `goes_on` is called between segments, with the rounds just played, summed over the runs.
    """
    player, just_played = Player(plan, batch, progress), 0
    while goes_on(just_played) and player.carry.before < plan.context.job.rounds:
        just_played = player.play_segment(player.stages())


class Player:
    """Holds a batch on its devices from one segment to the next."""

    def __init__(self, plan: Plan, batch: Batch, progress: Progress):
        self._plan, self._runs, self._progress = plan, batch.runs, progress
        self.inputs = _inputs(plan, batch.runs)
        self.carry = restored(plan, batch) if batch.before else _first_carry(plan, *self.inputs)
        self._track = _tracker(plan, *self.inputs)

    def stages(self, drawn: Draw | None = None) -> Stages:
        return _stages(self._plan, *self.inputs, drawn)

    def play_segment(self, stages: Stages) -> int:
        """Play and record the next segment. Return the rounds gained, summed over the runs."""
        self.carry, info = play_segment(stages, self.carry)
        self._keep(info)
        return int(self.carry.before - info.segment.before) * len(self._runs)

    def _keep(self, info: SegmentInfo) -> None:
        plan, runs, progress, carry = self._plan, self._runs, self._progress, self.carry
        played = info.played._replace(scores=None)  # type: ignore[arg-type]
        outputs = (carry.totals, info.curves, self._track(carry, info), played, info.extras)
        stray_round, outputs = plan.context.devices.fetch((info.schedule.stray_round, outputs))
        if stray_round.min() < NEVER:
            raise stray_arrivals(plan.context.job.arrivals, stray_round.min())
        if played.stop is not None and (outputs[3].stop.answer >= 0).all():
            carry = self.carry = carry._replace(before=plan.context.job.rounds)
        batch = _to_keep(plan, progress, runs, carry._replace(totals=outputs[0]))
        with progress.lock:
            _record(progress, runs, info.segment, *plan.without_padding(outputs, len(runs)))
            progress.values["rounds"][runs] = batch.before
            progress.batches[runs[0]] = batch
            if batch.carry is None:
                del progress.batches[runs[0]]


def _inputs(plan: Plan, runs: np.ndarray) -> tuple[Any, Seeded]:
    """Return the algorithm and the problem instance of each run, on the devices."""
    job, devices = plan.context.job, plan.context.devices
    entries, positions = np.divmod(plan.padded(runs), len(job.seeds))
    distinct, index = np.unique(entries, return_inverse=True)
    listed, index = list(job.algorithms.values()), index.reshape(np.shape(entries))
    algorithm = jax.tree.map(lambda *own: np.stack(own)[index], *(listed[i] for i in distinct))
    seeds = np.vectorize(job.seeds.__getitem__, otypes=[np.uint32])(positions)
    algorithm, seeds = devices.place((algorithm, seeds), BY_RUN)
    return algorithm, plan.seed_world(plan.context.setting, seeds)


def _first_carry(plan: Plan, algorithm: Any, seeded: Seeded) -> Carry:
    totals = plan.context.devices.place(plan.for_each_run(zero_totals()), BY_RUN)
    state = plan.start(plan.context.setting, algorithm, seeded)
    return Carry(0, state, totals, plan.for_each_run(False))


def _stages(plan: Plan, algorithm: Any, seeded: Seeded, drawn: Draw | None) -> Stages:
    """Return the plan's compiled programs as the stages of a segment."""
    setting, segments = plan.context.setting, plan.segments

    def play(stretches: bool, segment: Segment, slots: Any, state: Any) -> Any:
        driver = plan.play(stretches)
        if stretches != plan.stretches:  # it is compiled only now, so its scratch was unknown
            sizing.check_fits(plan, driver.scratch())
        shared = (setting, segments.on_devices(segment))
        own = drawn if plan.reads_drawn(stretches) else None
        return driver(shared, algorithm, seeded, slots, state, own)

    return Stages(
        segment=segments.after,
        schedule=lambda segment, pulls: plan.schedule(
            (setting.arrivals, segments.on_devices(segment)), seeded.key_words, pulls
        ),
        rounds=functools.partial(play, False),
        stretches=functools.partial(play, True) if plan.stretches else None,
        accumulate=lambda totals, segment, schedule, played: plan.accumulate(
            segments.on_devices(segment), totals, schedule, played.without_traffic()
        ),
        turns=plan.turns,
        cond=lambda holds, first, second, *inputs: (first if holds.any() else second)(*inputs),
        fetch=plan.context.devices.fetch,
    )


def _tracker(plan: Plan, algorithm: Any, seeded: Seeded) -> Callable[[Carry, SegmentInfo], Any]:
    """Return a function that computes the tracked variables of a segment."""
    setting, track = plan.context.setting, plan.context.job.track
    metrics = unshared((track.of_pulls, track.of_state))
    of_pulls, of_state = plan.context.devices.place(metrics, SHARED)

    def tracked(carry: Carry, info: SegmentInfo) -> dict[str, Any]:
        segment = plan.segments.on_devices(info.segment)
        values = {} if info.curves.arms is None else {ARMS: info.curves.arms}
        if of_pulls:
            own: tuple = (seeded, info.schedule.slots, info.played.scores)
            values |= plan.sum_pulls((setting, segment, of_pulls), *own)
        if of_state:
            own = (algorithm, seeded, carry.state, carry.totals.pulls)
            values |= plan.read_state((setting, segment, of_state), *own)
        return values

    return tracked


def _to_keep(plan: Plan, progress: Progress, runs: np.ndarray, carry: Carry) -> Batch:
    """Return the batch as a checkpoint needs it, or without a carry if none will."""
    before, is_finished = int(carry.before), carry.before == plan.context.job.rounds
    if not progress.keeps_states or (is_finished and not sizing.final_states_are_small(plan)):
        return Batch(runs, before)
    if plan.context.gathers_states:  # only this thread may gather from the other processes
        carry = carry._replace(state=plan.context.devices.fetch(jax.tree.map(raw, carry.state)))
    batch = Batch(runs, before, carry._replace(before=None), plan.batch_size is not None)
    return Batch(runs, before, batch.arrays()) if is_finished else batch  # it leaves the device


def _record(
    progress: Progress,
    runs: np.ndarray,
    segment: Segment,
    totals: Any,
    curves: Any,
    tracked: Any,
    played: Any,
    extras: Any,
) -> None:
    """Write one segment's outputs, which have a row for each of `runs`, into the progress."""
    values, end = progress.values, int(segment.before + segment.length)
    first, last = np.searchsorted(progress.kept, [int(segment.before), end], side="right")
    # A sum has one more row: what follows the segment's last kept round counts towards the next.
    count = min(last + 1, len(progress.kept)) - first
    values["per_pull"][runs] = per_pull = read_counters(extras.per_pull, np.int64)
    if MESSAGES in tracked:
        from_agents = per_pull[:, 0, 0] + per_pull[:, 0, 2]
        tracked[MESSAGES] = tracked[MESSAGES] * from_agents[:, None, None] + played.senders
    new = {TRACKED + name: rows for name, rows in tracked.items()} | {
        "regret": curves.sums[..., 0],
        "reward": curves.sums[..., 1],
        "pulls": curves.pulls,
        "sent": read_counters(played.sent[:, :count], np.int64),
    }
    if played.lost is not None:
        new["lost"] = played.lost
    is_live = values["stop_round"][runs] == 0  # it had not stopped before this segment
    for name, rows in new.items():
        if progress.variables[name].is_sum:
            values[name][runs, first : first + count] += rows[:, :count]
        elif rows.ndim < values[name].ndim:  # it was read from the state, after the segment
            values[name][runs[is_live], first:last] = rows[is_live, None]
        else:
            values[name][runs, first:last] = rows[:, : last - first]
    if played.stop is not None:
        _record_stops(progress, runs, last, played.stop, totals, tracked)
    values["failed_round"][runs], values["risk"][runs] = totals.failed_round, totals.risk
    values["steps"][runs] += played.steps
    for message, applies in extras.warnings.items():
        progress.warnings.setdefault(message, set()).update(runs[applies.astype(bool)].tolist())
    progress.segments += 1


def _record_stops(
    progress: Progress, runs: np.ndarray, records: int, stop: Any, totals: Any, tracked: Any
) -> None:
    """Note the runs that have just stopped, and freeze their curves after so many `records`."""
    values, has_stopped = progress.values, stop.answer >= 0
    if ARMS in tracked:
        values[TRACKED + ARMS][runs[has_stopped], records:] = -1
    own = has_stopped & (values["stop_round"][runs] == 0)
    for name, rows in zip(OF_A_STOP, (stop.round, stop.answer, stop.correct), strict=True):
        values[name][runs[own]] = rows[own]
    frozen = dict(zip(("regret", "reward"), totals.sums.value.T, strict=True))
    frozen |= {"pulls": totals.pulls} | {TRACKED + name: rows for name, rows in tracked.items()}
    for name, rows in frozen.items():
        if name != TRACKED + ARMS and not progress.variables[name].is_sum:
            values[name][runs[own], records:] = rows[own, None]

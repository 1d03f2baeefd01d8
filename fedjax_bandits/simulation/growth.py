"""Fitting stored progress into a job of another size, so that nothing is computed twice."""

import dataclasses
import itertools
import warnings
from typing import Any

import numpy as np

from fedjax_bandits.components import group_alike
from fedjax_bandits.engine.setting import recorded_rounds
from fedjax_bandits.kernels.health import RISK_LIMIT
from fedjax_bandits.simulation import samples
from fedjax_bandits.simulation.job import Job
from fedjax_bandits.simulation.segmenter import MOST_RECORDS
from fedjax_bandits.storage.checkpoint_file import run_numbers
from fedjax_bandits.storage.descriptions import describe
from fedjax_bandits.storage.progress import Batch, Progress, record_bytes

_SPARE_BYTES = 2**24


def stored_job(stored: dict[str, Any], job: Job) -> Job:
    """Return the job that was stored, given one that has its algorithms and its problem."""
    rounds, record = stored["rounds"], stored["record"]
    if record == describe(job.record, rounds):
        record = job.record
    elif isinstance(record, dict):
        # It was too long to be listed, so only its length and digest are known.
        spread = recorded_rounds(record["shape"][0], rounds)
        is_spread = record == describe(spread, rounds)
        record = spread if is_spread else np.append(np.zeros(len(spread) - 1, int), rounds)
    algorithms = {label: job.algorithms[label] for label in stored["algorithms"]}
    sizes = {"seeds": stored["seeds"], "record": np.asarray(record)}
    return dataclasses.replace(job.with_rounds(rounds), algorithms=algorithms, **sizes)


def finished_part(old: Progress, was: Job) -> Progress | None:
    """Return the finished runs of a job at the rounds that it recorded, if there are any."""
    finished = old.values["rounds"] == was.rounds
    if not finished.any():
        return None
    progress = _at_rounds(old, was, was.record if was.record[0] else old.kept)
    progress.values["rounds"][~finished] = 0
    return progress


def shrunk(old: Progress, was: Job, job: Job) -> Progress | None:
    """Return `job` finished, if the stored runs have played at least as far and kept enough."""
    if (old.values["rounds"] < job.rounds).any() or not np.isin(job.record, old.kept).all():
        return None
    if was.rounds > job.rounds:
        # A failure, a warning or a high risk may have arisen only after the shorter horizon.
        is_flagged = old.values["failed_round"].any() or any(old.warnings.values())
        is_flagged |= old.values["risk"].max() > RISK_LIMIT
        if is_flagged or _reading_horizon(job).any():
            return None
    progress = _at_rounds(old, job, job.record)
    progress.values["rounds"][:] = job.rounds
    return progress


def rounds_to_keep(job: Job) -> np.ndarray:
    """Add evenly spaced rounds to the recorded ones, since a longer job may ask for those."""
    if job.track.of_state:  # each further round would end a segment early
        return job.record
    most = min(MOST_RECORDS, _SPARE_BYTES // (job.runs * record_bytes(job.track.variables)))
    larger = (step * 10**power for power in itertools.count() for step in (10, 25, 50))
    for step in itertools.chain((1, 2, 5), larger):
        if step > job.rounds:
            break
        if job.rounds // step <= most:
            kept = np.union1d(job.record, np.arange(step, job.rounds + 1, step, dtype=np.int32))
            if len(kept) <= most:
                return kept
    return job.record


def grown(old: Progress, was: Job, job: Job) -> Progress:
    """Return the progress of `job`, with every run of `old` that it can use."""
    numbers = run_numbers(list(was.algorithms), was.seeds, list(job.algorithms), job.seeds)
    usable = _usable(old, was, job)
    played = old.values["rounds"][usable].max(initial=0)
    kept = rounds_to_keep(job)
    progress = job.no_progress(kept[(kept > played) | np.isin(kept, old.kept)], keeps_states=True)

    places = np.minimum(np.searchsorted(old.kept, progress.kept), len(old.kept) - 1)
    for name, rows in old.values.items():
        rows, variable = rows[usable], progress.variables[name]
        if variable.by_round and variable.is_sum:
            rows = np.diff(_sums_at(rows, old, usable, progress.kept, places), axis=1, prepend=0)
        elif variable.by_round:
            rows = rows[:, places]
        progress.values[name][numbers[usable]] = rows
    for batch in old.batches.values():
        if usable[batch.runs[0]]:
            progress.batches[numbers[batch.runs[0]]] = Batch(
                numbers[batch.runs], batch.before, batch.carry
            )
    for message, runs in old.warnings.items():
        progress.warnings[message] = {int(numbers[run]) for run in runs if usable[run]}
    progress.machines = old.machines if usable.any() else []
    return progress


def _at_rounds(old: Progress, job: Job, kept: np.ndarray) -> Progress:
    """Return the values of the same runs at some of the rounds that were kept."""
    progress, places = job.no_progress(kept), np.searchsorted(old.kept, kept)
    for name, variable in progress.variables.items():
        rows = old.curve(name)
        rows = rows[:, places] if variable.by_round else rows
        progress.values[name][:] = np.diff(rows, axis=1, prepend=0) if variable.is_sum else rows
    progress.warnings, progress.machines = old.warnings, old.machines
    return progress


def _reading_horizon(job: Job) -> np.ndarray:
    """Mark the runs whose values depend on the horizon."""
    reads: dict[str, bool] = {}
    for labels in group_alike(job.algorithms):
        algorithm = job.algorithms[labels[0]]
        found = samples.reads_horizon(samples.sample_segment, job.setting, algorithm) or any(
            samples.reads_horizon(samples.sample_reading, job.setting, metric, algorithm)
            for metric in job.track.of_state
        )
        reads |= dict.fromkeys(labels, found)
    return np.repeat([reads[label] for label in job.algorithms], len(job.seeds))


def _sums_at(
    steps: np.ndarray, old: Progress, usable: np.ndarray, rounds: np.ndarray, places: np.ndarray
) -> np.ndarray:
    """Accumulate increments up to `rounds`. A round that is not yet played gets all of them."""
    is_ahead = rounds > old.values["rounds"][usable, None]
    return steps.cumsum(axis=1)[np.arange(len(steps))[:, None], np.where(is_ahead, -1, places)]


def _usable(old: Progress, was: Job, job: Job) -> np.ndarray:
    """Mark the runs that can be kept or continued, and warn of those that must start again."""
    played = old.values["rounds"]
    usable = played > 0
    if was.rounds == job.rounds:
        return usable
    has_state = np.zeros_like(usable)
    for batch in old.batches.values():
        has_state[batch.runs] = True
    first_gap = job.record[~np.isin(job.record, old.kept)][0]
    causes = {
        "it plans by the horizon, or a tracked metric reads that": _reading_horizon(was),
        "its state was not kept": ~has_state,
        f"its values at round {first_gap:,} were not kept": played >= first_gap,
    }
    for cause, applies in causes.items():
        hit: Any = was.by_entry(usable & applies).any(axis=1)
        if names := ", ".join(itertools.compress(was.algorithms, hit)):
            text = f"{names}{job.where} starts again for rounds={job.rounds:,}, since {cause}"
            warnings.warn(text, RuntimeWarning, stacklevel=7)
        usable &= ~applies
    return usable

"""A checkpoint in use: matching the stored jobs with today's, and saving their progress."""

import functools
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from fedjax_bandits.components import group_alike
from fedjax_bandits.simulation import growth
from fedjax_bandits.simulation.code_digests import settings_of
from fedjax_bandits.simulation.job import Job
from fedjax_bandits.simulation.replays import first_disagreement
from fedjax_bandits.simulation.resuming import check_complete
from fedjax_bandits.storage import checkpoint_file, old_checkpoints
from fedjax_bandits.storage.checkpoint_file import StoredJob
from fedjax_bandits.storage.comparison import compare_code, difference_in_words, differences
from fedjax_bandits.storage.descriptions import CODE, with_defaults
from fedjax_bandits.storage.progress import Progress

_SAVE_SECONDS = 2.0
_SAVE_SHARE = 0.05  # the largest share of the time that saving may take
_BYTES_A_SECOND = 2e6  # on average, so that a large file is not written over and over

_Describe = Callable[[int], dict[str, Any]]  # a job's settings for a given horizon


class SameSizeOnly(type(Path())):  # type: ignore[misc]
    """The path of a checkpoint that a job of another size must not take over."""


class Checkpoint:
    def __init__(
        self,
        path: str | os.PathLike[str],
        jobs: list[Job],
        settings: list[dict[str, Any]],
        memory_limit: float | None,
    ):
        """Read each job's progress from the file, or create the file."""
        self.path, self._any_size = Path(path).expanduser(), not isinstance(path, SameSizeOnly)
        self.pause = _SAVE_SECONDS  # until the next save is worth its cost
        self._jobs, self._settings, self._memory_limit = jobs, settings, memory_limit
        self._describers = list(map(_describer, jobs, settings))
        self._saved_segments, self._has_warned = 0, False
        stored = checkpoint_file.read(self.path) if self.path.exists() else []
        if stored:
            old_checkpoints.relabel(stored[0], jobs[0].algorithms)
        self._superseded = [job for job in stored if job.manifest.get("superseded")]
        try:
            matched = self._matched([job for job in stored if not job.manifest.get("superseded")])
        except ValueError:
            served = [self._from_larger_job(stored, index) for index in range(len(jobs))]
            if not all(served):
                raise
            self.progresses = list(filter(None, served))
        else:
            self.progresses = [self._grown(matched.get(index), index) for index in range(len(jobs))]
        for progress in self.progresses:
            progress.checkpoint = str(self.path)
        if not stored:
            self._write()  # a path that cannot be written fails now, not after hours

    def save(self) -> None:
        """Write the file, if there is anything new. Other threads may go on playing."""
        segments = sum(progress.segments for progress in self.progresses)
        if segments == self._saved_segments:
            return
        try:
            self._write()
            self._saved_segments = segments
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                text = f"the job goes on, but checkpoint {self.path} could not be saved: {error}"
                warnings.warn(text, RuntimeWarning, stacklevel=4)

    def _write(self) -> None:
        if jax.process_index() == 0:
            began = time.perf_counter()
            jobs = map(_packed, self._jobs, self._settings, self.progresses)
            size = checkpoint_file.write(self.path, [*jobs, *self._superseded])
            took = time.perf_counter() - began
            self.pause = max(_SAVE_SECONDS, took / _SAVE_SHARE, size / _BYTES_A_SECOND)

    def _matched(self, stored: list[StoredJob]) -> dict[int, StoredJob]:
        """Give each stored job to one of today's, or refuse the file."""
        count = len(self._jobs)
        if len(stored) > count or (0 < len(stored) < count and not self._any_size):
            raise self._other(f"it has {len(stored)} problems, not {count}")
        matched: dict[int, StoredJob] = {}
        for job in stored:
            obstacles = {}
            for index in (index for index in range(count) if index not in matched):
                obstacles[index] = self._obstacle(job.settings, index)
                if obstacles[index] is None:
                    matched[index] = job
                    break
            else:
                raise self._other(str(obstacles[min(obstacles)]))
        return matched

    def _obstacle(self, stored: dict[str, Any], index: int) -> str | None:
        """Say why a job cannot continue the stored one, if it cannot."""
        job, runs = self._jobs[index], len(stored["algorithms"]) * len(stored["seeds"])
        if not self._any_size and (runs, stored["rounds"]) != (job.runs, job.rounds):
            return "its size"
        if stored["rounds"] > job.rounds:
            return f"rounds was {stored['rounds']}, and cannot shrink to {job.rounds}"
        for name, has in {"algorithms": job.algorithms, "seeds": set(job.seeds)}.items():
            if lacking := [item for item in stored[name] if item not in has]:
                return f"{name} had {lacking!r:.200}, which this job lacks"
        return self._difference(stored, index, any_record=stored["rounds"] < job.rounds)

    def _difference(self, stored: dict[str, Any], index: int, any_record: bool) -> str | None:
        """Name the first setting, other than a size, that differs between the two jobs."""
        filled = with_defaults(stored, self._jobs[index].parts(), stored["rounds"])
        for path, (was, now) in differences(self._by_part(filled, index)).items():
            if path in ("rounds", "seeds", *["record"] * any_record) or path.endswith(CODE):
                continue
            if found := difference_in_words(path, was, now):
                return found
        edited = self._parts_whose_code_is("edited", stored, index)
        return f"the code of {edited[0]} has changed" if edited else None

    def _parts_whose_code_is(self, verdict: str, stored: dict[str, Any], index: int) -> list[str]:
        old, now = self._by_part(stored, index)
        parts = ["env", "arrivals", *(f"algorithms.{label}" for label in stored["algorithms"])]
        return [name for name in parts if compare_code(old[name], now[name]) == verdict]

    def _by_part(self, stored: dict[str, Any], index: int) -> list[dict[str, Any]]:
        """Return the stored settings and today's, with one key for each stored algorithm."""
        return [
            {f"algorithms.{label}": settings["algorithms"][label] for label in stored["algorithms"]}
            | {name: value for name, value in settings.items() if name != "algorithms"}
            for settings in (stored, self._describers[index](stored["rounds"]))
        ]

    def _grown(self, stored: StoredJob | None, index: int) -> Progress:
        job = self._jobs[index]
        if stored is None:
            return job.no_progress(growth.rounds_to_keep(job), keeps_states=True)
        old, was = self._checked_progress(stored, index)
        if was.rounds < job.rounds and (finished := growth.finished_part(old, was)):
            manifest, arrays = _packed(was, stored.settings, finished)
            self._superseded.append(StoredJob(manifest | {"superseded": True}, arrays))
        return growth.grown(old, was, job)

    def _from_larger_job(self, stored: list[StoredJob], index: int) -> Progress | None:
        """Return a job finished, if the file holds a larger job that contains it."""
        job = self._jobs[index]
        for larger in sorted(stored, key=lambda one: one.settings["rounds"]):
            if self._any_size and larger.settings["rounds"] >= job.rounds:
                part = checkpoint_file.selected(larger, list(job.algorithms), job.seeds)
                if part is None or self._difference(part.settings, index, any_record=True):
                    continue
                if progress := growth.shrunk(*self._checked_progress(part, index), job):
                    return progress
        return None

    def _checked_progress(self, stored: StoredJob, index: int) -> tuple[Progress, Job]:
        """Return the stored progress and its job, once the code is known to be unchanged."""
        try:
            was = growth.stored_job(stored.settings, self._jobs[index])
            stored = old_checkpoints.upgraded(stored, was.algorithms, was.problem, was.record)
            progress = checkpoint_file.unpacked(stored, was.track.variables)
            for batch in progress.batches.values():
                check_complete(batch)
        except (LookupError, ValueError) as error:
            raise checkpoint_file.damaged(self.path, error) from error
        unknown = self._parts_whose_code_is("unknown", stored.settings, index)
        if was.problem.replay and stored.version < 3:
            unknown.append("env")  # older releases did not mask an arm that the log never played
        if found := first_disagreement(progress, was, unknown, self._memory_limit):
            raise self._other(found)
        return progress, was

    def _other(self, difference: str) -> ValueError:
        return ValueError(
            f"checkpoint {self.path} was made with other settings: {difference}. "
            "Give another path, or delete the file to start afresh"
        )


def _packed(job: Job, settings: dict[str, Any], progress: Progress) -> StoredJob:
    return checkpoint_file.packed(progress, settings, group_alike(job.algorithms))


def _describer(job: Job, settings: dict[str, Any]) -> _Describe:
    @functools.cache
    def describe(rounds: int) -> dict[str, Any]:
        return settings if rounds == job.rounds else settings_of(job.with_rounds(rounds))

    return describe

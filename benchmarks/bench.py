"""Timing implementations side by side.

A machine's speed can drift by 30% within minutes. So the two sides of a comparison stay alive
together and take turns (A B A B ...), and the result is the median of the ratios from each turn.
Each side has its own process and an empty cache, so that compile time and peak memory are measured
separately.
"""

import dataclasses
import itertools
import statistics
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np

from benchmarks import agreement
from benchmarks.jobs import Job
from benchmarks.workers import PLAIN_NUMPY, Side, Worker

Row = dict[str, Any]
_TURN_SECONDS = 6  # races with longer turns take fewer of them, down to two
_QUICK = {"XLA_FLAGS": "--xla_backend_optimization_level=0"}  # tiny jobs only wait for compiles


def paired_ratio(above: Iterable[float], below: Iterable[float]) -> float:
    return statistics.median(a / b for a, b in zip(above, below, strict=True))


class Bench:
    def __init__(self, quick: bool, repeats: int, variables: dict[str, str]):
        """`variables` are set for every process."""
        self.quick, self.repeats = quick, repeats
        self.variables = variables | (_QUICK if quick else {})
        self.races: list[dict[Side, Row]] = []
        self.records: dict[str, Any] = {}  # raw timings of the measurements that are not races
        self.disagreements: list[str] = []
        self._workers: dict[Any, Worker] = {}
        self._firsts: dict[Side, Row] = {}
        self._scratch = tempfile.TemporaryDirectory(prefix="fedjax-benchmark-")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        for worker in self._workers.values():
            worker.close()
        self._scratch.cleanup()

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch.name))

    def sized(self, job: Job) -> Job:
        """Shrink the job in a quick run. All jobs then have one size, and share their programs."""
        tiny = {"agents": 3, "dim": 3, "arms": 4, "rounds": 400, "seeds": 8}
        if job.family:  # its problem has one size
            tiny = {"agents": 10, "rounds": 40, "seeds": 8}
        return dataclasses.replace(job, **tiny) if self.quick else job

    def start(self, side: Side, cache: Path | None = None) -> Worker:
        """Start a new process, by default with an empty cache. The caller closes it."""
        return Worker(side, cache or self.new_folder(), self.variables)

    def ready(self, *sides: Side) -> list[Worker]:
        """Return the sides' processes after their warm-up calls, and end all other processes."""
        # A quick run measures nothing, so its jobs share processes.
        keys = [side._replace(job=None) if self.quick else side for side in sides]
        for key in [] if self.quick else self._workers.keys() - set(keys):
            self._workers.pop(key).close()
            del self._firsts[key]
        for key, side in zip(keys, sides, strict=True):
            if key not in self._workers:
                self._workers[key] = self.start(side)
            if side not in self._firsts:
                self._firsts[side] = self._workers[key].call(self.sized(side.job))
        return [self._workers[key] for key in keys]

    def race(self, *sides: Side, turns: int | None = None) -> list[Row]:
        """Time sides in turns and check that they agree, or return their earlier timings."""
        for rows in self.races:
            if rows.keys() >= set(sides):
                return [rows[side] for side in sides]
        workers, seconds = self.ready(*sides), {side: [] for side in sides}
        turns = turns or self.repeats
        for turn in range(turns):
            if turn >= 2 and sum(map(sum, seconds.values())) > _TURN_SECONDS * turns:
                break
            for side, worker in zip(sides, workers, strict=True):
                # NumPy compiles nothing and takes longest, so its first call counts.
                counts = side.implementation == PLAIN_NUMPY and turn == 0
                reply = self._firsts[side] if counts else worker.call(self.sized(side.job))
                seconds[side].append(reply["seconds"])
        self.races.append({side: self._row(side, seconds[side]) for side in sides})
        for pair in itertools.combinations(sides, 2):
            self.check({side: self._firsts[side]["result"] for side in pair})
        return list(self.races[-1].values())

    def time_ratio(self, above: Side, below: Side, turns: int | None = None) -> float:
        return paired_ratio(*(row["all_seconds"] for row in self.race(above, below, turns=turns)))

    def check(self, results: dict[Side, Any]) -> None:
        """Record it if two sides disagree on a job. The suite continues, and fails at the end."""
        a, b = results
        if dataclasses.replace(a.job, dtype=b.job.dtype, call=b.job.call) != b.job:
            return
        if wrong := agreement.on_average(results[a], results[b]):
            names = f"{a.implementation} and {b.implementation}"
            self.disagreements.append(f"{names} DISAGREE on {self.sized(a.job)}: {wrong}")
            print(self.disagreements[-1], flush=True)

    def _row(self, side: Side, seconds: list[float]) -> Row:
        first, job, median = self._firsts[side], self.sized(side.job), statistics.median(seconds)
        finals = np.array(first["result"])
        row = {
            "implementation": side.implementation,
            "job": dataclasses.asdict(job),
            "one_blas_thread": side.one_blas_thread,
            **{name: first[name] for name in ("platform", "cores", "peak_megabytes")},
            "seconds": median,
            "all_seconds": seconds,
            "compile_seconds": max(0.0, first["seconds"] - median),
            "pulls_per_second": job.pulls / median,
            "regret": finals[..., 0].tolist(),
            "messages": finals[..., 1].mean(axis=1).tolist(),
        }
        print(
            f"  {side.implementation:14} {'+'.join(job.algorithms):26} {job.dtype} "
            f"seeds={job.seeds:<3} agents={job.agents:<4} dim={job.dim:<2} rounds={job.rounds:<6} "
            f"{row['cores']} cores {median:6.2f} s  compile {row['compile_seconds']:4.1f} s "
            f"{row['pulls_per_second']:10,.0f} pulls/s {row['peak_megabytes']:5.0f} MB",
            flush=True,
        )
        return row

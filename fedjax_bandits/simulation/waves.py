"""Driving the waves from the host in short segments, so that a job can report, save and stop."""

import concurrent.futures
import threading
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec

from fedjax_bandits.simulation.checkpoint import Checkpoint
from fedjax_bandits.simulation.driver import Runs
from fedjax_bandits.simulation.job import Job
from fedjax_bandits.simulation.plan import Plan
from fedjax_bandits.simulation.programs import advance_wave, start_wave
from fedjax_bandits.simulation.reports import Report

_SEGMENT_SECONDS = 0.5
_SAVE_SECONDS = 2.0
_SAVE_SHARE = 0.05  # of the time, at most: a large state is saved less often


class WaveRunner:
    def __init__(
        self, job: Job, plan: Plan, checkpoint: Checkpoint | None, report: Callable[[float], Any]
    ):
        """`report` is called with each further fraction of the job that is done."""
        self._job, self._plan, self._checkpoint, self._report = job, plan, checkpoint, report
        self._size = plan.wave_size if checkpoint is None else checkpoint.wave_size
        self._inputs = plan.place(plan.inputs, plan.layout.inputs_spec())
        self._stop = threading.Event()
        self._compiling = threading.Lock()

    def run(self) -> tuple[Report, ...]:
        """Return each group's reports, with leading axes [seeds] or [seeds, group]."""
        count = -(-len(self._job.seeds) // self._size)
        with concurrent.futures.ThreadPoolExecutor(self._plan.threads) as pool:
            try:
                futures = [pool.submit(self._run_wave, index, count) for index in range(count)]
                for future in concurrent.futures.as_completed(futures):
                    future.result()
            finally:
                self._stop.set()  # on Ctrl-C or an error, the running waves save and return
        waves = [future.result() for future in futures]
        if any(wave is None for wave in waves):
            raise KeyboardInterrupt("another process of this job was interrupted")
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(self._job.seeds)], *waves)

    def _run_wave(self, index: int, count: int) -> tuple[Report, ...] | None:
        plan, checkpoint = self._plan, self._checkpoint
        with self._job.precision(), jax.default_device(self._default_device()):
            if plan.agree(self._stop.is_set())[0]:
                return None
            done = 0 if checkpoint is None else checkpoint.blocks_done(index)
            self._report(done / plan.blocks / count)
            seeds, wave = self._start(index)
            if checkpoint is not None and done == plan.blocks:
                return checkpoint.load(index, wave.reports)
            if checkpoint is not None and done:
                wave = self._restore(checkpoint.load(index, wave), wave)
            with self._compiling:  # one thread compiles; the others find it cached
                wave = self._advance(seeds, wave, done, done)

            step, until_save = 1, _SAVE_SECONDS
            while done < plan.blocks:
                step, began = min(step, plan.blocks - done), time.perf_counter()
                wave = self._advance(seeds, wave, done, done + step)
                done += step
                self._report(step / plan.blocks / count)
                took, stop = plan.agree(time.perf_counter() - began, self._stop.is_set())
                step = max(1, min(8 * step, int(step * _SEGMENT_SECONDS / took)))
                until_save -= took
                if checkpoint is not None and done < plan.blocks and (stop or until_save <= 0):
                    began = time.perf_counter()
                    checkpoint.store(index, done, plan.fetch(jax.tree.map(_raw, wave)))
                    saving = plan.agree(time.perf_counter() - began)[0]
                    until_save = max(_SAVE_SECONDS, saving / _SAVE_SHARE)
                if stop and done < plan.blocks:
                    return None

            reports = tuple(map(self._unpad, plan.fetch(wave.reports), self._job.groups))
            if checkpoint is not None:
                checkpoint.store(index, done, reports)
            return reports

    def _default_device(self) -> Any:
        return self._plan.devices[0] if self._plan.layout.mesh is None else None

    def _start(self, index: int) -> tuple[jax.Array, Runs]:
        own = self._job.seeds[index * self._size :][: self._size]
        seeds = np.resize(np.array(own, np.uint32), self._plan.padded(self._size))
        with self._compiling:
            placed = self._plan.place(seeds, PartitionSpec("seed"))
            return placed, start_wave(self._inputs, placed, self._plan.layout)

    def _restore(self, stored: Runs, fresh: Runs) -> Runs:
        def repad(old: np.ndarray, new: jax.Array) -> np.ndarray:
            # Other devices may have padded the seeds and the group to other lengths.
            for axis, length in enumerate(new.shape[:2]):
                old = old.take(np.arange(length), axis, mode="wrap")
            return old

        raw = self._plan.place(jax.tree.map(repad, stored, fresh), self._plan.layout.wave_spec())
        return jax.tree.map(_like, raw, fresh)

    def _unpad(self, report: Report, labels: list[str]) -> Report:
        entries = slice(len(labels)) if len(labels) > 1 else ...
        return jax.tree.map(lambda leaf: leaf[: self._size, entries], report)

    def _advance(self, seeds: jax.Array, wave: Runs, first: int, last: int) -> Runs:
        blocks = self._plan.place(np.array([first, last], np.int32), PartitionSpec())
        return jax.block_until_ready(
            advance_wave(self._inputs, seeds, wave, blocks, self._plan.layout)
        )


def _is_key(leaf: jax.Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _raw(leaf: jax.Array) -> jax.Array:
    """Turn a random key, which NumPy cannot hold, into its words."""
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _like(raw: jax.Array, leaf: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(raw, impl=jax.random.key_impl(leaf)) if _is_key(leaf) else raw

"""The work done so far, in one file that is only ever replaced whole.

The file is a NumPy archive, and reading it runs no stored code. It holds:

    manifest        JSON: the version, settings, machines, states' shapes, warnings, and for each
                    unfinished wave the rounds that it has played
    runs, NAME      the runs that have begun, and a row for each of every one of `work.FIGURES`
    N/runs, N/PATH  the runs of unfinished wave N, and a row for each of every leaf of its carry

Runs are numbered by the order of the algorithms in the stored settings.
"""

import json
import os
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fedjax_bandits.engine.reports import first_standing
from fedjax_bandits.results.files import atomic_write
from fedjax_bandits.simulation import migrations
from fedjax_bandits.simulation.job import Job
from fedjax_bandits.simulation.waves import Carry
from fedjax_bandits.simulation.work import Wave, Work, by_path

FORMAT_VERSION = 2

_SAVE_SECONDS = 2.0
_SAVE_SHARE = 0.05  # of the time, at most
_BYTES_A_SECOND = 2e6  # on average, so that a large file is not written over and over


class Checkpoint:
    def __init__(
        self, path: str | os.PathLike[str], job: Job, settings: dict[str, Any], work: Work
    ):
        """Fill `work` from the file, or start the file."""
        self.path = Path(path).expanduser()
        self.pause = _SAVE_SECONDS  # until the next save is worth its cost
        self._job, self._settings, self._work = job, settings, work
        self._saved: int | None = None
        if self.path.exists():
            self._fill(*self._read())
            self._saved = self._rounds_played()
        else:
            self.save()  # a path that cannot be written fails now, not after hours

    def save(self) -> None:
        """Write the file, if there is anything new. Other threads may go on playing."""
        work, began = self._work, time.perf_counter()
        with work.lock:
            played = self._rounds_played()
            if played == self._saved or jax.process_index() != 0:
                return
            runs, waves = np.flatnonzero(work.figures["rounds"]), list(work.waves.values())
            arrays = {"runs": runs} | {name: rows[runs] for name, rows in work.figures.items()}
            manifest = {
                "checkpoint_version": FORMAT_VERSION,
                "settings": self._settings,
                "machines": work.machines,
                "states": work.states,
                "warnings": {message: sorted(runs) for message, runs in work.warnings.items()},
                "waves": [wave.before for wave in waves],
            }
            arrays["manifest"] = np.array(json.dumps(manifest))
        for index, wave in enumerate(waves):
            own = wave.arrays() | {"runs": wave.runs}
            arrays |= {f"{index}/{path}": rows for path, rows in own.items()}
        with atomic_write(self.path) as temporary, temporary.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
            size = file.tell()
        self._saved, took = played, time.perf_counter() - began
        self.pause = max(_SAVE_SECONDS, took / _SAVE_SHARE, size / _BYTES_A_SECOND)

    def _rounds_played(self) -> int:
        return int(self._work.figures["rounds"].sum())

    def _read(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        try:
            with self.path.open("rb") as file:
                arrays = dict(np.lib.npyio.NpzFile(file))
            manifest = json.loads(arrays.pop("manifest").item())
            version = int(manifest["checkpoint_version"])
            settings = manifest["settings"] if version <= FORMAT_VERSION else None
        except MemoryError:
            raise
        except Exception as error:  # `zipfile` and NumPy raise many kinds for a flipped bit
            raise self._damaged(error) from error
        if settings is None:
            raise ValueError(f"checkpoint {self.path} is from a newer release; upgrade to resume")
        if version == 1:
            settings["algorithms"] = migrations.relabelled(settings["algorithms"], self._job)
        if difference := self._job.difference_from(settings):
            raise ValueError(
                f"checkpoint {self.path} was made with other settings: {difference}. "
                "Give another path, or delete the file to start afresh"
            )
        return manifest, arrays

    def _fill(self, manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        work, labels, seeds = self._work, list(self._job.algorithms), len(self._job.seeds)
        entries = np.array([labels.index(label) for label in manifest["settings"]["algorithms"]])

        def renumbered(runs: Any) -> np.ndarray:
            entry, seed = np.divmod(np.asarray(runs, int), seeds)
            return entries[entry] * seeds + seed

        try:
            manifest, arrays = migrations.upgraded(manifest, arrays, self._job)
            for name, rows in work.figures.items():
                rows[renumbered(arrays["runs"])] = arrays[name]
            for index, before in enumerate(manifest["waves"]):
                own = migrations.under(f"{index}/", arrays)
                runs = renumbered(own.pop("runs"))
                if lost := by_path(Carry(None, first_standing(), np.zeros(()))).keys() - own.keys():
                    raise KeyError(min(lost))
                work.waves[runs[0]] = Wave(runs, before, own)
            for message, runs in manifest["warnings"].items():
                work.warnings[message] = set(renumbered(runs).tolist())
            work.states, work.machines = manifest["states"], manifest["machines"]
        except (KeyError, IndexError, ValueError) as error:
            raise self._damaged(error) from error

    def _damaged(self, error: Exception) -> ValueError:
        return ValueError(f"checkpoint {self.path} is damaged, or is not a checkpoint ({error})")

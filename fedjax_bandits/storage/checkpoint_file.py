"""The layout of a checkpoint. It is a NumPy archive, and reading it runs no stored code.

    manifest        JSON: the format version, the settings, the machines and the warnings
    kept            the rounds at which values are kept
    runs, NAME      the runs that have begun, and their rows of each variable of `Progress`
    N/runs, N/PATH  the runs of batch N, and their rows of each leaf of its carry

Runs are numbered by the order of the algorithms in the stored settings. A study's further jobs are
described in the manifest's list `others`, and their arrays' names start `1:`, `2:` and so on. That
list also holds the results of shorter jobs that were extended, which are marked `superseded`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedjax_bandits.storage import archives
from fedjax_bandits.storage.progress import OF_A_STOP, Arrays, Batch, Progress, Variable, under

FORMAT_VERSION = 3


class StoredJob(NamedTuple):
    manifest: dict[str, Any]
    arrays: Arrays

    @property
    def settings(self) -> dict[str, Any]:
        return self.manifest["settings"]

    @property
    def version(self) -> int:
        return self.manifest["checkpoint_version"]

    def batches(self) -> list[Arrays]:
        """Return the arrays of each batch, by their paths. The array `runs` is among them."""
        numbers = {name.partition("/")[0] for name in self.arrays if "/" in name}
        ordered = sorted(map(int, filter(str.isdigit, numbers)))
        return [under(f"{number}/", self.arrays) for number in ordered]


def read(path: Path) -> list[StoredJob]:
    try:
        with path.open("rb") as file:
            first, arrays = archives.read(file)
        version = int(first["checkpoint_version"])
        settings = first["settings"] if version <= FORMAT_VERSION else None
        if settings:
            archives.restore_dtypes(first, arrays)
    except MemoryError:
        raise
    except Exception as error:  # `zipfile` and NumPy raise many kinds for a flipped bit
        raise damaged(path, error) from error
    if settings is None:
        raise ValueError(f"checkpoint {path} is from a newer release; upgrade to resume")
    others = first.pop("others", [])
    manifests = [first, *(first | other for other in others)]
    return [StoredJob(own, under(_prefix(i), arrays)) for i, own in enumerate(manifests)]


def write(path: Path, jobs: list[StoredJob]) -> int:
    """Replace the file whole, and return its size."""
    first, *others = (job.manifest for job in jobs)
    arrays: dict[str, Any] = {
        _prefix(index) + name: rows
        for index, job in enumerate(jobs)
        for name, rows in job.arrays.items()
    }
    return archives.write(path, first | {"others": others}, arrays)


def damaged(path: Path, error: Exception) -> ValueError:
    return ValueError(f"checkpoint {path} is damaged, or is not a checkpoint ({error})")


def packed(progress: Progress, settings: dict[str, Any], groups: list[list[str]]) -> StoredJob:
    """Return a job as it is stored. Each of `groups` lists labels that share one program."""
    with progress.lock:
        runs, batches = np.flatnonzero(progress.values["rounds"]), list(progress.batches.values())
        unused = () if progress.values["stop_round"].any() else OF_A_STOP
        arrays = {name: rows[runs] for name, rows in progress.values.items() if name not in unused}
        manifest = {
            "checkpoint_version": FORMAT_VERSION,
            "settings": settings,
            "machines": list(progress.machines),
            "warnings": {message: sorted(runs) for message, runs in progress.warnings.items()},
        }
    # Batches that have played equally far are joined, since each costs dozens of archive entries.
    group_of = {label: number for number, labels in enumerate(groups) for label in labels}
    labels = list(settings["algorithms"])
    joined: dict[tuple, list[Arrays]] = {}
    for batch in batches:
        own = batch.arrays() | {"runs": batch.runs}
        shapes = tuple((path, rows.shape[1:]) for path, rows in sorted(own.items()))
        group = group_of[labels[batch.runs[0] // len(settings["seeds"])]]
        joined.setdefault((batch.before, group, shapes), []).append(own)
    for number, key in enumerate(sorted(joined, key=lambda key: key[:2])):
        for path in joined[key][0]:
            arrays[f"{number}/{path}"] = np.concatenate([part[path] for part in joined[key]])
    return StoredJob(manifest, arrays | {"runs": runs, "kept": progress.kept})


def unpacked(stored: StoredJob, tracked: Mapping[str, Variable]) -> Progress:
    """Undo `packed`. A damaged job raises a `LookupError` or a `ValueError`."""
    manifest, arrays = stored
    count = len(stored.settings["algorithms"]) * len(stored.settings["seeds"])
    progress = Progress(count, arrays["kept"], tracked)
    unused = () if arrays.keys() & OF_A_STOP else OF_A_STOP
    for name in progress.values.keys() - unused if len(arrays["runs"]) else ():
        progress.values[name][arrays["runs"]] = arrays[name]
    for carry in stored.batches():
        runs = carry.pop("runs")
        progress.batches[runs[0]] = Batch(runs, int(progress.values["rounds"][runs[0]]), carry)
    progress.warnings = {message: set(runs) for message, runs in manifest["warnings"].items()}
    progress.machines = manifest["machines"]
    return progress


def selected(stored: StoredJob, labels: Sequence[str], seeds: list[int]) -> StoredJob | None:
    """Keep the values of some algorithms and seeds, or return None if any has not begun."""
    all_labels, all_seeds = list(stored.settings["algorithms"]), stored.settings["seeds"]
    if "runs" not in stored.arrays or {*labels} - {*all_labels} or {*seeds} - {*all_seeds}:
        return None
    runs = run_numbers(labels, seeds, all_labels, all_seeds)
    if not np.isin(runs, stored.arrays["runs"]).all():
        return None
    rows = np.searchsorted(stored.arrays["runs"], runs)
    names = (x for x in stored.arrays if x not in ("kept", "runs") and not {"/", ":"} & {*x})
    arrays = {name: stored.arrays[name][rows] for name in names}
    algorithms = {label: stored.settings["algorithms"][label] for label in labels}
    manifest = stored.manifest | {
        "settings": stored.settings | {"algorithms": algorithms, "seeds": seeds},
        "warnings": {
            message: np.flatnonzero(np.isin(runs, applies)).tolist()
            for message, applies in stored.manifest["warnings"].items()
        },
    }
    return StoredJob(
        manifest, arrays | {"runs": np.arange(len(runs)), "kept": stored.arrays["kept"]}
    )


def run_numbers(
    labels: Sequence[str], seeds: list[int], all_labels: Sequence[str], all_seeds: list[int]
) -> np.ndarray:
    """Return the numbers that the runs of a job have within a larger job."""
    entries = np.array([all_labels.index(label) for label in labels])
    positions = {seed: position for position, seed in enumerate(all_seeds)}
    return (entries[:, None] * len(all_seeds) + [positions[seed] for seed in seeds]).ravel()


def _prefix(index: int) -> str:
    return f"{index}:" if index else ""

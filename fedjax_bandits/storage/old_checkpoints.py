"""Checkpoints of earlier formats, brought to today's layout.

The algorithms' own states are converted in `states_1.py` and `states_2.py`.
"""

import collections
from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
import numpy as np

from fedjax_bandits.components import group_alike
from fedjax_bandits.interfaces import Algorithm, Problem
from fedjax_bandits.storage.archives import is_jax_dtype
from fedjax_bandits.storage.checkpoint_file import StoredJob
from fedjax_bandits.storage.progress import Arrays, under
from fedjax_bandits.storage.states_1 import states_of_version_1
from fedjax_bandits.storage.states_2 import states_of_version_2

_ROW_GROUPS_OF_VERSION_3 = 64
# Version 1 did not say what computed it.
_RELEASE_1 = {
    "device": "unknown",
    "versions": dict.fromkeys(("jax", "jaxlib", "numpy", "xarray", "python"), "unknown")
    | {"fedjax-bandits": "1.0.0"},
}


def upgraded(
    stored: StoredJob, algorithms: dict[str, Algorithm], problem: Problem, record: np.ndarray
) -> StoredJob:
    """Return a stored job in today's format. The other arguments are those of the stored job."""
    if stored.version == 1:
        stored = _from_version_1(stored, algorithms, problem, record)
    if stored.version <= 2:
        stored = _from_version_2(stored, algorithms, problem)
    return stored


def relabel(stored: StoredJob, labels: Collection[str]) -> None:
    """Release 1 spelt out swept values that labels now shorten. Their settings still must agree."""
    algorithms = stored.settings["algorithms"]
    if stored.version > 1 or len(algorithms) != len(labels):
        return
    renamed = [
        new if old not in labels and new not in algorithms and hasattr(new, "family") else old
        for old, new in zip(algorithms, labels, strict=True)
    ]
    stored.settings["algorithms"] = dict(zip(renamed, algorithms.values(), strict=True))


def _from_version_2(
    stored: StoredJob, algorithms: dict[str, Algorithm], problem: Problem
) -> StoredJob:
    """Version 2 called the running totals `standing`, and kept no sums by a log's row groups."""
    arrays = {name: rows for name, rows in stored.arrays.items() if "/" not in name}
    labels, seeds = list(algorithms), len(stored.settings["seeds"])
    for number, batch in enumerate(stored.batches()):
        rounds = int(arrays["rounds"][arrays["runs"] == batch["runs"][0]][0])
        entries, parts = batch["runs"] // seeds, []
        for entry in np.unique(entries):  # the entries of a sweep share a batch
            label = labels[entry]
            own = {path: rows[entries == entry] for path, rows in batch.items()}
            state = {path: own.pop(path) for path in batch if path.split(".")[0] == "state"}
            for path, (name, _) in stored.manifest["states"].get(label, {}).items():
                if is_jax_dtype(dtype := jnp.dtype(name)):
                    state[path] = state[path].view(dtype)
            own = {path.replace("standing.", "totals."): rows for path, rows in own.items()}
            parts.append(own | states_of_version_2(state, rounds, algorithms[label], problem))
        for path in parts[0]:
            arrays[f"{number}/{path}"] = np.concatenate([part[path] for part in parts])
    if problem.replay:
        shape = (len(arrays["runs"]), len(arrays["kept"]), _ROW_GROUPS_OF_VERSION_3, 2)
        arrays["tracked.row_groups"] = np.zeros(shape)
    return StoredJob(stored.manifest, arrays)


def _from_version_1(
    stored: StoredJob, algorithms: dict[str, Algorithm], problem: Problem, record: np.ndarray
) -> StoredJob:
    """Version 1 played all algorithms together on a batch of seeds, and counted blocks of rounds.

    Its arrays start with the axis [seeds], or [seeds, group] for a group of alike algorithms. Both
    axes may be padded.
    """
    manifest, old = stored
    labels, seeds, size = list(algorithms), len(stored.settings["seeds"]), manifest["wave_size"]
    block = min(2 ** max((2048 // problem.width).bit_length() - 1, 0), 128)
    columns: dict[str, list[np.ndarray]] = collections.defaultdict(list, runs=[np.zeros(0, int)])
    batches = []
    for batch, blocks in manifest["blocks_done"].items():
        positions = np.arange(seeds)[int(batch) * size :][:size]
        rounds = min(blocks * block, problem.rounds)
        is_finished = rounds == problem.rounds
        for number, group in enumerate(group_alike(algorithms)):
            reports = under(f"{batch}/{'' if is_finished else 'reports.'}{number}.", old)
            networks = under(f"{batch}/networks.{number}.", old)
            for member, label in enumerate(group):
                own = (slice(len(positions)), member) if len(group) > 1 else slice(len(positions))
                report = {name: leaf[own] for name, leaf in reports.items()}
                network = {name: leaf[own] for name, leaf in networks.items()}
                runs = {"runs": labels.index(label) * seeds + positions}
                for name, rows in (_values(report, network, rounds, record) | runs).items():
                    columns[name].append(rows)
                if not is_finished:
                    network = states_of_version_1(network, rounds, algorithms[label])
                    pulls = old[f"{batch}/pulls"][: len(positions)]
                    batches.append(_carry(report, network, pulls) | runs)
    arrays = {name: np.concatenate(parts) for name, parts in columns.items()} | {"kept": record}
    for number, carry in enumerate(batches):
        arrays |= {f"{number}/{path}": rows for path, rows in carry.items()}
    machines = [_RELEASE_1] if manifest["blocks_done"] else []
    return StoredJob(manifest | {"machines": machines, "states": {}, "warnings": {}}, arrays)


def _values(report: Arrays, network: Arrays, rounds: int, record: np.ndarray) -> Arrays:
    sent = _counts(report["curves.ledger"])
    if network:
        sent[:, record > rounds] = _counts(network["ledger"])[:, None]
    return {name: report[f"curves.{name}"] for name in ("regret", "reward", "pulls")} | {
        "rounds": np.full(len(sent), rounds),
        "steps": np.zeros(len(sent), int),
        "sent": np.diff(sent, axis=1, prepend=0),
        "lost": np.zeros_like(sent[:, :, 0]),
        "per_pull": _counts(report["ledger_per_pull"]),
        "failed_round": report["failed_round"],
        "risk": report["risk"],
    }


def _counts(ledger: Any) -> np.ndarray:
    """Version 1 stored a count of traffic as a high part and a low part of 24 bits."""
    return ledger[..., 0, :, :].astype(np.int64) * 2**24 + ledger[..., 1, :, :]


def _carry(report: Arrays, network: Arrays, pulls: np.ndarray) -> Arrays:
    carry = {path: leaf for path, leaf in network.items() if path != "ledger"}
    for part in ("value", "dropped"):
        sums = [report[f"{name}.{part}"] for name in ("regret", "reward")]
        carry[f"standing.sums.{part}"] = np.stack(sums, axis=1)
    return carry | {
        "standing.pulls": pulls,
        "standing.failed_round": report["failed_round"],
        "standing.risk": report["risk"],
        "busy": np.zeros(len(pulls), bool),
    }

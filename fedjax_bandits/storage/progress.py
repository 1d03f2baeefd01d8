"""What a job has computed so far, in NumPy arrays on the host. A checkpoint stores exactly this.

Runs are numbered `entry * seeds + position of the seed`, where an entry is one labelled algorithm.
"""

import dataclasses
import math
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from fedjax_bandits.storage.descriptions import is_key

Arrays = dict[str, np.ndarray]

TRACKED = "tracked."  # the prefix of a tracked variable's name


class Variable(NamedTuple):
    """The type of a value that is kept for each run."""

    dtype: type
    shape: tuple[int, ...] = ()
    by_round: bool = False  # it has a value for each kept round
    is_sum: bool = False  # each kept round stores only what was added since the one before
    axes: tuple[str, ...] = ()  # the names of a tracked variable's axes


_VARIABLES = {
    "rounds": Variable(np.int64),  # played so far
    "regret": Variable(np.float64, by_round=True),
    "reward": Variable(np.float64, by_round=True),
    "pulls": Variable(np.int64, by_round=True),
    "sent": Variable(np.int64, (3, 3), by_round=True, is_sum=True),  # the traffic of exchanges
    "lost": Variable(np.int64, (3,), by_round=True, is_sum=True),
    "per_pull": Variable(np.int64, (3, 3)),  # the traffic of each pull
    "failed_round": Variable(np.int64),
    "risk": Variable(np.float64),
    "steps": Variable(np.int64),
    "stop_round": Variable(np.int64),  # 0 unless the run has stopped and answered
    "answer": Variable(np.int64),
    "correct": Variable(np.bool_),
}
OF_A_STOP = ("stop_round", "answer", "correct")  # a checkpoint holds them only if a run has stopped


@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
    """Runs that share a compiled program and advance together."""

    runs: np.ndarray
    before: int = 0  # rounds already played
    carry: Any = None  # a pytree of what the next segment needs
    batched: bool = True  # whether its leaves have a leading axis of runs, which may be padded

    def arrays(self) -> Arrays:
        """Return the carry's leaves by their paths, with a row for each run."""
        rows = slice(len(self.runs)) if self.batched else None
        return {path: np.asarray(raw(leaf))[rows] for path, leaf in by_path(self.carry).items()}


class Part(NamedTuple):
    """What a `Progress` holds of some of its runs, in a form that can be pickled."""

    runs: np.ndarray
    values: Arrays
    batches: list[Batch]
    warnings: dict[str, set[int]]
    machines: list[dict[str, Any]]


class Progress:
    """The values that a job's runs have recorded, and the batches that can be continued.

    Args:
        runs: The number of runs.
        kept: The rounds at which values are kept. They may be more than the job records.
        tracked: The variables that `track=` adds.
        keeps_states: Whether to keep the batches' states, for a checkpoint.
    """

    def __init__(
        self,
        runs: int,
        kept: np.ndarray,
        tracked: Mapping[str, Variable],
        keeps_states: bool = False,
    ):
        self.kept, self.variables, self.keeps_states = kept, _variables(tracked), keeps_states
        self.values: Arrays = {
            name: np.zeros((runs, *[len(kept)] * one.by_round, *one.shape), one.dtype)
            for name, one in self.variables.items()
        }
        self.segments = 0  # played in this call
        self.warnings: dict[str, set[int]] = {}  # the runs that each message applies to
        self.batches: dict[int, Batch] = {}  # those that have begun, by their first run
        self.machines: list[dict[str, Any]] = []  # the device and versions of each that took part
        self.checkpoint: str | None = None  # the file that stores it, for messages
        self.lock = threading.Lock()

    def curve(self, name: str, runs: Any = slice(None)) -> np.ndarray:
        """Return a variable of one run, or of several. A sum is returned as a running total."""
        rows = self.values[name][runs]
        variable = self.variables[name]
        return rows.cumsum(axis=-1 - len(variable.shape)) if variable.is_sum else rows

    def split(self, cuts: list[np.ndarray]) -> list[Part]:
        """Return a part for each list of runs. Batches are cut, so that none spans two parts."""
        owners = np.full(len(self.values["rounds"]), len(cuts))
        for number, runs in enumerate(cuts):
            owners[runs] = number
        batches: list[list[Batch]] = [[] for _ in range(len(cuts) + 1)]
        for batch in self.batches.values():
            arrays, owner = batch.arrays(), owners[batch.runs]
            for number in np.unique(owner):
                own = {path: rows[owner == number] for path, rows in arrays.items()}
                batches[number].append(Batch(batch.runs[owner == number], batch.before, own))
        self.batches = {batch.runs[0]: batch for own in batches for batch in own}

        def part(runs: np.ndarray, batches: list[Batch]) -> Part:
            values = {name: rows[runs] for name, rows in self.values.items()}
            warnings = {
                text: hit.intersection(runs.tolist()) for text, hit in self.warnings.items()
            }
            return Part(runs, values, batches, warnings, list(self.machines))

        return list(map(part, cuts, batches))

    def update(self, part: Part) -> None:
        """Replace what is held of the runs of a part that `split` made."""
        with self.lock:
            for name, rows in part.values.items():
                self.values[name][part.runs] = rows
            for run in part.runs:
                self.batches.pop(run, None)
            self.batches |= {batch.runs[0]: batch for batch in part.batches}
            for text, runs in part.warnings.items():
                self.warnings.setdefault(text, set()).update(runs)
            self.machines += [machine for machine in part.machines if machine not in self.machines]
            self.segments += 1


def record_bytes(tracked: Mapping[str, Variable]) -> int:
    """Return the bytes that one run takes for one kept round."""
    return sum(8 * math.prod(one.shape) for one in _variables(tracked).values() if one.by_round)


def by_path(tree: Any) -> dict[str, Any]:
    """Return a pytree's leaves by their dotted paths."""
    named: dict[str, Any] = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        # A key with a dot in it may spell another leaf's path, or its file name in an archive.
        while name in named or name.removesuffix(".npy") in named:
            name += "'"
        named[name] = leaf
    return named


def raw(leaf: Any) -> Any:
    """Turn a random key, which NumPy cannot hold, into its integers."""
    if not is_key(leaf):
        return leaf
    is_shape = isinstance(leaf, jax.ShapeDtypeStruct)
    return jax.eval_shape(jax.random.key_data, leaf) if is_shape else jax.random.key_data(leaf)


def under(prefix: str, arrays: Arrays) -> Arrays:
    """Return the arrays whose names start with `prefix`, named without it."""
    return {name[len(prefix) :]: rows for name, rows in arrays.items() if name.startswith(prefix)}


def _variables(tracked: Mapping[str, Variable]) -> dict[str, Variable]:
    return _VARIABLES | {TRACKED + name: variable for name, variable in tracked.items()}

"""All that a job has done so far, on the host: each run's figures, and the unfinished waves."""

import dataclasses
import threading
from typing import Any

import jax
import numpy as np

from fedjax_bandits.simulation.job import Job
from fedjax_bandits.simulation.settings import is_key

# What is kept of each run: whether it has a row for each record, a row's shape, and dtype.
FIGURES: dict[str, tuple[bool, tuple[int, ...], type]] = {
    "rounds": (False, (), np.int64),  # played so far
    "regret": (True, (), np.float64),
    "reward": (True, (), np.float64),
    "pulls": (True, (), np.int64),
    "sent": (True, (3, 3), np.int64),  # by exchanges, since the recorded round before
    "lost": (True, (3,), np.int64),  # likewise
    "per_pull": (False, (3, 3), np.int64),
    "failed_round": (False, (), np.int64),
    "risk": (False, (), np.float64),
    "steps": (False, (), np.int64),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Wave:
    """Runs of alike algorithms that advance together. A run is `entry * seeds + seed's place`."""

    runs: np.ndarray
    before: int = 0  # rounds already played
    carry: Any = None  # a pytree of what the next leg needs
    batched: bool = True  # whether its leaves have a leading axis, which may be padded

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the carry's leaves by their paths, with a row for each run."""
        rows = slice(len(self.runs)) if self.batched else None
        return {path: np.asarray(raw(leaf))[rows] for path, leaf in by_path(self.carry).items()}


class Work:
    def __init__(self, job: Job):
        count, records = len(job.algorithms) * len(job.seeds), len(job.record)
        self.figures: dict[str, np.ndarray] = {
            name: np.zeros((count, *[records] * by_record, *shape), kind)
            for name, (by_record, shape, kind) in FIGURES.items()
        }
        self.warnings: dict[str, set[int]] = {}  # the runs that each message applies to
        self.waves: dict[int, Wave] = {}  # those begun and unfinished, by their first run
        self.states: dict[str, dict[str, Any]] = {}  # by label and path: a leaf's dtype and shape
        self.machines: list[dict[str, Any]] = []  # the device and versions of each that took part
        self.lock = threading.Lock()


def by_path(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def raw(leaf: Any) -> Any:
    """Turn a random key, which NumPy cannot hold, into its words."""
    if not is_key(leaf):
        return leaf
    is_shape = isinstance(leaf, jax.ShapeDtypeStruct)
    return jax.eval_shape(jax.random.key_data, leaf) if is_shape else jax.random.key_data(leaf)

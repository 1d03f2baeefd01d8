"""Starting an implementation in a process of its own, and calling it there."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.jobs import Job

ROOT = Path(__file__).resolve().parent.parent
OURS = "fedjax_bandits"
NUMBA, PLAIN_JAX, PLAIN_NUMPY = "Numba", "plain JAX", "plain NumPy"
ITS_NUMPY = "its NumPy version"
MODULES = {
    OURS: "benchmarks.ours",
    NUMBA: "benchmarks.baselines.compiled",
    PLAIN_JAX: "benchmarks.baselines.plain_jax",
    PLAIN_NUMPY: "benchmarks.baselines.plain_numpy",
    ITS_NUMPY: "benchmarks.baselines.numpy_versions",
}
PYTHON = (sys.executable, "-P")  # or the current folder would come before PYTHONPATH
_NOT_INHERITED = ("JAX_COMPILATION_CACHE_DIR", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS")


class Side(NamedTuple):
    """One of the two things that a comparison times."""

    implementation: str
    job: Job
    cores: int | None = None  # all, by default
    one_blas_thread: bool = False


def environment(cache: Path, variables: dict[str, str]) -> dict[str, str]:
    """Return a user's default environment, with this checkout and the programs in `cache`."""
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    path = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    own = {"PYTHONPATH": os.pathsep.join(path), "XDG_CACHE_HOME": str(cache)}
    return inherited | own | variables


class Worker:
    """A process that keeps its compiled programs between calls."""

    def __init__(self, side: Side, cache: Path, variables: dict[str, str]):
        self._name = side.implementation
        is_package = self._name == OURS
        # The baselines give each core its own seeds, so BLAS threads would only slow them.
        if side.one_blas_thread or not is_package:
            variables = variables | {"OPENBLAS_NUM_THREADS": "1"}
        self._process = subprocess.Popen(
            [*PYTHON, "-m", "benchmarks.child", json.dumps([MODULES[self._name], side.cores])],
            env=environment(cache, variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        imported = self._reply()["package"]
        if is_package and Path(imported).resolve().parent.parent != ROOT:
            self.close()
            raise SystemExit(f"The process for {self._name} imported {imported}, not {ROOT}")

    def call(self, job: Job, function: str = "run") -> dict[str, Any]:
        print(json.dumps([function, dataclasses.asdict(job)]), file=self._process.stdin, flush=True)
        return self._reply()

    def close(self) -> None:
        """Wait for the process to end, as it does when its input does."""
        if self._process.returncode is None:
            self._process.communicate()

    def _reply(self) -> dict[str, Any]:
        if not (line := self._process.stdout.readline()):
            self.close()
            raise SystemExit(f"The process for {self._name} ended with {self._process.returncode}")
        return json.loads(line)

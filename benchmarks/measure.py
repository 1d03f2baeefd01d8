"""One measurement, in a process of its own, so that compile time and peak memory are its alone."""

import dataclasses
import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.jobs import Job

IMPLEMENTATIONS = {
    "fedjax_bandits": "benchmarks.ours",
    "Numba": "benchmarks.baselines.compiled",
    "plain JAX": "benchmarks.baselines.plain_jax",
    "plain NumPy": "benchmarks.baselines.plain_numpy",
}
ROOT = Path(__file__).parent.parent


def measure(
    implementation: str, job: Job, repeats: int, cores: int | None = None
) -> dict[str, Any]:
    request = json.dumps([implementation, dataclasses.asdict(job), repeats, cores])
    # Every implementation already gives each core its own seeds.
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "OPENBLAS_NUM_THREADS": "1"}
    if implementation == "fedjax_bandits":
        environment = os.environ | {"JAX_PLATFORMS": "cpu"}  # as users run it
    command = [sys.executable, "-m", "benchmarks.measure", request]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))


def time_command(*arguments: str) -> list[float]:
    """Time the command line twice: with an empty compilation cache, and again."""
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        program = [sys.executable, "-c", "from fedjax_bandits.cli import main; main()"]
        for _ in range(2):
            began = time.perf_counter()
            subprocess.run(
                [*program, *arguments, "--out", f"{folder}/out", "--overwrite"],
                cwd=ROOT,
                env=os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"},
                stdout=subprocess.DEVNULL,
                check=True,
            )
            seconds.append(time.perf_counter() - began)
    return seconds


def _measure_here(implementation: str, job: Job, repeats: int, cores: int | None) -> dict[str, Any]:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    run = importlib.import_module(IMPLEMENTATIONS[implementation]).run
    seconds = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        finals = run(job)
        seconds.append(time.perf_counter() - began)
    median = statistics.median(seconds[1:] or seconds)
    return {
        "implementation": implementation,
        "job": dataclasses.asdict(job),
        "cores": len(os.sched_getaffinity(0)),
        "seconds": median,
        "all_seconds": seconds,
        "compile_seconds": max(0.0, seconds[0] - median),
        "pulls_per_second": job.pulls / median,
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
        "regret": finals[..., 0].tolist(),
        "messages": finals[..., 1].mean(axis=1).tolist(),
        "recompiles": _recompiles(run, job) if implementation == "fedjax_bandits" else None,
    }


def _recompiles(run: Any, job: Job) -> int | None:
    """Count the compiles in one more call with other numbers, for jobs of several algorithms."""
    if len(job.algorithms) == 1:
        return None
    events: list[str] = []
    monitoring = importlib.import_module("jax.monitoring")
    monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    run(job, scale=1.25)
    return sum("backend_compile" in event for event in events)


if __name__ == "__main__":
    name, fields, repeats, cores = json.loads(sys.argv[1])
    job = Job(**fields | {"algorithms": tuple(fields["algorithms"])})
    print(json.dumps(_measure_here(name, job, repeats, cores)))

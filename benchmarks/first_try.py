"""The waits of a first try, which are mostly for compiles. Each returns seconds, by turn."""

import compileall
import functools
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.jobs import FIRST_TRY
from benchmarks.workers import OURS, PYTHON, RELEASE_1, ROOT, Side, environment

Seconds = dict[str, list[float]]


def recorded(
    turn: Callable[[Bench], Iterator[tuple[str, float]]], turns: int | None = None
) -> Callable[[Bench], Seconds]:
    """Take a measurement's turns once, however many targets read it."""

    @functools.wraps(turn)
    def measure(bench: Bench) -> Seconds:
        if turn.__name__ not in bench.records:
            bench.ready()
            _byte_compile(ROOT)
            seconds: Seconds = {}
            for _ in range(turns or bench.repeats):
                for name, value in turn(bench):
                    seconds.setdefault(name, []).append(value)
                    print(f"  {turn.__name__}: {name:20} {value:6.2f}", flush=True)
            bench.records[turn.__name__] = seconds
        return bench.records[turn.__name__]

    return measure


@recorded
def whole_process(bench: Bench) -> Iterator[tuple[str, float]]:
    """Time a script that calls `simulate`, from its start to its exit.

    Release 1's `simulate` keeps nothing on disk, so one run of it, between our two, serves both.
    """
    _byte_compile(bench.release_1)
    job, cache, results = bench.sized(FIRST_TRY), bench.new_folder(), {}
    for name, implementation in (("uncached", OURS), (RELEASE_1, RELEASE_1), ("again", OURS)):
        side, began = Side(implementation, job), time.perf_counter()
        with closing(bench.start(side, cache if implementation == OURS else None)) as worker:
            results[side] = worker.call(job)["result"]
        yield name, time.perf_counter() - began
    bench.check(results)


@recorded
def one_process(bench: Bench) -> Iterator[tuple[str, float]]:
    """Time a first call with an empty cache, then calls that each differ from it in one way."""
    job = bench.sized(FIRST_TRY)
    calls = {
        "first": job,
        "new horizon": replace(job, rounds=job.rounds * 3 // 2),
        "more seeds": replace(job, seeds=job.seeds * 2),
        "fourth algorithm": replace(job, algorithms=(*job.algorithms, "Isolated")),
    }
    with closing(bench.start(Side(OURS, job))) as worker:
        for name, changed in calls.items():
            yield name, worker.call(changed)["seconds"]


@functools.partial(recorded, turns=1)
def make_run(bench: Bench) -> Iterator[tuple[str, float]]:
    """Time the command of `make run` with an empty cache, and again."""
    command = [*PYTHON, "-c", "from fedjax_bandits.cli import main; main()"]
    command += ["reproduce", "fedlinucb-fig3", "--out", str(bench.new_folder()), "--overwrite"]
    command += ["--rounds", "100", "--seeds", "2"] if bench.quick else []
    variables = environment(ROOT, bench.new_folder(), bench.variables)
    for name in ("uncached", "again"):
        began = time.perf_counter()
        subprocess.run(command, env=variables, stdout=subprocess.DEVNULL, check=True)
        yield name, time.perf_counter() - began


def _byte_compile(source: Path) -> None:
    """An install does this, so users never wait for it."""
    compileall.compile_dir(source / "fedjax_bandits", quiet=1)

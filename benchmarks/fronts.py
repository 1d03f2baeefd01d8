"""Analysing a random search of 1,000 entries on 20 seeds, against running it."""

import functools
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.bench import Bench
from benchmarks.first_try import recorded
from benchmarks.workers import PYTHON, environment


@functools.partial(recorded, turns=1)
def large_search(bench: Bench) -> Iterator[tuple[str, float]]:
    """Time runs of only 1,000 rounds, without their compiles, and a first call of each analysis."""
    command = [*PYTHON, "-m", "benchmarks.fronts", "10" if bench.quick else "1000"]
    variables = environment(bench.new_folder(), bench.variables)
    yield from json.loads(subprocess.check_output(command, env=variables)).items()


def _search(entries: int) -> dict[str, float]:
    from scipy.stats import loguniform

    import fedjax_bandits as fb

    seconds = {}

    def timed(name: str, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        began = time.perf_counter()
        returned = call(*arguments, **options)
        seconds[name] = time.perf_counter() - began
        return returned

    def run(count: int) -> Any:
        search = fb.sample(
            fb.FedLinUCB(), count, alpha=loguniform(0.1, 100), beta=loguniform(0.1, 3)
        )
        env, arrivals = fb.envs.UniformBox(dim=5, arms=10), fb.arrivals.Uniform(4)
        return fb.simulate(search, env, arrivals, rounds=1000, seeds=20, progress=False)

    run(min(entries, 32))
    result = timed("simulate", run, entries)
    timed("front", fb.front, result, tune=10)
    timed("best", fb.best, result, 10, at_most={"messages": 100})
    timed("summary", fb.summary, result)
    timed("table", fb.table, result)
    return seconds


if __name__ == "__main__":
    print(json.dumps(_search(int(sys.argv[1]))))

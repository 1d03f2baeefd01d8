"""What a researcher would write without this package. None of it imports the package.

Each module's `run(job)` returns every run's final regret and messages, as
`[algorithms, seeds, 2]`, and spreads the seeds over all cores.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def cores() -> int:
    return len(os.sched_getaffinity(0))


def on_all_cores(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(function, items))

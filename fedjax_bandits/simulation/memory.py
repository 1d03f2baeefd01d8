"""How much memory is free, and the refusals when a job needs more."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import psutil

_RECORD_BYTES = 120  # of a result, for one run and one recorded round
_RUN_BYTES, _PULL_BYTES = 400, 200
_RESULT_COPIES = 3  # as it is gathered, added up and labelled

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By version of cgroups: the files of the limit and of the use, and the cache that can be dropped.
_GROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_on_host() -> float:
    """Return the free bytes of the machine, or of the container or batch job if they are fewer."""
    return min([psutil.virtual_memory().available, *_allowances()])


def free_on_each(devices: list[Any]) -> float:
    local = [device for device in devices if device.process_index == jax.process_index()]
    stats = local[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    return free_on_host() / len(local)


def bytes_in(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def check_result(algorithms: int, seeds: int, records: int, tracked: int = 0) -> None:
    """`tracked` counts the further numbers in each record."""
    each = records * (_RECORD_BYTES + 8 * tracked) + _RUN_BYTES
    size, free = algorithms * seeds * each, free_on_host()
    if _RESULT_COPIES * size > free:
        raise ValueError(
            f"with seeds={seeds:,} and record={records:,} the result takes {_gigabytes(size)}, and "
            f"{_RESULT_COPIES} times that to build, but only {_gigabytes(free)} of memory is free; "
            "use fewer seeds, a smaller record, or fewer algorithms in one call"
            + (f"; or track less than these {tracked:,} numbers a record" if tracked else "")
        )


def check_pulls(pulls: int) -> None:
    """Refuse a table with a row for each pull that would not fit."""
    if (size := pulls * _PULL_BYTES) > (free := free_on_host()):
        raise ValueError(
            f"listing {pulls:,} pulls takes {_gigabytes(size)}, but only {_gigabytes(free)} of "
            "memory is free; use fewer rounds"
        )


def too_large(label: str, problem: Any, needed: float, free: float, scratch: float) -> ValueError:
    cause = (
        f"Of that, {_gigabytes(scratch)} is the algorithm's scratch, which may grow with the rounds"
        if 2 * scratch > needed
        else "It grows with agents x dim^2"
    )
    return ValueError(
        f"one seed needs about {_gigabytes(needed)} for {label}, but only {_gigabytes(free)} of "
        f"memory is free. {cause}: use fewer agents than {problem.agents:,}, a smaller dim than "
        f"{problem.dim:,}, or dtype='float32'"
    )


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.0f} GB" if size >= 1e11 else f"{size / 1e9:.3g} GB"


def _allowances() -> Iterator[int]:
    """Yield what is left under the limit of this process's cgroup, and of each above it."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller not in _GROUP_FILES:
            continue
        limit_file, use_file, cache = _GROUP_FILES[controller]
        own = Path(path.lstrip("/"))
        for group in (_GROUPS / controller / place for place in (own, *own.parents)):
            try:
                left = int((group / limit_file).read_text()) - int((group / use_file).read_text())
            except (OSError, ValueError):  # no such group here, or its limit is "max"
                continue
            stat = group / "memory.stat"
            counts = dict(map(str.split, stat.read_text().splitlines())) if stat.exists() else {}
            yield left + int(counts.get(cache, 0))

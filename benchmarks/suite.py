"""Running the chosen targets on the CPU, and reporting them."""

import importlib.metadata
import json
from pathlib import Path
from typing import Any

from benchmarks import release1
from benchmarks.bench import Bench
from benchmarks.machine import describe_machine
from benchmarks.scaling import draw_scaling
from benchmarks.targets import TARGETS, Target
from benchmarks.workers import RELEASE_1

SCALING = "Scaling figure"
NAMES = [*(target.name for target in TARGETS), SCALING]


def select(words: list[str]) -> list[str]:
    """Return the names that hold any of the words, in any case. No words means every name."""
    for word in words:
        if not any(word.lower() in name.lower() for name in NAMES):
            raise SystemExit(f"No target's name holds {word!r}. They are:\n" + "\n".join(NAMES))
    return [name for name in NAMES if any(word.lower() in name.lower() for word in words or [""])]


def run_suite(names: list[str], out: Path, quick: bool, repeats: int) -> dict[str, Any]:
    machine = describe_machine()
    machine["versions"]["numba"] = importlib.metadata.version("numba")
    with Bench(quick, repeats, {"JAX_PLATFORMS": "cpu"}) as bench:
        skipped = _out_of_reach(bench, names)
        chosen = [t for t in TARGETS if t.name in names and t.name not in skipped]
        targets = [_measure(bench, target) for target in chosen]
        out.mkdir(parents=True, exist_ok=True)
        if SCALING in names:
            draw_scaling(bench).savefig(out / "scaling.png", dpi=120)
    report = {
        "machine": machine,
        "quick": quick,
        "targets": targets,
        "skipped": skipped,
        "disagreements": bench.disagreements,
        "rows": [row | {"race": i} for i, race in enumerate(bench.races) for row in race.values()],
        "waits": bench.records,
    }
    (out / "benchmark.json").write_text(json.dumps(report, indent=1))
    return report


def line(target: dict[str, Any]) -> str:
    verdict = {True: "met", False: "MISSED", None: ""}[target["met"]]
    return f"{target['name']:60} {target['value']:8.2f}  {target['target']:15} {verdict}"


def _out_of_reach(bench: Bench, names: list[str]) -> list[str]:
    """Without release 1, a real run stops before it begins, and a quick one skips those targets."""
    needing = [name for name in names if RELEASE_1 in name]
    try:
        if needing:
            _ = bench.release_1
    except release1.Unavailable as error:
        if not bench.quick:
            raise SystemExit(str(error)) from error
        print(f"{error} Skipping {len(needing)} targets.")
        return needing
    return []


def _measure(bench: Bench, target: Target) -> dict[str, Any]:
    value = target.measure(bench)
    met = None if bench.quick else target.met_by(value)
    result = {"name": target.name, "value": value, "target": target.bound, "met": met}
    print(line(result), flush=True)
    return result

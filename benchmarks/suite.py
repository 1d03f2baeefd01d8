"""The CPU suite: us beside three baselines, the scaling, and the targets as ratios in one run."""

import dataclasses
import importlib.metadata
import json
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.baselines import cores as all_cores
from benchmarks.jobs import DISLINUCB, FEDLINUCB, FIGURE_3, Job
from benchmarks.machine import describe_machine
from benchmarks.measure import measure, time_command

OURS = "fedjax_bandits"
SCALING = {
    "seeds": (2, 20, 200),
    "agents": (15, 100, 1000),
    "dim": (10, 25, 50),
    "rounds": (3_000, 30_000, 300_000),
}
AGREEMENT = 4  # standard errors of the difference in mean regret


@dataclasses.dataclass
class Suite:
    quick: bool
    repeats: int
    rows: dict[Any, dict[str, Any]] = dataclasses.field(default_factory=dict)

    def row(self, implementation: str, job: Job, cores: int | None = None) -> dict[str, Any]:
        """Measure a job once, however many ratios use it."""
        if self.quick:
            job = Job(job.algorithms, agents=3, dim=3, arms=4, rounds=400, seeds=8)
        if self.quick or cores == all_cores():
            cores = None
        key = (implementation, job, cores)
        if key not in self.rows:
            # NumPy compiles nothing and takes longest, so its one run is the measurement.
            repeats = 0 if implementation == "plain NumPy" else self.repeats
            self.rows[key] = measure(implementation, job, repeats, cores)
            print(_line(self.rows[key]), flush=True)
        return self.rows[key]

    def speedup(self, job: Job, baseline: str, baseline_job: Job | None = None) -> float:
        ours, theirs = self.row(OURS, job), self.row(baseline, baseline_job or job)
        check_agreement(ours, theirs)
        return theirs["seconds"] / ours["seconds"]

    def growth(self, figure: str, **change: Any) -> float:
        changed = self.row(OURS, dataclasses.replace(FEDLINUCB, **change))
        return changed[figure] / self.row(OURS, FEDLINUCB)[figure]


def check_agreement(ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    """The draws differ between implementations, so only their means can agree."""
    regrets = np.array([ours["regret"], theirs["regret"]])
    error = np.sqrt(regrets.var(axis=2, ddof=1).sum(axis=0) / regrets.shape[2])
    means = regrets.mean(axis=2)
    if not (np.abs(means[0] - means[1]) <= AGREEMENT * error).all():
        raise SystemExit(
            f"Mean regret is {means[0]}, but {theirs['implementation']} has {means[1]}"
        )


def run_suite(out: Path, quick: bool, repeats: int) -> dict[str, Any]:
    suite = Suite(quick, repeats)
    figure_3_32, fedlinucb_32 = (
        dataclasses.replace(j, dtype="float32") for j in (FIGURE_3, FEDLINUCB)
    )
    at_least = {
        "Figure 3, float64, against Numba": (suite.speedup(FIGURE_3, "Numba"), 1.0),
        "Figure 3, float32, against Numba": (suite.speedup(figure_3_32, "Numba", FIGURE_3), 1.5),
        "FedLinUCB, float64, against plain JAX": (suite.speedup(FEDLINUCB, "plain JAX"), 4.0),
        "FedLinUCB, float32, against plain JAX": (suite.speedup(fedlinucb_32, "plain JAX"), 4.0),
        "FedLinUCB against Numba": (suite.speedup(FEDLINUCB, "Numba"), None),
        "FedLinUCB against plain NumPy": (suite.speedup(FEDLINUCB, "plain NumPy"), None),
        "DisLinUCB against Numba": (suite.speedup(DISLINUCB, "Numba"), 1.5),
        "Two cores against one": (
            suite.row(OURS, FIGURE_3, 1)["seconds"] / suite.row(OURS, FIGURE_3, 2)["seconds"],
            1.5,
        ),
    }
    at_most = {
        "Ten times the rounds, time": (suite.growth("seconds", rounds=300_000), 11),
        "Ten times the rounds, memory": (suite.growth("peak_megabytes", rounds=300_000), 1.1),
        "Ten times the seeds, time": (suite.growth("seconds", seeds=200), 11),
        "1,000 agents against 15, time": (suite.growth("seconds", agents=1000), 4),
        "Figure 3, peak megabytes": (suite.row(OURS, FIGURE_3)["peak_megabytes"], 1500),
        "Compiles in a call with other numbers": (suite.row(OURS, FIGURE_3)["recompiles"], 0),
    }
    if not quick:
        first, repeated = time_command("reproduce", "fedlinucb-fig3")
        at_most |= {
            "First make run, seconds": (first, 90),
            "Repeated make run, seconds": (repeated, 30),
        }
    targets = [_target(name, *pair, "at least") for name, pair in at_least.items()]
    targets += [_target(name, *pair, "at most") for name, pair in at_most.items()]

    out.mkdir(parents=True, exist_ok=True)
    _scaling_figure(suite).savefig(out / "scaling.png", dpi=120)
    machine = describe_machine()
    machine["versions"]["numba"] = importlib.metadata.version("numba")
    report = {
        "machine": machine,
        "quick": quick,
        "targets": targets,
        "rows": [*suite.rows.values()],
    }
    (out / "benchmark.json").write_text(json.dumps(report, indent=1))
    return report


def _target(name: str, value: float, bound: float | None, side: str) -> dict[str, Any]:
    if bound is None:
        return {"name": name, "value": value, "target": "", "met": None}
    met = value >= bound if side == "at least" else value <= bound
    return {"name": name, "value": value, "target": f"{side} {bound:g}", "met": met}


def _scaling_figure(suite: Suite) -> Figure:
    figure = Figure(figsize=(11, 2.8), layout="constrained")
    for ax, (name, sizes) in zip(figure.subplots(1, 4, sharey=True), SCALING.items(), strict=True):
        rows = [suite.row(OURS, dataclasses.replace(FEDLINUCB, **{name: size})) for size in sizes]
        measured = [row["job"][name] for row in rows]
        ax.loglog(measured, [row["seconds"] for row in rows], "o-", color="#0072B2")
        ax.set_xticks(measured, [f"{size:,}" for size in measured])
        ax.set_xticks([], minor=True)
        ax.set_xlabel({"dim": "dimension"}.get(name, name).capitalize())
        ax.grid(alpha=0.3)
    figure.axes[0].set_ylabel("Seconds, compile apart")
    return figure


def _line(row: dict[str, Any]) -> str:
    job = row["job"]
    sizes = " ".join(f"{name}={job[name]}" for name in SCALING)
    return (
        f"{row['implementation']:14} {'+'.join(job['algorithms']):26} {job['dtype']} {sizes:43} "
        f"{row['cores']} cores {row['seconds']:6.2f} s  compile {row['compile_seconds']:4.1f} s  "
        f"{row['pulls_per_second']:10,.0f} pulls/s {row['peak_megabytes']:5.0f} MB"
    )

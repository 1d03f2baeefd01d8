"""The benchmarks still run, and their checks can fail. Nothing here looks at a time."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import suite
from benchmarks.bench import Bench
from benchmarks.jobs import Job
from benchmarks.targets import TARGETS, Target
from benchmarks.workers import NUMBA, OURS, PLAIN_JAX, ROOT, Side

RUNS = np.array([[[10.0, 4], [11, 6], [12, 8]]])  # one algorithm's regret and messages, by seed


class Scripted:
    """A worker that notes its calls, and takes the seconds that it is told to."""

    def __init__(self, name, seconds, calls, result=RUNS):
        self.name, self.seconds, self.calls, self.result = name, iter(seconds), calls, result

    def call(self, job):
        self.calls.append(self.name)
        reply = {"platform": "cpu", "cores": 1, "peak_megabytes": 1}
        return reply | {"seconds": next(self.seconds), "result": self.result}

    def close(self):
        self.calls.append(f"close {self.name}")


@pytest.mark.slow
def test_the_quick_suite(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "benchmarks", "--quick", "--out", tmp_path], cwd=ROOT, check=True
    )
    report = json.loads((tmp_path / "benchmark.json").read_text())
    values = {target["name"]: target["value"] for target in report["targets"]}
    assert list(values) == [t.name for t in TARGETS]
    assert np.isfinite(list(values.values())).all()
    assert values["Figure 3: compiles for other numbers"] == 0
    assert len({row["implementation"] for row in report["rows"]}) == 5
    assert {"processor", "cores", "versions"} <= set(report["machine"])
    assert (tmp_path / "scaling.png").exists()


def test_sides_take_turns_and_the_ratio_is_of_pairs(monkeypatch):
    calls, seconds = [], {NUMBA: [9, 0.2, 0.8, 0.3], OURS: [9, 0.1, 0.4, 0.3]}
    workers = {name: Scripted(name, times, calls) for name, times in seconds.items()}
    monkeypatch.setattr(Bench, "start", lambda _, side: workers[side.implementation])
    with Bench(False, 3, {}) as bench:
        assert bench.time_ratio(Side(NUMBA, Job()), Side(OURS, Job())) == 2
    assert calls == [NUMBA, OURS] * 4 + [f"close {NUMBA}", f"close {OURS}"]


def test_a_process_lives_only_while_races_need_it(monkeypatch):
    calls = []
    monkeypatch.setattr(Bench, "start", lambda _, side: Scripted(side[0], [1] * 3, calls))
    with Bench(False, 1, {}) as bench:
        bench.race(Side(NUMBA, Job()), Side(OURS, Job()))
        calls.clear()
        bench.race(Side(PLAIN_JAX, Job()), Side(OURS, Job()))
        bench.race(Side(OURS, Job()), Side(NUMBA, Job()))  # they have met
        assert calls == [f"close {NUMBA}", PLAIN_JAX, PLAIN_JAX, OURS]


@pytest.mark.parametrize(
    ("baseline", "change", "complaint"),
    [
        (NUMBA, [1, 1], None),
        (NUMBA, [10, 0], "mean regret"),
        (NUMBA, [np.nan, 0], "mean regret"),
    ],
)
def test_a_race_notes_a_baseline_that_disagrees(monkeypatch, baseline, change, complaint):
    results = {OURS: RUNS, baseline: RUNS + change}
    workers = {name: Scripted(name, [1, 1], [], runs) for name, runs in results.items()}
    monkeypatch.setattr(Bench, "start", lambda _, side: workers[side.implementation])
    with Bench(False, 1, {}) as bench:
        bench.race(Side(OURS, Job()), Side(baseline, Job()))
    assert [complaint in text for text in bench.disagreements] == [True] * bool(complaint)


def test_a_target_can_be_missed():
    assert [Target("", None, at_least=2).met_by(value) for value in (1, 2)] == [False, True]
    assert [Target("", None, at_most=0).met_by(value) for value in (0, 1)] == [True, False]
    assert Target("", None).met_by(1) is None


def test_only_matches_names():
    assert len(set(suite.NAMES)) == len(suite.NAMES)
    assert suite.select([]) == suite.NAMES
    assert [name[:5] for name in suite.select(["async", "DisBE-LUCB:"])] == ["Async", "DisBE"]
    with pytest.raises(SystemExit, match="No target's name holds 'typo'"):
        suite.select(["OFUL", "typo"])


def run_gpu_script(*arguments, cwd, **variables):
    command = [sys.executable, ROOT / "benchmarks/gpu.py", *arguments]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "XDG_CACHE_HOME": str(cwd)} | variables
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def test_the_gpu_script_says_when_there_is_no_gpu(tmp_path):
    finished = run_gpu_script(cwd=tmp_path)
    assert finished.returncode == 0
    assert "No GPU" in finished.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_gpu_script_rehearses_on_a_cpu(tmp_path):
    finished = run_gpu_script("--rehearse", cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    report = json.loads((tmp_path / "results/benchmark/gpu.json").read_text())
    assert report["agreement"]
    assert {row["call"] for row in report["rows"]} == {"simulate", "rollout"}
    assert all(row["pulls_per_second"] > 0 for row in report["rows"])

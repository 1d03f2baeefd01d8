"""The benchmarks still run. Nothing here looks at a time."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.suite import check_agreement

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
def test_the_quick_suite(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "benchmarks", "--quick", "--out", tmp_path], cwd=ROOT, check=True
    )
    report = json.loads((tmp_path / "benchmark.json").read_text())
    assert len({row["implementation"] for row in report["rows"]}) == 4
    assert {"processor", "cores", "versions"} <= set(report["machine"])
    assert (tmp_path / "scaling.png").exists()


def test_disagreeing_regret_stops_the_suite():
    ours = {"regret": [[10, 11, 12]]}
    check_agreement(ours, {"regret": [[11, 12, 13]]})
    with pytest.raises(SystemExit, match="Numba"):
        check_agreement(ours, {"regret": [[20, 21, 22]], "implementation": "Numba"})


def run_gpu_script(*arguments, cwd):
    command = [sys.executable, ROOT / "benchmarks/gpu.py", *arguments]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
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
    assert all(row["pulls_per_second"] > 0 for row in report["rows"])

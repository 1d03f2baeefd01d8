"""What users install runs the main job away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_runs_figure_3(tmp_path, source):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", tmp_path / "env")
    run(tmp_path / "env/bin/pip", "install", "--quiet", "--no-compile", requirement)
    assert list(tmp_path.glob("env/lib/*/site-packages/fedjax_bandits/py.typed"))

    command = ["reproduce", "fedlinucb-fig3", "--rounds", "300", "--seeds", "2", "--out", "out"]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": ""}
    assert "FedLinUCB" in run(
        tmp_path / "env/bin/fedjax-bandits", *command, cwd=tmp_path, env=environment
    )
    assert {path.suffix for path in (tmp_path / "out").iterdir()} >= {".nc", ".csv", ".png", ".pdf"}

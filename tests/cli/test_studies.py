"""A study from the command line: the user's classes, swept problems, more seeds, and merging."""

import sys
from pathlib import Path

import pytest
import xarray as xr

import fedjax_bandits as fb
from fedjax_bandits.cli.experiment_file import read_experiment
from fedjax_bandits.simulation import batches
from fedjax_bandits.simulation.study import make_study
from tests.cli.calling import call

STUDY = """
rounds = 30
seeds = 2
track = ["agent_pulls"]
env = { type = "UniformBox", dim = 2, arms = 3 }
arrivals = { type = "Uniform", sweep.agents = [2, 3] }
algorithms.UniformRandom = {}
"""
OWN_STUDY = """
rounds = 2
seeds = 1
track = [{ type = "mine.Played", arm = 2 }]
env.type = "Recorded"
env.features = [[[1], [1], [1]], [[1], [1], [1]]]
env.rewards = [[0, 1, 2], [0, 1, 2]]
arrivals = { type = "Uniform", agents = 2 }
algorithms.Stubborn = { type = "mine.Stubborn", arm = 2 }
"""
MODULE = """
import pathlib
import fedjax_bandits as fb
from tests.cli.calling import PROBLEM, call, contents, refusal

pathlib.Path("imported").touch()

@fb.component
class Stubborn(fb.UniformRandom):
    arm: int = fb.static()

    def choose(self, problem, state, offer):
        return self.arm

@fb.component
class Played(fb.Metric):
    arm: float

    def of_pull(self, pull, draw, regret):
        return pull.arm == self.arm
"""


def plain(seeds):
    env, arrivals = fb.envs.UniformBox(2, 3), fb.sweep(fb.arrivals.Uniform(2), agents=[2, 3])
    options = {"rounds": 30, "seeds": seeds, "track": ["agent_pulls"]}
    return fb.simulate(fb.UniformRandom(), env, arrivals, **options)


@pytest.fixture(autouse=True)
def study(monkeypatch, unrendered):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("s.toml").write_text(STUDY)
    yield
    sys.modules.pop("mine", None)


@pytest.mark.slow
def test_a_checkpoint_grows_to_more_seeds(monkeypatch):
    call("run s.toml --checkpoint work")
    played, play_batch = [], batches.play_batch

    def counted(plan, batch, *rest):
        played.extend(batch.runs)
        play_batch(plan, batch, *rest)

    monkeypatch.setattr("fedjax_bandits.simulation.runner.play_batch", counted)
    call("run s.toml --checkpoint work --seeds 3 --overwrite")
    assert played == [2, 2]  # the third seed, for each of the arrivals
    xr.testing.assert_identical(fb.load("results/s.nc"), plain(3))
    stems = {file.stem for file in Path("results").glob("*.png")}
    assert stems == {"s", "s_by-arrivals", "s_agent_pulls"}
    assert "UniformRandom with Uniform(agents=3)" in Path("results/summary.csv").read_text()
    call("plot results/s.nc --x agents --width column --out figure.pdf")


@pytest.mark.slow
def test_results_of_two_machines_merge(no_figures):
    call("run s.toml --out a")
    call("run s.toml --out b --first-seed 2")
    call("merge a b --out all.nc")
    whole = plain(4)
    xr.testing.assert_identical(fb.load("all.nc"), whole)
    assert "add --overwrite" in call("merge a b --out all.nc", status=1)
    call("run s.toml --out c --rounds 20")
    assert "rounds is 30 in one" in call("merge a c --out all.nc --overwrite", status=1)
    xr.testing.assert_identical(fb.load("all.nc"), whole)


def test_a_preset_and_a_left_out_noise_follow_each_swept_problem():
    text = STUDY.replace("arms = 3", "arms = 3, sweep.noise_std = [0.1, 1]")
    Path("s.toml").write_text(text + 'algorithms.Fed.type = "FedLinUCB.paper"')

    def simulate(_, *parts, **options):
        jobs = make_study(*parts, **options, dtype=None).jobs
        for job, (noise, agents) in zip(jobs, [(0.1, 2), (0.1, 3), (1, 2), (1, 3)], strict=True):
            told = fb.FedLinUCB.paper(agents=agents, dim=2, rounds=30, noise_std=noise)
            assert job.algorithms["Fed"].beta == pytest.approx(told.beta)
        raise StopIteration

    with pytest.raises(StopIteration):
        read_experiment(Path("s.toml")).run(simulate)


def test_a_file_runs_the_users_classes_only_with_import(no_figures):
    Path("own").mkdir()
    Path("own/s.toml").write_text(OWN_STUDY)
    Path("own/mine.py").write_text(MODULE)
    assert "add --import mine" in call("run own/s.toml", status=1)
    assert not Path("imported").exists()
    assert "there is no module yours" in call("run own/s.toml --import yours", status=1)
    assert "such as mine for mine.py" in call("run own/s.toml --import mine.py", status=1)

    call("run own/s.toml --import mine")
    assert fb.load("results/s.nc")["played"][0, 0, -1] == 2
    del sys.modules["mine"]
    assert "Already done" in call("run own/s.toml --import mine")

    del sys.modules["mine"]
    Path("own/mine.py").write_text(MODULE.replace("return self.arm", "return self.arm - 1"))
    assert "from other settings" in call("run own/s.toml --import mine", status=1)
    call("run own/s.toml --import mine --overwrite")
    assert fb.load("results/s.nc")["played"][0, 0, -1] == 0

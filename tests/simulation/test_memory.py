"""The memory plan counts everything, and refuses early."""

import contextlib
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

import fedjax_bandits as fb
from fedjax_bandits.simulation import memory, runner, sizing
from fedjax_bandits.storage import archives
from fedjax_bandits.storage.files import atomic_write
from tests.simulation.small import RANDOM, interrupt, simulate

pytestmark = pytest.mark.usefixtures("no_edits")
GB = 10**9


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """A machine with 8 GB free. Call it to write files of its cgroups."""
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=8 * GB))
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write


def group(place, limit, used):
    return {f"{place}/memory.max": limit, f"{place}/memory.current": used}


def old_group(place, limit, used):
    return {f"{place}/memory.limit_in_bytes": limit, f"{place}/memory.usage_in_bytes": used}


GROUPS = {
    "no cgroups": ({}, 8),
    "container": ({"own": "0::/"} | group(".", 3 * GB, GB), 2),
    "no limit": ({"own": "0::/"} | group(".", "max", GB), 8),
    "the host has less": ({"own": "0::/"} | group(".", 20 * GB, GB), 8),
    "a step of a job": (
        {"own": "0::/job/step"} | group("job/step", "max", 0) | group("job", 4 * GB, GB),
        3,
    ),
    "a cache can be dropped": (
        {"own": "0::/", "memory.stat": f"anon 5\ninactive_file {GB}"} | group(".", 3 * GB, 3 * GB),
        1,
    ),
    "version 1": ({"own": "5:cpu:/x\n4:memory:/job"} | old_group("memory/job", 6 * GB, GB), 5),
    "version 1, in a container": ({"own": "4:memory:/docker/a"} | old_group("memory", GB, 0), 1),
}


@pytest.mark.parametrize(("files", "free"), GROUPS.values(), ids=GROUPS)
def test_free_memory_is_the_least_of_the_host_and_the_cgroups(machine, files, free):
    machine(files)
    assert memory.free_on_host() == free * GB


@fb.component
class Large(fb.UniformRandom):
    def init(self, problem, key):
        return jnp.zeros(10**6, jnp.int32)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a device has its own memory")
def test_a_cgroups_limit_refuses_a_job(machine):
    machine({"own": "0::/"} | group(".", 5_000_000, 0))
    with pytest.raises(ValueError, match=r"one seed needs about .* only 0\.005 GB"):
        simulate(Large())


@pytest.mark.slow
def test_a_resumed_job_keeps_to_a_smaller_limit(tmp_path, monkeypatch):
    options = {"rounds": 600, "seeds": 20, "checkpoint": tmp_path / "work.npz"}
    with monkeypatch.context() as patch:
        patch.setattr(sizing, "_MANY_RUNS", 20)  # batches of five
        patch.setattr(sizing, "_CACHE_BYTES", GB)
        interrupt(simulate, Large(), **options)
    assert len(np.load(options["checkpoint"])["0/runs"]) >= 5  # a batch for each thread
    with pytest.raises(ValueError, match=r"one seed needs about .* memory"):
        simulate(Large(), memory_limit=5e6, **options)

    playing, at_once, play_batch = set(), [], runner.play_batch

    def watched(plan, batch, *others):
        playing.add(batch)
        at_once.append(len(playing) * (plan.batch_size or 1))
        play_batch(plan, batch, *others)
        playing.remove(batch)

    monkeypatch.setattr(runner, "play_batch", watched)
    resumed = simulate(Large(), memory_limit=1.5e7, **options)
    assert at_once == [1] * 20
    expected = simulate(RANDOM, rounds=600, seeds=20)
    np.testing.assert_allclose(resumed["regret"], expected["regret"], rtol=1e-12)


@fb.component
class Wasteful(fb.UniformRandom):
    """Its state is nothing, but it sorts 80 MB to choose."""

    def choose(self, problem, state, offer):
        return jnp.sort(jnp.sin(jnp.arange(10.0**7) * offer.round))[5] > 0


def test_any_algorithms_scratch_counts():
    with pytest.raises(ValueError, match=r"needs about 0\.\d+ GB for Wasteful.* scratch"):
        simulate(Wasteful(), rounds=2, memory_limit=5e7)


@pytest.mark.slow
def test_the_scratch_of_sampled_gram_matrices_counts():
    setting = (fb.DisBELUCB(gram_samples=1000), fb.envs.UniformBox(25, 25), fb.arrivals.Everyone(2))
    with pytest.raises(ValueError, match=r"needs about \d\.\d+ GB .* scratch"):
        simulate(*setting, rounds=10**6, memory_limit=1e8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rounds": 10**5, "record": 10**5, "seeds": 10**5}, "seeds=100,000 and record=100,000"),
        ({"seeds": 10**9}, "seeds=1,000,000,000"),
        ({"seeds": np.int32(10**9)}, "seeds=1,000,000,000"),
        ({"seeds": range(10**9)}, "seeds=1,000,000,000"),
        ({"rounds": 10**9, "record": 10**9}, "record=1,000,000,000"),
        ({"rounds": 10**9, "record": range(1, 10**9)}, "record=999,999,999"),
    ],
    ids=str,
)
def test_a_result_that_cannot_fit_is_refused(options, message, compiles):
    with pytest.raises(ValueError, match=message):
        simulate(RANDOM, **options)
    assert not compiles


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ((fb.OFUL(), fb.envs.UniformBox(10**6, 3)), "lower dim=1,000,000"),
        ((fb.FedLinUCB(), fb.envs.UniformBox(50, 3), fb.arrivals.Uniform(10**7)), "10,000,000"),
        ((fb.DecBELUCB(), fb.envs.Pool(2, 3), fb.arrivals.Everyone(10**5)), "100,000"),
        ((fb.SWLinUCB(window=10**10),), r"shape \(10000000000, 2\); lower window=10,000,000,000"),
    ],
    ids=["dim", "agents", "graph", "window"],
)
def test_a_run_that_cannot_fit_is_refused(setting, message):
    with pytest.raises(ValueError, match=message):
        simulate(*setting)


def test_nor_is_it_begun_step_by_step():
    crowd = fb.arrivals.Uniform(10**7)
    with pytest.raises(ValueError, match=r"needs about .* lower agents=10,000,000 or dim=50"):
        fb.inspect(fb.Isolated(), fb.envs.UniformBox(50, 3), crowd, rounds=5)
    with pytest.raises(ValueError, match=r"needs about .* lower agents=10,000,000 or dim=50"):
        fb.Policy(fb.Isolated(), agents=10**7, arms=3, dim=50, rounds=5)


@pytest.mark.skipif(sys.platform != "linux", reason="others do not enforce these limits")
@pytest.mark.parametrize(("limit", "taken"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_limit_of_the_process_counts(limit, taken):
    process, kind = psutil.Process(), getattr(psutil, limit)
    before = process.rlimit(kind)
    process.rlimit(kind, (getattr(process.memory_info(), taken) + 5 * GB, before[1]))
    try:
        assert memory.free_on_host() == pytest.approx(5 * GB, rel=0.05)
    finally:
        process.rlimit(kind, before)


@pytest.mark.slow
def test_checkpoints_write_little_more_than_the_result(tmp_path, monkeypatch):
    sizes = []

    @contextlib.contextmanager
    def counted(path):
        with atomic_write(path) as temporary:
            yield temporary
        sizes.append(path.stat().st_size)

    monkeypatch.setattr(archives, "atomic_write", counted)
    result = simulate(RANDOM, seeds=400, checkpoint=tmp_path / "work.npz", memory_limit=1e6)
    assert result.nbytes / 2 < sum(sizes) < 10 * result.nbytes

"""A new process takes the package's own programs from disk, and never a stale or broken one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fedjax_bandits as fb
from fedjax_bandits.simulation.own_code import own_code

SCRIPT = """
import json, jax, numpy as np, fedjax_bandits as fb
traces = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: traces.append(event))
algorithm, dim = fb.UniformRandom(), 1
{edit}
pays_its_index = fb.envs.Recorded(np.ones((50, 8, dim)), np.tile(np.arange(8.0), (50, 1)))
result = fb.simulate(algorithm, pays_its_index, fb.arrivals.Uniform(2), rounds=50, seeds=1)
print(json.dumps([result.reward.values[0, 0, -1] / 50, any("mlir" in name for name in traces)]))
"""


@pytest.fixture
def run(tmp_path):
    """Return a new process's mean reward, and whether it lowered a program."""
    shutil.copytree(Path(fb.__file__).parent, tmp_path / "fedjax_bandits")
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    variables.pop("JAX_COMPILATION_CACHE_DIR", None)

    def run(edit=""):
        command = [sys.executable, "-c", SCRIPT.format(edit=edit)]
        return tuple(json.loads(subprocess.check_output(command, cwd=tmp_path, env=variables)))

    return run


@pytest.mark.slow
def test_a_second_process_lowers_nothing_until_the_package_is_edited(run, tmp_path):
    reward, lowered = run()
    assert lowered
    assert run() == (reward, False)
    with (tmp_path / "fedjax_bandits/algorithms/uniform_random.py").open("a") as source:
        source.write("UniformRandom.choose = lambda *_: 7\n")
    assert run() == (7, True)
    assert run() == (7, False)


@pytest.mark.slow
def test_damaged_programs_are_traced_again(run, tmp_path):
    reward, _ = run()
    first, second, *rest = tmp_path.glob("fedjax-bandits/*.program")
    first.write_bytes(first.read_bytes()[:-9])
    second.write_bytes(b"")
    for file in rest:
        file.unlink()
    # JAX's cache still has them. One that was read from there would be shelved without its code.
    assert [run(), run()] == [(reward, True)] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "edit",
    [
        "fb.UniformRandom.choose = lambda *_: arm",
        "algorithm = fb.component(type('UniformRandom', (fb.UniformRandom,), "
        "dict(choose=lambda *_: arm, __module__='__main__')))()",
    ],
    ids=["patched", "subclassed"],
)
def test_a_users_code_is_traced_each_time(run, edit):
    assert [run(f"arm = {arm}; {edit}") for arm in (2, 2, 5)] == [(2, True), (2, True), (5, True)]


@pytest.mark.slow
def test_a_shelved_program_may_call_lapack(run):
    edit = "algorithm, dim = fb.OFUL(choice='thompson'), 40"
    assert run(edit)[0] == run(edit)[0]


@pytest.mark.parametrize(
    ("name", "value", "patched"),
    [
        ("fedjax_bandits.kernels.health.RISK_LIMIT", 0.123, False),
        ("fedjax_bandits.kernels.fit_model", fb.kernels.prior_model, False),
        ("fedjax_bandits.OFUL.choose", lambda *_: 0, True),
    ],
)
def test_any_change_to_the_loaded_package_is_seen(name, value, patched, monkeypatch):
    before = own_code()
    with monkeypatch.context() as patch:
        patch.setattr(name, value)
        assert own_code().digest != before.digest
        assert own_code().patched == patched
    assert own_code() == before == (before.digest, False)

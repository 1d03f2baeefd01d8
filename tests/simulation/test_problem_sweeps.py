"""Sweeps over environments and arrivals, and all that reads their axes."""

import json

import numpy as np
import pytest
import xarray as xr

import fedjax_bandits as fb
from tests.simulation.small import ENV, RANDOM, SHARES_PROGRAMS, TWO, simulate

ALGORITHMS = fb.sweep(fb.OFUL(), beta=[0.1, 30]) | {"Random": RANDOM}
ENVS, ARRIVALS = fb.sweep(ENV, noise_std=[0.3, 1]), fb.sweep(TWO, agents=[2, 3])
OPTIONS = {"seeds": 4, "record": 5, "track": ["agent_regret", "agent_messages", "arms"]}
pytestmark = [SHARES_PROGRAMS, pytest.mark.usefixtures("no_edits")]


@pytest.fixture(scope="module")
def result():
    return simulate(ALGORITHMS, ENVS, ARRIVALS, **OPTIONS)


@pytest.mark.parametrize(("env", "arrivals"), [*zip(ENVS, reversed(ARRIVALS), strict=True)])
def test_each_slice_equals_the_single_run(result, env, arrivals):
    single = simulate(ALGORITHMS, ENVS[env], ARRIVALS[arrivals], **OPTIONS)
    found = result.sel(env=env, arrivals=arrivals).dropna("agent", how="all")
    assert found["noise_std"] == ENVS[env].noise_std
    assert found["agents"] == ARRIVALS[arrivals].agents
    xr.testing.assert_equal(found.drop_vars(["env", "arrivals", "noise_std", "agents"]), single)
    assert fb.summary(result).loc[env, arrivals].equals(fb.summary(single))
    # Only p differs, since it allows for the rows of the other problems.
    whole, part = (fb.compare(one, "Random").drop(columns="p") for one in (result, single))
    assert whole.loc[env, arrivals].equals(part)
    tuned, alone = fb.best(result, tune=2).sel(env=env, arrivals=arrivals), fb.best(single, tune=2)
    assert tuned["chosen"].values.tolist() == alone["algorithm"].values.tolist()
    np.testing.assert_array_equal(tuned["regret"], alone["regret"])


def test_the_axes_survive_a_file_a_merge_and_a_table(result, tmp_path):
    settings = json.loads(result.attrs["settings"])
    assert [env["noise_std"] for env in settings["env"].values()] == [0.3, 1]
    for name, whole in {"all": result, "tuned": fb.best(result, tune=2)}.items():
        fb.save(whole, tmp_path / f"{name}.nc")
        xr.testing.assert_identical(fb.load(tmp_path / f"{name}.nc"), whole)
    halves = [result.sel(seed=[2, 3]), result.sel(seed=[0, 1], env=list(ENVS)[::-1])]
    xr.testing.assert_identical(fb.merge(halves), result)
    lines = fb.table(fb.summary(result)).splitlines()
    assert r"{c}{noise\_std = 0.3}" in lines[2]
    assert lines[4].startswith("Algorithm & agents = 2 & ")


def test_a_plot_runs_along_any_swept_setting(result):
    means = result["regret"].isel(round=-1).mean("seed")
    for x, axis, other, along in [
        ("agents", "arrivals", "env", [2, 3]),
        ("noise_std", "env", "arrivals", [0.3, 1]),
        ("env", "env", "arrivals", [0, 1]),
    ]:
        panels = fb.plot(result, x=x, error=None).axes
        assert [panel.get_title() for panel in panels] == result[other].values.tolist()
        for panel in panels:
            assert [line.get_label() for line in panel.lines] == list(ALGORITHMS)
            for line in panel.lines:
                expected = means.sel({other: panel.get_title(), "algorithm": line.get_label()})
                assert expected.dims == (axis,)
                np.testing.assert_allclose(line.get_xydata().T, [along, expected])
    sweep, level = fb.plot(result, x="beta", error=None).axes[3].lines
    np.testing.assert_allclose(sweep.get_xydata().T, [[0.1, 30], means[1, 1, :2]])
    np.testing.assert_allclose(level.get_ydata(), means[1, 1, 2])
    assert len(fb.plot(result).axes) == 8
    assert [len(panel.lines) for panel in fb.plot(result[{"env": 0}], "agent_regret").axes[:6]] == [
        *[2] * 3,
        *[3] * 3,
    ]
    with pytest.raises(ValueError, match="did you mean 'agents'"):
        fb.plot(result, x="agent")


def test_entries_that_differ_in_numbers_share_a_compile(result, compiles):
    simulate(ALGORITHMS, fb.sweep(ENV, noise_std=[0.2, 0.4, 0.6]), **OPTIONS)
    assert compiles == []


def test_an_instance_depends_only_on_its_seed():
    env = fb.envs.UniformBox(2, 3, theta="random")
    alone, among = simulate(RANDOM, env, seeds=[2]), simulate(RANDOM, env, seeds=3)
    xr.testing.assert_equal(alone, among.sel(seed=[2]))


def test_a_dict_of_ones_own_gets_the_values_that_differ():
    arrivals = {"even": TWO, "skewed": fb.arrivals.Weighted([5, 1, 1])}
    result = simulate(RANDOM, fb.sweep(ENV, theta=["ones", "random"]), arrivals)
    assert result["agents"].values.tolist() == [2, 3]
    assert result["theta"].values.tolist() == ["ones", "random"]
    ticks = fb.plot(result, x="theta").axes[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["ones", "random"]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({}, "env needs one or more text labels"),
        ({5: ENV}, "env needs one or more text labels"),
        ({"good": ENV, "bad": TWO}, "with bad: env must be an object such as"),
    ],
)
def test_a_bad_dict_is_refused_before_any_work(env, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        simulate(RANDOM, env, checkpoint=tmp_path / "work.npz")
    assert not list(tmp_path.iterdir())

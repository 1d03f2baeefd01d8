"""The studies of the two lower bounds, of the spectral gap and of ExpPol, at small sizes."""

import numpy as np
import pytest

import fedjax_bandits as fb
from fedjax_bandits.reproductions import exppol, lower_bounds, spectral_gap
from tests.reproductions.reproducing import reproduce


@pytest.mark.slow
def test_a_few_bits_an_entry_beat_silence_and_coarser_ones_tell_nothing(monkeypatch):
    monkeypatch.setattr(lower_bounds, "_PAIR_AGENTS", 256)
    monkeypatch.setattr(lower_bounds, "_BATCHES", (3, 9))  # 9 do not fit, and are left out
    monkeypatch.setattr(lower_bounds, "_RESOLUTIONS", (64, 1))
    outputs = reproduce("bit-budget", rounds=100, seeds=10)
    table = outputs.tables["final"].loc["wide"]
    silent, coarse, fine = table["regret_per_agent"]
    assert coarse == pytest.approx(100 * 0.2 / 2, rel=0.01)  # uniform play
    assert fine < silent / 2
    # Twice, an entry is -1, 0 or 1 on the way up, and one of 513 values on the way down.
    assert table["bits_over_dN"].tolist()[:2] == [0, 2 * (2 + 10)]
    levels = {line.get_label(): line.get_ydata()[0] for line in outputs.figures[""].axes[0].lines}
    assert levels["Bound under 16 bits"] == pytest.approx(20 / 1250)


@pytest.mark.slow
def test_no_algorithm_beats_the_bound_on_the_hypercube_and_the_extremes_come_near(monkeypatch):
    for name, values in {"_ALPHAS": [1], "_RATIOS": [1e7], "_THRESHOLDS": [100]}.items():
        monkeypatch.setattr(lower_bounds, name, values)
    monkeypatch.setattr(lower_bounds, "_MULTIPLES", (1 / 8, 1))
    outputs = reproduce("message-budget", rounds=1600, seeds=20)
    theorem, worst = outputs.tables["theorem"], outputs.tables["worst"]
    least = fb.bounds.regret_with_few_messages(theorem["messages"], agents=64, dim=4, pulls=1600)
    assert (theorem["regret"] + 3 * theorem["regret_se"] > least).all()
    assert (worst["regret"] >= theorem["regret"]).all()
    # The worst regret falls from the order of d sqrt(M T) to that of d sqrt(T).
    scaled = worst["regret"][["Isolated", "OFUL"]] / (4 * np.sqrt([64 * 1600, 1600]))
    assert scaled.between(0.45, 0.8).all()
    for panel, table in zip(outputs.figures[""].axes, (theorem, worst), strict=True):
        (line,) = (line for line in panel.lines if line.get_label() == "OFUL")
        assert line.get_xydata().tolist() == [[3200, table.loc["OFUL", "regret"]]]


def test_the_agents_of_the_hypercube_must_act_equally_often():
    with pytest.raises(ValueError, match="rounds must be a multiple of the 64 agents"):
        reproduce("message-budget", rounds=100)


@pytest.mark.slow
def test_a_ring_has_its_known_gap_and_pays_for_each_step_of_gossip(monkeypatch):
    monkeypatch.setattr(spectral_gap, "_AGENTS", 24)
    monkeypatch.setattr(spectral_gap, "_DISTANCES", {"Rings": {"ring": [1]}})
    ring = reproduce("spectral-gap", rounds=1000, seeds=4).tables["final"].loc["ring"]
    assert ring["spectral_gap"] == pytest.approx((2 - 2 * np.cos(np.pi / 12)) / 3, rel=1e-4)
    assert ring["scalars"] == 3 * 2 * 24 * 4 * ring["gossip_steps"]
    assert 0.4 * ring["gossip_steps"] < ring["extra_regret"] < ring["delay_term"]


def test_lemma_b_1_only_exppol_keeps_the_deviation_near_its_least():
    learnt, design = exppol.deviations(exppol.decision_sets(16))
    # A G-optimal design pulls each of 8 rare arms in one of 8 * 9 rounds. The best is one in 16.
    assert design == pytest.approx(np.sqrt(72), rel=1e-3)
    assert np.sqrt(16) <= learnt < np.sqrt(16 * np.log(16))


@pytest.mark.slow
def test_exppol_is_scored_on_other_seeds_than_those_that_tune_it(monkeypatch):
    sizes = {"_AGENTS": 5, "_DIM": 4, "_DIMS": (16,), "_GAPS": (0.1, 0.3), "_BETAS": (1, 1000)}
    for name, value in sizes.items():
        monkeypatch.setattr(exppol, name, value)
    outputs = reproduce("exppol", rounds=400, seeds=3)
    assert outputs.results[""]["seed"].values.tolist() == [0, 1, 2]
    grid = fb.summary(outputs.results["grid"].sel(seed=[0, 1, 2]))["regret"] / 5
    for (env, _), row in outputs.tables["regret-per-agent"].iterrows():
        assert row["regret"] == pytest.approx(grid[env, row["chosen"]])
    # With beta = 1000 nothing is eliminated, so the design plays the one bad arm of three evenly.
    assert grid.iloc[-1] == pytest.approx(400 * 0.3 / 3, rel=0.05)

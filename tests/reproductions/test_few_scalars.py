import numpy as np
import pytest
from scipy.linalg import eigvalsh

import fedjax_bandits as fb
from fedjax_bandits.reproductions import beliefs, few_scalars
from tests.reproductions.reproducing import reproduce


@pytest.mark.slow
def test_fronts_are_chosen_on_other_seeds_and_drawn_as_measured(monkeypatch):
    problem = few_scalars._Problem("Small", fb.envs.Pool(2, 3, 4), 4, 100_000)
    monkeypatch.setattr(few_scalars, "_PROBLEMS", {"small": problem})
    monkeypatch.setattr(few_scalars, "_BATCHES", (3, 30))
    outputs = reproduce("few-scalars", rounds=200, seeds=2)

    # Syncs after rounds 1, 4, 16 and 64, of d^2 + d or of d scalars each way.
    scalars = outputs.tables["untuned"].loc["small", "scalars"]
    assert scalars[["DisLinUCB, on the grid", "Planned LinUCB"]].tolist() == [4 * 8 * 6, 4 * 8 * 2]

    fronts, grid = outputs.tables["fronts"].loc["small"], outputs.results["small-grid"]
    regrets = grid["regret"].isel(round=-1).to_pandas() / 4
    np.testing.assert_allclose(
        fronts["regret_per_agent"], regrets.loc[fronts.index, :1].mean(axis=1)
    )
    for _, tuning in regrets[2].groupby(grid["family"].values):
        assert tuning.min() == tuning.reindex(fronts.index).min()
    lines = {line.get_label(): line.get_ydata() for line in outputs.figures[""].axes[0].lines}
    for family in ("DisLinUCB", "DisBE-LUCB", "Planned LinUCB", "Silent agents"):
        rows = fronts["regret_per_agent"].filter(like=family)
        np.testing.assert_allclose(np.unique(lines[family]), np.unique(rows))


def test_too_few_rounds_are_refused_before_anything_runs():
    with pytest.raises(ValueError, match="too few for DisBE-LUCB's batches"):
        few_scalars._study(None, 100, 2)


def test_each_belief_has_the_error_that_the_figure_gives_it():
    pool = beliefs._pool()
    best = np.array([max(arms, key=pool.theta.dot) for arms in pool.sets])
    for error, chances in zip(beliefs._ERRORS, beliefs._beliefs(pool), strict=True):
        assert chances.min() > 0
        assert chances.sum() == pytest.approx(1)
        ratios = eigvalsh(best.T * chances @ best, best.T @ best / len(best))
        assert np.abs(ratios - 1).max() == pytest.approx(error, abs=1e-12)


@pytest.mark.slow
def test_an_entry_with_runs_that_diverged_is_in_the_table_but_not_in_the_figure(monkeypatch):
    names = ("Planned LinUCB", "Planned LinUCB, ring")  # one program stands for both
    monkeypatch.setattr(beliefs, "_ALGORITHMS", dict.fromkeys(names, fb.PlannedLinUCB()))
    monkeypatch.setattr(beliefs, "_ERRORS", (0, 0.3, 0.75))
    with pytest.warns(RuntimeWarning, match="error 0.75.*diverged"):
        outputs = reproduce("wrong-beliefs", rounds=5000, seeds=2)
    table = outputs.tables["final"]
    assert table["failed"].tolist() == [0, 0, 2] * 2
    points = outputs.figures[""].axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(points.T, [[0, 0.3], table["regret_per_agent"][:2]])

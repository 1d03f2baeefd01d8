"""Statistics of runs that stop, against SciPy and values worked out by hand."""

import numpy as np
import pytest
from scipy import stats

import fedjax_bandits as fb
from tests.results.stops_by_hand import STOPS, SWEEP, N, stopping, swept


def test_a_summary_gives_no_mean_that_is_not_known():
    table = fb.summary(stopping())
    columns = {
        "stopped": [5, 5, 3, 0],
        "stopping_pulls": [8, 12, N, N],
        "stopping_pulls_se": [stats.sem(STOPS["A"]), stats.sem(STOPS["B"]), N, N],
        "stopping_pulls_median": [8, 10, 14, N],
        "stopping_pulls_at_least": [8, 12, 59 / 5, 20],
        "error_rate": [0, 0.2, 0, N],
        "error_rate_high": [
            *(stats.binomtest(*x).proportion_ci().high for x in ((0, 5), (1, 5), (0, 3))),
            N,
        ],
    }
    for name, expected in columns.items():
        np.testing.assert_allclose(table[name], expected, err_msg=name)
    assert not {"answer", "correct"} & set(table)


def test_a_summary_follows_a_selection_and_leaves_out_failed_runs():
    early = fb.summary(stopping().sel(round=5))
    assert early["stopped"].tolist() == [4, 3, 2, 0]
    np.testing.assert_array_equal(early["stopping_pulls_median"], [8, 10, N, N])
    assert early["stopping_pulls"].isna().all()
    assert fb.summary(stopping().sel(algorithm="cut", seed=2))["stopping_pulls"].item() == 14
    failing = fb.summary(stopping(failed=[("cut", 3), ("cut", 4)])).loc["cut"]
    assert failing[["seeds", "stopped", "stopping_pulls"]].tolist() == [3, 3, 19 / 3]


def test_the_median_of_censored_runs_has_no_bias_and_the_bound_holds():
    times = np.random.default_rng(0).integers(1, 36, 2001).astype(float)
    row = fb.summary(stopping({"A": np.where(times <= 20, times, N)}, wrong=())).loc["A"]
    assert row["stopping_pulls_median"] == np.median(times)
    assert times[times <= 20].mean() < row["stopping_pulls_at_least"] < times.mean()


def test_a_comparison_is_open_on_the_side_of_a_run_that_has_not_stopped():
    table = fb.compare(stopping(), "A", metric="stopping_pulls")
    test = stats.ttest_rel(STOPS["B"], STOPS["A"])
    assert table.loc["B", "difference"] == 4
    assert table.loc["B", ["ci_low", "ci_high"]].tolist() == pytest.approx(
        test.confidence_interval()
    )
    bound = stats.ttest_rel([2, 3, 14, 20, 20], STOPS["A"]).confidence_interval().low
    assert table.loc["cut", ["ci_low", "ci_high"]].tolist() == pytest.approx([bound, np.inf])
    assert table["difference"].isna().tolist() == [False, True, True]
    assert table[["sooner", "later", "seeds"]].values.tolist() == [[0, 5, 5], [2, 3, 5], [0, 5, 5]]
    holm = [3 * test.pvalue, 1, 2 * stats.binomtest(0, 5).pvalue]
    assert table["p"].tolist() == pytest.approx(holm)

    table = fb.compare(stopping(), "cut", metric="stopping_pulls")
    assert table.loc["A", ["ci_low", "ci_high"]].tolist() == pytest.approx([-np.inf, -bound])
    assert table.loc["never", ["ci_low", "ci_high", "later"]].tolist() == [-np.inf, np.inf, 3]
    assert r"$[-\infty, \infty]$" in fb.table(table)


def test_so_is_one_of_costs():
    result = stopping()
    result["messages"] = result["messages"] * 0 + result["pulls"]  # one in each direction
    pulls, messages = (fb.compare(result, "A", metric=x) for x in ("stopping_pulls", "messages"))
    columns = ["difference", "ci_low", "ci_high"]
    np.testing.assert_allclose(messages[columns], 3 * pulls[columns])
    assert messages["p"].isna().tolist() == [False, True, True]

    twins = result.sel(algorithm=["never"] * 2).assign_coords(algorithm=["one", "other"])
    with pytest.warns(UserWarning, match="No run of one or of other has stopped"):
        assert fb.compare(twins, "one", metric="messages")["difference"].item() == 0


def test_tuning_is_not_fooled_by_runs_that_have_not_stopped():
    def kept(result):
        return result["algorithm"].values.tolist()

    options = {"tune": 4, "metric": "stopping_pulls"}
    assert kept(fb.best(swept(), **options)) == ["rash"]
    assert kept(fb.best(swept(), **options, at_most={"error_rate": 0.05})) == ["slow"]
    assert kept(fb.best(swept(), 4, metric="messages", at_most={"stopping_pulls": 8})) == ["rash"]
    assert kept(fb.best(swept(), 4, metric="correct")) == ["slow"]
    assert kept(fb.front(swept(), cost="messages", metric="stopping_pulls")) == ["slow", "rash"]
    unfinished = swept({"cut": SWEEP["cut"], "rash": [N] * 5})
    for choose in (fb.best, fb.front):
        with pytest.raises(ValueError, match="no entry of F has stopped on all"):
            choose(unfinished, **options)


def test_a_table_shows_the_pulls_and_the_errors():
    rows = fb.table(stopping()).splitlines()
    assert rows[2].startswith("Algorithm & Pulls to stop")
    assert rows[4].startswith(r"A & $\mathbf{8.0 \pm 1.4}$")
    assert rows[6].startswith("cut & -- &")
    assert rows[6].endswith(r"$11.8$ & $3$ & $0$ \\")


def test_results_that_cannot_stop_merge_with_those_that_can(make_result, tmp_path):
    merged = fb.merge([make_result({"OFUL": (np.arange(5), 7)}), stopping()])
    fb.save(merged, tmp_path / "merged.nc")
    merged = fb.load(tmp_path / "merged.nc")
    assert fb.summary(merged)["stopped"].tolist() == [0, 5, 5, 3, 0]
    assert merged["answer"].sel(algorithm="OFUL").values.tolist() == [-1] * 5
    assert merged["stopped"].dtype == merged["correct"].dtype == bool


def test_other_results_may_track_a_number_called_correct(make_result):
    result = make_result({"A": ([1, 2], 7)})
    assert fb.summary(result.assign(correct=result["regret"]))["correct"].item() == 1.5

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from pytest import approx  # noqa: PT013

from fedjax_bandits.results.statistics import compare, summary

pytestmark = pytest.mark.filterwarnings("error")


def test_summary_leaves_out_the_failed_run(result):
    frame = summary(result)
    assert frame.index.name == "algorithm"
    assert frame.loc["B"].to_dict() == approx(
        {
            "regret": 6,
            "regret_se": math.sqrt(3),
            "regret_sd": 3,
            "reward": 94,
            "messages": 80,
            "scalars": 800,
            "bits": 25_600,
            "seeds": 3,
            "failed": 1,
        }
    )
    assert frame.loc["A", ["regret", "messages", "seeds", "failed"]].tolist() == [5, 20, 4, 0]


@pytest.mark.parametrize(
    ("selection", "regret", "messages", "seeds"),
    [
        ({"algorithm": "A"}, 5, 20, 4),
        ({"seed": 1}, 4, 16, 1),
        ({"seed": [0, 1]}, 3, 12, 2),
        ({"round": 5}, 2.5, 10, 4),
        ({"round": [10, 5]}, 5, 20, 4),
        ({"direction": "up"}, 5, 5, 4),
        ({"algorithm": "A", "seed": 3, "round": 5, "direction": "down"}, 4, 12, 1),
    ],
)
def test_summary_of_a_selection(result, selection, regret, messages, seeds):
    row = summary(result.sel(selection)).loc["A"]
    assert row[["regret", "messages", "seeds"]].tolist() == [regret, messages, seeds]
    assert math.isnan(row["regret_se"]) == (seeds == 1)


def test_summary_counts_the_averaged_runs_that_rounding_may_have_spoilt(result):
    result["rounding_risk"][:] = [[0, 0.009, 0, 0], [0.02, 0, 5, 5]]  # the last one failed
    assert summary(result)["risky"].to_dict() == {"A": 0, "B": 2}


def test_a_summary_prints_every_column_within_a_narrow_terminal(make_result, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    frame = summary(make_result({"FedLinUCB(alpha=0.03, beta=0.5)": ([1 / 3, 2000], 98_765)}))
    with pd.option_context("display.width", 80, "display.max_columns", 0):
        for text in (str(frame), str(frame.round(1))):
            assert {*frame.columns, "98765.0"} <= set(text.split())
            assert max(map(len, text.splitlines())) <= 80


def test_summary_when_every_run_failed(result):
    row = summary(result.sel(seed=3)).loc["B"]
    assert row.dropna().to_dict() == {"seeds": 0, "failed": 1}


def test_summary_of_results_joined_along_seeds(result):
    joined = xr.concat([result, result.assign_coords(seed=[4, 5, 6, 7])], "seed")
    assert summary(joined).loc["B", ["regret", "seeds", "failed"]].tolist() == [6, 6, 2]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda result: result["regret"], "must be the Dataset"),
        (lambda result: result.mean("seed"), "lacks seed"),
        (lambda result: result.drop_vars("bits"), "lacks bits"),
        (lambda result: result.sel(round=slice(11, 20)), "holds no round"),
        (lambda result: result.sel(seed=[1, 1]), "seed 1 twice"),
    ],
)
def test_summary_refuses(result, spoil, message):
    with pytest.raises(ValueError, match=message):
        summary(spoil(result))


def test_compare_pairs_the_seeds_that_both_finished(result):
    margin = 4.302653 / math.sqrt(3)  # differences 1, 2, 3; Student's table at 2 degrees
    p = 1 - math.sqrt(12 / 14)  # at 2 degrees, 1 - t / sqrt(t^2 + 2)
    frame = compare(result, baseline="A")
    assert frame.index.tolist() == ["B"]
    assert frame.loc["B"].tolist() == approx([2, 3**-0.5, 2 - margin, 2 + margin, 3, p], abs=1e-6)
    assert compare(result, "B", metric="messages").loc["A", "difference"] == -64


def test_compare_matches_scipys_paired_test(make_result):
    first, second = np.random.default_rng(0).uniform(size=(2, 20))
    row = compare(make_result({"A": (first, 0), "B": (second, 0)}), "A", confidence=0.8).loc["B"]
    interval = scipy.stats.ttest_rel(second, first).confidence_interval(0.8)
    assert [row["ci_low"], row["ci_high"]] == approx(list(interval))


def test_one_seed_gives_a_difference_but_no_interval(result):
    assert compare(result.sel(seed=1), "A").loc["B"].dropna().tolist() == [2, 1]


def test_at_equal_cost_reads_each_seed_at_its_own_cost_and_never_extrapolates(swept_result):
    with pytest.warns(UserWarning, match="2 of Isolated, 2 of OFUL"):
        frame = compare(swept_result, "F", at_equal="messages")
    assert frame.loc["Mine", "difference"] == approx(((17 - 20) + (50 - 60)) / 2)
    assert frame["outside"].to_dict() == {"Mine": 0, "Isolated": 2, "OFUL": 2}
    assert frame.loc["OFUL"].dropna().to_dict() == {"seeds": 0, "outside": 2}


def test_a_single_baseline_is_compared_with_each_sweep(swept_result):
    assert compare(swept_result, "Mine", at_equal="messages")["difference"].to_dict() == {"F": 6.5}


def test_interpolation_is_in_log_cost_and_skips_failed_points(make_result):
    sweep = {"a": ([50], 9), "b": ([0], 99), "c": ([8], 999), "d": ([12], 999)}
    result = make_result(
        sweep | {"Mine": ([25], 99)}, families=dict.fromkeys(sweep, "F"), failed=[("b", 0)]
    )
    # 100 is halfway from 10 to 1000 in the logarithm, and c and d tie at a mean of 10.
    assert compare(result, "F", at_equal="messages").loc["Mine", "difference"] == approx(25 - 30)


def test_a_failed_seed_is_not_called_outside(make_result):
    sweep = {"a": ([5, 5], 0), "b": ([5, 5], 99)}
    result = make_result(
        sweep | {"Mine": ([4, 4], 9)}, families=dict.fromkeys(sweep, "F"), failed=[("Mine", 0)]
    )
    row = compare(result, "F", at_equal="bits").loc["Mine"]
    assert row[["difference", "seeds", "outside"]].tolist() == [-1, 1, 0]


@pytest.mark.parametrize("values", [(0.5, 2.0), ("ucb", "thompson"), (False, True)])
def test_a_grid_is_cut_into_lines(make_result, values):
    grid = list(itertools.product([1.0, 2.0, math.inf], values))
    sweep = {str(point): ([10 + 20 * (i % 2)], 10 ** (i // 2)) for i, point in enumerate(grid)}
    swept = {"alpha": [alpha for alpha, _ in grid] + [np.nan]}
    if isinstance(values[0], float):
        swept["other"] = [other for _, other in grid] + [np.nan]
    result = make_result(
        sweep | {"Mine": ([15], 20)},
        families=dict.fromkeys(sweep, "F"),
        swept=swept,
        algorithms={str(point): {"alpha": point[0], "other": point[1]} for point in grid},
    )
    differences = compare(result, "Mine", at_equal="messages")["difference"].to_dict()
    assert differences == {f"F, other={values[0]}": -5, f"F, other={values[1]}": 15}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"baseline": "C"}, "baseline must be one of A, B"),
        ({"baseline": "A", "metric": "regrets"}, "did you mean 'regret'"),
        ({"baseline": "A", "confidence": 95}, "confidence"),
        ({"baseline": "A", "at_equal": "rounds"}, "at_equal must be"),
        ({"baseline": "A", "at_equal": "bits", "metric": "bits"}, "cannot differ"),
        ({"baseline": "A", "at_equal": "bits"}, "needs a sweep"),
    ],
)
def test_compare_refuses(result, arguments, message):
    with pytest.raises(ValueError, match=message):
        compare(result, **arguments)


def test_compare_needs_two_algorithms(result):
    with pytest.raises(ValueError, match="two algorithms"):
        compare(result.sel(algorithm="A"), "A")

import numpy as np
import pytest
import scipy.stats

import fedjax_bandits as fb
from tests.results.by_hand import swept

pytestmark = pytest.mark.filterwarnings("error")
DIMS = np.array([2, 4, 8, 32])


@pytest.fixture
def by_dim(make_result):
    """Build a sweep of the dimension from regrets over (entry, dimension, seed)."""

    def make(regrets, failed_at_first=()):
        parts = {
            dim: make_result(
                {f"A{entry}": (own[place], dim * entry) for entry, own in enumerate(regrets)},
                failed=() if place else failed_at_first,
            )
            for place, dim in enumerate(DIMS.tolist())
        }
        return swept("dim", parts)

    return make


def noisy_laws(entries, seeds, shared=0.3):
    """Regrets whose mean grows as the root of the dimension. A seed's luck is partly shared."""
    rng = np.random.default_rng(0)
    luck = rng.normal(0, shared, (entries, 1, seeds)) + rng.normal(0, 0.2, (entries, 4, seeds))
    return DIMS[:, None] ** 0.5 * np.exp(luck)


def plain_slope(regrets):
    return np.polyfit(np.log(DIMS), np.log(np.nanmean(regrets, axis=1)), 1)[0]


@pytest.mark.parametrize("failed", [[], [("A0", 2)]])
def test_a_slope_and_its_interval_equal_a_plain_jackknife(by_dim, failed):
    regrets = noisy_laws(1, 6)
    row = fb.slope(by_dim(regrets, failed), "dim", confidence=0.8).loc["A0"]
    if failed:
        regrets[0, 0, 2] = np.nan
    again = [plain_slope(np.delete(regrets[0], seed, axis=1)) for seed in range(6)]
    slope, se, seeds = plain_slope(regrets[0]), np.std(again) * 5**0.5, 6 - len(failed)
    interval = scipy.stats.t.interval(0.8, seeds - 1, slope, se)
    assert row.tolist() == pytest.approx([slope, se, *interval, 4, seeds])


@pytest.mark.parametrize(("seeds", "shared"), [(3, 0.3), (5, 0), (20, 0.5)])
def test_intervals_cover_at_their_stated_rate(by_dim, seeds, shared):
    frame = fb.slope(by_dim(noisy_laws(1000, seeds, shared)), "dim")
    covered = (frame["ci_low"] <= 0.5) & (frame["ci_high"] >= 0.5)
    assert covered.mean() == pytest.approx(0.95, abs=0.021)  # three standard errors


def test_a_slope_against_rounds_has_a_row_for_each_problem(by_dim):
    result = by_dim(noisy_laws(1, 2))
    result["regret"][..., 0] = result["regret"][..., 1] / 2**0.7
    frame = fb.slope(result, "round")
    assert frame.index.names == ["env", "algorithm"]
    assert frame["slope"].tolist() == pytest.approx([0.7] * 4)


def test_a_slope_along_a_sweep_leaves_out_the_other_entries(swept_result):
    frame = fb.slope(swept_result, "alpha")
    assert frame["slope"].to_dict() == pytest.approx({"F": np.log(55 / 11) / np.log(100)})
    assert np.isnan(fb.slope(swept_result.sel(seed=0), "alpha").loc["F", "ci_low"])


def test_a_mean_of_zero_has_no_slope(by_dim):
    with pytest.warns(UserWarning, match="A0 has a mean messages of 0 at dim=32"):
        frame = fb.slope(by_dim(noisy_laws(2, 2)), "dim", "messages")
    np.testing.assert_allclose(frame["slope"], [np.nan, 1])


@pytest.mark.parametrize(
    ("selection", "x", "message"),
    [
        ({"env": [0]}, "dim", "at 1 value of dim, and needs two"),
        ({"env": 0}, "dim", "two values of dim or more"),
        ({"round": 0}, "round", "two rounds or more"),
        ({"round": [0]}, "round", "at 1 value of round"),
        ({}, "dims", "did you mean 'dim'"),
        ({}, "env", "x must be a number"),
    ],
)
def test_slope_refuses(by_dim, selection, x, message):
    with pytest.raises(ValueError, match=message):
        fb.slope(by_dim(noisy_laws(1, 2)).isel(selection), x)


def test_a_setting_with_no_logarithm_is_named(swept_result):
    swept_result["alpha"][0] = np.inf
    with pytest.raises(ValueError, match="F has alpha=inf, which has no logarithm"):
        fb.slope(swept_result, "alpha")


def test_a_random_search_has_no_line_along_one_setting(make_result):
    entries = {"F(a=1, b=7)": ([1, 2], 0), "F(a=2, b=5)": ([3, 4], 0)}
    values = {"a": [1, 2], "b": [7, 5]}
    result = make_result(entries, families=dict.fromkeys(entries, "F"), swept=values)
    with pytest.raises(ValueError, match="differ in a alone, so a random search has no line"):
        fb.slope(result, "a")

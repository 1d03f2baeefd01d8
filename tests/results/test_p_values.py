import numpy as np
import pytest
import scipy.stats
import xarray as xr

import fedjax_bandits as fb
from fedjax_bandits.results.means import difference, p_value
from fedjax_bandits.results.statistics import holm
from tests.results.by_hand import swept
from tests.results.test_replay_errors import RATIO, replay

pytestmark = pytest.mark.filterwarnings("error")


def plain_holm(ps):
    ranked = sorted(ps)
    steps = [min(1, (len(ps) - rank) * p) for rank, p in enumerate(ranked)]
    return [max(steps[: ranked.index(p) + 1]) for p in ps]


def test_p_is_adjusted_over_the_rows_of_all_problems(make_result):
    regrets = np.random.default_rng(0).normal(np.array([0, 1, 2, 1.2])[:, None], 1, (2, 4, 8))
    failed = [("broken", seed) for seed in range(8)]
    parts = {
        dim: make_result(
            {str(entry): (x, 0) for entry, x in enumerate(own)} | {"broken": (own[0], 0)},
            failed=failed,
        )
        for dim, own in enumerate(regrets)
    }
    p = fb.compare(swept("dim", parts), "0")["p"]
    plain = scipy.stats.ttest_rel(regrets[:, 1:], regrets[:, :1], axis=-1).pvalue.ravel()
    assert p.dropna().tolist() == pytest.approx(plain_holm(plain.tolist()))
    assert p.xs("broken", level="algorithm").isna().all()


def test_differences_without_noise(make_result):
    result = make_result({"A": ([1, 2], 0), "same": ([1, 2], 0), "shifted": ([2, 3], 0)})
    assert fb.compare(result, "A")["p"].to_dict() == {"same": 1, "shifted": 0}


def test_intervals_cover_and_p_holds_its_level():
    """No entry differs from the baseline. A call of `compare` for each table would take minutes."""
    rng, tables = np.random.default_rng(0), 4000
    regrets = rng.normal(100, 10, (tables, 1, 6)) + rng.normal(0, 1, (tables, 9, 6))
    sample = xr.Dataset({"value": (("table", "algorithm", "seed"), regrets)})
    sides = sample.isel(algorithm=slice(1, None)), sample.isel(algorithm=0)
    found, plain = difference(*sides, confidence=0.9), p_value(*sides).values
    assert ((found.low < 0) & (found.high > 0)).mean() == pytest.approx(0.9, abs=0.01)
    assert 0.06 < np.mean([holm(row).min() < 0.1 for row in plain]) < 0.1
    assert np.mean(plain.min(axis=1) < 0.1) > 0.3


@pytest.mark.parametrize("baseline", ["a", "b"])
def test_on_a_log_p_is_where_the_interval_reaches_zero(baseline):
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=6400)
    rewards = (rng.random(6400) < 0.01 + 0.007 * actions).astype(float)
    choices = {"a": np.zeros((2, 6400), int), "b": np.ones((2, 6400), int)}
    result = replay(choices, actions, rewards)
    p = fb.compare(result, baseline, metric=RATIO)["p"].item()
    limits = fb.compare(result, baseline, metric=RATIO, confidence=1 - p)[["ci_low", "ci_high"]]
    assert 1e-4 < p < 0.5
    assert limits.abs().min(axis=None) == pytest.approx(0, abs=1e-9)


def test_a_front_on_a_log_prefers_reward_and_sets_rows_aside():
    actions = np.random.default_rng(0).integers(2, size=640)
    arms = {"poor": 0, "rich": 1, "dear": 0}
    choices = {label: np.full((2, 640), arm) for label, arm in arms.items()}
    result = replay(choices, actions, 1.0 * actions, [1, 2, 3], dict.fromkeys(arms, "F"))
    front = fb.front(result, tune=1)
    assert front["algorithm"].values.tolist() == ["poor", "rich"]
    assert front.sizes["row_group"] == 32

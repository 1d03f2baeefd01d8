import numpy as np
import pytest
import scipy.stats

import fedjax_bandits as fb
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


@pytest.mark.slow
def test_intervals_cover_and_p_holds_its_level(make_result):
    rng, tables = np.random.default_rng(0), 400
    result = make_result({str(entry): (np.zeros(6), 0) for entry in range(9)})
    covered, adjusted = [], []
    for _ in range(tables):  # no entry differs from the baseline
        result["regret"][..., -1] = rng.normal(100, 10, 6) + rng.normal(0, 1, (9, 6))
        frame = fb.compare(result, "0", confidence=0.9)
        covered.append((frame["ci_low"] < 0) & (frame["ci_high"] > 0))
        adjusted.append(frame["p"].min() < 0.1)
    assert np.mean(covered) == pytest.approx(0.9, abs=0.025)
    assert 0.03 < np.mean(adjusted) < 0.1 + 2 * (0.09 / tables) ** 0.5
    assert 1 - np.all(covered, axis=1).mean() > 0.3  # what the rows would give unadjusted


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

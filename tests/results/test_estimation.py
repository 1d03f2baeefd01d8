import numpy as np
import pytest
from sklearn.linear_model import Ridge

import fedjax_bandits as fb

SMALL = fb.envs.Logged(np.ones((4, 1)), [0, 1, 0, 1], [1, 0, 0, 1], [0.5, 0.5, 0.8, 0.2])


def test_hand_worked_values():
    with pytest.warns(RuntimeWarning, match="effective rows"):
        table = fb.estimate(SMALL, [0.25, 0.75], predictions=np.full((4, 2), 0.5), confidence=0.9)
    assert table["value"].to_dict() == pytest.approx(
        {"IPS": 1.0625, "SNIPS": 68 / 97, "DR": 0.8046875}
    )
    error = np.std([0.5, 0, 0, 3.75], ddof=1) / 2
    effective = 6.0625**2 / np.sum(np.square([0.5, 1.5, 0.3125, 3.75]))
    margin = 1.6448536 * error
    expected = [1.0625, error, 1.0625 - margin, 1.0625 + margin, effective]
    assert table.loc["IPS"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(600, 2), (600, 4, 2)], ids=["a model an arm", "shared"])
def test_default_predictions_are_cross_fitted_ridge(shape):
    rng = np.random.default_rng(0)
    features, actions, rewards = rng.normal(size=shape), rng.integers(0, 3, 600), rng.random(600)
    log = fb.envs.Logged(features, actions, rewards, np.full(600, 1 / 3), arms=4, unit_length=False)
    # One model an arm is one shared model of features in the arm's own block.
    blocks = features if len(shape) == 3 else np.einsum("ab,rd->rabd", np.eye(4), features)
    blocks, predictions = blocks.reshape(600, 4, -1), np.empty((600, 4))
    for fitted in (np.arange(600) % 2 == half for half in range(2)):
        mean, logged = rewards[fitted].mean(), blocks[np.arange(600), actions]
        ridge = Ridge(fit_intercept=False).fit(logged[fitted], rewards[fitted] - mean)
        predictions[~fitted] = mean + blocks[~fitted] @ ridge.coef_
    policy = rng.dirichlet(np.ones(4), 600)
    expected = fb.estimate(log, policy, predictions=predictions)
    np.testing.assert_allclose(fb.estimate(log, policy), expected, rtol=1e-10)


def test_intervals_cover_the_true_value():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(100):
        actions = (rng.random(500) < 0.3).astype(int)
        rewards = rng.random(500) < np.where(actions, 0.6, 0.2)
        log = fb.envs.Logged(np.ones((500, 1)), actions, rewards, np.where(actions, 0.3, 0.7))
        table = fb.estimate(log, [0.25, 0.75])
        covered += (table["ci_low"] < 0.5) & (table["ci_high"] > 0.5)
    assert covered.between(88, 99).all()


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0.5, 0.6], "sums to 1.1"),
        ([1.5, -0.5], "least is -0.5"),
        ([1], r"shape \[arms=2\]"),
        ([[0, 1], [1, 0]] * 2, "all weights are 0"),
    ],
)
def test_a_bad_policy_is_named(policy, message):
    with pytest.raises(ValueError, match=message):
        fb.estimate(SMALL, policy)

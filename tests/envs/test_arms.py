import jax
import numpy as np
import pytest

import fedjax_bandits as fb

MEANS, PULLS = np.array([[0.0, 0.3, 1.0], [0.8, 0.5, 0.1]]), 4000


def draws_of(env, agent):
    def draw(pull):
        return env.draw(None, jax.random.key(0), pull, agent)

    return jax.device_get(jax.jit(jax.vmap(draw))(np.arange(PULLS, dtype=np.int32)))


def test_gaussian_rewards_have_the_means_and_the_noise():
    env = fb.envs.Arms(5 * MEANS[1], noise_std=2)
    draws = draws_of(env, 1)
    np.testing.assert_allclose(draws.rewards.mean(axis=0), 5 * MEANS[1], atol=4 * 2 / PULLS**0.5)
    np.testing.assert_allclose(draws.rewards.std(axis=0), 2, rtol=0.05)
    np.testing.assert_array_equal(draws.features[0], np.eye(3))
    assert (env.reward_scale, env.reward_noise) == (4, 2)


@pytest.mark.parametrize("agent", [0, 1])
def test_bernoulli_rewards_follow_each_agents_means(agent):
    rewards, means = draws_of(fb.envs.Arms(MEANS, rewards="bernoulli"), agent).rewards, MEANS[agent]
    assert set(rewards.ravel()) == {0, 1}
    assert (abs(rewards.mean(axis=0) - means) <= 4 * np.sqrt(means * (1 - means) / PULLS)).all()


def test_regret_is_against_each_agents_own_best_arm():
    result = fb.simulate(
        fb.MPUCB(), fb.envs.Arms(MEANS), fb.arrivals.Everyone(2), rounds=3, seeds=1
    )
    assert result["regret"].values.ravel() == pytest.approx(np.cumsum([1 + 0, 0.7 + 0.3, 0 + 0.7]))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: fb.envs.Arms([]), "means must have shape"),
        (lambda: fb.envs.Arms(0.5), "means must have shape"),
        (lambda: fb.envs.Arms([[0, 1], [0]]), "means must be an array"),
        (lambda: fb.envs.Arms([0, np.nan]), "means holds nan"),
        (lambda: fb.envs.Arms([0.5, 1.5], rewards="bernoulli"), "from 0 to 1, got 1.5"),
        (lambda: fb.envs.Arms([0.5], rewards="bernouli"), "did you mean 'bernoulli'"),
        (lambda: fb.envs.Arms([0.5], noise_std=-1), "noise_std"),
        (lambda: fb.envs.Arms(MEANS).check(3, 10), "2 rows, but there are 3 agents"),
    ],
)
def test_bad_settings_are_refused(build, reason):
    with pytest.raises(ValueError, match=reason):
        build()

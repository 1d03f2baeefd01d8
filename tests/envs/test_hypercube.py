import itertools

import jax
import numpy as np
import pytest

import fedjax_bandits as fb
from fedjax_bandits.engine.setting import check_setting
from fedjax_bandits.interfaces.presets import env_for_run


def test_every_corner_is_an_arm_and_the_signs_of_theta_are_fair():
    env, keys = fb.envs.Hypercube(3, magnitude=0.5), jax.random.split(jax.random.key(0), 4000)
    features, means, *_, thetas = jax.jit(jax.vmap(lambda key: env.init(key, 2)))(keys)
    corners, thetas = np.asarray(features[0, 0]), np.asarray(thetas[:, 0])
    assert sorted(map(tuple, corners)) == list(itertools.product([-1, 1], repeat=3))
    np.testing.assert_array_equal(np.abs(thetas), 0.5)
    np.testing.assert_array_equal(means[:, 0, 0], thetas @ corners.T)
    assert env.reward_scale == np.abs(means).max() == 1.5
    np.testing.assert_allclose(np.bincount((thetas > 0) @ [1, 2, 4]), [500] * 8, atol=4 * 500**0.5)


def test_the_papers_magnitude_follows_the_pulls_of_all_agents():
    four = fb.arrivals.Everyone(4)
    assert env_for_run(fb.envs.Hypercube.paper(dim=2), four, 100).magnitude == 0.1
    env = fb.envs.Hypercube.paper(dim=2, agents=4, rounds=400)
    check_setting({"it": fb.OFUL()}, env, four, 100)
    with pytest.raises(
        ValueError, match="given rounds=400, but the problem has 1600 for its pulls"
    ):
        check_setting({"it": fb.OFUL()}, env, four, 400)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: fb.envs.Hypercube(0, 0.1), "dim"),
        (lambda: fb.envs.Hypercube(17, 0.1), r"dim must be at most 16, as there are 2\^dim arms"),
        (lambda: fb.envs.Hypercube(4, 0), "magnitude"),
        (lambda: fb.envs.Hypercube(4, 0.1, noise_std=-1), "noise_std"),
        (lambda: fb.envs.Hypercube.paper(dim=4, agents=2, rounds=0), "rounds"),
    ],
)
def test_bad_settings_are_refused(build, reason):
    with pytest.raises(ValueError, match=reason):
        build()

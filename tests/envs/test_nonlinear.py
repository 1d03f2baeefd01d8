"""Cosine and square means, around other environments."""

import numpy as np
import pytest

import fedjax_bandits as fb
from fedjax_bandits.engine.setting import check_setting
from tests.envs.test_beyond_linear import BOX, draws


def defaults(env):
    """Return the noise and the scale that an algorithm takes from `env`."""
    algorithms = {"": fb.OFUL(beta=fb.SelfNormalized())}
    radius = check_setting(algorithms, env, fb.arrivals.Uniform(2), 100)[0][""].beta
    return radius.noise_std, radius.theta_norm


@pytest.mark.parametrize(
    ("shape", "curve"), [("cosine", lambda z: np.cos(3 * z)), ("square", lambda z: 10 * z**2)]
)
def test_it_keeps_the_arms_and_the_noise_and_bends_the_means(shape, curve):
    inner, bent = draws(BOX, 4000), draws(fb.envs.Nonlinear(BOX, shape), 4000)
    np.testing.assert_array_equal(bent.features, inner.features)
    np.testing.assert_allclose(bent.means, curve(inner.features @ [2, -1]), atol=1e-4)
    np.testing.assert_allclose(bent.rewards - bent.means, inner.rewards - inner.means, atol=1e-5)


def test_the_scale_follows_the_new_means_and_the_noise_stays():
    def pool(largest):
        return fb.envs.Pool.from_arrays([[[largest], [0.1]]], [1], noise_std=0.3)

    assert defaults(fb.envs.Nonlinear(pool(7))) == (0.3, 1)
    scales = [defaults(fb.envs.Nonlinear(pool(mean), "square"))[1] for mean in (7, -0.9, 0.5, 0.2)]
    assert scales == [490, 10, 2.5, 1]  # the bound, unless that is twice too high
    assert defaults(fb.envs.Nonlinear(fb.envs.Clicks(pool(7)))) == (0.5, 1)


def test_the_pool_has_the_new_means_and_there_is_no_theta():
    env = fb.envs.Nonlinear(fb.envs.Pool.from_arrays([[[1.0], [0.0]]], [2.0]))
    np.testing.assert_allclose(env.pool_means(env.init(None, 1)), [[np.cos([6, 0])]], rtol=1e-6)
    with pytest.raises(ValueError, match="Nonlinear gives no true theta"):
        fb.simulate(fb.OFUL(), env, fb.arrivals.Uniform(2), rounds=9, track=["estimate_error"])


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="did you mean 'square'"):
        fb.envs.Nonlinear(BOX, "squared")
    with pytest.raises(ValueError, match="is a log"):
        fb.envs.Nonlinear(fb.envs.Logged([[1]], [0], [1], [1]))

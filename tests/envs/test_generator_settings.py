"""Draws are the same whatever JAX's default generator, and however it lays out its bits."""

import chex
import jax
import numpy as np
import pytest

import fedjax_bandits as fb
from fedjax_bandits.algorithms.batched.distributions import draw_sets

ROWS = np.arange(60)


def started(env):
    return lambda key: (jax.tree.leaves(env()), jax.jit(env().init, static_argnums=1)(key, 4))


def sampled_sets(key):
    env = fb.envs.UniformBox(2, 3)
    problem = fb.Problem(1, 3, 2, 1, 1, 1, True, (), None, env.set_sampler(env.init(key, 1)))
    return draw_sets(problem, key, 5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "draw",
    [
        started(lambda: fb.envs.Classification(ROWS[:, None], ROWS % 3)),
        started(lambda: fb.envs.Classification(ROWS[:, None], ROWS % 3, dirichlet=0.5)),
        started(lambda: fb.envs.Ratings(ROWS // 6, ROWS % 6, ROWS % 5, dim=3)),
        sampled_sets,
    ],
    ids=["shuffle", "dirichlet", "ratings", "sampled sets"],
)
def test_draws_ignore_the_settings(draw):
    key = jax.random.key(3, impl="threefry2x32")
    with jax.threefry_partitionable(False), jax.default_prng_impl("rbg"):
        found = draw(key)
    chex.assert_trees_all_equal(found, draw(key))

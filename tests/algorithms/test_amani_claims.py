"""The intervals of Amani et al. (2023), with an estimated Gram matrix and with gossip."""

import jax
import numpy as np
import pytest

import fedjax_bandits as fb

pytestmark = pytest.mark.slow
DIM, ARMS, SETS = 3, 5, 6


def assert_intervals_hold(algorithm, agents, rounds):
    """Check every arm, agent and batch on ten problems, and return the scalars of the last run."""
    for seed in range(10):
        vectors = np.random.default_rng(seed).normal(size=(1 + SETS * ARMS, DIM))
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        theta, arms = vectors[0], vectors[1:]
        env = fb.envs.Pool.from_arrays(arms.reshape(SETS, ARMS, DIM), theta)
        arrivals, key = fb.arrivals.Everyone(agents), jax.random.key(seed)
        run = fb.rollout(algorithm, env, arrivals, key, rounds=rounds, record=1)
        models = jax.tree.map(np.asarray, run.state.agents.learner.models)
        widths = np.linalg.norm(arms @ models.factor, axis=-1)
        errors = np.abs((models.estimate - theta) @ arms.T)
        assert (errors <= algorithm.beta * widths).all()
        # The intervals are wide, but not so wide that they would hold the opposite of theta.
        assert (np.abs((models.estimate + theta) @ arms.T) > algorithm.beta * widths).any()
    return run.scalars.sum()


def test_lemma_b_3_the_intervals_hold_with_a_sampled_gram_matrix():
    sizes = {"agents": 100, "dim": DIM, "rounds": 600}
    algorithm = fb.DisBELUCB.paper(**sizes, arms=ARMS, exploration="shared", gram_samples=500_000)
    scalars = assert_intervals_hold(algorithm, sizes["agents"], sizes["rounds"])
    assert scalars == fb.bounds.disbe_lucb_scalars(**sizes)


def test_lemma_c_2_the_doubled_intervals_hold_after_gossip():
    sizes = {"agents": 20, "dim": DIM, "rounds": 5000}
    algorithm = fb.DecBELUCB.paper(**sizes, arms=ARMS, graph="chain", exploration="shared")
    scalars = assert_intervals_hold(algorithm, sizes["agents"], sizes["rounds"])
    steps = algorithm.gossip_steps(sizes["agents"])
    assert scalars == fb.bounds.decbe_lucb_scalars(**sizes, edges=19, gossip_steps=steps)

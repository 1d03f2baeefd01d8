"""A pool whose draws the tests know, and what the batch algorithms fix before play."""

import functools
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import fedjax_bandits as fb
from fedjax_bandits.algorithms.gossip.mixing import mixing_of
from fedjax_bandits.envs.pool import PoolEnvironment, PoolInstance

AGENTS, DIM, ARMS, SETS, ROUNDS = 4, 3, 5, 6, 600


@functools.partial(jax.jit, static_argnames=("agents", "rounds"))
def play(algorithm, env, seed=0, agents=AGENTS, rounds=ROUNDS):
    arrivals, key = fb.arrivals.Everyone(agents), jax.random.key(seed)
    return fb.rollout(algorithm, env, arrivals, key, rounds=rounds, record=rounds)


@fb.component
class Scripted(PoolEnvironment):
    """A pool with arm masks and uneven agents, whose draws the test knows."""

    sets: Any
    available: Any
    probabilities: Any
    theta: Any
    met: Any  # [rounds, agents]
    noise: Any

    reward_scale = 1.0  # or each program would measure it

    def init(self, key, agents):
        return PoolInstance(self.sets, self.sets @ self.theta, self.available, self.probabilities)

    def draw(self, instance, key, pull, agent):
        index, noise = (jnp.ravel(x).at[pull].get(mode="clip") for x in (self.met, self.noise))
        means = instance.means[index]
        return fb.Draw(
            self.sets[index], means, means + noise, self.available[index], {"set": index}
        )


def scripted(seed, noise_std=0.3):
    rng = np.random.default_rng(seed)
    sets, theta = rng.normal(size=(SETS, ARMS, DIM)), rng.normal(size=DIM)
    probabilities = rng.dirichlet(np.full(SETS, 3), AGENTS)
    return Scripted(
        sets / np.linalg.norm(sets, axis=-1, keepdims=True),
        rng.permuted(np.tile(np.arange(ARMS) > 0, (SETS, 1)), axis=1),
        probabilities,
        theta / np.linalg.norm(theta),
        np.stack([rng.choice(SETS, ROUNDS, p=row) for row in probabilities], axis=1),
        noise_std * rng.normal(size=(ROUNDS, AGENTS)),
    )


def assert_drawn_from(chances, arms):
    """Each arm had a chance, and each count is within four standard deviations."""
    assert np.take_along_axis(chances, arms[..., None], 2).min() > 0
    surplus = np.bincount(arms.ravel(), minlength=ARMS) - chances.sum(axis=(0, 1))
    assert (surplus**2 <= 16 * np.sum(chances * (1 - chances), axis=(0, 1))).all()


def batch_grid(algorithm=None, **sizes):
    return (algorithm or fb.DisBELUCB())._grid(SimpleNamespace(**sizes))


def gossip_of(graph, agents, weights="max_degree"):
    """Return DecBE-LUCB's mixing matrix, its |lambda_2|, and its messages in a round."""
    matrix, eigenvalue, messages = mixing_of(fb.DecBELUCB(graph).graph, agents, weights)
    if matrix is None:
        linked = fb.graphs.adjacency(graph, agents)
        matrix = linked / (1 + linked.sum(axis=1).max())
        matrix += np.diag(1 - matrix.sum(axis=1))
    return matrix, eigenvalue, messages

"""FedLinUCB in plain JAX: `solve` and `slogdet` in every round, under `scan` and `vmap`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.baselines import cores, on_all_cores
from benchmarks.jobs import ALPHA, BETA, BOX_NOISE, Job


def run(job: Job) -> np.ndarray:
    def some_seeds(seeds: np.ndarray) -> np.ndarray:
        with jax.enable_x64(job.dtype == "float64"):
            return np.asarray(_many(job, seeds))

    shares = np.array_split(np.arange(job.seeds), min(cores(), job.seeds))
    return np.concatenate(on_all_cores(some_seeds, shares))[None]


@jax.jit(static_argnames="job")
def _many(job: Job, seeds: jax.Array) -> jax.Array:
    return jax.vmap(lambda seed: fedlinucb(job, jax.random.key(seed)))(seeds)


def fedlinucb(job: Job, key: jax.Array) -> jax.Array:
    dim, edge = job.dim, job.dim**-0.5

    def one_round(carry: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        server, known, unsent = carry  # each holds a Gram matrix with the reward sum beside it
        agent_key, arms_key, noise_key = jax.random.split(key, 3)
        m = jax.random.randint(agent_key, (), 0, job.agents)
        arms = jax.random.uniform(arms_key, (job.arms, dim), minval=-edge, maxval=edge)
        gram, reward_sum = known[m, :, :dim], known[m, :, dim]
        solved = jnp.linalg.solve(gram, arms.T).T
        arm = jnp.argmax(solved @ reward_sum + BETA * jnp.sqrt((solved * arms).sum(axis=1)))
        means = arms.sum(axis=1) * edge
        reward = means[arm] + BOX_NOISE * jax.random.normal(noise_key)
        own = unsent[m] + jnp.outer(arms[arm], jnp.append(arms[arm], reward))
        gain = jnp.linalg.slogdet(gram + own[:, :dim])[1] - jnp.linalg.slogdet(gram)[1]
        sync = gain > np.log1p(ALPHA).item()
        server = jnp.where(sync, server + own, server)
        known = known.at[m].set(jnp.where(sync, server, known[m]))
        unsent = unsent.at[m].set(jnp.where(sync, 0, own))
        return (server, known, unsent), jnp.array([means.max() - means[arm], 2 * sync])

    prior = jnp.eye(dim, dim + 1)
    known = jnp.tile(prior, (job.agents, 1, 1))
    start = (prior, known, jnp.zeros_like(known))
    return jax.lax.scan(one_round, start, jax.random.split(key, job.rounds))[1].sum(axis=0)

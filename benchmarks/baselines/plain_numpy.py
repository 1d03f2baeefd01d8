"""FedLinUCB as a NumPy script: a solve and two determinants in every round."""

import multiprocessing

import numpy as np

from benchmarks.baselines import cores
from benchmarks.jobs import ALPHA, BETA, BOX_NOISE, Job


def run(job: Job) -> np.ndarray:
    with multiprocessing.get_context("fork").Pool(cores()) as pool:
        return np.array([pool.starmap(fedlinucb, [(job, seed) for seed in range(job.seeds)])])


def fedlinucb(job: Job, seed: int) -> tuple[float, int]:
    rng, dim = np.random.default_rng(seed), job.dim
    theta = np.full(dim, dim**-0.5)
    server_gram, server_sum = np.eye(dim), np.zeros(dim)
    grams, sums = np.tile(server_gram, (job.agents, 1, 1)), np.zeros((job.agents, dim))
    unsent_grams, unsent_sums = np.zeros_like(grams), np.zeros_like(sums)
    regret, messages = 0.0, 0
    for _ in range(job.rounds):
        m = rng.integers(job.agents)
        arms = rng.uniform(-(dim**-0.5), dim**-0.5, (job.arms, dim))
        solved = np.linalg.solve(grams[m], arms.T).T
        arm = np.argmax(solved @ sums[m] + BETA * np.sqrt((solved * arms).sum(axis=1)))
        means = arms @ theta
        regret += means.max() - means[arm]
        unsent_grams[m] += np.outer(arms[arm], arms[arm])
        unsent_sums[m] += rng.normal(means[arm], BOX_NOISE) * arms[arm]
        gain = np.linalg.slogdet(grams[m] + unsent_grams[m])[1] - np.linalg.slogdet(grams[m])[1]
        if gain > np.log1p(ALPHA):
            server_gram += unsent_grams[m]
            server_sum += unsent_sums[m]
            grams[m], sums[m], unsent_grams[m], unsent_sums[m] = server_gram, server_sum, 0, 0
            messages += 2
    return regret, messages

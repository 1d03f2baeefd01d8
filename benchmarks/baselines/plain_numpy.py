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
    theta, policy, regret = np.full(dim, dim**-0.5), PlainFedLinUCB(job), 0.0
    for _ in range(job.rounds):
        agent = rng.integers(job.agents)
        arms = rng.uniform(-(dim**-0.5), dim**-0.5, (job.arms, dim))
        arm, means = policy.choose(agent, arms), arms @ theta
        regret += means.max() - means[arm]
        policy.observe(agent, rng.normal(means[arm], BOX_NOISE))
    return regret, policy.messages


class PlainFedLinUCB:
    def __init__(self, job: Job):
        self.server_gram, self.server_sum = np.eye(job.dim), np.zeros(job.dim)
        self.grams = np.tile(self.server_gram, (job.agents, 1, 1))
        self.sums = np.zeros((job.agents, job.dim))
        self.unsent_grams, self.unsent_sums = np.zeros_like(self.grams), np.zeros_like(self.sums)
        self.messages = 0

    def choose(self, m: int, arms: np.ndarray) -> int:
        solved = np.linalg.solve(self.grams[m], arms.T).T
        arm = np.argmax(solved @ self.sums[m] + BETA * np.sqrt((solved * arms).sum(axis=1)))
        self.played = arms[arm]
        return arm

    def observe(self, m: int, reward: float) -> None:
        gram, unsent_gram, unsent_sum = self.grams[m], self.unsent_grams[m], self.unsent_sums[m]
        unsent_gram += np.outer(self.played, self.played)
        unsent_sum += reward * self.played
        if np.linalg.slogdet(gram + unsent_gram)[1] - np.linalg.slogdet(gram)[1] > np.log1p(ALPHA):
            self.server_gram += unsent_gram
            self.server_sum += unsent_sum
            self.grams[m], self.sums[m] = self.server_gram, self.server_sum
            self.unsent_grams[m], self.unsent_sums[m] = 0, 0
            self.messages += 2

"""LinGapE and FALinPE in plain NumPy. The tests compare with these too.

Each takes the arms [arms, dim], rewards [pulls, arms] and each pull's agent. It returns the arms
that it played, the messages that it sent, and its answer, which is -1 if the pulls ran out.
"""

from collections.abc import Callable

import numpy as np

from benchmarks.jobs import Job

Played = tuple[list[int], int, int]
Array = np.ndarray

NOISE = 0.3
_TIE = 1 + 1e-5  # a gain that only ties with its threshold does not fire


def one_seed(job: Job, seed: int) -> tuple[float, int]:
    (name,) = job.algorithms
    (features, theta), rng = problem(job), np.random.default_rng(seed)
    means, agents = features @ theta, rng.integers(job.agents, size=job.rounds)
    rewards = means + NOISE * rng.normal(size=(job.rounds, 1))
    arms, messages, _ = ALGORITHMS[name](features, rewards, agents, NOISE)
    return np.sum(means.max() - means[arms]), messages


def problem(job: Job) -> tuple[Array, Array]:
    """Return arms on the unit sphere and a theta, the same for every seed and implementation."""
    vectors = np.random.default_rng(0).normal(size=(job.arms + 1, job.dim))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors[1:], vectors[0]


def gap_step(
    features: Array, matrix: Array, vector: Array, radius: float
) -> tuple[int, float, int]:
    """Return the leader, the bound B of its rival, and the next arm."""
    inverse = np.linalg.inv(matrix)
    means = features @ (inverse @ vector)
    leader = int(np.argmax(means))
    differences = features - features[leader]
    widths = np.sqrt(np.sum(differences @ inverse * differences, axis=1))
    bounds = means - means[leader] + radius * widths
    bounds[leader] = -np.inf
    rival, shaped = np.argmax(bounds), features @ inverse
    narrowing = (shaped @ differences[rival]) ** 2 / (1 + np.sum(shaped * features, axis=1))
    return leader, bounds[rival], int(np.argmax(narrowing))


def _opening(features: Array, rewards: Array, ridge: float) -> tuple[Array, Array, list[int]]:
    count, dim = features.shape
    matrix = ridge * np.eye(dim) + features.T @ features
    return matrix, features.T @ np.diagonal(rewards[:count]), list(range(count))


def lingape(
    features: Array,
    rewards: Array,
    agents: Array,
    noise_std: float,
    epsilon: float = 0,
    delta: float = 0.05,
    ridge: float = 1,
    theta_norm: float = 1,
) -> Played:
    (count, dim), (matrix, vector, arms) = features.shape, _opening(features, rewards, ridge)
    each = 2 * bool(agents.any())  # a lone agent sends nothing
    while True:
        confidence = np.log(count**2 * (1 + len(arms)) / (ridge * delta))
        radius = noise_std * np.sqrt(dim * confidence) + np.sqrt(ridge) * theta_norm
        leader, bound, arm = gap_step(features, matrix, vector, radius)
        if bound <= epsilon or len(arms) == len(rewards):
            return arms, each * len(arms), leader if bound <= epsilon else -1
        matrix += np.outer(features[arm], features[arm])
        vector += rewards[len(arms), arm] * features[arm]
        arms.append(arm)


def falinpe(
    features: Array,
    rewards: Array,
    agents: Array,
    noise_std: float,
    epsilon: float = 0,
    delta: float = 0.05,
    ridge: float = 1,
    theta_norm: float = 1,
    gamma1: float | None = None,
    gamma2: float | None = None,
    lazy: bool = True,
) -> Played:
    count, dim = agents.max() + 1, features.shape[1]
    gamma1, gamma2 = (1 / count**2 if gamma is None else gamma for gamma in (gamma1, gamma2))
    delay = count * np.sqrt(2 * gamma1) + np.sqrt(1 + gamma1 * count)

    def step(matrix: Array, vector: Array, pulls: int) -> tuple[int, float, int]:
        growth = 1 + (1 + gamma2 * count) * pulls / (min(gamma1, 1) * ridge)
        spread = noise_std * np.sqrt(dim * np.log(2 / delta * growth))
        return gap_step(features, matrix, vector, np.sqrt(ridge) * theta_norm + delay * spread)

    def download(matrix: Array, vector: Array, pulls: int, arm: int) -> tuple:
        return matrix, vector, pulls, arm, np.linalg.slogdet(matrix)[1]

    matrix, vector, arms = _opening(features, rewards, ridge)
    totals, messages, threshold = (matrix, vector, len(arms)), 0, np.log1p(gamma1) * _TIE
    held = [download(*totals, step(*totals)[2])] * count
    grams, reward_sums = np.zeros((count, dim, dim)), np.zeros((count, dim))
    unsent, outers = [0] * count, features[:, :, None] * features[:, None]
    for agent, paid in zip(agents[len(arms) :], rewards[len(arms) :], strict=True):
        matrix, vector, pulls, arm, log_det = held[agent]
        arms.append(arm)
        grams[agent] += outers[arm]
        reward_sums[agent] += paid[arm] * features[arm]
        unsent[agent] += 1
        if not lazy:
            own = (matrix + outers[arm], vector + paid[arm] * features[arm], pulls + 1)
            matrix, _, pulls, _, log_det = held[agent] = download(*own, step(*own)[2])
        gain = np.linalg.slogdet(matrix + grams[agent])[1] - log_det
        if gain > threshold or unsent[agent] > gamma2 * pulls:
            totals = (
                totals[0] + grams[agent],
                totals[1] + reward_sums[agent],
                totals[2] + unsent[agent],
            )
            grams[agent], reward_sums[agent], unsent[agent] = 0, 0, 0
            messages += 2
            leader, bound, arm = step(*totals)
            if bound <= epsilon:
                return arms, messages, leader
            held[agent] = download(*totals, arm)
    return arms, messages, -1


ALGORITHMS: dict[str, Callable[..., Played]] = {"LinGapE": lingape, "FALinPE": falinpe}

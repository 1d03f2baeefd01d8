"""Hand-written float64 Numba loops, with Sherman-Morrison updates in place and `fastmath`."""

from typing import Any

import numba
import numpy as np

from benchmarks.baselines import on_all_cores
from benchmarks.jobs import ALPHA, BETA, BOX_NOISE, DELTA, GAMMA, POOL_NOISE, SETS, Job

compiled = numba.njit(fastmath=True, nogil=True)
inlined = numba.njit(fastmath=True, nogil=True, inline="always")
Array = np.ndarray


def run(job: Job) -> Array:
    loops = {
        "OFUL": oful,
        "FedLinUCB": fedlinucb,
        "AsyncLinUCB": async_linucb,
        "DisLinUCB": dislinucb,
    }

    def one(task: tuple[str, int]) -> Any:
        rng = np.random.default_rng(task[1])
        return loops[task[0]](rng, job.agents, job.dim, job.arms, job.rounds)

    tasks = [(name, seed) for name in job.algorithms for seed in range(job.seeds)]
    return np.reshape(on_all_cores(one, tasks), (len(job.algorithms), job.seeds, 2))


@inlined
def _play_box(rng: Any, arms: int, inverse: Array, estimate: Array) -> tuple[Array, float, float]:
    """Draw a decision set and play it. Return the features, the reward and the regret."""
    dim = len(estimate)
    offered = (rng.random((arms, dim)) - 0.5) * (2 / np.sqrt(dim))
    solved = offered @ inverse
    top_score, top_total, arm, arm_total = -1e30, -1e30, 0, 0.0
    for k in range(arms):
        variance, predicted, total = 0.0, 0.0, 0.0
        for j in range(dim):
            variance += solved[k, j] * offered[k, j]
            predicted += estimate[j] * offered[k, j]
            total += offered[k, j]
        top_total = max(top_total, total)
        score = predicted + BETA * np.sqrt(variance)
        if score > top_score:
            top_score, arm, arm_total = score, k, total
    mean = arm_total / np.sqrt(dim)
    return offered[arm], mean + BOX_NOISE * rng.standard_normal(), top_total / np.sqrt(dim) - mean


@inlined
def _multiply(matrix: Array, vector: Array, out: Array) -> None:
    for i in range(len(vector)):
        entry = 0.0
        for j in range(len(vector)):
            entry += matrix[i, j] * vector[j]
        out[i] = entry


@inlined
def _sherman_morrison(inverse: Array, x: Array, work: Array) -> float:
    """Return the gain in log-determinant."""
    _multiply(inverse, x, work)
    growth = 1.0
    for i in range(len(x)):
        growth += work[i] * x[i]
    for i in range(len(x)):
        step = work[i] / growth
        for j in range(len(x)):
            inverse[i, j] -= step * work[j]
    return np.log(growth)


@inlined
def _gather(gram: Array, reward_sum: Array, x: Array, reward: float) -> None:
    for i in range(len(x)):
        reward_sum[i] += reward * x[i]
        for j in range(len(x)):
            gram[i, j] += x[i] * x[j]


@compiled
def _identities(count: int, dim: int) -> Array:
    return np.zeros((count, dim, dim)) + np.eye(dim)


@compiled
def oful(rng: Any, agents: int, dim: int, arms: int, rounds: int) -> tuple[float, int]:
    inverse, regret = np.eye(dim), 0.0
    reward_sum, estimate, work = np.zeros(dim), np.zeros(dim), np.zeros(dim)
    for _ in range(rounds):
        x, reward, loss = _play_box(rng, arms, inverse, estimate)
        regret += loss
        _sherman_morrison(inverse, x, work)
        reward_sum += reward * x
        _multiply(inverse, reward_sum, estimate)
    return regret, 2 * rounds


@compiled
def fedlinucb(rng: Any, agents: int, dim: int, arms: int, rounds: int) -> tuple[float, int]:
    downloaded, current = _identities(agents, dim), _identities(agents, dim)
    unsent_gram, gain = np.zeros((agents, dim, dim)), np.zeros(agents)
    unsent_sum, estimate = np.zeros((agents, dim)), np.zeros((agents, dim))
    server_gram, server_sum, work = np.eye(dim), np.zeros(dim), np.zeros(dim)
    regret, messages = 0.0, 0
    for _ in range(rounds):
        m = rng.integers(0, agents)
        x, reward, loss = _play_box(rng, arms, downloaded[m], estimate[m])
        regret += loss
        _gather(unsent_gram[m], unsent_sum[m], x, reward)
        gain[m] += _sherman_morrison(current[m], x, work)
        if gain[m] > np.log1p(ALPHA):
            server_gram += unsent_gram[m]
            server_sum += unsent_sum[m]
            unsent_gram[m], unsent_sum[m], gain[m] = 0, 0, 0
            downloaded[m] = current[m] = np.linalg.inv(server_gram)
            _multiply(downloaded[m], server_sum, estimate[m])
            messages += 2
    return regret, messages


@compiled
def async_linucb(rng: Any, agents: int, dim: int, arms: int, rounds: int) -> tuple[float, int]:
    inverse, unsent_gram = _identities(agents, dim), np.zeros((agents, dim, dim))
    unsent_sum, reward_sum, estimate = [np.zeros((agents, dim)) for _ in range(3)]
    gain, shared_log_det = np.zeros(agents), np.zeros(agents)
    server_gram, server_sum, work = np.eye(dim), np.zeros(dim), np.zeros(dim)
    regret, messages, limit = 0.0, 0, np.log(GAMMA)
    for _ in range(rounds):
        m = rng.integers(0, agents)
        x, reward, loss = _play_box(rng, arms, inverse[m], estimate[m])
        regret += loss
        _gather(unsent_gram[m], unsent_sum[m], x, reward)
        gain[m] += _sherman_morrison(inverse[m], x, work)
        reward_sum[m] += reward * x
        _multiply(inverse[m], reward_sum[m], estimate[m])
        if gain[m] <= limit:
            continue
        server_gram += unsent_gram[m]
        server_sum += unsent_sum[m]
        shared_log_det[m] += gain[m]
        unsent_gram[m], unsent_sum[m], gain[m] = 0, 0, 0
        log_det = np.linalg.slogdet(server_gram)[1]
        behind = np.flatnonzero(log_det - shared_log_det > limit)
        messages += 1 + len(behind)
        for n in behind:
            gram = server_gram + unsent_gram[n]
            inverse[n], reward_sum[n] = np.linalg.inv(gram), server_sum + unsent_sum[n]
            _multiply(inverse[n], reward_sum[n], estimate[n])
            gain[n], shared_log_det[n] = np.linalg.slogdet(gram)[1] - log_det, log_det
    return regret, messages


@compiled
def dislinucb(rng: Any, agents: int, dim: int, arms: int, rounds: int) -> tuple[float, int]:
    vectors = rng.standard_normal((SETS * arms + 1, dim))
    vectors /= np.sqrt((vectors**2).sum(axis=1)).reshape(-1, 1)
    pool, means = (
        vectors[1:].reshape(SETS, arms, dim),
        (vectors[1:] @ vectors[0]).reshape(SETS, arms),
    )
    best = np.array([row.max() for row in means])
    inverse, unsent_gram = _identities(agents, dim), np.zeros((agents, dim, dim))
    unsent_sum, reward_sum, estimate = [np.zeros((agents, dim)) for _ in range(3)]
    server_gram, server_sum, work = np.eye(dim), np.zeros(dim), np.zeros(dim)
    gain, log_det, synced, regret, messages = np.zeros(agents), 0.0, 0, 0.0, 0
    threshold = rounds * np.log(agents * rounds) / (dim * agents)
    for t in range(1, rounds + 1):
        for m in range(agents):
            index = int(rng.random() * SETS)
            radius = POOL_NOISE * np.sqrt(log_det + gain[m] - 2 * np.log(DELTA)) + 1
            top_score, arm = -1e30, 0
            for k in range(arms):
                variance, predicted = 0.0, 0.0
                for i in range(dim):
                    entry = 0.0
                    for j in range(dim):
                        entry += inverse[m, i, j] * pool[index, k, j]
                    variance += entry * pool[index, k, i]
                    predicted += estimate[m, i] * pool[index, k, i]
                score = predicted + radius * np.sqrt(variance)
                if score > top_score:
                    top_score, arm = score, k
            x, reward = pool[index, arm], means[index, arm] + POOL_NOISE * rng.standard_normal()
            regret += best[index] - means[index, arm]
            _gather(unsent_gram[m], unsent_sum[m], x, reward)
            gain[m] += _sherman_morrison(inverse[m], x, work)
            for i in range(dim):
                reward_sum[m, i] += reward * x[i]
            _multiply(inverse[m], reward_sum[m], estimate[m])
        if (t - synced) * gain.max() > threshold:
            server_gram += unsent_gram.sum(axis=0)
            server_sum += unsent_sum.sum(axis=0)
            unsent_gram[:], unsent_sum[:], gain[:] = 0, 0, 0
            inverse[:], reward_sum[:] = np.linalg.inv(server_gram), server_sum
            estimate[:] = inverse[0] @ server_sum
            log_det, synced = np.linalg.slogdet(server_gram)[1], t
            messages += 2 * agents
    return regret, messages

"""The algorithms beyond the linear model, in plain NumPy. The tests compare with these too.

Each takes features [pulls, arms, dim], rewards [pulls, arms] and each pull's agent. It returns the
arms that it played and the messages that it sent. A reward of NaN marks an arm that is masked.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import expit
from scipy.stats import ncx2

from benchmarks.jobs import BETA, BEYOND_LINEAR, Job

Played = tuple[list[int], int]
Array = np.ndarray


def one_seed(job: Job, seed: int) -> tuple[float, int]:
    (name,) = job.algorithms
    problem, settings = BEYOND_LINEAR[name]
    features, means, rewards = draws(problem, seed, job.rounds * job.agents)
    agents = np.arange(len(means)) % job.agents
    arms, messages = ALGORITHMS[name](features, rewards, agents, beta=BETA, **settings)
    return np.sum(means.max(axis=1) - means[np.arange(len(means)), arms]), messages


def draws(problem: str, seed: int, pulls: int = 1000) -> tuple[Array, Array, Array]:
    """Return the features, means and rewards of one of the study's problems, for ten agents."""
    rng, row = np.random.default_rng(seed), np.arange(pulls)[:, None]
    features = rng.uniform(-0.5, 0.5, (pulls, 10, 4))
    noise, luck = 0.1 * rng.normal(size=(pulls, 10)), rng.random((pulls, 10))
    if problem == "explored":
        features[:100], noise[:100] = features[:100, :1], noise[:100, :1]
    means = features @ np.array([1, -1, 1, -1]) / 2
    if problem == "clicks":
        return features, expit(2 * means), 1.0 * (luck < expit(2 * means))
    opposed = {"flip": row >= pulls // 2, "clusters": row % 2, "explored": row % 2}
    means = np.where(opposed.get(problem, False), -means, means)
    lying = (problem == "attack") & (row < pulls // 20)
    return features, means, np.where(lying, -means, means) + noise


def _best(offered: Array, paid: Array, theta: Array, shape: Array, beta: float) -> int:
    bounds = offered @ theta + beta * np.sqrt(np.sum(offered @ shape * offered, axis=1))
    return int(np.argmax(np.where(np.isnan(paid), -np.inf, bounds)))


def _ucb(offered: Array, paid: Array, matrix: Array, vector: Array, beta: float) -> int:
    inverse = np.linalg.inv(matrix)
    return _best(offered, paid, inverse @ vector, inverse, beta)


def _log_det(matrix: Array) -> Any:
    return np.linalg.slogdet(matrix)[1]


def ucb_glm(
    features: Array, rewards: Array, agents: Array, beta: float, ridge: float = 1
) -> Played:
    prior, theta = ridge * np.eye(features.shape[2]), np.zeros(features.shape[2])
    matrix, seen, clicks, arms = prior.copy(), 0 * features[:, 0], np.zeros(len(agents)), []
    for n, (offered, paid) in enumerate(zip(features, rewards, strict=True)):
        arms.append(arm := _best(offered, paid, theta, np.linalg.inv(matrix), beta))
        seen[n], clicks[n] = offered[arm], paid[arm]
        matrix += np.outer(seen[n], seen[n])
        theta = newton(seen[: n + 1], clicks[: n + 1], theta, ridge)
    return arms, 2 * len(arms)


def newton(rows: Array, clicks: Array, theta: Array, ridge: float) -> Array:
    def loss(theta: Array) -> float:
        return np.sum(np.logaddexp(0, z := rows @ theta) - clicks * z) + ridge * theta @ theta / 2

    before = loss(theta)
    for _ in range(50):
        means = expit(rows @ theta)
        hessian = (rows.T * (means * (1 - means))) @ rows + ridge * np.eye(len(theta))
        step = np.linalg.solve(hessian, (means - clicks) @ rows + ridge * theta)
        while (after := loss(theta - step)) > before + 1e-13 * abs(before):
            step /= 2
        theta, before = theta - step, after
        if np.linalg.norm(step) < 1e-8:
            break
    return theta


def project(point: Array, matrix: Array, radius: float) -> Array:
    if (length := np.linalg.norm(point)) <= radius:
        return point
    values, vectors = np.linalg.eigh(matrix)
    along, low, high = values * (point @ vectors), 0, values[-1] * length / radius
    for _ in range(50):
        middle = (low + high) / 2
        is_outside = np.linalg.norm(along / (values + middle)) > radius
        low, high = (middle, high) if is_outside else (low, middle)
    return vectors @ (along / (values + high))


def gloc(features: Array, rewards: Array, agents: Array, **settings: float) -> Played:
    arms, _ = fedglb_ucb(features, rewards, 0 * agents, threshold=np.inf, **settings)
    return arms, 2 * len(arms)


def fedglb_ucb(
    features: Array,
    rewards: Array,
    agents: Array,
    beta: float,
    threshold: float,
    theta_norm: float,
    ridge: float = 1,
) -> Played:
    count, dim, slope = agents.max() + 1, features.shape[2], expit(theta_norm) * expit(-theta_norm)
    synced, theta = ridge / slope * np.eye(dim), np.zeros(dim)
    matrices, (vectors, weights) = np.tile(synced, (count, 1, 1)), np.zeros((2, count, dim))
    seen, clicks, unsent, arms, messages = 0 * features[:, 0], 0.0 * agents, [0] * count, [], 0
    for n, (offered, paid, m) in enumerate(zip(features, rewards, agents, strict=True)):
        arms.append(arm := _ucb(offered, paid, matrices[m], vectors[m], beta))
        seen[n], clicks[n] = x, reward = offered[arm], paid[arm]
        matrices[m] += np.outer(x, x)
        vectors[m] += (z := x @ weights[m]) * x
        moved = weights[m] - (expit(z) - reward) * np.linalg.solve(matrices[m], x) / slope
        weights[m] = project(moved, matrices[m], theta_norm)
        unsent[m] += 1
        if (
            threshold < np.inf
            and unsent[m] * (_log_det(matrices[m]) - _log_det(synced)) > threshold
        ):
            theta, gradients = _descend(seen[: n + 1], clicks[: n + 1], theta, ridge)
            gram, unsent = seen[: n + 1].T @ seen[: n + 1], [0] * count
            matrices[:] = synced = ridge / slope * np.eye(dim) + gram
            vectors[:], weights[:] = gram @ theta, theta
            messages += 2 * count * (gradients + 1)
    return arms, messages


def _descend(rows: Array, clicks: Array, theta: Array, ridge: float) -> tuple[Array, int]:
    n, y, p, q, m = len(rows), theta, 0.0, 1.0, 1.0
    for gradients in range(1, 2 * n + 1):
        gradient = ((expit(rows @ theta) - clicks) @ rows + ridge * theta) / n
        if np.linalg.norm(gradient) <= np.sqrt(2 * ridge / n**3):
            return theta, gradients
        u = theta - 0.1 * gradient / (0.25 + ridge / n)
        theta, y = (1 - m) * u + m * y, u
        p, q = q, (1 + np.sqrt(1 + 4 * p**2)) / 2
        m = (1 - p) / q
    return theta, 2 * n


def dlinucb(
    features: Array, rewards: Array, agents: Array, beta: float, discount: float, ridge: float = 1
) -> Played:
    prior, arms = ridge * np.eye(features.shape[2]), []
    gram, squared, vector = 0 * prior, 0 * prior, 0 * prior[0]
    for offered, paid in zip(features, rewards, strict=True):
        inverse = np.linalg.inv(prior + gram)
        shape = inverse @ (prior + squared) @ inverse
        arms.append(arm := _best(offered, paid, inverse @ vector, shape, beta))
        outer = np.outer(offered[arm], offered[arm])
        gram, squared = discount * gram + outer, discount**2 * squared + outer
        vector = discount * vector + paid[arm] * offered[arm]
    return arms, 2 * len(arms)


def swlinucb(
    features: Array, rewards: Array, agents: Array, beta: float, window: int, ridge: float = 1
) -> Played:
    prior, arms = ridge * np.eye(features.shape[2]), []
    rows, paid_for = np.zeros((window, len(prior))), np.zeros(window)
    for n, (offered, paid) in enumerate(zip(features, rewards, strict=True)):
        arms.append(arm := _ucb(offered, paid, prior + rows.T @ rows, paid_for @ rows, beta))
        rows[n % window], paid_for[n % window] = offered[arm], paid[arm]
    return arms, 2 * len(arms)


def cw_oful(
    features: Array, rewards: Array, agents: Array, beta: float, width_cap: float, ridge: float = 1
) -> Played:
    matrix, vector, arms = ridge * np.eye(features.shape[2]), np.zeros(features.shape[2]), []
    for offered, paid in zip(features, rewards, strict=True):
        inverse = np.linalg.inv(matrix)
        arms.append(arm := _best(offered, paid, inverse @ vector, inverse, beta))
        x = offered[arm]
        weight = min(1, width_cap / np.sqrt(x @ inverse @ x))
        matrix += weight * np.outer(x, x)
        vector += weight * paid[arm] * x
    return arms, 2 * len(arms)


def club(
    features: Array, rewards: Array, agents: Array, beta: float, split: float, ridge: float = 1
) -> Played:
    count, prior, arms = agents.max() + 1, ridge * np.eye(features.shape[2]), []
    grams, (vectors, estimates) = np.zeros((count, *prior.shape)), np.zeros((2, count, len(prior)))
    pulls, edges, labels = np.zeros(count), np.ones((count, count), bool), np.zeros(count)
    for offered, paid, i in zip(features, rewards, agents, strict=True):
        pooled = labels == labels[i]
        matrix, vector = prior + grams[pooled].sum(axis=0), vectors[pooled].sum(axis=0)
        arms.append(arm := _ucb(offered, paid, matrix, vector, beta))
        grams[i] += np.outer(offered[arm], offered[arm])
        vectors[i] += paid[arm] * offered[arm]
        pulls[i] += 1
        estimates[i] = np.linalg.solve(prior + grams[i], vectors[i])
        radii = split * np.sqrt((1 + np.log1p(pulls)) / (1 + pulls))
        cut = edges[i] & (np.linalg.norm(estimates - estimates[i], axis=1) > radii + radii[i])
        if cut.any():
            edges[i, cut] = edges[cut, i] = False
            labels = connected_components(edges)[1]
    return arms, 2 * len(arms)


def hetofedbandit(
    features: Array,
    rewards: Array,
    agents: Array,
    beta: float,
    threshold: float,
    explore_rounds: int,
    ridge: float = 1,
) -> Played:
    """Sums are [G | b]. The exploring rounds play the first arm that is not masked."""
    count, dim, arms = agents.max() + 1, features.shape[2], []
    prior, (own, working) = ridge * np.eye(dim), np.zeros((2, count, dim, dim + 1))
    served, unsent, queue, messages = np.full(count, _log_det(prior)), np.zeros(count), [], 0
    for n, (offered, paid, i) in enumerate(zip(features, rewards, agents, strict=True)):
        round = n // count + 1
        if round <= explore_rounds:
            arms.append(arm := int(np.isnan(paid).argmin()))
        else:
            arms.append(
                arm := _ucb(offered, paid, prior + working[i, :, :-1], working[i, :, -1], beta)
            )
        own[i] += (pull := np.outer(offered[arm], np.append(offered[arm], paid[arm])))
        working[i] += pull
        unsent[i] += 1
        if i < count - 1 or round < explore_rounds:
            continue
        if round == explore_rounds:
            cliques, messages = _cliques(own), count
            continue
        for j in np.flatnonzero(
            unsent * (_log_det(prior + working[..., :-1]) - served) > threshold
        ):
            queue += [clique for clique in cliques if j in clique and clique not in queue]
        if queue:
            members = queue.pop(0)
            working[members] = total = own[members].sum(axis=0)
            served[members], unsent[members] = _log_det(prior + total[:, :-1]), 0
            messages += 2 * len(members)
    return arms, messages


def _cliques(own: Array, noise_std: float = 0.1, delta: float = 0.01) -> list[list[int]]:
    def fit(sums: Array) -> tuple[Array, int]:
        theta, _, rank, _ = np.linalg.lstsq(sums[:, :-1], sums[:, -1], rcond=1e-6)
        return theta, rank

    limits = ncx2.isf(delta, np.arange(1, own.shape[1] + 1), 1 / (noise_std * len(own)) ** 2)

    def linked(i: int, j: int) -> bool:
        (left, a), (right, b), (both, c) = fit(own[i]), fit(own[j]), fit(own[i] + own[j])
        loss = sum((t - both) @ own[k, :, :-1] @ (t - both) for t, k in ((left, i), (right, j)))
        return a + b == c or loss / noise_std**2 < limits[a + b - c - 1]

    edges, cliques = [[linked(i, j) for j in range(len(own))] for i in range(len(own))], []
    for first in range(len(own)):
        clique = {first}
        for j in range(len(own)):
            if all(edges[j][member] for member in clique):
                clique.add(j)
        if sorted(clique) not in cliques:
            cliques.append(sorted(clique))
    return cliques


ALGORITHMS: dict[str, Callable[..., Played]] = {
    "UCBGLM": ucb_glm,
    "GLOC": gloc,
    "FedGLBUCB": fedglb_ucb,
    "DLinUCB": dlinucb,
    "SWLinUCB": swlinucb,
    "CWOFUL": cw_oful,
    "CLUB": club,
    "HetoFedBandit": hetofedbandit,
}

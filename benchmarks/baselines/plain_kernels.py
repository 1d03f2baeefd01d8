"""Fourier features around DisLinUCB, and DisKernelUCB, in plain NumPy. The tests use these too.

Each takes features [rounds, agents, arms, dim] and rewards [rounds, agents, arms]. It returns the
arms that it played, and the messages and scalars that it sent. A reward of NaN marks a masked arm.
"""

import functools

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from benchmarks.jobs import Job

Array = np.ndarray
Played = tuple[Array, int, int]

NOISE, FEATURES, THRESHOLD = 0.1, 20, 2.0

_solve = functools.partial(solve_triangular, lower=True, check_finite=False)


def one_seed(job: Job, seed: int) -> tuple[float, int]:
    """Play `Nonlinear(UniformBox(dim, arms, NOISE))`, with every agent in every round."""
    rng = np.random.default_rng(seed)
    features = rng.uniform(-1, 1, (job.rounds, job.agents, job.arms, job.dim)) / np.sqrt(job.dim)
    means = np.cos(3 * features.sum(axis=-1) / np.sqrt(job.dim))
    rewards = means + NOISE * rng.normal(size=(job.rounds, job.agents, 1))
    if job.algorithms == ("DisKernelUCB",):
        arms, messages, _ = diskernelucb(features, rewards, THRESHOLD)
    else:
        drawn = rng.normal(size=(FEATURES, job.dim)), rng.uniform(0, 2 * np.pi, FEATURES)
        arms, messages, _ = fourier_dislinucb(features, rewards, *drawn, THRESHOLD)
    return means.max(axis=-1).sum() - np.take_along_axis(means, arms[..., None], -1).sum(), messages


def fourier_dislinucb(
    features: Array,
    rewards: Array,
    directions: Array,
    phases: Array,
    threshold: float,
    length_scale: float = 1,
    beta: float = 1,
    ridge: float = 1,
) -> Played:
    """Each agent updates its own inverse after a pull, so only a sync inverts a matrix."""
    (rounds, count), size = features.shape[:2], len(phases)
    matrix, vector = ridge * np.eye(size), np.zeros(size)
    inverses, vectors = np.tile(np.eye(size) / ridge, (count, 1, 1)), np.zeros((count, size))
    arms, gains, unsent, synced, syncs = np.zeros((rounds, count), int), np.zeros(count), [], 0, 0
    for t in range(rounds):
        offers = np.sqrt(2 / size) * np.cos(features[t] @ directions.T / length_scale + phases)
        for i, (offered, paid) in enumerate(zip(offers, rewards[t], strict=True)):
            spread = offered @ inverses[i]
            variances = np.sum(spread * offered, axis=1)
            arms[t, i] = arm = _best(spread @ vectors[i] + beta * np.sqrt(variances), paid)
            inverses[i] -= np.outer(spread[arm], spread[arm]) / (1 + variances[arm])
            vectors[i] += paid[arm] * offered[arm]
            gains[i] += np.log1p(variances[arm])
            unsent.append((offered[arm], paid[arm]))
        if (t + 1 - synced) * gains.max() > threshold:
            rows, paid = map(np.array, zip(*unsent, strict=True))
            matrix, vector = matrix + rows.T @ rows, vector + paid @ rows
            inverses[:], vectors[:], gains[:] = np.linalg.inv(matrix), vector, 0
            unsent, synced, syncs = [], t + 1, syncs + 1
    return arms, 2 * count * syncs, 2 * count * syncs * (size**2 + size)


def diskernelucb(
    features: Array,
    rewards: Array,
    threshold: float,
    length_scale: float = 1,
    beta: float = 1,
    ridge: float = 1,
) -> Played:
    """The synced pulls share one Cholesky factor, which each agent continues with its own rows."""
    rounds, count, _, dim = features.shape
    features, (arms, gains) = (
        features / length_scale,
        (np.zeros((rounds, count), int), np.zeros(count)),
    )
    seen, lower, weights = np.zeros((0, dim)), np.zeros((0, 0)), np.zeros(0)
    own_seen, own_paid = np.zeros((count, rounds, dim)), np.zeros((count, rounds))
    own_lower, own_weights = np.zeros((count, rounds, rounds)), np.zeros((count, rounds))
    beside, synced, syncs = np.zeros((count, rounds, 0)), 0, 0  # the rows' part under `lower`
    for t in range(rounds):
        p = t - synced
        for i, (offered, paid) in enumerate(zip(features[t], rewards[t], strict=True)):
            z = _solve(lower, _kernel(seen, offered))
            left = _kernel(own_seen[i, :p], offered) - beside[i, :p] @ z
            u = _solve(own_lower[i, :p, :p], left)
            means = weights @ z + own_weights[i, :p] @ u
            variances = (1 - np.sum(z**2, axis=0) - np.sum(u**2, axis=0)) / ridge
            arms[t, i] = arm = _best(means + beta * np.sqrt(variances), paid)
            pivot = np.sqrt(ridge * (1 + variances[arm]))
            own_seen[i, p], own_paid[i, p], beside[i, p] = offered[arm], paid[arm], z[:, arm]
            own_lower[i, p, :p], own_lower[i, p, p] = u[:, arm], pivot
            own_weights[i, p] = (paid[arm] - means[arm]) / pivot
            gains[i] += np.log1p(variances[arm])
        if (p + 1) * gains.max() > threshold:
            new, paid, z = (np.concatenate(x[:, : p + 1]) for x in (own_seen, own_paid, beside))
            corner = np.linalg.cholesky(_kernel(new, new) + ridge * np.eye(len(new)) - z @ z.T)
            lower = np.block([[lower, np.zeros(z.T.shape)], [z, corner]])
            seen, weights = (
                np.vstack([seen, new]),
                np.append(weights, _solve(corner, paid - z @ weights)),
            )
            beside, gains[:] = np.empty((count, rounds, len(seen))), 0
            synced, syncs = t + 1, syncs + 1
    return arms, 2 * count * syncs, count * len(seen) * (dim + 1)


def _kernel(left: Array, right: Array) -> Array:
    return np.exp(-cdist(left, right, "sqeuclidean") / 2)


def _best(bounds: Array, paid: Array) -> int:
    return int(np.argmax(np.where(np.isnan(paid), -np.inf, bounds)))

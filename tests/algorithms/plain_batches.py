"""Batch elimination in plain float64 NumPy, a step at a time. No code is the package's."""

import math

import numpy as np
from numpy.linalg import det, inv


def variances(matrix, arms):
    return np.einsum("ki,ij,kj->k", arms, inv(matrix), arms)


def gram(arms, weights):
    return arms.T * weights @ arms


def design(arms, alive):
    weights = alive / alive.sum()
    for _ in range(200):
        weights = weights * variances(gram(arms, weights) + 1e-9 * np.eye(arms.shape[1]), arms)
        weights /= weights.sum()
    return weights


def softmax(matrix, arms, alive):
    powers = alive * variances(matrix, arms) ** math.log(len(arms))
    return powers / powers.sum()


def core(sets, alive, designs, ridge, counts):
    dim, kept = sets.shape[2], counts > 0
    while kept.any():
        matrix = ridge * np.eye(dim)
        for j in np.flatnonzero(kept):
            matrix += counts[j] * gram(sets[j], designs[j]) / counts.sum()
        largest = np.array(
            [variances(matrix, x[a]).max() for x, a in zip(sets, alive, strict=True)]
        )
        if (largest[kept] <= dim**5).all():
            return kept
        kept = kept & (largest <= dim**5 / 2)
    return counts > 0


def stages(sets, alive, designs, ridge, counts=None):
    """Return (steps, W) for each stage of Algorithm 6. With counts, a step takes the mean set."""
    dim = sets.shape[2]
    size = len(sets) if counts is None else counts.sum()
    passes = max(1, math.ceil(2 * dim**2 * math.log(dim)))
    start = np.tensordot(
        np.ones(size) if counts is None else counts, [*map(gram, sets, designs)], 1
    )
    total = ridge * passes * size * np.eye(dim) + passes / 2 * start
    found, doubled = [], True
    for step in range(passes * size):
        if doubled:
            found.append([0, total])
            grams = [gram(x, softmax(total, x, a)) for x, a in zip(sets, alive, strict=True)]
            mean = None if counts is None else np.average(grams, axis=0, weights=counts)
        total = total + (grams[step % size] if counts is None else mean)
        found[-1][0] += 1
        doubled = det(total) > 2 * det(found[-1][1])
    return found


def exploration_policy(sets, alive, ridge, counts):
    designs = np.array([*map(design, sets, alive)])
    counts = counts * core(sets, alive, designs, ridge, counts)
    long = [s for s in stages(sets, alive, designs, ridge, counts) if s[0] >= counts.sum()]
    softmaxes = [[softmax(w, *pair) for pair in zip(sets, alive, strict=True)] for _, w in long]
    return (designs + np.average(softmaxes, axis=0, weights=[n for n, _ in long])) / 2


def chebyshev(values, mixing, eigenvalue, steps):
    """Recurrence (28), with w_0 = 1."""
    w, v = [1, 1 / eigenvalue], [values, mixing @ values]
    for _ in range(steps - 1):
        w.append(2 * w[-1] / eigenvalue - w[-2])
        v.append(2 * w[-2] / (eigenvalue * w[-1]) * mixing @ v[-1] - w[-3] / w[-1] * v[-2])
    return v[-1]


def replay(world, arms, grid, *, beta, ridge, exchange, empirical=False):
    """Follow a run in which each agent explores on its own sets, given the arms that it played.

    Return the estimates `[agents, batches, dim]`, each batch's policies, and how many
    intersections were empty.
    """
    agents, (count, _, dim) = arms.shape[1], world.sets.shape
    alive = np.array([world.available] * agents)
    policies = [alive / alive.sum(axis=2, keepdims=True)]
    estimates, empty, start = np.zeros((agents, len(grid), dim)), 0, 0
    for batch, (half, _, end) in enumerate(grid):
        early = slice(start, start + half)
        played = world.sets[world.met[early], arms[early]]
        rewards = played @ world.theta + world.noise[early]
        totals = exchange(np.einsum("tid,ti->id", played, rewards), half)
        policies.append(np.zeros_like(policies[0]))
        for i in range(agents):
            means = [*map(gram, world.sets, policies[-2][i])]
            matrix = half * np.tensordot(world.probabilities.sum(axis=0), means, 1)
            matrix = np.einsum("tid,tie->de", played, played) if empirical else matrix
            matrix += ridge * np.eye(dim)
            estimates[i, batch] = theta = inv(matrix) @ totals[i]
            for j, (x, is_open) in enumerate(zip(world.sets, world.available, strict=True)):
                width = beta * np.sqrt(variances(matrix, x))
                keep = is_open & (x @ theta + width >= (x @ theta - width)[is_open].max())
                both = alive[i, j] & keep
                alive[i, j], empty = (both, empty) if both.any() else (keep, empty + 1)
            counts = np.bincount(world.met[start + half : end, i], minlength=count)
            policies[-1][i] = exploration_policy(
                world.sets, alive[i], ridge / (agents * half), counts
            )
        start = end
    return estimates, policies, empty

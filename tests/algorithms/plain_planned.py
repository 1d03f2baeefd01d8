"""Planned LinUCB in plain float64 NumPy. No code is the package's."""

import math

import numpy as np
from numpy.linalg import inv, slogdet, solve

from tests.algorithms.plain_batches import variances


def batch_ends(agents, dim, rounds, growth, shortest=1):
    """Leave out the last batch, which has no exchange."""
    ends = [math.ceil(dim / agents)]
    while ends[-1] + shortest - 1 < rounds:
        ends.append(max(ends[-1] + shortest, math.ceil(growth * ends[-1])))
    return ends[:-1]


def plan(sets, available, chances, theta, matrix, beta, pulls):
    """Return the chance of each arm in each set."""
    table, left = np.zeros(available.shape), pulls
    while left > 0:
        picks = []
        for arms, is_open in zip(sets, available, strict=True):
            scores = np.where(
                is_open, arms @ theta + beta * variances(matrix, arms) ** 0.5, -np.inf
            )
            picks.append(np.flatnonzero(scores >= scores.max() - 1e-6 * abs(scores.max()))[0])
        played = sets[np.arange(len(sets)), picks]
        length = min(left, 1 / (chances @ variances(matrix, played)))
        matrix, left = matrix + length * (played.T * chances) @ played, left - length
        table[np.arange(len(sets)), picks] += length / pulls
    return table


def newton(thetas, matrices, gradients, ridge):
    """The step of agents that agree, from the sum of their gradients."""
    return thetas + solve(matrices[0], gradients.sum(axis=0) - ridge * thetas[0])


def gossiped(average):
    def exchange(thetas, matrices, gradients, ridge):
        own = len(thetas) * gradients - ridge * thetas
        return average(thetas + np.einsum("ide,ie->id", inv(matrices), own))

    return exchange


def replay(world, arms, algorithm, exchange=newton, *, gossip_rounds=1, delay=0):
    """Follow a run, given the arms that it played.

    An exchange's result is used `gossip_rounds - 1 + delay` rounds after its batch's end. Return
    the last thetas, and the chances `[rounds, agents, arms]` of each pull.
    """
    (rounds, agents), dim, ridge = arms.shape, len(world.theta), algorithm.ridge
    believed = world.probabilities if algorithm.believed is None else algorithm.believed
    chances = np.atleast_2d(believed).mean(axis=0)
    played = world.sets[world.met, arms]
    rewards = played @ world.theta + world.noise
    thetas, tables = np.zeros((agents, dim)), np.zeros((rounds, agents, *world.available.shape))

    def matrices(round):
        weights = agents * tables[:round].sum(axis=0) * chances[:, None]
        return ridge * np.eye(dim) + np.einsum("isk,skd,ske->ide", weights, world.sets, world.sets)

    def renew(start, stop):
        for i, matrix in enumerate(matrices(start)):
            logs = slogdet(matrix / ridge)[1] + 2 * math.log(1 / algorithm.delta)
            beta = algorithm.noise_std * logs**0.5 + ridge**0.5 * (algorithm.theta_norm or 1)
            known = world.sets, world.available, chances, thetas[i]
            tables[start:, i] = plan(*known, matrix, beta, agents * (stop - start))

    ends = batch_ends(agents, dim, rounds, algorithm.growth, gossip_rounds)
    stops = [end + gossip_rounds - 1 for end in ends] + [rounds]
    renew(0, stops[0])
    for end, start, stop in zip(ends, stops, stops[1:], strict=False):
        grams = np.einsum("tid,tie->ide", played[:end], played[:end])
        sums = np.einsum("tid,ti->id", played[:end], rewards[:end])
        gradients = sums - np.einsum("ide,ie->id", grams, thetas)
        pooled = exchange(thetas, matrices(end), gradients, ridge)
        if delay and end == ends[0]:  # later answers rest on as many pulls as an agent's own
            thetas = solve(ridge * np.eye(dim) + grams, sums[..., None])[..., 0]
            renew(start, stop)
        thetas = pooled
        renew(start + delay, stop)
    return thetas, np.take_along_axis(tables, world.met[..., None, None], 2)[:, :, 0]

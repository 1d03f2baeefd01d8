"""The algorithms on a graph, in plain NumPy. The tests compare with these too.

Each takes an adjacency matrix, and rewards [rounds, agents, arms]; the linear ones also take
features [rounds, agents, arms, dim]. It returns the arms that it played, and the messages and
scalars that it sent. All agents of a round are computed at once. Links are perfect, so the S steps
of a gossip are one product with a matrix that is worked out in advance.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse.csgraph import shortest_path

from benchmarks.jobs import BETA, BOX_NOISE, Job

Array = np.ndarray
Played = tuple[Array, int, int]


def one_seed(job: Job, seed: int) -> tuple[float, int]:
    (name,), rng = job.algorithms, np.random.default_rng(seed)
    shape, graph = (job.rounds, job.agents, job.arms), ring(job.agents)
    noise = rng.normal(size=(job.rounds, job.agents, 1))
    if name in K_ARMED:
        means = np.broadcast_to(np.linspace(0, 1, job.arms), shape)
        arms, messages, _ = K_ARMED[name](graph, means + noise)
    else:
        features = rng.uniform(-1, 1, (*shape, job.dim)) / np.sqrt(job.dim)
        means = features @ np.full(job.dim, 1 / np.sqrt(job.dim))
        arms, messages, _ = LINEAR[name](graph, features, means + BOX_NOISE * noise, beta=BETA)
    return np.sum(
        means.max(axis=2, keepdims=True) - np.take_along_axis(means, arms[..., None], 2)
    ), messages


def ring(agents: int) -> Array:
    one_way = np.roll(np.eye(agents, dtype=bool), 1, axis=1)
    return one_way | one_way.T


def gossip(graph: Array, accuracy: float) -> tuple[Array, int]:
    """Return what S steps of Chebyshev gossip make of the identity, and S."""
    degrees, identity = graph.sum(axis=1), np.eye(len(graph))
    mixing = identity - (np.diag(degrees) - graph) / (degrees.max() + 1)
    second = np.abs(np.linalg.eigvalsh(mixing - 1 / len(graph))).max()
    if second < 1e-9:
        return mixing, 1
    steps = int(np.ceil(np.log(2 * len(graph) / accuracy) / np.sqrt(2 * np.log(1 / second))))
    earlier, current = identity, mixing / second
    for _ in range(steps - 1):
        earlier, current = current, 2 * mixing @ current / second - earlier
    return current / current[0].sum(), steps


def mpucb(
    graph: Array, rewards: Array, hops: int | None = None, noise_std: float = 1, xi: float = 1.1
) -> Played:
    (rounds, agents, count), distances = rewards.shape, shortest_path(graph, unweighted=True).T
    hops = hops or max(3, int(distances[np.isfinite(distances)].max()) // 2)
    # Entry [i, h N + j] says whether i learns j's pull of h rounds ago as this round ends.
    hears = np.hstack([distances <= 1, *(distances == h for h in range(2, hops + 1))]).astype(float)
    recent, known = np.zeros((hops * agents, 2 * count)), np.zeros((agents, 2 * count))
    sums, pulls, everyone = known[:, :count], known[:, count:], np.arange(agents)
    arms = np.zeros((rounds, agents), int)
    for t, paid in enumerate(rewards):
        if t < count:
            arms[t] = t
        else:
            bonus = noise_std * np.sqrt(2 * (xi + 1) * np.log(t) / pulls)
            arms[t] = np.argmax(sums / pulls + bonus, axis=1)
        recent[agents:], recent[:agents] = recent[:-agents], 0
        recent[everyone, arms[t]], recent[everyone, count + arms[t]] = paid[everyone, arms[t]], 1
        known += hears @ recent
    records = np.where(distances < hops, np.maximum(rounds - distances, 0), 0).sum(axis=1)
    return arms, rounds * graph.sum(), int(4 * records @ graph.sum(axis=1))


def dducb(
    graph: Array, rewards: Array, noise_std: float = 1, eta: float = 2, accuracy: float = 1 / 22
) -> Played:
    (rounds, agents, count), (spread, steps) = rewards.shape, gossip(graph, accuracy)
    arms, everyone = np.tile(np.arange(rounds)[:, None], agents), np.arange(agents)
    travelling = np.array(
        [rewards[np.arange(count), :, np.arange(count)].T, np.ones((agents, count))]
    )
    acting, mixed, fresh, s = travelling / agents, 0 * travelling, 0 * travelling, count
    for t in range(count, rounds):
        bonus = noise_std * np.sqrt(2 * eta * np.log(s) / (agents * acting[1]))
        arms[t] = arm = np.argmax(acting[0] / acting[1] + bonus, axis=1)
        pull = np.zeros_like(fresh)
        pull[0, everyone, arm], pull[1, everyone, arm] = rewards[t, everyone, arm], 1
        fresh += pull
        acting += pull / agents
        s += 1
        if (t + 1 - count) % steps == 0:
            mixed += spread @ travelling
            acting, travelling, fresh, s = mixed.copy(), fresh, 0 * fresh, agents * (t + 1 - steps)
    messages = (rounds - count) * graph.sum()
    return arms, messages, 2 * count * messages


def _linucb(offered: Array, matrices: Array, vectors: Array, beta: float) -> Array:
    solved = offered @ np.linalg.inv(matrices)
    widths = np.sqrt(np.einsum("nkd,nkd->nk", solved, offered))
    return np.argmax((solved @ vectors[..., None])[..., 0] + beta * widths, axis=1)


def _pull_sums(offered: Array, paid: Array, arms: Array) -> Array:
    """Return each agent's [x x' | y x]."""
    everyone = np.arange(len(arms))
    x, y = offered[everyone, arms], paid[everyone, arms]
    return x[:, :, None] * np.concatenate([x, y[:, None]], axis=1)[:, None]


def dlucb(
    graph: Array,
    features: Array,
    rewards: Array,
    beta: float = 1,
    ridge: float = 1,
    accuracy: float | None = None,
) -> Played:
    rounds, agents, _, dim = features.shape
    spread, steps = gossip(graph, accuracy or 1 / (4 * dim + 1))
    weights, prior = (agents * spread) ** 2, ridge * np.eye(dim, dim + 1)
    held, queue = np.tile(prior, (agents, 1, 1)), np.zeros((steps, agents, dim, dim + 1))
    arms = np.zeros((rounds, agents), int)
    for t in range(rounds):
        if t == steps:
            held[:] = prior
        if t >= steps:
            held += (weights @ queue[t % steps].reshape(agents, -1)).reshape(held.shape)
        arms[t] = _linucb(features[t], held[..., :-1], held[..., -1], beta)
        queue[t % steps] = _pull_sums(features[t], rewards[t], arms[t])
        if t < steps:
            held += queue[t]
    matrices = np.minimum(np.arange(1, rounds + 1), steps).sum()
    return arms, rounds * graph.sum(), graph.sum() * matrices * agents * (dim + 1)


def rc_dlucb(
    graph: Array,
    features: Array,
    rewards: Array,
    beta: float = 1,
    ridge: float = 1,
    accuracy: float | None = None,
    threshold: float | None = None,
) -> Played:
    rounds, agents, _, dim = features.shape
    spread, steps = gossip(graph, accuracy or 1 / (2 * dim + 1))
    if threshold is None:
        threshold = rounds * np.log1p(agents * rounds / (dim * ridge)) / (dim * agents)
    held = np.tile(ridge * np.eye(dim, dim + 1), (agents, 1, 1))
    acting, travelling, unsent, before = held.copy(), 0 * held, 0 * held, dim * np.log(ridge)
    arms, called, last_step, messages = np.zeros((rounds, agents), int), 0, 0, 0
    for t in range(1, rounds + 1):
        arms[t - 1] = _linucb(features[t - 1], acting[..., :-1], acting[..., -1], beta)
        pulls = _pull_sums(features[t - 1], rewards[t - 1], arms[t - 1])
        acting += pulls
        unsent += pulls
        if t <= last_step:
            messages += graph.sum()
            if t == last_step:
                held += agents * np.tensordot(spread, travelling, 1)
                acting, before = held + unsent, np.linalg.slogdet(held[..., :-1])[1]
        elif (t - called) * np.max(np.linalg.slogdet(acting[..., :-1])[1] - before) > threshold:
            travelling, unsent, called, last_step = unsent, 0 * unsent, t, t + steps
    return arms, messages, messages * dim * (dim + 1)


K_ARMED: dict[str, Callable[..., Played]] = {"MPUCB": mpucb, "DDUCB": dducb}
LINEAR: dict[str, Callable[..., Played]] = {"DLUCB": dlucb, "RCDLUCB": rc_dlucb}

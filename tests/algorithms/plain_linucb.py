"""The LinUCB family straight from the papers, in float64 NumPy. It shares no code with the package.

Per-arm models are one large model on block features, as in the papers. Each function returns
the arm of every pull, and each round's cumulative (messages, scalars) by (up, down).
"""

import numpy as np


class Bandit:
    def __init__(self, features, rewards, available, ids, agents, per_arm, beta, ridge):
        _, arms, self.dim = features.shape
        self.models = arms if per_arm else 1
        if per_arm:
            features = np.einsum("tkd,km->tkmd", features, np.eye(arms)).reshape(
                len(features), arms, -1
            )
        self.rows = iter(zip(features, rewards, available, strict=True))
        self.rounds = [[m for m in row if m >= 0] for row in ids]
        self.agents, self.beta, self.size = agents, beta, features.shape[-1]
        self.prior = ridge * np.eye(self.size, self.size + 1)  # [V | b]
        self.arms, self.sent, self.curve = [], np.zeros((2, 2), int), []

    def pull(self, statistics):
        """Choose with [V | b], and return the pull's [x x' | r x]."""
        offered, rewards, available = next(self.rows)
        inverse = np.linalg.inv(statistics[:, :-1])
        beta = self.beta(statistics) if callable(self.beta) else self.beta
        widths = np.sqrt(np.diag(offered @ inverse @ offered.T))
        arm = np.argmax(
            np.where(available, offered @ inverse @ statistics[:, -1] + beta * widths, -np.inf)
        )
        self.arms.append(arm)
        return np.outer(offered[arm], np.append(offered[arm], rewards[arm]))

    def send(self, direction, change):
        changed = (np.abs(np.diag(change)).reshape(self.models, -1) > 1e-9).any(axis=1).sum()
        self.sent[:, direction] += (
            1,
            (changed if self.models > 1 else 1) * self.dim * (self.dim + 1),
        )

    def each_round(self):
        for t, agents in enumerate(self.rounds, 1):
            yield t, agents
            self.curve.append(self.sent.copy())

    def each_pull(self):
        for t, agents in self.each_round():
            for m in agents:
                yield t, m

    def stack(self, statistics):
        return np.array([statistics] * self.agents)


def log_det(statistics):
    return np.linalg.slogdet(statistics[:, :-1])[1]


def oful(bandit):
    statistics = bandit.prior.copy()
    for _ in bandit.each_pull():
        statistics += bandit.pull(statistics)
        bandit.sent += [[1, 1], [bandit.dim + 1, bandit.dim**2 + bandit.dim]]


def isolated(bandit):
    own = bandit.stack(bandit.prior)
    for _, m in bandit.each_pull():
        own[m] += bandit.pull(own[m])


def fedlinucb(bandit, should_upload, act_on_unsent=False):
    server, known = bandit.prior.copy(), bandit.stack(bandit.prior)
    unsent, counts, synced = np.zeros_like(known), np.zeros(bandit.agents), np.zeros(bandit.agents)
    for t, m in bandit.each_pull():
        unsent[m] += bandit.pull(known[m] + unsent[m] * act_on_unsent)
        counts[m] += 1
        gain = log_det(known[m] + unsent[m]) - log_det(known[m])
        if should_upload(gain, counts[m], t - synced[m], unsent[m]):
            server += unsent[m]
            bandit.send(0, unsent[m])
            bandit.send(1, server - known[m])
            known[m], unsent[m], counts[m], synced[m] = server, 0, 0, t


def async_linucb(bandit, gamma_up, gamma_down, li_wang=False):
    server, own = bandit.prior.copy(), bandit.stack(bandit.prior)
    unsent, undelivered = np.zeros_like(own), np.zeros_like(own)
    after_last_pull = {}
    for _, m in bandit.each_pull():
        pull = bandit.pull(after_last_pull.get(m, bandit.prior) if li_wang else own[m])
        own[m] += pull
        after_last_pull[m] = own[m].copy()
        unsent[m] += pull
        if log_det(own[m]) - log_det(own[m] - unsent[m]) <= np.log(gamma_up):
            continue
        bandit.send(0, unsent[m])
        server += unsent[m]
        undelivered[np.arange(bandit.agents) != m] += unsent[m]
        unsent[m] = 0
        for n in after_last_pull if li_wang else range(bandit.agents):
            if log_det(server) - log_det(server - undelivered[n]) > np.log(gamma_down):
                bandit.send(1, undelivered[n])
                own[n] += undelivered[n]
                undelivered[n] = 0


def dislinucb(bandit, threshold):
    shared, unsent, synced = bandit.prior.copy(), bandit.stack(0 * bandit.prior), 0
    for t, agents in bandit.each_round():
        for m in agents:
            unsent[m] += bandit.pull(shared + unsent[m])
        gains = [log_det(shared + own) - log_det(shared) for own in unsent]
        if (t - synced) * max(gains) > threshold:
            for own in unsent:
                bandit.send(0, own)
                bandit.send(1, unsent.sum(axis=0))
            shared += unsent.sum(axis=0)
            unsent[:], synced = 0, t

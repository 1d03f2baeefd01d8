"""FedLinUCB stepped from a Python loop: by `Policy`, and by plain NumPy, on the same data."""

import time

import numpy as np

import fedjax_bandits as fb
from benchmarks.baselines.plain_numpy import PlainFedLinUCB
from benchmarks.jobs import ALPHA, BETA, BOX_NOISE, Job

_WARM_UP = 10  # steps, in which `Policy` compiles


def microseconds(job: Job) -> np.ndarray:
    """Return the time of one `choose` and `observe`: ours, then NumPy's."""
    rng, side = np.random.default_rng(0), job.dim**-0.5
    features = rng.uniform(-side, side, (job.rounds, job.arms, job.dim))
    rewards = side * features.sum(axis=2) + rng.normal(0, BOX_NOISE, (job.rounds, 1))
    agents = rng.integers(job.agents, size=job.rounds).tolist()
    sizes = {name: getattr(job, name) for name in ("agents", "arms", "dim", "rounds")}
    policies = fb.Policy(fb.FedLinUCB(ALPHA, beta=BETA), **sizes), PlainFedLinUCB(job)

    times, messages = [], []
    for policy in policies:
        for step, agent in enumerate(agents):
            if step == _WARM_UP:
                began = time.perf_counter()
            policy.observe(agent, rewards[step, policy.choose(agent, features[step])])
        messages.append(policy.messages)
        times.append((time.perf_counter() - began) / (job.rounds - _WARM_UP))
    if messages[0] != messages[1]:
        raise SystemExit(f"Policy and NumPy DISAGREE: they sent {messages} messages")
    return 1e6 * np.array(times)

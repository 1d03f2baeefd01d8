"""The jobs, run by this package."""

import numpy as np

import fedjax_bandits as fb
from benchmarks.jobs import ALPHA, BETA, BOX_NOISE, DELTA, GAMMA, POOL_NOISE, SETS, Job


def run(job: Job, scale: float = 1.0) -> np.ndarray:
    """`scale` changes every number of the job, but no size."""
    beta, ridge = BETA * scale, scale
    algorithms = {
        "OFUL": fb.OFUL(beta=beta, ridge=ridge),
        "FedLinUCB": fb.FedLinUCB(ALPHA * scale, beta=beta, ridge=ridge),
        "AsyncLinUCB": fb.AsyncLinUCB(GAMMA * scale, beta=beta, ridge=ridge),
        "DisLinUCB": fb.DisLinUCB(beta=fb.SelfNormalized(POOL_NOISE, DELTA * scale), ridge=ridge),
    }
    box = fb.envs.UniformBox(job.dim, job.arms, BOX_NOISE * scale)
    pool = fb.envs.Pool(job.dim, job.arms, SETS, POOL_NOISE * scale)
    final = fb.simulate(
        {name: algorithms[name] for name in job.algorithms},
        pool if job.synchronous else box,
        fb.arrivals.Everyone(job.agents) if job.synchronous else fb.arrivals.Uniform(job.agents),
        rounds=job.rounds,
        seeds=job.seeds,
        dtype=job.dtype,
        progress=False,
    ).isel(round=-1)
    return np.stack([final["regret"], final["messages"].sum("direction")], axis=-1)

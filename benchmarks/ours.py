"""The jobs, run by this package."""

import functools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import fedjax_bandits as fb
from benchmarks.jobs import BETA, BOX_NOISE, DELTA, GAMMA, POOL_NOISE, SETS, Job

# The private algorithm clips a few of the pool's rewards, which has no bearing on its speed.
warnings.filterwarnings("ignore", ".*were clipped", RuntimeWarning)


def run(job: Job) -> np.ndarray:
    if job.call == "rollout":
        return np.asarray(_jitted_rollouts(job)(np.arange(job.seeds)))[None]
    sizes = {"rounds": job.rounds, "seeds": job.seeds, "dtype": job.dtype}
    sizes |= {"track": [job.track]} if job.track else {}
    final = fb.simulate(*_parts(job), **sizes, progress=False).isel(round=-1)
    return np.stack([final["regret"], final["messages"].sum("direction")], axis=-1)


def step_microseconds(job: Job) -> np.ndarray:
    from benchmarks import stepping

    return stepping.microseconds(job)


@functools.cache
def _jitted_rollouts(job: Job) -> Any:
    algorithms, *problem = _parts(job)

    def final(seed: jax.Array) -> jax.Array:
        sizes = {"rounds": job.rounds, "dtype": job.dtype}
        run = fb.rollout(*algorithms.values(), *problem, jax.random.key(seed), **sizes)
        return jnp.stack([run.regret[-1], run.messages[-1].sum()])

    return jax.jit(jax.vmap(final))


def _parts(job: Job) -> tuple[dict[str, Any], fb.Environment, fb.Arrivals]:
    if job.family:
        from benchmarks import families  # its imports would count in the first try's time

        return families.parts(job)
    scale = job.scale
    box = {"beta": BETA * scale, "ridge": scale}
    pool = {"beta": fb.SelfNormalized(POOL_NOISE, DELTA * scale), "ridge": scale}
    known = {
        "OFUL": fb.OFUL(**box),
        "Isolated": fb.Isolated(**box),
        "FedLinUCB": fb.FedLinUCB(job.alpha * scale, **box),
        "AsyncLinUCB": fb.AsyncLinUCB(GAMMA * scale, **box),
        "DisLinUCB": fb.DisLinUCB(**pool),
        "DisBELUCB": fb.DisBELUCB(),
        "PlannedLinUCB": fb.PlannedLinUCB(),
        "PrivateFedLinUCB": fb.PrivateFedLinUCB(lazy=True, **pool),
    }
    algorithms = {name: known[name] for name in job.algorithms}
    if job.settings > 1:
        algorithms = fb.sweep(
            known["FedLinUCB"], alpha=job.alpha * np.geomspace(0.25, 4, job.settings)
        )
    if job.delay:
        late = fb.links.Delayed(job.delay)
        algorithms = {k: fb.Networked(v, up=late, down=late) for k, v in algorithms.items()}
    if job.synchronous:
        env = fb.envs.Pool(job.dim, job.arms, SETS, POOL_NOISE * scale)
        return algorithms, env, fb.arrivals.Everyone(job.agents)
    env = fb.envs.UniformBox(job.dim, job.arms, BOX_NOISE * scale)
    return algorithms, env, fb.arrivals.Uniform(job.agents)

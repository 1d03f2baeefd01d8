"""Our side of each race with an algorithm's own NumPy version: the same problem and settings."""

import numpy as np

import fedjax_bandits as fb
from benchmarks.baselines import plain_best_arm, plain_graphs, plain_kernels
from benchmarks.jobs import BETA, BEYOND_LINEAR, BOX_NOISE, Job

Setting = tuple[fb.Algorithm, fb.Environment]


def parts(job: Job) -> tuple[dict[str, fb.Algorithm], fb.Environment, fb.Arrivals]:
    (name,) = job.algorithms
    algorithm, env = _SETTINGS[job.family](name, job)
    arrivals = fb.arrivals.Uniform if job.family == "best_arm" else fb.arrivals.Everyone
    return {name: algorithm}, env, arrivals(job.agents)


def _beyond_linear(name: str, job: Job) -> Setting:
    from fedjax_bandits.reproductions.beyond_linear import problems  # it loads Matplotlib

    problem, settings = BEYOND_LINEAR[name]
    env = problems(job.rounds * job.agents, explore_rounds=10)[problem]
    return getattr(fb, name)(beta=BETA, **settings), env


def _graphs(name: str, job: Job) -> Setting:
    if name in plain_graphs.K_ARMED:
        return getattr(fb, name)("ring"), fb.envs.Arms(np.linspace(0, 1, job.arms))
    return getattr(fb, name)("ring", beta=BETA), fb.envs.UniformBox(job.dim, job.arms, BOX_NOISE)


def _kernels(name: str, job: Job) -> Setting:
    env = fb.envs.Nonlinear(fb.envs.UniformBox(job.dim, job.arms, plain_kernels.NOISE))
    if name == "Fourier":
        return fb.Fourier(fb.DisLinUCB(plain_kernels.THRESHOLD), plain_kernels.FEATURES), env
    return fb.DisKernelUCB(plain_kernels.THRESHOLD), env


def _best_arm(name: str, job: Job) -> Setting:
    features, theta = plain_best_arm.problem(job)
    env = fb.envs.Pool.from_arrays(features[None], theta, noise_std=plain_best_arm.NOISE)
    return getattr(fb, name)(), env


_SETTINGS = {
    "beyond_linear": _beyond_linear,
    "graphs": _graphs,
    "kernels": _kernels,
    "best_arm": _best_arm,
}

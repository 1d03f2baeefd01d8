"""Running an algorithm's own NumPy version, with a process on each core."""

import importlib
import multiprocessing

import numpy as np

from benchmarks.baselines import cores
from benchmarks.jobs import FAMILY_OF, Job


def run(job: Job) -> np.ndarray:
    family = importlib.import_module(f"benchmarks.baselines.plain_{FAMILY_OF[job.algorithms[0]]}")
    with multiprocessing.get_context("fork").Pool(cores()) as pool:
        return np.array([pool.starmap(family.one_seed, [(job, seed) for seed in range(job.seeds)])])

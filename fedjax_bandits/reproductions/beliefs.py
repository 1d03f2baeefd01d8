"""Remark 4.3 of Amani et al. (2023): regret when the expected Gram matrix is wrong."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

import fedjax_bandits as fb
from fedjax_bandits.reproductions.few_scalars import final_per_agent
from fedjax_bandits.reproductions.panels import legend_below, new_panels
from fedjax_bandits.reproductions.reproduction import Outputs, Reproduction, Simulate

_AGENTS, _SETS, _ARMS, _DIM = 10, 100, 20, 4
_ERRORS = (0, 0.01, 0.03, 0.1, 0.2, 0.3, 0.45, 0.6, 0.75)
_ALGORITHMS = {
    "DisBE-LUCB": fb.DisBELUCB(),
    "DecBE-LUCB, ring": fb.DecBELUCB("ring"),
    "Planned LinUCB": fb.PlannedLinUCB(),
    "Planned LinUCB, ring": fb.PlannedLinUCB(graph="ring"),
}


def _pool() -> Any:
    """Draw one instance of Figure 1's problem, so that a belief has the same error on all seeds."""
    vectors = np.random.default_rng(0).normal(size=(1 + _SETS * _ARMS, _DIM))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return fb.envs.Pool.from_arrays(vectors[1:].reshape(_SETS, _ARMS, _DIM), vectors[0])


def _beliefs(pool: Any) -> list[np.ndarray]:
    """Return chances that put the best policy's E[x x'] off by each of `_ERRORS`.

    An error is the remark's epsilon: the least with (1 - e) true <= believed <= (1 + e) true. The
    chance moves away from the half of the sets whose best arms are longest along the first axis.
    """
    from scipy.linalg import eigvalsh

    best = pool.sets[np.arange(_SETS), np.argmax(pool.sets @ pool.theta, axis=1)]
    lengths = np.abs(best[:, 0])
    shift = np.where(lengths > np.median(lengths), -1, 1)
    largest = np.abs(eigvalsh(best.T * shift @ best, best.T @ best)).max()
    return [(1 + shift * error / largest) / _SETS for error in _ERRORS]


def _study(simulate: Simulate, rounds: int, seeds: int) -> Outputs:
    pool = _pool()
    beliefs = dict(zip(_ERRORS, _beliefs(pool), strict=True))
    places = list(itertools.product(_ALGORITHMS, _ERRORS))
    entries = {
        f"{family}, error {error}": replace(_ALGORITHMS[family], believed=beliefs[error])
        for family, error in places
    }
    result = simulate("", entries, pool, fb.arrivals.Everyone(_AGENTS), rounds=rounds, seeds=seeds)
    families, errors = map(list, zip(*places, strict=True))
    result = result.assign_coords(family=("algorithm", families), error=("algorithm", errors))

    figure, [[panel]] = new_panels(1, 1)
    labels = {"error": "Relative error of the Gram matrix"}
    # The mean of the runs that happened not to diverge would flatter an entry.
    sound = result.sel(algorithm=~result["failed"].any("seed"))
    fb.plot(sound, x="error", per="agent", log=True, labels=labels, legend=False, ax=panel)
    panel.axvline(0.5, color="grey", linestyle=":", label="Newton's limit, 1/2")
    legend_below(figure, columns=2)
    return Outputs({"": result}, {"": figure}, {"final": final_per_agent(result, _AGENTS)})


REPRODUCTIONS = (
    Reproduction(
        "wrong-beliefs",
        "Amani et al., Remark 4.3: regret against the error of the expected Gram matrix",
        _study,
        rounds=100_000,
    ),
)

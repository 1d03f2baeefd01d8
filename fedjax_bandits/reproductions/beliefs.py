"""Remark 4.3 of Amani et al. (2023): regret when the expected Gram matrix is wrong."""

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

import fedjax_bandits as fb
from fedjax_bandits.reproductions.few_scalars import final_per_agent
from fedjax_bandits.reproductions.panels import legend_below, new_panels
from fedjax_bandits.reproductions.reproduction import Outputs, Reproduction, Simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import Dataset

_AGENTS, _SETS, _ARMS, _DIM = 10, 100, 20, 4
_ERRORS = (0, 0.01, 0.03, 0.1, 0.2, 0.3, 0.45, 0.6, 0.75)
_TITLES = ("With a server", "On a ring")
_ALGORITHMS: dict[str, Any] = {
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
        f"{name}, error {error}": replace(_ALGORITHMS[name], believed=beliefs[error])
        for name, error in places
    }
    result = simulate("", entries, pool, fb.arrivals.Everyone(_AGENTS), rounds=rounds, seeds=seeds)
    families = [name.removesuffix(", ring") for name, _ in places]
    errors = [error for _, error in places]
    result = result.assign_coords(family=("algorithm", families), error=("algorithm", errors))
    return Outputs({"": result}, {"": _draw(result)}, {"final": final_per_agent(result, _AGENTS)})


def _draw(result: "Dataset") -> "Figure":
    figure, [panels] = new_panels(1, 2)
    panels[1].sharey(panels[0])
    # The mean of the runs that happened not to diverge would flatter an entry.
    is_sound, is_ring = ~result["failed"].any("seed"), result["algorithm"].str.contains(", ring")
    for panel, title, shown in zip(panels, _TITLES, (~is_ring, is_ring), strict=True):
        own = result.sel(algorithm=is_sound & shown)
        fb.plot(own, x="error", per="agent", log="y", legend=False, ax=panel)
        panel.axvline(0.5, color="grey", linestyle=":", label="Limit of Newton's step")
        panel.set(xscale="linear", xlim=(-0.02, 0.8), xlabel="Relative error of the Gram matrix")
        panel.set_title(title, fontsize="medium")
    legend_below(figure)
    return figure


REPRODUCTIONS = (
    Reproduction(
        "wrong-beliefs",
        "Amani et al., Remark 4.3: regret against the error of the expected Gram matrix",
        _study,
        rounds=100_000,
    ),
)

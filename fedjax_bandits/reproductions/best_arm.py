"""What finding the best arm costs in pulls and messages, and how often the answer is wrong."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

import fedjax_bandits as fb
from fedjax_bandits.reproductions.panels import legend_below, new_panels
from fedjax_bandits.reproductions.reproduction import Outputs, Reproduction, Simulate
from fedjax_bandits.simulation.sweeps import entries_at

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import Dataset

_DIM, _NOISE, _AGENTS, _DELTA = 5, 0.3, 10, 0.05
_ANGLES = {"easy": 0.3, "hard": 0.1}
_GAMMAS = (0.001, 0.003, 0.01, 0.03, 0.1)
_SHARES = (1, 0.5, 0.25, 0.15, 0.1, 0.05)  # of the radius
_LOSSY = fb.links.Lossy(0.3)
_FEDERATED = {
    "FALinPE": fb.FALinPE(delta=_DELTA),
    "FALinPE, not lazy": fb.FALinPE(delta=_DELTA, lazy=False),
    "FALinPE, 30% lost": fb.Networked(fb.FALinPE(delta=_DELTA), up=_LOSSY, down=_LOSSY),
}


def _problem(angle: float) -> fb.Environment:
    """The axes, of which the first is best, and one more arm at a small angle to the first."""
    arms = np.vstack([np.eye(_DIM), np.pad([np.cos(angle), np.sin(angle)], (0, _DIM - 2))])
    return fb.envs.Pool.from_arrays(arms[None], arms[0], noise_std=_NOISE)


def _study(simulate: Simulate, rounds: int, seeds: int) -> Outputs:
    single = fb.LinGapE(delta=_DELTA)
    triggers: dict[str, fb.Algorithm] = {"LinGapE": single}
    for label, algorithm in _FEDERATED.items():
        triggers |= _together(algorithm, label, _GAMMAS, gamma1=1, gamma2=1)
    radii: dict[str, fb.Algorithm] = {}
    for label, algorithm in {"LinGapE": single, "FALinPE": _FEDERATED["FALinPE"]}.items():
        radii |= _together(algorithm, label, _SHARES, noise_std=_NOISE, theta_norm=1)
    jobs = {name: (triggers, _problem(angle)) for name, angle in _ANGLES.items()}
    jobs["radii"] = radii, _problem(_ANGLES["hard"])
    results = {
        name: simulate(name, *job, fb.arrivals.Uniform(_AGENTS), rounds=rounds, seeds=seeds)
        for name, job in jobs.items()
    }
    return Outputs(results, {"": _draw(results)})


def _together(
    algorithm: fb.Algorithm, label: str, factors: Iterable[float], **settings: float
) -> dict[str, Any]:
    """Sweep some settings as one, by multiplying them all by each factor."""
    points = [[(k * x, f"{k * x:g}") for x in settings.values()] for k in factors]
    return entries_at(algorithm, label, list(settings), points)


def _draw(results: dict[str, "Dataset"]) -> "Figure":
    figure, ((*trade_offs, errors),) = new_panels(1, 3)
    for panel, name in zip(trade_offs, _ANGLES, strict=True):
        fb.plot(results[name], "stopping_pulls", x="messages", log="xy", ax=panel, legend=False)
        answers, right = (int(results[name][x].sum()) for x in ("stopped", "correct"))
        title = f"{name.capitalize()} problem: {answers - right} of {answers:,} answers wrong"
        panel.set_title(title, fontsize="medium")
    fb.plot(results["radii"], "error_rate", x="stopping_pulls", log="x", ax=errors, legend=False)
    for line in errors.get_lines():  # the other panels have named them
        line.set_label("_nolegend_")
    errors.axhline(_DELTA, color="grey", linestyle=":", label="Allowed error rate")
    errors.set_title("Hard problem, with smaller radii", fontsize="medium")
    legend_below(figure)
    return figure


REPRODUCTIONS = (
    Reproduction(
        "best-arm",
        "Pulls against messages to find the best arm, with the error rate",
        _study,
        rounds=1_000_000,
        seeds=100,
    ),
)

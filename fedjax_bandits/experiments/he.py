"""The experiments of He, Wang, Min and Gu (2022), the FedLinUCB paper."""

import functools
from typing import TYPE_CHECKING

import fedjax_bandits as fb
from fedjax_bandits.experiments.panels import legend_below, new_panels
from fedjax_bandits.experiments.reproduction import Outputs, Reproduction, Simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import Dataset

_ROUNDS = 30_000
_BETA = 0.5  # the text gives none; this is the authors' script's


def _algorithms(ratio: float) -> dict[str, fb.Algorithm]:
    return {
        "FedLinUCB": fb.FedLinUCB(alpha=1, beta=_BETA),
        "Async-LinUCB": fb.AsyncLinUCB(gamma_up=ratio, gamma_down=ratio, beta=_BETA),
        "OFUL": fb.OFUL(beta=_BETA),
    }


def _paper_figure(theta: str, simulate: Simulate, rounds: int, seeds: int) -> Outputs:
    env = fb.envs.UniformBox(dim=25, arms=25, noise_std=0.3, theta=theta)
    results = {
        f"M{m}": simulate(
            f"M{m}", _algorithms(ratio=5), env, fb.arrivals.Uniform(m), rounds=rounds, seeds=seeds
        )
        for m in (15, 30)
    }
    return Outputs(results, {"": _draw({15: results["M15"], 30: results["M30"]})})


def _draw(results: dict[int, "Dataset"]) -> "Figure":
    """Draw one row of panels for each number of agents."""
    figure, panels = new_panels(len(results), 3)
    plot = functools.partial(fb.plot, error="sd", legend=False)
    for (agents, result), row in zip(results.items(), panels, strict=True):
        plot(result, "regret", ax=row[0])
        plot(result, "regret", per="round", ax=row[1])
        plot(result.drop_sel(algorithm="OFUL"), "messages", log=False, ax=row[2])
        for panel in row:
            panel.set_title(f"M = {agents} agents", fontsize="medium")
    legend_below(figure)
    return figure


REPRODUCTIONS = (
    Reproduction(
        "fedlinucb-fig3",
        "He et al., Figure 3: FedLinUCB, Async-LinUCB and OFUL with 15 and 30 agents",
        functools.partial(_paper_figure, "ones"),
        _ROUNDS,
    ),
    Reproduction(
        "fedlinucb-fig4",
        "He et al., Figure 4: the same with a random theta for each seed",
        functools.partial(_paper_figure, "random"),
        _ROUNDS,
    ),
)

"""Regret against the scalars sent, for four ways to share, each tuned on other seeds."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp

import fedjax_bandits as fb
from fedjax_bandits.reproductions.panels import legend_below, new_panels
from fedjax_bandits.reproductions.reproduction import Outputs, Reproduction, Simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame
    from xarray import Dataset

_ROUNDS = 100_000
_SILENT = "Silent agents"
_RADII = (0.1, 0.25, 0.6, 1.5, 4)
_THRESHOLDS = (1 / 16, 1, 16, 256)  # times DisLinUCB's default
_GROWTHS = (2, 4, 16, 64)
_BATCHES = (3, 4, 5)  # the paper's grid fits no more into these runs
_PER_AGENT = {"regret": "regret_per_agent", "regret_se": "regret_per_agent_se"}


class _Problem(NamedTuple):
    title: str
    env: Any
    agents: int
    rounds: int  # if the longest problem has `_ROUNDS`


_PROBLEMS = {
    "fig1-N2": _Problem("Figure 1, 2 agents", fb.envs.Pool(4, 20, 100, 0.1), 2, 100_000),
    "fig1-N10": _Problem("Figure 1, 10 agents", fb.envs.Pool(4, 20, 100, 0.1), 10, 100_000),
    "d16": _Problem("16 dimensions, 20 agents", fb.envs.Pool(16, 10, 200, 1), 20, 20_000),
    "fixed": _Problem("Fixed arms, 10 agents", fb.envs.Pool(4, 20, 1, 0.5), 10, 20_000),
    "small-gaps": _Problem("Small gaps, 50 agents", fb.envs.LowerBound(8, 0.1), 50, 10_000),
    "crowd": _Problem("Short run, 100 agents", fb.envs.Pool(4, 10, 20, 1), 100, 2_000),
}


@fb.component
class SyncedOnTheGrid(fb.DisLinUCB):
    """DisLinUCB that syncs when `PlannedLinUCB()` does, to show what talking early is worth."""

    def is_due(self, problem: fb.Problem, agent: Any, round: Any) -> Any:
        first = math.ceil(problem.dim / problem.agents)
        return (round == jnp.maximum(first, 4 * agent.synced_round)) & (round < problem.horizon)


def _untuned() -> dict[str, fb.Algorithm]:
    radius = fb.SelfNormalized(delta=0.01)
    return {
        _SILENT: fb.DisLinUCB(math.inf, beta=radius),
        "DisLinUCB": fb.DisLinUCB(beta=radius),
        "DisLinUCB, on the grid": SyncedOnTheGrid(beta=radius),
        "DisBE-LUCB": fb.DisBELUCB(),
        "Planned LinUCB": fb.PlannedLinUCB(),
    }


def _grids(agents: int, dim: int, rounds: int) -> dict[str, fb.Algorithm]:
    """Give each algorithm the same constant radii, and cross them with how much it sends."""

    def fits(batches: int) -> bool:
        lengths = fb.kernels.batch_lengths(agents=agents, dim=dim, rounds=rounds, batches=batches)
        return sum(lengths[:-1]) < rounds

    default = rounds * math.log(agents * rounds) / (dim * agents)
    thresholds = [float(f"{default * factor:.3g}") for factor in _THRESHOLDS]
    if not (batches := [*filter(fits, _BATCHES)]):
        raise ValueError(f"a problem has only {rounds} rounds, too few for DisBE-LUCB's batches")
    elimination = fb.DisBELUCB(exploration="g_optimal")
    # With no noise term, Planned LinUCB's radius is `theta_norm`.
    planned = fb.PlannedLinUCB(noise_std=0)
    return {
        **fb.sweep(fb.DisLinUCB(math.inf), _SILENT, beta=_RADII),
        **fb.sweep(fb.DisLinUCB(), "DisLinUCB", threshold=thresholds, beta=_RADII),
        **fb.sweep(elimination, "DisBE-LUCB", batches=batches, beta=_RADII),
        **fb.sweep(planned, "Planned LinUCB", growth=_GROWTHS, theta_norm=_RADII),
    }


def _study(simulate: Simulate, rounds: int, seeds: int) -> Outputs:
    import pandas as pd

    horizons = {name: max(2, x.rounds * rounds // _ROUNDS) for name, x in _PROBLEMS.items()}
    grids = {name: _grids(x.agents, x.env.dim, horizons[name]) for name, x in _PROBLEMS.items()}
    tuning = range(seeds, seeds + math.ceil(seeds / 2))
    results: dict[str, Dataset] = {}
    fronts, untuned = {}, {}
    for name, (_, env, agents, _) in _PROBLEMS.items():
        setting, sizes = (
            (env, fb.arrivals.Everyone(agents)),
            {"rounds": horizons[name], "record": 1},
        )
        untuned[name] = simulate(name, _untuned(), *setting, seeds=seeds, **sizes)
        grid = simulate(f"{name}-grid", grids[name], *setting, seeds=tuning.stop, **sizes)
        fronts[name] = fb.front(grid, cost="scalars", tune=tuning)
        results |= {name: untuned[name], f"{name}-grid": grid}

    def table(own: dict[str, "Dataset"]) -> "DataFrame":
        frames = {name: final_per_agent(own[name], x.agents) for name, x in _PROBLEMS.items()}
        return pd.concat(frames, names=["problem"])

    tables = {"untuned": table(untuned), "fronts": table(fronts)}
    return Outputs(results, {"": _draw(fronts)}, tables)


def final_per_agent(result: "Dataset", agents: int) -> "DataFrame":
    """Return each entry's final regret for each agent, with all agents' scalars."""
    table = fb.summary(result)
    regret = table[["regret", "regret_se"]].rename(columns=_PER_AGENT) / agents
    return regret.join(table[["scalars", "failed"]])


def _draw(fronts: dict[str, "Dataset"]) -> "Figure":
    figure, panels = new_panels(2, 3)
    for panel, (name, front) in zip(panels.flat, fronts.items(), strict=False):
        problem, is_silent = _PROBLEMS[name], front["family"] == _SILENT
        sending = front.sel(algorithm=~is_silent)
        fb.plot(sending, per="agent", log="xy", legend=False, ax=panel)
        # Silent agents send nothing, which a log axis cannot show.
        silent = fb.summary(front.sel(algorithm=is_silent))["regret"].item() / problem.agents
        panel.axhline(silent, color="grey", linestyle=":", label=_SILENT)
        panel.set(xlabel="Scalars sent, up and down", ylabel="Regret per agent")
        panel.set_title(problem.title, fontsize="medium")
    legend_below(figure)
    return figure


REPRODUCTIONS = (
    Reproduction(
        "few-scalars",
        "Regret against scalars sent: silent agents, DisLinUCB, DisBE-LUCB and Planned LinUCB",
        _study,
        _ROUNDS,
    ),
)

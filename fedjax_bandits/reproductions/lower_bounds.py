"""Regret against a budget of communication, on the hard instances of the two papers."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

import fedjax_bandits as fb
from fedjax_bandits import validation
from fedjax_bandits.reproductions.panels import draw_mean, legend_below, new_panels
from fedjax_bandits.reproductions.reproduction import Outputs, Reproduction, Simulate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame, Series

_DIM = 4
_BOUND: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1.2}

_PAIR_AGENTS = 1024  # at the theorem's gap, far fewer could learn nothing even if they shared all
_BATCHES = (3, 4, 5)
_RESOLUTIONS = (64, 8, 4, 2, 1 / 4, 1 / 256)

_CUBE_AGENTS = 64
_MULTIPLES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4)  # of the theorem's magnitude; 1 / 8 gives 1 / sqrt(T)
_ALPHAS = (1e5, 10, 1, 0.25, 0.06, 0.015, 0.004)
_RATIOS = (1e12, 1e7, 1e3, 10, 2, 1.25, 1.06)
_THRESHOLDS = (3e4, 1e4, 1e3, 100, 10, 1)


def paired_problems(rounds: int) -> dict[str, fb.envs.LowerBound]:
    """Return the instance of Theorem 3.1, and one whose gap is wide enough to be learnt."""
    return {
        "paper": fb.envs.LowerBound.paper(dim=_DIM, rounds=rounds),
        "wide": fb.envs.LowerBound(_DIM, gap=math.sqrt(_DIM / rounds)),
    }


def mark_gap(panel: "Axes", name: str, gap: float, rounds: int) -> None:
    panel.axhline(rounds * gap / 2, color="grey", linestyle=":", label="Uniform play")
    title = rf"Gap ${gap / math.sqrt(_DIM / rounds):g}\,\sqrt{{d/T}}$"
    panel.set_title(title + " (Theorem 3.1)" * (name == "paper"), fontsize="medium")


def _bit_budget(simulate: Simulate, rounds: int, seeds: int) -> Outputs:
    sizes = {"agents": _PAIR_AGENTS, "dim": _DIM, "rounds": rounds}
    envs = paired_problems(rounds)
    algorithms: dict[str, fb.Algorithm] = {"Isolated": fb.Isolated()}
    for count in _BATCHES:
        if sum(fb.kernels.batch_lengths(**sizes, batches=count)[:-1]) < rounds:  # all are played
            family = f"DisBE-LUCB, {count} batches"
            algorithms |= fb.sweep(fb.DisBELUCB(batches=count), family, resolution=_RESOLUTIONS)
    arrivals = fb.arrivals.Everyone(_PAIR_AGENTS)
    result = simulate("", algorithms, envs, arrivals, rounds=rounds, seeds=seeds, record=1)

    summary = fb.summary(result)
    table = (summary[["regret", "regret_se"]] / _PAIR_AGENTS).add_suffix("_per_agent")
    table["bits_over_dN"] = summary["bits"] / (_DIM * _PAIR_AGENTS)
    figure, [panels] = new_panels(1, 2)
    for panel, (name, env) in zip(panels, envs.items(), strict=True):
        talking = result.sel(env=name).drop_sel(algorithm="Isolated")
        fb.plot(talking, "regret", x="bits", per="agent", log="x", legend=False, ax=panel)
        silent = table.loc[(name, "Isolated"), "regret_per_agent"]
        panel.axhline(silent, color="grey", linewidth=1.2, label="LinUCB, no messages")
        mark_gap(panel, name, env.gap, rounds)
        panel.set(xlabel="Bits sent, up and down", ylim=(0, 0.6 * rounds * env.gap))
    bound = fb.bounds.regret_with_few_bits(0, **sizes) / _PAIR_AGENTS
    label = f"Bound under {_DIM * _PAIR_AGENTS / 64:g} bits"
    panels[0].axhline(bound, label=label, **_BOUND)
    legend_below(figure, columns=3)
    return Outputs({"": result}, {"": figure}, {"final": table})


def _message_budget(simulate: Simulate, rounds: int, seeds: int) -> Outputs:
    wanted = f"a multiple of the {_CUBE_AGENTS} agents, who act equally often"
    validation.number("rounds", rounds, lambda t: t > 0 and t % _CUBE_AGENTS == 0, wanted)
    paper = fb.envs.Hypercube.paper(agents=_CUBE_AGENTS, dim=_DIM, rounds=rounds)
    magnitudes = [multiple * paper.magnitude for multiple in _MULTIPLES]
    algorithms = {
        **fb.sweep(fb.FedLinUCB(), alpha=_ALPHAS),
        **fb.sweep(fb.AsyncLinUCB(), "Async-LinUCB", gamma_up=_RATIOS),
        **fb.sweep(fb.DisLinUCB(), threshold=_THRESHOLDS),
        "Isolated": fb.Isolated(),
        "OFUL": fb.OFUL(),
    }
    envs = fb.sweep(paper, magnitude=magnitudes)
    in_turn = fb.arrivals.Cycle(np.arange(_CUBE_AGENTS), _CUBE_AGENTS)
    result = simulate("", algorithms, envs, in_turn, rounds=rounds, seeds=seeds, record=1)

    summary = fb.summary(result)[["messages", "regret", "regret_se"]]
    worst = summary["regret"].groupby("algorithm", sort=False).idxmax()
    tables = {
        "theorem": summary.loc[list(envs)[_MULTIPLES.index(1)]],
        "worst": summary.loc[worst].reset_index("env"),
    }
    budgets = np.r_[np.arange(0, _CUBE_AGENTS, 0.25), summary["messages"].max()]
    bounds = fb.bounds.regret_with_few_messages(
        budgets, agents=_CUBE_AGENTS, dim=_DIM, pulls=rounds, magnitude=np.c_[magnitudes]
    )
    figure, [[theorem, hardest]] = new_panels(1, 2)
    hardest.sharey(theorem)
    families = result["family"].to_series()
    _draw_budgets(theorem, tables["theorem"], families, r"Magnitude $\sqrt{M/T}$ (Theorem 5.3)")
    _draw_budgets(
        hardest, tables["worst"], families, f"Each point's worst of {len(envs)} magnitudes"
    )
    theorem.plot(budgets, bounds[_MULTIPLES.index(1)], label="Lower bound", **_BOUND)
    hardest.plot(budgets, bounds.max(axis=0), **_BOUND)
    legend_below(figure, columns=3)
    return Outputs({"": result}, {"": figure}, tables)


def _draw_budgets(panel: "Axes", table: "DataFrame", families: "Series", title: str) -> None:
    """Draw a line for each sweep. `plot` would split one whose points are of several problems."""
    from fedjax_bandits.plotting.drawing import finish_axes
    from fedjax_bandits.plotting.styles import family_style

    for family, rows in table.groupby(families, sort=False):
        style = family_style(panel, str(family))
        if len(rows) == 1:
            style.update(linestyle="", markersize=6)
        draw_mean(panel, rows["messages"], rows["regret"], rows["regret_se"], label=family, **style)
    panel.set_xscale("symlog", linthresh=10, linscale=0.5)
    panel.set(yscale="log", xlim=(-3, 2 * table["messages"].max()))
    panel.set_title(title, fontsize="medium")
    finish_axes(panel, "Messages, up and down", "Regret of all agents", math=False)


REPRODUCTIONS = (
    Reproduction(
        "bit-budget",
        "Amani et al., Theorem 3.1: DisBE-LUCB's regret against the bits that it sends",
        _bit_budget,
        rounds=250,
        seeds=100,
    ),
    Reproduction(
        "message-budget",
        "He et al., Theorem 5.3: regret against messages on a hard instance",
        _message_budget,
        rounds=6_400,
        seeds=50,
    ),
)

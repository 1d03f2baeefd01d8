"""Regret on graphs that are well or poorly connected, and on a ring that loses messages."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import fedjax_bandits as fb
from fedjax_bandits.algorithms.gossip.mixing import mixing_of, static_graph
from fedjax_bandits.reproductions.panels import draw_mean, legend_below, new_panels
from fedjax_bandits.reproductions.reproduction import Outputs, Reproduction, Simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame
    from xarray import Dataset

_AGENTS = 16
_LOSSES = (0, 0.1, 0.3, 0.5, 0.8, 1)
_ALONE = "No messages"


class _Setting(NamedTuple):
    title: str
    env: fb.Environment
    on_graph: dict[str, Callable[[Any], fb.Algorithm]]
    alone: fb.Algorithm


def _settings() -> dict[str, _Setting]:
    beta = fb.SelfNormalized()  # the radius that Planned LinUCB has too
    linear: dict[str, Callable[[Any], fb.Algorithm]] = {
        "DLUCB": lambda graph: fb.DLUCB(graph, beta=beta),
        "RC-DLUCB": lambda graph: fb.RCDLUCB(graph, beta=beta),
        "DecBE-LUCB": fb.DecBELUCB,
        "Planned LinUCB": lambda graph: fb.PlannedLinUCB(graph=graph),
    }
    return {
        "arms": _Setting(
            "Five arms",
            fb.envs.Arms([0.5, 0.5, 1, 0.5, 0.5]),
            {"MP-UCB": fb.MPUCB, "DDUCB": fb.DDUCB},
            fb.MPUCB(np.zeros((_AGENTS, _AGENTS))),
        ),
        "linear": _Setting(
            "Linear",
            fb.envs.Pool(dim=4, arms=10, sets=20, noise_std=0.5),
            linear,
            fb.Isolated(beta=beta),
        ),
    }


def _study(simulate: Simulate, rounds: int, seeds: int) -> Outputs:
    import networkx
    import pandas as pd

    graphs = {
        "chain": "chain",
        "ring": "ring",
        "4 neighbours": networkx.circulant_graph(_AGENTS, [1, 2]),
        "8 neighbours": networkx.circulant_graph(_AGENTS, [1, 2, 3, 4]),
        "complete": "complete",
    }
    by_graph: dict[str, DataFrame] = {}
    by_loss: dict[str, DataFrame] = {}
    results, settings = {}, _settings()
    for row, (_, env, on_graph, alone) in settings.items():
        connected: dict[Any, fb.Algorithm] = {(_ALONE, "none"): alone}
        lossy: dict[Any, fb.Algorithm] = {}
        for label, build in on_graph.items():
            connected |= {(label, name): build(graph) for name, graph in graphs.items()}
            for share in _LOSSES:
                lossy[label, share] = fb.Networked(build("ring"), peer=fb.links.Lossy(share))
        for axis, entries, tables in (("graph", connected, by_graph), ("loss", lossy, by_loss)):
            named = {f"{label}, {axis}: {value}": one for (label, value), one in entries.items()}
            key, arrivals = f"{row}-{axis}", fb.arrivals.Everyone(_AGENTS)
            results[key] = simulate(key, named, env, arrivals, rounds=rounds, seeds=seeds)
            index = pd.MultiIndex.from_tuples(entries, names=["algorithm", axis])
            tables[row] = _final(results[key]).set_axis(index)

    connectivity, losses = (pd.concat(rows, names=["setting"]) for rows in (by_graph, by_loss))
    gaps = {name: _spectral_gap(graph) for name, graph in graphs.items()}
    connectivity.insert(0, "spectral_gap", connectivity.index.get_level_values("graph").map(gaps))
    figure = _draw(settings, connectivity, losses)
    return Outputs(results, {"": figure}, {"connectivity": connectivity, "losses": losses})


def _final(result: "Dataset") -> "DataFrame":
    return fb.summary(result)[["regret", "regret_se", "scalars", "failed"]]


def _spectral_gap(graph: Any) -> float:
    return 1 - mixing_of(static_graph(graph), _AGENTS, "max_degree").eigenvalue


def _draw(
    settings: dict[str, _Setting], connectivity: "DataFrame", losses: "DataFrame"
) -> "Figure":
    from fedjax_bandits.plotting.drawing import finish_axes
    from fedjax_bandits.plotting.log_ticks import use_plain_ticks
    from fedjax_bandits.plotting.styles import family_style

    figure, panels = new_panels(len(settings), 3)
    for (row, setting), (by_gap, cost, by_loss) in zip(settings.items(), panels, strict=True):
        for panel in (by_gap, by_loss):
            alone = connectivity.loc[row].loc[_ALONE, "regret"].item()
            panel.axhline(alone, color="grey", linestyle=":", label=_ALONE)
        for label in setting.on_graph:
            graphs, lossy = connectivity.loc[row].loc[label], losses.loc[row].loc[label]
            style = family_style(by_gap, label)
            lines = ((by_gap, graphs["spectral_gap"], graphs), (by_loss, lossy.index, lossy))
            for panel, x, rows in lines:
                draw_mean(panel, x, rows["regret"], rows["regret_se"], label=label, **style)
            cost.plot(graphs["spectral_gap"], graphs["scalars"], **style)
        by_loss.sharey(by_gap)
        for panel, y in ((by_gap, "Final regret"), (cost, "Scalars sent")):
            panel.set(xscale="log", yscale="log")
            finish_axes(panel, "Spectral gap (1 is the complete graph)", y, math=False)
            use_plain_ticks(panel.xaxis)
            use_plain_ticks(panel.yaxis)
        finish_axes(by_loss, "Share of messages lost, on a ring", "Final regret", math=False)
        for panel in (by_gap, cost, by_loss):
            panel.set_title(setting.title, fontsize="medium")
    legend_below(figure, columns=7)
    return figure


REPRODUCTIONS = (
    Reproduction(
        "graphs",
        "Regret against a graph's connectivity and its losses, for the algorithms with no server",
        _study,
        rounds=3_000,
    ),
)

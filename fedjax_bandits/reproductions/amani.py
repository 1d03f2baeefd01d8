"""The experiments of Amani, Lattimore, Gyorgy and Yang (2023), the DisBE-LUCB paper."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import fedjax_bandits as fb
from fedjax_bandits.algorithms.gossip.mixing import mixing_of
from fedjax_bandits.reproductions.lower_bounds import mark_gap, paired_problems
from fedjax_bandits.reproductions.panels import draw_mean, legend_below, new_panels
from fedjax_bandits.reproductions.reproduction import Outputs, Reproduction, Simulate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame, Series
    from xarray import Dataset

_ROUNDS = 100_000
_DIM, _ARMS, _NOISE_STD, _DELTA = 4, 20, 0.1, 0.01
_AGENTS = 10  # while the dimension varies
_SIZES = tuple(range(2, 21, 2))  # of both the agents and the dimension
_CURVE_AGENTS = (2, 10)
_GRAPH_AGENTS = 20
_BOUND_AGENTS = (1, 8, 64, 512, 4096)
_AXIS_LABELS = {"agents": "Agents, N", "dim": "Dimension, d"}


def _pool(dim: int) -> fb.Environment:
    return fb.envs.Pool(dim, _ARMS, sets=100, noise_std=_NOISE_STD)


def _figure_1(simulate: Simulate, rounds: int, seeds: int) -> Outputs:
    def run(agents: int, dim: int) -> "Dataset":
        radius = fb.SelfNormalized(_NOISE_STD, _DELTA)
        algorithms: dict[str, fb.Algorithm] = {
            "DisBE-LUCB": fb.DisBELUCB(),
            "DisLinUCB": fb.DisLinUCB(beta=radius),
        }
        if dim == _DIM and agents in _CURVE_AGENTS:
            algorithms["DisBE-LUCB, paper's constants"] = fb.DisBELUCB.paper(
                agents=agents, dim=dim, arms=_ARMS, rounds=rounds, delta=_DELTA
            )
            algorithms["Silent agents"] = fb.DisLinUCB(threshold=math.inf, beta=radius)
        name, arrivals = f"N{agents}-d{dim}", fb.arrivals.Everyone(agents)
        record = sorted({round(rounds ** (step / 100)) for step in range(101)})
        return simulate(
            name, algorithms, _pool(dim), arrivals, rounds=rounds, seeds=seeds, record=record
        )

    sizes = [(n, _DIM) for n in (*_CURVE_AGENTS, *_SIZES)] + [(_AGENTS, dim) for dim in _SIZES]
    results = {size: run(*size) for size in dict.fromkeys(sizes)}
    table = _final_metrics(results, ["agents", "dim"])

    figure, [[regret, by_agents, by_dim]] = new_panels(1, 3)
    for agents, dashes in zip(_CURVE_AGENTS, ("--", "-"), strict=True):
        drawn = len(regret.lines)
        fb.plot(results[agents, _DIM], "regret", per="agent", error="sd", legend=False, ax=regret)
        for line in regret.lines[drawn:]:
            line.set_linestyle(dashes)
    regret.set(xscale="log", yscale="log")
    regret.set_title(
        "(a) d = {}; N = {} (dashed) and {}".format(_DIM, *_CURVE_AGENTS), fontsize="medium"
    )
    costs = table.query("algorithm in ['DisBE-LUCB', 'DisLinUCB']")
    _draw_against(by_agents, costs.xs(_DIM, level="dim"), "scalars", "sd", f"(b) d = {_DIM}")
    _draw_against(by_dim, costs.xs(_AGENTS, level="agents"), "scalars", "sd", f"(c) N = {_AGENTS}")
    by_agents.set(xticks=_SIZES, ylim=(0, None), ylabel="Scalars sent, up and down")
    by_dim.set(xticks=_SIZES, yscale="log", ylabel="Scalars sent, up and down")
    legend_below(figure)
    named = {f"N{agents}-d{dim}": result for (agents, dim), result in results.items()}
    return Outputs(named, {"": figure}, {"final": table})


def _graphs(simulate: Simulate, rounds: int, seeds: int) -> Outputs:
    import networkx
    import pandas as pd

    graphs: dict[str, Any] = {name: name for name in ("chain", "ring", "star")}
    graphs |= {"random": networkx.gnp_random_graph(_GRAPH_AGENTS, 0.5, seed=0)}
    graphs |= {"complete": "complete"}
    peers = {f"DecBE-LUCB, {name}": fb.DecBELUCB(graph) for name, graph in graphs.items()}
    algorithms: dict[str, fb.Algorithm] = {"DisBE-LUCB, server": fb.DisBELUCB(), **peers}
    arrivals = fb.arrivals.Everyone(_GRAPH_AGENTS)
    result = simulate("", algorithms, _pool(_DIM), arrivals, rounds=rounds, seeds=seeds)

    def describe(algorithm: fb.DecBELUCB) -> dict[str, float]:
        graph = mixing_of(algorithm.graph, _GRAPH_AGENTS, algorithm.weights)
        edges, steps = graph.messages // 2, algorithm.gossip_steps(_GRAPH_AGENTS)
        return {"edges": edges, "eigenvalue": graph.eigenvalue, "gossip_steps": steps}

    table = _final_metrics({(_GRAPH_AGENTS,): result}, ["agents"]).droplevel("agents")
    table = table.join(pd.DataFrame(map(describe, peers.values()), list(peers)))
    figure, [[curves, trade_off]] = new_panels(1, 2)
    fb.plot(result, "regret", per="agent", legend=False, ax=curves)
    fb.plot(result, "regret", x="scalars", per="agent", legend=False, ax=trade_off)
    curves.set_xlim(left=0)
    trade_off.set_xlabel("Scalars sent")
    figure.suptitle(f"N = {_GRAPH_AGENTS} agents, d = {_DIM}", fontsize="medium")
    legend_below(figure, columns=3)
    return Outputs({"": result}, {"": figure}, {"final": table})


def _lower_bound(simulate: Simulate, rounds: int, seeds: int) -> Outputs:
    envs = paired_problems(rounds)
    algorithms = {
        "DisBE-LUCB": fb.DisBELUCB(),
        "DisLinUCB": fb.DisLinUCB(),
        "LinUCB, no messages": fb.DisLinUCB(threshold=math.inf),
    }
    results = {
        (gap, n): simulate(
            f"{gap}-N{n}", algorithms, env, fb.arrivals.Everyone(n), rounds=rounds, seeds=seeds
        )
        for gap, env in envs.items()
        for n in _BOUND_AGENTS
    }
    table = _final_metrics(results, ["gap", "agents"])

    figure, [panels] = new_panels(1, 2)
    for panel, (gap, env) in zip(panels, envs.items(), strict=True):
        _draw_against(panel, table.loc[gap], "regret_per_agent", "se", title="")
        mark_gap(panel, gap, env.gap, rounds)
        panel.set(xscale="log", ylim=(0, None), ylabel="Regret per agent")
    bound = fb.bounds.regret_with_few_bits(0, agents=1, dim=_DIM, rounds=rounds)
    panels[0].axhline(bound, color="black", linestyle="--", label="Bound under dN/64 bits")
    legend_below(figure, columns=3)
    named = {f"{gap}-N{agents}": result for (gap, agents), result in results.items()}
    return Outputs(named, {"": figure}, {"final": table})


def _final_metrics(results: Mapping[Any, "Dataset"], keys: list[str]) -> "DataFrame":
    """Return regret and cost at the last round, by the parts of each result's key and algorithm."""
    import pandas as pd

    from fedjax_bandits.results.runs import curves, estimate

    def metrics(result: "Dataset") -> dict[str, "Series"]:
        final = curves(result).isel(round=-1)
        regret = estimate(final["regret"] * final["round"] / final["pulls"])
        scalars = estimate(final["scalars"])
        return {
            "regret_per_agent": regret.mean.to_series(),
            "regret_per_agent_se": regret.se.to_series(),
            "regret_per_agent_sd": regret.sd.to_series(),
            "scalars": scalars.mean.to_series(),
            "scalars_sd": scalars.sd.to_series(),
        }

    frames = {key: pd.DataFrame(metrics(results[key])) for key in sorted(results)}
    return pd.concat(frames, names=keys)


def _draw_against(panel: "Axes", table: "DataFrame", column: str, error: str, title: str) -> None:
    """Draw a column of `_final_metrics` against the size that is left in its index."""
    from fedjax_bandits.plotting.styles import family_style

    for label in table.index.unique("algorithm"):
        rows, style = table.xs(label, level="algorithm"), family_style(panel, label)
        mean, spread = rows[column], rows[f"{column}_{error}"]
        draw_mean(panel, rows.index, mean, spread, band=True, label=label, **style)
    panel.set_xlabel(_AXIS_LABELS[table.index.names[0]])
    panel.set_title(title, fontsize="medium")
    panel.grid(alpha=0.25, linewidth=0.6)
    panel.spines[["top", "right"]].set_visible(False)


REPRODUCTIONS = (
    Reproduction(
        "disbe-fig1",
        "Amani et al., Figure 1: regret and communication of DisBE-LUCB and DisLinUCB",
        _figure_1,
        _ROUNDS,
    ),
    Reproduction(
        "decbe-graphs",
        "Amani et al., Section 4.4: DecBE-LUCB on five graphs of 20 agents",
        _graphs,
        _ROUNDS,
    ),
    Reproduction(
        "communication-lower-bound",
        "Amani et al., Theorem 3.1: regret against agents, with and without communication",
        _lower_bound,
        rounds=1_000,
    ),
)

"""Theorem C.3 of Amani et al. (2023): what a poorly connected graph costs DecBE-LUCB.

Agents stand on a circle, and each is linked to those at some distances from it. Longer links widen
the spectral gap with the same number of edges, and more links widen it with more edges.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import fedjax_bandits as fb
from fedjax_bandits.algorithms.gossip.mixing import mixing_of
from fedjax_bandits.reproductions.panels import draw_mean, legend_below, new_panels
from fedjax_bandits.reproductions.reproduction import Outputs, Reproduction, Simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_AGENTS, _DIM = 48, 4
_SERVER = "DisBE-LUCB, with a server"
_DISTANCES: dict[str, dict[str, Sequence[int]]] = {
    "More neighbours, from a ring to all": {
        f"Distances 1 to {last}": range(1, last + 1) for last in (1, 2, 4, 8, 16, _AGENTS // 2)
    },
    "Four neighbours, further apart": {
        "Distances 1 to 2": (1, 2),
        "Distances 1 and 3": (1, 3),
        "Distances 1 and 7": (1, 7),
    },
}


def _run(simulate: Simulate, rounds: int, seeds: int) -> Outputs:
    import networkx
    import pandas as pd

    peers = {
        name: fb.DecBELUCB(networkx.circulant_graph(_AGENTS, distances))
        for family in _DISTANCES.values()
        for name, distances in family.items()
    }
    env, arrivals = fb.envs.Pool(_DIM, arms=10, sets=20), fb.arrivals.Everyone(_AGENTS)
    algorithms: dict[str, fb.Algorithm] = {_SERVER: fb.DisBELUCB(), **peers}
    result = simulate("", algorithms, env, arrivals, rounds=rounds, seeds=seeds)

    def describe(algorithm: fb.DecBELUCB) -> dict[str, float]:
        mixing = mixing_of(algorithm.graph, _AGENTS, algorithm.weights)
        steps = algorithm.gossip_steps(_AGENTS)
        lengths = fb.kernels.batch_lengths(
            agents=_AGENTS, dim=_DIM, rounds=rounds, gossip_rounds=steps
        )
        return {
            "spectral_gap": 1 - mixing.eigenvalue,
            "edges": mixing.messages // 2,
            "gossip_steps": steps,
            "delay_term": 2 * len(lengths) * steps,  # of (38), for each agent
        }

    summary, extra = fb.summary(result), fb.compare(result, _SERVER) / _AGENTS
    table = pd.DataFrame(map(describe, peers.values()), list(peers)).reindex(summary.index)
    table = table.assign(
        scalars=summary["scalars"],
        regret_per_agent=summary["regret"] / _AGENTS,
        extra_regret=extra["difference"],
        extra_regret_se=extra["difference_se"],
    )
    return Outputs({"": result}, {"": _draw(table)}, {"final": table})


def _draw(table: "DataFrame") -> "Figure":
    from fedjax_bandits.plotting.drawing import finish_axes
    from fedjax_bandits.plotting.styles import family_style

    figure, [[regret, scalars]] = new_panels(1, 2)
    for family, members in _DISTANCES.items():
        rows, style = table.loc[list(members)], family_style(regret, family)
        gaps, extra = rows["spectral_gap"], rows["extra_regret"]
        draw_mean(regret, gaps, extra, rows["extra_regret_se"], label=family, **style)
        scalars.plot(gaps, rows["scalars"], **style)
    graphs = table.drop(_SERVER).sort_values("spectral_gap")
    label = "The theorem's delay term, 2 M S"
    regret.plot(graphs["spectral_gap"], graphs["delay_term"], "k--", linewidth=1.2, label=label)
    scalars.axhline(table.loc[_SERVER, "scalars"], color="grey", linestyle=":", label=_SERVER)
    for panel, text in ((regret, "Extra regret per agent"), (scalars, "Scalars sent")):
        panel.set(xscale="log", yscale="log")
        finish_axes(panel, r"Spectral gap, $1 - |\lambda_2|$", text, math=True)
    legend_below(figure, columns=2)
    return figure


REPRODUCTIONS = (
    Reproduction(
        "spectral-gap",
        "Amani et al., Theorem C.3: DecBE-LUCB's regret and scalars against the spectral gap",
        _run,
        rounds=10_000,
    ),
)

"""Table 1 of Amani et al. (2023), measured, with the baselines that it leaves out."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import fedjax_bandits as fb
from fedjax_bandits.reproductions.panels import draw_mean, legend_below, new_panels
from fedjax_bandits.reproductions.reproduction import Outputs, Reproduction, Simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame
    from xarray import Dataset

_ARMS = 20
_NOISE = 0.1
_PRIVACY_DELTA = 0.1
_EPSILONS = (0.1, 1, 10, 100, 1000)


class Size(NamedTuple):
    agents: int
    dim: int


_BASE = Size(agents=10, dim=4)
_GRIDS = {
    "N": {agents: _BASE._replace(agents=agents) for agents in (5, 10, 20)},
    "d": {dim: _BASE._replace(dim=dim) for dim in (2, 4, 8)},
}
_AXIS_LABELS = {"N": f"Agents N, at d = {_BASE.dim}", "d": f"Dimension d, at N = {_BASE.agents}"}

# Each setting's title, and its environment for a dimension.
_SETTINGS: dict[str, tuple[str, Callable[[int], fb.Environment]]] = {
    "fixed": ("One fixed arm set", lambda d: fb.envs.Pool(d, _ARMS, 1, _NOISE)),
    "fresh": ("Fresh arms at each pull", lambda d: fb.envs.UniformBox(d, _ARMS, _NOISE, "random")),
    "per-agent": ("A fixed set for each agent", lambda d: fb.envs.FixedPerAgent(d, _ARMS, _NOISE)),
    "pool": ("A known pool of sets", lambda d: fb.envs.Pool(d, _ARMS, 100, _NOISE)),
    "personal": ("A partly shared theta", lambda d: fb.envs.PartlyShared(d, _ARMS, 2, _NOISE)),
}


class Row(NamedTuple):
    """An algorithm, its own setting, and the order of its traffic without the logarithms."""

    algorithm: fb.Algorithm
    setting: str
    order: str = ""
    cost: Callable[[int, int], float] | None = None  # `order` as a function of N and d


_ROWS = {
    "DELB": Row(fb.DELB(), "fixed", "d N", lambda n, d: d * n),
    "DisLinUCB": Row(fb.DisLinUCB(), "fresh", "d^3 N^1.5", lambda n, d: d**3 * n**1.5),
    "FedUCB": Row(
        fb.FedUCB(privacy_delta=_PRIVACY_DELTA), "fresh", "d^3 N^1.5", lambda n, d: d**3 * n**1.5
    ),
    "Fed-PE": Row(fb.FedPE(), "per-agent", "(d^2 + d K) N", lambda n, d: d * (d + _ARMS) * n),
    "DisBE-LUCB": Row(fb.DisBELUCB(), "pool", "d N", lambda n, d: d * n),
    "DecBE-LUCB": Row(fb.DecBELUCB("ring"), "pool", "S d N, S ~ N", lambda n, d: d * n**2),
    "BatchLinUCB-DG": Row(fb.BatchLinUCBDG(), "pool", "d^2 N", lambda n, d: d**2 * n),
    "Private-FedLinUCB": Row(fb.PrivateFedLinUCB(privacy_delta=_PRIVACY_DELTA), "fresh"),
    "Async-LinUCB-AM": Row(fb.AsyncLinUCBAM(shared_dim=2), "personal"),
}


def _run(simulate: Simulate, rounds: int, seeds: int) -> Outputs:
    results: dict[str, Dataset] = {}

    def run(name: str, algorithms: dict[str, fb.Algorithm], setting: str, size: Size) -> None:
        env, arrivals = _SETTINGS[setting][1](size.dim), fb.arrivals.Everyone(size.agents)
        results[name] = simulate(name, algorithms, env, arrivals, rounds=rounds, seeds=seeds)

    run("together", {label: row.algorithm for label, row in _ROWS.items()}, "fixed", _BASE)
    for size in dict.fromkeys(size for grid in _GRIDS.values() for size in grid.values()):
        for setting in _SETTINGS:
            algorithms = {
                label: row.algorithm
                for label, row in _ROWS.items()
                if row.setting == setting and (row.cost or size == _BASE)
            }
            if algorithms:
                run(_name(setting, size), algorithms, setting, size)
    budgets = fb.sweep(fb.FedUCB(privacy_delta=_PRIVACY_DELTA), epsilon=_EPSILONS)
    budgets |= fb.sweep(
        fb.PrivateFedLinUCB(privacy_delta=_PRIVACY_DELTA), "Private-FedLinUCB", epsilon=_EPSILONS
    )
    run("privacy", budgets | {"DisLinUCB": fb.DisLinUCB()}, "fresh", _BASE)

    summaries = {name: fb.summary(result) for name, result in results.items()}
    figures = {
        "regret": _draw_regret(results),
        "communication": _draw_communication(summaries),
        "privacy": _draw_privacy(summaries["privacy"]),
    }
    return Outputs(results, figures, {"": _tabulate(summaries)})


def _name(setting: str, size: Size) -> str:
    return f"{setting}-N{size.agents}-d{size.dim}"


def _scalars(summaries: dict[str, "DataFrame"], label: str, axis: str) -> list[float]:
    names = (_name(_ROWS[label].setting, size) for size in _GRIDS[axis].values())
    return [summaries[name]["scalars"][label] for name in names]


def _exponent(axis: str, costs: list[float]) -> float:
    """Fit the exponent of a power law. It is NaN if a short run sent nothing."""
    if not np.all(np.greater(costs, 0)):
        return np.nan
    return round(np.polyfit(np.log(list(_GRIDS[axis])), np.log(costs), 1)[0], 2)


def _tabulate(summaries: dict[str, "DataFrame"]) -> "DataFrame":
    import pandas as pd

    lines = {}
    for label, row in _ROWS.items():
        own = summaries[_name(row.setting, _BASE)].loc[label]
        line = {"setting": row.setting, **own[["regret", "regret_se", "scalars"]]}
        line["order"] = row.order
        for axis, grid in _GRIDS.items():
            if row.cost:
                line[f"{axis}_fitted"] = _exponent(axis, _scalars(summaries, label, axis))
                line[f"{axis}_order"] = _exponent(axis, [row.cost(*size) for size in grid.values()])
        lines[label] = line
    return pd.DataFrame.from_dict(lines, orient="index").rename_axis("algorithm")


def _draw_regret(results: dict[str, "Dataset"]) -> "Figure":
    figure, panels = new_panels(2, 3)
    shown = {"together": "All on the fixed arm set"}
    shown |= {_name(setting, _BASE): title for setting, (title, _) in _SETTINGS.items()}
    for panel, (name, title) in zip(panels.flat, shown.items(), strict=True):
        regret = fb.summary(results[name])["regret"]
        is_wide = bool(regret.max() > 10 * regret.min())
        fb.plot(results[name], "regret", log=is_wide, legend=False, ax=panel)
        panel.set_title(title, fontsize="medium")
    legend_below(figure)
    return figure


def _draw_communication(summaries: dict[str, "DataFrame"]) -> "Figure":
    from fedjax_bandits.plotting.styles import family_style

    figure, (panels,) = new_panels(1, 2)
    for panel, (axis, grid) in zip(panels, _GRIDS.items(), strict=True):
        panel.set(xscale="log", yscale="log", xlabel=_AXIS_LABELS[axis], ylabel="Scalars sent")
        for label in (label for label, row in _ROWS.items() if row.cost):
            sent = np.ma.masked_equal(_scalars(summaries, label, axis), 0)
            # Open markers, since two algorithms may send exactly as much.
            style = family_style(panel, label) | {"markersize": 7, "fillstyle": "none"}
            panel.plot(list(grid), sent, label=label, **style)
        panel.set_xticks(list(grid), map(str, grid))
        panel.set_xticks([], minor=True)
        panel.spines[["top", "right"]].set_visible(False)
    legend_below(figure, columns=4)
    return figure


def _draw_privacy(summary: "DataFrame") -> "Figure":
    from fedjax_bandits.plotting.styles import family_style

    figure, ((panel,),) = new_panels(1, 1)
    figure.set_figwidth(5.5)
    for family, note in {"FedUCB": " (not private)", "Private-FedLinUCB": ""}.items():
        sweep = summary[summary.index.str.startswith(family)]
        mean, error = sweep["regret"], sweep["regret_se"]
        style = family_style(panel, family)
        draw_mean(panel, _EPSILONS, mean, error, band=True, label=family + note, **style)
    noise_free, color = summary["regret"]["DisLinUCB"], family_style(panel, "DisLinUCB")["color"]
    panel.axhline(noise_free, color=color, linestyle="--", label="DisLinUCB (no noise)")
    panel.set(xscale="log", yscale="log", xlabel="Privacy budget ε", ylabel="Final regret")
    panel.spines[["top", "right"]].set_visible(False)
    legend_below(figure, columns=2)
    return figure


REPRODUCTIONS = (
    Reproduction(
        "table1",
        "Amani et al., Table 1: each baseline's regret and traffic, and the price of privacy",
        _run,
        rounds=20_000,
    ),
)

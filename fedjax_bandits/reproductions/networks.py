"""Regret over networks that delay, lose, round and falsify messages."""

from typing import TYPE_CHECKING, Any, NamedTuple

import fedjax_bandits as fb
from fedjax_bandits.reproductions.panels import draw_mean, legend_below, new_panels
from fedjax_bandits.reproductions.reproduction import Outputs, Reproduction, Simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame
    from xarray import Dataset

_BETA = 0.5
_AGENTS_IN_TURN, _AGENTS_AT_ONCE = 15, 10


class _Fault(NamedTuple):
    axis: str
    link: fb.Link
    setting: str
    values: tuple[float, ...]  # the first is a link that is perfect, or nearly so
    directions: tuple[str, ...] = ("up", "down", "peer")


_FAULTS = {
    "delay": _Fault("Delay, in rounds", fb.links.Delayed(0), "rounds", (0, 5, 20, 100, 500)),
    "loss": _Fault("Share lost", fb.links.Lossy(0), "probability", (0, 0.1, 0.3, 0.5, 0.8)),
    "bits": _Fault("Bits a scalar", fb.links.Quantized(32), "bits", (32, 12, 8, 6, 4)),
    "liars": _Fault("Lying agents", fb.links.Lying(0), "agents", (0, 1, 2, 3, 4), ("up", "peer")),
}
_IN_TURN = {
    "FedLinUCB": fb.FedLinUCB(alpha=1, beta=_BETA),
    "LinUCB, acting on unsent": fb.LinUCB(act_on_unsent=True, beta=_BETA),
    "Async-LinUCB": fb.AsyncLinUCB(gamma_up=5, beta=_BETA),
}
_AT_ONCE = {
    "DisLinUCB": fb.DisLinUCB(threshold=2, beta=_BETA),
    "DisLinUCB, median": fb.DisLinUCB(threshold=2, beta=_BETA, aggregate=fb.GeometricMedian()),
    "DisBE-LUCB": fb.DisBELUCB(),
    "DecBE-LUCB": fb.DecBELUCB("ring"),
}
_ROWS = {"in-turn": "One agent a round", "at-once": "All agents in each round"}


def _study(simulate: Simulate, rounds: int, seeds: int) -> Outputs:
    import pandas as pd

    box = fb.envs.UniformBox(dim=25, arms=25, noise_std=0.3, theta="ones")
    pool = fb.envs.Pool(dim=4, arms=20, sets=100, noise_std=0.1)
    settings: dict[str, Any] = {
        "in-turn": (_IN_TURN, box, fb.arrivals.Uniform(_AGENTS_IN_TURN), rounds),
        "at-once": (_AT_ONCE, pool, fb.arrivals.Everyone(_AGENTS_AT_ONCE), max(1, rounds // 3)),
    }
    results, finals, gaps = {}, {}, {}
    for row, (algorithms, env, arrivals, horizon) in settings.items():
        for name, fault in _FAULTS.items():
            # Agents that act at once may all send in every round of the longest delay.
            is_crowded = row == "at-once" and name == "delay"
            buffer = int(max(fault.values) + 1) * _AGENTS_AT_ONCE if is_crowded else None
            key, entries = f"{row}-{name}", _entries(algorithms, fault, buffer)
            results[key] = simulate(key, entries, env, arrivals, rounds=horizon, seeds=seeds)
            regrets = _final_regrets(results[key], list(algorithms), fault)
            finals[row, name] = _mean_and_error(regrets, "regret")
            if row == "in-turn":
                gap = regrets.loc["Async-LinUCB"] - regrets.loc["FedLinUCB"]
                gaps[name] = _mean_and_error(gap, "async_minus_fedlinucb")
    final = pd.concat(finals, names=["setting", "fault"])
    tables = {"regret": final, "advantage": pd.concat(gaps, names=["fault"])}
    return Outputs(results, {"": _draw(final)}, tables)


def _entries(
    algorithms: dict[str, Any], fault: _Fault, buffer: int | None
) -> dict[str, fb.Algorithm]:
    entries: dict[str, fb.Algorithm] = {}
    for label, algorithm in algorithms.items():
        ways = [way for way in fault.directions if not algorithm.refuses_link(way)]
        networked = fb.Networked(algorithm, buffer=buffer, **dict.fromkeys(ways, fault.link))
        entries |= fb.sweep(networked, label, **{fault.setting: fault.values})
    return entries


def _final_regrets(result: "Dataset", labels: list[str], fault: _Fault) -> "DataFrame":
    """Return a row for each algorithm and value, and a column for each seed."""
    import pandas as pd

    index = pd.MultiIndex.from_product([labels, fault.values], names=["algorithm", "value"])
    return pd.DataFrame(result["regret"].isel(round=-1).values, index)


def _mean_and_error(runs: "DataFrame", name: str) -> "DataFrame":
    import pandas as pd

    failed = runs.isna().sum(axis=1)
    return pd.DataFrame({name: runs.mean(axis=1), "se": runs.sem(axis=1), "failed": failed})


def _draw(final: "DataFrame") -> "Figure":
    from fedjax_bandits.plotting.drawing import finish_axes
    from fedjax_bandits.plotting.styles import family_style, reserve_styles

    figure, panels = new_panels(len(_ROWS), len(_FAULTS))
    reserve_styles(panels[0, 0], [*_IN_TURN, *_AT_ONCE])
    for (row, title), own in zip(_ROWS.items(), panels, strict=True):
        for (name, fault), panel in zip(_FAULTS.items(), own, strict=True):
            places = range(len(fault.values))
            rows = final.xs(row, level="setting").xs(name, level="fault")
            for label, line in rows.groupby("algorithm", sort=False):
                style = family_style(panel, str(label))
                draw_mean(panel, places, line["regret"], line["se"], label=label, **style)
            panel.set_xticks(places, [f"{value:g}" for value in fault.values])
            panel.set_yscale("log")
            panel.set_title(title, fontsize="medium")
            finish_axes(panel, fault.axis, "Final regret", math=False)
    legend_below(figure, columns=7)
    return figure


REPRODUCTIONS = (
    Reproduction(
        "networks",
        "Regret against delay, loss, bits and liars, for the main linear algorithms",
        _study,
        rounds=30_000,
    ),
)

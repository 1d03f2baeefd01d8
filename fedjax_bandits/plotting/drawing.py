"""What all panels share: the pen that draws means with their errors, and the axes."""

import json
import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from fedjax_bandits.interfaces import DIRECTIONS
from fedjax_bandits.plotting.styles import Choices, styles
from fedjax_bandits.results.means import PARTS, average
from fedjax_bandits.results.runs import COSTS, METRICS, estimate, families

# Past these, the shades of one family cannot be told apart, and its error bars bury each other.
MOST_LINES, MOST_POINTS = 10, 20
_WIDE_RANGE = 20  # values that differ by this factor get a logarithmic axis
_DASHES = ("-", "--", ":", "-.")
_COUNTED = {
    "failed": "failed",
    "has_gaps": "left out as NaN",
    "is_cut_off": "not stopped",
    "is_wrong": "wrong",
}
_WORDS = {
    "accepted": "accepted rows",
    "reward_per_accepted": "reward per accepted row",
    "stopping_pulls": "pulls to stop",
    "agent_regret": "an agent's regret",
    "agent_pulls": "an agent's pulls",
    "agent_messages": "messages sent by an agent",
    "estimate_error": "distance from theta",
}


class Pen(NamedTuple):
    """Where and how to draw."""

    ax: Axes
    choices: Choices
    error: str | None
    note: str = ""  # tells these lines from those of another problem in the same panel
    layer: int = 0
    log_x: bool = False
    has_x_error: bool = True
    fit: bool = False
    bounds: Mapping[str, Any] = MappingProxyType({})

    def styles(self, family_of: dict[str, str]) -> dict[str, dict[str, Any]]:
        found = styles(self.ax, family_of, self.choices)
        dashes = {"linestyle": _DASHES[self.layer % len(_DASHES)]} if self.layer else {}
        return {name: style | dashes for name, style in found.items()}

    def legend_text(self, name: str, family: str, runs: xr.Dataset, remark: str = "") -> str:
        text = ", ".join(filter(None, [self.choices.text(name, family), self.note, remark]))
        return text + left_out(runs)

    def mean_and_spread(self, sample: xr.Dataset) -> tuple[Any, Any]:
        found = average(sample)
        return found.mean.values, getattr(found, self.error).values if self.error else None

    def band(self, along: Any, mean: Any, spread: Any, color: Any, in_view_from: int = 0) -> None:
        """Before the point `in_view_from`, the band may reach out of the panel."""
        if spread is not None:
            look = {"color": color, "alpha": 0.2, "linewidth": 0}
            limits, edges = self.ax.dataLim.frozen(), (mean - spread, mean + spread)
            self.ax.fill_between(along, *edges, **look)
            if in_view_from:
                self.ax.dataLim = limits
                for edge in edges:
                    self.ax.update_datalim(np.column_stack([along, edge])[in_view_from:])

    def bars(self, along: Any, mean: Any, spread: Any, across: Any, color: Any) -> None:
        if spread is not None:
            self.ax.errorbar(along, mean, spread, across, "none", ecolor=color, elinewidth=1)

    def faint_points(self, along: Any, means: Any, style: Mapping[str, Any]) -> None:
        self.ax.scatter(along, means, s=9, linewidths=0, **faint(style, np.size(means)))


def faint(style: Mapping[str, Any], count: int) -> dict[str, Any]:
    """Return the look of the many entries behind a line. The more they are, the fainter."""
    alpha = float(np.clip(2.5 / math.sqrt(count), 0.1, 0.3))
    return {"color": style["color"], "alpha": alpha, "zorder": 1}


def best_first(runs: xr.Dataset) -> pd.DataFrame:
    """Return a row for each entry and problem, in the order that `best` would pick them."""
    loss = estimate(runs["loss"].reset_coords(drop=True))
    table = pd.DataFrame({"seeds": loss.seeds.to_series(), "loss": loss.mean.to_series()})
    return table.sort_values(["seeds", "loss"], ascending=[False, True]).reset_index()


def drawn(runs: xr.Dataset) -> xr.Dataset:
    """Return the sample that is to be drawn."""
    return runs[[part for part in PARTS if part in runs]]


def left_out(runs: xr.Dataset) -> str:
    """Return what follows a label if its mean lacks some runs."""
    total = int(runs["exists"].sum())
    counts = {cause: int(runs[name].sum()) for name, cause in _COUNTED.items() if name in runs}
    notes = [f"{count} of {total} runs {cause}" for cause, count in counts.items() if count]
    return f" ({', '.join(notes)})" if notes else ""


def all_families(runs: xr.Dataset) -> dict[str, str]:
    """Include the entries that a selection dropped, so that the others keep their colours."""
    present, first = families(runs), json.loads(runs.attrs.get("families", "{}"))
    # After a join, the attribute may list a sweep that is named like another result's entry.
    kept = {label: f for label, f in first.items() if f == label or present.get(f) != f}
    return kept | present


def time_axis(entry: xr.Dataset, x: str) -> xr.DataArray:
    return entry["round"] if x == "round" else estimate(entry["pulls"]).mean


def axis_text(variable: str, runs: xr.Dataset, per: str | None = None, total: str = "") -> str:
    """`total` is the word that goes before a sum that is not divided."""
    words = variable.replace("_", " ")
    words = _WORDS.get(variable, words) if per != "agent" else words.removeprefix("agent ")
    if per:
        words = f"{words} per {per}"
    elif variable in METRICS:
        words = f"{total} {words}".strip()
    counted = [direction for direction in DIRECTIONS if direction in runs.attrs["directions"]]
    is_partial = variable in COSTS and len(counted) < len(DIRECTIONS)
    return words[0].upper() + words[1:] + (f" ({' and '.join(counted)})" if is_partial else "")


def finish_axes(ax: Axes, x_text: str, y_text: str, math: bool) -> None:
    ax.set_xlabel(x_text, parse_math=math)
    ax.set_ylabel(y_text, parse_math=math)
    ax.grid(alpha=0.25, linewidth=0.6)
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() == "linear" and max(axis.get_data_interval()) >= 10_000:
            axis.set_major_formatter(EngFormatter(sep=""))  # 30000 runs into its neighbours


def is_wide(values: np.ndarray) -> bool:
    positive = values[values > 0]
    return bool(positive.size and positive.max() > _WIDE_RANGE * positive.min())


def use_log_scale(ax: Axes, axis: str, final: np.ndarray) -> None:
    """Make an axis logarithmic, with a linear stretch around zero if some entry ends there."""
    set_scale = getattr(ax, f"set_{axis}scale")
    sizes = np.abs(final[np.abs(final) > 0])
    if not sizes.size:
        return
    if not (final <= 0).any():
        set_scale("log")
    else:
        threshold = 10 ** math.floor(math.log10(sizes.min()))
        set_scale("symlog", linthresh=threshold, linscale=0.5)
    ax.autoscale_view()

"""Runs that stop: the share that have stopped, and bounds on means that are not known."""

from typing import Any

import numpy as np
import xarray as xr

from fedjax_bandits.plotting.drawing import (
    MOST_LINES,
    Pen,
    all_families,
    faint,
    finish_axes,
    is_wide,
    use_log_scale,
)
from fedjax_bandits.plotting.log_ticks import use_plain_ticks
from fedjax_bandits.results.runs import agents, estimate, families, members_of
from fedjax_bandits.results.stopping import PULLS, STOP_METRICS, has_stops


def is_distribution(result: xr.Dataset, y: str, x: str) -> bool:
    """Tell whether these axes stand for the share of runs that have stopped by each pull."""
    axes = ((PULLS, "round"), (PULLS, "pulls"), ("stopped", "pulls"))
    return has_stops(result) and (y, x) in axes


def marks_of(runs: xr.Dataset, x: str, y: str, per: str | None) -> dict[str, xr.DataArray]:
    """Return the runs that a legend counts, and the pulls that bound an unknown mean."""
    if not has_stops(runs) or not {x, y} & {*STOP_METRICS}:
        return {}
    final = runs.isel(round=-1, drop=True)
    marks = {"is_cut_off": final["stopped"] == 0, "is_wrong": final["error_rate"] == 1}
    if y in STOP_METRICS:
        marks["has_gaps"] = xr.zeros_like(final["failed"])  # `is_cut_off` says why it has any
    if y == PULLS:
        if per not in (None, "agent"):
            raise ValueError(f"{PULLS} is a count of pulls, so per can only be 'agent'")
        least = runs["pulls"] / (agents(runs) if per else 1)
        marks["at_least"] = least.where(marks["is_cut_off"].any("seed"))
    return marks


def draw_lower_bounds(pen: Pen, along: Any, points: xr.Dataset, color: Any) -> None:
    """Mark each entry whose mean is not known by an arrow, from the least that it can be."""
    if "at_least" in points and points["at_least"].notnull().any():
        least = estimate(points["at_least"]).mean.values
        pen.ax.scatter(along, least, s=30, color=color, marker="_", linewidths=1.5)
        pen.ax.set_ymargin(0.12)  # room for the arrows
        arrow = {"arrowstyle": "<-", "color": color, "shrinkA": 0, "shrinkB": 0}
        for place in zip(along, least, strict=True):
            if np.isfinite(place).all():
                pen.ax.annotate("", place, (0, 11), textcoords="offset points", arrowprops=arrow)


def draw_share_stopped(runs: xr.Dataset, pen: Pen) -> None:
    """Draw a step at each run's stop. A line ends where its first unstopped run was cut off."""
    final, members = runs.isel(round=-1), members_of(families(runs))
    style_of = pen.styles(all_families(runs))
    first, last = final["pulls"].min().item(), final["pulls"].max().item()
    for family, labels in members.items():
        if len(labels) > MOST_LINES:  # one line stands for them all in the legend
            style = pen.styles({family: family})[family]
            text = pen.legend_text(family, family, final.sel(algorithm=labels))
            pen.ax.plot([], [], label=text, color=style["color"])
        for label in labels:
            entry = final.sel(algorithm=label)
            pulls, share, seeds = _steps(entry, first, last)
            if len(labels) > MOST_LINES:
                pen.ax.step(pulls, share, where="post", linewidth=0.6, **faint(style, len(labels)))
                continue
            look, text = style_of[label], pen.legend_text(label, family, entry)
            pen.ax.step(pulls, share, where="post", label=text, markevery=0.2, **look)
            if pen.error and seeds > 1:
                sd = np.sqrt(share * (1 - share) * seeds / (seeds - 1))
                spread = np.repeat(sd if pen.error == "sd" else sd / np.sqrt(seeds), 2)
                pen.band(
                    np.repeat(pulls, 2)[1:], np.repeat(share, 2)[:-1], spread[:-1], look["color"]
                )
    pen.ax.set_ylim(-0.03, 1.03)
    if pen.log_x or is_wide(final["pulls"].values):
        use_log_scale(pen.ax, "x", final["pulls"].values)
        use_plain_ticks(pen.ax.xaxis)
    own = pen.choices.labels
    texts = own.get(PULLS, own.get("pulls", "Pulls")), own.get("stopped", "Share of runs stopped")
    finish_axes(pen.ax, *texts, bool(pen.choices.math))


def _steps(entry: xr.Dataset, first: float, last: float) -> tuple[np.ndarray, np.ndarray, int]:
    pulls, is_cut_off = entry["pulls"].values, entry["is_cut_off"].values
    end, seeds = pulls[is_cut_off].min(initial=last), int(np.isfinite(pulls).sum())
    stops = np.sort(pulls[~is_cut_off & (pulls <= end)])
    share = np.r_[np.arange(len(stops) + 1), len(stops)] / (seeds or np.nan)
    return np.r_[first, stops, end], share, seeds

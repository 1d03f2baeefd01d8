"""Figures of a result: curves over time, and the trade-off against communication."""

import json
import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from fedjax_bandits import validation
from fedjax_bandits.protocols import DIRECTIONS
from fedjax_bandits.results.figure import ResultFigure
from fedjax_bandits.results.lines import sweep_lines
from fedjax_bandits.results.runs import COSTS, METRICS, agents, curves, estimate, families
from fedjax_bandits.results.styles import add_legend, labelled_lines, reserve_styles, styles

_PANEL_INCHES = (4.4, 3.3)
_WIDE_RANGE = 20  # costs that differ by this factor get a logarithmic axis


def plot(
    result: xr.Dataset,
    y: str | None = None,
    *,
    x: str = "round",
    per: str | None = None,
    error: str | None = "se",
    log: bool | None = None,
    colors: Mapping[str, Any] | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Figure:
    """Draw the mean over seeds, with its error. Failed runs are left out, as the legend says.

    An algorithm keeps its colour in any selection from the result, and in all panels of a figure.
    A built-in one under its own name keeps it in every figure.

    Args:
        result: What `simulate` or `load` returned, or a selection from it.
        y: `"regret"`, `"reward"`, `"messages"`, `"scalars"` or `"bits"`. By default regret, with
            a second panel of messages unless `ax` is given or `x` is a cost.
        x: `"round"` or `"pulls"` for curves. `"messages"`, `"scalars"` or `"bits"` for the
            trade-off at the last round, with one point an entry and one line a sweep.
        per: Divide `y` by the number of each `"round"`, `"pull"` or `"agent"`.
        error: What bands and bars span on each side: one standard error (`"se"`), one standard
            deviation (`"sd"`), or `None`.
        log: Whether the y axis is logarithmic. By default it is for regret per round or pull, and
            for costs that differ widely. Zero stays visible.
        colors: Matplotlib colours by label or by sweep, in place of the defaults.
        legend: Whether to add a legend.
        ax: A panel to draw in. By default a new figure is made, without pyplot.

    Returns:
        The figure, for `savefig` or for a notebook to show.
    """
    runs = curves(result)
    colors = dict(colors or {})
    validation.one_of("x", x, ("round", "pulls", *COSTS))
    optional = {
        "y": (y, METRICS),
        "per": (per, ("round", "pull", "agent")),
        "error": (error, ("se", "sd")),
    }
    for name, (value, choices) in optional.items():
        if value is not None:
            validation.one_of(name, value, choices)
    if ax is not None:
        validation.instance("ax", ax, Axes, "one panel of plt.subplots()")

    metrics = ["regret", "messages"] if not (y or ax or x in COSTS) else [y or "regret"]
    panels = [ax] if ax else _new_panels(len(metrics))
    for panel, metric in zip(panels, metrics, strict=True):
        values = runs[metric] / _divisor(runs, per)
        draw = _draw_trade_off if x in COSTS else _draw_curves
        draw(panel, runs, x, values, error, colors)
        _finish_axes(panel, runs, x, values.rename(metric), per, log)

    figure = cast(Figure, panels[0].figure.figure)
    if legend and ax:
        add_legend(ax)
    elif legend:
        _legend_below(figure)
    return figure


def _divisor(runs: xr.Dataset, per: str | None) -> Any:
    if per == "agent":
        return agents(runs)
    return {None: 1, "round": runs["round"], "pull": runs["pulls"].where(runs["pulls"] > 0)}[per]


def _all_families(runs: xr.Dataset) -> dict[str, str]:
    """Include the entries that a selection dropped, so that the others keep their colours."""
    present, first = families(runs), json.loads(runs.attrs.get("families", "{}"))
    # After a join, the attribute may list a sweep that is named like another result's entry.
    kept = {label: f for label, f in first.items() if f == label or present.get(f) != f}
    return kept | present


def _draw_curves(
    ax: Axes,
    runs: xr.Dataset,
    x: str,
    values: xr.DataArray,
    error: str | None,
    colors: Mapping[str, Any],
) -> None:
    style_of = styles(ax, _all_families(runs), colors)
    points, entries = runs.sizes["round"], runs.sizes["algorithm"]
    stride = max(1, points // 6)
    for index, label in enumerate(families(runs)):
        entry = runs.sel(algorithm=label)
        along = entry["round"] if x == "round" else estimate(entry["pulls"]).mean
        mean, spread = _mean_and_spread(values.sel(algorithm=label), error)
        style = style_of[label]
        # Staggered markers stay visible where curves coincide.
        marked = (stride * (2 * index + 1) // (2 * entries), stride)
        ax.plot(along, mean, label=_legend_text(label, entry), markevery=marked, **style)
        if spread is not None:
            band = {"color": style["color"], "alpha": 0.2, "linewidth": 0}
            ax.fill_between(along, mean - spread, mean + spread, **band)


def _draw_trade_off(
    ax: Axes,
    runs: xr.Dataset,
    x: str,
    values: xr.DataArray,
    error: str | None,
    colors: Mapping[str, Any],
) -> None:
    family_of, lines = _all_families(runs), sweep_lines(runs)
    reserve_styles(ax, family_of.values())
    chosen = {line.name: colors[line.key] for line in lines if line.key in colors} | dict(colors)
    style_of = styles(ax, {line.name: family_of[line.labels[0]] for line in lines}, chosen)
    for _, name, line in lines:
        cost, cost_spread = _mean_and_spread(runs[x].sel(algorithm=line).isel(round=-1), error)
        mean, spread = _mean_and_spread(values.sel(algorithm=line).isel(round=-1), error)
        style = style_of[name]
        if len(line) == 1:
            style.update(linestyle="", markersize=6)
        order = np.argsort(cost)
        ax.plot(
            cost[order], mean[order], label=_legend_text(name, runs.sel(algorithm=line)), **style
        )
        if spread is not None:
            ax.errorbar(
                cost, mean, spread, cost_spread, "none", ecolor=style["color"], elinewidth=1
            )


def _mean_and_spread(values: xr.DataArray, error: str | None) -> tuple[Any, Any]:
    found = estimate(values)
    return found.mean.values, getattr(found, error).values if error else None


def _legend_text(name: str, runs: xr.Dataset) -> str:
    failed, total = int(runs["failed"].sum()), int(runs["exists"].sum())
    return f"{name} ({failed} of {total} runs failed)" if failed else name


def _axis_label(text: str, variable: str, runs: xr.Dataset) -> str:
    counted = [direction for direction in DIRECTIONS if direction in runs.attrs["directions"]]
    is_partial = variable in COSTS and len(counted) < len(DIRECTIONS)
    return text.capitalize() + (f" ({' and '.join(counted)})" if is_partial else "")


def _finish_axes(
    ax: Axes, runs: xr.Dataset, x: str, values: xr.DataArray, per: str | None, log: bool | None
) -> None:
    metric = str(values.name)
    y_label = f"{metric} per {per}" if per else f"cumulative {metric}"
    ax.set(xlabel=_axis_label(x, x, runs), ylabel=_axis_label(y_label, metric, runs))
    ax.grid(alpha=0.25, linewidth=0.6)
    ax.spines[["top", "right"]].set_visible(False)
    final = estimate(values.isel(round=-1)).mean.values
    if log is None:
        is_average_regret = metric == "regret" and per in ("round", "pull")
        log = is_average_regret or (metric in COSTS and _is_wide(final))
    if log:
        _use_log_scale(ax, "y", final)
    if x in COSTS and _is_wide(costs := estimate(runs[x].isel(round=-1)).mean.values):
        _use_log_scale(ax, "x", costs)
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() == "linear" and max(axis.get_data_interval()) >= 10_000:
            axis.set_major_formatter(EngFormatter(sep=""))  # 30000 runs into its neighbours


def _is_wide(costs: np.ndarray) -> bool:
    positive = costs[costs > 0]
    return bool(positive.size and positive.max() > _WIDE_RANGE * positive.min())


def _use_log_scale(ax: Axes, axis: str, final: np.ndarray) -> None:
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


def _new_panels(count: int) -> list[Axes]:
    width, height = _PANEL_INCHES
    figure = ResultFigure(figsize=(width * count, height), layout="constrained")
    return list(figure.subplots(1, count, squeeze=False)[0])


def _legend_below(figure: Figure) -> None:
    """Grow the figure to hold the legend, so that many or long labels never squeeze the panels."""
    width, height = figure.get_size_inches()
    entries = len(labelled_lines(figure))
    for columns in range(min(entries, 5), 0, -1):
        legend = add_legend(figure, loc="outside lower center", ncols=columns)
        inches = legend.get_window_extent().transformed(figure.dpi_scale_trans.inverted())
        if inches.width < width or columns == 1:
            break
        legend.remove()
    figure.set_size_inches(max(width, inches.width + 0.1), height + inches.height)

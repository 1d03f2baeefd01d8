"""Final metrics against a cost of communication."""

import collections

import numpy as np
import xarray as xr

from fedjax_bandits.plotting.drawing import (
    MOST_LINES,
    MOST_POINTS,
    Pen,
    all_families,
    drawn,
    is_wide,
    use_log_scale,
)
from fedjax_bandits.plotting.stopping import draw_lower_bounds
from fedjax_bandits.plotting.styles import reserve_styles
from fedjax_bandits.results.fronts import pareto
from fedjax_bandits.results.lines import Line, clouds, front_families, sweep_lines
from fedjax_bandits.results.runs import estimate, families, members_of, problem_differences


def draw_trade_off(pen: Pen, runs: xr.Dataset, x: str) -> None:
    """Draw a line for each sweep or front. A large sweep is faint points under its own front."""
    final, family_of = runs.isel(round=-1), all_families(runs)
    lines = sweep_lines(runs)
    large = _large_sweeps(runs, lines)
    fronts = {family: _front(final, x, family, labels) for family, labels in large.items()}
    lines = [fronts.get(family_of[line.labels[0]], line) for line in lines]
    lines = list({line.key: line for line in lines}.values())

    reserve_styles(pen.ax, family_of.values())
    colors = pen.choices.colors
    by_name = {line.name: colors[line.key] for line in lines if line.key in colors} | dict(colors)
    pen = pen._replace(choices=pen.choices._replace(colors=by_name))
    style_of = pen.styles({line.name: family_of[line.labels[0]] for line in lines})
    for line in lines:
        family, style = family_of[line.labels[0]], style_of[line.name]
        points = final.sel(algorithm=line.labels)
        cost, cost_spread = pen.mean_and_spread(points[x].to_dataset(name="value"))
        mean, spread = pen.mean_and_spread(drawn(points))
        if len(line.labels) == 1:
            style.update(linestyle="", markersize=6)
        text = pen.legend_text(line.name, family, points)
        if family in large:
            whole = final.sel(algorithm=large[family])
            pen.faint_points(estimate(whole[x]).mean, estimate(whole["value"]).mean, style)
            text = pen.legend_text(family, family, whole, f"front of {len(large[family]):,}")
        order = np.argsort(cost)
        pen.ax.plot(cost[order], mean[order], label=text, **style)
        pen.bars(cost, mean, spread, cost_spread if pen.has_x_error else None, style["color"])
        draw_lower_bounds(pen, cost, points, style["color"])
    if is_wide(costs := estimate(final[x]).mean.values) or pen.log_x:
        use_log_scale(pen.ax, "x", costs)


def _large_sweeps(runs: xr.Dataset, lines: list[Line]) -> dict[str, list[str]]:
    """Return the sweeps with too many points or lines, and the random searches."""
    family_of, fronts, is_grid = families(runs), front_families(runs), clouds(runs, lines)
    counts = collections.Counter(family_of[line.labels[0]] for line in lines)

    def is_large(family: str, labels: list[str]) -> bool:
        # A few lone points, such as one for each graph, are better named in the legend.
        is_scattered = not is_grid.get(family, True) and counts[family] < len(labels)
        return len(labels) > MOST_POINTS or counts[family] > MOST_LINES or is_scattered

    return {
        family: labels
        for family, labels in members_of(family_of).items()
        if family not in fronts
        and is_large(family, labels)
        and not problem_differences(runs, labels)  # a front would pick the easiest problem
    }


def _front(final: xr.Dataset, x: str, family: str, labels: list[str]) -> Line:
    own = final.sel(algorithm=labels)
    return Line(family, family, [labels[i] for i in pareto(own[x].values, own["loss"].values)])

"""Means over time."""

import collections

import numpy as np
import xarray as xr
from matplotlib.collections import LineCollection

from fedjax_bandits.plotting.drawing import (
    MOST_LINES,
    Pen,
    all_families,
    best_first,
    drawn,
    faint,
    time_axis,
    use_log_scale,
)
from fedjax_bandits.plotting.styles import reserve_styles
from fedjax_bandits.results.runs import estimate, families, members_of


def draw_curves(pen: Pen, runs: xr.Dataset, x: str) -> None:
    """Draw a curve for each entry. A large sweep is faint curves behind that of its best entry."""
    family_of, every = families(runs), all_families(runs)
    large = {
        family: runs.sel(algorithm=labels)
        for family, labels in members_of(family_of).items()
        if len(labels) > MOST_LINES
    }
    winners = [best_first(sweep)["algorithm"][0] for sweep in large.values()]
    shown = [label for label in family_of if family_of[label] not in large or label in winners]
    # A selection keeps the shades of a small sweep. Those of a large one would be too alike.
    sizes = collections.Counter(every.values())
    reserve_styles(pen.ax, every.values())
    style_of = pen.styles({k: v for k, v in every.items() if sizes[v] <= MOST_LINES or k in shown})
    for index, label in enumerate(shown):
        entry, style, family = runs.sel(algorithm=label), style_of[label], family_of[label]
        text = pen.legend_text(label, family, entry)
        if sizes[family] == 1 and pen.choices.labels.keys() & {family, label} == {family}:
            text = pen.legend_text(family, family, entry)  # a tuned entry stands for its sweep
        if (sweep := large.get(family)) is not None:
            _draw_faintly(pen, sweep, x, style)
            text = pen.legend_text(family, family, sweep, f"best of {sweep.sizes['algorithm']:,}")
        along = time_axis(entry, x)
        mean, spread = pen.mean_and_spread(drawn(entry))
        marked = _marked(len(along), (index + 0.5) / len(shown), pen.log_x)
        pen.ax.plot(along, mean, label=text, markevery=marked, **style)
        # The error of a log's first few rows would dwarf a rate of rare clicks.
        pen.band(along, mean, spread, style["color"], len(along) // 4 * ("deviations" in runs))
    if pen.log_x:
        use_log_scale(pen.ax, "x", time_axis(runs, x).values)


def _draw_faintly(pen: Pen, sweep: xr.Dataset, x: str, style: dict[str, str]) -> None:
    curves = np.stack(np.broadcast_arrays(time_axis(sweep, x), estimate(sweep["value"]).mean), -1)
    look = faint(style, 4 * len(curves))
    pen.ax.add_collection(LineCollection(list(curves), linewidths=0.6, **look))


def _marked(points: int, offset: float, log_x: bool) -> tuple[int, int] | list[int]:
    """Stagger six markers, so that they stay visible where curves coincide."""
    if log_x:
        return np.unique((points ** ((np.arange(6) + offset) / 6) - 1).astype(int)).tolist()
    stride = max(1, points // 6)
    return int(stride * offset), stride

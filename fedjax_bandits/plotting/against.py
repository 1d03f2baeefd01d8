"""Final metrics against a swept setting of the algorithms, the environments or the arrivals."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fedjax_bandits.plotting.drawing import (
    MOST_LINES,
    MOST_POINTS,
    Pen,
    all_families,
    best_first,
    drawn,
    is_wide,
    use_log_scale,
)
from fedjax_bandits.plotting.stopping import draw_lower_bounds
from fedjax_bandits.plotting.styles import reserve_styles
from fedjax_bandits.results.runs import estimate, families, members_of
from fedjax_bandits.results.swept import Setting, lines_along

_MOST_TICKS = 8
_RANGES = 8  # of a setting that has too many values to take the best at each


def draw_against(pen: Pen, runs: xr.Dataset, setting: Setting) -> None:
    """Draw one line for each sweep, or for each entry if problems are swept.

    An entry that lacks the setting, such as a baseline, is a level line. A large sweep is faint
    points, and a line through the best of them at each value.
    """
    one_problem = runs.isel({setting.axis: 0}) if setting.is_of_problems else runs
    places, final = _places(pen, setting.values), runs.isel(round=-1)
    family_of = families(one_problem)
    every, large = lines_along(setting, family_of), {}
    lines: dict[str, tuple[str, dict[str, Any]]] = {}
    for family, labels in members_of(family_of).items():
        own = {name: line for name, line in every.items() if line[0] == family}
        if min(len(own), len(labels)) > MOST_LINES:
            large[family] = final.sel(algorithm=labels)
            own = _best_lines(large[family], family, setting, places)
        lines |= own
    reserve_styles(pen.ax, all_families(one_problem).values())
    style_of = pen.styles({name: family for name, (family, _) in lines.items()})
    for name, (family, selection) in lines.items():
        along = places[np.asarray(selection[setting.axis])].to_numpy(float)
        mean, spread = pen.mean_and_spread(drawn(final).sel(selection))
        style, order = style_of[name], np.argsort(along)
        text = pen.legend_text(name, family, final.sel(selection))
        if (sweep := large.get(family)) is not None:
            if setting.is_of_problems:
                sweep = sweep.sel({setting.axis: np.asarray(selection[setting.axis])})
            means = estimate(sweep["value"]).mean.to_series()
            pen.faint_points(places[means.index.get_level_values(setting.axis)], means, style)
            text = pen.legend_text(name, family, sweep, f"best of {sweep.sizes['algorithm']:,}")
        if np.isnan(along).all():
            style.update(marker="", linestyle="--")
            pen.ax.axhline(mean[0], label=text, **style)
            if spread is not None and np.isfinite(spread[0]):
                low, high = mean[0] - spread[0], mean[0] + spread[0]
                pen.ax.axhspan(low, high, color=style["color"], alpha=0.2, linewidth=0)
        else:
            pen.ax.plot(along[order], mean[order], label=text, **style)
            pen.bars(along, mean, spread, None, style["color"])
            draw_lower_bounds(pen, along, final.sel(selection), style["color"])


def _best_lines(
    sweep: xr.Dataset, family: str, setting: Setting, places: pd.Series
) -> dict[str, tuple[str, dict[str, Any]]]:
    """Return the best entry at each value of the setting. No line joins unlike problems."""
    table = best_first(sweep)
    values = places[table[setting.axis]].reset_index(drop=True).astype(float)
    if values.notna().any():
        table = table[values.notna()]
    if setting.is_of_problems:
        table = table.assign(rest=table[setting.axis].map(setting.others), step=values)
    else:
        is_continuous = values.nunique() > MOST_POINTS
        steps = pd.qcut(values, _RANGES, duplicates="drop") if is_continuous else values
        table = table.assign(rest="", step=steps)
    return {
        ", ".join(filter(None, [family, str(rest)])): (
            family,
            {x: xr.Variable("point", best[x].tolist()) for x in {"algorithm", setting.axis}},
        )
        for rest, best in table.drop_duplicates(["rest", "step"]).groupby("rest")
    }


def _places(pen: Pen, values: pd.Series) -> pd.Series:
    """Set up the x axis, and return where each value lies. Words and infinity go in even steps."""
    distinct = values.dropna().unique()
    if values.dtype.kind == "f" and np.isfinite(distinct).all():
        distinct = np.sort(distinct)
        if is_log := is_wide(distinct) or pen.log_x:
            use_log_scale(pen.ax, "x", distinct)
        if len(distinct) <= _MOST_TICKS and (is_log or not (distinct % 1).any()):
            pen.ax.set_xticks(distinct, [f"{value:g}" for value in distinct])
            pen.ax.set_xticks([], minor=True)
        return values
    if pen.log_x or pen.fit or pen.bounds:
        raise ValueError(
            f"x holds {distinct.tolist()!r:.80}, but a logarithmic axis, a fit or a bound needs "
            "finite numbers"
        )
    distinct = np.sort(distinct) if values.dtype.kind == "f" else distinct
    texts = [x if isinstance(x, str) else f"{x:g}" for x in distinct]
    shown = [pen.choices.text(text, text) for text in texts]
    pen.ax.set_xticks(range(len(distinct)), shown, parse_math=pen.choices.math)
    return values.map({value: place for place, value in enumerate(distinct)})

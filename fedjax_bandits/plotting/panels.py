"""Which panels a plot has, and what is drawn in each."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from fedjax_bandits.plotting import drawing, inside, stopping
from fedjax_bandits.plotting.against import draw_against
from fedjax_bandits.plotting.curves import draw_curves
from fedjax_bandits.plotting.drawing import Pen
from fedjax_bandits.plotting.log_ticks import use_plain_ticks
from fedjax_bandits.plotting.references import draw_references
from fedjax_bandits.plotting.trade_off import draw_trade_off
from fedjax_bandits.results.means import divided, sample_of
from fedjax_bandits.results.runs import (
    COSTS,
    METRICS,
    agents,
    curves,
    estimate,
    families,
    headline,
    higher_is_better,
    metrics_of,
    problems,
)
from fedjax_bandits.results.stopping import PULLS
from fedjax_bandits.results.swept import Setting
from fedjax_bandits.storage.names import CURVE, ON_FRONT

TIMES = ("round", "pulls")


class Panel(NamedTuple):
    title: list[str]
    draw: Callable[[Pen], None]
    is_of_one_algorithm: bool = False
    left_out: str = ""  # the runs that its mean lacks, for a panel that has no legend


def panels_of(
    result: xr.Dataset, y: str, x: str, setting: Setting | None, per: str | None, log: bool | None
) -> Iterator[Panel]:
    """Yield a panel for each problem, or for each algorithm too if `y` has a further axis."""
    across = setting.axis if setting and setting.axis != "algorithm" else None
    if across and ON_FRONT in result.coords:
        raise ValueError(f"each {x} has its own front, so no entry makes a line; tune with best")
    for place, problem in problems(result, keep=across).items():
        if across is None:
            runs = _runs(problem, y, x, per)
        else:
            each = [_runs(one, y, x, per) for one in problems(problem).values()]
            each = [
                one.reset_coords(one.coords.keys() - {*one.dims, "family"}, drop=True)
                for one in each
            ]
            runs = xr.concat(each, problem[across].reset_coords(drop=True), data_vars="all")
        if stopping.is_distribution(problem, y, x):
            yield Panel([*place], functools.partial(stopping.draw_share_stopped, runs))
        elif runs["value"].ndim == runs["regret"].ndim and y != "arms":
            yield Panel([*place], functools.partial(_draw_means, runs, y, x, setting, per, log))
        else:
            for label in families(runs):
                entry = runs.sel(algorithm=label)
                draw = functools.partial(_draw_inside, entry, y, x, per, log)
                yield Panel([label, *place], draw, True, drawing.left_out(entry))


def _runs(problem: xr.Dataset, y: str, x: str, per: str | None) -> xr.Dataset:
    """Return one problem's curves, with the sample that is to be drawn.

    `loss` ranks the runs of a large sweep: by `y`, or by the headline metric if `y` is a cost.
    """
    costs = [x] if x in (*problem.data_vars, *metrics_of(problem)) else []
    runs = curves(problem, also=[y, *costs])
    if "round" not in runs[y].dims:
        if x in TIMES:
            raise ValueError(
                f"{y} has one value for each run, so it makes no curve against {x}; give a cost or "
                "a swept setting as x"
            )
        runs[y] = runs[y].broadcast_like(runs["regret"])
    sample = sample_of(runs, y)
    if "agent" in sample.dims and runs[y].notnull().any():  # larger problems have padded it
        sample = sample.dropna("agent", how="all")
    if "agent" in sample.dims and (per == "agent" or x not in TIMES):
        sample = sample.mean("agent", skipna=False)
    elif per == "agent":
        sample = divided(sample, agents(runs))
    # The built-in metrics are NaN only before a run's first pull or accepted row.
    is_whole_curve = x in TIMES and y not in metrics_of(runs)
    has_gaps = _has_gaps(sample["value"] if is_whole_curve else sample["value"].isel(round=[-1]))
    if per in ("round", "pull"):
        pulls = runs["pulls"].where(runs["pulls"] > 0)
        sample = divided(sample, runs["round"] if per == "round" else pulls)
    further = [axis for axis in sample["value"].dims if axis not in CURVE]
    if y == "arms" and (per or x not in TIMES):
        raise ValueError("arms can be drawn only over time, and takes no per=")
    if len(further) > (x in TIMES):
        raise ValueError(f"{y} has the axis {further[-1]}: select one, as in isel({further[-1]}=0)")
    judged = headline(runs) if y in COSTS else y
    loss = (sample["value"] if judged == y else runs[judged]).isel(round=-1, drop=True)
    kept = runs[list(dict.fromkeys([*METRICS, "pulls", *costs, "failed", "exists", "settings"]))]
    kept = kept.assign(sample.data_vars).assign(
        loss=-loss if higher_is_better(problem, judged) else loss,
        has_gaps=has_gaps & runs["exists"] & ~runs["failed"],
    )
    return kept.assign(stopping.marks_of(runs, x, y, per))


def _has_gaps(values: xr.DataArray) -> xr.DataArray:
    """Mark the runs that are NaN where another seed is not, or that are NaN throughout."""
    within, gaps = [axis for axis in values.dims if axis not in CURVE[:2]], values.isnull()
    return (gaps & ~gaps.all("seed")).any(within) | gaps.all(within)


def _draw_means(
    runs: xr.Dataset,
    y: str,
    x: str,
    setting: Setting | None,
    per: str | None,
    log: bool | None,
    pen: Pen,
) -> None:
    earlier = len(pen.ax.lines)
    if setting:
        draw_against(pen, runs, setting)
    else:
        (draw_curves if x in TIMES else draw_trade_off)(pen, runs, x)
    draw_references(pen, pen.ax.get_lines()[earlier:], x)
    values = runs["value"].fillna(runs["at_least"]) if "at_least" in runs else runs["value"]
    final = estimate(values.isel(round=-1)).mean.values
    if log is None:
        is_average_regret = y == "regret" and per in ("round", "pull")
        log = is_average_regret or (y in (*COSTS, PULLS) and drawing.is_wide(final))
    _finish(pen, runs, x, y, drawing.axis_text(y, runs, per, "cumulative"), final if log else None)


def _draw_inside(
    entry: xr.Dataset, y: str, x: str, per: str | None, log: bool | None, pen: Pen
) -> None:
    values = entry["value"].rename(y)
    if y in inside.MAPS and not per:
        inside.draw_map(pen, entry, x, values)
        _finish(pen, entry, x, y, inside.MAPS[y], None)
        pen.ax.grid(False)
    else:
        (axis,) = (str(axis) for axis in values.dims if axis not in CURVE)
        earlier = len(pen.ax.lines)
        inside.draw_lines(pen, entry, x, values, axis)
        draw_references(pen, pen.ax.get_lines()[earlier:], x)
        final = estimate(values.isel(round=-1)).mean.values
        _finish(pen, entry, x, y, drawing.axis_text(y, entry, per), final if log else None)


def _finish(
    pen: Pen, runs: xr.Dataset, x: str, y: str, y_text: str, logarithmic: np.ndarray | None
) -> None:
    if logarithmic is not None:
        drawing.use_log_scale(pen.ax, "y", logarithmic)
    for axis in (pen.ax.xaxis, pen.ax.yaxis):
        use_plain_ticks(axis)
    is_setting = x != "round" and x not in runs.data_vars
    x_text = (
        re.sub(r"^(swept_|env\.|arrivals\.)", "", x) if is_setting else drawing.axis_text(x, runs)
    )
    own = pen.choices.labels
    drawing.finish_axes(pen.ax, own.get(x, x_text), own.get(y, y_text), bool(pen.choices.math))

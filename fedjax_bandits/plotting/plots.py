"""`plot`: checking its arguments, and laying out its panels in a figure."""

import functools
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedjax_bandits import validation
from fedjax_bandits.plotting import inside, layout
from fedjax_bandits.plotting.drawing import Pen
from fedjax_bandits.plotting.figure import with_safe_fonts
from fedjax_bandits.plotting.panels import TIMES, Panel, panels_of
from fedjax_bandits.plotting.references import Bound, list_slopes, named_bounds
from fedjax_bandits.plotting.stopping import is_distribution
from fedjax_bandits.plotting.styles import (
    Choices,
    add_legend,
    choices_like,
    labelled_lines,
    remember,
)
from fedjax_bandits.results.labels import warn_of_stray_keys
from fedjax_bandits.results.runs import (
    COSTS,
    check_metric,
    headline,
    problem_axes,
    problems,
    tracked_numbers,
    warn_of_own_numbers,
    warn_of_unknown_errors,
)
from fedjax_bandits.results.stopping import STOP_METRICS, has_stops
from fedjax_bandits.results.swept import Setting, swept_settings
from fedjax_bandits.storage.names import NOT_STOPPED, RATIO, VARIABLES

_LOG_AXES = ("x", "y", "xy")


def plot(
    result: xr.Dataset,
    y: str | None = None,
    *,
    x: str | None = None,
    per: str | None = None,
    error: str | None = "se",
    log: bool | str | None = None,
    fit: bool = False,
    bound: Bound | Mapping[str, Bound] | None = None,
    colors: Mapping[str, Any] | None = None,
    legend: bool = True,
    ax: Axes | None = None,
    width: str | float | None = None,
    labels: Mapping[str, str] | None = None,
    markers: Mapping[str, Any] | None = None,
    math: bool | None = None,
    like: Figure | None = None,
) -> Figure:
    """Draw the mean over seeds, with its error. The legend counts runs that failed or are NaN.

    An algorithm keeps its colour in any selection from the result, and in all panels of a figure.
    A built-in one under its own name keeps it in every figure. Each swept environment or arrivals
    gets its own panel, unless `x` runs along them.

    A large sweep or a random search is drawn faintly. Over it goes one line: its Pareto front if
    `x` is a cost, and otherwise its best entry. The seeds that are drawn also choose that line,
    which flatters it, so for a paper draw the result of `front` or `best` with `tune`.

    If runs may stop, `y` is `"stopping_pulls"` by default, and may also be `"stopped"`, `"correct"`
    or `"error_rate"`. Over time, `"stopping_pulls"` is drawn as the share of runs that have stopped
    by each pull. Against a cost or a setting it is drawn as a mean. An entry with a run that has
    not stopped has no mean, and is an arrow that starts at the least that its mean can be.

    Args:
        result: What `simulate`, `load`, `best` or `front` returned, or a selection from it. For a
            front, `x` and `y` default to its cost and its metric.
        y: `"regret"`, `"reward"`, `"messages"`, `"scalars"`, `"bits"`, or a tracked variable. By
            default regret, with a second panel of messages unless `ax` is given or `x` is no time.
            A log has `"reward_per_accepted"` and `"accepted"` in place of regret.
            One with an axis `agent` gets a panel for each algorithm and a line for each agent.
            `"agent_messages"` is a map of who sent when, and `"arms"` one of what was played.
        x: `"round"` (the default) or `"pulls"` for curves. `"messages"`, `"scalars"`, `"bits"` or
            a tracked number for the trade-off at the last round, with one point an entry and one
            line a sweep. Or any swept setting, such as `"alpha"` or `"agents"`, for the last
            round's values against it.
        per: Divide `y` by the number of each `"round"`, `"pull"` or `"agent"`. A variable with an
            axis `agent` is averaged over it by `"agent"`, and whenever `x` is no time.
        error: What bands and bars span on each side: one standard error (`"se"`), one standard
            deviation (`"sd"`), or `None`. On a log, both include the noise of its rows, and a
            tracked variable of your own has none.
        log: The logarithmic axes: `"x"`, `"y"` or `"xy"`. `True` means `"y"`, and `False` a linear
            y axis. By default y is logarithmic for regret per round or pull, and so is an axis of
            costs or settings that differ widely. Zero stays visible.
        fit: Fit a power law to each line that is drawn, and give its exponent in the legend.
            A line that touches zero has none. `log` then defaults to `"xy"`.
        bound: A reference curve: a function that takes one value of `x` and returns one of `y`, as
            drawn. A dict of functions draws several, under their keys.
        colors: Matplotlib colours by label or by sweep, in place of the defaults.
        legend: Whether to add a legend.
        ax: A panel to draw in. By default a new figure is made, without pyplot.
        width: `"column"` (3.25 inches), `"page"` (6.75) or a number of inches, with text of 8
            points. Include the file at that width, so that nothing is scaled.
        labels: Your own text for a label, a sweep, or the name given as `x` or `y`.
        markers: Matplotlib markers by label or by sweep.
        math: Read `$...$` in labels as mathematics. By default they are shown as typed.
        like: An earlier figure. Each algorithm looks as it does there, and its `colors`, `width`,
            `labels`, `markers` and `math` hold here too, unless you give others.

    Returns:
        The figure, for `savefig` or for a notebook to show.
    """
    problems(result)
    x, y = default_axes(result, x, y)
    measured = (*TIMES, *COSTS, *tracked_numbers(result), *STOP_METRICS * has_stops(result))
    settings = {k: v for k, v in swept_settings(result).items() if k not in measured}
    validation.one_of("x", x, (*measured, *settings))
    built_in = (*VARIABLES, *[*NOT_STOPPED] * has_stops(result))
    tracked = [str(name) for name in result.data_vars if name not in built_in]
    if y in ("agent_regret", "agent_pulls", "estimate_error", *inside.MAPS) and y not in tracked:
        raise ValueError(f"result does not hold {y}: simulate with track=[{y!r}]")
    shown = headline(result) if y is None else y
    check_metric("y", shown, result, tracked)
    optional = {
        "per": (per, ("round", "pull", "agent")),
        "error": (error, ("se", "sd")),
    }
    for name, (value, allowed) in optional.items():
        if value is not None:
            validation.one_of(name, value, allowed)
    if ax is not None:
        validation.instance("ax", ax, Axes, "one panel of plt.subplots()")
        if width is not None:
            raise ValueError("width sizes a new figure, but ax has its own; give only one")
    validation.flag("legend", legend)
    if per is not None and shown == RATIO:
        raise ValueError(f"{RATIO} is a mean already; leave out per, or draw y='reward'")
    validation.flag("fit", fit)
    log_x, log_y = _log_axes("xy" if fit and log is None else log)
    bounds = named_bounds(bound)
    if (log_x or log_y or fit or bounds) and shown in inside.MAPS and not per and x in TIMES:
        raise ValueError(f"{shown} is drawn as a map, which takes no log, fit or bound")
    if (is_share := is_distribution(result, shown, x)) and (per or log_y or fit or bounds):
        raise ValueError(
            "the share of runs that have stopped takes no per, logarithmic y, fit or bound; for "
            "the mean stopping_pulls, give a cost or a swept setting as x"
        )
    given = Choices(colors or {}, markers or {}, labels or {}, math, width)
    choices = choices_like(like, given)
    names = [*_names(result, settings), *bounds, x, shown, "messages"]
    warn_of_stray_keys(names, colors=given.colors, markers=given.markers, labels=given.labels)
    if error is not None and shown in (RATIO, "reward", "accepted"):
        warn_of_unknown_errors(result)
    unknown = warn_of_own_numbers(result, [shown, x]) if error else []
    error = None if shown in unknown else error

    is_alone = y or ax or fit or bounds or is_share or x not in TIMES
    metrics = [shown] if is_alone else [shown, "messages"]
    rows = [list(panels_of(result, metric, x, settings.get(x), per, log_y)) for metric in metrics]
    if fit and rows[0][0].is_of_one_algorithm:
        raise ValueError(f"fit needs one line an algorithm, but {shown} has many: select one first")
    pen = functools.partial(Pen, choices=choices, error=error, log_x=log_x, fit=fit, bounds=bounds)
    pen = functools.partial(pen, has_x_error=x not in unknown)
    if ax is not None:
        return _draw_in(ax, rows[0], pen(ax), like, legend)
    with layout.text_for(choices.width):
        figure, axes = layout.new_figure(len(rows), len(rows[0]), choices.width)
        remember(figure, choices, like)
        for own, panel in zip(axes, (panel for row in rows for panel in row), strict=True):
            panel.draw(pen(own))
            title = "\n".join(choices.text(text, text.partition("(")[0]) for text in panel.title)
            title += panel.left_out.replace(" (", "\n(")
            own.set_title(title, fontsize="medium", parse_math=bool(choices.math))
        if rows[0][0].is_of_one_algorithm:
            inside.share_scales(axes)
        if fit and len(axes) > 1:
            list_slopes(axes)
        if legend and labelled_lines(figure):
            layout.legend_below(figure, bool(choices.math), may_widen=choices.width is None)
    return figure


def default_axes(result: xr.Dataset, x: str | None, y: str | None) -> tuple[str, str | None]:
    """Fill in what was left out. A front is drawn in the plane in which it was chosen."""
    front = json.loads(result.attrs.get("front", "{}"))
    x = front.get("cost", "round") if x is None else x
    return x, front.get("metric") if y is None and x not in TIMES else y


def _log_axes(log: Any) -> tuple[bool, bool | None]:
    """Return whether x and y are logarithmic. `None` leaves y to the data."""
    if log is None or isinstance(log, bool | np.bool_):
        return False, None if log is None else bool(log)
    if not (isinstance(log, str) and log in _LOG_AXES):
        raise ValueError(f"log must be 'x', 'y', 'xy', True or False, got {log!r:.80}")
    return "x" in log, "y" in log


def _names(result: xr.Dataset, settings: Mapping[str, Setting]) -> Iterator[str]:
    """Yield what `colors`, `markers` and `labels` may name, also if a selection dropped it."""
    texts = [result[name].values.flat for name in ("algorithm", "family", *problem_axes(result))]
    texts += [setting.values for setting in settings.values()]
    for text in itertools.chain(*texts, *json.loads(result.attrs.get("families", "{}")).items()):
        if isinstance(text, str):
            yield from (text, text.partition("(")[0])


def _draw_in(ax: Axes, panels: list[Panel], pen: Pen, like: Figure | None, legend: bool) -> Figure:
    """Draw the lines of all problems in the user's one panel."""
    if len(panels) > 1 and panels[0].is_of_one_algorithm:
        raise ValueError(
            f"this takes {len(panels)} panels, and ax is one: select one algorithm and problem, "
            "or give per='agent'"
        )
    figure = with_safe_fonts(cast(Figure, ax.figure.figure))
    remember(figure, pen.choices, like)
    for layer, panel in enumerate(panels):
        note = ", ".join(pen.choices.text(text, text) for text in panel.title)
        panel.draw(pen._replace(note=note, layer=layer, bounds={} if layer else pen.bounds))
        if panel.left_out:
            ax.set_title(panel.left_out.strip(), fontsize="medium")
    if legend and labelled_lines(ax):
        add_legend(ax, math=bool(pen.choices.math))
    return figure

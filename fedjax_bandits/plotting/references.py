"""Lines to judge the data by: a fitted power law, and a bound."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from fedjax_bandits.plotting.drawing import Pen
from fedjax_bandits.plotting.styles import is_labelled, labelled_lines
from fedjax_bandits.results.scaling import log_fit

Bound = Callable[[Any], Any]
_MOST_POINTS = 200
_SLOPE = ", slope "
_BOUND_DASHES = ((0, (5, 2)), (0, (5, 1.5, 1, 1.5)), (0, (1, 1.5)))


def named_bounds(bound: Bound | Mapping[str, Bound] | None) -> dict[str, Bound]:
    if bound is None:
        return {}
    named = dict(bound) if isinstance(bound, Mapping) else {"Bound": bound}
    if not all(map(callable, named.values())):
        raise ValueError(
            "bound must be a function of x, such as lambda x: 3 * x**0.5, or a dict of them by "
            f"name, got {bound!r:.80}"
        )
    return {str(name): function for name, function in named.items()}


def draw_references(pen: Pen, drawn: list[Line2D], x: str) -> None:
    """Add what the pen asks for to the lines just drawn. Level lines have no x, and are skipped."""
    lines = [line for line in drawn if line.get_transform() is pen.ax.transData]
    if pen.fit:
        _draw_fits(pen, list(filter(is_labelled, lines)), x)
    places = np.unique(np.concatenate([[], *(line.get_xdata() for line in lines)]))
    places = places[np.isfinite(places)]
    places = places[places > 0] if (places > 0).any() else places  # a rate may divide by x
    if len(places) > _MOST_POINTS:
        places = np.append(places[: -1 : len(places) // _MOST_POINTS + 1], places[-1])
    for index, (name, bound) in enumerate(pen.bounds.items()):
        pen.ax.plot(
            places,
            [_value(name, bound, x, place) for place in places.tolist()],
            label=pen.choices.text(name, name),
            color="0.25",
            linewidth=1.2,
            linestyle=_BOUND_DASHES[index % len(_BOUND_DASHES)],
        )


def _draw_fits(pen: Pen, lines: list[Line2D], x: str) -> None:
    laws = [log_fit(*np.asarray(line.get_xydata()).T) for line in lines]
    if not any(np.isfinite(slope) for slope, _ in laws):
        raise ValueError(
            f"fit needs a line of two or more points, at all of which {x} and the mean are above "
            "0, since it takes their logarithms; select such points"
        )
    for line, (slope, intercept) in zip(lines, laws, strict=True):
        along = np.asarray(line.get_xdata(), float)
        if np.isfinite(slope):
            along = np.geomspace(np.nanmin(along), np.nanmax(along))
            fitted = np.exp(intercept) * along**slope
            pen.ax.plot(along, fitted, ":", color=line.get_color(), linewidth=1, zorder=3)
        if len(along) > 1:
            text = f"{slope:z.2f}" if np.isfinite(slope) else "undefined"
            line.set_label(f"{line.get_label()}{_SLOPE}{text}")


def list_slopes(panels: list[Axes]) -> None:
    """Give an algorithm one place in the legend, with its slopes in the order of the panels."""
    fitted: dict[str, dict[Axes, tuple[Line2D, str]]] = {}
    for ax in panels:
        for label, line in labelled_lines(ax).items():
            name, found, slope = label.rpartition(_SLOPE)
            if found:
                fitted.setdefault(name, {})[ax] = line, slope
    for name, own in fitted.items():
        slopes = " / ".join(own[ax][1] if ax in own else "-" for ax in panels)
        for line, _ in own.values():
            line.set_label(f"{name}, slopes {slopes}")


def _value(name: str, bound: Bound, x: str, place: float) -> float:
    """Call with one number at a time, and a whole one as an `int`, so that any function serves."""
    place = int(place) if place % 1 == 0 else place
    value = np.asarray(bound(place))
    if value.size != 1 or value.dtype.kind not in "iuf":
        raise ValueError(
            f"bound must return one number for each {x}, but {name!r} gave {value!r:.80} at {place}"
        )
    return float(value.item())

"""Figures of several panels that share one legend."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANEL_INCHES = (3.7, 2.9)
_LEGEND_INCHES = 0.3


def new_panels(rows: int, columns: int) -> tuple["Figure", Any]:
    """Return a figure and its `[rows, columns]` panels, for `fb.plot(..., ax=, legend=False)`."""
    from fedjax_bandits.plotting.figure import ResultFigure

    width, height = _PANEL_INCHES
    size = (width * columns, height * rows + _LEGEND_INCHES)
    figure = ResultFigure(figsize=size, layout="constrained")
    gaps = {"wspace": 0.05, "hspace": 0.06}
    return figure, figure.subplots(rows, columns, squeeze=False, gridspec_kw=gaps)


def draw_mean(
    panel: "Axes", x: Any, mean: Any, error: Any, *, band: bool = False, **style: Any
) -> None:
    """Draw a line, with its error as bars or as a band."""
    panel.plot(x, mean, **style)
    if band:
        panel.fill_between(x, mean - error, mean + error, color=style["color"], alpha=0.2, lw=0)
    else:
        panel.errorbar(x, mean, error, fmt="none", ecolor=style["color"])


def legend_below(figure: "Figure", columns: int = 5) -> None:
    from fedjax_bandits.plotting.styles import add_legend

    add_legend(figure, loc="outside lower center", ncols=columns, fontsize="medium")

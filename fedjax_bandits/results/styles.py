"""How each algorithm looks, the same in every panel of a figure."""

import io
import itertools
import re
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

# Okabe and Ito's colour-blind-safe set, with Paul Tol's wine for the yellow that fades on white.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#882255")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^DvPX<>*h"

# Which slot of the palette each family holds in a figure. It goes when the figure does.
_slots: "weakref.WeakKeyDictionary[Any, dict[str, int]]" = weakref.WeakKeyDictionary()


class NotebookFigure(Figure):
    """A figure that a notebook can show although pyplot has never heard of it."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def family_style(ax: Axes, family: str) -> dict[str, Any]:
    """Return a family's `Axes.plot` keywords: the next free ones, if the figure is new to it."""
    slots = _slots.setdefault(ax.figure.figure, {})
    slot = slots.setdefault(family, len(slots))
    return {
        "color": PALETTE[slot % len(PALETTE)],
        "linestyle": _DASHES[slot // len(PALETTE) % len(_DASHES)],
        "marker": _MARKERS[slot % len(_MARKERS)],
        "markersize": 4,
        "linewidth": 1.5,
    }


def styles(
    ax: Axes, families: Mapping[str, str], colors: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Return each name's `Axes.plot` keywords, given its family and the user's colours.

    The members of one family share its colour, from light to dark, and differ in marker.
    """
    found = {}
    for family in dict.fromkeys(families.values()):
        style = family_style(ax, family)
        style["color"] = colors.get(family, style["color"])
        members = [name for name in families if families[name] == family]
        if len(members) == 1:
            found[members[0]] = style
            continue
        shades = _shades(style["color"], len(members))
        for name, shade, marker in zip(members, shades, itertools.cycle(_MARKERS)):
            found[name] = style | {"color": shade, "marker": marker}
    return {
        name: style | {"color": colors.get(name, style["color"])} for name, style in found.items()
    }


def labelled_lines(owner: Axes | Figure) -> dict[str, Line2D]:
    """Return the lines by label. Matplotlib's own search drops labels that start with `_`."""
    panels = [owner] if isinstance(owner, Axes) else owner.axes
    lines = {str(line.get_label()): line for ax in panels for line in ax.get_lines()}
    unnamed = re.compile(r"_child\d+|_nolegend_")
    return {label: line for label, line in lines.items() if not unnamed.fullmatch(label)}


def add_legend(owner: Axes | Figure, **options: Any) -> Legend:
    """Give a panel or a whole figure one legend, whose labels are never read as mathematics."""
    lines = labelled_lines(owner)
    options = {"frameon": False, "fontsize": "small", "handlelength": 2.8, **options}
    legend = owner.legend(list(lines.values()), [" "] * len(lines), **options)
    for text, label in zip(legend.get_texts(), lines, strict=True):
        text.set(text=label, parse_math=False, usetex=False)
    return legend


def _shades(color: Any, count: int) -> list[str]:
    rgb = np.array(to_rgb(color))
    light, dark = rgb + 0.55 * (1 - rgb), 0.55 * rgb
    steps = np.linspace(-1, 1, count)
    return [to_hex(rgb + abs(step) * ((dark if step > 0 else light) - rgb)) for step in steps]

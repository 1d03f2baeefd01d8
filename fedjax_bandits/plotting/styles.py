"""How each algorithm looks, the same in every panel of a figure."""

import itertools
import math
import re
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from fedjax_bandits import validation

# Okabe and Ito's colour-blind-safe set, with Paul Tol's wine for the yellow that fades on white.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#882255")
# Colours and markers are written out, so that adding an algorithm changes no others. No colour is
# in PALETTE, since a later panel may bring any of these into a figure.
BUILT_IN = {
    "FedLinUCB": ("#0a62c4", "o"),
    "AsyncLinUCB": ("#ee7733", "s"),
    "OFUL": ("#117733", "^"),
    "Isolated": ("#aa3377", "D"),
    "DisLinUCB": ("#cc3311", "v"),
    "DisBELUCB": ("#332288", "P"),
    "DecBELUCB": ("#33bbee", "X"),
    "UniformRandom": ("#888888", "<"),
    "LinUCB": ("#44aa99", ">"),
    "FedUCB": ("#ddaa33", "*"),
    "PrivateFedLinUCB": ("#9966dd", "h"),
    "AsyncLinUCBAM": ("#774411", "d"),
    "DELB": ("#77aa22", "p"),
    "FedPE": ("#ee77aa", "8"),
    "BatchLinUCBDG": ("#225555", "H"),
    "MostPopular": ("#262626", "x"),
    "UCBGLM": ("#004488", "s"),
    "GLOC": ("#997700", "^"),
    "FedGLBUCB": ("#bb5566", "o"),
    "DLinUCB": ("#6699cc", "v"),
    "SWLinUCB": ("#e65518", "P"),
    "CWOFUL": ("#aa4499", "X"),
    "CLUB": ("#f1932d", "*"),
    "HetoFedBandit": ("#437dbf", "h"),
    "PlannedLinUCB": ("#00997a", "*"),
    "DLUCB": ("#1965b0", "^"),
    "RCDLUCB": ("#dc050c", "v"),
    "DDUCB": ("#4eb265", "s"),
    "MPUCB": ("#882e72", "o"),
    "DisKernelUCB": ("#5544bb", "d"),
    "LinGapE": ("#a5682a", "^"),
    "FALinPE": ("#0088aa", "o"),
}
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^DvPX<>*h"
_ALIKE = 0.3  # colours nearer than this in RGB are hard to tell apart


class _Look(NamedTuple):
    color: str
    linestyle: str
    marker: str


class Choices(NamedTuple):
    """What the user has asked of a figure."""

    colors: Mapping[str, Any]
    markers: Mapping[str, Any]
    labels: Mapping[str, str]
    math: bool | None
    width: Any

    def text(self, name: str, family: str) -> str:
        """Return the user's text for a name, or for the family that it starts with."""
        if name not in self.labels and family in self.labels and name.startswith(family):
            return f"{self.labels[family]}{name.removeprefix(family)}"
        return str(self.labels.get(name, name))


# The look of each family in a figure. An entry is dropped with its figure.
_looks: "weakref.WeakKeyDictionary[Any, dict[str, _Look]]" = weakref.WeakKeyDictionary()
_choices: "weakref.WeakKeyDictionary[Any, Choices]" = weakref.WeakKeyDictionary()


def choices_like(figure: Any, given: Choices) -> Choices:
    """Fill in what `given` leaves open from an earlier figure, if there is one."""
    for name in ("colors", "markers", "labels"):
        validation.instance(name, getattr(given, name), Mapping, "{'FedLinUCB': ...}")
    if given.math is not None:
        validation.flag("math", given.math)
    if figure is None:
        return given
    if not isinstance(figure, Figure) or figure not in _choices:
        raise ValueError(f"like must be a figure that plot has drawn in, got {figure!r:.80}")
    pairs: Any = zip(_choices[figure], given, strict=True)
    return Choices._make(
        {**old, **new} if isinstance(new, Mapping) else old if new is None else new
        for old, new in pairs
    )


def remember(figure: Figure, choices: Choices, like: Figure | None) -> None:
    """Figures that are alike share their looks, so a newcomer to one is known to all."""
    _choices[figure] = choices
    if like is not None and figure not in _looks:
        _looks[figure] = _looks.setdefault(like, {})
    elif like is not None:
        _looks[figure].update(_looks.get(like, {}) | _looks[figure])


def family_style(ax: Axes, family: str) -> dict[str, Any]:
    """Return a family's `Axes.plot` keywords: the next free ones, if the figure is new to it."""
    looks = _looks.setdefault(ax.figure.figure, {})
    if family not in looks:
        looks[family] = _new_look(family, list(looks.values()))
    return looks[family]._asdict() | {"markersize": 4, "linewidth": 1.5}


def reserve_styles(ax: Axes, families: Iterable[str]) -> None:
    """Assign styles to built-in algorithms first, so that the others can avoid their colours."""
    for family in sorted(families, key=lambda f: (f not in BUILT_IN, _built_in(f) is None)):
        family_style(ax, family)


def _built_in(family: str) -> tuple[str, str] | None:
    return BUILT_IN.get(re.sub("[- ]", "", family))  # the papers write DisBE-LUCB


def _new_look(family: str, taken: list[_Look]) -> _Look:
    colors, markers = [look.color for look in taken], [look.marker for look in taken]

    def crowding(color: str) -> tuple[int, float]:
        distances = (math.dist(to_rgb(color), to_rgb(c)) for c in colors if c not in PALETTE)
        return colors.count(color), -min([_ALIKE, *distances])

    own = _built_in(family)
    if own and (family in BUILT_IN or own[0] not in colors):
        color, marker = own
    else:
        color, marker = min(PALETTE, key=crowding), min(_MARKERS, key=markers.count)
    return _Look(color, _DASHES[colors.count(color) % len(_DASHES)], marker)


def styles(ax: Axes, families: Mapping[str, str], choices: Choices) -> dict[str, dict[str, Any]]:
    """Return each name's `Axes.plot` keywords, given its family and the user's choices.

    The members of one family share its colour, from light to dark, and differ in marker.
    """

    def chosen(name: str) -> dict[str, Any]:
        given = {"color": choices.colors, "marker": choices.markers}
        return {key: by_name[name] for key, by_name in given.items() if name in by_name}

    reserve_styles(ax, families.values())
    found = {}
    for family in dict.fromkeys(families.values()):
        style = family_style(ax, family) | chosen(family)
        members = [name for name in families if families[name] == family]
        if len(members) == 1:
            found[members[0]] = style
            continue
        shades = _shades(style["color"], len(members))
        for name, shade, marker in zip(members, shades, itertools.cycle(_MARKERS)):
            found[name] = style | {"color": shade, "marker": choices.markers.get(family, marker)}
    return {name: style | chosen(name) for name, style in found.items()}


def labelled_lines(owner: Axes | Figure) -> dict[str, Line2D]:
    """Return the lines by label. Matplotlib's own search drops labels that start with `_`."""
    panels = [owner] if isinstance(owner, Axes) else owner.axes
    lines = (line for ax in panels for line in ax.get_lines())
    return {str(line.get_label()): line for line in filter(is_labelled, lines)}


def is_labelled(line: Line2D) -> bool:
    return not re.fullmatch(r"_child\d+|_nolegend_", str(line.get_label()))


def add_legend(owner: Axes | Figure, math: bool = False, **options: Any) -> Legend:
    """Give a panel or a whole figure one legend, whose labels are text unless `math` is set."""
    lines = labelled_lines(owner)
    options = {"frameon": False, "fontsize": "small", "handlelength": 2.8, **options}
    legend = owner.legend(list(lines.values()), [" "] * len(lines), **options)
    for text, label in zip(legend.get_texts(), lines, strict=True):
        text.set(text=label, parse_math=math, usetex=math and text.get_usetex())
    return legend


def _shades(color: Any, count: int) -> list[str]:
    rgb = np.array(to_rgb(color))
    light, dark = rgb + 0.55 * (1 - rgb), 0.55 * rgb
    steps = np.linspace(-1, 1, count)
    return [to_hex(rgb + abs(step) * ((dark if step > 0 else light) - rgb)) for step in steps]

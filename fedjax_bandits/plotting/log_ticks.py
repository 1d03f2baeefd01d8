"""Ticks in plain numbers for a logarithmic axis, as many as fit without touching."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axis import Axis
from matplotlib.ticker import (
    EngFormatter,
    FixedLocator,
    FuncFormatter,
    Locator,
    LogLocator,
    MaxNLocator,
    NullFormatter,
)

_MOST_DECADES = 4  # a longer axis reads better in powers of ten


class _RoundNumbers(Locator):
    """It chooses as the figure is drawn, since only then is the length of the axis known."""

    axis: Any

    def __call__(self) -> Sequence[float]:
        return self.tick_values(*self.axis.get_view_interval())

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        low, high = sorted((vmin, vmax))
        # Matplotlib allows too little for a label such as 1000, and more than a line's height.
        room = self.axis.get_tick_space() * (0.9 if self.axis.axis_name == "x" else 1.4)
        if high < 8 * low:
            even = MaxNLocator(max(2, min(6, int(room / 1.4))), steps=(1, 2, 2.5, 5, 10))
            ticks = even.tick_values(low, high)
        else:
            a_decade = room / math.log10(high / low)
            steps = (1, 2, 5) if a_decade > 1 / math.log10(2) else (1, 3) if a_decade > 2 else (1,)
            ticks = LogLocator(subs=steps, numticks=99).tick_values(low, high)
        return [tick for tick in ticks if low <= tick <= high]


def use_plain_ticks(axis: Axis) -> None:
    """Leave alone an axis that is not logarithmic, is long, or has its ticks at the data."""
    low, high = sorted(axis.get_view_interval())
    is_marked = isinstance(axis.get_major_locator(), FixedLocator)
    if axis.get_scale() != "log" or is_marked or high > 10**_MOST_DECADES * low:
        return
    if low < 1e-4 and high > 100 * low:
        return
    axis.set_major_locator(_RoundNumbers())
    axis.set_minor_formatter(NullFormatter())
    plain = FuncFormatter(lambda value, _: f"{value:g}")
    axis.set_major_formatter(EngFormatter(sep="") if high >= 10_000 else plain)

"""What the command line needs to know of a reproduction.

A module of reproductions lists them in a tuple `REPRODUCTIONS`, as `he.py` does. It imports
table and plotting libraries only inside functions, so that `fedjax-bandits list` stays quick.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from fedjax_bandits.interfaces import Algorithm, Arrivals, Environment

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame
    from xarray import Dataset


class Simulate(Protocol):
    """`fb.simulate`, with the command's dtype, progress bar and checkpoint.

    `name` titles the progress bar and names the checkpoint's file, so each call needs its own.
    """

    def __call__(
        self,
        name: str,
        algorithms: Algorithm | Mapping[str, Algorithm],
        env: Environment | Mapping[str, Environment],
        arrivals: Arrivals | Mapping[str, Arrivals],
        /,
        *,
        rounds: int,
        seeds: int | Iterable[int],
        record: int | Iterable[int] = 200,
        **options: Any,
    ) -> "Dataset": ...


@dataclasses.dataclass(frozen=True)
class Outputs:
    """What to save. The key `"M15"` of the reproduction `fig3` gives the file `fig3_M15.nc`.

    Keys hold letters, digits, dots and hyphens. The key `""` gives plain `fig3.nc`.

    Attributes:
        results: One or more, each saved as NetCDF and summarised in `summary.csv`.
        figures: Each saved as PNG and PDF.
        tables: Each printed, and saved as CSV, with its index.
        latex: Tables as text, each saved in a `.tex` file.
    """

    results: Mapping[str, "Dataset"]
    figures: Mapping[str, "Figure"] = dataclasses.field(default_factory=dict)
    tables: Mapping[str, "DataFrame"] = dataclasses.field(default_factory=dict)
    latex: Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Reproduction:
    """An experiment of a paper.

    Attributes:
        name: What follows `fedjax-bandits reproduce`.
        description: One short line for `fedjax-bandits list`.
        run: Called as `run(simulate, rounds, seeds)`. It writes and prints nothing, and takes
            any counts, or raises a `ValueError` before it computes.
        rounds: The default of `--rounds`.
        seeds: The default of `--seeds`.
    """

    name: str
    description: str
    run: Callable[[Simulate, int, int], Outputs]
    rounds: int
    seeds: int = 20

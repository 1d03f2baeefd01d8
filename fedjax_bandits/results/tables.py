"""Tables as LaTeX and CSV, in which labels stay text."""

import csv
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from fedjax_bandits import validation
from fedjax_bandits.results.labels import swept_texts, warn_of_stray_keys
from fedjax_bandits.results.paper_table import relabelled, tabular
from fedjax_bandits.results.runs import COSTS, headline, how_chosen
from fedjax_bandits.results.statistics import summary
from fedjax_bandits.results.stopping import has_stops
from fedjax_bandits.storage.files import atomic_write
from fedjax_bandits.storage.names import RATIO

_FORMATS = {".tex": "latex", ".csv": "csv"}


def table(
    frame: pd.DataFrame | xr.Dataset,
    path: str | os.PathLike[str] | None = None,
    *,
    format: str | None = None,
    labels: Mapping[str, str] | None = None,
    bold: bool | Mapping[str, str] = True,
    math: bool = False,
) -> str:
    r"""Return a table as LaTeX or CSV, and write it if given a path.

    LaTeX is a `tabular` for the booktabs package, with headers in words and swept problems as
    columns. A column `x` and its `x_se` become one, rounded to two digits of the error. CSV keeps
    every digit, and puts an apostrophe before text that a spreadsheet would run as a formula.

    Args:
        frame: A DataFrame, such as some columns of `summary`, `compare` or `slope`. Or a result,
            such as that of `best` or `front`, which stands for its summary. LaTeX then shows only
            the regret, the cost, any tracked numbers, and any failures.
        path: A `.tex` or `.csv` file, which is replaced if it exists.
        format: `"latex"` or `"csv"`. By default the path's suffix decides, or else it is LaTeX.
        labels: Your own text for a column, an entry, a sweep or a swept problem, shown as typed.
        bold: Whether LaTeX marks the best algorithm's regret, reward and tracked numbers on each
            problem. Or the columns to mark, as in `{"regret": "lower", "hits": "higher"}`.
        math: Pass `$...$` in labels to LaTeX as mathematics, unchecked. By default it is text.

    >>> frame = pd.DataFrame({"regret": [41.27], "regret_se": [1.53]}, index=["top_5%"])
    >>> print(table(frame).splitlines()[4])
    top\_5\% & $41.3 \pm 1.5$ \\
    """
    if not isinstance(frame, pd.DataFrame | xr.Dataset):
        raise ValueError(
            "frame must be a result, or a DataFrame such as summary(result), got "
            f"{type(frame).__name__}"
        )
    labels = {} if labels is None else labels
    if not (isinstance(labels, Mapping) and all(isinstance(x, str) for x in labels.values())):
        raise ValueError(f"labels must map names to your own texts, got {labels!r:.80}")
    suffix = ".tex" if path is None else Path(path).suffix.lower()
    if suffix not in _FORMATS:
        raise ValueError(f"path must end in .tex or .csv, got {str(path)!r}")
    format = _FORMATS[suffix] if format is None else format
    validation.one_of("format", format, _FORMATS.values())
    if path is not None and format != _FORMATS[suffix]:
        raise ValueError(f"format={format!r} does not fit a path that ends in {suffix}")
    if isinstance(frame, xr.Dataset):
        frame = _for_a_paper(frame) if format == "latex" else summary(frame)
    # The errors of `("regret", "a")` would not be found, and a repeated name gives no one column.
    if format == "latex" and (frame.columns.nlevels > 1 or frame.columns.has_duplicates):
        raise ValueError("for LaTeX, rename the frame's columns so that each has its own one name")
    better = _better(frame, bold)
    validation.flag("math", math)
    warn_of_stray_keys(_names(frame), labels=labels)
    text = tabular(frame, labels, better, math) if format == "latex" else _csv(frame, labels)
    if path is not None:
        with atomic_write(path) as temporary:
            temporary.write_bytes(text.encode())
    return text


def _names(frame: pd.DataFrame) -> Iterator[Any]:
    """Yield what `labels` may name."""
    for level in range(frame.index.nlevels):
        for label in frame.index.unique(level):
            family = str(label).partition("(")[0]
            yield from (family, label, *swept_texts(str(label), family))
    yield from (*filter(None, frame.index.names), *frame)


def _for_a_paper(result: xr.Dataset) -> pd.DataFrame:
    """Return the columns of the summary by which this result was tuned or is judged."""
    frame = summary(result)
    tuning, front = how_chosen(result)
    used = [
        tuning.get("tuned_for"),
        front.get("metric"),
        *tuning.get("at_most", ()),
        front.get("cost"),
    ]
    costs = [] if set(used) & set(COSTS) else ["messages"]
    names = dict.fromkeys([headline(result), *frame.attrs["better"], *filter(None, used), *costs])
    columns = [f"{name}{part}" for name in names for part in ("", "_se", "_seeds")]
    if has_stops(result):
        is_cut = bool((frame["stopped"] < frame["seeds"]).any())
        columns += ["stopping_pulls_at_least", "stopped"] * is_cut + ["error_rate"]
    columns += ["failed"] * bool(frame["failed"].any()) + ["risky"]
    return frame[[name for name in dict.fromkeys(columns) if name in frame]]


def _better(frame: pd.DataFrame, bold: Any) -> Mapping[str, str]:
    """Return "lower" or "higher" for each column whose best is bold."""
    if isinstance(bold, Mapping):
        for name, better in bold.items():
            validation.one_of("each key of bold", name, list(map(str, frame)))
            validation.one_of(f"bold[{name!r}]", better, ("lower", "higher"))
        if "algorithm" not in frame.index.names:
            raise ValueError("bold compares algorithms, so the index needs a level 'algorithm'")
        return bold
    validation.flag("bold", bold)
    # On a log, the total reward mostly counts the rows that happened to be accepted.
    known = {
        "regret": "lower",
        "stopping_pulls": "lower",
        RATIO if "accepted" in frame else "reward": "higher",
        RATIO: "higher",
    }
    return known | frame.attrs.get("better", {}) if bold else {}


def _csv(frame: pd.DataFrame, labels: Mapping[str, str]) -> str:
    if labels:
        frame = frame.rename(index=lambda label: relabelled(label, labels), columns=labels)
    if frame.index.names != [None] or not isinstance(frame.index, pd.RangeIndex):
        frame = frame.reset_index(names=[name or "" for name in frame.index.names])

    def defuse(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell

    safe = frame.map(defuse).rename(columns=defuse)
    return safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")

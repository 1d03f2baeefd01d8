"""`summary.csv`, in which all the experiments of a folder have their rows."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

import fedjax_bandits as fb

SUMMARY = "summary.csv"
_INDEX = ["result", "algorithm"]


def summarise(results: Mapping[str, xr.Dataset]) -> pd.DataFrame:
    return pd.concat(
        {name: flattened(fb.summary(result)) for name, result in results.items()}, names=_INDEX
    )


def flattened(rows: pd.DataFrame) -> pd.DataFrame:
    """Append any swept problem to the algorithm's label, so that all results have one index."""
    if rows.index.nlevels == 1:
        return rows
    return rows.set_axis(
        [f"{label} with {' and '.join(place)}" for *place, label in rows.index]
    ).rename_axis("algorithm")


def read_summary(path: Path) -> pd.DataFrame | None:
    """Return the rows, or `None` if the file is absent or is not a summary."""
    if not (path.is_file() and path.read_bytes().startswith(b'"result","algorithm","regret",')):
        return None
    try:
        # Read text first, since the parser of older pandas may change a number's last digit.
        rows = read_table(path, str).set_index(_INDEX)
        rows = rows.astype({name: float for name in rows if name != "chosen"})
        return rows.astype({"seeds": int, "failed": int})
    except (ValueError, KeyError):
        return None


def rows_of(rows: pd.DataFrame, results: Iterable[str]) -> Any:
    """Mark the rows of these results. `fb.table` may have put an apostrophe before a name."""
    names = [spelling for name in results for spelling in (name, f"'{name}")]
    return rows.index.get_level_values("result").isin(names)


def read_table(path: Path, dtype: Any = None) -> pd.DataFrame:
    """Read a table back, with labels such as "NA" and "007" as text."""
    dtype = dtype or dict.fromkeys((*_INDEX, "env", "arrivals"), str)
    return pd.read_csv(path, dtype=dtype, keep_default_na=False, na_values=[""])

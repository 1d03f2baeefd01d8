"""Cells of text in DuckDB, which parses their numbers in bulk, into columns."""

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fedjax_bandits.data import columns
from fedjax_bandits.data.columns import Column

_FIRST_ROWS = 200  # stay as written, since the header is among them


def connect() -> Any:
    import duckdb

    offline: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config=offline)


@contextlib.contextmanager
def copy_of(content: bytes) -> Iterator[str]:
    """Give DuckDB a copy to read. It would expand * and [] in the user's path, or fetch it."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "table")
        copy.write_bytes(content)
        yield str(copy)


def read_columns(database: Any, relation: Any, decimal: str) -> list[Column]:
    """Return the columns of a relation, whatever their types, as if they had been text."""
    names = [f"c{position}" for position in range(len(relation.columns))]
    as_text = (f"coalesce(#{i + 1}::VARCHAR, '') AS {name}" for i, name in enumerate(names))
    relation.project(", ".join(as_text)).create("cells")
    first = database.sql(f"FROM cells LIMIT {_FIRST_ROWS + 1}").fetchnumpy()
    if len(first[names[0]]) <= _FIRST_ROWS:
        found = [columns.of_cells(first[name]) for name in names]
    else:
        found = [_long_column(database, name, first[name], decimal) for name in names]
    return [dataclasses.replace(column, decimal=decimal) for column in found]


def line_breaks(database: Any) -> np.ndarray:
    """Count the line breaks inside each row that `read_columns` read."""
    query = "SELECT len(split(concat(*COLUMNS(*)), chr(10))) - 1 AS breaks FROM cells"
    return database.sql(query).fetchnumpy()["breaks"]


def _long_column(database: Any, name: str, first: np.ndarray, decimal: str) -> Column:
    def select(expression: str, condition: str = "true") -> np.ndarray:
        query = f"SELECT {expression} AS value FROM cells WHERE {condition}"
        return database.sql(query).fetchnumpy()["value"]

    written = functools.cache(lambda: columns.of_cells(select(name)))
    if np.mean([bool(columns.NUMBER[decimal].fullmatch(cell.strip())) for cell in first]) < 0.5:
        return written()
    # DuckDB also takes 1_000, inf and nan for numbers. Those are left for `Column` to judge.
    text = name if decimal == "." else f"translate({name}, ',.', '._')"
    number = f"coalesce(TRY_CAST({text} AS DOUBLE), 'nan')"
    number = f"if(contains({text}, '_') OR contains({text}, '+-'), 'nan', {number})"
    parsed = select(number)
    unparsed = ~np.isfinite(parsed)
    later = len(first) + np.flatnonzero(unparsed[len(first) :])
    odd = select(name, f"rowid >= {len(first)} AND NOT isfinite({number})") if len(later) else later
    shown = columns.of_cells(np.array([*first, columns.STAND_IN, *odd], object))
    codes = np.full(len(parsed), shown.codes[len(first)])
    codes[: len(first)], codes[later] = shown.codes[: len(first)], shown.codes[len(first) + 1 :]
    return Column(shown.texts, codes, np.where(unparsed, np.nan, parsed), written)

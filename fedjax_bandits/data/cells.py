"""Cells of text in DuckDB, which parses their numbers in bulk, into columns."""

import dataclasses
import functools
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fedjax_bandits.data import columns
from fedjax_bandits.data.columns import Column

_FIRST_ROWS = 200  # stay as written, since the header is among them
_LINES_AT_ONCE = 4096  # few enough to stay in the cache
_LOOSE = ("_", "+-")  # DuckDB takes 1_000 and +-1 for numbers


class Source:
    """A table in DuckDB. A column may be read again for as long as this lives."""

    relation: Any
    _loose: tuple[str, ...] = _LOOSE  # those that a cell may hold

    def __init__(self) -> None:
        import duckdb

        offline: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        self.database: Any = duckdb.connect(config=offline)

    def copy_of(self, content: bytes) -> str:
        """Give DuckDB a copy to read. It would expand * and [] in the user's path, or fetch it."""
        copy = Path(tempfile.mkdtemp(), "table")
        weakref.finalize(self, shutil.rmtree, copy.parent, ignore_errors=True)
        copy.write_bytes(content)
        return str(copy)

    def copy_of_lines(self, lines: list[str]) -> str:
        """As `copy_of`. It notes what no cell holds, since searching each cell is slow."""
        copy, found = self.copy_of(b""), set()
        with open(copy, "w", encoding="utf-8", newline="") as file:
            for first in range(0, len(lines), _LINES_AT_ONCE):
                file.write(chunk := "\n".join(lines[first : first + _LINES_AT_ONCE]) + "\n")
                found |= {mark for mark in _LOOSE if mark[0] in chunk}
        self._loose = tuple(sorted(found))
        return copy

    def columns(self, relation: Any, decimal: str) -> list[Column]:
        """Return the columns of a relation, whatever their types, as if they had been text."""
        self.relation = relation
        texts = [f"coalesce(#{i + 1}::VARCHAR, '')" for i in range(len(relation.columns))]
        first = _select(relation.limit(_FIRST_ROWS + 1), texts)
        if len(first[0]) <= _FIRST_ROWS:
            found = [columns.of_cells(cells) for cells in first]
        else:
            found = self._long_columns(dict(zip(texts, first, strict=True)), decimal)
        return [dataclasses.replace(column, decimal=decimal) for column in found]

    def line_breaks(self) -> np.ndarray:
        """Count the line breaks inside each row."""
        return _select(self.relation, ["len(split(concat(*COLUMNS(*)), chr(10))) - 1"])[0]

    def _long_columns(self, first: dict[str, np.ndarray], decimal: str) -> list[Column]:
        """One pass parses the columns that start with numbers, and fetches the others' texts."""
        is_number = columns.NUMBER[decimal].fullmatch
        wanted = {
            text: _as_number(text, decimal, self._loose)
            if np.mean([bool(is_number(cell.strip())) for cell in cells]) >= 0.5
            else text
            for text, cells in first.items()
        }
        found = dict(zip(wanted, _select(self.relation, [*wanted.values()]), strict=True))
        odd = self._unparsed({text: wanted[text] for text in found if _has_odd_cells(found[text])})
        return [
            columns.of_cells(values)
            if wanted[text] == text
            else _parsed_column(values, first[text], odd.get(text), self._reader(text))
            for text, values in found.items()
        ]

    def _unparsed(self, numbers: dict[str, str]) -> dict[str, np.ndarray]:
        """Return the cells that are no plain numbers, for those few columns that have any."""
        odd = [f"if(isfinite({number}), NULL, {text})" for text, number in numbers.items()]
        found = _select(self.relation, odd) if odd else []
        return dict(zip(numbers, map(np.ma.compressed, found), strict=True))

    def _reader(self, text: str) -> Callable[[], Column]:
        return functools.cache(lambda: columns.of_cells(_select(self.relation, [text])[0]))


def of_frame(frame: Any, decimal: str) -> list[Column]:
    source = Source()
    return source.columns(source.database.from_df(frame), decimal)


def _select(relation: Any, expressions: list[str]) -> list[np.ndarray]:
    named = ", ".join(f"{expression} AS c{i}" for i, expression in enumerate(expressions))
    return list(relation.project(named).fetchnumpy().values())


def _as_number(text: str, decimal: str, loose: tuple[str, ...]) -> str:
    """Give NULL for an empty cell, and no finite number for one that `Column` must judge."""
    if decimal != ".":
        text, loose = f"translate({text}, ',.', '._')", _LOOSE
    number = f"coalesce(TRY_CAST({text} AS DOUBLE), if({text} = '', NULL, 'nan'::DOUBLE))"
    is_loose = " OR ".join(f"contains({text}, '{mark}')" for mark in loose)
    return f"if({is_loose}, 'nan', {number})" if loose else number


def _has_odd_cells(values: np.ndarray) -> bool:
    """Empty cells do not count: their text is known without a second pass."""
    later = values[_FIRST_ROWS + 1 :]
    return values.dtype == float and not np.isfinite(np.ma.filled(later, 0)).all()


def _parsed_column(
    parsed: np.ndarray, first: np.ndarray, odd: Any, written: Callable[[], Column]
) -> Column:
    parsed = np.ma.filled(parsed, np.nan)
    unparsed = np.flatnonzero(~np.isfinite(parsed))
    later = unparsed[unparsed >= len(first)]
    odd = [""] * len(unparsed) if odd is None else odd
    shown = np.array([*first, columns.STAND_IN, *odd[len(unparsed) - len(later) :]], object)
    column = columns.of_cells(shown)
    codes = np.full(len(parsed), column.codes[len(first)])
    codes[: len(first)], codes[later] = column.codes[: len(first)], column.codes[len(first) + 1 :]
    parsed[unparsed] = np.nan
    return Column(column.texts, codes, parsed, written)

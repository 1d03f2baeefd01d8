"""Reading a delimited text file into columns, with every line accounted for."""

import dataclasses
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from fedjax_bandits import validation
from fedjax_bandits.data import columns
from fedjax_bandits.data.columns import Column

MAX_BYTES = 128_000_000

_SEPARATORS = ",;\t|"
_MOVIELENS_ROW = re.compile(r"[^,;\t|]+::[^,;\t|]+::")
# Cells arrive as text and the header as a row, so that DuckDB guesses only the separator and
# where the table starts. Both guesses are checked afterwards.
_TEXT_ONLY = {
    "all_varchar": True,
    "header": False,
    "comment": "",
    "quotechar": '"',
    "escapechar": '"',
    "hive_partitioning": False,
}


@dataclasses.dataclass(frozen=True)
class Table:
    """The columns of a file, and what was found around them."""

    file: str
    names: list[str] | None  # None: no header
    columns: list[Column]
    lines: np.ndarray  # each row's line in the file
    title_lines: int

    def find(self, argument: str, wanted: Any) -> int:
        return columns.find(argument, wanted, self.names or [""] * len(self.columns))

    def find_all(self, argument: str, wanted: Any) -> set[int]:
        listed = wanted if isinstance(wanted, list | tuple) else [wanted]
        return {self.find(argument, one) for one in listed}

    def handle(self, position: int) -> str:
        """Return how the user would name this column in an argument."""
        return repr(self.names[position] or position if self.names else position)

    def with_text(self, as_text: Any) -> list[Column]:
        """Return the columns, of which those listed are taken as written."""
        listed = self.find_all("as_text", as_text)
        return [dataclasses.replace(c, as_text=i in listed) for i, c in enumerate(self.columns)]

    def __str__(self) -> str:
        layout = "a header" if self.names else "no header"
        if self.title_lines:
            layout += f", skipped {self.title_lines} line(s) above the table"
        return f"{self.file}: {len(self.lines):,} rows, {len(self.columns)} columns, {layout}"


def read(
    path: str | os.PathLike[str],
    *,
    wanted: Sequence[Any],
    label: Any = None,
    header: bool | None,
    separator: str | None,
    decimal: str,
    encoding: str,
) -> Table:
    """Read a table. A name among the `wanted` columns implies a header."""
    validation.one_of("decimal", decimal, (".", ","))
    if header is not None:
        validation.flag("header", header)
    if separator is not None and not (
        isinstance(separator, str) and re.fullmatch(r'[^"\r\n]{1,4}', separator)
    ):
        raise ValueError(f"separator must be 1 to 4 characters, such as ';', got {separator!r}")
    names = [name for name in wanted if isinstance(name, str)]
    if names and header is False:
        raise ValueError(f"{names[0]!r} cannot name a column with header=False; give a position")

    text = _Text.load(path, encoding)
    grid = _split(text, separator, decimal)
    start = grid.after_title()
    if start and not (header is not False and grid.is_header(start, label, names)):
        start = 0  # not a title after all, but a row with a missing value
    evidence = grid.is_header(start, label, names)
    title_lines = int(np.searchsorted(text.numbers, grid.lines[start]))
    if title_lines and (header is False or evidence is False):
        raise ValueError(
            f"line {text.numbers[0]} of {text.file} does not have the {len(grid.columns)} cells "
            f"of the rows from line {grid.lines[0]} on, and no header follows it; correct or "
            f"remove it: {text.lines[0]!r:.80}"
        )
    if header is None and evidence is False and names:
        raise ValueError(
            f"{text.file} seems to have no header, so {names[0]!r} names no column; give a "
            f"position, or pass header=True. Columns found: {grid.row(start)!r:.300}"
        )
    if header is None and evidence is None and not names:
        raise ValueError(
            f"line {grid.lines[start]} of {text.file} could be a header or a row of data; pass "
            f"header=True or header=False. It holds {grid.row(start)!r:.200}"
        )
    return grid.table(start, evidence is not False if header is None else header, title_lines)


@dataclasses.dataclass(frozen=True)
class _Text:
    """The lines of a file that hold more than separators, and their numbers."""

    file: str
    lines: list[str]
    numbers: np.ndarray

    @classmethod
    def load(cls, path: Any, encoding: str) -> "_Text":
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"path must be the path of a file, got {path!r:.60}")
        file = Path(path).expanduser()
        try:
            if not file.is_file():
                raise ValueError(f"path {os.fspath(path)!r} is not a file on this machine")
            if (size := file.stat().st_size) > MAX_BYTES:
                raise ValueError(
                    f"{file.name} has {size:,} bytes, and the limit is {MAX_BYTES:,}; use a "
                    "sample of its rows"
                )
            lines = file.read_text(encoding).removeprefix("\ufeff").split("\n")
        except UnicodeError:
            raise ValueError(
                f"{file.name} is not {encoding} text; save it as UTF-8 CSV, or name its "
                "encoding, as in encoding='cp1252' or 'utf-16'"
            ) from None
        except (LookupError, TypeError):
            raise ValueError(f"encoding must be a name such as 'utf-8', got {encoding!r}") from None
        except OSError as error:
            raise ValueError(f"cannot read {file}: {error.strerror}") from None
        filled = [i for i, line in enumerate(lines) if line.strip(_SEPARATORS + " \xa0")]
        if not filled:
            raise ValueError(f"{file.name} is empty")
        return cls(file.name, [lines[i] for i in filled], np.array(filled) + 1)


@dataclasses.dataclass(frozen=True)
class _Grid:
    """The cells of a file, before its header is told apart."""

    file: str
    columns: list[Column]
    lines: np.ndarray

    def row(self, index: int) -> list[str]:
        return [column.texts[column.codes[index]] for column in self.columns]

    def select(self, rows: slice | np.ndarray) -> list[Column]:
        import pandas as pd

        found = [pd.factorize(column.codes[rows]) for column in self.columns]
        return [
            dataclasses.replace(c, texts=[c.texts[i] for i in used], codes=codes.astype(np.int32))
            for c, (codes, used) in zip(self.columns, found, strict=True)
        ]

    def copies_of(self, index: int) -> np.ndarray:
        return np.all([column.codes == column.codes[index] for column in self.columns], axis=0)

    def after_title(self) -> int:
        """Return the first row that fills the last column, since spreadsheets pad a title."""
        last = self.columns[-1]
        return int(np.argmax(np.array([bool(text) for text in last.texts])[last.codes]))

    def is_header(self, index: int, label: Any, names: list[str]) -> bool | None:
        """Judge a row by whether its cells fit the columns below it. None: some do, some not."""
        cells, wanted = self.row(index), {columns.fold(name) for name in names}
        others = ~self.copies_of(index)  # a header repeated by joining files is no evidence
        others[:index] = False
        if not others.any():
            return not any(map(columns.is_quantity, cells))
        fits, stands_out = False, cells == [str(i) for i in range(len(cells))]
        for position, (cell, column) in enumerate(zip(cells, self.select(others), strict=True)):
            if not cell:
                continue
            numeric = column.is_numeric()
            is_label = label in (position, position - len(cells)) or columns.fold(cell) in wanted
            texts = map(str.casefold, column.texts)
            if (numeric and columns.is_quantity(cell)) or cell.casefold() in texts:
                fits = True
            elif numeric or is_label:
                stands_out = True
        return None if fits and stands_out else not fits

    def table(self, start: int, has_header: bool, title_lines: int) -> Table:
        names = self.row(start) if has_header else None
        lines = self.lines[start + has_header :]
        if not len(lines):
            raise ValueError(f"{self.file} has a header, but no rows of data")
        if has_header and (repeats := self.copies_of(start)[start + 1 :]).any():
            raise ValueError(
                f"line {lines[repeats.argmax()]} of {self.file} repeats the header in line "
                f"{self.lines[start]}; remove it, or pass header=False if both are data"
            )
        table = Table(
            self.file, names, self.select(slice(start + has_header, None)), lines, title_lines
        )
        for position, column in enumerate(table.columns):
            handle = table.handle(position)
            table.columns[position] = dataclasses.replace(
                column,
                title=f"column {handle} of {self.file}",
                place=lambda row: f"line {lines[row]}",
                keep_as_text=f"pass as_text=[{handle}] to take the cells as written",
            )
        return table


def _split(text: _Text, separator: str | None, decimal: str) -> _Grid:
    """Cut the lines into cells."""
    import duckdb

    last = text.lines[-1]
    if separator is None and _MOVIELENS_ROW.match(last):
        separator = "::"
    columns.check_size(len(text.lines), max(map(last.count, [separator or ",", *_SEPARATORS])))
    # DuckDB would expand * and [] in the user's path, or fetch it, so it reads a copy.
    offline: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=offline) as database:
        copy = Path(folder, "table.csv")
        copy.write_text("\n".join(text.lines) + "\n", "utf-8")
        options: Any = _TEXT_ONLY | {"sep": separator}
        try:
            cells = database.read_csv(str(copy), **options).fetchnumpy()
        except duckdb.Error:
            _refuse_uneven(text, separator)
    if len(cells) < 2:
        _refuse_uneven(text, separator)

    texts = [np.ma.filled(column, "") for column in cells.values()]
    found = [Column("", *columns.distinct_texts(c), str, "", decimal=decimal) for c in texts]
    while len(found) > 2 and found[-1].texts == [""]:
        found.pop()
    if separator is None:
        _check_separator(text.file, found)
    return _Grid(text.file, found, _line_numbers(text, texts))


def _line_numbers(text: _Text, texts: list[np.ndarray]) -> np.ndarray:
    """Number the rows from the end, since DuckDB may skip lines at the start."""
    if len(texts[0]) == len(text.lines):
        return text.numbers
    spans = np.array([1 + "".join(row).count("\n") for row in zip(*texts, strict=True)])
    return text.numbers[len(text.numbers) - spans[::-1].cumsum()[::-1]]


def _check_separator(file: str, found: list[Column]) -> None:
    """Catch `1,5;2,5` cut at its commas."""
    for column in found:
        for other in ";\t|":
            if all(other in cell for cell in column.texts):
                raise ValueError(
                    f"{file} can be cut into columns in two ways, since every row has a cell "
                    f"like {column.texts[0]!r:.40}; name the separator, as in separator={other!r}"
                )


def _refuse_uneven(text: _Text, separator: str | None) -> NoReturn:
    """Name the line that keeps the file from being a table."""
    sample = text.lines[:100]
    separator = separator or max(_SEPARATORS, key=lambda s: sum(s in line for line in sample))
    unquoted = (re.sub(r'"[^"]*"', "", line) for line in text.lines)
    widths = np.array([0 if '"' in line else line.count(separator) + 1 for line in unquoted])
    usual = np.bincount(widths).argmax()
    odd = np.flatnonzero(widths != usual)
    odd = odd[odd > np.argmax(widths == usual)] if odd.size > 1 else odd  # past any title
    if usual < 2 or not odd.size:
        raise ValueError(
            f"{text.file} is not a table of two or more columns; check its quotes, or name its "
            f"separator, as in separator=' '. It starts {text.lines[0]!r:.80}"
        )
    row = odd[0]
    fault = f"{widths[row]} cell(s), where others have {usual}" if widths[row] else "an open quote"
    raise ValueError(
        f"line {text.numbers[row]} of {text.file} has {fault}: {text.lines[row]!r:.80}"
    )

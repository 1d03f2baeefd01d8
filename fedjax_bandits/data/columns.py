"""Columns of a table as numbers or categories. What could be misread is refused."""

import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import numpy as np

MAX_CATEGORIES = 256
MAX_FEATURES = 4096
MAX_CELLS = 50_000_000

_NUMBER = {mark: re.compile(rf"[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?") for mark in ".,"}
# What people mean as a quantity, though it is no plain number: 1,5  $12  40%  5 kg  2024-01-31.
_QUANTITY = re.compile(
    r"[-+\u2212('$€£¥\s]*[.,]?\d[\d.,'\s]*(e[-+]?\d+)?\s*([-%$€£¥)]|(?!st|nd|rd|th)[^\W\d]{1,4})?"
    r"|\d{1,4}([-/.]\d{1,4}){2}.*|\d\d?:\d\d.*",
    re.IGNORECASE,
)
_HIDDEN = re.compile(r"[\x00-\x1f\x7f\u200b\ufeff]")
_GAPS = {"", "?", "na", "n/a", "#n/a", "nan", "null"}


@dataclasses.dataclass(frozen=True)
class Column:
    """Cells of text, stored as distinct values so that each is examined once."""

    title: str  # how messages name the column
    texts: list[str]  # in order of first appearance
    codes: np.ndarray  # each row's position in `texts`
    place: Callable[[int], str]  # how messages name a row
    keep_as_text: str  # how the user can say that the cells are meant as written
    as_text: bool = False
    decimal: str = "."

    def is_numeric(self) -> bool:
        """Whether the column is meant as numbers, even if some cells are spoilt."""
        if self.as_text:
            return False
        # A sample will do: `numbers` checks every cell, and so many categories are refused.
        quantity = np.array([is_quantity(text) for text in self.texts[: 4 * MAX_CATEGORIES]])
        by_rows = np.average(quantity, weights=np.bincount(self.codes)[: len(quantity)])
        return bool(quantity.mean() >= 0.5 or by_rows >= 0.5)

    def numbers(self) -> np.ndarray:
        """Return every row's number."""
        for text in itertools.filterfalse(_NUMBER[self.decimal].fullmatch, self.texts):
            self._refuse_word(text)
        values = np.array([float(text.replace(",", ".")) for text in self.texts])
        if not np.isfinite(values).all():
            self._refuse(self.texts[np.isfinite(values).argmin()], "which is too large")
        return values[self.codes]

    def categories(self) -> tuple[list[str], np.ndarray]:
        """Return the sorted distinct texts, and each row's position among them."""
        spellings: dict[str, str] = {}
        for text in self.texts:
            if not text:
                self._refuse_missing(text)
            if self.as_text:
                continue
            if _HIDDEN.search(text):
                self._refuse(
                    text,
                    "with a line break or a hidden character; look for an open quote, "
                    f"or {self.keep_as_text}",
                )
            if (first := spellings.setdefault(fold(text), text)) != text:
                self._refuse_twin(text, first)
        return in_order(self.texts, self.codes)

    def labels(self) -> np.ndarray:
        """Return every row's class: a number in a column of numbers, else its text."""
        if not self.is_numeric():
            return self._names()
        values = self.numbers()
        whole = (values == values.round()).all() and abs(values).max() < 2**53
        return values.astype(np.int64) if whole else values

    def identifiers(self) -> np.ndarray:
        """Return every row's id. Digits are read exactly, however many there are."""
        integers = [re.fullmatch(r"([-+]?\d+)([.,]00?)?", text) for text in self.texts]
        if self.as_text or not (all(integers) or self.is_numeric()):
            return self._names()
        if gaps := self.gap_markers():
            self._refuse_missing(gaps[0])
        if None in integers:
            self._refuse(
                self.texts[integers.index(None)],
                f"among ids that are whole numbers; correct it, or {self.keep_as_text}",
            )
        return np.array([int(match[1]) for match in integers if match], object)[self.codes]

    def gap_markers(self) -> list[str]:
        """Return the texts that often stand for a missing value."""
        return [text for text in self.texts if text.casefold() in _GAPS]

    def _names(self) -> np.ndarray:
        if not self.as_text and (gaps := self.gap_markers()):
            self._refuse_missing(gaps[0])
        names, codes = self.categories()
        return np.array(names, object)[codes]

    def _refuse_word(self, text: str) -> NoReturn:
        if text.casefold() in _GAPS:
            self._refuse_missing(text)
        other = "," if self.decimal == "." else "."
        if _NUMBER[other].fullmatch(text):
            mark = "comma" if other == "," else "point"
            self._refuse(
                text, f"which is not a number; for a decimal {mark}, read with decimal={other!r}"
            )
        cure = f", or {self.keep_as_text}" if self.keep_as_text else ""
        self._refuse(text, f"which is not a number; correct it{cure}")

    def _refuse_twin(self, text: str, first: str) -> NoReturn:
        self._refuse(
            text,
            f"but {first!r:.60} in {self._first_place(first)}; they differ only in letter case "
            f"or spacing, so spell them alike, or {self.keep_as_text}",
        )

    def _refuse_missing(self, text: str) -> NoReturn:
        shown = f" ({text!r})" if text else ""
        cure = f", or {self.keep_as_text}" if text and self.keep_as_text else ""
        raise ValueError(
            f"{self.title} has a missing value{shown} in {self._first_place(text)}; "
            f"fill it in or remove the row{cure}"
        )

    def _refuse(self, text: str, why: str) -> NoReturn:
        raise ValueError(f"{self.title} holds {text!r:.60} in {self._first_place(text)}, {why}")

    def _first_place(self, text: str) -> str:
        return self.place(int(np.argmax(self.codes == self.texts.index(text))))


def is_quantity(text: str) -> bool:
    return _QUANTITY.fullmatch(text) is not None


def fold(text: str) -> str:
    """Return what is left of `text` without letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def distinct_texts(cells: Any) -> tuple[list[str], np.ndarray]:
    """Return the cells' distinct texts, trimmed, and each cell's position among them."""
    import pandas as pd

    codes, values = pd.factorize(cells, use_na_sentinel=False)
    gaps = pd.isna(values)
    trimmed = ["" if gap else str(value).strip() for value, gap in zip(values, gaps, strict=True)]
    merged, texts = pd.factorize(np.array(trimmed, object))
    return texts.tolist(), merged.astype(np.int32)[codes]


def in_order(values: Sequence[Any], codes: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Sort distinct values, as text if they do not compare, and renumber the codes to match."""
    try:
        order = sorted(range(len(values)), key=lambda i: values[i])
    except TypeError:
        order = sorted(range(len(values)), key=lambda i: str(values[i]))
    return [values[i] for i in order], np.argsort(order).astype(np.int32)[codes]


def encode(name: str, values: Any) -> tuple[list[Hashable], np.ndarray]:
    """Return the sorted distinct values of any type, and each row's position among them."""
    import pandas as pd

    values = np.asarray(values) if hasattr(values, "__array__") else values
    if not isinstance(values, np.ndarray | list | tuple | range) or getattr(values, "ndim", 1) != 1:
        got = f"shape {list(values.shape)}" if hasattr(values, "shape") else f"{values!r:.60}"
        raise ValueError(f"{name} must hold one value for each row, got {got}")
    try:
        codes, found = pd.factorize(pd.Series(values))
    except TypeError as error:
        raise ValueError(f"{name} must hold one value for each row: {error}") from None
    if (codes < 0).any():
        raise ValueError(f"{name} has a missing value in row {codes.argmin()}")
    distinct = found.tolist()
    if found.dtype == object and len(set(map(str, distinct))) < len(distinct):
        raise ValueError(f"{name} holds one value under two types, such as 1 and '1'")
    return in_order(distinct, codes)


def find(argument: str, wanted: Any, names: Sequence[str]) -> int:
    """Return the position of the column that `wanted` names, in any letter case, or counts."""
    shown = ", ".join(f"{name!r:.40}" for name in names[:40]) + (", ..." if names[40:] else "")
    if isinstance(wanted, bool) or not isinstance(wanted, str | int | np.integer):
        raise ValueError(f"{argument} must be a column's name or position, got {wanted!r:.60}")
    if not isinstance(wanted, str):
        if not -len(names) <= wanted < len(names):
            raise ValueError(
                f"{argument}={wanted} is out of range: positions count from 0, "
                f"and there are {len(names)} columns"
            )
        return int(wanted) % len(names)
    matches = [i for i, name in enumerate(names) if name == wanted]
    matches = matches or [i for i, name in enumerate(names) if fold(name) == fold(wanted)]
    if len(matches) != 1:
        problem = f"names {len(matches)} columns" if matches else "is not a column"
        raise ValueError(f"{argument}={wanted!r} {problem}; the columns found are {shown}")
    return matches[0]


def feature_matrix(columns: Sequence[Column | np.ndarray]) -> np.ndarray:
    """Stack the columns, with one indicator for each category of a text column."""
    if not columns:
        raise ValueError("the table has no column left for the features")
    rows = len(columns[0].codes if isinstance(columns[0], Column) else columns[0])
    check_size(rows, sum(map(_width, columns)))
    return np.column_stack([_features(column) for column in columns])


def _width(column: Column | np.ndarray) -> int:
    if isinstance(column, np.ndarray) or column.is_numeric():
        return 1
    if len(column.texts) > MAX_CATEGORIES:
        raise ValueError(
            f"{column.title} has {len(column.texts):,} categories, and the limit is "
            f"{MAX_CATEGORIES}; drop the column, or group its rare values"
        )
    return len(column.texts)


def _features(column: Column | np.ndarray) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return column
    if column.is_numeric():
        return column.numbers()
    names, codes = column.categories()
    return np.eye(len(names))[codes]


def check_size(rows: int, features: int) -> None:
    if features > MAX_FEATURES or rows * features > MAX_CELLS:
        raise ValueError(
            f"the table gives {rows:,} rows of {features:,} features, and the limits are "
            f"{MAX_FEATURES:,} features and {MAX_CELLS:,} values; use fewer rows or columns"
        )


def of_frame(frame: Any) -> list[Column | np.ndarray]:
    """Return a DataFrame's columns: numbers as they are, and the rest as text."""
    check_size(*frame.shape)
    return [of_series(f"column {name!r}", series) for name, series in frame.items()]


def of_series(title: str, series: Any) -> Column | np.ndarray:
    def place(row: int) -> str:
        return f"row {series.index.tolist()[row]!r}"

    if series.dtype.kind in "biuf":
        values = series.to_numpy(np.float64, na_value=np.nan)
        if not np.isfinite(values).all():
            row = int(np.isfinite(values).argmin())
            raise ValueError(f"{title} has a missing or infinite value in {place(row)}")
        return values
    texts, codes = distinct_texts(series)
    cure = "give the column the dtype 'category' to take its cells as written"
    return Column(title, texts, codes, place, cure, as_text=series.dtype == "category")

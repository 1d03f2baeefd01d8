"""The formats of tables, and a reader for each that is not plain cut text."""

import dataclasses
import io
import re
import zipfile
from typing import Any

import numpy as np

from fedjax_bandits import validation
from fedjax_bandits.data import cells, columns, delimited, files
from fedjax_bandits.data.columns import Column
from fedjax_bandits.data.files import File, Text
from fedjax_bandits.data.grids import Grid

FORMATS = ("delimited", "whitespace", "parquet", "arff", "libsvm", "xlsx")

_BY_SUFFIX = {".parquet": "parquet", ".pq": "parquet", ".arff": "arff"}
_BY_SUFFIX |= dict.fromkeys((".libsvm", ".svm", ".svmlight"), "libsvm")
_BY_SUFFIX |= dict.fromkeys((".xlsx", ".xlsm"), "xlsx")
_TEXT_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".dat", ".data", ".test")
_LISTED = f"The formats are {', '.join(FORMATS)}, and gzip of them; the suffix or format= chooses"
_NESTED = ("list", "array", "struct", "map", "union", "blob")
_ARFF_FAULTS = {
    "BadDataFormat": "does not have one value for each attribute",
    "BadNominalValue": "holds a value that its attribute does not list",
    "BadNumericalValue": "holds a word among numbers",
    "BadAttributeType": "declares a type other than numeric, string, date or {a, b}",
    "BadAttributeName": "repeats the name of an attribute",
}


def read_grid(
    file: File, format: str | None, separator: str | None, decimal: str, encoding: str
) -> Grid:
    chosen = "delimited" if format == "csv" else format
    if chosen is None:
        chosen = _BY_SUFFIX.get(file.suffix, "delimited")
    validation.one_of("format", chosen, FORMATS)
    if separator is not None and chosen != "delimited":
        raise ValueError(f"{file.name} is read as {chosen}, which has no separator; leave it out")
    if chosen == "parquet":
        return _read_parquet(file, decimal)
    if chosen == "xlsx":
        return _read_xlsx(file, decimal)
    try:
        text = file.text(encoding, delimited.SEPARATORS + " \xa0")
    except files.NotTextError as error:
        if file.suffix in _TEXT_SUFFIXES or chosen != "delimited":
            raise ValueError(f"{error}. {_LISTED}") from None
        raise ValueError(
            f"{file.name} is in no format that can be read. {_LISTED}. If it is text, name its "
            "encoding, as in encoding='cp1252'"
        ) from None
    if chosen == "arff":
        return _read_arff(text)
    if chosen == "libsvm":
        return _read_libsvm(text)
    if format != "delimited":
        delimited.refuse_libsvm(text)
        if any(line.lstrip().lower().startswith("@attribute") for line in text.lines[:500]):
            raise ValueError(f"{file.name} declares attributes; pass format='arff'")
    if chosen == "whitespace":
        return delimited.read_whitespace(text, decimal)
    return delimited.read_delimited(text, separator, decimal)


def _unreadable(name: str, format: str, error: Any) -> ValueError:
    return ValueError(
        f"{name} is not a whole {format} file ({str(error).splitlines()[0]:.120}); save it again, "
        "or pass another format="
    )


def _read_parquet(file: File, decimal: str) -> Grid:
    import duckdb

    source = cells.Source()
    copy = source.copy_of(file.content)
    try:
        sizes = "SELECT sum(total_uncompressed_size) FROM parquet_metadata(?)"
        unpacked = source.database.execute(sizes, [copy]).fetchall()[0][0]
        files.check_bytes(file.name, unpacked or 0, "unpacks to")
        relation = source.database.read_parquet(copy)
        rows, names = relation.count("*").fetchall()[0][0], relation.columns
        kinds = relation.types
        columns.check_size(rows, len(names) - 1)
        # A dictionary packs repeated texts, and the sizes above do not count that.
        texts = [f"strlen(#{i + 1})" for i, t in enumerate(kinds) if t.id == "varchar"]
        spelt = relation.aggregate(" + ".join(["0", *(f"fsum({t})" for t in texts)]))
        files.check_bytes(file.name, int(spelt.fetchall()[0][0] or 0) if texts else 0, "unpacks to")
        found = source.columns(relation, ".")
    except duckdb.Error as error:
        raise _unreadable(file.name, "Parquet", str(error).replace(copy, file.name)) from None
    for position, kind in enumerate(kinds):
        if kind.id in _NESTED:
            found[position] = dataclasses.replace(found[position], fault=f"holds values of {kind}")
        elif kind.id == "varchar" and decimal != ".":
            found[position] = dataclasses.replace(found[position].in_full, decimal=decimal)
    return Grid(file.name, found, np.arange(rows) + 1, "row", names)


def _read_xlsx(file: File, decimal: str) -> Grid:
    import pandas as pd
    import python_calamine

    try:
        with zipfile.ZipFile(io.BytesIO(file.content)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        files.check_bytes(file.name, unpacked, "unpacks to")
        sheet = pd.read_excel(
            io.BytesIO(file.content), engine="calamine", header=None, dtype=object, na_filter=False
        )
    except (zipfile.BadZipFile, python_calamine.CalamineError) as error:
        raise _unreadable(file.name, "xlsx", error) from None
    # A cell that holds a number has no decimal mark of its own.
    sheet = sheet.map(
        lambda c: str(c).replace(".", decimal) if type(c) is float else str(c).strip()
    )
    sheet = sheet.loc[(sheet != "").any(axis=1), (sheet != "").any().cummax()]
    if sheet.shape[1] < 2:
        raise ValueError(f"the first sheet of {file.name} holds no table of two or more columns")
    columns.check_size(len(sheet), sheet.shape[1] - 1)
    found = cells.of_frame(sheet.astype(object), decimal)
    return Grid(file.name, found, sheet.index.to_numpy() + 1, "row").without_empty_end()


def _read_arff(text: Text) -> Grid:
    import arff

    lines = [_plain_arff(line.strip()) for line in text.lines]
    starts = [i for i, line in enumerate(lines) if line.lower().startswith("@data")]
    rows = [i for i in range(min(starts, default=0) + 1, len(lines)) if lines[i][:1] not in "%"]
    columns.check_size(len(rows), sum(line.lower().startswith("@attribute") for line in lines) - 1)
    try:
        content = arff.load(lines)
    except (arff.ArffException, ValueError) as error:
        at = min(max(getattr(error, "line", 1), 1), len(lines)) - 1
        fault = _ARFF_FAULTS.get(type(error).__name__, "is not as ARFF requires")
        raise ValueError(f"{text.place(at)} {fault}; correct it: {text.lines[at]!r:.80}") from None
    names, kinds = zip(*content["attributes"], strict=True)
    table = np.array(content["data"], object).reshape(-1, len(names))
    found = [_arff_column(values, kind) for values, kind in zip(table.T, kinds, strict=True)]
    return Grid(text.file, found, text.numbers[rows], names=list(names))


def _plain_arff(line: str) -> str:
    """Spare the library tabs, dates, which it refuses, and integers, to which it cuts 1.5."""
    if not line.startswith("@"):
        return line
    line = re.sub(r"^(@\w+)\s+", r"\1 ", line)
    line = re.sub(r"(?i)^@relation.*", "@relation table", line)
    name = r"""(?i)^(@attribute (?:"[^"]*"|'[^']*'|[^\s{]+))\s*"""
    line = re.sub(name + r"(integer|real|numeric)\b.*", r"\1 numeric", line)
    return re.sub(name + r"\{", r"\1 {", re.sub(name + r"date\b.*", r"\1 string", line))


def _arff_column(values: np.ndarray, kind: Any) -> Column:
    if kind == "NUMERIC":
        return columns.of_numbers(values.astype(np.float64))
    column = columns.of_cells(np.where(np.equal(values, np.array(None)), "?", values))
    is_nominal = kind != "STRING"
    return dataclasses.replace(column, as_text=True, markers={"", "?"}) if is_nominal else column


def _read_libsvm(text: Text) -> Grid:
    try:
        from sklearn.datasets import load_svmlight_file
    except ImportError:
        raise ValueError(
            f"reading {text.file} as LIBSVM needs scikit-learn; pip install scikit-learn"
        ) from None

    def load(lines: list[str]) -> Any:
        return load_svmlight_file(io.BytesIO("\n".join(lines).encode()))

    rows = [i for i, line in enumerate(text.lines) if not line.lstrip().startswith("#")]
    try:
        matrix, labels = load(text.lines)
    except (ValueError, OverflowError) as error:
        low, high = 0, len(text.lines)  # the library does not say where
        while high - low > 1:
            middle = (low + high) // 2
            try:
                load(text.lines[low:middle])
                low = middle
            except (ValueError, OverflowError):
                high = middle
        raise ValueError(
            f"{text.place(low)} is not a label and index:value pairs in rising order "
            f"({error!s:.80}); correct it: {text.lines[low]!r:.80}"
        ) from None
    columns.check_size(*matrix.shape)
    found = [columns.of_numbers(values) for values in (labels, *matrix.toarray(order="F").T)]
    names = ["label", *(f"feature {position}" for position in range(1, len(found)))]
    return Grid(text.file, found, text.numbers[rows], names=names, label=0)

"""What an experiment file asks of its result: tuning, figures and tables.

Each of its tables holds the arguments of one function of the library.
"""

import dataclasses
import inspect
import math
import re
import warnings
from collections.abc import Collection
from typing import Any

import xarray as xr
from matplotlib.figure import Figure
from pandas import DataFrame

import fedjax_bandits as fb
from fedjax_bandits import validation
from fedjax_bandits.cli.bounds import read_bounds
from fedjax_bandits.cli.builder import check_keys, located
from fedjax_bandits.cli.selection import selected
from fedjax_bandits.cli.stand_in import stand_in
from fedjax_bandits.reproductions.reproduction import Outputs
from fedjax_bandits.results.runs import COSTS, headline
from fedjax_bandits.simulation.study import Study

Table = dict[str, Any]
_SELECTION = ("of", "only", "from_round")
_STYLE = ("columns", "labels", "bold", "math")
_TABLES = ("summary", "compare", "slope")


@dataclasses.dataclass(frozen=True)
class Analysis:
    """The tables `[best]` and `[front]`, and those under `figures` and `tables`, by name."""

    tunings: dict[str, Table]
    figures: dict[str, Table]
    tables: dict[str, Table]

    @classmethod
    def read(
        cls, tunings: dict[str, Table], figures: dict[str, Table], tables: dict[str, Table]
    ) -> "Analysis":
        """Check the keys. Each tuning gets a figure and a table, unless the file has its own."""
        for name, table in tunings.items():
            _check_call(name, name, table)
        for kind, named in {"figures": figures, "tables": tables}.items():
            for name, table in named.items():
                _check_output(kind, name, table, tunings)
        own = {name: {"of": name} for name in tunings}

        def with_defaults(named: dict[str, Table]) -> dict[str, Table]:
            return own | {name: own.get(name, {}) | table for name, table in named.items()}

        return cls(tunings, with_defaults(figures), with_defaults(tables))

    def __bool__(self) -> bool:
        return bool(self.figures or self.tables)

    def file_endings(self) -> list[str]:
        numeric = [name for name, table in self.tables.items() if _type(table) != "summary"]
        names = {".nc": self.tunings, ".png": self.figures, ".pdf": self.figures}
        every = names | {".tex": self.tables, ".csv": numeric}
        return [f"_{name}{suffix}" for suffix, own in every.items() for name in own]

    def rehearse(self, study: Study) -> None:
        """Raise now each error that does not depend on how the runs will turn out."""
        tunings = dict(self.tunings)
        if isinstance(budget := tunings.get("best", {}).get("at_most"), dict):
            for name, limit in budget.items():
                validation.at_least(
                    f"best.at_most.{name}", limit, 0 if name in COSTS else -math.inf
                )
            tunings["best"] = tunings["best"] | {"at_most": dict.fromkeys(budget, math.inf)}
        with warnings.catch_warnings(action="ignore"):
            result = stand_in(study, cost=tunings.get("front", {}).get("cost"))
            figures = dataclasses.replace(self, tunings=tunings).outputs(result).figures
            for name, figure in figures.items():
                with located(f"figures.{name}"):
                    figure.draw_without_rendering()

    def outputs(self, result: xr.Dataset) -> Outputs:
        tuned, figures, tables, latex = {}, {}, {}, {}
        for name, table in self.tunings.items():
            with located(name):
                tuned[name] = getattr(fb, name)(result, **table)
        sources = {"all": result} | tuned
        for name, table in self.figures.items():
            figures[name] = _figure(f"figures.{name}", sources, table)
        for name, table in self.tables.items():
            with located(f"tables.{name}"):
                frame, latex[name] = _table(sources, table)
            if _type(table) != "summary":  # whose rows are in summary.csv
                tables[name] = frame
        return Outputs(tuned, figures, tables, latex)


def _type(table: Table) -> Any:
    return table.get("type", "summary")


def _check_output(kind: str, name: str, table: Table, tunings: Collection[str]) -> None:
    place = f"{kind}.{name}"
    if not re.fullmatch(r"[\w-]{1,64}", name):
        raise ValueError(
            f"{kind}: {name!r:.80} goes into a file's name, so use up to 64 letters, digits, "
            "hyphens and underscores"
        )
    source = table.get("of", "all")
    validation.one_of(f"{place}.of", source, ("all", "best", "front"))
    if source not in ("all", *tunings):
        raise ValueError(f"{place}.of is {source!r}, but the file has no table [{source}]")
    if kind == "figures":
        _check_call(place, "plot", table, *_SELECTION)
    else:
        validation.one_of(f"{place}.type", _type(table), _TABLES)
        _check_call(place, _type(table), table, "type", *_SELECTION, *_STYLE)


def _check_call(place: str, function: str, table: Table, *also: str) -> None:
    parameters = dict(inspect.signature(getattr(fb, function)).parameters)
    for name in ("result", "ax", "like"):
        parameters.pop(name, None)
    check_keys(place, function, table, [*parameters, *also])
    if missing := [k for k, p in parameters.items() if p.default is p.empty and k not in table]:
        raise ValueError(f"{place}: {function} needs {', '.join(missing)}")


def _split(sources: dict[str, xr.Dataset], table: Table) -> tuple[xr.Dataset, Table]:
    """Return the result that a figure or table is of, and its other keys."""
    result = selected(sources[table.get("of", "all")], table.get("only"), table.get("from_round"))
    return result, {key: value for key, value in table.items() if key not in _SELECTION}


def _figure(place: str, sources: dict[str, xr.Dataset], table: Table) -> Figure:
    if "bound" in table:
        table = table | {"bound": read_bounds(f"{place}.bound", table["bound"], table.get("x"))}
    if table.get("error") == "none":  # TOML has no null
        table = table | {"error": None}
    with located(place):
        result, options = _split(sources, table)
        return fb.plot(result, **options)


def _table(sources: dict[str, xr.Dataset], table: Table) -> tuple[DataFrame, str]:
    """Return the whole table, and the LaTeX for its chosen columns."""
    result, options = _split(sources, table)
    kind, columns = options.pop("type", "summary"), options.pop("columns", None)
    style = {key: options.pop(key) for key in _STYLE if key in options}
    if kind != "summary":
        options.setdefault("metric" if kind == "compare" else "y", headline(result))
    frame = getattr(fb, kind)(result, **options)
    if columns is None:
        return frame, fb.table(result if kind == "summary" else frame, **style)
    if not (columns and isinstance(columns, list)):
        raise ValueError(f'columns must be a list such as ["regret", "messages"], got {columns!r}')
    for column in columns:
        validation.one_of("each of columns", column, list(map(str, frame)))
    with_errors = dict.fromkeys(f"{column}{part}" for column in columns for part in ("", "_se"))
    return frame, fb.table(frame[[name for name in with_errors if name in frame]], **style)

"""The layout of a table for a paper: headers, the best in bold, and problems as columns."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedjax_bandits.results import latex
from fedjax_bandits.storage.names import PROBLEM_AXES, RATIO

_MOST_COLUMNS = 6  # of problems side by side. More would not fit a page
_HEADERS = {
    "regret_se": "Regret (s.e.)",
    "regret_sd": "Regret (s.d.)",
    "accepted": "Accepted rows",
    RATIO: "Reward per accepted row",
    "ci_low": "Lower limit",
    "ci_high": "Upper limit",
    "stopping_pulls": "Pulls to stop",
    "stopping_pulls_median": "Pulls to stop (median)",
    "stopping_pulls_at_least": "Pulls to stop (at least)",
    "stopped": "Stopped runs",
    "error_rate_high": "Error rate (upper limit)",
    "failed": "Failed runs",
    "risky": "Risky runs",
    "outside": "Seeds outside",
    "env": "Environment",
}


class _Column(NamedTuple):
    header: str
    cells: list[str]
    alignment: str = "r"


def tabular(
    frame: pd.DataFrame, labels: Mapping[str, str], better: Mapping[str, str], math: bool
) -> str:
    """Lay out a frame. `better` says "lower" or "higher" for each column whose best is bold."""
    columns = list(_columns(frame, labels, better, math))
    index = frame.index.set_names(range(frame.index.nlevels)).to_frame(index=False)
    is_problem = np.array([name in PROBLEM_AXES for name in frame.index.names])
    if is_problem.all() or frame.index.has_duplicates:
        is_problem[:] = False
    has_labels = frame.index.names != [None] or not isinstance(frame.index, pd.RangeIndex)
    stubs = [
        _Column(
            _header(name or "", labels, math),
            [
                latex.cell(relabelled(value, labels), with_math=math)
                for value in index.iloc[:, level]
            ],
            "l",
        )
        for level, name in enumerate(frame.index.names)
        if has_labels and not is_problem[level]
    ]
    if is_problem.any():
        alignment, lines = _by_problem(stubs, columns, index, is_problem, labels, math)
    else:
        columns = stubs + columns
        alignment = "".join(column.alignment for column in columns)
        rows = zip(*(column.cells for column in columns), strict=True)
        lines = [_row([column.header for column in columns]), r"\midrule", *map(_row, rows)]
    begin = rf"\begin{{tabular}}{{{alignment}}}"
    return "\n".join([begin, r"\toprule", *lines, r"\bottomrule", r"\end{tabular}", ""])


def relabelled(text: Any, labels: Mapping[str, str]) -> Any:
    """Return the user's text for a label, or for the name of its sweep."""
    if not isinstance(text, str):
        return text
    family, _, settings = text.partition("(")
    if text not in labels and family in labels and settings:
        return f"{labels[family]}, {settings.removesuffix(')')}"
    return labels.get(text, text)


def _columns(
    frame: pd.DataFrame, labels: Mapping[str, str], better: Mapping[str, str], math: bool
) -> Iterator[_Column]:
    """Yield the columns, with each error beside its mean and the limits as one interval."""
    numeric = {name for name in frame if pd.api.types.is_numeric_dtype(frame[name])}
    has_interval = numeric >= {"ci_low", "ci_high"}
    merged = numeric & {f"{name}_se" for name in numeric} | ({"ci_high"} if has_interval else set())
    confidence = frame.attrs.get("confidence")
    for name in (name for name in frame if name not in merged):
        values = frame[name]
        if name == "ci_low" and has_interval:
            header = f"{100 * confidence:g}% interval" if confidence else "Interval"
            cells = list(map(latex.interval, values, frame["ci_high"]))
            yield _Column(latex.escape(labels.get(name, header), math), cells)
        elif name == "p" and name in numeric and "difference" in frame:
            header = latex.escape(labels[name], math) if name in labels else "Adjusted $p$"
            yield _Column(header, list(map(latex.p_value, values)))
        else:
            has_errors = f"{name}_se" in merged
            errors = frame[f"{name}_se"].astype(float) if has_errors else [np.nan] * len(frame)
            cells = list(map(latex.cell, values, errors, _is_best(frame, name, better.get(name))))
            header = _header(name, labels, math) + r" $\pm$ s.e." * has_errors
            yield _Column(header, cells, "r" if name in numeric else "l")


def _header(name: Any, labels: Mapping[str, str], math: bool) -> str:
    """Write a variable's name as words. Any other text stays as it is."""
    text = str(name)
    if text.isidentifier() and text.isascii() and text.islower() and len(text) > 1:
        text = text.replace("_", " ").capitalize()
    return latex.escape(labels.get(name, _HEADERS.get(name, text)), math)


def _is_best(frame: pd.DataFrame, name: str, better: str | None) -> np.ndarray:
    """Mark the best algorithm of each problem, among those that failed least often."""
    is_best = np.zeros(len(frame), bool)
    names = list(frame.index.names)
    if better and "algorithm" in names and pd.api.types.is_numeric_dtype(frame[name]):
        loss = frame[name].to_numpy(float, na_value=np.nan) * (1 if better == "lower" else -1)
        failed = np.asarray(frame.get("failed", np.zeros(len(frame))))
        problems = pd.factorize(frame.index.droplevel("algorithm"))[0] if names[1:] else 0 * is_best
        for problem in np.unique(problems):
            rivals = (problems == problem) & ~np.isnan(loss)
            if rivals.sum() > 1:
                rivals &= ~(failed > failed[rivals].min())
                is_best |= rivals & (loss == loss[rivals].min())
    return is_best


def _by_problem(
    stubs: list[_Column],
    columns: list[_Column],
    index: pd.DataFrame,
    is_problem: np.ndarray,
    labels: Mapping[str, str],
    math: bool,
) -> tuple[str, list[str]]:
    """Give each problem a column under each header. Too many headers go one below the other."""
    # Rows go by their own labels, since the user's texts for two of them may be equal.
    rows = list(index.loc[:, ~is_problem].itertuples(index=False, name=None))
    axes = [
        _problem_headers(values, labels, math) for _, values in index.loc[:, is_problem].items()
    ]
    places = list(index.loc[:, is_problem].itertuples(index=False, name=None))
    position = {key: number for number, key in enumerate(zip(rows, places, strict=True))}
    firsts = {row: number for number, row in enumerate(rows)}
    problems = {place: [axis[n] for axis in axes] for n, place in enumerate(places)}

    def body(shown: Sequence[_Column]) -> Iterator[str]:
        for row, number in firsts.items():
            found = [position.get((row, place)) for place in problems]
            cells = [latex.MISSING if n is None else x.cells[n] for x in shown for n in found]
            yield _row([stub.cells[number] for stub in stubs] + cells)

    if len(columns) == 1 or len(columns) * len(problems) <= _MOST_COLUMNS:
        headers = [[column.header, *texts] for column in columns for texts in problems.values()]
        lines = [r"\midrule", *body(columns)]
    else:
        headers, lines = list(problems.values()), []
        for column in columns:
            title = _spanning(rf"\emph{{{column.header}}}", len(stubs) + len(problems), "l")
            lines += [r"\midrule", _row([title]), *body([column])]
    return "l" * len(stubs) + "r" * len(headers), [*_header_rows(stubs, headers), *lines]


def _problem_headers(values: pd.Series, labels: Mapping[str, str], math: bool) -> list[str]:
    """Show only the swept settings, if all problems are of one sweep."""
    texts = list(map(str, values))
    is_sweep = len({text.partition("(")[0] for text in texts}) == 1
    is_sweep &= all("(" in text and "=" in text and text.endswith(")") for text in texts)

    def shown(text: str) -> str:
        if text in labels or not is_sweep:
            return relabelled(text, labels)
        settings = (part.partition("=") for part in text.partition("(")[2][:-1].split(", "))
        return ", ".join(
            labels.get(name, name) + " = " * bool(sign) + x for name, sign, x in settings
        )

    return [latex.escape(shown(text), math) for text in texts]


def _header_rows(stubs: list[_Column], headers: list[list[str]]) -> Iterator[str]:
    """Yield a row for each level of the headers. Neighbours share what they have in common."""
    for depth in range(1, len(headers[0]) if headers else 0):
        cells, rules, start = [""] * len(stubs), [], len(stubs)
        for texts, group in itertools.groupby(header[:depth] for header in headers):
            width = len(list(group))
            cells.append(_spanning(texts[-1], width, "c"))
            rules.append(rf"\cmidrule(lr){{{start + 1}-{start + width}}}")
            start += width
        yield from (_row(cells), " ".join(rules))
    yield _row([stub.header for stub in stubs] + [header[-1] for header in headers])


def _spanning(text: str, width: int, alignment: str) -> str:
    return rf"\multicolumn{{{width}}}{{{alignment}}}{{{text}}}"


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"

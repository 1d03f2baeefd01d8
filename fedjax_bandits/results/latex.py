"""Text and numbers as LaTeX. No text can become a command, unless mathematics is asked for."""

import math
import numbers
import re
from typing import Any

import pandas as pd

MISSING = "--"

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
)  # in Unicode's order. Omicron has no command
_CAPITALS = ("Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega")
_LETTERS = {chr(0x3B1 + place): name for place, name in enumerate(_GREEK.split()) if name != "-"}
# pdfLaTeX has none of these as text.
_SYMBOLS = (
    _LETTERS
    | {char.upper(): name.title() for char, name in _LETTERS.items() if name.title() in _CAPITALS}
    | {"\N{INFINITY}": "infty", "\N{LESS-THAN OR EQUAL TO}": "le"}
    | {"\N{GREATER-THAN OR EQUAL TO}": "ge", "\N{SQUARE ROOT}": "surd"}
)
_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "#$%&_{}"}
    | {char: f"{{{char}}}" for char in "[]*`"}  # a row's first [ or * would extend the \\ above
    | {char: f"$\\{name}$" for char, name in _SYMBOLS.items()}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
    }
)


def escape(text: Any, with_math: bool = False) -> str:
    printable = "".join(char if char.isprintable() else " " for char in str(text))
    line = " ".join(printable.split())
    parts = re.split(r"((?<!\\)\$.+?(?<!\\)\$)", line) if with_math else [line]
    for place in range(0, len(parts), 2):
        plain = parts[place].replace(r"\$", "$") if with_math else parts[place]
        # A pair of these would be one ligature.
        parts[place] = re.sub(r"([-',])(?=\1)", r"\1{}", plain.translate(_ESCAPES))
    return "".join(parts)


def cell(
    value: Any, error: float = math.nan, is_bold: bool = False, with_math: bool = False
) -> str:
    """Write a value, with any error rounded to two digits and the value to the same place."""
    if pd.isna(value):
        return MISSING
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return escape(value, with_math)
    number = float(value)
    if 0 < error < math.inf:
        places = _places(error, digits=2)
        text = rf"{_fixed(number, places)} \pm {_fixed(error, places)}"
    else:
        text = _fixed(number, 0 if number.is_integer() else _places(number, digits=3))
        text += r" \pm 0" * bool(error == 0)
    return rf"$\mathbf{{{text}}}$" if is_bold else f"${text}$"


def interval(low: float, high: float) -> str:
    if pd.isna(low) or pd.isna(high):
        return MISSING
    is_closed = 0 < high - low < math.inf
    places = _places((high - low) / 2, 2) if is_closed else _places(min(low, high, key=abs), 3)
    return f"$[{_fixed(low, places)}, {_fixed(high, places)}]$"


def p_value(p: float) -> str:
    if pd.isna(p):
        return MISSING
    return "$<0.001$" if p < 0.001 else f"${p:.3f}$"


def _places(number: float, digits: int) -> int:
    """Return the decimal places that show this many significant digits."""
    if not 0 < abs(number) < math.inf:
        return 0
    return max(0, digits - 1 - math.floor(math.log10(abs(number))))


def _fixed(number: float, places: int) -> str:
    return f"{number:z,.{places}f}".replace(",", "{,}").replace("inf", r"\infty")

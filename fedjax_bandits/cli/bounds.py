"""A figure's reference curves, from tables such as `{ type = "power", exponent = 0.5 }`."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import fedjax_bandits as fb
from fedjax_bandits import validation
from fedjax_bandits.cli.builder import check_keys, located, type_of


def read_bounds(place: str, given: Any, x: Any) -> dict[str, Callable[[float], float]]:
    """Return a function of x for one table, or for each of a list, by its text in the legend."""
    tables = given if isinstance(given, list) else [given]
    if not all(isinstance(table, dict) for table in tables):
        example = '{ type = "power", coefficient = 3, exponent = 0.5 }'
        raise ValueError(f"{place} must be a table such as {example}, got {given!r:.80}")
    functions = {"power": _power} | {name: getattr(fb.bounds, name) for name in fb.bounds.__all__}
    bounds = {}
    for table in tables:
        name = type_of(place, table, functions)
        label = table.get("label", "Bound" if len(tables) == 1 else name)
        if not isinstance(label, str) or label in bounds:
            raise ValueError(f"{place}.label must be text that no other bound has, got {label!r}")
        bounds[label] = _curve(place, name, functions[name], table, x)
    return bounds


def _curve(
    place: str, name: str, function: Any, table: dict[str, Any], x: Any
) -> Callable[[float], float]:
    """Pass x as the one argument that is left out, or else as the argument of its own name."""
    parameters = inspect.signature(function).parameters
    check_keys(place, name, table, [*parameters, "type", "label"])
    arguments = {key: value for key, value in table.items() if key in parameters}
    left = [key for key in parameters if key not in arguments]
    required = [key for key in left if parameters[key].default is inspect.Parameter.empty]
    free = required or [key for key in left if key == x]
    if len(free) != 1:
        raise ValueError(
            f"{place}: leave out just the one argument of {name} that runs along x; this leaves "
            f"out {', '.join(free) or 'none'}"
        )

    def curve(value: float) -> float:
        with located(name):
            return function(**arguments, **{free[0]: value})

    return curve


def _power(x: float, exponent: float, coefficient: float = 1.0) -> float:
    validation.number("exponent", exponent, lambda e: abs(e) <= 10, "a number from -10 to 10")
    validation.positive("coefficient", coefficient)
    return coefficient * x**exponent if x > 0 else math.nan

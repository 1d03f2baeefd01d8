"""The keys `sweep` and `sample`, which turn one table of an experiment file into many entries."""

import math
from collections.abc import Iterator
from typing import Any

import fedjax_bandits as fb
from fedjax_bandits import validation
from fedjax_bandits.cli.builder import Builder, located

KEYS = ("sweep", "sample")
_EXAMPLES = {
    "sweep": "{ alpha = [0.5, 1, 2] }",
    "sample": '{ count = 20, alpha = { type = "loguniform", low = 0.01, high = 100 } }',
}


class Variation:
    """What a table's `sweep` or `sample` asks for. `table` is what remains without that key."""

    def __init__(self, place: str, table: dict[str, Any], builder: Builder):
        self.table = {key: value for key, value in table.items() if key not in KEYS}
        self._key = next((key for key in KEYS if key in table), None)
        self._place, self._builder = f"{place}.{self._key}", builder
        self._settings: dict[str, Any] = {}
        if all(key in table for key in KEYS):
            raise ValueError(f"{place}: give sweep or sample, not both; sample takes lists too")
        if self._key is not None:
            if not isinstance(given := table[self._key], dict):
                example = _EXAMPLES[self._key]
                raise ValueError(f"{self._place}: give a table such as {example}, not {given!r}")
            self._settings = dict(self._flattened(given))
        if self._key == "sample" and "count" not in self._settings:
            raise ValueError(f"{self._place} needs count, the number of entries to draw")

    @property
    def first_values(self) -> dict[str, Any]:
        """The first value of each list, so that a required setting need not be given twice."""
        lists = ((name, x) for name, x in self._settings.items() if isinstance(x, list) and x)
        return {name: values[0] for name, values in lists if "." not in name}

    def entries(self, part: Any, name: str | None = None) -> dict[str, Any] | None:
        """Return the varied copies of `part`, or `None` if the table has neither key."""
        with located(self._place):
            if self._key == "sample":
                return fb.sample(part, name=name, **self._settings)
            return fb.sweep(part, name, **self._settings) if self._key else None

    def _flattened(self, table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Restore dotted names, since TOML reads `upload.alpha = [1, 2]` as nested tables."""
        for key, value in table.items():
            name = prefix + key
            if isinstance(value, dict) and value.keys() & {"type", "low", "high"}:
                if self._key == "sweep":
                    raise ValueError(
                        f"{self._place}.{name} must list its values; to draw them at random, "
                        "write sample in place of sweep"
                    )
                yield name, self._builder.build(f"{self._place}.{name}", value, _DISTRIBUTIONS)
            elif isinstance(value, dict):
                yield from self._flattened(value, f"{name}.")
            elif isinstance(value, list) and any(isinstance(v, dict | list) for v in value):
                raise ValueError(
                    f"{self._place}: {name} may list numbers, text or flags; to compare whole "
                    "parts, give each its own table of algorithms"
                )
            else:
                yield name, value


def _uniform(low: float, high: float) -> Any:
    return _scipy_between(low, high).uniform(low, high - low)


def _loguniform(low: float, high: float) -> Any:
    validation.positive("low", low)
    return _scipy_between(low, high).loguniform(low, high)


def _integers(low: int, high: int) -> Any:
    validation.count("low", low, minimum=0)
    validation.count("high", high)
    return _scipy_between(low, high).randint(low, high + 1)


def _scipy_between(low: float, high: float) -> Any:
    """Check a range, and only then load SciPy's distributions, which is slow."""
    validation.number("low", low, math.isfinite, "a finite number")
    validation.number("high", high, lambda x: low < x < math.inf, f"a finite number above {low}")
    from scipy import stats

    return stats


_DISTRIBUTIONS: dict[str, Any] = {
    "uniform": _uniform,
    "loguniform": _loguniform,
    "integers": _integers,
}

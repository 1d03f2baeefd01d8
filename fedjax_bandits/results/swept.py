"""The swept settings of the algorithms, environments and arrivals, and the lines along each."""

import contextlib
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from fedjax_bandits.results.labels import swept_texts
from fedjax_bandits.results.runs import problem_axes
from fedjax_bandits.storage.names import ON_FRONT


class Setting(NamedTuple):
    axis: str
    values: pd.Series  # by label; NaN where an entry has none
    others: pd.Series  # by label: the rest of its place in a grid, as text

    @property
    def is_of_problems(self) -> bool:
        return self.axis != "algorithm"


def swept_settings(result: xr.Dataset) -> dict[str, Setting]:
    """Return every setting that `x` may name.

    Its values are those of its coordinate. One that has none is given by its texts in the labels.
    """
    found = {}
    for axis in (*problem_axes(result), *["algorithm"] * ("algorithm" in result.dims)):
        labels = result[axis].values.tolist()
        places = list(map(swept_texts, labels, _families(result, axis)))
        texts = pd.DataFrame(places, labels)
        columns = {name: texts[name] for name in texts} | {
            str(name): pd.Series(coordinate.values, labels)
            for name, coordinate in result.coords.items()
            if coordinate.dims == (axis,) and name not in ("family", "algorithm", ON_FRONT)
        }
        for name, values in columns.items():
            setting = (
                name if name in texts else name.removeprefix(f"{axis}_").removeprefix("swept_")
            )
            is_enough = name == axis or (axis != "algorithm" and not values.duplicated().any())
            rest = [] if is_enough else [other for other in texts if other != setting]
            words = [", ".join(f"{k}={place[k]}" for k in rest if k in place) for place in places]
            along = Setting(axis, _as_numbers(values), pd.Series(words, labels))
            if name not in found or (name in result.coords and result[name].dims == (axis,)):
                found[name] = along
            if axis != "algorithm":  # the whole path, for a name that several axes have
                found[f"{axis}.{setting}"] = along
    return found


def lines_along(
    setting: Setting, family_of: dict[str, str]
) -> dict[str, tuple[str, dict[str, Any]]]:
    """Return each line's family, and the selection of its points."""
    lines: dict[str, tuple[str, dict[str, Any]]] = {}
    for label, family in family_of.items():
        for point in setting.values.index if setting.is_of_problems else [label]:
            has_value = pd.notna(setting.values[point])
            if setting.is_of_problems and not has_value:
                continue
            name = family if has_value and not setting.is_of_problems else label
            name = ", ".join(filter(None, [name, setting.others[point] if has_value else None]))
            _, selection = lines.setdefault(name, (family, {"algorithm": label, setting.axis: []}))
            selection[setting.axis].append(point)
    return lines


def _families(result: xr.Dataset, axis: str) -> list[str]:
    if axis != "algorithm":
        return [label.partition("(")[0] for label in result[axis].values.tolist()]
    by_entry = result["family"].broadcast_like(result[axis]).transpose(axis, ...).values
    return [str(x).removesuffix(" sweep") for x in by_entry.reshape(len(by_entry), -1)[:, 0]]


def _as_numbers(values: pd.Series) -> pd.Series:
    with contextlib.suppress(ValueError):
        return values.astype(float)
    return values

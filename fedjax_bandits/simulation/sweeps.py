"""Grids of settings, and the swept values that a result keeps as coordinates."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import jax

from fedjax_bandits import validation
from fedjax_bandits.components import group_alike, settings_in
from fedjax_bandits.interfaces import Algorithm, Arrivals, Environment, Link
from fedjax_bandits.interfaces.presets import replaced
from fedjax_bandits.links.chains import Chain, chain
from fedjax_bandits.results.labels import entry_label, is_array, value_labels

Path = tuple[str, ...]
Value = tuple[Any, str]  # of a swept setting, with its text in a label
Part = TypeVar("Part", Algorithm, Environment, Arrivals)


class SweptLabel(str):
    """A label that remembers its place in a sweep, even when dicts are merged."""

    family: str
    values: dict[str, Any]


def sweep(algorithm: Part, name: str | None = None, /, **values: Iterable[Any]) -> dict[str, Part]:
    """Vary settings over a grid. Entries that differ only in numbers share one compile.

    The first argument is an algorithm, an environment or arrivals; `simulate` takes the dict in its
    place. A keyword names a setting of it, or of one of its parts, such as its upload rule.
    A setting of a link is set in every link of that kind, in all directions. Where that is not
    wanted, or other parts share a name, give the path, as in `**{"up.probability": [0, 0.1]}`.
    `name` replaces the class name in the labels, to tell two sweeps of one class apart. A
    function, a graph or a large array is labelled by its name and a digest of its contents.

    >>> import fedjax_bandits as fb
    >>> list(fb.sweep(fb.FedLinUCB(), alpha=[0.5, 2]))
    ['FedLinUCB(alpha=0.5)', 'FedLinUCB(alpha=2)']
    >>> list(fb.sweep(fb.arrivals.Uniform(5), agents=[5, 50]))
    ['Uniform(agents=5)', 'Uniform(agents=50)']
    """
    axes = list(itertools.starmap(labelled_values, values.items()))
    return entries_at(algorithm, name, list(values), itertools.product(*axes))


def entries_at(
    algorithm: Part, name: str | None, settings: list[str], points: Iterable[Iterable[Value]]
) -> dict[str, Part]:
    """Build an entry for each point, which holds a value for each of `settings`."""
    if not isinstance(algorithm, Environment | Arrivals):
        validation.instance("algorithm", algorithm, Algorithm, "FedLinUCB(), an env or arrivals")
    if not settings:
        raise ValueError("a sweep needs a setting to vary, such as alpha=[0.5, 1, 2]")
    paths = [_paths_to(algorithm, setting) for setting in settings]
    entries: dict[str, Part] = {}
    family = name or type(algorithm).__name__
    for point, text in (zip(*values, strict=True) for values in points):
        label = SweptLabel(entry_label(family, dict(zip(settings, text, strict=True))))
        if label in entries:
            raise ValueError(f"the sweep holds {label} twice")
        label.family, label.values = family, dict(zip(settings, point, strict=True))
        changes = {path: value for own, value in zip(paths, point, strict=True) for path in own}
        entries[label] = _replace(algorithm, changes)
    return entries


def swept_values(algorithms: dict[str, Algorithm]) -> dict[str, list[float]]:
    """Return each number that a sweep varied, or that tells alike entries apart, by entry."""
    places = {label: dict(getattr(label, "values", {})) for label in algorithms}
    for group in group_alike(algorithms):
        unswept = [label for label in group if not places[label]]
        columns = zip(*(jax.tree.leaves_with_path(algorithms[x]) for x in unswept), strict=True)
        for column in columns:
            if len({repr(leaf) for _, leaf in column}) > 1:
                for label, (path, leaf) in zip(unswept, column, strict=True):
                    places[label][jax.tree_util.keystr(path[-1:], simple=True)] = leaf
    numeric = [{k: v for k, v in place.items() if _is_number(v)} for place in places.values()]
    names = dict.fromkeys(itertools.chain(*numeric))
    return {name: [float(place.get(name, math.nan)) for place in numeric] for name in names}


def problem_values(parts: dict[str, Any]) -> dict[str, list[Any]]:
    """Return each setting that was swept over some environments or arrivals, or that differs."""
    own = {label: _members(part) for label, part in parts.items()}
    for label, part in parts.items():
        if isinstance(part, Arrivals):
            own[label]["agents"] = part.agents
    swept = {name: None for label in parts for name in getattr(label, "values", {})}
    plain = {name: None for fields in own.values() for name in fields if name not in swept}
    found: dict[str, list[Any]] = {}
    for name in swept | plain:
        values = [(own[label] | getattr(label, "values", {})).get(name) for label in parts]
        if all(_is_number(value) or value is None for value in values):
            if name in swept or len(set(values)) > 1:
                found[name] = [math.nan if value is None else value for value in values]
        elif name in swept:
            found[name] = value_labels(values)
    return found


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def labelled_values(setting: str, values: Any) -> list[Value]:
    is_list = isinstance(values, Iterable) and not isinstance(values, str)
    listed = list(map(_unwrap, values)) if is_list else []
    if not listed:
        raise ValueError(f"{setting} must be a list of values to sweep, got {values!r}")
    return list(zip(listed, value_labels(listed), strict=True))


def _unwrap(value: Any) -> Any:
    """Turn an array of one number into that number."""
    return value.item() if is_array(value) and value.size == 1 else value


def _members(part: Any) -> dict[str, Any]:
    if isinstance(part, Chain):  # its links count from 0, as in "up.0.probability"
        return {str(place): link for place, link in enumerate(part.links)}
    return settings_in(part)


def _paths(part: Any) -> Iterator[tuple[Path, Any]]:
    """Yield the path of each setting, and the part that has it."""
    for name, member in _members(part).items():
        yield (name,), part
        yield from (((name, *rest), owner) for rest, owner in _paths(member))


def _paths_to(algorithm: Any, setting: str) -> list[Path]:
    owners, wanted = dict(_paths(algorithm)), tuple(setting.split("."))
    if wanted in owners:
        return [wanted]
    *start, name = wanted
    named = [path for path in owners if path[-1] == name]
    matches = [
        path for path in named if tuple(start) in (path[: len(start)], path[-len(wanted) : -1])
    ]
    kinds = {type(owners[path]) for path in matches}
    if len(matches) > 1 and not (len(kinds) == 1 and issubclass(kinds.pop(), Link)):
        listed = ", ".join(map(".".join, matches))
        raise ValueError(f"{setting} could be any of {listed}; give the whole path")
    if not matches:
        what = f"a swept setting of {type(algorithm).__name__}"
        validation.one_of(what, setting, list(map(".".join, owners)))
    return matches


def _replace(part: Any, changes: dict[Path, Any]) -> Any:
    """Rebuild through the constructors, so that each value is checked."""
    if () in changes:
        return changes[()]
    members = _members(part)
    changed = {
        name: _replace(members[name], {p[1:]: v for p, v in changes.items() if p[0] == name})
        for name, *_ in changes
    }
    if isinstance(part, Chain):
        return chain(*(members | changed).values())
    return replaced(part, **changed)

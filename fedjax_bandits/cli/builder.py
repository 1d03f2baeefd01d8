"""Building algorithms, environments and arrivals from an experiment file's tables.

A table names a constructor with its key `type`, and its other keys are the arguments. Names and
arguments come from the package's exports, and from the components of modules that the user has
imported. Nothing else can be called.
"""

import contextlib
import dataclasses
import difflib
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import fedjax_bandits as fb
from fedjax_bandits.cli import schedules
from fedjax_bandits.interfaces.link import WAYS

Constructors = Mapping[str, Callable[..., Any]]


_MODULES: dict[type, ModuleType] = {
    fb.Algorithm: fb,
    fb.Environment: fb.envs,
    fb.Arrivals: fb.arrivals,
    fb.Link: fb.links,
    fb.Metric: fb,
}
_NOT_SETTINGS = (fb.Algorithm, fb.Problem, fb.DecisionPool, fb.Game, fb.Moment, fb.Post)


@dataclasses.dataclass(frozen=True)
class Builder:
    """Turns tables into objects.

    Attributes:
        folder: What a `path` is relative to.
        sizes: Values for required arguments that a table leaves out, such as `agents`. None
            stands for one that varies over a sweep.
        modules: The modules that the user imported, by name.
    """

    folder: Path
    sizes: Mapping[str, int | None] = dataclasses.field(default_factory=dict)
    modules: Mapping[str, ModuleType] = dataclasses.field(default_factory=dict)

    def constructors(self, kind: type) -> Constructors:
        return self._components(_MODULES[kind], lambda cls: issubclass(cls, kind))

    def nested_parts(self) -> Constructors:
        """Return the constructors of arguments: radii, rules, servers, schedules and arrays."""
        parts = self._components(fb, lambda cls: not issubclass(cls, _NOT_SETTINGS))
        return {**parts, **schedules.constructors(), "array": _load_array}

    def build(
        self, place: str, table: Mapping[str, Any], constructors: Constructors, *also: str
    ) -> Any:
        """Call the constructor that `table` names. `also` lists keys that the caller handles."""
        name = type_of(place, table, constructors)
        parameters = inspect.signature(constructors[name]).parameters
        required = [key for key, p in parameters.items() if p.default is p.empty]
        arguments: dict[str, Any] = {k: v for k, v in self.sizes.items() if k in required}
        for key, value in table.items():
            if key in parameters:
                arguments[key] = self._argument(f"{place}.{key}", key, value)
            elif key != "type":
                advice = _other_constructor(name, key, constructors)
                advice = advice or nearest(key, [*parameters, *also])
                raise ValueError(f"{place}.{key}: {name} has no such setting; {advice}")
        if missing := [key for key in required if key not in arguments]:
            raise ValueError(f"{place}: {name} needs {', '.join(missing)}")
        if varying := [key for key in required if arguments[key] is None and key not in table]:
            raise ValueError(
                f"{place}: {name} needs {varying[0]}, which varies over the sweep; give it here"
            )
        with located(place):
            return constructors[name](**arguments)

    def _argument(self, place: str, key: str, value: Any) -> Any:
        if key in ("schedules", "cosine_kwargs"):
            if not (value and isinstance(value, list) and all(isinstance(v, dict) for v in value)):
                raise ValueError(f"{place} must list one or more tables, got {value!r}")
            if key == "schedules":
                known = schedules.constructors()
                return [self.build(f"{place}[{i}]", part, known) for i, part in enumerate(value)]
        if key in WAYS and not place.startswith("env."):  # a log's `reward` is no link
            return self._link(place, value)
        if key == "graph" and isinstance(value, dict):
            graphs = _exported(fb.graphs, lambda _: True)
            return self.build(place, value, {**graphs, "array": _load_array})
        if key == "env" and isinstance(value, dict):
            return self.build(place, value, self.constructors(fb.Environment))
        if isinstance(value, dict) and key != "boundaries_and_scales":
            return self.build(place, value, self.nested_parts())
        if key != "path" and not (key in ("events", "features") and isinstance(value, str)):
            return value
        if not isinstance(value, str):
            raise ValueError(f"{place} must be text in quotes, got {value!r}")
        return self.folder / Path(value).expanduser()

    def _link(self, place: str, value: Any) -> fb.Link:
        """Build a link from a table, or a chain from a list of them."""
        if isinstance(value, list):
            return fb.links.chain(*(self._link(f"{place}[{i}]", x) for i, x in enumerate(value)))
        if not isinstance(value, dict):
            example = '{ type = "Lossy", probability = 0.1 }'
            raise ValueError(f"{place} must be a table such as {example}, got {value!r}")
        # A link's `rounds` and `agents` are not those of the problem.
        return dataclasses.replace(self, sizes={}).build(place, value, self.constructors(fb.Link))

    def _components(self, package: ModuleType, wanted: Callable[[type], bool]) -> Constructors:
        found = dict(_exported(package, wanted))
        for name, module in self.modules.items():
            found |= {f"{name}.{key}": value for key, value in _exported(module, wanted).items()}
        return found


def type_of(place: str, table: Mapping[str, Any], constructors: Constructors) -> str:
    if "type" not in table:
        raise ValueError(f"{place} needs a key type, one of {', '.join(constructors)}")
    name = table["type"]
    if not isinstance(name, str) or name not in constructors:
        module = str(name).partition(".")[0]
        is_foreign = "." in str(name) and not any(x.split(".")[0] == module for x in constructors)
        own = f". For a class of your own, use @fb.component and add --import {module}"
        advice = nearest(name, constructors) + own * is_foreign
        raise ValueError(f"{place}: unknown type {name!r}; {advice}")
    return name


def check_keys(place: str, name: str, table: Mapping[str, Any], keys: Collection[str]) -> None:
    for key in (key for key in table if key not in keys):
        raise ValueError(f"{place}.{key}: {name} has no such setting; {nearest(key, keys)}")


def nearest(wrong: Any, choices: Collection[str]) -> str:
    """Suggest the closest of `choices` for a name that is not among them."""
    folded = {choice.casefold(): choice for choice in choices}
    wrong = str(wrong).casefold()
    short_forms = [name for name in folded if len(name) > 2 and wrong.startswith(name)]
    close = difflib.get_close_matches(wrong, folded, n=1, cutoff=0.7) or short_forms
    close = close or difflib.get_close_matches(wrong, folded, n=1, cutoff=0.4)
    listed = f"the choices are {', '.join(choices)}" if choices else "it takes none"
    return f"did you mean {folded[close[0]]!r}? ({listed})" if close else listed


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Prefix errors with their place in the file. A `TypeError` means a mistyped value."""
    try:
        yield
    except (ValueError, TypeError, OSError) as error:
        raise ValueError(f"{place}: {error}") from error


def _exported(module: ModuleType, wanted: Callable[[type], bool]) -> Constructors:
    """List a module's components, and their other constructors, such as `FedLinUCB.paper`."""
    found: dict[str, Callable[..., Any]] = {}
    for name in getattr(module, "__all__", list(vars(module))):
        cls = vars(module).get(name)  # `getattr` would load the lazy exports
        if (
            isinstance(cls, type)
            and dataclasses.is_dataclass(cls)
            and wanted(cls)
            and cls is not fb.Peer
        ):
            found[name] = cls
            for method in (method for method in dir(cls) if not method.startswith("_")):
                if isinstance(inspect.getattr_static(cls, method), classmethod | staticmethod):
                    found[f"{name}.{method}"] = getattr(cls, method)
    return found


def _other_constructor(name: str, key: str, constructors: Constructors) -> str | None:
    """Point to `Classification.from_file` when `Classification` is given a `path`."""
    for other, constructor in constructors.items():
        if other.startswith(f"{name}.") and key in inspect.signature(constructor).parameters:
            return f'did you mean type = "{other}"?'
    return None


def _load_array(path: Path) -> np.ndarray:
    with path.open("rb") as file, located(f"{path} must be an array of numbers from numpy.save"):
        return np.lib.format.read_array(file, allow_pickle=False)

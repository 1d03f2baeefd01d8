"""Telling whether a user's function or class is still the same, by all that it depends on.

That is its code, its defaults, and the values that it closes over or names, in turn. Installed
libraries are known by name.
"""

import dataclasses
import dis
import functools
import hashlib
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

_LIBRARIES = (
    *(sysconfig.get_path(place) for place in ("stdlib", "purelib", "platlib")),
    str(Path(jax.__file__).parents[1]),
    str(Path(__file__).parent / "_")[:-1],
    "<frozen",
)
_PLAIN = (str, bytes, int, float, complex, type(None), np.generic, range)


def code_of(*parts: Any) -> str:
    """Return a digest of the code behind some components, so that an edit is traced afresh."""
    walk = _Walk()
    for value in _classes_and_functions(parts):
        walk.add(value)
    return walk.values.hexdigest() + walk.bytecode.hexdigest()


def digests_of(value: Any) -> dict[str, str]:
    """Describe a function or another object in a way that holds from one process to the next."""
    walk = _Walk()
    walk.add(value)
    # Bytecode can only be compared within one version of Python.
    bytecode = f"bytecode {sys.implementation.cache_tag}"
    return {"values": walk.values.hexdigest(), bytecode: walk.bytecode.hexdigest()}


def _classes_and_functions(value: Any) -> Iterator[Any]:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield type(value)
        yield from _classes_and_functions(tuple(vars(value).values()))
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from () if isinstance(item, _PLAIN) else _classes_and_functions(item)
    elif callable(value):
        yield getattr(value, "func", value)  # a `Partial`'s arguments are traced


class _Walk:
    def __init__(self) -> None:
        self.values, self.bytecode = hashlib.sha256(), hashlib.sha256()
        self._seen: dict[int, tuple[int, Any]] = {}  # each is kept, so that its id stays its own

    def add(self, *values: Any) -> None:
        for value in values:
            if isinstance(value, _PLAIN):
                self.values.update(f"{value!r},".encode())
            elif isinstance(value, tuple):
                self.add(len(value), *value)
            elif id(value) in self._seen:
                self.add("again", self._seen[id(value)][0])
            else:
                self._seen[id(value)] = len(self._seen), value
                self._add_object(value)

    def _add_object(self, value: Any) -> None:
        match value:
            case list():
                self.add(tuple(value))
            case Mapping():
                self.add(tuple(value.items()))
            case set() | frozenset():
                self.add(tuple(sorted(value, key=repr)))
            case types.CodeType():
                self.bytecode.update(value.co_code)
            case types.FunctionType():
                self._add_function(value)
            case types.MethodType():
                self.add(value.__func__, value.__self__)
            case types.BuiltinMethodType() | types.MethodWrapperType():
                self.add(value.__name__, value.__self__)
            case functools.partial():
                self.add(value.func, value.args, value.keywords)
            case property() | functools.cached_property():
                self.add(value.fget if isinstance(value, property) else value.func)
            case types.ModuleType():
                self.add(value.__name__)
            case type():
                self._add_class(value)
            case jax.core.Tracer():
                self.add(id(value))
            case jax.Array() if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
                self.add(np.asarray(jax.random.key_data(value)))
            case _ if hasattr(type(value), "__array__"):
                array = np.asarray(value)
                self.add(array.shape, str(array.dtype))
                self.values.update(
                    repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
                )
            case _ if hasattr(value, "__wrapped__"):
                self.add(value.__wrapped__)
            case _ if hasattr(value, "__slots__") and is_users(type(value)):
                self.add(type(value), object.__getstate__(value))
            case _ if hasattr(value, "__dict__") and not _is_opaque(value):
                self.add(type(value), vars(value))
            case _:
                self.add(re.sub(" at 0x[0-9a-fA-F]+", "", repr(value)))

    def _add_class(self, cls: type) -> None:
        self.add(cls.__name__)
        for base in filter(is_users, cls.__mro__):
            for name, member in vars(base).items():
                if name == "__call__" or not name.startswith(("__", "_abc_")):
                    self.add(name, member)

    def _add_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        named = {name: cell.cell_contents for name, cell in cells.items() if _is_filled(cell)}
        if code.co_filename.startswith(_LIBRARIES):
            self.add(function.__qualname__, getattr(function, "__wrapped__", None))
            if "<locals>" in function.__qualname__:
                self.add(dict(sorted(named.items())), function.__defaults__)
            return
        names, written, filled = _uses(code)
        named = {
            name: function.__globals__[name] for name in names & function.__globals__.keys()
        } | named
        self.add(function.__defaults__, function.__kwdefaults__, tuple(sorted(names)))
        for inner in _nested(code):
            self.add(inner, tuple(c for c in inner.co_consts if not isinstance(c, types.CodeType)))
            self.bytecode.update(repr(inner.co_names).encode())
        for name, value in sorted(named.items()):
            # What the function writes to is its log, and not one of its settings.
            if name not in written and not (name in filled and isinstance(value, list | dict)):
                self.add(value)
            if isinstance(value, types.ModuleType) and is_users(value):
                self.add(*(vars(value).get(attribute) for attribute in sorted(names)))


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


@functools.lru_cache(maxsize=1024)
def _uses(code: types.CodeType) -> tuple[set[str], set[str], set[str]]:
    """Return the names that code uses, those it assigns, and the containers that it fills."""
    steps = [step for inner in _nested(code) for step in dis.get_instructions(inner)]
    names = {name for inner in _nested(code) for name in inner.co_names}
    written = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    # In `log[key] = x` and `log.append(x)`, the step that fills starts where the name does.
    fills = {_start(s) for s in steps if s.opname == "STORE_SUBSCR" or s.argval == "append"}
    loads = (step for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"))
    return names, written, {step.argval for step in loads if _start(step) in fills}


def _start(step: dis.Instruction) -> Any:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _is_filled(cell: types.CellType) -> bool:
    return cell != types.CellType()


def is_users(owner: type | types.ModuleType | types.FunctionType) -> bool:
    """Tell a user's code from that of this package, and of installed libraries."""
    module = owner if isinstance(owner, types.ModuleType) else sys.modules.get(owner.__module__)
    name, file = getattr(module, "__name__", ""), getattr(module, "__file__", None)
    return name not in sys.builtin_module_names and not (file or "").startswith(_LIBRARIES)


def _is_opaque(value: Any) -> bool:
    """A library's other objects, such as a logger, may reach anything at all."""
    holds_values = dataclasses.is_dataclass(value) or isinstance(value, types.SimpleNamespace)
    return not (holds_values or callable(value) or is_users(type(value)))

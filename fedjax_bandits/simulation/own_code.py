"""Telling whether this package's own code is still the same.

It is read as it is loaded, since a file may be edited, reloaded or patched while Python runs.
"""

import functools
import hashlib
import operator
import re
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from fedjax_bandits import fingerprints

PACKAGE = __name__.partition(".")[0]
# What a program may hold. `simulate` loads all of it, and none of it changes by itself.
_PARTS = "_jax|algorithms|arrivals|components|engine|envs|kernels|links|parts|protocols|validation"
_TRACED = re.compile(rf"{PACKAGE}\.({_PARTS}|simulation\.programs)\b")


class OwnCode(NamedTuple):
    digest: str
    patched: bool  # it holds a user's code, which may depend on anything


_last: list[tuple[list[Any], OwnCode]] = []


def own_code() -> OwnCode:
    modules = sorted(item for item in sys.modules.copy().items() if _TRACED.match(item[0]))
    held = _holdings(modules)
    for before, code in _last:  # reading it all takes longer than a short run
        if len(before) == len(held) and all(map(operator.is_, before, held)) and not code.patched:
            return code
    digest, patched = hashlib.sha256(), False
    for name, module in modules:
        for piece in _members(module, name):
            if not isinstance(piece, bytes):
                piece, patched = str(fingerprints.digests_of(piece)).encode(), True
            digest.update(piece + b",")
    _last[:] = [(held, code := OwnCode(digest.hexdigest(), patched))]
    return code


def _holdings(modules: list[tuple[str, Any]]) -> list[Any]:
    """List the objects that an edit would replace. A reloader swaps a function's code in place."""
    held: list[Any] = []
    for name, module in modules:
        own = [value for key, value in vars(module).copy().items() if not key.startswith("__")]
        classes = [x for x in own if isinstance(x, type) and x.__module__ == name]
        held += own + [member for cls in classes for member in vars(cls).values()]
    for value in held:  # it grows as it is read
        if type(value) is types.FunctionType:
            held += (value.__code__, value.__defaults__, value.__kwdefaults__)
            held += vars(value).values()
        elif type(value) in (dict, list, set):
            held += value.values() if type(value) is dict else value
        elif type(value) is property:
            held.append(value.fget)
        elif callable(value) and not isinstance(value, type) and hasattr(value, "__wrapped__"):
            held.append(value.__wrapped__)
    return held


def is_own(value: Any) -> bool:
    """Tell whether a class or a function is defined in this package."""
    return str(value.__module__).partition(".")[0] == PACKAGE


def _members(owner: Any, home: str) -> Iterator[Any]:
    for name, value in vars(owner).copy().items():
        is_bookkeeping = name.startswith("__") and not isinstance(value, types.FunctionType)
        if not is_bookkeeping and not isinstance(value, types.ModuleType):
            yield name.encode()
            yield from _pieces(value, home)


def _pieces(value: Any, home: str) -> Iterator[Any]:
    """Yield bytes that describe a value of the module `home`, and any user's code in it."""
    match value:
        case str() | bytes() | int() | float() | complex() | slice() | None:
            yield repr(value).encode()
        case tuple() | list() | set() | frozenset() | dict():
            items = value.items() if isinstance(value, dict) else value
            for item in sorted(items, key=repr) if isinstance(value, set | frozenset) else items:
                yield from _pieces(item, home)
        case type() | types.FunctionType() if fingerprints.is_users(value):
            yield value
        case type():
            yield f"{value.__module__}.{value.__qualname__}".encode()
            if value.__module__ == home:
                yield from _members(value, home)
        case types.FunctionType():
            yield from _pieces(value.__code__, home)
            wrapped = getattr(value, "__wrapped__", None)
            yield from _pieces((value.__defaults__, value.__kwdefaults__, wrapped), home)
        case types.CodeType():
            yield value.co_code + value.co_exceptiontable
            yield repr((value.co_names, value.co_varnames, value.co_argcount)).encode()
            yield from _pieces(value.co_consts, home)
        case functools.partial():
            yield from _pieces((value.func, value.args, value.keywords), home)
        case property() | functools.cached_property():
            yield from _pieces(value.fget if isinstance(value, property) else value.func, home)
        case _:
            yield from _pieces(getattr(value, "__wrapped__", type(value).__name__), home)

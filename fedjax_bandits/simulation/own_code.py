"""Telling whether this package's own code is still the same.

It is read as it is loaded, since a file may be edited, reloaded or patched while Python runs.
"""

import functools
import hashlib
import marshal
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


def own_code() -> OwnCode:
    digest, patched = hashlib.sha256(), False
    for name, module in sorted(sys.modules.copy().items()):
        if _TRACED.match(name):
            for piece in _members(module, name):
                if not isinstance(piece, bytes):
                    piece, patched = str(fingerprints.digests_of(piece)).encode(), True
                digest.update(piece)
    return OwnCode(digest.hexdigest(), patched)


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
        case str() | int() | float() | None:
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
            yield marshal.dumps(value.__code__, 2)  # later formats vary with reference counts
            wrapped = getattr(value, "__wrapped__", None)
            yield from _pieces((value.__defaults__, value.__kwdefaults__, wrapped), home)
        case functools.partial():
            yield from _pieces((value.func, value.args, value.keywords), home)
        case property() | functools.cached_property():
            yield from _pieces(value.fget if isinstance(value, property) else value.func, home)
        case _:
            yield from _pieces(getattr(value, "__wrapped__", type(value).__name__), home)

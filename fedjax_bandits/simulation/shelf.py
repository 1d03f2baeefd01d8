"""Keeping this package's own programs on disk, so that a new process need not even trace them.

JAX's cache finds a program by its traced text, and tracing is most of a second run's wait. Here a
program is found by all that goes into it. That can be known only if none of it is a user's code,
so any other program is left to JAX's cache.
"""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import os
import pickle
import platform
import sys
import threading
import types
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable

from fedjax_bandits.simulation.own_code import OwnCode, is_own
from fedjax_bandits.version import installed_versions

_codes_seen: set[OwnCode] = set()
_traced_here: set[Path] = set()  # JAX still has these in memory
_compile = threading.local()


class Shelf:
    """Programs for one CPU device. A file that cannot be read or written is only a miss."""

    def __init__(self, folder: Path | None, code: OwnCode):
        _codes_seen.add(code)
        # After an edit, JAX may still hold traces of the old code.
        self._folder = None if code.patched or len(_codes_seen) > 1 else folder
        # Machine code suits one kind of processor, and a home folder may serve several.
        machine = platform.node(), np.show_config("dicts")["SIMD Extensions"]
        settings = sorted(jax.config.values.items()), os.environ.get("XLA_FLAGS")
        versions = installed_versions(), importlib.metadata.version("optax")
        self._surroundings = repr((code, machine, settings, versions))

    def place_of(self, *makings: Any) -> Path | None:
        """Return the file for the program that is made of these, or None if it cannot be kept."""
        with contextlib.suppress(_UsersCodeError):
            digest = hashlib.sha256((self._surroundings + _describe(makings)).encode())
            return self._folder and self._folder / f"{digest.hexdigest()}.program"
        return None


def take(place: Path) -> Any:
    """Return the executable that is kept there, or None if it is to be traced."""
    if place not in _traced_here:
        with contextlib.suppress(OSError, zlib.error):
            return _load(place)
    return None


def compile_for(place: Path, lowered: Any) -> Any:
    """Compile a program, and keep it there."""
    _traced_here.add(place)
    _compile.was_fresh = False
    executable = lowered.compile()
    if _compile.was_fresh:  # one that JAX has read from its cache is written without its code
        packed = zlib.compress(pickle.dumps(serialize_executable.serialize(executable)), 1)
        with contextlib.suppress(OSError):
            place.write_bytes(packed)  # zlib's checksum refuses a file that is half written
    return executable


def _note_fresh_compiles(event: str, **_: Any) -> None:
    if event == "/jax/compilation_cache/cache_misses":
        _compile.was_fresh = True


jax.monitoring.register_event_listener(_note_fresh_compiles)


@functools.lru_cache(maxsize=64)
def _load(place: Path) -> Any:
    payload, inputs, outputs = pickle.loads(zlib.decompress(place.read_bytes()))
    if b"lapack_" in payload:  # JAX links to LAPACK only when it first lowers a call to it
        jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype="float32"))
    device = jax.devices("cpu")[0]
    load = serialize_executable.deserialize_and_load
    return load(payload, inputs, outputs, device.client, [device])


class _UsersCodeError(Exception):
    pass


def _describe(value: Any) -> str:
    match value:
        case str() | int() | float() | None:
            return repr(value)
        case tuple() | list():
            return f"({','.join(map(_describe, value))})"
        case jax.ShapeDtypeStruct():
            return f"{value.dtype}{value.shape}{value.weak_type}"
        case jax.tree_util.PyTreeDef():
            return _describe((value.node_data(), value.children()))
        case type() | types.FunctionType():
            if value.__module__ == "builtins" or (is_own(value) and _has_its_name(value)):
                return f"{value.__module__}.{value.__qualname__}"
        case _ if dataclasses.is_dataclass(value):
            return _describe((type(value), *vars(value).items()))
    raise _UsersCodeError


def _has_its_name(value: Any) -> bool:
    """A closure does not, nor a class that was made while Python ran."""
    found = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value

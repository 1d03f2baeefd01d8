"""Tracing programs in turn, and compiling them meanwhile on the other cores."""

import concurrent.futures
import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from fedjax_bandits._jax import control
from fedjax_bandits.simulation import shelf
from fedjax_bandits.simulation.devices import BY_RUN, SHARED, Devices
from fedjax_bandits.simulation.own_code import own_code
from fedjax_bandits.simulation.process import is_debugging
from fedjax_bandits.simulation.programs import Program

# By traced program, since asking XLA takes longer than a short run.
_scratch: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()


class Compiled:
    """A program for arguments of given shapes. This kind leaves the rest to `jit`, since JAX's
    debugging tools do not act on an executable."""

    def __init__(self, program: Program, outputs: Callable[[], Any]):
        self._program, self._outputs = program, outputs

    @functools.cached_property
    def outputs(self) -> Any:
        """Their shapes. Without `jit`, finding them runs the program, so it waits until asked."""
        return self._outputs()

    def start(self) -> "Compiled":
        """Begin to compile."""
        return self

    def scratch(self) -> int:
        """Return the bytes that the program needs on a device, beside arguments and outputs."""
        return 0

    def __call__(self, *arguments: Any) -> Any:
        return self._program.jitted(self._program, *arguments)


class _Shelved(Compiled):
    def __init__(self, executable: Any):
        self._executable, self.outputs = executable, executable.out_info

    def scratch(self) -> int:
        return _scratch_of(self._executable, self._executable)

    def __call__(self, *arguments: Any) -> Any:
        return self._executable(*arguments)


class _Traced(Compiled):
    def __init__(self, traced: Any, place: Path | None, submit: Callable[..., Any]):
        self._traced, self._place, self._submit = traced, place, submit
        self.outputs = traced.out_info

    def start(self) -> Compiled:
        _ = self._future
        return self

    def scratch(self) -> int:
        return _scratch_of(self._future.result(), self._traced.jaxpr)

    def __call__(self, *arguments: Any) -> Any:
        return self._future.result()(*arguments)

    @functools.cached_property
    def _future(self) -> concurrent.futures.Future:
        lowered, place = self._traced.lower(), self._place
        if place is None:
            return self._submit(lowered.compile)
        return self._submit(shelf.compile_for, place, lowered)


def _scratch_of(executable: Any, owner: Any) -> int:
    if owner not in _scratch:
        analysis = executable.memory_analysis()
        _scratch[owner] = 0 if analysis is None else analysis.temp_size_in_bytes
    return _scratch[owner]


class Compiler:
    def __init__(
        self, devices: Devices, rounds: int, submit: Callable[..., Any], folder: Path | None
    ):
        """`folder` is where programs may be kept."""
        self._devices, self._rounds, self._submit = devices, rounds, submit
        self._known: dict[Any, Compiled] = {}
        self._lock = threading.RLock()
        self._code = own_code()
        is_lone_cpu = devices.on_cpu and jax.devices("cpu") == devices.members[:1]
        self._shelf = shelf.Shelf(folder if is_lone_cpu else None, self._code)

    def trace(self, program: Program, shared: Any, *own: Any) -> Compiled:
        """Trace for arguments like these, which may be arrays or shapes."""
        program = dataclasses.replace(program, edition=self._code.digest)
        if control.is_eager():
            return Compiled(program, functools.partial(program.jitted, program, shared, *own))
        spec = BY_RUN if program.batched else SHARED
        shapes = (self._devices.shapes(shared, SHARED), *self._devices.shapes(own, spec))
        leaves, structure = jax.tree.flatten(shapes)
        key = (program, structure, *leaves)
        with self._lock:
            if key not in self._known:
                self._known[key] = self._find(program, shapes, self._shelf.place_of(*key))
            return self._known[key]

    def _find(self, program: Program, shapes: Any, place: Path | None) -> Compiled:
        if place and not is_debugging() and (executable := shelf.take(place)):
            return _Shelved(executable)
        traced = program.jitted.trace(program, *shapes)
        if is_debugging():
            return Compiled(program, lambda: traced.out_info)
        return _Traced(traced, place, self._submit)

    def trace_for_any_horizon(self, program: Program, shared: Any, *own: Any) -> Compiled:
        """As `trace`, but tie the program to this job's horizon only if it fails without."""
        notes = _notes_on(program, jax.tree.structure(own))
        if not notes and not control.is_eager():
            try:
                return self.trace(program, shared, *own)
            except Exception:  # any other fault shows again below
                notes.append("tied")
        return self.trace(program.given(rounds=self._rounds), shared, *own)


@functools.lru_cache(maxsize=256)
def _notes_on(program: Program, structure: Any) -> list[str]:
    return []

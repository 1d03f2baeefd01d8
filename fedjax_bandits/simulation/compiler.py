"""Tracing programs in turn, and compiling them meanwhile on the other cores."""

import concurrent.futures
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import jax

from fedjax_bandits._jax import control
from fedjax_bandits.simulation.devices import BY_RUN, SHARED, Devices
from fedjax_bandits.simulation.process import is_debugging
from fedjax_bandits.simulation.programs import Program

# By traced program, since asking XLA takes longer than a short run.
_scratch: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()


class Compiled:
    """A program for arguments of given shapes. It is compiled once started, or when first used."""

    def __init__(self, program: Program, traced: Any, outputs: Any, submit: Callable[..., Any]):
        self._outputs = outputs
        self._program, self._traced, self._submit = program, traced, submit
        self._future: concurrent.futures.Future | None = None

    @functools.cached_property
    def outputs(self) -> Any:
        """Their shapes. Without `jit`, finding them runs the program, so it waits until asked."""
        return self._outputs() if self._traced is None else self._outputs

    def start(self) -> "Compiled":
        if self._future is None and not is_debugging():
            self._future = self._submit(self._traced.lower().compile)
        return self

    def scratch(self) -> int:
        """Return the bytes that the program needs on a device, beside arguments and outputs."""
        if self._future is None:
            return 0
        executable, traced = self._future.result(), self._traced.jaxpr
        if traced not in _scratch:
            analysis = executable.memory_analysis()
            _scratch[traced] = 0 if analysis is None else analysis.temp_size_in_bytes
        return _scratch[traced]

    def __call__(self, *arguments: Any) -> Any:
        if self._future is None:  # JAX's debugging tools act on `jit`, and not on an executable
            return self._program.jitted(self._program, *arguments)
        return self._future.result()(*arguments)


class Compiler:
    def __init__(self, devices: Devices, rounds: int, submit: Callable[..., Any]):
        self._devices, self._rounds, self._submit = devices, rounds, submit
        self._known: dict[Any, Compiled] = {}
        self._lock = threading.RLock()

    def trace(self, program: Program, shared: Any, *own: Any) -> Compiled:
        """Trace for arguments like these, which may be arrays or shapes."""
        spec = BY_RUN if program.batched else SHARED
        shapes = (self._devices.shapes(shared, SHARED), *self._devices.shapes(own, spec))
        leaves, structure = jax.tree.flatten(shapes)
        key = (program, structure, *leaves)
        with self._lock:
            if key not in self._known:
                if control.is_eager():
                    traced, outputs = None, functools.partial(program.jitted, program, shared, *own)
                else:
                    traced = program.jitted.trace(program, *shapes)
                    outputs = traced.out_info
                self._known[key] = Compiled(program, traced, outputs, self._submit)
            return self._known[key]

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

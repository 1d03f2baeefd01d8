"""The compiled programs that play a group of alike algorithms. `sizing.py` chooses their sizes."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from fedjax_bandits._jax import control, fusing
from fedjax_bandits.components import is_built_in
from fedjax_bandits.engine.running_totals import zero_totals
from fedjax_bandits.engine.setting import may_repeat
from fedjax_bandits.engine.stretches import stretch_turns
from fedjax_bandits.engine.turns import turns_a_round
from fedjax_bandits.simulation import programs
from fedjax_bandits.simulation.compiler import Compiled, Compiler, known_options
from fedjax_bandits.simulation.devices import Devices
from fedjax_bandits.simulation.job import Job
from fedjax_bandits.simulation.process import is_debugging
from fedjax_bandits.simulation.segmenter import Segmenter
from fedjax_bandits.simulation.tracking import ARMS

_FUSED_DIM = 32  # above it, the libraries' matrix products gain more than fusing does
_WIDE_DIM = 16


@dataclasses.dataclass(frozen=True)
class Context:
    """What all plans of a job share."""

    job: Job
    kept: np.ndarray  # the rounds at which values are kept
    devices: Devices
    compiler: Compiler
    setting: programs.Setting  # on the devices
    memory: float  # the bytes to plan for on each device
    gathers_states: bool  # every process gets all states, for a checkpoint of several hosts


@dataclasses.dataclass(frozen=True)
class Plan:
    """Each program is traced when it is first asked for. `programs.py` has their functions."""

    context: Context
    label: str  # of the group's first entry
    capacity: int  # the most rounds in a segment
    batch_size: int | None = None  # over all devices; None for one run, with no axis of runs
    may_stretch: bool = True
    runs_per_draw: int = 1  # the most runs of one seed that share what `draw_ahead` has drawn

    @property
    def algorithm(self) -> Any:
        return self.context.job.algorithms[self.label]

    @functools.cached_property
    def stretches(self) -> bool:
        turns = stretch_turns(self.algorithm, self.context.job.problem, self.capacity)
        return self.may_stretch and turns > 0 and not is_debugging()

    @property
    def turns(self) -> int:
        return turns_a_round(self.algorithm, self.context.job.problem.width)

    @functools.cached_property
    def segments(self) -> Segmenter:
        job, kept, devices = self.context.job, self.context.kept, self.context.devices
        turns, batched = self.turns * self.stretches, self.batch_size is not None
        return Segmenter(job, kept, devices, self.capacity, turns, batched)

    @functools.cached_property
    def seed_world(self) -> Compiled:
        program = self._program(programs.seed_world, *self._problem)
        seeds = self.for_each_run(np.uint32(0))
        return self.context.compiler.trace(program, self.context.setting, seeds)

    @functools.cached_property
    def start(self) -> Compiled:
        return self._trace_with_algorithm(programs.start, self.context.setting)

    @functools.cached_property
    def schedule(self) -> Compiled:
        arrivals = self.context.setting.arrivals
        program = self._program(programs.schedule, self.context.job.arrivals).given(
            capacity=self.capacity, distinct=may_repeat(self.algorithm, arrivals)
        )
        own = (self.seed_world.outputs.key_words, self.for_each_run(np.int32(0)))
        return self.context.compiler.trace(program, (arrivals, self.segments.after(0)), *own)

    @functools.cached_property
    def draw_ahead(self) -> Compiled:
        trace = functools.partial(
            self._trace_with_algorithm,
            programs.draw_ahead,
            (self.context.setting, self.segments.after(0)),
            self.schedule.outputs.slots,
            stretches=self.stretches,
        )
        # It writes over its last output, since new memory of that size is slow to map.
        return trace(trace(None).outputs, donated=(4,))

    def reads_drawn(self, stretches: bool) -> bool:
        """A run that falls back on single rounds draws for itself."""
        return self.runs_per_draw > 1 and stretches == self.stretches

    def play(self, stretches: bool) -> Compiled:
        if stretches not in self._drivers:
            shared = (self.context.setting, self.segments.after(0))
            drawn = self.draw_ahead.outputs if self.reads_drawn(stretches) else None
            own = (self.schedule.outputs.slots, self.start.outputs, drawn)
            self._drivers[stretches] = self._trace_with_algorithm(
                programs.play, shared, *own, stretches=stretches
            )
        return self._drivers[stretches]

    @functools.cached_property
    def accumulate(self) -> Compiled:
        arms = ARMS in self.context.job.track.asked
        program = self._program(programs.accumulate).given(arms=arms)
        if control.is_eager():  # finding the shapes would play the segment a second time
            return self.context.compiler.trace(program, self.segments.after(0))
        own = (self.for_each_run(zero_totals()), self.schedule.outputs, self._played)
        return self.context.compiler.trace(program, self.segments.after(0), *own)

    @functools.cached_property
    def sum_pulls(self) -> Compiled:
        track = self.context.job.track
        program = self._program(programs.sum_pulls, *self._problem, track.asked)
        shared = self._shared_with(track.of_pulls)
        if control.is_eager():
            return self.context.compiler.trace(program, shared)
        own = (self.seed_world.outputs, self.schedule.outputs.slots, self._played.scores)
        return self.context.compiler.trace(program, shared, *own)

    @functools.cached_property
    def read_state(self) -> Compiled:
        track, own = self.context.job.track, (self.start.outputs, self.for_each_run(np.int32(0)))
        shared = self._shared_with(track.of_state)
        return self._trace_with_algorithm(programs.read_state, shared, *own, metrics=track.asked)

    @property
    def trackers(self) -> list[Compiled]:
        track = self.context.job.track
        sums = [self.sum_pulls] if track.of_pulls else []
        return [*sums, self.read_state] if track.of_state else sums

    def scratch(self) -> int:
        """Wait for the programs to compile, and return the most scratch bytes that one needs."""
        first = (self.seed_world, self.start, self.schedule, self.play(self.stretches))
        return max(program.scratch() for program in (*first, self.accumulate, *self.trackers))

    @functools.cached_property
    def state_of_one_run(self) -> Any:
        """The shapes and dtypes of the algorithm's state, without the axis of runs."""
        axes = self.batch_size is not None
        outputs = self.start.outputs
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[axes:], x.dtype), outputs)

    def for_each_run(self, tree: Any) -> Any:
        """Repeat host arrays for each run of a batch."""
        axes = () if self.batch_size is None else (self.batch_size,)
        return jax.tree.map(lambda leaf: np.broadcast_to(leaf, axes + np.shape(leaf)), tree)

    def padded(self, rows: np.ndarray) -> np.ndarray:
        """Fit an array with a row for each run to the programs, by repeating rows."""
        return rows[0] if self.batch_size is None else rows[np.arange(self.batch_size) % len(rows)]

    def without_padding(self, tree: Any, runs: int) -> Any:
        """Undo `padded`, so that each leaf has exactly one row for each run."""
        rows = None if self.batch_size is None else slice(runs)
        return jax.tree.map(lambda leaf: leaf[rows], tree)

    @property
    def _played(self) -> Any:
        return self.play(self.stretches).outputs[1].without_traffic()

    @functools.cached_property
    def _drivers(self) -> dict[bool, Compiled]:
        return {}

    @property
    def _problem(self) -> tuple[Any, Any]:
        return self.context.job.env, self.context.job.arrivals

    @property
    def _compiler_options(self) -> dict[str, Any]:
        if not self.context.devices.on_cpu:
            return {}
        dim = self.algorithm._matrix_size(self.context.job.problem)
        if self.batch_size is not None or dim > _FUSED_DIM or is_debugging():
            return fusing.QUICK_OPTIONS if fusing.SUPPORTED else {}
        if not fusing.SUPPORTED:
            return fusing.UNSHARED_OPTIONS
        return fusing.WIDE_OPTIONS if dim >= _WIDE_DIM else fusing.FUSING_OPTIONS

    def _shared_with(self, metrics: Any) -> tuple[Any, ...]:
        return self.context.setting, self.segments.after(0), jax.tree.map(np.asarray, metrics)

    def _trace_with_algorithm(
        self,
        function: Any,
        shared: Any,
        *own: Any,
        metrics: Any = None,
        donated: tuple[int, ...] = (),
        **statics: Any,
    ) -> Compiled:
        program = self._program(function, self.algorithm, *self._problem, metrics).given(**statics)
        program = dataclasses.replace(program, donated=donated)
        algorithm = self.for_each_run(jax.tree.map(np.asarray, self.algorithm))
        own = (algorithm, self.seed_world.outputs, *own)
        return self.context.compiler.trace_for_any_horizon(program, shared, *own)

    def _program(self, function: Any, *parts: Any) -> programs.Program:
        """`parts` are the components whose code the function traces."""
        batched, options = self.batch_size is not None, self._compiler_options.items()
        mesh = self.context.devices.mesh if batched else None
        built_in = is_built_in(*parts)
        return programs.Program(function, (), built_in, batched, mesh, known_options(*options))


def compile_all(plans: list[Plan]) -> None:
    """Trace each program, and compile it on another core while the next is traced.

    The small programs come first, so that those cores start at once. The drivers follow, and the
    one with the largest state is first because it is likely to be the slowest.
    """
    for plan in plans:
        for program in (plan.schedule, plan.seed_world, plan.start):
            program.start()
    for plan in sorted(plans, key=lambda plan: -len(jax.tree.leaves(plan.start.outputs))):
        plan.play(plan.stretches).start()
    for plan in plans:
        for program in (plan.accumulate, *plan.trackers):
            program.start()
        if plan.runs_per_draw > 1:
            plan.draw_ahead.start()

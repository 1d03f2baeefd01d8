"""The small programs behind `simulate`.

All algorithms share three of them: `seed_world`, `schedule` and `accumulate`. Each algorithm has
two of its own: `start` and `play`. Tracking adds `sum_pulls`, which is shared, and `read_state`,
which is not. A sweep that shares its draws adds `draw_ahead`. No program depends on the seeds or on
the rounds to keep, and a program depends on the horizon only if its algorithm reads
`problem.rounds`, or if `sizing.py` has fitted the segments to a very large batch.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import jax
from jax.sharding import Mesh
from jaxtyping import Array

from fedjax_bandits._jax import fusing, random
from fedjax_bandits.engine import metrics, running_totals, segments
from fedjax_bandits.engine.counters import Counters, counters_per_pull
from fedjax_bandits.engine.rounds import draw_for_rounds, play_rounds
from fedjax_bandits.engine.stretches import draw_for_stretches, play_stretches
from fedjax_bandits.engine.turns import Played, first_state, prepared, warnings_of
from fedjax_bandits.engine.world import Counting, Seeded, World, draw_seeded, make_world
from fedjax_bandits.interfaces import Arrivals, Draw, Environment, Metric
from fedjax_bandits.network.networked import has_links
from fedjax_bandits.simulation.devices import BY_RUN, SHARED


class Setting(NamedTuple):
    """The numbers that all runs of a job share. Changing them compiles nothing."""

    env: Environment
    arrivals: Arrivals
    rounds: Array
    counting: Counting


class Extras(NamedTuple):
    """What `simulate` needs to know after a segment, beyond what was played."""

    per_pull: Counters  # the traffic of each pull
    warnings: dict[str, Array]  # whether each message applies


@dataclasses.dataclass(frozen=True)
class Program:
    """`function(shared, *own, **statics)`, and how to compile it."""

    function: Callable[..., Any]
    statics: tuple[tuple[str, Any], ...]
    built_in: bool  # it traces no class or function of a user's
    batched: bool  # each of `own` has a leading axis of runs
    mesh: Mesh | None
    options: tuple[tuple[str, Any], ...]
    donated: tuple[int, ...] = ()  # the arguments whose memory it may reuse

    def run(self, shared: Any, *own: Any) -> Any:
        function: Any = functools.partial(self.function, **dict(self.statics))
        if self.batched:
            function = jax.vmap(function, (None, *[0] * len(own)))
        if self.mesh is not None:
            specs = (SHARED, *[BY_RUN] * len(own))
            function = jax.shard_map(
                function, mesh=self.mesh, in_specs=specs, out_specs=BY_RUN, check_vma=False
            )
        with fusing.fusing(dict(self.options).items() >= fusing.FUSING_OPTIONS.items()):
            return function(shared, *own)

    def given(self, **statics: Any) -> "Program":
        return dataclasses.replace(self, statics=(*self.statics, *statics.items()))


def seed_world(setting: Setting, seed: Array) -> Seeded:
    return draw_seeded(setting.env, setting.arrivals, random.seed_key(seed))


def schedule(
    shared: tuple[Arrivals, segments.Segment],
    words: Array,
    pulls: Array,
    *,
    capacity: int,
    distinct: bool,
) -> segments.Schedule:
    (arrivals, segment), keys = shared, Seeded(words, None).keys
    return segments.draw_schedule(arrivals, keys, segment, pulls, capacity, distinct)


def start(setting: Setting, algorithm: Any, seeded: Seeded, *, rounds: int | None = None) -> Any:
    algorithm, world = prepared(algorithm), world_of(setting, seeded, rounds)
    return fusing.fused(lambda: first_state(algorithm, world))


def play(
    shared: tuple[Setting, segments.Segment],
    algorithm: Any,
    seeded: Seeded,
    slots: Any,
    state: Any,
    drawn: Draw | None = None,
    *,
    stretches: bool,
    rounds: int | None = None,
) -> tuple[Any, Played, Extras]:
    setting, segment = shared
    algorithm, world = prepared(algorithm), world_of(setting, seeded, rounds)
    way = play_stretches if stretches else play_rounds
    inputs = (algorithm, world._replace(drawn=drawn), segment, slots, state)
    play_segment = functools.partial(way, *inputs)
    # Joining a network's many loops into one function takes longer to compile than it saves.
    state, played = play_segment() if has_links(algorithm) else fusing.fused(play_segment)
    warnings = warnings_of(algorithm, world.problem, state, played)
    return state, played, Extras(counters_per_pull(algorithm, world.problem), warnings)


def draw_ahead(
    shared: tuple[Setting, segments.Segment],
    algorithm: Any,
    seeded: Seeded,
    slots: Any,
    drawn: Draw | None,
    *,
    stretches: bool,
    rounds: int | None = None,
) -> Draw:
    setting, segment = shared
    world = world_of(setting, seeded, rounds)._replace(drawn=drawn)
    way = draw_for_stretches if stretches else draw_for_rounds
    return way(prepared(algorithm), world, segment, slots)


def accumulate(
    segment: segments.Segment, totals: Any, schedule: Any, played: Played, *, arms: bool
) -> tuple[Any, Any]:
    def add_up() -> tuple[Any, Any]:
        after, curves = running_totals.accumulate(totals, segment, schedule, played)
        return after, curves if arms else curves._replace(arms=None)  # type: ignore[arg-type]

    return fusing.fused(add_up)


def sum_pulls(
    shared: tuple[Setting, segments.Segment, tuple[Metric, ...]],
    seeded: Seeded,
    slots: Any,
    scores: Any,
) -> dict[str, Array]:
    setting, segment, tracked = shared
    world = world_of(setting, seeded, None)
    return fusing.fused(lambda: metrics.sum_pulls(tracked, world, segment, slots, scores))


def read_state(
    shared: tuple[Setting, segments.Segment, tuple[Metric, ...]],
    algorithm: Any,
    seeded: Seeded,
    state: Any,
    pulls: Array,
    *,
    rounds: int | None = None,
) -> dict[str, Array]:
    setting, segment, tracked = shared
    algorithm, world = prepared(algorithm), world_of(setting, seeded, rounds)
    return metrics.read_state(
        tracked, algorithm, world, state, segment.before + segment.length, pulls
    )


class _AnyHorizon:
    """Stands for `problem.rounds` in a program for all horizons. Any use of it raises."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError("this program is tied to its horizon")

    __eq__ = __ne__ = __hash__ = __bool__ = __str__ = __format__ = __array__ = _refuse


_ANY_HORIZON: Any = _AnyHorizon()


def world_of(setting: Setting, seeded: Seeded, rounds: int | None) -> World:
    env, arrivals, traced, counting = setting
    return make_world(env, arrivals, seeded, rounds or _ANY_HORIZON, traced, counting)

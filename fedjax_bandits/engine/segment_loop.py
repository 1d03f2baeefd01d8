"""One pass of the loop over a run's segments, as a pure function of its carry.

`rollout` traces it inside a `lax.while_loop`. `simulate` calls it from a Python loop, with a
separately compiled program for each stage, so that algorithms can share most of their programs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Array

from fedjax_bandits.engine.running_totals import Curves, RunningTotals
from fedjax_bandits.engine.segments import Schedule, Segment
from fedjax_bandits.engine.stretches import too_busy
from fedjax_bandits.engine.turns import Played
from fedjax_bandits.engine.world import Slots

# It plays a segment from a state. It returns the new state, what happened, and anything else that
# its caller wants to know.
Driver = Callable[[Segment, Slots, Any], tuple[Any, Played, Any]]


class Carry(NamedTuple):
    """What a run takes from one segment to the next."""

    before: Any  # the rounds played so far
    state: Any  # the algorithm's
    totals: RunningTotals
    busy: Any  # whether exchanges were so frequent that the next segment is played in single rounds


class Stages(NamedTuple):
    """The stages of a segment, either as traceable functions or as compiled programs."""

    segment: Callable[[Any], Segment]  # given the rounds played so far
    schedule: Callable[[Segment, Array], Schedule]  # given the pulls made so far
    rounds: Driver
    stretches: Driver | None  # None if the algorithm is always played in single rounds
    accumulate: Callable[[RunningTotals, Segment, Schedule, Played], tuple[RunningTotals, Curves]]
    turns: int  # in one round
    cond: Callable[..., Any]  # like `lax.cond`, and takes the first branch if any run needs it
    fetch: Callable[[Array], Any] = lambda array: array  # brings an array to where `cond` runs


class SegmentInfo(NamedTuple):
    segment: Segment
    schedule: Schedule
    played: Played
    curves: Curves
    extras: Any  # the driver's third output


def play_segment(stages: Stages, carry: Carry) -> tuple[Carry, SegmentInfo]:
    """Choose the next segment, draw who acts in it, play it, and add it to the running totals."""
    segment = stages.segment(carry.before)
    schedule = stages.schedule(segment, carry.totals.pulls)
    inputs = (segment, schedule.slots, carry.state)
    if stages.stretches is None:
        state, played, extras = stages.rounds(*inputs)
    else:
        state, played, extras = stages.cond(carry.busy, stages.rounds, stages.stretches, *inputs)
    if played.made is not None:
        schedule, played = played.made.in_place_of(schedule), played._replace(made=None)
    totals, curves = stages.accumulate(carry.totals, segment, schedule, played)
    busy = too_busy(stages.fetch(played.exchanges), segment.length * stages.turns)
    info = SegmentInfo(segment, schedule, played, curves, extras)
    return Carry(carry.before + segment.length, state, totals, busy), info

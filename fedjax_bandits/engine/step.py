"""One turn of a run, as a pure function. Read this file first.

A turn is one agent's pull, or a whole round if agents act at once. `lax.scan` over `step` is a
whole run, which is what `inspect` does. `Policy` takes the same steps, with the user's own arms and
rewards in place of the draws. `rounds.py`, `masked_rounds.py` and `stretches.py` are faster ways to
the same result, and are tested against this one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from fedjax_bandits._jax import control
from fedjax_bandits.engine.counters import read_counters
from fedjax_bandits.engine.segments import NEVER, Segment
from fedjax_bandits.engine.stopping import is_running
from fedjax_bandits.engine.turns import (
    Played,
    Scores,
    exchange_if,
    learn_from,
    make_pull,
    nothing_played,
    open_if_due,
    score,
    warnings_of,
)
from fedjax_bandits.engine.world import Slots, World, draw_offers
from fedjax_bandits.interfaces import Algorithm, Problem, Pull


class Sent(NamedTuple):
    messages: Array
    uncounted: Array  # whether some traffic could not be counted, which fails the run

    @classmethod
    def nothing(cls) -> "Sent":
        return cls(jnp.int32(0), jnp.bool_(False))

    def plus(self, more: "Sent") -> "Sent":
        return Sent(self.messages + more.messages, self.uncounted | more.uncounted)


class StepInfo(NamedTuple):
    scores: Scores  # the arm, its regret and its reward
    delivered: Sent  # in answer to the messages that arrived
    exchanged: Sent  # after the pull
    active: Array  # the slots that pulled, which none does once the run has stopped


def step(
    algorithm: Algorithm, world: World, state: Any, round: Array, slots: Slots
) -> tuple[Any, StepInfo]:
    """Deliver what is due, draw the arms, choose, observe, and exchange if that is due.

    A run that has given its final answer does none of this, and keeps its state.
    """
    problem = world.problem

    def unless_stopped(act: Callable[[Any], tuple[Any, Sent]], state: Any) -> tuple[Any, Sent]:
        goes_on = is_running(algorithm, problem, state)
        return control.provided(goes_on, lambda carry: act(carry[0]), (state, Sent.nothing()))

    state, delivered = unless_stopped(lambda now: open_round(algorithm, problem, now, round), state)
    active = slots.active & is_running(algorithm, problem, state)
    offer, draws = draw_offers(world, round, slots)
    arm = jnp.asarray(algorithm.choose(problem, state, offer), jnp.int32)
    pull = make_pull(offer, active, arm, draws.rewards, problem.replay)
    state, exchanged = unless_stopped(lambda now: finish_turn(algorithm, problem, now, pull), state)
    return state, StepInfo(score(world, slots.agent, arm, draws), delivered, exchanged, active)


def open_round(
    algorithm: Algorithm, problem: Problem, state: Any, round: Array
) -> tuple[Any, Sent]:
    """Deliver late messages and wake the server, if either is due. Count the messages sent."""
    segment, blank = _blank(algorithm)
    state, played = open_if_due(algorithm, problem, segment, round, state, blank)
    return state, _messages(played)


def finish_turn(algorithm: Algorithm, problem: Problem, state: Any, pull: Pull) -> tuple[Any, Sent]:
    """Learn, and exchange if that is due. Also count the exchange's messages."""
    state, due = learn_from(algorithm, problem, state, pull)
    return exchange(due, algorithm, problem, state, pull)


def exchange(
    due: Array, algorithm: Algorithm, problem: Problem, state: Any, pull: Pull
) -> tuple[Any, Sent]:
    segment, blank = _blank(algorithm)
    state, played = exchange_if(due, algorithm, problem, segment, pull, state, blank)
    return state, _messages(played)


def health_of(
    algorithm: Algorithm, problem: Problem, state: Any, uncounted: Array
) -> tuple[Array, Any]:
    """Return the rounding risk, which is NaN if the run has failed, and the warnings."""
    risk = jnp.asarray(algorithm.rounding_risk(problem, state), float)
    played = _blank(algorithm)[1]._replace(uncounted=uncounted)
    return jnp.where(uncounted, jnp.nan, risk), warnings_of(algorithm, problem, state, played)


def _blank(algorithm: Algorithm) -> tuple[Segment, Played]:
    none, never = jnp.int32(0), jnp.full(1, NEVER)
    segment = Segment(none, none, never, never)
    return segment, nothing_played(algorithm, segment, Slots(none, none, none, none))


def _messages(played: Played) -> Sent:
    messages = jnp.sum(read_counters(played.sent[0], jnp.int32)[0], dtype=jnp.int32)
    return Sent(messages, played.uncounted)

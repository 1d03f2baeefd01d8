"""Runs that stop and answer: noticing the stop, and judging the answer.

A stopped run's state never changes again, so the state itself says in every later segment that the
run has stopped. For an algorithm that never stops, a `Stop` is None and nothing here is compiled.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from fedjax_bandits._jax.masking import select
from fedjax_bandits._jax.stacks import take
from fedjax_bandits.engine.segments import Schedule
from fedjax_bandits.engine.world import Slots, World, best_mean, draw_offers
from fedjax_bandits.interfaces import Algorithm, Problem

_ROUNDING_ERRORS = 4  # in a gap between two means, such as 0.8 - 0.7


class Stop(NamedTuple):
    """Where a run has stopped within a segment, or else how far it has come."""

    answer: Int[Array, ""]  # -1 while the run goes on
    round: Int[Array, ""]
    turns: Int[Array, ""]  # of the segment, that were played before it
    correct: Bool[Array, ""] | None = None  # judged once the segment is played


NO_STOP_YET = Stop(np.int32(-1), np.int32(0), np.int32(0), np.False_)  # type: ignore[arg-type]


class Made(NamedTuple):
    """The pulls of a segment that were made before the stop, as a `Schedule` lists them."""

    active: Bool[Array, "capacity width"]
    pull: Int[Array, "capacity width"]
    pulls: Int[Array, ""]

    def in_place_of(self, schedule: Schedule) -> Schedule:
        slots = schedule.slots._replace(active=self.active, pull=self.pull)
        return schedule._replace(slots=slots, pulls=self.pulls)


def answer_of(algorithm: Algorithm, problem: Problem, state: Any) -> Int[Array, ""] | None:
    """Return the arm that a run has answered, -1 if it goes on, or None if it never stops."""
    if not algorithm._may_stop():
        return None
    answer = algorithm.final_answer(problem, state)
    dtype = getattr(answer, "dtype", type(answer))
    if not jnp.issubdtype(dtype, jnp.integer) or jnp.shape(answer):
        raise ValueError(
            f"final_answer must return an arm or -1, as one integer, but returns {answer!r:.80}"
        )
    return jnp.maximum(jnp.int32(answer), -1)


def is_running(algorithm: Algorithm, problem: Problem, state: Any) -> Any:
    """Tell whether a run has yet to answer. Python's True says that it never will."""
    answer = answer_of(algorithm, problem, state)
    return answer is None or answer < 0


def noted(
    stop: Stop | None, algorithm: Algorithm, problem: Problem, state: Any, round: Any, turns: Any
) -> Stop | None:
    """Ask for the answer after `turns` turns of a segment. An earlier stop is kept."""
    if (answer := answer_of(algorithm, problem, state)) is None:
        return None
    now = Stop(answer, jnp.int32(round), jnp.int32(turns))
    return now if stop is None else select(stop.answer >= 0, stop, now)


def made_before(stop: Stop, slots: Slots, simultaneous: bool) -> Made:
    places = jnp.arange(slots.active.size, dtype=jnp.int32).reshape(slots.active.shape)
    turns = places // places.shape[1] if simultaneous else places
    active = slots.active & (turns < stop.turns)
    pulls = slots.pull[0, 0] + jnp.sum(active, dtype=jnp.int32)
    return Made(active, jnp.minimum(slots.pull, pulls), pulls)


def judged(algorithm: Algorithm, world: World, answer: Array, pulls: Array) -> tuple[Array, Array]:
    """Tell whether an answer is -1 or an available arm, and whether it is correct.

    The means are those of the run's last pull, averaged over the agents.
    """
    agents = jnp.arange(world.problem.agents, dtype=jnp.int32)
    last = jnp.full_like(agents, jnp.maximum(pulls - 1, 0))
    offers, draws = draw_offers(world, jnp.int32(1), Slots(agents, True, last, agents))  # type: ignore[arg-type]
    means, available = draws.means.mean(axis=0), offers.available[0]
    arm, best = jnp.clip(answer, 0, len(means) - 1), best_mean(means, available)
    is_arm = (answer == arm) & take(available, arm)
    rounding = _ROUNDING_ERRORS * jnp.finfo(means.dtype).eps * jnp.abs(best)
    is_close = best - take(means, arm) <= algorithm.answer_tolerance(world.problem) + rounding
    return is_arm | (answer < 0), is_arm & is_close


def outcome(answer: Any, correct: Any, pulls: Any, counts: Any) -> dict[str, Any]:
    """Return the variables of a result, in JAX or NumPy. Only an answer that `counts` is given."""
    stopped = (answer >= 0) & counts
    where = stopped.__array_namespace__().where
    return {
        "stopped": stopped,
        "stopping_pulls": where(stopped, pulls, float("nan")),
        "answer": where(stopped, answer, -1),
        "correct": stopped & correct,
    }

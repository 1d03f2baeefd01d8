"""Playing many turns at once, up to the first at which an exchange may be due.

Some algorithms choose only from what they knew at their last exchange, so the turns up to the next
one can be computed together, as a stretch. If exchanges are pairwise, other agents cannot affect an
agent in that time. Each agent then has its own queue of turns, and only the exchanges must happen
in order. Agents that act at once share one queue. Each step takes the queue furthest behind.

On an accelerator, each step is a stretch and then an exchange, and each is masked unless it is the
run's next event. So the runs of a batch do not wait for one another's exchanges.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from fedjax_bandits._jax import control
from fedjax_bandits._jax.branching import any_run, until_all_finish
from fedjax_bandits._jax.fusing import fused
from fedjax_bandits._jax.linalg import on_cpu
from fedjax_bandits._jax.masking import masking
from fedjax_bandits._jax.stacks import add, put, put_inside, take
from fedjax_bandits.engine.segments import EARLY_EXCHANGES, NEVER, Segment, running_count
from fedjax_bandits.engine.turns import (
    Played,
    Scores,
    as_turns,
    check_health,
    exchange_if,
    make_pull,
    masks_exchanges,
    nothing_played,
    open_if_due,
    score,
)
from fedjax_bandits.engine.world import Slots, World, draw_ahead, draw_offers
from fedjax_bandits.interfaces import Algorithm, Draw, Problem, promise_holds
from fedjax_bandits.network.agents import only_turns
from fedjax_bandits.network.networked import unwrapped

_CPU_TURNS, _ACCELERATOR_TURNS = 16, 64  # longer stretches waste more, but take fewer steps
_STEPS_TO_A_TEST = 8  # where exchanges are masked
_MOST_NUMBERS = 2**19  # the most feature entries in one stretch
_FEWEST_TURNS = 8
_TURNS_A_SEGMENT = 72  # the fewest per agent that pay off, since its last stretch is seldom full
_TURNS_PER_EXCHANGE, _EARLY_TURNS = 9, 2**11
# A `choose_many` may rely on what any of these leaves in the state.
_STEPS = (
    "init",
    "start",
    "choose",
    "observe",
    "confirm",
    "send",
    "serve",
    "receive",
    "communicate",
)


class _Queues(NamedTuple):
    """The position and the next event of each queue."""

    cursors: Int[Array, " queues"]
    events: Int[Array, " queues"]  # 2 t for an exchange after turn t; 2 t + 1 to play turn t
    steps: Int[Array, ""]


def allows_stretches(algorithm: Algorithm, problem: Problem) -> bool:
    declared = promise_holds(algorithm, "plays_stretches", "choose", "observe", "simultaneous")
    has_queues = algorithm.simultaneous or algorithm.pairwise
    # A stretch plays ahead, so it could not leave the state as it was at a stop.
    return (
        declared and has_queues and algorithm.plays_stretches(problem) and not algorithm._may_stop()
    )


def stretch_turns(algorithm: Algorithm, problem: Problem, capacity: int) -> int:
    """Return the turns in a stretch, or 0 if single rounds are needed, or would be quicker."""
    algorithm = unwrapped(algorithm)
    if not allows_stretches(algorithm, problem) or control.is_eager():
        return 0
    pulls = problem.width if algorithm.simultaneous else 1
    longest = _CPU_TURNS if on_cpu() else _ACCELERATOR_TURNS
    turns = min(longest, _MOST_NUMBERS // (pulls * problem.arms * algorithm._matrix_size(problem)))
    if algorithm.simultaneous:
        return turns * (turns >= _FEWEST_TURNS)
    filled = capacity * problem.width >= problem.agents * _TURNS_A_SEGMENT
    return turns * (turns >= _FEWEST_TURNS and filled)


def too_busy(exchanges: Any, turns: Any) -> Any:
    """Predict from one segment whether the next has too many exchanges for stretches to be faster.

    Most algorithms exchange often at first and seldom later, so the answer is no for up to
    `EARLY_EXCHANGES` of them, and a short, early segment may have them three times as often.
    """
    allowed = turns * (1 + 2 * (turns < _EARLY_TURNS)) // _TURNS_PER_EXCHANGE
    return (exchanges > EARLY_EXCHANGES) & (exchanges > allowed)


def play_stretches(
    algorithm: Algorithm, world: World, segment: Segment, slots: Slots, state: Any, length: int = 0
) -> tuple[Any, Played]:
    """Play a segment in stretches of `length` turns, by default as `stretch_turns` chooses."""
    problem = world.problem
    length = length or stretch_turns(algorithm, problem, len(slots.agent))
    masked = masks_exchanges(algorithm, world, segment, slots, state)
    slots, turns = as_turns(algorithm, slots)
    order, starts, ends = _line_up(algorithm, problem, segment, slots)
    order = jnp.pad(order, (0, length + 1))
    offsets = jnp.arange(length, dtype=jnp.int32)
    kind = type(algorithm) if promise_holds(algorithm, "choose_many", *_STEPS) else Algorithm

    has_openings = algorithm._opens_round(problem, state, segment.before) is not False

    def next_to_play(cursor: Array, end: Array) -> Array:
        return jnp.where(cursor < end, 2 * take(order, cursor) + 1, NEVER)

    def earliest(queues: _Queues) -> tuple[Array, Array, Array]:
        """Return the next event's turn, its queue, and whether it is an exchange."""
        event = jnp.min(queues.events)
        turn = jnp.minimum(event >> 1, len(slots.agent) - 1)
        queue = jnp.int32(0) if algorithm.simultaneous else take(slots.agent, turn)
        return turn, queue, event & 1 == 0

    def unfinished(queues: _Queues) -> Array:
        return jnp.min(queues.events) < NEVER

    def play_stretch(carry: tuple[_Queues, Any, Scores]) -> tuple[_Queues, Any, Scores]:
        queues, state, scores = carry
        _, queue, waits = earliest(queues)
        cursor, end = take((queues.cursors, ends), queue)
        if masked:  # a run whose exchange comes first gets an empty stretch
            end = jnp.where(waits, cursor, end)
        # Shared draws come in blocks, so a stretch may then begin with turns that are past.
        begin = cursor if world.drawn is None else cursor // length * length
        places, indices = jax.lax.dynamic_slice_in_dim(order, begin, length), begin + offsets
        own, real = take(slots, places), (indices >= cursor) & (indices < end)
        own = own if algorithm.simultaneous else own._replace(agent=queue)
        rounds = segment.before + 1 + places // turns
        stop = end
        if has_openings:  # the stretch ends before a round that opens with an exchange
            opens = jax.vmap(functools.partial(algorithm._opens_round, problem, state))(rounds)
            stop = jnp.min(jnp.where(real & opens & (offsets > 0), indices, end))
            real = indices < stop

        offer, draws = draw_offers(world, rounds, own, stretch=True, block=begin // length)
        arms = jnp.asarray(kind.choose_many(algorithm, problem, state, offer), jnp.int32)
        active = own.active if world.drawn is None else own.active & real
        pulls = make_pull(offer, active, arms, draws.rewards, problem.replay)
        # The first call only finds the first due turn, and XLA drops the rest of its work.
        due = real & algorithm.observe(problem, state, pulls)[1]
        if problem.replay and not algorithm.simultaneous:
            due &= pulls.active
        first_due = jnp.min(jnp.where(due, offsets, length))
        kept = real & (offsets <= first_due)
        state = algorithm.observe(problem, state, only_turns(kept, pulls))[0]

        cursor = jnp.minimum(begin + jnp.minimum(first_due + 1, length), stop)
        exchange = 2 * take(order, jnp.maximum(cursor - 1, 0))
        event = jnp.where(waits | (first_due < length), exchange, next_to_play(cursor, end))
        queues = _Queues(*put(queues[:2], queue, (cursor, event)), queues.steps + real.any())
        places = jnp.where(kept, places, len(slots.agent))
        return queues, state, put_inside(scores, places, score(world, own.agent, arms, draws))

    def play_to_exchange(carry: tuple[_Queues, Any, Played]) -> tuple[_Queues, Any, Played]:
        def goes_on(carry: tuple[_Queues, Any, Scores]) -> Array:
            turn, _, must_stop = earliest(carry[0])
            if has_openings:
                opens = algorithm._opens_round(problem, carry[1], segment.before + 1 + turn)
                must_stop |= opens & (turn > first)
            return any_run(unfinished(carry[0])) & ~any_run(must_stop)

        queues, state, played = carry
        if has_openings:  # then agents act at once, so there is one queue and a turn is a round
            first, _, is_exchange = earliest(queues)
            is_next = ~is_exchange & (queues.events[0] < NEVER)
            state, played = open_if_due(
                algorithm, problem, segment, segment.before + 1 + first, state, played, is_next
            )
        start = (queues, state, played.scores)
        loop = functools.partial(control.while_loop, goes_on, play_stretch)
        queues, state, scores = play_stretch(start) if masked else fused(loop, start)
        turn, queue, due = earliest(queues)
        # Draw the pull again. XLA removes this work if the exchange reads only its agent and round.
        own = take(slots, turn)
        offer, draws = draw_offers(world, segment.before + 1 + turn // turns, own)
        pull = make_pull(offer, own.active, take(scores.arms, turn), draws.rewards, problem.replay)
        played = played._replace(scores=scores)
        with masking(masked):
            state, played = exchange_if(due, algorithm, problem, segment, pull, state, played)
        event = next_to_play(*take((queues.cursors, ends), queue))
        return queues._replace(events=put(queues.events, queue, event)), state, played

    queues = _Queues(starts, next_to_play(starts, ends), jnp.int32(0))
    queues, state, played = until_all_finish(
        lambda carry: unfinished(carry[0]),
        play_to_exchange,
        (queues, state, nothing_played(algorithm, segment, slots, world)),
        _STEPS_TO_A_TEST if masked else 1,
    )
    played = check_health(algorithm, problem, state, segment.before + segment.length, played)
    return state, played._replace(steps=queues.steps)


def draw_for_stretches(algorithm: Algorithm, world: World, segment: Segment, slots: Slots) -> Draw:
    """Return the `world.drawn` that `play_stretches` would read, for agents that act in turn."""
    length = stretch_turns(algorithm, world.problem, len(slots.agent))
    slots, _ = as_turns(algorithm, slots)
    order, _, ends = _line_up(algorithm, world.problem, segment, slots)
    blocks = take(slots, jnp.pad(order, (0, -len(order) % length)).reshape(-1, length))
    return draw_ahead(world, blocks, -(-ends[-1] // length), stretch=True)


def _line_up(
    algorithm: Algorithm, problem: Problem, segment: Segment, slots: Slots
) -> tuple[Array, Array, Array]:
    """Return the turns to play, queue after queue, and where each queue starts and ends."""
    count = len(slots.agent)
    turns = jnp.arange(count, dtype=jnp.int32)
    if algorithm.simultaneous:
        return turns, jnp.zeros(1, jnp.int32), segment.length[None]
    queues = jnp.where(slots.active, slots.agent, problem.agents)
    if not on_cpu():
        order = jnp.argsort(queues).astype(jnp.int32)
        bounds = jnp.searchsorted(queues[order], jnp.arange(problem.agents + 1)).astype(jnp.int32)
        return order, bounds[:-1], bounds[1:]

    # On a CPU a counting sort is faster than `argsort`, and XLA can fuse its loops.
    def join(turn: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (order, tails), queue = carry, take(queues, turn)
        return put(order, take(tails, queue), turn), put(tails, queue, take(tails, queue) + 1)

    sizes = add(jnp.zeros(problem.agents + 1, jnp.int32), queues, jnp.int32(1))
    starts = running_count(sizes) - sizes
    order = control.fori_loop(np.int32(0), segment.length * problem.width, join, (turns, starts))[0]
    return order, starts[:-1], starts[1:]

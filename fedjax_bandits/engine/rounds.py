"""Playing a segment one turn at a time. This works for every algorithm."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from fedjax_bandits._jax import control
from fedjax_bandits._jax.branching import any_run, while_others_run
from fedjax_bandits._jax.fusing import fused
from fedjax_bandits._jax.stacks import put, take, take_set
from fedjax_bandits.engine.masked_rounds import masks_turns, play_masked_rounds
from fedjax_bandits.engine.segments import Segment, block_rounds, power_of_two
from fedjax_bandits.engine.stopping import is_running
from fedjax_bandits.engine.turns import (
    Played,
    as_turns,
    check_answer,
    check_health,
    concluded,
    exchange_if,
    learn_from,
    learn_if,
    make_pull,
    masks_exchanges,
    nothing_played,
    open_if_due,
    score,
)
from fedjax_bandits.engine.world import Slots, World, draw_ahead, draw_offers
from fedjax_bandits.interfaces import Algorithm, Draw, Offer

_CHUNK_NUMBERS = 2**14  # the most feature entries drawn at once, so that they fit the CPU's cache

_Turn = tuple[Array, Array, Any, Array]  # its index, whether an exchange is due, the state and arms


class _Progress(NamedTuple):
    turn: Int[Array, ""]
    state: Any
    played: Played


def play_rounds(
    algorithm: Algorithm, world: World, segment: Segment, slots: Slots, state: Any
) -> tuple[Any, Played]:
    """Play a segment turn by turn, to its end or until the run stops."""
    given = (algorithm, world, segment, slots, state)
    is_masked = masks_turns(algorithm, state) and masks_exchanges(*given)
    state, played = (play_masked_rounds if is_masked else _play_in_step)(*given)
    return state, concluded(algorithm, world, slots, state, played)


def _play_in_step(
    algorithm: Algorithm, world: World, segment: Segment, slots: Slots, state: Any
) -> tuple[Any, Played]:
    """The runs of a batch keep step. For speed, draws and scores are computed in chunks."""
    problem = world.problem
    slots, turns = as_turns(algorithm, slots)
    block, total = block_rounds(problem.width), segment.length * turns
    chunk = _chunk_turns(world, turns)

    def play_chunk(progress: _Progress) -> _Progress:
        first, state, played = progress
        own = jax.tree.map(lambda rows: lax.dynamic_slice_in_dim(rows, first, chunk), slots)
        rounds = segment.before + 1 + (first + jnp.arange(chunk, dtype=jnp.int32)) // turns
        offers, draws = draw_offers(world, rounds, own, block=first // chunk)
        length = jnp.minimum(chunk, total - first)
        state, played, arms = _play_turns(
            algorithm, world, segment, (offers, own.active, draws), first, length, state, played
        )
        write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        scores = score(world, own.agent, arms, draws)
        played = played._replace(scores=jax.tree.map(write, played.scores, scores))
        return _Progress(first + length, state, played)

    def play_block(progress: _Progress) -> _Progress:
        before = segment.before + progress.turn // turns
        stop = jnp.minimum(progress.turn + block * turns, total)
        turn, state, played = control.while_loop(_is_before(stop), play_chunk, progress)
        end = segment.before + stop // turns
        health = played.without_traffic()._replace(scores=None)  # type: ignore[arg-type]
        health = control.cond(
            segment.has_check(before, end),
            lambda: check_health(algorithm, problem, state, end, health),
            lambda: health,
        )
        played = played._replace(risk=health.risk, unsound_round=health.unsound_round)
        return _Progress(turn, state, played)

    played = nothing_played(algorithm, segment, slots, world)
    played = check_answer(algorithm, problem, state, segment.before + 1, 0, played)
    start = _Progress(jnp.int32(0), state, played)
    turn, state, played = control.while_loop(_is_before(total), play_block, start)
    return state, played._replace(steps=turn)


def _is_before(end: Array) -> Callable[[tuple], Array]:
    """Return the test of a loop whose carry begins with a turn, the state and what was played."""

    def holds(carry: tuple) -> Array:
        turn, _, played, *_ = carry
        return turn < end if played.stop is None else (turn < end) & any_run(played.stop.answer < 0)

    return holds


def draw_for_rounds(algorithm: Algorithm, world: World, segment: Segment, slots: Slots) -> Draw:
    """Return the `world.drawn` that `play_rounds` would read."""
    slots, turns = as_turns(algorithm, slots)
    chunk = _chunk_turns(world, turns)
    chunks = jax.tree.map(lambda rows: rows.reshape(-1, chunk, *rows.shape[1:]), slots)
    return draw_ahead(world, chunks, -(-segment.length * turns // chunk), stretch=False)


def _chunk_turns(world: World, turns: int) -> int:
    problem = world.problem
    drawn_per_arm = problem.dim if world.pool_regrets is None else 1
    numbers = problem.arms * drawn_per_arm * problem.width // turns
    return min(block_rounds(problem.width), power_of_two(_CHUNK_NUMBERS // numbers))


def _play_turns(
    algorithm: Algorithm,
    world: World,
    segment: Segment,
    drawn: tuple[Offer, Array, Draw],
    before: Array,
    length: Array,
    state: Any,
    played: Played,
) -> tuple[Any, Played, Array]:
    """Play `length` turns of the chunk that follows `before` turns. Also return the arms chosen."""
    problem, (offers, actives, draws) = world.problem, drawn
    looked_up = world.pool_regrets is not None  # a pool's features are cheaper to index than copy
    offers = offers._replace(features=None) if looked_up else offers  # type: ignore[arg-type]

    def turn_of(index: Array) -> tuple[Offer, Array, Array]:
        offer, active, rewards = take((offers, actives, draws.rewards), index)
        if looked_up:
            assert problem.pool is not None
            offer = offer._replace(features=take_set(problem.pool.features, offer.info["set"]))
        if draws.available is None:  # XLA optimises a constant mask away
            offer = offer._replace(available=jnp.ones_like(offer.available))
        return offer, active, rewards

    def play_turn(plays: Array | None, carry: _Turn) -> _Turn:
        index, _, state, arms = carry
        offer, active, rewards = turn_of(index)
        arm = jnp.asarray(algorithm.choose(problem, state, offer), jnp.int32)
        active = active if plays is None else active & plays
        learn = learn_from if plays is None else functools.partial(learn_if, plays)
        pull = make_pull(offer, active, arm, rewards, problem.replay)
        state, due = learn(algorithm, problem, state, pull)
        return index + 1, due, state, put(arms, index, arm)

    def goes_on(first: Array, plays: Array | None, carry: _Turn) -> Array:
        index, must_leave, state, _ = carry
        opens = algorithm._opens_round(problem, state, take(offers.round, index))
        if opens is not False:
            must_leave |= opens & (index > first)
        if plays is not None:
            must_leave = plays & (must_leave | ~is_running(algorithm, problem, state))
        return (index < length) & ~any_run(must_leave)

    def play_to_exchange(
        carry: tuple[Array, Any, Played, Array],
    ) -> tuple[Array, Any, Played, Array]:
        index, state, played, arms = carry
        round, is_played = take(offers.round, index), played.unless_stopped(True)
        state, played = open_if_due(algorithm, problem, segment, round, state, played, is_played)
        played = check_answer(algorithm, problem, state, round, before + index, played)
        plays = None if played.stop is None else ~while_others_run(played.stop.answer >= 0)
        test, body = functools.partial(goes_on, index, plays), functools.partial(play_turn, plays)
        loop = functools.partial(control.while_loop, test, body)
        index, due, state, arms = fused(loop, (index, jnp.bool_(False), state, arms))
        offer, active, rewards = turn_of(index - 1)
        pull = make_pull(offer, active, take(arms, index - 1), rewards, problem.replay)
        state, played = exchange_if(due, algorithm, problem, segment, pull, state, played)
        played = check_answer(algorithm, problem, state, pull.round, before + index, played)
        return index, state, played, arms

    start = (jnp.int32(0), state, played, jnp.zeros(actives.shape, jnp.int32))
    return control.while_loop(_is_before(length), play_to_exchange, start)[1:]

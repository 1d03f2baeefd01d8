"""Playing a segment one turn at a time on an accelerator, with hardly any test that it waits for.

The runs of a batch do not keep step. Each pass is a fixed `scan` over a chunk of turns, in which a
run stands still once its exchange is due. Then all runs compute an exchange, and those that were
due keep it. So a batch takes as many passes as its busiest run, and not one for every exchange.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from fedjax_bandits._jax import control
from fedjax_bandits._jax.branching import until_all_finish
from fedjax_bandits._jax.masking import masking, select
from fedjax_bandits._jax.stacks import take
from fedjax_bandits.engine.segments import Segment, block_rounds, power_of_two
from fedjax_bandits.engine.stopping import is_running
from fedjax_bandits.engine.turns import (
    Played,
    as_turns,
    check_answer,
    check_health,
    exchange_if,
    ignores_empty_slots,
    learn_if,
    make_pull,
    nothing_played,
    score,
)
from fedjax_bandits.engine.world import Slots, World, draw_offers
from fedjax_bandits.interfaces import Algorithm
from fedjax_bandits.interfaces.wrapper import innermost
from fedjax_bandits.network.exchange import both
from fedjax_bandits.network.networked import never_exchanges
from fedjax_bandits.network.peer import Peer

_CHUNK_NUMBERS = 2**16  # the most feature entries that a run draws at once
_MOST_MASKED_NUMBERS = 2**18  # in a state that every turn must select
_TURNS_TO_AN_EXCHANGE = 8  # with more, turns are wasted; with fewer, exchanges are
_TURNS_TO_A_TEST = 128


def masks_turns(algorithm: Algorithm, state: Any) -> bool:
    """Tell whether a run can stand still without a costly pass over its state in every turn."""
    numbers = sum(leaf.size for leaf in jax.tree.leaves(state))
    return ignores_empty_slots(algorithm) or numbers <= _MOST_MASKED_NUMBERS


def play_masked_rounds(
    algorithm: Algorithm, world: World, segment: Segment, slots: Slots, state: Any
) -> tuple[Any, Played]:
    """Play a segment as `play_rounds` does, if `masks_turns` and `masks_exchanges` allow it."""
    problem = world.problem
    slots, turns = as_turns(algorithm, slots)
    block, total = block_rounds(problem.width), segment.length * turns
    numbers = problem.arms * problem.dim * problem.width // turns
    chunk = min(block, power_of_two(_CHUNK_NUMBERS // numbers))
    if not never_exchanges(algorithm):  # peers mostly send in every round
        chunk = min(chunk, 1 if isinstance(innermost(algorithm), Peer) else _TURNS_TO_AN_EXCHANGE)

    def play_turn(carry: tuple[Array, Array, Any], row: Any) -> tuple[Any, Array]:
        (turn, due, state), (place, offer, active, rewards) = carry, row
        plays = both((place == turn) & (turn < total) & ~due, is_running(algorithm, problem, state))
        arm = jnp.asarray(algorithm.choose(problem, state, offer), jnp.int32)
        pull = make_pull(offer, active & plays, arm, rewards, problem.replay)
        state, is_due = learn_if(plays, algorithm, problem, state, pull)
        return (turn + plays, due | is_due, state), arm

    def play_chunk(carry: tuple[Array, Any, Played]) -> tuple[Array, Any, Played]:
        """Play on from `began` in its chunk, to the chunk's end or through the next exchange."""
        began, state, played = carry
        first = jnp.minimum(began // chunk * chunk, len(slots.agent) - chunk)
        read = functools.partial(lax.dynamic_slice_in_dim, start_index=first, slice_size=chunk)
        own, places = jax.tree.map(read, slots), first + jnp.arange(chunk, dtype=jnp.int32)
        offers, draws = draw_offers(world, segment.before + 1 + places // turns, own)
        rows = (places, offers, own.active, draws.rewards)
        (turn, due, state), arms = control.scan(play_turn, (began, jnp.bool_(False), state), rows)

        def write(scores: Array, new: Array) -> Array:
            new = jax.vmap(jnp.where)(places >= began, new, read(scores))
            return lax.dynamic_update_slice_in_dim(scores, new, first, 0)

        scores = jax.tree.map(write, played.scores, score(world, own.agent, arms, draws))
        last = jnp.maximum(turn - 1 - first, 0)
        pull = make_pull(*take((offers, own.active, arms, draws.rewards), last), problem.replay)
        with masking():
            played = played._replace(scores=scores)
            state, played = exchange_if(due, algorithm, problem, segment, pull, state, played)
            played = check_answer(algorithm, problem, state, pull.round, turn, played)
            return turn, state, with_health(turn, state, played)

    def with_health(turn: Array, state: Any, played: Played) -> Played:
        """Check at the end of a block that holds one of the segment's checks."""
        before = segment.before + (turn - 1) // (block * turns) * block
        end = segment.before + turn // turns
        ends_block = (turn % (block * turns) == 0) | (turn == total)
        checked = check_health(algorithm, problem, state, end, played)
        return select(ends_block & segment.has_check(before, end), checked, played)

    def unfinished(carry: tuple[Array, Any, Played]) -> Array:
        return carry[2].unless_stopped(carry[0] < total)

    played = nothing_played(algorithm, segment, slots, world)
    played = check_answer(algorithm, problem, state, segment.before + 1, 0, played)
    start, passes = (jnp.int32(0), state, played), max(1, _TURNS_TO_A_TEST // chunk)
    turn, state, played = until_all_finish(unfinished, play_chunk, start, passes)
    return state, played._replace(steps=turn)

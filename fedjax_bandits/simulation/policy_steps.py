"""The pure functions that `Policy` compiles: the parts of `engine.step`, on the user's own arms."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from fedjax_bandits._jax import control, fusing, random
from fedjax_bandits._jax.linalg import on_cpu
from fedjax_bandits._jax.retracing import afresh
from fedjax_bandits._jax.stacks import stack
from fedjax_bandits.engine.step import Sent, exchange, finish_turn, health_of, open_round
from fedjax_bandits.engine.stopping import answer_of
from fedjax_bandits.engine.turns import first_state, learn_from, make_pull
from fedjax_bandits.engine.world import World, in_working_precision, key_of_pull
from fedjax_bandits.interfaces import Algorithm, Offer, Pull
from fedjax_bandits.network.networked import may_open_rounds
from fedjax_bandits.simulation.policy_packing import Packed, pack, unpack
from fedjax_bandits.simulation.policy_turns import Rows
from fedjax_bandits.simulation.process import is_debugging

_FUSED_DIM = 64  # above it, the libraries' matrix products gain more than fusing does
_SAMPLED_NUMBERS, _MOST_SAMPLES_AT_ONCE = 2**22, 250
_SAMPLING = 2 << 28  # counters from here on are used by no pull's `bits` or `key`


class Programs:
    """The functions below, each compiled at its first call. Those that return a state reuse it."""

    def __init__(self, algorithm: Algorithm, world: World) -> None:
        reading = functools.partial(_compiled, algorithm=algorithm, world=world)
        updating = functools.partial(reading, donate_argnums=0)
        self.start, self.health, self.answer = reading(start), reading(health), reading(answer)
        self.choose, self.count_choices = reading(choose), reading(count_choices)
        self.advance = updating(advance)
        self.observe_late, self.end_round = updating(observe_late), updating(end_round)


def _compiled(step: Callable[..., Any], algorithm: Algorithm, world: World, **options: Any) -> Any:
    """Jit a function. The algorithm's numbers are compiled in, as passing them is slow."""
    fuses = fusing.SUPPORTED and on_cpu() and algorithm._matrix_size(world.problem) <= _FUSED_DIM

    def call(*arguments: Any) -> Any:
        with fusing.fusing(fuses and not is_debugging()):
            return step(algorithm, world, *arguments)

    return jax.jit(afresh(call), compiler_options=fusing.FUSING_OPTIONS if fuses else {}, **options)


def start(algorithm: Algorithm, world: World) -> Packed:
    return pack(first_state(algorithm, world))


def advance(
    algorithm: Algorithm, world: World, packed: Packed, turns: Rows
) -> tuple[Packed, Array]:
    """Learn from all rows of `turns` but the last, and then choose for that. Either may be blank.

    Return the state, and a vector of the arm, the final answer or -1, whether traffic was
    uncounted, and the messages of the exchange and of the round's opening.
    """

    def step(packed: Packed) -> tuple[Packed, Array]:
        played = turns.at(slice(-1) if algorithm.simultaneous else 0)
        offered = turns.at(-1)
        state, exchanged = control.provided(
            turns.numbers[0, 0] > 0,
            lambda carry: finish_turn(algorithm, world.problem, carry[0], _pull(world, played)),
            (unpack(packed), Sent.nothing()),
        )
        state, delivered = _opened(algorithm, world, state, offered)
        arm = control.cond(
            offered.numbers[0] > 0,
            lambda: _choose(algorithm, world, state, offered),
            lambda: jnp.int32(-1),
        )
        uncounted = exchanged.uncounted | delivered.uncounted
        outcome = [arm, _answer(algorithm, world, state), uncounted]
        return pack(state), jnp.stack([*outcome, exchanged.messages, delivered.messages])

    return fusing.fused(step, packed)


def choose(algorithm: Algorithm, world: World, packed: Packed, turns: Rows) -> Array:
    """Choose for the only row of `turns`."""
    return fusing.fused(lambda: _choose(algorithm, world, unpack(packed), turns.at(0)))


def observe_late(
    algorithm: Algorithm, world: World, packed: Packed, turns: Rows
) -> tuple[Packed, Array]:
    """Teach some of the agents that act at once. Say whether any now calls for an exchange."""
    state, _, due = _observe_some(algorithm, world, unpack(packed), turns)
    return pack(state), due


def end_round(
    algorithm: Algorithm, world: World, packed: Packed, turns: Rows, called: Array
) -> tuple[Packed, Sent]:
    """End a round of agents that act at once, though some of its rewards may be missing."""
    state, pull, due = _observe_some(algorithm, world, unpack(packed), turns)
    state, sent = exchange(due | called, algorithm, world.problem, state, pull)
    return pack(state), sent


def count_choices(
    algorithm: Algorithm, world: World, packed: Packed, turns: Rows, samples: Array
) -> Array:
    """Count how often each arm is chosen for the only row, with other random numbers each time.

    The first sample has the turn's own numbers. So the arm that will be chosen is always counted.
    """
    problem, key, turn = world.problem, world.keys.choices, turns.at(0)
    state = _opened(algorithm, world, unpack(packed), turn)[0]
    numbers = problem.arms * problem.dim * (problem.width if algorithm.simultaneous else 1)
    at_once = int(np.clip(_SAMPLED_NUMBERS // numbers, 1, _MOST_SAMPLES_AT_ONCE))

    def sample(index: Array) -> Array:
        other = jnp.stack(random.threefry(key, turn.numbers[2], _SAMPLING + index))
        choices = random.to_key(jnp.where(index == 0, jax.random.key_data(key), other))
        rekeyed = world._replace(keys=world.keys._replace(choices=choices))
        arm = _choose(algorithm, rekeyed, state, turn)
        return (arm == jnp.arange(problem.arms, dtype=jnp.int32)) & (index < samples)

    def add_samples(block: Array, counts: Array) -> Array:
        indices = block * at_once + jnp.arange(at_once, dtype=jnp.int32)
        return counts + jnp.sum(control.each(sample, indices), axis=0, dtype=jnp.int32)

    none = jnp.zeros(problem.arms, jnp.int32)
    return control.fori_loop(np.int32(0), -(-samples // at_once), add_samples, none)


def answer(algorithm: Algorithm, world: World, packed: Packed) -> Array:
    return _answer(algorithm, world, unpack(packed))


def health(algorithm: Algorithm, world: World, packed: Packed, uncounted: Array) -> Any:
    return health_of(algorithm, world.problem, unpack(packed), uncounted)


@jax.jit
def copy_of(packed: Packed) -> Any:
    return jax.tree.map(jnp.copy, unpack(packed))


def _opened(algorithm: Algorithm, world: World, state: Any, turn: Rows) -> tuple[Any, Sent]:
    return control.provided(
        may_open_rounds(algorithm) and turn.opens_round & (_answer(algorithm, world, state) < 0),
        lambda carry: open_round(algorithm, world.problem, carry[0], turn.numbers[0]),
        (state, Sent.nothing()),
    )


def _answer(algorithm: Algorithm, world: World, state: Any) -> Array:
    found = answer_of(algorithm, world.problem, state)
    return jnp.int32(-1) if found is None else found


def _choose(algorithm: Algorithm, world: World, state: Any, turn: Rows) -> Array:
    final = _answer(algorithm, world, state)
    return jnp.where(final >= 0, final, _own_choice(algorithm, world, state, turn))


def _own_choice(algorithm: Algorithm, world: World, state: Any, turn: Rows) -> Array:
    problem = world.problem
    if not algorithm.simultaneous:
        return jnp.int32(algorithm.choose(problem, state, _offer(world, turn, turn.numbers)))
    # The others' offers are not known yet. Each is shown this one, and only one choice is kept.
    place = turn.numbers[1] * (problem.width > 1)
    others = jnp.arange(problem.width, dtype=jnp.int32) - place
    numbers = turn.numbers + others[:, None] * np.array([0, 1, 1], np.int32)
    offers = _offers(world, stack(turn, problem.width), numbers)
    return jnp.int32(algorithm.choose(problem, state, offers)[place])


def _observe_some(
    algorithm: Algorithm, world: World, state: Any, turns: Rows
) -> tuple[Any, Pull, Array]:
    """Observe as `Networked` does with a link on the rewards: a missing one is an empty slot."""
    pull = _pull(world, turns, active=turns.learnt_round > 0)
    problem = dataclasses.replace(world.problem, everyone=False)
    state, due = learn_from(algorithm, problem, state, pull)
    return state, pull, due


def _pull(world: World, turn: Rows, active: Any = True) -> Pull:
    offer = (_offers if turn.arm.ndim else _offer)(world, turn, turn.numbers)
    rewards = jnp.broadcast_to(turn.reward[..., None], offer.available.shape)
    pull = make_pull(offer, jnp.full(turn.arm.shape, active), turn.arm, rewards)
    return pull._replace(round=jnp.maximum(offer.round, turn.learnt_round.ravel()[0]))


def _offer(world: World, turn: Rows, numbers: Array) -> Offer:
    round, agent, pull = numbers
    bits, key = random.bits(world.keys.choices, pull), key_of_pull(world.keys.choices, pull)
    features, available = turn.features_and_mask(world.problem.arms)
    return Offer(round, agent, features, available, bits, key, in_working_precision(turn.info))


def _offers(world: World, turns: Rows, numbers: Array) -> Offer:
    """Return the offers of a round whose agents act at once."""
    offers = jax.vmap(functools.partial(_offer, world))(turns, numbers)
    return offers._replace(round=offers.round[0])

"""One seed's world: its instance of the problem, and its draws.

Draws depend only on the seed and on the index of the round or the pull, so every algorithm
meets the same ones, however the work is cut up. Arrivals and tie-breaks are drawn a block of
rounds at a time. Arms are drawn a round at a time, while they fit in the nearest cache.
"""

import functools
import math
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt32

from fedjax_bandits.interfaces import Arrivals, Draw, Environment, Offer, Problem
from fedjax_bandits.kernels import random
from fedjax_bandits.kernels.stacks import stack

Tree = TypeVar("Tree")

_BLOCK_PULLS = 2**11
_MOST_BLOCK_ROUNDS = 128


class Keys(NamedTuple):
    instance: PRNGKeyArray
    arrivals: PRNGKeyArray
    pulls: PRNGKeyArray
    choices: PRNGKeyArray
    algorithm: PRNGKeyArray


class World(NamedTuple):
    env: Environment
    arrivals: Arrivals
    keys: Keys
    instance: Any
    problem: Problem


class Slots(NamedTuple):
    """The places to act in a round. Those that are empty, or past the horizon, are not active."""

    round: Int[Array, "*rounds"]
    agent: Int[Array, "*rounds width"]
    active: Bool[Array, "*rounds width"]
    pull: Int[Array, "*rounds width"]
    bits: UInt32[Array, "*rounds width"]
    key: PRNGKeyArray


def in_working_precision(tree: Tree) -> Tree:
    """Cast floats to JAX's default dtype, so that no input promotes or demotes the state."""

    def cast(leaf: Any) -> Array:
        leaf = jnp.asarray(leaf)
        return leaf.astype(float) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(cast, tree)


def make_world(env: Environment, arrivals: Arrivals, key: PRNGKeyArray, rounds: int) -> World:
    env, arrivals = in_working_precision((env, arrivals))
    keys = Keys(*map(random.to_key, jax.random.bits(key, (len(Keys._fields), 2), jnp.uint32)))
    instance = env.init(keys.instance, arrivals.agents)
    sample = jax.eval_shape(env.draw, instance, keys.pulls, jnp.int32(0), jnp.int32(0))
    arms, dim = sample.features.shape
    problem = Problem(
        agents=int(arrivals.agents),
        arms=arms,
        dim=dim,
        models=arms if env.per_arm else 1,
        rounds=rounds,
        width=int(arrivals.width),
        everyone=arrivals.everyone,
        info=tuple(sample.info or ()),
        pool=in_working_precision(env.pool(instance, arrivals.agents)),
        sample_set=env.set_sampler(instance),
    )
    return World(env, arrivals, keys, instance, problem)


def block_rounds(problem: Problem) -> int:
    """Return the rounds in a block. They depend on the sizes alone, so sums round the same way."""
    fitting = _BLOCK_PULLS // problem.width
    return min(2 ** max(fitting.bit_length() - 1, 0), _MOST_BLOCK_ROUNDS, problem.rounds)


def block_count(problem: Problem) -> int:
    return math.ceil(problem.rounds / block_rounds(problem))


def draw_block(world: World, block: Int[Array, ""], pulls_before: Int[Array, ""]) -> Slots:
    length = block_rounds(world.problem)
    indices = block * length + jnp.arange(length, dtype=jnp.int32)
    agents = jax.vmap(world.arrivals.draw, (None, 0))(world.keys.arrivals, indices)
    active = (agents >= 0) & (indices < world.problem.rounds)[:, None]
    agents = jnp.maximum(agents, 0).astype(jnp.int32)
    pulls = (
        pulls_before + jnp.cumsum(active.ravel(), dtype=jnp.int32).reshape(active.shape) - active
    )

    def choice_randomness(pull: Array) -> tuple[Array, PRNGKeyArray]:
        words = random.bits(world.keys.choices, pull, (2,), stream=1)
        return random.bits(world.keys.choices, pull), random.to_key(words)

    return Slots(indices + 1, agents, active, pulls, *jax.vmap(jax.vmap(choice_randomness))(pulls))


def draw_round(world: World, slots: Slots) -> tuple[Offer, Draw]:
    """Return what the round's agents see, and the whole draws, each with a leading [width]."""
    draw = functools.partial(world.env.draw, world.instance, world.keys.pulls)
    if world.problem.width > 1:
        draws = jax.vmap(draw)(slots.pull, slots.agent)
    else:  # mapping over an axis of length 1 would leave XLA copying between equal layouts
        draws = stack(draw(slots.pull[0], slots.agent[0]), 1)
    draws = in_working_precision(draws)
    available = jnp.ones(draws.means.shape, bool) if draws.available is None else draws.available
    offer = Offer(
        slots.round, slots.agent, draws.features, available, slots.bits, slots.key, draws.info or {}
    )
    return offer, draws

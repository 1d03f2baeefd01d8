"""One seed's world: its instance of the problem, and its draws, made a block of rounds at a time.

Draws depend only on the seed and on the index of the round or the pull, so every algorithm
meets the same ones, however the work is cut up.
"""

import math
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from fedjax_bandits.interfaces import Arrivals, Environment, Offer, Problem
from fedjax_bandits.kernels import random

Tree = TypeVar("Tree")

_BLOCK_VALUES = 2**15  # features in one seed's block: few enough to stay in a core's cache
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


class Block(NamedTuple):
    """The draws of some consecutive rounds. Slots past the horizon are not active."""

    offer: Offer  # `round` is [rounds]; the rest starts [rounds, width]
    active: Bool[Array, "rounds width"]
    means: Float[Array, "rounds width arms"]
    rewards: Float[Array, "rounds width arms"]


def in_working_precision(tree: Tree) -> Tree:
    """Cast floats to JAX's default dtype, so that no input promotes or demotes the state."""

    def cast(leaf: Any) -> Array:
        leaf = jnp.asarray(leaf)
        return leaf.astype(float) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(cast, tree)


def make_world(env: Environment, arrivals: Arrivals, key: PRNGKeyArray, rounds: int) -> World:
    env, arrivals = in_working_precision((env, arrivals))
    keys = Keys(*map(_threefry_key, jax.random.bits(key, (len(Keys._fields), 2), jnp.uint32)))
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
    fitting = _BLOCK_VALUES // (problem.width * problem.arms * problem.dim)
    return min(2 ** max(fitting.bit_length() - 1, 0), _MOST_BLOCK_ROUNDS, problem.rounds)


def block_count(problem: Problem) -> int:
    return math.ceil(problem.rounds / block_rounds(problem))


def draw_block(world: World, block: Int[Array, ""], pulls_before: Int[Array, ""]) -> Block:
    length = block_rounds(world.problem)
    indices = block * length + jnp.arange(length, dtype=jnp.int32)
    agents = jax.vmap(world.arrivals.draw, (None, 0))(world.keys.arrivals, indices)
    active = (agents >= 0) & (indices < world.problem.rounds)[:, None]
    agents = jnp.maximum(agents, 0).astype(jnp.int32)
    pulls = (
        pulls_before + jnp.cumsum(active.ravel(), dtype=jnp.int32).reshape(active.shape) - active
    )

    def draw_pull(pull: Array, agent: Array) -> tuple[Offer, Array, Array]:
        draw = world.env.draw(world.instance, world.keys.pulls, pull, agent)
        offer = Offer(
            round=None,  # type: ignore[arg-type]
            agent=agent,
            features=draw.features,
            available=draw.available,  # type: ignore[arg-type]
            bits=random.bits(world.keys.choices, pull),
            key=_threefry_key(random.bits(world.keys.choices, pull, (2,), stream=1)),
            info=draw.info or {},
        )
        return offer, draw.means.astype(float), draw.rewards.astype(float)

    offer, means, rewards = jax.vmap(jax.vmap(draw_pull))(pulls, agents)
    return Block(offer._replace(round=indices + 1), active, means, rewards)


def _threefry_key(words: Array) -> PRNGKeyArray:
    return jax.random.wrap_key_data(words, impl="threefry2x32")

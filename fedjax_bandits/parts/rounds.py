"""Mapping one agent's step over the agents of a round, for algorithms that act at once."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from fedjax_bandits._jax.stacks import put_inside, take
from fedjax_bandits.protocols import Offer, Problem, Pull

Agents = TypeVar("Agents")

# All of a round's agents share its number.
OFFER_AXES = Offer(None, *[0] * 6)  # type: ignore[arg-type]
PULL_AXES = Pull(None, *[0] * 5, OFFER_AXES)  # type: ignore[arg-type, call-arg]


def for_each_offer(
    problem: Problem, choose: Callable[[Agents, Offer], Array], agents: Agents, offer: Offer
) -> Array:
    """Call `choose` with each offer and its agent's row of `agents`."""
    rows = agents if problem.everyone else take(agents, offer.agent)
    return jax.vmap(choose, (0, OFFER_AXES))(rows, offer)


def update_agents(
    problem: Problem, update: Callable[[Agents, Pull], Agents], agents: Agents, pull: Pull
) -> Agents:
    """Replace each active agent's row of `agents` by `update(row, pull)`."""
    update_all = jax.vmap(update, (0, PULL_AXES))
    if problem.everyone:
        return update_all(agents, pull)
    rows = update_all(take(agents, pull.agent), pull)
    targets = jnp.where(pull.active, pull.agent, problem.agents)
    return put_inside(agents, targets, rows)


def over_stretch(values: Array, pull: Pull) -> Array:
    """Sum over the rounds, if `pull` is a stretch of them."""
    return jnp.sum(values, axis=0, dtype=values.dtype) if pull.round.ndim else values

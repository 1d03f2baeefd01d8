"""One algorithm's round: choose, observe, and communicate if that is due."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from fedjax_bandits.interfaces import Algorithm, Offer, Problem, Pull
from fedjax_bandits.kernels import control
from fedjax_bandits.kernels.branching import when, when_row
from fedjax_bandits.kernels.linalg import once
from fedjax_bandits.kernels.stacks import take
from fedjax_bandits.simulation.totals import Ledger, charge


class Network(NamedTuple):
    """An algorithm's state, and what it has sent."""

    state: Any
    ledger: Ledger


def play_round(
    algorithm: Algorithm,
    network: Network,
    problem: Problem,
    offer: Offer,
    active: Bool[Array, " width"],
    rewards: Float[Array, "width arms"],
) -> tuple[Network, Int[Array, " width"]]:
    """Let the round's agents act, at once or in turn. Return the arms that they chose."""

    def turn(network: Network, slot: Any) -> tuple[Network, Array]:
        own, active, rewards = slot
        own = Offer(offer.round, *own)
        arm = jnp.asarray(algorithm.choose(problem, network.state, own), jnp.int32)
        pull = make_pull(own, active, arm, rewards)
        state, due = algorithm.observe(problem, network.state, pull)
        network = Network(state, network.ledger)
        if due is not False:
            # Time alone can make a synchronous exchange due, even in a round with nobody in it.
            counts = offer.round <= problem.rounds if algorithm.simultaneous else active
            due = jnp.logical_and(due, counts)
            network = _communicate_if(due, network, algorithm, problem, pull)
        return network, arm

    slots = (offer[1:], active, rewards)
    if algorithm.simultaneous:
        return turn(network, slots)
    if problem.width > 1:
        return control.scan(turn, network, slots)
    network, arm = turn(network, take(slots, 0))
    return network, arm[None]


def make_pull(offer: Offer, active: Array, arm: Array, rewards: Array) -> Pull:
    arm = jnp.clip(arm, 0, rewards.shape[-1] - 1)
    features = once(lambda: jnp.where(active[..., None], of_arm(offer.features, arm), 0))
    reward = jnp.where(active, of_arm(rewards, arm), 0)
    return Pull(offer.round, offer.agent, active, arm, features, reward, offer)


def of_arm(values: Array, arm: Array) -> Array:
    """Index the axis that follows the leading axes of `arm`."""
    if arm.ndim:
        return jax.vmap(of_arm)(values, arm)
    return jax.lax.dynamic_index_in_dim(values, arm, keepdims=False, allow_negative_indices=False)


def _communicate_if(
    due: Array, network: Network, algorithm: Algorithm, problem: Problem, pull: Pull
) -> Network:
    if not algorithm.pairwise:
        return when(due, _communicate, network, algorithm, problem, pull)
    agents, rest = network.state.agents, _with_agents(network, None)
    agents, rest = when_row(
        due, _communicate_pair, agents, pull.agent, rest, algorithm, problem, pull
    )
    return _with_agents(rest, agents)


def _communicate(network: Network, algorithm: Algorithm, problem: Problem, pull: Pull) -> Network:
    state, traffic = algorithm.communicate(problem, network.state, pull)
    return Network(state, charge(network.ledger, traffic))


def _communicate_pair(agent: Any, rest: Network, *context: Any) -> tuple[Any, Network]:
    network = _communicate(_with_agents(rest, agent), *context)
    return network.state.agents, _with_agents(network, None)


def _with_agents(network: Network, agents: Any) -> Network:
    return network._replace(state=network.state._replace(agents=agents))

"""The interface of an algorithm with no server, and its exchange along the edges of a graph."""

import abc
import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from fedjax_bandits._jax import control
from fedjax_bandits._jax.stacks import stack, take
from fedjax_bandits.components import component, normalise
from fedjax_bandits.graphs import as_graph, is_changing, read_graph
from fedjax_bandits.interfaces import Moment, Problem, promise_holds
from fedjax_bandits.interfaces.messages import only_where
from fedjax_bandits.interfaces.traffic import ExchangeInfo, Traffic, whole
from fedjax_bandits.network import buffers
from fedjax_bandits.network.agents import ExtendedState, own_key, typed_like
from fedjax_bandits.network.crossing import Flow, with_buffer
from fedjax_bandits.network.exchange import Exchange, both
from fedjax_bandits.network.federated import Federated
from fedjax_bandits.network.inbox import Arrived, Edges, Inbox
from fedjax_bandits.network.posts import has_step, optional_step

# What `gossip_directly` may rely on.
_STEPS = ("start", "observe", "is_due", "confirm", "send", "receive", "mixing_weights")


@component
class Peer(Federated):
    """Agents that talk to their neighbours on a graph. Subclass it under `@component`.

    Write `start`, `choose`, `observe`, `send` and `receive`, each for one agent. A round's agents
    act at once. Then each agent that is due sends its message along each of its edges of that
    round, over the `peer` link if there is one. An agent takes `receive` whenever something has
    arrived for it. `confirm` and `is_due` work as in `Federated`, but for each agent on its own.

    Args:
        graph: `"chain"`, `"ring"`, `"star"` or `"complete"`; a NetworkX graph; a dense or sparse
            adjacency matrix whose entry `[i, j]` says that i sends to j; or a changing graph from
            `fb.graphs`. Nodes 0 to N - 1 are those agents, and other nodes are taken in the graph's
            order. Edge attributes are not read.

    Attributes:
        calls_everyone: Set it if all agents are due as soon as one is. That call is reliable, takes
            no time and is not counted, as in an algorithm with a server.
    """

    graph: Any = "ring"
    calls_everyone: ClassVar[bool] = False
    simultaneous = True
    _has_server = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        check_settings = cls.__post_init__

        @functools.wraps(check_settings)
        def then_read_graph(self: Peer, *arguments: Any) -> None:
            """A subclass's own `__post_init__` need not call this class's."""
            check_settings(self, *arguments)
            if not isinstance(self.graph, tuple):  # rows that it has made ready itself
                Peer.__post_init__(self)

        cls.__post_init__ = then_read_graph  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        normalise(self, graph=read_graph(self.graph))

    @abc.abstractmethod
    def start(self, problem: Problem, key: PRNGKeyArray) -> Any:
        """Return the state that every agent starts with."""

    @abc.abstractmethod
    def send(self, problem: Problem, agent: Any, now: Moment) -> tuple[Any, Any]:
        """Return the agent's new state, and the message for all its neighbours."""

    @abc.abstractmethod
    def receive(self, problem: Problem, agent: Any, inbox: Inbox, now: Moment) -> Any:
        """Take in the messages that have arrived, and return the agent's new state."""

    def mixing_weights(self, problem: Problem) -> ArrayLike | None:
        """Return your own weights for `inbox.mixed`: entry `[i, j]` is the one that i gives j."""
        return None

    def lockstep_rounds(self, problem: Problem) -> int:
        """Return S to make each exchange S rounds of gossip in lockstep, or else 0.

        They are the S rounds that end with the current one, played together, which suits gossip
        whose result is needed only at its end. In each, the agents that are due take `send`, and
        then all agents take `receive`, even with an empty inbox. A late message counts as lost.
        """
        return 0

    @optional_step
    def gossip_directly(self, problem: Problem, agents: Any, round: Array) -> tuple[Any, ArrayLike]:
        """Do the work of `confirm`, `send` and `receive` for all agents at once, only for speed.

        Return their stacked states, and the scalars in each one's message, or 0 if it sends none.
        `check_algorithm` tests that the arms and the traffic stay the same.
        """
        raise NotImplementedError

    def gossips_directly(self, problem: Problem) -> bool:
        """Tell whether `gossip_directly` will be used, so that `start` can make a smaller state.

        It needs a fixed graph and a perfect link, and lapses in a subclass that replaces a step.
        """
        is_written = has_step(self, "gossip_directly")
        is_plain = problem.reliable and not is_changing(self.graph)
        return is_written and is_plain and promise_holds(self, "gossip_directly", *_STEPS)

    def init(self, problem: Problem, key: PRNGKeyArray) -> ExtendedState:
        agents = stack(self.start(problem, key), problem.agents)
        return ExtendedState(agents, None, own_key(key), jnp.zeros(problem.agents, bool))

    def common(self) -> tuple[str, ...]:
        return ()  # each agent hears other neighbours

    def refuses_link(self, direction: str) -> str | None:
        if direction in ("up", "down"):
            return "it has no server; its gossip crosses peer="
        return super().refuses_link("up" if direction == "peer" else direction)

    def _begin_exchange(self, exchange: Exchange, flow: Flow, agent: Array) -> Flow:
        problem, state = exchange.problem, flow.state
        if self.gossips_directly(problem):
            return _gossip_directly(exchange, flow)
        is_due = functools.partial(self.is_due, problem, round=exchange.round)
        due = state.due | jax.vmap(is_due, axis_size=problem.agents)(state.agents)
        if self.calls_everyone:
            due |= due.any()
        flow = flow._replace(state=state._replace(due=jnp.zeros_like(due)))
        flow, sure = exchange.step_all("confirm", flow, lambda _: (), due)
        if not (rounds := self.lockstep_rounds(problem)):
            return _gossip(exchange, flow, due & sure, waits=True)

        def gossip(step: Array, flow: Flow) -> Flow:
            earlier = dataclasses.replace(exchange, round=exchange.round - rounds + 1 + step)
            return _gossip(earlier, flow, due & sure, waits=False)

        return control.fori_loop(np.int32(0), np.int32(rounds), gossip, flow)


def deliver_late(exchange: Exchange, flow: Flow) -> Flow:
    """Hand each agent all the messages that the link has held for it until this round."""
    take_all = jax.vmap(buffers.take_all, (buffers.BY_EDGE, None), (buffers.BY_EDGE, 0, 0))
    buffer, (messages, weights), senders = take_all(flow.network.in_flight["peer"], exchange.round)
    mask = senders >= 0  # [edges, places], oldest first
    is_newest = mask & ~jnp.pad(mask[:, 1:], ((0, 0), (0, 1)))
    rows = jax.tree.map(
        lambda x: jax.lax.collapse(x, 0, 2), (messages, mask, jnp.where(is_newest, weights, 0))
    )
    edges = Edges.of(exchange.algorithm.graph, exchange.problem.agents).repeated(mask.shape[1])
    flow = flow._replace(network=with_buffer(flow.network, "peer", buffer))
    return _receive(exchange, flow, Arrived(edges, *rows), even_if_empty=False)


def _gossip(exchange: Exchange, flow: Flow, due: Array, waits: bool) -> Flow:
    """Play one round of it."""
    peer, problem = exchange.algorithm, exchange.problem
    edges = Edges.of(peer.graph, problem.agents)
    present = as_graph(peer.graph).present(
        edges.senders, edges.receivers, exchange.round, flow.state.key
    )
    if edges.senders[0] == edges.receivers[0]:  # the graph has no edges
        present = jnp.zeros(1, bool)
    weights = _weights(peer, problem, edges, present)
    flow, messages = exchange.step_all("send", flow, lambda _: (), due)
    sent = both(present, take(due, edges.senders))
    flow, messages, mask = exchange.links.cross_edges(
        exchange, flow, edges, messages, weights, sent
    )
    messages, weights = only_where(mask, (messages, weights))
    return _receive(exchange, flow, Arrived(edges, messages, mask, weights), not waits)


def _gossip_directly(exchange: Exchange, flow: Flow) -> Flow:
    peer, problem, state = exchange.algorithm, exchange.problem, flow.state
    agents, scalars = peer.gossip_directly(problem, state.agents, exchange.round)
    agents = typed_like(state.agents, agents, "gossip_directly")
    senders = as_graph(peer.graph).pairs(problem.agents)[0]
    degrees, scalars = np.bincount(senders, minlength=problem.agents), whole(scalars)
    messages, total = (degrees * (scalars != 0)).astype(jnp.int32), jnp.sum(degrees * scalars)
    fits = jnp.all(scalars >= 0) & (jnp.sum(degrees * 1.0 * scalars) < jnp.iinfo(total.dtype).max)
    traffic = Traffic.of(peer=(jnp.sum(messages, dtype=jnp.int32), jnp.where(fits, total, -1)))
    info = ExchangeInfo(traffic, senders=None if flow.info.senders is None else messages)
    return Flow(state._replace(agents=agents, due=jnp.zeros_like(state.due)), info)


def _weights(peer: Peer, problem: Problem, edges: Edges, present: Any) -> Array:
    if (matrix := peer.mixing_weights(problem)) is not None:
        return jnp.asarray(matrix[edges.receivers, edges.senders], float)  # type: ignore[index]
    degrees = edges.in_degrees if present is True else edges.sum_by_receiver(present)
    return jnp.full(len(edges.senders), 1 / (1 + jnp.asarray(degrees.max(), float)))


def _receive(exchange: Exchange, flow: Flow, arrived: Arrived, even_if_empty: bool) -> Flow:
    takers = even_if_empty or arrived.edges.sum_by_receiver(arrived.mask) > 0
    return exchange.step_all("receive", flow, lambda agent: (Inbox(arrived, agent),), takers)[0]

"""One hop of a message: it is counted, crosses its link, and then arrives, is lost or is held."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from fedjax_bandits._jax import control
from fedjax_bandits._jax.linalg import once
from fedjax_bandits._jax.stacks import add, take
from fedjax_bandits.interfaces import DIRECTIONS, Link, Parcel, Post, Route, messages
from fedjax_bandits.interfaces.traffic import BITS, ExchangeInfo, whole, with_all_sent, with_sent
from fedjax_bandits.kernels.ridge import nearest_gram
from fedjax_bandits.links.chains import chain
from fedjax_bandits.network import buffers
from fedjax_bandits.network.buffers import FREE, Buffer

_USUAL_STEPS = {"up": "serve", "down": "receive", "peer": "receive"}


class Network(NamedTuple):
    """What the links hold, and have done."""

    in_flight: dict[str, Buffer]  # by `buffer_name`, where a link can delay
    lost: Int[Array, "3"]  # messages up, down and peer
    key: PRNGKeyArray


class Flow(NamedTuple):
    """All that an exchange changes."""

    state: Any
    info: ExchangeInfo
    network: Any = None  # a `Network`, over imperfect links
    queues: tuple[Buffer, ...] = ()  # of the steps that lead back to themselves
    steps: Any = np.int32(0)  # taken so far


class Fate(NamedTuple):
    """What a link makes of one message."""

    message: Any
    due: Int[Array, ""]  # the round of its delivery
    lost: Bool[Array, ""]
    held: Bool[Array, ""]
    bits: Any

    @property
    def arrives_at_once(self) -> Array:
        return ~(self.lost | self.held)


def buffer_name(direction: str, step: str) -> str:
    return direction if step == _USUAL_STEPS.get(direction) else f"{direction}_{step}"


def direction_and_step(name: str) -> tuple[str, str]:
    """Undo `buffer_name`."""
    direction, _, step = name.partition("_")
    return direction, step or _USUAL_STEPS.get(direction, "observe")


class PerfectLinks:
    """Links that only count. Each method returns the flow, what arrives, and whether it does."""

    def cross(
        self,
        exchange: Any,
        flow: Flow,
        post: Post,
        message: Any,
        direction: str,
        agent: Array,
        other: Array,
    ) -> tuple[Flow, Any, Any]:
        """Send one message. `agent` and `other` are as in a `Route`."""
        scalars, bits = _size(exchange, message)
        return _counted(flow, direction, agent, scalars, bits), message, True

    def cross_all(
        self, exchange: Any, flow: Flow, post: Post, rows: Any, direction: str, sent: Any
    ) -> tuple[Flow, Any, Any]:
        """Send a message to or from each agent that `sent` marks."""
        count = exchange.problem.agents
        sizes = jax.vmap(functools.partial(_size, exchange), axis_size=count)(rows)
        return _all_counted(flow, direction, np.arange(count), *sizes, sent), rows, sent

    def cross_edges(
        self, exchange: Any, flow: Flow, edges: Any, rows: Any, weights: Array, sent: Any
    ) -> tuple[Flow, Any, Any]:
        """Send each agent's row along those of its edges that `sent` marks."""
        size_each = jax.vmap(functools.partial(_size, exchange), axis_size=exchange.problem.agents)
        sizes = take(size_each(rows), edges.senders)
        along = take(jax.vmap(messages.only_carried, axis_size=edges.agents)(rows), edges.senders)
        return _all_counted(flow, "peer", edges.senders, *sizes, sent), along, sent


@dataclasses.dataclass(frozen=True)
class ImperfectLinks(PerfectLinks):
    by_direction: dict[str, Link]

    def cross(
        self,
        exchange: Any,
        flow: Flow,
        post: Post,
        message: Any,
        direction: str,
        agent: Array,
        other: Array,
        sent: Any = True,
    ) -> tuple[Flow, Any, Any]:
        route = Route(direction, exchange.round, agent, other, flow.network.key)
        fate, scalars, bits = self._fate_and_size(exchange, message, route)
        flow = _counted(flow, direction, agent, scalars, bits, sent)
        if post.wait:
            held = fate._replace(held=fate.held & sent)
            network = with_held(flow.network, buffer_name(direction, post.step), held, other)
            flow = flow._replace(network=network)
        lost = fate.lost if post.wait else ~fate.arrives_at_once
        return _with_lost(flow, direction, lost & sent), fate.message, fate.arrives_at_once & sent

    def cross_all(
        self, exchange: Any, flow: Flow, post: Post, rows: Any, direction: str, sent: Any
    ) -> tuple[Flow, Any, Any]:
        def cross(flow: Flow, agent: Array) -> tuple[Flow, tuple[Any, Array]]:
            own = sent if sent is True else take(sent, agent)
            way = (direction, agent, agent, own)
            flow, *arrival = self.cross(exchange, flow, post, take(rows, agent), *way)
            return flow, tuple(arrival)

        everyone = jnp.arange(exchange.problem.agents, dtype=jnp.int32)
        crossed, arrivals = control.scan(cross, flow._replace(state=None), everyone)
        return crossed._replace(state=flow.state), *arrivals

    def cross_edges(
        self, exchange: Any, flow: Flow, edges: Any, rows: Any, weights: Array, sent: Any
    ) -> tuple[Flow, Any, Any]:
        def along(sender: Array, receiver: Array) -> tuple[Fate, Any, Any]:
            route = Route("peer", exchange.round, sender, receiver, flow.network.key)
            return self._fate_and_size(exchange, take(rows, sender), route)

        fates, scalars, bits = jax.vmap(along)(edges.senders, edges.receivers)
        flow = _all_counted(flow, "peer", edges.senders, scalars, bits, sent)
        lost = ~fates.arrives_at_once
        if (buffer := flow.network.in_flight.get("peer")) is not None:
            held = (fates.held & sent, (fates.message, weights), edges.senders, fates.due)
            buffer = jax.vmap(buffers.post, (buffers.BY_EDGE, 0, 0, 0, 0), buffers.BY_EDGE)(
                buffer, *held
            )
            flow, lost = (
                flow._replace(network=with_buffer(flow.network, "peer", buffer)),
                fates.lost,
            )
        flow = _with_lost(flow, "peer", jnp.sum(lost & sent))
        return flow, fates.message, fates.arrives_at_once & sent

    def _fate_and_size(self, exchange: Any, message: Any, route: Route) -> tuple[Fate, Any, Any]:
        """The size is the message's scalars and their mean width. A link sets that of floats."""
        payload = messages.payload_of(message, exchange.problem.triangular)
        floats, bits = messages.size_of([one for one in payload if one.is_float])
        fate = fate_of(self.by_direction.get(route.direction), message, route, bits)
        if others := [one for one in payload if not one.is_float]:
            scalars, bits = messages.size_of([messages.Payload(floats, fate.bits, True), *others])
            return fate, whole(scalars), bits
        return fate, whole(floats), fate.bits


def carried(link: Link | None, message: Any, route: Route, bits: Any = BITS) -> tuple[Parcel, Any]:
    """Return the parcel that leaves a link, and the message in it."""
    message = messages.only_carried(jax.tree.map(jnp.asarray, messages.without_shortcuts(message)))
    sent = Parcel(messages.scalars_of(message), 0, False, bits)
    parcel = sent if link is None else chain(link).carry(sent, route)

    def mended(path: Any, before: Array, after: Array) -> Array:
        is_altered_gram = after is not before and messages.is_named("gram", path)
        return nearest_gram(after) if is_altered_gram else after

    content = jax.tree.map_with_path(mended, sent.content, parcel.content)
    return parcel, messages.only_carried(messages.with_scalars(message, content))


def fate_of(link: Link | None, message: Any, route: Route, bits: Any = BITS) -> Fate:
    parcel, message = carried(link, message, route, bits)
    delay, lost = jnp.int32(parcel.delay), jnp.asarray(parcel.lost, bool)
    if link is not None:  # XLA would copy the link's draws into each of their many uses
        delay, lost = once(lambda: delay), once(lambda: lost)
    due = route.round + jnp.minimum(delay, FREE - 1 - route.round)
    return Fate(message, due, lost, ~lost & (delay > 0), parcel.bits)


def with_held(network: Network, name: str, fate: Fate, agent: Array) -> Network:
    if name not in network.in_flight:  # its link never delays
        return network
    buffer = buffers.post(network.in_flight[name], fate.held, fate.message, agent, fate.due)
    return with_buffer(network, name, buffer)


def with_buffer(network: Network, name: str, buffer: Buffer) -> Network:
    return network._replace(in_flight=network.in_flight | {name: buffer})


def _size(exchange: Any, message: Any) -> tuple[Any, Any]:
    scalars, bits = messages.size_of(messages.payload_of(message, exchange.problem.triangular))
    return whole(scalars), bits


def _counted(
    flow: Flow, direction: str, sender: Array, scalars: Any, bits: Any, sent: Any = True
) -> Flow:
    count = 1 if sent is True else sent.astype(jnp.int32)
    traffic = with_sent(flow.info.traffic, direction, count, count * scalars, bits)
    return _with_senders(flow, direction, traffic, sender, count)


def _all_counted(
    flow: Flow, direction: str, senders: Any, scalars: Array, bits: Array, sent: Any
) -> Flow:
    traffic = with_all_sent(flow.info.traffic, direction, scalars, bits, sent)
    return _with_senders(flow, direction, traffic, senders, jnp.int32(sent))


def _with_senders(flow: Flow, direction: str, traffic: Any, agents: Any, counts: Any) -> Flow:
    senders = flow.info.senders
    if senders is not None and direction != "down":
        senders = add(senders, agents, counts)
    return flow._replace(info=ExchangeInfo(traffic, flow.info.lost, senders))


def _with_lost(flow: Flow, direction: str, count: Array) -> Flow:
    way = np.arange(len(DIRECTIONS)) == DIRECTIONS.index(direction)
    return flow._replace(info=flow.info._replace(lost=flow.info.lost + way * jnp.int32(count)))

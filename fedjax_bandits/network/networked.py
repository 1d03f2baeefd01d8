"""An algorithm, with links between its agents, its server and its rewards."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits._jax import control, random
from fedjax_bandits._jax.stacks import put, stack, take
from fedjax_bandits.components import component, static
from fedjax_bandits.interfaces import (
    Algorithm,
    Arrivals,
    Link,
    Offer,
    Problem,
    Pull,
    Route,
    Traffic,
)
from fedjax_bandits.interfaces.link import WAYS
from fedjax_bandits.interfaces.messages import only_where
from fedjax_bandits.interfaces.traffic import ExchangeInfo, nothing_sent
from fedjax_bandits.interfaces.wrapper import Wrapper, innermost, layers
from fedjax_bandits.network import buffers, crossing
from fedjax_bandits.network.capacity import buffers_for
from fedjax_bandits.network.crossing import Fate, Flow, ImperfectLinks, Network, PerfectLinks
from fedjax_bandits.network.exchange import Exchange, key_of
from fedjax_bandits.network.federated import woken
from fedjax_bandits.network.peer import Peer, deliver_late
from fedjax_bandits.network.posts import has_step

_OWN_STREAM = 2**31 - 1  # a counter that the algorithm's own draws never reach
_ORDER = ("down", "peer", "up", "reward")  # in which a round opens with late messages


class State(NamedTuple):
    algorithm: Any
    network: Network
    called: Bool[Array, ""]  # a late reward has made simultaneous agents due, at this round's end


@component
class Networked(Wrapper):
    """An algorithm whose messages cross links that may lose, delay or alter them.

    A round starts with the late messages that are due: downloads, gossip, uploads and rewards, each
    oldest first. Then agents act. Nothing is acknowledged or sent again. Traffic is counted when it
    is sent, and the result's `lost` counts the messages that were dropped.

    Args:
        algorithm: A `Federated` or `Peer` algorithm; or, with only `reward`, any that learns pull
            by pull.
        up: The link from the agents to the server. None is a perfect link.
        down: The link from the server to the agents.
        peer: The link from one agent to another.
        reward: The way from a pull to the agent that made it: late, lost or noisy feedback.
        buffer: The most messages in flight on one link, or on one edge of a graph. A run that
            needs more fails, with a warning. By default it follows from the links' delays.

    >>> import fedjax_bandits as fb
    >>> slow = fb.links.chain(fb.links.Lossy(0.1), fb.links.Delayed(20))
    >>> algorithm = fb.Networked(fb.FedLinUCB(alpha=1.0), up=slow, down=slow)
    >>> env, arrivals = fb.envs.Pool(dim=2, arms=3, sets=2), fb.arrivals.Everyone(3)
    >>> result = fb.simulate(algorithm, env, arrivals, rounds=500, seeds=2)
    >>> result["lost"].dims
    ('algorithm', 'seed', 'round', 'direction')
    """

    _: dataclasses.KW_ONLY
    up: Link | None = None
    down: Link | None = None
    peer: Link | None = None
    reward: Link | None = None
    buffer: int | None = static(default=None, kw_only=True)
    # The places that known delays call for, by direction. Only `with_room` sets them.
    _room: Any = dataclasses.field(default=(), init=False, repr=False, metadata={"static": True})

    def __post_init__(self) -> None:
        super().__post_init__()
        if has_links(self.algorithm):
            raise ValueError("algorithm is Networked already; join the links with links.chain")
        for direction, link in self._links.items():
            validation.instance(direction, link, Link, "links.Lossy(0.1)")
            name = type(innermost(self.algorithm)).__name__
            if reason := self.algorithm.refuses_link(direction):
                raise ValueError(f"{name} cannot take a link on {direction}=, since {reason}")
            if (reason := self.algorithm.refuses_changes(direction)) and _alters(link, direction):
                raise ValueError(
                    f"{name} cannot take a link on {direction}= that alters values, since {reason}"
                )
        if self.buffer is not None:
            validation.count("buffer", self.buffer)

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        super().check(problem, arrivals)
        for direction, link in self._links.items():
            try:
                link.check(problem, direction)
            except ValueError as fault:
                raise ValueError(f"the link on {direction}=: {fault}") from None

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        problem = self._inner(problem)
        places = dict.fromkeys(WAYS, self.buffer) if self.buffer else dict(self._room)
        in_flight = buffers_for(self.algorithm, problem, self._links, places, key)
        own_key = random.derived_key(key, _OWN_STREAM, _OWN_STREAM)
        network = Network(in_flight, jnp.zeros(3, jnp.int32), own_key)
        return State(self.algorithm.init(problem, key), network, jnp.bool_(False))

    def choose(self, problem: Problem, state: State, offer: Offer) -> Array:
        return self.algorithm.choose(self._inner(problem), state.algorithm, offer)

    def observe(self, problem: Problem, state: State, pull: Pull) -> tuple[State, ArrayLike]:
        network, pull = self._rewarded(state.network, pull)
        inner, due = self._observe(problem, state.algorithm, pull)
        return State(inner, network, jnp.bool_(False)), due | state.called

    def communicate(self, problem: Problem, state: State, pull: Pull) -> tuple[State, Traffic]:
        state, info = self._run_exchange(problem, state, pull, by_agent=False)
        return state, info.traffic

    def rounding_risk(self, problem: Problem, state: State) -> Array:
        risk = super().rounding_risk(problem, state)
        for buffer in state.network.in_flight.values():
            risk = jnp.where(buffer.overflowed.any(), jnp.nan, risk)
        return risk

    def warnings_for(self, problem: Problem, state: State) -> dict[str, ArrayLike]:
        return super().warnings_for(problem, state) | {
            f"failed, since more than {len(buffer.due) - 1:,} messages were in flight on "
            f"{name.partition('_')[0]}=; raise buffer= in Networked": buffer.overflowed.any()
            for name, buffer in state.network.in_flight.items()
        }

    def _run_exchange(
        self, problem: Problem, state: State, pull: Pull, by_agent: bool
    ) -> tuple[State, ExchangeInfo]:
        flow, pull = _flow_of(problem, state, by_agent), self._rewarded(state.network, pull)[1]
        return _ended(self._communicate(problem, flow, pull), state.called)

    def _opens_round(self, problem: Problem, state: State, round: Array) -> Any:
        due = super()._opens_round(problem, state, round)
        for buffer in state.network.in_flight.values():
            due |= jnp.min(buffer.soonest) <= round
        return due

    def _run_opening(
        self, problem: Problem, state: State, round: Array, by_agent: bool
    ) -> tuple[State, ExchangeInfo]:
        exchange = self._exchange(problem, round, state.network.key)
        carry = (_flow_of(problem, state, by_agent), state.called)
        for name in sorted(state.network.in_flight, key=_place_in_order):
            is_due = functools.partial(_has_due, name, round)
            deliver = functools.partial(self._deliver_late, exchange, name)
            carry = control.while_loop(is_due, deliver, carry)
        flow, called = carry
        wakes = self.algorithm._opens_round(exchange.problem, flow.state, round)
        return _ended(control.provided(wakes, functools.partial(woken, exchange), flow), called)

    def _deliver_late(
        self, exchange: Exchange, name: str, carry: tuple[Flow, Array]
    ) -> tuple[Flow, Array]:
        """Deliver the oldest message that is due in a buffer, or all if they are taken together."""
        (flow, called), (direction, step) = carry, crossing.direction_and_step(name)
        if direction == "peer" and isinstance(self.algorithm, Peer):
            return deliver_late(exchange, flow), called
        take_out = (
            buffers.take_all if direction == "up" and self.simultaneous else buffers.take_oldest
        )
        buffer, message, agent = take_out(flow.network.in_flight[name], exchange.round)
        flow = flow._replace(network=crossing.with_buffer(flow.network, name, buffer))
        if direction == "reward":
            pull = message._replace(round=exchange.round)
            return self._observe_late(exchange.problem, flow, called, pull)
        run = Exchange.on_server if direction == "up" else Exchange.on_agent
        return exchange.deliver(run, step, flow, (message,), agent), called

    @property
    def _links(self) -> dict[str, Link]:
        return {way: getattr(self, way) for way in WAYS if getattr(self, way) is not None}

    def _inner(self, problem: Problem, state: Any = None) -> Problem:
        return dataclasses.replace(problem, reliable=self._links.keys() <= {"reward"})

    def _exchange(self, problem: Problem, round: Array, key: PRNGKeyArray) -> Exchange:
        problem = self._inner(problem)
        links = PerfectLinks() if problem.reliable else ImperfectLinks(self._links)
        return Exchange(self.algorithm, problem, round, key, links)

    def _rewarded(self, network: Network, pull: Pull) -> tuple[Network, Pull]:
        """Send the rewards on their way. Those that do not come at once leave empty slots."""
        if self.reward is None:
            return network, pull
        round = pull.round

        def send(network: Network, pull: Pull) -> tuple[Network, tuple[Array, ...]]:
            route = Route("reward", round, pull.agent, pull.agent, network.key)
            fate = crossing.fate_of(self.reward, pull.reward, route)
            late = _in_round(round, pull._replace(reward=fate.message))
            parcel = Fate(late, fate.due, fate.lost, fate.held & pull.active, None)
            active = pull.active & fate.arrives_at_once
            seen = only_where(active, (pull.features, fate.message))
            return crossing.with_held(network, "reward", parcel, pull.agent), (active, *seen)

        each = functools.partial(control.scan, send) if self.simultaneous else send
        network, (active, features, reward) = each(network, _in_round(None, pull))
        return network, pull._replace(active=active, features=features, reward=reward)

    def _observe(self, problem: Problem, state: Any, pull: Pull) -> tuple[Any, Array]:
        problem = self._inner(problem)
        if self.reward is not None:  # its slots may be empty
            problem = dataclasses.replace(problem, everyone=False)
        state, due = self.algorithm.observe(problem, state, pull)
        return state, jnp.logical_and(due, self.simultaneous or pull.active)

    def _observe_late(
        self, problem: Problem, flow: Flow, called: Array, pull: Pull
    ) -> tuple[Flow, Array]:
        if self.simultaneous:
            slots = stack(_in_round(None, pull), 1)
            slots = slots._replace(
                round=pull.round, offer=slots.offer._replace(round=pull.offer.round)
            )
            state, due = self._observe(problem, flow.state, slots)
            return flow._replace(state=state), called | due
        state, due = self._observe(problem, flow.state, pull)
        exchange = functools.partial(self._communicate, problem, pull=pull)
        return control.provided(due, exchange, flow._replace(state=state)), called

    def _communicate(self, problem: Problem, flow: Flow, pull: Pull) -> Flow:
        if not self._inner(problem).reliable:
            exchange = self._exchange(problem, pull.round, key_of(pull))
            return exchange.algorithm._begin_exchange(exchange, flow, pull.agent)
        whole = state = flow.state
        if self.algorithm.pairwise:
            state = whole._replace(agents=take(whole.agents, pull.agent))
        by_agent = flow.info.senders is not None
        state, info = self.algorithm._run_exchange(problem, state, pull, by_agent)
        if self.algorithm.pairwise:
            state = state._replace(agents=put(whole.agents, pull.agent, state.agents))
        return flow._replace(state=state, info=flow.info.plus(info))


def links_of(algorithm: Algorithm) -> Networked | None:
    return next((layer for layer in layers(algorithm) if isinstance(layer, Networked)), None)


def has_links(algorithm: Algorithm) -> bool:
    return links_of(algorithm) is not None


def with_links_innermost(algorithm: Algorithm) -> Algorithm:
    """Move `Networked` inside any other wrappers, since it takes its algorithm's steps itself."""
    if (links := links_of(algorithm)) is None or not isinstance(links.algorithm, Wrapper):
        return algorithm
    moved = links._around(innermost(algorithm))
    for wrapper in reversed([*layers(inside_links(algorithm))][:-1]):
        moved = wrapper._around(moved)  # type: ignore[attr-defined]
    return moved


def unwrapped(algorithm: Algorithm) -> Algorithm:
    """Drop a network whose links are all perfect, so that it costs nothing."""
    links = links_of(algorithm)
    return algorithm if links is None or links._links else inside_links(algorithm)


def inside_links(algorithm: Any) -> Algorithm:
    """Return the algorithm without `Networked`. Any other wrapper stays."""
    if isinstance(algorithm, Networked):
        return algorithm.algorithm
    return (
        algorithm._around(inside_links(algorithm.algorithm)) if has_links(algorithm) else algorithm
    )


def state_inside_links(algorithm: Any, state: Any) -> Any:
    """Return the state of `inside_links(algorithm)`."""
    if isinstance(algorithm, Networked):
        return state.algorithm
    if not has_links(algorithm):
        return state
    return state._replace(algorithm=state_inside_links(algorithm.algorithm, state.algorithm))


def may_open_rounds(algorithm: Algorithm) -> bool:
    return has_links(algorithm) or has_step(innermost(algorithm), "wake")


def never_exchanges(algorithm: Algorithm) -> bool:
    return type(innermost(algorithm)).communicate is Algorithm.communicate


def _in_round(round: Any, pull: Pull) -> Pull:
    return pull._replace(round=round, offer=pull.offer._replace(round=round))


def _flow_of(problem: Problem, state: State, by_agent: bool) -> Flow:
    info = nothing_sent(problem.agents, by_agent=by_agent, over_links=True)
    return Flow(state.algorithm, info, state.network)


def _ended(flow: Flow, called: Array) -> tuple[State, ExchangeInfo]:
    network = flow.network._replace(lost=flow.network.lost + flow.info.lost)
    return State(flow.state, network, called), flow.info


def _place_in_order(name: str) -> tuple[int, str]:
    return _ORDER.index(crossing.direction_and_step(name)[0]), name


def _has_due(name: str, round: Array, carry: tuple[Flow, Array]) -> Array:
    return jnp.min(carry[0].network.in_flight[name].soonest) <= round


def _alters(link: Link, direction: str) -> bool:
    """Tell whether a link changes the values in a message, by tracing it on a pair of sums."""
    found = []

    def carry() -> None:
        first, sums = jnp.int32(0), {"gram": jnp.eye(2), "reward_sum": jnp.ones(2)}
        route = Route(direction, first + 1, first, first, random.seed_key(0))
        arrived = crossing.carried(link, sums, route)[0].content
        found.append(any(arrived[name] is not sums[name] for name in sums))

    jax.eval_shape(carry)
    return found[0]

"""MP-UCB (Madhushani, Dubey, Leonard and Pentland 2021)."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from fedjax_bandits import graphs, validation
from fedjax_bandits._jax import control
from fedjax_bandits._jax.masking import select
from fedjax_bandits._jax.stacks import put, stack, take, zeros_like
from fedjax_bandits.algorithms.gossip import arm_sums
from fedjax_bandits.algorithms.gossip.arm_sums import ArmLearner, ArmSums
from fedjax_bandits.components import component, static
from fedjax_bandits.interfaces import Arrivals, Moment, Offer, Problem, Pull, Sparse
from fedjax_bandits.network.inbox import Inbox
from fedjax_bandits.network.peer import Peer

_LATE_ROUNDS = 128  # by which a link may reorder one agent's records, and none be dropped


class Record(NamedTuple):
    """One pull. A record of round 0 is blank."""

    arm: Int[Array, "*records"]
    reward_sum: Float[Array, "*records"]  # its reward, under the name that `links.Lying` seeks
    agent: Int[Array, "*records"]
    round: Int[Array, "*records"]


class Relay(NamedTuple):
    unsent: Record  # `[hops * agents]`: j's pull of round t is at (t % hops) agents + j
    heard: Int[Array, "rounds agents"]  # the round of the last record at [t % rounds, j]


class Recent(NamedTuple):
    """What `gossip_directly` keeps in place of a `Relay`."""

    arms: Int[Array, " hops"]  # of the agent's own pulls, newest first, or -1
    rewards: Float[Array, " hops"]
    unsent: Int[Array, ""]  # the number of records


class Agent(NamedTuple):
    known: ArmSums
    own: Record  # its last pull
    relay: Any  # a `Relay`, or `Recent`


@component
class MPUCB(ArmLearner, Peer):
    """UCB on K arms, with pulls that the agents pass on from neighbour to neighbour.

    From Madhushani, Dubey, Leonard and Pentland (2021), "One More Step Towards Reality: Cooperative
    Bandits with Imperfect Communication".

    1. In rounds 1 to K, all agents play arm t - 1.
    2. From then on, an agent plays the highest mean + noise_std sqrt(2 (xi + 1) ln(t - 1) / count),
       over all the pulls that it knows of.
    3. After each round, it sends every neighbour the record of its pull. It adds the records that
       it has just learnt, if they are less than `hops` rounds old. A record is 4 scalars: the arm,
       the reward, the agent and the round.
    4. It counts each record once, however many copies arrive. So over perfect links, a pull of
       round t is known h hops away from round t + h, if h is at most `hops`.

    That an agent passes each record on only once is our choice. A record that a link delays still
    counts when it arrives, unless it has been overtaken by one of the same agent that is over 128
    rounds newer.

    Args:
        graph: Any that `Peer` takes. It may be directed, disconnected or changing.
        noise_std: The paper's sigma. By default it is the environment's noise, or 1 if that is
            unknown.
        hops: How far a pull travels. The default is half the graph's diameter, rounded down, but
            at least 3. On a changing graph it is 3.
        xi: How much to explore.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.Arms([0.2, 0.5, 0.9]), fb.arrivals.Everyone(4)
    >>> result = fb.simulate(fb.MPUCB("ring", hops=1), env, arrivals, rounds=13, seeds=1)
    >>> int(result["scalars"].max())  # 13 rounds, both ways on 4 edges, one record in each message
    416
    """

    _: KW_ONLY
    hops: int | None = static(default=None, kw_only=True)
    xi: float = 1.1

    def start(self, problem: Problem, key: PRNGKeyArray) -> Agent:
        hops, none = self._hops(problem), jnp.int32(0)
        known, blank = arm_sums.no_pulls(problem), Record(none, jnp.zeros(()), none, none)
        if self.gossips_directly(problem):
            pulls = stack((none - 1, blank.reward_sum), min(hops, problem.agents))
            return Agent(known, blank, Recent(*pulls, none))
        heard = stack(none, hops + (0 if problem.reliable else _LATE_ROUNDS), problem.agents)
        return Agent(known, blank, Relay(stack(blank, hops * problem.agents), heard))

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        """Steps 1 and 2."""
        played = jnp.maximum(offer.round - 1, 1).astype(float)
        return self._pick(agent.known, 2 * (self.xi + 1) * jnp.log(played), offer)

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, bool]:
        known = arm_sums.with_pulls(agent.known, pull.arm, pull.reward, pull.active)
        own = Record(pull.arm, pull.reward, pull.agent, pull.round * pull.active)
        return Agent(known, own, agent.relay), False  # `is_due` asks every agent

    def is_due(self, problem: Problem, agent: Agent, round: Array) -> bool:
        return True

    def confirm(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Array]:
        """An agent that has not acted, and has nothing to pass on, sends no message."""
        return agent, self._news(problem, agent, now).carried.any()

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Sparse]:
        """Step 3."""
        relay = agent.relay._replace(unsent=zeros_like(agent.relay.unsent))
        return agent._replace(relay=relay), self._news(problem, agent, now)

    def _news(self, problem: Problem, agent: Agent, now: Moment) -> Sparse:
        hops = self._hops(problem)
        own = agent.own._replace(round=now.round * (agent.own.round == now.round))
        records = put(agent.relay.unsent, now.round % hops * problem.agents + now.agent, own)
        return Sparse(records, (records.round > 0) & (now.round - records.round < hops))

    def receive(self, problem: Problem, agent: Agent, inbox: Inbox, now: Moment) -> Agent:
        """Step 4, one message at a time."""

        def read(agent: Agent, message: Sparse) -> tuple[Agent, None]:
            (records, carried), (unsent, heard) = message, agent.relay
            places = records.round % len(heard), records.agent
            is_new = carried & (records.agent != now.agent) & (records.round > take(heard, places))
            known = arm_sums.with_pulls(agent.known, records.arm, records.reward_sum, is_new)
            unsent = select(is_new & (records.round > unsent.round), records, unsent)
            relay = Relay(unsent, heard.at[places].max(records.round * is_new))
            return Agent(known, agent.own, relay), None

        return control.scan(read, agent, inbox.messages)[0]

    # Settings and diagnostics.

    def _hops(self, problem: Problem) -> int:
        if self.hops is not None or graphs.is_changing(self.graph):
            return self.hops or 3
        return max(3, int(graphs.distances(self.graph, problem.agents).max()) // 2)

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.non_negative("xi", self.xi)
        if self.hops is not None:
            validation.count("hops", self.hops)

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        super().check(problem, arrivals)
        graphs.check_pairs(problem.agents)

    def refuses_link(self, direction: str) -> str | None:
        if direction == "reward":
            return "an agent has one record for each round, and late rewards may come together"
        return super().refuses_link(direction)

    def rounding_risk(self, problem: Problem, state: Any) -> Array:
        return arm_sums.summing_risk(state.agents.known)

    # Speed. None of this changes a result.

    def gossip_directly(self, problem: Problem, agents: Agent, round: Array) -> tuple[Agent, Array]:
        """An agent learns j's pull of h - 1 rounds ago, if j is h hops away, and then sends it."""
        distances, hops = graphs.distances(self.graph, problem.agents).T, self._hops(problem)
        is_near = (distances > 0) & (distances <= hops)
        sources = np.argsort(~is_near, axis=1, kind="stable")[:, : is_near.sum(axis=1).max()]
        is_near, distances = (np.take_along_axis(x, sources, 1) for x in (is_near, distances))

        own, recent = agents.own, agents.relay
        acted = own.round == round
        arms = jnp.c_[jnp.where(acted, own.arm, -1), recent.arms[:, :-1]]
        rewards = jnp.c_[own.reward_sum, recent.rewards[:, :-1]]
        places = (sources * arms.shape[1] + (distances - 1) * is_near).astype(np.int32)
        arm, reward = take((arms.ravel(), rewards.ravel()), places)
        is_new = is_near & (arm >= 0)
        known = jax.vmap(arm_sums.with_pulls)(agents.known, jnp.maximum(arm, 0), reward, is_new)
        unsent = jnp.sum(is_new & (distances < hops), axis=1, dtype=jnp.int32)
        scalars = len(Record._fields) * (acted + recent.unsent)
        return Agent(known, own, Recent(arms, rewards, unsent)), scalars

"""MP-UCB (Madhushani, Dubey, Leonard and Pentland 2021)."""

import functools
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from fedjax_bandits import graphs, validation
from fedjax_bandits._jax import control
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


class Agent(NamedTuple):
    known: ArmSums
    own: Record  # `[hops]`: its pull of round t is at t % hops
    unsent: Record | None  # `[hops * agents]`: j's pull of round t is at (t % hops) agents + j
    heard: Int[Array, "rounds agents"] | None  # the round of the last record at [t % rounds, j]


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
            return Agent(known, stack(blank, min(hops, problem.agents)), None, None)
        heard = stack(none, hops + (0 if problem.reliable else _LATE_ROUNDS), problem.agents)
        return Agent(known, stack(blank, hops), stack(blank, hops * problem.agents), heard)

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        """Steps 1 and 2."""
        played = jnp.maximum(offer.round - 1, 1).astype(float)
        return self._pick(agent.known, 2 * (self.xi + 1) * jnp.log(played), offer)

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, bool]:
        known = agent.known.plus(arm_sums.sums_of(problem, pull.arm, pull.reward, pull.active))
        record = Record(pull.arm, pull.reward, pull.agent, pull.round * pull.active)
        own = put(agent.own, pull.round % len(agent.own.round), record)
        return agent._replace(known=known, own=own), False  # `is_due` asks every agent

    def is_due(self, problem: Problem, agent: Agent, round: Array) -> bool:
        return True

    def confirm(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Array]:
        """An agent that has not acted, and has nothing to pass on, sends no message."""
        return agent, self._news(problem, agent, now).carried.any()

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Sparse]:
        """Step 3."""
        return agent._replace(unsent=zeros_like(agent.unsent)), self._news(problem, agent, now)

    def _news(self, problem: Problem, agent: Agent, now: Moment) -> Sparse:
        hops = self._hops(problem)
        own = take(agent.own, now.round % hops)
        records: Any = put(agent.unsent, now.round % hops * problem.agents + now.agent, own)
        return Sparse(records, (records.round > 0) & (now.round - records.round < hops))

    def receive(self, problem: Problem, agent: Agent, inbox: Inbox, now: Moment) -> Agent:
        """Step 4, one message at a time."""

        def read(agent: Any, message: Sparse) -> tuple[Agent, None]:
            records, carried = message
            places = records.round % len(agent.heard), records.agent
            is_new = carried & (records.agent != now.agent) & (records.round > agent.heard[places])
            known = agent.known.plus(arm_sums.sums_of(problem, *records[:2], is_new))
            is_newest = is_new & (records.round > agent.unsent.round)
            unsent = jax.tree.map(functools.partial(jnp.where, is_newest), records, agent.unsent)
            heard = agent.heard.at[places].max(records.round * is_new)
            return Agent(known, agent.own, unsent, heard), None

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

        def records_of(who: Any, rounds: Array) -> tuple[Record, Array]:
            records = take(agents.own, (who, rounds % agents.own.round.shape[1]))
            return records, (records.round == rounds) & (rounds > 0)

        records, exist = records_of(sources, round + 1 - distances)
        learnt = jax.vmap(functools.partial(arm_sums.sums_of, problem))(*records[:2], exist & is_near)
        passed_on = records_of(sources, round - distances)[1] & is_near & (distances < hops)
        sent = records_of(np.arange(problem.agents), round)[1] + passed_on.sum(axis=1)
        return agents._replace(known=agents.known.plus(learnt)), len(Record._fields) * sent

"""DDUCB (Martínez-Rubio, Kanade and Rebeschini 2019)."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax.linalg import matmul
from fedjax_bandits._jax.masking import select
from fedjax_bandits._jax.stacks import zeros_like
from fedjax_bandits.algorithms.gossip import arm_sums
from fedjax_bandits.algorithms.gossip.arm_sums import ArmLearner, ArmSums
from fedjax_bandits.algorithms.gossip.consensus import Consensus, Gossip, step_to_take
from fedjax_bandits.components import component, static
from fedjax_bandits.interfaces import Moment, Offer, Problem, Pull
from fedjax_bandits.network.inbox import Inbox


class Agent(NamedTuple):
    acting: ArmSums
    mixed: ArmSums
    travelling: Gossip  # of `ArmSums`
    fresh: ArmSums


@component
class DDUCB(ArmLearner, Consensus):
    """UCB on K arms, with sums that the agents average by gossip.

    From Martínez-Rubio, Kanade and Rebeschini (2019), "Decentralized Cooperative Stochastic
    Bandits". An agent holds four tables of a reward sum and a count for each arm: *acting*,
    *mixed*, *travelling* and *fresh*.

    1. In rounds 1 to K, all N agents play arm t - 1. Then travelling holds an agent's K pulls,
       acting holds 1 / N of them, and s = K.
    2. From then on, an agent plays the highest mean + noise_std sqrt(2 eta ln s / (N count)) under
       acting. It adds the pull to fresh, 1 / N of the pull to acting, and 1 to s.
    3. In each of those rounds, travelling takes one step of Chebyshev gossip: 2 K scalars an edge.
    4. After every S steps, the agent adds travelling to mixed. Acting becomes a copy of mixed,
       travelling takes what fresh holds, fresh is cleared, and s = N (t - S).

    With |lambda_2| the second eigenvalue of `kernels.mixing_matrix`,

        S = ln(2 N / accuracy) / sqrt(2 ln(1 / |lambda_2|)), rounded up.

    The authors' code differs in four points. It takes S steps in every round, counts an agent's own
    pulls twice, starts acting from 1 / K of travelling, and raises s after each agent. That the
    paper agrees with us on these points is unconfirmed.

    Args:
        graph: A fixed, undirected and connected graph, in any form that `Peer` takes.
        noise_std: The paper's sigma. By default it is the environment's noise, or 1 if that is
            unknown.
        eta: How much to explore.
        accuracy: The paper's epsilon, between 0 and 1: the relative error that gossip may leave in
            the weight of a pull.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.Arms([0.2, 0.5, 0.9]), fb.arrivals.Everyone(4)
    >>> result = fb.simulate(fb.DDUCB("ring"), env, arrivals, rounds=13, seeds=1)
    >>> int(result["scalars"].max())  # 10 rounds, both ways on 4 edges, 6 in each message
    480
    """

    _: KW_ONLY
    eta: float = 2.0
    accuracy: float = static(default=1 / 22, kw_only=True)

    def start(self, problem: Problem, key: PRNGKeyArray) -> Agent:
        nothing = arm_sums.no_pulls(problem)
        return Agent(nothing, nothing, Gossip(nothing, nothing), nothing)

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        """Steps 1 and 2."""
        steps, played = self._steps(problem), jnp.maximum(offer.round - 1, 1)
        own = self._steps_so_far(problem, offer.round)
        s = problem.agents * (played - own - steps).astype(float) + own
        s = jnp.where(played < problem.arms + steps, played, s)
        return self._pick(agent.acting, 2 * self.eta * jnp.log(s) / problem.agents, offer)

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, bool]:
        acting = arm_sums.with_pulls(
            agent.acting, pull.arm, pull.reward, pull.active.astype(float) / problem.agents
        )
        fresh = arm_sums.with_pulls(agent.fresh, pull.arm, pull.reward, pull.active)
        return agent._replace(acting=acting, fresh=fresh), False  # `is_due` asks every agent

    def is_due(self, problem: Problem, agent: Agent, round: Array) -> Array:
        return round >= problem.arms

    def confirm(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Array]:
        """Round K ends as a stage does, but nothing is travelling yet."""
        return agent, now.round > problem.arms

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, ArmSums]:
        return agent, agent.travelling.current

    def receive(self, problem: Problem, agent: Agent, inbox: Inbox, now: Moment) -> Agent:
        """Steps 3 and 4."""
        step, mixed = self._steps_so_far(problem, now.round), inbox.mixed(agent.travelling.current)
        taken = step_to_take(self, problem, inbox, now, step)
        agent = agent._replace(travelling=self._stepped(problem, agent.travelling, mixed, taken))
        ended = _in_next_stage(problem, agent, agent.travelling.current, now.round)
        return select(step == self._steps(problem) - 1, ended, agent)

    def _steps_so_far(self, problem: Problem, round: Array) -> Array:
        return (round - problem.arms - 1) % self._steps(problem)

    # Settings and diagnostics.

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.probability("accuracy", self.accuracy)
        Consensus.__post_init__(self)
        validation.non_negative("eta", self.eta)

    def rounding_risk(self, problem: Problem, state: Any) -> Array:
        return arm_sums.summing_risk(state.agents.acting)

    # Speed. None of this changes a result.

    def gossip_directly(self, problem: Problem, agents: Agent, round: Array) -> tuple[Agent, Array]:
        """Nothing reads travelling before its last step, so all S steps are taken then."""

        def all_steps(agents: Agent, round: Array) -> Agent:
            weights = jnp.asarray(self._all_steps(problem), float)
            means = jax.tree.map(lambda rows: matmul(weights, rows), agents.travelling.current)
            return _in_next_stage(problem, agents, means, round)

        is_last = self._steps_so_far(problem, round) == self._steps(problem) - 1
        scalars = 2 * problem.arms * (round > problem.arms)
        return kernels.when(is_last, all_steps, agents, round), scalars


def _in_next_stage(problem: Problem, agent: Agent, means: ArmSums, round: Array) -> Agent:
    mixed = jax.tree.map(jnp.add, agent.mixed, means)
    acting = select(round == problem.arms, agent.acting, mixed)
    return Agent(acting, mixed, Gossip(agent.fresh, agent.fresh), zeros_like(agent.fresh))

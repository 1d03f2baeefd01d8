"""RC-DLUCB (Amani and Thrampoulidis 2021)."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax.masking import select
from fedjax_bandits.algorithms.gossip.consensus import Consensus, Gossip, step_to_take
from fedjax_bandits.algorithms.linear import models
from fedjax_bandits.algorithms.linear.learner import RidgeLearner
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import Moment, Offer, Problem, Pull
from fedjax_bandits.kernels import RidgeModel, Sums
from fedjax_bandits.network.inbox import Inbox


class Message(NamedTuple):
    gram: Float[Array, "models dim dim"]
    reward_sum: Float[Array, "models dim"]


class Agent(NamedTuple):
    models: RidgeModel  # of `held`, `unsent`, and its own share of what is travelling
    unsent: Sums
    gain: Float[Array, ""]  # the rise in ln det V that is due to `unsent`
    held: Sums  # its `pulls` counts the additions, for the rounding check
    travelling: Gossip  # of a `Message`
    called: Int[Array, ""]  # the round of the last call, or 0


@component
class RCDLUCB(RidgeLearner, Consensus):
    """LinUCB on a graph, where agents gossip only when one of them has learnt enough.

    After Amani and Thrampoulidis (2021), "Decentralized Multi-Agent Linear Bandits with Safety
    Constraints", where RC stands for rare communication. **These steps are unconfirmed.** They
    were written from memory of the paper, and checked against neither its text nor any code of its
    authors, so none of its guarantees is claimed.

    1. An agent plays the highest upper bound under its held, travelling and unsent sums together,
       and adds the pull to the unsent ones.
    2. Outside a phase, it calls one if (rounds since the last call) gain > threshold, where the
       gain is the rise in ln det V that is due to its unsent sums. The call reaches all N agents at
       once, and is not counted as a message.
    3. On a call, every agent's unsent sums become its travelling ones. In each of the next S
       rounds, a copy of them takes one step of Chebyshev gossip: d^2 + d scalars an edge.
    4. After the last step, an agent adds N times the result to its held sums, and clears the
       travelling ones. The next call can come in the round after that.

    With |lambda_2| the second eigenvalue of `kernels.mixing_matrix`,

        S = ln(2 N / accuracy) / sqrt(2 ln(1 / |lambda_2|)), rounded up.

    The paper repeats the last arm during a phase. That arm may no longer be on offer, so our agents
    keep choosing.

    Args:
        graph: A fixed, undirected and connected graph, in any form that `Peer` takes.
        threshold: The paper's D. The default is T ln(1 + N T / (d ridge)) / (d N), for T rounds.
        accuracy: The paper's epsilon, between 0 and 1: the relative error that gossip may leave in
            the weight of a pull. The default is 1 / (2 d + 1).
        beta: The confidence radius: a number, a `SelfNormalized`, or an Optax schedule of the
            number of rounds already played. By default it is the environment's reward scale.
        ridge: The regulariser, which the papers call lambda.
        choice: `"ucb"` for the highest upper bound, or `"thompson"` for the best arm under a
            parameter drawn from N(estimate, beta^2 V^-1).

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.Arms([0.2, 0.5, 0.9]), fb.arrivals.Everyone(4)
    >>> result = fb.simulate(fb.RCDLUCB("complete", threshold=0), env, arrivals, rounds=13, seeds=1)
    >>> int(result["messages"].max())  # S = 1: a call in each odd round, and 12 in each even one
    72
    """

    _: KW_ONLY
    threshold: float | None = None
    calls_everyone = True

    def start(self, problem: Problem, key: PRNGKeyArray) -> Agent:
        prior, nothing = models.prior_models(problem, self.ridge), models.no_sums(problem)
        return Agent(prior, nothing, jnp.zeros(()), nothing, _gossip_of(nothing), jnp.int32(0))

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        return self._pick(agent.models, offer)

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, bool]:
        return models.learn_and_gather(problem, agent, pull), False  # `is_due` asks every agent

    def is_due(self, problem: Problem, agent: Agent, round: Array) -> Array:
        """Step 2."""
        calls = kernels.trigger_fires((round - agent.called) * agent.gain, self._threshold(problem))
        return calls | self._is_in_phase(problem, agent, round)

    def confirm(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Array]:
        """Step 3: a call opens a phase, whose first messages go in the next round."""
        held = agent.held._replace(pulls=agent.held.pulls + agent.unsent.pulls)
        travelling, nothing = _gossip_of(agent.unsent), models.no_sums(problem)
        opened = Agent(agent.models, nothing, jnp.zeros(()), held, travelling, now.round)
        is_in_phase = self._is_in_phase(problem, agent, now.round)
        return select(is_in_phase, agent, opened), is_in_phase

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Message]:
        return agent, agent.travelling.current

    def receive(self, problem: Problem, agent: Agent, inbox: Inbox, now: Moment) -> Agent:
        """Step 3. In the round of the call, the inbox is empty and the step changes nothing."""
        step, mixed = now.round - agent.called - 1, inbox.mixed(agent.travelling.current)
        taken = step_to_take(self, problem, inbox, now, step)
        agent = agent._replace(travelling=self._stepped(problem, agent.travelling, mixed, taken))
        return kernels.when(
            step == self._steps(problem) - 1, _end_phase, agent, problem, self.ridge
        )

    def _is_in_phase(self, problem: Problem, agent: Agent, round: Array) -> Array:
        return (agent.called > 0) & (round - agent.called <= self._steps(problem))

    # Settings and diagnostics.

    def __post_init__(self) -> None:
        super().__post_init__()
        Consensus.__post_init__(self)
        if self.threshold is not None:
            validation.at_least("threshold", self.threshold, 0)

    def _threshold(self, problem: Problem) -> Any:
        if self.threshold is not None:
            return self.threshold
        rounds, agents, dim = jnp.asarray(problem.horizon, float), problem.agents, problem.dim
        return rounds * jnp.log1p(agents * rounds / (dim * self.ridge)) / (dim * agents)

    def _default_accuracy(self, problem: Problem) -> float:
        return 1 / (2 * problem.dim + 1)

    def acting_estimates(self, problem: Problem, state: Any) -> Array:
        return state.agents.models.estimate

    def rounding_risk(self, problem: Problem, state: Any) -> Array:
        fitted, terms = state.agents.models, state.agents.held.pulls
        return kernels.fit_risk(fitted, terms) + kernels.update_risk(fitted, self.ridge)


def _gossip_of(sums: Sums) -> Gossip:
    return Gossip(*[Message(sums.gram, sums.reward_sum)] * 2)


def _end_phase(agent: Agent, problem: Problem, ridge: Array) -> Agent:
    """Step 4."""
    gram, reward_sum = agent.travelling.current
    if not problem.reliable:  # Chebyshev's weights can turn negative where messages are missing
        gram = kernels.nearest_gram(gram)
    held = agent.held._replace(
        gram=agent.held.gram + problem.agents * gram,
        reward_sum=agent.held.reward_sum + problem.agents * reward_sum,
    )
    fitted, gain = models.extended(models.fit(held, ridge), agent.unsent)
    return agent._replace(models=fitted, gain=gain, held=held)

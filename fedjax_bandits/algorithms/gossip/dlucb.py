"""DLUCB (Amani and Thrampoulidis 2021)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from fedjax_bandits import kernels
from fedjax_bandits._jax.linalg import einsum
from fedjax_bandits._jax.masking import select
from fedjax_bandits._jax.stacks import put, stack, take, zeros_like
from fedjax_bandits.algorithms.gossip.consensus import Consensus, Gossip, step_to_take
from fedjax_bandits.algorithms.linear import models
from fedjax_bandits.algorithms.linear.learner import RidgeLearner
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import Moment, Offer, Problem, Pull, Sparse
from fedjax_bandits.kernels import RidgeModel, Sums
from fedjax_bandits.network.inbox import Inbox


class Rows(NamedTuple):
    """Rows of a matrix [X y]. With a model for each arm, x is zero for all arms but one."""

    features: Float[Array, "*rows models dim"]
    reward_sum: Float[Array, "*rows"]  # y, under the name that `links.Lying` seeks


class Agent(NamedTuple):
    held: Sums
    pull: Rows  # of this round, or zeros
    queue: Any  # a `Gossip` of `Rows`, `[steps, agents]`, newest first; see also `gossip_directly`


@component
class DLUCB(RidgeLearner, Consensus):
    """LinUCB on a graph, where every pull reaches every agent by gossip.

    After Amani and Thrampoulidis (2021), "Decentralized Multi-Agent Linear Bandits with Safety
    Constraints". **These steps are unconfirmed.** They were written from memory of the paper, and
    checked against neither its text nor any code of its authors, so none of its guarantees is
    claimed. In each round:

    1. Agent i plays the highest upper bound under its held sums.
    2. It puts the pull (x, y) in row i of an N by (d + 1) matrix of zeros, and queues that.
    3. Every queued matrix takes one step of Chebyshev gossip. So in round t a message has
       min(t, S) N (d + 1) scalars.
    4. Once a matrix [X y] has taken S steps, the agent removes it, and adds N^2 X'X and N^2 X'y to
       its held sums.
    5. Until the first matrix arrives, the held sums are those of the agent's own pulls. They are
       then cleared, and its own pulls enter only by step 4.

    With |lambda_2| the second eigenvalue of `kernels.mixing_matrix`,

        S = ln(2 N / accuracy) / sqrt(2 ln(1 / |lambda_2|)), rounded up.

    Args:
        graph: A fixed, undirected and connected graph, in any form that `Peer` takes.
        accuracy: The paper's epsilon, between 0 and 1: the relative error that gossip may leave in
            a row. The default is 1 / (4 d + 1).
        beta: The confidence radius: a number, a `SelfNormalized`, or an Optax schedule of the
            number of rounds already played. By default it is the environment's reward scale.
        ridge: The regulariser, which the papers call lambda.
        choice: `"ucb"` for the highest upper bound, or `"thompson"` for the best arm under a
            parameter drawn from N(estimate, beta^2 V^-1).

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.Arms([0.2, 0.5, 0.9]), fb.arrivals.Everyone(4)
    >>> result = fb.simulate(fb.DLUCB("complete"), env, arrivals, rounds=13, seeds=1)
    >>> int(result["scalars"].max())  # S = 1: 13 rounds of 12 messages, each a 4 by 4 matrix
    2496
    """

    def start(self, problem: Problem, key: PRNGKeyArray) -> Agent:
        blank = Rows(jnp.zeros((problem.models, problem.dim)), jnp.zeros(()))
        if self.gossips_directly(problem):
            queue: Any = stack(blank, self._steps(problem))
        else:
            queue = stack(Gossip(blank, blank), self._steps(problem), problem.agents)
        return Agent(models.no_sums(problem), blank, queue)

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        return self._pick(models.fit(agent.held, self.ridge), offer)

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, bool]:
        features = put(agent.pull.features, models.model_of(problem, pull), pull.features)
        return agent._replace(pull=Rows(features, pull.reward)), False  # `is_due` asks every agent

    def is_due(self, problem: Problem, agent: Agent, round: Array) -> bool:
        return True

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Sparse]:
        """Step 2. The new matrix pushes out the one that was used in the last round."""
        new = put(stack(zeros_like(agent.pull), problem.agents), now.agent, agent.pull)
        queue = Gossip(*(jax.tree.map(_pushed, new, matrices) for matrices in agent.queue))
        is_queued = jnp.arange(self._steps(problem)) < now.round
        return agent._replace(queue=queue), Sparse(queue.current, is_queued)

    def receive(self, problem: Problem, agent: Agent, inbox: Inbox, now: Moment) -> Agent:
        """Step 3. A matrix has taken as many steps as there are newer ones."""
        ages = jnp.arange(self._steps(problem))
        mixed = inbox.mixed(Sparse(agent.queue.current, ages < now.round)).rows
        taken = step_to_take(self, problem, inbox, now, ages)
        queue = jax.vmap(self._stepped, (None, 0, 0, 0))(problem, agent.queue, mixed, taken)
        weights = jnp.full(problem.agents, problem.agents**2, float)
        oldest = _sums_of(take(queue.current, len(ages) - 1), weights)
        return self._with_arrived(problem, agent._replace(queue=queue), oldest, now.round)

    def _with_arrived(self, problem: Problem, agent: Agent, arrived: Sums, round: Array) -> Agent:
        """Steps 4 and 5."""
        steps, own = self._steps(problem), _sums_of(stack(agent.pull, 1), jnp.ones(1))
        held = select(round == steps, zeros_like(agent.held), agent.held)
        held = kernels.add_sums(held, select(round < steps, own, arrived))
        return Agent(held, zeros_like(agent.pull), agent.queue)

    # Settings and diagnostics.

    def __post_init__(self) -> None:
        super().__post_init__()
        Consensus.__post_init__(self)

    def _default_accuracy(self, problem: Problem) -> float:
        return 1 / (4 * problem.dim + 1)

    def refuses_link(self, direction: str) -> str | None:
        if direction == "reward":
            return "an agent has one row in each round's matrix, and late rewards may come together"
        return super().refuses_link(direction)

    def acting_estimates(self, problem: Problem, state: Any) -> Array:
        return self._fitted(state.agents).estimate

    def rounding_risk(self, problem: Problem, state: Any) -> Array:
        return kernels.fit_risk(self._fitted(state.agents), state.agents.held.pulls)

    def _fitted(self, agents: Agent) -> RidgeModel:
        return jax.vmap(models.fit, (0, None))(agents.held, self.ridge)

    # Speed. None of this changes a result.

    def gossip_directly(self, problem: Problem, agents: Agent, round: Array) -> tuple[Agent, Array]:
        """Row j of agent i's oldest matrix is Q_ij times j's pull, so only own pulls are queued."""
        steps = self._steps(problem)
        queue = jax.vmap(put, (0, None, 0))(agents.queue, round % steps, agents.pull)
        oldest = jax.vmap(take, (0, None))(queue, (round + 1) % steps)
        weights = jnp.asarray((problem.agents * self._all_steps(problem)) ** 2, float)
        arrived = jax.vmap(_sums_of, (None, 0))(oldest, weights)
        take_in = jax.vmap(self._with_arrived, (None, 0, 0, None))
        matrix = problem.agents * (problem.models * problem.dim + 1)
        scalars = jnp.minimum(round, steps).astype(float) * matrix
        return take_in(problem, agents._replace(queue=queue), arrived, round), scalars


def _pushed(new: Array, queue: Array) -> Array:
    return jnp.concatenate([new[None], queue[:-1]])


def _sums_of(rows: Rows, weights: Float[Array, " rows"]) -> Sums:
    """Return the weighted X'X and X'y of each model. Its `pulls` counts one addition."""
    x, y = rows
    each = x[..., :, None] * x[..., None, :], x * y[:, None, None]
    gram, reward_sum = (einsum("r,r...->...", weights, part) for part in each)
    return Sums(gram, reward_sum, jnp.ones(len(gram), jnp.int32))

"""Planned LinUCB over a graph: its steps 4 and 5 by gossip."""

from typing import Any, NamedTuple

from jaxtyping import Array, Float, PRNGKeyArray

from fedjax_bandits import kernels
from fedjax_bandits.algorithms.batched import planned_linucb
from fedjax_bandits.algorithms.batched.planned_linucb import Agent
from fedjax_bandits.algorithms.gossip.consensus import step_to_take
from fedjax_bandits.algorithms.gossip.mixing import Mixing, mixing_of
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import Arrivals, Moment, Problem
from fedjax_bandits.network.inbox import Inbox
from fedjax_bandits.network.peer import Peer

_ACCURACY = 0.01  # DecBE-LUCB's default


class Message(NamedTuple):
    reward_sum: Float[Array, " dim"]  # an estimate of the new theta


@component
class PlannedLinUCB(planned_linucb.PlannedLinUCB, Peer):
    """What `fb.PlannedLinUCB(graph=...)` returns. It has the same name, for labels and settings.

    Agents average theta plus their step. If they averaged the steps alone, the small differences
    that gossip leaves between their thetas would never shrink.
    """

    def start(self, problem: Problem, key: PRNGKeyArray) -> Agent:
        agent = super().start(problem, key)[0]
        return agent._replace(exchange=(agent.learner.estimate,) * 2)

    def lockstep_rounds(self, problem: Problem) -> int:
        return self._mixing(problem).steps(problem.agents, _ACCURACY)

    def _exchange_round(self, problem: Problem, end: Array) -> Array:
        return end + (self.lockstep_rounds(problem) - 1)

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Message]:
        is_first = now.round == agent.end
        values = kernels.when(is_first, _first_values, agent.exchange, self, problem, agent)
        return agent._replace(exchange=values), Message(values[1])

    def receive(self, problem: Problem, agent: Agent, answer: Inbox, now: Moment) -> Agent:
        (earlier, current), eigenvalue = agent.exchange, self._mixing(problem).eigenvalue
        mixed = answer.mixed(Message(current)).reward_sum
        step = step_to_take(self, problem, answer, now, now.round - agent.end)
        following = kernels.chebyshev_step(earlier, mixed, step, eigenvalue)
        agent = agent._replace(exchange=(current, following))
        is_last = now.round == self._exchange_round(problem, agent.end)
        return kernels.when(is_last, _after_gossip, agent, self, problem, now.round)

    def _mixing(self, problem: Problem) -> Mixing:
        return mixing_of(self.graph, problem.agents, "max_degree")

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        super().check(problem, arrivals)
        self._mixing(problem).check_countable(problem, _ACCURACY)

    def common(self) -> tuple[str, ...]:
        return ()


def _first_values(
    _: Any, algorithm: PlannedLinUCB, problem: Problem, agent: Agent
) -> tuple[Array, Array]:
    value = agent.end.astype(float) * (agent.learner.estimate + algorithm._step(problem, agent))
    return value, value


def _after_gossip(agent: Agent, algorithm: PlannedLinUCB, problem: Problem, round: Array) -> Agent:
    estimate = agent.exchange[1] / agent.end.astype(float)
    agent = algorithm._in_next_batch(problem, agent)
    return algorithm._with_estimate(problem, agent, estimate, round)

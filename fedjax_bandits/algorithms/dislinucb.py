"""DisLinUCB (Wang, Hu, Chen and Wang 2019)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax.stacks import add, stack
from fedjax_bandits.components import component
from fedjax_bandits.parts import learner
from fedjax_bandits.parts.learner import Agent
from fedjax_bandits.parts.rounds import for_each_offer, update_agents
from fedjax_bandits.parts.server import Server, new_server, no_sums, receive
from fedjax_bandits.protocols import Offer, Problem, Pull, Traffic


class State(NamedTuple):
    agents: Agent
    server: Server
    synced_round: Int[Array, ""]


@component
class DisLinUCB(learner.RidgeLearner):
    """LinUCB agents that all synchronise at once (Wang, Hu, Chen and Wang 2019).

    Agents choose with the shared V plus their own unsent sums S. After a round, if any has
    (rounds since the last sync) (ln det(V + S) - ln det V) > threshold, all N upload and all
    download. The original paper could not be consulted: the trigger's form is confirmed by Li
    and Wang's implementation, while the default threshold and `paper`'s delta are unconfirmed.

    Args:
        threshold: The paper's D. The default is T ln(N T) / (d N), for T rounds.
            `LinUCB` describes the other arguments.
    """

    threshold: float | None = None
    simultaneous = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold is not None:
            validation.at_least("threshold", self.threshold, 0)

    @classmethod
    def paper(
        cls, *, agents: int, rounds: int, noise_std: float = 1.0, delta: float | None = None
    ) -> "DisLinUCB":
        """Use the self-normalised radius. `delta` defaults to 1 / (agents^2 rounds)."""
        validation.count("agents", agents)
        validation.count("rounds", rounds)
        delta = 1 / max(2, agents**2 * rounds) if delta is None else delta
        return cls(beta=learner.SelfNormalized(noise_std, delta))

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        return _synced(problem, new_server(problem, self.ridge), jnp.int32(0))

    def choose(self, problem: Problem, state: State, offer: Offer) -> Array:
        return for_each_offer(problem, self._pick, state.agents.models, offer)

    def observe(self, problem: Problem, state: State, pull: Pull) -> tuple[State, Array]:
        def learn(agent: Agent, pull: Pull) -> Agent:
            index = learner.model_of(problem, pull)
            models, gain = learner.learn(agent.models, index, pull)
            return Agent(models, add(agent.unsent, index, learner.sums_of(pull)), agent.gain + gain)

        agents = update_agents(problem, learn, state.agents, pull)
        urgency = (pull.round - state.synced_round) * jnp.max(agents.gain)
        threshold = paper_threshold(problem) if self.threshold is None else self.threshold
        return state._replace(agents=agents), kernels.trigger_fires(urgency, threshold)

    def communicate(self, problem: Problem, state: State, pull: Pull) -> tuple[State, Traffic]:
        server = receive(state.server, state.agents.unsent, self.ridge)
        changed = state.agents.unsent.pulls > 0
        traffic = Traffic.of(
            up=(problem.agents, learner.scalars_in(problem, changed)),
            down=(
                problem.agents,
                problem.agents * learner.scalars_in(problem, changed.any(axis=0)),
            ),
        )
        return _synced(problem, server, pull.round), traffic

    def rounding_risk(self, problem: Problem, state: State) -> Array:
        return state.server.risk + kernels.update_risk(state.agents.models, self.ridge)


def paper_threshold(problem: Problem) -> Array:
    rounds, agents = jnp.asarray(problem.horizon, float), problem.agents
    return rounds * jnp.log(agents * rounds) / (problem.dim * agents)


def _synced(problem: Problem, server: Server, round: Array) -> State:
    agent = Agent(server.models, no_sums(problem), jnp.zeros(()))
    return State(stack(agent, problem.agents), server, round)

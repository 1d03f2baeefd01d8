"""Async-LinUCB (Li and Wang 2022)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax import control
from fedjax_bandits._jax.branching import each_where
from fedjax_bandits._jax.stacks import add, put, stack, take
from fedjax_bandits.components import component
from fedjax_bandits.kernels import RidgeModel, Sums
from fedjax_bandits.parts import learner
from fedjax_bandits.parts.server import Server, new_server, no_sums, receive
from fedjax_bandits.protocols import Offer, Problem, Pull, Traffic


class Agent(NamedTuple):
    """One agent. Models and sums are stacked over the problem's models."""

    models: RidgeModel  # with the unsent data
    unsent: Sums
    gain: Float[Array, ""]  # what the unsent data add to the agent's log-determinant
    lag: Float[Array, ""]  # what the data that it lacks add to the server's
    missing: Int[Array, " models"]  # pulls that the server has and it has not


class State(NamedTuple):
    agents: Agent
    server: Server


@component
class AsyncLinUCB(learner.RidgeLearner):
    """Event-triggered uploads and downloads (Li and Wang 2022).

    An agent's V includes its unsent sums S, and it chooses with them. It uploads once
    det V > gamma_up det(V - S). The server, holding V_s, then sends every agent the part D
    that it lacks if det V_s > gamma_down det(V_s - D). A download takes effect at once, as in
    He et al.'s comparison; Li and Wang's code plays one more pull on the stale estimate.

    Args:
        gamma_up: The ratio that triggers an upload, 1 or more.
        gamma_down: The ratio that triggers a download, `gamma_up` by default. Infinity sends
            none. `LinUCB` describes the other arguments.
    """

    gamma_up: float = 5.0
    gamma_down: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.at_least("gamma_up", self.gamma_up, 1)
        if self.gamma_down is not None:
            validation.at_least("gamma_down", self.gamma_down, 1)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        server, zero = new_server(problem, self.ridge), jnp.zeros(())
        agent = Agent(server.models, no_sums(problem), zero, zero, server.sums.pulls)
        return State(stack(agent, problem.agents), server)

    def choose(self, problem: Problem, state: State, offer: Offer) -> Array:
        return self._pick(take(state.agents.models, offer.agent), offer)

    def observe(self, problem: Problem, state: State, pull: Pull) -> tuple[State, Array]:
        agents, index = state.agents, (pull.agent, learner.model_of(problem, pull))
        models, gain = learner.learn(agents.models, index, pull)
        agents = agents._replace(
            models=models,
            unsent=add(agents.unsent, index, learner.sums_of(pull)),
            gain=add(agents.gain, pull.agent, gain),
        )
        due = kernels.trigger_fires(take(agents.gain, pull.agent), jnp.log(self.gamma_up))
        return state._replace(agents=agents), due

    def communicate(self, problem: Problem, state: State, pull: Pull) -> tuple[State, Traffic]:
        sender = take(state.agents, pull.agent)
        growth = learner.exact_gain(state.server.models, sender.unsent)
        server = receive(state.server, stack(sender.unsent, 1), self.ridge)
        agents = state.agents._replace(
            lag=state.agents.lag + growth, missing=state.agents.missing + sender.unsent.pulls
        )
        sent = sender._replace(
            unsent=no_sums(problem), gain=jnp.zeros(()), lag=sender.lag + (growth - sender.gain)
        )
        agents = put(agents, pull.agent, sent)

        behind = self._behind(agents)
        stale = (agents.missing > 0) & behind[:, None]
        traffic = Traffic.of(
            up=(1, learner.scalars_in(problem, sender.unsent.pulls > 0)),
            down=(behind.sum(), stale.sum() * (problem.dim**2 + problem.dim)),
        )

        return State(self._download(agents, server, behind), server), traffic

    def rounding_risk(self, problem: Problem, state: State) -> Array:
        risk = state.server.risk + kernels.update_risk(state.agents.models, self.ridge)
        return jnp.where(jnp.isfinite(state.agents.gain + state.agents.lag).all(), risk, jnp.nan)

    def _behind(self, agents: Agent) -> Array:
        lacks_data = (agents.missing > 0).any(axis=1)
        gamma = self.gamma_up if self.gamma_down is None else self.gamma_down
        return lacks_data & kernels.trigger_fires(agents.lag, jnp.log(gamma))

    def _download(self, agents: Agent, server: Server, behind: Array) -> Agent:
        """Bring the agents that are `behind` up to date, one at a time."""

        def serve_next(carry: tuple[Array, RidgeModel, Array]) -> tuple[Array, RidgeModel, Array]:
            waiting, models, gains = carry
            index = jnp.argmax(waiting)
            unsent = take(agents.unsent, index)
            renewed, gain = each_where(
                unsent.pulls > 0,
                lambda start, sums: kernels.extend_model(start[0], sums),
                (server.models, jnp.zeros_like(server.models.log_det)),
                unsent,
            )
            return put((waiting, models, gains), index, (jnp.bool_(False), renewed, gain.sum()))

        start = (behind, agents.models, agents.gain)
        _, models, gains = control.while_loop(lambda carry: carry[0].any(), serve_next, start)
        lag, missing = (
            jnp.where(behind, 0, agents.lag),
            jnp.where(behind[:, None], 0, agents.missing),
        )
        return Agent(models, agents.unsent, gains, lag, missing)

"""LinUCB agents that each trade their unsent sums for the server's totals, when a rule says so."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax import control
from fedjax_bandits._jax.stacks import add, stack, take, zeros_like
from fedjax_bandits.components import component, static
from fedjax_bandits.kernels import RidgeModel, Sums
from fedjax_bandits.parts import learner
from fedjax_bandits.parts.server import Server, new_server, no_sums, receive
from fedjax_bandits.parts.upload_rules import DeterminantRule, Unsent, UploadRule
from fedjax_bandits.protocols import Offer, Problem, Pull, Traffic


class Agent(NamedTuple):
    """One agent. Models and sums are stacked over the problem's models."""

    downloaded: RidgeModel | None  # None if the agent acts on `current`
    current: RidgeModel | None  # with the unsent data; None if a bound on the gain is enough
    unsent: Sums
    gain: Float[Array, ""]  # exact if `current` is kept, else an upper bound
    synced_round: Int[Array, ""]
    synced_pulls: Int[Array, " models"]  # the server's count at that round


class State(NamedTuple):
    agents: Agent
    server: Server


class UploadingLearner(learner.RidgeLearner):
    """The steps of `LinUCB`, for subclasses that supply its two switches."""

    pairwise = True
    upload: UploadRule
    act_on_unsent: bool

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        server = new_server(problem, self.ridge)
        return State(stack(self._synced(problem, server, jnp.int32(0)), problem.agents), server)

    def choose(self, problem: Problem, state: State, offer: Offer) -> Array:
        agent = take(state.agents, offer.agent)
        models = agent.current if self.act_on_unsent else agent.downloaded
        assert models is not None
        return self._pick(models, offer)

    def plays_stretches(self, problem: Problem) -> bool:
        return self.upload.monotone and not self.act_on_unsent

    def choose_many(self, problem: Problem, state: State, offers: Offer) -> Array:
        return self._pick_fitted(take(state.agents.downloaded, offers.agent), offers)  # type: ignore[arg-type]

    def observe(self, problem: Problem, state: State, pull: Pull) -> tuple[State, Array]:
        agents, index = state.agents, (pull.agent, learner.model_of(problem, pull))
        if agents.current is not None:
            current, gain = learner.learn(agents.current, index, pull)
        else:
            # Widths only shrink as unsent data gather, so the stale ones bound the gain.
            assert agents.downloaded is not None
            factor = take(agents.downloaded.factor, index)
            widths = jax.vmap(kernels.squared_widths) if factor.ndim > 2 else kernels.squared_widths
            current, gain = None, jnp.log1p(widths(factor, pull.features))
        agents = agents._replace(
            current=current,
            unsent=learner.gather(problem, agents.unsent, pull, pull.agent),
            gain=add(agents.gain, pull.agent, jnp.sum(gain)),
        )
        if pull.round.ndim:
            due = self._wants_along(problem, take(state.agents, pull.agent), pull, gain)
        else:
            due = self._wants_upload(take(agents, pull.agent), pull.round)
        return state._replace(agents=agents), due

    def communicate(self, problem: Problem, state: State, pull: Pull) -> tuple[State, Traffic]:
        agent, server = state
        if agent.current is not None:
            return self._exchange(problem, state, pull)
        assert agent.downloaded is not None
        agent = agent._replace(gain=learner.exact_gain(agent.downloaded, agent.unsent))
        return control.cond(
            self._wants_upload(agent, pull.round),
            lambda state: self._exchange(problem, state, pull),
            lambda state: (state, Traffic.of()),
            State(agent, server),
        )

    def rounding_risk(self, problem: Problem, state: State) -> Array:
        risk = state.server.risk
        if state.agents.current is not None:
            risk += kernels.update_risk(state.agents.current, self.ridge)
        # A NaN gain would never fire again, and nothing else would show it.
        return jnp.where(jnp.isfinite(state.agents.gain).all(), risk, jnp.nan)

    def _wants_along(self, problem: Problem, agent: Agent, pulls: Pull, gains: Array) -> Array:
        """Ask the rule after each pull of a stretch. Sums that it does not read cost nothing."""
        each = jax.vmap(lambda sums, model: add(no_sums(problem), model, sums), (0, 0))(
            learner.sums_of(pulls), jnp.broadcast_to(learner.model_of(problem, pulls), gains.shape)
        )

        def ask(sums: Sums, gain: Array, round: Array) -> Array:
            unsent = kernels.add_sums(agent.unsent, sums)
            return self._wants_upload(agent._replace(unsent=unsent, gain=agent.gain + gain), round)

        so_far = jax.tree.map(lambda x: jnp.cumsum(x, axis=0, dtype=x.dtype), (each, gains))
        return jax.vmap(ask)(so_far[0], so_far[1], pulls.round)

    def _wants_upload(self, agent: Agent, round: Array) -> Array:
        gram, reward_sum, pulls = agent.unsent
        age = round - agent.synced_round
        answer = self.upload.should_upload(Unsent(pulls.sum(), age, agent.gain, gram, reward_sum))
        if jnp.shape(answer) != () or jnp.result_type(answer) != jnp.bool_:
            raise ValueError(f"upload: should_upload must return one boolean, got {answer!r}")
        return jnp.asarray(answer)

    def _exchange(self, problem: Problem, state: State, pull: Pull) -> tuple[State, Traffic]:
        agent = state.agents
        server = receive(state.server, stack(agent.unsent, 1), self.ridge)
        traffic = Traffic.of(
            up=(1, learner.scalars_in(problem, agent.unsent.pulls > 0)),
            down=(1, learner.scalars_in(problem, server.sums.pulls != agent.synced_pulls)),
        )
        return State(self._synced(problem, server, pull.round), server), traffic

    def _synced(self, problem: Problem, server: Server, round: Array) -> Agent:
        needs_current = self.act_on_unsent or not self.upload.monotone
        return Agent(
            downloaded=None if self.act_on_unsent else server.models,
            current=server.models if needs_current else None,
            unsent=no_sums(problem),
            gain=zeros_like(server.risk),
            synced_round=round,
            synced_pulls=server.sums.pulls,
        )


@component
class LinUCB(UploadingLearner):
    """Federated LinUCB with an upload rule of your own.

    After each pull the agent asks `upload`. On a yes it sends its unsent sums and downloads the
    server's totals: one message each way, and no other agent is touched.

    Args:
        upload: An `UploadRule`. The default makes this FedLinUCB.
        act_on_unsent: Let unsent data steer the agent's choices. FedLinUCB does not, since
            that biases what the server sees.
        beta: The confidence radius: a number, a `SelfNormalized`, or an Optax schedule of the
            number of rounds already played.
        ridge: The regulariser, which the papers call lambda.
        choice: `"ucb"` for the highest upper bound, or `"thompson"` for the best arm under a
            parameter drawn from N(estimate, beta^2 V^-1).
    """

    upload: UploadRule = DeterminantRule()
    act_on_unsent: bool = static(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.instance("upload", self.upload, UploadRule, "DeterminantRule(alpha=1)")
        validation.flag("act_on_unsent", self.act_on_unsent)

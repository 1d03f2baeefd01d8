"""DisLinUCB (Wang, Hu, Chen and Wang 2019)."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from fedjax_bandits import kernels, validation
from fedjax_bandits.algorithms.linear import models
from fedjax_bandits.algorithms.linear.aggregates import Aggregate, Total
from fedjax_bandits.algorithms.linear.learner import RidgeLearner, SelfNormalized
from fedjax_bandits.algorithms.linear.server import (
    Server,
    Totals,
    Upload,
    new_server,
    packed,
    totals_for,
    with_totals,
)
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import Moment, Offer, Problem, Pull
from fedjax_bandits.interfaces.presets import (
    FROM_PROBLEM,
    Preset,
    made_for,
    preset_field,
    sizes_optional,
)
from fedjax_bandits.kernels import RidgeModel, Sums
from fedjax_bandits.network.federated import Federated


class Agent(NamedTuple):
    models: RidgeModel  # of `held` and `unsent` together
    unsent: Sums  # S
    gain: Float[Array, ""]  # ln det(V + S) - ln det V
    held: Sums  # V and b: the last totals, and what it has sent since
    synced_pulls: Int[Array, " models"]  # in those totals
    synced_round: Int[Array, ""]


@component
class DisLinUCB(RidgeLearner, Federated):
    """LinUCB agents that all synchronise at once.

    From Wang, Hu, Chen and Wang (2019), "Distributed Bandit Learning: Near-Optimal Regret with
    Efficient Communication". In each round:

    1. An agent plays the arm with the highest upper bound under the shared V plus its own unsent
       sums S, and adds the pull to S.
    2. It calls for a sync if (rounds since the last sync) (ln det(V + S) - ln det V) > threshold.
       The call is reliable, and is not counted as a message.
    3. On a call, all N agents upload their sums.
    4. The server adds them up, and sends its totals to all as the new V.

    The trigger's form is confirmed by Li and Wang's implementation. The default threshold and the
    delta of `paper` are unconfirmed.

    Args:
        threshold: The paper's D. The default is T ln(N T) / (d N), for T rounds.
        aggregate: `GeometricMedian()` for a server that resists liars. By default it sums.
        beta: The confidence radius: a number, a `SelfNormalized`, or an Optax schedule of the
            number of rounds already played. By default it is the environment's reward scale.
        ridge: The regulariser, which the papers call lambda.
        choice: `"ucb"` for the highest upper bound, or `"thompson"` for the best arm under a
            parameter drawn from N(estimate, beta^2 V^-1).

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.UniformBox(dim=4, arms=5), fb.arrivals.Everyone(3)
    >>> result = fb.simulate(fb.DisLinUCB(threshold=0), env, arrivals, rounds=10, seeds=1)
    >>> result["messages"].isel(round=-1).squeeze().values.tolist()  # a sync in every round
    [30, 30, 0]
    """

    threshold: float | None = None
    _: KW_ONLY
    aggregate: Aggregate = Total()
    _preset: Preset | None = preset_field()
    simultaneous = True

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.instance("aggregate", self.aggregate, Aggregate, "GeometricMedian()")
        if self.threshold is not None:
            validation.at_least("threshold", self.threshold, 0)

    def start(self, problem: Problem, key: PRNGKeyArray) -> tuple[Agent, Server]:
        server = new_server(problem, self.ridge, self.aggregate.accounts(problem))
        nothing = server.sums
        agent = Agent(server.models, nothing, jnp.zeros(()), nothing, nothing.pulls, jnp.int32(0))
        return agent, server

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        return self._pick(agent.models, offer)

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, bool]:
        return models.learn_and_gather(problem, agent, pull), False  # `is_due` asks every agent

    def is_due(self, problem: Problem, agent: Agent, round: Array) -> Array:
        threshold = paper_threshold(problem) if self.threshold is None else self.threshold
        return kernels.trigger_fires((round - agent.synced_round) * agent.gain, threshold)

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Upload]:
        upload = Upload(packed(agent.unsent), agent.synced_pulls)
        return models.as_sent(problem, agent)._replace(synced_round=now.round), upload

    def serve(
        self, problem: Problem, server: Server, uploads: Upload, now: Moment
    ) -> tuple[Server, Totals, bool]:
        sums, heard = uploads.sums.rows, now.agent[:, None] >= 0
        totals, accounts = self.aggregate.add(server, sums, now.agent)
        server = with_totals(server._replace(accounts=accounts), totals, sums.pulls, self.ridge)
        stalest = jnp.min(jnp.where(heard, uploads.synced_pulls, totals.pulls), axis=0)
        return server, totals_for(server, stalest), True

    def receive(self, problem: Problem, agent: Agent, totals: Totals, now: Moment) -> Agent:
        sums, carried = totals.sums
        fresh = carried & (sums.pulls >= agent.synced_pulls)  # a newer one may be here
        held = models.replaced(fresh, agent.held, sums)
        if totals.models.value is None:
            renewed, gain = models.extended(models.fit(held, self.ridge), agent.unsent)
        else:  # the totals arrived without delay, so nothing is unsent
            renewed, gain = totals.models.value, agent.gain
        synced_pulls = jnp.where(fresh, sums.pulls, agent.synced_pulls)
        return agent._replace(models=renewed, gain=gain, held=held, synced_pulls=synced_pulls)

    def common(self) -> tuple[str, ...]:
        return "synced_pulls", "synced_round"

    def acting_estimates(self, problem: Problem, state: Any) -> Array:
        return state.agents.models.estimate

    def rounding_risk(self, problem: Problem, state: Any) -> Array:
        return state.server.risk + kernels.update_risk(state.agents.models, self.ridge)

    @classmethod
    @sizes_optional
    def paper(
        cls,
        *,
        agents: int = FROM_PROBLEM,
        rounds: int = FROM_PROBLEM,
        noise_std: float | None = None,
        delta: float | None = None,
    ) -> "DisLinUCB":
        """Use the self-normalised radius. `delta` defaults to 1 / (agents^2 rounds).

        `noise_std` defaults to the environment's. Sizes that are left out are each problem's own.
        A problem that differs from given ones is refused.
        """
        validation.count("agents", agents)
        validation.count("rounds", rounds)
        delta = 1 / max(2, agents**2 * rounds) if delta is None else delta
        return made_for(cls(beta=SelfNormalized(noise_std, delta)), agents=agents, rounds=rounds)


def paper_threshold(problem: Problem) -> Array:
    rounds, agents = jnp.asarray(problem.horizon, float), problem.agents
    return rounds * jnp.log(agents * rounds) / (problem.dim * agents)

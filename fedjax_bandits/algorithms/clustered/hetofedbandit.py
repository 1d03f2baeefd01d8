"""HetoFedBandit (Blaser, Li and Wang 2024)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax.masking import select
from fedjax_bandits._jax.stacks import stack
from fedjax_bandits.algorithms.latest import with_latest
from fedjax_bandits.algorithms.optimist import Optimist, check_threshold, is_urgent
from fedjax_bandits.components import component, static
from fedjax_bandits.interfaces import (
    SERVER,
    Arrivals,
    Each,
    Moment,
    Offer,
    Post,
    Problem,
    Pull,
    Shortcut,
)
from fedjax_bandits.interfaces.left_out import Rewards, noise_for, noise_of
from fedjax_bandits.interfaces.messages import only_where
from fedjax_bandits.kernels import RidgeModel, Sums
from fedjax_bandits.network.federated import Federated

_NO_TICKET = np.int32(2**31 - 1)


class Status(NamedTuple):
    """What the agents must know to call for an exchange. The paper counts no message for it."""

    cliques: Int[Array, ""]  # M
    is_queue_open: Bool[Array, ""]


class Agent(NamedTuple):
    own: Sums  # of its own pulls
    model: RidgeModel  # of its working sums
    pulls: Int[Array, ""]  # since it was last served
    gain: Float[Array, ""]  # ln det V - ln det(V - S)
    served_round: Int[Array, ""]
    status: Status


class Server(NamedTuple):
    sums: Sums  # the latest of each agent
    cliques: Bool[Array, "cliques agents"]  # some rows are empty
    tickets: Int[Array, " cliques"]  # places in the queue


class State(NamedTuple):
    agents: Agent  # stacked
    server: Server

    @property
    def cliques(self) -> Bool[Array, "cliques agents"]:
        return self.server.cliques


class Download(NamedTuple):
    """A clique's total, less the receiver's own part, which it knows better than the server."""

    round: Int[Array, ""]
    others: Any  # `Sums` for `Each` agent
    model: Shortcut  # of the whole total


@component
class HetoFedBandit(Optimist, Federated):
    """Agents that first find out who is alike, and then share only within those groups.

    From Blaser, Li and Wang (2024), "Federated Linear Contextual Bandits with Heterogeneous
    Clients", in its plain form. All agents act in every round.

    1. For `explore_rounds` rounds, agents pick arms uniformly. Then each uploads its sums.
    2. The server links each pair whose least-squares fits pass a chi-square test of being equal.
    3. It grows a clique from each agent, which leaves M cliques that may overlap.
    4. From then on, an agent plays the highest upper bound under its working sums. With n pulls
       since it was last served, whose x x' sum to S, its cliques join a queue if
       n ln(det V / det(V - S)) > threshold.
    5. At the end of each round the server serves the oldest clique in the queue. The members upload
       their own sums, whose total replaces the working sums of each.

    The authors' code lists all maximal cliques, which has no fixed shape. Step 3 gives the same
    ones when the clusters are clean.

    Calls are reliable and free. Over links, the server pools the latest sums that it has heard from
    each member, and an agent whose upload of step 1 never arrives stays alone.

    Args:
        threshold: By default T M / (N d ln T), for N agents and T rounds.
        explore_rounds: The rounds of step 1.
        noise_std: The rewards' noise, which the test must know. By default it is the environment's.
        delta: The chance that the test parts two agents whose parameters are close.
        beta: The confidence radius: a number, or an Optax schedule of the rounds already played.
            By default it is the environment's reward scale.
        ridge: The regulariser, lambda.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.Clustered(dim=3, arms=5, clusters=2), fb.arrivals.Everyone(4)
    >>> run = fb.rollout(fb.HetoFedBandit(explore_rounds=20), env, arrivals, 0, rounds=100)
    >>> run.state.cliques[:2].astype(int).tolist()
    [[1, 0, 1, 0], [0, 1, 0, 1]]
    """

    threshold: float | None = None
    explore_rounds: float = 70
    noise_std: float | None = static(default=None)
    delta: float = static(default=0.01)
    simultaneous = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_threshold(self.threshold)
        validation.whole_number("explore_rounds", self.explore_rounds, minimum=1)
        if self.noise_std is not None:
            validation.positive("noise_std", self.noise_std)
        validation.probability("delta", self.delta)

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        super().check(problem, arrivals)
        if not problem.everyone:
            raise ValueError(
                "HetoFedBandit needs every agent in every round, which takes arrivals.Everyone, "
                "and an environment that is no log"
            )

    def start(self, problem: Problem, key: PRNGKeyArray) -> tuple[Agent, Server]:
        count, none, nothing = problem.agents, jnp.int32(0), kernels.empty_sums(problem.dim)
        prior, status = kernels.prior_model(problem.dim, self.ridge), Status(none, jnp.bool_(False))
        cliques, tickets = jnp.zeros((count, count), bool), jnp.full(count, _NO_TICKET)
        agent = Agent(nothing, prior, none, jnp.zeros(()), none, status)
        return agent, Server(stack(nothing, count), cliques, tickets)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        return State(*super().init(problem, key))

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        # Equal scores leave the choice to the tie-break, which is uniform.
        shown = jnp.where(offer.round <= self.explore_rounds, 0, offer.features)
        return self._pick(agent.model, offer._replace(features=shown))

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, bool]:
        seen = (pull.features, pull.reward, pull.active)
        model, gain = kernels.update_model(agent.model, *seen)
        own, pulls = (
            kernels.add_sums(agent.own, kernels.pull_sums(*seen)),
            agent.pulls + pull.active,
        )
        return agent._replace(own=own, model=model, pulls=pulls, gain=agent.gain + gain), False

    def is_due(self, problem: Problem, agent: Agent, round: Array) -> Array:
        is_wanted = self._is_urgent(problem, agent) | agent.status.is_queue_open
        return (round == self.explore_rounds) | ((round > self.explore_rounds) & is_wanted)

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, list[Post]]:
        has_explored = now.round == self.explore_rounds
        return agent, [
            Post("cluster", agent.own, SERVER, when=has_explored),
            Post("serve", self._is_urgent(problem, agent), SERVER, when=~has_explored, free=True),
            Post("announce", None, SERVER, free=True),
        ]

    def cluster(self, problem: Problem, server: Server, uploads: Sums, now: Moment) -> Server:
        """Steps 2 and 3. They are taken again if an upload of step 1 comes late."""
        from scipy.stats import ncx2

        noise_std = noise_of(self)
        shift = 1 / (noise_std * problem.agents) ** 2
        quantiles = ncx2.isf(self.delta, np.arange(1, problem.dim + 1), shift)
        limits = jnp.asarray([np.inf, *noise_std**2 * quantiles], float)

        def alike(left: Sums, right: Sums) -> Array:
            statistic, degrees = kernels.homogeneity_statistic(left, right)
            return statistic < limits[jnp.clip(degrees, 0, problem.dim)]

        sums = with_latest(server.sums, uploads, now.agent, "pulls")
        edges = jax.lax.map(lambda left: jax.vmap(alike, (None, 0))(left, sums), sums)
        edges &= problem.reliable or sums.pulls > 0
        cliques = kernels.greedy_cliques(edges & edges.T)
        return Server(sums, cliques, jnp.full_like(server.tickets, _NO_TICKET))

    def serve(
        self, problem: Problem, server: Server, urgent: Array, now: Moment
    ) -> tuple[Server, list[Post]]:
        """Steps 4 and 5: queue the cliques that call, and ask the oldest one for its sums."""
        tickets = _queued(server.tickets, server.cliques & urgent)
        members = (server.cliques & (tickets == 0)[:, None]).any(axis=0)
        tickets = jnp.where((tickets > 0) & (tickets < _NO_TICKET), tickets - 1, _NO_TICKET)
        posts = [Post("upload", None, members, free=True), Post("pool", members, SERVER)]
        return server._replace(tickets=tickets), posts

    def upload(self, problem: Problem, agent: Agent, _: None, now: Moment) -> tuple[Agent, Post]:
        return agent._replace(pulls=0, gain=0.0), Post("keep", agent.own, SERVER)  # type: ignore[arg-type]

    def keep(self, problem: Problem, server: Server, uploads: Sums, now: Moment) -> Server:
        return server._replace(sums=with_latest(server.sums, uploads, now.agent, "pulls"))

    def pool(
        self, problem: Problem, server: Server, members: Array, now: Moment
    ) -> tuple[Server, Post]:
        total = jax.tree.map(lambda rows: rows.sum(0, rows.dtype), only_where(members, server.sums))
        others = Each(jax.tree.map(jnp.subtract, total, server.sums))
        pooled = Download(now.round, others, Shortcut(kernels.fit_model(total, self.ridge)))
        return server, Post("receive", pooled, members)

    def receive(self, problem: Problem, agent: Agent, pooled: Download, now: Moment) -> Agent:
        model = pooled.model.or_else(
            lambda: kernels.fit_model(kernels.add_sums(pooled.others, agent.own), self.ridge)
        )
        is_newer = pooled.round > agent.served_round  # a slow download may have been overtaken
        model = select(is_newer, model, agent.model)
        return agent._replace(
            model=model, served_round=jnp.maximum(agent.served_round, pooled.round)
        )

    def announce(
        self, problem: Problem, server: Server, _: None, now: Moment
    ) -> tuple[Server, Post]:
        count = jnp.sum(server.cliques.any(axis=1), dtype=jnp.int32)
        status = Status(count, (server.tickets < _NO_TICKET).any())
        return server, Post("note", status, True, free=True)

    def note(self, problem: Problem, agent: Agent, status: Status, now: Moment) -> Agent:
        return agent._replace(status=status)

    def _is_urgent(self, problem: Problem, agent: Agent) -> Array:
        threshold: Any = self.threshold
        if threshold is None:
            rounds = jnp.asarray(problem.horizon, float)
            spread = problem.agents * problem.dim * jnp.log(jnp.maximum(rounds, 2))
            threshold = rounds * agent.status.cliques / spread
        return is_urgent(agent.pulls, agent.gain, threshold)

    def _left_out(self, rewards: Rewards) -> dict[str, Any]:
        noise = noise_for(self, rewards, positive=True)
        if isinstance(noise.get("noise_std"), jax.core.Tracer):
            raise ValueError(
                "HetoFedBandit works out its test before play, when a traced env's noise is not "
                "yet known; give noise_std="
            )
        return super()._left_out(rewards) | noise

    def acting_estimates(self, problem: Problem, state: State) -> Array:
        return state.agents.model.estimate

    def rounding_risk(self, problem: Problem, state: State) -> Array:
        fits, terms = state.agents.model, jnp.max(state.agents.own.pulls)
        return kernels.update_risk(fits, self.ridge) + kernels.fit_risk(fits, terms)


def _queued(tickets: Array, calling: Bool[Array, "cliques agents"]) -> Array:
    """Cliques join in order of their first urgent member, and then in their own order."""
    joins = calling.any(axis=1) & (tickets == _NO_TICKET)
    order = jnp.argmax(calling, axis=1) * len(tickets) + jnp.arange(len(tickets))
    ahead = jnp.sum(joins & (order < order[:, None]), axis=1, dtype=jnp.int32)
    return jnp.where(joins, jnp.sum(tickets < _NO_TICKET, dtype=jnp.int32) + ahead, tickets)

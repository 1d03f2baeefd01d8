"""FALinPE (Wang, Li, Song, Wang, Gu and Wang 2024)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax.linalg import once
from fedjax_bandits._jax.masking import select
from fedjax_bandits._jax.stacks import put, take
from fedjax_bandits.algorithms.best_arm.gaps import Gap, GapSearch, gap_step, opening_arm_or
from fedjax_bandits.components import component, static
from fedjax_bandits.interfaces import SERVER, Moment, Offer, Post, Problem, Pull, Shortcut
from fedjax_bandits.interfaces.left_out import noise_of, or_one
from fedjax_bandits.kernels import RidgeModel, Sums
from fedjax_bandits.kernels.trigger import UNKNOWN_GAIN
from fedjax_bandits.network.federated import Federated


class Arms(NamedTuple):
    """What the opening pulls have shown of the arm set."""

    features: Float[Array, "arms dim"]
    pulled: Bool[Array, " arms"]
    are_all_pulled: Bool[Array, ""]


class Seen(NamedTuple):
    """An agent's latest pull, and which arms were on offer."""

    arm: Int[Array, ""]
    features: Float[Array, " dim"]
    available: Bool[Array, " arms"]


class Download(NamedTuple):
    model: RidgeModel
    pulls: Int[Array, ""]
    next_arm: Int[Array, ""]


class Agent(NamedTuple):
    arms: Arms
    latest: Seen
    download: Download
    unsent: Sums
    gain: Float[Array, ""]  # an upper bound on ln det(V + unsent) - ln det V


class Server(NamedTuple):
    arms: Arms
    sums: Sums
    answer: Int[Array, ""]
    uploads: Int[Array, ""]
    longest_upload: Int[Array, ""]  # in pulls
    risk: Float[Array, ""]  # the worst rounding risk of any fit


class Message(NamedTuple):
    """Sums whose count is a float, since it costs a scalar and a link may alter it."""

    gram: Float[Array, "dim dim"]
    reward_sum: Float[Array, " dim"]
    pulls: Float[Array, ""]

    @classmethod
    def of(cls, sums: Sums) -> "Message":
        return cls(sums.gram, sums.reward_sum, sums.pulls.astype(float))

    @property
    def sums(self) -> Sums:
        return Sums(self.gram, self.reward_sum, jnp.int32(jnp.round(jnp.maximum(self.pulls, 0))))


@component
class FALinPE(GapSearch, Federated):
    """Agents that seek the best of a fixed set of arms together, and seldom talk to their server.

    From Wang, Li, Song, Wang, Gu and Wang (2024), "Pure Exploration in Asynchronous Federated
    Bandits". A run opens with one pull of each arm, which all learn of at no cost. Then, whenever
    one of the N agents is active:

    1. It pulls the arm that `LinGapE` would pull next, given its last download, of n pulls.
    2. It uploads its unsent sums if they multiply det V by more than 1 + gamma1, or if they hold
       more than gamma2 n pulls.
    3. The server adds them to its totals, and returns the totals to that agent.
    4. If LinGapE's bound B is now at most epsilon, the server stops the run and answers the leader.

    Each message has d^2 + d + 1 scalars. The radius in B is

        sqrt(ridge) theta_norm + (N sqrt(2 gamma1) + sqrt(1 + gamma1 N)) noise_std
        sqrt(d ln((2 / delta) (1 + (1 + gamma2 N) n / (min(gamma1, 1) ridge))))

    The steps follow the authors' code, in which `theta_norm` is 1. That the paper's agents are
    lazy, and its default triggers, are unconfirmed, so we do not claim the paper's guarantee.

    Over links, a lost upload loses its pulls, and an agent keeps its arm until a download comes.
    The run stops once the server has answered, whether or not any agent hears of it.

    Args:
        noise_std: The scale of the reward noise, by default the environment's.
        epsilon: An answer is correct if its mean is within this of the best.
        delta: The allowed chance of a wrong answer.
        ridge: The regulariser, which the papers call lambda.
        theta_norm: A bound on the length of theta, without which `delta` does not hold. By
            default it is that length, but at least the reward scale. Give it yourself if the
            environment does not know its theta, as `Recorded` does not.
        gamma1: The trigger on the determinant, by default 1 / N^2.
        gamma2: The trigger on the count of pulls, by default 1 / N^2.
        lazy: With False, an agent also adds each pull to its download, as in the authors' code.
            It then changes arms between downloads, and its triggers count unsent pulls twice.

    >>> import fedjax_bandits as fb
    >>> env = fb.envs.Pool(dim=3, arms=5, sets=1)
    >>> result = fb.simulate(fb.FALinPE(epsilon=0.1), env, fb.arrivals.Uniform(3), rounds=10**9)
    >>> table = fb.summary(result).loc["FALinPE"]
    >>> bool(result["correct"].all()), bool(table["messages"] < result["stopping_pulls"].mean())
    (True, True)
    """

    gamma1: float | None = None
    gamma2: float | None = None
    lazy: bool = static(default=True, kw_only=True)

    def start(self, problem: Problem, key: PRNGKeyArray) -> tuple[Agent, Server]:
        none, no_arms = jnp.int32(0), jnp.zeros(problem.arms, bool)
        arms = Arms(jnp.zeros((problem.arms, problem.dim)), no_arms, jnp.bool_(False))
        latest, sums = Seen(none, jnp.zeros(problem.dim), no_arms), kernels.empty_sums(problem.dim)
        download = Download(kernels.prior_model(problem.dim, self.ridge), none, none)
        agent = Agent(arms, latest, download, sums, jnp.zeros(()))
        return agent, Server(arms, sums, jnp.int32(-1), none, none, jnp.zeros(()))

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        """Step 1. The gap step was taken when the download came."""
        return opening_arm_or(agent.download.next_arm, agent.arms.pulled, offer)

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, Array]:
        """Step 2 costs d^3, so `confirm` takes it only if a cheap bound allows a yes."""
        download = agent.download
        gain = agent.gain + jnp.log1p(kernels.squared_widths(download.model.factor, pull.features))
        if not self.lazy:
            model = kernels.update_model(download.model, pull.features, pull.reward)[0]
            gap = self._gap(problem, agent.arms, model, download.pulls + model.updates)
            download = Download(model, download.pulls, gap.next_arm)
        unsent = kernels.add_sums(agent.unsent, kernels.pull_sums(pull.features, pull.reward))
        latest = Seen(pull.arm, pull.features, pull.offer.available)
        agent = Agent(agent.arms, latest, download, unsent, gain)
        return agent, self._should_upload(problem, agent)

    def confirm(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Array]:
        gain = kernels.determinant_gain(agent.download.model.factor, agent.unsent.gram)
        agent = agent._replace(gain=gain)
        return agent, self._should_upload(problem, agent)

    def _should_upload(self, problem: Problem, agent: Agent) -> Array:
        gamma1, gamma2 = self._gammas(problem)
        pulls = agent.download.pulls + agent.download.model.updates  # a lazy agent makes no updates
        has_gained = kernels.trigger_fires(agent.gain, jnp.log1p(gamma1))
        return _is_opening(agent) | has_gained | (agent.unsent.pulls > gamma2 * pulls)

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, list[Post]]:
        (sums, nothing), is_opening = _taken_out(agent.unsent), _is_opening(agent)
        return agent._replace(unsent=nothing, gain=jnp.zeros(())), [
            Post("add_arm", (agent.latest, sums), SERVER, when=is_opening, free=True),
            Post("serve", Message.of(sums), SERVER, when=~is_opening),
        ]

    def serve(self, problem: Problem, server: Server, upload: Message, now: Moment) -> Any:
        """Steps 3 and 4. To save time, the agent's own gap step is attached as a `Shortcut`."""
        server, download, gap = self._pooled(problem, server, upload.sums)
        stops = server.arms.are_all_pulled & (gap.bound <= self.epsilon) & (server.answer < 0)
        server = server._replace(answer=jnp.where(stops, gap.leader, server.answer))
        return server, (Message.of(server.sums), Shortcut(download)), now.agent

    def receive(
        self, problem: Problem, agent: Agent, totals: tuple[Message, Shortcut], now: Moment
    ) -> Agent:
        """Only over a link that delays can a download be out of date, or find new unsent pulls."""
        download = totals[1].or_else(lambda: self._fitted(problem, agent.arms, totals[0].sums)[0])
        return agent._replace(
            download=select(download.pulls >= agent.download.pulls, download, agent.download),
            gain=jnp.where(agent.unsent.pulls > 0, UNKNOWN_GAIN, agent.gain),
        )

    def final_answer(self, problem: Problem, state: Any) -> Array:
        return state.server.answer

    def add_arm(
        self, problem: Problem, server: Server, opening: tuple[Seen, Sums], now: Moment
    ) -> tuple[Server, Post]:
        """On the server: take an opening pull, and tell all agents."""
        (arm, features, available), sums = opening
        pulled = put(server.arms.pulled, arm, jnp.bool_(True))
        arms = Arms(put(server.arms.features, arm, features), pulled, (pulled | ~available).all())
        server, download, _ = self._pooled(problem, server._replace(arms=arms), sums)
        return server, Post("learn_arm", (arms, download), True, wait=False, free=True)

    def learn_arm(
        self, problem: Problem, agent: Agent, news: tuple[Arms, Download], now: Moment
    ) -> Agent:
        return agent._replace(arms=news[0], download=news[1])

    def _pooled(self, problem: Problem, server: Server, new: Sums) -> tuple[Server, Download, Gap]:
        sums = kernels.add_sums(server.sums, new)
        download, gap = self._fitted(problem, server.arms, sums)
        uploads, longest = server.uploads + 1, jnp.maximum(server.longest_upload, new.pulls)
        risk = jnp.maximum(server.risk, kernels.fit_risk(download.model, uploads + longest))
        return Server(server.arms, sums, server.answer, uploads, longest, risk), download, gap

    def _fitted(self, problem: Problem, arms: Arms, sums: Sums) -> tuple[Download, Gap]:
        model = kernels.fit_model(sums, self.ridge)
        gap = self._gap(problem, arms, model, sums.pulls)
        return Download(model, sums.pulls, gap.next_arm), gap

    def _gap(self, problem: Problem, arms: Arms, model: RidgeModel, pulls: Array) -> Gap:
        (gamma1, gamma2), agents = self._gammas(problem), problem.agents
        growth = 1 + (1 + gamma2 * agents) * pulls / (jnp.minimum(gamma1, 1) * self.ridge)
        spread = noise_of(self) * jnp.sqrt(problem.dim * jnp.log(2 / self.delta * growth))
        delay = agents * jnp.sqrt(2 * gamma1) + jnp.sqrt(1 + gamma1 * agents)
        radius = jnp.sqrt(self.ridge) * or_one(self.theta_norm) + delay * spread
        return gap_step(model, arms.features, arms.pulled, radius)

    # Settings and diagnostics.

    def _gammas(self, problem: Problem) -> list[float]:
        return [1 / problem.agents**2 if x is None else x for x in (self.gamma1, self.gamma2)]

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.flag("lazy", self.lazy)
        if self.gamma1 is not None:
            validation.positive("gamma1", self.gamma1)
        if self.gamma2 is not None:
            validation.non_negative("gamma2", self.gamma2)

    def acting_estimates(self, problem: Problem, state: Any) -> Array:
        return state.agents.download.model.estimate

    def rounding_risk(self, problem: Problem, state: Any) -> Array:
        # A NaN gain would never fire again, and nothing else would show it.
        return jnp.where(jnp.isfinite(state.agents.gain).all(), state.server.risk, jnp.nan)


def _is_opening(agent: Agent) -> Array:
    return ~take(agent.arms.pulled, agent.latest.arm)


def _taken_out(sums: Sums) -> tuple[Sums, Sums]:
    """Return the sums, and zeros that depend on them, or XLA would copy the sums of all agents."""
    read = Sums(once(lambda: sums.gram), once(lambda: sums.reward_sum), sums.pulls)
    return read, Sums(*(part - part for part in read))

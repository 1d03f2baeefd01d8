"""Planned LinUCB: this project's own algorithm, for the setting of Amani et al. (2023)."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax import control, random
from fedjax_bandits._jax.linalg import inner, matmul
from fedjax_bandits._jax.stacks import stack
from fedjax_bandits.algorithms.batched import plans, settings
from fedjax_bandits.algorithms.batched.distributions import as_believed
from fedjax_bandits.algorithms.batched.plans import Grams, Plan, Stage
from fedjax_bandits.algorithms.gossip.mixing import static_graph
from fedjax_bandits.components import component, normalise, static
from fedjax_bandits.interfaces import Arrivals, Moment, Offer, Problem, Pull
from fedjax_bandits.interfaces.left_out import Rewards, noise_for, noise_of, or_one, scale_for
from fedjax_bandits.kernels import RidgeModel, Sums
from fedjax_bandits.network.federated import Federated

_TRUE_SAMPLES = 1024  # the fewest sets that stand for the true distribution, if there is no pool
_DIVERGED = (
    "failed, since its Newton steps diverged: the agents pulled some direction over twice as often "
    "as they believed; raise gram_samples, or bring believed nearer to the true chances"
)


class Data(NamedTuple):
    """An agent's own pulls. It keeps g, since b and V theta would nearly cancel."""

    gram: Float[Array, "dim dim"]  # V
    rounded_off: Float[Array, "dim dim"]  # what rounding has added to V, for Kahan's summation
    gradient: Float[Array, " dim"]  # g = b - V theta
    too_late: Float[Array, " dim"]  # the part of g from after the batch's end, while gossip runs


class Learner(NamedTuple):
    estimate: Float[Array, " dim"]  # theta
    plan: Plan
    since: Int[Array, ""]  # the rounds played before that plan
    rounds: Int[Array, ""]  # those that it is for
    shift: UInt32[Array, ""]  # the random start of its systematic sample
    earlier: Grams  # of all agents' pulls in those rounds
    risk: Float[Array, ""]
    diverged: Bool[Array, ""]


class Heard(NamedTuple):
    """Where an agent stands with the server. A batch is named by its last round."""

    reported: Int[Array, ""]  # the batch of its last report
    batch: Int[Array, ""]  # that of the newest answer
    agents: Int[Array, ""]  # the reports in that answer


class Agent(NamedTuple):
    data: Data
    learner: Learner
    end: Int[Array, ""]  # the current batch's last round
    key: PRNGKeyArray  # of the random stream that all agents know
    exchange: Any  # `Heard`, or the last two values of gossip


class Server(NamedTuple):
    batch: Int[Array, ""]  # the newest of which it has a report
    agents: Int[Array, ""]  # the reports of that batch
    start: Float[Array, " dim"]  # theta before them
    steps: Float[Array, " dim"]  # the sum of their steps


# A message's `reward_sum` is its value times the rounds so far. That gives it the size of a sum of
# rewards, so a link's noise weighs as it does in other algorithms.
class Report(NamedTuple):
    batch: Int[Array, ""]
    is_step: Bool[Array, ""]  # or else theta plus the step, from an agent that missed an answer
    reward_sum: Float[Array, " dim"]


class Answer(NamedTuple):
    batch: Int[Array, ""]
    agents: Int[Array, ""]
    reward_sum: Float[Array, " dim"]  # theta


class _ClassByGraph:
    """The simulator tells gossip from a server by the class, so `graph=` chooses the class."""

    def __new__(cls, *arguments: Any, **fields: Any) -> Any:
        from fedjax_bandits.algorithms.batched.planned_gossip import PlannedLinUCB as Gossiping

        if cls is PlannedLinUCB and fields.get("graph") is not None:
            return super().__new__(Gossiping)
        if cls is Gossiping and fields.get("graph", "") is None:  # as in a sweep over graphs
            return PlannedLinUCB(*arguments, **fields)
        return super().__new__(cls)


@component
class PlannedLinUCB(_ClassByGraph, Federated):
    """LinUCB in batches, with messages of d scalars.

    This is the project's own algorithm. It is from no paper, and has no proof. It takes from
    `DisBELUCB` the setting, one fixed policy for each batch, and a Gram matrix that is expected and
    never sent. It eliminates no arms.

    All N agents hold theta = 0 and Lambda = ridge I. Agent i keeps V_i = sum x x' and b_i = sum x y
    to itself. E is the mean over the known distribution of decision sets. The first batch ends at
    round ceil(d / N), and one that ends at e is followed by one that ends at ceil(growth e), or at
    least e + 1. For a batch of L rounds:

    1. beta = noise_std sqrt(ln det(Lambda / ridge) + 2 ln(1 / delta)) + sqrt(ridge) theta_norm.
    2. The agents share out the batch's N L pulls among stages. A stage plays the arm a of each set
       that has the largest a' theta + beta sqrt(a' Lambda^-1 a), or the first that ties with it.
       It takes h = 1 / E[a' Lambda^-1 a] pulls, or all that are left, and adds h E[a a'] to Lambda.
    3. Each pull follows a stage that is drawn with chance h / (N L). If there is only one arm set,
       the draws are a systematic sample, so each arm gets its planned pulls to within one.
    4. Agent i sends its step, Lambda^-1 (N g_i - ridge theta), where g_i = b_i - V_i theta.
    5. The server adds the mean step to theta, and returns theta. The last batch has no exchange.

    The mean step is Newton's on the ridge loss of all pulls, with Lambda for the Hessian. It
    shrinks the last error while the true matrix is under 2 Lambda. If `believed` or `gram_samples`
    breaks that, a step may move away from the ridge fit and end more than beta from it. The run
    then fails.

    Over links, the server takes the mean of the steps that it has heard, over at least N / 2
    agents. An agent plans the rest of a batch whenever an answer comes. Until then it keeps its
    policy, or plans from its own ridge fit if that rests on more pulls than its last answer did.

    Args:
        noise_std: The noise of the rewards. By default it is the environment's.
        ridge: The regulariser.
        delta: The chance of failure in the radius beta.
        theta_norm: A bound on the length of theta. By default it is the environment's reward
            scale, which is 1 if all means lie within [-1, 1]. Lambda also counts pulls that were
            planned and never drawn, so a good arm can be given up untried. With a few sets whose
            arms all pay well, and little noise, give three times the default.
        growth: The ratio between the ends of two batches, 1 or more. A larger one sends less.
        graph: Replace the server by gossip on this graph, which is given as for `DecBELUCB`. From
            a batch's last round on, agents average theta plus their step in S rounds of Chebyshev
            gossip, and meanwhile keep their policy. S is `DecBELUCB`'s default, and a batch lasts
            at least S rounds.
        gram_samples: Take E over this many sets, drawn anew for each batch. It is needed if the env
            has no finite pool. About 25 d are enough for arms that are spread evenly.
        believed: The chances of a pool's sets as the agents believe them, `[sets]` or
            `[agents, sets]`. All agents use them in place of the true ones, so row i is what they
            believe of agent i, and E is over the mean row.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.Pool(dim=2, arms=3, sets=4), fb.arrivals.Everyone(4)
    >>> result = fb.simulate(fb.PlannedLinUCB(), env, arrivals, rounds=200, seeds=1)
    >>> result["scalars"].isel(round=-1).squeeze().values.tolist()  # after rounds 1, 4, 16 and 64
    [32, 32, 0]
    """

    noise_std: float | None = None
    _: KW_ONLY
    ridge: float = 1.0
    delta: float = 0.01
    theta_norm: float | None = None
    growth: float = 4.0
    graph: Any = static(default=None, kw_only=True)
    gram_samples: int | None = static(default=None, kw_only=True)
    believed: Any = None

    simultaneous = True

    # The algorithm.

    def start(self, problem: Problem, key: PRNGKeyArray) -> Any:
        vector, matrix = jnp.zeros(problem.dim), jnp.zeros((problem.dim, problem.dim))
        none, end = jnp.int32(0), jnp.int32(-(-problem.dim // problem.agents))
        nothing = Grams(matrix, None if self._knows_truth else matrix)
        learner = self._planned(problem, vector, nothing, none, end, key)
        data = Data(matrix, matrix, vector, vector)
        agent = Agent(data, learner, end, key, Heard(none, none, none))
        return agent, Server(none, none, vector, vector)

    def _planned(
        self, problem: Problem, estimate: Array, grams: Grams, played: Array, end: Array, key: Array
    ) -> Learner:
        """Steps 1 and 2, for the rounds from `played` until the exchange of the batch to `end`."""
        model = self._model(grams.believed)
        believed = plans.stage_gram(
            as_believed(problem, self.believed), random.derived_key(key, end, 0), self.gram_samples
        )
        samples = None if problem.pool else max(_TRUE_SAMPLES, self.gram_samples or 0)
        true = plans.stage_gram(problem, random.derived_key(key, end, 1), samples)

        def mean_of(stage: Stage) -> Grams:
            return Grams(believed(stage), None if self._knows_truth else true(stage))

        rounds = jnp.minimum(self._exchange_round(problem, end), problem.horizon) - played
        matrix = grams.believed + self.ridge * jnp.eye(problem.dim)
        pulls = problem.agents * rounds.astype(float)
        plan = plans.plan(problem, mean_of, estimate, self._radius(model), matrix, pulls)
        # Newton's method mends earlier rounding errors, so only those of Lambda count.
        risk = kernels.fit_risk(self._model(grams.plus(pulls, plan.mean).believed), 1)
        shift = random.bits(key, played, stream=1)
        return Learner(estimate, plan, played, rounds, shift, grams, risk, jnp.bool_(False))

    def _radius(self, model: RidgeModel) -> Array:
        """Step 1."""
        sizes = {"noise_std": noise_of(self), "theta_norm": or_one(self.theta_norm)}
        return kernels.self_normalized_radius(
            model.log_det, ridge=self.ridge, delta=self.delta, **sizes
        )

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        """Step 3."""
        if problem.pool is not None and len(problem.pool.features) == 1:
            offer = offer._replace(bits=_systematic_bits(problem, agent.learner, offer))
        return agent.learner.plan.policy.draw_arm(offer)

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, bool]:
        return _with_pulls(agent, *stack((pull.round, pull.features, pull.reward), 1)), False

    def is_due(self, problem: Problem, agent: Agent, round: Array) -> Array:
        return (round == self._exchange_round(problem, agent.end)) & (round < problem.horizon)

    def _step(self, problem: Problem, agent: Agent) -> Array:
        """Step 4: Lambda^-1 (N g - ridge theta), as of the batch's end."""
        gradient = problem.agents * (agent.data.gradient - agent.data.too_late)
        grams = _grams_after(problem, agent.learner, agent.end)
        return self._model(grams.believed, gradient - self.ridge * agent.learner.estimate).estimate

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Any]:
        """Step 4. The server does not know the theta of an agent that missed its last answer."""
        heard = agent.exchange
        is_step = heard.batch == heard.reported
        value = self._step(problem, agent) + jnp.where(is_step, 0, agent.learner.estimate)
        report = Report(agent.end, is_step, agent.end.astype(float) * value)
        agent = agent._replace(exchange=heard._replace(reported=agent.end))
        agent = self._in_next_batch(problem, agent)

        def learn_alone(agent: Agent) -> Agent:
            data, estimate = agent.data, agent.learner.estimate
            estimate += self._model(data.gram, data.gradient - self.ridge * estimate).estimate
            return self._with_estimate(problem, agent, estimate, report.batch)

        # The answer may be late or lost, and its own pulls may outnumber those behind its theta.
        knows_more = not problem.reliable and report.batch > heard.batch * heard.agents
        return control.provided(knows_more, learn_alone, agent), report

    def serve(
        self, problem: Problem, server: Server, reports: Report, now: Moment
    ) -> tuple[Server, Answer, bool]:
        """Step 5. Only the reports of the newest batch count. They may come at several times."""
        batch = jnp.maximum(server.batch, jnp.max(reports.batch))
        is_new, counts, rounds = batch > server.batch, reports.batch == batch, batch.astype(float)
        start = jnp.where(is_new, _estimate_of(problem, server), server.start)
        steps = reports.reward_sum / rounds - jnp.where(reports.is_step[:, None], 0, start)
        server = Server(
            batch,
            jnp.where(is_new, 0, server.agents) + jnp.sum(counts, dtype=jnp.int32),
            start,
            jnp.where(is_new, 0, server.steps) + jnp.sum(steps, axis=0, where=counts[:, None]),
        )
        return server, Answer(batch, server.agents, rounds * _estimate_of(problem, server)), True

    def receive(self, problem: Problem, agent: Agent, answer: Any, now: Moment) -> Agent:
        """Step 5: take theta, and plan. An answer that a newer one has overtaken is ignored."""
        heard = agent.exchange
        is_fuller = (answer.batch == heard.batch) & (answer.agents > heard.agents)

        def learn(agent: Agent) -> Agent:
            agent = agent._replace(exchange=Heard(heard.reported, answer.batch, answer.agents))
            played = jnp.maximum(heard.reported, now.round - 1)  # a late one comes as a round opens
            estimate = answer.reward_sum / answer.batch.astype(float)
            return self._with_estimate(problem, agent, estimate, played)

        is_news = problem.reliable or (answer.batch > heard.batch) | is_fuller
        return control.provided(is_news, learn, agent)

    def _with_estimate(
        self, problem: Problem, agent: Agent, estimate: Array, played: Array
    ) -> Agent:
        old, data = agent.learner, agent.data
        grams, step = _grams_after(problem, old, played), estimate - old.estimate
        new = self._planned(problem, estimate, grams, played, agent.end, agent.key)
        new = new._replace(
            risk=jnp.maximum(old.risk, new.risk),
            diverged=old.diverged | self._overshoots(grams, step),
        )
        data = data._replace(gradient=data.gradient - inner(data.gram, step))
        return agent._replace(data=data, learner=new)

    def _in_next_batch(self, problem: Problem, agent: Agent) -> Agent:
        grown = jnp.minimum(jnp.ceil(self.growth * agent.end.astype(float)), 2**31 - 2**19)
        end = jnp.maximum(self._exchange_round(problem, agent.end) + 1, grown.astype(jnp.int32))
        data = agent.data._replace(too_late=jnp.zeros(problem.dim))
        return agent._replace(data=data, end=end)

    def _exchange_round(self, problem: Problem, end: Array) -> Array:
        """Return the round after which the agents know the result of the batch to `end`."""
        return end

    def _model(self, gram: Array, vector: Array | None = None) -> RidgeModel:
        vector = jnp.zeros(len(gram)) if vector is None else vector
        return kernels.fit_model(Sums(gram, vector, jnp.int32(0)), self.ridge)

    # Settings, checks and diagnostics.

    def __post_init__(self) -> None:
        for name in ("noise_std", "theta_norm"):
            if getattr(self, name) is not None:
                validation.non_negative(name, getattr(self, name))
        validation.positive("ridge", self.ridge)
        validation.probability("delta", self.delta)
        validation.at_least("growth", self.growth, 1)
        settings.read_knowledge(self)
        if self.graph is not None:
            if self._has_server:
                raise ValueError("a subclass of PlannedLinUCB has a server, so it takes no graph")
            normalise(self, graph=static_graph(self.graph))

    def _left_out(self, rewards: Rewards) -> dict[str, Any]:
        return noise_for(self, rewards) | scale_for(self, "theta_norm", rewards)

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        settings.check_expected_gram(self, problem, arrivals, enough=25 * problem.dim)
        sets = len(problem.pool.features) if problem.pool else problem.dim
        if self.gram_samples is not None and self.gram_samples < min(sets, problem.dim):
            raise ValueError(
                f"PlannedLinUCB would diverge, since the arms that it plays in gram_samples="
                f"{self.gram_samples} sets cannot span dim={problem.dim}; give {25 * problem.dim}"
            )
        if isinstance(self.believed, np.ndarray):
            known = np.count_nonzero(np.atleast_2d(self.believed).sum(axis=0))
            if known < sets and known * problem.arms < problem.dim:
                raise ValueError(
                    f"PlannedLinUCB would diverge, since believed gives a chance to only {known} "
                    f"of the {sets} sets, whose arms cannot span dim={problem.dim}; give every set "
                    "a chance"
                )

    @property
    def _knows_truth(self) -> bool:
        return self.believed is None and self.gram_samples is None

    def _overshoots(self, grams: Grams, step: Array) -> Array:
        """Tell whether a step ends further from the ridge fit than it began, and over beta away.

        The gradient was Lambda step. What is left of it is (Lambda - the true matrix) step.
        """
        if grams.true is None:
            return ~jnp.isfinite(step).all()
        true = self._model(grams.true)
        before = kernels.squared_widths(
            true.factor, inner(grams.believed, step) + self.ridge * step
        )
        after = kernels.squared_widths(true.factor, inner(grams.believed - grams.true, step))
        return ~(after <= jnp.maximum(before, self._radius(true) ** 2))

    def acting_estimates(self, problem: Problem, state: Any) -> Array:
        return jnp.atleast_2d(state.agents.learner.estimate)

    def rounding_risk(self, problem: Problem, state: Any) -> Array:
        learner = state.agents.learner
        return jnp.max(jnp.where(learner.diverged, jnp.nan, learner.risk))

    def warnings_for(self, problem: Problem, state: Any) -> dict[str, Any]:
        return {} if self._knows_truth else {_DIVERGED: state.agents.learner.diverged.any()}

    # Speed. None of this changes a result.

    def common(self) -> tuple[str, ...]:
        return "learner", "end", "key", "exchange"

    def plays_stretches(self, problem: Problem) -> bool:
        return True

    def observe_many(self, problem: Problem, agent: Agent, pulls: Pull) -> tuple[Agent, Array]:
        agent = _with_pulls(agent, pulls.round, pulls.features, pulls.reward)
        return agent, jnp.zeros(len(pulls.round), bool)


def _with_pulls(agent: Agent, rounds: Array, features: Array, rewards: Array) -> Agent:
    data = agent.data
    added = matmul(features.T, features) - data.rounded_off
    gram = data.gram + added
    terms = features * (rewards - inner(features, agent.learner.estimate))[:, None]
    too_late = data.too_late + jnp.sum(terms, axis=0, where=(rounds > agent.end)[:, None])
    gradient = data.gradient + jnp.sum(terms, axis=0)
    return agent._replace(data=Data(gram, (gram - data.gram) - added, gradient, too_late))


def _systematic_bits(problem: Problem, learner: Learner, offer: Offer) -> Array:
    """Space a plan's pulls evenly over all random words, from a start that all agents know."""
    rounds = jnp.maximum(learner.rounds, 1)
    elapsed = ((offer.round - 1 - learner.since) % rounds).astype(float) / rounds.astype(float)
    place = (offer.agent.astype(float) + elapsed) / problem.agents
    return learner.shift + ((place * 2**30).astype(jnp.uint32) << 2)


def _grams_after(problem: Problem, learner: Learner, round: Array) -> Grams:
    """Return the expected Gram matrix of all agents' pulls, if they all play as this one does."""
    pulls = problem.agents * (round - learner.since).astype(float)
    return learner.earlier.plus(pulls, learner.plan.mean)


def _estimate_of(problem: Problem, server: Server) -> Array:
    """The steps of fewer than half the agents could overshoot if they stood for all."""
    return server.start + server.steps / jnp.maximum(
        server.agents.astype(float), problem.agents / 2
    )

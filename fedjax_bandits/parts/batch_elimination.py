"""What DisBE-LUCB, DecBE-LUCB and BatchLinUCB-DG share: all but how agents pool their sums."""

import abc
import math
from dataclasses import KW_ONLY
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax import random
from fedjax_bandits._jax.stacks import put, stack, take, zeros_like
from fedjax_bandits.components import component, static
from fedjax_bandits.kernels import RidgeModel, Sums
from fedjax_bandits.parts.batch_grid import Batch, batch_grid
from fedjax_bandits.parts.batch_policy import Evidence, PoolPolicy, Sample, SampledPolicy
from fedjax_bandits.parts.rounds import OFFER_AXES, over_stretch
from fedjax_bandits.protocols import Algorithm, Arrivals, Offer, Problem, Pull, Traffic


class Learner(NamedTuple):
    """What an agent has learnt. Agents that are bound to agree share one."""

    models: RidgeModel  # one for each finished batch
    policy: PoolPolicy | SampledPolicy


class Gathered(NamedTuple):
    """What the agents have kept of the current batch."""

    reward_sums: Float[Array, "agents dim"]
    grams: Float[Array, "agents dim dim"] | None  # if they are sent
    sets: Int[Array, "agents sets"] | None  # how often each was met, if ExpPol uses those


class State(NamedTuple):
    learners: Learner  # stacked
    gathered: Gathered
    finished: Int[Array, ""]  # batches
    batch: Batch  # the current one; in the last, all 0
    risk: Float[Array, ""]
    key: PRNGKeyArray  # of the random stream that all agents know


@component
class BatchElimination(Algorithm):
    """Agents that play a fixed policy in each batch. `DisBELUCB` describes the arguments."""

    _: KW_ONLY
    beta: float = 1.0
    ridge: float = 1.0
    batches: int | None = static(default=None, kw_only=True)
    exploration: str = static(default="shared", kw_only=True)
    warm_start: bool = static(default=False, kw_only=True)

    simultaneous = True
    _has_server: ClassVar[bool] = True
    _sends_gram: ClassVar[bool] = False

    def __post_init__(self) -> None:
        validation.non_negative("beta", self.beta)
        validation.positive("ridge", self.ridge)
        if self.batches is not None:
            validation.count("batches", self.batches, minimum=2)
        validation.one_of("exploration", self.exploration, ("shared", "own", "g_optimal"))
        validation.flag("warm_start", self.warm_start)

    @abc.abstractmethod
    def _exchange(self, problem: Problem, state: State) -> tuple[Array, Traffic]:
        """Return the sum of all agents' reward sums as it arrives, `[dim]` or `[agents, dim]`."""

    @abc.abstractmethod
    def _gram(self, problem: Problem, state: State, learner: Learner, key: PRNGKeyArray) -> Array:
        """Return the Gram matrix that a learner pairs with that sum, without the ridge."""

    def _delay(self, problem: Problem) -> int:
        """Return the rounds that an exchange adds to each batch."""
        return 0

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        name = type(self).__name__
        if not problem.everyone:
            raise ValueError(
                f"{name} needs every agent to act in every round, since its batches are planned "
                f"in advance: use arrivals.Everyone, not {type(arrivals).__name__}"
            )
        if problem.models > 1:
            raise ValueError(
                f"{name} needs one parameter for all arms, but this env has one for each arm"
            )
        if not _knows_sets(problem) and self.exploration != "g_optimal":
            raise ValueError(
                f"{name} with exploration={self.exploration!r} samples decision sets, which this "
                "env cannot do: use exploration='g_optimal', or an env such as Pool or UniformBox"
            )

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        agents, dim, pool = problem.agents, problem.dim, problem.pool
        kind = SampledPolicy if pool is None else PoolPolicy
        learner = Learner(
            stack(kernels.prior_model(dim, self.ridge), max(1, len(self._grid(problem)))),
            kind.first(problem, self.warm_start or self.exploration == "g_optimal"),
        )
        gathered = Gathered(jnp.zeros((agents, dim)), None, None)
        if self._sends_gram:
            gathered = gathered._replace(grams=jnp.zeros((agents, dim, dim)))
        if pool is not None and self.exploration == "own":
            gathered = gathered._replace(sets=jnp.zeros(pool.probabilities.shape, jnp.int32))
        learners = stack(learner, 1 if self._agents_agree else agents)
        none = jnp.int32(0)
        batch = self._batch(problem, none)
        return State(learners, gathered, none, batch, jnp.zeros(()), key)

    def plays_stretches(self, problem: Problem) -> bool:
        return True

    def choose(self, problem: Problem, state: State, offer: Offer) -> Array:
        def draw_arm(learner: Learner, offer: Offer) -> Array:
            return learner.policy.draw_arm(self._evidence(state, learner), offer)

        if self._agents_agree:
            return jax.vmap(draw_arm, (None, OFFER_AXES))(take(state.learners, 0), offer)
        return jax.vmap(draw_arm, (0, OFFER_AXES))(state.learners, offer)

    def observe(self, problem: Problem, state: State, pull: Pull) -> tuple[State, Array | bool]:
        if not self._grid(problem):
            return state, False
        reward_sums, grams, sets = state.gathered
        estimating = (pull.round <= state.batch.end - state.batch.exploring)[..., None]
        features = jnp.where(estimating[..., None], pull.features, 0)
        reward_sums += over_stretch(pull.reward[..., None] * features, pull)
        if grams is not None:
            grams += over_stretch(features[..., None] * features[..., None, :], pull)
        if sets is not None:
            met = (pull.agent, pull.offer.info["set"])
            sets = sets.at[met].add(jnp.int32(pull.active & ~estimating))
        state = state._replace(gathered=Gathered(reward_sums, grams, sets))
        return state, pull.round == state.batch.end

    def communicate(self, problem: Problem, state: State, pull: Pull) -> tuple[State, Traffic]:
        count = 1 if self._agents_agree else problem.agents
        totals, traffic = self._exchange(problem, state)
        totals = jnp.broadcast_to(totals, (count, problem.dim))
        agents = jnp.arange(count, dtype=jnp.int32)
        learners, risks = jax.lax.map(
            lambda row: self._learn(problem, state, *row), (state.learners, totals, agents)
        )
        finished = state.finished + 1
        batch, risk = self._batch(problem, finished), jnp.maximum(state.risk, jnp.max(risks))
        return State(
            learners, zeros_like(state.gathered), finished, batch, risk, state.key
        ), traffic

    def rounding_risk(self, problem: Problem, state: State) -> Array:
        return state.risk

    @property
    def _agents_agree(self) -> bool:
        return self._has_server and self.exploration != "own"

    def _grid(self, problem: Problem) -> list[Batch]:
        sizes = {"agents": problem.agents, "dim": problem.dim, "rounds": problem.rounds}
        return batch_grid(**sizes, batches=self.batches, delay=self._delay(problem))

    def _batch(self, problem: Problem, finished: Array) -> Batch:
        return Batch(*take(jnp.array([*self._grid(problem), Batch(0, 0, 0)], jnp.int32), finished))

    def _evidence(self, state: State, learner: Learner) -> Evidence:
        return Evidence(learner.models, state.finished, self.beta)

    def _learn(
        self, problem: Problem, state: State, learner: Learner, total: Array, agent: Array
    ) -> tuple[Learner, Array]:
        """Fit the batch that has ended, and plan the next. Also return the rounding risk."""
        rounds = jnp.int32(state.batch.estimating)
        gram = self._gram(problem, state, learner, _batch_key(state, 0))
        sums = Sums(gram, total, problem.agents * rounds)
        model = kernels.fit_model(sums, self.ridge)
        models = put(learner.models, state.finished, model)

        sample = None
        if self.exploration != "g_optimal":
            sample = Sample(
                size=jnp.int32(state.batch.exploring),
                most=max((batch.exploring for batch in self._grid(problem)), default=1),
                ridge=self.ridge / sums.pulls.astype(float),
                key=_batch_key(state, 1 + (agent if self.exploration == "own" else 0)),
                counts=take(state.gathered.sets, agent),
            )
        evidence = Evidence(models, state.finished + 1, self.beta)
        policy = learner.policy.renewed(problem, evidence, sample)

        # The reward sums drift as rank-one updates do. An expected Gram matrix is one sum.
        risk = kernels.update_risk(model._replace(updates=rounds), self.ridge)
        risk += kernels.fit_risk(model, rounds if self._sends_gram else 1)
        return Learner(models, policy), risk


@component
class ExpectedGramElimination(BatchElimination):
    """Batch elimination in which each agent works out the Gram matrix, so none is sent."""

    gram_samples: int | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gram_samples is not None:
            validation.count("gram_samples", self.gram_samples)

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        name = type(self).__name__
        if problem.everyone and problem.models == 1 and not _knows_sets(problem):
            raise ValueError(
                f"{name} needs the distribution of decision sets, which this env does not give: "
                "use an env such as Pool or UniformBox, or BatchLinUCBDG(exploration='g_optimal')"
            )
        super().check(problem, arrivals)
        if problem.pool is None and self.gram_samples is None:
            pulls = max((problem.agents * b.estimating for b in self._grid(problem)), default=1)
            raise ValueError(
                f"{name} must estimate its Gram matrix, since this env has no finite pool of "
                f"decision sets: set gram_samples, to {pulls} or more for full accuracy"
            )

    def _gram(self, problem: Problem, state: State, learner: Learner, key: PRNGKeyArray) -> Array:
        evidence = self._evidence(state, learner)
        mean = learner.policy.mean_gram(problem, evidence, key, self.gram_samples)
        return problem.agents * state.batch.estimating * mean


def _batch_key(state: State, use: ArrayLike) -> PRNGKeyArray:
    """Derive a key for one use in this batch. `jax.random.fold_in` takes longer to compile."""
    return random.to_key(jnp.stack(random.threefry(state.key, state.finished, use)))


def _knows_sets(problem: Problem) -> bool:
    return problem.pool is not None or problem.sample_set is not None


def paper_constants(
    agents: int, dim: int, arms: int, rounds: int, delta: float
) -> tuple[float, float]:
    """Return lambda and beta of Algorithm 1."""
    for name, size in {"agents": agents, "dim": dim, "arms": arms, "rounds": rounds}.items():
        validation.count(name, size)
    validation.probability("delta", delta)
    ridge = 5 * math.log(4 * dim * rounds / delta)
    return ridge, 6 * math.sqrt(math.log(2 * arms * agents * rounds / delta)) + math.sqrt(ridge)

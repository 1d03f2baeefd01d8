"""What FedUCB and Private-FedLinUCB share: LinUCB on sums that pass through noisy trees."""

import abc
import dataclasses
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax import control, random
from fedjax_bandits._jax.stacks import stack
from fedjax_bandits.algorithms.latest import with_latest
from fedjax_bandits.algorithms.linear import learner, models
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import Algorithm, Moment, Problem, Pull, Shortcut
from fedjax_bandits.interfaces.environment import ABOUT_ONE
from fedjax_bandits.interfaces.left_out import Rewards, or_one, scale_for, with_changes
from fedjax_bandits.kernels import RidgeModel, Sums, SumTree, privacy
from fedjax_bandits.network.federated import Federated

_CLIPPED = (
    "features longer than 1 were clipped, which biases the estimate; divide all features by the "
    "length of the longest",
    "rewards larger than reward_bound were clipped, which biases the estimate; raise reward_bound "
    "so that it covers the rewards, noise included",
)


class Noise(NamedTuple):
    """The privacy noise, and bounds that every broadcast meets with high probability."""

    std: Array  # of an entry of one agent's Gram matrix, off the diagonal
    matrix_norm: Array
    vector_norm: Array
    floor: Array  # under the eigenvalues of V, whose ridge is floor + matrix_norm


class Agent(NamedTuple):
    models: RidgeModel | None  # `shared` with the unsent data, if the agent acts on them
    unsent: Sums
    gain: Float[Array, ""]
    trees: SumTree  # of [models, dim, dim + 1]: Gram and reward sums
    clipped: Int[Array, "2"]  # for features and for rewards; see `clip`
    shared: RidgeModel  # of the last broadcast
    noise: Noise
    key: PRNGKeyArray
    synced_round: Int[Array, ""]
    risk: Float[Array, ""]
    shared_syncs: Int[Array, ""]  # the `syncs` of that broadcast


class NoisySums(NamedTuple):
    """An agent's noisy totals of all time, or the sum of all agents' totals.

    Every model is sent, changed or not, since silence would show which arms were played.
    """

    gram: Float[Array, "models dim dim"]
    reward_sum: Float[Array, "models dim"]
    syncs: Int[Array, ""]  # the number of syncs summed in it; a newer total has more
    terms: Shortcut  # the most additions behind an entry, for the rounding risk


@component
class NoisyLearner(learner.RidgeLearner, Federated):
    """Agents that all synchronise at once, through noisy trees."""

    epsilon: float = 1.0
    privacy_delta: float = 1e-5
    _: KW_ONLY
    delta: float = 0.01
    reward_bound: float | None = None

    simultaneous = True
    _longest_features = 1.0  # it clips longer ones, so `Fourier` makes none

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.number("epsilon", self.epsilon, lambda value: value > 0, "a number above 0")
        validation.probability("privacy_delta", self.privacy_delta)
        validation.probability("delta", self.delta)
        if self.reward_bound is not None:
            validation.positive("reward_bound", self.reward_bound)

    def _left_out(self, rewards: Rewards) -> dict[str, Any]:
        return super()._left_out(rewards) | scale_for(self, "reward_bound", rewards)

    @property
    def _bound(self) -> ArrayLike:
        return or_one(self.reward_bound)

    @abc.abstractmethod
    def _privacy_gap(self) -> str | None:
        """Return why this is not private in spite of its noise, if it is not."""

    @abc.abstractmethod
    def _levels(self, problem: Problem) -> int: ...

    @abc.abstractmethod
    def _noise(self, problem: Problem) -> Noise: ...

    def common(self) -> tuple[str, ...]:
        return "shared", "noise", "key", "synced_round", "risk", "shared_syncs"

    def refuses_changes(self, direction: str) -> str | None:
        if direction == "reward":
            return None
        return "its ridge allows for the noise of whole trees, and for no other change"

    def acting_estimates(self, problem: Problem, state: Any) -> Array:
        agents = state.agents
        return (agents.models or agents.shared).estimate.reshape(-1, problem.models, problem.dim)

    def rounding_risk(self, problem: Problem, state: Any) -> Array:
        agents = state.agents
        risk = jnp.where(
            _mostly_clipped(problem, agents.clipped).any(), jnp.nan, jnp.max(agents.risk)
        )
        if agents.models is None:
            return risk
        risk += kernels.update_risk(agents.models, jnp.min(agents.noise.floor))
        return jnp.where(jnp.isfinite(agents.gain).all(), risk, jnp.nan)

    def warnings_for(self, problem: Problem, state: Any) -> dict[str, ArrayLike]:
        clipped = state.agents.clipped
        most, some = _mostly_clipped(problem, clipped), (clipped & 1).any(axis=0)
        failures = (f"failed, since in most pulls {text}" for text in _CLIPPED)
        return dict(zip((*failures, *_CLIPPED), (*most, *(some & ~most)), strict=True))

    def _allowing_for(self, noise: Noise, problem: Problem) -> "NoisyLearner":
        """Widen a self-normalised radius by what the shifted ridge and the noise can do."""
        if not isinstance(self.beta, learner.SelfNormalized):
            return self
        ceiling = noise.floor + 2 * noise.matrix_norm
        bias = jnp.sqrt(ceiling / noise.floor) * or_one(self.beta.theta_norm)
        beta = learner.SelfNormalized(
            self.beta.noise_std,
            self.beta.delta / (2 * problem.agents),
            bias + noise.vector_norm / noise.floor,
        )
        return dataclasses.replace(self, beta=beta, ridge=noise.floor)  # type: ignore[arg-type]


def why_not_private(algorithm: Algorithm) -> str | None:
    """Explain if an algorithm, or one that it holds, takes a privacy budget and is not private."""
    found = []

    def note(part: Any) -> dict[str, Any]:
        if isinstance(part, NoisyLearner) and (gap := part._privacy_gap()):
            found.append(
                f"{type(part).__name__} takes a privacy budget but is not private, since {gap}; "
                "for real data, use PrivateFedLinUCB with lazy=True"
            )
        return {}

    with_changes(algorithm, note)
    return next(iter(found), None)


def first_agent(
    problem: Problem, key: PRNGKeyArray, levels: int, noise: Noise, ridge: Array
) -> tuple[Agent, NoisySums]:
    """Return an agent that acts on its unsent data, and the server's row for each agent."""
    shape, zero = (problem.models, problem.dim, problem.dim + 1), jnp.zeros(())
    trees, shared = privacy.empty_tree(levels, shape), _fit_noisy(jnp.zeros(shape), ridge, noise)
    own = (shared, models.no_sums(problem), zero, trees, jnp.zeros(2, jnp.int32))
    none = jnp.int32(0)
    nothing = _message(jnp.zeros(shape), none, None)
    return Agent(*own, shared, noise, key, none, zero, none), stack(nothing, problem.agents)


def clip(agent: Agent, pull: Pull, bound: ArrayLike) -> tuple[Agent, Pull]:
    """Bound a pull, or a stretch of them, and count those that this changed.

    The lowest bit of `clipped` says whether any pull was clipped. The other bits hold the number
    that were, less the number that were not.
    """
    sizes = (jnp.linalg.norm(pull.features, axis=-1), jnp.abs(pull.reward) / bound)
    over = (jnp.stack(sizes) > ABOUT_ONE).reshape(2, -1).sum(axis=1, dtype=jnp.int32)
    surplus = 2 * over - jnp.sum(pull.active, dtype=jnp.int32)
    clipped = (agent.clipped + 2 * surplus) | (over > 0)
    clip_each = jnp.vectorize(privacy.clip_pull, signature="(d),(),()->(d),()")
    features, reward = clip_each(pull.features, pull.reward, bound)
    return agent._replace(clipped=clipped), pull._replace(features=features, reward=reward)


def _mostly_clipped(problem: Problem, clipped: Int[Array, "agents 2"]) -> Bool[Array, "2"]:
    """Tell whether over half of the pulls were clipped, by more than chance.

    If an arm's mean equals the bound, noise alone gets half its rewards clipped. That is allowed.
    """
    pulls = problem.rounds * problem.width
    return jnp.sum(clipped >> 1, axis=0, dtype=float) > min(4 * pulls**0.5, pulls / 2)


def release(
    problem: Problem, agent: Agent, now: Moment, bound: ArrayLike, diagonal: float = 1.0
) -> tuple[Agent, NoisySums]:
    """Move the unsent sums into the agent's tree, and return its noisy total.

    The noise is that for rewards up to 1, so on the reward sums it is scaled by their `bound`.
    `diagonal` scales the noise on the diagonal of the Gram matrix.
    """
    unsent = agent.unsent
    values = _side_by_side(unsent)
    draws = random.normal(agent.key, now.round, (problem.agents, *values.shape))[now.agent]
    square, column = jnp.split(draws.astype(float), [problem.dim], axis=-1)
    upper = jnp.triu(square, 1)
    symmetric = upper + upper.mT + diagonal * square * jnp.eye(problem.dim)
    noise = agent.noise.std * jnp.concatenate([symmetric, bound * column], axis=-1)
    trees = privacy.add_to_tree(agent.trees, values, noise)[0]
    cleared = agent._replace(unsent=models.no_sums(problem), gain=jnp.zeros(()))
    terms = jnp.max(unsent.pulls) + len(trees.released)
    upload = _message(privacy.tree_total(trees), trees.size, terms)
    return cleared._replace(trees=trees, synced_round=now.round), upload


def pool(server: NoisySums, uploads: NoisySums, senders: Array) -> tuple[NoisySums, NoisySums]:
    """Keep each agent's latest totals, and return their sum."""
    server = with_latest(server, uploads._replace(terms=Shortcut(None)), senders, "syncs")
    terms = None if uploads.terms.value is None else uploads.terms.value.max() + len(server.syncs)
    syncs = jnp.sum(server.syncs, dtype=jnp.int32)
    return server, _message(jnp.sum(_side_by_side(server), axis=0), syncs, terms)


def with_shared(problem: Problem, agent: Agent, totals: NoisySums, now: Moment) -> Agent:
    """Fit the totals, with a ridge that keeps V positive, unless newer ones came before them."""

    def fit(agent: Agent) -> Agent:
        noise = agent.noise
        shared = _fit_noisy(_side_by_side(totals), noise.floor + noise.matrix_norm, noise)
        terms = totals.terms.or_else(lambda: now.round + problem.agents)
        risk = jnp.maximum(agent.risk, kernels.fit_risk(shared, terms))
        acting = agent.models and shared
        if acting and not problem.reliable:  # it may have played on while it waited
            acting = models.extended(shared, agent.unsent)[0]
        return agent._replace(models=acting, shared=shared, risk=risk, shared_syncs=totals.syncs)

    return control.provided(problem.reliable or totals.syncs > agent.shared_syncs, fit, agent)


def _side_by_side(sums: Sums | NoisySums) -> Float[Array, "*models dim columns"]:
    return jnp.concatenate([sums.gram, sums.reward_sum[..., None]], axis=-1)


def _message(sums: Float[Array, "models dim columns"], syncs: Array, terms: Any) -> NoisySums:
    return NoisySums(sums[..., :-1], sums[..., -1], syncs, Shortcut(terms))


def _fit_noisy(
    totals: Float[Array, "models dim columns"], ridge: Array, noise: Noise
) -> RidgeModel:
    """Fit with `ridge`, but measure the log-determinant from the floor, as the radius does."""
    grams = totals[..., :-1] + (ridge - noise.floor) * jnp.eye(totals.shape[1])
    sums = Sums(grams, totals[..., -1], jnp.zeros(len(totals), jnp.int32))
    return models.fit(sums, noise.floor)

"""What FedUCB and Private-FedLinUCB share: LinUCB on sums that pass through noisy trees."""

import abc
import dataclasses
import functools
from dataclasses import KW_ONLY
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax import random
from fedjax_bandits._jax.stacks import add, stack
from fedjax_bandits.components import component
from fedjax_bandits.kernels import RidgeModel, Sums, privacy
from fedjax_bandits.parts import learner
from fedjax_bandits.parts.learner import Agent
from fedjax_bandits.parts.rounds import OFFER_AXES, for_each_offer, update_agents
from fedjax_bandits.parts.server import no_sums
from fedjax_bandits.protocols import Offer, Problem, Pull, Traffic

_BOUND = 1 + 1e-6  # rounding alone may take a unit vector past 1
_CLIPPED = (
    "features longer than 1 were clipped, which biases the estimate; divide all features by the "
    "length of the longest",
    "rewards outside [-1, 1] were clipped, which biases the estimate; rescale the rewards into "
    "that range, noise included",
)


class Noise(NamedTuple):
    """The privacy noise, and bounds that every broadcast meets with high probability."""

    std: Array  # of an entry of one agent's node, off the diagonal
    matrix_norm: Array
    vector_norm: Array
    floor: Array  # under the eigenvalues of V, whose ridge is floor + matrix_norm


class State(NamedTuple):
    agents: Agent  # their models are None if they act on `shared`
    trees: privacy.SumTree  # one an agent, of [models, dim, dim + 1]: Gram and reward sums
    shared: RidgeModel
    noise: Noise
    key: PRNGKeyArray
    synced_round: Int[Array, ""]
    risk: Float[Array, ""]
    clipped: Bool[Array, "2"]  # whether any features were, and any reward


@component
class NoisyLearner(learner.RidgeLearner):
    """Agents that all synchronise at once. `PrivateFedLinUCB` describes the arguments."""

    epsilon: float = 1.0
    privacy_delta: float = 0.1
    _: KW_ONLY
    delta: float = 0.01

    simultaneous = True
    _diagonal_noise: ClassVar[float] = 1.0  # relative to the other entries'

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.number("epsilon", self.epsilon, lambda value: value > 0, "a number above 0")
        validation.probability("privacy_delta", self.privacy_delta)
        validation.probability("delta", self.delta)

    @abc.abstractmethod
    def _levels(self, problem: Problem) -> int: ...

    @abc.abstractmethod
    def _noise(self, problem: Problem) -> Noise: ...

    def choose(self, problem: Problem, state: State, offer: Offer) -> Array:
        pick = self._allowing_for(state.noise, problem)._pick
        if state.agents.models is None:
            return jax.vmap(pick, (None, OFFER_AXES))(state.shared, offer)
        return for_each_offer(problem, pick, state.agents.models, offer)

    def rounding_risk(self, problem: Problem, state: State) -> Array:
        if state.agents.models is None:
            return state.risk
        risk = state.risk + kernels.update_risk(state.agents.models, state.noise.floor)
        return jnp.where(jnp.isfinite(state.agents.gain).all(), risk, jnp.nan)

    def warnings_for(self, problem: Problem, state: State) -> dict[str, ArrayLike]:
        return dict(zip(_CLIPPED, state.clipped, strict=True))

    def _allowing_for(self, noise: Noise, problem: Problem) -> "NoisyLearner":
        """Widen a self-normalised radius by what the shifted ridge and the noise can do."""
        if not isinstance(self.beta, learner.SelfNormalized):
            return self
        ceiling = noise.floor + 2 * noise.matrix_norm
        bias = jnp.sqrt(ceiling / noise.floor) * self.beta.theta_norm
        beta = learner.SelfNormalized(
            self.beta.noise_std,
            self.beta.delta / (2 * problem.agents),
            bias + noise.vector_norm / noise.floor,  # type: ignore[arg-type]
        )
        return dataclasses.replace(self, beta=beta, ridge=noise.floor)  # type: ignore[arg-type]

    def _start(
        self, problem: Problem, key: PRNGKeyArray, noise: Noise, ridge: Array, lazy: bool
    ) -> State:
        shape = (problem.models, problem.dim, problem.dim + 1)
        trees = stack(privacy.empty_tree(self._levels(problem), shape), problem.agents)
        shared = _fit_noisy(jnp.zeros(shape), ridge, noise)
        agents = _synced(problem, None if lazy else shared)
        return State(
            agents, trees, shared, noise, key, jnp.int32(0), jnp.zeros(()), jnp.zeros(2, bool)
        )

    def _learn(self, problem: Problem, state: State, pull: Pull) -> State:
        def learn(agent: Agent, pull: Pull) -> Agent:
            models, gain = learner.learn(agent.models, learner.model_of(problem, pull), pull)
            return Agent(models, learner.gather(problem, agent.unsent, pull), agent.gain + gain)

        sizes = (jnp.linalg.norm(pull.features, axis=-1), jnp.abs(pull.reward))
        clipped = state.clipped | jnp.stack([jnp.any(size > _BOUND) for size in sizes])
        clip = jnp.vectorize(privacy.clip_pull, signature="(d),()->(d),()")
        features, reward = clip(pull.features, pull.reward)
        pull = pull._replace(features=features, reward=reward)
        if state.agents.models is None:
            agents = state.agents._replace(unsent=_gather_all(problem, state.agents.unsent, pull))
        else:
            agents = update_agents(problem, learn, state.agents, pull)
        return state._replace(agents=agents, clipped=clipped)

    def _sync(self, problem: Problem, state: State, round: Array) -> tuple[State, Traffic]:
        unsent, noise = state.agents.unsent, state.noise
        values = jnp.concatenate([unsent.gram, unsent.reward_sum[..., None]], axis=-1)
        fresh = noise.std * self._unit_noise(state.key, round, values.shape)
        trees, _ = jax.vmap(privacy.add_to_tree)(state.trees, values, fresh)
        broadcast = jnp.sum(jax.vmap(privacy.tree_total)(trees), axis=0)
        shared = _fit_noisy(broadcast, noise.floor + noise.matrix_norm, noise)
        terms = jnp.max(unsent.pulls) + problem.agents + self._levels(problem)
        state = state._replace(
            agents=_synced(problem, None if state.agents.models is None else shared),
            trees=trees,
            shared=shared,
            synced_round=round,
            risk=jnp.maximum(state.risk, kernels.fit_risk(shared, terms)),
        )
        # Every model is sent, changed or not: silence would show which arms were played.
        sent = (problem.agents, values.size)
        return state, Traffic.of(up=sent, down=sent)

    def _unit_noise(self, key: PRNGKeyArray, round: Array, shape: tuple[int, ...]) -> Array:
        """Draw a symmetric matrix with one more column, for each agent and model."""
        draws = random.normal(key, round, shape).astype(float)
        square, column = draws[..., :-1], draws[..., -1:]
        upper = jnp.triu(square, 1)
        diagonal = self._diagonal_noise * square * jnp.eye(shape[-2])
        return jnp.concatenate([upper + upper.mT + diagonal, column], axis=-1)


def _gather_all(problem: Problem, unsent: Sums, pull: Pull) -> Sums:
    """Add a round's pulls, or a stretch of rounds, to their agents' sums."""
    own = pull._replace(round=None, offer=None)  # type: ignore[arg-type]
    if problem.everyone:
        gather = functools.partial(learner.gather, problem)
        return jax.vmap(gather, (0, pull.round.ndim))(unsent, own)
    own = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[pull.reward.ndim :]), own)
    return add(unsent, (own.agent, learner.model_of(problem, own)), learner.sums_of(own))


def _fit_noisy(
    totals: Float[Array, "models dim columns"], ridge: Array, noise: Noise
) -> RidgeModel:
    """Fit with `ridge`, but measure the log-determinant from the floor, as the radius does."""
    grams = totals[..., :-1] + (ridge - noise.floor) * jnp.eye(totals.shape[1])
    sums = Sums(grams, totals[..., -1], jnp.zeros(len(totals), jnp.int32))
    return jax.vmap(kernels.fit_model, (0, None))(sums, noise.floor)


def _synced(problem: Problem, models: RidgeModel | None) -> Agent:
    agent = Agent(models, no_sums(problem), jnp.zeros(()))  # type: ignore[arg-type]
    return stack(agent, problem.agents)

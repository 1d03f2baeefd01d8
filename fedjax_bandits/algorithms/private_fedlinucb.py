"""Private-FedLinUCB (Zhou and Chowdhury 2023)."""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits.components import component, static
from fedjax_bandits.kernels import SumTree, privacy
from fedjax_bandits.parts import models, noisy_sync
from fedjax_bandits.parts.learner import SelfNormalized
from fedjax_bandits.parts.noisy_sync import Agent, Noise, NoisyLearner, NoisySums
from fedjax_bandits.protocols import Moment, Offer, Problem, Pull


@component
class PrivateFedLinUCB(NoisyLearner):
    """LinUCB that shares noisy sums after fixed batches (Zhou and Chowdhury 2023).

    After each batch every agent uploads one node of its own noisy tree, and the server sends back
    the noisy totals. Pulls are clipped to |x| <= 1 and |y| <= 1, which biases theta if rewards
    often lie outside. The ridge grows by twice the likely norm of the noise, to keep V positive.

    With `lazy`, all that an agent sends is (epsilon, privacy_delta)-differentially private in any
    one pull. Without it there is no such claim, since that pull steers the agent's later ones.

    The original paper could not be consulted, and no code was found. The default batch length and
    the `"paper"` calibration are unconfirmed; `lazy`, the ridge and the radius are ours.

    Args:
        epsilon: The privacy budget. Infinity adds no noise.
        privacy_delta: The delta of (epsilon, delta)-privacy.
        delta: The probability that the noise exceeds what the ridge allows for.
        lazy: Choose from the last broadcast alone, without the agent's unsent data.
        batch_length: Rounds between syncs; by default ceil(sqrt(T / N)), for T rounds and N
            agents. A last, partial batch is not sent.
        calibration: `"zcdp"` for `kernels.zcdp_noise_std`, or `"paper"` for the variance
            8 m (ln(2 / privacy_delta) + epsilon) / epsilon^2, with m levels in the tree.
        beta: As in `LinUCB`, which describes the rest. A `SelfNormalized` radius is widened to
            cover the privacy noise and the larger ridge.
    """

    lazy: bool = static(default=True, kw_only=True)
    batch_length: int | None = static(default=None, kw_only=True)
    calibration: str = static(default="zcdp", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.flag("lazy", self.lazy)
        validation.one_of("calibration", self.calibration, ("zcdp", "paper"))
        if self.batch_length is not None:
            validation.count("batch_length", self.batch_length)

    @classmethod
    def paper(
        cls,
        *,
        epsilon: float = 1.0,
        privacy_delta: float = 0.1,
        noise_std: float = 1.0,
        delta: float = 0.01,
    ) -> "PrivateFedLinUCB":
        """Use the paper's noise, and act on unsent data as it does: no privacy is claimed."""
        beta = SelfNormalized(noise_std, delta)
        return cls(epsilon, privacy_delta, delta=delta, beta=beta, lazy=False, calibration="paper")

    def start(self, problem: Problem, key: PRNGKeyArray) -> tuple[Agent, SumTree]:
        noise = self._noise(problem)
        ridge = noise.floor + noise.matrix_norm
        agent, server = noisy_sync.first_agent(problem, key, self._levels(problem), noise, ridge)
        return agent._replace(models=None) if self.lazy else agent, server

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        return self._allowing_for(agent.noise, problem)._pick(agent.models or agent.shared, offer)

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, bool]:
        agent, pull = noisy_sync.clip(agent, pull)
        if self.lazy:
            return agent._replace(unsent=models.gather(problem, agent.unsent, pull)), False
        return models.learn_and_gather(problem, agent, pull), False

    def is_due(self, problem: Problem, agent: Agent, round: Array) -> Array:
        return round - agent.synced_round >= self._batch_length(problem)

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, NoisySums]:
        return noisy_sync.release(problem, agent, now)

    def serve(
        self, problem: Problem, server: SumTree, nodes: NoisySums, now: Moment
    ) -> tuple[SumTree, NoisySums, bool]:
        return *noisy_sync.pool(server, nodes), True

    def receive(self, problem: Problem, agent: Agent, totals: NoisySums, now: Moment) -> Agent:
        return noisy_sync.with_shared(agent, totals)

    def plays_stretches(self, problem: Problem) -> bool:
        return self.lazy

    def choose_many(self, problem: Problem, state: Any, offers: Offer) -> Array:
        return self._allowing_for(state.noise, problem)._pick_fitted(state.shared, offers)

    def _batch_length(self, problem: Problem) -> int:
        chosen = self.batch_length or math.ceil(math.sqrt(problem.rounds / problem.agents))
        return int(min(chosen, problem.rounds + 1))

    def _syncs(self, problem: Problem) -> int:
        return max(1, problem.rounds // self._batch_length(problem))

    def _levels(self, problem: Problem) -> int:
        return self._syncs(problem).bit_length()

    def _noise(self, problem: Problem) -> Noise:
        levels, root_dim = self._levels(problem), math.sqrt(problem.dim)
        if self.calibration == "paper":
            surplus = jnp.log(2 / self.privacy_delta) / self.epsilon
            std = jnp.sqrt(8 * levels * (1 + surplus) / self.epsilon)
        else:
            sensitivity = math.sqrt(levels * privacy.PULL_SQUARED_SENSITIVITY)
            std = privacy.zcdp_noise_std(self.epsilon, self.privacy_delta, sensitivity)
        tail = math.log(6 * self._syncs(problem) * problem.models) - jnp.log(self.delta)
        scale = std * math.sqrt(problem.agents * levels)
        matrix_norm = 2 * scale * (root_dim + jnp.sqrt(tail))
        vector_norm = scale * (root_dim + jnp.sqrt(2 * tail))
        return Noise(std, matrix_norm, vector_norm, self.ridge + matrix_norm)

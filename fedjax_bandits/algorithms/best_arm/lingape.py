"""LinGapE (Xu, Honda and Sugiyama 2018)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from fedjax_bandits import kernels
from fedjax_bandits._jax.masking import select
from fedjax_bandits.algorithms.best_arm.gaps import GapSearch, gap_step, opening_arm_or
from fedjax_bandits.algorithms.linear.learner import pooled_traffic
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import Offer, Problem, Pull, Traffic
from fedjax_bandits.interfaces.left_out import noise_of, or_one
from fedjax_bandits.kernels import RidgeModel


class State(NamedTuple):
    model: RidgeModel  # of all pulls
    pulled: Bool[Array, " arms"]
    next_arm: Int[Array, ""]
    answer: Int[Array, ""]


@component
class LinGapE(GapSearch):
    """One learner that seeks the best of a fixed set of arms, and stops when it is sure.

    From Xu, Honda and Sugiyama (2018), "A Fully Adaptive Algorithm for Pure Exploration in Linear
    Bandits", with their greedy choice of arm. It opens with one pull of each of the K arms. Then,
    after n pulls, with V = ridge I + the sum of x x':

    1. The leader i is the arm with the highest estimated mean.
    2. The rival j has the highest B = its estimated lead over i + c |x_j - x_i|, in the V^-1
       norm, where c = noise_std sqrt(d ln(K^2 (1 + n) / (ridge delta))) + sqrt(ridge) theta_norm.
    3. If B <= epsilon, it stops and answers i.
    4. Otherwise it pulls the arm with the highest (x' V^-1 (x_j - x_i))^2 / (1 + x' V^-1 x).

    The radius is that of the authors' code, which fixes `theta_norm` at 2. It suits features no
    longer than 1, and a ridge of at most 1. With `epsilon=0`, a run never stops if two different
    arms share the best mean.

    A lone agent sends no messages. Several agents share the learner as they do `OFUL`, so each
    pull, even in the opening, counts one message up and one down.

    Args:
        noise_std: The scale of the reward noise, by default the environment's.
        epsilon: An answer is correct if its mean is within this of the best.
        delta: The allowed chance of a wrong answer.
        ridge: The regulariser, which the papers call lambda.
        theta_norm: A bound on the length of theta, without which `delta` does not hold. By
            default it is that length, but at least the reward scale. Give it yourself if the
            environment does not know its theta, as `Recorded` does not.

    >>> import fedjax_bandits as fb
    >>> env = fb.envs.Pool(dim=3, arms=5, sets=1)
    >>> result = fb.simulate(fb.LinGapE(epsilon=0.1), env, fb.arrivals.Uniform(3), rounds=10**9)
    >>> bool(result["correct"].all()), bool(result["stopping_pulls"].max() < 1000)
    (True, True)
    """

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        prior = kernels.prior_model(problem.dim, self.ridge)
        return State(prior, jnp.zeros(problem.arms, bool), jnp.int32(0), jnp.int32(-1))

    def choose(self, problem: Problem, state: State, offer: Offer) -> Array:
        return opening_arm_or(state.next_arm, state.pulled, offer)

    def observe(self, problem: Problem, state: State, pull: Pull) -> tuple[State, bool]:
        """Add the pull to the model, and take steps 1 to 4."""
        model, available = (
            kernels.update_model(state.model, pull.features, pull.reward)[0],
            pull.offer.available,
        )
        radius = self._radius(problem, arms=available.sum(dtype=float), pulls=model.updates)
        gap = gap_step(model, pull.offer.features, available, radius)
        pulled = state.pulled | (jnp.arange(problem.arms) == pull.arm)
        stops = (pulled | ~available).all() & (gap.bound <= self.epsilon)
        after = State(model, pulled, gap.next_arm, jnp.where(stops, gap.leader, state.answer))
        return select(pull.active, after, state), False

    def final_answer(self, problem: Problem, state: State) -> Array:
        return state.answer

    def _radius(self, problem: Problem, arms: Array, pulls: Array) -> Array:
        confidence = jnp.log(arms**2 * (1 + pulls) / (self.ridge * self.delta))
        spread = jnp.sqrt(problem.dim * jnp.maximum(confidence, 0))
        return noise_of(self) * spread + jnp.sqrt(self.ridge) * or_one(self.theta_norm)

    # Traffic and diagnostics.

    def traffic_per_pull(self, problem: Problem) -> Traffic:
        return pooled_traffic(problem) if problem.agents > 1 else Traffic.of()

    def acting_estimates(self, problem: Problem, state: State) -> Array:
        return state.model.estimate[None]

    def rounding_risk(self, problem: Problem, state: State) -> Array:
        return kernels.update_risk(state.model, self.ridge)

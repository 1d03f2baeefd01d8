"""What agents of the LinUCB family share: settings, the choice of arm, and learning from it."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax import random
from fedjax_bandits._jax.branching import each_where
from fedjax_bandits._jax.linalg import WRITTEN_OUT, matmul, on_cpu, once
from fedjax_bandits._jax.stacks import add, put, take
from fedjax_bandits.components import component, static
from fedjax_bandits.kernels import RidgeModel, Sums
from fedjax_bandits.kernels.choice import best_arms
from fedjax_bandits.kernels.confidence import fitted_scores, screened_scores
from fedjax_bandits.protocols import Algorithm, Offer, Problem, Pull

_SCREENED_SIZE = 16  # with fewer arms or features, all widths cost less than ruling some out


class Agent(NamedTuple):
    """An agent that tracks its gain. Models and sums are stacked over the problem's models."""

    models: RidgeModel  # with the unsent data
    unsent: Sums
    gain: Float[Array, ""]  # what the unsent data add to its log-determinant


@component
class SelfNormalized:
    """A `beta` that grows with the data, from Abbasi-Yadkori et al. (2011):

        noise_std sqrt(ln det(V / ridge) + 2 ln(1 / delta)) + sqrt(ridge) theta_norm

    Per-arm models share the failure probability `delta` equally.
    """

    noise_std: float
    delta: float = 0.01
    theta_norm: float = 1.0

    def __post_init__(self) -> None:
        validation.non_negative("noise_std", self.noise_std)
        validation.probability("delta", self.delta)
        validation.non_negative("theta_norm", self.theta_norm)


@component
class RidgeLearner(Algorithm):
    """An algorithm whose agents choose from ridge models. `LinUCB` describes the arguments."""

    _: KW_ONLY
    beta: float | SelfNormalized | Callable[[Any], ArrayLike] = 1.0
    ridge: float = 1.0
    choice: str = static(default="ucb", kw_only=True)

    def __post_init__(self) -> None:
        if not (callable(self.beta) or isinstance(self.beta, SelfNormalized)):
            validation.non_negative("beta", self.beta)
        validation.positive("ridge", self.ridge)
        validation.one_of("choice", self.choice, ("ucb", "thompson"))

    def _pick(self, models: RidgeModel, offer: Offer) -> Array:
        """Choose for one agent, from one model for all arms or one for each."""
        count, dim = models.estimate.shape
        noise = None
        if self.choice == "thompson":
            noise = random.normal(offer.key, 0, (count, dim)).astype(float)

        def score(model: RidgeModel, features: Array, noise: Array | None) -> Array:
            beta = self._radius(model, offer.round, count)
            if noise is not None:
                return kernels.sampled_scores(model, features, beta, noise)
            if count == 1 and min(features.shape) >= _SCREENED_SIZE and on_cpu():
                return screened_scores(model, features, offer.available, jnp.asarray(beta, float))
            return kernels.optimistic_scores(model, features, beta)

        if count == 1:
            scores = score(take(models, 0), offer.features, take(noise, 0))
        else:
            scores = jax.vmap(score)(models, offer.features, noise)
        return kernels.best_arm(scores, offer.available, offer.bits)

    def _pick_fitted(self, models: RidgeModel, offers: Offer) -> Array:
        """Choose for many offers, from models that no pull has updated since their fit."""
        (count, dim), shape = models.estimate.shape, offers.bits.shape
        rounds = jnp.broadcast_to(offers.round.T, shape[::-1]).T
        offers = offers._replace(round=rounds, agent=jnp.broadcast_to(offers.agent, shape))
        offers = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[len(shape) :]), offers)
        if count > 1 or self.choice == "thompson" or dim > WRITTEN_OUT or not on_cpu():
            return jax.vmap(self._pick, (None, 0))(models, offers).reshape(shape)
        model, features = take(models, 0), jnp.moveaxis(offers.features, 0, -1)
        beta = jax.vmap(lambda round: self._radius(model, round, 1))(offers.round)
        scores = once(lambda: fitted_scores(model, features, beta))
        return best_arms(scores, offers.available.T, offers.bits).reshape(shape)

    def _radius(self, model: RidgeModel, round: Array, models: int) -> ArrayLike:
        if isinstance(self.beta, SelfNormalized):
            return kernels.self_normalized_radius(
                model.log_det,
                ridge=self.ridge,
                noise_std=self.beta.noise_std,
                delta=self.beta.delta / models,
                theta_norm=self.beta.theta_norm,
            )
        return jnp.asarray(self.beta(round - 1), float) if callable(self.beta) else self.beta


def model_of(problem: Problem, pull: Pull) -> Any:
    """Return the index of the model that a pull teaches."""
    return 0 if problem.models == 1 else pull.arm


def learn(models: RidgeModel, index: Any, pull: Pull) -> tuple[RidgeModel, Array]:
    """Update one of some stacked models. Return them, and the gain in log-determinant."""
    model, gain = kernels.update_model(take(models, index), pull.features, pull.reward, pull.active)
    return put(models, index, model), gain


def sums_of(pull: Pull) -> Sums:
    """Return the sums of one pull, or of each in a stretch."""
    sums = jax.vmap(kernels.pull_sums) if pull.reward.ndim else kernels.pull_sums
    return sums(pull.features, pull.reward, pull.active)


def gather(problem: Problem, unsent: Sums, pull: Pull, *row: Array) -> Sums:
    """Add a pull, or a stretch of them, to `unsent[*row]`, which is stacked over the models."""
    if not pull.reward.ndim or problem.models > 1:
        return add(unsent, (*row, model_of(problem, pull)), sums_of(pull))
    features, count = pull.features, pull.active.sum(dtype=jnp.int32)
    sums = Sums(matmul(features.T, features), matmul(pull.reward, features), count)
    return add(unsent, (*row, 0), sums)


def exact_gain(models: RidgeModel, sums: Sums) -> Array:
    """Return what adding `sums` would gain in log-determinant, over all of an agent's models."""
    gains = each_where(
        sums.pulls > 0,
        lambda _, factor, gram: kernels.determinant_gain(factor, gram),
        jnp.zeros_like(models.log_det),
        models.factor,
        sums.gram,
    )
    return jnp.sum(gains)


def scalars_in(problem: Problem, changed: Bool[Array, "*agents models"]) -> Array:
    """Count the scalars in messages that carry a matrix and a vector for each changed model."""
    carried = changed.size if problem.models == 1 else jnp.sum(changed)
    return jnp.int32(carried * (problem.dim**2 + problem.dim))

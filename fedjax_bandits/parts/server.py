"""The server of the LinUCB family, which pools the sums that agents upload."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from fedjax_bandits import kernels
from fedjax_bandits._jax.branching import each_where
from fedjax_bandits._jax.stacks import stack
from fedjax_bandits.kernels import RidgeModel, Sums
from fedjax_bandits.protocols import Problem


class Server(NamedTuple):
    """Everything uploaded so far, stacked over models."""

    sums: Sums
    models: RidgeModel
    uploads: Int[Array, " models"]
    longest_upload: Int[Array, " models"]  # in pulls
    risk: Float[Array, ""]  # the worst rounding risk of any fit


def no_sums(problem: Problem, *sizes: int) -> Sums:
    return stack(kernels.empty_sums(problem.dim), *sizes, problem.models)


def prior_models(problem: Problem, ridge: ArrayLike, *sizes: int) -> RidgeModel:
    return stack(kernels.prior_model(problem.dim, ridge), *sizes, problem.models)


def new_server(problem: Problem, ridge: ArrayLike) -> Server:
    none = jnp.zeros(problem.models, jnp.int32)
    return Server(no_sums(problem), prior_models(problem, ridge), none, none, jnp.zeros(()))


def receive(server: Server, uploads: Sums, ridge: ArrayLike) -> Server:
    """Add uploads stacked as [senders, models], and refit the models that they touch."""
    added = Sums(*(jnp.sum(part, axis=0, dtype=part.dtype) for part in uploads))
    sums = kernels.add_sums(server.sums, added)
    models = refit(server.models, sums, added.pulls > 0, ridge)
    count = server.uploads + jnp.sum(uploads.pulls > 0, axis=0, dtype=jnp.int32)
    longest = jnp.maximum(server.longest_upload, jnp.max(uploads.pulls, axis=0))
    risk = jnp.maximum(server.risk, kernels.fit_risk(models, count + longest))
    return Server(sums, models, count, longest, risk)


def refit(models: RidgeModel, sums: Sums, changed: Array, ridge: ArrayLike) -> RidgeModel:
    """Factorise the models that `changed` marks, from their `sums`."""
    ridges = stack(ridge, len(changed))
    return each_where(changed, lambda _, *data: kernels.fit_model(*data), models, sums, ridges)

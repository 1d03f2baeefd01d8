"""The settings that the three batch algorithms share, with their checks and diagnostics."""

import abc
from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from fedjax_bandits import validation
from fedjax_bandits._jax.stacks import take
from fedjax_bandits.algorithms.batched.batches import Batch
from fedjax_bandits.components import component, normalise, static
from fedjax_bandits.interfaces import Algorithm, Arrivals, Problem
from fedjax_bandits.interfaces.left_out import Rewards, scale_for

_MOST_BATCHES = 32  # more never fit a horizon


@component
class BatchSettings(Algorithm):
    """The settings and checks of batch elimination. Each algorithm has its steps in its file."""

    _: KW_ONLY
    beta: float | None = None
    ridge: float = 1.0
    batches: int | None = static(default=None, kw_only=True)
    exploration: str = static(default="shared", kw_only=True)
    warm_start: bool = static(default=False, kw_only=True)

    simultaneous = True

    def __post_init__(self) -> None:
        if self.beta is not None:
            validation.non_negative("beta", self.beta)
        validation.positive("ridge", self.ridge)
        if self.batches is not None:
            validation.count("batches", self.batches, minimum=2)
        validation.one_of("exploration", self.exploration, ("shared", "own", "g_optimal"))
        validation.flag("warm_start", self.warm_start)

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        name = type(self).__name__
        check_planned_ahead(self, problem, arrivals)
        if not _knows_sets(problem) and self.exploration != "g_optimal":
            raise ValueError(
                f"{name} with exploration={self.exploration!r} samples decision sets, which this "
                "env cannot do: use exploration='g_optimal', or an env such as Pool or UniformBox"
            )
        if self.batches not in (None, played := 1 + len(self._grid(problem))):
            counts = range(3, _MOST_BATCHES)
            possible = [m for m in counts if 1 + len(self._grid_of(problem, m)) == m]
            advice = f"use {' or '.join(map(str, possible))}, or " if possible else ""
            raise ValueError(
                f"{name} cannot play batches={self.batches}: the paper's batches grow so fast that "
                f"batch {played} would reach rounds={problem.rounds}; {advice}leave batches out"
            )

    def refuses_link(self, direction: str) -> str | None:
        if direction == "reward":
            return "it counts on every reward of a batch coming within that batch"
        return super().refuses_link(direction)

    def acting_estimates(self, problem: Problem, state: Any) -> Array:
        """Return each agent's estimate from the latest batch whose total has reached it."""
        models = state.agents.learner.models
        estimates = models.estimate.reshape(-1, *models.estimate.shape[-2:])
        latest = jnp.max(estimates.any(axis=-1) * jnp.arange(estimates.shape[1]), axis=1)
        return jax.vmap(take)(estimates, latest)

    def rounding_risk(self, problem: Problem, state: Any) -> Array:
        return jnp.max(state.agents.risk)

    def _left_out(self, rewards: Rewards) -> dict[str, Any]:
        return scale_for(self, "beta", rewards)

    def _grid(self, problem: Problem) -> list[Batch]:
        return self._grid_of(problem, self.batches)

    def _most_pulls(self, problem: Problem) -> int:
        """Return N n for the longest batch that ends in an exchange."""
        return max((problem.agents * batch.estimating for batch in self._grid(problem)), default=1)

    @abc.abstractmethod
    def _grid_of(self, problem: Problem, count: int | None) -> list[Batch]:
        """Plan `count` batches, and return those that would be played, except the last."""


def common_fields(exploration: str) -> tuple[str, ...]:
    """Name the fields in which agents with a server agree."""
    fields = ("learner", "ended", "finished", "batch", "risk", "key")
    return () if exploration == "own" else fields


def check_planned_ahead(algorithm: Any, problem: Problem, arrivals: Arrivals) -> None:
    """Refuse a problem whose batches cannot be planned in advance, with one Gram matrix."""
    name = type(algorithm).__name__
    if not problem.everyone:
        raise ValueError(
            f"{name} needs every agent to act in every round, since its batches are planned "
            f"in advance: use arrivals.Everyone, not {type(arrivals).__name__}"
        )
    if problem.models > 1:
        raise ValueError(
            f"{name} needs one parameter for all arms, but this env has one for each arm"
        )


def read_knowledge(algorithm: Any) -> None:
    """Check `gram_samples` and `believed`, and scale the chances to sum to 1."""
    if algorithm.gram_samples is not None:
        validation.count("gram_samples", algorithm.gram_samples)
    if (believed := algorithm.believed) is not None:
        has_rows = getattr(believed, "ndim", None) == 2 or _holds_lists(believed)
        axes: dict[str, None] = {"agents": None, "sets": None} if has_rows else {"sets": None}
        normalise(algorithm, believed=validation.weights("believed", believed, **axes))


def check_expected_gram(algorithm: Any, problem: Problem, arrivals: Arrivals, enough: int) -> None:
    """Refuse a problem on which agents cannot work out E[x x']. `enough` samples are advised."""
    name = type(algorithm).__name__
    check_planned_ahead(algorithm, problem, arrivals)
    if not _knows_sets(problem):
        raise ValueError(
            f"{name} needs the distribution of decision sets, which this env does not give: "
            "use an env such as Pool or UniformBox, or BatchLinUCBDG(exploration='g_optimal')"
        )
    if (algorithm.gram_samples or 0) >= 2**31:
        raise ValueError(f"gram_samples must be below 2**31, got {algorithm.gram_samples}")
    if algorithm.believed is not None:
        _check_believed(algorithm.believed.shape, problem)
    if problem.pool is None and algorithm.gram_samples is None:
        raise ValueError(
            f"{name} must estimate its Gram matrix, since this env has no finite pool of decision "
            f"sets: set gram_samples, to {enough} or more for full accuracy"
        )


def _check_believed(shape: tuple[int, ...], problem: Problem) -> None:
    if problem.pool is None:
        raise ValueError(
            "believed gives the chances of a pool's sets, but this env has no finite pool: use an "
            "env such as Pool, or leave believed out and set gram_samples"
        )
    sets = len(problem.pool.features)
    if shape not in ((sets,), (1, sets), (problem.agents, sets)):
        raise ValueError(
            f"believed must have shape [sets={sets}] or [agents={problem.agents}, sets={sets}], "
            f"got {list(shape)}"
        )


def _holds_lists(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(hasattr(row, "__len__") for row in value)


def check_paper_sizes(delta: float, **sizes: int) -> None:
    for name, size in sizes.items():
        validation.count(name, size)
    validation.probability("delta", delta)


def _knows_sets(problem: Problem) -> bool:
    return problem.pool is not None or problem.sample_set is not None

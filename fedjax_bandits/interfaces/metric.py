"""The interface of a metric that `simulate` tracks through a run."""

import re
from typing import Any, ClassVar, NamedTuple

from jaxtyping import Array, ArrayLike, Float, Int

from fedjax_bandits.interfaces.algorithm import Algorithm, Pull
from fedjax_bandits.interfaces.environment import Draw, Environment
from fedjax_bandits.interfaces.problem import Problem


class Snapshot(NamedTuple):
    """A run at the end of a recorded round. Any `Networked` wrapper is removed."""

    problem: Problem
    round: Int[Array, ""]
    pulls: Int[Array, ""]  # made so far
    algorithm: Algorithm
    state: Any
    env: Environment
    instance: Any  # what `env.init` drew for this seed


class Metric:
    """A variable of your own in the result. Subclass it under `@component`, for `track=`.

    Write `of_pull` for a sum over the pulls so far, or `of_state` for a reading of the run.

    Attributes:
        axes: The names of the variable's axes, after algorithm, seed and round. If the first is
            `"agent"`, `of_pull` leaves that one out, and its value goes to the agent that pulled.
        better: `"lower"` or `"higher"`: the values that `best`, `front` and `table` prefer.

    >>> import fedjax_bandits as fb
    >>> @fb.component
    ... class Mistakes(fb.Metric):
    ...     axes = ("agent",)
    ...     def of_pull(self, pull, draw, regret):
    ...         return regret > 0
    >>> env, arrivals = fb.envs.UniformBox(dim=2, arms=3), fb.arrivals.Uniform(agents=2)
    >>> result = fb.simulate(fb.OFUL(), env, arrivals, rounds=500, seeds=2, track=[Mistakes()])
    >>> result["mistakes"].dims
    ('algorithm', 'seed', 'round', 'agent')
    """

    axes: ClassVar[tuple[str, ...]] = ()
    better: ClassVar[str] = "lower"

    @property
    def name(self) -> str:
        """The variable's name. By default `BestArmPulls` gives `best_arm_pulls`."""
        return re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()

    def of_pull(self, pull: Pull, draw: Draw, regret: Float[Array, ""]) -> ArrayLike:
        """Return what one pull adds. Empty slots are left out for you."""
        raise NotImplementedError

    def of_state(self, now: Snapshot) -> ArrayLike:
        """Return the value at a recorded round. Raise a `ValueError` if this run has none."""
        raise NotImplementedError


def reads_state(metric: Metric) -> bool:
    return type(metric).of_state is not Metric.of_state

"""GLOC (Jun, Bhargava, Nowak and Willett 2017)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray

from fedjax_bandits import kernels
from fedjax_bandits.algorithms.logistic import clicks
from fedjax_bandits.algorithms.optimist import Pooled
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import Offer, Problem, Pull
from fedjax_bandits.interfaces.left_out import Rewards
from fedjax_bandits.kernels import OnlineLogistic


class State(NamedTuple):
    learner: OnlineLogistic  # A, b and w
    saw_no_click: Bool[Array, ""]


@component
class GLOC(Pooled):
    """One learner of clicks, whose cost for each pull does not grow.

    From Jun, Bhargava, Nowak and Willett (2017), "Scalable Generalized Linear Bandits: Online
    Computation and Hashing". With slope c, it starts from A = (lambda / c) I and b = w = 0. When an
    agent is active:

    1. It plays the arm with the highest x' A^-1 b + beta sqrt(x' A^-1 x).
    2. With z = x' w, the learner adds x x' to A and z x to b. So b sums predictions, not rewards.
    3. It moves w by -(sigmoid(z) - r) A^-1 x / c.
    4. It projects w onto the ball of radius `theta_norm`, in the norm of A.

    Its traffic is that of `OFUL`.

    Args:
        theta_norm: A bound on the length of the true parameter.
        slope: c. By default the link's slope at `theta_norm`.
        beta: The confidence radius: a number, or an Optax schedule of the rounds already played.
            By default it is 1, and an environment whose means pass 1 is refused.
        ridge: The regulariser, lambda.

    >>> import fedjax_bandits as fb
    >>> env = fb.envs.Clicks(fb.envs.UniformBox(dim=2, arms=3))
    >>> both = {"GLOC": fb.GLOC(), "random": fb.UniformRandom()}
    >>> regret = fb.summary(fb.simulate(both, env, fb.arrivals.Uniform(2), rounds=600))["regret"]
    >>> bool(regret["GLOC"] < regret["random"] / 3)
    True
    """

    theta_norm: float = 1.0
    slope: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        clicks.check_ball(self.theta_norm, self.slope)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        nothing = kernels.empty_sums(problem.dim)
        learner = kernels.online_logistic(*nothing[:2], self.ridge / self._slope)
        return State(learner, jnp.bool_(False))

    def choose(self, problem: Problem, state: State, offer: Offer) -> Array:
        return self._pick(state.learner.model, offer)

    def observe(self, problem: Problem, state: State, pull: Pull) -> tuple[State, bool]:
        learner, _ = kernels.online_newton_step(
            state.learner, pull.features, pull.reward, self._slope, self.theta_norm, pull.active
        )
        return State(learner, state.saw_no_click | clicks.is_out_of_range(pull)), False

    def acting_estimates(self, problem: Problem, state: State) -> Array:
        return state.learner.model.estimate[None]

    def rounding_risk(self, problem: Problem, state: State) -> Array:
        risk = kernels.update_risk(state.learner.model, self.ridge / self._slope)
        return jnp.where(jnp.isfinite(state.learner.weights).all(), risk, jnp.nan)

    def warnings_for(self, problem: Problem, state: State) -> dict[str, ArrayLike]:
        return {clicks.OUT_OF_RANGE: state.saw_no_click}

    def _left_out(self, rewards: Rewards) -> dict[str, Any]:
        return clicks.radius_for_clicks(self, rewards)

    @property
    def _slope(self) -> ArrayLike:
        return clicks.least_slope(self.theta_norm, self.slope)

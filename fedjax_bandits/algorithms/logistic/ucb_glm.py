"""UCB-GLM (Li, Lu and Zhou 2017)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray

from fedjax_bandits import kernels
from fedjax_bandits.algorithms.logistic import clicks
from fedjax_bandits.algorithms.optimist import Pooled
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import Offer, Problem, Pull
from fedjax_bandits.interfaces.left_out import Rewards
from fedjax_bandits.kernels import History, RidgeModel


class State(NamedTuple):
    model: RidgeModel  # V, with the logistic fit as its estimate
    history: History
    converged: Bool[Array, ""]  # every fit so far has
    saw_no_click: Bool[Array, ""]


@component
class UCBGLM(Pooled):
    """One learner of clicks, which fits a logistic model to all pulls after each.

    From Li, Lu and Zhou (2017), "Provably Optimal Algorithms for Generalized Linear Contextual
    Bandits", without its warm-up. When an agent is active:

    1. It plays the arm with the highest x' theta + beta sqrt(x' V^-1 x).
    2. The learner adds x x' to V, which starts as lambda I, and keeps the pull.
    3. theta minimises sum [ln(1 + e^(x' theta)) - r x' theta] + lambda |theta|^2 / 2, by Newton's
       method from the last theta.

    Memory grows with the pulls, and time with their square. A fit that does not converge fails the
    run. Its traffic is that of `OFUL`.

    Args:
        beta: The confidence radius: a number, or an Optax schedule of the rounds already played.
            By default it is 1, and an environment whose means pass 1 is refused.
        ridge: The regulariser, lambda.

    >>> import fedjax_bandits as fb
    >>> env = fb.envs.Clicks(fb.envs.UniformBox(dim=2, arms=3))
    >>> both = {"UCBGLM": fb.UCBGLM(), "random": fb.UniformRandom()}
    >>> regret = fb.summary(fb.simulate(both, env, fb.arrivals.Uniform(2), rounds=600))["regret"]
    >>> bool(regret["UCBGLM"] < regret["random"] / 5)
    True
    """

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        history = kernels.empty_history(problem.rounds * problem.width, problem.dim)
        model = kernels.prior_model(problem.dim, self.ridge)
        return State(model, history, jnp.bool_(True), jnp.bool_(False))

    def choose(self, problem: Problem, state: State, offer: Offer) -> Array:
        return self._pick(state.model, offer)

    def observe(self, problem: Problem, state: State, pull: Pull) -> tuple[State, bool]:
        seen = (pull.features, pull.reward, pull.active)
        model = kernels.update_model(state.model, *seen)[0]
        history = kernels.add_to_history(state.history, *seen)
        theta, converged = kernels.fit_logistic(history, state.model.estimate, self.ridge)
        model = model._replace(estimate=jnp.where(pull.active, theta, state.model.estimate))
        saw_no_click = state.saw_no_click | clicks.is_out_of_range(pull)
        return State(model, history, state.converged & converged, saw_no_click), False

    def _left_out(self, rewards: Rewards) -> dict[str, Any]:
        return clicks.radius_for_clicks(self, rewards)

    def acting_estimates(self, problem: Problem, state: State) -> Array:
        return state.model.estimate[None]

    def rounding_risk(self, problem: Problem, state: State) -> Array:
        return jnp.where(state.converged, kernels.update_risk(state.model, self.ridge), jnp.nan)

    def warnings_for(self, problem: Problem, state: State) -> dict[str, ArrayLike]:
        unsolved = (
            "failed, since Newton's method did not converge; scale the features to a length of "
            "about 1, raise ridge, or use float64"
        )
        return {clicks.OUT_OF_RANGE: state.saw_no_click, unsolved: ~state.converged}

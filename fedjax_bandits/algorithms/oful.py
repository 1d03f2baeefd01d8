"""The two ends of the scale: share everything, or nothing."""

from jaxtyping import Array, PRNGKeyArray

from fedjax_bandits import kernels
from fedjax_bandits._jax.stacks import stack, take
from fedjax_bandits.components import component
from fedjax_bandits.kernels import RidgeModel
from fedjax_bandits.parts.learner import RidgeLearner
from fedjax_bandits.parts.models import learn, model_of, prior_models
from fedjax_bandits.protocols import Offer, Problem, Pull, Traffic


@component
class OFUL(RidgeLearner):
    """One learner that sees every pull (Abbasi-Yadkori, Pal and Szepesvari 2011).

    It plays the arm with the highest x' V^-1 b + beta sqrt(x' V^-1 x). Each pull costs one
    message of d + 1 scalars up and one of d^2 + d down. `LinUCB` describes the arguments.
    """

    def init(self, problem: Problem, key: PRNGKeyArray) -> RidgeModel:
        return prior_models(problem, self.ridge)

    def choose(self, problem: Problem, state: RidgeModel, offer: Offer) -> Array:
        return self._pick(state, offer)

    def observe(self, problem: Problem, state: RidgeModel, pull: Pull) -> tuple[RidgeModel, bool]:
        return learn(state, model_of(problem, pull), pull)[0], False

    def traffic_per_pull(self, problem: Problem) -> Traffic:
        return Traffic.of(up=(1, problem.dim + 1), down=(1, problem.dim**2 + problem.dim))

    def rounding_risk(self, problem: Problem, state: RidgeModel) -> Array:
        return kernels.update_risk(state, self.ridge)


@component
class Isolated(RidgeLearner):
    """A separate OFUL learner for each agent, and no messages. `LinUCB` describes the arguments."""

    def init(self, problem: Problem, key: PRNGKeyArray) -> RidgeModel:
        return stack(prior_models(problem, self.ridge), problem.agents)

    def choose(self, problem: Problem, state: RidgeModel, offer: Offer) -> Array:
        return self._pick(take(state, offer.agent), offer)

    def observe(self, problem: Problem, state: RidgeModel, pull: Pull) -> tuple[RidgeModel, bool]:
        return learn(state, (pull.agent, model_of(problem, pull)), pull)[0], False

    def rounding_risk(self, problem: Problem, state: RidgeModel) -> Array:
        return kernels.update_risk(state, self.ridge)

"""The recommender's baseline: offer what most people have rated."""

from typing import Any

from jaxtyping import Array, Int, PRNGKeyArray

from fedjax_bandits.components import component
from fedjax_bandits.kernels.choice import best_arm
from fedjax_bandits.protocols import Algorithm, Arrivals, Offer, Problem, Pull


@component
class MostPopular(Algorithm):
    """Play the available arm of highest popularity. It never learns, and sends nothing.

    It needs an environment that gives each arm a `"popularity"` in its `info`, such as
    `fb.envs.Ratings`, where that is the number of the item's ratings in the history.
    """

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        if "popularity" not in problem.info:
            raise ValueError(
                "MostPopular needs an environment that gives each arm a popularity, such as "
                "fb.envs.Ratings"
            )

    def init(self, problem: Problem, key: PRNGKeyArray) -> tuple[()]:
        return ()

    def choose(self, problem: Problem, state: Any, offer: Offer) -> Int[Array, ""]:
        return best_arm(offer.info["popularity"], offer.available, offer.bits)

    def observe(self, problem: Problem, state: Any, pull: Pull) -> tuple[Any, bool]:
        return state, False

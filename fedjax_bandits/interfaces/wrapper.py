"""An algorithm that holds another, and lets it answer every question that the engine asks."""

import copy
from collections.abc import Iterator
from typing import Any, Self

from jaxtyping import Array, ArrayLike

from fedjax_bandits import validation
from fedjax_bandits.components import component, normalise
from fedjax_bandits.interfaces.algorithm import Algorithm
from fedjax_bandits.interfaces.arrivals import Arrivals
from fedjax_bandits.interfaces.problem import Problem
from fedjax_bandits.interfaces.traffic import Traffic


@component
class Wrapper(Algorithm):
    """The base of `Networked` and `Fourier`.

    A subclass writes the methods that change the state, and says what problem its algorithm sees.
    Its state is a named tuple, whose field `algorithm` is the state of the algorithm inside.
    """

    algorithm: Algorithm

    def __post_init__(self) -> None:
        validation.instance("algorithm", self.algorithm, Algorithm, "FedLinUCB()")

    def _inner(self, problem: Problem, state: Any = None) -> Problem:
        """Return the problem that `algorithm` sees. With no `state`, it may hold only shapes."""
        return problem

    def _around(self, algorithm: Algorithm) -> Self:
        """Return this wrapper around another algorithm, without checking that again."""
        wrapper = copy.copy(self)
        normalise(wrapper, algorithm=algorithm)
        return wrapper

    @property
    def simultaneous(self) -> bool:  # type: ignore[override]
        return self.algorithm.simultaneous

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        self.algorithm.check(self._inner(problem), arrivals)

    def traffic_per_pull(self, problem: Problem) -> Traffic:
        return self.algorithm.traffic_per_pull(self._inner(problem))

    def final_answer(self, problem: Problem, state: Any) -> ArrayLike:
        return self.algorithm.final_answer(self._inner(problem, state), state.algorithm)

    def answer_tolerance(self, problem: Problem) -> ArrayLike:
        return self.algorithm.answer_tolerance(self._inner(problem))

    def rounding_risk(self, problem: Problem, state: Any) -> Array:
        return self.algorithm.rounding_risk(self._inner(problem, state), state.algorithm)

    def warnings_for(self, problem: Problem, state: Any) -> dict[str, ArrayLike]:
        return self.algorithm.warnings_for(self._inner(problem, state), state.algorithm)

    def messages_by_agent(self, problem: Problem, agent: Array, traffic: Traffic) -> Array | None:
        return self.algorithm.messages_by_agent(self._inner(problem), agent, traffic)

    def messages_so_far(self, problem: Problem, state: Any) -> Array | None:
        return self.algorithm.messages_so_far(self._inner(problem, state), state.algorithm)

    def refuses_link(self, direction: str) -> str | None:
        return self.algorithm.refuses_link(direction)

    def refuses_changes(self, direction: str) -> str | None:
        return self.algorithm.refuses_changes(direction)

    def _may_stop(self) -> bool:
        return self.algorithm._may_stop()

    def _matrix_size(self, problem: Problem) -> int:
        return max(problem.dim, self.algorithm._matrix_size(self._inner(problem)))

    def _opens_round(self, problem: Problem, state: Any, round: Array) -> Any:
        return self.algorithm._opens_round(self._inner(problem, state), state.algorithm, round)


def layers(algorithm: Algorithm) -> Iterator[Algorithm]:
    """Yield an algorithm's wrappers from the outside in, and last what they wrap."""
    yield algorithm
    if isinstance(algorithm, Wrapper):
        yield from layers(algorithm.algorithm)


def innermost(algorithm: Algorithm) -> Algorithm:
    return [*layers(algorithm)][-1]


def innermost_problem(algorithm: Algorithm, problem: Problem) -> Problem:
    """Return the shapes of the problem that the `innermost` algorithm sees."""
    if isinstance(algorithm, Wrapper):
        return innermost_problem(algorithm.algorithm, algorithm._inner(problem))
    return problem

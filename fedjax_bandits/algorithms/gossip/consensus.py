"""What DDUCB, DLUCB and RC-DLUCB share: Chebyshev gossip, at one step in each round."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from fedjax_bandits import graphs, kernels, validation
from fedjax_bandits._jax.stacks import take
from fedjax_bandits.algorithms.gossip.mixing import Mixing, mixing_of, static_graph
from fedjax_bandits.components import component, normalise, static
from fedjax_bandits.interfaces import Arrivals, Moment, Problem
from fedjax_bandits.network.inbox import Inbox
from fedjax_bandits.network.peer import Peer


class Gossip(NamedTuple):
    """An agent's last two estimates of the agents' mean of some pytree."""

    earlier: Any
    current: Any


@component
class Consensus(Peer):
    """Agents that bring their values near the mean by S steps on a fixed, undirected graph."""

    graph: Any = static(default="ring")
    accuracy: float | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        normalise(self, graph=static_graph(self.graph))
        if self.accuracy is not None:
            validation.probability("accuracy", self.accuracy)
            normalise(self, accuracy=float(self.accuracy))

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        self._mixing(problem)  # refuses a graph that is too large

    def lockstep_rounds(self, problem: Problem) -> int:
        return 1  # a step cannot wait for a late message, nor be skipped if none arrives

    def _steps(self, problem: Problem) -> int:
        """Return S."""
        accuracy = self.accuracy or self._default_accuracy(problem)
        return self._mixing(problem).steps(problem.agents, accuracy)

    def _mixing(self, problem: Problem) -> Mixing:
        return mixing_of(self.graph, problem.agents, "max_degree")

    def _default_accuracy(self, problem: Problem) -> float:
        raise NotImplementedError

    def _stepped(self, problem: Problem, gossip: Gossip, mixed: Any, step: ArrayLike) -> Gossip:
        """Take the step that `step_to_take` gives, from `inbox.mixed(gossip.current)`."""
        eigenvalue = self._mixing(problem).eigenvalue
        following = functools.partial(kernels.chebyshev_step, step=step, eigenvalue=eigenvalue)
        return Gossip(gossip.current, jax.tree.map(following, gossip.earlier, mixed))

    def _all_steps(self, problem: Problem) -> np.ndarray:
        """Return Q, which is what S steps over perfect links make of the identity matrix."""
        return _all_steps(self.graph, problem.agents, self._steps(problem))


def step_to_take(peer: Peer, problem: Problem, inbox: Inbox, now: Moment, step: Array) -> Array:
    """Return `step`, or 0 for a plain average if a neighbour's message is missing.

    Chebyshev's momentum would amplify that error, by 10^7 on a ring of 100 that loses 30%.
    """
    if problem.reliable:
        return step
    degrees = graphs.adjacency(peer.graph, problem.agents).sum(axis=0, dtype=np.int32)
    return jnp.where(inbox.count == take(degrees, now.agent), step, 0)


@functools.lru_cache(maxsize=32)
def _all_steps(graph: Any, agents: int, steps: int) -> np.ndarray:
    from scipy.sparse.csgraph import laplacian

    matrix = laplacian(graphs.adjacency(graph, agents).astype(float))
    spectrum, vectors = np.linalg.eigh(np.eye(agents) - matrix / (matrix.diagonal().max() + 1))
    if steps > 1:
        eigenvalue = np.abs(spectrum[:-1]).max()
        polynomial = np.polynomial.Chebyshev.basis(steps, domain=(-eigenvalue, eigenvalue))
        spectrum = polynomial(spectrum) / polynomial(spectrum[-1])
    return (vectors * spectrum) @ vectors.T

"""DecBE-LUCB (Amani, Lattimore, Gyorgy and Yang 2023)."""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from fedjax_bandits import validation
from fedjax_bandits.components import component, normalise, static
from fedjax_bandits.kernels.gossip import chebyshev_gossip
from fedjax_bandits.parts.batch_elimination import (
    ExpectedGramElimination,
    State,
    paper_constants,
)
from fedjax_bandits.parts.graphs import Network, network, read_graph
from fedjax_bandits.protocols import Arrivals, Problem, Traffic


@component
class DecBELUCB(ExpectedGramElimination):
    """Batch elimination over a graph, with no server (Appendix C of Amani et al. 2023).

    It is `DisBELUCB`, but each batch has S more rounds, in each of which neighbours swap d
    scalars by Chebyshev gossip. An agent takes N times its result for the total of u, and so has
    its own estimate, survivors and policy. With |lambda_2| the mixing matrix's second eigenvalue,

        S = ln(2 N / accuracy) / sqrt(2 ln(1 / |lambda_2|)), rounded up.

    Args:
        graph: A connected, undirected NetworkX graph, an adjacency matrix of 0 and 1, or one of
            `"chain"`, `"ring"`, `"star"` and `"complete"`. Nodes 0 to N - 1 are those agents;
            other nodes are taken in the graph's order. Edge attributes are not read. At most
            5,000 agents, or 1,000 with the fastest weights.
        weights: `"max_degree"`, or `"fastest"` to minimise |lambda_2| with Optax before play.
        accuracy: The paper's epsilon: how far from 1 the weight that an agent gives another's
            sum may be. `DisBELUCB` describes the other arguments; there is no `resolution`.
    """

    graph: Any = static(default="ring")
    weights: str = static(default="max_degree", kw_only=True)
    accuracy: float = static(default=0.01, kw_only=True)

    _has_server = False

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.one_of("weights", self.weights, ("max_degree", "fastest"))
        validation.positive("accuracy", self.accuracy)
        normalise(self, graph=read_graph(self.graph), accuracy=float(self.accuracy))

    @classmethod
    def paper(
        cls,
        *,
        agents: int,
        dim: int,
        arms: int,
        rounds: int,
        graph: Any = "ring",
        delta: float = 0.01,
        exploration: str = "own",
    ) -> "DecBELUCB":
        """Take `DisBELUCB.paper`'s constants, set accuracy = beta / sqrt(d), and double beta."""
        ridge, beta = paper_constants(agents, dim, arms, rounds, delta)
        accuracy = beta / math.sqrt(dim)
        return cls(graph, beta=2 * beta, ridge=ridge, exploration=exploration, accuracy=accuracy)

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        super().check(problem, arrivals)
        scalars = 2 * self._network(problem).edges * self._delay(problem) * problem.dim
        if scalars >= 2**31:
            raise ValueError(
                f"gossip among {problem.agents:,} agents at dim={problem.dim} would send "
                f"{scalars:,} scalars in one exchange, and at most {2**31 - 1:,} can be counted; "
                "use fewer agents, a larger accuracy or another graph"
            )

    def _network(self, problem: Problem) -> Network:
        return network(self.graph, problem.agents, self.weights)

    def _delay(self, problem: Problem) -> int:
        return self._network(problem).gossip_steps(self.accuracy)

    def _exchange(self, problem: Problem, state: State) -> tuple[Array, Traffic]:
        # The sums are frozen before gossip starts, so its S rounds can all run at the batch's end.
        (mixing, eigenvalue, edges), steps = self._network(problem), self._delay(problem)
        sums = state.gathered.reward_sums
        means = chebyshev_gossip(sums, jnp.asarray(mixing, float), eigenvalue, steps)
        messages = 2 * edges * steps
        return problem.agents * means, Traffic.of(peer=(messages, messages * problem.dim))

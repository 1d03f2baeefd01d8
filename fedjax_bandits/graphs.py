"""Who can send to whom, for the `graph` of a `Peer`.

A fixed graph needs no class. Give one of the names `"chain"`, `"ring"`, `"star"` and `"complete"`,
a NetworkX graph, or a dense or sparse adjacency matrix whose entry `[i, j]` says that i sends to j.
"""

import functools
import math
from collections.abc import Sized
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits._jax import random
from fedjax_bandits._jax.stacks import take
from fedjax_bandits.components import component, normalise, static

__all__ = ["Random", "Recorded", "adjacency"]

MOST_EDGES = 2**25  # a complete graph of 5,793 agents
_NAMES = ("chain", "ring", "star", "complete")


class Graph:
    """A graph lists the pairs that are ever linked, and says which are linked in a round."""

    @property
    def size(self) -> int | None:
        """The number of agents, if the graph sets it."""
        return None

    def check(self, agents: int, rounds: int) -> None:
        if self.size not in (None, agents):
            raise ValueError(f"graph has {self.size:,} nodes, but there are {agents:,} agents")
        _check_edges(self.most_edges(agents), agents)

    def most_edges(self, agents: int) -> int:
        return agents * (agents - 1)

    def pairs(self, agents: int) -> np.ndarray:
        """Return `[2, edges]`: the senders and the receivers."""
        return np.array(np.nonzero(~np.eye(agents, dtype=bool)))

    def present(self, senders: Any, receivers: Any, round: Array, key: PRNGKeyArray) -> Any:
        """Mark the pairs that are linked in a round, or return True if all always are."""
        return True


@component
class Random(Graph):
    """A fresh undirected graph in each round. All algorithms meet the same ones on a seed.

    A round's time and memory grow with the square of the agents, since every pair is drawn.

    Args:
        probability: That two agents are linked in a round, from 0 to 1. It can be swept.
    """

    probability: float

    def __post_init__(self) -> None:
        validation.fraction("probability", self.probability)

    def present(self, senders: Any, receivers: Any, round: Array, key: PRNGKeyArray) -> Array:
        ends = np.minimum(senders, receivers), np.maximum(senders, receivers)
        words = random.threefry(random.derived_key(key, round, 0), *ends)[0]
        return random.to_unit(words) < self.probability


@component
class Recorded(Graph):
    """A graph that follows a table.

    Args:
        edges: Flags of shape `[rounds, agents, agents]`, where `edges[round - 1, i, j]` says that i
            sends to j. The diagonal is not read.
    """

    edges: Any

    def __post_init__(self) -> None:
        edges = validation.array("edges", self.edges, rounds=None, senders=None, receivers=None)
        is_flags = not isinstance(edges, np.ndarray) or np.isin(edges, (0, 1)).all()
        if edges.shape[1] != edges.shape[2] or not is_flags:
            raise ValueError(
                "edges must hold a square adjacency matrix of 0 and 1 for each round, but has "
                f"shape {edges.shape}{'' if is_flags else ' and other values'}"
            )
        normalise(self, edges=edges > 0)

    @property
    def size(self) -> int:
        return self.edges.shape[1]

    def check(self, agents: int, rounds: int) -> None:
        super().check(agents, rounds)
        if len(self.edges) < rounds:
            raise ValueError(f"graph records {len(self.edges):,} rounds, but rounds={rounds:,}")

    def present(self, senders: Any, receivers: Any, round: Array, key: PRNGKeyArray) -> Array:
        return take(take(jnp.asarray(self.edges), round - 1), (senders, receivers))


@component
class Fixed(Graph):
    """A user's matrix or NetworkX graph, as the receivers of each agent."""

    receivers: tuple[tuple[int, ...], ...] = static()

    @property
    def size(self) -> int:
        return len(self.receivers)

    def most_edges(self, agents: int) -> int:
        return sum(map(len, self.receivers))

    def pairs(self, agents: int) -> np.ndarray:
        senders = np.arange(agents).repeat(list(map(len, self.receivers)))
        return np.array([senders, np.concatenate(self.receivers)], int)


@component
class _Named(Graph):
    name: str

    def most_edges(self, agents: int) -> int:
        return super().most_edges(agents) if self.name == "complete" else 2 * agents

    def pairs(self, agents: int) -> np.ndarray:
        if self.name == "complete":
            return super().pairs(agents)
        later = np.arange(1, agents)
        one_way = np.array([0 * later if self.name == "star" else later - 1, later])
        if self.name == "ring" and agents > 2:
            one_way = np.c_[one_way, [0, agents - 1]]
        return np.c_[one_way, one_way[::-1]]


def adjacency(graph: Any, agents: int) -> np.ndarray:
    """Return a fixed, undirected and connected graph as a matrix of flags, or say why it is none.

    Call it in `check` if your algorithm needs such a graph. `kernels.mixing_matrix` takes the
    result.

    >>> adjacency("star", 3).astype(int).tolist()
    [[0, 1, 1], [1, 0, 0], [1, 0, 0]]
    """
    from scipy.sparse.csgraph import connected_components

    graph = as_graph(graph)
    if is_changing(graph):
        raise ValueError(f"graph must be fixed, but graphs.{type(graph).__name__} keeps changing")
    matrix = _matrix_of(graph, agents)
    if len(one_way := np.argwhere(matrix > matrix.T)):
        sender, receiver = one_way[0]
        raise ValueError(
            f"graph must be undirected, but agent {sender} links to agent {receiver} and not back"
        )
    parts, part_of = connected_components(matrix)
    if parts > 1:
        raise ValueError(
            f"graph must be connected, but it has {parts} parts: agent 0 cannot reach agent "
            f"{np.argmax(part_of != part_of[0])}"
        )
    return matrix


def distances(graph: Any, agents: int) -> np.ndarray:
    """Return the fewest hops from agent i to agent j on a fixed graph, or -1 if there is no way."""
    return _distances(jax.tree.structure(as_graph(graph)), agents)


@functools.lru_cache(maxsize=8)
def _distances(structure: Any, agents: int) -> np.ndarray:
    """A fixed graph has no leaves, so its structure stands for it, and can be hashed."""
    from scipy.sparse.csgraph import dijkstra

    hops = dijkstra(_matrix_of(structure.unflatten(()), agents), unweighted=True)
    return np.nan_to_num(hops, posinf=-1).astype(np.int32)


def is_changing(graph: Any) -> bool:
    return isinstance(graph, Random | Recorded)


def check_pairs(agents: int) -> None:
    """Refuse so many agents that a table of all their pairs would be too large."""
    _check_edges(agents * (agents - 1), agents)


def _matrix_of(graph: Graph, agents: int) -> np.ndarray:
    check_pairs(agents)
    graph.check(agents, rounds=1)
    matrix = np.zeros((agents, agents), bool)
    matrix[*graph.pairs(agents)] = True
    return matrix


def read_graph(graph: Any) -> str | Graph:
    """Check what a user gave as a graph, and bring it to a form that JAX can compare."""
    if isinstance(graph, str):
        validation.one_of("graph", graph, _NAMES)
    if isinstance(graph, str | Graph):
        return graph
    matrix = _sparse_adjacency(graph)
    if matrix.shape[0] != matrix.shape[1] or not np.isin(matrix.data, (0, 1)).all():
        raise ValueError("graph must be a square adjacency matrix that holds only 0 and 1")
    _check_edges(matrix.nnz, matrix.shape[0])
    matrix.eliminate_zeros()
    rows = np.split(matrix.indices, matrix.indptr[1:-1])
    # An agent needs no edge to hear itself.
    return Fixed(tuple(tuple(sorted(row[row != i].tolist())) for i, row in enumerate(rows)))


def as_graph(graph: Any) -> Graph:
    graph = _read_rows(graph) if isinstance(graph, tuple) else read_graph(graph)
    return _Named(graph) if isinstance(graph, str) else graph


_read_rows = functools.lru_cache(maxsize=32)(read_graph)


def _sparse_adjacency(graph: Any) -> Any:
    from scipy import sparse

    if hasattr(graph, "is_directed"):
        import networkx

        if not len(graph):
            raise ValueError("graph must have at least one node")
        nodes = sorted(graph) if set(graph) == set(range(len(graph))) else None
        return networkx.to_scipy_sparse_array(graph, nodes, weight=None).astype(bool)
    if sparse.issparse(graph):
        return sparse.csr_array(graph, copy=True)
    if shape := getattr(graph, "shape", (len(graph),) if isinstance(graph, Sized) else ()):
        _check_edges(shape[0] * (shape[0] - 1), shape[0])  # before it is copied
    dense = validation.array("graph", graph, agents=None, neighbours=None)
    if not isinstance(dense, np.ndarray):
        raise ValueError("a fixed graph shapes the program, so it cannot be traced: close over it")
    return sparse.csr_array(dense)


def _check_edges(edges: int, agents: int) -> None:
    if edges > MOST_EDGES:
        raise ValueError(
            f"a graph of {agents:,} agents is too large: it has {edges:,} pairs to go through, "
            f"and at most {MOST_EDGES:,} are allowed, as among {math.isqrt(MOST_EDGES) + 1:,} "
            "agents; give a sparse graph as a NetworkX graph or a SciPy sparse matrix"
        )

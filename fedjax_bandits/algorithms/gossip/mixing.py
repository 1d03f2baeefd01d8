"""The weights and steps of gossip. They set the batches, so NumPy finds them before play starts."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fedjax_bandits import graphs
from fedjax_bandits.interfaces import Problem

_DESCENT_STEPS = 600
# The eigenvalues take N^3 time: once, or in each step of the descent.
_MOST_AGENTS = {"max_degree": 5000, "fastest": 1000}


class Mixing(NamedTuple):
    weights: np.ndarray | None  # P, unless it has the max-degree weights of any `Peer`
    eigenvalue: float  # |lambda_2|
    messages: int  # in one round of gossip

    def steps(self, agents: int, accuracy: float) -> int:
        """Return S of (29) in Amani et al. (2023). One step averages over a complete graph."""
        if self.eigenvalue < 1e-6:
            return 1
        steps = math.log(2 * agents / accuracy) / math.sqrt(-2 * math.log(self.eigenvalue))
        return max(1, math.ceil(steps))

    def check_countable(self, problem: Problem, accuracy: float) -> None:
        scalars = self.messages * self.steps(problem.agents, accuracy) * problem.dim
        if scalars >= 2**31:
            raise ValueError(
                f"gossip among {problem.agents:,} agents at dim={problem.dim} would send "
                f"{scalars:,} scalars in one exchange, and at most {2**31 - 1:,} can be counted; "
                "use fewer agents or another graph"
            )


def static_graph(graph: Any) -> str | tuple[tuple[int, ...], ...]:
    """Check a user's graph, and return its name or the rows of its adjacency matrix."""
    if isinstance(graph := graphs.read_graph(graph), str):
        return graph
    _check_size(agents := graph.size or 0, "max_degree")
    return tuple(tuple(row.tolist()) for row in graphs.adjacency(graph, agents).astype(np.int8))


@functools.lru_cache(maxsize=32)
def mixing_of(graph: Any, agents: int, weights: str) -> Mixing:
    """Weigh the edges of a graph from `static_graph`, in float64."""
    _check_size(agents, weights)
    adjacency = graphs.adjacency(graph, agents)
    if weights == "fastest" and agents > 2:
        with jax.ensure_compile_time_eval():  # the caller may be tracing
            laplacian = _laplacian(np.array(_balance(adjacency.astype(np.float32)), float))
        spectrum = np.linalg.eigvalsh(laplacian)
        step = 2 / (spectrum[1] + spectrum[-1])
        matrix = np.eye(agents) - step * laplacian
    else:
        degrees, laplacian = adjacency.sum(axis=1), np.where(adjacency, -1.0, 0.0)
        np.fill_diagonal(laplacian, degrees)
        matrix, spectrum, step = None, np.linalg.eigvalsh(laplacian), 1 / (degrees.max() + 1)
    eigenvalue = np.abs(1 - step * spectrum[1:]).max(initial=0)
    return Mixing(matrix, float(eigenvalue), int(adjacency.sum()))


def _check_size(agents: int, weights: str) -> None:
    if agents > _MOST_AGENTS[weights]:
        fits = agents <= _MOST_AGENTS["max_degree"]
        fix = "weights='max_degree'" if fits else "an algorithm with a server"
        raise ValueError(
            f"a graph of {agents:,} agents is too large: weights={weights!r} takes at most "
            f"{_MOST_AGENTS[weights]:,}, since it needs the eigenvalues of a {agents} x {agents} "
            f"matrix; use fewer agents, or {fix}"
        )


def _laplacian(weights: Any) -> Any:
    return np.eye(len(weights), dtype=np.float32) * weights.sum(axis=1) - weights


@jax.jit
def _balance(adjacency: jax.Array) -> jax.Array:
    """Return edge weights that minimise the Laplacian's condition number, k = largest / second.

    The best multiple of that Laplacian gives |lambda_2| = (k - 1) / (k + 1), so these are the
    fastest-mixing weights (Xiao and Boyd 2004) among those that are not negative.
    """
    import optax

    def weights_of(logs: jax.Array) -> jax.Array:
        return adjacency * jnp.exp(logs + logs.T)

    def log_condition(logs: jax.Array, sharpness: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return ln k, smoothed and exact. Repeated eigenvalues give it a corner at the optimum."""
        spectrum = jnp.log(jnp.linalg.eigvalsh(_laplacian(weights_of(logs)))[1:])
        smooth = jax.nn.logsumexp(sharpness * spectrum) + jax.nn.logsumexp(-sharpness * spectrum)
        return smooth / sharpness, spectrum[-1] - spectrum[0]

    optimiser = optax.adam(optax.cosine_decay_schedule(0.03, _DESCENT_STEPS))

    def descend(carry: tuple, sharpness: jax.Array) -> tuple[tuple, None]:
        logs, state, best_logs, best = carry
        gradient, exact = jax.grad(log_condition, has_aux=True)(logs, sharpness)
        best_logs, best = jnp.where(exact < best, logs, best_logs), jnp.fmin(exact, best)
        updates, state = optimiser.update(gradient, state)
        return (optax.apply_updates(logs, updates), state, best_logs, best), None

    equal = jnp.zeros_like(adjacency)
    sharpness = jnp.asarray(np.geomspace(10, 1000, _DESCENT_STEPS), jnp.float32)
    start = (equal, optimiser.init(equal), equal, jnp.float32(jnp.inf))
    return weights_of(jax.lax.scan(descend, start, sharpness)[0][2])

"""The two papers' bounds on regret and communication, and the exact cost of the batch algorithms.

Each function takes numbers and returns a float. If any argument is an array, so is the result. That
makes each a reference curve for `plot`, as in `bound=lambda t: fedlinucb_messages(t, agents=15,
dim=25)`. Regret and traffic are totals over all agents, as in a result.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fedjax_bandits import kernels, validation

__all__ = [
    "batch_linucb_dg_scalars",
    "decbe_lucb_scalars",
    "disbe_lucb_scalars",
    "fedlinucb_messages",
    "planned_linucb_scalars",
    "regret_with_few_bits",
    "regret_with_few_messages",
]


def _elementwise(formula: Callable[..., float]) -> Callable[..., Any]:
    """Let a formula of plain numbers take arrays, which are broadcast together."""

    def plain(value: Any) -> np.ndarray:
        return np.asarray(value).astype(object)  # Python's integers, which cannot overflow

    @functools.wraps(formula)
    def broadcast(*args: Any, **kwargs: Any) -> Any:
        named = {name: plain(value) for name, value in kwargs.items()}
        values = np.vectorize(formula, otypes=[float])(*map(plain, args), **named)
        return values if values.ndim else float(values)

    return broadcast


@_elementwise
def fedlinucb_messages(
    pulls: float,
    *,
    agents: int,
    dim: int,
    alpha: float = 1.0,
    ridge: float = 1.0,
    feature_norm: float = 1.0,
) -> float:
    """Return the most messages that `FedLinUCB` can send, up and down, over perfect links.

    By Lemma 6.2 of He et al. (2022), at most 2 (M + 1 / alpha) pass while the server's determinant
    doubles. So for any order of arrivals, and at every round, they number at most

        2 (M + 1 / alpha) (1 + d log2(1 + T L^2 / (ridge d))).

    Args:
        pulls: T, the pulls of all agents together.
        agents: M.
        dim: d. If each arm has its own parameter, multiply it by the number of arms.
        alpha: The algorithm's trigger.
        ridge: The algorithm's regulariser.
        feature_norm: L, the greatest length of an arm.

    >>> round(fedlinucb_messages(30_000, agents=15, dim=25))
    8216
    """
    _check_sizes(agents=agents, dim=dim)
    validation.non_negative("pulls", pulls)
    validation.at_least("alpha", alpha, 0)
    validation.positive("ridge", ridge)
    validation.positive("feature_norm", feature_norm)
    doublings = dim * math.log2(1 + pulls * feature_norm**2 / (ridge * dim))
    return 2 * (agents + 1 / alpha) * (1 + doublings) if alpha else math.inf


@_elementwise
def disbe_lucb_scalars(rounds: int, *, agents: int, dim: int, batches: int | None = None) -> float:
    """Return the scalars that `DisBELUCB` sends in a whole run, up and down, over perfect links.

    They number exactly 2 d N for each batch but the last. The batches depend on `rounds`, so this
    is no curve over the rounds of one run.

    >>> disbe_lucb_scalars(100_000, agents=[2, 10], dim=4).tolist()
    [48.0, 240.0]
    """
    return _exchanges(rounds, agents, dim, batches) * 2 * dim * agents


@_elementwise
def batch_linucb_dg_scalars(
    rounds: int, *, agents: int, dim: int, batches: int | None = None, triangular: bool = False
) -> float:
    """Return the scalars that `BatchLinUCBDG` sends in a whole run, over perfect links.

    They number exactly 2 (d^2 + d) N for each batch but the last. `triangular` is as in `simulate`.

    >>> batch_linucb_dg_scalars(100_000, agents=10, dim=4)
    1200.0
    """
    validation.flag("triangular", triangular)
    exchanges = _exchanges(rounds, agents, dim, batches)
    matrix = dim * (dim + 1) / 2 if triangular else dim**2
    return exchanges * 2 * (matrix + dim) * agents


@_elementwise
def decbe_lucb_scalars(
    rounds: int, *, agents: int, dim: int, edges: int, gossip_steps: int, batches: int | None = None
) -> float:
    """Return the scalars that `DecBELUCB` sends in a whole run, over perfect links.

    In each batch but the last, d scalars go both ways along each of the graph's `edges`, in each of
    the steps that `DecBELUCB.gossip_steps` gives.

    >>> import fedjax_bandits as fb
    >>> steps = fb.DecBELUCB("ring").gossip_steps(agents=10)
    >>> decbe_lucb_scalars(100_000, agents=10, dim=4, edges=10, gossip_steps=steps)
    3600.0
    """
    validation.whole_number("edges", edges)
    _check_sizes(gossip_steps=gossip_steps)
    exchanges = _exchanges(rounds, agents, dim, batches, int(gossip_steps))
    return exchanges * 2 * edges * dim * gossip_steps


@_elementwise
def planned_linucb_scalars(rounds: int, *, agents: int, dim: int, growth: float = 4) -> float:
    """Return the scalars that `PlannedLinUCB` sends in a whole run, with a server.

    Over perfect links they number exactly 2 d N for each batch that ends before the last round.

    >>> planned_linucb_scalars(100_000, agents=[2, 10], dim=4).tolist()
    [128.0, 720.0]
    """
    _check_sizes(rounds=rounds, agents=agents, dim=dim)
    validation.at_least("growth", growth, 1)
    exchanges, end = 0, math.ceil(dim / agents)
    while end < rounds:
        exchanges, end = exchanges + 1, max(end + 1, math.ceil(min(growth * end, rounds)))
    return exchanges * 2 * dim * agents


@_elementwise
def regret_with_few_bits(bits: float, *, agents: int, dim: int, rounds: int) -> float:
    """Return a regret that no algorithm can beat on `envs.LowerBound.paper`, within a budget.

    This is Theorem 3.1 of Amani et al. (2023), with the constant of its proof: N sqrt(d T) / 1250
    under d N / 64 bits. From that budget on the theorem says nothing, so the bound is 0. It holds
    for the mean over seeds.

    Args:
        bits: The mean number of bits that all agents together receive.
        agents: N, all of whom act in every round.
        dim: d, which is even.
        rounds: T, at least 4 d ln 8.

    >>> regret_with_few_bits([0, 24, 25], agents=400, dim=4, rounds=2500).tolist()
    [32.0, 32.0, 0.0]
    """
    _check_sizes(agents=agents, dim=dim)
    validation.number("dim", dim, lambda d: d % 2 == 0, "even, since the arms come in pairs")
    validation.whole_number("rounds", rounds, minimum=math.ceil(4 * dim * math.log(8)))
    validation.at_least("bits", bits, 0)
    return agents * math.sqrt(dim * rounds) / 1250 if bits < dim * agents / 64 else 0


@_elementwise
def regret_with_few_messages(
    messages: float,
    *,
    agents: int,
    dim: int,
    pulls: float,
    magnitude: float | None = None,
    noise_std: float = 1.0,
) -> float:
    """Return a regret that no algorithm can beat on `envs.Hypercube`, within a budget.

    Theorem 5.3 of He et al. (2022) says that few messages force a regret of order d sqrt(M T), but
    gives no constants. These are this project's own, and hold for the mean over seeds:

    1. A wrong sign in one entry of an arm costs 2 `magnitude`.
    2. A learner that has seen t pulls gets it wrong with a chance of at least
       Phi(-magnitude sqrt(t) / noise_std), even if it is told all other entries of theta.
    3. An agent is a lone learner until a message reaches it. On average over the agents, that has
       a chance of at most `messages` / M. So messages lower the chance of step 2 by at most that.
    4. The agents together do no better than one learner who sees all T pulls.

    At the default magnitude, the bound is 0.516 d sqrt(M T) with no messages. From M / 2 messages
    on, only step 4 counts.

    Args:
        messages: The mean number of messages, of any size.
        agents: M, who make equally many pulls.
        dim: d.
        pulls: T, the pulls of all agents together.
        magnitude: The size of each entry of theta. By default it is sqrt(M / T), as in
            `Hypercube.paper`.
        noise_std: The standard deviation of the noise.

    >>> regret_with_few_messages([0, 10, 50], agents=100, dim=2, pulls=10_000).round().tolist()
    [1032.0, 632.0, 20.0]
    """
    from scipy.special import gammainc, ndtr, ndtri

    _check_sizes(agents=agents, dim=dim)
    validation.at_least("messages", messages, 0)
    validation.positive("pulls", pulls)
    validation.positive("noise_std", noise_std)
    magnitude = math.sqrt(agents / pulls) if magnitude is None else magnitude
    validation.positive("magnitude", magnitude)
    signal = magnitude / noise_std

    def mistakes(count: float, helped: float) -> float:
        """Integrate max(0, Phi(-signal sqrt(t)) - helped) up to `count`. The sum is larger."""
        z = min(signal * math.sqrt(count), -ndtri(min(helped, 0.5)))
        return (z**2 * (ndtr(-z) - helped) + gammainc(1.5, z**2 / 2) / 2) / signal**2

    alone = agents * mistakes(pulls / agents, min(messages / agents, 1))
    return 2 * magnitude * dim * max(alone, mistakes(pulls, 0))


def _exchanges(rounds: int, agents: int, dim: int, batches: int | None, gossip: int = 0) -> int:
    """Count the batches of Amani et al.'s grid that end before the last round."""
    _check_sizes(rounds=rounds, agents=agents, dim=dim)
    if batches is not None:
        wanted = "a whole number from 2 to 32"  # more never fit a horizon
        validation.number("batches", batches, lambda m: m in range(2, 33), wanted)
        batches = int(batches)
    lengths = kernels.batch_lengths(
        agents=agents, dim=dim, rounds=rounds, batches=batches, gossip_rounds=gossip
    )
    count = sum(end < rounds for end in itertools.accumulate(n + gossip for n in lengths[:-1]))
    if batches not in (None, count + 1):
        raise ValueError(
            f"batches={batches} cannot be played, since batch {count + 1} would reach "
            f"rounds={rounds:.0f}"
        )
    return count


def _check_sizes(**sizes: float) -> None:
    for name, size in sizes.items():  # they may be floats, as the values along a plot's axis are
        validation.whole_number(name, size, minimum=1)

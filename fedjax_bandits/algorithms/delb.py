"""DELB (Wang, Hu, Chen and Wang 2019)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits._jax.linalg import inner
from fedjax_bandits.components import component
from fedjax_bandits.kernels.elimination import elimination_mask
from fedjax_bandits.kernels.least_squares import fit_rows
from fedjax_bandits.kernels.sparse_design import sparse_design
from fedjax_bandits.parts.phases import Phase, PhasedElimination, new_phase
from fedjax_bandits.protocols import Arrivals, Problem, Traffic

_LONGEST_PHASE = 2.0**31 - 2.0**19  # longer than any run, and within 32 bits


class State(NamedTuple):
    phase: Phase  # numbered from 1
    active: Bool[Array, " arms"]
    risk: Float[Array, ""]


@component
class DELB(PhasedElimination):
    """Distributed elimination on one fixed arm set.

    From Wang, Hu, Chen and Wang (2019), "Distributed Bandit Learning: Near-Optimal Regret with
    Efficient Communication". In phase l = 1, 2, ...:

    1. The server spreads pulls over the active arms by a sparse design pi.
    2. It shares them out among the N agents.
    3. Each agent makes its pulls, and reports one mean reward for each of its arms.
    4. The server fits theta to this phase alone, and sends it to all.
    5. Arms more than 2^(1 - l) below the best are dropped.

    By default, each of the K arms gets

        ceil(4 d noise_std^2 4^l pi ln(2 K l (l + 1) / delta))

    pulls, which keeps all estimates within 2^-l with probability 1 - delta. That count and the
    design's solver are ours. The phases and the constant 600 follow another's implementation, and
    the design's bound of 2 d is unconfirmed.

    A phase's plan is needed before its first round but is counted in that round, with a two-way
    handshake, so this is a plain `Algorithm`, not a `Federated` one, and takes no links.

    Args:
        noise_std: The assumed scale of the reward noise. Phases grow with its square, so give the
            true value.
        delta: The failure probability.
        constant: If given, use the paper's count in place of the above:
            ceil(constant 4^l d^2 pi ln(N T)), for T rounds.

    >>> import fedjax_bandits as fb, numpy as np
    >>> env = fb.envs.Pool.from_arrays(np.eye(2)[None], np.array([1.0, 0.0]), noise_std=0.1)
    >>> result = fb.simulate(fb.DELB(0.1), env, fb.arrivals.Everyone(2), rounds=200, seeds=1)
    >>> regret = result["regret"].squeeze()
    >>> (regret.sel(round=200) - regret.sel(round=100)).item()  # the worse arm has been dropped
    0.0
    """

    noise_std: float = 1.0
    delta: float = 0.01
    constant: float | None = None

    def __post_init__(self) -> None:
        validation.positive("noise_std", self.noise_std)
        validation.probability("delta", self.delta)
        if self.constant is not None:
            validation.positive("constant", self.constant)

    @classmethod
    def paper(cls) -> "DELB":
        """Use the paper's constant, 600. It barely learns within a million pulls."""
        return cls(constant=600)

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        super().check(problem, arrivals)
        assert problem.pool is not None
        if problem.pool.features.shape[0] > 1:
            raise ValueError(
                "DELB needs one arm set for all agents, but this env has "
                f"{problem.pool.features.shape[0]}; FedPE lets each agent have its own"
            )
        if problem.models > 1:
            raise ValueError("DELB needs one theta for all arms; FedPE lets each arm have its own")

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        assert problem.pool is not None
        active = problem.pool.available[0]
        return State(self._plan(problem, 1, 0, active, jnp.argmax(active)), active, jnp.zeros(()))

    def _opening_traffic(self, problem: Problem, state: State) -> Traffic:
        return Traffic.of(down=(problem.agents, 2 * jnp.sum(state.phase.pulls > 0)))

    def _close(self, problem: Problem, state: State, round: Array) -> tuple[State, Traffic]:
        assert problem.pool is not None
        phase, features = state.phase, problem.pool.features[0]
        pulls = jnp.sum(phase.pulls, axis=0, dtype=float)
        fit = fit_rows(features, pulls, phase.reward_sums.sum(axis=0) / jnp.maximum(pulls, 1))
        means = inner(features, fit.estimate)
        active = elimination_mask(means, 0.5**phase.number, state.active)
        leader = jnp.argmax(jnp.where(active, means, -jnp.inf))
        following = self._plan(problem, phase.number + 1, round, active, leader)
        traffic = Traffic.of(
            up=(problem.agents, jnp.sum(phase.pulls > 0)),
            down=(problem.agents, problem.agents * problem.dim),
        )
        return State(following, active, jnp.maximum(state.risk, fit.risk)), traffic

    def _plan(
        self, problem: Problem, number: ArrayLike, round: ArrayLike, active: Array, leader: Array
    ) -> Phase:
        """Lay the pulls end to end, arm by arm, and give each agent an equal stretch."""
        assert problem.pool is not None
        design = sparse_design(problem.pool.features[0], active)
        wanted = design * self._budget(problem, jnp.asarray(number, float))
        pulls = jnp.where(design > 0, jnp.maximum(jnp.ceil(wanted), 1), 0)
        length = jnp.ceil(jnp.sum(pulls) / problem.agents)
        ends = jnp.cumsum(pulls) - length * jnp.arange(problem.agents, dtype=float)[:, None]
        length = jnp.minimum(length, _LONGEST_PHASE)
        shares = jnp.clip(ends, 0, length) - jnp.clip(ends - pulls, 0, length)
        return new_phase(number, round, length, shares, jnp.full(problem.agents, leader))

    def _budget(self, problem: Problem, number: Array) -> Array:
        if self.constant is not None:
            log_pulls = jnp.log(problem.agents * jnp.asarray(problem.horizon, float))
            return self.constant * 4**number * problem.dim**2 * log_pulls
        confidence = jnp.log(2 * problem.arms * number * (number + 1)) - jnp.log(self.delta)
        return 4 * problem.dim * (self.noise_std * 2**number) ** 2 * confidence

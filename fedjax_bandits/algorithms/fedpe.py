"""Fed-PE and Enhanced Fed-PE (Huang, Wu, Yang and Shen 2021)."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits._jax import control
from fedjax_bandits._jax.linalg import einsum, inner
from fedjax_bandits.components import component, static
from fedjax_bandits.kernels.federated_design import per_arm_design, shared_design
from fedjax_bandits.kernels.least_squares import fit_rows
from fedjax_bandits.parts.phases import Phase, PhasedElimination, new_phase
from fedjax_bandits.protocols import Problem, Traffic, likeliest_sets


class State(NamedTuple):
    phase: Phase  # numbered from 0
    active: Bool[Array, "agents arms"]
    pooled_means: Float[Array, "agents arms"]  # sum over phases of 2^p times the estimate
    pooled_variances: Float[Array, "agents arms"]  # of that sum
    risk: Float[Array, ""]


@component
class FedPE(PhasedElimination):
    """Phased elimination with fixed features that differ by agent.

    From Huang, Wu, Yang and Shen (2021), "Federated Linear Contextual Bandits". In phase 0, each
    agent pulls all K arms once. Phase p lasts 2^p + K rounds. Between two phases:

    1. Each agent uploads an estimate for each arm that it pulled, made from its mean reward.
    2. The server fits one theta, or one for each arm if the environment has that, and sends the
       fit to all.
    3. An agent drops each arm whose confidence interval lies below that of its leader, the active
       arm with the best estimate. It uploads its active set.
    4. The server spreads each agent's pulls over its active arms by a joint design, and sends it
       the counts.
    5. The agent makes those pulls, and then plays its leader until the phase ends.

    The per-arm form follows the authors' code, except that a dropped arm cannot lead. The shared
    form is not in that code: its design and its use of the same radius are unconfirmed.

    A phase's plan is needed before its first round but is counted in that round, with a two-way
    handshake, so this is a plain `Algorithm`, not a `Federated` one, and takes no links.

    Args:
        noise_std: The assumed scale of the reward noise.
        delta: The failure probability.
        enhanced: Pool the estimates of all phases, as Enhanced Fed-PE does.

    >>> import fedjax_bandits as fb, numpy as np
    >>> env = fb.envs.Pool.from_arrays(np.eye(2)[None], np.array([1.0, 0.0]), noise_std=0.1)
    >>> result = fb.simulate(fb.FedPE(0.1), env, fb.arrivals.Everyone(3), rounds=100, seeds=1)
    >>> result["regret"].isel(round=-1).item()  # each agent tries the worse arm once
    3.0
    """

    noise_std: float = 1.0
    delta: float = 0.1
    enhanced: bool = static(default=False, kw_only=True)

    def __post_init__(self) -> None:
        validation.non_negative("noise_std", self.noise_std)
        validation.probability("delta", self.delta)
        validation.flag("enhanced", self.enhanced)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        _, active = _own_arms(problem)
        phase = new_phase(0, 0, problem.arms, active, jnp.argmax(active, axis=1))
        zeros = jnp.zeros(active.shape)
        prior = zeros + problem.dim * problem.arms / problem.agents
        return State(phase, active, zeros, prior, jnp.zeros(()))

    def _opening_traffic(self, problem: Problem, state: State) -> Traffic:
        """Active sets go up, and a count for each of their arms comes down."""
        planned = state.phase.number > 0
        sent = (planned * problem.agents, planned * jnp.sum(state.active))
        return Traffic.of(up=sent, down=sent)

    def _close(self, problem: Problem, state: State, round: Array) -> tuple[State, Traffic]:
        phase, (features, available) = state.phase, _own_arms(problem)
        lengths = jnp.linalg.norm(features, axis=-1)
        # A zero vector pays nothing for sure: it has no direction, and needs no pulls.
        informative = available & (lengths > 0)
        inverse_lengths = jnp.where(informative, 1 / lengths, 0)
        directions = features * inverse_lengths[..., None]

        rewards = phase.reward_sums / jnp.maximum(phase.pulls, 1)
        data = (directions, phase.pulls, rewards * inverse_lengths)
        if problem.models == 1:
            data = jax.tree.map(lambda part: part.reshape(-1, 1, *part.shape[2:]), data)
        fits = jax.vmap(fit_rows, 1)(*data)
        factors = jnp.broadcast_to(fits.factor, (problem.arms, *fits.factor.shape[1:]))
        whitened = einsum("iad,ade->iae", features, factors) * jnp.max(inverse_lengths)

        models_sent = 1 if problem.models == 1 else jnp.sum(state.active.any(axis=0))
        traffic = Traffic.of(
            up=(problem.agents, problem.dim * jnp.sum(phase.pulls > 0)),
            down=(
                problem.agents,
                problem.agents * models_sent * (problem.gram_scalars + problem.dim),
            ),
        )
        state, leaders = self._eliminate(
            problem, state, inner(features, fits.estimate), inner(whitened, whitened)
        )

        solve = shared_design if problem.models == 1 else per_arm_design
        budget = 2 << phase.number
        design = solve(directions, state.active & informative)
        pulls = jnp.ceil(budget * design - 1e-9)
        following = new_phase(phase.number + 1, round, budget + problem.arms, pulls, leaders)
        risk = jnp.where(jnp.isfinite(design).all(), jnp.max(fits.risk), jnp.nan)
        return state._replace(phase=following, risk=jnp.maximum(state.risk, risk)), traffic

    def _eliminate(
        self, problem: Problem, state: State, means: Array, variances: Array
    ) -> tuple[State, Array]:
        """Return the state with fewer active arms, and each agent's leader."""
        if self.enhanced:
            weight = 2.0**state.phase.number
            state = state._replace(
                pooled_means=state.pooled_means + weight * means,
                pooled_variances=state.pooled_variances + weight**2 * variances,
            )
            means = state.pooled_means / (2 * weight - 1)
            variances = state.pooled_variances / (2 * weight - 1) ** 2
            events = problem.agents**3 * problem.arms / problem.dim * state.pooled_variances
            squared_radius = jnp.log(events) - 2 * jnp.log(self.delta)
        else:
            squared_radius = self._squared_radius(problem)
        widths = self.noise_std * jnp.sqrt(squared_radius * variances)
        leaders = jnp.argmax(jnp.where(state.active, means, -jnp.inf), axis=1)
        floor = jnp.take_along_axis(means - widths, leaders[:, None], axis=1)
        return state._replace(active=state.active & (means + widths >= floor)), leaders

    def _squared_radius(self, problem: Problem) -> Array:
        """Take the smaller of a union bound over agents and a bound on the whole ellipsoid."""
        ends = [min(2**count - 2 + problem.arms * count, 2**31 - 1) for count in range(1, 32)]
        phases = 1 + jnp.sum(jnp.array(ends) < problem.horizon, dtype=float)
        base = 2 * (jnp.log(problem.arms * phases) - jnp.log(self.delta))

        def ellipsoid(tenths: Array) -> Array:
            return base + problem.dim * (jnp.log(tenths / 10) + 1)

        tenths = control.while_loop(
            lambda n: n / 10 * problem.dim < ellipsoid(n), lambda n: n + 1, jnp.asarray(10.0)
        )
        return jnp.minimum(base + 2 * math.log(2 * problem.agents), ellipsoid(tenths))


def _own_arms(problem: Problem) -> tuple[Array, Array]:
    """Return each agent's features and its mask of available arms."""
    assert problem.pool is not None
    sets = likeliest_sets(problem.pool)
    return problem.pool.features[sets], problem.pool.available[sets]

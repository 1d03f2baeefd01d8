"""What DELB and Fed-PE share: phases in which each agent works through a list of pulls."""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from fedjax_bandits._jax import control
from fedjax_bandits.protocols import (
    Algorithm,
    Arrivals,
    Offer,
    Problem,
    Pull,
    Traffic,
    over_stretch,
)
from fedjax_bandits.protocols.traffic import sent_by_all


class Phase(NamedTuple):
    """Each agent plays its arms in order, then a filler whose rewards are discarded."""

    number: Int[Array, ""]
    rounds_before: Int[Array, ""]
    length: Int[Array, ""]
    ends: Int[Array, "agents arms"]  # cumulative pulls
    filler: Int[Array, " agents"]
    reward_sums: Float[Array, "agents arms"]
    rounding: Float[Array, "agents arms"]  # what rounding has added to the sums

    @property
    def pulls(self) -> Int[Array, "agents arms"]:
        return jnp.diff(self.ends, axis=1, prepend=jnp.int32(0))


def new_phase(
    number: ArrayLike, rounds_before: ArrayLike, length: ArrayLike, pulls: Array, filler: Array
) -> Phase:
    number, rounds_before, length = map(jnp.int32, (number, rounds_before, length))
    ends = jnp.minimum(jnp.cumsum(pulls.astype(jnp.int32), axis=1), length)
    zeros = jnp.zeros(pulls.shape)
    return Phase(number, rounds_before, length, ends, filler.astype(jnp.int32), zeros, zeros)


class PhasedElimination(Algorithm):
    """Plays out phases. The state is a named tuple with a `phase` and a rounding `risk`."""

    simultaneous = True

    @abc.abstractmethod
    def _opening_traffic(self, problem: Problem, state: Any) -> Traffic:
        """Return what it takes to agree on the current phase."""

    @abc.abstractmethod
    def _close(self, problem: Problem, state: Any, round: Array) -> tuple[Any, Traffic]:
        """Learn from the phase that `round` ended, and plan the next."""

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        name = type(self).__name__
        if not problem.everyone:
            raise ValueError(
                f"{name} shares out each phase's pulls in advance, so all agents must act in "
                f"every round; use arrivals.Everyone({problem.agents})"
            )
        if problem.pool is None or not problem.pool.fixed:
            raise ValueError(
                f"{name} needs arms that are known and fixed over time, but this env's may "
                "change from pull to pull; use one such as envs.Pool(dim, arms, sets=1)"
            )

    def plays_stretches(self, problem: Problem) -> bool:
        return True

    def choose(self, problem: Problem, state: Any, offer: Offer) -> Array:
        phase = state.phase
        arm = jnp.sum(phase.ends < offer.round - phase.rounds_before, axis=1, dtype=jnp.int32)
        return jnp.where(arm < problem.arms, arm, phase.filler)

    def observe(self, problem: Problem, state: Any, pull: Pull) -> tuple[Any, Array]:
        phase, played = state.phase, pull.round - state.phase.rounds_before
        listed = pull.active & (played[..., None] <= phase.ends[:, -1])
        is_arm = pull.arm[..., None] == jnp.arange(problem.arms, dtype=jnp.int32)
        rewards = jnp.where(listed[..., None] & is_arm, pull.reward[..., None], 0)
        # Kahan's summation: a phase may add more rewards than float32 can count.
        addend = over_stretch(rewards, pull) - phase.rounding
        sums = phase.reward_sums + addend
        phase = phase._replace(reward_sums=sums, rounding=(sums - phase.reward_sums) - addend)
        return state._replace(phase=phase), (played == 1) | (played == phase.length)

    def communicate(self, problem: Problem, state: Any, pull: Pull) -> tuple[Any, Traffic]:
        # A plan is charged in its phase's first round, so one that is never played is free.
        played, silence = pull.round - state.phase.rounds_before, Traffic.of()
        opening = control.cond(
            played == 1, lambda: self._opening_traffic(problem, state), lambda: silence
        )
        state, closing = control.cond(
            played == state.phase.length,
            lambda: self._close(problem, state, pull.round),
            lambda: (state, silence),
        )
        messages, scalars = opening.messages + closing.messages, opening.scalars + closing.scalars
        return state, silence._replace(messages=messages, scalars=scalars)

    def messages_by_agent(self, problem: Problem, agent: Array, traffic: Traffic) -> Array:
        return sent_by_all(problem.agents, traffic)

    def rounding_risk(self, problem: Problem, state: Any) -> Array:
        return state.risk

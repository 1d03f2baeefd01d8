"""The one scan over rounds, for one algorithm and one seed."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from fedjax_bandits.interfaces import Algorithm, Offer, Problem, Pull
from fedjax_bandits.kernels import control
from fedjax_bandits.kernels.branching import when, when_row
from fedjax_bandits.kernels.linalg import once
from fedjax_bandits.kernels.stacks import stack, take
from fedjax_bandits.simulation.totals import Ledger, Total, charge, empty_ledger, extend
from fedjax_bandits.simulation.world import Block, World, in_working_precision


class Curves(NamedTuple):
    """Cumulative figures at each recorded round, and the arms played in it."""

    regret: Float[Array, " records"]
    reward: Float[Array, " records"]
    pulls: Int[Array, " records"]
    ledger: Ledger
    arms: Int[Array, "records width"]


class Report(NamedTuple):
    """What a run has to show, without the algorithm's state."""

    curves: Curves
    ledger_per_pull: Ledger
    failed_round: Int[Array, ""]  # 0 while all is well
    risk: Float[Array, ""]


class Run(NamedTuple):
    state: Any
    ledger: Ledger
    regret: Total
    reward: Total
    report: Report


def start_run(algorithm: Algorithm, world: World, records: int) -> Run:
    algorithm, problem = in_working_precision(algorithm), world.problem
    zero, none = jnp.zeros(()), jnp.int32(0)
    row = Curves(zero, zero, none, empty_ledger(), jnp.zeros(problem.width, jnp.int32))
    per_pull = charge(empty_ledger(), algorithm.traffic_per_pull(problem))
    report = Report(stack(row, records), per_pull, none, zero)
    state = algorithm.init(problem, world.keys.algorithm)
    state = jax.tree.map(_strongly_typed, state)
    return Run(state, empty_ledger(), Total(zero, zero), Total(zero, zero), report)


def play_block(
    algorithm: Algorithm, problem: Problem, run: Run, block: Block, pulls: Array, record: Array
) -> Run:
    """Play a block of rounds. `pulls` counts those before it; `record` lists rounds to keep."""
    algorithm = in_working_precision(algorithm)
    turns_a_round = 1 if algorithm.simultaneous else problem.width

    def step(carry: tuple[Any, Ledger], turn: Array) -> tuple[Any, tuple[Array, Ledger]]:
        # Indexed here, since under `vmap` a scan over the block itself would transpose it.
        index = (jax.lax.div(turn, jnp.int32(turns_a_round)),)
        round = take(block.offer.round, index)
        if not algorithm.simultaneous:
            index += (jax.lax.rem(turn, jnp.int32(turns_a_round)),)
        slots = (block.offer._replace(round=None), block.active, block.rewards)
        offer, active, rewards = take(slots, index)
        return play_turn(algorithm, problem, carry, (offer._replace(round=round), active, rewards))

    turns = jnp.arange(len(block.active) * turns_a_round, dtype=jnp.int32)
    (state, ledger), (arms, ledgers) = control.scan(step, (run.state, run.ledger), turns)
    ledgers = ledgers.reshape(len(block.active), -1, *ledger.shape)[:, -1]
    arms = arms.reshape(block.active.shape)

    regrets, rewards, broken = _score(block, arms)
    # A parallel prefix sum can dip by a rounding error, and regret must never fall.
    regret, regret_curve = extend(run.regret, jax.lax.cummax(jnp.cumsum(regrets)))
    reward, reward_curve = extend(run.reward, jnp.cumsum(rewards))
    pulls += jnp.cumsum(block.active.sum(axis=1, dtype=jnp.int32))
    rows = Curves(regret_curve, reward_curve, pulls, ledgers, jnp.where(block.active, arms, -1))

    rounds = block.offer.round
    slots = jnp.searchsorted(record, rounds, method="scan_unrolled")
    kept = record.at[slots].get(mode="clip") == rounds
    slots = jnp.where(kept, slots, len(record))
    curves = jax.tree.map(
        lambda all, new: all.at[slots].set(new, mode="drop"), run.report.curves, rows
    )

    risk = control.cond(
        kept.any(),
        lambda: jnp.asarray(algorithm.rounding_risk(problem, state), float),
        lambda: jnp.zeros_like(run.report.risk),
    )
    broken = broken.at[-1].set(broken[-1] | ~jnp.isfinite(risk + regret.value + reward.value))
    first_broken = jnp.minimum(rounds[jnp.argmax(broken)], problem.rounds) * broken.any()
    report = run.report._replace(
        curves=curves,
        failed_round=jnp.where(run.report.failed_round > 0, run.report.failed_round, first_broken),
        risk=jnp.maximum(run.report.risk, risk),
    )
    return Run(state, ledger, regret, reward, report)


def play_turn(
    algorithm: Algorithm,
    problem: Problem,
    carry: tuple[Any, Ledger],
    turn: tuple[Offer, Array, Array],
) -> tuple[tuple[Any, Ledger], tuple[Array, Ledger]]:
    """Let one agent act, or a whole round's agents if they act at once."""
    (state, ledger), (offer, active, rewards) = carry, turn
    offer = complete_offer(offer)
    arm = jnp.asarray(algorithm.choose(problem, state, offer), jnp.int32)
    pull = make_pull(offer, active, arm, rewards)
    state, due = algorithm.observe(problem, state, pull)
    if due is not False:
        due = jnp.logical_and(due, active.any())
        state, ledger = _communicate_if(due, algorithm, problem, state, ledger, pull)
    return (state, ledger), (arm, ledger)


def complete_offer(offer: Offer) -> Offer:
    """Expand what a block stores compactly: 32-bit features, and no mask if all arms are open."""
    everything = jnp.ones(offer.features.shape[:-1], bool)
    available = everything if offer.available is None else offer.available
    return offer._replace(features=offer.features.astype(float), available=available)


def make_pull(offer: Offer, active: Array, arm: Array, rewards: Array) -> Pull:
    arm = jnp.clip(arm, 0, rewards.shape[-1] - 1)
    features = once(lambda: jnp.where(active[..., None], _of_arm(offer.features, arm), 0))
    reward = jnp.where(active, _of_arm(rewards, arm), 0)
    return Pull(offer.round, offer.agent, active, arm, features, reward, offer)


def _strongly_typed(leaf: Any) -> Array:
    """A weakly typed leaf would change type in the first round, and compile everything twice."""
    leaf = jnp.asarray(leaf)
    return leaf.astype(leaf.dtype) if jax.typeof(leaf).weak_type else leaf


def _communicate_if(
    due: Array, algorithm: Algorithm, problem: Problem, state: Any, ledger: Ledger, pull: Pull
) -> tuple[Any, Ledger]:
    if not algorithm.pairwise:
        return when(due, _communicate, (state, ledger), algorithm, problem, pull)
    rest = (state._replace(agents=None), ledger)
    agents, (state, ledger) = when_row(
        due, _communicate_pairwise, state.agents, pull.agent, rest, algorithm, problem, pull
    )
    return state._replace(agents=agents), ledger


def _communicate(
    carry: tuple[Any, Ledger], algorithm: Algorithm, problem: Problem, pull: Pull
) -> tuple[Any, Ledger]:
    state, traffic = algorithm.communicate(problem, carry[0], pull)
    return state, charge(carry[1], traffic)


def _communicate_pairwise(agent: Any, rest: tuple[Any, Ledger], *context: Any) -> tuple[Any, Any]:
    state, ledger = _communicate((rest[0]._replace(agents=agent), rest[1]), *context)
    return state.agents, (state._replace(agents=None), ledger)


def _score(block: Block, arms: Array) -> tuple[Array, Array, Array]:
    """Return each round's regret and reward, and whether it played an arm that was not open."""
    chosen = jnp.clip(arms, 0, block.means.shape[-1] - 1)
    allowed, open_means = arms == chosen, block.means
    if block.offer.available is not None:
        allowed &= _of_arm(block.offer.available, chosen)
        open_means = jnp.where(block.offer.available, block.means, -jnp.inf)
    regrets = jnp.max(open_means, axis=-1) - _of_arm(block.means, chosen)
    return (
        jnp.sum(regrets, axis=1, where=block.active),
        jnp.sum(_of_arm(block.rewards, chosen), axis=1, where=block.active),
        jnp.any(block.active & ~allowed, axis=1),
    )


def _of_arm(values: Array, arm: Array) -> Array:
    """Index the axis that follows the leading axes of `arm`."""
    if arm.ndim:
        return jax.vmap(_of_arm)(values, arm)
    return jax.lax.dynamic_index_in_dim(values, arm, keepdims=False, allow_negative_indices=False)

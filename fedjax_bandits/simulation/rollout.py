"""One run as a pure function."""

import functools
import itertools
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits.interfaces import Algorithm, Arrivals, Environment, Problem
from fedjax_bandits.kernels import control
from fedjax_bandits.simulation.driver import Players, play_block, start_runs
from fedjax_bandits.simulation.reports import traffic_of
from fedjax_bandits.simulation.world import block_count, make_world

_MOST_PULLS = 2**31 - 2**20  # pulls are indexed in 32 bits, and the last block may overhang


class Rollout(NamedTuple):
    """One run. Curves are cumulative; traffic's last axis is up, down, peer."""

    rounds: Int[Array, " records"]
    regret: Float[Array, " records"]  # NaN if the run failed
    reward: Float[Array, " records"]
    pulls: Int[Array, " records"]
    messages: Float[Array, "records 3"]  # floats, since 32-bit integers would overflow
    scalars: Float[Array, "records 3"]
    bits: Float[Array, "records 3"]
    arms: Int[Array, "records width"]  # played in each recorded round; -1 for an empty slot
    failed: Bool[Array, ""]
    failed_round: Int[Array, ""]  # where the failure was noticed; 0 if none
    rounding_risk: Float[Array, ""]  # above 0.01, rounding may have spoilt the run
    state: Any


def rollout(
    algorithm: Algorithm,
    env: Environment,
    arrivals: Arrivals,
    key: PRNGKeyArray,
    *,
    rounds: int,
    record: int | Iterable[int] = 200,
) -> Rollout:
    """Play one run, in the caller's JAX precision. It works under `jit`, `vmap` and `shard_map`.

    `jax.random.key(s)` gives the run that `simulate` gives for seed s. `record` is a count of
    evenly spread rounds, or a list of rounds counted from 1; the last round is always kept.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.UniformBox(dim=4, arms=5), fb.arrivals.Uniform(agents=3)
    >>> run = lambda key: fb.rollout(fb.OFUL(), env, arrivals, key, rounds=500, record=10)
    >>> jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), 20)).regret.shape
    (20, 10)
    """
    check_setting({"algorithm": algorithm}, env, arrivals, rounds)
    return _rollout(algorithm, env, arrivals, key, recorded_rounds(record, rounds), int(rounds))


def check_setting(algorithms: dict[str, Algorithm], env: Any, arrivals: Any, rounds: int) -> None:
    """Refuse what cannot run, without compiling anything."""
    validation.instance("env", env, Environment, "envs.UniformBox(dim=5, arms=10)")
    validation.instance("arrivals", arrivals, Arrivals, "arrivals.Uniform(agents=10)")
    for label, algorithm in algorithms.items():
        validation.instance(label, algorithm, Algorithm, "FedLinUCB()")
    for part in (env, arrivals, *algorithms.values()):
        for leaf in jax.tree.leaves(part):
            if not isinstance(leaf, numbers.Number | np.ndarray | np.generic | jax.Array):
                raise ValueError(
                    f"{type(part).__name__}: JAX cannot trace a {type(leaf).__name__}; decorate "
                    "your class with @component, and declare other such fields static()"
                )
    validation.count("rounds", rounds)
    if rounds * arrivals.width > _MOST_PULLS:
        raise ValueError(f"rounds={rounds} makes over {_MOST_PULLS:,} pulls, the most in one run")
    env.check(arrivals.agents, arrivals.most_pulls(rounds))
    problem = _problem.eval_shape(env, arrivals, int(rounds))
    for algorithm in algorithms.values():
        algorithm.check(problem, arrivals)


def recorded_rounds(record: int | Iterable[int], rounds: int) -> np.ndarray:
    if not isinstance(record, Iterable):
        validation.count("record", record)
        count = min(record, rounds)
        return (-(-np.arange(1, count + 1) * rounds // count)).astype(np.int32)
    listed = list(record)
    for round in listed:
        validation.count("each round in record", round)
        if round > rounds:
            raise ValueError(f"record holds round {round}, past rounds={rounds}")
    return np.unique(np.fromiter(itertools.chain(listed, [rounds]), np.int32))


@jax.jit(static_argnames="rounds")  # never run: `jit` only remembers the shapes
def _problem(env: Environment, arrivals: Arrivals, rounds: int) -> Problem:
    return make_world(env, arrivals, jax.random.key(0), rounds).problem


@jax.jit(static_argnames="rounds")
def _rollout(
    algorithm: Algorithm,
    env: Environment,
    arrivals: Arrivals,
    key: Array,
    record: Array,
    rounds: int,
) -> Rollout:
    players, world = Players((algorithm,), (None,)), make_world(env, arrivals, key, rounds)
    next_block = functools.partial(play_block, players, world, record)
    start = start_runs(players, world, len(record))
    runs = control.fori_loop(np.int32(0), np.int32(block_count(world.problem)), next_block, start)
    (network,), (report,) = runs.networks, runs.reports
    failed = report.failed_round > 0
    return Rollout(
        rounds=record,
        regret=jnp.where(failed, jnp.nan, report.curves.regret),
        reward=jnp.where(failed, jnp.nan, report.curves.reward),
        pulls=report.curves.pulls,
        **traffic_of(report, float),
        arms=report.curves.arms,
        failed=failed,
        failed_round=report.failed_round,
        rounding_risk=report.risk,
        state=network.state,
    )

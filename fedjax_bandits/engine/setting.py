"""Checking a job's algorithms, environment and arrivals before anything is compiled."""

import dataclasses
import itertools
import numbers
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fedjax_bandits import validation
from fedjax_bandits._jax import control, random
from fedjax_bandits._jax.retracing import afresh, expect_edits
from fedjax_bandits.components import is_built_in
from fedjax_bandits.engine.left_out import EnvironmentRewards, completed, draws_other_arms
from fedjax_bandits.engine.world import draw_seeded, make_world
from fedjax_bandits.envs.recorded import Recorded
from fedjax_bandits.graphs import as_graph
from fedjax_bandits.interfaces import Algorithm, Arrivals, Environment, Problem
from fedjax_bandits.interfaces.wrapper import innermost
from fedjax_bandits.network.networked import with_links_innermost
from fedjax_bandits.network.peer import Peer
from fedjax_bandits.network.room import with_room

_MOST_PULLS = 2**31 - 2**20  # indices have 32 bits, and the last segment may run past the end


def check_setting(
    algorithms: dict[str, Algorithm], env: Any, arrivals: Any, rounds: int
) -> tuple[dict[str, Algorithm], Problem]:
    """Refuse what cannot run. Return the algorithms to play, and the problem's shapes.

    Settings that the algorithms left to the environment are filled in.
    """
    expect_edits()
    validation.instance("env", env, Environment, "envs.UniformBox(dim=5, arms=10)")
    validation.instance("arrivals", arrivals, Arrivals, "arrivals.Uniform(agents=10)")
    for label, algorithm in algorithms.items():
        validation.instance(label, algorithm, Algorithm, "FedLinUCB()")
    for part in (env, arrivals, *algorithms.values()):
        check_traceable(part)
    validation.count("rounds", rounds)
    rounds = int(rounds)
    if rounds * int(arrivals.width) > _MOST_PULLS:
        raise ValueError(f"rounds={rounds} makes over {_MOST_PULLS:,} pulls, the most in one run")
    env.check(arrivals.agents, arrivals.most_pulls(rounds))
    problem = dataclasses.replace(_shapes_of_problem(env, arrivals), rounds=rounds)
    for algorithm in map(innermost, algorithms.values()):
        if isinstance(algorithm, Peer):  # here, so that a user's own `check` need not call it
            as_graph(algorithm.graph).check(problem.agents, rounds)
    pulls = arrivals.most_pulls(rounds) or rounds * problem.width  # traced ids are not counted
    stopping = [innermost(one) for one in algorithms.values() if one._may_stop()]
    if stopping and (cause := _why_arms_vary(env, problem, pulls)):
        raise ValueError(
            f"{type(stopping[0]).__name__} stops and names an arm, so it needs one fixed arm set, "
            f"but the env {type(env).__name__} {cause}; use one such as envs.Arms, or "
            "envs.Pool(dim, arms, sets=1)"
        )
    by_index = [one for one in map(innermost, algorithms.values()) if one.ignores_features]
    if by_index and _renumbers_arms(env, problem, pulls):
        raise ValueError(
            f"{type(by_index[0]).__name__} ignores features, so it needs fixed arms, but those of "
            f"the env {type(env).__name__} change from pull to pull; use one such as "
            "envs.Arms(means), or DLUCB"
        )
    rewards = EnvironmentRewards(env, problem.agents, pulls)
    algorithms = {
        label: completed(with_links_innermost(algorithm), rewards, problem, arrivals)
        for label, algorithm in algorithms.items()
    }
    return with_room(algorithms, problem), problem


def check_traceable(part: Any) -> None:
    for leaf in jax.tree.leaves(part):
        if not isinstance(leaf, numbers.Number | np.ndarray | np.generic | jax.Array):
            raise ValueError(
                f"{type(part).__name__}: JAX cannot trace a {type(leaf).__name__}; decorate "
                "your class with @component, and declare other such fields static()"
            )


def recorded_rounds(record: int | Iterable[int], rounds: int) -> np.ndarray:
    if not isinstance(record, Iterable):
        validation.count("record", record)
        count = min(int(record), rounds)
        return (-(-np.arange(1, count + 1) * rounds // count)).astype(np.int32)
    listed = list(record)
    for round in listed:
        validation.count("each round in record", round)
        if int(round) > rounds:
            raise ValueError(f"record holds round {round}, past rounds={rounds}")
    return np.unique(np.fromiter(itertools.chain(listed, [rounds]), np.int32))


def stray_arrivals(arrivals: Arrivals, round: int) -> ValueError:
    wanted = "all agents in order" if arrivals.everyone else "distinct agents, or -1 for nobody"
    return ValueError(
        f"the arrivals {type(arrivals).__name__} give a stray id in round {round}; draw must "
        f"return {wanted}, and agents count from 0 to {arrivals.agents - 1}"
    )


def may_repeat(algorithm: Algorithm, arrivals: Arrivals) -> bool:
    """Tell whether to check for an agent listed twice in a round, which breaks acting at once."""
    return algorithm.simultaneous and not arrivals.draw.__module__.startswith("fedjax_bandits.")


def _why_arms_vary(env: Environment, problem: Problem, pulls: int) -> str | None:
    if problem.replay:
        return "is a log, which has no means to judge an answer by"
    if problem.pool is not None:
        sets = problem.pool.features.shape[0]
        return f"has {sets} sets" if sets > 1 else None
    if type(env) is Recorded:  # all its rows can be compared, unless they are traced
        tables = (x[:pulls] for x in (env.features, env.available) if isinstance(x, np.ndarray))
        varies = any((rows != rows[0]).any() for rows in tables)
    else:
        varies = problem.sample_set is not None or draws_other_arms(env, problem.agents, pulls)
    return "offers other arms from pull to pull" if varies else None


def _renumbers_arms(env: Environment, problem: Problem, pulls: int) -> bool:
    """Tell whether an arm's index says nothing of its mean."""
    if problem.models > 1 or problem.replay or type(env) is Recorded:  # the user numbers the arms
        return False
    if problem.pool is not None:
        return not problem.pool.fixed
    is_sampled = problem.sample_set is not None
    return is_sampled or draws_other_arms(env, problem.agents, pulls, per_agent=True)


def _shapes_of_problem(env: Environment, arrivals: Arrivals) -> Problem:
    if control.is_eager():
        return _problem(env, arrivals)
    if is_built_in(env, arrivals):
        return _remembered_problem.eval_shape(env, arrivals)
    return jax.eval_shape(afresh(_problem), env, arrivals)


def _problem(env: Environment, arrivals: Arrivals) -> Problem:
    key = random.seed_key(0)
    ids = jnp.shape(arrivals.draw(key, jnp.int32(0)))
    if ids != (arrivals.width,):
        raise ValueError(
            f"the arrivals {type(arrivals).__name__} have width {arrivals.width}, so draw must "
            f"return an array of shape ({arrivals.width},), not {ids}"
        )
    return make_world(env, arrivals, draw_seeded(env, arrivals, key), 1).problem


_remembered_problem = jax.jit(_problem)  # only traced: `jit` remembers the shapes

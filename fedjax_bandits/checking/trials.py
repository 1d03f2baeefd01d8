"""Small problems on which to try an algorithm, made to expose its faults.

All sizes differ, so that no two axes can be confused. Some slots of a round are empty, and in
every set the best arm, which is also the longest and the most popular, is masked.
"""

import dataclasses
import itertools
import numbers
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fedjax_bandits import graphs
from fedjax_bandits.arrivals import Everyone, Recorded, Uniform
from fedjax_bandits.components import component
from fedjax_bandits.engine.segments import Schedule, Segment, block_rounds, draw_schedule
from fedjax_bandits.engine.setting import check_setting
from fedjax_bandits.engine.world import World, draw_seeded, make_world
from fedjax_bandits.envs.pool import GivenPool, PoolInstance
from fedjax_bandits.interfaces import Algorithm, Arrivals, Draw, Environment
from fedjax_bandits.interfaces.wrapper import innermost

_ROUNDS, _LONG_ROUNDS = 120, 1000
_LONG_PULLS = 2**14
_AGENTS, _DIM, _ARMS, _SETS = 3, 4, 7, 9


@dataclasses.dataclass(frozen=True)
class Trial:
    algorithm: Algorithm  # with what it takes from the env filled in
    env: Environment
    arrivals: Arrivals
    rounds: int

    def world(self, key: PRNGKeyArray) -> World:
        seeded = draw_seeded(self.env, self.arrivals, key)
        return make_world(self.env, self.arrivals, seeded, self.rounds)

    def schedule(self, world: World, rounds: int, distinct: bool = False) -> Schedule:
        """Draw the first `rounds` rounds as one segment."""
        block, none = block_rounds(self.arrivals.width), jnp.int32(0)
        segment, capacity = (
            Segment(none, jnp.int32(rounds), none[None], none[None]),
            -(-rounds // block) * block,
        )
        return draw_schedule(self.arrivals, world.keys, segment, none, capacity, distinct)


@component
class _PopularPool(GivenPool):
    def draw(self, instance: PoolInstance, key: PRNGKeyArray, pull: Array, agent: Array) -> Draw:
        draw = super().draw(instance, key, pull, agent)
        popularity = jnp.sum(draw.features**2, axis=1)
        return draw._replace(info={**(draw.info or {}), "popularity": popularity})


def trials_for(
    algorithm: Algorithm, env: Environment | None, arrivals: Arrivals | None
) -> list[Trial]:
    """Return the hardest trial that `algorithm` accepts, and the same with a model for each arm."""
    agents, dim = _sizes_for(algorithm, env)
    schedules = _schedules(agents) if arrivals is None else [arrivals]
    if env is None:
        kinds = [[_pool(sets, dim, per_arm) for sets in (_SETS, 1)] for per_arm in (False, True)]
    else:
        kinds = [[env]]
    trials, refusals = [], {}
    for envs in kinds:
        for setting in itertools.product(envs, schedules):
            try:
                trial = _trial(algorithm, *setting, _longest(algorithm, *setting))
            except ValueError as refusal:
                refusals[str(refusal)] = refusal
            else:
                trials.append(trial)
                break
    if trials:
        return trials
    if env is not None and arrivals is not None:
        raise next(iter(refusals.values()))
    raise ValueError(
        f"it accepts none of the checker's problems ({'; '.join(refusals)}). Pass an env and "
        "arrivals that it can run"
    )


def lengthened(trial: Trial) -> Trial:
    """Return a trial that also reaches rare exchanges, if the env and the algorithm allow one."""
    rounds = max(trial.rounds, min(_LONG_ROUNDS, _LONG_PULLS // trial.arrivals.width))
    try:
        return _trial(trial.algorithm, trial.env, trial.arrivals, rounds)
    except ValueError:
        return trial


def _trial(algorithm: Algorithm, env: Environment, arrivals: Arrivals, rounds: int) -> Trial:
    completed = check_setting({"algorithm": algorithm}, env, arrivals, rounds)[0]["algorithm"]
    return Trial(completed, env, arrivals, rounds)


def _sizes_for(algorithm: Any, env: Environment | None) -> tuple[int, int]:
    """Choose sizes to suit the algorithm: its graph sets the agents, and `*_dim` the least dim."""
    algorithm = innermost(algorithm)
    agents, dim = min(_AGENTS, getattr(env, "agents", _AGENTS)), _DIM
    for field in dataclasses.fields(algorithm):
        value = getattr(algorithm, field.name)
        if field.name == "graph":
            agents = (
                len(value) if isinstance(value, tuple) else getattr(value, "size", 0)
            ) or agents
        elif field.name.endswith("_dim") and isinstance(value, numbers.Integral):
            dim = max(dim, int(value) + 1)
    return agents, dim


def _schedules(agents: int) -> list[Arrivals]:
    rng = np.random.default_rng(0)
    pairs = rng.permuted(np.tile(np.arange(-1, agents), (_LONG_ROUNDS, 1)), axis=1)[:, :2]
    return [Recorded(pairs, agents), Everyone(agents), Uniform(agents)]


def _pool(sets: int, dim: int, per_arm: bool) -> Environment:
    rng = np.random.default_rng(0)
    theta = np.ones(dim) / np.sqrt(dim)
    features = rng.normal(size=(sets, _ARMS, dim))
    features *= 0.9 / np.linalg.norm(features, axis=-1).max()
    rows, best = np.arange(sets), np.arange(sets) % _ARMS
    features[rows, best] = theta
    available = np.ones((sets, _ARMS), bool)
    available[rows, best] = available[rows, best - 2] = False
    if per_arm:
        return _PopularPool(features, np.tile(theta, (_ARMS, 1)), None, 0.1, available, "arm")
    return _PopularPool(features, theta, None, 0.1, available, None)


def _longest(algorithm: Algorithm, env: Environment, arrivals: Arrivals) -> int:
    """Return a trial's rounds, or fewer if the user's recorded data or graph are too short."""
    graph = getattr(innermost(algorithm), "graph", None)
    most = min(_ROUNDS, len(graph.edges)) if isinstance(graph, graphs.Recorded) else _ROUNDS
    for rounds in range(most, 1, -1):
        try:
            env.check(arrivals.agents, arrivals.most_pulls(rounds))
        except ValueError:
            continue
        return rounds
    return 1

"""One run, pull by pull."""

import functools
import warnings
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from fedjax_bandits import validation
from fedjax_bandits._jax import control
from fedjax_bandits._jax.retracing import call_retraced
from fedjax_bandits.engine.precision import unshared
from fedjax_bandits.engine.segments import NEVER, Segment, block_rounds, draw_schedule
from fedjax_bandits.engine.setting import may_repeat, stray_arrivals
from fedjax_bandits.engine.step import health_of, step
from fedjax_bandits.engine.stopping import answer_of, judged
from fedjax_bandits.engine.turns import as_turns, first_state, prepared
from fedjax_bandits.engine.world import Slots, make_world
from fedjax_bandits.interfaces import Algorithm, Arrivals, Environment
from fedjax_bandits.network.networked import has_links, unwrapped
from fedjax_bandits.simulation import memory, programs
from fedjax_bandits.simulation.health import require_sound
from fedjax_bandits.simulation.job import make_job
from fedjax_bandits.simulation.sizing import check_one_run

if TYPE_CHECKING:
    import pandas as pd

_CHECKS = 200  # of the run's health, as in `simulate` by default


def inspect(
    algorithm: Algorithm,
    env: Environment,
    arrivals: Arrivals,
    *,
    rounds: int,
    seed: int = 0,
    dtype: Any = None,
) -> "pd.DataFrame":
    """List the run that `simulate` gives for one seed, with a row for each pull.

    Returns:
        The `round`, counted from 1; the `agent`; its `arm`; the pull's own `reward` and `regret`;
        and the `messages` that it caused. Those are all that were sent from this pull until the
        next. So where agents act at once, an exchange counts in the round's last row. On a log,
        `accepted` takes the place of regret. If the run stops, the list ends there, and its
        `attrs["answer"]` is the arm that was answered.

    Raises:
        ValueError: The run fails, as it would in `simulate`, or does not fit in memory.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.UniformBox(dim=4, arms=5), fb.arrivals.Uniform(agents=3)
    >>> pulls = fb.inspect(fb.OFUL(), env, arrivals, rounds=50)
    >>> list(pulls.columns), len(pulls), int(pulls["messages"].sum())
    (['round', 'agent', 'arm', 'reward', 'regret', 'messages'], 50, 100)
    """
    import pandas as pd

    validation.instance("algorithm", algorithm, Algorithm, "FedLinUCB()")
    validation.count("seed", seed, minimum=0)
    job = make_job(algorithm, env, arrivals, rounds, [seed], _CHECKS, dtype)
    (algorithm,) = job.algorithms.values()
    memory.check_pulls(job.rounds * job.problem.width)
    with job.precision():
        check_one_run(job)
        play = functools.partial(_play, rounds=job.rounds)
        arguments = (job.setting, unshared(algorithm), np.uint32(seed), job.record)
        stray_round, notices, answer, *played = call_retraced(play, *arguments)
    if stray_round < NEVER:
        raise stray_arrivals(arrivals, int(stray_round))
    slots, (scores, (delivered, _), (exchanged, _), active), risks = jax.tree.map(
        np.asarray, played
    )
    active, width = active.reshape(len(delivered), -1), arrivals.width
    is_finite = np.isfinite(scores.regret + scores.reward).reshape(active.shape)
    risks = np.where((is_finite | ~active).all(axis=1), risks, np.nan)
    worst = int(risks.argmax())  # or the first NaN
    for text in require_sound(job, worst * job.rounds // len(risks) + 1, risks[worst], notices):
        warnings.warn(text, RuntimeWarning, stacklevel=2)
    made = active.sum(axis=1).cumsum()
    before = made - active.sum(axis=1)
    messages = np.zeros(max(1, made[-1]), int)
    # Answers to late messages follow from an earlier pull, but a server wakes for the coming round.
    causes = before if has_links(unwrapped(algorithm)) else made
    np.add.at(messages, np.maximum(0, [causes - 1, made - 1]), [delivered, exchanged])
    columns = {
        "round": np.arange(job.rounds).repeat(width) + 1,
        "agent": slots.agent.astype(int),
        "arm": scores.arms.astype(int),
        "reward": scores.reward.astype(float),
        "regret": scores.regret.astype(float),
    }
    pulls = pd.DataFrame({name: rows.ravel()[active.ravel()] for name, rows in columns.items()})
    each: Any = int(np.sum(algorithm.traffic_per_pull(job.problem).messages))
    if job.problem.replay:
        pulls["accepted"] = pulls.pop("regret") == 1
        each *= pulls["accepted"].to_numpy()
    if answer is not None and answer >= 0:
        pulls.attrs["answer"] = int(answer)
    return pulls.assign(messages=messages[: len(pulls)] + each).rename_axis("pull")


def _play(
    setting: programs.Setting, algorithm: Any, seed: Array, checks: Array, rounds: int
) -> Any:
    algorithm, arrivals = prepared(algorithm), setting.arrivals
    world = make_world(setting.env, arrivals, programs.seed_world(setting, seed), rounds)
    problem, block = world.problem, block_rounds(arrivals.width)
    segment = Segment(jnp.int32(0), jnp.int32(rounds), *jnp.full((2, 1), NEVER))
    capacity, distinct = -(-rounds // block) * block, may_repeat(algorithm, arrivals)
    schedule = draw_schedule(arrivals, world.keys, segment, jnp.int32(0), capacity, distinct)
    slots, turns = as_turns(algorithm, jax.tree.map(lambda rows: rows[:rounds], schedule.slots))

    def play_turn(state: Any, turn: tuple[Array, Slots]) -> tuple[Any, Any]:
        state, info = step(algorithm, world, state, *turn)
        sent = info.delivered.plus(info.exchanged)
        risk = control.cond(
            (checks == turn[0]).any() | sent.uncounted,
            lambda: health_of(algorithm, problem, state, sent.uncounted)[0],
            lambda: jnp.zeros(()),
        )
        return state, (info, risk)

    numbers = jnp.arange(rounds * turns, dtype=jnp.int32) // turns + 1
    state, (info, risks) = control.scan(play_turn, first_state(algorithm, world), (numbers, slots))
    uncounted = info.delivered.plus(info.exchanged).uncounted.any()
    notices = health_of(algorithm, problem, state, uncounted)[1]
    if (answer := answer_of(algorithm, problem, state)) is not None:
        is_allowed, _ = judged(algorithm, world, answer, jnp.sum(info.active, dtype=jnp.int32))
        risks = risks.at[-1].add(jnp.where(is_allowed, 0, jnp.nan))
    return schedule.stray_round, notices, answer, slots, info, risks

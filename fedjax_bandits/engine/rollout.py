"""One run as a pure function."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits._jax import control, random
from fedjax_bandits._jax.branching import any_run
from fedjax_bandits._jax.linalg import on_cpu
from fedjax_bandits._jax.masking import select
from fedjax_bandits._jax.retracing import call_retraced
from fedjax_bandits._jax.stacks import stack
from fedjax_bandits.components import is_built_in
from fedjax_bandits.engine.counters import (
    Counters,
    add_counters,
    counters_per_pull,
    read_counters,
    traffic_curves,
    zero_counters,
)
from fedjax_bandits.engine.precision import (
    accepts_rounding_risk,
    computed_in,
    dtype_name,
    unshared,
    with_fixed_dtypes,
)
from fedjax_bandits.engine.rounds import play_rounds
from fedjax_bandits.engine.running_totals import Curves, accumulate, zero_totals
from fedjax_bandits.engine.segment_loop import Carry, Stages, play_segment
from fedjax_bandits.engine.segments import (
    NEVER,
    Segment,
    draw_schedule,
    fitted_capacity,
    search,
    segment_length,
)
from fedjax_bandits.engine.setting import check_setting, may_repeat, recorded_rounds
from fedjax_bandits.engine.stopping import NO_STOP_YET, Stop, outcome
from fedjax_bandits.engine.stretches import play_stretches, stretch_turns
from fedjax_bandits.engine.turns import first_state, prepared, turns_a_round
from fedjax_bandits.engine.world import Counting, Slots, World, draw_seeded, make_world
from fedjax_bandits.interfaces import Algorithm, Arrivals, Environment
from fedjax_bandits.interfaces.presets import env_for_run
from fedjax_bandits.kernels.health import RISK_LIMIT

_FEWEST_PULLS_TO_STRETCH = 1024  # in a shorter run, a second driver only adds compile time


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
    accepted: Int[Array, " records"] | None = None  # only on a log, whose regret is NaN
    # Only of an algorithm that may stop:
    stopped: Bool[Array, ""] | None = None
    stopping_pulls: Float[Array, ""] | None = None  # NaN unless it has stopped
    answer: Int[Array, ""] | None = None  # -1 unless it has stopped
    correct: Bool[Array, ""] | None = None


class _Run(NamedTuple):
    carry: Carry
    curves: Curves  # at each round to keep
    sent: Counters  # since the previous of those
    stop: Stop | None


def rollout(
    algorithm: Algorithm,
    env: Environment,
    arrivals: Arrivals,
    key: PRNGKeyArray,
    *,
    rounds: int,
    record: int | Iterable[int] = 200,
    triangular: bool = False,
    dtype: Any = None,
) -> Rollout:
    """Play one run. It works under `jit`, `vmap` and `shard_map`.

    `jax.random.key(s)` gives the run that `simulate` gives for seed s. `record` is a count of
    evenly spread rounds, or a list of rounds counted from 1; the last round is always kept.
    `triangular` and `dtype` are as in `simulate`, so it computes in float64 by default. Its outputs
    are float32 unless the caller has enabled x64.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.UniformBox(dim=4, arms=5), fb.arrivals.Uniform(agents=3)
    >>> run = lambda key: fb.rollout(fb.OFUL(), env, arrivals, key, rounds=500, record=10)
    >>> jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), 20)).regret.shape
    (20, 10)
    """
    validation.flag("triangular", triangular)
    algorithm, env, arrivals = with_fixed_dtypes((algorithm, env, arrivals))
    key, env = as_key(key), env_for_run(env, arrivals, rounds)

    def run() -> Rollout:
        (played,) = check_setting({"algorithm": algorithm}, env, arrivals, rounds)[0].values()
        kept, counting = recorded_rounds(record, int(rounds)), Counting(bool(triangular))
        arguments = (*unshared((played, env, arrivals)), key, kept, counting)
        statics = (int(rounds), accepts_rounding_risk(dtype))
        if is_built_in(*arguments):
            return jax.jit(_rollout, static_argnums=(0, 1))(*statics, *arguments)
        return call_retraced(functools.partial(_rollout, *statics), *arguments)

    try:
        return computed_in(dtype_name(dtype), run)
    except Exception as error:
        if not jax.sharding.get_abstract_mesh().explicit_axes:
            raise
        raise ValueError(
            "rollout cannot be traced on a mesh with explicit axes; share the runs out with "
            "jax.shard_map, or give the mesh AxisType.Auto axes"
        ) from error


def as_key(key: Any) -> PRNGKeyArray:
    """Turn a seed, or the first two words of any generator's key, into a default key."""
    dtype = getattr(key, "dtype", type(key) if isinstance(key, int) else object)
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        key = jax.random.key_data(key)
    elif jnp.issubdtype(dtype, jnp.integer) and not np.shape(key):
        return random.seed_key(key)
    if getattr(key, "dtype", None) != np.uint32 or key.shape not in ((2,), (4,)):
        raise ValueError(
            f"key must be one key, such as jax.random.key(0), got {key!r:.60}; for many runs, use "
            "jax.vmap"
        )
    return random.to_key(key[:2])


def _rollout(
    rounds: int,
    accepts_risk: bool,
    algorithm: Algorithm,
    env: Environment,
    arrivals: Arrivals,
    key: Array,
    record: Array,
    counting: Counting,
) -> Rollout:
    algorithm = prepared(algorithm)
    world = make_world(env, arrivals, draw_seeded(env, arrivals, key), rounds, None, counting)
    end, curves, sent, stop = _play_segments(algorithm, arrivals, world, rounds, record)
    failed_round, risk = end.totals.failed_round, end.totals.risk
    if not accepts_risk:
        failed_round = jnp.where((failed_round == 0) & (risk > RISK_LIMIT), rounds, failed_round)
    failed, so_far = failed_round > 0, read_counters(sent, float).cumsum(axis=0)
    # A parallel prefix sum can dip by a rounding error, and regret must never fall.
    regret, replay = lax.cummax(curves.sums[:, 0]), world.problem.replay
    accepted = jnp.round(jnp.nan_to_num(regret)).astype(jnp.int32) if replay else curves.pulls
    per_pull = counters_per_pull(algorithm, world.problem)
    return Rollout(
        rounds=record,
        regret=jnp.where(failed | replay, jnp.nan, regret),
        reward=jnp.where(failed, jnp.nan, curves.sums[:, 1]),
        pulls=curves.pulls,
        **traffic_curves(so_far, read_counters(per_pull, float), accepted),
        arms=curves.arms,
        failed=failed,
        failed_round=failed_round,
        rounding_risk=risk,
        state=end.state,
        accepted=accepted if replay else None,
        **({} if stop is None else outcome(stop.answer, stop.correct, end.totals.pulls, ~failed)),
    )


def _play_segments(
    algorithm: Algorithm, arrivals: Arrivals, world: World, rounds: int, record: Array
) -> _Run:
    """Play all segments, or as many as it takes every run of a batch to stop."""
    capacity, width = fitted_capacity(world.problem, rounds), world.problem.width
    window, turns = min(capacity, len(record)), turns_a_round(algorithm, width)
    padded = jnp.pad(record, (0, window + 1), constant_values=NEVER)
    stretches = rounds * width >= _FEWEST_PULLS_TO_STRETCH
    stretches = stretches and stretch_turns(algorithm, world.problem, capacity) > 0
    # A second driver takes a third of the compiling. On a CPU, one agent's stretch costs about as
    # much as its exchange, so single rounds could not save enough.
    only_stretches = stretches and on_cpu() and not algorithm.simultaneous
    has_choice = stretches and not only_stretches

    def segment_after(before: Array) -> Segment:
        length = segment_length(before, rounds, capacity, width, turns * has_choice)
        coming = lax.dynamic_slice_in_dim(padded, search(record, before, "right"), window)
        return Segment(before, length, coming, coming)

    def play(driver: Any, segment: Segment, slots: Slots, state: Any) -> Any:
        return *driver(algorithm, world, segment, slots, state), None

    stages = Stages(
        segment=segment_after,
        schedule=lambda segment, pulls: draw_schedule(
            arrivals, world.keys, segment, pulls, capacity, may_repeat(algorithm, arrivals)
        ),
        rounds=functools.partial(play, play_stretches if only_stretches else play_rounds),
        stretches=functools.partial(play, play_stretches) if has_choice else None,
        accumulate=accumulate,
        turns=turns,
        cond=lambda holds, *rest: control.cond(any_run(holds), *rest),
    )

    def play_and_record(run: _Run) -> _Run:
        carry, curves, sent, _ = run
        first = search(record, carry.before, "right")
        write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        carry, info = play_segment(stages, carry)
        traffic = add_counters(lax.dynamic_slice_in_dim(sent, first, window + 1), info.played.sent)
        curves = jax.tree.map(write, curves, info.curves)
        return _Run(carry, curves, write(sent, traffic), info.played.stop)

    def goes_on(run: _Run) -> Array:
        is_early = run.carry.before < rounds
        return is_early if run.stop is None else is_early & any_run(run.stop.answer < 0)

    carry = Carry(jnp.int32(0), first_state(algorithm, world), zero_totals(), jnp.bool_(False))
    row = Curves(jnp.zeros(2), jnp.int32(0), jnp.zeros(width, jnp.int32))
    stop = NO_STOP_YET if algorithm._may_stop() else None
    start = _Run(carry, *stack((row, zero_counters()), len(padded)), stop)
    carry, *rows, stop = control.while_loop(goes_on, play_and_record, start)
    curves, sent = jax.tree.map(lambda leaf: leaf[: len(record)], rows)
    if stop is not None:
        frozen = Curves(carry.totals.sums.value, carry.totals.pulls, jnp.full(width, -1, jnp.int32))
        curves = jax.vmap(select, (0, None, 0))(record > carry.before, frozen, curves)
    return _Run(carry, curves, sent, stop)

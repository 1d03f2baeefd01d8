"""What tracing shows of an algorithm: whether JAX can follow it, and what its methods return."""

import contextlib
import os
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fedjax_bandits._jax import random
from fedjax_bandits._jax.stacks import take
from fedjax_bandits.checking.trials import Trial
from fedjax_bandits.engine.turns import make_pull
from fedjax_bandits.engine.world import World, draw_offers, in_working_precision
from fedjax_bandits.protocols import Algorithm, Offer, Problem, Traffic

_LIBRARIES = (
    sysconfig.get_path("purelib"),
    sysconfig.get_path("stdlib"),
    f"{Path(jax.__file__).parent}{os.sep}",
    f"{Path(__file__).parents[1]}{os.sep}",
)
_JAX_CURES = {
    jax.errors.TracerBoolConversionError: (
        "uses Python control flow (if, while, and, or, not) on a traced value, so it can be "
        "neither compiled nor vmapped; use jnp.where, jax.lax.cond, & and |"
    ),
    jax.errors.TracerArrayConversionError: "passes a traced value to NumPy; use jax.numpy",
    jax.errors.TracerIntegerConversionError: (
        "uses a traced value as a Python index or range; index a JAX array, or use "
        "jax.lax.fori_loop"
    ),
    jax.errors.NonConcreteBooleanIndexError: (
        "indexes with a mask, so a shape depends on the data; keep the shape, and use jnp.where"
    ),
    jax.errors.ConcretizationTypeError: (
        "needs a traced value as a Python number, for a shape or in int() or float(); take "
        "shapes from `problem`, and keep other values as arrays"
    ),
}


class _UntraceableError(ValueError):
    """A method raised, as opposed to returning the wrong thing."""


def check_contract(algorithm: Algorithm, trial: Trial) -> None:
    """Trace each method as the driver calls it, in the current precision. Nothing is compiled."""
    try:
        jax.eval_shape(lambda traced: _call_methods(traced, trial), algorithm)
    except _UntraceableError as error:
        if setting := _setting_that_must_be_static(algorithm, trial):
            raise ValueError(
                f"its setting {setting} is used as a shape, an index or a Python condition"
                f"{place_of(error.__cause__)}, but numbers are traced floats; declare it static, "
                f"as in `{setting.rpartition('.')[2]}: int = fb.static(8)`"
            ) from error.__cause__
        raise ValueError(str(error)) from error.__cause__


def first_turn(algorithm: Algorithm, world: World, trial: Trial) -> tuple[Offer, Array, Array]:
    """Return the offer, the active slots and the rewards of a run's first call to `choose`."""
    slots = take(trial.schedule(world, rounds=1).slots, 0 if algorithm.simultaneous else (0, 0))
    offer, draws = draw_offers(world, jnp.int32(1), slots)
    return offer, slots.active, draws.rewards


def named_leaves(state: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(state)
    return {f"state{jax.tree_util.keystr(path)}": leaf for path, leaf in leaves}


def place_of(error: BaseException | None) -> str:
    """Quote the author's line that led to `error`."""
    frames = traceback.extract_tb(error.__traceback__ if error else None)
    own = [frame for frame in frames if frame.line and not frame.filename.startswith(_LIBRARIES)]
    return (
        f" ({Path(own[-1].filename).name}, line {own[-1].lineno}: `{own[-1].line}`)" if own else ""
    )


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _call_methods(algorithm: Algorithm, trial: Trial, cast: bool = True) -> None:
    algorithm = in_working_precision(algorithm) if cast else algorithm
    world = trial.world(random.seed_key(0))
    problem, (offer, active, rewards) = world.problem, first_turn(algorithm, world, trial)
    state = _initial_state(algorithm, problem, world.keys.algorithm)

    with _inside("choose"):
        arm = algorithm.choose(problem, state, offer)
    wanted = f"an arm for each slot, of shape {active.shape}" if active.shape else "one arm"
    _require_array("choose", arm, active.shape, jnp.integer, f"{wanted}, as an integer")
    pull = make_pull(offer, active, jnp.asarray(arm, jnp.int32), rewards)

    with _inside("observe"):
        answer = algorithm.observe(problem, state, pull)
    after, due = _require_pair("observe", answer, "(state, due)")
    _require_same_types("observe", state, after)
    _require_array("observe", due, (), jnp.bool_, "one boolean after the state")

    if algorithm.pairwise:
        state = state._replace(agents=take(state.agents, pull.agent))
    with _inside("communicate"):
        exchange = algorithm.communicate(problem, state, pull)
    after, traffic = _require_pair("communicate", exchange, "(state, Traffic.of(...))")
    _require_same_types("communicate", state, after)
    _require_traffic("communicate", traffic)

    with _inside("traffic_per_pull"):
        traffic = algorithm.traffic_per_pull(problem)
    _require_traffic("traffic_per_pull", traffic)
    state = (
        _initial_state(algorithm, problem, world.keys.algorithm) if algorithm.pairwise else state
    )
    with _inside("rounding_risk"):
        risk = algorithm.rounding_risk(problem, state)
    _require_array("rounding_risk", risk, (), jnp.number, "one number")


def _initial_state(algorithm: Algorithm, problem: Problem, key: PRNGKeyArray) -> Any:
    with _inside("init"):
        state = algorithm.init(problem, key)
    for name, leaf in named_leaves(state).items():
        if not _is_array(leaf):
            raise ValueError(
                f"init returns a {type(leaf).__name__} as {name}; a state holds only arrays, in "
                "named tuples, tuples or dicts"
            )
    state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), state)
    if algorithm.pairwise:
        stacked = "agents" in getattr(state, "_fields", ()) and all(
            leaf.shape[:1] == (problem.agents,) for leaf in jax.tree.leaves(state.agents)
        )
        if algorithm.simultaneous or not stacked:
            raise ValueError(
                "it is pairwise, so its agents must act in turn, and init must return a named "
                "tuple with a field `agents` whose arrays have one row for each agent"
            )
    return state


@contextlib.contextmanager
def _inside(method: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cures = (cure for kind, cure in _JAX_CURES.items() if isinstance(error, kind))
        fault = next(cures, f"raises {first_line(error)}")
        raise _UntraceableError(f"{method} {fault}{place_of(error)}") from error


def _setting_that_must_be_static(algorithm: Algorithm, trial: Trial) -> str | None:
    """Find a setting that fails when it alone is traced, though all work as Python numbers."""
    named, structure = jax.tree.flatten_with_path(algorithm)
    plain = [int(x) if isinstance(x, float) and x.is_integer() else x for _, x in named]

    def works(traced: int | None) -> bool:
        def call(leaves: list[Any]) -> None:
            mixed = [leaves[i] if i == traced else leaf for i, leaf in enumerate(plain)]
            _call_methods(jax.tree.unflatten(structure, mixed), trial, cast=False)

        try:
            jax.eval_shape(call, [leaf for _, leaf in named])
        except ValueError as error:
            return not isinstance(error, _UntraceableError)
        return True

    if not works(None):
        return None
    failing = (path for index, (path, _) in enumerate(named) if not works(index))
    return next((jax.tree_util.keystr(path, simple=True, separator=".") for path in failing), None)


def _require_same_types(method: str, before: Any, after: Any) -> None:
    structures: list[Any] = [jax.tree.structure(before), jax.tree.structure(after)]
    if structures[0] != structures[1]:
        raise ValueError(
            f"{method} changes the structure of the state from {structures[0]} to "
            f"{structures[1]}; return what init does, with new values"
        )
    for (name, old), new in zip(named_leaves(before).items(), jax.tree.leaves(after), strict=True):
        if _describe(new) != _describe(old):
            same_shape = _is_array(new) and jnp.shape(new) == old.shape
            what, cure = (
                ("dtype", "start it with that dtype, or cast with .astype")
                if same_shape
                else ("shape", "give it its full size in init, and write with .at[...]")
            )
            raise ValueError(
                f"{method} changes the {what} of {name} from {_describe(old)} to "
                f"{_describe(new)}; {cure}"
            )


def _require_pair(method: str, answer: Any, wanted: str) -> tuple[Any, Any]:
    if type(answer) not in (tuple, list) or len(answer) != 2:
        raise ValueError(f"{method} must return {wanted}, but returns {_describe(answer)}")
    return answer


def _require_array(method: str, value: Any, shape: tuple[int, ...], kind: Any, wanted: str) -> None:
    fits = _is_array(value) and jnp.shape(value) == shape
    if not (fits and jnp.issubdtype(jnp.result_type(value), kind)):
        raise ValueError(f"{method} must return {wanted}, but returns {_describe(value)}")


def _require_traffic(method: str, traffic: Any) -> None:
    if not isinstance(traffic, Traffic) or any(jnp.shape(part) != (3,) for part in traffic):
        raise ValueError(
            f"{method} must report traffic as Traffic.of(up=(messages, scalars), ...), with one "
            f"number for each count, but gives {_describe(traffic)}"
        )


def _is_array(value: Any) -> bool:
    return isinstance(value, int | float) or hasattr(value, "dtype")


def _describe(value: Any) -> str:
    if not _is_array(value):
        return "None" if value is None else f"a {type(value).__name__}"
    array = jnp.asarray(value)
    return f"{array.dtype} of shape {array.shape}"

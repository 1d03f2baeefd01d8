"""What tracing shows of an algorithm: whether JAX can follow it, and what its methods return."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fedjax_bandits._jax import random
from fedjax_bandits._jax.stacks import take
from fedjax_bandits.checking.demands import (
    UntraceableError,
    inside,
    place_of,
    require_array,
    require_arrays,
    require_same_types,
    require_traffic,
    require_tuple,
)
from fedjax_bandits.checking.steps import call_steps
from fedjax_bandits.checking.trials import Trial
from fedjax_bandits.engine.turns import make_pull
from fedjax_bandits.engine.world import World, draw_offers, in_working_precision
from fedjax_bandits.interfaces import Algorithm, Offer, Problem
from fedjax_bandits.network.federated import Federated
from fedjax_bandits.network.networked import inside_links


def check_contract(algorithm: Algorithm, trial: Trial) -> None:
    """Trace each method as the driver calls it, in the current precision. Nothing is compiled."""
    try:
        jax.eval_shape(lambda traced: _call_methods(traced, trial), algorithm)
    except UntraceableError as error:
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


def _call_methods(algorithm: Algorithm, trial: Trial, cast: bool = True) -> None:
    algorithm = in_working_precision(algorithm) if cast else algorithm
    world = trial.world(random.seed_key(0))
    problem, (offer, active, rewards) = world.problem, first_turn(algorithm, world, trial)
    if isinstance(inner := inside_links(algorithm), Federated):
        call_steps(inner, problem, make_pull(offer, active, jnp.zeros_like(offer.agent), rewards))
    state = _initial_state(algorithm, problem, world.keys.algorithm)

    with inside("choose"):
        arm = algorithm.choose(problem, state, offer)
    wanted = f"an arm for each slot, of shape {active.shape}" if active.shape else "one arm"
    require_array("choose", arm, active.shape, jnp.integer, f"{wanted}, as an integer")
    pull = make_pull(offer, active, jnp.asarray(arm, jnp.int32), rewards)

    with inside("observe"):
        answer = algorithm.observe(problem, state, pull)
    after, due = require_tuple("observe", answer, "(state, due)")
    require_same_types("observe", state, after)
    require_array("observe", due, (), jnp.bool_, "one boolean after the state")

    if algorithm.pairwise:
        state = state._replace(agents=take(state.agents, pull.agent))
    with inside("communicate"):
        exchange = algorithm.communicate(problem, state, pull)
    after, traffic = require_tuple("communicate", exchange, "(state, Traffic.of(...))")
    require_same_types("communicate", state, after)
    require_traffic("communicate", traffic)

    with inside("traffic_per_pull"):
        traffic = algorithm.traffic_per_pull(problem)
    require_traffic("traffic_per_pull", traffic)
    state = (
        _initial_state(algorithm, problem, world.keys.algorithm) if algorithm.pairwise else state
    )
    with inside("rounding_risk"):
        risk = algorithm.rounding_risk(problem, state)
    require_array("rounding_risk", risk, (), jnp.number, "one number")
    with inside("final_answer"):
        final = algorithm.final_answer(problem, state)
    require_array("final_answer", final, (), jnp.integer, "an arm or -1, as one integer")
    with inside("answer_tolerance"):
        tolerance = algorithm.answer_tolerance(problem)
    require_array("answer_tolerance", tolerance, (), jnp.number, "one number")


def _initial_state(algorithm: Algorithm, problem: Problem, key: PRNGKeyArray) -> Any:
    with inside("init"):
        state = algorithm.init(problem, key)
    require_arrays("init", state, "state", "a state")
    state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), state)
    if algorithm.pairwise:
        stacked = (
            hasattr(state, "_fields")
            and hasattr(state, "agents")
            and all(leaf.shape[:1] == (problem.agents,) for leaf in jax.tree.leaves(state.agents))
        )
        if algorithm.simultaneous or not stacked:
            raise ValueError(
                "it is pairwise, so its agents must act in turn, and init must return a named "
                "tuple with a field `agents` whose arrays have one row for each agent"
            )
    return state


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
            return not isinstance(error, UntraceableError)
        return True

    if not works(None):
        return None
    failing = (path for index, (path, _) in enumerate(named) if not works(index))
    return next((jax.tree_util.keystr(path, simple=True, separator=".") for path in failing), None)

"""Playing an algorithm with and without what it promises for speed, to see that nothing changes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fedjax_bandits._jax import random
from fedjax_bandits.algorithms.linear.upload_rules import UploadRule
from fedjax_bandits.checking.demands import first_line, place_of
from fedjax_bandits.checking.trials import Trial
from fedjax_bandits.components import component
from fedjax_bandits.engine.rounds import play_rounds
from fedjax_bandits.engine.segments import Segment
from fedjax_bandits.engine.stretches import allows_stretches, play_stretches
from fedjax_bandits.engine.turns import first_state, prepared
from fedjax_bandits.engine.world import draw_offers, in_working_precision
from fedjax_bandits.interfaces import Algorithm, Problem, Shortcut
from fedjax_bandits.network.capacity import kinds_sent
from fedjax_bandits.network.federated import Federated
from fedjax_bandits.network.peer import Peer

_TURNS = 20  # in a stretch
_DRAWS = 64
_IN_STRETCHES = functools.partial(play_stretches, length=_TURNS)
_WAYS = ("up", "down")
_FIXES = {
    "monotone": "set monotone only if a larger gain can never turn should_upload's yes into a no",
    "a Shortcut": "its value must equal what the function given to or_else works out",
    "gossip_directly": "it must do what confirm, send and receive would for all agents",
    "choose_many": "it must return what choose would for each turn",
    "plays_stretches": (
        "choose may not depend on what was observed since the last exchange, and observe must "
        "take a stretch as it would take its active turns one by one"
    ),
}

Runs = dict[str, np.ndarray]  # by seed and round


def check_promises(trial: Trial, keys: PRNGKeyArray) -> None:
    """Add the promises one at a time to a run that relies on none, and compare.

    `pairwise` and `common` need no run, since a step that breaks one is refused when it is traced.
    """
    algorithm, problem = trial.algorithm, jax.eval_shape(lambda: trial.world(keys[0]).problem)
    steps: dict[str, tuple[Algorithm, Callable[..., Any]]] = {}
    plain = algorithm
    if allows_stretches(algorithm, problem):
        if type(algorithm).choose_many is not Algorithm.choose_many:
            steps["choose_many"] = algorithm, _IN_STRETCHES
            plain = _with_members(algorithm, choose_many=Algorithm.choose_many)
        steps["plays_stretches"] = plain, _IN_STRETCHES
    if isinstance(plain, Peer) and plain.gossips_directly(problem):
        steps["gossip_directly"] = plain, play_rounds
        plain = _with_members(plain, gossip_directly=Peer.gossip_directly)
    if _sends_shortcuts(algorithm, problem):
        steps["a Shortcut"] = plain, play_rounds
        plain = _with_members(plain, send=lambda *given: type(algorithm).send(*given))  # type: ignore[attr-defined]
    if any(_is_rule(part) and part.monotone for part in jax.tree.leaves(plain, _is_rule)):
        steps["monotone"] = plain, play_rounds
        plain = jax.tree.map(_unscreened, plain, is_leaf=_is_rule)
    if not steps:
        return

    wanted = _play(plain, play_rounds, trial, keys, f"without {' or '.join(steps)}")
    # The first entry relies on all the promises and each later one on fewer, so a correct algorithm
    # needs one comparison. The last entry that differs names the false promise.
    faults = {}
    for promise, (promiser, way) in steps.items():
        if not (fault := _difference(wanted, _play(promiser, way, trial, keys, f"with {promise}"))):
            break
        faults[promise] = fault
    if faults:
        promise, fault = faults.popitem()
        raise ValueError(f"{promise} changes {fault}; {_FIXES[promise]}")


def check_environment(trial: Trial) -> None:
    """Compare `draw_many` and `pool_means` with `draw`, where the engine would use them."""

    @jax.jit
    def both_ways(key: PRNGKeyArray) -> dict[str, tuple[Any, Any]]:
        world, rounds = trial.world(key), min(trial.rounds, _DRAWS)
        slots = jax.tree.map(lambda rows: rows[:rounds], trial.schedule(world, rounds).slots)
        each, many = (draw_offers(world, jnp.int32(1), slots, way)[1] for way in (False, True))
        found: dict[str, tuple[Any, Any]] = {"draw_many": (many, each)}
        if world.pool_regrets is not None and (pool := world.problem.pool) and each.info:
            means, sets = world.env.pool_means(world.instance), each.info["set"]
            means = jnp.broadcast_to(means, (world.problem.agents, *pool.available.shape))  # type: ignore[arg-type]
            looked_up = means[slots.agent, sets], pool.features[sets]
            found["pool_means"] = looked_up, (each.means, each.features)
        return found

    for promise, pair in both_ways(random.seed_key(0)).items():
        fast, plain = map(jax.tree.leaves, pair)
        is_close = functools.partial(np.allclose, rtol=1e-5, atol=1e-6, equal_nan=True)
        if len(fast) != len(plain) or not all(map(is_close, fast, plain)):
            raise ValueError(
                f"{promise} of the env {type(trial.env).__name__} disagrees with its draw; mend "
                "it, or remove it, since it is only for speed"
            )


def _play(algorithm: Algorithm, way: Any, trial: Trial, keys: PRNGKeyArray, case: str) -> Runs:
    @jax.jit
    def play(algorithm: Algorithm, key: PRNGKeyArray) -> dict[str, Array]:
        algorithm, world = prepared(algorithm), trial.world(key)
        slots, rounds = trial.schedule(world, trial.rounds).slots, trial.rounds
        record = jnp.arange(1, rounds + 1, dtype=jnp.int32)
        segment = Segment(jnp.int32(0), jnp.int32(rounds), record, record[-1:])
        played = way(algorithm, world, segment, slots, first_state(algorithm, world))[1]
        arms = jnp.where(slots.active, played.scores.arms.reshape(slots.active.shape), -1)
        return {"the arms": arms[:rounds], "the traffic": played.sent[:rounds]}

    try:
        runs = [play(algorithm, key) for key in keys]
    except Exception as error:
        raise ValueError(f"a run {case} raises {first_line(error)}{place_of(error)}") from error
    return jax.tree.map(lambda *rows: np.stack(rows).reshape(len(keys), trial.rounds, -1), *runs)


def _difference(wanted: Runs, found: Runs) -> str | None:
    differ = {name: (wanted[name] != found[name]).any(axis=(0, 2)) for name in wanted}
    firsts = [(rounds.argmax() + 1, name) for name, rounds in differ.items() if rounds.any()]
    return "{1} in round {0}".format(*min(firsts)) if firsts else None


def _sends_shortcuts(algorithm: Algorithm, problem: Problem) -> bool:
    """Tell whether the algorithm sends a `Shortcut` that a link would drop."""
    if not isinstance(algorithm, Federated):
        return False

    def sample(algorithm: Algorithm, problem: Problem) -> list[Any]:
        key, ways = random.seed_key(0), [way for way in _WAYS if not algorithm.refuses_link(way)]
        return [x.message for x in kinds_sent(in_working_precision(algorithm), problem, ways, key)]

    parts = jax.tree.leaves(jax.eval_shape(sample, algorithm, problem), _is_shortcut)
    return any(map(_is_shortcut, parts))


def _with_members(part: Any, **members: Any) -> Any:
    """Copy `part` into a subclass with these members. Redeclare `pairwise`, lest it lapse."""
    kind = type(part)
    kept = {name: getattr(kind, name) for name in ("pairwise",) if hasattr(kind, name)}
    changed: Any = object.__new__(component(type(kind.__name__, (kind,), kept | members)))
    vars(changed).update(vars(part))
    return changed


def _unscreened(part: Any) -> Any:
    return _with_members(part, monotone=False) if _is_rule(part) else part


def _is_rule(part: Any) -> bool:
    return isinstance(part, UploadRule)


def _is_shortcut(part: Any) -> bool:
    return isinstance(part, Shortcut)

"""A problem one pull at a time, as pure functions for the user's own `scan`."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from fedjax_bandits._jax import control, random
from fedjax_bandits._jax.retracing import afresh
from fedjax_bandits._jax.stacks import take
from fedjax_bandits.components import component, is_built_in, normalise, static
from fedjax_bandits.engine.precision import computed_in, dtype_name, unshared, with_fixed_dtypes
from fedjax_bandits.engine.rollout import as_key
from fedjax_bandits.engine.segments import is_stray
from fedjax_bandits.engine.setting import check_setting
from fedjax_bandits.engine.turns import score
from fedjax_bandits.engine.world import (
    Seeded,
    Slots,
    draw_offers,
    draw_seeded,
    in_working_precision,
    make_world,
)
from fedjax_bandits.interfaces import Arrivals, Environment, Offer
from fedjax_bandits.interfaces.presets import env_for_run


class Outcome(NamedTuple):
    """What one step gave. `Game` explains the fields."""

    reward: Float[Array, ""]
    regret: Float[Array, ""]
    active: Bool[Array, ""]
    done: Bool[Array, ""]


class _Queue(NamedTuple):
    """The agents of the current round."""

    round: Int[Array, ""]
    agents: Int[Array, " width"]  # those that act come first
    length: Int[Array, ""]
    place: Int[Array, ""]  # of the agent whose turn it is
    had_stray: Bool[Array, ""]  # whether the arrivals have ever given an id that is not allowed

    @property
    def is_empty(self) -> Array:
        return self.place >= self.length


class _Position(NamedTuple):
    """The pull that is on offer, and what each arm would give."""

    queue: _Queue
    pull: Int[Array, ""]
    rewards: Float[Array, " arms"]
    regrets: Float[Array, " arms"]
    active: Bool[Array, " arms"]


class State(NamedTuple):
    """A game's place in its run. Its fields are private."""

    seeded: Seeded
    # Without x64, the caller narrows the instance. These keep both words of each 64-bit number.
    words: list[tuple[Array, Array] | None]
    position: _Position


@component
class Game:
    """A problem that you step yourself, one pull at a time, on the draws of `simulate`.

    `reset` and `step` are pure, so they work under `jit`, `vmap` and `scan`. The agents of a round
    take their turns in order, and empty slots are skipped. As in `rollout`, the draws are computed
    in float64 by default, and returned in float32 unless the caller has enabled x64.

    Args:
        env: The arms and rewards.
        arrivals: Who acts when.
        rounds: The horizon.
        dtype: As in `simulate`.

    >>> import fedjax_bandits as fb, jax
    >>> game = fb.Game(fb.envs.UniformBox(dim=2, arms=3), fb.arrivals.Uniform(2), rounds=100)
    >>> def pull(carry, _):
    ...     state, offer = carry
    ...     state, offer, outcome = game.step(state, offer.features.sum(axis=1).argmax())
    ...     return (state, offer), outcome
    >>> _, outcomes = jax.lax.scan(pull, game.reset(jax.random.key(0)), length=game.pulls)
    >>> float(outcomes.regret.sum()), bool(outcomes.done[-1])  # theta's entries are all equal
    (0.0, True)
    """

    env: Environment
    arrivals: Arrivals
    rounds: int = static(kw_only=True)
    dtype: Any = static(default=None, kw_only=True)
    # A new object for each game with a user's class, which `jit` then traces as it is now.
    _edition: Any = dataclasses.field(
        default=None, init=False, repr=False, metadata={"static": True}
    )

    def __post_init__(self) -> None:
        env = env_for_run(self.env, self.arrivals, self.rounds)
        normalise(self, env=env, dtype=dtype_name(self.dtype))
        env, arrivals = unshared(with_fixed_dtypes((self.env, self.arrivals)))
        with jax.enable_x64(self.dtype == "float64"):
            check_setting({}, env, arrivals, self.rounds)
        normalise(self, _edition=None if is_built_in(self.env, self.arrivals) else object())

    @property
    def pulls(self) -> int:
        """The most pulls in a run, which is the length for a `scan`."""
        return self.arrivals.most_pulls(self.rounds) or self.rounds * self.arrivals.width

    def reset(self, key: PRNGKeyArray) -> tuple[State, Offer]:
        """Begin a run, and return its state and the first `Offer`.

        `jax.random.key(s)` gives the draws that `simulate` gives for seed s.
        """
        return self._call(_reset, as_key(key))

    def step(self, state: State, arm: ArrayLike) -> tuple[State, Offer, Outcome]:
        """Play an arm of the last offer.

        Returns:
            The new state, the next offer, and the outcome. That holds the pull's `reward` and its
            `regret`, which are NaN if the arm was not available. `done` says that no pull is left.
            `active` is false for a step past the end, whose reward and regret are 0, and for a row
            that a log rejects, whose reward is 0. On a log, a pull's regret is always NaN.
        """
        if not isinstance(state, State):
            raise ValueError(f"state must be what reset or step returned first, got {state!r:.60}")
        if jnp.shape(arm) or not jnp.issubdtype(jnp.result_type(arm), jnp.integer):
            raise ValueError(f"arm must be one integer, got {arm!r:.60}; for many, use jax.vmap")
        position, offer, outcome = self._call(_step, state, jnp.asarray(arm))
        return state._replace(position=position), offer, outcome

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        inputs = with_fixed_dtypes((self, *arguments))
        return computed_in(self.dtype, lambda: _compiled(function, *unshared(inputs)))


@jax.jit(static_argnums=0)
def _compiled(function: Callable[..., Any], game: Game, *arguments: Any) -> Any:
    return (afresh(function) if game._edition else function)(game, *arguments)


def _reset(game: Game, key: PRNGKeyArray) -> tuple[State, Offer]:
    seeded, none = draw_seeded(game.env, game.arrivals, key), jnp.int32(0)
    nobody = _Queue(none, jnp.zeros(game.arrivals.width, jnp.int32), none, none, jnp.bool_(False))
    position, offer = _next_pull(game, seeded, nobody, none)
    words = [_words_of(leaf) for leaf in jax.tree.leaves(seeded.instance)]
    return control.varying((State(seeded, words, position), offer))


def _step(game: Game, state: State, arm: Array) -> tuple[_Position, Offer, Outcome]:
    queue, pull, *by_arm = state.position
    plays, is_arm = ~queue.is_empty, (arm >= 0) & (arm < len(by_arm[0]))
    reward, regret, active = take(by_arm, jnp.where(is_arm, arm, 0))
    is_sound = is_arm & ~queue.had_stray
    reward, regret = jnp.where(plays, jnp.where(is_sound, jnp.stack([reward, regret]), jnp.nan), 0)

    leaves, structure = jax.tree.flatten(state.seeded.instance)
    exact = [
        _widened(*pair) if pair[1] else pair[0] for pair in zip(leaves, state.words, strict=True)
    ]
    seeded = state.seeded._replace(instance=jax.tree.unflatten(structure, exact))
    position, offer = _next_pull(
        game, seeded, queue._replace(place=queue.place + plays), pull + plays
    )
    return (
        position,
        offer,
        Outcome(reward, regret, plays & is_sound & active, position.queue.is_empty),
    )


def _next_pull(game: Game, seeded: Seeded, queue: _Queue, pull: Array) -> tuple[_Position, Offer]:
    # A table of a whole pool's regrets would be worked out again in every step.
    world = make_world(game.env, game.arrivals, seeded, game.rounds)._replace(pool_regrets=None)
    arrivals = in_working_precision(game.arrivals)

    def next_round(queue: _Queue) -> _Queue:
        ids = jnp.asarray(arrivals.draw(world.keys.arrivals, queue.round))
        acting = ids[jnp.flatnonzero(ids >= 0, size=len(ids))]
        agents = jnp.clip(acting, 0, arrivals.agents - 1).astype(jnp.int32)
        had_stray = queue.had_stray | is_stray(ids[None], arrivals, distinct=False)[0]
        length = jnp.sum(ids >= 0, dtype=jnp.int32)
        return _Queue(queue.round + 1, agents, length, jnp.int32(0), had_stray)

    queue = control.while_loop(
        lambda now: now.is_empty & (now.round < game.rounds), next_round, queue
    )
    agent = take(queue.agents, jnp.where(queue.is_empty, 0, queue.place))
    slot = Slots(agent, ~queue.is_empty, pull, random.bits(world.keys.choices, pull))
    offer, draws = draw_offers(world, queue.round, slot)
    arms = jnp.arange(world.problem.arms, dtype=jnp.int32)
    _, regrets, rewards = jax.vmap(lambda arm: score(world, agent, arm, draws))(arms)
    rewards, active = jnp.where(offer.available, rewards, jnp.nan), offer.available
    if world.problem.replay:  # there, `score` gives 1 for a row that is accepted
        regrets, active = jnp.full_like(regrets, jnp.nan), regrets == 1
    return _Position(queue, pull, rewards, regrets, active), offer


def _words_of(leaf: Array) -> tuple[Array, Array] | None:
    if leaf.dtype not in (np.float64, np.int64, np.uint64):
        return None
    bits = lax.bitcast_convert_type(leaf, jnp.uint64)
    return (bits >> 32).astype(jnp.uint32), bits.astype(jnp.uint32)


@jax.custom_jvp
def _widened(narrow: Array, words: tuple[Array, Array]) -> Array:
    """Undo `_words_of`. The narrowed copy only gives the kind of number, and its derivative."""
    high, low = (word.astype(jnp.uint64) for word in words)
    return lax.bitcast_convert_type(high << 32 | low, np.dtype(f"{narrow.dtype.kind}8"))


_widened.defjvps(
    lambda tangent, wide, *_: tangent.astype(jax.typeof(wide).to_tangent_aval().dtype), None
)

"""All agents' rows in one stack, and one agent's steps mapped over it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from fedjax_bandits._jax import control
from fedjax_bandits._jax.stacks import put, put_inside, take
from fedjax_bandits.protocols.algorithm import Offer, Pull
from fedjax_bandits.protocols.problem import Problem

Step = Callable[[Any, Problem, Any, Any], Any]  # a method: `choose` or `observe`


class _State(NamedTuple):
    agents: Any  # stacked, but for the fields that all have in common
    server: Any


class State(_State):
    """The state of a `Federated` algorithm. `state.x` is short for `state.agents.x`."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name not in getattr(self.agents, "_fields", ()):
            raise AttributeError(f"the state has agents and server, but no {name!r}")
        return getattr(self.agents, name)


def axes_of(algorithm: Any, problem: Problem, agents: Any) -> Any:
    """Return the axes for `vmap` over the agents: None for each field that is kept only once."""
    if not (algorithm.simultaneous and problem.reliable and (common := algorithm.common())):
        return 0
    return _axes_below("", agents, common)


def _axes_below(path: str, part: Any, common: tuple[str, ...]) -> Any:
    if path.removesuffix(".") in common:
        return None
    if not any(name.startswith(path) for name in common):
        return 0
    fields = part._asdict().items()
    return type(part)(*(_axes_below(f"{path}{name}.", own, common) for name, own in fields))


def on_own(function: Callable[..., Any], axes: Any, *agents: Any) -> Any:
    """Apply `function` to the agents' own fields. Common ones are taken from the last argument."""

    def apply(axis: int | None, *parts: Any) -> Any:
        return parts[-1] if axis is None else function(*parts)

    return jax.tree.map(apply, axes, *agents, is_leaf=lambda axis: axis is None)


def renewed(agents: Any, index: Any, old: Any, new: Any, write: Any = put) -> Any:
    """Write a row back. Leaves that a step has left alone cost nothing."""

    def renew(rows: Array, before: Array, after: Any) -> Array:
        return rows if after is before else write(rows, index, after)

    return jax.tree.map(renew, agents, old, new)


def typed_like(old: Any, new: Any) -> Any:
    """Let a step return a Python number for an array, but no array of another type."""

    def typed(path: Any, before: Array, after: Any) -> Array:
        after = filled_like(before, after)
        was, now = (jax.typeof(leaf) for leaf in (before, after))
        if (was.shape, was.dtype) != (now.shape, now.dtype):
            name = jax.tree_util.keystr(path)
            raise ValueError(f"a step turns state{name} from {was} into {now}; use check_algorithm")
        return after

    return jax.tree.map_with_path(typed, old, new)


def filled_like(before: Array, after: Any) -> Any:
    if not jax.typeof(after).weak_type or jnp.result_type(before, after) != before.dtype:
        return after
    return jnp.asarray(after, before.dtype) if jnp.shape(after) else jnp.full_like(before, after)


def choosing(step: Step) -> Step:
    """Let one agent's `choose` also take the whole state, as the engine passes it."""

    @functools.wraps(step)
    def choose(self: Any, problem: Problem, state: Any, offer: Offer) -> Array:
        own = functools.partial(step, self, problem)
        if not _is_whole(state):
            return own(state, offer)
        if not self.simultaneous:
            return own(take(state.agents, offer.agent), offer)
        axes = axes_of(self, problem, state.agents)
        rows = _acting(problem, axes, state.agents, offer.agent)
        return jax.vmap(own, (axes, _offer_axes(0)))(rows, offer)

    return choose


def observing(step: Step) -> Step:
    """Let one agent's `observe` also take the whole state, as the engine passes it."""

    @functools.wraps(step)
    def observe(self: Any, problem: Problem, state: Any, pull: Pull) -> tuple[Any, Any]:
        own = functools.partial(step, self, problem)
        if not _is_whole(state):
            return own(state, pull)
        if self.simultaneous:
            agents, due = _observe_at_once(self, problem, own, state.agents, pull)
        else:
            agents, due = _observe_in_turn(own, state.agents, pull)
        return state._replace(agents=agents), due

    return observe


def _observe_in_turn(observe: Any, agents: Any, pull: Pull) -> tuple[Any, Any]:
    def unless_empty(before: Array, after: Array) -> Array:
        return before if after is before else jnp.where(pull.active, after, before)

    old = take(agents, pull.agent)
    new, due = observe(old, pull)
    new = typed_like(old, new)
    if not pull.round.ndim:  # in a stretch, empty slots are the algorithm's own business
        new = jax.tree.map(unless_empty, old, new)
    return renewed(agents, pull.agent, old, new), due


def _observe_at_once(
    algorithm: Any, problem: Problem, observe: Any, agents: Any, pull: Pull
) -> tuple[Any, Array]:
    if pull.round.ndim and not problem.everyone:  # each round of the stretch has other agents
        each_round = functools.partial(_observe_at_once, algorithm, problem, observe)
        return control.scan(each_round, agents, pull)

    def observe_one(agent: Any, pull: Pull) -> tuple[Any, Array]:
        new, due = observe(agent, pull)
        return typed_like(agent, new), jnp.logical_and(due, pull.active)

    axes, slots = axes_of(algorithm, problem, agents), pull.round.ndim
    pull_axes = Pull(None, *[slots] * 5, _offer_axes(slots))  # type: ignore[arg-type, call-arg]
    old = _acting(problem, axes, agents, pull.agent)
    new, dues = jax.vmap(observe_one, (axes, pull_axes), (axes, slots))(old, pull)
    if not problem.everyone:
        targets = jnp.where(pull.active, pull.agent, problem.agents)
        write = functools.partial(renewed, write=put_inside)
        new = on_own(lambda rows, *own: write(rows, targets, *own), axes, agents, old, new)
    is_due = functools.partial(algorithm.is_due, problem, round=pull.round)
    idle_dues = jax.vmap(is_due, (axes,), axis_size=problem.agents)(new)
    return new, dues.any(axis=slots) | idle_dues.any(axis=0)


def _acting(problem: Problem, axes: Any, agents: Any, index: Array) -> Any:
    return agents if problem.everyone else on_own(lambda rows: take(rows, index), axes, agents)


def _offer_axes(slots: int) -> Offer:
    """All of a round's agents share its number."""
    return Offer(None, *[slots] * 6)  # type: ignore[arg-type]


def _is_whole(state: Any) -> bool:
    return {"agents", "server"} <= set(getattr(state, "_fields", ()))

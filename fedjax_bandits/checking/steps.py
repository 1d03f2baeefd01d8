"""Tracing the steps of a `Federated` algorithm one by one, so that a fault names its step."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from fedjax_bandits._jax.stacks import stack, take
from fedjax_bandits.checking.demands import (
    describe,
    inside,
    named_leaves,
    require_array,
    require_arrays,
    require_same_types,
    require_tuple,
)
from fedjax_bandits.interfaces import SERVER, Each, Moment, Post, Problem, Pull
from fedjax_bandits.network.agents import filled_like
from fedjax_bandits.network.federated import Federated
from fedjax_bandits.network.inbox import Arrived, Edges, Inbox
from fedjax_bandits.network.peer import Peer
from fedjax_bandits.network.posts import has_step, message_kinds, read_step


def call_steps(algorithm: Federated, problem: Problem, pull: Pull) -> None:
    if isinstance(algorithm, Peer) and algorithm.gossips_directly(problem):
        problem = dataclasses.replace(problem, reliable=False)  # where its steps are taken
    if algorithm.simultaneous:
        pull = jax.tree.map(lambda leaf: take(leaf, 0) if leaf.ndim else leaf, pull)
    now = Moment(pull.round, pull.agent, pull.offer.key)

    def call(step: str, *arguments: Any) -> Any:
        with inside(step):
            return getattr(algorithm, step)(problem, *arguments)

    states = call("start", now.key)
    is_peer = isinstance(algorithm, Peer)
    states = (states, None) if is_peer else require_tuple("start", states, "(agent, server)")
    for root, state in zip(("agent", "server"), states, strict=True):
        require_arrays("start", state, root, "a state")
    agent = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), states[0])

    require_array(
        "choose", call("choose", agent, pull.offer), (), jnp.integer, "one arm, as an integer"
    )
    for step, argument in {"observe": pull, "confirm": now}.items():
        after, due = require_tuple(step, call(step, agent, argument), "(agent, due)")
        _require_kept(step, "agent", agent, after)
        require_array(step, due, (), jnp.bool_, "one boolean after the agent")
    if not algorithm.simultaneous and type(algorithm).is_due is not Federated.is_due:
        raise ValueError(
            "is_due is never asked, since its agents act in turn; let observe say when to send, "
            "or set simultaneous = True"
        )
    require_array("is_due", call("is_due", agent, now.round), (), jnp.bool_, "one boolean")

    if has_step(algorithm, "wakes_at"):
        round = call("wakes_at", states[1])
        require_array("wakes_at", round, (), jnp.number, "one round")

    def take_step(step: str, on_server: bool, state: Any, *arguments: Any) -> list[Post]:
        after, posts = read_step(algorithm, step, on_server, state, call(step, state, *arguments))
        _require_kept(step, "server" if on_server else "agent", state, after)
        for post in posts:
            _require_message(problem, step, post.message, "answer" if on_server else "message")
            _require_receivers(algorithm, problem, step, post.to, arguments[-1].agent)
        return posts

    if not is_peer:
        message_kinds(algorithm, problem, now.key, take_step)
        return
    after, message = require_tuple("send", call("send", agent, now), "(agent, message)")
    _require_kept("send", "agent", agent, after)
    require_arrays("send", message, "message", "a message")
    edges = Edges.of(algorithm.graph, problem.agents)  # type: ignore[attr-defined]
    rows: Any = stack((message, True, jnp.zeros(())), len(edges.senders))
    after = call("receive", agent, Inbox(Arrived(edges, *rows), now.agent), now)
    _require_kept("receive", "agent", agent, after)


def _require_kept(step: str, root: str, before: Any, after: Any) -> None:
    if jax.tree.structure(before) == jax.tree.structure(after):  # type: ignore[operator]
        require_arrays(step, after, root, "a state")
        after = jax.tree.map(filled_like, before, after)
    require_same_types(step, before, after, root)


def _require_message(problem: Problem, step: str, message: Any, root: str) -> None:
    require_arrays(step, message, root, "a message")
    for part in jax.tree.leaves(message, is_leaf=lambda part: isinstance(part, Each)):
        rows = named_leaves(part, "Each") if isinstance(part, Each) else {}
        for name, leaf in rows.items():
            if jnp.shape(leaf)[:1] != (problem.agents,):
                raise ValueError(
                    f"{step} answers with {name} as {describe(leaf)}, but it needs a row for each "
                    f"of the {problem.agents} agents"
                )


def _require_receivers(
    algorithm: Federated, problem: Problem, step: str, to: Any, sender: Any
) -> None:
    if to is SERVER:
        return
    dtype, shape = getattr(to, "dtype", type(to)), getattr(to, "shape", ())
    is_mask = jnp.issubdtype(dtype, jnp.bool_) and shape in ((), (problem.agents,))
    if not (is_mask or (jnp.issubdtype(dtype, jnp.integer) and len(shape) < 2)):
        raise ValueError(
            f"{step} must return who gets the answer last: an index such as now.agent, a mask of "
            f"shape ({problem.agents},), or True for all; but it returns {describe(to)}"
        )
    if algorithm.pairwise and to is not sender:
        raise ValueError(
            f"it is pairwise, so {step} must answer now.agent itself; to answer others, or only "
            "sometimes, remove pairwise"
        )

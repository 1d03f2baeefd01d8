"""Keeping the paths into `rollout(...).state` that users' programs were written against.

Where an array has since moved, the state gains a second path to it. It still works as a state.
"""

import collections
import functools
from typing import Any

import jax

from fedjax_bandits._jax.stacks import stack, take
from fedjax_bandits.algorithms import async_linucb, async_linucb_am, delb, fedpe
from fedjax_bandits.parts import batch_elimination
from fedjax_bandits.protocols.agents import State


def with_released_paths(state: Any) -> Any:
    return jax.tree.map(_widened, state, is_leaf=lambda part: isinstance(part, State))


def _widened(state: Any) -> Any:
    if not isinstance(state, State):
        return state
    agents = state.agents
    if isinstance(agents, async_linucb.Agent):
        owed, lag = state.server.accounts
        return state._replace(agents=_with(agents, lag=lag, missing=owed.pulls))
    if isinstance(agents, async_linucb_am.Agent):
        return _with(state, federation=_widened(state._replace(agents=agents.member)))
    if isinstance(agents, delb.Agent | fedpe.Agent):
        return _with(state, **agents._asdict(), risk=state.server.risk)
    if isinstance(agents, batch_elimination.Agent):
        agree = agents.finished.ndim == 0
        clock = {name: getattr(agents, name) for name in ("finished", "batch", "key")}
        return _with(
            state,
            learners=stack(agents.learner, 1) if agree else agents.learner,
            gathered=agents.gathered,
            risk=agents.risk.max(),
            **clock if agree else take(clock, 0),
        )
    return state


def _with(named: Any, **more: Any) -> Any:
    return _tuple_type(type(named).__name__, (*named._fields, *more))(*named, **more)


_tuple_type = functools.cache(collections.namedtuple)

"""What `track=` asks for, checked against a job before anything is compiled."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fedjax_bandits import validation
from fedjax_bandits._jax.retracing import afresh
from fedjax_bandits.components import group_alike
from fedjax_bandits.engine import metrics
from fedjax_bandits.engine.setting import check_traceable
from fedjax_bandits.interfaces import Algorithm, Metric, Problem, Traffic, reads_state
from fedjax_bandits.interfaces.wrapper import innermost
from fedjax_bandits.network.federated import Federated
from fedjax_bandits.network.networked import never_exchanges
from fedjax_bandits.simulation import programs, samples
from fedjax_bandits.storage.names import NOT_STOPPED, RESERVED
from fedjax_bandits.storage.progress import Variable

ARMS, MESSAGES, ROW_GROUPS = "arms", "agent_messages", "row_groups"
_METRICS = (metrics.AgentRegret, metrics.AgentPulls, metrics.AgentMessages, metrics.EstimateError)
_BUILT_IN: dict[str, Metric | None] = {kind().name: kind() for kind in _METRICS} | {ARMS: None}


@dataclasses.dataclass(frozen=True)
class Tracking:
    asked: dict[str, str | Metric]  # by variable
    variables: dict[str, Variable]
    replay: bool  # a log's runs always keep `ROW_GROUPS`

    @functools.cached_property
    def of_pulls(self) -> tuple[Metric, ...]:
        return tuple(metric for metric in self._metrics if not reads_state(metric))

    @functools.cached_property
    def of_state(self) -> tuple[Metric, ...]:
        return tuple(filter(reads_state, self._metrics))

    @property
    def numbers(self) -> int:
        """The count of tracked numbers that one run records in one round."""
        return sum(math.prod(variable.shape) for variable in self.variables.values())

    @property
    def _metrics(self) -> list[Metric]:
        found = (_BUILT_IN[item] if isinstance(item, str) else item for item in self.asked.values())
        return [m for m in found if m is not None] + [metrics.RowGroups()] * self.replay


def tracking(
    track: Any, algorithms: Mapping[str, Algorithm], setting: programs.Setting, problem: Problem
) -> Tracking:
    asked = named(track)
    request, variables = Tracking(asked, {}, problem.replay), {}
    alike = {labels[0]: algorithms[labels[0]] for labels in group_alike(algorithms)}
    if problem.replay and "agent_regret" in asked:
        raise ValueError("track: cannot give agent_regret, since a log has no regret")
    taken = sorted(asked.keys() & {*NOT_STOPPED, "error_rate"})
    if taken and any(algorithm._may_stop() for algorithm in alike.values()):
        raise ValueError(f"track: a run that may stop has its own {taken[0]}; rename the metric")
    if MESSAGES in asked:
        _check_senders(alike, problem)
    if ARMS in asked:
        variables[ARMS] = Variable(np.int64, (problem.width,), by_round=True, axes=("slot",))
    for metric in request.of_pulls:
        sums = _shapes(metric, "", samples.sample_sums, setting, metric)
        variables[metric.name] = _variable(metric, sums.shape[1:], sums.dtype)
    for metric in request.of_state:
        sample = functools.partial(samples.sample_reading, rounds=problem.rounds)
        shapes = {
            label: _shapes(metric, f" for {label}", sample, setting, metric, algorithm).shape
            for label, algorithm in alike.items()
        }
        if len(set(shapes.values())) > 1:
            raise ValueError(f"track: {metric.name} must have one shape for all, but has {shapes}")
        variables[metric.name] = _variable(metric, shapes.popitem()[1], np.float64)
    _check_axes({name: variables[name] for name in asked}, problem)
    names = [*asked, *[ROW_GROUPS] * problem.replay]
    return Tracking(asked, {name: variables[name] for name in names}, problem.replay)


def named(track: Any) -> dict[str, str | Metric]:
    """Return each item of `track` by the name of its variable."""
    is_list = isinstance(track, Iterable) and not isinstance(track, str)
    asked: dict[str, str | Metric] = {}
    for item in track if is_list else [] if track is None else [track]:
        if isinstance(item, str):
            validation.one_of("each name in track", item, _BUILT_IN)
        else:
            _check_metric(item)
        name = item if isinstance(item, str) else item.name
        if asked.setdefault(name, item) != item:
            raise ValueError(f"track holds two metrics named {name}; give one another name")
    return asked


def _check_metric(metric: Any) -> None:
    validation.instance("each item of track", metric, Metric, "a Metric, or the name 'arms'")
    check_traceable(metric)
    kind, name = type(metric), metric.name
    validation.one_of(f"track: {kind.__name__}.better", metric.better, ("lower", "higher"))
    if reads_state(metric) == (kind.of_pull is not Metric.of_pull):
        raise ValueError(f"track: {kind.__name__} must have either of_pull or of_state")
    if not str(name).isidentifier() or name in (*RESERVED, *_BUILT_IN, ROW_GROUPS):
        raise ValueError(f"track: {kind.__name__} cannot be named {name!r}; give it another name")


def _check_senders(algorithms: Mapping[str, Algorithm], problem: Problem) -> None:
    for label, algorithm in algorithms.items():
        inner = innermost(algorithm)
        counts = type(inner).messages_so_far is not Algorithm.messages_so_far
        if counts or type(inner).communicate is Federated.communicate or never_exchanges(algorithm):
            continue
        senders = functools.partial(inner.messages_by_agent, problem, jnp.int32(0))
        if jax.eval_shape(lambda: senders(Traffic.of())) is None:  # noqa: B023
            raise ValueError(
                f"track: cannot give {MESSAGES} for {label}, since its communicate does not say "
                "which agents send; write messages_by_agent, or make it Federated"
            )


def _shapes(metric: Metric, place: str, sample: Any, *arguments: Any) -> Any:
    try:
        with jax.disable_jit(False):
            return jax.eval_shape(afresh(sample), *arguments)[metric.name]
    except (ValueError, AttributeError, KeyError, TypeError, IndexError) as error:
        raise ValueError(f"track: cannot give {metric.name}{place}: {error}") from error


def _variable(metric: Metric, shape: tuple[int, ...], dtype: Any) -> Variable:
    axes = (metric.axes,) if isinstance(metric.axes, str) else tuple(metric.axes)
    if len(axes) != len(shape) or isinstance(metric.axes, str):
        raise ValueError(
            f"track: {metric.name} has shape {shape}, so its axes must be a tuple of {len(shape)} "
            f"names, not {metric.axes!r}"
        )
    kind = np.float64 if np.issubdtype(dtype, np.floating) else np.int64
    return Variable(kind, shape, by_round=True, is_sum=not reads_state(metric), axes=axes)


def _check_axes(variables: dict[str, Variable], problem: Problem) -> None:
    sizes = {"agent": problem.agents}
    for name, variable in variables.items():
        for axis, size in zip(variable.axes, variable.shape, strict=True):
            if axis in (*RESERVED, *variables) or variable.axes.count(axis) > 1:
                raise ValueError(f"track: {name} cannot call an axis {axis!r}, which is taken")
            if sizes.setdefault(axis, size) != size:
                raise ValueError(
                    f"track: the axis {axis} has {sizes[axis]} entries, but {size} in {name}"
                )

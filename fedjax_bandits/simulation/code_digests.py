"""A job's description, with digests of what the user's classes and functions trace to.

Each digest comes from a short run that is traced for one CPU core and never compiled. So it does
not depend on the seeds, the rounds to keep, the devices, or the values of any settings.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax

from fedjax_bandits._jax import control
from fedjax_bandits._jax.retracing import digest_of
from fedjax_bandits.components import group_alike, is_built_in
from fedjax_bandits.engine.segments import segment_capacity
from fedjax_bandits.engine.stretches import stretch_turns
from fedjax_bandits.engine.world import in_working_precision
from fedjax_bandits.interfaces import Algorithm
from fedjax_bandits.network.room import with_places
from fedjax_bandits.simulation import samples
from fedjax_bandits.simulation.job import Job
from fedjax_bandits.simulation.tracking import MESSAGES
from fedjax_bandits.storage.descriptions import (
    CODE,
    describe,
    undescribed_digest,
    without_data,
)
from fedjax_bandits.version import installed_versions

_LIBRARIES = ("fedjax-bandits", "jax", "jaxlib", "numpy", "optax")

Digests = dict[str, str | None]  # None where the code cannot be traced whole


def settings_of(job: Job) -> dict[str, Any]:
    """Describe everything that decides a job's result, in values that JSON can hold."""
    with job.precision():
        settings = describe(job.parts(), job.rounds)
    return _with_digests(settings | {"env": without_data(settings["env"])}, job)


def _with_digests(settings: dict[str, Any], job: Job) -> dict[str, Any]:
    if is_built_in(job.parts()):
        return settings

    def described(part: dict[str, Any], digests: Digests, value: Any) -> dict[str, Any]:
        if not is_built_in(value):
            digests = digests | {"values": undescribed_digest(value)}
        return part | {CODE: {"libraries": libraries, "digests": digests}} if digests else part

    settings, algorithms = dict(settings), dict(settings["algorithms"])
    with _plain_tracing(job) as libraries:
        for labels in group_alike(job.algorithms):
            digests = _of_algorithm(job, job.algorithms[labels[0]])
            for label in labels:
                algorithms[label] = described(algorithms[label], digests, job.algorithms[label])
        for name, sample in (("env", samples.sample_draws), ("arrivals", samples.sample_arrivals)):
            if not is_built_in(part := getattr(job, name)):
                digests = {"draws": _digest(sample, job.setting)}
                settings[name] = described(settings[name], digests, part)
    return settings | {"algorithms": algorithms}


def _of_algorithm(job: Job, algorithm: Algorithm) -> Digests:
    """Digest its steps. Each tracked variable has its own digest, since a result may drop it."""
    setting, digests = job.setting, {}
    algorithm = with_places(algorithm, ())  # its buffers follow the job's longest delay
    if not is_built_in(algorithm):
        play = functools.partial(samples.sample_segment, rounds=job.rounds)
        untracked = setting._replace(counting=dataclasses.replace(setting.counting, by_agent=False))
        digests["steps"] = _digest(play, untracked, algorithm)
        if MESSAGES in job.track.asked:
            digests[MESSAGES] = _digest(play, setting, algorithm)
        capacity = segment_capacity(job.problem, alone_on_cpu=True)
        digests["stretches"] = None if control.is_eager() else "none"
        if stretch_turns(algorithm, job.problem, capacity):
            stretch = functools.partial(play, stretches=True, capacity=capacity)
            digests["stretches"] = _digest(stretch, untracked, algorithm)
    for metric in job.track.of_pulls:
        if not is_built_in(job.track.asked.get(metric.name)):
            digests[f"track {metric.name}"] = _digest(samples.sample_sums, setting, metric)
    for metric in job.track.of_state:
        if not is_built_in(job.track.asked[metric.name], algorithm, job.env):
            read = functools.partial(samples.sample_reading, rounds=job.rounds)
            digests[f"track {metric.name}"] = _digest(read, setting, metric, algorithm)
    for name, asked in job.track.asked.items():
        if not is_built_in(asked):
            digests[f"values of {name}"] = undescribed_digest(asked)
    return digests


def _digest(function: Any, *arguments: Any) -> str | None:
    """Digest a function. Only its arguments' shapes count, not their values or array types."""
    if control.is_eager():  # the user is debugging, and the code may need concrete values
        return None
    shapes = jax.eval_shape(lambda tree: in_working_precision(tree), arguments)
    return digest_of(function, *shapes)


@contextlib.contextmanager
def _plain_tracing(job: Job) -> Iterator[str]:
    """Suspend the caller's JAX contexts, and yield the versions and platform being traced for."""
    allowed = jax.config.jax_platforms  # type: ignore[attr-defined]
    platform = "cpu" if not allowed or "cpu" in allowed else jax.default_backend()
    device = None if platform == jax.default_backend() else platform  # None shares more traces
    versions = [f"{name} {installed_versions()[name]}" for name in _LIBRARIES]
    with job.precision(), jax.default_device(device), jax.set_mesh(None):
        yield ", ".join([*versions, platform])

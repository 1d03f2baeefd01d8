"""A checked request to `simulate`, and its description as plain data."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fedjax_bandits import validation
from fedjax_bandits.interfaces import Algorithm, Arrivals, Environment
from fedjax_bandits.simulation.rollout import check_setting, recorded_rounds
from fedjax_bandits.simulation.sweeps import group_alike

_LISTED_VALUES = 256  # larger arrays are described by their shape and a digest
_SCHEDULE_SAMPLES = 2**16


@dataclasses.dataclass(frozen=True)
class Job:
    algorithms: dict[str, Algorithm]
    env: Environment
    arrivals: Arrivals
    rounds: int
    seeds: list[int]
    record: np.ndarray
    dtype: str

    @functools.cached_property
    def groups(self) -> list[list[str]]:
        return group_alike(self.algorithms)

    def precision(self) -> Any:
        """Return a context for this job's dtype. Each thread must enter its own."""
        return jax.enable_x64(self.dtype == "float64")

    def settings(self) -> dict[str, Any]:
        """Describe everything that decides the result, in values that JSON can hold."""
        parts = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return _describe(parts, self.rounds)


def make_job(
    algorithms: Any, env: Any, arrivals: Any, rounds: int, seeds: Any, record: Any, dtype: Any
) -> Job:
    if not isinstance(algorithms, Mapping):
        validation.instance("algorithms", algorithms, Algorithm, "FedLinUCB(), or a dict of them")
        algorithms = {type(algorithms).__name__: algorithms}
    if not algorithms or not all(isinstance(label, str) for label in algorithms):
        raise ValueError(f"algorithms needs one or more text labels, got {list(algorithms)}")
    validation.count("rounds", rounds)
    kept = recorded_rounds(record, rounds)
    job = Job(dict(algorithms), env, arrivals, int(rounds), _seeds(seeds), kept, dtype_name(dtype))
    with job.precision():
        check_setting(
            {f"algorithms[{k!r}]": v for k, v in algorithms.items()}, env, arrivals, rounds
        )
    return job


def _seeds(seeds: Any) -> list[int]:
    if not isinstance(seeds, Iterable):
        validation.count("seeds", seeds)
        return list(range(seeds))
    listed = list(seeds)
    for seed in listed:
        validation.count("each of seeds", seed, minimum=0)
    if not listed or len(set(listed)) < len(listed) or max(listed) >= 2**32:
        raise ValueError("seeds must list one or more different integers below 2**32")
    return [int(seed) for seed in listed]


def dtype_name(dtype: Any) -> str:
    if dtype is None:
        return "float32" if jax.default_backend() == "tpu" else "float64"
    name = getattr(dtype, "__name__", str(dtype))
    validation.one_of("dtype", name, ("float64", "float32"))
    return name


def _describe(value: Any, rounds: int, name: str = "") -> Any:
    if dataclasses.is_dataclass(value):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        return {"type": type(value).__name__, **_describe(fields, rounds)}
    if isinstance(value, Mapping):
        return {str(key): _describe(item, rounds, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_describe(item, rounds) for item in value]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(value)
        if array.size <= _LISTED_VALUES:
            return array.tolist()
        return {"shape": list(array.shape), "sha256": hashlib.sha256(array.tobytes()).hexdigest()}
    if callable(value):
        function = {"function": getattr(value, "__qualname__", type(value).__name__)}
        return function | _describe_schedule(value, rounds) if name == "beta" else function
    return value if isinstance(value, str | int | float | None) else repr(value)


def _describe_schedule(schedule: Any, rounds: int) -> dict[str, Any]:
    """A function has no fields to list, so its values stand for it."""
    counts = np.linspace(0, rounds - 1, min(rounds, _SCHEDULE_SAMPLES)).astype(np.int32)
    values = np.asarray(jax.vmap(lambda count: jnp.float32(schedule(count)))(counts))
    validation.non_negative("every value of the schedule beta", values.min())
    digest = hashlib.sha256(values.tobytes()).hexdigest()
    return {"first": float(values[0]), "last": float(values[-1]), "sha256": digest}

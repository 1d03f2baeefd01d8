"""A job: some algorithms and seeds on one problem, with all arguments checked."""

import dataclasses
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import jax
import numpy as np

from fedjax_bandits import validation
from fedjax_bandits.engine.precision import accepts_rounding_risk, dtype_name, unshared
from fedjax_bandits.engine.setting import check_setting, recorded_rounds
from fedjax_bandits.engine.world import Counting
from fedjax_bandits.interfaces import Algorithm, Arrivals, Environment, Problem
from fedjax_bandits.interfaces.presets import env_for_run
from fedjax_bandits.simulation import memory
from fedjax_bandits.simulation.programs import Setting
from fedjax_bandits.simulation.tracking import MESSAGES, Tracking, named, tracking
from fedjax_bandits.storage.progress import Progress

_SETTINGS = ("algorithms", "env", "arrivals", "rounds", "seeds", "record", "dtype")


@dataclasses.dataclass(frozen=True)
class Job:
    algorithms: dict[str, Algorithm]
    env: Environment
    arrivals: Arrivals
    rounds: int
    seeds: list[int]
    record: np.ndarray
    dtype: str
    problem: Problem  # with shapes in place of its arrays
    setting: Setting
    track: Tracking
    asked_dtype: Any
    place: dict[str, str] = dataclasses.field(default_factory=dict)  # its labels in a study

    @property
    def runs(self) -> int:
        return len(self.algorithms) * len(self.seeds)

    @property
    def where(self) -> str:
        """What follows an algorithm's label in a message."""
        return f" with {' and '.join(self.place.values())}" if self.place else ""

    def by_entry(self, rows: np.ndarray) -> np.ndarray:
        """Split an axis of runs into algorithms and seeds."""
        return rows.reshape(len(self.algorithms), len(self.seeds), *rows.shape[1:])

    def no_progress(self, kept: np.ndarray | None = None, keeps_states: bool = False) -> Progress:
        """Return the progress of this job before any run. By default, it keeps `record`."""
        kept = self.record if kept is None else kept
        return Progress(self.runs, kept, self.track.variables, keeps_states)

    def precision(self) -> Any:
        """Return a context for this job's dtype. Each thread must enter its own."""
        return jax.enable_x64(self.dtype == "float64")

    @property
    def accepts_rounding_risk(self) -> bool:
        return accepts_rounding_risk(self.asked_dtype)

    def with_rounds(self, rounds: int) -> "Job":
        """Return the job with another horizon. Its `record` is left as it is."""
        problem = dataclasses.replace(self.problem, rounds=rounds)
        setting = self.setting._replace(rounds=np.int32(rounds))  # type: ignore[arg-type]
        return dataclasses.replace(self, rounds=rounds, problem=problem, setting=setting)

    def parts(self) -> dict[str, Any]:
        """Return everything that decides the result. Options that are off are left out."""
        optional = {"track": self.track.asked, "triangular": self.setting.counting.triangular}
        given = {name: value for name, value in optional.items() if value}
        return {name: getattr(self, name) for name in _SETTINGS} | given


def make_job(
    algorithms: Any,
    env: Any,
    arrivals: Any,
    rounds: int,
    seeds: Any,
    record: Any,
    dtype: Any,
    track: Any = (),
    triangular: bool = False,
) -> Job:
    if not isinstance(algorithms, Mapping):
        validation.instance("algorithms", algorithms, Algorithm, "FedLinUCB(), or a dict of them")
        algorithms = {type(algorithms).__name__: algorithms}
    if not algorithms or not all(isinstance(label, str) for label in algorithms):
        raise ValueError(f"algorithms needs one or more text labels, got {list(algorithms)}")
    validation.count("rounds", rounds)
    validation.flag("triangular", triangular)
    track = named(track)
    rounds, asked_dtype, dtype = int(rounds), dtype, dtype_name(dtype)
    (seeds, seed_count), (record, records) = _counted("seeds", seeds), _counted("record", record)
    memory.check_result(len(algorithms), seed_count, min(records, rounds))
    kept, env = recorded_rounds(record, rounds), env_for_run(env, arrivals, rounds)
    with jax.enable_x64(dtype == "float64"):
        places = {f"algorithms[{label!r}]": entry for label, entry in algorithms.items()}
        completed, problem = check_setting(places, env, arrivals, rounds)
        algorithms = dict(zip(algorithms, completed.values(), strict=True))
        counting = Counting(bool(triangular), by_agent=MESSAGES in track)
        setting = Setting(*unshared((env, arrivals)), np.int32(rounds), counting)  # type: ignore[arg-type]
        tracked = tracking(track.values(), algorithms, setting, problem)
    sizes = (rounds, _seeds(seeds), kept, dtype)
    return Job(dict(algorithms), env, arrivals, *sizes, problem, setting, tracked, asked_dtype)


def _counted(name: str, value: Any) -> tuple[Any, int]:
    """Return a count or a collection, and its size, without listing a long range."""
    if not isinstance(value, Iterable):
        validation.count(name, value)
        return int(value), int(value)
    value = value if isinstance(value, Sized) else list(value)
    return value, len(value)


def _seeds(seeds: Any) -> list[int]:
    if isinstance(seeds, int):
        return list(range(seeds))
    listed = list(seeds)
    for seed in listed:
        validation.count("each of seeds", seed, minimum=0)
    listed = [int(seed) for seed in listed]
    if not listed or len(set(listed)) < len(listed) or max(listed) >= 2**32:
        raise ValueError("seeds must list one or more different integers below 2**32")
    return listed

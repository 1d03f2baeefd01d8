"""Experiment files: one call of `simulate`, written as TOML."""

import dataclasses
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydantic

import fedjax_bandits as fb
from fedjax_bandits import validation
from fedjax_bandits.engine.setting import check_setting
from fedjax_bandits.experiments import parts
from fedjax_bandits.experiments.reproduction import Outputs, Simulate
from fedjax_bandits.protocols.link import WAYS
from fedjax_bandits.simulation.job import Job, make_job

_NETWORK = (*WAYS, "buffer")


class _Contents(pydantic.BaseModel, extra="forbid", strict=True):
    """The top level of a file. Each description ends the sentence "... must be"."""

    rounds: int = pydantic.Field(description="an integer")
    seeds: int | list[int] = pydantic.Field(20, description="an integer or a list of integers")
    record: int | list[int] = pydantic.Field(200, description="an integer or a list of integers")
    dtype: str | None = pydantic.Field(None, description='"float64" or "float32"')
    baseline: str | None = pydantic.Field(None, description="an algorithm's label, in quotes")
    env: dict[str, Any] = pydantic.Field(description="one table, [env]")
    arrivals: dict[str, Any] = pydantic.Field(description="one table, [arrivals]")
    algorithms: dict[str, dict[str, Any]] = pydantic.Field(
        min_length=1, description="one table for each algorithm, such as [algorithms.FedLinUCB]"
    )


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A checked file. `baseline` is the entry that the others are compared with, if any."""

    job: Job
    baseline: str | None

    @property
    def has_sweep(self) -> bool:
        return any(hasattr(label, "family") for label in self.job.algorithms)

    def settings(self) -> dict[str, Any]:
        with self.job.precision():
            return self.job.settings() | {"baseline": self.baseline}

    def file_endings(self) -> list[str]:
        """Return what follows the experiment's name in each file that `run`'s outputs become."""
        trade_off = ["_trade-off.png", "_trade-off.pdf"] * self.has_sweep
        comparison = ["_comparison.csv"] * (self.baseline is not None)
        return [".nc", ".png", ".pdf", *trade_off, *comparison]

    def run(self, simulate: Simulate) -> Outputs:
        job = self.job
        sizes: dict[str, Any] = {"rounds": job.rounds, "seeds": job.seeds, "record": job.record}
        result = simulate("", job.algorithms, job.env, job.arrivals, **sizes)
        figures, tables = {"": fb.plot(result)}, {}
        if self.has_sweep:
            figures["trade-off"] = fb.plot(result, x="messages")
        if self.baseline is not None:
            tables["comparison"] = fb.compare(result, self.baseline)
        return Outputs({"": result}, figures, tables)


def read_experiment(path: Path, **overrides: Any) -> Experiment:
    """Read and check a file. `overrides` that are not `None` replace its top-level keys."""
    raw = path.read_bytes()
    with parts.located(f"{path} is not TOML in UTF-8"):
        document = tomllib.loads(raw.decode("utf-8-sig"))
    with parts.located(str(path)):
        contents = _check_top_level(
            document | {k: v for k, v in overrides.items() if v is not None}
        )
        return _build(contents, parts.Builder(path.parent))


def _check_top_level(document: dict[str, Any]) -> _Contents:
    fields = _Contents.model_fields
    try:
        return _Contents.model_validate(document)
    except pydantic.ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the news.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    key = str(fault["loc"][0])
    if key not in fields:
        raise ValueError(f"{key}: no such key; {parts.nearest(key, fields)}")
    if fault["type"] == "missing":
        where = " above the first table" if key == "rounds" else ""
        raise ValueError(f"{key} is missing; give {fields[key].description}{where}")
    raise ValueError(f"{key} must be {fields[key].description}, got {document[key]!r:.80}")


def _build(contents: _Contents, builder: parts.Builder) -> Experiment:
    rounds = contents.rounds
    validation.count("rounds", rounds)
    builder = dataclasses.replace(builder, sizes={"rounds": rounds})
    env = builder.build("env", contents.env, parts.environments())
    if hasattr(env, "agents"):
        builder = dataclasses.replace(builder, sizes={"agents": env.agents})
    arrivals = builder.build("arrivals", contents.arrivals, parts.arrivals())
    problem = check_setting({}, env, arrivals, rounds)

    algorithms: dict[str, fb.Algorithm] = {}
    for label, table in contents.algorithms.items():
        entries = _entries(label, table, builder, problem)
        if repeated := entries.keys() & algorithms.keys():
            raise ValueError(f"algorithms.{label}: another entry is labelled {repeated.pop()!r}")
        with parts.located(f"algorithms.{label}"):
            for algorithm in entries.values():
                algorithm.check(problem, arrivals)
        algorithms |= entries
    if (baseline := contents.baseline) is not None:
        if baseline not in algorithms:
            advice = parts.nearest(baseline, algorithms)
            raise ValueError(f"baseline: no entry is labelled {baseline!r}; {advice}")
        if len(algorithms) == 1:
            raise ValueError("baseline: there is no other algorithm to compare with it")
    sizes = (rounds, contents.seeds, contents.record, contents.dtype)
    return Experiment(make_job(algorithms, env, arrivals, *sizes), baseline)


def _entries(
    label: str, table: dict[str, Any], builder: parts.Builder, problem: fb.Problem
) -> dict[str, fb.Algorithm]:
    """Build one table of `algorithms`: one entry, or one for each point of its sweep."""
    place = f"algorithms.{label}"
    table = {"type": label} | table
    grid = table.pop("sweep", None)
    if strays := sorted(table.keys() & _Contents.model_fields.keys() - {"rounds"}):
        raise ValueError(f"{place}.{strays[0]}: this key belongs above the first table")
    algorithm = _algorithm(place, table, builder, problem)
    if grid is None:
        return {label: algorithm}
    with parts.located(f"{place}.sweep"):
        if not isinstance(grid, dict):
            raise ValueError(f"give a table such as {{ alpha = [0.5, 1, 2] }}, not {grid!r}")
        return fb.sweep(algorithm, label, **dict(_grid_axes(grid)))


def _algorithm(
    place: str, table: dict[str, Any], builder: parts.Builder, problem: fb.Problem
) -> fb.Algorithm:
    """Build an algorithm, inside `Networked` if its table names a link."""
    constructors = parts.algorithms()
    cls: Any = constructors[parts.type_of(place, table, constructors).partition(".")[0]]
    if cls is fb.Networked and isinstance(table.get("algorithm"), dict):
        inner = _algorithm(f"{place}.algorithm", table["algorithm"], builder, problem)
        return builder.build(place, table | {"algorithm": inner}, constructors, "sweep")
    if cls is not fb.Networked and (network := {k: v for k, v in table.items() if k in _NETWORK}):
        own = {key: value for key, value in table.items() if key not in network}
        network |= {"type": "Networked", "algorithm": _algorithm(place, own, builder, problem)}
        return builder.build(place, network, constructors)
    sizes = {name: getattr(problem, name) for name in ("agents", "arms", "dim", "rounds")}
    if not cls.simultaneous:  # where agents act in turn, the papers count each pull as a round
        sizes["rounds"] *= problem.width
    builder = dataclasses.replace(builder, sizes=sizes)
    return builder.build(place, table, constructors, "sweep", *_NETWORK)


def _grid_axes(grid: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Join what TOML splits: it reads `upload.alpha = [1, 2]` as a table within a table."""
    for key, values in grid.items():
        if isinstance(values, dict):
            yield from _grid_axes(values, f"{prefix}{key}.")
        elif isinstance(values, list) and any(isinstance(v, dict | list) for v in values):
            raise ValueError(
                f"{prefix}{key} may list numbers, text or flags; to compare whole parts, give "
                "each its own table of algorithms"
            )
        else:
            yield prefix + key, values

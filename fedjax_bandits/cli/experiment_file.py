"""Experiment files: one call of `simulate` and the analysis of its result, written as TOML."""

import dataclasses
import inspect
import itertools
import secrets
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pydantic

import fedjax_bandits as fb
from fedjax_bandits import validation
from fedjax_bandits.cli import variations
from fedjax_bandits.cli.analysis import Analysis
from fedjax_bandits.cli.builder import Builder, located, nearest, type_of
from fedjax_bandits.cli.imports import import_modules
from fedjax_bandits.engine.setting import check_setting
from fedjax_bandits.engine.turns import turns_a_round
from fedjax_bandits.interfaces.link import WAYS
from fedjax_bandits.interfaces.presets import env_for_run
from fedjax_bandits.reproductions.reproduction import Outputs, Simulate
from fedjax_bandits.results.runs import headline
from fedjax_bandits.simulation.code_digests import settings_of
from fedjax_bandits.simulation.job import Job
from fedjax_bandits.simulation.study import Study, make_study
from fedjax_bandits.storage.descriptions import lacks_a_digest

_NETWORK = (*WAYS, "buffer")


class _Contents(pydantic.BaseModel, extra="forbid", strict=True):
    """The top level of a file. Each description ends the sentence "... must be"."""

    rounds: int | None = pydantic.Field(None, description="an integer")
    seeds: int | list[int] = pydantic.Field(20, description="an integer or a list of integers")
    record: int | list[int] = pydantic.Field(200, description="an integer or a list of integers")
    dtype: str | None = pydantic.Field(None, description='"float64" or "float32"')
    track: list[str | dict[str, Any]] = pydantic.Field(
        [], description='a list such as ["agent_regret"]'
    )
    triangular: bool = pydantic.Field(False, description="true or false")
    baseline: str | None = pydantic.Field(None, description="an algorithm's label, in quotes")
    env: dict[str, Any] = pydantic.Field(description="one table, [env]")
    arrivals: dict[str, Any] | None = pydantic.Field(None, description="one table, [arrivals]")
    algorithms: dict[str, dict[str, Any]] = pydantic.Field(
        min_length=1, description="one table for each algorithm, such as [algorithms.FedLinUCB]"
    )
    best: dict[str, Any] | None = pydantic.Field(None, description="one table, [best]")
    front: dict[str, Any] | None = pydantic.Field(None, description="one table, [front]")
    figures: dict[str, dict[str, Any]] = pydantic.Field(
        {}, description="one table for each figure, such as [figures.scaling]"
    )
    tables: dict[str, dict[str, Any]] = pydantic.Field(
        {}, description="one table for each table, such as [tables.slopes]"
    )


# The others are words that a user's algorithm may well have for a setting.
_TOP_LEVEL = _Contents.model_fields.keys() - {"best", "front", "figures", "tables"}


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A checked file.

    Attributes:
        parts: The algorithms, environment and arrivals as written. Those of the study's jobs have
            been completed, each for its own problem.
        baseline: The entry that the others are compared with, if any.
    """

    study: Study
    parts: tuple[Any, Any, Any]
    baseline: str | None
    analysis: Analysis

    @property
    def job(self) -> Job:
        return self.study.jobs[0]

    def settings(self) -> dict[str, Any]:
        of_jobs = list(map(settings_of, self.study.jobs))
        settings = self.study.settings(of_jobs) | {"baseline": self.baseline}
        if self.study.swept:
            settings["completed"] = [[own["algorithms"], own["env"]] for own in of_jobs[1:]]
        if self.analysis:
            settings["analysis"] = repr(self.analysis)
        # Code that calls back into Python has no digest, so it never counts as already done.
        return settings | ({"nonce": secrets.token_hex()} if lacks_a_digest(settings) else {})

    def file_endings(self) -> list[str]:
        """Return what follows the experiment's name in each file that `run`'s outputs become."""
        stems = [f"_{key}" if key else "" for key in self._figures]
        tables = ["_comparison.csv"] * (self.baseline is not None)
        tables += ["_problems.csv"] * bool(self.study.swept)
        figures = [stem + suffix for stem in stems for suffix in (".png", ".pdf")]
        return [".nc", *figures, *tables, *self.analysis.file_endings()]

    def run(self, simulate: Simulate) -> Outputs:
        job = self.job
        options: dict[str, Any] = {"rounds": job.rounds, "seeds": job.seeds, "record": job.record}
        options |= {
            "track": job.track.asked.values(),
            "triangular": job.setting.counting.triangular,
        }
        result = simulate("", *self.parts, **options)
        try:
            asked = self.analysis.outputs(result)
        except ValueError as error:
            raise ValueError(
                f"{error}. The runs are kept: edit that table and run the same command again"
            ) from error
        figures = {key: fb.plot(result, **axes) for key, axes in self._figures.items()}
        tables = {"problems": fb.summary(result)} if self.study.swept else {}
        if self.baseline is not None:
            tables["comparison"] = fb.compare(result, self.baseline, metric=headline(result))
        results = {"": result, **asked.results}
        return Outputs(
            results, {**figures, **asked.figures}, {**tables, **asked.tables}, asked.latex
        )

    @property
    def _figures(self) -> dict[str, dict[str, Any]]:
        """The arguments of `plot` for each figure, by its key."""
        figures: dict[str, dict[str, Any]] = {"": {}}
        if any(hasattr(label, "family") for label in self.job.algorithms):
            figures["trade-off"] = {"x": "messages"}
        for axis, labels in self.study.swept.items():
            name = next(iter(next(iter(labels)).values))  # type: ignore[attr-defined]
            figures[f"by-{axis}"] = {"x": f"{axis}.{name}"}
        variables = self.job.track.variables.items()
        return figures | {name: {"y": name} for name, one in variables if len(one.axes) < 2}


def read_experiment(
    path: Path, imports: Iterable[str] = (), first_seed: int | None = None, **overrides: Any
) -> Experiment:
    """Read and check a file. `overrides` that are not `None` replace its top-level keys."""
    raw = path.read_bytes()
    with located(f"{path} is not TOML in UTF-8"):
        document = tomllib.loads(raw.decode("utf-8-sig"))
    builder = Builder(path.parent, modules=import_modules(imports, path.parent))
    with located(str(path)):
        contents = _check_top_level(
            document | {k: v for k, v in overrides.items() if v is not None}
        )
        if first_seed is not None:
            validation.count("--first-seed", first_seed, minimum=0)
            if not isinstance(contents.seeds, int):
                raise ValueError("--first-seed needs a count of seeds, not a list; add --seeds")
            contents.seeds = list(range(first_seed, first_seed + contents.seeds))
        return _build(contents, builder)


def _check_top_level(document: dict[str, Any]) -> _Contents:
    fields = _Contents.model_fields
    try:
        return _Contents.model_validate(document)
    except pydantic.ValidationError as error:
        # A misspelt key is also reported as missing, but the misspelling is the useful error.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    key = str(fault["loc"][0])
    if key not in fields:
        raise ValueError(f"{key}: no such key; {nearest(key, fields)}")
    if fault["type"] == "missing":
        raise _missing(key)
    raise ValueError(f"{key} must be {fields[key].description}, got {document[key]!r:.80}")


def _missing(key: str) -> ValueError:
    where = " above the first table" if key == "rounds" else ""
    return ValueError(f"{key} is missing; give {_Contents.model_fields[key].description}{where}")


def _build(contents: _Contents, builder: Builder) -> Experiment:
    tunings = contents.model_dump(include={"best", "front"}, exclude_none=True)
    analysis = Analysis.read(tunings, contents.figures, contents.tables)
    if (rounds := contents.rounds) is not None:
        validation.count("rounds", rounds)
        builder = dataclasses.replace(builder, sizes={"rounds": rounds})
    env = _swept("env", contents.env, fb.Environment, builder)
    envs = _each(env)
    if hasattr(envs[0], "agents"):
        builder = dataclasses.replace(builder, sizes={"agents": _common(x.agents for x in envs)})
    if contents.arrivals is not None:
        arrivals = _swept("arrivals", contents.arrivals, fb.Arrivals, builder)
    elif (arrivals := getattr(envs[0], "arrivals", None)) is None:
        raise _missing("arrivals")
    if rounds is None:  # by default, play all of the data
        if not hasattr(envs[0], "rounds"):
            raise _missing("rounds")
        widest = max(one.width for one in _each(arrivals))
        contents.rounds = rounds = min(one.rounds for one in envs) // widest
    pairs = itertools.product(envs, _each(arrivals))
    settings = [(env_for_run(one, who, rounds), who) for one, who in pairs]
    problems = [check_setting({}, *setting, rounds)[1] for setting in settings]

    algorithms: dict[str, fb.Algorithm] = {}
    for label, table in contents.algorithms.items():
        entries = _entries(label, table, builder, problems)
        if repeated := entries.keys() & algorithms.keys():
            raise ValueError(f"algorithms.{label}: another entry is labelled {repeated.pop()!r}")
        with located(f"algorithms.{label}"):
            for setting in settings:
                check_setting(entries, *setting, rounds=rounds)
        algorithms |= entries
    if (baseline := contents.baseline) is not None:
        if baseline not in algorithms:
            advice = nearest(baseline, algorithms)
            raise ValueError(f"baseline: no entry is labelled {baseline!r}; {advice}")
        if len(algorithms) == 1:
            raise ValueError("baseline: there is no other algorithm to compare with it")
    metrics, own = builder.constructors(fb.Metric), dataclasses.replace(builder, sizes={})
    track = [
        item if isinstance(item, str) else own.build(f"track[{index}]", item, metrics)
        for index, item in enumerate(contents.track)
    ]
    options = contents.model_dump(include={"rounds", "seeds", "record", "dtype", "triangular"})
    study = make_study(algorithms, env, arrivals, **options, track=track)
    if analysis:
        analysis.rehearse(study)
    return Experiment(study, (algorithms, env, arrivals), baseline, analysis)


def _swept(place: str, table: dict[str, Any], kind: type, builder: Builder) -> Any:
    """Build the environment or the arrivals, or a dict of them if the table varies a setting."""
    varied = variations.Variation(place, table, dataclasses.replace(builder, sizes={}))
    table = varied.first_values | varied.table
    part = builder.build(place, table, builder.constructors(kind), *variations.KEYS)
    return varied.entries(part) or part


def _each(part: Any) -> list[Any]:
    return list(part.values()) if isinstance(part, dict) else [part]


def _common(sizes: Iterable[int]) -> int | None:
    distinct = set(sizes)
    return distinct.pop() if len(distinct) == 1 else None


def _entries(
    label: str, table: dict[str, Any], builder: Builder, problems: list[fb.Problem]
) -> dict[str, fb.Algorithm]:
    """Build one table of `algorithms`: one entry, or one for each point of its sweep."""
    place = f"algorithms.{label}"
    varied = variations.Variation(place, table, dataclasses.replace(builder, sizes={}))
    table = {"type": label} | varied.table
    if strays := sorted(table.keys() & _TOP_LEVEL - {"rounds"}):
        raise ValueError(f"{place}.{strays[0]}: this key belongs above the first table")
    algorithm = _algorithm(place, table, builder, problems)
    return varied.entries(algorithm, label) or {label: algorithm}


def _algorithm(
    place: str, table: dict[str, Any], builder: Builder, problems: list[fb.Problem]
) -> fb.Algorithm:
    """Build an algorithm, inside `Networked` if its table names a link."""
    constructors = builder.constructors(fb.Algorithm)
    name = type_of(place, table, constructors)
    cls: Any = constructors.get(name.rpartition(".")[0], constructors[name])  # a preset's class
    own_settings = inspect.signature(constructors[name]).parameters
    if network := {k: v for k, v in table.items() if k in _NETWORK and k not in own_settings}:
        own = {key: value for key, value in table.items() if key not in network}
        network |= {"type": "Networked", "algorithm": _algorithm(place, own, builder, problems)}
        return builder.build(place, network, constructors)
    if "algorithm" in own_settings and isinstance(table.get("algorithm"), dict):  # a wrapper
        inner = _algorithm(f"{place}.algorithm", table["algorithm"], builder, problems)
        table = table | {"algorithm": inner}
    sizes = {
        size: _common(getattr(x, size) for x in problems) for size in ("agents", "arms", "dim")
    }
    # Where agents act in turn, the papers count each pull as a round.
    sizes["rounds"] = _common(x.rounds * turns_a_round(cls, x.width) for x in problems)
    builder = dataclasses.replace(builder, sizes=sizes)
    return builder.build(place, table, constructors, *variations.KEYS, *_NETWORK)

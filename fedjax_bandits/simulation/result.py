"""A finished study as a labelled dataset."""

import itertools
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from fedjax_bandits.engine.counters import traffic_curves
from fedjax_bandits.engine.stopping import outcome
from fedjax_bandits.envs import Logged
from fedjax_bandits.results.intervals import reward_range
from fedjax_bandits.simulation.job import Job
from fedjax_bandits.simulation.study import Study
from fedjax_bandits.simulation.sweeps import problem_values, swept_values
from fedjax_bandits.simulation.tracking import ROW_GROUPS
from fedjax_bandits.storage.dataset import along, build_dataset
from fedjax_bandits.storage.names import BETTER
from fedjax_bandits.storage.progress import TRACKED, Progress
from fedjax_bandits.storage.settings import strict_json


def result_of(
    study: Study, progresses: list[Progress], settings: list[dict[str, Any]]
) -> xr.Dataset:
    machines = [machine for progress in progresses for machine in progress.machines]
    swept, each = _swept_in_all(study.jobs), zip(study.jobs, progresses, settings, strict=True)
    results = [_dataset(*own, machines, swept) for own in each]
    for axis, parts in reversed(study.swept.items()):
        rows = [results[first:][: len(parts)] for first in range(0, len(results), len(parts))]
        values = problem_values(parts)
        results = [along(axis, dict(zip(parts, row, strict=True)), values) for row in rows]
    if not study.swept:
        return results[0]
    return results[0].assign_attrs(settings=strict_json(study.settings(settings)))


def _swept_in_all(jobs: list[Job]) -> dict[str, list[float]]:
    """A number that follows the problem, as a preset's does, has no one value for its entry."""
    first, *others = (swept_values(job.algorithms) for job in jobs)
    for other in others:
        for name, values in first.items():
            first[name] = np.where(
                np.equal(values, other.get(name, np.nan)), values, np.nan
            ).tolist()
    return first


def _dataset(
    job: Job,
    progress: Progress,
    settings: dict[str, Any],
    machines: list[dict[str, Any]],
    swept: dict[str, list[float]],
) -> xr.Dataset:
    values = {name: job.by_entry(_recorded(job, progress, name)) for name in progress.values}
    curves = {name: values[name] for name in ("reward", "pulls", "lost", "failed_round")}
    # A parallel prefix sum can dip by a rounding error, and regret must never fall.
    curves["regret"] = np.maximum.accumulate(values["regret"], axis=-1)
    curves["rounding_risk"] = values["risk"]
    if job.problem.replay:
        curves |= _replayed(job, curves["regret"], values)
    learnt_from = curves.get("accepted", values["pulls"])
    curves |= traffic_curves(values["sent"], values["per_pull"], learnt_from)
    versions = [machine["versions"] for machine in machines]
    result = build_dataset(
        labels=list(map(str, job.algorithms)),
        families=[str(getattr(label, "family", label)) for label in job.algorithms],
        seeds=job.seeds,
        rounds=job.record,
        curves=curves,
        failed=values["failed_round"] > 0,
        swept=swept,
        settings=settings,
        device=_each_once(machine["device"] for machine in machines),
        dtype=job.dtype,
        agents=job.problem.agents,
        versions={name: _each_once(own.get(name) for own in versions) for name in versions[-1]},
        tracked={
            name: (job.track.variables[name].axes, values[TRACKED + name])
            for name in job.track.asked
        },
        stops=_stops(job, values),
    )
    for name, metric in job.track.asked.items():
        if getattr(metric, "better", "lower") == "higher":
            result.attrs[BETTER + name] = "higher"
    return result


def _stops(job: Job, values: dict[str, np.ndarray]) -> dict[str, np.ndarray] | None:
    if not any(algorithm._may_stop() for algorithm in job.algorithms.values()):
        return None
    # The checkpoint of a longer job may hold later stops.
    counts = (values["stop_round"] > 0) & (values["stop_round"] <= job.rounds)
    counts &= values["failed_round"] == 0
    return outcome(values["answer"], values["correct"], values["pulls"][..., -1], counts)


def _replayed(job: Job, counts: np.ndarray, values: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return a log's variables. On a log, the engine counts accepted rows in place of regret."""
    accepted = np.nan_to_num(counts).round().astype(np.int64)
    groups = values[TRACKED + ROW_GROUPS]
    # A run that began in a checkpoint of release 2 lacks the groups of its earlier rows.
    is_whole = groups[..., 0].sum(axis=-1) == accepted
    groups = np.where(is_whole[..., None, None], groups, np.nan)
    lowest, highest = 0.0, 1.0  # assumed for a user's own class of log
    if isinstance(job.env, Logged):
        lowest, highest = reward_range(job.env.rewards)
        _warn_of_stalls(job, job.env, accepted[..., -1], values)
    return {
        "regret": np.full_like(counts, np.nan),
        "accepted": accepted,
        "accepted_by_group": groups[..., 0],
        "reward_by_group": groups[..., 1],
        "lowest_reward": np.full(accepted.shape[:2], lowest),
        "highest_reward": np.full(accepted.shape[:2], highest),
    }


def _warn_of_stalls(
    job: Job, log: Logged, accepted: np.ndarray, values: dict[str, np.ndarray]
) -> None:
    """If the logger could play every arm in every row, all learners are accepted equally often."""
    chance = min(log.propensities.min(), 1 / len(np.unique(log.actions)))
    expected = chance * values["pulls"][..., -1]
    stalled = (accepted < 0.8 * expected - 5 * expected**0.5) & (values["failed_round"] == 0)
    if labels := list(itertools.compress(job.algorithms, stalled.any(axis=1))):
        warnings.warn(
            f"Replay of {', '.join(labels)}{job.where} accepted as few as "
            f"{accepted[stalled].min():,} rows, where about {expected.max():,.0f} were due. The "
            "learner chose arms that the logger did not play in those rows, so its reward is "
            "biased. Keep only rows in which every arm had a chance.",
            RuntimeWarning,
            stacklevel=2,
        )


def _recorded(job: Job, progress: Progress, name: str) -> np.ndarray:
    """Return a variable at the rounds that the job records. A sum becomes a running total."""
    rows = progress.curve(name)
    has_spares = progress.variables[name].by_round and len(progress.kept) > len(job.record)
    return rows[:, np.searchsorted(progress.kept, job.record)] if has_spares else rows


def _each_once(names: Iterable[str | None]) -> str:
    """A resumed job may have run on several machines."""
    return ", then ".join(dict.fromkeys(filter(None, names)))

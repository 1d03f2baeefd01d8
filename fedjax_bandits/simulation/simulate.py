"""The host-side call: many algorithms and seeds in, one labelled dataset out."""

import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
import tqdm
import xarray as xr

from fedjax_bandits.interfaces import Algorithm, Arrivals, Environment
from fedjax_bandits.kernels.health import RISK_LIMIT
from fedjax_bandits.results.dataset import build_dataset, installed_versions
from fedjax_bandits.simulation.checkpoint import Checkpoint
from fedjax_bandits.simulation.job import Job, make_job
from fedjax_bandits.simulation.plan import make_plan
from fedjax_bandits.simulation.reports import Report, traffic_of
from fedjax_bandits.simulation.sweeps import swept_values
from fedjax_bandits.simulation.waves import WaveRunner

_CURES = {
    "float32": "use dtype='float64'",
    "float64": "rescale the features or raise the ridge (lambda)",
}


def simulate(
    algorithms: Algorithm | Mapping[str, Algorithm],
    env: Environment,
    arrivals: Arrivals,
    *,
    rounds: int,
    seeds: int | Iterable[int] = 20,
    record: int | Iterable[int] = 200,
    dtype: Any = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    memory_limit: float | None = None,
) -> xr.Dataset:
    """Run algorithms on the same draws, over all cores, devices and hosts that JAX sees.

    Args:
        algorithms: One algorithm, labelled by its class name, or a dict of label to algorithm.
        env: The arms and rewards.
        arrivals: Who acts in each round.
        rounds: The horizon.
        seeds: A count (0, 1, ...) or a list. Seed s is `jax.random.key(s)`.
        record: A count of evenly spread rounds, or a list of rounds counted from 1. The last
            round is always kept.
        dtype: `"float64"` (the default, except on TPU) or `"float32"`. JAX's global setting is
            left alone.
        progress: Show a progress bar; by default, in a terminal or a notebook.
        checkpoint: A file that keeps the work done, every few seconds and on Ctrl-C. The same
            call resumes from it.
        memory_limit: The bytes to plan for on each device; by default, what is free.

    Returns:
        Cumulative `regret`, `reward` and `pulls` over (algorithm, seed, round); `messages`,
        `scalars` and `bits` over those and `direction`; and `failed`, `failed_round` and
        `rounding_risk` over (algorithm, seed). A run that fails numerically has NaN curves,
        and a `RuntimeWarning` names it.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.UniformBox(dim=4, arms=5), fb.arrivals.Uniform(agents=3)
    >>> fb.simulate(fb.OFUL(), env, arrivals, rounds=500, seeds=2, record=10)["regret"].shape
    (1, 2, 10)
    """
    job = make_job(algorithms, env, arrivals, rounds, seeds, record, dtype)
    with job.precision():
        settings = job.settings()
        plan = make_plan(job, memory_limit)
        saved = None if checkpoint is None else Checkpoint(checkpoint, settings, plan.wave_size)
        with _progress_bar(job, progress) as bar:
            reports = WaveRunner(job, plan, saved, bar.update).run()

    report = _by_label(job, reports)
    _warn(job, report)
    curves: dict[str, Any] = {
        name: getattr(report.curves, name) for name in ("regret", "reward", "pulls")
    }
    curves.update(traffic_of(report, np.int64))
    curves.update(failed_round=report.failed_round, rounding_risk=report.risk)
    kind, count = plan.devices[0].device_kind, len(plan.devices)
    return build_dataset(
        labels=list(map(str, job.algorithms)),
        families=[str(getattr(label, "family", label)) for label in job.algorithms],
        seeds=job.seeds,
        rounds=job.record,
        curves=curves,
        failed=np.asarray(report.failed_round > 0),
        swept=swept_values(job.algorithms),
        settings=settings,
        device=kind if count == 1 else f"{count} x {kind}",
        dtype=job.dtype,
        agents=job.arrivals.agents,
        versions=installed_versions(),
    )


def _progress_bar(job: Job, progress: bool | None) -> tqdm.tqdm:
    if progress is None:
        progress = jax.process_index() == 0 and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    title = f"{len(job.algorithms) * len(job.seeds):,} runs of {job.rounds:,} rounds"
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    # A hair over 1, since the reported fractions may round to more than the whole.
    return tqdm.tqdm(desc=title, total=1 + 1e-9, bar_format=layout, disable=not progress)


def _by_label(job: Job, reports: tuple[Report, ...]) -> Report:
    """Unstack the groups, and stack again as [algorithm, seed] in the user's order."""
    found = {}
    for labels, report in zip(job.groups, reports, strict=True):
        for index, label in enumerate(labels):
            part = (slice(None), index) if len(labels) > 1 else ()
            found[label] = jax.tree.map(lambda leaf, part=part: leaf[part], report)
    return jax.tree.map(lambda *parts: np.stack(parts), *(found[x] for x in job.algorithms))


def _warn(job: Job, report: Report) -> None:
    cure = _CURES[job.dtype]
    for label, rounds, risks in zip(job.algorithms, report.failed_round, report.risk, strict=True):
        failed, risky = rounds > 0, (rounds == 0) & (risks > RISK_LIMIT)
        if failed.any():
            warnings.warn(
                f"{label} failed on {_name_seeds(job, failed)}, by round {rounds[failed].min()}: "
                "a number was not finite, or no available arm was chosen. Its curves there are "
                f"NaN; {cure}",
                RuntimeWarning,
                stacklevel=3,
            )
        if risky.any():
            warnings.warn(
                f"{job.dtype} may have lost the run of {label} on {_name_seeds(job, risky)} "
                f"(rounding risk {risks[risky].max():.2g}, over {RISK_LIMIT}); {cure}",
                RuntimeWarning,
                stacklevel=3,
            )


def _name_seeds(job: Job, mask: Any) -> str:
    seeds = [str(seed) for seed, marked in zip(job.seeds, mask, strict=True) if marked]
    more = f" and {len(seeds) - 10} more" if len(seeds) > 10 else ""
    return f"seed{'s' * (len(seeds) > 1)} {', '.join(seeds[:10])}{more}"

"""The host-side call: many algorithms and seeds in, one labelled dataset out."""

import importlib
import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import tqdm

from fedjax_bandits import validation
from fedjax_bandits.engine.totals import traffic_curves
from fedjax_bandits.kernels.health import RISK_LIMIT
from fedjax_bandits.protocols import Algorithm, Arrivals, Environment
from fedjax_bandits.simulation.checkpoint import Checkpoint
from fedjax_bandits.simulation.job import Job, make_job
from fedjax_bandits.simulation.runner import Runner
from fedjax_bandits.simulation.sweeps import swept_values
from fedjax_bandits.simulation.work import Work

if TYPE_CHECKING:
    import xarray as xr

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
) -> "xr.Dataset":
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
        `scalars`, `bits` and `lost` over those and `direction`; and `failed`, `failed_round` and
        `rounding_risk` over (algorithm, seed). A run that fails has NaN curves, and a
        `RuntimeWarning` names it.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.UniformBox(dim=4, arms=5), fb.arrivals.Uniform(agents=3)
    >>> fb.simulate(fb.OFUL(), env, arrivals, rounds=500, seeds=2, record=10)["regret"].shape
    (1, 2, 10)
    """
    job = make_job(algorithms, env, arrivals, rounds, seeds, record, dtype)
    if memory_limit is not None:
        validation.positive("memory_limit", memory_limit)
    work = Work(job)
    with job.precision():
        settings = job.settings()
        saved = None if checkpoint is None else Checkpoint(checkpoint, job, settings, work)
        with _progress_bar(job, progress) as bar:
            # The table libraries take a while to load, so they do that while programs compile.
            Runner(job, work, saved, memory_limit, bar.update).run(
                meanwhile=lambda: importlib.import_module("fedjax_bandits.results.dataset")
            )
    _warn(job, work)
    return _dataset(job, work, settings)


def _dataset(job: Job, work: Work, settings: dict[str, Any]) -> "xr.Dataset":
    from fedjax_bandits.results.dataset import build_dataset

    figures = {name: _by_entry(job, rows) for name, rows in work.figures.items()}
    curves = {name: figures[name] for name in ("reward", "pulls", "failed_round")}
    # A parallel prefix sum can dip by a rounding error, and regret must never fall.
    curves["regret"] = np.maximum.accumulate(figures["regret"], axis=-1)
    curves["rounding_risk"] = figures["risk"]
    curves |= traffic_curves(figures["sent"], figures["per_pull"], figures["pulls"])
    curves["lost"] = figures["lost"].cumsum(axis=-2)
    versions = [machine["versions"] for machine in work.machines]
    return build_dataset(
        labels=list(map(str, job.algorithms)),
        families=[str(getattr(label, "family", label)) for label in job.algorithms],
        seeds=job.seeds,
        rounds=job.record,
        curves=curves,
        failed=figures["failed_round"] > 0,
        swept=swept_values(job.algorithms),
        settings=settings,
        device=_each_once(machine["device"] for machine in work.machines),
        dtype=job.dtype,
        agents=job.problem.agents,
        versions={name: _each_once(own.get(name) for own in versions) for name in versions[-1]},
    )


def _each_once(names: Iterable[str | None]) -> str:
    """A resumed job may have run on several machines."""
    return ", then ".join(dict.fromkeys(filter(None, names)))


def _by_entry(job: Job, rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(job.algorithms), len(job.seeds), *rows.shape[1:])


def _progress_bar(job: Job, progress: bool | None) -> tqdm.tqdm:
    if progress is None:
        progress = jax.process_index() == 0 and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    title = f"{len(job.algorithms) * len(job.seeds):,} runs of {job.rounds:,} rounds"
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    # A hair over 1, since the reported fractions may round to more than the whole.
    return tqdm.tqdm(desc=title, total=1 + 1e-9, bar_format=layout, disable=not progress)


def _warn(job: Job, work: Work) -> None:
    explained = np.zeros((len(job.algorithms), len(job.seeds)), bool)
    for message, runs in work.warnings.items():
        applies = _by_entry(job, np.isin(np.arange(len(work.figures["rounds"])), list(runs)))
        explained |= applies & message.startswith("failed")
        for label, seeds in zip(job.algorithms, applies, strict=True):
            if seeds.any():
                text = f"{label}, on {_name_seeds(job, seeds)}: {message}"
                warnings.warn(text, RuntimeWarning, stacklevel=3)
    cure = _CURES[job.dtype]
    health = (_by_entry(job, work.figures[name]) for name in ("failed_round", "risk"))
    for label, known, rounds, risks in zip(job.algorithms, explained, *health, strict=True):
        failed, risky = (rounds > 0) & ~known, (rounds == 0) & (risks > RISK_LIMIT)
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

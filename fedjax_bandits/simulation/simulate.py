"""The host-side call: many algorithms and seeds in, one labelled dataset out."""

import importlib
import os
import sys
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

import jax
import tqdm

from fedjax_bandits import validation
from fedjax_bandits.interfaces import Algorithm, Arrivals, Environment, Metric
from fedjax_bandits.simulation.checkpoint import Checkpoint
from fedjax_bandits.simulation.code_digests import settings_of
from fedjax_bandits.simulation.health import failed_rounds, warn_of_runs
from fedjax_bandits.simulation.job import Job
from fedjax_bandits.simulation.runner import Runner
from fedjax_bandits.simulation.study import make_study
from fedjax_bandits.simulation.tasks import check_executor, run_on_executor

if TYPE_CHECKING:
    import xarray as xr

_BUILDER = "fedjax_bandits.simulation.result"


def simulate(
    algorithms: Algorithm | Mapping[str, Algorithm],
    env: Environment | Mapping[str, Environment],
    arrivals: Arrivals | Mapping[str, Arrivals],
    *,
    rounds: int,
    seeds: int | Iterable[int] = 20,
    record: int | Iterable[int] = 200,
    dtype: Any = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    memory_limit: float | None = None,
    track: Iterable[str | Metric] = (),
    triangular: bool = False,
    executor: Executor | None = None,
    runs_per_task: int | None = None,
) -> "xr.Dataset":
    """Run algorithms on the same draws, over all cores, devices and hosts that JAX sees.

    Args:
        algorithms: One algorithm, labelled by its class name, or a dict of label to algorithm.
        env: The arms and rewards. A dict of label to environment, as from `sweep`, gives the
            result an axis `env`.
        arrivals: Who acts in each round. A dict gives the result an axis `arrivals`.
        rounds: The horizon.
        seeds: A count (0, 1, ...) or a list. Seed s is `jax.random.key(s)`.
        record: A count of evenly spread rounds, or a list of rounds counted from 1. The last
            round is always kept.
        dtype: `"float64"` (the default, except on TPU) or `"float32"`. JAX's global setting is
            left alone. A run that rounding may have spoilt fails, unless you ask for float32.
        progress: Show a progress bar; by default, in a terminal or a notebook.
        checkpoint: A file that saves the progress, every few seconds and on Ctrl-C. The same
            call resumes from it. One with more seeds, algorithms, problems or rounds computes only
            what is new.
        memory_limit: The bytes to plan for on each device; by default, what is free.
        track: More variables to record. `"agent_regret"`, `"agent_pulls"` and `"agent_messages"`
            are cumulative, and `"estimate_error"` is the distance from theta; all four have an
            axis `agent`. `"arms"` has the arms played in the round, along `slot`. A `Metric` is a
            variable of your own.
        triangular: Count a symmetric matrix in a message as d (d + 1) / 2 scalars, not d^2.
        executor: Play the runs as tasks of a `concurrent.futures.Executor`, a Dask `Client` or a
            submitit executor. The result is the same, and a checkpoint keeps each finished task.
        runs_per_task: The most runs in one task; by default, a hundredth of those to be played.
            Raise it for workers with a GPU or many cores, which play a task's runs at once.

    Returns:
        Cumulative `regret`, `reward` and `pulls` over (algorithm, seed, round); `messages`,
        `scalars`, `bits` and `lost` over those and `direction`; and `failed`, `failed_round` and
        `rounding_risk` over (algorithm, seed). A run that fails has NaN curves, and a
        `RuntimeWarning` names it. If any algorithm may stop, there are also `stopped`,
        `stopping_pulls`, `answer` and `correct` over (algorithm, seed). In a run that has not
        stopped, they are false, NaN, -1 and false.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.UniformBox(dim=2, arms=3), fb.arrivals.Uniform(agents=2)
    >>> fb.simulate(fb.OFUL(), env, arrivals, rounds=500, seeds=2, record=10)["regret"].shape
    (1, 2, 10)
    """
    check_executor(executor, runs_per_task)
    sizes = {"rounds": rounds, "seeds": seeds, "record": record, "dtype": dtype}
    study = make_study(algorithms, env, arrivals, **sizes, track=track, triangular=triangular)
    if memory_limit is not None:
        validation.positive("memory_limit", memory_limit)
    jobs = study.jobs
    with jobs[0].precision():
        settings = list(map(settings_of, jobs))
        saved = None if checkpoint is None else Checkpoint(checkpoint, jobs, settings, memory_limit)
        progresses = saved.progresses if saved else [job.no_progress() for job in jobs]
        with _progress_bar(jobs, progress) as bar:
            shared = (saved, memory_limit, lambda x: bar.update(x / len(jobs)))
            if executor is None:
                for job, done in zip(jobs, progresses, strict=True):
                    # xarray and pandas are slow to import, so they load while programs compile.
                    Runner(job, done, *shared).run(lambda: importlib.import_module(_BUILDER))
            else:
                work = list(zip(jobs, settings, progresses, strict=True))
                run_on_executor(executor, runs_per_task, work, *shared)
    for job, done in zip(jobs, progresses, strict=True):
        warn_of_runs(job, done)
        done.values["failed_round"] = failed_rounds(job, done)
    return importlib.import_module(_BUILDER).result_of(study, progresses, settings)


def _progress_bar(jobs: list[Job], progress: bool | None) -> tqdm.tqdm:
    if progress is None:
        progress = jax.process_index() == 0 and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    title = f"{len(jobs) * jobs[0].runs:,} runs of {jobs[0].rounds:,} rounds"
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    # The total is just over 1, since rounding may take the sum of the fractions past 1.
    return tqdm.tqdm(desc=title, total=1 + 1e-9, bar_format=layout, disable=not progress)

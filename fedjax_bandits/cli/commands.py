"""The command `fedjax-bandits`.

Commands import table and plotting libraries as they need them, so that `--help` is quick.
"""

import io
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from fedjax_bandits import validation
from fedjax_bandits.cli import saved_results
from fedjax_bandits.cli.distributed import joined_processes
from fedjax_bandits.cli.printing import plain_errors
from fedjax_bandits.cli.saved_results import Overwrite
from fedjax_bandits.cli.scheduler import dask_client
from fedjax_bandits.cli.stopping import prompt_exit
from fedjax_bandits.engine.precision import dtype_name
from fedjax_bandits.reproductions.catalogue import REPRODUCTIONS

app = typer.Typer(
    help="Simulate federated and distributed contextual linear bandits.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")]
Rounds = Annotated[int | None, typer.Option(help="Run this many rounds instead.")]
Seeds = Annotated[int | None, typer.Option(help="Run this many seeds instead.")]
Dtype = Annotated[str | None, typer.Option(help="float64 (the default, except on TPU) or float32.")]
Checkpoint = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="Keep the work here. A job with more seeds, algorithms or rounds adds to it.",
    ),
]
MemoryLimit = Annotated[
    float | None,
    typer.Option(metavar="BYTES", help="Plan for this much on each device, and not what is free."),
]
Distributed = Annotated[
    bool,
    typer.Option("--distributed", help="Join the other processes of srun, or Open MPI's mpirun."),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Play the runs on this Dask cluster.")
]
RunsPerTask = Annotated[
    int | None, typer.Option(help="The most runs in a task of the cluster. By default, 1% of all.")
]


def main() -> None:
    """Run the command line. Settings of the whole process belong here, and not in the library."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that it cannot encode must not end a job
        sys.stdout.reconfigure(errors="backslashreplace")
    with prompt_exit():
        app(prog_name="fedjax-bandits")


@app.command("list")
def list_reproductions() -> None:
    """List the experiments that can be reproduced."""
    width = max(map(len, REPRODUCTIONS))
    with plain_errors():
        for name, entry in REPRODUCTIONS.items():
            print(f"{name:{width}}  {entry.description}")


@app.command()
def reproduce(
    name: Annotated[str, typer.Argument(help="One of those that `list` shows.")],
    out: Out = Path("results"),
    rounds: Rounds = None,
    seeds: Seeds = None,
    dtype: Dtype = None,
    checkpoint: Checkpoint = None,
    overwrite: Overwrite = False,
    distributed: Distributed = False,
    memory_limit: MemoryLimit = None,
    scheduler: Scheduler = None,
    runs_per_task: RunsPerTask = None,
) -> None:
    """Reproduce an experiment of a paper."""
    cluster = dask_client(scheduler, runs_per_task, distributed)
    with plain_errors(), cluster as executor, joined_processes(distributed):
        validation.one_of("NAME", name, REPRODUCTIONS)
        from fedjax_bandits.cli.folder import Folder
        from fedjax_bandits.cli.running import run_in_folder

        entry = REPRODUCTIONS[name]
        rounds = entry.rounds if rounds is None else rounds
        seeds = entry.seeds if seeds is None else seeds
        validation.count("--rounds", rounds)
        validation.count("--seeds", seeds)
        if dtype is not None:
            validation.one_of("--dtype", dtype, ("float64", "float32"))
        settings = {"rounds": rounds, "seeds": seeds, "dtype": dtype_name(dtype)}
        folder = Folder(out.expanduser(), name, settings, [".nc", ".p??", ".csv", "_*"], overwrite)
        run_in_folder(
            folder,
            lambda simulate: entry.run(simulate, rounds, seeds),
            checkpoint,
            dtype=dtype,
            memory_limit=memory_limit,
            executor=executor,
            runs_per_task=runs_per_task,
        )


@app.command()
def run(
    file: Annotated[Path, typer.Argument(help="An experiment file, in TOML.")],
    out: Out = Path("results"),
    rounds: Rounds = None,
    seeds: Seeds = None,
    dtype: Dtype = None,
    checkpoint: Checkpoint = None,
    overwrite: Overwrite = False,
    distributed: Distributed = False,
    memory_limit: MemoryLimit = None,
    scheduler: Scheduler = None,
    runs_per_task: RunsPerTask = None,
    imports: Annotated[
        list[str] | None,
        typer.Option("--import", metavar="MODULE", help="Let the file name this module's classes."),
    ] = None,
    first_seed: Annotated[
        int | None, typer.Option(help="Count the seeds from here, for a result to merge.")
    ] = None,
) -> None:
    """Run an experiment file."""
    cluster = dask_client(scheduler, runs_per_task, distributed)
    with plain_errors(), cluster as executor, joined_processes(distributed):
        from fedjax_bandits.cli.experiment_file import read_experiment
        from fedjax_bandits.cli.folder import Folder
        from fedjax_bandits.cli.running import run_in_folder

        experiment = read_experiment(
            file, imports or (), first_seed, rounds=rounds, seeds=seeds, dtype=dtype
        )
        settings, endings = experiment.settings(), experiment.file_endings()
        folder = Folder(out.expanduser(), file.stem, settings, endings, overwrite)
        run_in_folder(
            folder,
            experiment.run,
            checkpoint,
            dtype=experiment.job.asked_dtype,
            memory_limit=memory_limit,
            executor=executor,
            runs_per_task=runs_per_task,
        )


for command in saved_results.COMMANDS:
    app.command()(command)

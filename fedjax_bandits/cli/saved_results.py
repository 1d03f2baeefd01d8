"""The commands that read saved results. Each is named after the function that it calls."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

import fedjax_bandits as fb
from fedjax_bandits import validation
from fedjax_bandits.cli.printing import plain_errors, print_files, print_table

Result = Annotated[Path, typer.Argument(help="A saved result.")]
Results = Annotated[list[Path], typer.Argument(help="Saved results, or folders of them.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier files.")]
ResultOut = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also save what is kept, as a .nc file.")
]
TableOut = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write the table, as .csv or .tex.")
]
Metric = Annotated[str, typer.Option(help="What to judge by: regret, reward or a tracked number.")]
Labels = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="NAME=TEXT", help="Show your own text. It may be repeated."),
]
Only = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Keep only this entry or sweep. It may be repeated."),
]
FromRound = Annotated[int | None, typer.Option(help="Leave out the rounds before this one.")]
_TUNE = "The seeds that choose, and are not reported: a count, or a list such as 0,1,2."


def summary(
    results: Results,
    baseline: Annotated[
        str | None, typer.Option(help="Give paired differences from this algorithm.")
    ] = None,
    at_equal: Annotated[
        str | None, typer.Option(help="Compare at equal messages, scalars or bits.")
    ] = None,
    out: TableOut = None,
    overwrite: Overwrite = False,
    metric: Annotated[
        str | None, typer.Option(help="What to compare. By default regret, or a log's reward.")
    ] = None,
    only: Only = None,
) -> None:
    """Print the final metrics of saved results."""
    with plain_errors():
        import pandas as pd

        from fedjax_bandits.cli.summary_file import flattened
        from fedjax_bandits.results.runs import headline

        if baseline is None and (at_equal or metric):
            raise ValueError(f"--{'at-equal' if at_equal else 'metric'} needs --baseline")
        loaded = ((str(file), _loaded(file, only)) for file in _result_files(results))
        tables = {
            name: fb.summary(one)
            if baseline is None
            else fb.compare(one, baseline, metric=metric or headline(one), at_equal=at_equal)
            for name, one in loaded
        }
        if len({tuple(table.index.names) for table in tables.values()}) > 1:
            tables = {name: flattened(table) for name, table in tables.items()}
        rows = pd.concat(tables, names=["result"])
        _show(rows.droplevel("result") if len(tables) == 1 else rows, out, overwrite)


def merge(
    results: Results,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .nc file to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Join saved results that differ in seeds or in algorithms."""
    with plain_errors():
        _check_result_file(out, overwrite)
        files = _result_files(results)
        print(*(f"Result {number}: {file}" for number, file in enumerate(files, 1)), sep="\n")
        _keep(fb.merge(files), out, overwrite)


def plot(
    results: Results,
    y: Annotated[
        str | None, typer.Option(help="regret, reward, messages, scalars, bits, or a tracked name.")
    ] = None,
    x: Annotated[
        str | None, typer.Option(help="round (the default) or pulls; a cost; or a swept setting.")
    ] = None,
    per: Annotated[str | None, typer.Option(help="Divide by each round, pull or agent.")] = None,
    error: Annotated[str, typer.Option(help="What the bands span: se, sd or none.")] = "se",
    out: Annotated[
        Path | None,
        typer.Option(help="A .png, .pdf or .svg file, or a folder. By default, the result's."),
    ] = None,
    overwrite: Overwrite = False,
    width: Annotated[str | None, typer.Option(help="column, page or a number of inches.")] = None,
    log: Annotated[str | None, typer.Option(help="The logarithmic axes: x, y or xy.")] = None,
    fit: Annotated[bool, typer.Option("--fit", help="Fit a power law to each line.")] = False,
    bound: Annotated[
        list[str] | None,
        typer.Option(metavar="TABLE", help="A reference curve, written as in an experiment file."),
    ] = None,
    labels: Labels = None,
    only: Only = None,
    from_round: FromRound = None,
) -> None:
    """Draw saved results."""
    with plain_errors():
        from fedjax_bandits.cli.folder import FIGURE_SUFFIXES, save_figure, writing
        from fedjax_bandits.plotting.plots import default_axes
        from fedjax_bandits.results.runs import headline

        validation.one_of("--error", error, ("se", "sd", "none"))
        one_file = out is not None and bool(out.suffix) and not out.is_dir()
        figures = {}
        for file in _result_files(results):
            result = _loaded(file, only, from_round)
            along, shown = default_axes(result, x, y)
            words = [shown or headline(result), per and f"per-{per}", f"by-{along}"]
            axes = "-".join(filter(None, words))
            figure = fb.plot(
                result,
                y,
                x=x,
                per=per,
                error=None if error == "none" else error,
                log=log,
                fit=fit,
                bound=_bounds(bound, along) if bound else None,
                width=float(width) if width and re.fullmatch(r"\d*\.?\d+", width) else width,
                labels=_pairs("--label", labels),
            )
            names = [f"{file.stem}_{axes}{suffix}" for suffix in FIGURE_SUFFIXES]
            for path in [out] if out and one_file else [(out or file.parent) / n for n in names]:
                if path in figures:
                    raise ValueError(f"two figures would go to {path}; plot one result at a time")
                figures[path] = figure
        _require_free(list(figures), overwrite)
        for path, figure in figures.items():
            with writing(path):
                save_figure(figure, path)
        print_files("Wrote", list(figures))


def best(
    result: Result,
    tune: Annotated[str, typer.Option(metavar="SEEDS", help=_TUNE)],
    metric: Metric = "regret",
    at_most: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=LIMIT", help="A budget, such as messages=100. It may be repeated."
        ),
    ] = None,
    only: Only = None,
    out: ResultOut = None,
    overwrite: Overwrite = False,
) -> None:
    """Pick each sweep's best entry on some seeds, and report it on the others."""
    with plain_errors():
        _check_result_file(out, overwrite)
        budget = {name: _limit(name, text) for name, text in _pairs("--at-most", at_most).items()}
        tuned = fb.best(_loaded(result, only), _seeds(tune), metric=metric, at_most=budget)
        _keep(tuned, out, overwrite)


def front(
    result: Result,
    cost: Annotated[
        str, typer.Option(help="messages, scalars, bits or a tracked number.")
    ] = "scalars",
    metric: Metric = "regret",
    tune: Annotated[str | None, typer.Option(metavar="SEEDS", help=_TUNE)] = None,
    only: Only = None,
    out: ResultOut = None,
    overwrite: Overwrite = False,
) -> None:
    """Keep the entries of each sweep that do better than all that cost no more."""
    with plain_errors():
        _check_result_file(out, overwrite)
        seeds = None if tune is None else _seeds(tune)
        _keep(fb.front(_loaded(result, only), cost=cost, metric=metric, tune=seeds), out, overwrite)


def slope(
    result: Result,
    x: Annotated[str, typer.Option(help="round, or a swept number such as agents.")] = "round",
    y: Annotated[str | None, typer.Option(help="What grows. By default, regret.")] = None,
    only: Only = None,
    from_round: FromRound = None,
    out: TableOut = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a power law to each algorithm."""
    with plain_errors():
        from fedjax_bandits.results.runs import headline

        shown = _loaded(result, only, from_round)
        _show(fb.slope(shown, x, y or headline(shown)), out, overwrite)


def table(
    result: Result,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .tex or .csv file instead.")
    ] = None,
    labels: Labels = None,
    only: Only = None,
    overwrite: Overwrite = False,
) -> None:
    """Print a saved result as a paper's table, in LaTeX."""
    with plain_errors():
        from fedjax_bandits.cli.folder import writing

        shown, texts = _loaded(result, only), _pairs("--label", labels)
        if out is None:
            print(fb.table(shown, labels=texts), end="")
            return
        _require_free([out], overwrite)
        with writing(out):
            fb.table(shown, out, labels=texts)
        print_files("Wrote", [out])


COMMANDS = (summary, merge, plot, best, front, slope, table)


def _loaded(file: Path, only: list[str] | None, from_round: int | None = None) -> Any:
    from fedjax_bandits.cli.selection import selected

    return selected(fb.load(file), only or None, from_round)


def _check_result_file(out: Path | None, overwrite: bool) -> None:
    if out is not None:
        if out.suffix != ".nc":
            raise ValueError(f"--out must name a .nc file, got {out}")
        _require_free([out], overwrite)


def _keep(result: Any, out: Path | None, overwrite: bool) -> None:
    from fedjax_bandits.cli.folder import writing

    if out is not None:
        with writing(out):
            fb.save(result, out, overwrite=overwrite)
    print_table(fb.summary(result))
    print_files("Wrote", [] if out is None else [out])


def _show(frame: Any, out: Path | None, overwrite: bool) -> None:
    from fedjax_bandits.cli.folder import writing

    if out is not None:
        _require_free([out], overwrite)
        with writing(out):
            fb.table(frame, out)
    print_table(frame)
    print_files("Wrote", [] if out is None else [out])


def _pairs(option: str, given: list[str] | None) -> dict[str, str]:
    """Split at the first `=` outside brackets, since a label such as `F(alpha=1)` has its own."""
    pairs: dict[str, str] = {}
    for text in given or ():
        match = re.fullmatch(r"([^=(]+(?:\(.*?\))?)=(.*)", text, re.DOTALL)
        if match is None or match[1].strip() in pairs:
            raise ValueError(f"{option} takes NAME=VALUE, once for each name, got {text!r}")
        pairs[match[1].strip()] = match[2].strip()
    return pairs


def _limit(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(
            f"--at-most needs a number for {name}, such as 1e4, got {text!r}"
        ) from None


def _seeds(text: str) -> int | list[int]:
    try:
        return [int(x) for x in text.removesuffix(",").split(",")] if "," in text else int(text)
    except ValueError:
        raise ValueError(f"--tune must be a count, or a list such as 0,1,2, got {text!r}") from None


def _bounds(texts: list[str], x: str) -> dict[str, Any]:
    from fedjax_bandits.cli.bounds import read_bounds
    from fedjax_bandits.cli.builder import located

    with located("""--bound must be like 'type = "power", exponent = 0.5'"""):
        tables = [tomllib.loads(f"bound = {{ {text.strip('{ }')} }}")["bound"] for text in texts]
    return read_bounds("--bound", tables, x)


def _result_files(paths: list[Path]) -> list[Path]:
    files = []
    for path in paths:
        found = sorted(path.glob("*.nc")) if path.is_dir() else [path]
        if not found:
            raise ValueError(f"{path} holds no result (*.nc)")
        files += found
    return files


def _require_free(paths: list[Path], overwrite: bool) -> None:
    for path in paths:
        if path.expanduser().exists() and not overwrite:
            raise FileExistsError(f"{path} exists; choose another --out, or add --overwrite")

"""Printing the tables, file names and errors that commands report."""

import contextlib
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from fedjax_bandits.cli.stopping import INTERRUPTED

if TYPE_CHECKING:
    from pandas import DataFrame


def print_table(table: "DataFrame", index: bool = True) -> None:
    print("", table.to_string(index=index, float_format=_format_number, na_rep="-"), sep="\n")


def print_files(heading: str, files: list[Path]) -> None:
    if files:
        print(f"\n{heading}:", *files, sep="\n  ")


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Report bad input and Ctrl-C in one line. Any other error is a bug, so it propagates."""
    try:
        yield
        print(end="", flush=True)  # the output may be a file on a full disk
    except BrokenPipeError:
        raise  # Typer exits quietly, as `| head` expects
    except (ValueError, OSError) as error:
        print("error:", *str(error).splitlines(), file=sys.stderr)
        raise typer.Exit(1) from None
    except KeyboardInterrupt as interrupt:
        print(f"Interrupted. {interrupt}".strip(), file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None


def _format_number(value: float) -> str:
    """Show four significant digits, but never round away a digit before the decimal point."""
    whole = not math.isfinite(value) or value == round(value) or abs(value) >= 1000
    return f"{value:z,.0f}" if whole else f"{value:.4g}"

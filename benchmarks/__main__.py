"""Time fedjax_bandits beside its baselines on this Linux machine's cores. Run nothing else."""

import argparse
from pathlib import Path

from benchmarks.suite import line, run_suite, select

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--out", type=Path, default=Path("results/benchmark"), help="output folder")
parser.add_argument("--repeats", type=int, default=3, help="timed turns for each ratio")
parser.add_argument("--quick", action="store_true", help="tiny jobs; the times mean nothing")
parser.add_argument(
    "--only",
    action="append",
    default=[],
    metavar="WORD",
    help="run the targets whose names hold this text; may be repeated",
)
parser.add_argument("--list", action="store_true", help="print the targets' names, and run none")
options = parser.parse_args()
if options.repeats < 1:
    parser.error("--repeats must be at least 1")

names = select(options.only)
if options.list:
    print(*names, sep="\n")
    raise SystemExit
report = run_suite(names, options.out, options.quick, 1 if options.quick else options.repeats)
print("", *map(line, report["targets"]), f"\nWrote the results in {options.out}", sep="\n")
raise SystemExit("\n".join(report["disagreements"]) or 0)

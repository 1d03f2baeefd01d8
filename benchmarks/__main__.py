"""Time fedjax_bandits beside its baselines on this Linux machine's cores. Run nothing else."""

import argparse
from pathlib import Path

from benchmarks.suite import run_suite

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--out", type=Path, default=Path("results/benchmark"), help="output folder")
parser.add_argument("--repeats", type=int, default=3, help="timed runs after the first")
parser.add_argument("--quick", action="store_true", help="tiny jobs; the times mean nothing")
options = parser.parse_args()

report = run_suite(options.out, options.quick, 1 if options.quick else options.repeats)
print()
for target in report["targets"]:
    verdict = {True: "met", False: "MISSED", None: ""}[None if options.quick else target["met"]]
    print(f"{target['name']:40} {target['value']:8.2f}  {target['target']:14} {verdict}")
print(f"\nWrote benchmark.json and scaling.png in {options.out}")

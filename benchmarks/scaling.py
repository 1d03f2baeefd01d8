"""The figure of FedLinUCB's time against each of its sizes."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.bench import Bench
from benchmarks.jobs import Job
from benchmarks.workers import OURS, Side

SIZES = {
    "seeds": (2, 20, 200),
    "agents": (15, 100, 1000),
    "dim": (10, 25, 50),
    "rounds": (3_000, 30_000, 300_000),
}


def draw_scaling(bench: Bench) -> Figure:
    figure = Figure(figsize=(11, 2.8), layout="constrained")
    for ax, (name, sizes) in zip(figure.subplots(1, 4, sharey=True), SIZES.items(), strict=True):
        # The axes are logarithmic, so one run will do for a job that no target has timed.
        rows = [bench.race(Side(OURS, Job(**{name: size})), turns=1)[0] for size in sizes]
        ax.loglog(sizes, [row["seconds"] for row in rows], "o-", color="#0072B2")
        ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
        ax.set_xticks([], minor=True)
        ax.set_xlabel({"dim": "dimension"}.get(name, name).capitalize())
        ax.grid(alpha=0.3)
    figure.axes[0].yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    figure.axes[0].yaxis.set_major_formatter("{x:g}")
    figure.axes[0].yaxis.set_minor_formatter("")
    figure.axes[0].set_ylabel("Seconds, compile apart")
    return figure

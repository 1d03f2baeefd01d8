"""Every measurement that the CPU suite reports, with its bound if it has one.

"Speed against" is their time over ours, and "time against" is ours over theirs. Neighbours in the
list share processes and races, so its order saves time.
"""

from dataclasses import replace
from typing import NamedTuple

from benchmarks import measurements as m
from benchmarks.baselines import cores
from benchmarks.first_try import make_run, one_process, whole_process
from benchmarks.fronts import large_search
from benchmarks.jobs import (
    DISBELUCB,
    DISLINUCB,
    FAMILY_OF,
    FEDLINUCB,
    FIGURE_3,
    ONE_CALL,
    PLANNED,
    PRIVATE,
    Job,
)
from benchmarks.loading import large_table, many_events
from benchmarks.workers import ITS_NUMPY, NUMBA, OURS, PLAIN_JAX, PLAIN_NUMPY, Side


class Target(NamedTuple):
    name: str
    measure: m.Measurement
    at_least: float | None = None
    at_most: float | None = None

    @property
    def bound(self) -> str:
        if self.at_least is not None:
            return f"at least {self.at_least:.4g}"
        return "" if self.at_most is None else f"at most {self.at_most:.4g}"

    def met_by(self, value: float) -> bool | None:
        if self.at_least is not None:
            return value >= self.at_least
        return None if self.at_most is None else value <= self.at_most


def _speed(name: str, job: Job, baseline: str, at_least: float | None = None) -> Target:
    turns = 1 if baseline in (PLAIN_NUMPY, ITS_NUMPY) else None  # one run of it takes long
    return Target(f"{name}: speed against {baseline}", m.speedup(job, baseline, turns), at_least)


def _seconds(name: str, job: Job) -> Target:
    return Target(f"{name}: seconds", m.seconds(job))


def _flat_memory(name: str, job: Job) -> Target:
    memory = m.growth("memory", job, rounds=10 * job.rounds)
    return Target(f"{name}, ten times the rounds: memory", memory, at_most=1.1)


def _against_its_numpy(name: str) -> list[Target]:
    job = Job(
        (name,), **{"agents": 10, "dim": 4, "arms": 10, "rounds": 2_000} | _SIZES.get(name, {})
    )
    speed = _speed(name, job, ITS_NUMPY, 2 if name == "DisKernelUCB" else 10)
    return [speed] if name in _KEEP_ALL_PULLS else [speed, _flat_memory(name, job)]


_KEEP_ALL_PULLS = ("UCBGLM", "FedGLBUCB", "DisKernelUCB")
# NumPy takes some seconds at these sizes.
_SIZES = {
    "UCBGLM": {"rounds": 200},
    "MPUCB": {"rounds": 25_000},
    "DDUCB": {"rounds": 25_000},
    "DLUCB": {"rounds": 10_000},
    "RCDLUCB": {"rounds": 10_000},
    "DisKernelUCB": {"rounds": 110},
    "LinGapE": {"dim": 10, "arms": 20, "rounds": 10_000},
    "FALinPE": {"dim": 10, "arms": 20, "rounds": 15_000},
}
_LONG = Job(seeds=4)  # few seeds, since it also runs for 300,000 rounds
_STEPPED = Job(rounds=5_000, seeds=1)
_WIDE = Job(dim=80, rounds=5_000, seeds=4)
_FIGURE_3_FLOAT32 = Side(OURS, replace(FIGURE_3, dtype="float32"))
_TWO = None if cores() == 2 else 2  # on two cores, reuse the default process

TARGETS = [
    _speed("FedLinUCB", FEDLINUCB, NUMBA, 1.7),
    Target(
        "One jitted call: speed against Numba",
        m.time_ratio(Side(NUMBA, FEDLINUCB), Side(OURS, ONE_CALL)),
    ),
    Target("One jitted call, the first: seconds", m.first_seconds(ONE_CALL)),
    _speed("FedLinUCB", FEDLINUCB, PLAIN_JAX, 4),
    _speed("FedLinUCB", FEDLINUCB, PLAIN_NUMPY),
    Target("Ten times the seeds: time", m.growth("time", FEDLINUCB, seeds=200), at_most=11),
    Target(
        "Delayed 20 rounds each way: time against no delay", m.growth("time", FEDLINUCB, delay=20)
    ),
    Target("1,000 agents: time against 15", m.growth("time", FEDLINUCB, agents=1000), at_most=4),
    _seconds("5,000 agents", Job(agents=5000)),
    _seconds("alpha = 0, for 5,000 rounds", Job(alpha=0.0, rounds=5_000)),
    _seconds("alpha = 0.01, for 5,000 rounds", Job(alpha=0.01, rounds=5_000)),
    Target(
        "A sweep of 16 settings: time against one",
        m.growth("time", _LONG, settings=16),
        at_most=12.5,
    ),
    Target("Ten times the rounds: time", m.growth("time", _LONG, rounds=300_000), at_most=11),
    Target("Ten times the rounds: memory", m.growth("memory", _LONG, rounds=300_000), at_most=1.1),
    _speed("FedLinUCB in float32", Job(dtype="float32"), PLAIN_JAX, 4),
    Target(
        "Figure 3 in float32: speed against Numba in float64",
        m.time_ratio(Side(NUMBA, FIGURE_3), _FIGURE_3_FLOAT32),
        at_least=1.5,
    ),
    _speed("Figure 3", FIGURE_3, NUMBA, 1.4),
    Target(
        "Figure 3, tracking regret by agent: time against tracking nothing",
        m.time_ratio(Side(OURS, replace(FIGURE_3, track="agent_regret")), Side(OURS, FIGURE_3)),
        at_most=1.15,
    ),
    Target("Figure 3: peak megabytes", m.peak_megabytes(FIGURE_3), at_most=1500),
    Target(
        "Figure 3: compiles for other numbers", m.compiles_for_other_numbers(FIGURE_3), at_most=0
    ),
    Target(
        "Figure 3: speed of two cores against one",
        m.time_ratio(Side(OURS, FIGURE_3, cores=1), Side(OURS, FIGURE_3, _TWO)),
        at_least=1.5,
    ),
    _seconds("Async-LinUCB", Job(("AsyncLinUCB",))),
    _seconds("OFUL", Job(("OFUL",))),
    _seconds("DisBE-LUCB", DISBELUCB),
    Target(
        "Planned LinUCB: time against DisBE-LUCB",
        m.time_ratio(Side(OURS, PLANNED), Side(OURS, DISBELUCB)),
        at_most=2,
    ),
    _flat_memory("Planned LinUCB", replace(PLANNED, seeds=4)),
    _speed("DisLinUCB", DISLINUCB, NUMBA, 1.5),
    _seconds("Lazy Private-FedLinUCB", PRIVATE),
    *(target for name in FAMILY_OF for target in _against_its_numpy(name)),
    *(
        _speed(f"{name} with 100 agents", Job((name,), 100, 4, 10, rounds=1_000), ITS_NUMPY)
        for name, family in FAMILY_OF.items()
        if family == "graphs"
    ),
    Target(
        "d = 80: time against one BLAS thread",
        m.time_ratio(Side(OURS, _WIDE), Side(OURS, _WIDE, one_blas_thread=True)),
        at_most=1.2,
    ),
    *(
        Target(f"First try, whole process, {name}: seconds", m.wait(whole_process, name))
        for name in ("uncached", "again")
    ),
    *(
        Target(
            f"First try, {name}: time against the first call",
            m.wait_ratio(one_process, name, "first"),
            at_most=share,
        )
        for name, share in {"new horizon": 0.2, "more seeds": 0.2, "fourth algorithm": 0.5}.items()
    ),
    Target("A step of Policy: microseconds", m.step_microseconds(_STEPPED, 0)),
    Target("A step of plain NumPy: microseconds", m.step_microseconds(_STEPPED, 1)),
    Target(
        "Loading a table of 99 MB: time against pandas",
        m.wait_ratio(large_table, "from_file", "pandas"),
        at_most=3,
    ),
    Target(
        "Loading a table of 99 MB again: time against pandas",
        m.wait_ratio(large_table, "from_file again", "pandas again"),
        at_most=3,
    ),
    Target(
        "Loading and playing events: time of 100,000 against 25,000",
        m.wait_ratio(many_events, "100,000", "25,000"),
        at_most=4.4,
    ),
    Target(
        "Loading 100,000 events: peak megabytes", m.wait(many_events, "megabytes"), at_most=1000
    ),
    Target(
        "A front of 1,000 entries on 20 seeds: time against running them",
        m.wait_ratio(large_search, "front", "simulate"),
        at_most=0.05,
    ),
    Target("make run, uncached: seconds", m.wait(make_run, "uncached"), at_most=90),
    Target("make run, again: seconds", m.wait(make_run, "again"), at_most=30),
]

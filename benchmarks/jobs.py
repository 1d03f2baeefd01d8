"""The jobs that the implementations run."""

from dataclasses import dataclass

# He et al.'s Figure 3.
ALPHA, GAMMA, BETA, BOX_NOISE = 1.0, 5.0, 0.5, 0.3
# Amani et al.'s Figure 1.
SETS, POOL_NOISE, DELTA = 100, 0.1, 0.01
SYNCHRONOUS = {"DisLinUCB", "DisBELUCB", "PlannedLinUCB", "PrivateFedLinUCB"}
# The problem of `reproduce beyond-linear` that each runs on, and its settings.
BEYOND_LINEAR: dict[str, tuple[str, dict[str, float]]] = {
    "UCBGLM": ("clicks", {}),
    "GLOC": ("clicks", {"theta_norm": 2}),
    "FedGLBUCB": ("clicks", {"threshold": 1, "theta_norm": 2}),
    "DLinUCB": ("flip", {"discount": 0.99}),
    "SWLinUCB": ("flip", {"window": 100}),
    "CWOFUL": ("attack", {"width_cap": 0.2}),
    "CLUB": ("clusters", {"split": 0.5}),
    "HetoFedBandit": ("explored", {"threshold": 1, "explore_rounds": 10}),
}
# The algorithms that race a NumPy version of their own, which is in `baselines/plain_FAMILY.py`.
FAMILY_OF = {
    **dict.fromkeys(BEYOND_LINEAR, "beyond_linear"),
    **dict.fromkeys(("MPUCB", "DDUCB", "DLUCB", "RCDLUCB"), "graphs"),
    **dict.fromkeys(("Fourier", "DisKernelUCB"), "kernels"),
    **dict.fromkeys(("LinGapE", "FALinPE"), "best_arm"),
}


@dataclass(frozen=True)
class Job:
    """Synchronous algorithms run on Figure 1's problem, and the others on Figure 3's."""

    algorithms: tuple[str, ...] = ("FedLinUCB",)
    agents: int = 15
    dim: int = 25
    arms: int = 25
    rounds: int = 30_000
    seeds: int = 20
    dtype: str = "float64"
    # Only this package reads the rest.
    alpha: float = ALPHA
    scale: float = 1.0  # changes every number of the job, but no size
    delay: int = 0  # in both directions
    track: str = ""
    call: str = "simulate"  # or "rollout", for one call of `jit(vmap(rollout))`
    settings: int = 1  # of FedLinUCB, in a sweep of alpha about its value

    @property
    def synchronous(self) -> bool:
        return not SYNCHRONOUS.isdisjoint(self.algorithms)

    @property
    def family(self) -> str | None:
        return FAMILY_OF.get(self.algorithms[0])

    @property
    def pulls(self) -> int:
        """The most pulls, since a run that seeks the best arm may stop sooner."""
        width = self.agents if self.synchronous or self.family not in (None, "best_arm") else 1
        return len(self.algorithms) * self.settings * self.seeds * self.rounds * width


FEDLINUCB = Job()
ONE_CALL = Job(call="rollout")
FIGURE_3 = Job(("OFUL", "FedLinUCB", "AsyncLinUCB"))
FIRST_TRY = Job(FIGURE_3.algorithms, dim=5, rounds=2_000, seeds=10)
DISLINUCB = Job(("DisLinUCB",), agents=10, dim=4, arms=20, rounds=100_000)
DISBELUCB = Job(("DisBELUCB",), agents=10, dim=4, arms=20, rounds=100_000)
PLANNED = Job(("PlannedLinUCB",), agents=10, dim=4, arms=20, rounds=100_000)
PRIVATE = Job(("PrivateFedLinUCB",), agents=10, dim=4, arms=20, rounds=30_000)

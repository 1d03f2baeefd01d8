"""The jobs that every implementation runs."""

from dataclasses import dataclass

# He et al.'s Figure 3.
ALPHA, GAMMA, BETA, BOX_NOISE = 1.0, 5.0, 0.5, 0.3
# Amani et al.'s Figure 1.
SETS, POOL_NOISE, DELTA = 100, 0.1, 0.01


@dataclass(frozen=True)
class Job:
    """DisLinUCB runs on Figure 1's problem, and the other algorithms on Figure 3's."""

    algorithms: tuple[str, ...] = ("FedLinUCB",)
    agents: int = 15
    dim: int = 25
    arms: int = 25
    rounds: int = 30_000
    seeds: int = 20
    dtype: str = "float64"

    @property
    def synchronous(self) -> bool:
        return "DisLinUCB" in self.algorithms

    @property
    def pulls(self) -> int:
        width = self.agents if self.synchronous else 1
        return len(self.algorithms) * self.seeds * self.rounds * width


FEDLINUCB = Job()
FIGURE_3 = Job(("OFUL", "FedLinUCB", "AsyncLinUCB"))
DISLINUCB = Job(("DisLinUCB",), agents=10, dim=4, arms=20, rounds=100_000)

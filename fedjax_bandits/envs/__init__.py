"""Environments: the arms on offer, and what they pay."""

from fedjax_bandits.envs.arms import Arms
from fedjax_bandits.envs.classification import Classification
from fedjax_bandits.envs.clicks import Clicks
from fedjax_bandits.envs.clustered import Clustered
from fedjax_bandits.envs.drifting import Drifting
from fedjax_bandits.envs.events import Events
from fedjax_bandits.envs.fixed_per_agent import FixedPerAgent
from fedjax_bandits.envs.hypercube import Hypercube
from fedjax_bandits.envs.logged import Logged
from fedjax_bandits.envs.lower_bound import LowerBound
from fedjax_bandits.envs.nonlinear import Nonlinear
from fedjax_bandits.envs.partly_shared import PartlyShared
from fedjax_bandits.envs.pool import Pool
from fedjax_bandits.envs.ratings import Ratings
from fedjax_bandits.envs.recorded import Recorded
from fedjax_bandits.envs.uniform_box import UniformBox

__all__ = [
    "Arms",
    "Classification",
    "Clicks",
    "Clustered",
    "Drifting",
    "Events",
    "FixedPerAgent",
    "Hypercube",
    "Logged",
    "LowerBound",
    "Nonlinear",
    "PartlyShared",
    "Pool",
    "Ratings",
    "Recorded",
    "UniformBox",
]

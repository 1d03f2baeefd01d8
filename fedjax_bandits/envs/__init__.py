"""Environments: the arms on offer, and what they pay."""

from fedjax_bandits.envs.classification import Classification
from fedjax_bandits.envs.pool import Pool
from fedjax_bandits.envs.ratings import Ratings
from fedjax_bandits.envs.recorded import Recorded
from fedjax_bandits.envs.uniform_box import UniformBox

__all__ = [
    "Classification",
    "Pool",
    "Ratings",
    "Recorded",
    "UniformBox",
]

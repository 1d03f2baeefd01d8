"""The interfaces, and the small types that pass between them.

Everything is written for one run. Arrays of floats have JAX's default precision, which
`simulate` sets from its `dtype`.
"""

from fedjax_bandits.protocols.algorithm import Algorithm, Offer, Pull, written_for
from fedjax_bandits.protocols.arrivals import Arrivals
from fedjax_bandits.protocols.environment import Draw, Environment
from fedjax_bandits.protocols.problem import (
    CompactProbabilities,
    DecisionPool,
    Problem,
    likeliest_sets,
    set_shares,
)
from fedjax_bandits.protocols.traffic import DIRECTIONS, Traffic, whole

__all__ = [
    "DIRECTIONS",
    "Algorithm",
    "Arrivals",
    "CompactProbabilities",
    "DecisionPool",
    "Draw",
    "Environment",
    "Offer",
    "Problem",
    "Pull",
    "Traffic",
    "likeliest_sets",
    "set_shares",
    "whole",
    "written_for",
]

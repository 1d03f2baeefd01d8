"""A fast JAX simulator for federated and distributed bandits."""

import importlib
from typing import TYPE_CHECKING, Any

from fedjax_bandits import arrivals, bounds, envs, graphs, kernels, links
from fedjax_bandits.algorithms.baselines.most_popular import MostPopular
from fedjax_bandits.algorithms.baselines.uniform_random import UniformRandom
from fedjax_bandits.algorithms.batched.batch_linucb_dg import BatchLinUCBDG
from fedjax_bandits.algorithms.batched.decbe_lucb import DecBELUCB
from fedjax_bandits.algorithms.batched.disbe_lucb import DisBELUCB
from fedjax_bandits.algorithms.batched.planned_linucb import PlannedLinUCB
from fedjax_bandits.algorithms.best_arm.falinpe import FALinPE
from fedjax_bandits.algorithms.best_arm.lingape import LinGapE
from fedjax_bandits.algorithms.clustered.club import CLUB
from fedjax_bandits.algorithms.clustered.hetofedbandit import HetoFedBandit
from fedjax_bandits.algorithms.gossip.dducb import DDUCB
from fedjax_bandits.algorithms.gossip.dlucb import DLUCB
from fedjax_bandits.algorithms.gossip.mpucb import MPUCB
from fedjax_bandits.algorithms.gossip.rc_dlucb import RCDLUCB
from fedjax_bandits.algorithms.linear.aggregates import GeometricMedian
from fedjax_bandits.algorithms.linear.async_linucb import AsyncLinUCB
from fedjax_bandits.algorithms.linear.async_linucb_am import AsyncLinUCBAM
from fedjax_bandits.algorithms.linear.dislinucb import DisLinUCB
from fedjax_bandits.algorithms.linear.fedlinucb import FedLinUCB
from fedjax_bandits.algorithms.linear.learner import SelfNormalized
from fedjax_bandits.algorithms.linear.linucb import LinUCB
from fedjax_bandits.algorithms.linear.oful import OFUL, Isolated
from fedjax_bandits.algorithms.linear.upload_rules import DeterminantRule, Unsent, UploadRule
from fedjax_bandits.algorithms.logistic.fedglb_ucb import FedGLBUCB
from fedjax_bandits.algorithms.logistic.gloc import GLOC
from fedjax_bandits.algorithms.logistic.ucb_glm import UCBGLM
from fedjax_bandits.algorithms.nonlinear.diskernelucb import DisKernelUCB
from fedjax_bandits.algorithms.nonlinear.fourier import Fourier
from fedjax_bandits.algorithms.phased.delb import DELB
from fedjax_bandits.algorithms.phased.fedpe import FedPE
from fedjax_bandits.algorithms.private.feducb import FedUCB
from fedjax_bandits.algorithms.private.private_fedlinucb import PrivateFedLinUCB
from fedjax_bandits.algorithms.robust.cw_oful import CWOFUL
from fedjax_bandits.algorithms.robust.dlinucb import DLinUCB
from fedjax_bandits.algorithms.robust.swlinucb import SWLinUCB
from fedjax_bandits.checking.checker import check_algorithm
from fedjax_bandits.components import component, declare_built_in, static
from fedjax_bandits.engine.game import Game
from fedjax_bandits.engine.rollout import Rollout, rollout
from fedjax_bandits.interfaces import (
    SERVER,
    Algorithm,
    Arrivals,
    Coded,
    DecisionPool,
    Draw,
    Each,
    Environment,
    Link,
    Metric,
    Moment,
    Offer,
    Parcel,
    Post,
    Problem,
    Pull,
    Route,
    Shortcut,
    Snapshot,
    Sparse,
    Traffic,
)
from fedjax_bandits.network.federated import Federated
from fedjax_bandits.network.inbox import Inbox
from fedjax_bandits.network.networked import Networked
from fedjax_bandits.network.peer import Peer
from fedjax_bandits.simulation.random_search import sample
from fedjax_bandits.simulation.sweeps import sweep
from fedjax_bandits.version import __version__ as __version__

if TYPE_CHECKING:
    from fedjax_bandits.plotting.plots import plot
    from fedjax_bandits.results.estimation import estimate
    from fedjax_bandits.results.fronts import front
    from fedjax_bandits.results.merging import merge
    from fedjax_bandits.results.scaling import slope
    from fedjax_bandits.results.statistics import compare, summary
    from fedjax_bandits.results.tables import table
    from fedjax_bandits.results.tuning import best
    from fedjax_bandits.simulation.inspection import inspect
    from fedjax_bandits.simulation.policy import Policy
    from fedjax_bandits.simulation.policy_decisions import Decision
    from fedjax_bandits.simulation.simulate import simulate
    from fedjax_bandits.storage.result_file import load, save

declare_built_in()

# These need table and plotting libraries, which users of the kernels should not have to load.
_LAZY = {
    "Decision": "simulation.policy_decisions",
    "Policy": "simulation.policy",
    "best": "results.tuning",
    "compare": "results.statistics",
    "estimate": "results.estimation",
    "front": "results.fronts",
    "inspect": "simulation.inspection",
    "load": "storage.result_file",
    "merge": "results.merging",
    "plot": "plotting.plots",
    "save": "storage.result_file",
    "simulate": "simulation.simulate",
    "slope": "results.scaling",
    "summary": "results.statistics",
    "table": "results.tables",
}

__all__ = [
    "CLUB",
    "CWOFUL",
    "DDUCB",
    "DELB",
    "DLUCB",
    "GLOC",
    "MPUCB",
    "OFUL",
    "RCDLUCB",
    "SERVER",
    "UCBGLM",
    "Algorithm",
    "Arrivals",
    "AsyncLinUCB",
    "AsyncLinUCBAM",
    "BatchLinUCBDG",
    "Coded",
    "DLinUCB",
    "DecBELUCB",
    "Decision",
    "DecisionPool",
    "DeterminantRule",
    "DisBELUCB",
    "DisKernelUCB",
    "DisLinUCB",
    "Draw",
    "Each",
    "Environment",
    "FALinPE",
    "FedGLBUCB",
    "FedLinUCB",
    "FedPE",
    "FedUCB",
    "Federated",
    "Fourier",
    "Game",
    "GeometricMedian",
    "HetoFedBandit",
    "Inbox",
    "Isolated",
    "LinGapE",
    "LinUCB",
    "Link",
    "Metric",
    "Moment",
    "MostPopular",
    "Networked",
    "Offer",
    "Parcel",
    "Peer",
    "PlannedLinUCB",
    "Policy",
    "Post",
    "PrivateFedLinUCB",
    "Problem",
    "Pull",
    "Rollout",
    "Route",
    "SWLinUCB",
    "SelfNormalized",
    "Shortcut",
    "Snapshot",
    "Sparse",
    "Traffic",
    "UniformRandom",
    "Unsent",
    "UploadRule",
    "arrivals",
    "best",
    "bounds",
    "check_algorithm",
    "compare",
    "component",
    "envs",
    "estimate",
    "front",
    "graphs",
    "inspect",
    "kernels",
    "links",
    "load",
    "merge",
    "plot",
    "rollout",
    "sample",
    "save",
    "simulate",
    "slope",
    "static",
    "summary",
    "sweep",
    "table",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

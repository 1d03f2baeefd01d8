"""Pure array functions for your own JAX code.

Each is written for one agent and one run; `vmap` adds the rest. They import nothing else of
this package, and work in the precision of their inputs.
"""

from fedjax_bandits.kernels.branching import when
from fedjax_bandits.kernels.choice import best_arm
from fedjax_bandits.kernels.confidence import (
    optimistic_scores,
    sampled_scores,
    self_normalized_radius,
    squared_widths,
)
from fedjax_bandits.kernels.health import fit_risk, update_risk
from fedjax_bandits.kernels.privacy import (
    SumTree,
    add_to_tree,
    empty_tree,
    gaussian_privacy_delta,
    tree_total,
    zcdp_noise_std,
)
from fedjax_bandits.kernels.ridge import (
    RidgeModel,
    Sums,
    add_sums,
    empty_sums,
    fit_model,
    prior_model,
    pull_sums,
    update_model,
)
from fedjax_bandits.kernels.trigger import determinant_gain, trigger_fires

__all__ = [
    "RidgeModel",
    "SumTree",
    "Sums",
    "add_sums",
    "add_to_tree",
    "best_arm",
    "determinant_gain",
    "empty_sums",
    "empty_tree",
    "fit_model",
    "fit_risk",
    "gaussian_privacy_delta",
    "optimistic_scores",
    "prior_model",
    "pull_sums",
    "sampled_scores",
    "self_normalized_radius",
    "squared_widths",
    "tree_total",
    "trigger_fires",
    "update_model",
    "update_risk",
    "when",
    "zcdp_noise_std",
]

"""FedLinUCB (He, Wang, Min and Gu 2022)."""

import math

from fedjax_bandits import validation
from fedjax_bandits.algorithms.linucb import UploadingLearner
from fedjax_bandits.components import component
from fedjax_bandits.parts.upload_rules import DeterminantRule, UploadRule


@component
class FedLinUCB(UploadingLearner):
    """Asynchronous federated LinUCB (He, Wang, Min and Gu 2022).

    An agent chooses with the (V, b) that it last downloaded, and gathers unsent sums (S, u).
    Once det(V + S) > (1 + alpha) det V, it uploads them and downloads the server's totals.
    With several agents a round they act in turn, which is the paper's episodic Algorithm 2.

    Args:
        alpha: The trigger. 0 uploads every pull; infinity never uploads, and so never learns.
            `LinUCB` describes the other arguments.

    >>> import fedjax_bandits as fb, numpy as np
    >>> ones = fb.envs.Recorded(np.ones((30, 1, 1)), np.ones((30, 1)))
    >>> run = fb.simulate(fb.FedLinUCB(alpha=1), ones, fb.arrivals.Uniform(1), rounds=30, seeds=1)
    >>> uploads = run["messages"].sel(direction="up").squeeze().diff("round")
    >>> uploads["round"][uploads > 0].values.tolist()
    [2, 6, 14, 30]
    """

    alpha: float = 1.0
    act_on_unsent = False

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.at_least("alpha", self.alpha, 0)

    @property
    def upload(self) -> UploadRule:  # type: ignore[override]
        return DeterminantRule(self.alpha)

    @classmethod
    def paper(
        cls,
        *,
        agents: int,
        dim: int,
        rounds: int,
        noise_std: float = 1.0,
        delta: float = 0.01,
        alpha: float | None = None,
        ridge: float = 1.0,
        theta_norm: float = 1.0,
        feature_norm: float = 1.0,
    ) -> "FedLinUCB":
        """Use the radius of Lemma C.1, which holds with probability 1 - delta.

        `rounds` is the paper's T, the pulls of all agents together. `alpha` defaults to
        1 / agents^2, which keeps the radius within a constant factor of a single learner's.
        """
        for name, size in {"agents": agents, "dim": dim, "rounds": rounds}.items():
            validation.count(name, size)
        alpha = agents**-2.0 if alpha is None else alpha
        scales = {"theta_norm": theta_norm, "feature_norm": feature_norm}
        for name, value in {"alpha": alpha, "ridge": ridge, **scales}.items():
            validation.positive(name, value)
        validation.non_negative("noise_std", noise_std)
        validation.probability("delta", delta)
        growth = 1 + rounds * feature_norm**2 / (min(alpha, 1) * ridge)
        bias = math.sqrt(ridge) * theta_norm
        alone = noise_std * math.sqrt(dim * math.log(growth / delta)) + bias
        delay = math.sqrt(1 + agents * alpha) + agents * math.sqrt(2 * alpha)
        return cls(alpha, beta=bias + delay * alone, ridge=ridge)

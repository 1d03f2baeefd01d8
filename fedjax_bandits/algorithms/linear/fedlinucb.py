"""FedLinUCB (He, Wang, Min and Gu 2022)."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax.stacks import stack, take, zeros_like
from fedjax_bandits.algorithms.linear import models
from fedjax_bandits.algorithms.linear.learner import RidgeLearner
from fedjax_bandits.algorithms.linear.server import (
    Server,
    Totals,
    Upload,
    new_server,
    packed,
    with_fit,
)
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import Moment, Offer, Problem, Pull, Shortcut
from fedjax_bandits.interfaces.left_out import Rewards, or_one
from fedjax_bandits.interfaces.presets import (
    FROM_PROBLEM,
    Preset,
    made_for,
    preset_field,
    preset_radius,
    sizes_optional,
)
from fedjax_bandits.kernels import RidgeModel, Sums
from fedjax_bandits.kernels.trigger import UNKNOWN_GAIN
from fedjax_bandits.network.federated import Federated


class Agent(NamedTuple):
    downloaded: RidgeModel  # V and b, the paper's Sigma_m and b_m, with the estimate V^-1 b
    unsent: Sums  # S and u, the paper's Sigma_loc and b_loc
    gain: Float[Array, ""]  # an upper bound on ln det(V + S) - ln det V
    synced_round: Int[Array, ""]  # the round of its last upload
    synced_pulls: Int[Array, " models"]  # the number of pulls in its last download


@component
class FedLinUCB(RidgeLearner, Federated):
    """Asynchronous federated LinUCB.

    Algorithm 1 of He, Wang, Min and Gu (2022), "A Simple and Provably Efficient Algorithm for
    Asynchronous Federated Contextual Linear Bandits". When an agent is active:

    1. It plays the arm with the highest x' V^-1 b + beta sqrt(x' V^-1 x), where V and b are what
       it last downloaded.
    2. It adds x x' and r x to its unsent sums S and u.
    3. If det(V + S) > (1 + alpha) det V, it uploads S and u, and clears them.
    4. The server adds them to its totals, and sends the totals to that agent alone.
    5. The agent takes the totals as its V and b.

    With several agents a round they act in turn, which is the paper's episodic Algorithm 2.

    Args:
        alpha: The trigger. 0 uploads every pull; infinity never uploads, and so never learns.
        beta: The confidence radius: a number, a `SelfNormalized`, or an Optax schedule of the
            number of rounds already played. By default it is the environment's reward scale.
        ridge: The regulariser, which the papers call lambda.
        choice: `"ucb"` for the highest upper bound, or `"thompson"` for the best arm under a
            parameter drawn from N(estimate, beta^2 V^-1).

    >>> import fedjax_bandits as fb, numpy as np
    >>> ones = fb.envs.Recorded(np.ones((30, 1, 1)), np.ones((30, 1)))
    >>> run = fb.simulate(fb.FedLinUCB(alpha=1), ones, fb.arrivals.Uniform(1), rounds=30, seeds=1)
    >>> uploads = run["messages"].sel(direction="up").squeeze().diff("round")
    >>> uploads["round"][uploads > 0].values.tolist()
    [2, 6, 14, 30]
    """

    alpha: float = 1.0
    _preset: Preset | None = preset_field()

    # The algorithm. Line numbers are those of Algorithm 2, whose steps are Algorithm 1's.
    #
    # The simulator calls `choose` and `observe` for each active agent (lines 2 to 7). If `observe`
    # and then `confirm` return true, it calls `send`, `serve` and `receive`. Every other agent
    # keeps its state (lines 17 and 21).
    #
    # Sums and models have a first axis of `problem.models`, which is 1 in the paper's setting. Then
    # `take(x, 0)` is the only model, `add_to_model` is `kernels.add_sums`, `packed(sums).rows` is
    # `sums`, and `on_changed(changed, f, *args)` is `f(*args)` if `changed`, or else `otherwise`.

    def start(self, problem: Problem, key: PRNGKeyArray) -> tuple[Agent, Server]:
        """Line 1: every agent and the server have V = ridge I and b = 0, and S = 0 and u = 0."""
        prior = stack(kernels.prior_model(problem.dim, self.ridge), problem.models)
        nothing = stack(kernels.empty_sums(problem.dim), problem.models)
        agent = Agent(prior, nothing, jnp.zeros(()), jnp.int32(0), nothing.pulls)
        return agent, new_server(problem, self.ridge)

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        """Line 6: play the arm with the highest x' V^-1 b + beta sqrt(x' V^-1 x)."""
        if problem.models > 1 or self.choice != "ucb":  # these go beyond the paper
            return self._pick(agent.downloaded, offer)
        model = take(agent.downloaded, 0)
        beta = self._radius(model, offer.round, problem.models)  # `self.beta`, if that is a number
        return kernels.optimistic_arm(model, offer.features, beta, offer.available, offer.bits)

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, Array]:
        """Line 8: add x x' to S and r x to u.

        The test of line 9 costs d^3, so `confirm` makes it only if a cheap bound allows a yes. A
        pull raises ln det(V + S) by at most ln(1 + x' V^-1 x).
        """
        new = kernels.pull_sums(pull.features, pull.reward, pull.active)
        unsent = models.add_to_model(problem, agent.unsent, pull, new)
        factor = take(agent.downloaded.factor, models.model_of(problem, pull))
        bound = agent.gain + jnp.log1p(kernels.squared_widths(factor, pull.features))
        return agent._replace(unsent=unsent, gain=bound), self._fires(bound)

    def confirm(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Array]:
        """Line 9: upload if ln det(V + S) - ln det V > ln(1 + alpha)."""
        gains = models.on_changed(
            agent.unsent.pulls > 0,
            kernels.determinant_gain,
            agent.downloaded.factor,
            agent.unsent.gram,
            otherwise=jnp.zeros(problem.models),
        )
        return agent._replace(gain=gains.sum()), self._fires(gains.sum())

    def _fires(self, gain: Array) -> Array:
        return kernels.trigger_fires(gain, jnp.log1p(self.alpha))

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Upload]:
        """Lines 10 and 12: send S and u, and clear them."""
        upload = Upload(packed(agent.unsent), agent.synced_pulls)
        cleared = agent._replace(unsent=zeros_like(agent.unsent), gain=jnp.zeros(()))
        return cleared._replace(synced_round=now.round), upload

    def serve(
        self, problem: Problem, server: Server, upload: Upload, now: Moment
    ) -> tuple[Server, Totals, Array]:
        """Lines 11 and 13: add S and u to the totals, and send those to `now.agent` alone.

        To save time, the server also computes line 15, and attaches it as a `Shortcut` that is
        not counted as traffic. `with_fit` stores the totals and that fit as the server's state.
        """
        uploaded = upload.sums.rows
        sums = kernels.add_sums(server.sums, uploaded)
        fitted = self._fitted(sums, uploaded.pulls > 0, server.models)
        totals = Totals(packed(sums, sums.pulls != upload.synced_pulls), Shortcut(fitted))
        return with_fit(server, sums, fitted, uploaded.pulls[None]), totals, now.agent

    def receive(self, problem: Problem, agent: Agent, totals: Totals, now: Moment) -> Agent:
        """Lines 14 and 15: take the totals as V and b, and fit them unless the server's fit came.

        Only over a link that delays can a download be out of date, or find new unsent pulls.
        """
        sums = totals.sums.rows
        newer = sums.pulls > agent.synced_pulls
        return agent._replace(
            downloaded=totals.models.or_else(lambda: self._fitted(sums, newer, agent.downloaded)),
            gain=jnp.where(agent.unsent.pulls.any(), UNKNOWN_GAIN, agent.gain),
            synced_pulls=jnp.maximum(sums.pulls, agent.synced_pulls),
        )

    def _fitted(self, sums: Sums, changed: Array, before: RidgeModel) -> RidgeModel:
        """Line 15: V = ridge I + the total of S, and the estimate is V^-1 b."""
        ridges = stack(self.ridge, len(changed))
        return models.on_changed(changed, kernels.fit_model, sums, ridges, otherwise=before)

    # Settings and diagnostics.

    @classmethod
    @sizes_optional
    def paper(
        cls,
        *,
        agents: int = FROM_PROBLEM,
        dim: int = FROM_PROBLEM,
        rounds: int = FROM_PROBLEM,
        noise_std: float | None = None,
        delta: float = 0.01,
        alpha: float | None = None,
        ridge: float = 1.0,
        theta_norm: float | None = None,
        feature_norm: float = 1.0,
    ) -> "FedLinUCB":
        """Use the radius of Lemma C.1, which holds with probability 1 - delta.

        `rounds` is the paper's T, the pulls of all agents together. `alpha` defaults to
        1 / agents^2, which keeps the radius within a constant factor of a single learner's. Sizes
        that are left out are each problem's own. A problem that differs from given ones is refused.

        `noise_std` and `theta_norm` default to the environment's noise and reward scale. Until the
        preset is run, its `beta` shows the radius for a value of 1.
        """
        for name, size in {"agents": agents, "dim": dim, "rounds": rounds}.items():
            validation.count(name, size)
        alpha = agents**-2.0 if alpha is None else alpha
        follows_noise, follows_scale = noise_std is None, theta_norm is None
        noise, norm = or_one(noise_std), or_one(theta_norm)
        scales = {"theta_norm": norm, "feature_norm": feature_norm}
        for name, value in {"alpha": alpha, "ridge": ridge, **scales}.items():
            validation.positive(name, value)
        validation.non_negative("noise_std", noise)
        validation.probability("delta", delta)
        growth = 1 + rounds * feature_norm**2 / (min(alpha, 1) * ridge)
        bias, spread = math.sqrt(ridge) * norm, math.sqrt(dim * math.log(growth / delta))
        delay = math.sqrt(1 + agents * alpha) + agents * math.sqrt(2 * alpha)
        slopes = Preset(
            beta_per_noise=follows_noise * delay * spread,
            beta_per_scale=follows_scale * (1 + delay) * math.sqrt(ridge),
        )
        preset = cls(alpha, beta=bias + delay * (noise * spread + bias), ridge=ridge)
        return made_for(preset, slopes, agents=agents, dim=dim, pulls=rounds)

    def _left_out(self, rewards: Rewards) -> dict[str, Any]:
        return super()._left_out(rewards) | preset_radius(self, rewards)

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.at_least("alpha", self.alpha, 0)

    def acting_estimates(self, problem: Problem, state: Any) -> Array:
        return state.agents.downloaded.estimate

    def rounding_risk(self, problem: Problem, state: Any) -> Array:
        # A NaN gain would never fire again, and nothing else would show it.
        return jnp.where(jnp.isfinite(state.agents.gain).all(), state.server.risk, jnp.nan)

    # Speed. None of this changes a result.

    pairwise = True

    def plays_stretches(self, problem: Problem) -> bool:
        return True

    def observe_many(self, problem: Problem, agent: Agent, pulls: Pull) -> tuple[Agent, Array]:
        unsent = models.gather_many(problem, agent.unsent, pulls)
        gain, after_each = models.gain_bounds(problem, agent.downloaded, agent.gain, pulls)
        return agent._replace(unsent=unsent, gain=gain), self._fires(after_each)

"""DisBE-LUCB (Amani, Lattimore, Gyorgy and Yang 2023)."""

import functools
import math
from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax import control
from fedjax_bandits._jax.stacks import put
from fedjax_bandits.algorithms.batched import batches, settings
from fedjax_bandits.algorithms.batched.batches import Agent, Batch, Learner, Report
from fedjax_bandits.algorithms.batched.distributions import as_believed
from fedjax_bandits.algorithms.batched.policies import Survivors
from fedjax_bandits.components import component, static
from fedjax_bandits.interfaces import Arrivals, Coded, Moment, Offer, Problem, Pull
from fedjax_bandits.interfaces.left_out import Rewards, or_one, scale_for
from fedjax_bandits.interfaces.presets import (
    FROM_PROBLEM,
    Preset,
    made_for,
    preset_field,
    sizes_optional,
)
from fedjax_bandits.interfaces.traffic import BITS
from fedjax_bandits.kernels import RidgeModel, Sums
from fedjax_bandits.network.federated import Federated


@component
class DisBELUCB(settings.BatchSettings, Federated):
    """Distributed batch elimination with a server.

    Algorithm 1 of Amani, Lattimore, Gyorgy and Yang (2023), "Distributed Contextual Linear Bandits
    with Minimax Optimal Communication Cost". In each batch:

    1. All N agents play a fixed policy on the arms that survive.
    2. Each sends only u = sum x y over the first n rounds, which are half the batch.
    3. The server returns the total of u to all.
    4. Each agent works out Lambda and the estimate, as below.
    5. From then on, it drops an arm whose x' estimate + beta sqrt(x' Lambda^-1 x) is below
       another's lower bound. Ties to a relative 1e-6 stay.
    6. It plans the next policy with ExpPol, the paper's way to explore the survivors evenly.

    The mean in Lambda is over the known distribution of decision sets and the policy just played:

        Lambda = ridge I + N n E[x x'],    estimate = Lambda^-1 (total of u).

    The defaults are practical values; `paper` gives the theory's.

    Args:
        beta: The width of the intervals. The default, the environment's reward scale, is a tuned
            value and no confidence radius. Do not scale it by the noise: most of the error comes
            from taking the mean of x x'.
        ridge: The regulariser, which the papers call lambda.
        batches: The number of batches, M. A number that the paper's grid cannot fit into the run is
            refused. By default the grid is that for 1 + log2(ln(N T / d) / 2 + 1), rounded up.
        exploration: The sets that ExpPol learns from. The default, `"shared"`, departs from the
            paper: it draws them from a random stream that all agents know, which costs no
            messages. `"own"` is the paper's (5): the sets that each agent met in the batch's second
            half, or private draws if there is no pool. Agents' policies then differ, which biases
            the estimate. `"g_optimal"` skips ExpPol and always plays the G-optimal design.
        warm_start: Play the G-optimal design in the first batch, in place of uniform arms.
        gram_samples: Estimate E[x x'] from this many sampled sets (Appendix B.4). It is needed
            if the env has no finite pool. Fewer than N n in the longest batch costs regret.
        resolution: Round each entry of u to a multiple of this, and count the bits that it
            takes (Appendix B.3). Entries are clipped at n `reward_bound`.
        reward_bound: A bound on the mean size of an entry of x y, which only `resolution` needs. By
            default it is the environment's reward scale.
        believed: The chances of a pool's sets as the agents believe them (Remark 4.3), `[sets]` or
            `[agents, sets]`. All agents use them in place of the true ones, so row i is what they
            believe of agent i, and E[x x'] is over the mean row.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.Pool(dim=2, arms=3, sets=4), fb.arrivals.Everyone(4)
    >>> result = fb.simulate(fb.DisBELUCB(batches=3), env, arrivals, rounds=200, seeds=1)
    >>> result["scalars"].isel(round=-1).squeeze().values.tolist()  # up, down, peer
    [16, 16, 0]
    """

    gram_samples: int | None = static(default=None, kw_only=True)
    _: KW_ONLY
    resolution: float | None = None
    reward_bound: float | None = None
    believed: Any = None
    _preset: Preset | None = preset_field()

    # The algorithm. Line numbers are those of Algorithm 1, and n is its T_m / 2, rounded down.
    #
    # The simulator calls `choose` and `observe` in every round (lines 3 and 4). When `observe`
    # returns true, it calls `send`, `serve` and `receive`. The last batch runs to round T and skips
    # lines 8 to 10, since nothing would use them. In batch m, an agent's state holds:
    #
    #   finished         m - 1, until `in_next_batch` adds 1 and clears `gathered`
    #   batch            n as `estimating`, and the batch's last round as `end`
    #   gathered         u so far, as `reward_sums`, and the number of pulls in it
    #   learner.models   Lambda_k and theta_k for k = 1 to m - 1; k = 0 would keep every arm
    #   learner.policy   pi_m-1: `kernels.mixed_softmax_policy` on the survivors of a set

    def _grid_of(self, problem: Problem, count: int | None) -> list[Batch]:
        """Line 2: each batch's n and its length T_m, for M = `count`. `_grid` passes `batches`."""
        lengths = kernels.batch_lengths(
            agents=problem.agents, dim=problem.dim, rounds=problem.rounds, batches=count
        )
        return batches.batch_grid([length // 2 for length in lengths], lengths, problem.rounds)

    def start(self, problem: Problem, key: PRNGKeyArray) -> tuple[Agent, Report]:
        """Line 2: theta = 0, Lambda = ridge I, and a first policy, which by default is uniform."""
        agent = batches.first_agent(self, problem, key)
        return agent, batches.report_of(agent)

    def _survivors(self, models: RidgeModel, finished: Array) -> Survivors:
        """Line 5: return a function from a decision set to the arms that every batch so far keeps.

        `or_one(self.beta)` is `beta`, or 1 if that was left out and no environment has set it.
        """
        return functools.partial(kernels.surviving_arms, models, finished, or_one(self.beta))

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        """Line 6: draw an arm from the policy, among the survivors."""
        models, policy = agent.learner
        return policy.draw_arm(self._survivors(models, agent.finished), offer)

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, Array]:
        """Line 8: u sums x y over the batch's first n rounds, and is sent when the batch ends."""
        in_first_n = batches.is_estimating(agent, pull.round)
        u = agent.gathered.reward_sums + jnp.where(in_first_n, pull.features * pull.reward, 0)
        agent = batches.with_pulls_counted(agent, agent.gathered._replace(reward_sums=u), pull)
        return agent, pull.round == agent.batch.end

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Coded]:
        """Line 8: send u. Also keep E[x x'] under the policy that was just played, for (3)."""
        problem = as_believed(problem, self.believed)
        upload = Report(agent.finished, agent.gathered.pulls, agent.gathered.reward_sums)
        models, policy = agent.learner
        survivors = self._survivors(models, agent.finished)
        mean_gram = policy.mean_gram(problem, survivors, batches.gram_key(agent), self.gram_samples)
        agent = batches.in_next_batch(self._grid(problem), agent, mean_gram)
        return agent, self._rounded(problem, upload, senders=1)

    def serve(
        self, problem: Problem, server: Report, uploads: Coded, now: Moment
    ) -> tuple[Report, Coded, bool]:
        """Line 9: send the sum of u to all agents (`True`). Its `pulls` is N n if none was lost."""
        total = batches.sum_of_reports(server, uploads.content)
        return total, self._rounded(problem, total, senders=problem.agents), True

    def receive(self, problem: Problem, agent: Agent, answer: Coded, now: Moment) -> Agent:
        """Line 10: work out Lambda, theta and the next policy."""
        problem, total = as_believed(problem, self.believed), answer.content

        def learn(agent: Agent) -> Agent:
            # (3) and (4): Lambda = ridge I + N n E[x x'], and theta = Lambda^-1 (sum of u).
            sums = Sums(total.pulls * agent.ended.mean_gram, total.reward_sum, total.pulls)
            models = put(agent.learner.models, total.batch, kernels.fit_model(sums, self.ridge))
            # The next policy is ExpPol(ridge / (N n), S), and ridge / (N n) = 2 lambda / (N T_m).
            # `renewed` forms S of (5), the new survivors of each of `sets`, and calls `exp_pol`.
            exp_pol = functools.partial(kernels.exploration_policy, ridge=self.ridge / total.pulls)
            sets = batches.exploration_sets(self, problem, agent, now.agent)
            survivors = self._survivors(models, agent.finished)
            learner = Learner(
                models, agent.learner.policy.renewed(problem, survivors, exp_pol, sets)
            )
            return batches.with_learner(self._grid(problem), agent, learner, total, self.ridge)

        # Over perfect links this is `learn(agent)`. Only a delayed total is ever ignored.
        return control.provided(batches.is_of_use(problem, agent, total, now), learn, agent)

    def _rounded(self, problem: Problem, report: Report, senders: int) -> Coded:
        """Return u unchanged, or with a `resolution`, round it and count its bits (App. B.3)."""
        if self.resolution is None:
            return Coded(report, BITS)
        rounds = batches.batch_number(self._grid(problem), report.batch).estimating
        limit = senders * jnp.ceil(
            rounds * or_one(self.reward_bound) / jnp.asarray(self.resolution)
        )
        levels = jnp.clip(jnp.round(report.reward_sum / self.resolution), -limit, limit)
        return Coded(report._replace(reward_sum=self.resolution * levels), _bits(limit))

    # Settings and checks.

    @classmethod
    @sizes_optional
    def paper(
        cls,
        *,
        agents: int = FROM_PROBLEM,
        dim: int = FROM_PROBLEM,
        arms: int = FROM_PROBLEM,
        rounds: int = FROM_PROBLEM,
        delta: float = 0.01,
        exploration: str = "own",
        quantized: bool = False,
        gram_samples: int | None = None,
    ) -> "DisBELUCB":
        """Use the constants of Algorithm 1. `rounds` is the paper's T, the rounds of each agent.

        They are ridge = 5 ln(4 d T / delta) and beta = 6 sqrt(ln(2 K N T / delta)) + sqrt(ridge).
        `gram_samples` takes beta from Lemma B.3, at the largest error that it allows, and must be
        enough to keep within that error. `quantized` sets `resolution` to beta / (N sqrt(d T)), and
        then doubles beta. Sizes that are left out are each problem's own. A problem that differs
        from given ones is refused.
        """
        settings.check_paper_sizes(delta, agents=agents, dim=dim, arms=arms, rounds=rounds)
        ridge = 5 * math.log(4 * dim * rounds / delta)
        beta = 6 * math.sqrt(math.log(2 * arms * agents * rounds / delta)) + math.sqrt(ridge)
        validation.flag("quantized", quantized)
        if gram_samples is not None:
            validation.count("gram_samples", gram_samples)
            lengths = kernels.batch_lengths(agents=agents, dim=dim, rounds=rounds)
            pulls = agents * min(lengths)
            error = math.sqrt(ridge / pulls)
            if error >= 1:
                raise ValueError(
                    f"Lemma B.3 gives no beta for gram_samples at rounds={rounds}: a batch has "
                    f"only {pulls} pulls, and needs more than the ridge, {ridge:.0f}"
                )
            needed = _samples_needed(agents * max(lengths[:-1]), ridge, dim, delta / len(lengths))
            if gram_samples < needed:
                raise ValueError(
                    f"gram_samples={gram_samples} is too few for Lemma B.3, which needs the Gram "
                    f"matrix within sqrt(ridge / (N T_m)) in every batch; give {needed} or more"
                )
            beta = (beta - math.sqrt(ridge)) / math.sqrt(1 - error) + 4 * math.sqrt(ridge)
        preset = cls(
            beta=2 * beta if quantized else beta,
            ridge=ridge,
            exploration=exploration,
            gram_samples=gram_samples,
            resolution=beta / (agents * math.sqrt(dim * rounds)) if quantized else None,
        )
        return made_for(preset, agents=agents, dim=dim, arms=arms, rounds=rounds)

    def __post_init__(self) -> None:
        super().__post_init__()
        settings.read_knowledge(self)
        for name in ("resolution", "reward_bound"):
            if getattr(self, name) is not None:
                validation.positive(name, getattr(self, name))

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        settings.check_expected_gram(self, problem, arrivals, self._most_pulls(problem))
        super().check(problem, arrivals)

    def _left_out(self, rewards: Rewards) -> dict[str, Any]:
        if self.resolution is None:  # nothing is clipped
            return super()._left_out(rewards) | {"reward_bound": or_one(self.reward_bound)}
        return super()._left_out(rewards) | scale_for(self, "reward_bound", rewards)

    # Speed. None of this changes a result.

    def common(self) -> tuple[str, ...]:
        return settings.common_fields(self.exploration)

    def plays_stretches(self, problem: Problem) -> bool:
        return True

    def observe_many(self, problem: Problem, agent: Agent, pulls: Pull) -> tuple[Agent, Array]:
        return batches.observe_many(agent, pulls)


def _samples_needed(pulls: int, ridge: float, dim: int, delta: float) -> int:
    """Return the sampled sets that put Lambda within Lemma B.3's error, for a batch of `pulls`.

    It is the matrix Bernstein inequality, for any distribution of sets with |x| <= 1. Relative to
    Lambda, one set's Gram matrix over half the batch is at most pulls / (2 ridge).
    """
    error, largest = math.sqrt(ridge / pulls), pulls / (2 * ridge)
    return math.ceil(2 * (1 + error / 3) * largest * math.log(2 * dim / delta) / error**2)


def _bits(limit: Array) -> Array:
    """Return the bits in an integer from -limit to limit: ceil(log2(2 limit + 1)), exactly."""
    return jnp.frexp(2 * limit)[1]

"""DecBE-LUCB (Amani, Lattimore, Gyorgy and Yang 2023)."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax.stacks import put
from fedjax_bandits.algorithms.batched import batches, settings
from fedjax_bandits.algorithms.batched.batches import Agent, Batch, Learner, Report
from fedjax_bandits.algorithms.batched.distributions import as_believed
from fedjax_bandits.algorithms.batched.policies import Survivors
from fedjax_bandits.algorithms.gossip.mixing import Mixing, mixing_of, static_graph
from fedjax_bandits.components import component, normalise, static
from fedjax_bandits.interfaces import Arrivals, Moment, Offer, Problem, Pull
from fedjax_bandits.interfaces.left_out import or_one
from fedjax_bandits.interfaces.presets import (
    FROM_PROBLEM,
    Preset,
    made_for,
    preset_field,
    sizes_optional,
)
from fedjax_bandits.kernels import RidgeModel, Sums
from fedjax_bandits.network.inbox import Inbox
from fedjax_bandits.network.peer import Peer


class Gossip(NamedTuple):
    """An agent's last two estimates of the mean of u: the paper's K_s-1 and K_s."""

    earlier: Float[Array, " dim"]
    current: Float[Array, " dim"]


class Message(NamedTuple):
    reward_sum: Float[Array, " dim"]  # K_s


@component
class DecBELUCB(settings.BatchSettings, Peer):
    """Batch elimination over a graph, with no server.

    Algorithm 2 of Amani, Lattimore, Gyorgy and Yang (2023), "Distributed Contextual Linear Bandits
    with Minimax Optimal Communication Cost". In each batch:

    1. All N agents play a fixed policy on the arms that survive. Each sums u = sum x y over the
       first n rounds.
    2. The batch has S more rounds than in `DisBELUCB`. In each of them, neighbours swap d scalars
       by Chebyshev gossip, which brings every agent near the mean of u.
    3. An agent takes N times its result for the total of u. Its estimate is Lambda^-1 times that
       total, where Lambda = ridge I + N n E[x x'].
    4. From then on, it drops an arm whose x' estimate + beta sqrt(x' Lambda^-1 x) is below
       another's lower bound.
    5. It plans its next policy with ExpPol, the paper's way to explore the survivors evenly.

    So each agent has its own estimate, survivors and policy. With |lambda_2| the mixing matrix's
    second eigenvalue,

        S = ln(2 N / accuracy) / sqrt(2 ln(1 / |lambda_2|)), rounded up.

    Departures: Algorithm 2 as printed plays a batch's last S rounds twice, in line 4 and again in
    lines 8 to 18; here they are played once. The messages of all S steps are counted in the batch's
    last round. An arm whose upper bound ties with the best lower bound, to a relative 1e-6, stays.

    Args:
        graph: A connected, undirected NetworkX graph, an adjacency matrix of 0 and 1, or one of
            `"chain"`, `"ring"`, `"star"` and `"complete"`. Nodes 0 to N - 1 are those agents;
            other nodes are taken in the graph's order. Edge attributes are not read. At most
            5,000 agents, or 1,000 with the fastest weights.
        weights: `"max_degree"` for the mixing matrix P = I - Laplacian / (largest degree + 1), or
            `"fastest"` to minimise |lambda_2| with Optax before play. The paper's example of P
            normalises the Laplacian, but its rows then need not sum to 1.
        accuracy: The paper's epsilon: how far from 1 the weight that an agent gives another's
            sum may be.
        beta: The width of the intervals. The default, the environment's reward scale, is a tuned
            value and no confidence radius. Do not scale it by the noise: most of the error comes
            from taking the mean of x x'.
        ridge: The regulariser, which the papers call lambda.
        batches: The number of batches, M. A number that the paper's grid cannot fit into the run is
            refused. By default the grid is that for 1 + log2(ln(N T / d) / 2 + 1), rounded up.
        exploration: The sets that ExpPol learns from. The default, `"shared"`, departs from the
            paper: it draws them from a random stream that all agents know, which costs no
            messages. `"own"` is the paper's: the sets that each agent met after the batch's first n
            rounds, or private draws if there is no pool. Agents' policies then differ, which biases
            the estimate. `"g_optimal"` skips ExpPol and always plays the G-optimal design.
        warm_start: Play the G-optimal design in the first batch, in place of uniform arms.
        gram_samples: Estimate E[x x'] from this many sampled sets (Appendix B.4). It is needed
            if the env has no finite pool. Fewer than N n in the longest batch costs regret.
        believed: The chances of a pool's sets as the agents believe them (Remark 4.3), `[sets]` or
            `[agents, sets]`. All agents use them in place of the true ones, so row i is what they
            believe of agent i, and E[x x'] is over the mean row.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.Pool(dim=2, arms=3, sets=4), fb.arrivals.Everyone(4)
    >>> algorithm = fb.DecBELUCB("complete", batches=3, exploration="g_optimal")
    >>> result = fb.simulate(algorithm, env, arrivals, rounds=200, seeds=1)
    >>> result["messages"].isel(round=-1).squeeze().values.tolist()  # twice, both ways on 6 edges
    [0, 0, 24]
    """

    graph: Any = static(default="ring")
    weights: str = static(default="max_degree", kw_only=True)
    accuracy: float = static(default=0.01, kw_only=True)
    gram_samples: int | None = static(default=None, kw_only=True)
    believed: Any = dataclasses.field(default=None, kw_only=True)
    _preset: Preset | None = preset_field()

    # The algorithm. Line numbers are those of Algorithm 2, and n is (T_m - S) / 2, rounded down.
    #
    # The simulator calls `choose` and `observe` in every round. The last batch runs to round T and
    # skips the gossip and line 19, since nothing would use them. In batch m, an agent holds:
    #
    #   finished         m - 1, until `in_next_batch` adds 1 and clears `gathered`
    #   batch            n as `estimating`, and the batch's last round as `end`
    #   gathered         u so far, as `reward_sums`; the paper calls it K_0
    #   learner.models   Lambda_k and theta_k for k = 1 to m - 1; k = 0 would keep every arm
    #   learner.policy   pi_m-1: `kernels.mixed_softmax_policy` on the survivors of a set

    def gossip_steps(self, agents: int) -> int:
        """Return S, from line 2."""
        return self._mixing(agents).steps(agents, self.accuracy)

    def _grid_of(self, problem: Problem, count: int | None) -> list[Batch]:
        """Line 2: each batch's n and its length T_m, for M = `count`. `_grid` passes `batches`.

        We read the paper's recursion as T_m - S = a sqrt(T_m-1 - S), which its proof needs.
        """
        steps = self.gossip_steps(problem.agents)
        sizes = {"agents": problem.agents, "dim": problem.dim, "rounds": problem.rounds}
        without_gossip = kernels.batch_lengths(**sizes, batches=count, gossip_rounds=steps)
        lengths = [length + steps for length in without_gossip]
        return batches.batch_grid(
            [length // 2 for length in without_gossip], lengths, problem.rounds
        )

    def start(self, problem: Problem, key: PRNGKeyArray) -> Agent:
        """Line 2: theta = 0, Lambda = ridge I, and a first policy, which by default is uniform."""
        nothing = jnp.zeros(problem.dim)
        return batches.first_agent(self, problem, key)._replace(gossip=Gossip(nothing, nothing))

    def _survivors(self, models: RidgeModel, finished: Array) -> Survivors:
        """Lines 5, 9 and 15: return a function from a set to the arms that every batch keeps.

        The paper's gamma is `beta`, or 1 if that was left out and no environment has set it.
        """
        return functools.partial(kernels.surviving_arms, models, finished, or_one(self.beta))

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        """Lines 6, 10 and 16: draw an arm from the policy, among the survivors."""
        models, policy = agent.learner
        return policy.draw_arm(self._survivors(models, agent.finished), offer)

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, Array]:
        """Line 7: u sums x y over the batch's first n rounds.

        Nothing reads the gossip before the batch ends, so the simulator plays all S steps then, as
        `lockstep_rounds` asks. It calls `send` and `receive` once for each of the batch's last S
        rounds, with that round as `now.round`.
        """
        in_first_n = batches.is_estimating(agent, pull.round)
        u = agent.gathered.reward_sums + jnp.where(in_first_n, pull.features * pull.reward, 0)
        agent = batches.with_pulls_counted(agent, agent.gathered._replace(reward_sums=u), pull)
        return agent, pull.round == agent.batch.end

    def lockstep_rounds(self, problem: Problem) -> int:
        return self.gossip_steps(problem.agents)

    def _steps_so_far(self, problem: Problem, agent: Agent, now: Moment) -> Array:
        """The paper's s, which is 0 in the first of the batch's last S rounds."""
        return now.round - (agent.batch.end - self.gossip_steps(problem.agents) + 1)

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Message]:
        """Lines 11 and 16: send K_s to the neighbours, starting from K_0 = u."""
        is_first, u = self._steps_so_far(problem, agent, now) == 0, agent.gathered.reward_sums
        gossip = Gossip(*(jnp.where(is_first, u, value) for value in agent.gossip))
        return agent._replace(gossip=gossip), Message(gossip.current)

    def receive(self, problem: Problem, agent: Agent, inbox: Inbox, now: Moment) -> Agent:
        """Lines 11 and 16: work out K_s+1 by Algorithm 3. After the last step, run line 19.

        `inbox.mixed` gives this agent's row of P K_s: the sum of P_ij K_s^j over itself and its
        neighbours j.
        """
        (earlier, current), eigenvalue = agent.gossip, self._mixing(problem.agents).eigenvalue
        mixed, step = (
            inbox.mixed(Message(current)).reward_sum,
            self._steps_so_far(problem, agent, now),
        )
        following = kernels.chebyshev_step(earlier, mixed, step, eigenvalue)
        agent = agent._replace(gossip=Gossip(current, following))
        is_last = now.round == agent.batch.end
        return kernels.when(is_last, _learn, agent, self, problem, now.agent)

    def _learn(self, problem: Problem, agent: Agent, index: Array) -> Agent:
        """Line 19: work out Lambda, theta and the next policy of agent number `index`.

        The box does not define its u-bar. K_S is near the mean of u, so we take N K_S.
        """
        problem = as_believed(problem, self.believed)
        pulls = jnp.int32(problem.agents * agent.batch.estimating)  # N n
        total = Report(agent.finished, pulls, problem.agents * agent.gossip.current)
        models, policy = agent.learner
        survivors = self._survivors(models, agent.finished)
        mean_gram = policy.mean_gram(problem, survivors, batches.gram_key(agent), self.gram_samples)
        agent = batches.in_next_batch(self._grid(problem), agent, mean_gram)
        # Lambda = ridge I + N n E[x x'], and theta = Lambda^-1 (sum of u).
        model = kernels.fit_model(Sums(pulls * mean_gram, total.reward_sum, pulls), self.ridge)
        models = put(models, total.batch, model)
        # The next policy is ExpPol(ridge / (N n), S_m). `renewed` forms S_m, the new survivors of
        # each of `sets`, and calls `exp_pol`.
        exp_pol = functools.partial(kernels.exploration_policy, ridge=self.ridge / pulls)
        sets = batches.exploration_sets(self, problem, agent, index)
        policy = policy.renewed(problem, self._survivors(models, agent.finished), exp_pol, sets)
        learner = Learner(models, policy)
        return batches.with_learner(self._grid(problem), agent, learner, total, self.ridge)

    def _mixing(self, agents: int) -> Mixing:
        """P and |lambda_2|, by default as `kernels.mixing_matrix` and `second_eigenvalue` give."""
        return mixing_of(self.graph, agents, self.weights)

    def mixing_weights(self, problem: Problem) -> Any:
        return self._mixing(problem.agents).weights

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
        graph: Any = "ring",
        delta: float = 0.01,
        exploration: str = "own",
    ) -> "DecBELUCB":
        """Use the constants of Algorithm 2, and Lemma C.2's accuracy = beta / sqrt(d).

        Here beta is that of `DisBELUCB.paper`, and the width of the intervals is gamma = 2 beta.
        Theorem C.3 gives another accuracy, 6 sqrt(ln(2 d K N T / delta) / d). Both are usually far
        above 1, where the paper's bound (29) does not apply.
        """
        settings.check_paper_sizes(delta, agents=agents, dim=dim, arms=arms, rounds=rounds)
        ridge = 5 * math.log(4 * dim * rounds / delta)
        beta = 6 * math.sqrt(math.log(2 * arms * agents * rounds / delta)) + math.sqrt(ridge)
        accuracy = beta / math.sqrt(dim)
        preset = cls(graph, beta=2 * beta, ridge=ridge, exploration=exploration, accuracy=accuracy)
        return made_for(preset, agents=agents, dim=dim, arms=arms, rounds=rounds)

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.one_of("weights", self.weights, ("max_degree", "fastest"))
        validation.positive("accuracy", self.accuracy)
        settings.read_knowledge(self)
        normalise(self, graph=static_graph(self.graph), accuracy=float(self.accuracy))

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        settings.check_expected_gram(self, problem, arrivals, self._most_pulls(problem))
        super().check(problem, arrivals)
        self._mixing(problem.agents).check_countable(problem, self.accuracy)

    # Speed. None of this changes a result.

    def plays_stretches(self, problem: Problem) -> bool:
        return True

    def observe_many(self, problem: Problem, agent: Agent, pulls: Pull) -> tuple[Agent, Array]:
        return batches.observe_many(agent, pulls)


def _learn(agent: Agent, algorithm: DecBELUCB, problem: Problem, index: Array) -> Agent:
    return algorithm._learn(problem, agent, index)

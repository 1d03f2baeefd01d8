"""BatchLinUCB-DG (Ruan, Yang and Zhou 2021), extended to many agents."""

import functools

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fedjax_bandits import kernels
from fedjax_bandits._jax import control
from fedjax_bandits._jax.stacks import put
from fedjax_bandits.algorithms.batched import batches, settings
from fedjax_bandits.algorithms.batched.batches import Agent, Batch, Learner, Report
from fedjax_bandits.algorithms.batched.policies import Survivors
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import Moment, Offer, Problem, Pull
from fedjax_bandits.interfaces.left_out import or_one
from fedjax_bandits.kernels import RidgeModel, Sums
from fedjax_bandits.network.federated import Federated


@component
class BatchLinUCBDG(settings.BatchSettings, Federated):
    """Batch elimination that sends its Gram matrix.

    From Ruan, Yang and Zhou (2021), "Linear Bandits with Limited Adaptivity and Learning
    Distributional Optimal Design". This is the extension to many agents that Amani et al. (2023)
    describe in Section 4.1, on their grid of batches. In each batch:

    1. All N agents play a fixed policy on the arms that survive.
    2. Each sends sum x x' and u = sum x y over the batch's first half: d^2 + d scalars.
    3. The server returns both totals to all.
    4. An agent's estimate is Lambda^-1 (total of u), where Lambda = ridge I + the total of x x'.
       Unlike in `DisBELUCB`, that matrix is of the pulls that were really made.
    5. From then on, it drops an arm whose x' estimate + beta sqrt(x' Lambda^-1 x) is below
       another's lower bound. Ties to a relative 1e-6 stay.
    6. It plans the next policy with ExpPol, which explores the survivors evenly.

    Ruan et al.'s constants are unconfirmed, so there is no `paper`.

    Args:
        beta: The width of the intervals. The default, the environment's reward scale, is a tuned
            value and no confidence radius. Unlike in `DisBELUCB`, the estimate's error scales with
            the noise.
        ridge: The regulariser, which the papers call lambda.
        batches: The number of batches, M. A number that the paper's grid cannot fit into the run is
            refused. By default the grid is that for 1 + log2(ln(N T / d) / 2 + 1), rounded up.
        exploration: The sets that ExpPol learns from. `"own"` takes those that each agent met in
            the batch's second half, or private draws if there is no pool; here it adds no bias.
            `"shared"`, the default, draws them from a random stream that all agents know.
            `"g_optimal"` skips ExpPol and always plays the G-optimal design. That needs no
            distribution of decision sets, and so also runs on recorded data.
        warm_start: Play the G-optimal design in the first batch, in place of uniform arms.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.Pool(dim=2, arms=3, sets=4), fb.arrivals.Everyone(4)
    >>> algorithm = fb.BatchLinUCBDG(batches=3, exploration="g_optimal")
    >>> result = fb.simulate(algorithm, env, arrivals, rounds=200, seeds=1)
    >>> result["scalars"].isel(round=-1).squeeze().values.tolist()  # 4 + 2 for each agent, twice
    [48, 48, 0]
    """

    def _grid_of(self, problem: Problem, count: int | None) -> list[Batch]:
        lengths = kernels.batch_lengths(
            agents=problem.agents, dim=problem.dim, rounds=problem.rounds, batches=count
        )
        return batches.batch_grid([length // 2 for length in lengths], lengths, problem.rounds)

    def start(self, problem: Problem, key: PRNGKeyArray) -> tuple[Agent, Report]:
        agent = batches.first_agent(self, problem, key)
        gathered = agent.gathered._replace(grams=jnp.zeros((problem.dim, problem.dim)))
        agent = agent._replace(gathered=gathered, ended=agent.ended._replace(mean_gram=None))
        return agent, batches.report_of(agent)

    def _survivors(self, models: RidgeModel, finished: Array) -> Survivors:
        return functools.partial(kernels.surviving_arms, models, finished, or_one(self.beta))

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        models, policy = agent.learner
        return policy.draw_arm(self._survivors(models, agent.finished), offer)

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, Array]:
        features = jnp.where(batches.is_estimating(agent, pull.round), pull.features, 0)
        gathered = agent.gathered._replace(
            reward_sums=agent.gathered.reward_sums + features * pull.reward,
            grams=agent.gathered.grams + jnp.outer(features, features),  # type: ignore[operator]
        )
        return batches.with_pulls_counted(agent, gathered, pull), pull.round == agent.batch.end

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Report]:
        return batches.in_next_batch(self._grid(problem), agent), batches.report_of(agent)

    def serve(
        self, problem: Problem, server: Report, uploads: Report, now: Moment
    ) -> tuple[Report, Report, bool]:
        total = batches.sum_of_reports(server, uploads)
        return total, total, True

    def receive(self, problem: Problem, agent: Agent, total: Report, now: Moment) -> Agent:
        def learn(agent: Agent) -> Agent:
            assert total.gram is not None
            model = kernels.fit_model(Sums(total.gram, total.reward_sum, total.pulls), self.ridge)
            models = put(agent.learner.models, total.batch, model)
            exp_pol = functools.partial(kernels.exploration_policy, ridge=self.ridge / total.pulls)
            sets = batches.exploration_sets(self, problem, agent, now.agent)
            survivors = self._survivors(models, agent.finished)
            learner = Learner(
                models, agent.learner.policy.renewed(problem, survivors, exp_pol, sets)
            )
            return batches.with_learner(self._grid(problem), agent, learner, total, self.ridge)

        return control.provided(batches.is_of_use(problem, agent, total, now), learn, agent)

    # Speed. None of this changes a result.

    def common(self) -> tuple[str, ...]:
        return settings.common_fields(self.exploration)

    def plays_stretches(self, problem: Problem) -> bool:
        return True

    def observe_many(self, problem: Problem, agent: Agent, pulls: Pull) -> tuple[Agent, Array]:
        return batches.observe_many(agent, pulls)

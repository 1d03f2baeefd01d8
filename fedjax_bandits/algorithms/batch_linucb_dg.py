"""BatchLinUCB-DG (Ruan, Yang and Zhou 2021), extended to many agents."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fedjax_bandits.components import component
from fedjax_bandits.parts.batch_elimination import (
    Agent,
    BatchElimination,
    Report,
    report_of,
    with_reports,
)
from fedjax_bandits.protocols import Moment, Offer, Problem, Pull


@component
class BatchLinUCBDG(BatchElimination):
    """Batch elimination that sends its Gram matrix (Ruan, Yang and Zhou 2021).

    It is `DisBELUCB` with Lambda = ridge I + sum x x' over the pulls that were really made, so a
    message holds d^2 + d scalars. This is the extension to many agents that Amani et al. (2023)
    describe in Section 4.1, on their grid. Ruan et al.'s own text could not be consulted, so its
    constants are unconfirmed, and there is no `paper`.

    `DisBELUCB` describes `beta`, `ridge`, `batches`, `exploration` and `warm_start`. Here the
    estimate's error does scale with the noise, and `"own"` adds no bias. With `"g_optimal"`, it
    needs no distribution of decision sets, and also runs on recorded data.
    """

    def start(self, problem: Problem, key: PRNGKeyArray) -> tuple[Agent, Report]:
        agent, _ = super().start(problem, key)
        gathered = agent.gathered._replace(grams=jnp.zeros((problem.dim, problem.dim)))
        agent = agent._replace(gathered=gathered, ended=agent.ended._replace(mean_gram=None))
        return agent, report_of(agent)

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        return self._draw_arm(agent, offer)

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, Array | bool]:
        return self._gather(problem, agent, pull)

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Report]:
        return self._end_batch(problem, agent), report_of(agent)

    def serve(
        self, problem: Problem, server: Report, uploads: Report, now: Moment
    ) -> tuple[Report, Report, bool]:
        total = with_reports(server, uploads)
        return total, total, True

    def receive(self, problem: Problem, agent: Agent, total: Report, now: Moment) -> Agent:
        assert total.gram is not None
        return self._eliminate(problem, agent, total, total.gram, now)

    def plays_stretches(self, problem: Problem) -> bool:
        return True

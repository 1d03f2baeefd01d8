"""BatchLinUCB-DG (Ruan, Yang and Zhou 2021), extended to many agents."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fedjax_bandits.components import component
from fedjax_bandits.parts.batch_elimination import BatchElimination, Learner, State
from fedjax_bandits.protocols import Problem, Traffic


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

    _sends_gram = True

    def _exchange(self, problem: Problem, state: State) -> tuple[Array, Traffic]:
        sent = (problem.agents, problem.agents * (problem.dim**2 + problem.dim))
        return jnp.sum(state.gathered.reward_sums, axis=0), Traffic.of(up=sent, down=sent)

    def _gram(self, problem: Problem, state: State, learner: Learner, key: PRNGKeyArray) -> Array:
        assert state.gathered.grams is not None
        return jnp.sum(state.gathered.grams, axis=0)

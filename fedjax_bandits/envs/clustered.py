"""Agents whose parameters lie in clusters."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from fedjax_bandits import validation
from fedjax_bandits._jax import control, random
from fedjax_bandits.components import component, static
from fedjax_bandits.envs.pool import unit_vectors
from fedjax_bandits.envs.uniform_box import box_draw, box_sampler
from fedjax_bandits.interfaces import Draw, Environment

_CANDIDATES = 100


@component
class Clustered(Environment):
    """The arms and noise of `UniformBox`, with a parameter for each agent.

    Each seed draws centres of length 1 in turn. Each is the first of 100 uniform candidates that is
    at least `gap` from all earlier centres, or else the farthest. Agent m belongs to centre
    m mod `clusters`.

    Args:
        spread: Each agent is moved from its centre in a uniform direction, by a length that is
            uniform on [0, spread]. The centres do not depend on it.
        gap: The least distance between centres, if the candidates allow it.

    >>> import fedjax_bandits as fb, jax
    >>> thetas = fb.envs.Clustered(dim=3, arms=5, clusters=2).init(jax.random.key(0), agents=4)
    >>> (thetas == thetas[0]).all(axis=1).tolist()
    [True, False, True, False]
    """

    dim: int = static()
    arms: int = static()
    clusters: int = static()
    noise_std: float = 0.1
    spread: float = 0.0
    gap: float = 0.85

    def __post_init__(self) -> None:
        for name in ("dim", "arms", "clusters"):
            validation.count(name, getattr(self, name))
        for name in ("noise_std", "spread", "gap"):
            validation.non_negative(name, getattr(self, name))

    @property
    def reward_scale(self) -> float | None:
        is_unmoved = isinstance(self.spread, float) and self.spread == 0
        return 1.0 if is_unmoved else None  # 1 + spread is a bound, but seldom a tight one

    def init(self, key: PRNGKeyArray, agents: int) -> Float[Array, "agents dim"]:
        def add_centre(index: Array, centres: Array) -> Array:
            candidates = unit_vectors(key, index, (_CANDIDATES, self.dim), stream=0)
            distances = jnp.linalg.norm(candidates[:, None] - centres, axis=-1)
            is_earlier = jnp.arange(self.clusters) < index
            nearest = jnp.min(distances, axis=1, where=is_earlier, initial=jnp.inf)
            return centres.at[index].set(candidates[jnp.argmax(jnp.minimum(nearest, self.gap))])

        def offset(agent: Array) -> Array:
            length = self.spread * random.uniform(key, agent, stream=2)
            return length * unit_vectors(key, agent, (self.dim,), stream=1)

        centres = jnp.zeros((self.clusters, self.dim))
        centres = control.fori_loop(np.int32(0), np.int32(self.clusters), add_centre, centres)
        everyone = jnp.arange(agents, dtype=jnp.int32)
        return centres[everyone % self.clusters] + jax.vmap(offset)(everyone)

    def true_theta(self, instance: Array, pull: Array, agent: Array) -> Array:
        return instance[agent]

    def draw(self, instance: Array, key: PRNGKeyArray, pull: Array, agent: Array) -> Draw:
        return box_draw(instance[agent], key, pull, self.arms, self.noise_std)

    def set_sampler(self, instance: Array) -> Callable[[PRNGKeyArray], Array]:
        return box_sampler(self.dim, self.arms)

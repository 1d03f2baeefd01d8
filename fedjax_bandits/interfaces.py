"""The three interfaces, and the small types that pass between them.

Everything is written for one run. Arrays of floats have JAX's default precision, which
`simulate` sets from its `dtype`.
"""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt32

from fedjax_bandits.components import component, static
from fedjax_bandits.kernels import control

DIRECTIONS = ("up", "down", "peer")


@component
class CompactProbabilities:
    """A pool's `[agents, sets]` probabilities, in memory that does not grow with the agents."""

    row: Float[Array, " sets"]  # that of every agent, or their mean if each has its own set
    agents: int = static()
    own_sets: bool = static(default=False)  # agent i always meets set i

    def expand(self) -> Any:
        shape, dtype = (self.agents, *self.row.shape), self.row.dtype
        if isinstance(self.row, jax.ShapeDtypeStruct):  # as `Algorithm.check` sees it
            return jax.ShapeDtypeStruct(shape, dtype)
        if self.own_sets:
            return jnp.eye(self.agents, dtype=dtype)
        return jnp.broadcast_to(self.row, shape)


class _ExpandedWhenRead:
    """A field that may keep `CompactProbabilities`, and always gives an array."""

    def __get__(self, pool: Any, owner: type) -> Any:
        if pool is None:
            raise AttributeError("probabilities")  # tells `dataclass` that there is no default
        kept = vars(pool)["probabilities"]
        return kept.expand() if isinstance(kept, CompactProbabilities) else kept

    def __set__(self, pool: Any, value: Any) -> None:
        vars(pool)["probabilities"] = value


@component
class DecisionPool:
    """A finite distribution over decision sets, known to every agent."""

    features: Float[Array, "sets arms dim"]
    available: Bool[Array, "sets arms"]
    probabilities: _ExpandedWhenRead = _ExpandedWhenRead()  # an array, [agents, sets]
    fixed: bool = static(default=False)  # each agent always meets the same set


def set_shares(pool: DecisionPool) -> Float[Array, " sets"]:
    """Return the agents' mean distribution over the sets."""
    kept = vars(pool)["probabilities"]
    if isinstance(kept, CompactProbabilities) and kept.own_sets:
        return kept.row
    return jnp.mean(pool.probabilities, axis=0)


def likeliest_sets(pool: DecisionPool) -> Int[Array, " agents"]:
    """Return the set that each agent meets most often, which in a fixed pool is its only one."""
    kept = vars(pool)["probabilities"]
    if isinstance(kept, CompactProbabilities) and kept.own_sets:
        return jnp.arange(kept.agents)
    return jnp.argmax(pool.probabilities, axis=1)


@component
class Problem:
    """What the agents know in advance. It never holds the true parameter."""

    agents: int = static()
    arms: int = static()
    dim: int = static()
    models: int = static()  # 1 if the arms share a parameter, else one for each arm
    rounds: int = static()
    width: int = static()  # the most agents that act in one round
    everyone: bool = static()  # all agents act in every round, in order
    info: tuple[str, ...] = static()  # the keys of `Offer.info`
    pool: DecisionPool | None
    sample_set: Callable[[PRNGKeyArray], Float[Array, "arms dim"]] | None
    traced_rounds: Int[Array, ""] | None = None  # read it through `horizon`

    @property
    def horizon(self) -> ArrayLike:
        """The rounds, for arithmetic in JAX. Reading `rounds` ties a program to one horizon."""
        return self.rounds if isinstance(self.rounds, int) else jnp.asarray(self.traced_rounds)


class Draw(NamedTuple):
    """All that the environment decides about one pull. Only the driver sees it whole."""

    features: Float[Array, "arms dim"]
    means: Float[Array, " arms"]
    rewards: Float[Array, " arms"]
    available: Bool[Array, " arms"] | None = None  # None: every arm
    info: dict[str, Array] | None = None  # public extras, such as a pool's "set" index


class Offer(NamedTuple):
    """What an agent sees before it chooses."""

    round: Int[Array, ""]  # counted from 1
    agent: Int[Array, "*width"]
    features: Float[Array, "*width arms dim"]
    available: Bool[Array, "*width arms"]
    bits: UInt32[Array, "*width"]  # one random word, to break ties or sample an arm
    key: PRNGKeyArray  # for more randomness, one key a pull
    info: dict[str, Array]


class Pull(NamedTuple):
    """What an agent did and got. An empty slot is not `active`, and has zero data."""

    round: Int[Array, ""]
    agent: Int[Array, "*width"]
    active: Bool[Array, "*width"]
    arm: Int[Array, "*width"]
    features: Float[Array, "*width dim"]
    reward: Float[Array, "*width"]
    offer: Offer


class Traffic(NamedTuple):
    """What one exchange sent, in the order up, down, peer."""

    messages: Int[Array, "3"]
    scalars: Int[Array, "3"]
    bits_per_scalar: Float[Array, "3"]  # the mean

    @classmethod
    def of(
        cls,
        *,
        up: tuple[ArrayLike, ...] = (0, 0),
        down: tuple[ArrayLike, ...] = (0, 0),
        peer: tuple[ArrayLike, ...] = (0, 0),
    ) -> "Traffic":
        """Take (messages, scalars in all of them) by direction.

        A third entry gives the mean bits in a scalar, in place of 32. An exchange's bits are
        rounded to a whole number, so 10 scalars of 4 bits and one of 32 are `(1, 11, 72 / 11)`.
        """
        *counts, widths = zip(*((*sent, 32)[:3] for sent in (up, down, peer)), strict=True)
        messages, scalars = (jnp.array([whole(n) for n in column]) for column in counts)
        return cls(messages, scalars, jnp.array(widths, float))


def whole(count: Any) -> Any:
    """Round a count to the nearest 32-bit integer."""
    if isinstance(count, int):
        return np.int32(count)
    is_float = jnp.issubdtype(jnp.result_type(count), jnp.floating)
    return jnp.int32(jnp.round(count) if is_float else count)


def written_for(part: Any, shortcut: str, *methods: str) -> bool:
    """Tell whether `shortcut` still stands for `methods`, or a subclass has since changed one."""
    owner = next(cls for cls in type(part).__mro__ if shortcut in vars(cls))
    return all(getattr(type(part), name) is getattr(owner, name, None) for name in methods)


class Algorithm(abc.ABC):
    """How agents choose and talk. Subclass it under `@component`; `check_algorithm` tests it.

    Attributes:
        simultaneous: A round's agents act at once, so offers and pulls have a leading axis of
            `problem.width`. Otherwise they act in turn, and each call is for one agent.
        pairwise: An exchange touches only the acting agent and the server. The state is then a
            named tuple with a stacked field `agents`, and `communicate` gets and returns it
            with that field cut to the agent's row, so its cost does not grow with the agents.
    """

    simultaneous: ClassVar[bool] = False
    pairwise: ClassVar[bool] = False

    def check(self, problem: Problem, arrivals: "Arrivals") -> None:  # noqa: B027
        """Raise a `ValueError` if this cannot run. `problem` holds shapes, but no values."""

    @abc.abstractmethod
    def init(self, problem: Problem, key: PRNGKeyArray) -> Any:
        """Return the state: a pytree whose shapes and dtypes never change."""

    @abc.abstractmethod
    def choose(self, problem: Problem, state: Any, offer: Offer) -> Int[Array, "*width"]:
        """Return an available arm. Anything else, such as -1, marks the run as failed."""

    @abc.abstractmethod
    def observe(self, problem: Problem, state: Any, pull: Pull) -> tuple[Any, ArrayLike]:
        """Take in the rewards. Return the state, and whether `communicate` may be due."""

    def communicate(self, problem: Problem, state: Any, pull: Pull) -> tuple[Any, Traffic]:
        """Do the rare, costly step, only when due. It may decline and send nothing."""
        return state, Traffic.of()

    def traffic_per_pull(self, problem: Problem) -> Traffic:
        """Return what is sent on every pull, apart from `communicate`."""
        return Traffic.of()

    def rounding_risk(self, problem: Problem, state: Any) -> Float[Array, ""]:
        """Estimate the relative rounding error. Above 0.01 warns; NaN fails the run."""
        return jnp.zeros(())

    def warnings_for(self, problem: Problem, state: Any) -> dict[str, ArrayLike]:
        """Return messages for `simulate` to warn with, and whether each applies to this run."""
        return {}

    def plays_stretches(self, problem: Problem) -> bool:
        """Say whether choices depend on nothing that was observed since the last exchange.

        A `pairwise` or `simultaneous` algorithm is then played many turns at once. `observe` must
        also take such a stretch: a pull whose fields have one more leading axis, but for a
        pairwise `agent`. It returns the state after all of them, and for each whether an exchange
        may be due if none came before. `rounding_risk` should not fall as a run goes on.
        """
        return False

    def choose_many(
        self, problem: Problem, state: Any, offers: Offer
    ) -> Int[Array, "turns *width"]:
        """Return what `choose` would for each turn of a stretch. Replace it only for speed."""
        axes = Offer(0, None if self.pairwise else 0, *[0] * 5)  # type: ignore[arg-type]
        return jax.vmap(lambda offer: self.choose(problem, state, offer), (axes,))(offers)


class Environment(abc.ABC):
    """Arms and rewards. Subclass it under `@component`.

    The number of arms and the dimension are those of the features that `draw` returns.
    """

    @property
    def per_arm(self) -> bool:
        """Whether each arm has its own parameter, so that learners keep one model for each."""
        return False

    def check(self, agents: int, pulls: int) -> None:  # noqa: B027
        """Raise a `ValueError` if this cannot serve `agents` agents for up to `pulls` pulls."""

    def init(self, key: PRNGKeyArray, agents: int) -> Any:
        """Draw this seed's instance, such as theta or a shuffle, in 32 bits."""
        return None

    @abc.abstractmethod
    def draw(
        self, instance: Any, key: PRNGKeyArray, pull: Int[Array, ""], agent: Int[Array, ""]
    ) -> Draw:
        """Return the pull with index `pull`, from 0. `key` is the same for all pulls of a run."""

    def draw_many(
        self,
        instance: Any,
        key: PRNGKeyArray,
        pulls: Int[Array, " pulls"],
        agents: Int[Array, " pulls"],
    ) -> Draw:
        """Return what `draw` would for each pull of a stretch. Replace it only for speed."""
        return control.each(
            lambda pull, agent: self.draw(instance, key, pull, agent), pulls, agents
        )

    def pool(self, instance: Any, agents: int) -> DecisionPool | None:
        """Return the distribution of decision sets if it is finite; `info["set"]` indexes it."""
        return None

    def pool_means(self, instance: Any) -> Float[Array, "agents sets arms"] | None:
        """Return the means of the pool's sets, if every draw has just its set's arms and means.

        One row may stand for all agents. It is only for speed: both are then looked up.
        """
        return None

    def set_sampler(self, instance: Any) -> Callable[[PRNGKeyArray], Array] | None:
        """Return a `jax.tree_util.Partial` that samples one decision set, if there is no pool."""
        return None


class Arrivals(abc.ABC):
    """Who acts when. Subclass it under `@component`, with a static field `agents`."""

    agents: int

    @property
    def width(self) -> int:
        """The most agents that act in one round."""
        return 1

    @property
    def everyone(self) -> bool:
        """Whether all agents act in every round, in order."""
        return False

    def most_pulls(self, rounds: int) -> int:
        """Return the most pulls in `rounds` rounds, or raise a `ValueError` if too long."""
        return rounds * self.width

    @abc.abstractmethod
    def draw(self, key: PRNGKeyArray, index: Int[Array, ""]) -> Int[Array, " width"]:
        """Return the distinct agents of the round with this index, from 0, padded with -1."""

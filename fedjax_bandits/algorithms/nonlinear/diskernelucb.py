"""DisKernelUCB (Li, Wang, Wang and Wang 2022)."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import psutil
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from fedjax_bandits import kernels, validation
from fedjax_bandits._jax.linalg import inner, matmul
from fedjax_bandits._jax.stacks import put, put_inside, stack
from fedjax_bandits.algorithms.linear.learner import scheduled
from fedjax_bandits.algorithms.nonlinear import kernel_ridge
from fedjax_bandits.algorithms.nonlinear.kernel_ridge import KernelModel
from fedjax_bandits.algorithms.optimist import Optimist, check_threshold
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import Arrivals, Each, Moment, Offer, Problem, Pull, Sparse
from fedjax_bandits.network.capacity import bytes_in
from fedjax_bandits.network.federated import Federated

_COPIES = 3  # of a state, that a run may hold at once
_KERNELS: dict[str, Callable[[Array, Array], Array]] = {
    "gaussian": lambda left, right: jnp.exp(-inner(left - right, left - right) / 2),
    "linear": inner,
}


class Record(NamedTuple):
    """What is sent of a pull."""

    features: Float[Array, " dim"]
    arm: Int[Array, ""] | None  # only if each arm has its own model
    reward_sum: Float[Array, ""]  # of this one pull; `links.Lying` looks for the name


class Point(NamedTuple):
    features: Float[Array, " dim"]  # over the length scale
    arm: Int[Array, ""] | None
    whitened: Float[Array, " capacity"] | None = None  # by the shared model


class Agent(NamedTuple):
    """Over perfect links all agents have the same synced pulls, so one model of them is kept."""

    shared: KernelModel | None
    own: KernelModel  # of what `shared` leaves unexplained, in all the other pulls that it knows
    unsent: Record  # stacked
    unsent_pulls: Int[Array, ""]
    gain: Float[Array, ""]
    synced_pulls: Int[Array, ""]  # it has heard all of the server's list up to here
    synced_round: Int[Array, ""]


class Server(NamedTuple):
    records: Record  # stacked, in the order of their arrival
    senders: Int[Array, " pulls"]
    pulls: Int[Array, ""]
    synced_pulls: Int[Array, " agents"]  # as each agent last reported it


class Records(NamedTuple):
    """A message, in either direction."""

    records: Sparse
    synced_pulls: Int[Array, ""]  # its sender's; or for the server, its `pulls`


@component
class DisKernelUCB(Optimist, Federated):
    """Kernel UCB agents that all synchronise at once, by sending their pulls.

    From Li, Wang, Wang and Wang (2022), "Communication Efficient Distributed Learning for
    Kernelized Contextual Bandits". An agent's data are all the synced pulls, and its own since.
    With their kernel matrix G and rewards y, in each round:

    1. An agent plays the arm with the highest m + beta sqrt(v), where m = k(x)' (G + ridge I)^-1 y
       and v = (k(x, x) - k(x)' (G + ridge I)^-1 k(x)) / ridge. It adds ln(1 + v) to its gain.
    2. It calls for a sync if (rounds since the last sync) gain > threshold. The call is reliable,
       and is not counted as a message.
    3. On a call, all N agents upload their new pulls, at d + 1 scalars each.
    4. The server sends each agent the others' new pulls.

    The authors' code was not found. These steps match the code of another group, whose v lacks the
    division by the ridge. With it, a linear kernel gives the choices and syncs of `DisLinUCB`.

    Over links, the server sends an agent all that it has not reported hearing, so a later download
    makes up for a lost one. The pulls of a lost upload stay with the agent that made them. If each
    arm has its own model, the kernel between two arms is 0, and a pull's arm is sent too.

    Memory grows as the square of all the pulls, and time as their cube. Over links each agent needs
    that memory. For long runs, use `Fourier(DisLinUCB())`.

    Args:
        threshold: The paper's D. The default is T / (N ln(N T)), for T rounds.
        length_scale: The features are divided by it before the kernel sees them.
        kernel: `"gaussian"` for exp(-|x - x'|^2 / 2), `"linear"` for x' x, or a positive
            semi-definite function of two feature vectors, written in JAX.
        beta: The confidence radius: a number, or an Optax schedule of the number of rounds already
            played. By default it is the environment's reward scale.
        ridge: The regulariser, which the paper calls lambda.

    >>> import fedjax_bandits as fb
    >>> env, arrivals = fb.envs.Nonlinear(fb.envs.UniformBox(4, 5)), fb.arrivals.Everyone(3)
    >>> result = fb.simulate(fb.DisKernelUCB(threshold=0), env, arrivals, rounds=10, seeds=1)
    >>> result["scalars"].isel(round=-1).squeeze().values.tolist()  # 30 pulls of 5 scalars
    [150, 300, 0]
    """

    threshold: float | None = None
    length_scale: float = 1.0
    _: KW_ONLY
    kernel: str | Callable[[Array, Array], ArrayLike] = "gaussian"
    simultaneous = True

    def start(self, problem: Problem, key: PRNGKeyArray) -> tuple[Agent, Server]:
        pulls, none = problem.rounds * problem.width, jnp.int32(0)
        record = _record(problem, jnp.zeros(problem.dim), none, jnp.zeros(()))
        point = self._point(record.features, record.arm)
        shared, own = None, kernel_ridge.empty_model(point, pulls)
        if problem.reliable:
            shared, point = own, point._replace(whitened=jnp.zeros(pulls))
            own = kernel_ridge.empty_model(point, problem.rounds, seldom_full=True)
        agent = Agent(shared, own, stack(record, problem.rounds), none, jnp.zeros(()), none, none)
        return agent, Server(*stack((record, none), pulls), none, stack(none, problem.agents))

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        arms = jnp.arange(problem.arms, dtype=jnp.int32) if problem.models > 1 else None
        _, shared_mean, own = self._predict(agent, offer.features, arms)
        bonus = scheduled(self.beta, offer.round) * jnp.sqrt(own.variance / self.ridge)
        return kernels.best_arm(shared_mean + own.mean + bonus, offer.available, offer.bits)

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, bool]:
        record = _record(problem, pull.features, pull.arm, pull.reward)
        point, shared_mean, before = self._predict(agent, *stack(record[:2], 1))
        rest, count = pull.reward - shared_mean, jnp.int32(pull.active)
        own = kernel_ridge.add_block(
            agent.own, self._similarity, self.ridge, point, before, rest, count
        )
        return agent._replace(
            own=own,
            unsent=put(agent.unsent, agent.unsent_pulls, record),
            unsent_pulls=agent.unsent_pulls + count,
            gain=agent.gain + count * jnp.log1p(before.variance[0] / self.ridge),
        ), False  # `is_due` asks every agent

    def is_due(self, problem: Problem, agent: Agent, round: Array) -> Array:
        threshold = paper_threshold(problem) if self.threshold is None else self.threshold
        return kernels.trigger_fires((round - agent.synced_round) * agent.gain, threshold)

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Records]:
        unsent = Sparse(agent.unsent, jnp.arange(problem.rounds) < agent.unsent_pulls)
        sent = agent._replace(unsent_pulls=jnp.int32(0), gain=jnp.zeros(()), synced_round=now.round)
        return sent, Records(unsent, agent.synced_pulls)

    def serve(
        self, problem: Problem, server: Server, uploads: Records, now: Moment
    ) -> tuple[Server, Records, bool]:
        (new, carried), room = uploads.records, len(server.senders)
        ranks = jnp.cumsum(carried.ravel(), dtype=jnp.int32).reshape(carried.shape)
        places = jnp.where(carried, server.pulls + ranks - 1, room)
        records, senders = put_inside(server[:2], places, (new, now.agent[:, None]))
        synced_pulls = server.synced_pulls.at[now.agent].max(uploads.synced_pulls)
        server = Server(records, senders, server.pulls + ranks[-1, -1], synced_pulls)

        unheard = _between(synced_pulls[:, None], server.pulls, room)
        news = unheard & (senders != jnp.arange(problem.agents)[:, None])
        return server, Records(Sparse(records, Each(news)), server.pulls), True  # type: ignore[arg-type]

    def receive(self, problem: Problem, agent: Agent, download: Records, now: Moment) -> Agent:
        (features, arms, rewards), carried = download.records
        new = _between(agent.synced_pulls, download.synced_pulls, len(carried))
        pulls = (self._similarity, self.ridge, self._point(features, arms), rewards)
        agent = agent._replace(synced_pulls=jnp.maximum(agent.synced_pulls, download.synced_pulls))
        if agent.shared is None:
            return agent._replace(own=kernel_ridge.add_marked(agent.own, *pulls, new & carried))
        # The new rows that were not carried are the agent's own, so it knows them all.
        shared = kernel_ridge.add_marked(agent.shared, *pulls, new)
        return agent._replace(shared=shared, own=kernel_ridge.emptied(agent.own))

    def _point(self, features: Array, arm: Array | None) -> Point:
        return Point(features / self.length_scale, arm)

    def _predict(
        self, agent: Agent, features: Array, arms: Array | None
    ) -> tuple[Point, Array, kernel_ridge.Prediction]:
        """Return the arms as points, the shared model's means, and what the own model adds."""
        points, means = self._point(features, arms), jnp.zeros(len(features))
        if agent.shared is not None:
            means, _, whitened = kernel_ridge.predict(agent.shared, self._similarity, points)
            points = points._replace(whitened=whitened)
        return points, means, kernel_ridge.predict(agent.own, self._similarity, points)

    def _similarity(self, left: Point, right: Point) -> Array:
        """Return the kernel, less the part of it that the shared model explains."""
        value = jnp.asarray(self._kernel(left.features, right.features), float)
        if left.arm is not None:
            value = jnp.where(left.arm == right.arm, value, 0)
        if left.whitened is None or right.whitened is None:
            return value
        return value - matmul(left.whitened, right.whitened)

    # Settings and diagnostics.

    @property
    def _kernel(self) -> Callable[[Array, Array], ArrayLike]:
        return _KERNELS[self.kernel] if isinstance(self.kernel, str) else self.kernel

    def __post_init__(self) -> None:
        super().__post_init__()
        check_threshold(self.threshold)
        validation.positive("length_scale", self.length_scale)
        if not callable(self.kernel):
            validation.one_of("kernel", self.kernel, _KERNELS)

    def check(self, problem: Problem, arrivals: Arrivals) -> None:
        vector = jax.ShapeDtypeStruct((problem.dim,), jnp.result_type(float))
        value = jax.eval_shape(lambda x: jnp.asarray(self._kernel(x, x)), vector)
        if value.shape:
            raise ValueError(
                f"kernel must return one number for two feature vectors, got shape {value.shape}"
            )
        _check_memory(problem, jax.eval_shape(lambda: self.start(problem, None)[0]))  # type: ignore[arg-type]

    def rounding_risk(self, problem: Problem, state: Any) -> Array:
        """The trace over the ridge bounds the condition number of G + ridge I."""
        trace = sum(jnp.max(model.trace) for model in state.agents[:2] if model is not None)
        return jnp.finfo(jnp.result_type(float)).eps * jnp.asarray(trace) / self.ridge

    # Speed. None of this changes a result.

    def common(self) -> tuple[str, ...]:
        return "shared", "synced_pulls", "synced_round"

    def _matrix_size(self, problem: Problem) -> int:
        return problem.rounds * problem.width


def paper_threshold(problem: Problem) -> Array:
    rounds, agents = jnp.asarray(problem.horizon, float), problem.agents
    return rounds / (agents * jnp.log(agents * rounds))


def _record(problem: Problem, features: Array, arm: Array, reward: Array) -> Record:
    return Record(features, arm if problem.models > 1 else None, reward)


def _between(first: Array, stop: Array, size: int) -> Array:
    return (jnp.arange(size) >= first) & (jnp.arange(size) < stop)


def _check_memory(problem: Problem, agent: Agent) -> None:
    """Refuse what this machine could never hold. `simulate` also checks what is free just now."""
    needed = _COPIES * (bytes_in(agent.shared) + problem.agents * bytes_in(agent.own))
    device = jax.local_devices()[0].memory_stats() or {}
    if needed > (total := device.get("bytes_limit", psutil.virtual_memory().total)):
        raise ValueError(
            f"DisKernelUCB needs about {needed / 1e9:,.1f} GB of memory for one run of "
            f"{problem.rounds * problem.width:,} pulls by {problem.agents:,} agents, but there are "
            f"only {total / 1e9:,.1f} GB. That grows as the square of the rounds, so use fewer "
            "rounds or agents, or Fourier(DisLinUCB()), whose memory is flat"
        )

"""The interface of an algorithm, and what it sees of a pull."""

import abc
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt32

from fedjax_bandits.interfaces.arrivals import Arrivals
from fedjax_bandits.interfaces.problem import Problem
from fedjax_bandits.interfaces.traffic import ExchangeInfo, Traffic, sent_by_one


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


class Algorithm(abc.ABC):
    """How agents choose and talk. Subclass it under `@component`; `check_algorithm` tests it.

    Its methods see the state of all agents at once. If agents exchange messages with a server,
    `Federated` is shorter to write, and runs over failing networks too.

    Attributes:
        simultaneous: A round's agents act at once, so offers and pulls have a leading axis of
            `problem.width`. Otherwise they act in turn, and each call is for one agent.
        pairwise: An exchange touches only the acting agent and the server. The state is then a
            named tuple with a stacked field `agents`, and `communicate` gets and returns it
            with that field cut to the agent's row, so its cost does not grow with the agents.
        ignores_features: It knows an arm only by its index. An environment that offers an agent
            other arms from pull to pull is then refused.
    """

    simultaneous: ClassVar[bool] = False
    pairwise: ClassVar[bool] = False
    ignores_features: ClassVar[bool] = False

    def check(self, problem: Problem, arrivals: Arrivals) -> None:  # noqa: B027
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
        """Run an exchange. It is called only if `observe` asks for one, and may send nothing."""
        return state, Traffic.of()

    def traffic_per_pull(self, problem: Problem) -> Traffic:
        """Return what is sent on every pull, apart from `communicate`."""
        return Traffic.of()

    def final_answer(self, problem: Problem, state: Any) -> Int[ArrayLike, ""]:
        """Return the arm with which the run stops, or -1 to go on.

        It is asked before every pull, and after the last. A run that has answered is frozen: it
        makes no more pulls and sends no more messages. Like the diagnostics below, this method
        sees the whole state, so a `Federated` algorithm may return `state.server.answer`.

        An algorithm that has it needs one fixed arm set, and is not played in stretches.
        """
        return -1

    def answer_tolerance(self, problem: Problem) -> ArrayLike:
        """Return how far below the best mean an answer may lie and still count as `correct`."""
        return 0.0

    def rounding_risk(self, problem: Problem, state: Any) -> Float[Array, ""]:
        """Estimate the relative rounding error.

        NaN fails the run, and by default so does a value over 0.01.
        """
        return jnp.zeros(())

    def warnings_for(self, problem: Problem, state: Any) -> dict[str, ArrayLike]:
        """Return messages for `simulate` to warn with, and whether each applies to this run.

        One that starts with "failed" explains a failure, in place of the general warning.
        """
        return {}

    def acting_estimates(
        self, problem: Problem, state: Any
    ) -> Float[Array, "agents *models dim"] | None:
        """Return the estimate of theta that each agent acts on, for tracking `estimate_error`.

        One row may stand for all agents.
        """
        return None

    def messages_by_agent(
        self, problem: Problem, agent: Array, traffic: Traffic
    ) -> Int[Array, " agents"] | None:
        """Say who sent the uploads and gossip of an exchange that `agent` began, if that is known.

        It is for tracking `agent_messages`.
        """
        return sent_by_one(problem.agents, agent, traffic) if self.pairwise else None

    def messages_so_far(self, problem: Problem, state: Any) -> Int[Array, " agents"] | None:
        """Count what each agent has sent in all exchanges, if the state keeps that.

        It serves in place of `messages_by_agent`, where the senders depend on the state.
        """
        return None

    def refuses_link(self, direction: str) -> str | None:
        """Return why `Networked` may not put a link on "up", "down", "peer" or "reward"."""
        if direction != "reward":
            return "its messages are not values, as those of a Federated algorithm are"
        return "it takes in each round's rewards together" if self.simultaneous else None

    def refuses_changes(self, direction: str) -> str | None:
        """Return why a link on "up", "down" or "peer" may lose and delay, but not alter values."""
        return None

    def plays_stretches(self, problem: Problem) -> bool:
        """Say whether choices depend on nothing that was observed since the last exchange.

        A `pairwise` or `simultaneous` algorithm is then played in stretches of many turns at once.
        `observe` must also accept a stretch: a pull whose fields have one more leading axis, except
        `agent` in a pairwise algorithm. It returns the state after all those turns, and for each
        turn whether an exchange may be due, supposing that none came before. A pairwise agent's
        choices must not read anything that other agents' exchanges change. `rounding_risk` should
        not fall as a run goes on.

        `check_algorithm` tests this promise. It lapses in a subclass that replaces `choose`,
        `observe` or a helper.
        """
        return False

    def choose_many(
        self, problem: Problem, state: Any, offers: Offer
    ) -> Int[Array, "turns *width"]:
        """Return what `choose` would for each turn of a stretch. Replace it only for speed."""
        axes = Offer(0, None if self.pairwise else 0, *[0] * 5)  # type: ignore[arg-type]
        return jax.vmap(lambda offer: self.choose(problem, state, offer), (axes,))(offers)

    # The engine calls the methods below. Only `Federated` and the built-in wrappers replace them.

    def _may_stop(self) -> bool:
        return type(self).final_answer is not Algorithm.final_answer

    def _matrix_size(self, problem: Problem) -> int:
        """Return the side of its largest matrices, which decides how a CPU's code is compiled."""
        return problem.dim

    def _run_exchange(
        self, problem: Problem, state: Any, pull: Pull, by_agent: bool
    ) -> tuple[Any, ExchangeInfo]:
        """Call `communicate`. With `by_agent`, also count the messages that each agent sent."""
        after, traffic = self.communicate(problem, state, pull)
        if not by_agent:
            return after, ExchangeInfo(traffic)
        senders: Any = None if self.pairwise else self.messages_so_far(problem, after)
        if senders is None:
            senders = self.messages_by_agent(problem, pull.agent, traffic)
        else:
            senders = senders - self.messages_so_far(problem, state)
        return after, ExchangeInfo(traffic, senders=None if senders is None else jnp.int32(senders))

    def _opens_round(self, problem: Problem, state: Any, round: Array) -> Any:
        """Tell whether `round` starts with an exchange. Python's False says that none ever does."""
        return False

    def _run_opening(
        self, problem: Problem, state: Any, round: Array, by_agent: bool
    ) -> tuple[Any, ExchangeInfo]:
        raise NotImplementedError

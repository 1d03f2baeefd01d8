"""The parts of a turn that all drivers share: pull, score, and exchange if one is due."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from fedjax_bandits._jax.branching import when, when_row
from fedjax_bandits._jax.control import is_eager
from fedjax_bandits._jax.linalg import on_cpu, once
from fedjax_bandits._jax.masking import is_cheap_to_mask, select
from fedjax_bandits._jax.stacks import add, put, stack, take
from fedjax_bandits.components import is_built_in
from fedjax_bandits.engine.counters import (
    Counters,
    add_traffic_checked,
    can_count_pulls,
    normalised,
    zero_counters,
)
from fedjax_bandits.engine.segments import NEVER, Segment
from fedjax_bandits.engine.stopping import Made, Stop, judged, made_before, noted
from fedjax_bandits.engine.world import Slots, World, best_mean, draw_offers, in_working_precision
from fedjax_bandits.interfaces import Algorithm, Draw, Offer, Problem, Pull
from fedjax_bandits.interfaces.traffic import ExchangeInfo, nothing_sent
from fedjax_bandits.interfaces.wrapper import innermost
from fedjax_bandits.network.federated import Federated
from fedjax_bandits.network.networked import has_links, never_exchanges, unwrapped

_UNCOUNTED = (
    "failed, since its traffic was negative or too large to count; one exchange may send 2^31 - 1 "
    "messages, and in float32 only as many scalars. Or its posts kept leading back to one step, "
    "2^20 times or faster than that step took them"
)


class Scores(NamedTuple):
    """The arm, regret and reward of each slot."""

    arms: Int[Array, "*slots"]
    regret: Float[Array, "*slots"]  # NaN if the arm was not available; on a log, 1 if accepted
    reward: Float[Array, "*slots"]


class Played(NamedTuple):
    """The scores, traffic and health of one segment of a run."""

    scores: Scores
    sent: Counters  # a row for the traffic since the previous recorded round, and one for the rest
    lost: Int[Array, "records 3"] | None  # lost messages in the same rows; None without links
    senders: Int[Array, "records agents"] | None  # messages by agent in the same rows, if tracked
    risk: Float[Array, ""]
    unsound_round: Int[Array, ""]  # the first round with a non-finite risk or uncounted traffic
    uncounted: Bool[Array, ""]  # whether some traffic could not be counted
    exchanges: Int[Array, ""]  # times that an exchange was due
    steps: Int[Array, ""]  # the number of sequential steps, each a turn or a stretch
    stop: Stop | None = None  # None if the algorithm never stops, as is `made`
    made: Made | None = None  # only once the segment is played

    def without_traffic(self) -> "Played":
        """Keep what has one form for all algorithms, so that they can share a program."""
        return self._replace(sent=None, lost=None, senders=None, stop=None, made=None)  # type: ignore[arg-type]

    def unless_stopped(self, holds: Any) -> Any:
        return holds if self.stop is None else holds & (self.stop.answer < 0)


def prepared(algorithm: Algorithm) -> Algorithm:
    return in_working_precision(unwrapped(algorithm))


def first_state(algorithm: Algorithm, world: World) -> Any:
    def strongly_typed(leaf: Any) -> Array:
        """A weakly typed leaf would change type in the first round."""
        leaf = jnp.asarray(leaf)
        return leaf.astype(leaf.dtype) if jax.typeof(leaf).weak_type else leaf

    return jax.tree.map(strongly_typed, algorithm.init(world.problem, world.keys.algorithm))


def turns_a_round(algorithm: Algorithm, width: int) -> int:
    """Count a round's calls of `choose`, if it has `width` slots."""
    return 1 if algorithm.simultaneous else width


def as_turns(algorithm: Algorithm, slots: Slots) -> tuple[Slots, int]:
    """Give a segment's slots one row for each turn. Also count the turns in a round."""
    rows = slots if algorithm.simultaneous else jax.tree.map(jnp.ravel, slots)
    return rows, turns_a_round(algorithm, slots.agent.shape[1])


def nothing_played(
    algorithm: Algorithm, segment: Segment, slots: Slots, world: World | None = None
) -> Played:
    shape, none = slots.agent.shape, jnp.int32(0)
    scores = Scores(jnp.zeros(shape, jnp.int32), jnp.zeros(shape), jnp.zeros(shape))
    sent = stack(zero_counters(), len(segment.record) + 1)
    lost = jnp.zeros((len(sent), 3), jnp.int32) if has_links(algorithm) else None
    senders = None
    if world is not None and world.counting.by_agent:
        senders = jnp.zeros((len(sent), world.problem.agents), jnp.int32)
    health = (jnp.zeros(()), jnp.int32(NEVER), jnp.bool_(False))
    played = Played(scores, sent, lost, senders, *health, none, none)
    if world is None:
        return played
    fits = can_count_pulls(algorithm, world.problem, segment.before + segment.length)
    return _failed_unless(fits, segment.before + 1, played)


def make_pull(
    offer: Offer, active: Array, arm: Array, rewards: Array, replay: bool = False
) -> Pull:
    arm = jnp.clip(arm, 0, rewards.shape[-1] - 1)
    if replay:
        active &= ~jnp.isnan(of_arm(rewards, arm))
    chosen = of_arm(offer.features, arm)
    features = once(lambda: jnp.where(active[..., None], chosen, 0))
    reward = jnp.where(active, of_arm(rewards, arm), 0)
    return Pull(offer.round, offer.agent, active, arm, features, reward, offer)


def score(world: World, agents: Array, arms: Array, draws: Draw) -> Scores:
    chosen = jnp.clip(arms, 0, draws.means.shape[-1] - 1)
    allowed = arms == chosen
    if draws.available is not None:
        allowed &= of_arm(draws.available, chosen)
    reward = of_arm(draws.rewards, chosen)
    if world.problem.replay:  # there is no regret, so its sums count the accepted rows
        accepted = ~jnp.isnan(reward)
        return Scores(
            arms,
            jnp.where(allowed, accepted.astype(float), jnp.nan),
            jnp.where(accepted, reward, 0),
        )
    if world.pool_regrets is None or draws.info is None:
        regret = best_mean(draws.means, draws.available) - of_arm(draws.means, chosen)
    else:  # looking up one regret spares gathering all the means
        row = agents if len(world.pool_regrets) > 1 else 0
        regret = take(world.pool_regrets, (row, draws.info["set"], chosen))
    return Scores(arms, jnp.where(allowed, regret, jnp.nan), reward)


def of_arm(values: Array, arm: Array) -> Array:
    """Index the axis that follows the leading axes of `arm`."""
    if arm.ndim:
        return jax.vmap(of_arm)(values, arm)
    return jax.lax.dynamic_index_in_dim(values, arm, keepdims=False, allow_negative_indices=False)


def learn_from(algorithm: Algorithm, problem: Problem, state: Any, pull: Pull) -> tuple[Any, Array]:
    """Observe one turn, and say whether an exchange is due."""
    state, due = algorithm.observe(problem, state, pull)
    # Time alone can make a synchronous exchange due, even in a round with nobody in it.
    return state, jnp.logical_and(due, algorithm.simultaneous or pull.active)


def learn_if(
    plays: Array, algorithm: Algorithm, problem: Problem, state: Any, pull: Pull
) -> tuple[Any, Array]:
    """Like `learn_from`, but a run that does not play stands still. Its `pull` must be empty."""
    after, due = learn_from(algorithm, problem, state, pull)
    return after if ignores_empty_slots(algorithm) else select(plays, after, state), plays & due


def ignores_empty_slots(algorithm: Algorithm) -> bool:
    """Every algorithm should, but a user's own may never have met one."""
    is_known = isinstance(innermost(algorithm), Federated) or is_built_in(algorithm)
    return is_known and not algorithm.simultaneous


def exchange_if(
    due: Array,
    algorithm: Algorithm,
    problem: Problem,
    segment: Segment,
    pull: Pull,
    state: Any,
    played: Played,
) -> tuple[Any, Played]:
    """Let the agents that made `pull` communicate, and count what they send."""
    if never_exchanges(algorithm):
        return state, played
    nothing, context = _nothing_sent(problem, played), (algorithm, problem, pull)
    if algorithm.pairwise:
        rest = (state._replace(agents=None), nothing)
        agents, (state, info) = when_row(
            due, _exchange_on_row, state.agents, pull.agent, rest, *context
        )
        state = state._replace(agents=agents)
    else:
        state, info = when(due, _exchange, (state, nothing), *context)
    played = _recorded(played, segment, pull.round, info)
    return state, played._replace(exchanges=played.exchanges + due)


def masks_exchanges(
    algorithm: Algorithm, world: World, segment: Segment, slots: Slots, state: Any
) -> bool:
    """Tell whether to compute exchanges that may not be due, so that a GPU need not wait."""
    problem, round = world.problem, segment.before + 1
    if on_cpu() or is_eager() or has_links(algorithm):
        return False
    if algorithm._opens_round(problem, state, round) is not False:
        return False

    own = take(as_turns(algorithm, slots)[0], 0)
    offer, draws = draw_offers(world, round, own)
    pull = make_pull(offer, own.active, own.agent, draws.rewards, problem.replay)
    played, due = nothing_played(algorithm, segment, own, world), own.active.any()

    def exchange_and_check() -> Array:
        after = exchange_if(due, algorithm, problem, segment, pull, state, played)[0]
        return algorithm.rounding_risk(problem, after)

    return is_cheap_to_mask(exchange_and_check)


def open_if_due(
    algorithm: Algorithm,
    problem: Problem,
    segment: Segment,
    round: Array,
    state: Any,
    played: Played,
    is_played: Any = True,
) -> tuple[Any, Played]:
    """At the start of a round, deliver the late messages and wake the server, if either is due."""
    if (due := algorithm._opens_round(problem, state, round)) is False:
        return state, played
    start = (state, _nothing_sent(problem, played))
    state, info = when(due & is_played, _opening, start, algorithm, problem, round)
    return state, _recorded(played, segment, round, info)


def check_health(
    algorithm: Algorithm, problem: Problem, state: Any, round: Array, played: Played
) -> Played:
    risk = jnp.asarray(algorithm.rounding_risk(problem, state), float)
    unsound = jnp.minimum(played.unsound_round, jnp.where(jnp.isfinite(risk), NEVER, round))
    return played._replace(risk=jnp.maximum(played.risk, risk), unsound_round=unsound)


def check_answer(
    algorithm: Algorithm, problem: Problem, state: Any, round: Any, turns: Any, played: Played
) -> Played:
    """Note whether the run stops in `round`, after `turns` turns of its segment."""
    return played._replace(stop=noted(played.stop, algorithm, problem, state, round, turns))


def concluded(
    algorithm: Algorithm, world: World, slots: Slots, state: Any, played: Played
) -> Played:
    """Judge a played segment's answer and final state, and list the pulls that were made."""
    if (stop := played.stop) is None:
        return played
    made = made_before(stop, slots, algorithm.simultaneous)
    is_allowed, is_correct = judged(algorithm, world, stop.answer, made.pulls)
    checked = check_health(algorithm, world.problem, state, stop.round, played)
    played = select(stop.answer >= 0, checked, played)
    unsound = jnp.minimum(played.unsound_round, jnp.where(is_allowed, NEVER, stop.round))
    return played._replace(stop=stop._replace(correct=is_correct), made=made, unsound_round=unsound)


def warnings_of(
    algorithm: Algorithm, problem: Problem, state: Any, played: Played
) -> dict[str, Any]:
    """Return the algorithm's warnings and the engine's own, with whether each applies."""
    return algorithm.warnings_for(problem, state) | {_UNCOUNTED: played.uncounted}


def _nothing_sent(problem: Problem, played: Played) -> ExchangeInfo:
    by_agent, over_links = played.senders is not None, played.lost is not None
    return nothing_sent(problem.agents, by_agent=by_agent, over_links=over_links)


def _recorded(played: Played, segment: Segment, round: Array, info: ExchangeInfo) -> Played:
    place = segment.records_before(round)
    counters, fits = add_traffic_checked(take(played.sent, place), info.traffic)
    lost, senders = add((played.lost, played.senders), place, (info.lost, info.senders))
    played = played._replace(sent=put(played.sent, place, counters), lost=lost, senders=senders)
    return _failed_unless(fits, round, played)


def _failed_unless(counted: Array, round: Array, played: Played) -> Played:
    unsound = jnp.minimum(played.unsound_round, jnp.where(counted, NEVER, round))
    return played._replace(unsound_round=unsound, uncounted=played.uncounted | ~counted)


def _opening(carry: Any, algorithm: Algorithm, problem: Problem, round: Array) -> Any:
    return algorithm._run_opening(problem, carry[0], round, carry[1].senders is not None)


def _exchange(carry: Any, algorithm: Algorithm, problem: Problem, pull: Pull) -> Any:
    state, info = algorithm._run_exchange(problem, carry[0], pull, carry[1].senders is not None)
    return state, info._replace(traffic=normalised(info.traffic))


def _exchange_on_row(agent: Any, rest: Any, *context: Any) -> tuple[Any, Any]:
    state, info = _exchange((rest[0]._replace(agents=agent), rest[1]), *context)
    return state.agents, (state._replace(agents=None), info)

"""The inside of a `Policy`: which compiled step each call takes, and when."""

import math
import warnings
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fedjax_bandits import validation
from fedjax_bandits.engine.precision import unshared
from fedjax_bandits.engine.turns import prepared
from fedjax_bandits.engine.world import Keys, Seeded, make_world
from fedjax_bandits.interfaces.wrapper import innermost
from fedjax_bandits.network.networked import has_links
from fedjax_bandits.simulation import policy_file, policy_steps, programs
from fedjax_bandits.simulation.health import require_sound
from fedjax_bandits.simulation.job import Job
from fedjax_bandits.simulation.policy_decisions import Decision, Pending
from fedjax_bandits.simulation.policy_history import History
from fedjax_bandits.simulation.policy_packing import Packed, pack, unpack
from fedjax_bandits.simulation.policy_turns import Encoder, Turn
from fedjax_bandits.simulation.process import is_debugging
from fedjax_bandits.simulation.sizing import check_one_run
from fedjax_bandits.storage.progress import under

_ROUNDS_A_CHECK = 64  # between checks of the run's health, since each is a call into JAX


class Run:
    """One run, on the user's offers and rewards. It has a state once it is started or restored.

    Its keys are those of the job's seed, unless `key_words` are given.
    """

    _state: Packed

    def __init__(self, job: Job, key_words: np.ndarray | None) -> None:
        with job.precision():
            check_one_run(job)
            self._algorithm = algorithm = prepared(unshared(*job.algorithms.values()))
            seeded = programs.seed_world(job.setting, jnp.uint32(job.seeds[0]))
            seeded = seeded if key_words is None else _with_keys(seeded, key_words)
            world = make_world(job.setting.env, job.arrivals, seeded, job.rounds)
            self._each = int(np.sum(algorithm.traffic_per_pull(world.problem).messages))
        self.job, self._key_words, self._problem = job, np.asarray(seeded.key_words), world.problem
        self._programs = policy_steps.Programs(algorithm, world)
        self._pool = None if world.problem.pool is None else np.asarray(world.problem.pool.features)
        self._at_once = algorithm.simultaneous and job.problem.width > 1
        self._name = type(innermost(algorithm)).__name__
        self._has_links = has_links(algorithm)
        self._why_not_late = algorithm.refuses_link("reward")
        self._largest_reward = math.sqrt(np.finfo(job.dtype).max)  # so that its square is finite
        self._encoder = Encoder(job.problem, job.dtype)
        self._nothing_played = [self._encoder.blank] * (job.problem.width if self._at_once else 1)
        self.history = History(Pending(job.rounds * job.problem.width))
        self._unlearnt: list[Turn] = []  # learnt with the next choice, which saves a call into JAX
        self._next_check, self._warned = _ROUNDS_A_CHECK, set[str]()
        self._stored_job: policy_file.Stored | None = None
        self._may_stop = algorithm._may_stop()
        self.answer: int | None = None  # as of the last turn that was learnt

    def start(self) -> None:
        with self.job.precision():
            self._set_state(jax.tree.map(jnp.copy, self._programs.start()))

    def decide(self, agent: int, features: Any, available: Any, info: Any) -> Decision:
        turn, history = self._play(agent, features, available, info), self.history
        if self._algorithm.simultaneous:
            history.unrewarded[turn.agent] = turn
        return history.pending.add(history.chosen - 1, self._encoder.record(turn))

    def choose(self, agent: int, features: Any, available: Any, info: Any) -> int:
        turn = self._play(agent, features, available, info)
        self.history.waiting[turn.agent] = turn
        if self._at_once:
            self.history.unrewarded[turn.agent] = turn
        return turn.arm

    def observe(self, given: Any, reward: Any) -> None:
        if not (isinstance(reward, (float, bool)) and abs(float(reward)) < self._largest_reward):
            wanted = f"a finite number, less than {self._largest_reward:.2g} in size"
            validation.number("reward", reward, lambda x: abs(x) < self._largest_reward, wanted)
        history, is_decision = self.history, isinstance(given, Decision)
        turn = history.awaiting(given, self._encoder)
        self.learn()  # only one turn may wait to be learnt
        if history.scale_check:
            history.scale_check.add(float(reward))
        history.settle(given)
        if self.answer is not None:
            return
        turn.reward, turn.learnt_round = float(reward), history.round if is_decision else turn.round
        history.sent += self._each
        if history.is_of_open_round(turn):
            if not self._completes_round(turn):
                return
        elif is_decision and self._algorithm.simultaneous:
            self._observe_late(turn)
        else:
            self._unlearnt = [turn]
        if is_debugging():
            self.learn()
        self._check_health_if_due()

    def count_choices(
        self, agent: int, features: Any, available: Any, info: Any, samples: int
    ) -> np.ndarray:
        turn, mask = self._offer(agent, features, available, info)
        self.learn()
        if turn.opens_round and self._obstacle(turn):
            turn.round, turn.opens_round = self.history.round, False
        rows = self._encoder.rows([turn])
        with self.job.precision():
            if self._ends_round(turn):  # only on a copy, since its rewards may yet come
                state = self._ended(jax.tree.map(jnp.copy, self._state))[0]
            else:
                state = self._with_held_rewards()
            counts = np.asarray(self._programs.count_choices(state, rows, np.int32(samples)))
        if counts[slice(None) if mask is None else mask].sum() < samples:
            raise self._no_arm(turn)
        return counts

    def learn(self) -> None:
        if self._unlearnt:
            self._advance(self._encoder.blank)

    def state(self) -> Any:
        self.learn()
        with self.job.precision():
            return policy_steps.copy_of(self._with_held_rewards())

    def stored(self) -> policy_file.Stored:
        self._check_health()
        self._stored_job = self._stored_job or policy_file.stored_job(self.job, self._problem)
        manifest, settings, _ = self._stored_job
        numbers, history = self.history.stored(self._encoder)
        with self.job.precision():
            state = policy_file.state_arrays(policy_steps.copy_of(self._state))
        arrays = settings | state | {"keys": self._key_words}
        arrays |= {f"history.{name}": array for name, array in history.items()}
        return policy_file.Stored(manifest | {"history": numbers}, arrays)

    @classmethod
    def restored(cls, stored: policy_file.Stored, job: Job) -> "Run":
        with policy_file.reporting_damage(stored.name):
            key_words, numbers = stored.arrays["keys"], stored.manifest["history"]
        run = cls(job, key_words)
        with job.precision():
            like = jax.eval_shape(unpack, run._programs.start.eval_shape())
            run._set_state(jax.jit(pack)(policy_file.restored_state(stored, like)))
        with policy_file.reporting_damage(stored.name):
            run.history.restore(numbers, under("history.", stored.arrays), run._encoder)
        return run

    def _play(self, agent: int, features: Any, available: Any, info: Any) -> Turn:
        history = self.history
        turn, mask = self._offer(agent, features, available, info)
        if obstacle := self._obstacle(turn):
            raise ValueError(obstacle)
        if self._ends_round(turn):
            self._end_round()
            self._check_health_if_due()
        if self._at_once and not turn.opens_round:  # nothing waits to be learnt within a round
            with self.job.precision():
                arm = self._programs.choose(self._state, self._encoder.rows([turn]))
            turn.arm = np.asarray(arm).item()
        else:
            turn.arm = self._advance(turn)
        if not (0 <= turn.arm < self._problem.arms and (mask is None or mask[turn.arm])):
            raise self._no_arm(turn)
        if turn.opens_round:
            history.acted.clear()
        history.acted.add(turn.agent)
        history.fixed_arms = zlib.crc32(turn.arms) if self._may_stop else None
        history.round, history.chosen = turn.round, history.chosen + 1
        return turn

    def _offer(self, agent: int, features: Any, available: Any, info: Any) -> tuple[Turn, Any]:
        """Check an offer. Return it as the next turn, and its mask."""
        problem, history, mask = self._problem, self.history, None
        if type(agent) is not int or agent < 0:
            validation.count("agent", agent, minimum=0)
        if (agent := int(agent)) >= problem.agents:
            raise ValueError(f"agent must be below agents={problem.agents}, got {agent}")
        features = _checked(features, problem.arms, problem.dim)
        if available is not None:
            mask = validation.arm_mask("available", available, arms=problem.arms)
        opens = len(history.acted) % problem.width == 0
        round = history.round + opens
        pull = (round - 1) * problem.width + agent if self._at_once else history.chosen
        arms, info = self._encoder.arms(features, mask), self._info(features, info)
        if history.fixed_arms is not None and history.fixed_arms != zlib.crc32(arms):
            raise ValueError(
                f"{self._name} stops and names an arm, so features and available must be the same "
                "in every offer"
            )
        return Turn(round, agent, pull, opens, arms, info), mask

    def _obstacle(self, turn: Turn) -> str | None:
        """Say why a turn cannot be played now, if it cannot."""
        history, agent = self.history, turn.agent
        if agent in history.waiting or (turn.opens_round and self._at_once and history.waiting):
            late = agent if agent in history.waiting else min(history.waiting)
            return f"agent {late} still awaits the reward of its last choice; call observe"
        if not turn.opens_round and agent in history.acted:
            return (
                f"agent {agent} has acted in round {history.round}, and others have not; if a "
                "round is one pull, give Policy everyone=False"
            )
        if turn.round > self.job.rounds:
            return f"all of rounds={self.job.rounds} have been played"
        if self._algorithm.simultaneous:
            makes_late = self._ends_round(turn)
        else:
            makes_late = history.observed < history.chosen and self.answer is None
        if makes_late and self._why_not_late:
            return (
                f"a decision of round {history.round} still awaits its reward, and {self._name} "
                f"cannot take one late, since {self._why_not_late}; call observe first"
            )
        return None

    def _completes_round(self, turn: Turn) -> bool:
        """Keep a reward until its round ends, and end the round if this was its last."""
        history = self.history
        del history.unrewarded[turn.agent]
        history.rewarded[turn.agent] = turn
        if len(history.rewarded) < self._problem.width:
            return False
        if history.called:
            self._end_round()
        else:
            self._unlearnt, history.rewarded = history.open_turns(), {}
        return True

    def _observe_late(self, turn: Turn) -> None:
        history = self.history
        # It counts for the round that ends next, since any exchange that it calls for is then.
        turn.learnt_round += not (history.unrewarded or history.rewarded)
        with self.job.precision():
            state, due = self._programs.observe_late(self._state, self._encoder.rows([turn]))
            self._set_state(state)
        history.called |= bool(due)

    def _advance(self, offered: Turn) -> int:
        """Learn what is still to be learnt, and return the arm for an offer."""
        turns = self._encoder.rows([*(self._unlearnt or self._nothing_played), offered])
        with self.job.precision():
            self._state, outcome = self._programs.advance(self._state, turns)
        self._unlearnt = []
        arm, answer, uncounted, exchanged, delivered = np.asarray(outcome).tolist()
        self.answer = None if answer < 0 else answer
        self.history.count(exchanged + delivered, uncounted)
        return arm

    def _set_state(self, state: Packed) -> None:
        self._state = state
        if self._may_stop and (answer := int(self._programs.answer(state))) >= 0:
            self.answer = answer

    def _with_held_rewards(self) -> Packed:
        """Show the rewards that wait for others of their round, since those may never come."""
        history = self.history
        all_have_acted = len(history.acted) == self._problem.width and not history.waiting
        takes_some = not self._why_not_late and self.answer is None
        if not (history.rewarded and all_have_acted and takes_some):
            return self._state
        turns = self._encoder.rows(history.open_turns())
        return self._programs.observe_late(jax.tree.map(jnp.copy, self._state), turns)[0]

    def _ends_round(self, turn: Turn) -> bool:
        """Tell whether a turn must first end a round that still lacks rewards."""
        return turn.opens_round and bool(self.history.unrewarded) and self.answer is None

    def _end_round(self) -> None:
        history = self.history
        self.learn()
        with self.job.precision():
            state, sent = self._ended(self._state)
            self._set_state(state)
        history.count(int(sent.messages), sent.uncounted)
        history.unrewarded, history.rewarded, history.called = {}, {}, False

    def _ended(self, state: Packed) -> tuple[Packed, Any]:
        turns = self._encoder.rows(self.history.open_turns())
        return self._programs.end_round(state, turns, np.bool_(self.history.called))

    def _check_health_if_due(self) -> None:
        # A full buffer drops messages from that round on.
        round = self.history.round
        if self._has_links or round >= self._next_check or round == self.job.rounds:
            self._check_health()

    def _check_health(self) -> None:
        self.learn()
        history = self.history
        with self.job.precision():
            health = self._programs.health(self._state, history.uncounted)
        risk, messages = jax.tree.map(np.asarray, health)
        self._next_check = 0
        texts = require_sound(self.job, history.round, float(risk), messages)
        self._next_check = history.round + _ROUNDS_A_CHECK  # after a failure, every step raises
        for text in texts:
            if (topic := text.partition("(")[0]) not in self._warned:
                self._warned.add(topic)
                warnings.warn(text, RuntimeWarning, stacklevel=5)

    def _no_arm(self, turn: Turn) -> ValueError:
        return ValueError(
            f"{self._name} chose no available arm in round {turn.round}: a number was not "
            "finite; rescale the features or raise the ridge (lambda)"
        )

    def _info(self, features: np.ndarray, given: dict[str, Any] | None) -> dict:
        info, problem = dict(given or {}), self.job.problem
        if not (info or problem.info):
            return info
        if "set" in problem.info and "set" not in info and self._pool is not None:
            gaps = np.abs(self._pool - features).max(axis=(1, 2))
            if gaps.min() > 1e-5 * np.abs(features).max():
                raise ValueError("features must be one of the decision sets that Policy was given")
            info["set"] = gaps.argmin()
        if info.keys() != set(problem.info):
            raise ValueError(f"info must hold {list(problem.info)}, as env gives, got {list(info)}")
        layouts = zip(problem.info, problem.info_layout, strict=True)
        # These are copies, since the caller may reuse an array before the turn is learnt.
        return {key: np.array(info[key], like.dtype).reshape(like.shape) for key, like in layouts}


def _checked(features: Any, arms: int, dim: int) -> np.ndarray:
    # The general checks of arguments take a tenth of a step, so the usual ones skip them.
    is_usual = (
        type(features) is np.ndarray
        and features.dtype.char in "fd"
        and features.shape == (arms, dim)
        and np.count_nonzero(np.isfinite(features)) == features.size
    )
    if is_usual:
        return features
    return validation.array("features", features, arms=arms, dim=dim)


def _with_keys(seeded: Seeded, words: np.ndarray) -> Seeded:
    """Replace every key but the instance's, which decides the decision sets of an `env`."""
    is_instance = np.array(Keys._fields)[:, None] == "instance"
    return seeded._replace(key_words=jnp.where(is_instance, seeded.key_words, words))

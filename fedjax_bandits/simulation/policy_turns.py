"""`Policy`'s turns, which reach JAX as one array, since each argument takes long to pass."""

import dataclasses
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from fedjax_bandits.interfaces import Problem
from fedjax_bandits.simulation.outside_world import blank_info

_ROUND, _AGENT, _PULL, _OPENS, _ARM, _LEARNT, _REWARD, _MASK = range(8)  # places in a row
_RECORD = struct.Struct("<5id")  # part of the formats of a policy's file and of a ticket


@dataclasses.dataclass(slots=True)
class Turn:
    """An offer, and later its arm and reward."""

    round: int  # 0 in a blank turn
    agent: int
    pull: int
    opens_round: bool
    arms: bytes  # from `Encoder.arms`
    info: dict[str, Any]
    arm: int = 0
    reward: float = 0.0
    learnt_round: int = 0  # 0 while it has no reward


class Rows(NamedTuple):
    """Turns as JAX is given them, one to a row."""

    words: Any  # integers as wide as the working precision, which hold floats by their bits
    info: dict[str, Any]

    def at(self, index: int | slice) -> "Rows":
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], self)

    @property
    def numbers(self) -> Array:
        """The round, the agent and the pull."""
        return jnp.int32(self.words[..., :_OPENS])

    @property
    def opens_round(self) -> Array:
        return self.words[..., _OPENS] > 0

    @property
    def arm(self) -> Array:
        return jnp.int32(self.words[..., _ARM])

    @property
    def learnt_round(self) -> Array:
        return jnp.int32(self.words[..., _LEARNT])

    @property
    def reward(self) -> Array:
        return _as_floats(self.words[..., _REWARD])

    def features_and_mask(self, arms: int) -> tuple[Array, Array]:
        """Read the offer of a single row."""
        features = _as_floats(self.words[_MASK + arms :]).reshape(arms, -1)
        return features, self.words[_MASK : _MASK + arms] > 0


class Encoder:
    """Writes `Rows`. It joins bytes, which is quicker than filling a NumPy array part by part."""

    def __init__(self, problem: Problem, dtype: str) -> None:
        self._float = np.dtype(dtype)
        self._int = np.dtype(f"i{self._float.itemsize}")
        self._head = struct.Struct("=6qd" if dtype == "float64" else "=6if").pack
        self._all_arms = np.ones(problem.arms, self._int).tobytes()
        arms = self.arms(np.zeros((problem.arms, problem.dim)), None)
        self.blank = Turn(0, 0, 0, False, arms, blank_info(problem))

    def arms(self, features: np.ndarray, available: np.ndarray | None) -> bytes:
        mask = self._all_arms if available is None else available.astype(self._int).tobytes()
        return mask + features.astype(self._float, copy=False).tobytes()

    def rows(self, turns: Sequence[Turn]) -> Rows:
        parts: list[bytes] = []
        for turn in turns:
            numbers = (turn.round, turn.agent, turn.pull, turn.opens_round, turn.arm)
            parts += self._head(*numbers, turn.learnt_round, turn.reward), turn.arms
        info = {key: np.array([turn.info[key] for turn in turns]) for key in self.blank.info}
        return Rows(np.frombuffer(b"".join(parts), self._int).reshape(len(turns), -1), info)

    def record(self, turn: Turn) -> bytes:
        """Return a turn as it is kept outside the policy, in a `Decision` or a file."""
        numbers = (turn.round, turn.agent, turn.arm, turn.pull, turn.learnt_round, turn.reward)
        extras = (turn.info[key].tobytes() for key in sorted(turn.info))
        return b"".join([_RECORD.pack(*numbers), turn.arms, *extras])

    def turn(self, record: bytes) -> Turn:
        """Undo `record`."""
        round, agent, arm, pull, learnt_round, reward = _RECORD.unpack_from(record)
        end = _RECORD.size + len(self.blank.arms)
        turn = Turn(round, agent, pull, False, record[_RECORD.size : end], {}, arm, reward)
        for key, like in sorted(self.blank.info.items()):
            turn.info[key] = np.frombuffer(record, like.dtype, like.size, end).reshape(like.shape)
            end += like.nbytes
        turn.learnt_round = learnt_round
        return turn


def round_agent_and_arm(record: bytes) -> tuple[int, ...]:
    return _RECORD.unpack_from(record)[:3]


def _as_floats(words: Array) -> Array:
    return jax.lax.bitcast_convert_type(words, jnp.result_type(float))

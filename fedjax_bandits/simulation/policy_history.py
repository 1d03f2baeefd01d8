"""What a `Policy` keeps beside its algorithm's state: whose turn it is, and the open turns."""

import dataclasses
from numbers import Real
from typing import Any

import numpy as np

from fedjax_bandits.simulation.outside_world import ScaleCheck
from fedjax_bandits.simulation.policy_decisions import Decision, Pending
from fedjax_bandits.simulation.policy_turns import Encoder, Turn
from fedjax_bandits.storage.progress import Arrays

_NUMBERS = ("round", "chosen", "observed", "sent", "uncounted", "called", "fixed_arms")
_TURNS = ("waiting", "unrewarded", "rewarded")


@dataclasses.dataclass(slots=True)
class History:
    pending: Pending
    scale_check: ScaleCheck | None = None
    round: int = 0
    chosen: int = 0
    observed: int = 0
    sent: int = 0  # messages
    uncounted: bool = False  # whether some traffic could not be counted
    called: bool = False  # a late reward has made agents that act at once due for an exchange
    fixed_arms: int | None = None  # a checksum of the offers, if they must all be the same
    acted: set[int] = dataclasses.field(default_factory=set)  # in this round
    # Turns by agent: those of `choose` that await a reward, and, if agents act at once, those of a
    # round that has not ended.
    waiting: dict[int, Turn] = dataclasses.field(default_factory=dict)
    unrewarded: dict[int, Turn] = dataclasses.field(default_factory=dict)
    rewarded: dict[int, Turn] = dataclasses.field(default_factory=dict)

    def awaiting(self, given: Any, encoder: Encoder) -> Turn:
        """Return the turn of a decision, or of an agent's last choice, if it awaits a reward."""
        if isinstance(given, Decision):
            return encoder.turn(self.pending.record_of(given))
        if not isinstance(given, (int, Real)):  # testing for `Real` alone is slow
            raise ValueError(
                "observe needs a decision, its ticket, or the index of an agent that has called "
                f"choose, got {given!r:.60}"
            )
        if given not in self.waiting:
            raise ValueError(
                f"agent {given!r} has no choice that awaits a reward; call choose first, or pass "
                "what decide returned"
            )
        return self.waiting[given]  # type: ignore[index]

    def settle(self, given: Decision | int) -> None:
        if isinstance(given, Decision):
            self.pending.remove(given)
        else:
            del self.waiting[given]
        self.observed += 1

    def count(self, messages: int, uncounted: Any) -> None:
        self.sent += messages
        self.uncounted |= bool(uncounted)

    def is_of_open_round(self, turn: Turn) -> bool:
        return turn.agent in self.unrewarded and self.unrewarded[turn.agent].pull == turn.pull

    def open_turns(self) -> list[Turn]:
        """Return the turns of the round that has not ended, in the order of their agents."""
        return [turn for _, turn in sorted((self.unrewarded | self.rewarded).items())]

    def stored(self, encoder: Encoder) -> tuple[dict[str, Any], Arrays]:
        """Return it as JSON data and arrays."""
        numbers = {name: getattr(self, name) for name in _NUMBERS}
        check = self.scale_check and dataclasses.asdict(self.scale_check)
        arrays = self.pending.arrays() | {"acted": np.array(sorted(self.acted), np.int32)}
        for name in _TURNS:
            records = map(encoder.record, getattr(self, name).values())
            arrays[name] = np.array([np.frombuffer(one, np.uint8) for one in records], np.uint8)
        return numbers | {"scale_check": check}, arrays

    def restore(self, numbers: dict[str, Any], arrays: Arrays, encoder: Encoder) -> None:
        for name in _NUMBERS:
            setattr(self, name, numbers[name])
        self.scale_check = numbers["scale_check"] and ScaleCheck(**numbers["scale_check"])
        self.pending.restore(arrays)
        self.acted = set(arrays["acted"].tolist())
        for name in _TURNS:
            turns = (encoder.turn(row.tobytes()) for row in arrays[name])
            setattr(self, name, {turn.agent: turn for turn in turns})

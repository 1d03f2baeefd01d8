"""A `Policy`'s decisions. Each holds its own offer, so the policy keeps just one bit for it."""

import base64
import dataclasses
import secrets
import struct
import zlib

import numpy as np

from fedjax_bandits.simulation.policy_turns import round_agent_and_arm

_TICKET = struct.Struct("<BQI")  # its format, the origin and the number; the record follows
_TICKET_FORMAT, _CHECKSUM_BYTES = 1, 4


@dataclasses.dataclass(frozen=True, repr=False)
class Decision:
    """What `Policy.decide` returns. Pass it to `Policy.observe` when its reward is known.

    It holds a copy of the offer. It can be pickled, or be stored as its `ticket`.
    """

    _origin: int
    _number: int
    _record: bytes

    @property
    def arm(self) -> int:
        """The arm to play."""
        return round_agent_and_arm(self._record)[2]

    @property
    def agent(self) -> int:
        """The agent that plays it."""
        return round_agent_and_arm(self._record)[1]

    @property
    def round(self) -> int:
        """The round in which it was made, counted from 1."""
        return round_agent_and_arm(self._record)[0]

    @property
    def ticket(self) -> str:
        """The whole decision as text, for a log or a queue. `observe` takes it as well."""
        data = _TICKET.pack(_TICKET_FORMAT, self._origin, self._number) + self._record
        return base64.urlsafe_b64encode(data + _checksum(data)).decode()

    def __repr__(self) -> str:
        return f"Decision(arm={self.arm}, agent={self.agent}, round={self.round})"


class Pending:
    """Knows which decisions still await their rewards, with a bit for each pull of the horizon.

    A policy and a copy that was loaded from it number their next decisions alike. So each has a
    random *origin*, and a copy knows how far each earlier origin had counted when it was saved.
    It forgets an origin whose decisions have all had their rewards.
    """

    def __init__(self, pulls: int) -> None:
        self._bits = np.zeros(pulls // 8 + 1, np.uint8).data
        self._origin = secrets.randbits(64)
        self._counts: dict[int, int] = {}  # by origin: its decisions have lower numbers
        self._is_copy = False

    def add(self, number: int, record: bytes) -> Decision:
        self._bits[number >> 3] |= 1 << (number & 7)
        self._counts[self._origin] = number + 1
        return Decision(self._origin, number, record)

    def record_of(self, decision: Decision) -> bytes:
        """Return a decision's turn, if it is one that awaits a reward."""
        number = decision._number
        if number >= self._counts.get(decision._origin, 0):
            may_be_forgotten = self._is_copy and decision._origin not in self._counts
            raise ValueError(
                f"{decision} {'has had its reward already, or ' * may_be_forgotten}was made by "
                "another policy, or after the save that this one was loaded from"
            )
        if not self._bits[number >> 3] >> (number & 7) & 1:
            raise ValueError(f"{decision} has had its reward already")
        return decision._record

    def remove(self, decision: Decision) -> None:
        self._bits[decision._number >> 3] &= ~(1 << (decision._number & 7))

    def arrays(self) -> dict[str, np.ndarray]:
        starts = [0, *self._counts.values()]  # each origin counts on from the one before
        spans = zip(self._counts.items(), starts, strict=False)
        counts = {origin: end for (origin, end), start in spans if self._any_between(start, end)}
        used = self._bits[: max(counts.values(), default=0) // 8 + 1]
        return {
            "pending": np.frombuffer(zlib.compress(used), np.uint8),
            "origins": np.array(list(counts.items()), np.uint64).reshape(-1, 2),
        }

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        used = zlib.decompress(arrays["pending"].tobytes())
        self._bits[: len(used)] = used
        self._counts, self._is_copy = dict(arrays["origins"].tolist()), True

    def _any_between(self, start: int, end: int) -> bool:
        bits = int.from_bytes(self._bits[start >> 3 : (end >> 3) + 1], "little") >> (start & 7)
        return bool(bits & (1 << end - start) - 1)


def from_ticket(ticket: str) -> Decision:
    try:
        data = base64.urlsafe_b64decode(ticket)
    except ValueError:
        data = b""
    data, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    if len(data) < _TICKET.size or checksum != _checksum(data):
        raise ValueError(f"the text {ticket!r:.40} is not a decision's ticket, or it was altered")
    format, origin, number = _TICKET.unpack_from(data)
    if format > _TICKET_FORMAT:
        raise ValueError("the ticket is from a newer release; upgrade to observe its reward")
    return Decision(origin, number, data[_TICKET.size :])


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)

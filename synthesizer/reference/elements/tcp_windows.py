"""Reads TCP segments, and judges their numbers against what each end of a connection has said.

The four bounds are those of van Rooij's "Real Stateful TCP Packet Filtering in IP Filter", with the
allowances that Linux makes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Self

from chainfold.synthesizer.reference.frames import number

FIN, SYN, RST, PSH, ACK, URG = (1 << bit for bit in range(6))
_SPACE = 1 << 32  # Sequence numbers wrap here.
_LEAST_ACK_LAG = 66_000  # An acknowledgement may trail by this, or by its sender's largest window.
_END, _NOP, _SCALE, _SACK_PERMITTED, _SACK = 0, 1, 3, 4, 5
_MAX_SCALE = 14


def before(one: int, other: int) -> bool:
    """Whether the first sequence number is less than the second, by at most half of the space."""
    return (one - other) % _SPACE >= _SPACE // 2


class Segment(NamedTuple):
    seq: int
    end: int  # The number after its last. A SYN and a FIN count as a byte each.
    ack: int
    flags: int
    window: int
    options: bytes

    @classmethod
    def read(cls, data: bytes) -> Self | None:
        """None if the header is cut short."""
        if len(data) < 20 or not 20 <= (size := 4 * (data[12] >> 4)) <= len(data):
            return None
        seq, flags = number(data, 4, 4), data[13]
        end = seq + len(data) - size + bool(flags & SYN) + bool(flags & FIN)
        return cls(seq, end % _SPACE, number(data, 8, 4), flags, number(data, 14, 2), data[20:size])

    def values(self, wanted: int) -> Iterator[bytes]:
        """The contents of each option of one kind, as far as the options are well formed."""
        rest = self.options
        while rest and rest[0] != _END:
            if rest[0] == _NOP:
                rest = rest[1:]
                continue
            if len(rest) < 2 or not 2 <= rest[1] <= len(rest):
                return
            if rest[0] == wanted:
                yield rest[2 : rest[1]]
            rest = rest[rest[1] :]

    @property
    def highest_ack(self) -> int:
        """The acknowledgement, or the right edge of a SACK block if that is higher."""
        blocks = next((each for each in self.values(_SACK) if each and not len(each) % 8), b"")
        highest = self.ack
        for at in range(4, len(blocks), 8):
            if before(highest, number(blocks, at, 4)):
                highest = number(blocks, at, 4)
        return highest


@dataclass
class Peer:
    """What is known of one end."""

    sent: int = 0  # The number after the highest that it has sent.
    limit: int = 0  # The highest number that the other end has let it send.
    window: int = 0  # The largest that it has offered. 0 means that it has not been heard yet.
    acknowledged: int | None = None  # Its highest acknowledgement.
    scale: int = 0
    offers_scale: bool = False
    takes_sack: bool = False
    closed_first: bool = False
    is_liberal: bool = False  # Its numbers are not held against it.

    def open(self, syn: Segment) -> None:
        self.sent = self.limit = syn.end
        self.window = syn.window or 1
        if syn.options:
            scales = [value[0] for value in syn.values(_SCALE) if len(value) == 1]
            self.offers_scale = bool(scales)
            self.scale = min(scales[-1], _MAX_SCALE) if scales else 0
            self.takes_sack = b"" in syn.values(_SACK_PERMITTED)
            self.acknowledged, self.closed_first = None, False

    def join(self, segment: Segment) -> None:
        """Starts from a segment in the middle of the stream."""
        self.sent, self.window = segment.end, segment.window << self.scale or 1
        self.limit = (segment.end + self.window) % _SPACE


class Fit(Enum):
    INSIDE = auto()
    HARMLESS = auto()  # Too old, or only a little too new. It passes, but changes no state.
    OUTSIDE = auto()


def fit(sender: Peer, receiver: Peer, segment: Segment, highest_ack: int) -> Fit:
    """Also notes a segment that overruns the window by little, since it will be acknowledged."""
    acks_unsent = not before(highest_ack, receiver.sent + 1)
    ack_is_old = not before(receiver.sent - max(sender.window, _LEAST_ACK_LAG) - 1, highest_ack)
    data_is_old = not before(sender.sent - receiver.window - 1, segment.end)
    if not before(segment.seq, sender.limit + 1):
        overrun = (segment.end - sender.limit + 1) % _SPACE
        if not receiver.window or overrun > receiver.window:
            return Fit.OUTSIDE
        if acks_unsent or ack_is_old or data_is_old:
            return Fit.OUTSIDE
        sender.sent = segment.end
        return Fit.HARMLESS
    if acks_unsent:
        return Fit.OUTSIDE
    if ack_is_old or (data_is_old and receiver.window):
        return Fit.HARMLESS
    return Fit.INSIDE


def advance(sender: Peer, receiver: Peer, segment: Segment, highest_ack: int) -> None:
    """Moves the bounds on, for a segment that is inside them."""
    window = segment.window if segment.flags & SYN else segment.window << sender.scale
    sender.window = max(sender.window, (window + highest_ack - segment.ack) % _SPACE)
    if before(sender.sent, segment.end):
        sender.sent = segment.end
    is_highest = sender.acknowledged is None or before(sender.acknowledged, segment.ack)
    if segment.flags & ACK and is_highest:
        sender.acknowledged = segment.ack
    if receiver.window and before(sender.limit, segment.end):
        receiver.window = (receiver.window + segment.end - sender.limit) % _SPACE
    if before(receiver.limit - 1, highest_ack + window):
        receiver.limit = (highest_ack + (window or 1)) % _SPACE

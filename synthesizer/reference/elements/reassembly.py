"""Collects the fragments of datagrams for a stateful firewall. Nothing expires, and nothing is full."""

from dataclasses import dataclass, field, replace

from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.elements.packet import Packet
from chainfold.synthesizer.reference.frames import ICMP, IP, TCP, UDP

_LARGEST_PAYLOAD = 0xFFFF - 20


def has_more(frame: bytes) -> bool:
    return bool(frame[20] & 0x20)


def payload(frame: bytes) -> bytes:
    """What follows the IP header, without the frame's padding."""
    return frame[frames.header_end(frame) : IP + frames.number(frame, 16, 2)]


def whole_payload(first: Packet) -> bytes:
    """The payload of a packet, or of the whole datagram that has been gathered behind it."""
    return b"".join(payload(each.frame) for each in (first, *first.gathered))


@dataclass
class _Datagram:
    pieces: dict[int, Packet] = field(default_factory=dict)  # By their offsets.
    # The bytes that have come. A fragment that directly follows the highest range extends it.
    ranges: list[range] = field(default_factory=list)
    size: int = 0  # The least that it can have...
    has_last: bool = False  # ...or just what it has.

    def add(self, packet: Packet) -> bool:
        """False if the fragment contradicts the others."""
        start, is_last = frames.offset(packet.frame), not has_more(packet.frame)
        stop = start + len(payload(packet.frame))
        if stop == start or stop > _LARGEST_PAYLOAD or (stop % 8 and not is_last):
            return False
        if (is_last and stop < self.size) or (self.has_last and stop > self.size):
            return False
        for known in self.ranges:
            if start < known.stop and known.start < stop:
                return known.start <= start and stop <= known.stop
        self.size, self.has_last = max(self.size, stop), self.has_last or is_last
        self.pieces[start] = packet
        if self.ranges and self.ranges[-1].stop == start:
            start = self.ranges.pop().start
        self.ranges = sorted([*self.ranges, range(start, stop)], key=lambda each: each.start)
        return True

    @property
    def is_whole(self) -> bool:
        return self.has_last and sum(map(len, self.ranges)) == self.size


@dataclass
class Reassembly:
    _waiting: dict[tuple[bool, bytes], _Datagram] = field(default_factory=dict)

    def gather(self, packet: Packet, inbound: bool) -> Packet | None:
        """Once the datagram is whole, returns its first fragment, which carries the others."""
        key = inbound, frames.datagram_of(packet.frame)
        datagram = self._waiting.pop(key, None) or _Datagram()
        if _lacks_header(packet.frame) or not datagram.add(packet):
            return None
        if not datagram.is_whole:
            self._waiting[key] = datagram
            return None
        first, *others = (piece for _, piece in sorted(datagram.pieces.items()))
        return replace(first, gathered=tuple(others))


def _lacks_header(frame: bytes) -> bool:
    if frames.offset(frame):
        return False
    data = payload(frame)
    if frame[23] == TCP:
        return len(data) < 20 or len(data) < 4 * (data[12] >> 4)
    return frame[23] in (UDP, ICMP) and len(data) < 8

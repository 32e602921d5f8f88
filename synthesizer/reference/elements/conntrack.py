"""Interprets connection tracking and Cisco's reflexive lists. Nothing expires, and nothing is full.

docs/conntrack-and-linux.md says which states packets get, and where that differs from Linux.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from chainfold.synthesizer.model import conntrack
from chainfold.synthesizer.model.conntrack import ConnectionTable, State, Tracking
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.elements.packet import Packet, Result
from chainfold.synthesizer.reference.elements.reassembly import (
    Reassembly,
    has_more,
    payload,
    whole_payload,
)
from chainfold.synthesizer.reference.elements.tcp_states import (
    Kind,
    Phase,
    TcpConnection,
    Verdict,
    kind_of,
)
from chainfold.synthesizer.reference.elements.tcp_windows import RST, Segment
from chainfold.synthesizer.reference.frames import ICMP, TCP, UDP, number

_ANSWERS = {8: 0, 13: 14, 15: 16, 17: 18}  # The types of ICMP's queries, and of their replies.
_COUNTERPARTS = _ANSWERS | {reply: query for query, reply in _ANSWERS.items()}
_ERRORS = 3, 4, 5, 11, 12


class Key(NamedTuple):
    """What the packets of one direction of a connection share."""

    inbound: bool
    protocol: int
    source: bytes
    destination: bytes
    # TCP and UDP have two ports. ICMP has a type, a code and an identifier. Others have nothing.
    details: tuple[int, ...]

    def reverse(self) -> "Key":
        details = self.details[::-1]
        if self.protocol == ICMP:
            details = _COUNTERPARTS[self.details[0]], *self.details[1:]
        return Key(not self.inbound, self.protocol, self.destination, self.source, details)

    @property
    def can_open(self) -> bool:
        return self.protocol != ICMP or self.details[0] in _ANSWERS


def _key(inbound: bool, header: bytes, data: bytes) -> Key | None:
    """`header` starts with an IP header, and `data` is what follows that."""
    protocol, details = header[9], tuple[int, ...]()
    if protocol in (TCP, UDP):
        if len(data) < 4:
            return None
        details = number(data, 0, 2), number(data, 2, 2)
    elif protocol == ICMP:
        if len(data) < 8 or data[0] not in _COUNTERPARTS:
            return None
        details = data[0], data[1], number(data, 4, 2)
    return Key(inbound, protocol, header[12:16], header[16:20], details)


def _sum_holds(data: bytes) -> bool:
    return not frames.folded_sum(data + bytes(len(data) % 2))


def _transport_sum_holds(key: Key, data: bytes) -> bool:
    pseudo_header = key.source + key.destination + bytes([0, key.protocol]) + len(data).to_bytes(2)
    return _sum_holds(pseudo_header + data)


@dataclass
class Connection:
    is_answered: bool = False
    tcp: TcpConnection | None = None


@dataclass
class Connections:
    """One table. Each connection is kept under the key of its first packet."""

    table: ConnectionTable
    known: dict[Key, Connection] = field(default_factory=dict)
    fragments: Reassembly = field(default_factory=Reassembly)

    def run(self, does: Tracking, packet: Packet) -> list[Result]:
        match does:
            case conntrack.Track():
                return [(self._track(does.inbound, packet).value, packet)]
            case conntrack.Commit():
                self._commit(does.inbound, packet)
                return [(0, packet)]
            case conntrack.GatherFragments():
                first = self.fragments.gather(packet, does.inbound)
                return [(0, first)] if first else []
            case conntrack.ReleaseFragments():
                first = replace(packet, gathered=())
                later = (packet.frame[:12] + each.frame[12:] for each in packet.gathered)
                return [(0, first), *((1, replace(first, frame=frame)) for frame in later)]

    def _find(self, key: Key) -> Key | None:
        return next((each for each in (key, key.reverse()) if each in self.known), None)

    def _track(self, inbound: bool, packet: Packet) -> State:
        header, data = packet.frame[frames.IP :], whole_payload(packet)
        if header[9] == ICMP:
            is_error = len(data) >= 8 and data[0] in _ERRORS
            if is_error and packet.gathered:  # Only its first fragment is read.
                data = payload(packet.frame)
            elif len(data) < 8 or not _sum_holds(data):
                return State.INVALID
            if is_error:
                is_related = self._is_related(inbound, header[16:20], data[8:])
                return State.RELATED if is_related else State.INVALID
        if not (key := _key(inbound, header, data)):
            return State.INVALID
        first = self._find(key)
        if key.protocol == TCP:
            return self._track_tcp(key, first, data)
        if key.protocol == UDP:
            if len(data) < 8 or not 8 <= number(data, 4, 2) <= len(data):
                return State.INVALID
            if not first and number(data, 6, 2) and not _transport_sum_holds(key, data):
                return State.INVALID
        if not first:
            return State.NEW if key.can_open else State.INVALID
        return self._continue(key, first)

    def _continue(self, key: Key, first: Key) -> State:
        connection = self.known[first]
        connection.is_answered |= key != first
        return State.ESTABLISHED if connection.is_answered else State.NEW

    def _track_tcp(self, key: Key, first: Key | None, data: bytes) -> State:
        if not (segment := Segment.read(data)):
            return State.INVALID
        tcp = self.known[first].tcp if first else None
        merely_continues = tcp and tcp.phase is Phase.ESTABLISHED and kind_of(segment) is Kind.ACK
        if not merely_continues and not _transport_sum_holds(key, data):
            return State.INVALID
        if first and tcp:
            verdict = tcp.follow(segment, from_server=key != first)
            if verdict is Verdict.INVALID:
                return State.INVALID
            state = self._continue(key, first)
            if verdict is not Verdict.VALID:
                del self.known[first]
            if verdict is not Verdict.REOPENS:
                return state
        return State.NEW if self._start_tcp(data) else State.INVALID

    def _start_tcp(self, data: bytes) -> TcpConnection | None:
        segment = Segment.read(data)
        return segment and TcpConnection.start(segment, self.table.loose, self.table.liberal)

    def _is_related(self, inbound: bool, addressee: bytes, quote: bytes) -> bool:
        """Whether an error quotes a packet of a connection, and goes to that packet's sender."""
        if len(quote) < 20 or quote[0] >> 4 != 4:
            return False
        if number(quote, 6, 2) & 0x1FFF or quote[12:16] != addressee:
            return False
        size = 4 * (quote[0] & 15)
        key = _key(not inbound, quote, quote[size:])
        return 20 <= size <= len(quote) and key is not None and self._find(key) is not None

    def _commit(self, inbound: bool, packet: Packet) -> None:
        data = whole_payload(packet)
        key = _key(inbound, packet.frame[frames.IP :], data)
        if not key or not key.can_open or self._find(key):
            return
        if key.protocol != TCP:
            self.known[key] = Connection()
        elif tcp := self._start_tcp(data):
            self.known[key] = Connection(tcp=tcp)


@dataclass
class ReflexiveList:
    reflected: set[Key] = field(default_factory=set)
    # The datagrams whose first fragments have matched.
    matched: set[tuple[bool, bytes]] = field(default_factory=set)

    def run(self, does: Tracking, packet: Packet) -> list[Result]:
        frame = packet.frame
        datagram = does.inbound, frames.datagram_of(frame)
        data = whole_payload(packet)
        key = None if frames.offset(frame) else _key(does.inbound, frame[frames.IP :], data)
        is_reset = frame[23] == TCP and bool(number(data, 13, 1) & RST)
        if isinstance(does, conntrack.Commit):
            if key and is_reset:
                self.reflected.discard(key)
            elif key and key.can_open:
                self.reflected.add(key)
            return [(0, packet)]
        if has_more(frame) and not frames.offset(frame):
            self.matched.discard(datagram)
        matches = bool(frames.offset(frame)) and datagram in self.matched
        if key and key.reverse() in self.reflected:
            matches = True
            if has_more(frame):
                self.matched.add(datagram)
            if is_reset:
                self.reflected.remove(key.reverse())
        return [((State.ESTABLISHED if matches else State.NEW).value, packet)]


def new_table(table: ConnectionTable) -> Connections | ReflexiveList:
    return ReflexiveList() if table.is_reflexive else Connections(table)

"""Interprets a carrier NAT, as far as single packets go: it has no clock, no quotas and no PCP."""

from dataclasses import dataclass, field

from chainfold.synthesizer.model.carrier_nat import ERROR_TYPES, CarrierNat, Endpoint, place_of
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.elements.nat import with_identifier
from chainfold.synthesizer.reference.elements.packet import Choose
from chainfold.synthesizer.reference.frames import ICMP, IP, TCP, UDP, number

_SYN, _RST = 2, 4
# By whether a packet is inbound: the ICMP types of queries going out, and of answers coming in.
_QUERIES = {False: (8, 13), True: (0, 14)}


@dataclass
class Translations:
    """One NAT's state. `choose` picks each public address, port and IP identification."""

    nat: CarrierNat
    choose: Choose
    ends: dict[tuple[bool, int, Endpoint], Endpoint] = field(default_factory=dict)
    peers: set[tuple[int, Endpoint, int]] = field(default_factory=set)  # By the public end.
    addresses: dict[int, int] = field(default_factory=dict)
    # Each tunnel's subscriber, by its protocol, public address and remote address.
    tunnels: dict[tuple[int, int, int], int] = field(default_factory=dict)
    datagrams: dict[bytes, tuple[int, int]] = field(default_factory=dict)
    held: dict[bytes, list[bytes]] = field(default_factory=dict)

    def note(self, protocol: int, inside: Endpoint, public: Endpoint, peer: int) -> None:
        if self.nat.tunnels(protocol):
            self.tunnels[protocol, public[0], peer] = inside[0]
            return
        self.ends[False, protocol, inside], self.ends[True, protocol, public] = public, inside
        self.peers.add((protocol, public, peer))

    def translate(self, frame: bytes, inbound: bool) -> list[bytes]:
        """What goes on: nothing, the packet, or a first fragment and those that waited for it."""
        rest, at = frames.transport(frame), 30 if inbound else 26
        if frame[23] == ICMP and rest[:1] and rest[0] in ERROR_TYPES:
            return self._error(frame, inbound)
        if whole := self._static(inbound, 0, (number(frame, at, 4), 0)):
            return [self._clamped(frames.set_address(frame, at, whole[0]))]
        if self.nat.tunnels(frame[23]):
            other = self._through_tunnel(frame, inbound)
            return [frames.set_address(frame, at, other)] if other else []
        datagram = frames.datagram_of(frame)
        if frames.offset(frame):
            if datagram not in self.datagrams:
                self.held.setdefault(datagram, []).append(frame)
                return []
            address, identification = self.datagrams[datagram]
            frame = frames.set_address(frame, at, address)
            return [frames.patch_header(frame, 18, identification.to_bytes(2))]
        end = self._admit(frame, inbound) if len(rest) >= (20 if frame[23] == TCP else 8) else None
        if not end:
            return []
        identification, first = number(frame, 18, 2), bool(frame[20] & 0x20)
        if not inbound and (first or (len(frame) > IP + 576 and not frame[20] & 0x40)):
            identification = self.choose(range(1 << 16), identification)
        if first:
            self.datagrams[datagram] = end[0], identification
        done = self._clamped(_with_end(frame, inbound, end))
        done = frames.patch_header(done, 18, identification.to_bytes(2))
        waited = self.held.pop(datagram, []) if first else []
        return [done, *(piece for held in waited for piece in self.translate(held, inbound))]

    def _static(self, inbound: bool, protocol: int, end: Endpoint) -> Endpoint | None:
        for static in self.nat.statics:
            if (static.protocol, static.public if inbound else static.inside) == (protocol, end):
                return static.inside if inbound else static.public
        return None

    def _find(self, inbound: bool, protocol: int, end: Endpoint, peer: int) -> Endpoint | None:
        filtered = inbound and self.nat.by_address and (protocol, end, peer) not in self.peers
        known = None if filtered else self.ends.get((inbound, protocol, end))
        return self._static(inbound, protocol, end) or known

    def _admit(self, frame: bytes, inbound: bool) -> Endpoint | None:
        protocol, peer = frame[23], number(frame, 26 if inbound else 30, 4)
        if not (own := _end_of(frame, inbound)):
            return None
        end = self._find(inbound, protocol, own, peer)
        if inbound or (protocol == TCP and frames.transport(frame)[13] & _RST):
            return end
        if end := end or self._allocate(protocol, own):
            self.note(protocol, own, end, peer)
        return end

    def _paired(self, subscriber: int) -> int:
        """The subscriber's public address, or 0 if it can have none."""
        layout = self.nat.layout
        if self.nat.division.range:
            return (layout.range_of(subscriber) or (0, None))[0]
        if subscriber not in self.addresses:
            group = layout.shard_of(subscriber) % self.nat.division.groups
            options = [address for address, its in layout.grouped() if its == group]
            self.addresses[subscriber] = self.choose(options, 0)
        return self.addresses[subscriber]

    def _through_tunnel(self, frame: bytes, inbound: bool) -> int | None:
        protocol, source, destination = frame[23], number(frame, 26, 4), number(frame, 30, 4)
        if inbound:
            return self._tunnel_end(True, protocol, destination, source)
        if not _is_sound(frame) or not (public := self._paired(source)):
            return None
        self.tunnels.setdefault((protocol, public, destination), source)
        return self._tunnel_end(False, protocol, source, destination)

    def _tunnel_end(self, inbound: bool, protocol: int, own: int, remote: int) -> int | None:
        """The subscriber that holds a tunnel from the public address `own`, or the reverse."""
        if inbound:
            return self.tunnels.get((protocol, own, remote))
        held = (key for key, subscriber in self.tunnels.items() if subscriber == own)
        return next((key[1] for key in held if (key[0], key[2]) == (protocol, remote)), None)

    def _allocate(self, protocol: int, inside: Endpoint) -> Endpoint | None:
        division, (subscriber, own) = self.nat.division, inside
        layout = self.nat.layout
        if division.range:
            address, ports = layout.range_of(subscriber) or (0, range(0))
        else:
            lane = layout.deal.lanes.index(layout.shard_of(subscriber) // division.groups)
            address, ports = self._paired(subscriber), range(*division.cuts[lane : lane + 2])
        for port in (self.choose(ports, own), *ports) if ports else ():
            end = address, port
            if not (self.ends.get((True, protocol, end)) or self._static(True, protocol, end)):
                return end
        return None

    def _error(self, frame: bytes, inbound: bool) -> list[bytes]:
        if not (quoted := frames.quote_of(frame)):
            return []
        is_subscriber = place_of(self.nat.subscribers, number(frame, 26, 4)) is not None
        if not inbound and is_subscriber and frame[26:30] != quoted[30:34]:
            return []
        at, other = (26, 30) if inbound else (30, 26)
        if new := self._static(inbound, 0, (number(quoted, at, 4), 0)):
            quoted = frames.set_address(quoted, at, new[0])
        elif self.nat.tunnels(quoted[23]):
            ends = number(quoted, at, 4), number(quoted, other, 4)
            address = self._tunnel_end(inbound, quoted[23], *ends)
            if not address or not (inbound or _is_sound(frame)):
                return []
            new, quoted = (address, 0), frames.set_address(quoted, at, address)
        else:
            own = _end_of(quoted, not inbound)
            new = own and self._find(inbound, quoted[23], own, number(quoted, other, 4))
            if not new:
                return []
            padded = quoted.ljust(frames.header_end(quoted) + 20, b"\0")
            quoted = _with_end(padded, not inbound, new)[: len(quoted)]
        return [frames.set_address(frames.with_quote(frame, quoted), other, new[0])]

    def _clamped(self, frame: bytes) -> bytes:
        tcp, start, at = frames.transport(frame), frames.header_end(frame), 20
        if not self.nat.mss or frame[23] != TCP or len(tcp) < 20 or not tcp[13] & _SYN:
            return frame
        result = bytearray(frame)
        while at + 4 <= min(len(tcp), 4 * (tcp[12] >> 4)) and tcp[at]:
            if tcp[at : at + 2] == b"\2\4" and number(tcp, at + 2, 2) > self.nat.mss:
                result[start + at + 2 : start + at + 4] = size = self.nat.mss.to_bytes(2)
                align = bytes(at % 2)
                frames.adjust(result, start + 16, tcp[at + 2 : at + 4] + align, size + align)
            at += 1 if tcp[at] == 1 else tcp[at + 1] or 1
        return bytes(result)


def _is_sound(frame: bytes) -> bool:
    return frames.folded_sum(frame[IP : frames.header_end(frame)]) % 0xFFFF == 0


def _end_of(frame: bytes, inbound: bool) -> Endpoint | None:
    """The subscriber's end of a packet that goes that way. An ICMP query's identifier is its port."""
    rest, address = frames.transport(frame), number(frame, 30 if inbound else 26, 4)
    if len(rest) >= 8 and frame[23] == ICMP and rest[0] in _QUERIES[inbound]:
        return address, number(rest, 4, 2)
    has_ports = len(rest) >= 8 and frame[23] in (TCP, UDP)
    return (address, number(rest, 2 if inbound else 0, 2)) if has_ports else None


def _with_end(frame: bytes, destination: bool, end: Endpoint) -> bytes:
    if flow := frames.flow_of(frame):
        names = ("dst", "dport") if destination else ("src", "sport")
        return frames.translate(frame, flow._replace(**dict(zip(names, end, strict=True))))
    return with_identifier(frames.set_address(frame, 30 if destination else 26, end[0]), end[1])

"""Interprets the elements that answer, copy or reshape packets."""

import struct
from collections import Counter
from dataclasses import dataclass, field, replace

from chainfold.synthesizer.model import operations as ops
from chainfold.synthesizer.model.chain import Element
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.elements.packet import Packet, Result
from chainfold.synthesizer.reference.frames import ICMP, IP, TCP, UDP, number

_EVERYONE = b"\xff" * 6
_ARP = bytes.fromhex("0806 0001 0800")


@dataclass
class ElementState:
    """What these elements remember. With no clock, a querier asks for each address once."""

    counts: Counter[str] = field(default_factory=Counter)
    neighbours: dict[tuple[str, int], bytes] = field(default_factory=dict)
    waiting: dict[tuple[str, int], list[Packet]] = field(default_factory=dict)
    presumes: bool = False  # Whether a router's next hops are taken to have answered ARP.

    def run(self, element: Element, does: ops.Operation, port: int, packet: Packet) -> list[Result]:
        match does:
            case ops.Distribute():
                outputs = dict(does.by_colour).get(packet.colour(does.byte or 0), does.otherwise)
                return [(output, packet) for output in outputs]
            case ops.RoundRobin():
                self.counts[element.name] += 1
                return [((self.counts[element.name] - 1) % does.count, packet)]
            case ops.ReportError():
                if not _deserves_error(packet, does):
                    return []
                self.counts[""] += 1
                return [(0, _error(packet, does, self.counts[""]))]
            case ops.ResolveARP() if port:
                return self._learn(element, does, packet.frame)
            case ops.ResolveARP():
                return self._resolve(element, does, packet) if frames.is_ipv4(packet.frame) else []
            case _:
                return [_on_frame(does, packet) or _on_ip(does, packet)]

    def _resolve(self, element: Element, does: ops.ResolveARP, packet: Packet) -> list[Result]:
        address, key = packet.destination, (element.name, packet.destination)
        mac = self.neighbours.get(key)
        if address >> 28 == 0xE:
            mac = (0x01005E000000 | address & 0x7FFFFF).to_bytes(6)
        elif address in (0xFFFFFFFF, does.broadcast):
            mac = _EVERYONE
        elif does.shared and self.presumes and address:
            mac = mac or presumed_mac(address)
        if mac or not address:
            return [(0, _addressed(packet, mac, does))] if mac else []
        self.waiting.setdefault(key, []).append(packet)
        if len(self.waiting[key]) > 1:
            return []
        question = _arp(1, _EVERYONE, does.mac, does.address.to_bytes(4), address.to_bytes(10))
        return [(len(element.outputs) - 1, packet.child(question))]

    def _learn(self, element: Element, does: ops.ResolveARP, frame: bytes) -> list[Result]:
        key, mac = (element.name, number(frame, 28, 4)), frame[22:28]
        if does.shared:
            asked = key in self.waiting or key in self.neighbours
            if not (asked and (_is_arp(frame, 1) or _is_arp(frame, 2))) or mac[0] & 1:
                return []
        elif not _is_arp(frame, 2) or not key[1] or mac == _EVERYONE:
            return []
        self.neighbours[key] = mac
        return [(0, _addressed(held, mac, does)) for held in self.waiting.pop(key, [])]


def presumed_mac(address: int) -> bytes:
    return b"\2\0" + address.to_bytes(4)


def _addressed(packet: Packet, mac: bytes, does: ops.ResolveARP) -> Packet:
    sent = packet.with_bytes(0, mac + does.mac.to_bytes(6))
    return replace(sent, start=0, readdressed=True, for_group=False)


def _is_arp(frame: bytes, operation: int) -> bool:
    return len(frame) >= 42 and frame[12:18] == _ARP and number(frame, 20, 2) == operation


def _arp(operation: int, to: bytes, mac: int, address: bytes, target: bytes) -> bytes:
    own = mac.to_bytes(6)
    return to + own + _ARP + bytes([6, 4, 0, operation]) + own + address + target


def _on_frame(does: ops.Operation, packet: Packet) -> Result | None:
    frame = packet.frame
    readdressed = replace(packet, readdressed=True)
    match does:
        case ops.Paint():
            return 0, packet.painted(does.byte, does.colour)
        case ops.HashSwitch():
            data = frame[packet.start + does.offset :][: does.length]
            total = sum(data) ^ (sum(data) >> 4 if does.count in (2, 4, 8) else 0)
            return total % does.count if len(data) == does.length else 0, packet
        case ops.HostFilter():
            mine, group = number(frame, 0, 6) == does.mac, bool(frame[0] & 1)
            own = does.drops_own and number(frame, 6, 6) == does.mac
            if own or (does.drops_others and not mine and not group):
                return 1, packet
            return 0, replace(packet, for_group=group and not mine)
        case ops.EnsureEthernet():
            return 0, replace(packet, start=0) if frames.is_ipv4(frame) else packet
        case ops.SetEthernet():
            if does.destination is not None:
                packet = readdressed.with_bytes(0, does.destination.to_bytes(6))
            if does.source is not None:
                packet = packet.with_bytes(6, does.source.to_bytes(6))
            return 0, packet
        case ops.MirrorEthernet():
            return 0, readdressed.with_bytes(0, frame[6:12] + frame[:6])
        case ops.Store():
            data, at = does.data or packet.destination.to_bytes(4), packet.start + does.offset
            packet = packet if (at, len(data)) == (6, 6) else readdressed
            fits = at + len(data) <= len(frame) and (does.data or packet.destination)
            return (0, packet.with_bytes(at, data)) if fits else (1, packet)
        case ops.PushVLAN():
            tci = packet.tci if does.tci is None else does.tci
            tag = b"" if tci & 0xFFF == does.native else struct.pack("!HH", does.ethertype, tci)
            return 0, replace(packet, frame=frame[:12] + tag + frame[12:])
        case ops.PopVLAN():
            if number(frame, 12, 2) != does.ethertype:
                return 0, replace(packet, tci=0) if does.notes else packet
            tci = number(frame, 14, 2) if does.notes else packet.tci
            untagged = replace(packet, frame=frame[:12] + frame[16:], tci=tci)
            return 0 if len(frame) >= 18 else None, untagged
        case ops.AnswerARP():
            owned = [e for e in does.entries if number(frame, 38, 4) & e.mask == e.address]
            if not (_is_arp(frame, 1) and owned):
                return 1, packet
            return 0, packet.child(_arp(2, frame[22:28], owned[0].mac, frame[38:42], frame[22:32]))
        case ops.CheckIP():
            return _check(does, packet)
        case ops.FixSource():
            if not packet.colour(ops.FIX_SOURCE):
                return 0, packet
            fixed = packet.with_bytes(26, does.address.to_bytes(4)).painted(ops.FIX_SOURCE, 0)
            return 0, replace(fixed, frame=frames.with_checksum(bytearray(fixed.frame)))
    return None


def _check(does: ops.CheckIP, packet: Packet) -> Result:
    frame = packet.frame
    end, src, dst = IP + number(frame, 16, 2), number(frame, 26, 4), number(frame, 30, 4)
    if not frames.is_ipv4(frame) or not frames.header_end(frame) <= end <= len(frame):
        return 1, packet
    if does.checksum and frames.folded_sum(frame[IP : frames.header_end(frame)]):
        return 1, packet
    packet = replace(packet, frame=frame[:end])
    if src in does.bad_sources and dst not in does.good_destinations:
        return 1, packet
    return 0, replace(packet, destination=dst)


def _on_ip(does: ops.Operation, packet: Packet) -> Result:
    if not frames.is_ipv4(packet.frame):
        return None, packet
    frame, at = bytearray(packet.frame), frames.header_end(packet.frame)
    rest, destination = frames.transport(packet.frame), packet.destination
    match does:
        case ops.MirrorIP():
            frame[26:34] = frame[30:34] + frame[26:30]
            if frame[23] in (TCP, UDP) and len(rest) >= 8:
                frame[at : at + 4] = rest[2:4] + rest[:2]
            if frame[23] == TCP and len(rest) >= 12:
                frame[at + 4 : at + 12] = rest[8:12] + rest[4:8]
            destination = number(frame, 30, 4) if does.sets_annotation else destination
        case ops.StoreAddress():
            address = destination if does.address is None else does.address
            frame[:] = frames.set_address(packet.frame, 26 if does.field == "src" else 30, address)
        case ops.SetDSCP():
            word = bytes([frame[14], does.value << 2 | frame[15] & 3])
            frame[:] = frames.patch_header(packet.frame, 14, word)
        case ops.SetChecksum("ip"):
            frame[:] = frames.with_checksum(frame)
        case ops.SetChecksum():
            return _transport_checksum(packet, does.layer == "udp")
        case ops.AnswerPing():
            if frame[23] != ICMP or len(rest) < 8 or rest[0] != frames.ECHO:
                return 1, packet
            frame = bytearray(frames.echo_reply(packet.frame))
            packet, destination = packet.painted(ops.PAINT, 0), number(frame, 30, 4)
    return 0, replace(packet, frame=bytes(frame), destination=destination)


def _checksum(data: bytes) -> bytes:
    return (-frames.folded_sum(data + bytes(len(data) % 2)) % 0xFFFF).to_bytes(2)


def _transport_checksum(packet: Packet, udp: bool) -> Result:
    frame, at = packet.frame, frames.header_end(packet.frame)
    length = number(frame, at + 4, 2) if udp else IP + number(frame, 16, 2) - at
    partial = number(frame, 20, 2) & 0x3FFF if udp else length < 20
    if partial or len(frame) - at < max(length, 8):
        return 1 if udp else None, packet
    where = at + (6 if udp else 16)
    pseudo = frame[26:34] + struct.pack("!HH", frame[23], length)
    total = _checksum(pseudo + packet.with_bytes(where, bytes(2)).frame[at : at + length])
    return 0, packet.with_bytes(where, b"\xff\xff" if udp and not any(total) else total)


def _deserves_error(packet: Packet, does: ops.ReportError) -> bool:
    frame, rest = packet.frame, frames.transport(packet.frame)
    if packet.for_group or not frames.is_ipv4(frame) or frames.offset(frame):
        return False
    if frame[23] == ICMP and (len(rest) < 4 or rest[0] in ops.ERROR_TYPES):
        return False
    ends = {number(frame, 26, 4), number(frame, 30, 4)}
    special = frame[26] in (0, 127) or frame[26] >= 224 or frame[30] >> 4 == 0xE
    return not special and not ends & {0xFFFFFFFF, *does.bad_addresses}


def _error(packet: Packet, does: ops.ReportError, serial: int) -> Packet:
    detail = {(3, 4): does.next_hop_mtu, (12, 0): packet.fault << 24}.get((does.type, does.code), 0)
    detail = packet.destination if does.type == 5 else detail
    body = detail.to_bytes(4) + packet.frame[IP:][: does.mtu - 28]
    start = bytes([does.type, does.code])
    header = struct.pack("!BBHHHBBH", 0x45, 0, 24 + len(body), serial & 0xFFFF, 0, 200, ICMP, 0)
    header += does.source.to_bytes(4) + packet.frame[26:30]
    frame = bytes(12) + b"\x08\0" + header + start + _checksum(start + body) + body
    made = packet.child(frames.with_checksum(bytearray(frame)))
    made = replace(made, start=IP, destination=number(frame, 30, 4))
    return made.painted(ops.FIX_SOURCE, does.flags_source)

"""Interprets the steps of a filter. With no clock, a bucket never refills and nothing ages."""

import struct
from collections import Counter
from dataclasses import dataclass, field, replace

from chainfold.synthesizer.model.filter_steps import (
    ERROR_BURST,
    ClampMSS,
    FilterStep,
    RateLimit,
    Recent,
    Reject,
)
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.elements.packet import Packet, Result
from chainfold.synthesizer.reference.frames import ICMP, IP, TCP, UDP, number

_FIN, _SYN, _RST, _ACK = 1, 2, 4, 16
_QUERIES = (0, 8, 13, 14, 15, 16, 17, 18)  # The ICMP types that Linux knows to be no errors.
_UNCHECKED = (47, 50, 51, 132, 136)  # GRE, ESP, AH, SCTP and UDP-Lite have checks of their own.
_LONGEST_QUOTE = 548  # The whole error is then 576 bytes.
_DEFAULT_MSS = 536  # That of a SYN with no option.


@dataclass
class FilterSteps:
    taken: Counter[tuple[object, ...]] = field(default_factory=Counter)  # Tokens, by bucket.
    seen: Counter[tuple[object, ...]] = field(default_factory=Counter)  # Hits, by list and address.

    def on_packet(
        self, function: str, does: FilterStep, packet: Packet, counts: Counter[str]
    ) -> list[Result]:
        """`counts[""]` numbers the ICMP errors of the whole chain."""
        output, frame = self.on_frame(function, does, packet.frame, counts[""] + 1)
        if output is None or not isinstance(does, Reject):
            return [(output, replace(packet, frame=frame))]
        counts[""] += does.icmp_code is not None
        return [(0, replace(packet.child(frame), paints=packet.paints, is_answer=True))]

    def on_frame(
        self, function: str, does: FilterStep, frame: bytes, serial: int
    ) -> tuple[int | None, bytes]:
        """The output, or None for a drop, and the frame that takes it."""
        source, destination = number(frame, 26, 4), number(frame, 30, 4)
        match does:
            case RateLimit():
                ends = source & does.source_mask, destination & does.destination_mask
                return 0 if self._take((function, does, *ends), does.burst) else 1, frame
            case Recent():
                address = (source if does.side == "src" else destination) & does.mask
                return 0 if self._recent((function, does.name, address), does) else 1, frame
            case ClampMSS():
                return _clamp(frame, does)
            case Reject(icmp_code=None) if _deserves_reset(frame):
                return 0, _reset(frame)
            case Reject(icmp_code=int(code)) if _deserves_error(frame):
                if self._take((function, source), ERROR_BURST):
                    return 0, _unreachable(frame, does.source or destination, code, serial)
        return None, frame

    def _take(self, bucket: tuple[object, ...], burst: int) -> bool:
        self.taken[bucket] += 1
        return self.taken[bucket] <= burst

    def _recent(self, entry: tuple[object, ...], does: Recent) -> bool:
        hits = self.seen[entry]
        if does.command == "set":
            self.seen[entry] += 1
            return not does.inverted
        if does.command == "remove":
            del self.seen[entry]
            return bool(hits) != does.inverted
        holds = (hits >= max(does.hit_count, 1)) != does.inverted
        if does.command == "update" and hits and holds:
            self.seen[entry] += 1
        return holds


def _payload(frame: bytes) -> bytes:
    """What follows the IP header, without the frame's padding."""
    return frame[frames.header_end(frame) : IP + number(frame, 16, 2)]


def _is_complete(frame: bytes) -> bool:
    return frames.header_end(frame) <= IP + number(frame, 16, 2) <= len(frame)


def _sums_to_zero(data: bytes) -> bool:
    return any(data) and not frames.folded_sum(data + bytes(len(data) % 2))


def _pseudo_header(frame: bytes, length: int) -> bytes:
    return frame[26:34] + struct.pack("!HH", frame[23], length)


def _may_be_answered(frame: bytes) -> bool:
    if (frame[0] | frame[6]) & 1 or frames.offset(frame) or not _is_complete(frame):
        return False
    if any(first in (0, 127) or first >= 224 for first in (frame[26], frame[30])):
        return False
    if not _sums_to_zero(frame[IP : frames.header_end(frame)]):
        return False
    protocol, payload = frame[23], _payload(frame)
    if protocol == UDP and len(payload) < 8:
        return False
    if protocol in _UNCHECKED or (protocol == UDP and not any(payload[6:8])):
        return True
    if protocol in (TCP, UDP):
        return _sums_to_zero(_pseudo_header(frame, len(payload)) + payload)
    return _sums_to_zero(frame[IP : frames.header_end(frame)] + payload)


def _deserves_reset(frame: bytes) -> bool:
    tcp = _payload(frame)
    return frame[23] == TCP and len(tcp) >= 20 and not tcp[13] & _RST and _may_be_answered(frame)


def _deserves_error(frame: bytes) -> bool:
    payload = _payload(frame)
    is_query = bool(payload) and payload[0] in _QUERIES
    return (frame[23] != ICMP or is_query) and _may_be_answered(frame)


def _checksum(data: bytes) -> bytes:
    return (-frames.folded_sum(data + bytes(len(data) % 2)) % 0xFFFF).to_bytes(2)


def _answer(frame: bytes, header: bytes, source: bytes, payload: bytes) -> bytes:
    """`header` is the new IP header, up to its addresses."""
    ethernet = frame[6:12] + frame[:6] + frame[12:14]
    return frames.with_checksum(bytearray(ethernet + header + source + frame[26:30] + payload))


def _reset(frame: bytes) -> bytes:
    tcp = _payload(frame)
    if tcp[13] & _ACK:
        sequence, acknowledged, flags = number(tcp, 8, 4), 0, _RST
    else:
        used = len(tcp) - 4 * (tcp[12] >> 4) + bool(tcp[13] & _SYN) + bool(tcp[13] & _FIN)
        sequence, acknowledged, flags = 0, (number(tcp, 4, 4) + used) % 2**32, _RST | _ACK
    start = tcp[2:4] + tcp[:2] + struct.pack("!IIBBH", sequence, acknowledged, 5 << 4, flags, 0)
    reset = start + _checksum(_pseudo_header(frame, 20) + start) + bytes(2)
    header = struct.pack("!BBHHHBBH", 0x45, 0, 40, 0, 0x4000, 64, TCP, 0)
    return _answer(frame, header, frame[30:34], reset)


def _unreachable(frame: bytes, source: int, code: int, serial: int) -> bytes:
    kind, body = (
        bytes([3, code]),
        bytes(4) + frame[IP:][: min(number(frame, 16, 2), _LONGEST_QUOTE)],
    )
    service = 0xC0 | frame[15] & 0x1E
    header = struct.pack(
        "!BBHHHBBH", 0x45, service, 24 + len(body), serial & 0xFFFF, 0, 64, ICMP, 0
    )
    return _answer(frame, header, source.to_bytes(4), kind + _checksum(kind + body) + body)


def _clamp(frame: bytes, does: ClampMSS) -> tuple[int | None, bytes]:
    rest = frames.transport(frame)
    if frame[23] != TCP or len(rest) < 14 or not rest[13] & _SYN:
        return 0, frame
    tcp, size, start = _payload(frame), 4 * (rest[12] >> 4), frames.header_end(frame)
    if not (_is_complete(frame) and 20 <= size <= len(tcp)):
        return None, frame
    result, at, found = bytearray(frame), 20, False
    while at + 4 <= size and tcp[at]:
        if tcp[at : at + 2] == b"\2\4":
            found = True
            result[start + at + 2 : start + at + 4] = min(
                number(tcp, at + 2, 2), does.mss
            ).to_bytes(2)
        at += 1 if tcp[at] == 1 else tcp[at + 1] or 1
    grown = size
    is_fragment = frame[20] & 0x20
    if does.adds_option and not found and size == len(tcp) < 60 and not is_fragment:
        grown += 4
        option = b"\2\4" + min(does.mss, _DEFAULT_MSS).to_bytes(2)
        total = (number(frame, 16, 2) + 4).to_bytes(2)
        result[:] = frames.patch_header(frame, 16, total)[:start] + tcp[:20] + option + tcp[20:]
        result[start + 12] += 0x10
    if result != frame:
        before, after = (
            tcp[:size] + size.to_bytes(2),
            result[start : start + grown] + grown.to_bytes(2),
        )
        frames.adjust(result, start + 16, before, bytes(after))
    return 0, bytes(result)

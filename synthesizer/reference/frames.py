"""Byte-level edits of Ethernet frames, for the interpreter. Written to be plain, not fast."""

from typing import NamedTuple

IP = 14  # Where the IP header starts.
ICMP, TCP, UDP = 1, 6, 17
ECHO_REPLY, ECHO = 0, 8  # ICMP types.
_END, _NOP, _RECORD_ROUTE, _TIMESTAMP = 0, 1, 7, 68


class Flow(NamedTuple):
    proto: int
    src: int
    sport: int
    dst: int
    dport: int

    def reverse(self) -> "Flow":
        return Flow(self.proto, self.dst, self.dport, self.src, self.sport)


def number(data: bytes | bytearray, at: int, size: int) -> int:
    return int.from_bytes(data[at : at + size])


def header_end(frame: bytes | bytearray) -> int:
    return IP + 4 * (frame[IP] & 15)


def is_ipv4(frame: bytes) -> bool:
    labelled = len(frame) >= IP + 20 and number(frame, 12, 2) == 0x0800
    return labelled and 0x45 <= frame[IP] <= 0x4F and len(frame) >= header_end(frame)


def offset(frame: bytes) -> int:
    """A fragment's offset in its datagram, in bytes."""
    return 8 * (number(frame, 20, 2) & 0x1FFF)


def transport(frame: bytes) -> bytes:
    """What follows the IP header. A later fragment has no transport header."""
    return b"" if offset(frame) else frame[header_end(frame) :]


def flow_of(frame: bytes) -> Flow | None:
    rest = transport(frame)
    if frame[23] not in (TCP, UDP) or len(rest) < 8:
        return None
    src, dst = number(frame, 26, 4), number(frame, 30, 4)
    return Flow(frame[23], src, number(rest, 0, 2), dst, number(rest, 2, 2))


def datagram_of(frame: bytes) -> bytes:
    """What the fragments of one datagram share: addresses, identification and protocol."""
    return frame[26:34] + frame[18:20] + frame[23:24]


def folded_sum(data: bytes | bytearray) -> int:
    """The ones' complement sum, with 0 for both of its zeros."""
    return int.from_bytes(data) % 0xFFFF


def checksum(data: bytes) -> bytes:
    """The Internet checksum, but never zero, which in UDP would mean that there is none."""
    return (-folded_sum(data + bytes(len(data) % 2)) % 0xFFFF or 0xFFFF).to_bytes(2)


def adjust(frame: bytearray, at: int, before: bytes, after: bytes) -> None:
    """Patch the checksum at `at`, so that a wrong one stays as wrong."""
    total = number(frame, at, 2) + folded_sum(before) - folded_sum(after)
    frame[at : at + 2] = (total % 0xFFFF).to_bytes(2)


def patch_header(frame: bytes, at: int, data: bytes) -> bytes:
    """Overwrite whole 16-bit words of the IP header, and patch its checksum."""
    result = bytearray(frame)
    result[at : at + len(data)] = data
    adjust(result, 24, frame[at : at + len(data)], data)
    return bytes(result)


def with_checksum(frame: bytearray) -> bytes:
    frame[24:26] = bytes(2)
    frame[24:26] = (-folded_sum(frame[IP : header_end(frame)]) % 0xFFFF).to_bytes(2)
    return bytes(frame)


def decrement(frame: bytes) -> bytes:
    return patch_header(frame, 22, bytes([frame[22] - 1, frame[23]]))


def translate(frame: bytes, flow: Flow) -> bytes:
    addresses = flow.src.to_bytes(4) + flow.dst.to_bytes(4)
    result, at = bytearray(patch_header(frame, 26, addresses)), header_end(frame)
    checksum = at + (16 if flow.proto == TCP else 6)
    if len(frame) >= checksum + 2:
        result[at : at + 4] = ports = flow.sport.to_bytes(2) + flow.dport.to_bytes(2)
        if flow.proto == TCP or number(frame, checksum, 2):
            adjust(result, checksum, frame[26:34] + frame[at : at + 4], addresses + ports)
            if flow.proto == UDP and not number(result, checksum, 2):
                result[checksum : checksum + 2] = b"\xff\xff"
    return bytes(result)


def set_address(frame: bytes, at: int, address: int) -> bytes:
    result = patch_header(frame, at, address.to_bytes(4))
    return translate(frame, flow) if (flow := flow_of(result)) else result


def echo_reply(request: bytes) -> bytes:
    frame, at = bytearray(request), header_end(request)
    frame[20:23], frame[at : at + 2] = b"\0\0\xff", bytes(2)
    frame[26:34] = request[30:34] + request[26:30]
    adjust(frame, 24, request[20:24], bytes(frame[20:24]))
    adjust(frame, at + 2, request[at : at + 2], b"")
    if not any(frame[at:]):
        frame[at + 2 : at + 4] = b"\xff\xff"
    return bytes(frame)


def quote_of(frame: bytes) -> bytes | None:
    """The packet that an ICMP error quotes, as a frame. None unless the error is whole, both checksums
    hold, and it is addressed to that packet's sender (RFC 5508, section 4)."""
    start, end = header_end(frame), IP + number(frame, 16, 2)
    message = frame[start:end]
    quoted = frame[:IP] + message[8:]
    if end > len(frame) or frame[20] & 0x20 or not is_ipv4(quoted):
        return None
    sums = message + bytes(len(message) % 2), quoted[IP : header_end(quoted)]
    return None if any(map(folded_sum, sums)) or quoted[26:30] != frame[30:34] else quoted


def with_quote(frame: bytes, quoted: bytes) -> bytes:
    start = header_end(frame)
    kind, body = frame[start : start + 2], frame[start + 4 : start + 8] + quoted[IP:]
    return frame[:start] + kind + checksum(kind + body) + body + frame[start + 4 + len(body) :]


def fill_options(frame: bytes, addresses: tuple[int, ...]) -> bytes | int:
    """Fill in Record Route and Timestamp, with time 0, or say which byte is at fault."""
    result, at, end, touched = bytearray(frame), IP + 20, header_end(frame), False
    while at < end and frame[at] != _END:
        if frame[at] == _NOP:
            at += 1
            continue
        size = frame[at + 1] if at + 1 < end else 0
        if size < 2 or at + size > end:
            return at + 1 - IP
        if frame[at] in (_RECORD_ROUTE, _TIMESTAMP):
            option = _fill_option(bytearray(frame[at : at + size]), addresses)
            if option is None:
                stamp = frame[at] == _TIMESTAMP and size >= 4 and frame[at + 2] >= 5
                return at + (3 if stamp and frame[at + 3] & 15 != 3 else 2) - IP
            result[at : at + size], touched = option, True
        at += size
    return with_checksum(result) if touched else frame


def _fill_option(option: bytearray, addresses: tuple[int, ...]) -> bytearray | None:
    is_route = option[0] == _RECORD_ROUTE
    if len(option) < (3 if is_route else 4):
        return None
    slot, own = option[2] - 1, addresses[0].to_bytes(4)
    if is_route:
        if slot == len(option):
            return option
        entry = own if slot >= 3 else None
    else:
        named = option[slot : slot + 4]
        entry = {0: bytes(4), 1: own + bytes(4), 3: bytes(named) + bytes(4)}.get(option[3] & 15)
        if slot < 4 or entry is None:
            return None
        if option[3] & 15 == 3:
            if slot + 8 > len(option):
                return None
            if int.from_bytes(named) not in addresses:
                return option
        elif slot + len(entry) > len(option) and option[3] < 0xF0:
            option[3] += 0x10
            return option
    if entry is None or slot + len(entry) > len(option):
        return None
    option[slot : slot + len(entry)] = entry
    option[2] += len(entry)
    return option


def fragment(frame: bytes, mtu: int) -> list[bytes]:
    end, total = header_end(frame), IP + number(frame, 16, 2)
    if total > len(frame) or offset(frame) + total - end > 1 << 16:
        return []
    flags = number(frame, 20, 2) & ~0x4000
    header, done = bytearray(frame[:end]), 0
    pieces: list[bytes] = []
    while not pieces or end + done < total:
        room = (mtu - len(header) + IP) & ~7
        data = frame[end + done : min(end + done + room, total if pieces else len(frame))]
        more = not pieces or end + done + room < total
        header[IP] = 0x40 | (len(header) - IP) // 4
        header[16:18] = (len(header) - IP + len(data)).to_bytes(2)
        header[20:22] = ((flags + done // 8 | (0x2000 if more else 0)) & 0xFFFF).to_bytes(2)
        pieces.append(with_checksum(header + data))
        header, done = header[: IP + 20] + _copied_options(frame), done + room
    return pieces


def _copied_options(frame: bytes) -> bytes:
    copied, at, end = b"", IP + 20, header_end(frame)
    while at < end and frame[at] != _END:
        size = 1 if frame[at] == _NOP else frame[at + 1] if at + 1 < end else 0
        if frame[at] != _NOP and (size < 2 or at + size > end):
            break
        copied += frame[at : at + size] if frame[at] & 0x80 else b""
        at += size
    return copied + bytes(-len(copied) % 4)

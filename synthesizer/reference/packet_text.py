"""Packets as people write them, such as "tcp 10.0.0.5:1234 > 198.51.100.7:443 ttl=3"."""

import re
import struct
from ipaddress import IPv4Address
from typing import NamedTuple

from chainfold.common import protocol_names
from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import ICMP, TCP, UDP
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.field_values import value_of
from chainfold.synthesizer.reference.frames import checksum

LONGEST = 16384 - frames.IP  # The longest IP packet that a rewriter takes.
_EXAMPLE = "write it as 'tcp 10.0.0.5:1234 > 198.51.100.7:443', then options such as ttl=3"
_SHAPE = re.compile(r"\s*(\S+)\s+([^\s>]+?)\s*-?>\s*(\S+)(.*)", re.DOTALL)
_PROTOCOLS = {name: number for name, number in protocol_names.PROTOCOLS.items() if number < 256}
_PROTOCOL_NAMES = {number: name for name, number in _PROTOCOLS.items()}
_WITH_PORTS = (TCP, UDP, *(_PROTOCOLS[name] for name in ("dccp", "sctp", "udplite")))
_FLAGS = protocol_names.TCP_FLAGS | {"ece": 64, "cwr": 128}
_DF, _MF = 0x4000, 0x2000
_FRAGMENTS = {"no": 0, "df": _DF, "first": _MF, "later": 185}
_ICMP_ANSWERS = {8: 0, 13: 14, 15: 16, 17: 18}
_OPTIONS = ("ttl", "dscp", "length", "fragment", "flags", "type", "code", "eth_src", "eth_dst")
_ONLY_FOR = {"flags": "tcp", "type": "icmp", "code": "icmp"}


class PacketSpec(NamedTuple):
    flow: frames.Flow  # For ICMP, the source port is the type and the code.
    ttl: int = 64
    dscp: int = 0
    length: int = 64  # Of the IP packet.
    fragment: int = 0  # The IP header's flags and offset.
    flags: int = _FLAGS["syn"]
    eth_src: int = 0x02000000AA02
    eth_dst: int = 0x02000000AA01
    numbers: tuple[int, int] = 1, 0  # TCP's sequence and acknowledgement numbers.
    # ICMP's identifier and sequence number. A reply of nothing but zeros would have no right checksum.
    echo: bytes = bytes([0, 0, 0, 1])

    def frame(self) -> bytes:
        proto, src, sport, dst, dport = self.flow
        size, addresses = self.length - 20, struct.pack("!II", src, dst)
        body = struct.pack("!HH", sport, dport)
        if proto == TCP:
            body += struct.pack("!IIBBH", *self.numbers, 0x50, self.flags, 8192)
        elif proto == UDP:
            body += size.to_bytes(2)
        elif proto == ICMP:
            body += self.echo
        body = (b"" if self.fragment & 0x1FFF else body).ljust(size, b"\0")
        if proto in (TCP, UDP, ICMP) and not self.fragment & 0x1FFF:
            pseudo = b"" if proto == ICMP else addresses + struct.pack("!HH", proto, size)
            at = {TCP: 16, UDP: 6, ICMP: 2}[proto]
            body = body[:at] + checksum(pseudo + body) + body[at + 2 :]
        tos = self.dscp << 2
        start = struct.pack("!BBHHHBB", 0x45, tos, self.length, 1, self.fragment, self.ttl, proto)
        ethernet = self.eth_dst.to_bytes(6) + self.eth_src.to_bytes(6) + fields.IPV4.to_bytes(2)
        return ethernet + start + checksum(start + addresses) + addresses + body


def parse_packet(text: str) -> bytes:
    if not (found := _SHAPE.fullmatch(text.lower())):
        raise _bad(text, "a packet", _EXAMPLE)
    proto = _number(found[1], "a protocol", 0, 255, _PROTOCOLS)
    (src, sport), (dst, dport) = _end(found[2], proto), _end(found[3], proto)
    given = _options(found[4], proto)
    if proto == ICMP:
        kind = _number(given.get("type", "echo"), "an ICMP type", 0, 255, protocol_names.ICMP_TYPES)
        sport = kind << 8 | _number(given.get("code", "0"), "an ICMP code", 0, 255)
    usual = PacketSpec(frames.Flow(proto, src, sport, dst, dport))
    shortest = 40 if proto == TCP else 28
    if (fragment := given.get("fragment", "no")) not in _FRAGMENTS:
        raise _bad(fragment, "a kind of fragment", f"use {', '.join(_FRAGMENTS)}")
    length = given.get("length", "68" if fragment == "first" else str(usual.length))
    return usual._replace(
        ttl=_number(given.get("ttl", str(usual.ttl)), "a TTL", 0, 255),
        dscp=_number(given.get("dscp", "0"), "a DSCP", 0, 63),
        length=_number(length, "an IP length", shortest, LONGEST),
        fragment=_FRAGMENTS[fragment],
        flags=_flags(given.get("flags", "syn")),
        eth_src=_mac(given["eth_src"]) if "eth_src" in given else usual.eth_src,
        eth_dst=_mac(given["eth_dst"]) if "eth_dst" in given else usual.eth_dst,
    ).frame()


def _bad(word: str, what: str, remedy: str) -> ChainfoldError:
    return ChainfoldError(None, f"{quoted(word)} is not {what}", remedy)


def _number(word: str, what: str, low: int, high: int, known: dict[str, int] | None = None) -> int:
    if known and word in known:
        return known[word]
    if re.fullmatch(r"[0-9]{1,9}|0x[0-9a-f]{1,8}", word):
        value = int(word, 16 if "x" in word else 10)
        if low <= value <= high:
            return value
    named = f", or a name such as {next(iter(known))}" if known else ""
    raise _bad(word, what, f"give a number from {low} to {high}{named}")


def _end(word: str, proto: int) -> tuple[int, int]:
    address, colon, port = word.partition(":")
    try:
        number = int(IPv4Address(address))
    except ValueError:
        raise _bad(address or word, "an IPv4 address", _EXAMPLE) from None
    if colon and proto not in _WITH_PORTS:
        cause = f"{_PROTOCOL_NAMES.get(proto, f'protocol {proto}')} has no ports"
        raise ChainfoldError(None, cause, f"write {address} alone")
    if not colon and proto in (TCP, UDP):
        raise ChainfoldError(None, f"{quoted(word)} has no port", f"write it as {address}:1234")
    return number, _number(port, "a port", 0, 65535, protocol_names.PORTS) if colon else 0


def _options(text: str, proto: int) -> dict[str, str]:
    words = text.replace("=", " ").split()
    given: dict[str, str] = {}
    for at in range(0, len(words), 2):
        name = words[at]
        if name not in _OPTIONS:
            raise _bad(name, "an option of a packet", f"use {', '.join(_OPTIONS)}")
        if at + 1 == len(words) or name in given:
            raise ChainfoldError(None, f"{name} needs one value", f"write {name}=VALUE once")
        if name in _ONLY_FOR and _PROTOCOLS[_ONLY_FOR[name]] != proto:
            raise ChainfoldError(None, f"only {_ONLY_FOR[name]} has '{name}'", "leave it out")
        given[name] = words[at + 1]
    return given


def _flags(text: str) -> int:
    known, result = _FLAGS | {"none": 0}, 0
    for word in re.split(r"[,+|]", text):
        result |= _number(word, "a TCP flag", 0, 255, known)
    return result


def _mac(word: str) -> int:
    if not re.fullmatch(r"[0-9a-f]{2}([:-][0-9a-f]{2}){5}", word):
        raise _bad(word, "a MAC address", "write it as 02:00:00:00:00:01")
    return int(re.sub("[:-]", "", word), 16)


def answer_to(frame: bytes) -> bytes | None:
    """What the receiver of `frame` would send back, if anything."""
    if not frames.is_ipv4(frame) or len(frames.transport(frame)) < 8:
        return None
    proto, src, dst, sport, dport, flags, eth_src, eth_dst = (
        value_of(frame, field)
        for field in (fields.PROTO, *fields.TUPLE, fields.TCP_FLAGS, fields.ETH_SRC, fields.ETH_DST)
    )
    flow = frames.Flow(proto, src, sport, dst, dport).reverse()
    if proto == ICMP:
        if sport >> 8 not in _ICMP_ANSWERS:
            return None
        flow = flow._replace(sport=_ICMP_ANSWERS[sport >> 8] << 8, dport=0)
    flags = _FLAGS["ack"] | (flags if flags == _FLAGS["syn"] else 0)
    echo = frames.transport(frame)[4:8]
    answer = PacketSpec(flow, flags=flags, eth_src=eth_dst, eth_dst=eth_src, echo=echo)
    return answer._replace(numbers=_answering_numbers(frames.transport(frame))).frame()


def _answering_numbers(segment: bytes) -> tuple[int, int]:
    """If it is TCP, the numbers of a segment that acknowledges all of it."""
    size = max(len(segment) - 4 * (frames.number(segment, 12, 1) >> 4), 0)
    size += bool(frames.number(segment, 13, 1) & (_FLAGS["syn"] | _FLAGS["fin"]))
    return frames.number(segment, 8, 4) or 1, (frames.number(segment, 4, 4) + size) % 2**32


def parts(frame: bytes) -> dict[str, str]:
    """What a person would want to know of `frame`, by name."""
    found = {"eth_src": frame[6:12].hex(":"), "eth_dst": frame[:6].hex(":")}
    if not frames.is_ipv4(frame):
        return found | {"eth_type": f"0x{frame[12:14].hex()}"}
    proto, rest = value_of(frame, fields.PROTO), frames.transport(frame)
    found["proto"] = _PROTOCOL_NAMES.get(proto, str(proto))
    for name, field, at in (("src", fields.SRC, 0), ("dst", fields.DST, 2)):
        port = f":{frames.number(rest, at, 2)}" if proto in _WITH_PORTS and rest else ""
        found[name] = f"{IPv4Address(value_of(frame, field))}{port}"
    if proto == ICMP and len(rest) >= 2:
        kinds = {number: name for name, number in protocol_names.ICMP_TYPES.items()}
        found |= {"type": kinds.get(rest[0], str(rest[0])), "code": str(rest[1])}
    if proto == TCP and len(rest) >= 14:
        found["flags"] = ",".join(name for name, bit in _FLAGS.items() if rest[13] & bit) or "none"
    word = frames.number(frame, 20, 2)
    return found | {
        "ttl": str(value_of(frame, fields.TTL)),
        "dscp": str(value_of(frame, fields.DSCP)),
        "length": str(value_of(frame, fields.TOTAL_LENGTH)),
        "fragment": "later" if word & 0x1FFF else "first" if word & _MF else "df" if word else "no",
    }


def packet_text(frame: bytes) -> str:
    """In the form that `parse_packet` reads, without the MAC addresses or what is usual."""
    found = parts(frame)
    if "proto" not in found:
        return f"a frame of type {found['eth_type']} to {found['eth_dst']}"
    usual = {"code": "0", "dscp": "0", "length": "64", "fragment": "no"}
    shown = (n for n in found if n in _OPTIONS[:-2] and found[n] != usual.get(n))
    options = "".join(f" {name}={found[name]}" for name in shown)
    return f"{found['proto']} {found['src']} > {found['dst']}{options}"


def changes(before: bytes, after: bytes) -> str:
    if before == after:
        return ""
    old = parts(before)
    found = " ".join(f"{name}={new}" for name, new in parts(after).items() if old.get(name) != new)
    return found or "other bytes"

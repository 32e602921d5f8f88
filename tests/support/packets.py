"""Builds and takes apart frames, quickly, and independently of the product."""

import struct
from ipaddress import IPv4Address
from typing import NamedTuple

TCP, UDP, ICMP = 6, 17, 1
FIN, SYN, RST, ACK = 1, 2, 4, 16
DF, MF = 0x4000, 0x2000
MACS = bytes.fromhex("02000000aa01 02000000aa02")


def checksum(data):
    return -int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF


def _endpoint(text):
    address, _, port = text.partition(":")
    return IPv4Address(address).packed, int(port or 0)


def ipv4(
    proto,
    source,
    target,
    *,
    ttl=64,
    tos=0,
    flags=ACK,
    fragment=0,
    options=b"",
    payload=b"data",
    macs=MACS,
):
    """A frame from "address:port" to "address:port". For ICMP the first port is type and code."""
    (src, sport), (dst, dport) = _endpoint(source), _endpoint(target)
    if proto == TCP:
        body, at = (
            struct.pack("!HHIIBBHHH", sport, dport, 1, 2, 0x50, flags, 8192, 0, 0) + payload,
            16,
        )
    else:
        body, at = struct.pack("!HHHH", sport, dport, 8 + len(payload), 0) + payload, 6
    if proto in (TCP, UDP):
        total = checksum(src + dst + struct.pack("!HH", proto, len(body)) + body)
        body = body[:at] + (total or 0xFFFF * (proto == UDP)).to_bytes(2) + body[at + 2 :]
    size = 20 + len(options)
    header = struct.pack(
        "!BBHHHBBH", 0x40 | size // 4, tos, size + len(body), 7, fragment, ttl, proto, 0
    )
    header += src + dst + options
    return macs + b"\x08\x00" + header[:10] + checksum(header).to_bytes(2) + header[12:] + body


def tcp(source, target, **more):
    return ipv4(TCP, source, target, **more)


def udp(source, target, **more):
    return ipv4(UDP, source, target, **more)


def icmp(source, target, kind=8, identifier=1, payload=b"data", **more):
    """A ping, or for an error's `kind`, a message that quotes `payload`."""
    frame = ipv4(ICMP, source, target, payload=payload, **more)
    body = struct.pack("!BBHHH", kind, 0, 0, identifier * (kind in (0, 8)), 0) + payload
    return frame[: -len(body)] + body[:2] + checksum(body).to_bytes(2) + body[4:]


def arp(operation, sender, target, mac=MACS[6:], to=b"\xff" * 6):
    addresses = mac + IPv4Address(sender).packed + bytes(6) + IPv4Address(target).packed
    return to + mac + bytes.fromhex(f"0806 0001 0800 0604 000{operation}") + addresses


def with_vlan(frame, vid, kind=0x8100):
    return frame[:12] + struct.pack("!HH", kind, vid) + frame[12:]


class Parsed(NamedTuple):
    proto: int
    source: str
    target: str
    ttl: int
    payload: bytes


def transport_at(frame):
    return 14 + 4 * (frame[14] & 15)


def parse(frame):
    at = transport_at(frame)
    sport, dport = struct.unpack_from("!HH", frame, at)
    source, target = f"{IPv4Address(frame[26:30])}:{sport}", f"{IPv4Address(frame[30:34])}:{dport}"
    return Parsed(
        frame[23], source, target, frame[22], frame[at + (20 if frame[23] == TCP else 8) :]
    )


def reply_to(frame, **more):
    seen = parse(frame)
    return ipv4(seen.proto, seen.target, seen.source, **{"payload": seen.payload, **more})


def checksums_hold(frame):
    at = transport_at(frame)
    body = frame[at : 14 + int.from_bytes(frame[16:18])]
    whole = frame[23] in (TCP, UDP) and not int.from_bytes(frame[20:22]) & 0x3FFF
    if whole and not (frame[23] == UDP and body[6:8] == b"\0\0"):
        pseudo = frame[26:34] + struct.pack("!HH", frame[23], len(body))
        return checksum(frame[14:at]) == checksum(pseudo + body) == 0
    return checksum(frame[14:at]) == 0


def canonical(frame):
    """The frame with the two zeros of ones' complement made alike in its checksums."""
    if len(frame) < 34 or frame[12:14] != b"\x08\x00":
        return frame
    for at in [24, *[transport_at(frame) + 16] * (frame[23] == TCP)]:
        if frame[at : at + 2] == b"\xff\xff":
            frame = frame[:at] + b"\0\0" + frame[at + 2 :]
    return frame

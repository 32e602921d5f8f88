"""IP datagrams with every field in the test's hands, and the frames that carry them."""

import struct
from ipaddress import IPv4Address
from typing import NamedTuple

from support.packets import ACK, FIN, ICMP, MACS, MF, RST, SYN, TCP, UDP, checksum

GRE, ESP = 47, 50
PSH, URG = 8, 32
SACK_PERMITTED = b"\4\2"
_CHECKSUM_AT = {TCP: 16, UDP: 6, ICMP: 2}


class Sent(NamedTuple):
    inbound: bool
    frame: bytes
    # For a bad checksum that chainfold overlooks on a known connection: the words that Linux's line
    # for that connection would have.
    spared_by: tuple[str, ...] = ()

    @property
    def port(self):
        return "outside" if self.inbound else "inside"


class End(NamedTuple):
    address: str
    port: int = 0

    @property
    def is_outside(self):
        return not self.address.startswith("10.")


class Datagram(NamedTuple):
    protocol: int
    source: End
    target: End
    data: bytes
    inbound: bool
    options: bytes = b""
    spared_by: tuple[str, ...] = ()

    def packet(self, number, start=0, stop=None):
        """With its IP header. `start` and `stop` cut a fragment from it."""
        data, size = self.data[start:stop], 20 + len(self.options)
        more = MF if stop is not None and stop < len(self.data) else 0
        header = struct.pack(
            "!BBHHHBBH",
            *(0x40 | size // 4, 0, size + len(data), number, more | start // 8),
            *(64, self.protocol, 0),
        )
        header += _addresses(self.source, self.target) + self.options
        return header[:10] + checksum(header).to_bytes(2) + header[12:] + data

    def sent(self, number, start=0, stop=None):
        frame = MACS + b"\x08\x00" + self.packet(number, start, stop)
        return Sent(self.inbound, frame, self.spared_by)

    def corrupted(self):
        """The same, with a wrong checksum."""
        at = _CHECKSUM_AT[self.protocol]
        wrong = (int.from_bytes(self.data[at : at + 2]) + 0x1234) % 0xFFFF or 1
        ends = f"src={self.source.address} dst={self.target.address} "
        ends += f"sport={self.source.port} dport={self.target.port} "
        spared_by = (" udp ", ends) if self.protocol == UDP else ()
        if self.protocol == TCP and self.data[13] & (SYN | FIN | RST | ACK) == ACK:
            spared_by = " tcp ", " ESTABLISHED ", ends
        data = self.data[:at] + wrong.to_bytes(2) + self.data[at + 2 :]
        return self._replace(data=data, spared_by=spared_by)


def _addresses(source, target):
    return IPv4Address(source.address).packed + IPv4Address(target.address).packed


def other(protocol, source, target, data=bytes(16)):
    """It comes from the side on which its source lives: 10.0.0.0/8 is inside."""
    return Datagram(protocol, source, target, data, source.is_outside)


def _summed(protocol, source, target, data):
    at = _CHECKSUM_AT[protocol]
    pseudo_header = _addresses(source, target) + struct.pack("!HH", protocol, len(data))
    total = checksum(data if protocol == ICMP else pseudo_header + data) or 0xFFFF
    return other(protocol, source, target, data[:at] + total.to_bytes(2) + data[at + 2 :])


def tcp(source, target, flags, seq, ack=0, window=1000, size=0, options=b"", words=None):
    """`words` is what the header claims for its length."""
    options += b"\1" * (-len(options) % 4)
    words = 5 + len(options) // 4 if words is None else words
    header = struct.pack("!HHII", source.port, target.port, seq % 2**32, ack % 2**32)
    header += struct.pack("!BBHHH", words << 4, flags, window, 0, 0)
    return _summed(TCP, source, target, header + options + b"x" * size)


def scale(shift):
    return bytes([3, 3, shift])


def sack(*edges):
    return bytes([5, 2 + 4 * len(edges)]) + b"".join((e % 2**32).to_bytes(4) for e in edges)


def udp(source, target, size=4, length=None):
    header = struct.pack("!HHHH", source.port, target.port, length or 8 + size, 0)
    return _summed(UDP, source, target, header + b"x" * size)


def icmp(source, target, kind, code=0, identifier=0, body=b"ping"):
    header = struct.pack("!BBHHH", kind, code, 0, identifier, 0)
    return _summed(ICMP, source, target, header + body)


def error(reporter, about, kind=3, code=3, size=28, to=None):
    """An ICMP error that quotes the first `size` bytes of a datagram."""
    return icmp(reporter, to or about.source, kind, code, body=about.packet(1)[:size])


def readdressed(datagram, source, target):
    """The same between other ends, from the same side. An ICMP message gets the target's port as
    its identifier."""
    data = bytearray(datagram.data)
    if (at := _CHECKSUM_AT.get(datagram.protocol)) is None:
        return datagram._replace(source=source, target=target)
    if datagram.protocol == ICMP:
        data[4:6] = target.port.to_bytes(2)
    else:
        data[:4] = struct.pack("!HH", source.port, target.port)
    data[at : at + 2] = bytes(2)
    summed = _summed(datagram.protocol, source, target, bytes(data))
    return summed._replace(inbound=datagram.inbound)


def number_of(frame):
    return int.from_bytes(frame[18:20])


def reassembled(outputs):
    """For each identification among (port, frame): where it left, its bytes, and how many left."""
    found = {}
    for port, frame in outputs:
        start = 8 * (int.from_bytes(frame[20:22]) & 0x1FFF)
        piece = frame[14 + 4 * (frame[14] & 15) : 14 + int.from_bytes(frame[16:18])]
        ports, data, count = found.get(number_of(frame), (set(), b"", 0))
        data = data[:start].ljust(start, b"?") + piece + data[start + len(piece) :]
        found[number_of(frame)] = ports | {port}, data, count + len(piece)
    return found

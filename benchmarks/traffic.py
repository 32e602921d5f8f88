"""Makes the benchmarks' frames."""

import random
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from chainfold.synthesizer.reference.frames import checksum

TCP, UDP = 6, 17
FLOWS = 17_000
SHORTEST = 60  # 64 bytes on the wire.
IMIX = [SHORTEST] * 7 + [590] * 4 + [1514]
SYN, ACK = 2, 16
_MACS = bytes.fromhex("020000000001 020000000002")


class Header(NamedTuple):
    src: int
    dst: int
    sport: int
    dport: int
    proto: int

    def mirrored(self) -> "Header":
        return Header(self.dst, self.src, self.dport, self.sport, self.proto)


def header_of(frame: bytes) -> Header:
    src, dst, sport, dport = struct.unpack_from("!IIHH", frame, 26)
    return Header(src, dst, sport, dport, frame[23])


def frame_of(
    header: Header, size: int = SHORTEST, flags: int = ACK, macs: bytes = _MACS, df: bool = False
) -> bytes:
    addresses = struct.pack("!II", header.src, header.dst)
    length = size - 34
    if header.proto == TCP:
        # A SYN ends where the other segments start, so that those are in its windows.
        sequence = (20 - length) % 2**32 if flags & SYN else 1
        start = struct.pack("!HHIIBBH", header.sport, header.dport, sequence, 1, 0x50, flags, 8192)
        end = 18
    else:
        start, end = struct.pack("!HHH", header.sport, header.dport, length), 8
    pseudo = addresses + struct.pack("!HH", header.proto, length)
    body = start + checksum(pseudo + start) + bytes(length - end)
    ip = struct.pack("!BBHHHBB", 0x45, 0, size - 14, 0, df << 14, 64, header.proto)
    return macs + b"\x08\x00" + ip + checksum(ip + addresses) + addresses + body


def readdressed(frame: bytes, header: Header) -> bytes:
    """The frame with another tuple, and with both checksums computed afresh."""
    addresses = struct.pack("!II", header.src, header.dst)
    ip = frame[14:24] + checksum(frame[14:24] + addresses) + addresses
    at = 16 if header.proto == TCP else 6
    body = struct.pack("!HH", header.sport, header.dport) + frame[38:]
    pseudo = addresses + struct.pack("!HH", header.proto, len(body))
    total = checksum(pseudo + body[:at] + body[at + 2 :])
    return frame[:14] + ip + body[:at] + total + body[at + 2 :]


def outbound(size: int = SHORTEST, count: int = FLOWS) -> list[bytes]:
    """From hosts in 10.0.0.0/24 to anywhere in 32.0.0.0/3, each frame its own flow."""
    rng = random.Random(1)
    headers = (
        Header(
            0x0A000000 + rng.randrange(2, 255),
            rng.randrange(32 << 24, 64 << 24),
            rng.randrange(2048, 65536),
            rng.randrange(1, 2000),
            rng.choice((TCP, UDP)),
        )
        for _ in range(count)
    )
    return [frame_of(header, size) for header in headers]


def repeated(frames: Sequence[bytes], count: int) -> list[bytes]:
    """The pcap device's own cost depends on the number of frames, so compare equal numbers."""
    return [frames[n % len(frames)] for n in range(count)]


def variable(frames: Iterable[bytes], variants: int) -> list[bytes]:
    """Those frames whose source port the tap can vary, without making two of them one flow.

    Low source ports are left out, because rules single them out.
    """
    found: dict[tuple[bytes, int], bytes] = {}
    for frame in frames:
        if (port := int.from_bytes(frame[34:36])) >= 2048:
            key = frame[23:24] + frame[26:34] + frame[36:38]
            found.setdefault((key, port >> (variants - 1).bit_length()), frame)
    return list(found.values())

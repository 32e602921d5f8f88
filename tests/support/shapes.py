"""Cuts and dresses frames in the ways that might get them past a rule, and puts fragments together again."""

from support import packets
from support.packets import MF

ROUTER_ALERT = b"\x94\x04\0\0"
SHORTEST_ON_A_WIRE = 60


def with_payload(frame, payload, fragment=0, total=None):
    """The frame's headers, with sound length and checksum, around another IP payload."""
    at = packets.transport_at(frame)
    header = bytearray(frame[14:at])
    header[2:4] = (len(header) + len(payload) if total is None else total).to_bytes(2)
    header[6:8] = fragment.to_bytes(2)
    header[10:12] = bytes(2)
    header[10:12] = packets.checksum(bytes(header)).to_bytes(2)
    return frame[:14] + bytes(header) + payload


def payload_of(frame):
    return frame[packets.transport_at(frame) : 14 + int.from_bytes(frame[16:18])]


def fragments(frame, first, others=None):
    """`first` bytes of the payload, then pieces of `others` bytes, or of `first` again."""
    payload = payload_of(frame)
    starts = [0, *range(first, len(payload), others or first)]
    ends = [*starts[1:], len(payload)]
    return [
        with_payload(frame, payload[start:end], start // 8 | MF * (end < len(payload)))
        for start, end in zip(starts, ends, strict=True)
    ]


def padded(frame, filling=0):
    return frame.ljust(SHORTEST_ON_A_WIRE, bytes([filling]))


def in_snap(frame):
    return frame[:12] + (len(frame) - 6).to_bytes(2) + bytes.fromhex("aaaa03000000") + frame[12:]


def bare(frame):
    """Without a VLAN tag or an LLC/SNAP header."""
    if frame[12:14] == b"\x81\x00":
        return frame[:12] + frame[16:]
    return frame[:12] + frame[20:] if int.from_bytes(frame[12:14]) < 0x600 else frame


def reassembled(frames):
    """The IP payloads that a receiver would get, by source address."""
    pieces = {}
    for frame in map(bare, frames):
        word = int.from_bytes(frame[20:22])
        pieces.setdefault(frame[26:30], {})[8 * (word & 0x1FFF)] = payload_of(frame), word & MF
    whole = {}
    for source, own in pieces.items():
        data, more = b"", True
        while more and len(data) in own:
            piece, more = own.pop(len(data))
            data += piece
        if not more:
            whole[source] = data
    return whole


def dressed(rng, frame):
    """An IPv4 frame in a random shape, sound or not."""
    payload = payload_of(frame) + rng.randbytes(rng.choice([24, 24, 200]))
    frame = with_payload(frame, payload)
    cut = rng.choice([0, 1, 4, 8, 13, 14, 19])
    frame = rng.choice(
        [
            frame,
            *fragments(frame, 8)[:2],
            *fragments(frame, rng.choice([16, 24]))[:2],
            with_payload(frame, payload[:cut]),
            with_payload(frame, payload[:cut], MF) + payload[cut:],
            with_payload(frame, payload[:cut]) + payload[cut:],
            with_payload(frame, payload[:12] + rng.choice([b"\x00", b"\xf0"]) + payload[13:]),
            with_payload(frame, payload, total=rng.choice([0, 19, 2000])),
        ]
    )
    return rng.choice(
        [
            *[frame] * 6,
            *[padded(frame, rng.choice([0, 0xFF, packets.ACK]))] * 2,
            packets.with_vlan(frame, rng.choice([0, 0xA000, 5])),
            in_snap(frame),
            frame[:24] + bytes([frame[24] ^ 1]) + frame[25:],
        ]
    )

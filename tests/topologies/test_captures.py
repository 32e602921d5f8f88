"""Capture files as people record and merge them. tshark is the reference for what they hold."""

import struct
import subprocess

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.topologies.replay.captures import Record, read_capture
from support import packets
from support.running import chainfold, need, replay_files

A, B = (packets.udp("10.0.0.2:1", "192.0.2.1:2", payload=text) for text in (b"a", b"bb"))
NOBODY = bytes.fromhex("020000000000")
T = 1_700_000_000


def block(kind, body, order):
    body += bytes(-len(body) % 4)
    size = struct.pack(order + "I", len(body) + 12)
    return struct.pack(order + "I", kind) + size + body + size


def section(order="<"):
    return block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1), order)


def interface(link=1, resolution=6, offset=0, order="<"):
    options = struct.pack(order + "HHB3xHHqI", 9, 1, resolution, 14, 8, offset, 0)
    return block(1, struct.pack(order + "HHI", link, 0, 0) + options, order)


def packet(ticks, frame, number=0, order="<", kept=None):
    data = frame[:kept]
    head = struct.pack(order + "5I", number, *divmod(ticks, 1 << 32), len(data), len(frame))
    return block(6, head + data, order)


def simple(frame):
    return block(3, struct.pack("<I", len(frame)) + frame, "<")


def pcap(magic, order, fraction, link=1):
    head = struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, 65535, link)
    return head + struct.pack(order + "4I", T, fraction, len(A), len(A)) + A


def cooked(frame, kind=0):
    return struct.pack("!HHH8s", kind, 1, 6, frame[6:12]) + frame[12:]


def cooked_v2(frame, kind=0):
    return frame[12:14] + struct.pack("!2xIHBB8s", 3, 1, kind, 6, frame[6:12]) + frame[14:]


FILES = {
    "precisions": (
        section() + interface() + interface(resolution=9) + interface(resolution=0x80 | 10)
        + packet(T * 10**9 + 250_000_000, A, 1) + packet(T * 10**6 + 500_000, B) + packet(T * 1024 + 768, A, 2),
        [(T + 0.25, A), (T + 0.5, B), (T + 0.75, A)],
    ),
    "offsets": (
        section() + interface(offset=T) + interface(offset=-5) + packet(10**6, A) + packet((T + 7) * 10**6, B, 1),
        [(T + 1, A), (T + 2, B)],
    ),
    "sections in both byte orders": (
        section(">") + interface(resolution=3, order=">") + packet(T * 1000, A, order=">")
        + section() + interface(resolution=9) + packet((T + 1) * 10**9, B),
        [(T, A), (T + 1, B)],
    ),
    "simple blocks": (section() + interface() + simple(A) + simple(B), [(0, A), (0, B)]),
    "snapshot": (section() + interface() + packet(T * 10**6, A, kept=38), [(T, A[:38])]),
    "an idle interface of another kind": (
        section() + interface(105) + interface() + packet(T * 10**6, A, 1), [(T, A)],
    ),
    "big-endian pcap": (pcap(0xA1B2C3D4, ">", 500_000), [(T + 0.5, A)]),
    "nanosecond pcap": (pcap(0xA1B23C4D, "<", 500_000_000), [(T + 0.5, A)]),
}  # fmt: skip


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "in.pcapng").write_bytes(data)
        return tmp_path / "in.pcapng"

    return save


@pytest.mark.parametrize("name", FILES)
def test_each_frame_has_its_bytes_and_its_time(name, saved):
    data, expected = FILES[name]
    assert read_capture(saved(data)) == [Record(*record) for record in expected]


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_tshark_finds_the_same(name, saved):
    need("tshark")
    path = saved(FILES[name][0])
    command = ["tshark", "-r", path, "-T", "fields", "-eframe.time_epoch", "-eframe.cap_len"]
    rows = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    theirs = [(float(time or 0), int(size)) for time, size in (row.split("\t") for row in rows)]
    assert [(time, len(frame)) for time, frame in read_capture(path)] == theirs


@pytest.mark.parametrize(("link", "cook"), [(113, cooked), (276, cooked_v2)])
def test_cooked_frames_become_ethernet_frames(link, cook, saved):
    to_group = packets.udp("10.0.0.2:1", "239.129.2.3:2")
    sent = [
        (A, 0, NOBODY),
        (packets.with_vlan(A, 7), 4, NOBODY),
        (packets.arp(1, "10.0.0.2", "10.0.0.1"), 1, b"\xff" * 6),
        (to_group, 2, bytes.fromhex("01005e010203")),
    ]
    blocks = b"".join(packet(T * 10**6, cook(frame, kind)) for frame, kind, _ in sent)
    found = read_capture(saved(section() + interface(link) + blocks))
    assert [frame for _, frame in found] == [to + frame[6:] for frame, _, to in sent]


def test_replay_filters_cooked_and_ethernet_frames_alike(saved, click):
    chain = click(
        "FromDevice(in) -> CheckIPHeader(14) -> IPFilter(deny dst port 23, allow all) -> ToDevice(out);"
    )
    denied = packets.tcp("10.0.0.2:1", "192.0.2.1:23")
    frames = [(A, 0), (denied, 0), (cooked(B), 1), (cooked(denied), 1)]
    blocks = b"".join(packet(T * 10**6, frame, number) for frame, number in frames)
    path = saved(section() + interface() + interface(113) + blocks)
    assert replay_files(chain, "software", {"in": path})["out"] == [A, NOBODY + B[6:]]


def test_replay_says_when_a_snapshot_cut_packets_short(saved, click, tmp_path):
    chain, path = click("FromDevice(in) -> ToDevice(out);"), saved(FILES["snapshot"][0])
    done = chainfold("replay", chain, "--via", "software", f"--in=in={path}", "-o", tmp_path / "o")
    assert "1 of its IPv4 packets are cut short" in done.stderr


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            section() + interface() + interface(101) + packet(1, A) + packet(2, A[14:], 1),
            r"frame 2 has link type 101 \(raw IP\), not Ethernet",
        ),
        (pcap(0xA1B2C3D4, "<", 0, link=147), "frame 1 has link type 147, not Ethernet"),
        (section() + interface(113) + packet(1, cooked(A)[:9]), "ends inside its Linux cooked"),
        (section() + interface(113) + packet(1, cooked(A[:12] + b"\0\x0c")), "of protocol 12"),
        (section() + interface(offset=-9) + packet(1, A), "frame 1 is not dated between"),
        (section() + interface() + packet(1, A, 1), "not a whole pcap.*interface"),
        (section() + interface() + packet(1, A)[:-6], "not a whole pcap.*ends inside"),
    ],
    ids=["raw IP", "private link", "short header", "CAN", "time", "interface", "cut file"],
)
def test_what_cannot_be_replayed_is_refused_by_name(data, message, saved):
    with pytest.raises(ChainfoldError, match=message):
        read_capture(saved(data))

"""A carrier NAT on the real rewriter, with a clock that the test sets, and the packets that it takes."""

import json
import os
import socket
import struct
import subprocess
from collections import Counter
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address

import pytest

from chainfold.controller.rewriter.client import TICKS_PER_SECOND
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.chain import find_port
from chainfold.synthesizer.model.nat_history import apply_history
from chainfold.topologies.replay.captures import Record, capture_bytes
from support import packets
from support.packets import ACK, ICMP, MF, SYN, checksum, parse
from support.resident import resident
from support.running import chainfold, need

START = 1_800_000_000  # The Unix time at which each test's clock reads 0.
A, B, C = "100.64.0.2", "100.64.0.3", "100.64.0.34"  # By default C shares a shard with A.
X, Y, Z = "198.51.100.7", "198.51.100.8", "198.51.100.9"
GATEWAY_MAC = "02:00:00:00:99:01"


def chain_text(routed=False, **settings):
    """With `routed`, a router whose neighbours are known stands inside the NAT."""
    nat = {"subscribers": "100.64.0.0/10", "pool": "203.0.113.0/30"} | settings
    inside = {
        "address": "100.64.0.1/10",
        "neighbours": dict.fromkeys((A, B, C), "02:00:00:00:99:02"),
    }
    outside = {"address": "192.0.2.2/30", "neighbours": {"192.0.2.1": GATEWAY_MAC}}
    interfaces = {"inside": inside | {"mtu": 1200}, "outside": outside | {"mtu": 1400}}
    router = {"rt": {"router": {"interfaces": interfaces, "routes": ["default 192.0.2.1"]}}}
    return json.dumps({"functions": (router if routed else {}) | {"nat": {"carrier_nat": nat}}})


class Edge:
    """Every frame that leaves must have right checksums."""

    def __init__(self, rewriter, folder):
        self._resident = rewriter
        self._folder = folder
        self._heritage = ()
        self.logs = folder / "logs"

    def load(self, text):
        """As the next version of the chain, just as a rack would compile it."""
        (self._folder / "chain.yaml").write_text(text)
        self.chain, self._heritage = apply_history(
            read_chain(self._folder / "chain.yaml"), self._heritage
        )
        self.compiled = compile_chain(self.chain, Options("software"))
        self._resident.load(self.compiled)

    def ask(self, command, *arguments):
        return self._resident.wait(getattr(self._resident.rewriter, command)(*arguments))

    def at(self, seconds):
        """Returns what the passing of time makes it send."""
        self._ticks = int((START + seconds) * TICKS_PER_SECOND)
        return self._sorted(self._resident.collect(self.ask("set_clock", self._ticks)))

    def send(self, port, *frames):
        return self._sorted(self._resident.send(find_port(port, self.chain.ports, "port"), *frames))

    def flood(self, port, frames):
        """What leaves is not read, then or later."""
        self._resident.feed(find_port(port, self.chain.ports, "port"), list(frames))

    @property
    def pid(self):
        own = self._resident.rewriter._writer.get_extra_info("socket")
        return struct.unpack("3i", own.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]

    def _sorted(self, outputs):
        found = {}
        for port, frame in outputs:
            assert frame[12:14] != b"\x08\0" or all_checksums_hold(frame)
            found.setdefault(port.partition(".")[2], []).append(frame)
        return found

    def out(self, *frames):
        """What reaches the outside."""
        return self.send("inside", *frames).get("outside", [])

    def back(self, *frames):
        """What reaches the inside, where nothing may go elsewhere."""
        found = self.send("outside", *frames)
        assert set(found) <= {"inside"}
        return found.get("inside", [])

    def public(self, frame):
        """The endpoint that the outside sees."""
        [sent] = self.out(frame)
        return (
            f"{IPv4Address(sent[26:30])}:{identifier(sent)}"
            if sent[23] == ICMP
            else parse(sent).source
        )

    def connect(self, inside, remote):
        public = self.public(segment(inside, remote, SYN, 1000))
        assert self.back(segment(remote, public, SYN | ACK, 5000, 1001))
        assert self.out(segment(inside, remote, ACK, 1001, 5001))
        return public

    def state(self):
        return self.ask("set_clock", self._ticks)

    def count(self, name):
        return sum(core[name] for core in self.state()["cores"])

    @property
    def drops(self):
        return sum((Counter(core["drops"]) for core in self.state()["cores"]), Counter())


@pytest.fixture
def edge(tmp_path):
    """Starts a rewriter on these settings. A second call stops the first, and logs beside it."""
    with ExitStack() as stack:

        def start(cores=1, options=(), text=None, time=0, **settings):
            stack.close()
            running = stack.enter_context(resident(cores, "--log", tmp_path / "logs", *options))
            started = Edge(running, tmp_path)
            started.at(time)
            started.load(text or chain_text(**settings))
            return started

        start.stop = stack.close
        yield start


def entries(folder, *events):
    lines = (line for path in sorted(folder.iterdir()) for line in path.read_text().splitlines())
    return [entry for entry in map(json.loads, lines) if entry["event"] in events]


def whois(folder, endpoint, seconds, *more, status=0):
    done = chainfold(
        "whois", endpoint, "--at", START + seconds, "--logs", folder, "--json", *more, status=status
    )
    return json.loads(done.stdout)


def waiting(collector):
    with suppress(BlockingIOError):
        while True:
            yield collector.recv(65536, socket.MSG_DONTWAIT)


def decoded(datagrams, folder):
    """Each IPFIX record, as tshark reads it."""
    need("tshark")
    frames = (Record(0, packets.udp("127.0.0.1:9", "127.0.0.1:4739", payload=d)) for d in datagrams)
    (folder / "ipfix.pcap").write_bytes(capture_bytes(frames))
    text = subprocess.run(
        ["tshark", "-r", folder / "ipfix.pcap", "-T", "json"],
        capture_output=True,
        check=True,
        env={**os.environ, "TZ": "UTC"},
    ).stdout
    assert b"_ws.expert" not in text and b"_ws.malformed" not in text
    sets = [
        value
        for packet in json.loads(text)
        for value in packet["_source"]["layers"]["cflow"].values()
        if isinstance(value, dict)
    ]
    flows = [flow for own in sets for name, flow in own.items() if name.startswith("Flow ")]
    return [{name.removeprefix("cflow."): value for name, value in flow.items()} for flow in flows]


def address(endpoint):
    return endpoint.partition(":")[0]


def port(endpoint):
    return int(endpoint.partition(":")[2])


def identifier(frame):
    return int.from_bytes(frame[38:40])


def all_checksums_hold(frame):
    body = frame[packets.transport_at(frame) : 14 + int.from_bytes(frame[16:18])]
    whole_icmp = frame[23] == ICMP and not int.from_bytes(frame[20:22]) & 0x3FFF
    return packets.checksums_hold(frame) and not (whole_icmp and checksum(body))


def with_header(frame, length=None, number=None, fragment=None):
    """The frame with these fields of its IP header changed."""
    result = bytearray(frame)
    for at, value in (16, length), (18, number), (20, fragment), (24, 0):
        result[at : at + 2] = result[at : at + 2] if value is None else value.to_bytes(2)
    result[24:26] = checksum(bytes(result[14 : packets.transport_at(frame)])).to_bytes(2)
    return bytes(result)


def segment(source, target, flags, sequence=1, acknowledged=0, options=b""):
    frame = bytearray(packets.tcp(source, target, flags=flags, payload=options))
    frame[38:47] = struct.pack("!IIB", sequence, acknowledged, 0x50 + 4 * len(options))
    frame[50:52] = bytes(2)
    pseudo = frame[26:34] + struct.pack("!HH", 6, len(frame) - 34)
    frame[50:52] = checksum(bytes(pseudo + frame[34:])).to_bytes(2)
    return bytes(frame)


def error(source, about, kind=3, code=3, mtu=0, quoted=None):
    """An ICMP error to the sender of the frame `about`, with so many of its IP bytes."""
    body = struct.pack("!BBHHH", kind, code, 0, 0, mtu) + about[14:][:quoted]
    frame = packets.ipv4(ICMP, source, str(IPv4Address(about[26:30])), payload=body[8:])
    return frame[:34] + body[:2] + checksum(body).to_bytes(2) + body[4:]


def fragments(frame, size=1000, number=7):
    body = frame[34:]
    return [
        with_header(
            frame[:34] + body[at : at + size],
            20 + len(body[at : at + size]),
            number,
            at // 8 | MF * (at + size < len(body)),
        )
        for at in range(0, len(body), size)
    ]


def reassembled(frames):
    """The whole datagrams, as a host puts them together: by addresses, protocol and number."""
    pieces = {}
    for frame in frames:
        pieces.setdefault(frame[26:34] + frame[23:24] + frame[18:20], []).append(frame)
    found = []
    for own in pieces.values():
        own.sort(key=lambda frame: int.from_bytes(frame[20:22]) & 0x1FFF)
        body = b"".join(frame[34:] for frame in own)
        if not own[-1][20] & 0x20 and 8 * int.from_bytes(own[-1][20:22]) == len(body) - len(
            own[-1][34:]
        ):
            found.append(with_header(own[0][:34] + body, 20 + len(body), fragment=0))
            assert all_checksums_hold(found[-1])
    return found


def _mapped(text):
    return bytes(10) + b"\xff\xff" + IPv4Address(text).packed


def pcp(
    client,
    inside_port,
    lifetime=600,
    protocol=17,
    nonce=b"n" * 12,
    wish=0,
    claims=None,
    options=b"",
    server="192.0.0.9",
):
    request = struct.pack("!BBHI", 2, 1, 0, lifetime) + _mapped(claims or client) + nonce
    request += struct.pack("!B3xHH", protocol, inside_port, wish) + _mapped("0.0.0.0") + options
    return packets.udp(f"{client}:5350", f"{server}:5351", payload=request)


def pcp_answer(frame):
    payload = parse(frame).payload
    _, _, result, lifetime, epoch = struct.unpack_from("!BBHII", payload)
    public = (
        len(payload) >= 60 and f"{IPv4Address(payload[56:60])}:{int.from_bytes(payload[42:44])}"
    )
    return {"result": result, "lifetime": lifetime, "epoch": epoch, "public": public}

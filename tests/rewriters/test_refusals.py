"""A flow that cannot be made is refused cheaply, and only while there is no port or room for it."""

import json
import random
import subprocess
from pathlib import Path

import pytest

from chainfold.topologies.replay.captures import Record, capture_bytes, read_capture
from support.carrier import X, chain_text
from support.packets import icmp, parse, udp
from support.running import SLOW, need, replay


def host(number):
    return f"100.64.{number >> 8}.{number & 255}"


def napt(**settings):
    return json.dumps({"functions": {"nat": {"napt": {"address": "203.0.113.1", **settings}}}})


def port_of(frame):
    return int(parse(frame).source.partition(":")[2])


@pytest.mark.parametrize("seed", range(2))
def test_a_flow_is_refused_only_while_every_port_is_taken(edge, seed):
    """Flows come and expire at the edge of exhaustion, in a range that spans three pages of notes."""
    nat, rng = edge(text=napt(ports="2040-2639", udp_timeout=10)), random.Random(seed)
    live, made = {}, 0  # Each live flow's frame and last second, by its port.
    for now in range(0, 120, 4):
        nat.at(now)
        live = {port: (frame, seen) for port, (frame, seen) in live.items() if now - seen <= 10}
        for port in rng.sample(sorted(live), len(live) * 3 // 4):
            live[port] = live[port][0], now
        renewed = {port: frame for port, (frame, seen) in live.items() if seen == now}
        assert list(map(port_of, nat.out(*renewed.values()))) == list(renewed)

        count = max(1, 600 - len(live) + rng.randint(-3, 9))
        fresh = [udp(f"{host(made + n)}:9", f"{X}:53") for n in range(count)]
        made += count
        ports = list(map(port_of, nat.out(*fresh)))
        assert len(ports) == min(count, 600 - len(live))
        assert len(set(ports) - live.keys()) == len(ports)
        assert all(2040 <= port <= 2639 for port in ports)
        live |= {port: (frame, now) for port, frame in zip(ports, fresh, strict=False)}
    assert set(nat.drops) == {"no_free_port"}


SEQUENTIAL = "rw :: IPRewriter(pattern 203.0.113.1 2000-2099# - - 0 0, UDP_TIMEOUT 10)"


def test_a_sequential_range_goes_on_from_its_last_port_past_many_that_are_taken(click):
    path = click(
        f"FromDevice(in) -> Strip(14) -> CheckIPHeader -> {SEQUENTIAL} -> Unstrip(14) -> ToDevice(out)"
    )
    flows = [udp(f"{host(n)}:9", f"{X}:53") for n in range(110)]
    inputs = [("in", frame, 1) for frame in flows[:102]]
    inputs += [("in", flows[n], 9) for n in range(100) if n not in (30, 31, 77)]
    inputs += [("in", frame, 15) for frame in flows[102:]]
    ports = list(map(port_of, replay(path, "software", inputs)["out"]))
    assert ports[:100] == list(range(2000, 2100))
    assert ports[197:] == [2030, 2031, 2077]


def test_a_sequential_range_is_used_up_as_in_fastclick(click, tmp_path):
    need("click")
    flows = [udp(f"{host(n)}:9", f"{X}:{53 + n % 4 // 3}") for n in range(200)]
    middle = f"Strip(14) -> CheckIPHeader -> {SEQUENTIAL} -> Unstrip(14)"
    (tmp_path / "in.pcap").write_bytes(capture_bytes([Record(1, frame) for frame in flows]))
    source = f"FromDump(in.pcap, STOP true) -> {middle} -> ToDump(out.pcap)"
    subprocess.run(["click", "-e", source], cwd=tmp_path, check=True, timeout=60)
    theirs = [frame for _, frame in read_capture(tmp_path / "out.pcap")]
    path = click(f"FromDevice(in) -> {middle} -> ToDevice(out)")
    assert len(theirs) == 150
    assert replay(path, "software", [("in", frame) for frame in flows])["out"] == theirs


def processor_seconds(nat):
    threads = Path(f"/proc/{nat.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def datagram(n):
    return udp(f"{host(n % 4096)}:{9 + n // 4096}", f"{X}:53")


def ping(n):
    return icmp(host(n % 4096), X, identifier=n // 4096)


def subscriber(n):
    return udp(f"{host(n)}:9", f"{X}:53")


FORWARD = {"protocol": "udp", "public": "203.0.113.1:5000", "to": "100.65.0.3:53"}
ONE_BLOCK = {"ports": "2048-2051", "block": 4, "quotas": {"ports": 4}, "shards": 1}


@SLOW
@pytest.mark.parametrize(
    ("text", "make", "fitting"),
    [
        (napt(ports="1024-33023"), datagram, 32_000),
        (napt(ports="1024-33023"), ping, 32_000),
        (
            chain_text(pool="203.0.113.1", ports="1024-33023", shards=1, forwards=[FORWARD]),
            datagram,
            31_999,
        ),
        (chain_text(pool="198.18.0.0/18", **ONE_BLOCK), subscriber, 16_384),
    ],
    ids=["napt", "pings", "slice with a forward", "pool"],
)
def test_a_refusal_does_not_search_every_port(edge, text, make, fitting):
    """A search makes it hundreds of times dearer, so the bound is wide. `make bench` measures it."""
    nat = edge(text=text, options=["--flows", 100_000])
    nat.flood("inside", map(make, range(fitting + 100)))
    costs = []
    for numbers in range(5000), range(fitting, fitting + 5000):
        frames, before = list(map(make, numbers)), processor_seconds(nat)
        nat.flood("inside", frames)
        costs.append(processor_seconds(nat) - before)
    assert nat.drops == {"no_free_port": 5100}
    assert costs[1] < 10 * costs[0]

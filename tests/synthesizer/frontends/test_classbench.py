"""ClassBench sets through a YAML chain, with rule n sent to exit n mod 8."""

import json
import random
from ipaddress import IPv4Address, IPv4Network
from itertools import product

import pytest

from support import packets
from support.running import compile_to, corpus, replay, slow_but

EXITS = [f"exit{n}" for n in range(8)]
SMALL = ["acl1", "fw1", "ipc1"]


def chain_for(rules, folder):
    firewall = {"exits": EXITS, "outbound": {"file": str(rules), "actions": EXITS}}
    (folder / "chain.yaml").write_text(json.dumps({"functions": {"fw": {"firewall": firewall}}}))
    return folder / "chain.yaml"


def trace_of(name):
    lines = corpus("classbench", f"{name}_trace").read_text().splitlines()
    return [tuple(map(int, line.split()[:6])) for line in lines]


def misrouted(chain, via, rows):
    """The rows whose packets do not leave once, unchanged, by their exit. Rule 0 means no match."""
    frames = [
        packets.ipv4(
            proto,
            f"{IPv4Address(src)}:{sport}",
            f"{IPv4Address(dst)}:{dport}",
            payload=serial.to_bytes(18),
        )
        for serial, (src, dst, sport, dport, proto, _) in enumerate(rows)
    ]
    result = replay(chain, via, [("inside", frame) for frame in frames])
    left = {frame: [] for frame in frames}
    for port in result.records:
        for frame in result[port]:
            left[frame].append(port)
    wanted = [[EXITS[row[5] % 8]] if row[5] else [] for row in rows]
    return [
        (row, left[f])
        for row, f, ports in zip(rows, frames, wanted, strict=True)
        if left[f] != ports
    ]


def entries(chain, folder, target):
    tables = compile_to(folder / "out", chain, target)["tables"]
    return sum(table["entries"] for table in tables if table["kind"] != "port-range")


@pytest.mark.parametrize(
    ("name", "via"),
    [
        *product(SMALL, ["software"]),
        ("acl1", "ovs"),
        pytest.param("acl1", "bmv2", marks=pytest.mark.p4),
    ],
)
def test_trace_packets_leave_where_the_trace_says(name, via, tmp_path):
    rows = trace_of(name)
    if via != "software":
        rows = random.Random(1).sample(rows, 300 if via == "bmv2" else 1000)
    assert misrouted(chain_for(corpus("classbench", name), tmp_path), via, rows) == []


@pytest.mark.parametrize("target", ["ovs", "p4"])
@pytest.mark.parametrize("name", slow_but(SMALL, "fw1"))
def test_a_rule_costs_about_one_entry(name, target, tmp_path):
    rules = corpus("classbench", name)
    count = rules.read_text().count("@")
    assert entries(chain_for(rules, tmp_path), tmp_path, target) <= 1.1 * count


def test_a_generated_set_is_matched_in_order(tmp_path):
    rng = random.Random(2)

    def network():
        return IPv4Network(
            (0x0A000000 + (rng.randrange(64) << 18), rng.randint(9, 14)), strict=False
        )

    def ports():
        return sorted(rng.choices([0, 53, 80, 1023, 1024, 5000, 65535], k=2))

    def inside(net):
        return int(net[rng.randrange(net.num_addresses)])

    def first_match(src, dst, sport, dport, proto):
        for number, (a, b, (s0, s1), (d0, d1), p) in enumerate(rules, 1):
            addressed = IPv4Address(src) in a and IPv4Address(dst) in b
            if addressed and s0 <= sport <= s1 and d0 <= dport <= d1 and p == proto:
                return number
        return 0

    rules = [(network(), network(), ports(), ports(), rng.choice([6, 17])) for _ in range(150)]
    (tmp_path / "rules").write_text(
        "".join(
            f"@{a}\t{b}\t{s[0]} : {s[1]}\t{d[0]} : {d[1]}\t0x{p:02x}/0xFF\n"
            for a, b, s, d, p in rules
        )
    )
    headers = [
        (inside(a), inside(b), rng.choice(s), max(0, rng.choice(d) - rng.randrange(2)), p)
        for a, b, s, d, p in rules * 4
    ]
    rows = [(*header, first_match(*header)) for header in headers]
    assert {row[5] % 8 for row in rows if row[5]} == set(range(8))
    assert misrouted(chain_for(tmp_path / "rules", tmp_path), "software", rows) == []

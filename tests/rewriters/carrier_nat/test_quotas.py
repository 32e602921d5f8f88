"""Quotas, exhaustion and rest. docs/conformance.md lists the requirement behind each numbered test."""

from ipaddress import IPv4Address

import pytest

from support.carrier import START, A, B, C, X, Y, address, chain_text, port, segment, whois
from support.packets import SYN, icmp, parse, reply_to, tcp, udp
from support.running import replay, slow_but

TINY = {"pool": "203.0.113.1", "ports": "2000-2003", "quotas": {"ports": 4}}


@pytest.mark.parametrize(
    ("quotas", "make", "reason"),
    [
        ({"ports": 20}, lambda inside, n: udp(f"{inside}:{n}", f"{X}:53"), "quota"),
        ({"ports": 20}, lambda inside, n: segment(f"{inside}:{n}", f"{X}:80", SYN), "quota"),
        ({"icmp": 20}, lambda inside, n: icmp(inside, X, identifier=n), "quota"),
        ({"sessions": 20}, lambda inside, n: segment(f"{inside}:1", f"{X}:{n}", SYN), "quota"),
        ({"rate": 5}, lambda inside, n: udp(f"{inside}:{n}", f"{X}:53"), "setup_rate"),
    ],
    ids=["udp", "tcp", "icmp", "sessions", "rate"],
)
def test_24_one_subscriber_at_its_quota_affects_no_other(edge, quotas, make, reason):
    nat = edge(quotas=quotas)
    assert len(nat.out(*(make(A, n) for n in range(500)))) == 20
    assert len(nat.out(*(make(C, n) for n in range(20)), make(A, 0))) == 21
    assert nat.drops == {reason: 480}
    nat.at(1)
    assert len(nat.out(*(make(A, n) for n in range(500, 600)))) == quotas.get("rate", 0)


@pytest.mark.parametrize("pool", ["203.0.113.1", "203.0.113.0/30"])
def test_24_by_default_a_flood_of_flows_or_syns_leaves_room_in_its_own_shard(edge, pool):
    nat = edge(options=["--flows", 65536], pool=pool)
    for time in range(0, 720, 60):  # Long enough for its ports to expire and rest.
        nat.at(time)
        for make in udp, lambda source, target: segment(source, target, SYN):
            nat.out(*(make(f"{A}:{time * 50 + n}", f"{X}:80") for n in range(2100)))
            assert len(nat.out(*(make(f"{C}:{time + n}", f"{X}:80") for n in range(50)))) == 50


def test_25_a_live_mapping_is_never_evicted(edge):
    nat = edge(options=["--flows", 64])
    flows = [udp(f"{A}:{n}", f"{X}:53") for n in range(100)]
    found = nat.send("inside", *flows)
    sent, refusals = found["outside"], found["inside"]
    assert 50 < len(sent) < 64
    assert nat.drops == {"table_full": 100 - len(sent)}
    assert [(e[34:36], e[42:]) for e in refusals] == [(b"\3\1", f[14:]) for f in flows[len(sent) :]]
    assert refusals[0][:12] == flows[0][6:12] + flows[0][:6]
    assert nat.out(*flows[: len(sent)]) == sent
    assert nat.back(*map(reply_to, sent)) == [*map(reply_to, flows[: len(sent)])]


@pytest.mark.parametrize("block", [{}, {"block": 4}])
def test_26_a_freed_port_rests_120_seconds(edge, block):
    nat = edge(**TINY, **block)
    assert len(nat.out(*(udp(f"{A}:{n}", f"{X}:53") for n in range(4)))) == 4
    nat.at(301)
    assert nat.count("resting") == 4
    nat.at(419)
    assert not nat.out(udp(f"{B}:1", f"{X}:53"))
    nat.at(421)
    assert nat.out(udp(f"{B}:1", f"{X}:53"))


def test_26_the_time_and_the_number_of_resting_ports_can_be_set(edge):
    nat = edge(**TINY, rest={"seconds": 30, "ports": 3})
    nat.out(*(udp(f"{A}:{n}", f"{X}:53") for n in range(4)))
    later = [udp(f"{B}:{n}", f"{X}:53") for n in range(4)]
    nat.at(329)
    assert len(nat.out(*later)) == 1
    nat.at(331)
    assert len(nat.out(*later)) == 4


@pytest.mark.parametrize("via", slow_but(["software", "ovs"], "ovs"))
@pytest.mark.parametrize("block", [{}, {"block": 2}])
def test_26_ports_rest_across_a_restart(write, tmp_path, block, via):
    chain, logs = write(chain_text(**TINY, **block)), ("--logs", tmp_path / "logs")
    before = replay(
        chain, "software", [("inside", udp(f"{A}:{n}", f"{X}:53"), START) for n in range(2)], *logs
    )
    inputs = [
        ("inside", udp(f"{B}:{n}", f"{X}:53"), START + time)
        for time in (5, 119, 123)
        for n in range(4)
    ]
    after = replay(chain, via, inputs, *logs).records["outside"]
    used = {parse(frame).source for frame in before["outside"]}
    assert {time - START for time, frame in after if parse(frame).source in used} == {123}
    assert len(after) == 8


RFC_7422 = {
    "subscribers": "198.51.100.0/28",
    "pool": "192.0.2.1",
    "deterministic": {"dynamic_factor": 2},
    "block": 100,
    "quotas": {"ports": 5040, "rate": 10000},
}


def test_27_the_example_of_rfc_7422_comes_out_exactly(edge):
    nat = edge(cores=2, options=["--flows", 70000], **RFC_7422)

    def ports(host, numbers):
        sent = nat.out(*(udp(f"198.51.100.{host}:{n}", "203.0.113.9:53") for n in numbers))
        assert {address(parse(frame).source) for frame in sent} <= {"192.0.2.1"}
        return sorted(port(parse(frame).source) for frame in sent)

    for host, first, last in (1, 1024, 5055), (2, 5056, 9087), (14, 53440, 57471):
        assert ports(host, range(4032)) == [*range(first, last + 1)]
    assert ports(0, [1]) == ports(15, [1]) == []
    overflow = ports(2, range(4032, 6000))
    assert len(overflow) == 1000
    assert 57472 <= overflow[0] <= overflow[-1] <= 65535
    assert nat.back(
        udp("203.0.113.9:53", "192.0.2.1:2001"), udp("203.0.113.9:53", f"192.0.2.1:{overflow[0]}")
    )[1]
    nat.at(10)
    edge.stop()

    def holder(number):
        [found] = whois(nat.logs, f"192.0.2.1:{number}", 5)["holders"]
        return found["subscriber"], found["by"]

    assert [holder(n) for n in (2001, 5055, 5056, 57471)] == [
        (f"198.51.100.{n}", "range") for n in (1, 1, 2, 14)
    ]
    assert holder(overflow[500]) == ("198.51.100.2", "block")
    assert whois(nat.logs, "192.0.2.1:58204", 5, status=1)["answer"] == "nobody"  # By the log.


@pytest.mark.parametrize(
    ("subscribers", "pool"),
    [
        (["100.64.0.0/26", "100.65.0.0/28"], "203.0.113.1-203.0.113.6"),
        ("100.64.0.0/24", "203.0.113.0/28"),
    ],
)
def test_27_every_deterministic_range_leads_back_to_its_subscriber(edge, subscribers, pool):
    nat = edge(cores=4, subscribers=subscribers, pool=pool, deterministic={})
    [settings] = {
        e.behaviour.nat for e in nat.chain.elements.values() if hasattr(e.behaviour, "nat")
    }
    hosts = [host for prefix in settings.subscribers for host in prefix][1:-1]
    for host in hosts:
        request = udp(f"{host}:1", f"{X}:53")
        public = nat.public(request)
        found = int(IPv4Address(address(public))), port(public)
        assert settings.layout.subscriber_at(*found) == int(host)
        assert nat.back(udp(f"{X}:53", public)) == [reply_to(request)]


@pytest.mark.parametrize("settings", [{}, {"block": 8}, {"filtering": "address_dependent"}])
def test_a_table_fills_to_the_same_count_after_expiring_with_no_traffic(edge, settings):
    nat = edge(options=["--flows", 256], **settings)
    counts = []
    for time in 0, 8000, 16000:
        nat.at(time)
        nat.at(time + 1)
        assert nat.count("records") == 0
        counts.append(
            len(nat.out(*(make(f"{A}:{n}", f"{Y}:1") for n in range(300) for make in (udp, tcp))))
        )
    assert counts == [counts[0]] * 3
    assert counts[0] > 80

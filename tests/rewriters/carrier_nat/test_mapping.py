"""Mapping and filtering. docs/conformance.md lists the requirement behind each numbered test."""

from collections import Counter
from itertools import pairwise

import pytest

from support.carrier import A, B, C, X, Y, Z, address, chain_text, error, port, segment
from support.packets import ACK, SYN, icmp, ipv4, parse, reply_to, tcp, udp


@pytest.mark.parametrize("make", [udp, tcp])
def test_01_mapping_is_endpoint_independent(edge, make):
    nat = edge()
    seen = {nat.public(make(f"{A}:5000", remote)) for remote in (f"{X}:80", f"{X}:81", f"{Y}:80")}
    assert len(seen) == 1
    assert seen.pop().startswith("203.0.113.")


@pytest.mark.parametrize("make", [udp, tcp])
def test_02_filtering_is_endpoint_independent_or_by_address(edge, make):
    nat = edge()
    public = nat.public(make(f"{A}:5000", f"{X}:80"))
    [delivered] = nat.back(make(f"{Z}:9", public))
    assert parse(delivered)[1:3] == (f"{Z}:9", f"{A}:5000")

    nat = edge(filtering="address_dependent")
    public = nat.public(make(f"{A}:5000", f"{X}:80"))
    assert not nat.back(make(f"{Z}:80", public))
    assert nat.back(make(f"{X}:81", public))
    assert nat.public(make(f"{A}:5000", f"{Z}:7")) == public
    assert nat.back(make(f"{Z}:80", public))


def test_03_each_protocol_has_its_own_state(edge):
    nat = edge()
    public = nat.public(tcp(f"{A}:5000", f"{X}:80"))
    assert not nat.back(udp(f"{X}:80", public), icmp(X, address(public), 0, port(public)))
    assert nat.back(tcp(f"{X}:80", public))


@pytest.mark.parametrize("block", [{}, {"block": 4}])
def test_04_pooling_is_paired(edge, block):
    nat = edge(ports="2000-2007", shards=1, quotas={"ports": 100, "icmp": 100}, **block)
    frames = [udp(f"{A}:{n}", f"{X}:53") for n in range(8)] + [tcp(f"{A}:1", f"{Y}:80"), icmp(A, Z)]
    [own] = {address(nat.public(frame)) for frame in frames}
    assert not nat.out(udp(f"{A}:8", f"{X}:53"))
    assert nat.drops == {"no_free_port": 1}
    assert address(nat.public(udp(f"{B}:8", f"{X}:53"))) != own


def test_05_no_port_is_overloaded(edge):
    nat = edge(pool="203.0.113.1", ports="2000-2099")
    seen = [nat.public(udp(f"100.64.1.{n}:5000", f"198.51.100.{n % 2}:53")) for n in range(100)]
    assert len(set(seen)) == 100
    assert not nat.out(udp(f"{A}:5000", f"{Z}:1"))


@pytest.mark.parametrize(
    "settings", [{}, {"block": 256}, {"subscribers": "100.64.0.0/28", "deterministic": {}}]
)
def test_06_ports_are_unpredictable(edge, settings):
    def ports(*options):
        nat = edge(options=options, **settings)
        return [
            port(parse(f).source)
            for f in nat.out(*(udp(f"{A}:{n}", f"{X}:53") for n in range(5000, 5100)))
        ]

    first = ports()
    assert max(Counter(b - a for a, b in pairwise(first)).values()) < 10
    assert sum(a == b for a, b in zip(first, ports("--seed", 2), strict=True)) < 10


def test_07_behaviour_holds_through_collisions_and_near_exhaustion(edge):
    nat = edge(pool="203.0.113.1", ports="5000-5031", quotas={"ports": 32})
    insides = [f"100.64.0.{2 + n % 4}:{5000 + n // 4}" for n in range(32)]
    publics = [nat.public(udp(inside, f"{X}:53")) for inside in insides]
    assert not nat.out(udp(f"{C}:5000", f"{X}:53"))
    assert [nat.public(udp(inside, f"{Y}:7")) for inside in insides] == publics
    assert [
        parse(f).target for f in nat.back(*(udp(f"{Z}:1", public) for public in publics))
    ] == insides


def test_08_a_pool_may_have_gaps_and_destinations_may_be_exempt(edge):
    nat = edge(pool=["203.0.113.0/31", "192.0.2.9-192.0.2.11"], exempt=f"{Y}/32")
    sent = nat.out(*(udp(f"100.64.0.{n}:5000", f"{X}:53") for n in range(200)))
    assert {address(parse(f).source) for f in sent} == {
        "203.0.113.0",
        "203.0.113.1",
        "192.0.2.9",
        "192.0.2.10",
        "192.0.2.11",
    }
    assert len(nat.back(*map(reply_to, sent))) == 200

    request = udp(f"{A}:5000", f"{Y}:53")
    assert nat.out(request) == [request]
    answers = [reply_to(request), error(Z, request, code=4, mtu=1300)]
    assert nat.back(*answers) == answers
    assert not nat.back(udp(f"{X}:53", f"{A}:5000"), error(Z, udp(f"{A}:5000", f"{X}:53")))


@pytest.mark.parametrize("make", [udp, tcp])
def test_a_forward_works_both_ways_and_is_never_handed_out(edge, make):
    forwards = [{"public": "203.0.113.1:2001", "to": f"{B}:80"}]
    nat = edge(
        cores=2,
        pool="203.0.113.1",
        ports="2000-2003",
        forwards=forwards,
        filtering="address_dependent",
    )
    [delivered] = nat.back(make(f"{X}:999", "203.0.113.1:2001"))
    assert parse(delivered).target == f"{B}:80"
    assert nat.public(reply_to(delivered)) == "203.0.113.1:2001"
    assert nat.back(make(f"{Y}:999", "203.0.113.1:2001"))
    sent = nat.out(*(make(f"100.64.1.{n}:1", f"{X}:1") for n in range(4)))
    assert sorted(port(parse(frame).source) for frame in sent) == [2000, 2002, 2003]


def test_other_protocols_are_dropped_and_counted_but_for_a_one_to_one_mapping(edge):
    nat = edge(one_to_one={B: "203.0.113.200"})
    assert nat.send("inside", ipv4(41, A, X), ipv4(51, A, X)) == {}
    assert not nat.back(ipv4(41, X, "203.0.113.1"))
    assert nat.drops == {"other_protocol": 3}
    for make in lambda a, b: ipv4(47, a, b), udp, tcp, icmp:
        assert nat.out(make(f"{B}:7", f"{X}:8")) == [make("203.0.113.200:7", f"{X}:8")]
        assert nat.back(make(f"{X}:8", "203.0.113.200:9")) == [make(f"{X}:8", f"{B}:9")]
    about = udp(f"{X}:8", "203.0.113.200:9")
    assert nat.out(error(B, udp(f"{X}:8", f"{B}:9"))) == [error("203.0.113.200", about)]


@pytest.mark.parametrize("padding", [b"", b"\1"])
def test_the_maximum_segment_size_is_clamped_both_ways(edge, padding):
    def option(size):
        return (padding + b"\2\4" + size.to_bytes(2)).ljust(8, b"\0")

    nat = edge(mss=1400)
    for _ in range(2):  # The second is of a known connection.
        [sent] = nat.out(segment(f"{A}:1", f"{X}:80", SYN, options=option(1460)))
        assert sent.endswith(option(1400))
    for size, clamped in (9000, 1400), (1200, 1200):
        [back] = nat.back(segment(f"{X}:80", parse(sent).source, SYN | ACK, options=option(size)))
        assert back.endswith(option(clamped))


def test_each_inside_port_drops_other_sources_and_gets_only_its_own_traffic(edge):
    nat = edge(
        subscribers={"east": "100.64.0.0/24", "west": "100.65.0.0/24"},
        bypass={"west": "192.0.2.0/24"},
    )
    east, west, public = (
        udp(f"{A}:1", f"{X}:1"),
        udp("100.65.0.2:1", f"{X}:1"),
        udp("192.0.2.5:1", f"{X}:1"),
    )
    assert (
        nat.send("east", west, public, udp("10.0.0.1:1", f"{X}:1")) == nat.send("west", east) == {}
    )
    for name, frame in ("east", east), ("west", west), ("west", public):
        [sent] = nat.send(name, frame)["outside"]
        assert nat.send("outside", reply_to(sent)) == {name: [reply_to(frame)]}


def test_the_outside_cannot_pass_for_a_subscriber(edge):
    nat = edge(routed=True)
    public = nat.public(udp(f"{A}:1", f"{X}:1"))
    assert not nat.back(
        udp(f"{B}:1", public), udp(f"{B}:5350", "192.0.2.2:5351"), udp(f"{X}:1", f"{A}:1")
    )


def test_mappings_survive_a_change_that_has_a_place_for_them(edge):
    nat = edge()
    publics = {inside: nat.public(udp(f"{inside}:1", f"{X}:1")) for inside in (A, B)}
    nat.load(
        chain_text(
            pool=["203.0.113.0/30", "203.0.113.64/30"], shards=32, subscribers=f"{A}/32", exempt=Y
        )
    )
    assert nat.back(udp(f"{X}:1", publics[A]))
    assert not nat.back(udp(f"{X}:1", publics[B]))


def test_a_pool_that_grows_by_whole_groups_keeps_every_mapping(edge):
    nat = edge(pool="203.0.113.0/26")
    sent = nat.out(*(udp(f"100.64.0.{n}:1", f"{X}:1") for n in range(100)))
    nat.load(chain_text(pool=["203.0.113.0/26", "192.0.2.0/26"]))
    assert len(nat.back(*map(reply_to, sent))) == 100

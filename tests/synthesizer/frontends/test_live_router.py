"""What a live router and its twins mean, by the interpreter."""

from ipaddress import IPv4Address

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import prefix_text
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.frozen import freeze
from chainfold.synthesizer.model.runtime import BLACKHOLE, UNREACHABLE
from chainfold.synthesizer.reference.elements.operations import ElementState
from chainfold.synthesizer.reference.interpreter import Interpreter
from support import packets
from support.live_shapes import (
    ACCESS,
    CARRIER,
    FAR,
    FIREWALL,
    SHAPES,
    UP1,
    contents,
    router,
    text_of,
    via,
)
from support.packets import ACK, SYN, arp, icmp, parse, tcp, udp

DEFAULT = {"0.0.0.0/0": via("up2", "192.0.2.11")}
HOST = "100.64.0.7:5000"


@pytest.fixture
def running(write):
    def start(functions, routes=DEFAULT):
        chain = read_chain(write(text_of(functions)))
        return Interpreter(chain, memory=ElementState(presumes=True), contents=contents(routes))

    return start


def hops(outputs):
    """Each port, with the next hop. A presumed MAC address ends in the IP address."""
    return [(port.partition(".")[2], str(IPv4Address(frame[2:6]))) for port, frame in outputs]


@pytest.mark.parametrize(
    ("routes", "target", "expected"),
    [
        ({}, "8.8.8.8", [("up1", "192.0.2.1")]),
        (DEFAULT, "8.8.8.8", [("up2", "192.0.2.11")]),
        ({"8.0.0.0/8": via("up1")}, "8.8.8.8", [("up1", "8.8.8.8")]),
        ({"8.0.0.0/8": via("up2", "192.0.2.9")}, "8.8.8.8", [("up2", "0.0.0.9")]),
        ({"8.0.0.0/8": via("gone")} | DEFAULT, "8.8.8.8", [("up1", "192.0.2.1")]),
        ({"8.8.8.8": via(BLACKHOLE)} | DEFAULT, "8.8.8.8", []),
        ({"8.8.8.8": via(UNREACHABLE)}, "8.8.8.8", [("inside", "100.64.0.7")]),
        ({"198.51.100.0/24": via("up1")}, "198.51.100.7", [("up2", "0.0.0.9")]),
        ({"198.51.100.0/25": via("up1")}, "198.51.100.7", [("up2", "0.0.0.9")]),
        ({"198.51.100.0/26": via("up1")}, "198.51.100.7", [("up1", "198.51.100.7")]),
    ],
)
def test_the_longest_prefix_wins_and_then_the_own_route(routes, target, expected, running):
    sent = running(SHAPES["alone"], routes).send("fw.inside", udp(HOST, f"{target}:53"))
    assert hops(sent) == expected


def test_the_routers_own_packets_follow_live_routes_and_a_frozen_router_has_none(running):
    live = running(SHAPES["alone"])
    frozen = Interpreter(freeze(live.chain), memory=live.memory, contents=live.contents)
    assert frozen.chain.ports == live.chain.ports
    for frame in icmp("8.8.8.8", "192.0.2.2"), udp("8.8.8.8:1", HOST, ttl=1):
        assert hops(live.send("rt.up1", frame)) == [("up2", "192.0.2.11")]
        assert hops(frozen.send("rt.up1", frame)) == [("up1", "192.0.2.1")]


def test_only_bgp_bfd_and_arp_from_its_own_interface_reach_a_twin(running):
    edge = running(SHAPES["edge"])
    bgp, bfd = tcp("192.0.2.1:40000", "192.0.2.2:179", ttl=1), udp("192.0.2.1:1", "192.0.2.2:3784")
    reply = tcp("192.0.2.1:179", "192.0.2.10:40000", flags=SYN | ACK)
    for frame in bgp, bfd, reply, arp(2, "192.0.2.1", "192.0.2.2"):
        assert edge.send("rt.up1", frame) == [("rt.up1_twin", frame)]
    asked = edge.send("rt.up2", arp(1, "192.0.2.9", "192.0.2.10"))
    assert sorted(port for port, _ in asked) == ["rt.up2", "rt.up2_twin"]
    for port, frame in [
        ("rt.up1", tcp("192.0.2.1:179", "192.0.2.2:22", flags=SYN)),
        ("rt.up1", tcp("192.0.2.1:40000", "192.0.2.3:179")),
        ("fw.inside", tcp(HOST, "192.0.2.2:179", flags=SYN)),
        ("fw.inside", udp(HOST, "10.255.0.2:3784")),
    ]:
        assert not any(out.endswith("_twin") for out, _ in edge.send(port, frame))


def test_a_twin_speaks_only_as_the_router_even_through_a_carrier_nat(running):
    chain = running(SHAPES["inside a carrier NAT"], {})
    bfd = udp("192.0.2.2:49152", "192.0.2.1:3784", ttl=255)
    for frame in bfd, arp(1, "192.0.2.2", "192.0.2.1"):
        assert chain.send("rt.outside_twin", frame) == [("nat.outside", frame)]
    assert chain.send("rt.outside_twin", udp(HOST, "8.8.8.8:53")) == []
    bgp = tcp("192.0.2.1:40000", "192.0.2.2:179")
    assert chain.send("nat.outside", bgp) == [("rt.outside_twin", bgp)]


def test_a_hairpin_does_not_lead_a_subscriber_to_the_daemons(running):
    chain = running(SHAPES["inside a carrier NAT"], {"0.0.0.0/0": via("outside", "192.0.2.1")})
    [(_, opened)] = chain.send("fw.inside", udp("100.64.0.1:3784", "8.8.8.8:53"))
    sent = chain.send("fw.inside", udp(HOST, parse(opened).source))
    assert "rt.outside_twin" not in [port for port, _ in sent]


def test_a_border_router_serves_the_nat_inside_it(running):
    edge = running(SHAPES["edge"])
    [(port, out)] = edge.send("fw.inside", udp(HOST, "8.8.8.8:53"))
    assert (port, parse(out).ttl) == ("rt.up2", 62)
    [(port, back)] = edge.send("rt.up1", packets.reply_to(out))
    assert (port, parse(back).target) == ("fw.inside", HOST)
    [(port, hairpin)] = edge.send("fw.inside", udp("100.64.0.8:1", parse(out).source))
    assert (port, parse(hairpin).target) == ("fw.inside", HOST)
    [(port, error)] = edge.send("fw.inside", udp(HOST, "8.8.8.8:53", ttl=2))
    assert (port, error[34], error[26:30]) == ("fw.inside", 11, IPv4Address("10.255.0.2").packed)
    assert error[54:58] == IPv4Address("100.64.0.7").packed
    [(port, error)] = edge.send("rt.up1", packets.reply_to(out, ttl=2))
    assert (port, error[34], error[26:30], error[58:62]) == ("rt.up2", 11, out[26:30], out[26:30])
    assert edge.send("rt.up1", udp("8.8.8.8:53", "203.0.113.3:9999")) == []
    answers = dict(edge.send("rt.up1", arp(1, "192.0.2.1", "203.0.113.3")))
    assert answers["rt.up1"][20:32] == bytes.fromhex("0002 0200c0000202 cb007103")


def test_what_is_announced_never_follows_a_default_route_back(running):
    wide = router(live={"announce": "203.0.113.0/24"}, inside=FAR, up2=UP1)
    edge = running(SHAPES["edge"] | {"rt": wide})
    assert edge.send("rt.up2", udp("8.8.8.8:53", "203.0.113.77:1")) == []
    [(_, out)] = edge.send("fw.inside", udp(HOST, "8.8.8.8:53"))
    assert hops(edge.send("rt.up2", packets.reply_to(out))) == [("inside", "100.64.0.7")]


def test_a_live_router_is_described_for_the_controller(write):
    functions = SHAPES["inside a carrier NAT"] | {"ids": {"opaque": {"worker": "ids"}}}
    chain = read_chain(write(text_of(functions, ports={"wan": "ids.outside"})))
    [rt] = chain.live_routers
    assert chain.ports == ("fw.inside", "ids.wan", "rt.outside_twin", *chain.ring_ports)
    assert [(i.port, i.twin, i.twin_port) for i in rt.interfaces] == [
        ("fw.inside", "", ""),
        ("ids.wan", "up1", "rt.outside_twin"),
    ]
    assert list(map(prefix_text, rt.announced)) == ["203.0.113.0/30"]
    assert list(map(prefix_text, rt.own))[2:] == ["203.0.113.0/30", "192.0.2.0/29", "100.64.0.0/10"]
    assert (rt.max_routes, rt.max_blackholes, rt.max_flowspec) == (1_500_000, 10_000, 1000)


TWINNED = router(live={}, inside=ACCESS, outside=UP1)
MANY = [f"11.{n // 256}.{n % 256}.0/24 up" for n in range(1023)]


@pytest.mark.parametrize(
    ("functions", "more", "message"),
    [
        ({"rt": router(up=UP1)}, {}, "add 'live: {}'"),
        ({"rt": router("default a", live={}, a=None)}, {}, "its interfaces need addresses"),
        ({"rt": router(live={}, up=UP1 | {"twin": "up; reboot"})}, {}, "needs a device's name"),
        ({"rt": router(live={}, a=UP1, b=ACCESS | {"twin": "up1"})}, {}, "both have the twin"),
        ({"rt": router(live={}, a=UP1, a_twin=ACCESS)}, {}, "rename the interface"),
        ({"rt": router(*MANY, live={}, up=UP1)}, {}, "1,024 prefixes of its own"),
        ({"rt": TWINNED}, {"ports": {"x": "rt.outside_twin"}}, "no link and no other name"),
        ({"a": TWINNED, "b": TWINNED}, {}, "give twins to one router"),
        ({"fw": FIREWALL, "bad": TWINNED}, {}, "both a set and a live router's table"),
        ({"nat": CARRIER, "rt": TWINNED}, {}, "the pool 203.0.113.0/30, but has no route to it"),
        (
            {"rt": router(live={}, outside=ACCESS | {"twin": "up"}), "nat": CARRIER},
            {},
            "would translate BGP and BFD from 100.64.0.1",
        ),
    ],
)
def test_a_router_that_cannot_work_is_refused(functions, more, message, write):
    with pytest.raises(ChainfoldError, match=message) as refusal:
        read_chain(write(text_of(functions, **more)))
    assert refusal.value.place.line

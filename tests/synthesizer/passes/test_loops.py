"""Loops in chains that test the TTL, or the checksum that follows it."""

from ipaddress import IPv4Address

import pytest

from chainfold.synthesizer.driver import plan_of
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.ir.plan import Invoke, reachable
from chainfold.synthesizer.passes.explore import walk
from support import packets, running

START = "FromDevice(in) -> Strip(14) -> MarkIPHeader -> d :: DecIPTTL; out :: Unstrip(14) -> ToDevice(out);"


def test_a_loop_is_cut_at_once_for_packets_whose_ttl_no_test_reads(click, monkeypatch):
    monkeypatch.setattr(walk, "MAX_STEPS", 50)
    chain = read_chain(click(f"{START} d -> IPFilter(1 udp, 0 ip ttl > 5) => out, d;"))
    (warning,) = plan_of(chain).warnings
    assert "loop" in warning


def test_a_packet_goes_round_until_its_ttl_lets_it_out(click):
    chain = click(f"{START} d -> IPFilter(0 udp and ip ttl 7, 1 all) => out, d;")
    ends = "10.0.0.1:1", "10.0.0.2:2"
    sent = [make(*ends, ttl=ttl) for make in (packets.udp, packets.tcp) for ttl in (7, 8, 255)]
    result = running.replay(chain, "software", [("in", frame) for frame in sent])
    assert result["out"] == [packets.udp(*ends, ttl=7)] * 2


def test_a_packet_goes_round_until_its_checksum_lets_it_out(click):
    source = """FromDevice(in) -> MarkIPHeader(14) -> tcp :: IPFilter(allow tcp)
        -> IPFilter(0 ip[10] == 0x70, 1 all) => ToDevice(out), (input -> DecIPTTL -> tcp);"""
    laps = [packets.tcp("10.0.0.1:1", "10.0.0.2:2", ttl=ttl) for ttl in range(64, 0, -1)]
    result = running.replay(click(source), "software", [("in", laps[0])])
    assert result["out"] == [next(frame for frame in laps if frame[24] == 0x70)] != laps[:1]
    running.chainfold("verify", click(source), "--target", "software")


# Each sends 10.9.0.0/16 to the other, and no ARP lies between them.
TWO_ROUTERS = """functions:
  a:
    router:
      interfaces:
        inside: {address: 10.0.0.1/24, neighbours: {10.0.0.5: "02:00:00:00:00:05"}}
        outside: {address: 10.255.0.1/30, neighbours: {10.255.0.2: "02:00:0a:ff:00:02"}}
      routes: [default 10.255.0.2]
  b:
    router:
      interfaces:
        inside: {address: 10.255.0.2/30, neighbours: {10.255.0.1: "02:00:0a:ff:00:01"}}
      routes: [10.0.0.0/24 10.255.0.1, 10.9.0.0/16 10.255.0.1]
"""


def test_a_routing_loop_is_not_unrolled(write):
    plan = plan_of(read_chain(write(TWO_ROUTERS)))
    found = reachable(plan.segments, plan.entries.values())
    assert max(node.edit.ttl for node in found if isinstance(node, Invoke)) < 8


@pytest.mark.parametrize("via", running.slow_but(running.VIAS, "software"))
def test_the_router_at_which_the_ttl_ends_reports_a_routing_loop(via, write):
    ttls = 1, 2, 9, 64, 255
    sent = [("inside", packets.udp("10.0.0.5:1", "10.9.0.1:2", ttl=ttl)) for ttl in ttls]
    errors = running.replay(write(TWO_ROUTERS), via, sent)["inside"]
    reporters = [str(IPv4Address(frame[26:30])) for frame in errors]
    assert reporters == ["10.0.0.1" if ttl % 2 else "10.255.0.2" for ttl in ttls]
    assert {(frame[23], frame[34]) for frame in errors} == {(packets.ICMP, 11)}


@pytest.mark.slow
def test_a_routing_loop_is_proved(write):
    running.chainfold("verify", write(TWO_ROUTERS), "--target", "ovs")


def test_only_a_subscribers_pcp_request_is_handed_to_the_nat(write):
    chain = write("""functions:
      access:
        router:
          interfaces:
            inside: {address: 100.64.0.1/16, networks: 198.51.100.0/24, neighbours: {198.51.100.7: "02:00:00:00:00:07"}}
            outside: {address: 10.255.0.1/30}
          routes: [default 10.255.0.2]
      nat: {carrier_nat: {subscribers: 100.64.0.0/16, pool: 203.0.113.0/24, bypass: 198.51.100.0/24}}""")
    request = packets.udp("198.51.100.7:5350", "100.64.0.1:5351")
    result = running.replay(chain, "software", [("inside", request)])
    assert result["outside"] == []
    assert [frame[34:36] for frame in result["inside"]] == [b"\3\3"]  # Port unreachable.

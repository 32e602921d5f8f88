"""The NAT among other functions: ARP, IPv6, folding, and what the switch does for it."""

import json
import re

import pytest

from chainfold.controller.rewriter.client import TICKS_PER_SECOND
from support.carrier import A, B, X, chain_text
from support.packets import MACS, arp, parse, reply_to, tcp, udp
from support.running import (
    BMV2,
    SLOW,
    STATE_VIAS,
    VIAS,
    chainfold,
    compile_to,
    example,
    replay,
    slow_but,
)

EDGE = example("carrier-edge")
THEIR_MAC, OUTSIDE_MAC = bytes.fromhex("0200000000fa"), bytes.fromhex("0200c0000202")
GATEWAY = ("outside", arp(2, "192.0.2.1", "192.0.2.2", THEIR_MAC, OUTSIDE_MAC))
IPV6 = MACS + bytes.fromhex("86dd 6000 0000 0000 3b40") + bytes(range(40))


def only_ip(frames):
    return [frame for frame in frames if frame[12:14] == b"\x08\0"]


@SLOW
@pytest.mark.parametrize("via", STATE_VIAS)
def test_every_core_learns_a_next_hop_from_one_answer(via):
    flows = [udp(f"100.64.0.{n}:5000", f"{X}:53") for n in range(2, 18)]
    inputs = [*(("inside", f) for f in flows[:8]), GATEWAY, *(("inside", f) for f in flows[8:])]
    result = replay(EDGE, via, inputs, "--rewriters", 4)
    assert [frame[:12] for frame in only_ip(result["outside"])] == [THEIR_MAC + OUTSIDE_MAC] * 16
    assert [rewriter["flows"] for rewriter in result.stats["rewriters"]] == [4] * 4


def test_an_unanswered_question_is_repeated_sooner_only_just_after_shards_change_hands(edge):
    rewriter = edge(text=chain_text(routed=True))

    def questions(second):
        """For each tick of it."""
        counts = []
        for tick in range(TICKS_PER_SECOND):
            rewriter.at(second + tick / TICKS_PER_SECOND)
            sent = rewriter.send("inside", *[udp(f"{A}:5000", "100.64.0.99:53")] * 2)
            counts.append(sum(frame[12:14] == b"\x08\x06" for frame in sent.get("inside", [])))
        return counts

    once = [1] + [0] * (TICKS_PER_SECOND - 1)
    assert questions(0) == once
    rewriter.at(1)
    rewriter.ask("assign", [0] * 64, 1)
    assert questions(1) == [1] * TICKS_PER_SECOND
    assert sum(questions(2)) == sum(questions(3)) == 1


@pytest.mark.parametrize("via", slow_but(["software", "ovs", BMV2], "ovs"))
def test_arp_is_answered_for_the_router_and_the_pool_only(via):
    asked = ["192.0.2.2", "203.0.113.0", "203.0.113.3", "203.0.113.4", A, "192.0.2.3"]
    inputs = [("outside", arp(1, "192.0.2.1", target)) for target in asked]
    result = replay(EDGE, via, inputs, "--rewriters", 2)
    assert sorted(".".join(map(str, frame[28:32])) for frame in result.frames) == asked[:3]
    assert {frame[22:28] for frame in result["outside"]} == {OUTSIDE_MAC}


@pytest.mark.parametrize("via", slow_but(VIAS, "ovs"))
def test_ipv6_passes_or_drops_in_the_switch_as_each_port_says(via, write):
    chain = write(json.dumps(json.loads(chain_text(routed=True)) | {"ipv6": {"inside": "outside"}}))
    result = replay(chain, via, [("inside", IPV6), ("outside", IPV6)])
    assert (result["outside"], result["inside"]) == ([IPV6], [])
    assert via == "software" or result.packets == [0]


def test_with_no_policy_ipv6_drops_and_the_compile_says_so(write, tmp_path):
    chain = write(chain_text())
    assert not replay(chain, "software", [("inside", IPV6), ("outside", IPV6)]).frames
    said = chainfold("compile", chain, "--target", "ovs", "-o", tmp_path / "out").stdout
    assert re.search("IPv6 from nat.inside.* drop.* nat.outside.* drop", said)


@pytest.mark.parametrize("via", ["ovs", BMV2])
def test_what_a_later_firewall_drops_takes_no_port_and_no_rewriter(via, write):
    text = json.loads(chain_text())
    rules = ["deny tcp any any eq 25", "permit ip any any"]
    text["functions"]["fw"] = {"firewall": {"outbound": {"rules": rules}}}
    inputs = [("inside", tcp(f"{A}:{n}", f"{X}:{n}")) for n in (25, 26)]
    result = replay(write(json.dumps(text)), via, inputs)
    assert [parse(frame).target for frame in result.frames] == [f"{X}:26"]
    assert (result.packets, result.stats["rewriters"][0]["flows"]) == ([1], 1)


@pytest.mark.parametrize("via", ["ovs", BMV2])
def test_the_switch_steers_both_ways_to_the_owner_of_one_shared_address(via, write):
    chain = write(chain_text(pool="203.0.113.1"))
    out = [("inside", udp(f"100.64.0.{n}:5000", f"{X}:53")) for n in range(8, 24)]
    sent = replay(chain, via, out, "--rewriters", 4)["outside"]
    result = replay(chain, via, out + [("outside", reply_to(f)) for f in sent], "--rewriters", 4)
    assert sorted(result["inside"]) == sorted(reply_to(frame) for _, frame in out)
    assert [(r["packets"], r["steered"]) for r in result.stats["rewriters"]] == [(8, 0)] * 4


def test_the_report_names_the_shards_and_trace_follows_a_reply(tmp_path):
    [nat] = compile_to(tmp_path, EDGE, "ovs")["carrier_nats"]
    assert (nat["name"], nat["shards"]) == ("nat", 32)
    said = chainfold("trace", EDGE, "inside", f"udp {B}:5000 > {X}:53", "--reply").stdout
    assert said.count("Both agree.") == 2 and f"{X}:53 > {B}:5000" in said


def test_a_scan_of_empty_addresses_asks_little_and_displaces_nobody(edge):
    text = json.loads(chain_text(routed=True))
    del text["functions"]["rt"]["router"]["interfaces"]["inside"]["neighbours"]
    nat = edge(text=json.dumps(text))
    assert not only_ip(nat.back(udp(f"{X}:53", nat.public(udp(f"{B}:1", f"{X}:53")))))
    scan = (udp(f"{A}:1", f"100.65.{n >> 8}.{n & 255}:53") for n in range(3000))
    assert len(nat.send("inside", *scan)["inside"]) == 256
    [released] = nat.send("inside", arp(2, B, "100.64.0.1"))["inside"]
    assert parse(released).target == f"{B}:1"


def test_arp_for_another_ports_or_a_public_address_does_not_cross(edge):
    nat = edge(subscribers={"a": "100.64.0.0/24", "b": "100.64.1.0/24"})
    frames = [arp(2, sender, "192.0.2.1") for sender in (A, "100.64.1.5", "203.0.113.1")]
    assert nat.send("a", *frames) == {"outside": frames[:1]}

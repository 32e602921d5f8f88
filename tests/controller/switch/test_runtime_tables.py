"""What a rack's switch holds besides its chains, packet by packet on real switches."""

import time
from collections import Counter

import pytest

from chainfold.common.prefixes import REMOVE, parse_prefix
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.rack import Wiring
from chainfold.synthesizer.backends.runtime import (
    LACP_VLANS,
    STATION_VLANS,
    TO_REWRITER,
    UNKNOWN_VLANS,
    Adjacency,
    AgentPath,
    PortBundle,
    PrefixTable,
)
from chainfold.synthesizer.model.runtime import FlowMatch
from support.bare_switch import (
    AGENT,
    BACK,
    FIREWALL,
    LINK,
    OUT,
    ROUTER,
    WIRE,
    WIRING,
    A,
    Seen,
    X,
    allocation,
    bare_switch,
    compiled,
    flows,
)
from support.isolating import isolated
from support.packets import ACK, MACS, MF, SYN, TCP, UDP, arp, checksums_hold, parse, tcp, udp
from support.running import SLOW

P4 = pytest.param("p4", marks=[pytest.mark.p4, SLOW])
EVERY_TARGET = ["ovs", pytest.param("openflow13", marks=SLOW), P4]


@pytest.mark.parametrize("target", EVERY_TARGET)
@isolated
def test_blocks_flowspec_and_sets(folder, target):
    wire, firewall = (compiled(folder, text, target) for text in (WIRE, FIREWALL))
    own, other = allocation(4, [(1,)], [(2,)]), allocation(0, [(3,)], [(4,)], bank=1)
    with bare_switch(folder, wire) as switch:
        switch.install(WIRING, (wire.pipeline, own), (wire.pipeline, other))
        check_blocks(switch, own)
        check_flowspec(switch, own, target)
        for bank in 1, 0:
            own = own._replace(bank=bank, generation=bank, set_space=bank)
            other = other._replace(bank=1 - bank, generation=1 - bank)
            switch.install(WIRING, (firewall.pipeline, own), (wire.pipeline, other))
            check_sets(switch, own)


def check_blocks(switch, own):
    table, blocked = own.blocks_table, parse_prefix("198.51.100.0/24")
    assert switch.through(1, OUT) == (2, (), OUT) and switch.finished(LINK, 4, BACK).port == 1
    switch.edit(table, {"198.51.100.0/24": 1, "10.0.0.1": 1})
    assert switch.drops(1, OUT) and switch.drops(2, BACK)
    assert switch.drops(LINK, BACK, tags.EXIT | 4) and switch.drops(LINK, OUT, tags.EXIT | 5)
    assert switch.through(1, udp(A, "198.51.101.7:53")).port == 2
    assert switch.through(3, OUT).port == switch.finished(LINK, 1, OUT).port == 4
    deadline = time.monotonic() + 5
    while switch.run(switch.driver.prefixes.packets(table, [blocked])) != {blocked: 4}:
        assert time.monotonic() < deadline
    assert switch.reads_back() and switch.run(switch.driver.prefixes.count("blocks")) in (2, None)
    switch.edit(table, {"198.51.100.0/24": REMOVE, "0.0.0.0/0": 1})
    assert switch.drops(1, udp(A, "198.51.101.7:53"))
    held = switch.run(switch.driver.prefixes.read("blocks"))
    assert held == {table: {parse_prefix("10.0.0.1"): 1, 0: 1}}
    switch.edit(table, {"0.0.0.0/0": REMOVE})
    assert switch.through(1, OUT).port == 2


def check_flowspec(switch, own, target):
    victim = parse_prefix(X)
    later = udp(f"{A}:0", f"{X}:0", fragment=100)
    cases = [  # A match, a frame that it drops, and frames that it does not.
        (
            FlowMatch(destination=victim, protocol=UDP, destination_ports=(50, 60)),
            OUT,
            [udp(A, f"{X}:61"), tcp(A, f"{X}:53"), udp(A, "198.51.100.8:53")],
        ),
        (FlowMatch(source=parse_prefix(A), dscp=8), udp(A, f"{X}:1", tos=32), [OUT]),
    ]
    if target != "openflow13":
        syn, ack = (tcp(A, f"{X}:80", flags=flags) for flags in (SYN, SYN | ACK))
        cases += [
            (FlowMatch(protocol=TCP, tcp_flags=(SYN, SYN | ACK)), syn, [ack]),
            (FlowMatch(protocol=UDP, source_ports=(0, 4000)), OUT, [later]),
            (FlowMatch(fragment="later"), later, [OUT, udp(A, f"{X}:53", fragment=MF)]),
        ]
    for match, dropped, passed in cases:
        entries = switch.layout.flowspec_entries(own, match)
        assert {switch.layout.owner(key) for key in entries} == {"flowspec"}
        assert not any(map(switch.layout.bank_and_slot, entries))
        switch.hold("flowspec", entries)
        assert switch.drops(1, dropped) and switch.drops(LINK, dropped, tags.EXIT | 5), match
        assert all(switch.through(1, frame) for frame in passed) and switch.through(3, dropped)
        assert switch.reads_back()
    switch.hold("flowspec", {})
    assert switch.through(1, dropped)


def check_sets(switch, own):
    """The sets' bits are in the order of their names."""
    sources, destinations = own.set_tables
    in_range = udp(f"{A}:4000", f"{X}:1500")
    assert switch.through(1, OUT).port == switch.through(1, in_range).port == 2
    switch.edit(destinations, {X: 1})
    assert switch.drops(1, in_range) and switch.through(1, OUT).port == 2
    switch.edit(sources, {"100.64.0.0/16": 1})
    assert switch.drops(1, OUT) and switch.through(3, OUT).port == 4
    switch.edit(sources, {A: 3})
    assert switch.through(1, in_range).port == 2 and switch.drops(1, udp("100.64.0.8", f"{X}:53"))
    switch.edit(sources, {A: REMOVE})
    held = switch.run(switch.driver.prefixes.read("source_sets"))
    assert held[sources] == {parse_prefix("100.64.0.0/16"): 1} and switch.reads_back()


@pytest.mark.parametrize("target", ["ovs", P4])
@isolated
def test_routes_and_twins(folder, target):
    """The inside and up2 are VLANs of one trunk, and up1 is a bundle."""
    router = compiled(folder, ROUTER, target)
    twin = (AGENT,), 5, 0, False, True
    own = allocation(4, [(1,), 10], [(2, 3), 0, 0, True], [(1,), 20], twin, bank=1)
    table, [offload] = PrefixTable("routes", 4), router.pipeline.route_offloads
    up1, up2 = Adjacency(2, 0, True, 0x21, 0x22), Adjacency(1, 20, False, 0x31, 0x32)
    with bare_switch(folder, router) as switch:
        layout, bundle = switch.layout, PortBundle((2, 3), (2, 3) * 8)
        switch.hold("ports", layout.port_entries([bundle], AgentPath(AGENT, ()), own.bindings))
        switch.install(WIRING, (router.pipeline, own))
        to_rewriter = switch.through(1, OUT, 10)
        assert to_rewriter.port == LINK
        offloaded = layout.route_offload_entries(offload, own, table)
        switch.install(WIRING, (router.pipeline, own), more=offloaded)

        def hold_groups(*groups):
            each = (layout.next_hop_entries(table, n, own) for n, own in enumerate(groups, 1))
            switch.hold("next_hops", {key: does for own in each for key, does in own.items()})

        assert switch.through(1, OUT, 10) == to_rewriter
        hold_groups([up2], [], [up1, up2] * 8)
        switch.edit(table, {"198.51.0.0/16": 1})
        port, vlans, frame = switch.through(1, OUT, 10)
        assert (port, vlans, frame[:12]) == (1, (20,), (0x32).to_bytes(6) + (0x31).to_bytes(6))
        assert parse(frame) == parse(OUT)._replace(ttl=63) and checksums_hold(frame)
        for odd in udp(A, f"{X}:53", ttl=1), udp(A, f"{X}:53", fragment=MF):
            assert switch.through(1, odd, 10).port == LINK
        switch.edit(table, {"198.51.100.0/24": TO_REWRITER})
        assert switch.through(1, OUT, 10) == to_rewriter
        switch.edit(table, {X: 2})
        assert switch.drops(1, OUT, 10)

        switch.edit(table, {X: 3})
        for make in udp, tcp:
            before = switch.spread(1, flows(make), 10)
            assert {seen[:2] for seen in before} == {(2, ()), (3, ()), (1, (20,))}
        written = switch.tables.written
        hold_groups([up2], [], [up1] * 16)
        assert switch.tables.written == written + 1 and switch.reads_back()
        after = switch.spread(1, flows(tcp), 10)
        assert {seen.port for seen in after} == {2, 3}
        assert all(old == new for old, new in zip(before, after, strict=True) if old.port != 1)
        assert {seen.port for seen in switch.spread(2, flows(tcp))} <= {2, 3}
        wanted = {"198.51.0.0/16": 1, "198.51.100.0/24": TO_REWRITER, X: 3}
        held = switch.run(switch.driver.prefixes.read("routes"))
        assert held == {table: {parse_prefix(text): value for text, value in wanted.items()}}
        hold_groups()
        assert switch.through(1, OUT, 10) == to_rewriter and switch.reads_back()
        check_twin(switch)


def check_twin(switch):
    ends, macs = ("192.0.2.1:49152", "192.0.2.2"), MACS[6:] + MACS[:6]
    bgp = tcp(ends[0], f"{ends[1]}:179", macs=macs)
    bfd = udp(ends[0], f"{ends[1]}:3784", ttl=255, macs=macs)
    for frame in bgp, bfd:
        assert switch.through(3, frame) == (AGENT, (5,), frame)
    answer = tcp(f"{ends[1]}:179", ends[0])
    assert switch.through(AGENT, answer, 5) in [(2, (), answer), (3, (), answer)]
    flood, seen = arp(1, "192.0.2.1", ends[1]), Counter()
    for _ in range(40):
        for _ in range(25):
            switch.put(LINK, flood, tags.EXIT | 7)
        switch.put(2, bfd)
        while seen[bfd] <= seen["rounds"]:
            arrived = switch.take()
            assert arrived, "the flood has starved BFD"
            seen.update(each.frame for each in arrived)
        seen["rounds"] += 1
    assert seen[flood] >= 100
    switch.take(1000, 0.1)


@pytest.mark.parametrize("target", EVERY_TARGET)
@isolated
def test_bundles_and_ranges_of_vlans(folder, target):
    wire = compiled(folder, WIRE, target)
    with bare_switch(folder, wire) as switch:
        check_bundles(switch, wire.pipeline)
        check_stations(switch, wire.pipeline)


def check_bundles(switch, pipeline):
    """The outside is a bundle, and so is the link of the rewriter that owns the even shards."""
    layout, own = switch.layout, allocation(2, [(1,)], [(2, 3), 0, 0, True])
    wiring = Wiring((5, LINK), frozenset(), (5, LINK) * 32, ((5, 6),))

    def use(*buckets):
        bundles = PortBundle((2, 3), buckets), PortBundle((5, 6), (6,) * 16)
        entries = layout.port_entries(bundles, AgentPath(AGENT, (2, 3)), own.bindings)
        assert {layout.owner(key) for key in entries} == {"ports"}
        switch.hold("ports", entries)

    use(*(2, 3) * 8)
    switch.install(wiring, (pipeline, own))
    assert switch.through(2, BACK).port == switch.through(3, BACK).port == 1
    for make in udp, tcp:
        before = [seen.port for seen in switch.spread(1, flows(make))]
        assert min(before.count(2), before.count(3)) >= 16
        assert {seen.port for seen in switch.spread(6, flows(make), tags.EXIT | 3)} == {2, 3}
    assert [seen.port for seen in switch.spread(1, flows(tcp))] == before
    use(*(3,) * 16)
    assert {seen.port for seen in switch.spread(1, flows(tcp))} == {3}
    use()
    assert switch.drops(1, OUT) and switch.reads_back()

    lacp = bytes.fromhex("0180c2000002") + MACS[6:] + bytes.fromhex("8809 0101") + bytes(108)
    assert switch.through(3, lacp) == (AGENT, (LACP_VLANS + 1,), lacp)
    assert switch.through(AGENT, lacp, LACP_VLANS) == (2, (), lacp)

    handed_on = MACS + bytes.fromhex("8847 00001140") + OUT[14:]
    assert switch.through(LINK, handed_on, tags.SHARD)[:2] == (6, (tags.SHARD,))
    assert switch.through(6, handed_on, tags.SHARD | 1).port == LINK
    assert switch.drops(5, handed_on, tags.SHARD)
    short = [udp(f"100.64.0.{n}", f"10.0.0.{n}", payload=bytes([n] * 4)) for n in range(4)]
    cut_short = [frame[:23] + bytes([TCP]) + frame[24:] for frame in short]
    assert {seen.port for seen in switch.spread(1, cut_short)} - {LINK} == {6}
    beacon = MACS + bytes.fromhex("88b5") + bytes(46)
    assert [switch.through(port, beacon, tags.BEACON).port for port in (5, 6)] == [5, 6]
    assert layout.redirected(switch.tables.held, wiring).items() <= switch.tables.held.items()
    switch.install(wiring._replace(fenced=frozenset([5]), owners=(LINK,) * 64), (pipeline, own))
    assert switch.drops(6, BACK, tags.EXIT | 2) and switch.finished(LINK, 2, BACK).port == 1


def check_stations(switch, pipeline):
    """The inside takes VLANs 100 to 199, and the outside is another VLAN of the same port."""
    layout, own = switch.layout, allocation(8, [(4,), 100, 199], [(4,), 300])
    entries = layout.port_entries([], AgentPath(AGENT, ()), own.bindings)
    switch.hold("ports", entries)
    switch.install(WIRING, (pipeline, own))
    reply = MACS[6:] + MACS[:6] + BACK[12:]
    switch.put(4, OUT, 150)
    assert sorted(switch.take(2)) == [(4, (300,), OUT), (AGENT, (STATION_VLANS + 8, 150), OUT)]
    assert switch.drops(4, OUT, 99) and switch.drops(4, OUT, 200) and switch.drops(4, OUT)
    assert switch.through(4, reply, 300) == Seen(AGENT, (UNKNOWN_VLANS + 8,), reply)
    assert switch.through(AGENT, reply, STATION_VLANS + 8, 150) == (4, (150,), reply)

    station = layout.station_entries(own.bindings[0], int.from_bytes(MACS[6:]), 150)
    assert {layout.owner(key) for key in station} == {"ports"}
    switch.hold("ports", entries | station)
    for bank in 0, 1:
        switch.install(WIRING, (pipeline, own._replace(bank=bank, generation=bank)))
        assert switch.through(4, OUT, 150) == (4, (300,), OUT) and not switch.take(patience=0.05)
        assert (
            switch.through(4, reply, 300) == switch.finished(LINK, 8, reply) == (4, (150,), reply)
        )
    switch.put(4, OUT, 151)
    assert (AGENT, (STATION_VLANS + 8, 151), OUT) in switch.take(2)
    switch.edit(own.blocks_table, {A: 1})
    assert switch.drops(4, OUT, 150) and switch.drops(4, reply, 300) and switch.reads_back()

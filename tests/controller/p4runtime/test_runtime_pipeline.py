"""What only the P4 pipeline and its driver do with a rack's run-time tables."""

import random
import shutil
import time
from ipaddress import IPv4Address

import pytest
from finsy.proto import p4r

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import REMOVE, address_of, covering, parse_prefix, prefix_of
from chainfold.controller.p4runtime.driver import connect
from chainfold.controller.p4runtime.p4c import compile_p4
from chainfold.controller.switch.shadow import ShadowTables
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.p4.layout import P4Layout
from chainfold.synthesizer.backends.p4.p4info import Schema
from chainfold.synthesizer.backends.rack import Allocation, PortBinding, Wiring
from chainfold.synthesizer.backends.runtime import Adjacency, AgentPath, PortBundle, PrefixTable
from chainfold.synthesizer.model.runtime import FlowMatch
from chainfold.topologies.runtime.bmv2 import ADDRESS
from support.bare_switch import bare_switch, compiled
from support.isolating import isolated
from support.packets import ICMP, MACS, MF, SYN, TCP, UDP, icmp, ipv4, tcp, udp, with_vlan
from support.running import ROOT, SLOW

ROUTER = """
functions:
  border:
    router:
      live: {}
      interfaces:
        inside: {address: 100.64.0.1/10, mac: "02:00:00:00:aa:01"}
        up: {address: 192.0.2.2/30}
"""
LINK, AGENT = 7, 9
WIRING = Wiring((LINK,), frozenset(), (LINK,) * 64)
OWN = Allocation(0, 2, (PortBinding(0, (1,)), PortBinding(1, (2,))), 0, 0)
ROUTES = PrefixTable("routes", 0)
A, X = "100.64.0.9", "198.51.100.7"
P4SRC = ROOT / "p4src"


def numbered(make, targets, **more):
    return [make(f"{A}:{n + 1}", to, payload=n.to_bytes(4), **more) for n, to in enumerate(targets)]


def gateways(seen):
    """The last byte of each frame's gateway, or 0 if it goes to the rewriter."""
    return [0 if each.port == LINK else each.frame[5] for each in seen]


def group(layout, number, macs):
    return layout.next_hop_entries(ROUTES, number, [Adjacency(2, 0, False, 1, m) for m in macs])


@pytest.mark.p4
@isolated
def test_the_pipeline_follows_its_run_time_tables(folder):
    router = compiled(folder, ROUTER, "p4")
    with bare_switch(folder, router) as switch:
        [offload] = router.pipeline.route_offloads
        more = switch.layout.route_offload_entries(offload, OWN, ROUTES)
        switch.install(WIRING, (router.pipeline, OWN), more=more)
        check_longest_prefix(switch)
        check_flows_keep_their_buckets(switch)
        check_damage_is_found(switch)
        check_flowspec(switch)
        check_links(switch)


def check_longest_prefix(switch):
    chance, groups = random.Random(1), {}
    for number in range(1, 9):
        groups |= group(switch.layout, number, [number])
    switch.hold("next_hops", groups)
    addresses = [0xC6120000 | chance.getrandbits(17) for _ in range(3000)]
    routes = {prefix_of(a, chance.randint(22, 32)): chance.randint(1, 8) for a in addresses}
    edits = {prefix: chance.choice([REMOVE, 3]) for prefix in chance.sample(sorted(routes), 400)}
    for each in routes, edits:
        switch.settled(switch.tables.prefixes.write(ROUTES, each))
    routes = {prefix: value for prefix, value in (routes | edits).items() if value}
    assert switch.run(switch.driver.prefixes.read("routes")) == {ROUTES: routes}
    asked = [*map(address_of, edits), *addresses[:200]]
    frames = numbered(udp, [f"{IPv4Address(address)}:53" for address in asked])
    expected = [routes.get(next(covering(address, routes), None), 0) for address in asked]
    assert gateways(switch.spread(1, frames)) == expected

    # This table is too large to be counted, but it is seen to have been emptied.
    assert switch.run(switch.tables.prefixes.audit("routes"))
    schema = Schema(P4SRC / "v1model.p4info.txt")
    delete_all(switch, schema.table("live_routes"))
    assert not switch.run(switch.tables.prefixes.audit("routes"))
    assert not switch.run(switch.tables.prefixes.held(ROUTES))


def delete_all(switch, table):
    wanted = p4r.Entity(table_entry={"table_id": table.preamble.id})
    found = switch.run(switch.driver.entities(wanted))
    updates = [p4r.Update(type=p4r.Update.DELETE, entity=entity) for entity in found]
    assert not switch.run(switch.driver.send(updates))


def check_flows_keep_their_buckets(switch):
    """The switch makes a group afresh at each write, from the members that others have freed."""
    chance, layout, frames = random.Random(2), switch.layout, numbered(tcp, [f"{X}:80"] * 96)
    switch.edit(ROUTES, {"0.0.0.0/0": 1})
    switch.hold("next_hops", group(layout, 1, range(1, 17)))
    buckets = gateways(switch.spread(1, frames))
    assert len(set(buckets)) == 16
    for _ in range(5):
        macs = [chance.randint(1, 200) for _ in range(16)]
        others = group(layout, chance.randint(2, 4), range(1, chance.choice([2, 17])))
        switch.hold("next_hops", others | group(layout, 1, macs))
        assert gateways(switch.spread(1, frames)) == [macs[bucket - 1] for bucket in buckets]
    assert switch.reads_back()


def check_damage_is_found(switch):
    prefixes, table = switch.tables.prefixes, OWN.blocks_table
    switch.edit(table, {X: 1})
    assert switch.run(prefixes.audit("blocks")) and switch.drops(1, udp(A, X))
    delete_all(switch, Schema(P4SRC / "v1model.p4info.txt").table("destination_blocks"))
    assert not switch.drops(1, udp(A, X))
    assert not switch.run(prefixes.audit("blocks"))
    switch.edit(table, {X: 1})
    assert switch.drops(1, udp(A, X)) and switch.drops(1, udp(X, A))
    asked = [parse_prefix(X), parse_prefix(A)]
    assert list(switch.run(switch.driver.prefixes.packets(table, asked)).values()) == [2, 0]
    assert switch.drops(LINK, udp(A, X), tags.EXIT | 1)
    switch.edit(table, {X: REMOVE})


def check_flowspec(switch):
    """A frame that passes comes after one that is dropped, whose fields BMv2 still holds."""
    whole, first, later = (udp(f"{A}:7", f"{X}:7", fragment=bits) for bits in (0, MF, 100))
    unreachable, ping = ipv4(ICMP, f"{A}:{3 << 8 | 4}", X), icmp(A, X)
    syn = tcp(A, X, flags=SYN)
    cases = [
        (FlowMatch(length=(100, 200)), udp(A, X, payload=bytes(72)), udp(A, X, payload=bytes(71))),
        (FlowMatch(protocol=ICMP, icmp_type=3), unreachable, ping),
        (FlowMatch(protocol=ICMP, icmp_code=4), unreachable, ping),
        (FlowMatch(protocol=UDP, destination_ports=(0, 65535)), first, later),
        (FlowMatch(protocol=TCP, tcp_flags=(SYN, SYN)), syn, tcp(A, X, flags=SYN, fragment=100)),
        (FlowMatch(fragment="whole"), whole, first),
        (FlowMatch(fragment="first"), first, later),
    ]
    for match, dropped, passed in cases:
        switch.hold("flowspec", switch.layout.flowspec_entries(OWN, match))
        for frame in dropped, passed:
            switch.put(LINK, frame, tags.EXIT | 1)
        assert [seen.frame for seen in switch.take()] == [passed], match
        assert switch.reads_back()
    switch.hold("flowspec", {})


def check_links(switch):
    twin = PortBinding(2, (AGENT,), 5, metered=True)
    own = OWN._replace(size=4, bindings=(PortBinding(0, (1,), 10), OWN.bindings[1], twin))
    bundle, agent = PortBundle((2, 3), (2, 3) * 8), AgentPath(AGENT, (1,))
    switch.hold("ports", switch.layout.port_entries([bundle], agent, own.bindings))
    returns = switch.layout.returns(WIRING, own.bindings)
    switch.run(
        switch.tables.write(
            {key: does for key, does in returns.items() if does and key not in switch.tables.held}
        )
    )
    assert switch.reads_back()

    def members(frames):
        return {seen.port for seen in switch.spread(LINK, frames, tags.EXIT | 1)}

    # Neither a ping's checksum nor a first fragment's ports may part the packets of one flow.
    assert len(members([icmp(A, X, payload=n.to_bytes(4)) for n in range(32)])) == 1
    assert len(members(numbered(udp, [X] * 32, fragment=MF))) == 1
    assert members(
        [n.to_bytes(6) + MACS[6:] + b"\x88\xb5" + n.to_bytes(50) for n in range(32)]
    ) == {2, 3}

    # A subscriber's tagged LACP is not the port's own, and the port's own is metered.
    lacp = bytes.fromhex("0180c2000002") + MACS[6:] + bytes.fromhex("8809 0101") + bytes(108)
    switch.put(1, with_vlan(lacp, 10))
    assert AGENT not in {seen.port for seen in switch.take(patience=0.1)}
    start, arrived = time.monotonic(), 0
    for _ in range(10):
        for _ in range(30):
            switch.put(1, lacp)
        arrived += len(switch.take(30, patience=0.02))
    arrived += len(switch.take(300, patience=0.1))
    assert 20 <= arrived <= 21 + 50 * (time.monotonic() - start)


def test_flowspec_names_the_flags_that_the_switch_cannot_see():
    with pytest.raises(ChainfoldError, match="reserved bits"):
        P4Layout().flowspec_entries(OWN, FlowMatch(protocol=TCP, tcp_flags=(0x100, 0x100)))


@SLOW
@pytest.mark.p4
@isolated
def test_run_time_tables_are_kept_while_the_switch_runs_another_program(folder):
    """The rack's new program has another table for sets of sources, and little room for blocks."""
    router = compiled(folder, ROUTER, "p4")
    source = shutil.copytree(P4SRC, folder / "p4src")
    sizes, sets = source / "shared/sizes.p4", source / "shared/sets.p4"
    sizes.write_text(sizes.read_text().replace("BLOCKS_SIZE = 131072", "BLOCKS_SIZE = 2"))
    sets.write_text(sets.read_text().replace("source_sets", "renamed"))
    blocks, sources = OWN.blocks_table, OWN.set_tables[0]
    edits = {parse_prefix(f"10.0.0.{n}"): 1 for n in range(3)}
    own = OWN._replace(bindings=(PortBinding(0, (1,), 100, 199), OWN.bindings[1]))
    ports = P4Layout().port_entries([PortBundle((2, 3), (3,))], AgentPath(AGENT, ()), own.bindings)

    async def take_over():
        async with connect(ADDRESS, None, 1, 2, compile_p4(source / "v1model.p4", source)) as new:
            tables = ShadowTables(new, None)
            await tables.read()
            assert new.needs_pipeline and tables.held == ports
            assert await new.prefixes.read("blocks") == {blocks: {parse_prefix(X): 1}}
            assert await new.prefixes.read("source_sets") == {}
            with pytest.raises(ChainfoldError, match="rebuild --disruptive"):
                await new.prefixes.write(sources, edits, ())
            await new.prefixes.write(blocks, edits, ())
            await new.push_pipeline()
            await tables.read()
            assert not tables.held and await new.prefixes.room("blocks") == 2
            with pytest.raises(ChainfoldError, match="source_blocks"):
                await new.prefixes.write(blocks, edits, ())
            await tables.hold("ports", ports)
            await tables.write(new.layout.ingress_entries(own))

    with bare_switch(folder, router) as switch:
        switch.edit(blocks, {X: 1})
        switch.hold("ports", ports)
        switch.run(take_over())
        switch.put(1, udp(A, X), 150)
        assert [seen.port for seen in switch.take(2, patience=0.5)] == [AGENT]

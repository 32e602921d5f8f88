"""Run-time entries on Open vSwitch: what someone else does to them, failing links, and tight switches."""

import time

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import parse_prefix, prefix_of
from chainfold.controller.switch.driver import DAMAGED
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.openflow.banks import OneChainLayout
from chainfold.synthesizer.backends.openflow.errands import mark_in, metadata_of
from chainfold.synthesizer.backends.openflow.flows import FlowInstructions
from chainfold.synthesizer.backends.openflow.layout import OpenFlowLayout
from chainfold.synthesizer.backends.runtime import Adjacency, AgentPath, PortBundle, PrefixTable
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.runtime import FlowMatch
from chainfold.synthesizer.report import report
from chainfold.synthesizer.verify import proof
from chainfold.topologies.runtime import processes
from support.bare_switch import (
    AGENT,
    FIREWALL,
    LINK,
    OUT,
    ROUTER,
    WIRE,
    WIRING,
    X,
    allocation,
    bare_switch,
    compiled,
    flows,
)
from support.isolating import isolated
from support.packets import UDP, arp, udp
from support.running import SLOW


def ofctl(command, *words):
    return processes.run("ovs-ofctl", "-O", "OpenFlow13", command, "s1", *words)


@isolated
def test_an_audit_finds_what_others_did_among_the_prefixes(folder):
    wire, own = compiled(folder, WIRE, "ovs"), allocation(0, [(1,)], [(2,)])
    blocks = {prefix_of(0x0A000000 + 256 * n, 24 + n % 9): 1 for n in range(600)}
    with bare_switch(folder, wire) as switch:
        switch.install(WIRING, (wire.pipeline, own))
        switch.run(switch.tables.prefixes.write(own.blocks_table, blocks))
        ordinary = dict(switch.tables.held)
        switch.connect()
        assert switch.tables.held == ordinary
        assert switch.run(switch.tables.prefixes.held(own.blocks_table)) == blocks

        for table, cookie in (1, 0), (1, 7), (1, 2**64 - 1), (77, 7):
            ofctl("add-flow", f"table={table},cookie={cookie},priority={50 + cookie % 9},actions=2")
        ofctl("add-group", "group_id=5,type=all,bucket=output:2")
        switch.run(switch.tables.read())
        assert len(switch.tables.held.keys() - ordinary.keys()) == 5
        switch.install(WIRING, (wire.pipeline, own))
        switch.hold("ports", {})
        assert switch.tables.held == ordinary and switch.reads_back()
        assert switch.run(switch.tables.prefixes.audit("blocks"))

        ofctl("del-flows", "table=1,ip,nw_src=10.0.0.0/24")
        ofctl("mod-flows", "table=1,ip,nw_dst=10.0.1.0/25,actions=2")
        assert not switch.run(switch.tables.prefixes.audit("blocks"))
        held = switch.run(switch.tables.prefixes.held(own.blocks_table))
        damaged = {prefix for prefix, value in held.items() if value == DAMAGED}
        assert damaged == {parse_prefix("10.0.0.0/24"), parse_prefix("10.0.1.0/25")}
        switch.settled(switch.tables.prefixes.write(own.blocks_table, blocks))
        assert switch.drops(1, udp("10.0.0.1", X)) and switch.drops(1, udp(X, "10.0.1.1"))
        assert switch.run(switch.tables.prefixes.audit("blocks")) and switch.reads_back()


@isolated
def test_dead_links_are_avoided_and_a_twin_is_metered(folder):
    """The switch has few tables, so the routes lie right after the chain."""
    router = compiled(folder, ROUTER, "ovs", max_tables=28)
    twin = (AGENT,), 5, 0, False, True
    own = allocation(0, [(1,)], [(2, 3), 0, 0, True], [(4,)], twin, bank=1)
    table, [offload] = PrefixTable("routes", 0), router.pipeline.route_offloads
    hops = Adjacency(2, 0, True, 1, 2), Adjacency(4, 0, False, 3, 4)
    with bare_switch(folder, router) as switch:
        layout, bundle = switch.layout, PortBundle((2, 3), (2, 3) * 8)
        switch.hold("ports", layout.port_entries([bundle], AgentPath(AGENT, ()), own.bindings))
        offloaded = layout.route_offload_entries(offload, own, table)
        switch.install(WIRING, (router.pipeline, own), more=offloaded)
        switch.hold("next_hops", layout.next_hop_entries(table, 1, hops * 8))
        switch.edit(table, {"0.0.0.0/0": 1})
        before = [seen.port for seen in switch.spread(1, flows(udp))]
        assert set(before) == {2, 3, 4}
        for cut, left in (2, {3, 4}), (3, {4}):
            processes.run("ip", "link", "set", f"wire{cut}", "down")
            while not switch.run(switch.driver.ports(())).down >= {cut}:
                time.sleep(0.01)
            processes.run("ovs-appctl", "revalidator/wait")
            after = [seen.port for seen in switch.spread(1, flows(udp))]
            assert set(after) == left
            assert all(old == new for old, new in zip(before, after, strict=True) if old in left)

        started, passed = time.monotonic(), 0
        for _ in range(60):
            for _ in range(50):
                switch.put(LINK, arp(1, "192.0.2.1", "192.0.2.2"), tags.EXIT | 3)
            passed += len(switch.take(0))
        passed += len(switch.take(3000, 0.1))
        assert 100 <= passed <= 200 + 1000 * (time.monotonic() - started)

        held = dict(switch.tables.held)
        switch.hold("ports", {})
        assert switch.tables.held == held and switch.reads_back()  # All of it is still in use.


@SLOW
@isolated
def test_a_bridge_that_speaks_only_openflow_13_has_groups_too(folder):
    wire, own = compiled(folder, WIRE, "ovs"), allocation(0, [(1,)], [(2, 3), 0, 0, True])
    with bare_switch(folder, wire) as switch:
        processes.run("ovs-vsctl", "set", "bridge", "s1", "protocols=OpenFlow13")
        switch.connect()
        for port in 2, 3:
            bundle = PortBundle((2, 3), (port,) * 16)
            switch.hold("ports", switch.layout.port_entries([bundle], None, own.bindings))
            switch.install(WIRING, (wire.pipeline, own))
            assert switch.through(1, OUT).port == port and switch.reads_back()


@SLOW
@isolated
def test_ports_that_led_straight_to_their_bank_are_led_past_the_blocks_with_no_gap(folder):
    """Earlier releases wrote such entries. The others are added one by one, in a repair's order."""
    wire, own = compiled(folder, WIRE, "ovs"), allocation(4, [(1,)], [(2,)], bank=1)
    with bare_switch(folder, wire) as switch:
        whole = {key: does for key, does, _ in switch.layout.whole(wire.pipeline, own, WIRING)}
        added = {
            key: does
            for key, does in whole.items()
            if mark_in(*metadata_of(key)) or (does.metadata and mark_in(*does.metadata))
        }
        earlier = {key: does for key, does in whole.items() if key not in added}
        for key, binding in zip(switch.layout.ingress_entries(own), own.bindings, strict=True):
            earlier[key] = FlowInstructions(metadata=(binding.slot << 13, 0xFE000), goto=128)
        switch.run(switch.tables.switch_over(earlier))
        for key, does in added.items():
            switch.settled(switch.tables.write({key: does}))
            assert switch.through(1, OUT).port == switch.finished(LINK, 5, OUT).port == 2
        assert switch.tables.held == whole


def test_a_switch_with_few_tables_leaves_sets_and_routes_to_the_rewriters(tmp_path):
    for text in FIREWALL, ROUTER:
        roomy, tight = (compiled(tmp_path, text, "ovs", max_tables=n).pipeline for n in (254, 16))
        assert any(roomy.sets) and not any(tight.sets)
    assert roomy.route_offloads and not tight.route_offloads
    own = allocation(0, [(1,), 100, 199], [(2,)])
    pipeline = compiled(tmp_path, WIRE, "ovs", max_tables=14).pipeline
    with pytest.raises(ChainfoldError, match="a range of VLANs needs one more"):
        OpenFlowLayout(pipeline.bank_size, True).rules(pipeline, own)


@pytest.mark.parametrize(
    ("extended", "match", "said"),
    [
        (True, FlowMatch(length=(0, 100)), "a packet's length"),
        (True, FlowMatch(protocol=132, source_ports=(1, 1)), "protocol 132"),
        (False, FlowMatch(protocol=6, tcp_flags=(2, 2)), "TCP flags"),
        (False, FlowMatch(fragment="first"), "fragments"),
        (False, FlowMatch(protocol=UDP, source_ports=(0, 9)), "of 0 apart from fragments"),
        (False, FlowMatch(protocol=UDP, source_ports=(1, 9999)), "more than 256 ports"),
    ],
)
def test_flowspec_that_the_switch_cannot_see_is_refused(extended, match, said):
    with pytest.raises(ChainfoldError, match=said):
        OpenFlowLayout(10, extended).flowspec_entries(allocation(0, [(1,)]), match)


def test_behind_onos_all_but_blocks_is_refused():
    layout, own = OneChainLayout(10), allocation(0, [(1, 2), 0, 0, True])
    with pytest.raises(ChainfoldError, match="cannot have FlowSpec"):
        layout.flowspec_entries(own, FlowMatch())
    with pytest.raises(ChainfoldError, match="cannot have VLANs, twins or bundles"):
        layout.ingress_entries(own)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("", ""),
        ("table=2,priority=0,actions=goto_table:3", "table=2,priority=0,actions=goto_table:4"),
        ("/0xffff000000,", "/0xfffff000000,"),
    ],
)
def test_the_proof_needs_the_set_tables_and_their_bits(tmp_path, right, wrong):
    (path := tmp_path / "chain.yaml").write_text(FIREWALL)
    chain = read_chain(path)
    files = report.artefacts(compile_chain(chain, Options("ovs")))
    assert right.encode() in files["flows.txt"]
    files["flows.txt"] = files["flows.txt"].replace(right.encode(), wrong.encode())
    assert bool(proof.verify(chain, files).findings) == (right != wrong)

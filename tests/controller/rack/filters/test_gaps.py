"""Moments at which a chain could run without its blocks or its sets."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from chainfold.controller.rack import reconciler
from chainfold.controller.rewriter import cluster
from chainfold.synthesizer.backends.openflow.layout import OpenFlowLayout
from chainfold.synthesizer.backends.rack import Allocation, PortBinding, Wiring
from chainfold.topologies.runtime import processes
from support.asking import command
from support.isolating import isolated
from support.packets import parse, udp
from support.running import SLOW
from support.tenancy import chain_file, raw_rack

BAD, BLOCKED, FREE = "198.51.100.1", "198.51.100.2", "198.51.100.3"
CHAIN = """
sets: {bad: {}}
functions:
  fw: {firewall: {outbound: {rules: ["deny ip any set bad", "permit ip any any"]}}}
"""
LISTED = """
sets: {good: {members: [%s]}}
functions:
  fw: {firewall: {outbound: {rules: ["permit ip set good any", "deny ip any any"]}}}
  nat: {napt: {address: 203.0.113.1}}
"""


def test_an_old_version_keeps_the_entries_that_lead_its_replies_to_its_blocks():
    layout = OpenFlowLayout(10, True)
    bindings = PortBinding(4, (1,), base=4), PortBinding(5, (2,), vlan=0x404, base=4)
    ingress = layout.ingress_entries(Allocation(4, 2, bindings, 0, 0))
    wiring = Wiring((7,), frozenset(), (7,))
    exits = dict(layout.returns(wiring, bindings).items() - layout.returns(wiring, ()).items())
    assert any(key.table == layout.entry_table for key in exits)
    assert {k for k, does in (ingress | exits).items() if layout.lets_in(k, does)} == ingress.keys()


def test_a_rewriter_that_connects_after_the_tables_were_given_out_gets_no_program_yet(monkeypatch):
    early, late = (SimpleNamespace(link=link, refusals={}) for link in (object(), None))
    loaded = []

    async def equip(tenants):
        late.link = object()

    async def load(servers, programs, has_nat):
        loaded.extend(servers)

    monkeypatch.setattr(cluster, "load", load)
    rack = SimpleNamespace(
        live=[],
        staged=None,
        servers={"early": early, "late": late},
        links={"early": early.link},
        runtime=[SimpleNamespace(equip=equip)],
    )
    asyncio.run(reconciler.load_rewriters(rack))
    assert loaded == [early]


@SLOW
@isolated
def test_an_emptied_switch_gets_its_sets_and_blocks_back_before_it_forwards(folder):
    (chain := folder / "chain.yaml").write_text(CHAIN)
    with raw_rack(folder, rewriters=1) as (rack, wires):
        rack.apply(chain)
        assert command("set", "bad", "add", BAD).status == command("block", BLOCKED).status == 0
        frames = [udp("10.0.0.1:1", f"{to}:53", payload=to.encode()) for to in (BAD, BLOCKED, FREE)]
        passed = set()

        def forwards(_):
            for frame in frames:
                wires.put("inside", frame)
            taken = {parse(frame).payload.decode() for *_, frame in wires.take(3, 0.1)}
            passed.update(taken)
            return FREE in taken

        for _ in range(3):  # The audits take turns at being first.
            processes.run("ovs-ofctl", "-O", "OpenFlow13", "del-flows", "s1")
            processes.run("ovs-appctl", "revalidator/purge")
            rack.until(forwards)
            rack.settle()
        assert passed == {FREE}


@SLOW
@isolated
def test_a_dry_run_counts_the_flows_that_end_by_the_new_members_and_changes_nothing(folder):
    frames = [udp(f"10.0.0.{n}:4000", f"{FREE}:53") for n in (1, 2, 3)]
    (chain := folder / "chain.yaml").write_text(LISTED % "10.0.0.0/24")
    with raw_rack(folder, rewriters=1) as (rack, wires):
        rack.apply(chain)
        assert all(wires.through("inside", frame) for frame in frames)
        chain.write_text(LISTED % "10.0.0.1, 10.0.0.2")
        counts = command("apply", chain, "--dry-run", "--json").json["mappings"]
        assert (counts["live"], counts["ended"]) == (3, 1)
        assert all(wires.through("inside", frame) for frame in frames)
        assert command("apply", chain, "--json").json["mappings"] == counts
        assert [wires.drops("inside", frame) for frame in frames] == [False, False, True]


@SLOW
@isolated
def test_a_change_cannot_have_the_entries_that_blocks_have_taken(folder):
    def limit(rack):
        rack.file["switch"]["entries"] = 2000

    with raw_rack(folder, rewriters=1, prepare=limit) as (rack, _):
        rack.apply(chain_file(folder, "first"))
        change = "apply", chain_file(folder, "second", [7]), "--dry-run"
        assert command(*change).status == 0
        free = rack.client.ask("GET", "capacity")["free"]["entries"]
        assert command("block", *(f"10.0.{n >> 8}.{n & 255}" for n in range(free // 2))).status == 0
        assert "the switch has room" in command(*change).err


@SLOW
@isolated
def test_a_fenced_rewriter_that_is_frozen_holds_up_no_edit_of_a_set(folder):
    (chain := folder / "chain.yaml").write_text(LISTED % "10.0.0.1")
    with raw_rack(folder) as (rack, _):
        rack.apply(chain)
        processes.run("ip", "link", "set", "r1-eth0", "down")
        rack.until(lambda found: found["counts"]["failovers"])
        rack.until(lambda found: found["rewriters"][0]["room"])  # It answers again.
        os.kill(pid := rack.daemons["r1"].pid, signal.SIGSTOP)
        with ThreadPoolExecutor() as pool:
            path, body = ("chains", "default", "sets", "good", "add"), {"prefixes": ["10.0.0.2"]}
            try:
                assert pool.submit(rack.client.ask, "POST", *path, body=body).result(30)["added"]
            finally:
                os.kill(pid, signal.SIGCONT)
        processes.run("ip", "link", "set", "r1-eth0", "up")
        rack.until(lambda found: all(each["shards"] for each in found["rewriters"]))

"""The back ends' symbolic entries, and the link step that binds them to a rack."""

import json
import zlib
from dataclasses import replace

import pytest

from chainfold.controller.build.build import decoded
from chainfold.controller.build.packing import pack
from chainfold.synthesizer.backends.openflow.flows import flow_text
from chainfold.synthesizer.backends.rack import Allocation, PortBinding, Wiring
from chainfold.synthesizer.backends.targets import SWITCH_TARGETS, layout_for
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.bundle import Bundle
from chainfold.synthesizer.frontends.load import read_chain

NAT = """
    FromDevice(in) -> MarkIPHeader(14) -> IPFilter(0 dst port 53, 1 udp)
        => nat :: IPRewriter(pattern 203.0.113.1 1024-65535 - - 0 0), out :: ToDevice(out);
    nat -> out;
"""
# Slots 4 and 5, in bank 1. The way out is VLAN 7 of port 31. Shard 1 has no owner.
ALLOCATION = Allocation(4, 2, (PortBinding(4, (30,)), PortBinding(5, (31,), 7)), 1, 1)
WIRING = Wiring((40, 41), frozenset(), (40, None, *[41] * 62))


@pytest.fixture
def chain(click):
    return read_chain(click(NAT))


def test_linking_binds_ports_slots_banks_and_shards(chain):
    pipeline = compile_chain(chain, Options("ovs", rewriters=0)).pipeline
    linked = layout_for("ovs", pipeline.bank_size).whole(pipeline, ALLOCATION, WIRING)
    text = "\n".join(map(flow_text, linked))
    assert "in_port=30,actions=write_metadata:0x10104408000/0x1ffffffffffff,goto_table:1" in text
    assert "table=2,priority=32768,metadata=0x100408000/0x100ffdfff,actions=goto_table:128" in text
    assert "actions=push_vlan:0x8100,set_field:0x1007->vlan_vid,output:31" in text
    assert "set_field:0x1100->vlan_vid,output:40)" in text
    assert "set_field:0x1102->vlan_vid,output:41)" in text
    assert "set_field:0x1101->vlan_vid" not in text
    assert all(key.table in (0, 1, 2) or key.table >= 128 for key, _, _ in linked)


@pytest.mark.parametrize("target", SWITCH_TARGETS)
def test_the_report_counts_the_linked_entries(chain, target):
    compiled = compile_chain(chain, Options(target, rewriters=3))
    keys = {entry.key for entry in compiled.entries}
    assert len(keys) == len(compiled.entries) == sum(table.entries for table in compiled.tables)


def test_a_pipeline_prints_and_checks_itself(chain):
    pipeline = compile_chain(chain, Options("ovs")).pipeline
    assert " udp_dst=53 -> write_metadata:" in str(pipeline)
    with pytest.raises(AssertionError, match="same key"):
        replace(pipeline, entries=(*pipeline.entries, pipeline.entries[0])).check()
    with pytest.raises(AssertionError, match="unlisted table"):
        replace(pipeline, tables=pipeline.tables[1:]).check()


@pytest.mark.parametrize(
    ("target", "last"),
    [
        ("ovs", [[7, 0, []], [[], True, [], None, None], None]),
        ("p4", [["fates", 1, [["class", "exact", 2, 0]]], ["tag_unsorted", [["vid", 2048]]], "x"]),
    ],
)
def test_a_stored_build_of_format_1_opens_with_typed_entries(chain, target, last):
    compiled = compile_chain(chain, Options(target, rewriters=0))
    build = pack("id", Bundle("a", (("a", NAT),)), chain, compiled)
    assert repr(vars(decoded(build.encoded()))) == repr(vars(build))
    stored = json.loads(zlib.decompress(build.encoded())) | {"rows": [last]}
    for added_later in "recipe", "needs", "heritage", "also_runs_on", "is_outline":
        del stored[added_later]
    [entry] = decoded(zlib.compress(json.dumps(stored).encode())).entries
    assert json.loads(json.dumps(entry)) == last
    assert type(entry.instructions) is type(build.entries[0].instructions)

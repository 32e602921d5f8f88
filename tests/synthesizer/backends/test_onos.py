"""Target onos: its tables, ONOS's own reading of them, and what that does on a real switch."""

import json
import random

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.backends.onos.dialect import OnosDialect
from chainfold.synthesizer.backends.onos.pipeline import MOST_IDS, VlanEmitter, place_in_bank
from chainfold.synthesizer.backends.onos.rules import DEVICE, batch_of, entry_of, rule_of
from chainfold.synthesizer.backends.openflow.flows import (
    IN_PORT,
    Action,
    FlowInstructions,
    Oxm,
    flow,
    flow_text,
)
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.ir.headersets import Headers
from chainfold.synthesizer.passes.prune.decisions import Decisions
from chainfold.synthesizer.report import report
from chainfold.synthesizer.verify.proof import verify
from chainfold.synthesizer.verify.readers.flows_file import read_flows
from chainfold.synthesizer.verify.readers.onos_file import read_rules
from support import onos
from support.answers import CHAINS, assert_fastclicks_answers, chain_of
from support.carrier import X, chain_text
from support.packets import MACS, arp, parse, reply_to, tcp, udp
from support.running import (
    SLOW,
    chainfold,
    compile_to,
    corpus,
    example,
    replay,
    replay_files,
    slow_but,
)

EDGE = example("carrier-edge")
FILTER = "FromDevice(in) -> MarkIPHeader(14) -> IPFilter({}) -> ToDevice(out)"
HIGH_PORTS = FILTER.format("allow src net 10.0.0.0/24 and tcp and dst port >= 32768")
IPV4, TCP, UDP = Oxm("eth_type", 0x800), Oxm("ip_proto", 6), Oxm("ip_proto", 17)
MATCHES = [
    (Oxm("in_port", 70000), Oxm("vlan_vid", 0), Oxm("eth_type", 0x86DD)),
    (Oxm("vlan_vid", 0x1000, 0x1000), Oxm("eth_src", 0xFEDCBA987654), Oxm("eth_dst", 7)),
    (Oxm("vlan_vid", 0x1FFE), Oxm("eth_src", 2, 0xF0000000000F), Oxm("eth_dst", 1 << 40, 1 << 40)),
    (IPV4, Oxm("ipv4_src", 0xC0000201), Oxm("ipv4_dst", 0x80000000, 0x80000000)),
    (IPV4, Oxm("ip_dscp", 63), Oxm("ip_ecn", 3), Oxm("ip_proto", 255)),
    (IPV4, Oxm("ip_proto", 1), Oxm("icmpv4_type", 255), Oxm("icmpv4_code", 254)),
    (IPV4, TCP, Oxm("tcp_src", 65535), Oxm("tcp_dst", 0x8001, 0xF00F)),
    (IPV4, TCP, Oxm("tcp_src", 0, 63), Oxm("tcp_dst", 0)),
    (IPV4, UDP, Oxm("udp_src", 65535), Oxm("udp_dst", 0x8001, 0xF00F)),
    (IPV4, UDP, Oxm("udp_src", 0, 63), Oxm("udp_dst", 0)),
]
ACTIONS = (
    Action("pop_vlan"),
    Action("dec_ttl"),
    Action("set_field", 0xFEDCBA987654, "eth_src"),
    Action("set_field", 1, "eth_dst"),
    Action("push_mpls", 0x8847),
    Action("set_field", 0xFFFFF, "mpls_label"),
    Action("push_vlan", 0x8100),
    Action("set_field", 0x1FFE, "vlan_vid"),
    Action("output", IN_PORT),
    Action("output", 70000),
)
EVERY_FORM = [
    *(flow(3, 65535, match) for match in MATCHES),
    flow(0, 0, (), FlowInstructions(goto=253)),
    flow(1, 1, (), FlowInstructions(clear=True)),
    flow(1, 2, (IPV4,), FlowInstructions(ACTIONS)),
    flow(1, 3, (IPV4,), FlowInstructions(ACTIONS[:1], True, ACTIONS[6:], goto=2)),
]


def meanings(entries):
    return [(e.table, e.priority, sorted(e.keys), e.action) for e in entries]


def proved(path, **options):
    chain = read_chain(path)
    compiled = compile_chain(chain, Options("onos", **options))
    assert [*map(str, verify(chain, report.artefacts(compiled)).findings)] == []
    return compiled


def entries(compiled, kind):
    return [table.entries for table in compiled.tables if table.kind == kind]


def installed(tmp_path, chain, *more):
    """The compile as ONOS would install it, proved in both forms."""
    compile_to(tmp_path / "out", chain, "onos", *more)
    folder = onos.as_installed(tmp_path / "out")
    for files in tmp_path / "out", folder:
        assert chainfold("verify", chain, "--compiled", files).stdout.startswith("proved: ")
    return folder


@pytest.mark.slow
def test_the_batch_holds_what_the_report_counts_and_replaces_other_entries(tmp_path):
    compile_to(tmp_path, EDGE, "ovs")
    found = compile_to(tmp_path, EDGE, "onos")
    batch = json.loads((tmp_path / "flows.json").read_text())
    assert (batch["format"], {rule["deviceId"] for rule in batch["flows"]}) == (1, {DEVICE})
    assert len(batch["flows"]) == sum(table["entries"] for table in found["tables"])
    assert "malformed-frames" in [deviation["name"] for deviation in found["deviations"]]
    assert not (tmp_path / "flows.txt").exists()


def test_exact_leaves_no_deviation():
    assert proved(example("isp-edge"), exact=True, rewriters=3).deviations == ()


def test_onos_gives_back_every_form_and_every_entry_of_a_chain(tmp_path):
    compiled = compile_chain(read_chain(EDGE), Options("onos", rewriters=2))
    flows = [*EVERY_FORM, *compiled.entries]
    batch, sent, echo = (tmp_path / name for name in ("flows.json", "flows.txt", "echo.json"))
    batch.write_bytes(batch_of(flows))
    onos.decode(batch, sent, echo)
    echoed = json.loads(echo.read_text())["flows"]
    assert [entry_of(rule)[:2] for rule in echoed] == [entry[:2] for entry in flows]
    expected = meanings(read_flows("\n".join(map(flow_text, flows)), "ours")[0])
    for read, file in (read_flows, sent), (read_rules, batch), (read_rules, echo):
        found, faults = read(file.read_text(), file.name)
        assert (meanings(found), faults) == (expected, [])


@pytest.mark.parametrize(
    "entry",
    [
        flow(0, 1, (), FlowInstructions(metadata=(1, 1))),
        flow(0, 1, (Oxm("metadata", 1, 1),)),
        flow(0, 1, (IPV4, Oxm("nw_ttl", 1))),
        flow(0, 1, (IPV4, Oxm("ipv4_src", 1, 63))),
        flow(0, 1, (Oxm("vlan_vid", 0x1100, 0x1F00),)),
        flow(0, 1, (IPV4, TCP, Oxm("tcp_dst", 1), Oxm("tcp_dst", 0, 2))),
        flow(0, 1, (IPV4, Oxm("ip_proto", 256))),
        flow(0, 1, (), FlowInstructions((Action("push_mpls", 0x8848),))),
        flow(0, 65536),
    ],
    ids=flow_text,
)
def test_an_entry_that_onos_would_change_is_refused(entry):
    with pytest.raises(ChainfoldError, match="ONOS cannot be told"):
        rule_of(entry, DEVICE)


@pytest.mark.parametrize(
    "change",
    [
        {"isPermanent": False},
        {"tableId": "acl"},
        {"selector": None},
        {"selector": {"criteria": [{"type": "METADATA", "metadata": 1}]}},
        {"selector": {"criteria": [{"type": "IN_PORT", "port": 1, "mask": 1}]}},
        {"selector": {"criteria": [{"type": "TCP_DST_MASKED", "tcpPort": 1}]}},
        {"selector": {"criteria": [{"type": "IN_PORT", "port": n} for n in (1, 2)]}},
        {"treatment": {"instructions": [{"type": "OUTPUT", "port": "CONTROLLER"}]}},
        {"treatment": {"instructions": [{"type": "GROUP", "groupId": 1}]}},
        {"treatment": {"instructions": [{"type": "NOACTION"}, {"type": "OUTPUT", "port": "1"}]}},
    ],
    ids=str,
)
def test_a_foreign_rule_is_no_flow(change):
    rule = rule_of(flow(0, 1), DEVICE)
    assert (entry_of(rule), entry_of(rule | change)) == (flow(0, 1), None)


MASK, SOURCE = '"tcpMask":32768}', '{"type":"IPV4_SRC","ip":"10.0.0.0/24"}'
WIDENINGS = {
    "ONOS ignores the key 'tcpMask'": ("TCP_DST_MASKED", "TCP_DST"),
    "ONOS ignores the key 'mask'": (MASK, MASK + ',{"type":"METADATA","metadata":0,"mask":1}'),
    "ONOS reads the tcpMask '0x8000' as 0": (MASK, '"tcpMask":"0x8000"}'),
    "ONOS keeps only the last IPV4_SRC": (SOURCE, f"{SOURCE},{SOURCE.replace('/24', '/8')}"),
    "ONOS keeps only one of the two matches on tcp_dst": (MASK, MASK + ',{"type":"TCP_DST","tcpPort":9}'),
    "ONOS leaves INNER_VLAN_VID out": (MASK, MASK + ',{"type":"INNER_VLAN_VID","innerVlanId":7}'),
    "ONOS leaves out every action": ('{"type":"OUTPUT"', '{"type":"NOACTION"},{"type":"OUTPUT"'),
}  # fmt: skip


def edited(folder, chain, old, new):
    """The line of the edit."""
    files = report.artefacts(compile_chain(read_chain(chain), Options("onos")))
    text = files["flows.json"].decode()
    files["flows.json"] = text.replace(old, new, 1).encode()
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return text[: text.index(old)].count("\n") + 1


@pytest.mark.parametrize("fault", WIDENINGS)
def test_verify_reports_what_onos_would_silently_change(fault, click, tmp_path):
    line = edited(tmp_path / "out", click(HIGH_PORTS), *WIDENINGS[fault])
    given = click(HIGH_PORTS), "--compiled", tmp_path / "out", "--json"
    findings = json.loads(chainfold("verify", *given, status=1).stdout)["findings"]
    [finding] = [f for f in findings if fault in f["summary"]]
    assert finding["kind"] == "prerequisite"
    assert f"flows.json:{line}: " in finding["compiled_lines"][0]


def test_verify_reads_those_edits_as_onos_does(click, tmp_path):
    rules = []
    for number, edit in enumerate(WIDENINGS.values()):
        edited(tmp_path / str(number), click(HIGH_PORTS), *edit)
        rules += json.loads((tmp_path / str(number) / "flows.json").read_text())["flows"]
    (tmp_path / "batch").write_text(text := json.dumps({"flows": rules}))
    onos.decode(tmp_path / "batch", tmp_path / "sent", tmp_path / "echo")
    ours, theirs = read_rules(text, "batch"), read_flows((tmp_path / "sent").read_text(), "sent")
    assert meanings(ours[0]) == meanings(theirs[0])
    assert len({place for place, _ in ours[1]}) == len(WIDENINGS)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format":1', '"format":2', r"flows.json: this is not a batch of flows of format 1"),
        ("\n]}", "", r"flows.json:\d+:\d+: this is not JSON"),
        ("TCP_DST_MASKED", "TCP_FLAGS", r"flows.json:\d+: cannot read .*TCP_FLAGS"),
        ("10.0.0.0/24", "10.0.0.0/255.0.255.0", r"flows.json:\d+: cannot read .*IPV4_SRC"),
        (MASK, '"tcpMask":[1]}', r"flows.json:\d+: cannot read .*tcpMask"),
        ('"priority":0,', "", r"flows.json:\d: this rule lacks the key 'priority'"),
        ('"isPermanent":true', '"isPermanent":false', r"flows.json:2: cannot read .*isPermanent"),
        (DEVICE, "of:2", r"flows.json:3: this rule is for another device"),
    ],
)
def test_a_file_that_cannot_be_proved_is_refused(old, new, message, click, tmp_path):
    edited(tmp_path / "out", click(HIGH_PORTS), old, new)
    with pytest.raises(ChainfoldError, match=message):
        read_rules((tmp_path / "out/flows.json").read_text(), "flows.json")


@SLOW
def test_the_switch_knows_the_owner_of_each_public_port(write, tmp_path):
    chain = write(chain_text(pool="203.0.113.0/29"))
    given = "--compiled", installed(tmp_path, chain, "--rewriters", 2)
    out = [("inside", udp(f"100.64.0.{n}:5000", f"{X}:53")) for n in range(8, 24)]
    first = replay(chain, "openflow13", out, *given)
    replies = [("outside", reply_to(frame)) for frame in first["outside"]]
    second = replay(chain, "openflow13", out + replies, *given)
    assert sorted(second["inside"]) == sorted(reply_to(frame) for _, frame in out)
    # It spreads the subscribers by their ports, so half of their packets are handed on.
    steered = [sum(r["steered"] for r in run.stats["rewriters"]) for run in (first, second)]
    assert steered == [8, 8]


def test_rules_that_share_port_ranges_pay_for_them_once(click):
    ranges = "tcp and src port > 1024 and dst port > 1024"
    chain = click(FILTER.format(", ".join(f"allow src 10.0.{n}.1 and {ranges}" for n in range(40))))
    one_rule = 15 * 15
    assert sum(entries(proved(chain), "acl")) < 2 * one_rule + 2 * 40


@pytest.mark.parametrize("seed", range(4))
def test_a_list_of_crossing_ranges_is_split_and_keeps_its_order(seed, click):
    rng = random.Random(seed)
    ranges = ["port > 1024", "port < 5000", "port > 60000", "port < 1024", "port 53"]

    def rule():
        ports = [f"{end} {rng.choice(ranges)}" for end in ("src", "dst") if rng.random() < 0.8]
        test = rng.choice([["tcp", *ports], ["udp", *ports], ports, ["icmp"], []])
        source = f"src net 10.0.{rng.randrange(20)}.{rng.choice(['0/24', '0/25', '128/26'])}"
        return f"{rng.choice(['allow', 'deny'])} {' and '.join([source, *test])}"

    compiled = proved(click(FILTER.format(", ".join(rule() for _ in range(80)))))
    assert len(entries(compiled, "acl")) > 1


def test_an_address_mask_with_gaps_is_left_to_the_rewriters(write):
    rules = ["deny ip 10.0.0.1 0.255.255.0 any", "permit ip any any"]
    chain = write(json.dumps({"functions": {"fw": {"firewall": {"outbound": {"rules": rules}}}}}))
    assert report.report(proved(chain))["needs_rewriter"]
    assert not report.report(compile_chain(read_chain(chain), Options("ovs")))["needs_rewriter"]


def test_more_classes_than_a_tag_can_name_are_refused(click):
    count = MOST_IDS + 1
    routes = ", ".join(f"10.{n >> 8}.{n & 255}.0/24 {n}" for n in range(count))
    hops = (f"r[{n}] -> EtherEncap(0x0800, 2:0:0:0:0:1, 2:0:0:0:{n >> 8:x}:{n & 255:x}) -> o;" for n in range(count))  # fmt: skip
    text = f"o :: ToDevice(out); FromDevice(in) -> Strip(14) -> MarkIPHeader -> GetIPAddress(16) -> r :: RadixIPLookup({routes});"
    with pytest.raises(ChainfoldError, match="one table has 4,095 lists or classes"):
        compile_chain(read_chain(click(text + "".join(hops))), Options("onos"))


def test_each_of_64_shards_can_have_a_port_of_its_own_in_either_bank():
    compiled = compile_chain(read_chain(example("isp-edge")), Options("onos", rewriters=64))
    rack, layout, banks = compiled.rack, compiled.target.layout(compiled.pipeline.bank_size), []
    for bank in 0, 1:
        linked = layout.whole(compiled.pipeline, rack.allocation(bank), rack.wiring)
        tagging = [does.write for _, does, _ in linked if len(does.write) == 3]
        assert {(tag.value, out.value) for _, tag, out in tagging} == {
            *enumerate(rack.rewriters, 0x1100)
        }
        assert len({entry.key for entry in linked}) == len(linked)
        banks.append({entry.key.table for entry in linked} - {0, 1})
    assert banks[0].isdisjoint(banks[1])


def test_a_switch_with_few_tables_gets_fewer_stages():
    small = proved(EDGE, rewriters=2, max_tables=14)
    assert max(table.id for table in small.tables) < 2 + small.pipeline.bank_size == 8


def test_a_bank_that_the_shards_would_fill_is_refused():
    compiled = compile_chain(read_chain(EDGE), Options("onos", rewriters=2))
    given = compiled.plan, Decisions(Headers()), OnosDialect(extended=False, exact=False)
    with pytest.raises(
        ChainfoldError, match="takes 2 tables; it needs --max-tables of at least 12"
    ):
        place_in_bank(*given, rewriters=2, bank_size=4)


@pytest.mark.parametrize(("pool", "listed"), [("203.0.113.0/24", True), ("198.18.0.0/16", False)])
def test_a_pool_is_listed_as_prefixes_only_while_it_is_small(pool, listed, write):
    compiled = compile_chain(read_chain(write(chain_text(pool=pool))), Options("onos", rewriters=2))
    read = {field.name for key, does, _ in compiled.entries if does.write for field in key.match}
    assert ("ipv4_dst" in read, "udp_dst" in read) == (listed, not listed)


def test_trace_follows_the_tag_through_the_tables():
    packet = f"udp 100.64.0.9:5000 > {X}:53"
    said = chainfold("trace", EDGE, "inside", packet, "--reply", "--target", "onos").stdout
    assert said.count("Both agree.") == 2 and "pop_vlan,push_mpls" in said


def test_probes_hit_their_entries_once_onos_has_decoded_them(click, tmp_path):
    chain = click(HIGH_PORTS)
    chainfold("probe", chain, "--target", "onos", "-o", tmp_path / "out")
    folder = onos.as_installed(tmp_path / "out")
    # The batch's first line holds no rule.
    (folder / "flows.txt").write_text("#\n" + (folder / "flows.txt").read_text())
    given = "--probes", tmp_path / "out", "--compiled", folder, "-o", tmp_path / "result", "--json"
    found = json.loads(chainfold("replay", chain, "--via", "openflow13", *given).stdout)
    assert found["passed"] and found["hit"] > 3 and not found["missed_lines"]


@pytest.mark.parametrize("name", slow_but(CHAINS, "routers_10"))
@pytest.mark.timeout(900)
def test_the_decoded_rules_give_fastclicks_answers(name, tmp_path):
    chain = chain_of(name)
    folder = installed(tmp_path, chain, "--rewriters", 4)
    files = {read_chain(chain).entries[0]: corpus("snf", name, "in.pcap")}
    assert_fastclicks_answers(name, replay_files(chain, "openflow13", files, "--compiled", folder))
    assert len((folder / "flows.txt").read_text().splitlines()) < 13_000


@SLOW
def test_the_carrier_edge_answers_through_two_rewriters(tmp_path):
    given = "--compiled", installed(tmp_path, EDGE, "--rewriters", 2)
    macs = bytes.fromhex("0200000000fa"), bytes.fromhex("0200c0000202")
    flows = [udp(f"100.64.0.{n}:{5000 + n // 2}", f"{X}:53") for n in range(2, 18)]
    inputs = [("inside", frame) for frame in flows]
    inputs.append(("outside", arp(2, "192.0.2.1", "192.0.2.2", *macs)))
    first = replay(EDGE, "openflow13", inputs, *given)
    replies = [("outside", reply_to(f)) for f in first["outside"] if f[12:14] == b"\x08\0"]
    answers = [("inside", arp(2, f"100.64.0.{n}", "100.64.0.1")) for n in range(2, 18)]
    second = replay(EDGE, "openflow13", inputs + replies + answers, *given)
    reached = [parse(frame).target for frame in second["inside"] if frame[12:14] == b"\x08\0"]
    assert sorted(reached) == sorted(parse(frame).source for frame in flows)
    assert [rewriter["flows"] for rewriter in second.stats["rewriters"]] == [8, 8]
    assert all(rewriter["steered"] for rewriter in first.stats["rewriters"])


def test_an_offload_pops_the_class_and_cancels_the_way_to_a_rewriter(write):
    sides = {"in": {"address": "10.0.0.254/24"}, "out": {"address": "192.0.2.2/30"}}
    router = {"interfaces": sides, "routes": ["default 192.0.2.1"]}
    chain = read_chain(write(json.dumps({"functions": {"rt": {"router": router}}})))
    # A router tests the TTL, so only a switch that sees it is given an offload.
    made = compile_chain(chain, Options("ovs"))
    dialect = OnosDialect(extended=False, exact=False)
    emitter = VlanEmitter(chain.ports, made.placement, made.program.classes, dialect, made.options)
    [(_, (entry, _))] = emitter.pipeline().offloads
    assert entry.instructions.clear and entry_of(rule_of(entry, DEVICE)) == entry
    first, *writes, last = entry.instructions.apply
    assert (first, last) == (Action("pop_vlan"), Action("output", 2))
    assert Action("set_field", 0, "eth_dst") in writes


def test_a_frames_own_tags_survive_and_name_no_class(click, tmp_path):
    chain = click("FromDevice(in) -> c :: Classifier(12/0800, -); o :: ToDevice(out); c[1] -> o;"
        "c[0] -> MarkIPHeader(14) -> IPFilter(allow tcp) -> ToDevice(ip)")  # fmt: skip
    inner = tcp("10.0.0.1:1", "10.0.0.2:2")
    tags = "81000001", "8100e002", "88a80001 81000002"
    tagged = [MACS + bytes.fromhex(tag) + inner[12:] for tag in tags]
    inputs = [("in", frame) for frame in (*tagged, inner)]
    result = replay(chain, "openflow13", inputs, "--compiled", installed(tmp_path, chain))
    assert (result["out"], result["ip"]) == (tagged, [inner])

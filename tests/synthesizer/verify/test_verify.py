"""`verify`: what it proves, what it catches, and what it refuses."""

import json
import re

import pytest

from chainfold.synthesizer.driver import TARGETS, Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.report import report
from chainfold.synthesizer.verify.proof import verify
from support.mutation.program_file import LOOKUP, packed, read_program
from support.packets import parse
from support.running import ROOT, chainfold, compile_to, corpus, example, replay_files, slow_but

EXAMPLES = {path.parent.name: path for path in sorted(ROOT.glob("examples/*/chain.*"))}
ISP = example("isp-edge")
FILTER = """FromDevice(in) -> MarkIPHeader(14) -> IPFilter(
    deny src 10.0.0.65 and tcp,
    allow src net 10.0.0.0/24) -> ToDevice(out)"""


def findings(path, target, **options):
    chain = read_chain(path)
    files = report.artefacts(compile_chain(chain, Options(target, **options)))
    return [*map(str, verify(chain, files).findings)]


def edited(folder, chain, target, change, *more):
    compile_to(folder, chain, target, *more)
    file = folder / {"p4": "entries.txtpb", "tofino": "bfrt.json"}.get(target, "flows.txt")
    before = file.read_text()
    file.write_text(change(before))
    assert file.read_text() != before
    return folder


def without(word):
    return lambda text: "".join(line for line in text.splitlines(True) if word not in line)


def found_in(chain, folder):
    return json.loads(chainfold("verify", chain, "--compiled", folder, "--json", status=1).stdout)


@pytest.mark.parametrize("target", slow_but(TARGETS, "ovs", "p4"))
@pytest.mark.parametrize("name", EXAMPLES)
def test_every_example_is_proved(name, target):
    assert findings(EXAMPLES[name], target, rewriters=2) == []


@pytest.mark.parametrize("target", slow_but(TARGETS, "software", "openflow13", "tofino"))
@pytest.mark.parametrize("name", ["acl_251", "napt_fw_lb", "napts_8", "routers_10"])
def test_the_papers_chains_are_proved(name, target):
    assert findings(corpus("snf", name, "chain.prop"), target) == []


def test_a_proof_names_what_is_outside_it():
    said = chainfold("verify", ISP, "--target", "openflow13").stdout
    assert said.startswith("proved: ")
    assert {"malformed-frames", "short-tcp"} <= set(re.findall(r"  (\S+):", said))
    exact = chainfold("verify", ISP, "--target", "openflow13", "--exact", "--json").stdout
    assert json.loads(exact)["deviations"] == []


def test_a_hand_edit_is_shown_by_a_packet_that_the_switch_really_passes(click, tmp_path):
    chain, pcap = click(FILTER), tmp_path / "packet.pcap"
    folder = edited(tmp_path / "out", chain, "ovs", lambda t: t.replace("10.0.0.65", "10.0.0.66"))
    said = chainfold("verify", chain, "--compiled", folder, "--pcap", pcap, status=1).stdout
    assert "chain.click:2: deny src 10.0.0.65 and tcp" in said
    assert re.search(r"the chain: drops it\n(.*\n)+?  the compiled files: sends it out of", said)
    assert re.search(r"flows.txt:\d+: .*10.0.0.66", said)
    honest, changed = (
        replay_files(chain, "ovs", {"in": pcap}, *more)["out"]
        for more in ((), ("--compiled", folder))
    )
    assert len(honest + changed) == 1
    assert parse((honest + changed)[0]).source.split(":")[0] in ("10.0.0.65", "10.0.0.66")


def test_a_missing_p4_entry_is_caught(click, tmp_path):
    chain = click(FILTER)
    first, *_ = found_in(chain, edited(tmp_path / "out", chain, "p4", without(r"\000A")))[
        "findings"
    ]
    assert (first["kind"], first["chain"]) == ("fate", "drops it")
    assert parse(bytes.fromhex(first["packets"][0]["frame"])).source.startswith("10.0.0.65:")


def test_a_difference_in_a_reply_comes_with_the_packet_that_opens_its_flow(click, tmp_path):
    source = """nat :: IPRewriter(pattern 203.0.113.1 1024-65535 - - 0 1, drop);
        FromDevice(in) -> MarkIPHeader(14) -> nat -> ToDevice(out);
        FromDevice(out) -> MarkIPHeader(14) -> [1] nat [1] -> IPFilter(deny dst {}, allow all) -> ToDevice(in)"""
    compile_to(tmp_path / "out", click(source.format("10.0.0.9"), "other.click"), "software")
    first, *_ = found_in(click(source.format("10.0.0.8")), tmp_path / "out")["findings"]
    assert [packet["port"] for packet in first["packets"]] == ["NF_1.in", "NF_1.out"]
    opener = parse(bytes.fromhex(first["packets"][0]["frame"]))
    assert opener.source.split(":")[0] in ("10.0.0.8", "10.0.0.9")


def test_overlapping_entries_of_one_priority_are_caught(click, tmp_path):
    def tie(text):
        line = next(line for line in text.splitlines() if "10.0.0.0/" in line)
        priority = re.search(r"priority=\d+", line)[0]
        return re.sub(r"priority=\d+(?=.*10\.0\.0\.65)", priority, text)

    chain = click(FILTER)
    found = found_in(chain, edited(tmp_path / "out", chain, "ovs", tie))["findings"]
    overlap = next(finding for finding in found if finding["kind"] == "overlap")
    assert len(overlap["compiled_lines"]) == 2


def test_a_match_without_its_prerequisite_is_caught(tmp_path):
    folder = edited(
        tmp_path, ISP, "ovs", lambda text: re.sub(r"ip_proto=6,(?=.*tcp_dst=25,)", "", text)
    )
    found = found_in(ISP, folder)["findings"]
    assert (
        "tcp_dst=25" in next(f for f in found if f["kind"] == "prerequisite")["compiled_lines"][0]
    )


def test_a_reply_that_is_looked_up_in_another_shard_is_caught():
    chain = read_chain(ISP)
    files = report.artefacts(compile_chain(chain, Options("software")))
    program = read_program(files["rewriter.program"])
    words = list(program.words)
    for node in program.nodes:
        if node.kind == LOOKUP and node.reply:
            words[node.ttl_at + 1] = 3  # The source port, where it was the source address.
    found = verify(chain, files | {"rewriter.program": packed(words)}).findings
    assert {finding.kind for finding in found} == {"shard"}


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (
            "flows.txt",
            lambda b: b + b"table=5,colour=red,actions=drop\n",
            r"flows.txt:\d+: .*colour",
        ),
        ("flows.txt", lambda b: b + b"table=5,actions=learn(table=1)\n", r"flows.txt:\d+: .*learn"),
        (
            "flows.txt",
            lambda b: b + b"tcp,tcp_dst=1,tp_dst=2,actions=2\n",
            r"flows.txt:\d+: .*tp_dst",
        ),
        ("rewriter.program", lambda b: b[:-9], "rewriter.program: "),
        ("report.json", lambda b: b"[]", "report.json: this is not a report"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused(file, change, message, tmp_path):
    compile_to(tmp_path, ISP, "ovs")
    (tmp_path / file).write_bytes(change((tmp_path / file).read_bytes()))
    assert re.search(message, chainfold("verify", ISP, "--compiled", tmp_path, status=2).stderr)


def test_the_files_of_another_chain_are_refused(click, tmp_path):
    compile_to(tmp_path / "out", click(FILTER), "ovs")
    said = chainfold("verify", ISP, "--compiled", tmp_path / "out", status=2).stderr
    assert "was compiled for the ports" in said

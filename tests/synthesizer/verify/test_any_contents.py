"""One proof covers any contents of address sets and live routes, and still catches what is wrong."""

import json
import struct
from dataclasses import replace

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.driver import TARGETS, Options, compile_chain
from chainfold.synthesizer.explain.changes.compare import compare, comparison_lines
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.runtime import way_number
from chainfold.synthesizer.report import report
from chainfold.synthesizer.verify.assertions import broken_assertions, require_assertions
from chainfold.synthesizer.verify.proof import verify
from chainfold.synthesizer.verify.readers.program_file import ParsedProgram, Write
from support.packets import parse, tcp
from support.running import chainfold, replay, slow_but
from support.yaml_chains import LIVE

FIREWALL = LIVE[: LIVE.index("  rt:")]
BALANCED = """\
sets: {drained: {}}
functions:
  lb: {load_balancer: {address: 203.0.113.9, backends: [10.1.0.1]}}
  fw: {firewall: {outbound: {rules: [deny ip any set drained, permit ip any any]}}}
"""


def chain_of(folder, text, name="chain.yaml"):
    (folder / name).write_text(text)
    return read_chain(folder / name)


def compiled_files(chain, target):
    return report.artefacts(compile_chain(chain, Options(target, rewriters=2)))


def found(chain, files):
    return "\n".join(map(str, verify(chain, files).findings))


def with_report(files, change):
    said = json.loads(files["report.json"])
    change(said)
    return files | {"report.json": json.dumps(said).encode()}


def with_words(files, old, new):
    before, after = (struct.pack(f"<{len(words)}I", *words) for words in (old, new))
    assert before in files["rewriter.program"]
    return files | {"rewriter.program": files["rewriter.program"].replace(before, after)}


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    return chain_of(tmp_path_factory.mktemp("live"), LIVE)


@pytest.fixture(scope="module", params=slow_but(["ovs", "p4"], "ovs"))
def files(request, live):
    return compiled_files(live, request.param)


@pytest.mark.parametrize("target", slow_but(TARGETS, "ovs", "p4"))
def test_a_chain_with_sets_live_routes_and_a_twin_is_proved(live, target):
    assert found(live, compiled_files(live, target)) == ""


def test_a_set_is_asked_about_the_translated_address(tmp_path):
    chain = chain_of(tmp_path, BALANCED)
    assert found(chain, compiled_files(chain, "software")) == ""


@pytest.mark.parametrize("target", ["ovs", "p4"])
def test_a_wrong_set_bit_is_caught(target, tmp_path):
    chain = chain_of(tmp_path, FIREWALL)
    files = compiled_files(chain, target)
    said = found(chain, with_report(files, lambda r: r["switch_sets"]["source"].reverse()))
    assert "given 10.0.0.5 in the set" in said


def test_a_check_of_the_wrong_address_is_caught(tmp_path):
    chain = chain_of(tmp_path, FIREWALL)
    files = with_words(compiled_files(chain, "software"), (5, 0, 0, 1, 1, 1), (5, 0, 1, 1, 1, 1))
    assert " in the set " in found(chain, files)


def test_a_wrong_way_number_is_caught(live, files):
    changed = with_words(files, (way_number("up1"), 0), (way_number("up3"), 0))
    assert "other tables, own prefixes or ways out" in found(live, changed)


def test_swapped_outputs_are_caught_with_the_route_that_shows_it(live, files):
    program = ParsedProgram(files["rewriter.program"], "")
    lookups = (n for n in program.nodes if isinstance(n, Write) and n.action)
    node = next(n for n in lookups if n.action.name == "ROUTE" and not n.action.words[0])
    one, other = node.links[2:4]  # For the interfaces `inside` and `up1`.
    said = found(live, with_words(files, (*one, *other), (*other, *one)))
    assert "given a live route of rt to " in said
    assert "via 192.0.2.254 on " in said


def test_a_route_table_of_another_name_is_refused(live, files):
    changed = with_words(files, (2, int.from_bytes(b"rt", "little")), (2, 0x7878))
    with pytest.raises(ChainfoldError, match="does not name a table of live routes rightly"):
        verify(live, changed)


def test_an_offload_by_the_wrong_port_is_caught(live, files):
    def misdirect(said):
        assert said["route_offloads"][0]["exits"]["up1"] == "rt.up1"
        said["route_offloads"][0]["exits"]["up1"] = "rt.up2"

    said = found(live, with_report(files, misdirect))
    assert "the chain: sends it out of rt.up1" in said
    assert "the compiled files: sends it out of rt.up2" in said


def test_an_offload_of_a_class_that_own_routes_decide_is_caught(live, files):
    program = ParsedProgram(files["rewriter.program"], "")
    calls = [(n, node.action) for n, node in enumerate(program.nodes) if isinstance(node, Write)]
    others = [n for n, action in calls if action and action.name == "ROUTE" and action.words[0]]
    changed = with_report(files, lambda said: said["route_offloads"][0]["classes"].extend(others))
    assert "the switch would forward it by a live route" in found(live, changed)


def test_an_offload_with_the_wrong_fixed_neighbour_is_caught(live, files):
    [router] = live.live_routers
    wrong = (
        i._replace(neighbours=tuple((a, 1) for a, _ in i.neighbours)) for i in router.interfaces
    )
    chain = replace(live, live_routers=(router._replace(interfaces=tuple(wrong)),))
    assert "eth_dst=00:00:00:00:00:01" in found(chain, files)


def test_an_offload_past_a_filter_is_caught(tmp_path):
    after = "  out: {firewall: {outbound: {rules: [deny udp any any eq 53, permit ip any any]}}}\n"
    text = LIVE.replace("links: [", f"{after}links: [[rt.up1, out.inside], ")
    chain = chain_of(tmp_path, text)

    def claim(said):
        assert "up1" not in said["route_offloads"][0]["exits"]
        said["route_offloads"][0]["exits"]["up1"] = "out.outside"

    said = found(chain, with_report(compiled_files(chain, "p4"), claim))
    assert "deny udp any any eq 53" in said


def test_an_assertion_must_hold_whatever_the_tables_hold(tmp_path):
    text = """assertions:
  ssh: {never: {from: fw.inside, entering: tcp dst port 22}}
  listed: {never: {from: fw.inside, to: rt.up2, leaving: src net 198.18.0.0/15}}
  routed: {never: {from: fw.inside, to: rt.up1, leaving: dst net 172.16.0.0/12}}
  own: {never: {from: fw.inside, to: rt.up1, leaving: dst host 10.0.0.1}}
"""
    chain = chain_of(tmp_path, LIVE + text)
    broken = {a.name: "\n".join(f.chain_lines) for a, f in broken_assertions(chain).items()}
    assert broken.keys() == {"ssh", "listed", "routed"}
    assert "in the set staff" in broken["ssh"]
    assert "given the set bad without 198.18.0.0/15" in broken["listed"]
    assert "given a live route of rt to 172." in broken["routed"]
    with pytest.raises(ChainfoldError, match="in the set staff"):
        require_assertions(chain)


def differences(folder, old, new):
    chains = chain_of(folder, old, "old.yaml"), chain_of(folder, new, "new.yaml")
    return "\n".join(comparison_lines(compare(*chains, lambda _: None)))


def test_diff_names_the_set_that_a_change_is_about(tmp_path):
    said = differences(tmp_path, FIREWALL, FIREWALL.replace("staff any eq 22", "staff any eq 23"))
    assert (
        "newly dropped, into fw.inside\n  tcp any > any:22 [src not in bad] [src in staff]" in said
    )


def test_diff_sees_a_set_that_is_asked_about_a_back_end(tmp_path):
    only_others = BALANCED.replace("[deny ip", "[permit ip any host 10.1.0.1, deny ip")
    assert "> 203.0.113.9 [10.1.0.1 in drained]" in differences(tmp_path, BALANCED, only_others)


def test_diff_lists_members_limits_twins_and_own_routes(tmp_path):
    new = LIVE.replace("198.18.0.0/15]", "198.18.0.0/16], limit: 5").replace("twin: up1", "twin: a")
    new = new.replace("live: {}", "live: {max_routes: 9}").replace("172.16.0.0/12", "172.16.0.0/13")
    said = differences(tmp_path, LIVE, new).splitlines()
    assert "newly dropped, into fw.inside" in said
    assert said[:7] == [
        "set bad: limit goes from 100,000 to 5",
        "set bad: lists 198.18.0.0/16",
        "set bad: no longer lists 198.18.0.0/15",
        "rt: live.max_routes goes from 1,500,000 to 9",
        "rt: only longer live routes count within 172.16.0.0/13",
        "rt: any live route now counts within 172.16.0.0/12",
        "rt: interfaces.up1.twin goes from up1 to a",
    ]


def test_a_renamed_live_router_treats_packets_alike(tmp_path):
    renamed = LIVE.replace("  rt:", "  edge:").replace("rt.inside", "edge.inside")
    assert differences(tmp_path, LIVE, renamed) == "rt is renamed edge"


@pytest.mark.slow
def test_two_live_routers_may_send_a_packet_back_and_forth(tmp_path):
    router = "{router: {live: {}, interfaces: {inside: {address: %s}, outside: {address: %s}}}}"
    text = f"functions:\n  a: {router % ('10.0.0.1/24', '10.9.0.1/30')}\n"
    text += f"  b: {router % ('10.9.0.2/30', '192.0.2.2/30')}\n"
    chain = chain_of(tmp_path, text)
    assert found(chain, compiled_files(chain, "software")) == ""
    assert "10.0.0." in differences(tmp_path, text, text.replace("10.0.0.1/24", "10.0.0.1/25"))


def test_the_commands_say_which_contents_they_cover(tmp_path):
    path = tmp_path / "chain.yaml"
    path.write_text(FIREWALL)
    said = chainfold("verify", path, "--target", "ovs").stdout
    assert "the proof covers any contents of the set bad, the set staff\n" in said
    assert "  table-filling: " in said
    frozen = "without a rack, each set holds only its listed members"
    assert frozen in chainfold("compile", path, "--target", "ovs", "-o", tmp_path / "out").stdout
    assert "198.18.0.0/" in (tmp_path / "out/flows.txt").read_text()
    assert "an address set that lists 1 prefix" in (tmp_path / "out/report.html").read_text()
    said = chainfold("verify", path, "--compiled", tmp_path / "out").stdout
    assert frozen in said
    assert "any contents" not in said


@pytest.mark.slow
def test_replay_and_probes_use_the_listed_members_and_own_routes(tmp_path):
    path = tmp_path / "chain.yaml"
    path.write_text(LIVE)
    ends = [("10.0.0.5", "172.16.0.1"), ("198.18.0.1", "172.16.0.1"), ("10.0.0.5", "8.8.8.8")]
    result = replay(path, "software", [("fw.inside", tcp(f"{a}:1", f"{b}:80")) for a, b in ends])
    assert [parse(frame).source for frame in result.frames] == ["10.0.0.5:1"]
    assert result["up2"]
    path.write_text(FIREWALL)
    assert "probes hit" in chainfold("probe", path, "--target", "ovs", "-o", tmp_path / "p").stdout

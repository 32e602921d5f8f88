"""`probe`, and `replay --probes` on real switches."""

import json

import pytest

from chainfold.topologies.replay.captures import read_capture
from support.packets import parse
from support.running import BMV2, SLOW, chainfold, corpus, example

RANGE = """FromDevice(in) -> MarkIPHeader(14)
    -> IPFilter(allow udp and dst port >= 1000 and dst port <= 2999) -> ToDevice(out)"""


def probe(chain, via, folder, *more):
    target = {"bmv2": "p4"}.get(via, via)
    return json.loads(chainfold("probe", chain, "--target", target, "-o", folder, "--json", *more).stdout)  # fmt: skip


def probed(chain, via, folder, status=0):
    given = "--via", via, "--probes", folder, "-o", folder / "result"
    chainfold("replay", chain, *given, status=status)
    return json.loads((folder / "result/probed.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("via", ["ovs", BMV2])
@pytest.mark.parametrize(
    "name",
    [pytest.param("acl_713", marks=SLOW), pytest.param("isp-edge", marks=SLOW), "napt-fw-lb"],
)
def test_probes_hit_every_reachable_entry_by_the_switchs_counters(name, via, tmp_path):
    chain = corpus("snf", name, "chain.prop") if name == "acl_713" else example(name)
    made = probe(chain, via, tmp_path, "--rewriters", 2)
    found = probed(chain, via, tmp_path)
    assert (found["failures"], found["missed_lines"]) == ([], [])
    uncounted = via == "bmv2"  # The `live` table has no counter.
    assert found["hit"] + uncounted == made["reachable"] > 0.8 * found["entries"]


@pytest.mark.parametrize("via", ["ovs", pytest.param("openflow13", marks=SLOW), BMV2])
def test_both_sides_of_each_range_edge_are_probed(via, click, tmp_path):
    probe(click(RANGE), via, tmp_path)
    frames = [frame for _, frame in read_capture(tmp_path / "NF_1.in.pcap")]
    ports = {parse(f).target.split(":")[1] for f in frames if len(f) >= 42 and f[23] == 17}
    assert {"999", "1000", "2999", "3000"} <= ports


def test_a_switch_that_does_otherwise_fails(click, tmp_path):
    chain = click(RANGE)
    probe(chain, "ovs", tmp_path)
    flows = tmp_path / "flows.txt"
    flows.write_text(flows.read_text().replace("udp_dst=1000/65528", "udp_dst=992/65520"))
    (failure, *_) = probed(chain, "ovs", tmp_path, status=1)["failures"]
    assert ":999 " in failure["sent"]
    assert (failure["expected"], len(failure["seen"])) == ([], 1)


def test_a_damaged_probe_file_is_refused(click, tmp_path):
    chain = click(RANGE)
    probe(chain, "ovs", tmp_path)
    (tmp_path / "probes.json").write_text('{"format": 1}')
    given = "--via", "ovs", "--probes", tmp_path, "-o", tmp_path / "result"
    assert (
        "probes.json: these are not probes" in chainfold("replay", chain, *given, status=2).stderr
    )

"""The shape of the emitted tables."""

import json
import random
import re

import pytest

from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.ir.plan import Decision
from chainfold.synthesizer.model.fields import TTL
from chainfold.synthesizer.model.match import find
from chainfold.synthesizer.passes.place.portranges import encode
from support.packets import tcp, udp
from support.running import SWITCHES, chainfold, compile_to, example, replay


def entries(report, *kinds):
    return sum(table["entries"] for table in report["tables"] if table["kind"] in kinds)


def firewall(*rules):
    return f"FromDevice(in) -> MarkIPHeader(14) -> IPFilter({', '.join(rules)}) -> ToDevice(out);"


@pytest.mark.parametrize(("count", "alternatives"), [(12, 1), (150, 16)])
def test_a_range_code_matches_exactly_the_ranges_ports(count, alternatives):
    rng = random.Random(count)
    ranges = [tuple(sorted(rng.sample(range(65536), 2))) for _ in range(count)]
    coding = encode(ranges, 20)
    for port in {0, 65535, *(edge + step for r in ranges for edge in r for step in (-1, 0, 1))} - {
        -1,
        65536,
    }:
        code = next((r.code for r in coding.regions if r.low <= port <= r.high), coding.default)
        for (low, high), matches in coding.matches.items():
            assert any(code & mask == value for value, mask in matches) == (low <= port <= high)
    assert max(map(len, coding.matches.values())) <= alternatives


def test_hundreds_of_disjoint_ranges_cost_one_entry_each():
    coding = encode([(n * 100, n * 100 + 50) for n in range(600)] + [(1024, 65535)], 20)
    assert {len(matches) for matches in coding.matches.values()} == {1}


def test_shadowed_and_redundant_rules_cost_nothing(click, tmp_path):
    needed = ["deny src 10.1.1.1", "allow src net 10.0.0.0/9", "allow src net 10.128.0.0/9"]
    needless = [
        "deny src net 10.0.0.0/8 and tcp",
        "deny udp",
    ]  # The first needs both halves to hide it.
    reports = [
        compile_to(tmp_path / "out", click(firewall(*r)), "ovs")
        for r in (needed, ["allow src 10.2.2.2", *needed, *needless])
    ]
    assert entries(reports[0], "acl") == entries(reports[1], "acl") == len(needed) + 1


def test_a_firewall_and_routes_add_up(click, tmp_path):
    rules = ", ".join(f"allow src net 10.{n}.0.0/16 and tcp dst port {n + 1}" for n in range(200))
    routes = ", ".join(f"20.{n}.0.0/16 {n % 2}" for n in range(200))
    chain = click(f"""FromDevice(in) -> MarkIPHeader(14) -> IPFilter({rules}) -> GetIPAddress(IP dst)
                      -> RadixIPLookup({routes}) => ToDevice(a), ToDevice(b)""")
    report = compile_to(tmp_path / "out", chain, "openflow13")
    assert (entries(report, "acl"), entries(report, "route"), report["tcus"]) == (201, 201, 3)


def test_stages_merge_when_the_switch_has_few_tables(click, tmp_path):
    lists = [", ".join(f"allow {side} 10.0.0.{n}" for n in range(1, 9)) for side in ("src", "dst")]
    chain = click(
        f"FromDevice(in) -> MarkIPHeader(14) -> IPFilter({lists[0]}) -> IPFilter({lists[1]}) -> ToDevice(out)"
    )
    roomy, tight = (
        compile_to(tmp_path / "out", chain, "ovs", "--max-tables", n) for n in (254, 14)
    )
    assert (entries(roomy, "acl", "route"), entries(tight, "acl", "route")) == (18, 65)
    assert not tight["needs_rewriter"]


def test_the_strict_target_uses_only_the_standards_fields(tmp_path):
    compile_to(tmp_path, example("isp-edge"), "openflow13", "--rewriters", 4)
    assert not re.search(
        r"nw_ttl|ip_frag|tcp_flags|(tcp|udp)_(src|dst)=\w+/", (tmp_path / "flows.txt").read_text()
    )


def test_deviations_are_reported_until_exact_removes_them(tmp_path):
    report = compile_to(tmp_path, example("isp-edge"), "openflow13")
    assert [d["name"] for d in report["deviations"]] == [
        "malformed-frames",
        "oversize-packets",
    ]
    assert report["warnings"] == []
    assert compile_to(tmp_path, example("isp-edge"), "openflow13", "--exact")["deviations"] == []


def test_the_same_input_gives_the_same_bytes(tmp_path):
    for seed in "12":
        chainfold(
            "compile",
            example("two-zones"),
            "--target",
            "ovs",
            "-o",
            tmp_path / seed,
            env={"PYTHONHASHSEED": seed},
        )
    assert [p.read_bytes() for p in sorted((tmp_path / "1").iterdir())] == [
        p.read_bytes() for p in sorted((tmp_path / "2").iterdir())
    ]


@pytest.mark.parametrize("via", SWITCHES)
def test_only_what_the_switch_cannot_see_reaches_a_rewriter(via, click):
    chain = click(
        firewall(
            "allow udp and ip ttl 9",
            "allow dst port 22 and tcp and ip id 7",
            "allow tcp dst port 80",
        )
    )
    frames = [udp("1.1.1.1:1", "2.2.2.2:2", ttl=ttl) for ttl in (9, 10)] + [
        tcp("1.1.1.1:1", f"2.2.2.2:{p}") for p in (22, 23, 80)
    ]
    result = replay(chain, via, [("in", frame) for frame in frames])
    assert sorted(result["out"]) == sorted(frames[::2])
    assert result.packets == [3 if via == "openflow13" else 1]


def test_an_edge_chains_ordinary_packets_meet_one_list_that_fits_a_word(write):
    """The rewriter searches up to 64 rules at once, so those for an expiring TTL are kept apart."""
    interfaces = {"inside": {"address": "10.0.0.1/16"}, "outside": {"address": "192.0.2.2/30"}}
    functions = {
        "fw": {
            "firewall": {"outbound": {"rules": ["deny tcp any any eq 25", "permit ip any any"]}}
        },
        "rt": {"router": {"interfaces": interfaces, "routes": ["default 192.0.2.1"]}},
        "nat": {"napt": {"address": "203.0.113.1"}},
    }
    chain = read_chain(write(json.dumps({"functions": functions})))
    compiled = compile_chain(chain, Options("software"))
    first = compiled.program.plain[compiled.plan.entries[0]]
    onward = [rule for rule in first.rules if isinstance(rule.target, Decision)]
    assert len(first.rules) < 64 and not isinstance(first.default, Decision)
    assert onward and all(find(rule.match, TTL) for rule in onward)

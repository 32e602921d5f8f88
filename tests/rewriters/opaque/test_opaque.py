"""An opaque function as a boundary: reading, compiling, proving, tracing and replaying."""

import json
from pathlib import Path

import pytest

from chainfold.cli.compile import compile_checked
from chainfold.common import files
from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.driver import TARGETS, Options, compile_chain
from chainfold.synthesizer.explain.trace import trace
from chainfold.synthesizer.frontends.bundle import bundle_of
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.report import report
from chainfold.synthesizer.verify import diff, proof
from chainfold.synthesizer.verify.assertions import broken_assertions
from support.packets import tcp, udp
from support.running import ROOT, SLOW, chainfold, example, replay

FW = "{firewall: {outbound: {rules: [deny tcp any any eq 23, permit ip any any]}}}"
NAT = "{napt: {address: 203.0.113.1}}"
ROUTER = "{router: {interfaces: {inside: {address: 10.0.0.1/24}, outside: {address: 192.0.2.1/24}}, routes: [default 192.0.2.2]}}"
PORTS, RING = "{opaque: {}}", "{opaque: {worker: w}}"
SHAPES = {
    "between": f"fw: {FW}, ids: {RING}, nat: {NAT}",
    "first and last": f"one: {RING}, nat: {NAT}, two: {PORTS}",
    "side by side": f"fw: {FW}, one: {PORTS}, two: {RING}, three: {{opaque: {{worker: v}}}}",
    "after a router": f"rt: {ROUTER}, ids: {RING}",
}


def chain_of(write, functions, more=""):
    return read_chain(write(f"functions: {{{functions}}}\n{more}"))


def files_of(chain, target="ovs"):
    return report.artefacts(compile_chain(chain, Options(target, rewriters=2)))


@pytest.mark.parametrize(
    ("shape", "target"),
    [("between", target) for target in TARGETS] + [(s, "p4") for s in SHAPES if s != "between"],
)
def test_what_lies_around_it_is_proved(shape, target, write):
    chain = chain_of(write, SHAPES[shape])
    found = proof.verify(chain, files_of(chain, target)).as_json()
    assert found["findings"] == []
    assert [each["name"] for each in found["unproved"]].count("opaque") == len(chain.opaque)


def test_the_switch_has_no_entry_for_the_ports_of_a_ring(write):
    for function, used in (PORTS, True), (RING, False):
        chain = chain_of(write, f"rt: {ROUTER}, ids: {function}")
        assert chain.ports == ("rt.inside", "ids.outside", "ids.inner", "ids.outer")
        flows = files_of(chain)["flows.txt"].decode()
        assert [w in flows for w in ("in_port=3", "output:3", "in_port=4")] == [used] * 3
        assert bool(compile_chain(chain, Options("ovs")).placement.offloads) == used


@pytest.mark.parametrize("other", [PORTS, "{opaque: {worker: w, fail: open}}"])
def test_verify_and_diff_notice_another_attachment(other, write):
    old, new = (chain_of(write, f"fw: {FW}, ids: {function}") for function in (RING, other))
    assert "attachment" in {finding.kind for finding in proof.verify(old, files_of(new)).findings}
    found = diff.diff(old, new, lambda _: None)
    assert not found["same"]
    assert "  old: worker w, fails closed" in diff.diff_lines(found)


@pytest.mark.parametrize(
    ("functions", "assertion", "broken"),
    [
        (f"fw: {FW}, ids: {RING}", "never: {from: inside, to: outside, leaving: tcp dst port 23}", True),
        (f"a: {PORTS}, b: {RING}", "never: {from: inside, to: outside, entering: udp}", True),
        (f"ids: {RING}, fw: {FW}", "never: {from: inside, to: outside, leaving: tcp dst port 23}", False),
        (f"fw: {FW}, ids: {RING}", "never: {from: inside, entering: tcp dst port 23}", False),
        (f"fw: {FW}, ids: {RING}", "never: {to: inner, leaving: tcp dst port 23}", False),
        (f"ids: {RING}, nat: {NAT}", "never: {from: outside, to: inside, entering: udp}", True),
        (f"ids: {RING}, nat: {NAT}", "never: {from: outside, to: inside, entering: udp}, except: replies", False),
    ],
)  # fmt: skip
def test_an_assertion_must_hold_whatever_the_function_sends(functions, assertion, broken, write):
    chain = chain_of(write, functions, f"assertions: {{a: {{{assertion}}}}}")
    found = list(broken_assertions(chain).values())
    assert len(found) == broken
    if broken:
        assert "is opaque and may send anything" in found[0].summary
        with pytest.raises(ChainfoldError, match="filter after it"):
            compile_checked(chain, Options("software"), lambda _: None)


@pytest.mark.parametrize("target", ["ovs", "p4", "software"])
def test_a_trace_stops_there_and_goes_on_from_the_other_side(target):
    chain = read_chain(example("inspection"))
    compiled, frame = compile_chain(chain, Options(target)), tcp("10.0.0.5:1234", "192.0.2.7:80")
    first = trace.trace(chain, compiled, "fw.inside", frame, False, False)
    assert (
        "chainfold trace CHAIN ids.outer 'tcp 10.0.0.5:1234" in trace.trace_lines(first, False)[-1]
    )
    [second] = trace.trace(chain, compiled, "ids.outer", frame, False, False)["packets"]
    assert first["packets"][0]["agree"] is second["agree"] is True
    assert [out["port"] for out in second["compiled"]["outputs"]] == ["nat.outside"]


@pytest.mark.parametrize(
    "via",
    [
        "software",
        pytest.param("openflow13", marks=SLOW),
        pytest.param("bmv2", marks=[pytest.mark.p4, SLOW]),
    ],
)
def test_a_worker_gets_only_what_the_firewall_passes(via, write):
    patterns = ROOT / "examples/inspection/patterns.txt"
    chain = write(
        f"functions: {{fw: {FW}, ids: {{opaque: {{worker: w, patterns: {patterns}}}}}, nat: {NAT}}}"
    )
    inputs = [
        ("inside", tcp(f"10.0.0.5:{2000 + n}", f"192.0.2.{n}:{port}", payload=payload))
        for n in range(1, 21)
        for port, payload in ((80, b"fine"), (81, b"GET /etc/passwd"), (23, b"/etc/passwd"))
    ]
    inputs += [
        ("outside", tcp("192.0.2.1:80", "203.0.113.1:2001", payload=p))
        for p in (b"ok", b"\x90" * 8)
    ]
    result = replay(chain, via, inputs, "--rewriters", 2)
    assert sorted(result["outside"]) == sorted(
        tcp(f"203.0.113.1:{2000 + n}", f"192.0.2.{n}:80", payload=b"fine") for n in range(1, 21)
    )
    assert result["inside"] == [tcp("192.0.2.1:80", "10.0.0.5:2001", payload=b"ok")]
    assert result.drops("worker") == 21  # It would have dropped the telnet too.


@SLOW
def test_fragments_that_the_chain_makes_go_to_the_worker(write):
    router = "{router: {interfaces: {inside: {}, outside: {mtu: 576}}, routes: [default outside]}}"
    inputs = [("inside", udp("10.0.0.5:1", "192.0.2.1:9", payload=bytes(1200)))]
    for fail, counts in ("open", (3, 0)), ("closed", (0, 3)):
        chain = write(f"functions: {{rt: {router}, ids: {{opaque: {{worker: w, fail: {fail}}}}}}}")
        result = replay(chain, "software", inputs)
        assert (len(result["outside"]), result.drops("no_worker")) == counts


def test_no_file_of_the_lab_is_sent_or_read(write):
    path = write(
        "functions: {a: {opaque: {click: a.click}}, b: {opaque: {worker: w, patterns: /etc/hostname}}}"
    )
    (path.parent / "a.click").write_text("not Click at all")
    bundle = bundle_of(path, {})
    assert [name for name, _ in bundle.files] == ["chain.yaml"]
    with files.confined(dict(bundle.files)):
        assert len(read_chain(Path("chain.yaml")).opaque) == 2


@pytest.mark.parametrize(
    ("settings", "more", "complaint"),
    [
        ("worker: ../w", "", "'worker' needs a name of up to 31 small letters"),
        ("fail: open", "", "'fail' needs 'worker' beside it"),
        ("worker: w, fail: ajar", "", "write closed or open"),
        ("worker: w, click: a.click", "", "'click' is for a function on switch ports"),
        ("worker: w, threshold: 0", "", "a number of frames from 1 to 512"),
        ("worker: w, timeout_us: 5000, stall_ms: 5", "", "counts as stalled"),
        ("inside: a;b", "", "a name that an interface of its own can have"),
        ("inside: eth1", "", "a name that an interface of its own can have"),
        ("worker: w", "  b: {opaque: {worker: w}}", "ids already has the worker 'w'"),
        ("", "links: [[ids.inner, ids.outer]]", "faces the function itself"),
        ("", "ports: {tap: ids.inner}", "faces the function itself"),
        ("", "links: [[ids.inside, ids.outside]]", "no traffic enters this chain"),
        ("", "lab: {inner: 10.0.0.2}", "the chain has no port 'inner'"),
    ],
)
def test_a_mistake_is_named_with_its_line(settings, more, complaint, write):
    with pytest.raises(ChainfoldError) as caught:
        read_chain(write(f"functions:\n  ids: {{opaque: {{{settings}}}}}\n{more}"))
    assert complaint in str(caught.value)
    assert caught.value.place.line in (2, 3)


def test_the_commands_point_the_way(tmp_path):
    refused = ROOT / "examples/inspection/inspect.click"
    said = chainfold("compile", refused, "--target", "ovs", "-o", tmp_path, status=2).stderr
    assert "opaque: {click: FILE}" in said
    said = chainfold("probe", example("inspection"), "--target", "ovs", "-o", tmp_path, status=2)
    assert "probe a copy that has it on switch ports" in said.stderr
    said = chainfold("compile", example("inspection"), "--target", "ovs", "-o", tmp_path).stdout
    assert "ids is opaque: worker matcher, fails closed" in said
    assert "worker matcher" in (tmp_path / "report.html").read_text()
    [function] = json.loads((tmp_path / "report.json").read_text())["opaque"]
    assert function["ports"] == ["ids.inner", "ids.outer"]

"""`replay --compiled` and `--entry-counters`."""

import json

import pytest

from chainfold.topologies.replay.captures import Record, capture_bytes
from support.packets import parse, reply_to, tcp, udp
from support.running import BMV2, SWITCHES, VIAS, chainfold, compile_to, example, replay, slow_but

FILTER = "FromDevice(in) -> MarkIPHeader(14) -> IPFilter(allow src 10.0.0.65, allow src 10.0.0.66 and udp) -> ToDevice(out)"
TARGETS = {"bmv2": "p4"}
ENTRIES = {"bmv2": "entries.txtpb", "software": "rewriter.program"}
# The address 10.0.0.65 in each file, and 10.0.0.67 in its place.
EDITS = {"bmv2": (rb"\000A", rb"\000C"), "software": (b"A\0A\0", b"C\0C\0")}


def compiled(tmp_path, chain, via, *more):
    compile_to(tmp_path / "out", chain, TARGETS.get(via, via), *more)
    return tmp_path / "out" / ENTRIES.get(via, "flows.txt")


def refusal(tmp_path, chain, via, *more):
    (tmp_path / "in.pcap").write_bytes(capture_bytes([Record(1, udp("10.0.0.65:1", "1.1.1.1:2"))]))
    given = "--via", via, "--in", f"in={tmp_path}/in.pcap", "--compiled", tmp_path / "out"
    done = chainfold("replay", chain, *given, "-o", tmp_path / "result", *more, status=2)
    assert not (tmp_path / "result").exists()
    return done.stderr


@pytest.mark.parametrize("via", slow_but(VIAS, "software", "ovs"))
def test_a_hand_edit_runs(tmp_path, click, via):
    chain = click(FILTER)
    file = compiled(tmp_path, chain, via)
    file.write_bytes(file.read_bytes().replace(*EDITS.get(via, (b"10.0.0.65", b"10.0.0.67"))))
    frames = [udp(f"10.0.0.{host}:1", "1.1.1.1:2") for host in (65, 66, 67)]
    result = replay(chain, via, [("in", frame) for frame in frames], "--compiled", file.parent)
    assert sorted(result["out"]) == sorted(frames[1:])


@pytest.mark.slow
@pytest.mark.parametrize("via", ["ovs", BMV2])
def test_unedited_files_run_as_the_chain_does_on_the_reports_rewriters(tmp_path, via):
    chain = example("isp-edge")
    file = compiled(tmp_path, chain, via, "--rewriters", 2)
    inputs = [("inside", tcp("10.0.0.5:2000", f"198.51.100.{n}:443")) for n in range(4)]
    expected = replay(chain, via, inputs, "--rewriters", 2)["outside"]
    inputs += [("outside", reply_to(frame)) for frame in expected]
    result = replay(chain, via, inputs, "--compiled", file.parent)
    assert sorted(result["outside"]) == sorted(expected)
    assert [parse(frame).target for frame in result["inside"]] == ["10.0.0.5:2000"] * 4
    assert result.packets == [4, 4]
    assert "entries" not in result.stats


@pytest.mark.slow
@pytest.mark.parametrize("via", slow_but(SWITCHES, "ovs"))
def test_each_line_has_its_exact_count(tmp_path, click, via):
    chain = click(FILTER)
    file = compiled(tmp_path, chain, via)
    inputs = [("in", udp("10.0.0.65:1", "1.1.1.1:2"))] * 700
    inputs += [("in", udp("10.0.0.66:1", "1.1.1.1:2"))] * 3
    counts = replay(chain, via, inputs, "--entry-counters").stats["entries"]
    lines = file.read_text().splitlines()
    names = (r"\000A", r"\000B") if via == "bmv2" else ("10.0.0.65", "10.0.0.66")
    by_line = list(zip(lines, counts, strict=True))
    assert [[n for line, n in by_line if name in line] for name in names] == [[700], [3]]
    assert [line for line, n in by_line if n is None] == lines[-1:] * (via == "bmv2")

    file.write_text("# A note: actions=drop\n\n" + file.read_text())
    again = replay(chain, via, inputs, "--entry-counters", "--compiled", file.parent)
    assert again.stats["entries"] == [None, None, *counts]


@pytest.mark.parametrize("via", ["ovs", BMV2])
def test_a_line_that_is_not_an_entry_is_named(tmp_path, click, via):
    file = compiled(tmp_path, click(FILTER), via)
    first, rest = file.read_text().split("\n", 1)
    file.write_text(f"{first}\nnonsense=1,actions=drop\n{rest}")
    assert f"{file}:2: " in refusal(tmp_path, click(FILTER), via)


@pytest.mark.p4
def test_an_entry_that_bmv2_refuses_is_named(tmp_path, click):
    file = compiled(tmp_path, click(FILTER), "bmv2")
    file.write_text(file.read_text().splitlines(keepends=True)[0] + file.read_text())
    assert f"{file}:2: BMv2 refused it" in refusal(tmp_path, click(FILTER), "bmv2")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("flows.txt", None, "flows.txt' is missing"),
        ("report.json", None, "report.json' is missing"),
        ("rewriter.program", None, "rewriter.program' is missing"),
        ("report.json", lambda _: b"[1]", "not a compile's report"),
        ("report.json", lambda old: json.dumps(json.loads(old) | {"format": 2}).encode(), "format is not 1"),
        ("report.json", lambda old: json.dumps(json.loads(old) | {"rewriter_ports": [1]}).encode(), "port numbers"),
        ("rewriter.program", lambda _: b"text", "not a chainfold program"),
        ("rewriter.program", lambda old: old[:-4], "rewriter.program: rewriter 1 refused"),
    ],
)  # fmt: skip
def test_missing_and_damaged_files(tmp_path, click, name, change, message):
    file = compiled(tmp_path, click(FILTER), "ovs").with_name(name)
    if change:
        file.write_bytes(change(file.read_bytes()))
    else:
        file.unlink()
    assert message in refusal(tmp_path, click(FILTER), "ovs")


def test_files_that_do_not_fit_the_arguments(tmp_path, click):
    chain = click(
        "FromDevice(in) -> MarkIPHeader(14) -> IPRewriter(pattern 1.1.1.1 - - - 0 0) -> ToDevice(out)"
    )
    assert "is not a folder" in refusal(tmp_path, chain, "ovs")
    compiled(tmp_path, chain, "ovs", "--rewriters", 2)
    other = click("FromDevice(in) -> ToDevice(elsewhere)", "other.click")
    assert "it is for target ovs" in refusal(tmp_path, chain, "openflow13")
    assert "the chain's are" in refusal(tmp_path, other, "ovs")
    assert "with --rewriters 2" in refusal(tmp_path, chain, "ovs", "--rewriters", 1)
    assert "without --exact" in refusal(tmp_path, chain, "ovs", "--exact")
    assert "has none" in refusal(tmp_path, chain, "software", "--entry-counters")

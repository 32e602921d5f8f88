"""Bad input: one line that gives place, cause and remedy, status 2, and nothing changed."""

import re

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from support.running import chainfold, example

WIRE = "FromDevice(in) -> Queue -> ToDevice(out);\n"
MARKED = "FromDevice(in) -> MarkIPHeader(14)\n"
TWO = "[NF_MODULES]\nNF_1 = wire.click\nNF_2 = {}\n[NF_TOPO]\nTOPOLOGY = {}\n[ENTRY_POINTS]\nDOMAINS = [in]NF_1\n"


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("name", "text", "more", "message"),
    [
        (
            "a.click",
            WIRE + "x :: Null -> ;",
            [],
            r"a\.click:2:14: syntax error at ';'; expected an element",
        ),
        (
            "a.click",
            WIRE + "DecIPTLL;",
            [],
            r"a\.click:2:1: unknown element class 'DecIPTLL'; did you mean DecIPTTL",
        ),
        (
            "a.prop",
            TWO.format("gone.click", ""),
            [],
            r"a\.prop:3: cannot read '.*gone\.click': No such file",
        ),
        (
            "a.prop",
            TWO.format("wire.click", "NF_1[eth7] -> [in]NF_2"),
            [],
            r"a\.prop:5: NF_1 has no device 'eth7'; its devices are in, out",
        ),
        ("a.click", WIRE, ["--max-entries", 3], r"too large for the switch: it needs \d+ entries"),
        (
            "a.click",
            WIRE,
            ["--max-tables", 8],
            r"too large for a switch with 8 tables; it needs at least 14",
        ),
    ],
)
def test_a_failed_compile_says_why_and_leaves_earlier_output(
    name, text, more, message, click, tmp_path
):
    out = tmp_path / "out"
    chainfold("compile", click(WIRE, "wire.click"), "--target", "ovs", "-o", out)
    before = snapshot(out)
    done = chainfold("compile", click(text, name), "--target", "ovs", "-o", out, *more, status=2)
    assert re.search(message, done.stderr)
    assert (
        sum(not line.startswith("[") for line in done.stderr.splitlines()) == 1
    )  # Besides progress.
    assert snapshot(out) == before


@pytest.mark.parametrize(
    ("source", "line", "cause"),
    [
        (
            "FromDevice(in) -> Queue -> Unqueue(LIMIT 5) -> ToDevice(out)",
            1,
            "cannot be synthesized",
        ),
        ('require(library "a\\0b")', 1, "cannot name a file"),
        (
            "[NF_MODULES]\n[NF_TOPO]\nTOPOLOGY = A[b] -> [a]B\n ; A[d] -> [c]B",
            4,
            "may be a comment",
        ),
        (MARKED + "-> IPFilter(allow dst port $P) -> Discard", 2, "'.P' is not understood; define"),
        (MARKED + "-> IPFilter(allow ip proto l2tp) -> Discard", 2, "'l2tp' is not understood"),
        ("x :: Null(\n", 1, "never closed"),
        ("\n/* open", 2, "never closed"),
        ("{" * 200, 1, "nested more than"),
        ("x :: Null; \n x :: Null", 2, "already declared on line 1"),
        ("define($a 1,\n$a 2)", 2, "defined twice"),
        (WIRE + "a :: Idle -> Discard;\na -> ToDevice(x)", 3, "already leads to"),
        (WIRE + "Idle -> [1] Discard", 2, "has 1 input, but input 1"),
        (MARKED + "-> d :: DecIPTTL -> Discard; d[2] -> Discard", 2, "has 2 outputs, but output 2"),
        (MARKED + "-> IPClassifier(tcp, udp) -> Discard", 2, "2 patterns, but 1 outputs"),
        (
            MARKED + "-> IPFilter(allow tcp,\n/* a\n*/ allow dst prot 80) -> Discard",
            4,
            "'prot' is not understood",
        ),
        (MARKED + "-> IPFilter(allow dst port 80-90) -> Discard", 2, "'80-90' is not understood"),
        (MARKED + "-> IPFilter(allow dst port 70000) -> Discard", 2, "too large"),
        (MARKED + "-> IPFilter(allow net 10.0.0.1) -> Discard", 2, "no fitting address"),
        (MARKED + "-> IPFilter(allow echo) -> Discard", 2, "ambiguous"),
        (MARKED + "-> IPFilter(allow ip) -> Discard", 2, "incomplete"),
        (MARKED + "-> IPFilter(allow tcp[13] & 2) -> Discard", 2, "lacks a number"),
        (MARKED + "-> IPFilter(1 tcp) -> Discard", 2, "output 1 of .* is not connected"),
        (MARKED + "-> RadixIPLookup(204.152/24 0) -> Discard", 2, "not a prefix"),
        (MARKED + "-> IPRewriter(pattern $ip - - - 0 0) -> Discard", 2, "define that variable"),
        ("FromDevice(in, COLOUR red) -> Discard", 1, "does not take 'COLOUR red'"),
        ("FromDevice(in, BPF_FILTER tcp) -> Discard", 1, "cannot be synthesized"),
        ("FromDevice(../x) -> Discard", 1, "without spaces or slashes"),
        ("FromDevice(in) ->\nDecIPTTL -> ToDevice(out)", 2, "no IP header marked"),
        ("FromDevice(in) -> Strip(14) ->\nToDevice(out)", 2, "without their Ethernet header"),
        (
            "elementclass C { $a | input -> output }\nFromDevice(in) -> C -> Discard",
            2,
            "has 0 arguments",
        ),
        ("\x1b[2J", 1, r"\\x1b"),
    ],
)
def test_a_diagnostic_names_the_line(source, line, cause, click):
    with pytest.raises(ChainfoldError, match=cause) as raised:
        compile_chain(read_chain(click(source)), Options("software"))
    assert raised.value.place.line == line


def test_compounds_that_multiply_are_refused(click):
    classes = "".join(f"elementclass C{n + 1} {{ C{n}; C{n}; }}\n" for n in range(40))
    with pytest.raises(ChainfoldError, match="expand past"):
        read_chain(click("elementclass C0 Idle;" + classes + "C40;" + WIRE))


@pytest.mark.parametrize(
    ("port", "content", "message"),
    [
        ("nowhere", b"", "no entry port 'nowhere'; name one of NF_1.inside"),
        ("inside", b"text", "not a whole pcap"),
        (
            "inside",
            example("isp-edge").with_name("inside.pcap").read_bytes()[:-3],
            "not a whole pcap",
        ),
    ],
    ids=["port", "text", "cut"],
)
def test_replay_refuses_bad_inputs(port, content, message, tmp_path):
    (tmp_path / "in").write_bytes(content)
    arguments = "--via", "ovs", "--in", f"{port}={tmp_path / 'in'}", "-o", tmp_path / "out"
    assert message in chainfold("replay", example("isp-edge"), *arguments, status=2).stderr
    assert not (tmp_path / "out").exists()

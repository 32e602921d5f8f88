"""What trace, assertions, diff, check and the verifier make of a filter's steps."""

import pytest

from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.explain.changes.compare import compare, comparison_lines
from chainfold.synthesizer.explain.lint.check import check
from chainfold.synthesizer.explain.trace.trace import trace, trace_lines
from chainfold.synthesizer.verify.assertions import broken_assertions
from support import filter_steps as steps
from support import packets
from support.filter_steps import INSIDE, OUTSIDE, SERVER, chain_of

NAT = "nat: {napt: {address: 203.0.113.1}}"
LIMITED = "-p udp -m limit --limit 5/s -j"


def traced(chain, port, frame):
    return trace(chain, compile_chain(chain, Options("ovs")), port, frame, True, False)


@pytest.mark.parametrize(
    ("how", "answer"),
    [
        ("tcp-reset", f"tcp {SERVER}:80 > 10.0.0.2:9 flags=rst,ack"),
        ("icmp-admin-prohibited", f"icmp {SERVER} > 10.0.0.2 type=unreachable code=13"),
    ],
)
def test_a_rejected_packet_is_dropped_and_its_answer_goes_back_through_a_nat(tmp_path, how, answer):
    chain = chain_of(tmp_path, [f"-p tcp -j REJECT --reject-with {how}"], before=NAT)
    found = traced(chain, "nat.inside", steps.syn("10.0.0.2:9"))
    [packet] = found["packets"]
    assert packet["agree"] and packet["written"]["outputs"] == packet["compiled"]["outputs"] == []
    assert (
        "\n".join(trace_lines(found, False)).count(f"dropped\n  answered at nat.inside: {answer}")
        == 2
    )


def test_a_trace_says_how_each_step_came_out(tmp_path):
    rules = [
        "-p tcp --syn -j TCPMSS --set-mss 900",
        "-m recent --set",
        "-m limit --limit 3/min -j ACCEPT",
    ]
    found = traced(chain_of(tmp_path, rules, "DROP"), INSIDE, steps.syn("10.0.0.2:9"))
    text = "\n".join(trace_lines(found, False))
    assert found["packets"][0]["agree"] and f"out {OUTSIDE}" in text
    for words in (
        "MSS is now at most 900",
        "set the source in the list DEFAULT",
        "within the limit of 3 in 60 s",
    ):
        assert text.count(words) == 2


@pytest.mark.parametrize(
    ("rules", "holds"),
    [
        (["-p udp -j REJECT"], True),
        ([f"{LIMITED} DROP"], False),
        ([f"{LIMITED} ACCEPT", "-j DROP"], False),
    ],
)
def test_to_an_assertion_a_rejected_packet_is_dropped_and_a_limit_may_pass_any(
    tmp_path, rules, holds
):
    after = f"assertions:\n  no UDP: {{never: {{from: {INSIDE}, entering: udp}}}}\n"
    assert (not broken_assertions(chain_of(tmp_path, rules, after=after))) == holds


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (["-j DROP"], ["-j REJECT"], "rejects it with an ICMP error"),
        (
            [f"{LIMITED} DROP"],
            [f"{LIMITED} ACCEPT", "-p udp -j DROP"],
            "if within a limit of 5 in 1 s",
        ),
        ([f"{LIMITED} DROP"], [f"{LIMITED.replace('5', '4')} DROP"], "if over a limit of 4 in 1 s"),
        ([f"{LIMITED} DROP"], ["-p tcp -j ACCEPT", f"{LIMITED} DROP"], "treat every packet alike"),
    ],
)
def test_diff_tells_steps_apart(tmp_path, old, new, said):
    chains = chain_of(tmp_path / "old", old), chain_of(tmp_path / "new", new)
    assert said in "\n".join(comparison_lines(compare(*chains, print)))


def test_no_rule_is_dead_for_lying_behind_a_limit(tmp_path):
    chain = chain_of(tmp_path, [f"{LIMITED} ACCEPT", "-p udp -j REJECT", "-p udp -j DROP"])
    findings = check(chain, compile_chain(chain, Options("software")).plan, print)["findings"]
    assert [finding["rule"] for finding in findings] == ["-A FORWARD -p udp -j DROP"]


def test_steps_keep_no_chain_on_one_core(tmp_path):
    chain = chain_of(tmp_path, [*steps.LIMIT_RULES, *steps.RECENT_RULES, "-p tcp -j REJECT"])
    compiled = compile_chain(chain, Options("ovs"))
    assert not compiled.plan.pinned
    assert trace(chain, compiled, INSIDE, packets.udp("10.0.0.2:9", f"{SERVER}:11"), False, False)[
        "packets"
    ][0]["agree"]


@pytest.mark.parametrize("side", ["outside", "backup"])
def test_an_answer_leaves_by_the_exit_that_its_packet_came_from(tmp_path, side):
    settings = "exits: [backup], inbound: {rules: [-P FORWARD DROP, -A FORWARD -j REJECT]}"
    chain = chain_of(tmp_path, [], settings=settings)
    [packet] = traced(chain, f"fw.{side}", steps.syn("10.0.0.2:9"))["packets"]
    assert packet["agree"] and [a["port"] for a in packet["written"]["answers"]] == [f"fw.{side}"]

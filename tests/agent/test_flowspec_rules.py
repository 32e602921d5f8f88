"""FlowSpec rules, read from what BIRD really prints."""

import subprocess
import time

import pytest

from chainfold.agent.flowspec.bird import Bird
from chainfold.agent.flowspec.conditions import bit_tests, ranges
from chainfold.agent.flowspec.rules import rules_in
from chainfold.common.errors import ChainfoldError
from support.isolating import isolated

DISCARD = "0x80060000, 0"
MANY_PORTS = ",".join(map(str, range(1000, 1200, 2)))
CASES = {
    ("dst 10.0.0.0/8; src 192.0.2.1/32; proto 6,17; dport != 53; sport < 1024;", DISCARD): {
        "action": "discard",
        "destination": "10.0.0.0/8",
        "source": "192.0.2.1/32",
        "protocols": [(6, 6), (17, 17)],
        "destination_ports": [(0, 52), (54, 65535)],
        "source_ports": [(0, 1023)],
    },
    ("dst 10.1.0.0/16; port > 24 && < 30 || 40..50,80; length > 999; dscp 4;", DISCARD): {
        "action": "discard",
        "destination": "10.1.0.0/16",
        "ports": [(25, 29), (40, 50), (80, 80)],
        "lengths": [(1000, 65535)],
        "dscps": [(4, 4)],
    },
    ("dst 10.2.0.0/16; tcp flags 0x02/0x12; fragment !is_fragment;", "0x80060000, 0x47435000"): {
        "action": "rate-limit",
        "destination": "10.2.0.0/16",
        "tcp_flags": [(0x02, 0x12)],
        "fragments": [(0, 2)],
    },
    ("dst 10.3.0.0/16; icmp type 8; icmp code 0..3;", "0x80080001, 1"): {
        "action": "redirect",
        "destination": "10.3.0.0/16",
        "icmp_types": [(8, 8)],
        "icmp_codes": [(0, 3)],
    },
    ("dst 10.4.0.0/16; dport < 5 && > 9;", DISCARD): {
        "action": "discard",
        "problem": "no packet has 'dport < 5 && > 9'",
    },
    (f"dst 10.5.0.0/16; dport {MANY_PORTS}; sport 1;", DISCARD): {
        "action": "discard",
        "problem": "it is too long for BIRD to show in full",
    },
}


@isolated
def test_rules_are_read_from_bird(folder):
    routes = "".join(
        f"route flow4 {{ {match} }} {{ bgp_ext_community.add((generic, {action})); }};\n"
        for match, action in CASES
    )
    (folder / "bird.conf").write_text(
        f"router id 192.0.2.1; flow4 table rules; protocol static {{ flow4 {{ table rules; }};\n{routes} }}"
    )
    bird = Bird(folder / "bird.ctl")
    with pytest.raises(ChainfoldError, match="No such file or directory; the last rules stay"):
        bird.routes("rules")
    subprocess.run(["bird", "-c", "bird.conf", "-s", "bird.ctl"], cwd=folder, check=True)
    while len(rules := rules_in(bird.routes("rules"))) < len(CASES):
        time.sleep(0.01)
    assert all(rule.pop("text").startswith("flow4 { dst 10.") for rule in rules)
    assert rules == list(CASES.values()), rules
    with pytest.raises(ChainfoldError, match=r"table missing at .*syntax error"):
        bird.routes("missing")
    assert len(rules_in(bird.routes("rules"))) == len(CASES)


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("!0x0/0x12", lambda bits: bits & 0x12),
        ("!0x12/0x12 && 0x0/0x1", lambda bits: bits & 0x12 != 0x12 and not bits & 1),
        (
            "!!is_fragment || dont_fragment && !last_fragment",
            lambda bits: bits & 2 or bits & 9 == 1,
        ),
    ],
)
def test_bit_tests_pass_just_what_the_text_does(text, passes):
    tests = bit_tests(text, 0xFF)
    for bits in range(256):
        assert any(bits & mask == value for value, mask in tests) == bool(passes(bits))


def test_constant_conditions():
    assert ranges("true 0", 63) == [(0, 63)]
    assert ranges("false 0 || 7", 63) == [(7, 7)]


@pytest.mark.parametrize(
    ("route", "problem"),
    [
        ("flow4 { dst 10.0.0.0/8; label 5; } ", "'label 5' cannot be read"),
        ("flow4 { dst 10.0.0.0/8; dport ~ 5; } ", "'dport ~ 5' cannot be read"),
        ("flow4 { tcp flags 0x100/0x100; } ", "'tcp flags 0x100/0x100' cannot be read"),
        ("flow4 { dport 1; dport 2; } ", "'dport 2' repeats a part"),
        ("flow4 { dst 10.0.0.0/8; } unreachable", "BIRD found it invalid"),
        ("flow6 { dst 2001:db8::/32; } ", "it is for IPv6"),
    ],
)
def test_a_rule_that_cannot_be_read_is_never_widened(route, problem):
    [rule] = rules_in(
        f"{route} [peer 12:00:00] * (100)\n\tBGP.ext_community: (generic, 0x80060000, 0x0)\n"
    )
    assert rule.keys() == {"text", "action", "problem"} and rule["problem"] == problem

"""Failures that other NATs and ACL compilers have had. docs/conformance.md lists them all."""

import json
import random
from ipaddress import IPv4Address, IPv4Network

import pytest

from support.carrier import A, X, chain_text, fragments, with_header
from support.packets import ACK, SYN, icmp, ipv4, parse, tcp, udp
from support.running import BMV2, SLOW, chainfold, replay, scenario

SWITCHES = ["ovs", BMV2]


def firewall(*rules):
    return json.dumps({"functions": {"fw": {"firewall": {"outbound": {"rules": rules}}}}})


@pytest.mark.parametrize("via", ["software", *SWITCHES])
def test_no_inside_source_leaves_whatever_the_flags_or_the_damage(via, write):
    rng = random.Random(1)
    frames = [tcp(f"{A}:{1000 + flags % 7}", f"{X}:80", flags=flags) for flags in range(256)]
    frames += [ipv4(protocol, f"{A}:1", f"{X}:2") for protocol in range(256)]
    frames += [icmp(A, X, kind, payload=udp(f"{X}:1", f"{A}:2")[14:]) for kind in range(20)]
    for whole in tcp(f"{A}:1", f"{X}:2"), udp(f"{A}:1", f"{X}:2"), icmp(A, X):
        frames += [whole[:size] for size in range(30, len(whole))]
        frames += [with_header(whole, length) for length in (0, 19, 20, 21, 27, 9999)]
        frames += [with_header(whole, fragment=word) for word in (1, 0x2000, 0x2001, 0xFFFF)]
        for at in rng.choices([*range(14, 26), *range(34, len(whole))], k=60):
            frames.append(whole[:at] + rng.randbytes(1) + whole[at + 1 :])
    frames.append(udp(f"{A}:1", "198.51.100.53:53"))
    chain = write(chain_text(exempt="198.51.100.53"))
    left = replay(chain, via, [("inside", frame) for frame in frames], "--rewriters", 2)["outside"]
    shown = [f for f in left if IPv4Address(f[26:30]) not in IPv4Network("203.0.113.0/30")]
    assert shown == frames[-1:] and len(left) > 100


def test_running_out_of_ports_trips_no_sanitizer(edge, sanitized, monkeypatch):
    monkeypatch.setenv("CHAINFOLD_REWRITER", str(sanitized / "chainfold-rewriter"))
    forwards = [{"public": f"203.0.113.1:{n}", "to": "100.64.9.9"} for n in (2000, 2001)]
    for settings, free in ({}, 4), ({"forwards": forwards}, 0):
        nat = edge(pool="203.0.113.1", ports="2000-2001", **settings)
        flows = [make(f"100.64.0.{n}:5000", f"{X}:53") for n in range(50) for make in (udp, tcp)]
        assert len(nat.out(*flows)) == free
        assert nat.drops["no_free_port"] == 100 - free


@pytest.mark.parametrize("via", SWITCHES)
def test_first_and_later_fragments_meet_port_rules(via, write):
    chain = write(firewall("deny udp any any eq 69", "permit udp any any eq 53"))
    wanted, denied = (fragments(udp(f"{A}:1", f"{X}:{n}", payload=bytes(1500))) for n in (53, 69))
    result = replay(chain, via, [("inside", frame) for frame in (*wanted, denied[0])])
    assert result["outside"] == wanted


@pytest.mark.parametrize("via", SWITCHES)
def test_a_rule_on_port_and_flags_holds_through_the_switchs_cache(via, write):
    chain = write(firewall("permit tcp any any eq 80 established", "permit tcp any any eq 22"))
    frames = [tcp(f"{A}:1", f"{X}:{n}", flags=f) for n in (80, 81, 22) for f in [SYN, ACK] * 3]
    result = replay(chain, via, [("inside", frame) for frame in frames])
    assert sorted(result["outside"]) == sorted(frames[1:6:2] + frames[12:])


def test_established_permits_no_port_that_the_rule_does_not_name(write):
    text = json.loads(firewall("permit tcp any any eq 80 established"))
    never = {"from": "inside", "entering": "ip unfrag and not tcp dst port 80"}
    chain = write(json.dumps(text | {"assertions": {"only the web": {"never": never}}}))
    for target in "ovs", "openflow13", "p4":
        assert chainfold("verify", chain, "--target", target).stdout.startswith("proved")


@pytest.mark.parametrize(
    "via",
    [
        "software",
        pytest.param("ovs", marks=SLOW),
        pytest.param("bmv2", marks=[SLOW, pytest.mark.p4]),
    ],
)
def test_a_range_holds_for_all_65536_ports(via, write):
    chain = write(firewall("permit udp any any range 1001 5055", "permit udp any any gt 65000"))
    frames = [("inside", udp(f"{A}:1", f"{X}:{n}"), 1) for n in range(65536)]
    passed = sorted(int(parse(f).target.split(":")[1]) for f in replay(chain, via, frames).frames)
    assert passed == [*range(1001, 5056), *range(65001, 65536)]


@pytest.mark.parametrize("target", ["ovs", pytest.param("p4", marks=pytest.mark.p4)])
def test_after_any_update_the_tables_equal_a_fresh_install(target):
    held, wanted = zip(*scenario("controller_scenarios", "updates", target), strict=True)
    assert held == wanted

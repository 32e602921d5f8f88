"""Random nftables rulesets, as typed and as nft lists them, against the kernel's own verdicts."""

import os
import random
from dataclasses import replace

import pytest
from test_filters import fates, parse

from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.filter_steps import Reject
from support.nft_kernel import DEVICES, in_kernel
from support.packets import ACK, FIN, ICMP, MF, RST, SYN, TCP, UDP, ipv4, tcp, udp
from support.verdicts import read, verdict

HOSTS = ["10.0.0.1", "10.0.0.6", "10.0.1.9", "10.1.0.1", "192.0.2.7"]
PORTS = [0, 22, 53, 80, 81, 1023, 1024, 65535]
DECLARATIONS = """
set nets { type ipv4_addr; flags interval; elements = { 10.0.0.2-10.0.1.9,
    192.0.2.0/24 comment "lab" }; }
set pairs { type ipv4_addr . inet_service; flags interval; elements = { 10.0.0.0/24 . 22-80, 10.1.0.1 . 1024 }; }
set none { type inet_service; }
map ports { type inet_service : verdict; elements = { 22 : drop, 53 : accept, 1024 : continue }; }
"""
# A `~` stands for a relation.
ANY_PROTOCOL = [
    "ip saddr ~ 10.0.0.0/24", "ip daddr ~ { 10.0.0.1, $far }", "ip saddr ~ @nets", "ip daddr ~ $near",
    "ip daddr ~ 10.0.0.2-10.0.1.8", "ip saddr & 255.0.255.255 ~ 10.0.0.1", "ip saddr >= 10.0.1.9",
    "ip ttl ~ 5", "ip ttl < 64", "ip dscp ~ ef", "ip ecn ~ ect1", "ip length ~ 44-60", "meta length gt 44",
    "ip frag-off & 0x1fff ~ 0", "ip frag-off & 0x3fff ~ 0", "ip frag-off ~ 100", "ip hdrlength ~ 6",
    'iifname ~ "lan*"', 'oifname ~ { "wan0", "eth0" }', "iif ~ lan0", "oif ~ lo", "meta protocol ~ ip",
    'iifname . ip saddr { "lan0" . 10.0.0.1, "eth0" . 10.0.0.6 }', "meta mark ~ 1", "mark & 2 ~ 2",
    "@nh,120,8 ~ 1", "counter", 'log prefix "a; }" level info', "meta mark set 1", "meta mark set mark | 2",
]  # fmt: skip
BY_PROTOCOL = {
    "tcp": [
        "tcp dport ~ ssh", "tcp sport ~ { 53, 1024-65535 }", "tcp dport <= 80", "tcp dport ~ @none",
        "tcp flags syn", "tcp flags ~ syn,ack", "tcp flags ~ syn / syn,ack", "tcp flags ! fin,rst",
        "tcp flags & (fin|rst) ~ rst", "tcp flags ~ { syn, syn|ack }", "tcp flags & (syn | ack) != 0",
        "ip daddr . tcp dport ~ @pairs", "tcp doff ~ 5",
    ],
    "udp": ["udp dport ~ 53", "udp sport ~ 81-1023", "udp length > 12", "ip saddr . udp sport ~ @pairs"],
    "icmp": ["icmp type ~ echo-request", "icmp code ~ 4", "icmp type . icmp code ~ { 3 . 3, 0 . 0 }"],
    "": [
        "ip protocol ~ { tcp, gre }", "meta l4proto ~ udp", "meta l4proto { tcp, udp } th dport ~ 22-53",
        "meta l4proto { tcp, udp } @th,4,12 ~ 53",
    ],
}  # fmt: skip


def random_rule(rng, later, is_ttl_known):
    protocol = rng.choice(["tcp", "tcp", "udp", "icmp", "", ""])
    common = [each for each in ANY_PROTOCOL if is_ttl_known or "ttl" not in each]
    words = rng.sample(common, rng.randint(0, 2))
    words += rng.sample(BY_PROTOCOL[protocol], rng.randint(not words, 1 + bool(protocol)))
    verdicts = ["accept", "accept", "drop", "return", "continue"]
    verdicts += [f"{how} {name}" for name in later for how in ("jump", "jump", "goto")]
    one, other = rng.sample(verdicts, 2)
    verdicts += ["reject", "reject with icmp type admin-prohibited", "jump { ip ecn 1 drop; }"]
    verdicts += [f"ip saddr vmap {{ 10.0.0.0/24 : {one}, 192.0.2.7 : {other} }}"] * 2
    verdicts += ["tcp dport vmap @ports", "reject with tcp reset"] * (protocol == "tcp")
    last = rng.choice(verdicts)
    if "vmap" in last:
        words = [word for word in words if "mark set" not in word]
    return " ".join(w.replace("~", rng.choice(["", "", "==", "!="])) for w in [*words, last])


def random_table(rng, name):
    lines = [f"table {rng.choice(['ip', 'inet'])} {name} {{", DECLARATIONS]
    hook = "forward" if name == "main" else rng.choice(["prerouting", "forward", "postrouting"])
    chains = ["base", "a", "b"] if name == "main" else ["base"]
    for n, chain in enumerate(chains):
        lines.append(f"chain {chain} {{")
        if chain == "base":
            policy = rng.choice(["accept", "accept", "drop"]) if name == "main" else "accept"
            priority = rng.choice(["filter", "-5", "filter + 5"])
            lines.append(f"type filter hook {hook} priority {priority}; policy {policy};")
        count = rng.randint(3, 6) if name == "main" else 2
        rules = (random_rule(rng, chains[n + 1 :], hook != "prerouting") for _ in range(count))
        lines += [*(rule for rule in rules if hook == "forward" or "reject" not in rule), "}"]
    return "\n".join([*lines, "}\n"])


def random_ruleset(rng):
    variables = "define far = { 10.1.0.0/16, 192.0.2.7 }\ndefine near = 10.0.0.6\n"
    return variables + "".join(random_table(rng, name) for name in rng.sample(["main", "other"], 2))


def random_frame(rng):
    proto = rng.choice([TCP, TCP, UDP, ICMP, 47])
    sport = rng.choice([0x0800, 0x0303, 0x0304, 0] if proto == ICMP else PORTS)
    source, destination = rng.sample(HOSTS, 2)
    return ipv4(
        proto,
        f"{source}:{sport}",
        f"{destination}:{rng.choice(PORTS)}",
        ttl=rng.choice([5, 63, 64]),
        tos=rng.choice([0, 0x10, 0x11, 46 << 2]),
        flags=rng.choice([0, SYN, SYN | ACK, ACK, RST, FIN | RST]),
        fragment=rng.choice([0, 0, 0, MF, MF | 2, 100]),
        options=rng.choice([b"", b"", b"\1\1\1\1"]),
        payload=rng.choice([b"data", bytes(24)]),
    )


def agrees(ours, kernels):
    """Linux does not answer every packet that it rejects, such as an ICMP error."""
    return ours == kernels or (isinstance(ours, Reject) and kernels is None)


FIRST, END = map(int, os.environ.get("CHAINFOLD_SEEDS", "4:101").split(":"))


@pytest.mark.parametrize(
    "seeds", [range(1, 4), pytest.param(range(FIRST, END), marks=pytest.mark.slow)]
)
def test_random_rulesets_get_the_kernels_verdicts(seeds):
    rngs = map(random.Random, seeds)
    jobs = [(random_ruleset(rng), [random_frame(rng) for _ in range(200)]) for rng in rngs]
    seen = set()
    for seed, (text, frames), (listed, expected) in zip(seeds, jobs, in_kernel(jobs), strict=True):
        assert expected, f"seed {seed}: {listed}"
        seen.update(expected)
        for source in text, listed:
            rules = read(source, **DEVICES)
            for frame, kernels in zip(frames, expected, strict=True):
                assert agrees(verdict(rules, frame), kernels), f"{seed} {frame.hex()}\n{source}"
        if seed % 8 == 0 and len(rules.stages) == 1:
            passed = [fate if fate == 0 else None for fate in expected]
            assert fates(parse(text, **DEVICES), frames) == passed, f"seed {seed}"
    assert {0, None} < seen


STATE_TESTS = [
    "new", "established,related", "!= new", "== established", "! invalid,new", "{ new, untracked }",
    "!= { established, invalid }", "!= established,related", "& (new | invalid) == 0",
    "vmap { established : accept, invalid : drop, * : goto last }",
]  # fmt: skip


@pytest.mark.slow
def test_tests_of_the_state_get_the_kernels_verdicts():
    jobs, states = [], [State.NEW, State.ESTABLISHED, State.INVALID, State.UNTRACKED]
    for port, test in enumerate(STATE_TESTS, 1000):
        text = f"""table inet t {{
            chain early {{ type filter hook prerouting priority raw; udp dport 9 notrack; }}
            chain last {{ reject; }}
            chain c {{ type filter hook forward priority 0; policy drop
                udp dport 7 accept
                ct state {test} {"accept" * ("vmap" not in test)}
            }}
        }}"""
        frames = [
            udp(f"10.0.0.1:{port}", "10.0.0.6:7"),
            udp(f"10.0.0.1:{port}", "10.0.0.6:8"),
            udp("10.0.0.6:7", f"10.0.0.1:{port}"),
            tcp(f"10.0.0.1:{port}", "10.0.0.6:8", flags=SYN | FIN),
            udp(f"10.0.0.1:{port}", "10.0.0.6:9"),
        ]
        jobs.append((text, frames))
    for (text, frames), (listed, expected) in zip(jobs, in_kernel(jobs), strict=True):
        rules = read(text)
        assert expected, listed
        assert [verdict(rules, *each) for each in zip(frames[1:], states, strict=True)] == expected[
            1:
        ], text
        assert [verdict(replace(rules, stages=(rules.untracked,)), f) for f in frames[3:]] == [
            None,
            0,
        ]

"""iptables imports, in the real rewriter, against the kernel's own iptables.

Run as a program, this file is the kernel's side: it forwards packets between two TUN devices in a
namespace of its own.
"""

import contextlib
import fcntl
import json
import os
import random
import re
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest
from test_filters import IPTABLES, entries, fates, meaning, parse, refusal

from chainfold.topologies.runtime import processes
from chainfold.topologies.runtime.namespace import run_isolated
from support.isolating import ENVIRONMENT
from support.packets import ACK, FIN, ICMP, MF, RST, SYN, TCP, UDP, checksum, ipv4, tcp
from support.running import need, slow_but

DEVICES = {"in_interface": "lan0", "out_interface": "wan0"}
TUNSETIFF, TUN_WITHOUT_PREFIX = 0x400454CA, 0x1001
UNAVAILABLE = 77
HOSTS = ["10.0.0.1", "10.0.0.6", "10.0.1.9", "10.1.0.1", "192.0.2.7"]
PORTS = [0, 22, 53, 80, 81, 1023, 1024, 65535]


def open_tun(name):
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), TUN_WITHOUT_PREFIX))
    processes.run("ip", "link", "set", name, "up")
    return device


def forwards(inward, outward, frame):
    """The FORWARD chain sees the TTL after the hop, so the packet is sent with one more."""
    packet = bytearray(frame[14:])
    packet[8] += 1
    packet[10:12] = bytes(2)
    packet[10:12] = checksum(bytes(packet[: 4 * (packet[0] & 15)])).to_bytes(2)
    os.write(inward, packet)  # The kernel has dealt with it when this returns.
    came = []
    with contextlib.suppress(BlockingIOError):
        while True:
            came.append(os.read(outward, 2000)[12:])
    return frame[26:] in came


def serve(job, _folder):
    program, tables = job
    load = [f"{program}-restore"]
    if subprocess.run(load, input=b"*filter\n:FORWARD DROP [0:0]\nCOMMIT\n").returncode:
        return UNAVAILABLE
    for setting, value in (
        ("ip_forward", 1),
        ("conf/all/rp_filter", 0),
        ("conf/default/rp_filter", 0),
    ):
        Path("/proc/sys/net/ipv4", setting).write_text(str(value))
    inward, outward = map(open_tun, DEVICES.values())
    processes.run("ip", "route", "add", "default", "dev", DEVICES["out_interface"])
    answers = []
    for text, frames in tables:
        subprocess.run(load, input=text.encode(), check=True)
        saved = subprocess.check_output([f"{program}-save", "-c"], text=True)
        answers.append((saved, [forwards(inward, outward, bytes.fromhex(f)) for f in frames]))
    json.dump(answers, sys.stdout)
    return 0


def in_kernel(program, tables):
    """For each (text, frames): the text as the kernel saves it, and each frame's fate."""
    need(f"{program}-restore", "ip")
    if not Path("/dev/net/tun").exists():
        pytest.skip("iptables is not compared with the kernel: there is no /dev/net/tun")
    job = program, [(text, [frame.hex() for frame in frames]) for text, frames in tables]
    done = subprocess.run(
        [sys.executable, __file__],
        input=json.dumps(job),
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | ENVIRONMENT,
    )
    if done.returncode == UNAVAILABLE:
        pytest.skip(f"this kernel cannot run {program}: {done.stderr}")
    assert done.returncode == 0, done.stderr
    return [(saved, [0 if f else None for f in found]) for saved, found in json.loads(done.stdout)]


def random_rule(rng, targets):
    def maybe(chance, option, *values):
        return f"{'! ' * (rng.random() < 0.3)}{option} {rng.choice(values)} " * (
            rng.random() < chance
        )

    def load(chance, module, option, *values):
        return f"-m {module} {maybe(1, option, *values)}" * (rng.random() < chance)

    nets = [
        "10.0.0.0/8",
        "10.0.0.0/24",
        "10.0.0.1",
        "192.0.2.0/255.255.255.0",
        "10.0.0.1/255.0.255.255",
    ]
    text = maybe(0.4, "-s", *nets) + maybe(0.3, "-d", *nets) + maybe(0.1, "-f", "")
    text += maybe(0.1, "-i", "lan0", "lan+", "eth0") + maybe(0.1, "-o", "wan0", "lan+")
    protocol = rng.choice(["tcp", "tcp", "udp", "icmp", "", ""])
    text += f"-p {protocol} " if protocol else maybe(0.3, "-p", "tcp", "47")
    if protocol in ("tcp", "udp"):
        text += maybe(0.2, "--sport", "53", "1024:", ":80") + maybe(
            0.4, "--dport", "ssh", "80:1023"
        )
    if protocol == "tcp":
        text += maybe(0.15, "--syn", "") or maybe(
            0.2, "--tcp-flags", "SYN,ACK ACK", "ALL NONE", "FIN,RST RST"
        )
    if protocol in ("tcp", "udp"):
        text += load(
            0.25,
            "multiport",
            rng.choice(["--sports", "--dports", "--ports"]),
            "22,80",
            "53,81:1024",
        )
    if protocol == "icmp":
        text += maybe(0.8, "--icmp-type", "echo-request", "3", "3/4", "port-unreachable")
    text += load(0.1, "iprange", rng.choice(["--src-range", "--dst-range"]), "10.0.0.2-10.0.1.9")
    text += load(0.05, "ttl", "--ttl-eq", 5) + "-m ttl --ttl-lt 64 " * (rng.random() < 0.05)
    text += load(0.05, "dscp", "--dscp", 46, 0) + load(
        0.05, "tos", "--tos", "Minimize-Delay", "0x01/0x03"
    )
    text += load(0.05, "length", "--length", "44", "45:100")
    return (
        text + '-m comment --comment "a \\" -j DROP" ' * (rng.random() < 0.1) + rng.choice(targets)
    )


def random_table(rng):
    chains = ["FORWARD", "a", "b", "c"]
    lines = ["*filter", f":FORWARD {rng.choice(['ACCEPT', 'DROP'])} [0:0]"]
    lines += [f":{name} - [0:0]" for name in chains[1:]]
    lines += ["-A FORWARD -s 10.0.0.0/16 -j a", "-A a -d 10.0.0.0/24 -j b"]
    for n, name in enumerate(chains):
        targets = [
            "-j ACCEPT",
            "-j ACCEPT",
            "-j DROP",
            "-j REJECT",
            "-j LOG",
            "",
            *["-j RETURN"] * (1 + 2 * (n > 0)),
        ]
        targets += [f"{how} {later}" for later in chains[n + 1 :] for how in ("-j", "-j", "-g")]
        lines += [f"-A {name} {random_rule(rng, targets)}" for _ in range(rng.randint(3, 6))]
    # Packets that fall through get both fates, so that falling through by mistake shows.
    last = ["-A FORWARD -m ttl --ttl-eq 5 -j DROP", "-A FORWARD -m ttl --ttl-eq 63 -j ACCEPT"]
    return "\n".join([*lines, *last, "COMMIT", ""])


def random_frame(rng):
    proto = rng.choice([TCP, TCP, UDP, ICMP, 47])
    sport = rng.choice([0x0800, 0x0303, 0x0304, 0] if proto == ICMP else PORTS)
    return ipv4(
        proto,
        f"{rng.choice(HOSTS)}:{sport}",
        f"{rng.choice(HOSTS)}:{rng.choice(PORTS)}",
        ttl=rng.choice([5, 63, 64]),
        tos=rng.choice([0, 0x10, 0x11, 46 << 2]),
        flags=rng.choice([0, SYN, SYN | ACK, ACK, RST, FIN | RST]),
        fragment=rng.choice([0, 0, 0, MF, MF | 2, 100]),
        options=rng.choice([b"", b"", b"\1\1\1\1"]),
        payload=rng.choice([b"data", bytes(24)]),
    )


SEEDS = range(*map(int, os.environ.get("CHAINFOLD_SEEDS", "0:6").split(":")))


@pytest.mark.parametrize("program", slow_but(["iptables-nft", "iptables-legacy"], "iptables-nft"))
def test_imports_agree_with_the_kernel(program):
    rngs = [random.Random(f"{program} {seed}") for seed in SEEDS]
    tables = [(random_table(rng), [random_frame(rng) for _ in range(400)]) for rng in rngs]
    if program == "iptables-nft":  # 1.8.9 merges these two negations into one, unlike the manual.
        tables = [(re.sub(r"! (--sport \S+ ! --dport)", r"\1", t), f) for t, f in tables]
    answers = in_kernel(program, tables)
    for n, ((text, frames), (saved, expected)) in enumerate(zip(tables, answers, strict=True)):
        source = saved if n % 2 else text
        found = fates(parse(source, **DEVICES), frames)
        wrong = [
            f.hex() for f, ours, its in zip(frames, found, expected, strict=True) if ours != its
        ]
        assert not wrong, f"seed {SEEDS[n]}:\n{source}"
    assert sum(len(set(expected)) == 2 for _, expected in answers) > len(answers) / 2


def table(*rules, chains=("user",)):
    declared = "".join(f":{name} - [0:0]\n" for name in chains)
    return f"*filter\n:FORWARD DROP [0:0]\n{declared}" + "\n".join([*rules, "COMMIT\n"])


def test_a_return_before_a_long_list_is_not_copied_and_agrees_with_the_kernel():
    rules = [
        "-A FORWARD -p tcp -j user",
        "-A user -s 10.0.0.0/24 -j RETURN",
        "-A user -f -j RETURN",
    ]
    rules += [
        "-A user -p tcp ! --dport 22 -d 10.1.0.0/16 -j RETURN",
        "-A user -d 10.0.0.0/8 -j DROP",
    ]
    rules += [f"-A FORWARD -p tcp --sport {port} -j ACCEPT" for port in range(1, 100)]
    text, rng = table(*rules, "-A FORWARD -f -j ACCEPT"), random.Random(0)
    frames = [random_frame(rng) for _ in range(1000)]
    cases = parse(text)
    assert len(cases) < 1.1 * len(rules) + 5
    assert fates(cases, frames) == in_kernel("iptables-nft", [(text, frames)])[0][1]


def test_a_tcp_fragment_at_offset_one_is_treated_as_nf_tables_does():
    text = table("-A FORWARD -p tcp --dport 22 -j DROP", "-A FORWARD -j ACCEPT")
    job = [(text, [tcp("10.0.0.1:1", "10.0.0.6:80", fragment=1)])]
    assert fates(parse(text), job[0][1]) == in_kernel("iptables-nft", job)[0][1] == [0]
    assert in_kernel("iptables-legacy", job)[0][1] == [None]


@pytest.mark.parametrize("target", ["ovs", "p4"])
def test_user_chains_cost_about_an_entry_a_rule(target):
    rules = [f"-A user -s 10.0.{n}.0/24 -j RETURN" for n in range(100)] + ["-A user -j DROP"]
    rules += ["-A FORWARD -p tcp -m tcp --dport 22 -j user"]
    rules += [f"-A FORWARD -d 10.1.{n}.0/24 -p tcp -j ACCEPT" for n in range(200)]
    assert len(rules) <= entries(parse(table(*rules)), target) <= 1.2 * len(rules)


def test_other_tables_and_chains_and_rules_that_decide_nothing_are_not_in_the_way():
    idle = [
        "-A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT",
        "-A FORWARD -i docker0 -m conntrack --ctstate ESTABLISHED -j ACCEPT",
        '-A FORWARD -m limit --limit 5/min --limit-burst 9 -j LOG --log-prefix "denied: "',
    ]
    text = IPTABLES.replace("COMMIT", "\n".join([*idle, "COMMIT"])).replace("\n-A", "\n[5:300] -A")
    nat = "*nat\n:POSTROUTING ACCEPT [0:0]\n-A POSTROUTING -j MASQUERADE\nCOMMIT\n"
    assert meaning(parse(nat + text, **DEVICES)) == meaning(parse(IPTABLES))


def test_a_listing_of_commands_is_carried_out():
    listing = "$ sudo iptables -S\n-P INPUT DROP\n-A INPUT -j ACCEPT\n-F INPUT\n-A INPUT -p udp -j ACCEPT\niptables -I INPUT -s 1.1.1.1 -j DROP"
    saved = table("-A FORWARD -s 1.1.1.1/32 -j DROP", "-A FORWARD -p udp -j ACCEPT")
    assert meaning(parse(listing, chain="INPUT")) == meaning(parse(saved))
    assert "says nothing of chain FORWARD" in refusal(listing)


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("-A FORWARD -m conntrack --ctstate OLD -j ACCEPT", "is not a state"),
        ("-A FORWARD -m quota --quota 1 -j ACCEPT", "'quota' cannot be compiled"),
        ("-A FORWARD -m string --string x -j DROP", "not among the supported matches"),
        ("-A FORWARD -p tcp --tcp-option 2 -j DROP", "'--tcp-option' is not a supported option"),
        ("-A FORWARD -j NFQUEUE", "'NFQUEUE' is neither a user chain nor"),
        ("-A FORWARD -i eth0 -j ACCEPT", "set 'in_interface'"),
        ("-A FORWARD -m multiport --dports 1,2 -j ACCEPT", "add '-p tcp'"),
        ("-A FORWARD -s example.org -j ACCEPT", "'example.org' is not an IPv4 address"),
        ("-A user -j user\n-A FORWARD -j user", "jumps back to itself"),
        ("-A other -j ACCEPT", "'other' is not declared"),
        ('-A FORWARD -m comment --comment "open -j DROP', "a quotation never ends"),
        ("A FORWARD -j DROP", "does not start a rule"),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_its_line(rule, words):
    message = refusal(table(rule))
    assert message.startswith("rules:4: ")
    assert words in message


def test_a_table_that_is_cut_short_is_refused():
    assert "has no COMMIT" in refusal(IPTABLES.removesuffix("COMMIT\n"))


@pytest.mark.parametrize(
    ("depth", "jumps", "words"), [(99, 1, "nest over 32"), (30, 2, "600,000 steps")]
)
def test_chains_that_expand_too_far_are_refused_in_seconds(depth, jumps, words):
    rules = [f"-A c{n} -j c{n + 1}" for n in range(depth) for _ in range(jumps)]
    rules.append(f"-A c{depth} -s 10.0.0.1 -j DROP")
    text = table("-A FORWARD -s 10.0.0.2 -j c0", *rules, chains=[f"c{n}" for n in range(depth + 1)])
    started = time.process_time()
    assert words in refusal(text)
    assert time.process_time() - started < 10


if __name__ == "__main__":
    job = json.load(sys.stdin)
    sys.exit(run_isolated(lambda folder: serve(job, folder)))

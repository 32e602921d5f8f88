"""The interpreter's answers, clamped SYNs, buckets and lists are those of Linux itself."""

import random

import pytest

from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.interpreter import Interpreter
from support import filter_steps as steps
from support import packets
from support.stateful import linux

ADDRESS = "192.0.0.8"  # The source of Linux's ICMP errors, where no interface has an address.
NFTABLES = "table ip t {\nchain c {\ntype filter hook forward priority 0\n%s\n}\n}\n"


def compared(folder, rules, sent, dialect="iptables"):
    """What Linux sends, and what the firewall does with the packets once they are routed."""
    text = steps.saved(rules) if dialect == "iptables" else NFTABLES % "\n".join(rules)
    traffic = [(False, frame, ()) for frame in sent]
    [answer] = linux.run([linux.Job(dialect, text, traffic, setup="route add default dev lan0\n")])
    path = steps.chain_file(folder, [], settings=f"address: {ADDRESS}")
    (folder / "rules.v4").write_text(text)
    interpreter = Interpreter(read_chain(path))
    outputs = [
        (port.removeprefix("fw."), frame)
        for each in sent
        for port, frame in interpreter.send(steps.INSIDE, frames.decrement(each))
    ]
    return [[(port, packet(frame)) for port, frame in side] for side in (answer.outputs, outputs)]


def packet(frame):
    """Without the Ethernet header, padding, and an ICMP error's random identification."""
    if frame[23] == packets.ICMP:
        frame = steps.patched(frame, 18, bytes(2))
    return packets.canonical(frame)[14 : 14 + frames.number(frame, 16, 2)].hex()


@pytest.mark.parametrize(
    "how",
    ["-p tcp -j REJECT --reject-with tcp-reset", "-j REJECT --reject-with icmp-host-prohibited"],
)
def test_the_same_packets_get_the_same_answers(tmp_path, how):
    theirs, ours = compared(tmp_path, [how, "-j DROP"], steps.rejected())
    assert ours == theirs and len(ours) > 20


@pytest.mark.slow
def test_one_address_gets_as_many_icmp_errors_at_once(tmp_path):
    sent = [packets.udp("10.0.0.2:9", f"{steps.SERVER}:{port}") for port in range(1, 20)]
    theirs, ours = compared(tmp_path, ["-j REJECT"], sent)
    assert ours == theirs and len(ours) == 6


@pytest.mark.slow
@pytest.mark.parametrize("size", [1400, 500])
def test_syns_are_clamped_alike(tmp_path, size):
    rule = f"-p tcp --tcp-flags SYN SYN -j TCPMSS --set-mss {size}"
    syns = steps.syns()
    odd = syns.pop("at an odd offset")  # Linux leaves that with a wrong checksum.
    theirs, ours = compared(tmp_path, [rule], syns.values())
    assert ours == theirs and len(ours) == len(syns) - 2
    [(_, clamped)] = Interpreter(steps.chain_of(tmp_path, [rule])).send(steps.INSIDE, odd)
    assert packets.checksums_hold(clamped) and steps.mss(size) in clamped


@pytest.mark.slow
def test_lists_and_buckets_let_the_same_packets_pass(tmp_path):
    sent = steps.among_few_hosts(random.Random(1), 1000)
    theirs, ours = compared(tmp_path, [*steps.RECENT_RULES, *steps.LIMIT_RULES], sent)
    assert ours == theirs and 200 < len(ours) < 800


@pytest.mark.slow
def test_nftables_adds_no_option(tmp_path):
    sent = [steps.syns()[name] for name in ("large", "small", "no option", "other options")]
    rule = "tcp flags syn tcp option maxseg size set 500"
    theirs, ours = compared(tmp_path, [rule], sent, "nftables")
    assert ours == theirs and len(ours) == 4

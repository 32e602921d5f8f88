"""Random chains with a filter's steps are proved, and run as interpreted, also behind a switch."""

import random

import pytest

from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.reference.interpreter import Interpreter
from support import filter_steps as steps
from support import packets
from support.filter_steps import INSIDE, SERVER
from support.resident import resident
from support.running import BMV2, SLOW, chainfold, replay

ROUTER = """rt: {router: {routes: [default 192.0.2.2], interfaces: {
      inside: {address: 10.0.0.1/24, mac: "02:00:00:00:aa:01", neighbours: {
        10.0.0.2: "02:00:00:00:aa:02", 10.0.0.3: "02:00:00:00:aa:03"}},
      outside: {address: 192.0.2.1/24, neighbours: {192.0.2.2: "02:00:00:00:bb:02"}}}}}"""
NAT = "nat: {napt: {address: 203.0.113.1}}"
TESTS = [
    "",
    "-m limit --limit 1/hour --limit-burst 4",
    "-m hashlimit --hashlimit-above 1/hour --hashlimit-burst 2 --hashlimit-mode srcip --hashlimit-name a",
    "-m recent --set",
    "-m recent --update --hitcount 3",
    "-m recent ! --rcheck --rdest",
    "-m recent --remove",
]
TARGETS = ["-j ACCEPT", "-j DROP", "-j REJECT", "-j REJECT --reject-with icmp-host-prohibited"]
TCP_TARGETS = ["-j REJECT --reject-with tcp-reset", "--syn -j TCPMSS --set-mss 700"]


def random_rule(rng):
    protocol = rng.choice(["tcp", "tcp", "udp"])
    header = rng.choice(["", "--dport 80", "! --dport 81", "-s 10.0.0.2", "-m ttl --ttl-gt 60"])
    target = rng.choice(TARGETS + TCP_TARGETS * 2 * (protocol == "tcp"))
    flags, _, target = target.partition("-j")
    return f"-p {protocol} {flags} {header} {rng.choice(TESTS)} -j{target}"


def random_frame(rng, port):
    source = f"10.0.0.{rng.choice([2, 3])}:{port}"
    if rng.random() < 0.4:
        return packets.udp(source, f"{SERVER}:{rng.choice([80, 81])}")
    options = rng.choice([b"", steps.mss(1460)])
    flags = rng.choice([packets.SYN, packets.SYN, packets.ACK, packets.RST])
    return steps.syn(source, options, port=rng.choice([80, 81]), flags=flags)


def looks(outputs):
    """Each core numbers its own ICMP errors."""
    return sorted((p, packets.canonical(steps.patched(f, 18, bytes(2)))) for p, f in outputs)


def interpreter_for(chain):
    return Interpreter(chain, lambda options, own: own if own in options else options[0])


@SLOW
@pytest.mark.parametrize("seed", range(12))
def test_a_random_chain_is_proved_and_runs_as_interpreted(seed, tmp_path):
    rng = random.Random(seed)
    rules = [random_rule(rng) for _ in range(rng.randint(3, 6))]
    if seed % 3 == 2:
        rules.insert(rng.randrange(3), "-m conntrack --ctstate ESTABLISHED,INVALID -j ACCEPT")
    before = ["", NAT, ROUTER, f"{NAT}\n  {ROUTER}"][seed % 4]
    path = steps.chain_file(tmp_path, rules, rng.choice(["ACCEPT", "DROP"]), before)
    chainfold("verify", path, "--target", rng.choice(["ovs", "p4", "openflow13"]))
    chain = read_chain(path)
    entry, interpreter = chain.ports[0], interpreter_for(chain)
    with resident(2) as rewriter:
        rewriter.load(compile_chain(chain, Options("software")))
        for frame in (random_frame(rng, port) for port in range(2000, 2080)):
            assert looks(rewriter.send(entry, frame)) == looks(interpreter.send(entry, frame))


@SLOW
@pytest.mark.parametrize("via", ["ovs", BMV2])
def test_two_rewriters_behind_a_switch_share_each_limit_and_list(via, tmp_path):
    rules = [
        *steps.LIMIT_RULES,
        *steps.RECENT_RULES,
        "-p tcp --dport 81 -j REJECT --reject-with tcp-reset",
        "-p tcp --dport 82 -j REJECT",
        "-p tcp --syn -j TCPMSS --set-mss 700",
    ]
    path = steps.chain_file(tmp_path, rules)
    frames = steps.among_few_hosts(random.Random(2), 150)
    frames += [steps.syn(f"10.0.0.{n}:9", port=port) for n in range(2, 8) for port in (80, 81, 82)]
    # One tick apart, since packets that go to different rewriters keep no order.
    inputs = [(INSIDE, frame, 1 + n / 8) for n, frame in enumerate(frames)]
    result = replay(path, via, inputs, "--rewriters", 2)
    interpreter = interpreter_for(read_chain(path))
    expected = [output for frame in frames for output in interpreter.send(INSIDE, frame)]
    assert looks((f"fw.{port}", f) for port in result.records for f in result[port]) == looks(
        expected
    )
    assert len(result["inside"]) == 12 and all(result.packets)

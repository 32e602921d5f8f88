"""Holds a firewall's translations to Linux's own: interpreted, traced, in a rewriter and on switches."""

import random

import pytest

from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.explain.trace.trace import Tracer
from chainfold.synthesizer.frontends.load import read_chain
from support.nat_tables import FILES, MASQUERADE, OWN, REPLIES, WEB, dump, random_file, write_chain
from support.nat_talk import random_talk
from support.packets import ACK, SYN, icmp, ipv4, tcp, udp
from support.resident import resident
from support.running import BMV2, SLOW, chainfold, replay, slow_but
from support.stateful import linux
from support.stateful.datagrams import number_of, reassembled

# The kernel's addresses, and routes for the resets that it sends.
HOST = f"""\
address add {OWN} dev wan0
address add 203.0.113.9 dev wan0
route add default dev wan0
route add 10.0.0.0/8 dev lan0
"""


def comparable(outputs):
    """Each datagram's ends and bytes. A reset has no identification, so it goes by its ports."""
    numbered = [(port, frame) for port, frame in outputs if number_of(frame)]
    found = {(number_of(frame), port, frame[26:34].hex()) for port, frame in numbered}
    found |= {(0, port, frame[26:38].hex()) for port, frame in outputs if not number_of(frame)}
    return found | {(n, size, data.hex()) for n, (_, data, size) in reassembled(numbered).items()}


def short(outputs):
    return [(port.removeprefix("fw."), frame) for port, frame in outputs]


@pytest.fixture(scope="module")
def rewriter():
    with resident(3) as running:
        yield running


@pytest.mark.parametrize("name", slow_but(list(FILES), "by state"))
def test_linux_and_a_rewriter_translate_as_the_interpreter_does(tmp_path, rewriter, name):
    compare(tmp_path, rewriter, FILES[name], seed=1, strays=name != "stateless")


@SLOW
@pytest.mark.parametrize("seed", range(30))
def test_random_tables_translate_as_in_linux(tmp_path, rewriter, seed):
    compare(tmp_path, rewriter, random_file(random.Random(seed)), seed, strays=True)


def compare(folder, rewriter, rules, seed, strays):
    path = write_chain(folder, rules)
    talk = random_talk(path, seed, 50, strays)
    wanted = comparable(talk.outputs)
    job = linux.Job("iptables", rules, talk.sent, setup=HOST)
    [answer] = linux.run([job])
    assert comparable(answer.outputs) == wanted, rules

    rewriter.load(compile_chain(read_chain(path), Options("software")), timed=True)
    rewriter.forget(10**6)
    outputs = [left for sent in talk.sent for left in rewriter.send(f"fw.{sent.port}", sent.frame)]
    assert comparable(short(outputs)) == wanted


@SLOW
@pytest.mark.parametrize("forward", [[], [REPLIES]], ids=["stateless", "stateful"])
def test_flows_outlive_a_change_of_other_rules(tmp_path, rewriter, forward):
    def load(rules):
        chain = read_chain(write_chain(tmp_path, dump(rules, forward, "ACCEPT")))
        rewriter.load(compile_chain(chain, Options("software")), timed=True)

    host, peer = "10.0.0.2", "198.51.100.7"
    one_to_one = "-A PREROUTING -i wan0 -d 203.0.113.9 -j DNAT --to-destination 10.0.0.9"
    load([one_to_one, MASQUERADE])
    rewriter.forget(10**6)
    for frame in udp(f"{host}:500", f"{peer}:500"), icmp(host, peer), ipv4(50, host, peer):
        assert rewriter.send("fw.inside", frame)
    assert rewriter.send("fw.outside", icmp(peer, "203.0.113.9"))
    load([WEB, one_to_one, "-A POSTROUTING -s 10.9.0.0/16 -j SNAT --to 203.0.113.8", MASQUERADE])
    for reply in (
        lambda to: udp(f"{peer}:500", f"{to}:500"),
        lambda to: icmp(peer, to, 0),
        lambda to: ipv4(50, peer, to),
    ):
        assert rewriter.send("fw.outside", reply(OWN)) == [("fw.inside", reply(host))]
    answer = icmp("203.0.113.9", peer, 0)
    assert rewriter.send("fw.inside", icmp("10.0.0.9", peer, 0)) == [("fw.outside", answer)]


@pytest.mark.parametrize(
    "denied", slow_but(["-s 198.51.100.7", "-d 10.0.0.5", "-m ttl --ttl-gt 5", ""], "-d 10.0.0.5")
)
def test_a_new_deny_stops_a_forwarded_connection_unless_it_is_accepted_first(
    tmp_path, rewriter, denied
):
    one_to_one = "-A PREROUTING -i wan0 -d 203.0.113.9 -j DNAT --to-destination 10.0.0.5"
    deny, peer = f"-A FORWARD -i wan0 {denied} -j DROP", "198.51.100.7"

    def load(*forward):
        path = write_chain(tmp_path, dump([WEB, one_to_one, MASQUERADE], forward, "ACCEPT"))
        rewriter.load(compile_chain(read_chain(path), Options("software")), timed=True)

    def talk(port, asking=ACK, answering=ACK):
        client, other = f"{peer}:{port}", f"{peer}:{port + 1}"
        pairs = [
            (tcp(client, f"{OWN}:80", flags=asking), tcp("10.0.0.5:8080", client, flags=answering)),
            (udp(other, "203.0.113.9:53"), udp("10.0.0.5:53", other)),
            (icmp(peer, "203.0.113.9", identifier=port), icmp("10.0.0.5", peer, 0, port)),
        ]
        return [
            rewriter.send("fw.outside", request) and rewriter.send("fw.inside", reply)
            for request, reply in pairs
        ]

    def flow_count():
        return sum(core["flows"] for core in rewriter.wait(rewriter.rewriter.state())["cores"])

    load(REPLIES)
    rewriter.forget(10**6)
    assert all(talk(1000, SYN, SYN | ACK))
    assert all(before := talk(1000))
    load(REPLIES, deny)
    flows = flow_count()
    assert talk(1000) == before
    assert not any(talk(2000, SYN, SYN | ACK))
    assert flow_count() == flows
    load(deny, REPLIES)
    assert not any(talk(1000))


@SLOW
@pytest.mark.parametrize("name", FILES)
def test_a_trace_follows_the_compiled_translations(tmp_path, name):
    path = write_chain(tmp_path, FILES[name])
    talk, chain = random_talk(path, 5, 30), read_chain(path)
    tracer = Tracer(chain, compile_chain(chain, Options("ovs")))
    journeys = [tracer.send(f"fw.{sent.port}", sent.frame) for sent in talk.sent]
    ways = [journey.compiled for journey in journeys]
    outputs = [output for way in ways for output in (*way.outputs, *way.answers)]
    assert comparable(short(outputs)) == comparable(talk.outputs)


@SLOW
@pytest.mark.parametrize("via", ["ovs", BMV2])
@pytest.mark.parametrize("name", ["stateless", "by state"])
def test_a_switch_with_two_rewriters_translates_alike(tmp_path, name, via):
    path = write_chain(tmp_path, FILES[name])
    talk = random_talk(path, 6, 40)
    result = replay(path, via, [(sent.port, sent.frame) for sent in talk.sent], "--rewriters", 2)
    outputs = [(port, frame) for port in result.records for frame in result[port]]
    assert comparable(outputs) == comparable(talk.outputs)


@SLOW
@pytest.mark.parametrize("target", ["ovs", "openflow13", "onos", "p4"])
@pytest.mark.parametrize("name", FILES)
def test_translations_are_proved(tmp_path, name, target):
    path = write_chain(tmp_path, FILES[name])
    chainfold("compile", path, "--target", target, "-o", tmp_path / "out")
    chainfold("verify", path, "--compiled", tmp_path / "out")

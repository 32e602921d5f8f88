"""`chainfold trace`: its two ways against each other, and against the real rewriter and switch."""

import json
import random
from dataclasses import dataclass, replace

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.explain.trace.trace import Journey, Tracer, trace, trace_lines
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.ir.plan import Decision, Drop
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.match import Rule, equal
from chainfold.synthesizer.reference.packet_text import packet_text, parse_packet
from support import packets, random_chains, running
from support.running import chainfold, example, slow_but

WEB = "tcp 10.0.0.5:1234 > 198.51.100.7:443"
TARGETS = ["software", "ovs", "openflow13", "p4"]
WIRE = "FromDevice(a) -> MarkIPHeader(14) -> {} -> Queue -> ToDevice(b);"


def traced(*arguments):
    return json.loads(chainfold("trace", *arguments, "--json").stdout)


def rules(way):
    return [(s["place"].rpartition("/")[2], s["rule"]) for s in way["steps"] if s["rule"]]


def test_a_packet_and_its_reply_name_the_rules_that_decide():
    there, back = traced(example("isp-edge"), "inside", WEB, "--reply")["packets"]
    assert rules(there["written"]) == [
        ("firewall.click:10", "allow src net subscribers"),
        ("router.click:12", "0.0.0.0/0 1"),
    ]
    assert back["packet"] == "tcp 198.51.100.7:443 > 203.0.113.1:1234 flags=syn,ack ttl=64"
    for way in back["written"], back["compiled"]:
        assert rules(way)[-1] == ("firewall.click:17", "allow dst net subscribers")
        assert [(out["port"], out["packet"]) for out in way["outputs"]] == [
            ("NF_1.inside", "tcp 198.51.100.7:443 > 10.0.0.5:1234 flags=syn,ack ttl=62")
        ]
    assert [s["where"] for s in there["compiled"]["steps"]][-5:] == [
        "rewriter lookup", "rewriter new flow", "rewriter write", "rewriter exit", "return",
    ]  # fmt: skip


@pytest.mark.parametrize("target", TARGETS)
def test_both_ways_blame_the_same_line_for_a_drop(target):
    mail = "tcp 10.0.0.5:1234 > 198.51.100.7:smtp"
    text = chainfold(
        "trace", example("isp-edge"), "inside", mail, "--reply", "--target", target
    ).stdout
    assert text.count("firewall.click:6  deny tcp dst port smtp") == 2
    assert text.count("  dropped") == 2
    assert text.endswith("Both agree.\nThere is no reply: nothing came out.\n")


def test_idle_elements_are_shown_only_on_request():
    arguments = "trace", example("isp-edge"), "inside", WEB
    assert "Queue" not in chainfold(*arguments).stdout
    assert "Queue: pass" in chainfold(*arguments, "--all").stdout


def test_the_entries_shown_are_those_that_compile_writes(tmp_path):
    running.compile_to(tmp_path, example("isp-edge"), "ovs")
    found = traced(example("isp-edge"), "inside", "udp 10.0.0.5:99 > 198.51.100.7:33500", "--all")
    steps = found["packets"][0]["compiled"]["steps"]
    assert {s["does"] for s in steps} <= set((tmp_path / "flows.txt").read_text().splitlines())
    assert [s["where"] for s in steps] == ["entry", "source_ports", "destination_ports", "ingress", "stage_1"]  # fmt: skip


@pytest.mark.parametrize("via", ["software", "ovs"])
def test_replay_sends_the_bytes_that_the_trace_predicts(via):
    texts = [
        WEB,
        "udp 10.9.0.2:5000 > 198.51.100.9:53 dscp=46",
        "udp 10.9.0.2:5001 > 198.51.100.7:53",
        "udp 10.0.0.6:5002 > 198.51.100.7:53 length=3100",
        "udp 10.0.0.6:5003 > 198.51.100.7:53 length=3100 fragment=df",
        "tcp 10.0.0.7:5004 > 198.51.100.7:80 ttl=2",
        "icmp 10.0.0.5 > 10.0.0.9",
        "gre 10.0.0.5 > 192.168.0.1",
    ]
    chain = read_chain(example("isp-edge"))
    tracer = Tracer(chain, compile_chain(chain, Options(via)))
    journeys = [tracer.send("NF_1.inside", parse_packet(text)) for text in texts]
    journeys += [reply for j in journeys if isinstance(reply := tracer.reply(j), Journey)]
    result = running.replay(example("isp-edge"), via, [(j.port, j.frame) for j in journeys])
    real = sorted((port, frame) for port in ("inside", "outside") for frame in result[port])
    predicted = [(port.partition(".")[2], f) for j in journeys for port, f in j.compiled.outputs]
    assert sorted(predicted) == real
    assert len(real) >= 8
    assert all(journey.agree for journey in journeys)


def random_text(rng, odd):
    proto = rng.choice(["tcp", "tcp", "udp", "udp", "icmp", "gre"])
    ends = rng.sample(random_chains.HOSTS, 2)
    if proto in ("tcp", "udp"):
        ends = [f"{end}:{rng.choice(random_chains.PORTS)}" for end in ends]
    options = f"ttl={rng.choice([1, 2, 3, *[64] * 9])} dscp={rng.choice([0, 0, 1, 46])}"
    options += f" flags={rng.choice(['syn', 'ack'])}" * (proto == "tcp")
    if odd and rng.random() < 0.3:
        options += (
            f" length={rng.choice([68, 340])} fragment={rng.choice(['no', 'df', 'first', 'later'])}"
        )
    return f"{proto} {ends[0]} > {ends[1]} {options}"


@pytest.mark.parametrize("target", slow_but(TARGETS, "ovs", "p4"))
def test_both_ways_agree_on_random_chains(target, tmp_path):
    delivered = answered = 0
    for seed in range(1, 12):
        rng = random.Random(seed)
        chain = read_chain(random_chains.write_chain(rng, tmp_path))
        compiled = compile_chain(chain, Options(target))
        for _ in range(40):
            text, port = random_text(rng, not compiled.deviations), rng.choice(chain.entries)
            tracer = Tracer(chain, compiled)
            journey = tracer.send(port, parse_packet(text))
            assert journey.agree, (seed, port, text)
            delivered += bool(journey.written.outputs)
            if isinstance(reply := tracer.reply(journey), Journey):
                assert reply.agree, (seed, port, text, "reply")
                answered += bool(reply.written.outputs)
    assert delivered > 50 and answered > 25


def test_a_deviation_shows_as_a_difference_until_exact_removes_it(click):
    back = "FromDevice(b) -> MarkIPHeader(14) -> IPFragmenter(1500) -> ToDevice(a);"
    chain = click(WIRE.format("IPFragmenter(1500)") + back)
    arguments = "trace", chain, "a", f"{WEB} length=2000 fragment=df"
    text = chainfold(*arguments).stdout
    assert "THE TWO DIFFER" in text and "oversize-packets" in text
    assert "Both agree." in chainfold(*arguments, "--exact").stdout


def test_a_loop_is_cut_short(click):
    chain = click("FromDevice(a) -> MarkIPHeader(14) -> hop :: DecIPTTL -> hop;")
    text = chainfold("trace", chain, "a", WEB).stdout
    assert "... 26 more steps" in text and "DecIPTTL: drop" in text and "Both agree." in text


def test_defines_reach_the_chain(click):
    chain = click("define($port 80);" + WIRE.format("IPFilter(allow tcp dst port $port)"))
    assert not traced(chain, "a", WEB)["packets"][0]["written"]["outputs"]
    found = traced(chain, "a", WEB, "-D", "port=443", "-D", "unused=1", "--reply")
    assert found["packets"][0]["compiled"]["outputs"][0]["port"] == "NF_1.b"
    assert found["no_reply"] == "the packet left by NF_1.b, where no traffic enters"
    assert "NAME=VALUE" in chainfold("trace", chain, "a", WEB, "-D", "port", status=2).stderr


@dataclass(frozen=True)
class _NewLeaf:
    pass


@pytest.mark.parametrize(
    "node",
    [_NewLeaf(), Decision((Rule((equal(Field("new", 99, 1, "derived"), 1),), Drop()),), Drop())],
)
def test_what_the_trace_does_not_know_ends_its_way(click, node):
    chain = read_chain(click(WIRE.format("Counter")))
    compiled = compile_chain(chain, Options("software"))
    program = replace(compiled.program, plain=dict.fromkeys(compiled.program.plain, node))
    found = trace(
        chain, replace(compiled, program=program), "NF_1.a", parse_packet(WEB), False, False
    )
    assert found["packets"][0]["agree"] is None
    assert "cannot follow" in trace_lines(found, False)[-1]


@pytest.mark.parametrize(
    "text",
    [
        "tcp 10.0.0.5:1234 > 198.51.100.7:443 flags=fin,ack ttl=3 dscp=46 length=101 fragment=df",
        "udp 10.0.0.5:0 > 198.51.100.7:65535 ttl=255 length=28",
        "icmp 10.0.0.5 > 198.51.100.7 type=unreachable code=4 ttl=64",
        "253 0.0.0.0 > 255.255.255.255 ttl=0",
    ],
)
def test_a_packet_is_printed_as_it_was_written(text):
    frame = parse_packet(text)
    assert packet_text(frame) == text
    assert packets.checksums_hold(frame)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "is not a packet"),
        ("tcp 10.0.0.5:1 198.51.100.7:2", "is not a packet"),
        ("tcpx 10.0.0.5:1 > 198.51.100.7:2", "'tcpx' is not a protocol"),
        ("tcp 10.0.0.5 > 198.51.100.7:2", "'10.0.0.5' has no port"),
        ("tcp 10.0.0.256:1 > 198.51.100.7:2", "is not an IPv4 address"),
        ("tcp 10.0.0.5:65536 > 198.51.100.7:2", "from 0 to 65535"),
        ("icmp 10.0.0.5:1 > 198.51.100.7", "icmp has no ports"),
        ("udp 10.0.0.5:1 > 198.51.100.7:2 flags=syn", "only tcp has 'flags'"),
        (f"{WEB} ttl", "ttl needs one value"),
        (f"{WEB} ttl=\u0663", "is not a TTL"),
        (f"{WEB} length=39", "from 40 to"),
        (f"{WEB} colour=\x1b[31m", "'colour' is not an option"),
        (f"{WEB} eth_dst=1:2", "is not a MAC address"),
    ],
)
def test_a_bad_packet_is_refused_with_a_remedy(text, complaint):
    with pytest.raises(ChainfoldError, match=complaint):
        parse_packet(text)


def test_an_unknown_port_is_refused():
    done = chainfold("trace", example("isp-edge"), "up", WEB, status=2)
    assert "name one of NF_1.inside, NF_3.outside" in done.stderr

"""With default settings, no shape of a packet gets round a rule, on any target."""

import json
import os
import random
from collections import defaultdict
from dataclasses import replace
from ipaddress import IPv4Address

import pytest

from chainfold.synthesizer.driver import TARGETS, Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.chain import Forward, Fragment, Gateway
from chainfold.synthesizer.reference.interpreter import Interpreter
from chainfold.synthesizer.report import report
from chainfold.synthesizer.verify.proof import verify
from support import onos, oracle, packets, random_chains, shapes, trials
from support.isolating import isolated
from support.oracle import Exchange
from support.packets import ACK, ICMP, SYN, TCP, UDP
from support.resident import APART
from support.running import BMV2, ROOT, SLOW, chainfold, compile_to, replay, slow_but
from support.shapes import fragments, padded
from support.tenancy import raw_rack

RULES = [
    "deny tcp any any eq 23",
    "deny udp any eq 11211 any",
    "deny udp any any range 135 139",
    "permit tcp any any eq 22 established",
    "deny tcp any any eq 22",
    "permit ip any any",
]
ONOS = pytest.param("onos", marks=SLOW)
DATA = bytes(range(100))
GRE = 47
ASKED = int(os.environ.get("CHAINFOLD_SAMPLES", "0"))
SEEDS = range(ASKED) or [0, *(pytest.param(n, marks=SLOW) for n in range(1, 4))]


def firewall(write, rules):
    return write(json.dumps({"functions": {"fw": {"firewall": {"inbound": {"rules": rules}}}}}))


def replay_on(target, chain, inputs, folder):
    if target != "onos":
        return replay(chain, target, inputs)
    compile_to(folder / "out", chain, "onos")
    return replay(chain, "openflow13", inputs, "--compiled", onos.as_installed(folder / "out"))


def whole(frame):
    return [frame]


# Each shape with a protocol, a pair of ports that is denied, one that is not, and header options.
SHAPES = {
    "whole": (whole, TCP, (999, 23), (999, 80), {}),
    "8-byte fragments": (lambda f: fragments(f, 8), TCP, (999, 23), (999, 80), {}),
    "16-byte fragments": (lambda f: fragments(f, 16), TCP, (999, 23), (999, 22), {"flags": ACK}),
    "32-byte fragments": (lambda f: fragments(f, 32), TCP, (999, 23), (999, 22), {"flags": ACK}),
    "by source port": (lambda f: fragments(f, 48), UDP, (11211, 999), (11212, 999), {}),
    "by port range": (lambda f: fragments(f, 48), UDP, (999, 137), (999, 140), {}),
    "a priority tag": (lambda f: [packets.with_vlan(f, 0xA000)], TCP, (999, 23), None, {}),
    "options": (whole, TCP, (999, 23), (999, 80), {"options": shapes.ROUTER_ALERT}),
    "flags in a second fragment": (lambda f: fragments(f, 8, 200), TCP, (999, 22), (999, 80), {}),
    "padding in place of flags": (
        lambda f: [padded(piece, ACK) for piece in fragments(f, 8, 200)], TCP, (999, 22), (999, 80), {},
    ),
    "fragments with options": (
        lambda f: fragments(f, 16), TCP, (999, 23), (999, 22), {"flags": ACK, "options": shapes.ROUTER_ALERT},
    ),
    "LLC/SNAP": (lambda f: [shapes.in_snap(f)], TCP, (999, 23), None, {}),
}  # fmt: skip


@pytest.mark.parametrize("target", ["software", "ovs", "openflow13", ONOS, BMV2])
def test_denied_traffic_arrives_in_no_shape_and_permitted_fragments_do(target, write, tmp_path):
    inputs, sent = [], {}
    for name, (shape, protocol, *pairs, more) in SHAPES.items():
        for verdict, ports in zip(("denied", "permitted"), pairs, strict=True):
            if ports:
                source = IPv4Address("198.51.100.1") + len(sent)
                ends = f"{source}:{ports[0]}", f"10.0.0.5:{ports[1]}"
                frame = packets.ipv4(protocol, *ends, **{"flags": SYN, "payload": DATA} | more)
                sent[source.packed] = verdict, name, shapes.payload_of(frame)
                inputs += [("outside", piece) for piece in shape(frame)]
    out = replay_on(target, firewall(write, RULES), inputs, tmp_path)["inside"]
    assert shapes.reassembled(out) == {s: p for s, (v, _, p) in sent.items() if v == "permitted"}
    heads = [f for f in map(shapes.bare, out) if not int.from_bytes(f[20:22]) & 0x1FFF]
    assert [sent[f[26:30]][1] for f in heads if sent[f[26:30]][0] == "denied"] == []


@SLOW
@pytest.mark.parametrize("target", ["ovs", "openflow13", pytest.param("p4", marks=pytest.mark.p4)])
@isolated
def test_a_rack_judges_fragments_and_finds_its_guards_as_it_wrote_them(folder, target):
    def first_fragment(port, flags, size):
        frame = packets.tcp("198.51.100.1:999", f"10.0.0.5:{port}", flags=flags, payload=DATA)
        return padded(fragments(frame, size)[0], ACK)

    with raw_rack(folder, target, rewriters=1) as (rack, wires):
        rack.apply(ROOT / "tests/synthesizer/verify/leaky/chain.yaml")
        for denied in (23, SYN, 8), (23, SYN, 32), (22, SYN, 8), (22, SYN, 32):
            assert wires.drops("outside", first_fragment(*denied))
        for permitted in (80, SYN, 8), (22, ACK, 32):
            assert wires.through("outside", first_fragment(*permitted))
        before = rack.status()
        after = rack.until(lambda status: status["switch"]["read"] > before["switch"]["read"])
        assert after["counts"]["repairs"] == before["counts"]["repairs"] == 0


@pytest.mark.parametrize(
    "rules",
    [
        ["deny tcp any any eq 22 syn", "permit ip any any"],
        ["-P FORWARD ACCEPT", "-A FORWARD -p tcp --dport 22 --syn -j DROP"],
        ["-P FORWARD DROP", "-A FORWARD -f -j ACCEPT", "-A FORWARD -p tcp ! --syn -j ACCEPT"],
    ],
)
@pytest.mark.parametrize("options", [b"", shapes.ROUTER_ALERT, bytes(40)])
def test_a_syn_cannot_hide_in_a_second_fragment(rules, options, write):
    chain = read_chain(firewall(write, rules))

    def arrives(flags, size, filling=None):
        frame = packets.tcp("198.51.100.1:999", "10.0.0.5:22", flags=flags, options=options)
        pieces = fragments(frame, size)
        pieces = pieces if filling is None else [p + bytes([filling]) * 20 for p in pieces]
        out = [o.frame for piece in pieces for o in Interpreter(chain).send("fw.outside", piece)]
        return bool(shapes.reassembled(out))

    assert [arrives(SYN, 8, filling) for filling in (None, 0, ACK)] == [False] * 3
    assert (arrives(SYN, 16), arrives(ACK, 16)) == (False, True)


@pytest.mark.parametrize("target", ["ovs", "openflow13"])
def test_ordinary_traffic_stays_in_the_switch(target, write):
    ends = "198.51.100.1:999", "10.0.0.5:443"
    frames = [packets.ipv4(protocol, *ends) for protocol in (TCP, UDP, GRE)]
    frames += [packets.icmp(*ends, kind) for kind in (0, 8)]
    frames += [padded(packets.tcp(*ends, payload=b"")), packets.udp(*ends, options=bytes(4))]
    result = replay(firewall(write, RULES), target, [("outside", frame) for frame in frames])
    assert (sorted(result["inside"]), result.packets) == (sorted(frames), [0])


def test_only_the_addresses_in_doubt_go_to_a_rewriter(write):
    chain = firewall(write, ["deny ip any host 10.0.0.1 fragments", "permit ip any any"])
    frames = [
        packets.ipv4(protocol, "198.51.100.1:999", f"10.0.0.{host}:53", fragment=offset)
        for protocol in (UDP, GRE)
        for host in (1, 2)
        for offset in (0, 3)
    ]
    result = replay(chain, "openflow13", [("outside", frame) for frame in frames])
    assert sorted(result["inside"]) == sorted(f for f in frames if (f[33], f[21]) != (1, 3))
    # To 10.0.0.1: the later fragment of UDP, and both packets of GRE, which look alike.
    assert result.packets == [3]


def test_a_router_leaves_a_pings_reply_to_the_switch(write):
    near = {"address": "10.0.0.1/24", "neighbours": {"10.0.0.2": "02:00:00:00:00:02"}}
    interfaces = {"inside": near, "outside": {"address": "192.0.2.2/30"}}
    router = {"interfaces": interfaces, "routes": ["10.9.0.0/16 10.0.0.2", "default 192.0.2.1"]}
    chain = write(json.dumps({"functions": {"rt": {"router": router}}}))
    result = replay(chain, "ovs", [("outside", packets.icmp("198.51.100.1", "10.9.0.5", kind=0))])
    assert (len(result["inside"]), result.packets) == (1, [0])


ROUTER = """
    FromDevice(a) -> Strip(14) -> MarkIPHeader -> {} -> Unstrip(14) -> ToDevice(b);
    FromDevice(b) -> Strip(14) -> MarkIPHeader -> {} -> Unstrip(14) -> ToDevice(a);
"""
SHORT = packets.udp("10.0.0.5:1", "192.0.2.1:2")
LONG = packets.udp("10.0.0.5:1", "192.0.2.1:2", payload=bytes(1400))
WITH_OPTIONS = packets.udp("10.0.0.5:1", "192.0.2.1:2", options=shapes.ROUTER_ALERT)


@pytest.mark.parametrize(
    ("element", "denied"),
    [("CheckLength(1000)", LONG), ("IPFilter(deny ip hl > 5, allow all)", WITH_OPTIONS)],
    ids=["length", "options"],
)
def test_a_filter_on_what_no_switch_sees_is_enforced(element, denied, click):
    both = f"IPGWOptions(192.0.2.9) -> {element} -> IPFragmenter(1500)"
    result = replay(click(ROUTER.format(both, both)), "ovs", [("a", SHORT), ("a", denied)])
    assert result["b"] == [SHORT]


def test_a_packet_for_a_narrower_link_is_fragmented(click):
    chain = click(ROUTER.format("IPFragmenter(1000)", "IPFragmenter(1500)"))
    result = replay(chain, "ovs", [("a", LONG), ("b", SHORT)])
    assert len(result["b"]) == 2 and max(map(len, result["b"])) <= 1014
    assert list(shapes.reassembled(result["b"]).values()) == [shapes.payload_of(LONG)]
    assert (result["a"], result.packets) == ([SHORT], [1])


def test_an_assertion_that_rests_on_a_fragmenter_holds_for_a_jumbo_frame(click, write):
    click(ROUTER.format(*["CheckIPHeader -> IPFragmenter(1500)"] * 2), "nf.click")
    functions = {"nf": {"click": {"file": "nf.click", "inside": "a", "outside": "b"}}}
    assertions = {"fits": {"never": {"entering": "ip len > 1500 and ip[6] & 64 == 64"}}}
    chain = write(json.dumps({"functions": functions, "assertions": assertions}))
    jumbo = packets.udp("10.0.0.5:1", "192.0.2.1:2", payload=bytes(2000), fragment=packets.DF)
    assert replay(chain, "ovs", [("a", jumbo), ("a", SHORT)])["b"] == [SHORT]


def test_links_of_one_mtu_need_no_rewriter(click):
    chain = read_chain(click(ROUTER.format("IPFragmenter(1500)", "IPFragmenter(1500)")))
    assert not report.report(compile_chain(chain, Options("ovs")))["needs_rewriter"]


@pytest.mark.parametrize("target", ["ovs", "openflow13"])
def test_verify_rejects_tables_that_trust_the_ports_of_a_fragment(target):
    """The folder holds tables whose ingress has no guards."""
    folder = ROOT / "tests/synthesizer/verify/leaky"
    given = folder / "chain.yaml", "--compiled", folder / target, "--json"
    findings = json.loads(chainfold("verify", *given, status=1).stdout)["findings"]
    leaks = [f for f in findings if "tcp any any eq 23" in "".join(f["chain_lines"])]
    assert (leaks[0]["chain"], leaks[0]["compiled"]) == ("drops it", "sends it out of fw.inside")
    frame = bytes.fromhex(leaks[0]["packets"][0]["frame"])
    for more, expected in (("--compiled", folder / target), [frame]), ((), []):
        result = replay(folder / "chain.yaml", target, [("outside", frame)], *more)
        assert result["inside"] == expected


FLAGS_AFTER_TRIMMING = "CheckIPHeader -> IPFilter(allow tcp opt ack)"


@pytest.mark.parametrize(
    ("chain", "compiled"),
    [
        ("CheckLength(1000)", "IPFragmenter(1000)"),
        ("IPGWOptions(192.0.2.9) -> IPFilter(allow ip hl 5)", "IPGWOptions(192.0.2.9)"),
        ("IPFilter(deny ip frag, allow all)", "Null"),
    ],
)
def test_no_deviation_excuses_a_filter_that_the_switch_lacks(chain, compiled, click):
    other = read_chain(click(ROUTER.format(compiled, compiled), "other.click"))
    files = report.artefacts(compile_chain(other, Options("openflow13")))
    findings = verify(read_chain(click(ROUTER.format(chain, chain))), files).findings
    assert ("drops it", "sends it out of") in [(f.chain, f.compiled[:15]) for f in findings]


@pytest.mark.parametrize("target", [target for target in TARGETS if target != "software"])
def test_flags_are_not_read_from_padding_that_the_chain_trims(target, click):
    chain = read_chain(click(ROUTER.format(FLAGS_AFTER_TRIMMING, "Null")))
    files = report.artefacts(compile_chain(chain, Options(target)))
    assert verify(chain, files).findings == []
    if target == "ovs":
        lines = files["flows.txt"].splitlines(keepends=True)
        unguarded = b"".join(line for line in lines if b"ip_frag=first" not in line)
        assert verify(chain, files | {"flows.txt": unguarded}).findings


def random_rules(rng):
    def rule():
        protocol = rng.choice(["tcp", "tcp", "udp", "udp", "icmp", "gre", "ip", "ip"])
        ends = [rng.choice(["any", "any", f"host {rng.choice(random_chains.HOSTS)}"]) for _ in "sd"]
        low, high = sorted(rng.sample(random_chains.PORTS, 2))
        ports = [f"eq {low}", f"range {low} {high}", f"lt {high}", f"neq {low}"]
        tests = {
            "tcp": [*ports, "established", "syn"],
            "udp": ports,
            "icmp": ["echo", "echo-reply"],
        }
        test = rng.choice([*tests.get(protocol, [""] * 2), "fragments"])
        return f"{rng.choice(['permit', 'deny'])} {protocol} {' '.join(ends)} {test}"

    return [
        *(rule() for _ in range(rng.randint(3, 8))),
        *["permit ip any any"] * (rng.random() < 0.7),
    ]


def random_frame(rng):
    protocol = rng.choice([TCP, TCP, TCP, UDP, UDP, ICMP, GRE])
    sport = rng.choice([0, 0x800, 0x303] if protocol == ICMP else random_chains.PORTS)
    source, target = rng.sample(random_chains.HOSTS, 2)
    ends = f"{source}:{sport}", f"{target}:{rng.choice(random_chains.PORTS)}"
    more = random_chains.variation(rng, odd=False)
    more["options"] = rng.choice([b"", b"", b"", shapes.ROUTER_ALERT, random_chains.RECORD_ROUTE])
    return shapes.dressed(rng, packets.ipv4(protocol, *ends, **more))


def forgiving(chain):
    """The chain with its filters, routes and TTL limits, but with no options to fill in and no MTU."""
    elements = {
        name: replace(e, behaviour=Forward()) if isinstance(e.behaviour, Gateway | Fragment) else e
        for name, e in chain.elements.items()
    }
    return replace(chain, elements=elements)


def is_listed_difference(chain, exchange, deviations):
    """Whether the switch has only done what one of its `deviations` says."""
    port, frame, outputs, _ = exchange
    inner = shapes.bare(frame) if frame[12:14] != b"\x81\x00" else frame
    at, total = packets.transport_at(inner), int.from_bytes(inner[16:18])
    mtus = [e.behaviour.mtu for e in chain.elements.values() if isinstance(e.behaviour, Fragment)]
    unparsed = not at - 14 <= total <= len(inner) - 14
    applying = {
        "malformed-frames": inner != frame or (unparsed and not outputs),
        "ip-options": at > 34,
        "oversize-packets": len(inner) > 14 + min(mtus, default=9000),
        "unchecked-headers": total != len(inner) - 14 or packets.checksum(inner[14:at]),
    }
    if inner[12:14] != b"\x08\x00" or not any(applying[name] for name in deviations):
        return False
    if not outputs:
        return True
    if "unchecked-headers" in deviations:
        inner = shapes.with_payload(inner, inner[at:], int.from_bytes(inner[20:22]))
    permitted = [out.port for out in Interpreter(forgiving(chain)).send(port, inner)]
    return [exit for exit, _ in outputs] == permitted


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("language", ["acl", "click"])
@pytest.mark.parametrize(
    "target", slow_but(["software", "ovs", "openflow13", ONOS, BMV2], "software", "ovs")
)
def test_random_chains_pass_nothing_denied(target, language, seed, write, tmp_path, monkeypatch):
    """CHAINFOLD_SAMPLES=N tries N chains of each language on each target."""
    monkeypatch.setattr(oracle, "MOST_STEPS", 10 * oracle.MOST_STEPS)
    rng = random.Random(f"{target} {language} {seed}")
    if language == "acl":
        path = firewall(write, random_rules(rng))
    else:
        path = random_chains.write_chain(rng, tmp_path, services=seed % 4 == 3)
    chain = read_chain(path)
    compiled = compile_chain(chain, Options({"bmv2": "p4"}.get(target, target)))
    proof = trials.prove(chain, compiled)
    assert not proof.verdict.fails, proof.detail
    entries = ["fw.outside"] if language == "acl" else chain.entries
    inputs = [(rng.choice(entries), random_frame(rng), APART * n) for n in range(300)]
    full = {port.partition(".")[2]: port for port in chain.ports}
    outputs = defaultdict(list)
    for name, records in replay_on(target, path, inputs, tmp_path).records.items():
        for time, frame in records:
            outputs[round(time)].append((full.get(name, name), frame))
    deviations = [deviation.name for deviation in compiled.deviations]
    for port, frame, time in inputs:
        exchange = Exchange(port, frame, outputs[time])
        if trials.judge(chain, [("", [exchange])]).verdict.fails:
            assert is_listed_difference(chain, exchange, deviations), exchange

"""What `napt` and `load_balancer` do with ICMP errors, pings, fragments and hairpins.

Each test spells out whole frames, and holds the interpreter, the trace and a real rack to them.
"""

import hashlib
import json
import struct
from collections import Counter

import pytest

from chainfold.synthesizer.driver import Options, compile_chain, plan_of
from chainfold.synthesizer.explain.trace.trace import Tracer
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.ir.plan import Lookup, reachable
from support import packets
from support.packets import MACS, MF, canonical, icmp, tcp, udp
from support.running import BMV2, SLOW, chainfold, compile_to, replay

PUBLIC, SERVICE, BACKEND, PEER = "203.0.113.1", "192.0.2.80", "172.16.0.11", "198.51.100.7"
NAPT = f"nat: {{napt: {{address: {PUBLIC}}}}}"
FORWARDING = f"nat: {{napt: {{address: {PUBLIC}, forwards: [{{port: 80, to: '10.0.0.5:8080'}}]}}}}"
INNER = "home: {napt: {address: 100.64.0.1}}"
BALANCER = f"lb: {{load_balancer: {{address: {SERVICE}, port: 80, backends: ['{BACKEND}:81']}}}}"
# Between two folded functions, it passes only what has had just the first one's translation.
BETWEEN = (
    f"fw: {{firewall: {{outbound: {{rules: [permit ip host {PUBLIC} host {SERVICE}]}},"
    f" inbound: {{rules: [permit ip any host {PUBLIC}]}}}}}}"
)
TURNED = MACS[6:] + MACS[:6]
LONG = bytes(range(256)) * 4


def chain_of(*functions):
    return "functions:\n" + "".join(f"  {function}\n" for function in functions)


def host(end):
    return end.partition(":")[0]


def error(reporter, about, kind=3, quoted=None, **more):
    """An ICMP error that quotes the first bytes of the frame `about`."""
    sender = host(packets.parse(about).source)
    return icmp(reporter, sender, kind, payload=about[14:][:quoted], **more)


def cut(frame, identification, size=400):
    body, pieces = frame[34:], []
    for at in range(0, len(body), size):
        part, flags = body[at : at + size], at // 8 | MF * (at + size < len(body))
        header = frame[14:16] + struct.pack("!HHH", 20 + len(part), identification, flags)
        header += frame[22:24] + bytes(2) + frame[26:34]
        checksum = packets.checksum(header).to_bytes(2)
        pieces.append(frame[:14] + header[:10] + checksum + header[12:] + part)
    return pieces


class Story:
    """Frames to send, in order, and all that must come out."""

    def __init__(self):
        self.sent, self.wanted = [], []

    def add(self, port, frame, *wanted):
        self.sent.append((port, frame))
        self.wanted += wanted

    def flow(self, near, far, before, after, macs=MACS):
        """All that can belong to TCP and UDP flows that enter by `near` as `before`, a source and a
        target, and leave by `far` as `after`."""
        for make in tcp, udp:
            out = make(*before), make(*after)
            back = make(*after[::-1]), make(*before[::-1])
            self.add(near, out[0], (far, make(*after, macs=macs)))
            for enters, leaves, ends, new, about in (
                (near, far, before, after, back[::-1]),
                (far, near, after[::-1], before[::-1], out[::-1]),
            ):
                source, hidden = host(ends[0]), host(ends[0]) != host(new[0])
                for reporter, kind, size in (source, 3, None), ("192.0.0.8", 11, 28):
                    seen = host(new[0]) if hidden else reporter
                    translated = error(seen, about[1], kind, size, macs=macs)
                    self.add(enters, error(reporter, about[0], kind, size), (leaves, translated))
                whole = make(*ends, payload=LONG), make(*new, payload=LONG, macs=macs)
                self.datagram(enters, leaves, *whole)

    def datagram(self, enters, leaves, frame, wanted):
        """In fragments: once in order, and once with the first one last."""
        for order in 1, -1:
            number = len(self.sent)
            for piece, result in zip(cut(frame, number)[::order], cut(wanted, number), strict=True):
                self.add(enters, piece, (leaves, result))

    def check(self, path, via, rewriters=3):
        wanted = Counter((port, canonical(frame)) for port, frame in self.wanted)
        if via == "model":
            chain = read_chain(path)
            tracer = Tracer(chain, compile_chain(chain, Options("software")))
            ports = {port.partition(".")[2]: port for port in chain.ports}
            journeys = [tracer.send(ports[port], frame) for port, frame in self.sent]
            for ways in [j.written for j in journeys], [j.compiled for j in journeys]:
                left = [output for way in ways for output in way.outputs]
                assert Counter((p.partition(".")[2], canonical(f)) for p, f in left) == wanted
            return None
        result = replay(path, via, self.sent, "--rewriters", rewriters)
        left = [(port, frame) for port in result.records for frame in result[port]]
        assert Counter((port, canonical(trimmed(frame))) for port, frame in left) == wanted
        return result


def trimmed(frame):
    return frame[: 14 + int.from_bytes(frame[16:18])]


def outgoing(story, target, source_after, target_after=None):
    """Flows whose addresses and ports lead to different shards."""
    for n in range(1, 4):
        client, peer = f"10.0.0.{n * 21}:{4000 + n * 22}", target or f"198.51.100.{n * 23}:443"
        after = f"{source_after or host(client)}:{4000 + n * 22}", target_after or peer
        story.flow("inside", "outside", (client, peer), after)


def pings(story):
    for n in range(1, 4):
        client, peer, more = f"10.0.0.{n}", f"198.51.100.{n * 23}", {"identifier": 2000 + n}
        request, sent = icmp(client, peer, **more), icmp(PUBLIC, peer, **more)
        answer, restored = icmp(peer, PUBLIC, 0, **more), icmp(peer, client, 0, **more)
        story.add("inside", request, ("outside", sent))
        story.add("outside", answer, ("inside", restored))
        story.add(
            "outside", error("192.0.0.8", sent, 11), ("inside", error("192.0.0.8", request, 11))
        )
        story.add("inside", error("10.0.0.254", restored), ("outside", error(PUBLIC, answer)))
        more["payload"] = LONG
        story.datagram("inside", "outside", icmp(client, peer, **more), icmp(PUBLIC, peer, **more))
        story.datagram(
            "outside", "inside", icmp(peer, PUBLIC, 0, **more), icmp(peer, client, 0, **more)
        )


def answered(story, port, address):
    reply = icmp(address, "192.0.0.9", 0, ttl=255, macs=TURNED)
    story.add(port, icmp("192.0.0.9", address), (port, reply))


def napt(story):
    outgoing(story, None, PUBLIC)
    pings(story)


def forwarding(story):
    napt(story)
    story.flow(
        "outside", "inside", (f"{PEER}:999", f"{PUBLIC}:80"), (f"{PEER}:999", "10.0.0.5:8080")
    )
    hairpin = ("10.0.0.2:5000", f"{PUBLIC}:80"), (f"{PUBLIC}:5000", "10.0.0.5:8080")
    story.flow("inside", "inside", *hairpin, TURNED)
    # Two hosts call each other's public ports. As from outside, the first call only opens the way.
    story.add("inside", udp("10.0.0.2:6000", f"{PUBLIC}:6001"))
    for near, far in ("3:6001", "2:6000"), ("2:6000", "3:6001"):
        turned = udp(f"{PUBLIC}{near[1:]}", f"10.0.0.{far}", macs=TURNED)
        story.add("inside", udp(f"10.0.0.{near}", f"{PUBLIC}{far[1:]}"), ("inside", turned))
    for port in "inside", "outside":
        answered(story, port, PUBLIC)


def balancer(story):
    outgoing(story, f"{SERVICE}:80", None, f"{BACKEND}:81")
    hairpin = ("172.16.0.99:5000", f"{SERVICE}:80"), (f"{SERVICE}:5000", f"{BACKEND}:81")
    story.flow("outside", "outside", *hairpin, TURNED)
    direct = "10.0.0.2:700", f"{BACKEND}:2049"  # Not for the service, so all of it passes.
    story.flow("inside", "outside", direct, direct)
    for port in "inside", "outside":
        answered(story, port, SERVICE)


def balanced(story):
    outgoing(story, f"{SERVICE}:80", PUBLIC, f"{BACKEND}:81")


STORIES = {
    "napt": ([NAPT], napt),
    "forwards": ([FORWARDING], forwarding),
    "balancer": ([BALANCER], balancer),
    "napt-napt": ([INNER, NAPT], napt),
    "napt-firewall-balancer": ([NAPT, BETWEEN, BALANCER], balanced),
    "balancer-napt": ([BALANCER, NAPT], balanced),
}
QUICK = {("forwards", "ovs"), ("balancer", "software"), ("napt-firewall-balancer", "software")}


@pytest.mark.parametrize(
    ("name", "via"),
    [
        pytest.param(name, via, marks=[] if via == "model" or (name, via) in QUICK else SLOW)
        for name in STORIES
        for via in ("model", "software", "ovs", "openflow13")
    ]
    + [pytest.param(name, "bmv2", marks=BMV2.marks) for name in ("forwards", "balancer-napt")],
)
def test_all_that_belongs_to_a_flow_crosses_translated(name, via, write):
    functions, tell = STORIES[name]
    tell(story := Story())
    story.check(write(chain_of(*functions)), via)


@pytest.mark.parametrize("name", ["napt-napt", "napt-firewall-balancer", "balancer-napt"])
def test_two_functions_keep_one_entry_for_a_flow_and_their_shards(name, write):
    plan = plan_of(read_chain(write(chain_of(*STORIES[name][0]))))
    lookups = [n for n in reachable(plan.segments, plan.entries.values()) if isinstance(n, Lookup)]
    assert any(len(mapping.hops) == 2 for lookup in lookups for mapping, _ in lookup.hits)
    assert not plan.pinned
    assert all(plan.shard_by.values())


@pytest.mark.parametrize("via", ["model", "software"])
def test_what_belongs_to_no_flow_does_not_cross_a_napt(via, write):
    story, request, sent = (
        Story(),
        udp("10.0.0.2:4000", f"{PEER}:53"),
        udp(f"{PUBLIC}:4000", f"{PEER}:53"),
    )
    story.add("inside", request, ("outside", sent))
    good = error(PEER, sent)
    for frame in (
        error(PEER, udp(f"{PUBLIC}:4001", f"{PEER}:53")),
        error(PEER, udp(f"{PUBLIC}:4000", f"{PEER}:54")),
        error(PEER, packets.reply_to(request)),  # As if from inside.
        error(PEER, sent, quoted=24),
        error(PEER, sent, kind=5),  # A redirect.
        good[:-1] + bytes([good[-1] ^ 1]),
        icmp(PEER, PUBLIC, 0, 4000),
        icmp(PEER, "10.0.0.2"),
        udp(f"{PUBLIC}:53", f"{PUBLIC}:4000"),
        *cut(udp(f"{PEER}:53", f"{PUBLIC}:4001", payload=LONG), 1),
    ):
        story.add("outside", frame)
    for frame in (
        error("10.0.0.2", udp(f"{PEER}:54", "10.0.0.2:4000")),
        error("10.0.0.2", sent),  # As if from outside.
        icmp("10.0.0.2", PEER, 0),
        *cut(udp("10.0.0.2:4000", f"{PEER}:53", payload=LONG), 2)[1:],
    ):
        story.add("inside", frame)
    story.add("outside", good, ("inside", error(PEER, request)))
    story.check(write(chain_of(NAPT)), via)


def test_two_hosts_may_ping_with_one_identifier(write):
    path, sent = write(chain_of(NAPT)), [("inside", icmp(f"10.0.0.{n}", PEER)) for n in (2, 3)]
    numbers = [int.from_bytes(frame[38:40]) for frame in replay(path, "software", sent)["outside"]]
    answers = [("outside", icmp(PEER, PUBLIC, 0, number), 2) for number in numbers]
    late = (*answers[0][:2], 63)
    back = replay(path, "software", [*sent, *answers, late])["inside"]
    assert back == [icmp(PEER, f"10.0.0.{n}", 0) for n in (2, 3)]


def test_a_flood_of_fragments_takes_only_its_own_room_and_is_given_up(write):
    before, after = (udp(f"{src}:4000", f"{PEER}:53", payload=LONG) for src in ("10.0.0.2", PUBLIC))
    first, *rest = cut(before, 1)
    flood = [cut(udp("10.0.0.66:1", f"{PEER}:53", payload=LONG), n)[1] for n in range(3000)]
    sent = [("inside", frame, 1) for frame in (*rest, *flood, first)] + [("inside", flood[0], 20)]
    result = replay(write(chain_of(NAPT)), "software", [*sent, ("outside", first, 40)])
    assert result["outside"] == cut(after, 1)
    assert result.drops("orphan_fragment") == len(flood) + 1


def narrow(side, behind="10.1.0.0/16"):
    """A router with an MTU of 576 on that side, and the network `behind` on its inside."""
    interfaces = ", ".join(
        f"{name}: {{address: {net}.1/24, neighbours: {{{net}.2: '02:00:00:00:aa:01'}}"
        f"{', mtu: 576' * (name == side)}}}"
        for name, net in (("inside", "10.8.0"), ("outside", "10.9.0"))
    )
    routes = f"[default 10.9.0.2, {behind} 10.8.0.2]"
    return f"rt: {{router: {{interfaces: {{{interfaces}}}, routes: {routes}}}}}"


@pytest.mark.parametrize("via", ["software", pytest.param("ovs", marks=SLOW)])
def test_a_router_inside_a_napt_reports_a_narrow_link_to_the_peer(via, write):
    long = tcp(f"{PEER}:80", f"{PUBLIC}:4000", payload=LONG, fragment=packets.DF)
    sent = [("inside", tcp("10.1.0.2:4000", f"{PEER}:80")), ("outside", long)]
    _, report = replay(write(chain_of(narrow("inside"), NAPT)), via, sent, "--rewriters", 3)[
        "outside"
    ]
    assert report[26:34] == long[30:34] + long[26:30]
    assert (report[34:36], report[40:42]) == (b"\3\4", (576).to_bytes(2))
    assert report[54:82] == long[26:54]
    assert packets.checksum(report[34:]) == packets.checksum(report[42:62]) == 0


@SLOW
@pytest.mark.parametrize("via", ["software", "ovs"])
def test_a_router_between_two_functions_reports_and_fragments(via, write):
    path = write(chain_of(NAPT, narrow("outside", f"{PUBLIC}/32"), BALANCER))
    ends = "10.1.0.2:4000", f"{SERVICE}:80"
    refused = [udp(*ends, payload=LONG, fragment=packets.DF), udp(*ends, ttl=1)]
    sent = [("inside", frame) for frame in (*refused, udp(*ends, payload=LONG))]
    result = replay(path, via, sent, "--rewriters", 3)
    reports = [(f[34], f[30:34], f[54:70]) for f in result["inside"]]
    assert sorted(reports) == [
        (k, f[26:30], f[26:42]) for k, f in zip((3, 11), refused, strict=True)
    ]
    whole = udp(f"{PUBLIC}:4000", f"{BACKEND}:81", payload=LONG)
    pieces = sorted(result["outside"], key=lambda piece: piece[21])
    assert {piece[26:34] for piece in pieces} == {whole[26:34]}
    assert b"".join(piece[34:] for piece in pieces) == whole[34:]


def test_a_fragmenter_between_two_functions_loses_no_piece(write):
    router = f"rt: {{router: {{interfaces: {{inside: {{mtu: 576}}, outside: {{mtu: 576}}}}, routes: [default outside, {PUBLIC}/32 inside]}}}}"  # fmt: skip
    near, far = ("10.0.0.2:4000", f"{SERVICE}:80"), (f"{PUBLIC}:4000", f"{BACKEND}:81")
    story = Story()
    for enters, leaves, before, after in (
        ("inside", "outside", near, far),
        ("outside", "inside", far[::-1], near[::-1]),
    ):
        pieces = cut(udp(*after, payload=LONG, ttl=63), 7, 552)
        story.add(enters, udp(*before, payload=LONG), *((leaves, piece) for piece in pieces))
    story.check(write(chain_of(NAPT, router, BALANCER)), "software")


@pytest.mark.parametrize("own", [PUBLIC, "203.0.113.2"])
def test_a_router_inside_a_napt_hands_it_hairpins(own, write):
    inside = "{address: 10.0.0.1/24, neighbours: {10.0.0.5: '02:00:00:00:aa:01'}}"
    router = f"rt: {{router: {{interfaces: {{inside: {inside}, outside: {{address: {own}/24}}}}}}}}"
    story, macs = Story(), MACS[:6] + bytes.fromhex("02000a000001")
    turned = tcp(f"{PUBLIC}:4000", "10.0.0.5:8080", ttl=62, macs=macs)
    story.add("inside", tcp("10.0.0.5:4000", f"{PUBLIC}:80"), ("inside", turned))
    answer = tcp(f"{PUBLIC}:80", "10.0.0.5:4000", ttl=62, macs=macs)
    story.add("inside", packets.reply_to(turned), ("inside", answer))
    story.check(write(chain_of(router, FORWARDING)), "model")


def test_assertions_know_that_only_a_flow_lets_anything_in(write):
    text = chain_of("fw: {firewall: {outbound: {rules: [permit ip 10.0.0.0 0.0.0.255 any]}}}", NAPT)
    text += "assertions:\n  hidden: {never: {to: outside, leaving: src net 10.0.0.0/8}}\n"
    text += "  quiet: {never: {from: outside, to: inside, leaving: not dst net 10.0.0.0/24}}\n"
    text += "  no pings: {never: {from: outside, to: inside, leaving: icmp type echo-reply}}\n"
    said = chainfold("verify", write(text), "--target", "ovs", "--json", status=1).stdout
    [finding] = json.loads(said)["findings"]
    assert "no pings" in finding["summary"]
    assert [packet["port"] for packet in finding["packets"]] == ["fw.inside", "nat.outside"]


def test_the_verifier_checks_the_hops_of_a_folded_entry(write, tmp_path):
    unlimited = NAPT.replace("}}", ", host_share: 100}}")  # So that the hops end the file.
    path, out = write(chain_of(unlimited, BALANCER)), tmp_path / "out"
    compile_to(out, path, "software")
    assert "proved" in chainfold("verify", path, "--compiled", out).stdout
    data = (out / "rewriter.program").read_bytes()
    (out / "rewriter.program").write_bytes(data[:-8] + data[-4:] + data[-8:-4])
    said = chainfold("verify", path, "--compiled", out, status=1).stdout
    assert "ICMP errors and fragments would get other addresses" in said


@pytest.mark.parametrize(
    ("functions", "target"),
    [
        ([FORWARDING, BETWEEN, BALANCER], "ovs"),
        pytest.param([BALANCER, INNER, NAPT], "openflow13", marks=SLOW),
        pytest.param([NAPT, narrow("outside", f"{PUBLIC}/32"), BALANCER], "p4", marks=SLOW),
        pytest.param([narrow("inside"), FORWARDING], "onos", marks=SLOW),
    ],
)
def test_the_compiled_files_are_proved_and_check_finds_nothing(functions, target, write):
    path = write(chain_of(*functions))
    assert "proved" in chainfold("verify", path, "--target", target).stdout
    chainfold("check", path)


def test_flows_keep_the_names_by_which_a_running_rack_knows_them(write):
    program = compile_chain(
        read_chain(write(chain_of(NAPT, BALANCER))), Options("software")
    ).program
    hops = (
        "nat/flows 3405803777 (1024, 65535) None None 0 1",
        "lb/flows None None 2886729739 81 0 1",
    )
    for name in "nat/flows", "lb/flows", hops[0], ";".join(hops):
        assert hashlib.sha256(name.encode()).digest()[:8] in program.data

"""A whole Click router, with ARP, ICMP and a host port; and which files can be synthesized."""

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from support import packets
from support.packets import arp, icmp, parse, udp
from support.running import SWITCHES, VIAS, chainfold, compile_to, corpus, example, replay, slow_but

ROUTER = example("router")
FAR_MAC, OWN_MAC = bytes.fromhex("0200000000fa"), bytes.fromhex("020000000201")
ANSWER = arp(2, "198.51.100.2", "198.51.100.1", FAR_MAC, OWN_MAC)
NEAR = arp(2, "10.0.0.2", "10.0.0.1")


def outward(number, **more):
    return udp("10.0.0.2:1", "8.8.8.8:2", payload=bytes([number]), **more)


def kinds(frames):
    return [("ask", f[:6]) if f[12:14] == b"\x08\x06" else parse(f).payload[0] for f in frames]


@pytest.mark.parametrize("via", slow_but(VIAS, "software", "ovs"))
def test_packets_wait_for_their_next_hop_and_keep_their_order(via):
    inputs = [("lan", outward(1)), ("lan", outward(2)), ("wan", ANSWER), ("lan", outward(3))]
    question, *sent = replay(ROUTER, via, inputs, "--rewriters", 3)["wan"]
    assert question == arp(1, "198.51.100.1", "198.51.100.2", OWN_MAC)
    assert sent == [outward(n, ttl=63, macs=FAR_MAC + OWN_MAC) for n in (1, 2, 3)]


def test_a_neighbour_is_polled_after_a_minute_and_forgotten_after_five():
    times = [(10, 1), (62, 2), (62, 3), (302, 4)]
    inputs = [("wan", ANSWER, 1), *(("lan", outward(n), time) for time, n in times)]
    sent = replay(ROUTER, "software", inputs)["wan"]
    assert kinds(sent) == [1, ("ask", FAR_MAC), 2, 3, ("ask", b"\xff" * 6)]


def test_the_oldest_waiting_packets_give_way_and_are_counted():
    inputs = [("lan", outward(n % 256), 1) for n in range(2100)] + [("wan", ANSWER, 2)]
    result = replay(ROUTER, "software", inputs)
    assert kinds(result["wan"])[1:] == [n % 256 for n in range(52, 2100)]
    assert result.drops("no_neighbour") == 52


@pytest.mark.parametrize("via", slow_but(VIAS, "software", "ovs"))
def test_the_router_speaks_for_itself(via):
    expired, own = outward(1, ttl=1), udp("10.0.0.2:1", "10.0.0.1:22")
    inputs = [arp(1, "10.0.0.2", "10.0.0.1"), NEAR, icmp("10.0.0.2", "10.0.0.1"), expired, own]
    result = replay(ROUTER, via, [("lan", frame) for frame in inputs], "--rewriters", 2)
    answer, pong, error = result["lan"]
    assert answer[20:32] == bytes.fromhex("0002 020000000101 0a000001")
    assert pong[26:35] == bytes([10, 0, 0, 1, 10, 0, 0, 2, 0])
    assert (error[26:30], error[34], error[42:]) == (bytes([10, 0, 0, 1]), 11, expired[14:])
    assert all(packets.checksum(f[14:34]) == packets.checksum(f[34:]) == 0 for f in (pong, error))
    assert result["host"] == [own]


@pytest.mark.parametrize("switch", SWITCHES[::2])
def test_a_lab_host_finds_the_router_pings_it_and_traces_through_it(switch):
    script = "lan ping -c 1 -W 5 10.0.0.1\nlan traceroute -n -q 1 -N 1 -m 3 198.51.100.2\nlan ip neighbour show 10.0.0.1\n"
    said = chainfold("lab", ROUTER, "--switch", switch, input=script).stdout
    assert "1 received" in said
    assert " 1  10.0.0.1 " in said and " 2  198.51.100.2 " in said
    assert "lladdr 02:00:00:00:01:01" in said and "PERMANENT" not in said


@pytest.mark.parametrize(
    ("via", "flags"), [("ovs", ["--exact"]), pytest.param("bmv2", [], marks=pytest.mark.p4)]
)
def test_headers_are_checked_and_trimmed_through_a_switch(via, flags, click):
    chain = click("FromDevice(in) -> CheckIPHeader(14) -> DecIPTTL -> ToDevice(out);")
    good = outward(1)
    frames = [good, good[:24] + b"\1\2" + good[26:], outward(2) + bytes(9), outward(3)[:-1]]
    result = replay(chain, via, [("in", frame) for frame in frames], *flags)
    assert sorted(result["out"]) == sorted([outward(1, ttl=63), outward(2, ttl=63)])
    assert result.packets == [4 if flags else 3]


@pytest.mark.parametrize("target", ["ovs", "tofino"])
def test_a_switch_that_checks_no_header_says_so(target, click, tmp_path):
    chain = click("FromDevice(in) -> CheckIPHeader(14) -> ToDevice(out);")
    found = compile_to(tmp_path / "out", chain, target)["deviations"]
    assert "unchecked-headers" in [deviation["name"] for deviation in found]
    assert compile_to(tmp_path / "out", chain, target, "--exact")["deviations"] == []


def test_a_source_always_gets_the_same_back_end(click):
    chain = click("""
        pool :: SourceIPHashMapper(129 0xbad, - - 192.0.2.1 - 0 0 1, - - 192.0.2.2 - 0 0 2, - - 192.0.2.3 - 0 0 3);
        FromDevice(in) -> MarkIPHeader(14) -> IPRewriter(pool) -> ToDevice(out);
    """)
    inputs = [("in", udp(f"10.0.0.{n % 40}:{1000 + n}", "203.0.113.1:80")) for n in range(200)]
    pairs = {(f[29], f[33]) for f in replay(chain, "software", inputs, "--rewriters", 2)["out"]}
    assert len(pairs) == 40 and {back_end for _, back_end in pairs} == {1, 2, 3}


def test_a_fragment_that_would_end_past_the_largest_packet_is_not_cut(click):
    chain = click("FromDevice(in) -> MarkIPHeader(14) -> IPFragmenter(576) -> ToDevice(out)")
    fits, wraps = (
        udp("10.0.0.2:1", "8.8.8.8:2", payload=bytes(1000), fragment=n) for n in (8000, 8100)
    )
    result = replay(chain, "software", [("in", fits), ("in", wraps)])
    assert [int.from_bytes(frame[20:22]) & 0x1FFF for frame in result["out"]] == [8000, 8069]
    assert result.drops("malformed") == 1


def test_copies_that_go_round_for_ever_are_ended_and_counted(click):
    chain = click("FromDevice(in) -> t :: Tee(3) -> ToDevice(out); t [1] -> t; t [2] -> t;")
    result = replay(chain, "software", [("in", outward(1))])
    assert 0 < len(result["out"]) < 8192 and result.drops("loop") > 0


def test_copies_in_a_loop_all_leave_until_the_ttl_ends_it(click):
    source = (
        "FromDevice(in) -> MarkIPHeader(14) -> t :: Tee -> ToDevice(out); t [1] -> DecIPTTL -> t;"
    )
    result = replay(click(source), "software", [("in", outward(1, ttl=255))])
    assert sorted(frame[22] for frame in result["out"]) == [*range(1, 256)]


def test_all_that_cannot_be_synthesized_is_listed_at_once(click):
    chain = click(
        "FromDevice(in) -> StringMatcher(x)\n-> FTPPortMapper(a)\n-> RED(1, 2, 3) -> Tea -> Discard;"
    )
    with pytest.raises(ChainfoldError) as caught:
        read_chain(chain)
    assert (
        caught.value.cause
        == "cannot synthesize 'StringMatcher' (line 1), 'FTPPortMapper' (line 2), 'RED' (line 3), 'Tea' (line 3)"
    )
    assert "FTPPortMapper reads or rewrites payloads: run it in Click" in caught.value.remedy


@pytest.mark.parametrize("target", slow_but(["ovs", "p4"], "ovs"))
def test_the_corpus_functions_compile(target):
    paths = [*corpus("snf", "nfs").glob("*/*.click"), corpus("click", "thomer-nat.click")]
    assert (
        all(compile_chain(read_chain(path), Options(target)).tables for path in paths)
        and len(paths) > 10
    )


@pytest.mark.parametrize(
    ("name", "kind"), [("mazu-nat", "FTPPortMapper"), ("fake-iprouter", "InfiniteSource")]
)
def test_clicks_own_examples_are_refused_for_one_element_only(name, kind, click):
    path = corpus("click", f"{name}.click")
    with pytest.raises(ChainfoldError, match=rf"cannot synthesize '{kind}' \(line \d+\);"):
        read_chain(path)
    stand_in = "input -> output" if kind == "FTPPortMapper" else "FromDevice(in) -> output"
    chain = click(f"elementclass {kind} {{ __REST__ $r | {stand_in} }}\n{path.read_text()}")
    assert compile_chain(read_chain(chain), Options("ovs")).tables


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("chain.prop", "[NF_MODULES]\nNF_1 = a.click\nNF_2 = b.click"),
        ("chain.yaml", "functions: {a: {click: {file: a.click}}, b: {click: {file: b.click}}}"),
    ],
)
def test_that_goes_for_all_of_a_chains_functions(name, text, click):
    click("FromDevice(in) -> RED -> Discard", "a.click")
    click("FromDevice(in) -> StringMatcher(x) -> Discard", "b.click")
    with pytest.raises(ChainfoldError, match=r"a\.click:1.*'RED'.*b\.click:1.*'StringMatcher'"):
        read_chain(click(text, name))

"""Replies, zones, expiry and capacity, on the real rewriter and switches."""

import pytest

from support import packets
from support.packets import ACK, FIN, RST, SYN, parse, reply_to, tcp, udp
from support.running import SLOW, STATE_VIAS, SWITCHES, compile_to, example, replay

ISP, ZONES, BALANCED = example("isp-edge"), example("two-zones"), example("napt-fw-lb")
SERVER = "198.51.100.2:443"


def napt(pattern="203.0.113.1 1024-65535 - -", more=""):
    return f"""
        nat :: IPRewriter(pattern {pattern} 0 1, drop, {more});
        FromDevice(in) -> MarkIPHeader(14) -> [0] nat [0] -> Queue -> ToDevice(out);
        FromDevice(out) -> MarkIPHeader(14) -> [1] nat [1] -> Queue -> ToDevice(in);
    """


def round_trip(chain, via, requests, far, *more, extra=()):
    """Send `requests`, then answer everything that came out of port `far`."""
    out = replay(chain, via, requests, *more)[far]
    result = replay(
        chain, via, [*requests, *((far, frame) for frame in [*map(reply_to, out), *extra])], *more
    )
    assert sorted(result[far]) == sorted(out), (
        "appending packets must not change earlier translations"
    )
    assert all(map(packets.checksums_hold, result.frames))
    return result


@pytest.mark.parametrize("via", STATE_VIAS)
def test_only_wanted_replies_enter_the_isp_edge(via):
    allowed = [
        tcp(f"10.0.{n}.2:40000", f"198.51.100.{n % 7}:443", payload=bytes([n])) for n in range(40)
    ]
    allowed.append(udp("10.9.0.2:5000", "198.51.100.9:123"))  # Cameras may hear the update server.
    denied = udp("10.9.0.2:5000", "198.51.100.2:123")
    unsolicited = [tcp("198.51.100.1:444", "203.0.113.1:40000"), tcp(SERVER, "10.0.0.2:40000")]
    requests = [("inside", frame) for frame in [*allowed, denied]]
    result = round_trip(ISP, via, requests, "outside", "--rewriters", 3, extra=unsolicited)
    assert {parse(frame).source.split(":")[0] for frame in result["outside"]} == {"203.0.113.1"}
    assert len({parse(frame)[:3] for frame in result["outside"]}) == len(requests)
    assert sorted(map(parse, result["inside"])) == sorted(
        parse(reply_to(f, ttl=62)) for f in allowed
    )
    assert result.drops("no_flow") == 1
    assert not any(rewriter["steered"] for rewriter in result.stats["rewriters"])


@pytest.mark.parametrize("via", STATE_VIAS)
def test_two_zones_use_the_same_address_and_port_at_once(via):
    requests = [
        (zone, tcp("10.0.0.2:5000", SERVER, payload=zone.encode()))
        for zone in ("zone1", "zone2") * 2
    ]
    result = round_trip(ZONES, via, requests, "outside", "--rewriters", 2)
    assert len({parse(frame).source for frame in result["outside"]}) == 2
    for zone in ("zone1", "zone2"):
        assert [*map(parse, result[zone])] == [
            (packets.TCP, SERVER, "10.0.0.2:5000", 62, zone.encode())
        ] * 2


def test_nested_nats_share_one_table(tmp_path):
    assert [table["name"] for table in compile_to(tmp_path, ZONES, "ovs")["state_tables"]] == [
        "NF_3/napt"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("via", STATE_VIAS)
def test_a_balancer_behind_a_napt_spreads_flows_and_answers_as_the_service(via):
    requests = [
        ("clients", tcp(f"10.0.0.{2 + n % 3}:{2000 + n // 3}", "192.0.2.80:80")) for n in range(48)
    ]
    result = round_trip(BALANCED, via, requests, "servers", "--rewriters", 4)
    targets = [parse(frame).target for frame in result["servers"]]
    assert targets.count("172.16.0.11:80") == targets.count("172.16.0.12:80") == 24
    assert sorted(map(parse, result["clients"])) == sorted(
        parse(reply_to(f, ttl=62)) for _, f in requests
    )
    assert all(rewriter["flows"] == 12 for rewriter in result.stats["rewriters"])


@pytest.mark.slow
@pytest.mark.parametrize("via", STATE_VIAS)
def test_a_reply_that_is_routed_out_again_is_steered_to_another_shard(via, click):
    chain = click("""
        first :: IPRewriter(pattern 192.0.2.1 1024-65535 - - 0 1, drop);
        second :: IPRewriter(pattern 192.0.2.2 1024-65535 - - 0 0);
        FromDevice(a) -> MarkIPHeader(14) -> [0] first [0] -> Queue -> ToDevice(b);
        FromDevice(b) -> MarkIPHeader(14) -> [1] first [1] -> DecIPTTL -> second -> Queue -> ToDevice(c);
    """)
    requests = [("a", udp(f"10.0.0.{n}:{5000 + n}", "198.51.100.8:53")) for n in range(8)]
    result = round_trip(chain, via, requests, "b", "--rewriters", 4)
    expected = [(packets.UDP, "192.0.2.2", f"10.0.0.{n}:{5000 + n}", 63) for n in range(8)]
    assert (
        sorted((p.proto, p.source.split(":")[0], p.target, p.ttl) for p in map(parse, result["c"]))
        == expected
    )
    assert sum(rewriter["steered"] for rewriter in result.stats["rewriters"]) == 6


@pytest.mark.parametrize("via", SWITCHES)
def test_a_forged_tag_gets_nothing_in(via):
    inner = tcp(SERVER, "10.0.0.2:40000")
    forged = [packets.with_vlan(inner, vid) for vid in (0x400, 0x401, 0x800, 0x801, 0x100, 0)]
    for label in (0, 1, 0x1000, 0x1001):
        labelled = inner[:12] + b"\x88\x47" + (label << 12 | 0x140).to_bytes(4) + inner[14:]
        forged += [labelled, packets.with_vlan(labelled, 0x100)]
    result = replay(ISP, via, [(port, frame) for port in ("inside", "outside") for frame in forged])
    assert result.frames == []
    assert result.packets == [0]


def test_one_input_finds_the_flows_that_another_opened(click):
    chain = click("""
        nat :: IPRewriter(keep 0 0, drop);
        FromDevice(in) -> MarkIPHeader(14) -> IPClassifier(syn, -) => [0, 1] nat -> Queue -> ToDevice(out);
    """)
    flags = [ACK, SYN, ACK]
    result = replay(chain, "software", [("in", tcp("10.0.0.1:1", SERVER, flags=f)) for f in flags])
    assert [frame[47] for frame in result["out"]] == [SYN, ACK]


@pytest.mark.parametrize(
    ("exchange", "timeout"),
    [
        ([("in", None)], 20),
        ([("in", None), ("out", None), ("in", None)], 50),
        ([("in", SYN)], 30),
        ([("in", ACK), ("out", ACK)], 1000),
        ([("in", ACK), ("out", ACK), ("in", FIN)], 1000),
        ([("in", ACK), ("out", ACK), ("in", FIN), ("out", FIN)], 10),
        ([("in", ACK), ("out", RST)], 10),
    ],
)
def test_a_flow_expires_by_the_captures_clock(exchange, timeout, click):
    limits = "UDP_TIMEOUT 20, UDP_STREAMING_TIMEOUT 50s, TCP_NODATA_TIMEOUT 0.5m, TCP_TIMEOUT 1000, TCP_DONE_TIMEOUT 10"

    def packet(port, own, flags, payload=b"x"):
        ends = (f"10.0.0.1:{own}", SERVER) if port == "in" else (SERVER, f"203.0.113.1:{own}")
        return (
            udp(*ends, payload=payload)
            if flags is None
            else tcp(*ends, flags=flags, payload=payload)
        )

    inputs = [
        (port, packet(port, own, flags), 100 + n / 100)
        for own in (2000, 2001)
        for n, (port, flags) in enumerate(exchange)
    ]
    probes = [
        ("out", packet("out", own, exchange[0][1], b"probe"), 100 + timeout + lag)
        for own, lag in ((2000, -0.5), (2001, 0.5))
    ]
    result = replay(
        click(napt(more=limits)), "software", sorted(inputs, key=lambda i: i[2]) + probes
    )
    assert [p.target for p in map(parse, result["in"]) if p.payload == b"probe"] == [
        "10.0.0.1:2000"
    ]


def test_ports_run_out_for_one_peer_only_and_return_on_expiry(click):
    inputs = [("in", udp(f"10.0.0.{n}:99", SERVER), 1) for n in range(4)]
    inputs += [
        ("in", udp("10.0.0.9:99", "198.51.100.3:53"), 2),
        ("in", udp("10.0.0.3:99", SERVER), 400),
    ]
    result = replay(click(napt("203.0.113.1 7000-7002# - -")), "software", inputs)
    assert [int(parse(frame).source[-4:]) for frame in result["out"]] == [
        7000,
        7001,
        7002,
        7000,
        7001,
    ]
    assert result.drops("no_free_port") == 1


def test_without_a_range_the_newer_flow_takes_the_reply(click):
    inputs = [("in", udp(f"10.0.0.{n}:99", SERVER)) for n in (1, 2)] + [
        ("out", udp(SERVER, "203.0.113.1:99"))
    ]
    result = replay(click(napt("203.0.113.1 - - -")), "software", inputs)
    assert [parse(frame).target for frame in result["in"]] == ["10.0.0.2:99"]


@pytest.mark.parametrize(("more", "options"), [("MAPPING_CAPACITY 5", ""), ("", "--flows 5")])
def test_a_full_table_refuses_new_flows_and_keeps_old_ones(more, options, click):
    inputs = [("in", udp(f"10.0.0.{n}:2000", SERVER), 1) for n in [*range(8), 0]] + [
        ("in", udp("10.0.0.7:2000", SERVER), 400)
    ]
    result = replay(
        click(napt(more=more)), "software", inputs, env={"CHAINFOLD_REWRITER_OPTIONS": options}
    )
    assert (len(result["out"]), result.drops("table_full")) == (7, 3)


def test_a_packet_that_will_be_dropped_makes_no_state():
    result = replay(
        ISP, "software", [("inside", tcp("10.0.0.2:1", SERVER, ttl=ttl)) for ttl in (0, 1, 2)]
    )
    assert result.drops("ttl_expired") == 3
    assert result.stats["rewriters"][0]["flows"] == 0


@pytest.mark.slow
def test_a_table_with_no_shard_key_stays_on_one_core_and_the_report_says_so(click, tmp_path):
    chain = click(napt("203.0.113.1 7000-7009 192.0.2.1 80"))
    assert "stays on one core" in compile_to(tmp_path / "out", chain, "software")["warnings"][0]
    result = round_trip(
        chain,
        "ovs",
        [("in", udp(f"10.0.0.{n}:{n}", f"8.8.8.{n}:{n}")) for n in range(1, 9)],
        "out",
        "--rewriters",
        2,
    )
    assert (result.packets, len(result["in"])) == ([16, 0], 8)


@SLOW
def test_a_hundred_thousand_flows_get_their_replies_and_then_expire(click):
    """More than the flow table's front index holds."""
    ends = [
        (f"10.0.0.{n % 7}:{2000 + n // 100}", f"198.51.100.{n % 100}:53") for n in range(100_000)
    ]
    requests = [("in", udp(*pair), 1) for pair in ends]
    replies = [("out", udp(far, f"203.0.113.1:{near.partition(':')[2]}"), 2) for near, far in ends]
    result = replay(click(napt()), "software", [*requests, *replies, (*replies[0][:2], 400)])
    assert result["in"] == [udp(far, near) for near, far in ends]
    assert result.stats["rewriters"][0]["flows"] == 0

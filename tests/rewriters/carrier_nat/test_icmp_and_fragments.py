"""Hairpins, ICMP and fragments. docs/conformance.md lists the requirement behind each numbered test."""

from itertools import permutations

import pytest

from support.carrier import (
    A,
    B,
    C,
    X,
    Y,
    Z,
    address,
    chain_text,
    error,
    fragments,
    port,
    reassembled,
    with_header,
)
from support.packets import DF, checksum, icmp, parse, reply_to, tcp, udp
from support.running import BMV2, replay, slow_but

HOP = "192.0.2.77"


@pytest.mark.parametrize("routed", [False, True])
@pytest.mark.parametrize(("cores", "other"), [(1, B), (2, B), (2, C)])
def test_15_a_hairpin_shows_the_public_source(edge, cores, other, routed):
    nat = edge(cores, routed=routed)
    for make in udp, tcp:
        own, theirs = (nat.public(make(f"{inside}:5000", f"{X}:80")) for inside in (A, other))
        request = make(f"{A}:5000", theirs)
        [delivered] = nat.send("inside", request).pop("inside")
        assert parse(delivered)[1:3] == (own, f"{other}:5000")
        [answer] = nat.send("inside", reply_to(delivered))["inside"]
        assert parse(answer)[1:3] == (theirs, f"{A}:5000")
        [complaint] = nat.send("inside", error(other, delivered))["inside"]
        assert address(parse(complaint).target) == A
        assert complaint[26:30] + complaint[54:66] == request[30:34] + request[26:38]
        assert routed or delivered[:12] == request[6:12] + request[:6]


@pytest.mark.slow
@pytest.mark.parametrize("via", slow_but(["ovs", "openflow13", BMV2], "ovs"))
def test_15_a_hairpin_crosses_servers(via, write):
    chain = write(chain_text(pool="203.0.113.1"))
    opening = [("inside", udp(f"{inside}:5000", f"{X}:80")) for inside in (A, B)]
    own, theirs = sorted(
        (parse(f).source for f in replay(chain, "software", opening)["outside"]), key=port
    )
    big = udp(f"{A}:5000", theirs, payload=bytes(2500))
    hairpins = [("inside", frame) for frame in (udp(f"{A}:5000", theirs), *fragments(big)[::-1])]
    result = replay(chain, via, opening + hairpins, "--rewriters", 2)
    assert [r["flows"] for r in result.stats["rewriters"]] == [1, 1]
    small, *pieces = result["inside"]
    assert [parse(frame)[1:3] for frame in (small, *reassembled(pieces))] == [
        (own, f"{B}:5000")
    ] * 2


@pytest.mark.parametrize("quoted", [28, 38, None])
@pytest.mark.parametrize("make", [udp, tcp, icmp])
def test_16_icmp_errors_are_translated_both_ways(edge, make, quoted):
    nat = edge(cores=2, pool="203.0.113.1", routers="100.64.9.9")
    request = make(f"{B}:5000", f"{X}:80")
    [sent] = nat.out(request)
    answer = (
        icmp(X, "203.0.113.1", 0, int.from_bytes(sent[38:40])) if make is icmp else reply_to(sent)
    )
    [delivered] = nat.back(answer)
    for kind, code, mtu in (3, 4, 1280), (11, 0, 0), (3, 3, 0), (12, 0, 0):
        more = kind, code, mtu, quoted
        assert nat.back(error(HOP, sent, *more)) == [error(HOP, request, *more)]
        for sender in B, "100.64.9.9":
            sent_on = nat.out(error(sender, delivered, *more))
            assert sent_on == [error("203.0.113.1", answer, *more)]
        assert not nat.out(error(A, delivered, *more))  # It would be traced to B.


def test_17_icmp_errors_are_checked(edge):
    def spoiled(frame, at):
        return frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1 :]

    nat = edge()
    request = udp(f"{A}:5000", f"{X}:53", options=b"\1\1\1\0")
    [sent] = nat.out(request)
    assert nat.back(error(HOP, sent)) == [error(HOP, request)]
    assert nat.back(error(HOP, spoiled(sent, -1)))  # The quoted UDP checksum is now wrong.
    bad = [
        spoiled(error(HOP, sent), 37),
        error(HOP, spoiled(sent, 25)),
        error(HOP, sent, quoted=22),
    ]
    unknown = [error(HOP, spoiled(sent, 39)), error(HOP, sent, quoted=28), error(HOP, sent, kind=5)]
    assert not nat.back(*bad, *unknown)
    assert nat.drops == {"malformed": 3, "no_flow": 3}


def test_18_icmp_errors_neither_end_nor_renew_a_mapping(edge):
    nat = edge()
    datagram, segment, ping = nat.out(udp(f"{A}:1", f"{X}:1"), tcp(f"{A}:1", f"{X}:1"), icmp(A, X))
    nat.at(50)
    assert len(nat.back(*(error(HOP, frame) for frame in (datagram, segment, ping)))) == 3
    nat.at(61)
    assert len(nat.back(reply_to(datagram), reply_to(segment))) == 2
    assert not nat.back(icmp(X, address(parse(ping).source), 0, int.from_bytes(ping[38:40])))


def test_19_a_packet_that_is_too_long_is_refused_to_its_sender_or_fragmented(edge):
    nat = edge(routed=True)
    request = udp(f"{A}:5000", f"{X}:53", payload=bytes(1450), fragment=DF)
    [refusal] = nat.send("inside", request).pop("inside")
    assert (refusal[34:36], int.from_bytes(refusal[40:42])) == (b"\3\4", 1400)
    assert (address(parse(refusal).target), refusal[54:70]) == (A, request[26:42])

    pieces = nat.out(with_header(request, fragment=0))
    [whole] = reassembled(pieces)
    assert (len(pieces), parse(whole).payload) == (2, bytes(1450))

    answer = reply_to(whole, fragment=DF)
    [refusal] = nat.send("outside", answer).pop("outside")
    assert (refusal[34:36], int.from_bytes(refusal[40:42])) == (b"\3\4", 1200)
    assert refusal[26:34] + refusal[54:70] == answer[30:34] + answer[26:30] + answer[26:42]


def test_20_an_expired_ttl_is_reported_each_way_at_a_limited_rate(edge):
    nat = edge(routed=True)
    request = udp(f"{A}:5000", f"{X}:53", ttl=1)
    answer = udp(f"{X}:53", nat.public(udp(f"{A}:5000", f"{X}:53")), ttl=1)
    for side, frame in ("inside", request), ("outside", answer):
        found = nat.send(side, *[frame] * 150)
        assert (set(found), len(found[side])) == ({side}, 100)
        assert {(e[34], e[54:70]) for e in found[side]} == {(11, frame[26:42])}
    assert nat.send("inside", udp(f"{B}:1", f"{X}:1", ttl=1))
    assert nat.drops == {"icmp_rate": 100}
    nat.at(1)
    assert nat.send("inside", request)


@pytest.mark.parametrize("via", slow_but(["ovs", "openflow13", BMV2], "ovs"))
def test_20_a_switch_leaves_an_expired_ttl_to_the_rewriter(via, write):
    frames = [("inside", udp(f"{A}:5000", f"{X}:53", ttl=ttl)) for ttl in (1, 2)]
    result = replay(write(chain_text(routed=True)), via, frames, "--rewriters", 2)
    assert [frame[34] for frame in result["inside"]] == [11]
    assert [parse(frame).ttl for frame in result["outside"]] == [1]


@pytest.mark.parametrize("cores", [1, 4])
@pytest.mark.parametrize("make", [udp, tcp, icmp])
def test_21_fragments_pass_in_any_order(edge, make, cores):
    nat = edge(cores, pool="203.0.113.1")
    payload = bytes(range(250)) * 10
    for number, order in enumerate(permutations(range(3))):
        inside = f"100.64.0.{number + 2}"
        pieces = fragments(make(f"{inside}:5000", f"{X}:53", payload=payload))
        [whole] = reassembled([frame for n in order for frame in nat.out(pieces[n])])
        assert (address(parse(whole).source), parse(whole).payload) == ("203.0.113.1", payload)
        answer = (
            icmp(X, "203.0.113.1", 0, int.from_bytes(whole[38:40]), payload)
            if make is icmp
            else reply_to(whole)
        )
        pieces = fragments(answer)  # Each answer has the same number, but another subscriber.
        [whole] = reassembled(nat.back(*(pieces[n] for n in order)))
        assert (address(parse(whole).target), parse(whole).payload) == (inside, payload)


def test_21_a_flood_of_orphan_fragments_is_bounded_and_harms_nobody(edge):
    nat = edge()
    first, *later = fragments(udp(f"{C}:1", f"{X}:53", payload=bytes(2500)))
    answer, *rest = fragments(
        udp(f"{X}:53", nat.public(udp(f"{C}:1", f"{X}:53")), payload=bytes(2500))
    )
    assert not nat.out(*later) + nat.back(*rest)
    size = nat.count("table_bytes")
    for side, source, target in ("inside", A, X), ("outside", Y, "203.0.113.2"):
        orphan = udp(source, target)
        assert (
            nat.send(side, *(with_header(orphan, number=n, fragment=100) for n in range(5000)))
            == {}
        )
    assert len(reassembled(nat.out(first) + nat.back(answer))) == 2
    assert reassembled(
        nat.out(*fragments(udp(f"{A}:1", f"{X}:53", payload=bytes(2500)), number=9999)[::-1])
    )
    nat.at(16)
    assert (nat.drops, nat.count("table_bytes")) == ({"orphan_fragment": 10000}, size)


def test_a_flood_of_first_fragments_displaces_only_its_own_notes(edge):
    nat = edge()
    subscribers = [f"100.64.{1 + n // 250}.{1 + n % 250}" for n in range(2000)]
    pieces = [fragments(udp(f"{own}:1", f"{X}:53", payload=bytes(1200))) for own in subscribers]
    nat.out(*(first for first, _ in pieces))
    nat.at(0.25)
    flood = udp(f"{A}:1", f"{X}:53", payload=bytes(100))
    nat.out(*(fragments(flood, 64, number)[0] for number in range(3000)))
    assert len(nat.out(*(second for _, second in pieces))) == 2000


def test_a_fragment_cannot_rewrite_the_tcp_header_that_was_judged(edge):
    nat = edge()
    first, overlapping, *_ = fragments(tcp(f"{A}:1", f"{X}:80", payload=bytes(64)), size=8)
    assert not nat.out(first, overlapping)
    assert nat.drops == {"malformed": 2}


@pytest.mark.parametrize("cores", [1, 2])
def test_22_identification_stays_unique(edge, cores):
    nat = edge(cores, pool="203.0.113.1")
    datagrams = [
        udp(f"100.64.0.{n}:5000", f"{X}:53", payload=bytes([n]) * 2500) for n in range(2, 40)
    ]
    mixed = [piece for pieces in zip(*map(fragments, datagrams), strict=True) for piece in pieces]
    assert sorted(parse(f).payload for f in reassembled(nat.out(*mixed))) == [
        parse(f).payload for f in datagrams
    ]

    # These may be fragmented further on.
    whole = [udp(f"100.64.0.{n}:5000", f"{X}:53", payload=bytes(1000)) for n in range(2, 40)] * 2
    assert len({frame[18:20] for frame in nat.out(*whole)}) == len(whole)


def test_23_an_absent_udp_checksum_stays_absent_and_a_zero_is_sent_as_ones(edge):
    def unsummed(frame):
        return frame[:40] + bytes(2) + frame[42:]

    nat = edge()
    for payload in b"new!", b"a known flow, long enough for the fast path":
        [sent] = nat.out(unsummed(udp(f"{A}:1", f"{X}:53", payload=payload)))
        [back] = nat.back(unsummed(reply_to(sent)))
        assert sent[40:42] == back[40:42] == bytes(2)
        assert nat.back(error(Z, sent))[0][68:70] == bytes(2)

        public = parse(sent).source
        blank = udp(public, f"{X}:53", payload=bytes(2) + payload)
        [sent] = nat.out(udp(f"{A}:1", f"{X}:53", payload=blank[40:42] + payload))
        assert sent[40:42] == b"\xff\xff"
        assert checksum(sent[14:34]) == 0

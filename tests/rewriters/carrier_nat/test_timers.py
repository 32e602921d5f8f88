"""Timers and TCP. docs/conformance.md lists the requirement behind each numbered test."""

import pytest

from support.carrier import A, B, C, X, Y, Z, address, error, identifier, port, segment
from support.packets import ACK, FIN, RST, SYN, icmp, parse, udp

WEB = f"{X}:80"


def probe(nat, public):
    """Whether the mapping is there. A stranger's SYN renews nothing."""
    return bool(nat.back(segment(f"{Z}:9", public, SYN)))


def test_09_udp_lasts_300_seconds_from_its_last_outbound_packet(edge):
    nat = edge()
    idle, busy = (nat.public(udp(f"{A}:{n}", WEB)) for n in (1, 2))
    nat.at(299)
    assert nat.back(udp(WEB, idle))
    assert nat.public(udp(f"{A}:2", f"{Y}:1")) == busy
    nat.at(301)
    assert not nat.back(udp(WEB, idle))
    nat.at(598)
    assert nat.back(udp(WEB, busy))
    nat.at(600)
    assert not nat.back(udp(WEB, busy))


@pytest.mark.parametrize(
    "timeouts", [{}, {"tcp_opening": 30, "tcp_closing": 20, "tcp_established": 9000}]
)
def test_10_tcp_has_timers_for_opening_established_and_closing(edge, timeouts):
    nat = edge(timeouts=timeouts)
    opening = nat.public(segment(f"{A}:1", WEB, SYN))
    established, half_closed, closing = (nat.connect(f"{A}:{n}", WEB) for n in (2, 3, 4))
    assert nat.out(*(segment(f"{A}:{n}", WEB, FIN | ACK) for n in (3, 4)))
    assert nat.back(segment(WEB, closing, FIN | ACK))
    limits = {"tcp_opening": 240, "tcp_closing": 240, "tcp_established": 7440} | timeouts
    ends = {
        opening: "tcp_opening",
        closing: "tcp_closing",
        established: "tcp_established",
        half_closed: "tcp_established",
    }
    for time in sorted({limit + step for limit in limits.values() for step in (-1, 1)}):
        nat.at(time)
        assert {p: probe(nat, p) for p in ends} == {
            p: time < limits[timer] for p, timer in ends.items()
        }


def test_traffic_either_way_keeps_an_established_connection(edge):
    nat = edge()
    public = nat.connect(f"{A}:1", WEB)
    for time in 7000, 14000:
        nat.at(time)
        assert nat.back(segment(WEB, public, ACK))
    nat.at(21000)
    assert nat.public(segment(f"{A}:1", WEB, ACK)) == public


def test_11_icmp_identifiers_are_mapped_like_ports_for_60_seconds(edge):
    nat = edge(pool="203.0.113.1")
    publics = {inside: nat.public(icmp(inside, X, identifier=77)) for inside in (A, B, C)}
    assert len(set(publics.values())) == 3
    nat.at(59)
    for inside, public in publics.items():
        [reply] = nat.back(icmp(X, address(public), 0, port(public)))
        assert (address(parse(reply).target), identifier(reply)) == (inside, 77)
    assert not nat.back(icmp(X, "203.0.113.1", 8, port(publics[A])))
    nat.at(61)
    assert not nat.back(icmp(X, "203.0.113.1", 0, port(publics[A])))


def test_12_unwanted_traffic_renews_nothing(edge):
    nat = edge(filtering="address_dependent")
    public = nat.public(udp(f"{A}:1", WEB))
    nat.at(200)
    assert not nat.back(udp(f"{Z}:9", public))
    [unwanted] = nat.back(udp(WEB, public))
    assert nat.out(error(A, unwanted))
    nat.at(301)
    assert not nat.back(udp(WEB, public))

    nat = edge()
    public = nat.public(segment(f"{A}:1", WEB, SYN))
    nat.at(200)
    assert probe(nat, public)
    assert len(nat.out(segment(f"{A}:1", f"{Z}:9", RST | ACK), segment(f"{A}:1", WEB, RST))) == 2
    assert not nat.out(segment(f"{A}:2", WEB, RST))
    nat.at(241)
    assert not probe(nat, public)


def test_13_crossing_syns_connect(edge):
    nat = edge()
    public = nat.public(segment(f"{A}:1", WEB, SYN, 1000))
    assert nat.back(segment(WEB, public, SYN, 5000))
    assert nat.out(segment(f"{A}:1", WEB, SYN | ACK, 1000, 5001))
    assert nat.back(segment(WEB, public, SYN | ACK, 5000, 1001))
    nat.at(7000)
    assert probe(nat, public)


def test_13_only_a_reset_that_belongs_ends_a_connection(edge):
    nat = edge()
    from_outside, from_inside, forged, strange, recovered = (
        nat.connect(f"{A}:{n}", WEB) for n in range(5)
    )
    nat.at(1000)
    assert nat.out(segment(f"{A}:1", WEB, RST, 1001))
    resets = [
        (WEB, from_outside, 5001),
        (WEB, forged, 5001 + 2**31),
        (f"{X}:81", strange, 5001),
        (WEB, recovered, 5001),
    ]
    assert (
        len(nat.back(*(segment(remote, public, RST, number) for remote, public, number in resets)))
        == 4
    )
    assert nat.out(segment(f"{A}:4", WEB, ACK, 1001, 5001))
    assert nat.back(segment(WEB, recovered, ACK, 5001, 1001))
    publics = from_outside, from_inside, forged, strange, recovered
    nat.at(1239)
    assert all(probe(nat, public) for public in publics)
    nat.at(1241)
    assert [probe(nat, public) for public in publics] == [False, False, True, True, True]


def test_13_a_blind_reset_during_the_handshake_changes_nothing(edge):
    nat = edge()
    public = nat.public(segment(f"{A}:1", WEB, SYN, 1000))
    assert nat.back(
        segment(WEB, public, RST, 987654321), segment(WEB, public, SYN | ACK, 5000, 1001)
    )
    assert nat.out(segment(f"{A}:1", WEB, ACK, 1001, 5001))
    nat.at(7000)
    assert probe(nat, public)


def test_14_an_unsolicited_syn_gets_no_answer_for_six_seconds(edge):
    knock = segment(f"{X}:9", "203.0.113.1:2000", SYN)
    nat = edge()
    assert nat.send("outside", knock) == nat.at(6) == nat.at(60) == {}

    nat = edge(pool="203.0.113.1", ports="2000-2001", unsolicited_syn="unreachable")
    knocks = {n: segment(f"{X}:9", f"203.0.113.1:{n}", SYN) for n in (2000, 2001)}
    assert nat.send("outside", *knocks.values()) == nat.at(6) == {}
    del knocks[
        port(nat.public(segment(f"{A}:1", f"{X}:9", SYN)))
    ]  # That one was a simultaneous open.
    [answer] = nat.at(7)["outside"]
    [knock] = knocks.values()
    assert (answer[34:36], answer[42:], answer[:12]) == (
        b"\3\3",
        knock[14:],
        knock[6:12] + knock[:6],
    )

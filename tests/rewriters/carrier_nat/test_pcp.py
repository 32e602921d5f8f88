"""The Port Control Protocol. docs/conformance.md lists the requirement behind each numbered test."""

import pytest

from support.carrier import A, B, X, Y, address, pcp, pcp_answer, port, segment
from support.packets import ACK, SYN, parse, reply_to, udp


def ask(nat, request):
    [frame] = nat.send("inside", request).pop("inside")
    assert parse(frame)[1:3] == parse(request)[2:0:-1]
    return pcp_answer(frame)


@pytest.mark.parametrize("filtering", ["endpoint_independent", "address_dependent"])
def test_31_map_opens_a_port_and_a_lifetime_of_zero_closes_it(edge, filtering):
    nat = edge(cores=2, filtering=filtering)
    own = address(nat.public(udp(f"{B}:1", f"{X}:1")))
    answer = ask(nat, pcp(B, 7000, 3600))
    assert (answer["result"], answer["lifetime"], address(answer["public"])) == (0, 3600, own)
    nat.at(3000)
    [delivered] = nat.back(udp(f"{Y}:9", answer["public"]))
    assert nat.public(reply_to(delivered)) == answer["public"]
    assert ask(nat, pcp(B, 7000, 0, nonce=b"another one!"))["result"] == 2
    assert ask(nat, pcp(B, 7000, 0)) | {"public": 0} == {
        "result": 0,
        "lifetime": 0,
        "epoch": 3000,
        "public": 0,
    }
    assert not nat.back(udp(f"{X}:9", answer["public"]))


def test_31_a_port_lies_within_the_subscribers_range_and_quota(edge):
    nat = edge(
        subscribers="100.64.0.0/28",
        pool="192.0.2.1",
        deterministic={"dynamic_factor": 2},
        quotas={"ports": 2},
    )
    assert ask(nat, pcp(A, 1, wish=6000))["public"] == "192.0.2.1:6000"
    assert 5056 <= port(ask(nat, pcp(A, 2, wish=2000))["public"]) <= 9087
    assert ask(nat, pcp(A, 3))["result"] == 10


def test_31_a_request_for_another_client_is_refused(edge):
    nat = edge()
    assert ask(nat, pcp(A, 7000, claims=B))["result"] == 12
    assert nat.count("mappings") == 0


def test_31_the_epoch_starts_again_when_state_is_lost(edge):
    nat = edge()
    ask(nat, pcp(A, 1))
    nat.at(500)
    assert ask(nat, pcp(A, 1))["epoch"] == 500
    nat.ask("sessions", 0x64400002, True)
    assert ask(nat, pcp(A, 1))["epoch"] == 0
    nat.at(900)
    assert ask(nat, pcp(A, 1))["epoch"] == 400
    assert ask(edge(time=1000), pcp(A, 1))["epoch"] == 0


def test_a_lease_is_bounded_renewed_and_ends_by_itself(edge):
    nat = edge()
    answer = ask(nat, pcp(A, 80, 1, protocol=6))
    assert answer["lifetime"] == 120
    nat.at(100)
    assert ask(nat, pcp(A, 80, 2**32 - 1, protocol=6)) == answer | {"lifetime": 86400, "epoch": 100}
    for time, passes in (86499, 1), (86501, 0):
        nat.at(time)
        assert len(nat.back(segment(f"{X}:9", answer["public"], SYN))) == passes


def test_closing_a_port_spares_its_connections(edge):
    nat = edge()
    public = ask(nat, pcp(A, 80, protocol=6))["public"]
    assert nat.back(segment(f"{X}:9", public, SYN))
    assert nat.out(segment(f"{A}:80", f"{X}:9", SYN | ACK))
    ask(nat, pcp(A, 80, 0, protocol=6))
    assert nat.back(segment(f"{X}:9", public, ACK))
    assert not nat.back(segment(f"{Y}:9", public, SYN))


def test_each_bad_request_gets_its_result_code(edge):
    def raw(payload):
        return udp(f"{A}:5350", "100.64.0.1:5351", payload=payload)

    nat = edge(forwards=[{"public": "203.0.113.1:80", "to": f"{A}:8080"}])
    good = parse(pcp(A, 1)).payload
    requests = [
        (raw(b"\0\0"), 1),  # NAT-PMP.
        (raw(good[:40]), 3),
        (raw(good + b"\0"), 3),
        (raw(good + bytes(1100)), 3),
        (pcp(A, 1, protocol=0), 3),
        (raw(b"\2\2" + good[2:]), 4),  # PEER.
        (pcp(A, 1, options=b"\1\0\0\x10" + bytes(16)), 5),  # THIRD_PARTY.
        (pcp(A, 1, options=b"\x80\0\0\x08"), 6),
        (pcp(A, 1, protocol=47), 9),
        (pcp(A, 1, wish=80, options=b"\2\0\0\0"), 11),
        (pcp(A, 8080, 0), 2),
        (raw(b"\2\0" + good[2:24]), 0),  # ANNOUNCE.
        (pcp(A, 1, options=b"\x80\0\0\0"), 0),
    ]
    assert [ask(nat, request)["result"] for request, _ in requests] == [
        result for _, result in requests
    ]
    assert ask(nat, pcp(A, 8080))["public"] == "203.0.113.1:80"
    assert (
        nat.send(
            "inside", raw(b"\2"), raw(good[:20]), raw(b"\2\x81" + good[2:]), pcp(A, 1)[:-1] + b"\1"
        )
        == {}
    )


def test_pcp_is_answered_at_the_routers_address_unless_it_is_off(edge):
    assert ask(edge(routed=True), pcp(A, 1, server="100.64.0.1"))["result"] == 0
    [refusal] = edge(routed=True, pcp="off").send("inside", pcp(A, 1, server="100.64.0.1"))[
        "inside"
    ]
    assert refusal[34:36] == b"\3\3"

"""An edit ends only the flows that it concerns, and `assess` counts just those."""

import pytest

from support.carrier import error, pcp, pcp_answer
from support.editing import (
    MAIL,
    PUBLIC,
    ROUTER,
    SERVICE,
    WEB,
    balancer,
    click,
    firewall,
    napt,
    unnamed,
    with_mapper,
    with_specs,
)
from support.holding import Connection, calls, one_rewriter, outbound
from support.packets import icmp, parse, tcp, udp


@pytest.fixture(scope="module")
def shared():
    with one_rewriter(2) as running:
        yield running


@pytest.fixture
def rewriter(shared):
    yield shared
    shared.delete()
    assert shared.flows == 0


PINNING = f"""FromDevice(more) -> MarkIPHeader(14)
    -> ICMPPingRewriter(pattern {PUBLIC} - 1024-65535 0 0) -> Queue -> ToDevice(more);"""
INNER = napt("172.16.0.1")
HARMLESS = {
    "a counter above an unnamed rewriter": (unnamed(), unnamed("-> Counter")),
    "a rename": ({"nat": napt()}, {"edge": napt()}),
    "more ports": ({"nat": napt(ports="20000-30000")}, {"nat": napt()}),
    "limits": ({"nat": napt()}, {"nat": napt(udp_timeout=20, tcp_timeout=99, capacity=5)}),
    "a first forward": ({"nat": napt()}, {"nat": napt(forwards=[WEB])}),
    "outputs renumbered": (
        with_specs(f"pattern {PUBLIC} 1024-65535 - - 0 1"),
        with_specs(f"pattern {PUBLIC} 1024-65535 - - 1 0", 1, 0),
    ),
    "patterns reordered": (with_mapper(1, 2, 3), with_mapper(3, 1, 2)),
    "an element that takes the chain to one core": (unnamed(), unnamed() + PINNING),
    "a router before": ({"nat": napt()}, {"rt": ROUTER, "nat": napt()}),
    "a firewall after": (
        {"nat": napt()},
        {"nat": napt(), "fw": firewall("deny udp any any eq 19", "permit ip any any")},
    ),
    "a NAT further in": ({"nat": napt()}, {"home": INNER, "nat": napt()}),
    "a limit that unfolds two NATs": (
        {"home": INNER, "nat": napt()},
        {"home": napt("172.16.0.1", capacity=999), "nat": napt()},
    ),
    "a firewall that unfolds two NATs": (
        {"home": INNER, "nat": napt()},
        {
            "home": INNER,
            "fw": firewall("deny udp any eq 1111 any", "permit ip any any"),
            "nat": napt(),
        },
    ),
    "the inner NAT's ports and address": (
        {"home": INNER, "nat": napt()},
        {"home": napt("172.16.0.9", ports="2000-9000", capacity=999), "nat": napt()},
    ),
}


@pytest.mark.parametrize("edit", HARMLESS)
def test_an_edit_that_concerns_no_flow_ends_none_and_nor_does_undoing_it(edit, rewriter):
    old, new = HARMLESS[edit]
    rewriter.apply(old)
    assert len(rewriter.open(outbound(60))) == 60
    flows = rewriter.flows
    for chain in new, old:
        assert rewriter.apply(chain) == (60, 0, 0)
        assert rewriter.broken() == {}
    assert rewriter.flows == flows


def test_flows_follow_their_ports_to_new_slots(rewriter):
    rewriter.apply({"nat": napt(forwards=[WEB])})
    assert len(rewriter.open(outbound(40) + calls(10, f"{PUBLIC}:80"))) == 50
    grown = {"nat": napt(forwards=[WEB]), "fw": {"firewall": {"exits": ["scrubber"]}}}
    assert rewriter.apply(grown, base=4) == (50, 0, 0)
    assert rewriter.broken() == {}


def test_narrowed_ports_end_just_the_flows_outside_them_for_good(rewriter):
    rewriter.apply({"nat": napt()})
    held = rewriter.open(outbound(80))
    outside = {c for c, seen in held.items() if int(seen.source.split(":")[1]) > 40_000}
    assert 0 < len(outside) < 80
    assert rewriter.apply({"nat": napt(ports="1024-40000")}) == (80, len(outside), 0)
    assert rewriter.flows == 80 - len(outside)
    assert rewriter.apply({"nat": napt()}) == (80 - len(outside), 0, 0)
    assert set(rewriter.broken()) == outside


def test_a_new_address_or_a_deletion_ends_all_and_none_needlessly(rewriter):
    rewriter.apply({"nat": napt()})
    rewriter.open(outbound(20))
    assert rewriter.assess(None) == (20, 20, 0)
    assert rewriter.assess({"nat": napt(), "further": napt("192.0.2.9")})[:2] == (20, 20)
    assert rewriter.apply({"nat": napt("203.0.113.2")}) == (20, 20, 0)
    assert (rewriter.flows, len(rewriter.broken())) == (0, 20)


def test_only_a_removed_back_end_or_forward_loses_its_flows(rewriter):
    rewriter.apply({"lb": balancer(1, 2, 3)})
    held = rewriter.open(calls(30, f"{SERVICE}:80"))
    assert rewriter.apply({"front": balancer(4, 3, 2, 1)}) == (30, 0, 0)
    second = {c for c, seen in held.items() if seen.target == "10.0.1.2:8080"}
    assert rewriter.apply({"front": balancer(1, 3)}) == (30, len(second), 0)
    assert set(rewriter.broken()) == second != set()

    rewriter.delete()
    rewriter.apply({"nat": napt(forwards=[WEB, MAIL])})
    hairpin = Connection("inside", 6, "10.0.0.9:5000", f"{PUBLIC}:25")
    assert len(rewriter.open([*outbound(10), *calls(5, f"{PUBLIC}:25"), hairpin])) == 16
    web = rewriter.open(calls(5, f"{PUBLIC}:80"))
    assert rewriter.apply({"edge": napt(forwards=[MAIL])})[1:] == (5, 0)
    assert rewriter.broken() == web


@pytest.mark.parametrize(
    "denying",
    [
        firewall("deny udp any any", "permit ip any any"),
        firewall("permit tcp any any"),
        firewall("permit tcp any any", way="inbound"),
    ],
)
def test_a_flow_that_a_rule_stops_is_counted_and_goes_on_if_that_is_undone(denying, rewriter):
    rewriter.apply({"nat": napt()})
    held = rewriter.open(outbound(40))
    assert rewriter.apply({"fw": denying, "nat": napt()}) == (40, 20, 0)
    assert {connection.protocol for connection in rewriter.broken()} == {17}
    rewriter.apply({"nat": napt()})
    rewriter.held = held
    assert rewriter.broken() == {}


def test_a_firewall_that_leaves_one_server_changes_the_shards_but_ends_no_flow(rewriter):
    rewriter.apply({"nat": napt()})
    server = "198.51.100.1:443"
    rewriter.open(connection._replace(target=server) for connection in outbound(60))
    for chain in (
        {"fw": firewall("permit ip any host 198.51.100.1"), "nat": napt()},
        {"edge": napt()},
    ):
        assert rewriter.apply(chain) == (60, 0, 0)
        assert rewriter.broken() == {}
    assert rewriter.flows == 60


@pytest.mark.parametrize("goes_ahead", [False, True])
def test_both_programs_have_the_flows_until_one_is_unloaded(goes_ahead, rewriter):
    rewriter.apply({"nat": napt()})
    early, meanwhile, late = (outbound(20, first_port=port) for port in (2000, 2001, 2002))
    rewriter.open(early)
    rewriter.stage({"home": napt("172.16.0.1", capacity=999), "edge": napt(ports="1000-65535")}, 4)
    rewriter.open(meanwhile)
    assert rewriter.broken() == {}
    if goes_ahead:
        rewriter.switch_over()
        rewriter.open(late)
        assert rewriter.broken() == {}
        rewriter.finish()
    else:
        rewriter.abandon()
        rewriter.open(late)
    assert (len(rewriter.held), rewriter.broken()) == (60, {})
    assert rewriter.flows == (120 if goes_ahead else 60)


def test_pings_and_errors_still_find_their_flows(rewriter):
    rewriter.apply({"nat": napt(ports="2000-60000")})
    [(_, ping)] = rewriter.send("inside", [icmp("10.0.0.2", "198.51.100.1", identifier=7)])
    [(_, sent)] = rewriter.send("inside", [tcp("10.0.0.2:999", "198.51.100.1:80")])
    assert rewriter.apply({"edge": napt()}) == (2, 0, 0)
    answer = icmp("198.51.100.1", PUBLIC, kind=0, identifier=int.from_bytes(ping[38:40]))
    [(_, pong)] = rewriter.send("outside", [answer])
    [(_, report)] = rewriter.send("outside", [error("192.0.2.1", sent)])
    assert pong[30:34] + pong[38:40] == bytes([10, 0, 0, 2, 0, 7])
    assert parse(bytes(14) + report[42:]).source == "10.0.0.2:999"


def test_an_address_keeps_its_place_in_a_pool_that_moves(rewriter):
    def pool(name, addresses):
        return click(f"nat :: IPAddrRewriter(pattern {addresses} - 0 1, drop)").replace("nat", name)

    rewriter.apply(pool("nat", "203.0.113.10-203.0.113.29#"))
    held = rewriter.open(outbound(10))
    gone = {c for c, seen in held.items() if int(seen.source.split(":")[0].split(".")[3]) < 13}
    assert rewriter.apply(pool("edge", "203.0.113.13-203.0.113.99#")) == (10, 3, 0)
    assert set(rewriter.broken()) == gone


def test_flows_that_there_is_no_room_to_copy_are_counted_as_needless():
    with one_rewriter(1, "--flows", 100) as rewriter:
        rewriter.apply({"nat": napt(ports="1024-65000")})
        assert len(rewriter.open(outbound(70))) == 70
        assert rewriter.apply({"nat": napt()}) == (70, 0, 0)
        assert rewriter.apply({"edge": napt()}) == (70, 40, 40)
        assert len(rewriter.broken()) == 40


def carrier(**settings):
    nat = {"subscribers": "10.0.0.0/8", "pool": "203.0.113.0/30"}
    return {"nat": {"carrier_nat": nat | settings}}


@pytest.mark.parametrize("cores", [1, 2])
def test_replies_under_way_get_in_when_a_carrier_nat_starts_to_filter(cores, tmp_path):
    with one_rewriter(cores, "--log", tmp_path) as rewriter:
        rewriter.apply(carrier())
        # Each mapping has two peers, of which only the first is spoken to during the change.
        spoken = outbound(40, protocols=[17])
        silent = [each._replace(target="198.51.100.99:53") for each in spoken]
        assert len(rewriter.open(spoken + silent)) == 80
        assert rewriter.stage(carrier(filtering="address_dependent"))["awaits_peers"]
        assert rewriter.speak(spoken) == {each: rewriter.held[each] for each in spoken}
        rewriter.switch_over()
        rewriter.finish()
        rewriter.wait(5)
        assert set(rewriter.broken()) == set(silent)
        assert not rewriter.stage(carrier())["awaits_peers"]


def test_noted_peers_leave_room_within_a_quota_that_the_same_change_lowers(tmp_path):
    with one_rewriter(1, "--log", tmp_path) as rewriter:
        rewriter.apply(carrier())
        rewriter.stage(carrier(filtering="address_dependent", quotas={"sessions": 8}))
        peers = [f"198.51.100.{n}:53" for n in range(1, 21)]
        assert len(rewriter.open([Connection("inside", 17, "10.0.0.2:1", p) for p in peers])) == 20
        rewriter.switch_over()
        rewriter.finish()
        assert rewriter.open([Connection("inside", 6, "10.0.0.2:2", peers[0])])


def test_noting_peers_for_a_change_refuses_nothing_and_can_be_abandoned(tmp_path):
    with one_rewriter(1, "--log", tmp_path) as rewriter:
        rewriter.apply(carrier(quotas={"sessions": 8}))
        rewriter.stage(carrier(filtering="address_dependent", quotas={"sessions": 8}))
        peers = [f"198.51.100.{n}:53" for n in range(1, 21)]
        datagrams = [Connection("inside", 17, "10.0.0.2:1000", peer) for peer in peers]
        assert len(rewriter.open(datagrams)) == 20
        assert len(rewriter.open([each._replace(protocol=6) for each in datagrams[:4]])) == 4
        rewriter.abandon()
        assert rewriter.broken() == {}


def test_noted_peers_do_not_hold_open_a_port_that_pcp_has_closed(tmp_path):
    with one_rewriter(1, "--log", tmp_path) as rewriter:
        rewriter.apply(carrier())
        [(_, answer)] = rewriter.send("inside", [pcp("10.0.0.2", 7000, 3600)])
        stranger = udp("198.51.100.99:9", pcp_answer(answer)["public"])
        call = Connection("inside", 17, "10.0.0.2:7000", "198.51.100.1:53")
        rewriter.stage(carrier(filtering="address_dependent"))
        assert rewriter.speak([call])
        rewriter.abandon()
        assert rewriter.send("outside", [stranger])
        rewriter.send("inside", [pcp("10.0.0.2", 7000, 0)])
        assert not rewriter.send("outside", [stranger])
        assert rewriter.open([call])


def test_a_carrier_nats_mappings_on_other_cores_are_counted_when_its_chain_is_pinned(tmp_path):
    (path := tmp_path / "more.click").write_text(
        PINNING + "FromDevice(a) -> ToDevice(b); FromDevice(b) -> ToDevice(a);"
    )
    nat = carrier()
    pinned = nat | {"own": {"click": {"file": str(path), "inside": "a", "outside": "b"}}}
    with one_rewriter(2, "--log", tmp_path) as rewriter:
        rewriter.apply(nat)
        assert len(rewriter.open(outbound(40))) == 40
        assert rewriter.assess(pinned) == (40, 20, 20)

"""Live routes on a real rack, from the API to the wire."""

import time
from collections import Counter
from ipaddress import IPv4Address

import pytest

from benchmarks.routed_rack import BLACKHOLE, next_hop, routed_rack
from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import parse_prefix, prefix_of
from chainfold.topologies.runtime import processes
from support.isolating import isolated
from support.running import SLOW

A, B, C, INSIDE = "192.0.2.1", "192.0.2.3", "198.51.100.1", "10.0.0.9"
P4 = pytest.param("p4", marks=[pytest.mark.p4, SLOW])


def table(**routes):
    return {parse_prefix(text): gateways for text, gateways in routes.items()}


def fates(bed, *addresses):
    return bed.fates([(int(IPv4Address(address)), 5000) for address in addresses])


def in_switch(bed, count):
    """Waits until the switch forwards by that many routes."""

    def holds(_):
        found = bed.routes()
        served = all(g["in_switch"] for g in found["groups"])
        return found["in_switch"] == count and served

    bed.rack.until(holds)
    time.sleep(0.5)


def through_rewriters(bed, flows):
    """The flows' fates, and how many of their packets a rewriter sent on."""
    time.sleep(1.2)
    before, found = bed.rewriter_packets(), bed.fates(flows)
    time.sleep(1.2)
    return found, bed.rewriter_packets() - before


FLOWS = [(int(IPv4Address("20.0.0.1")) + n, 5000 + n) for n in range(200)]
ROUTES = table(
    **{
        "0.0.0.0/0": (A,),
        "20.0.0.0/8": (A, B, C),
        "30.0.0.0/8": (B,),
        "30.1.0.0/16": (C,),
        "30.1.1.0/24": BLACKHOLE,
        "40.0.0.0/8": (C,),
        "40.1.1.0/24": (B,),
        "40.1.2.0/24": BLACKHOLE,
    }
)
ADDRESSES = (
    "9.9.9.9",
    "30.0.0.1",
    "30.1.0.1",
    "30.1.1.1",
    "40.0.0.1",
    "40.1.0.1",
    "40.1.1.1",
    "40.1.2.1",
)
GATEWAYS = [A, B, C, None, C, INSIDE, B, None]


@pytest.mark.parametrize("target", ["ovs", P4, pytest.param("openflow13", marks=SLOW)])
@isolated
def test_the_longest_prefix_wins_and_a_failure_moves_only_its_own_flows(folder, target):
    with routed_rack(folder, target) as bed:
        bed.apply(routes=[f"40.1.0.0/16 {INSIDE}", f"default {C}"])
        assert fates(bed, "9.9.9.9", "40.1.1.1") == [C, INSIDE]
        assert bed.load(ROUTES)["routes"] == len(ROUTES)
        assert fates(bed, *ADDRESSES) == GATEWAYS
        if target != "openflow13":
            in_switch(bed, len(ROUTES))
            assert fates(bed, *ADDRESSES) == GATEWAYS
        before, slow = through_rewriters(bed, FLOWS)
        assert (slow >= len(FLOWS)) if target == "openflow13" else (slow < 20)
        assert min(Counter(before)[gateway] for gateway in (A, B, C)) > 30

        def moved():
            time.sleep(0.7)
            after = bed.fates(FLOWS)
            assert None not in after
            return {old for old, new in zip(before, after, strict=True) if old != new}, set(after)

        bed.post({}, down=[next_hop(B)])
        assert moved() == ({B}, {A, C})
        bed.post({})
        processes.run("ip", "link", "set", "up2", "down")
        assert moved() == ({C}, {A, B})
        processes.run("ip", "link", "set", "up2", "up")
        assert moved() == (set(), {A, B, C})
        bed.post(table(**{"20.0.0.0/8": (A, B), "0.0.0.0/0": (), "40.1.1.0/24": ()}))
        assert moved() == ({C}, {A, B})
        assert fates(bed, "9.9.9.9", "40.1.1.1") == [C, INSIDE]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["ovs", P4])
@isolated
def test_routes_outlast_a_change_and_a_restart_of_each_part(folder, target):
    with routed_rack(folder, target, rewriters=2) as bed:
        rack, own = bed.rack, [f"40.1.0.0/16 {INSIDE}"]
        bed.apply(routes=own)
        bed.load(ROUTES)
        in_switch(bed, len(ROUTES))
        paths = bed.fates(FLOWS)
        bed.apply(routes=own, icmp_rate=50)
        assert fates(bed, *ADDRESSES) == GATEWAYS

        rack.stop("controller")
        assert fates(bed, *ADDRESSES) == GATEWAYS
        rack.start_controller()
        in_switch(bed, len(ROUTES))
        assert (bed.fates(FLOWS), fates(bed, *ADDRESSES)) == (paths, GATEWAYS)
        with pytest.raises(ChainfoldError, match="does not know this feed"):
            bed.post({})
        edits = bed.routes()["edits"]
        bed.load(ROUTES)
        assert (bed.routes()["edits"], bed.fates(FLOWS)) == (edits, paths)

        for name in "r1", "r2":
            rack.stop(name)
            rack.start_rewriter(name)
            rack.until(
                lambda found: bed.post({}) and all(r["shards"] == 32 for r in found["rewriters"])
            )
            time.sleep(1)
        rack.stop_switch()
        rack.start_switch()
        time.sleep(1)
        in_switch(bed, len(ROUTES))
        assert fates(bed, *ADDRESSES) == GATEWAYS

        bed.load(table(**{"30.0.0.0/8": (C,)}))
        assert fates(bed, "9.9.9.9", "30.1.1.1") == [None, C]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["ovs", P4])
@isolated
def test_what_does_not_fit_the_switch_is_routed_by_the_rewriters(folder, target):
    with routed_rack(folder, target, routes=600) as bed:
        bed.apply()
        routes = {prefix_of(a << 24 | b << 8, 24): (B,) for a in (20, 30) for b in range(20 * a)}
        bed.load(routes | table(**{"0.0.0.0/0": (A,), "30.0.0.0/12": (C,)}))
        in_switch(bed, 401)
        fitting = [(20 << 24 | n << 8, 5000) for n in range(100)]
        found, slow = through_rewriters(bed, fitting)
        assert (set(found), slow < 20) == ({B}, True)
        assert fates(bed, "30.0.1.1", "30.9.0.1", "30.99.0.1", "9.9.9.9") == [B, C, A, A]
        assert bed.routes(address="30.0.1.1")["route"]["where"] == "rewriters"


@pytest.mark.slow
@isolated
def test_a_feed_that_overflows_talks_nonsense_or_goes_silent_leaves_the_last_good_routes(folder):
    with routed_rack(folder, "ovs") as bed:
        bed.apply(live={"max_routes": 3, "max_blackholes": 1})
        bed.load(table(**{"20.0.0.0/8": (A,), "21.0.0.0/8": BLACKHOLE}))
        for edits, reason in (
            (table(**{"20.0.0.0/8": ("eth9",)}), "no interface 'eth9'"),
            (table(**{"20.0.0.0/8": BLACKHOLE}), "max_blackholes of 1"),
            ({parse_prefix("20.0.0.0/8") + 256: (B,)}, "not a prefix"),
            (table(**{"22.0.0.0/8": (B,), "23.0.0.0/8": (B,)}), "max_routes of 3"),
        ):
            bed.load(table(**{"20.0.0.0/8": (A,), "21.0.0.0/8": BLACKHOLE}))
            answer = bed.post(edits)
            assert answer["refused"] == 1 and reason in answer["problems"][0]
            assert fates(bed, "20.0.0.1", "23.0.0.1") == [A, None]
        with pytest.raises(ChainfoldError, match="not base64"):
            bed.post({}, edits="AAAA")
        status = bed.rack.until(lambda found: any("silent" in each for each in found["problems"]))
        assert any("max_routes" in event["text"] for event in status["events"])
        assert fates(bed, "20.0.0.1", "22.0.0.1") == [A, B]
        metrics = bed.rack.client.fetch("GET", "metrics").decode()
        assert 'chainfold_route_feed_up{chain="default",router="rt"} 0' in metrics
        assert 'chainfold_route_refusals_total{chain="default",router="rt"} 4' in metrics

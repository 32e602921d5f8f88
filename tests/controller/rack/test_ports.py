"""Bundles without LACP, a rewriter with two links, and a range of VLANs, on a real rack."""

import json
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.driver import Options
from chainfold.topologies.lab.lab import MTU
from chainfold.topologies.lab.rack import RackLab, members
from chainfold.topologies.runtime import links, processes
from chainfold.topologies.runtime.testbed import switch_end
from support.isolating import isolated
from support.packets import arp, parse, udp, with_vlan
from support.running import SLOW

P4 = pytest.param("p4", marks=[pytest.mark.p4, SLOW])
NAPT = {"nat": {"napt": {"address": "203.0.113.1"}}}
WIRE = {"fw": {"firewall": {"outbound": {"rules": ["permit ip any any"]}}}}


class Bed:
    def __init__(self, rack, taps):
        self.rack, self.taps = rack, taps

    def apply(self, functions, **more):
        (path := self.rack.folder / "chain.yaml").write_text(json.dumps({"functions": functions}))
        return self.rack.apply(path, **more)

    def send(self, port, frames, cut=()):
        """What comes out of each port, in order."""
        self.arrived(cut)
        for number, frame in enumerate(frames):
            self.taps[port].send(frame)
            if number % 16 == 15:
                time.sleep(0.02)
        time.sleep(0.4)
        return self.arrived(cut)

    def arrived(self, cut):
        return [
            (n, frame) for n, tap in self.taps.items() if n not in cut for frame in tap.waiting()
        ]

    def in_use(self, name, *ports):
        def holds(found):
            [bundle] = [each for each in found["ports"]["bundles"] if each["name"] == name]
            return [m["port"] for m in bundle["members"] if m["in_use"]] == list(ports)

        self.rack.until(holds)
        time.sleep(0.2)


@contextmanager
def running(folder, target, ports, **more):
    numbers = [number for port in ports.values() for number in members(port)]
    links.add_links([(switch_end(n), f"host{n}") for n in numbers], MTU + 4)
    with ExitStack() as stack:
        taps = {n: stack.enter_context(closing(links.Tap(f"host{n}"))) for n in numbers}
        rack = stack.enter_context(RackLab(folder, Options(target, rewriters=1), ports, **more))
        rack.start()
        yield Bed(rack, taps)


def link(name, state):
    processes.run("ip", "link", "set", name, state)


FLOWS = [udp(f"10.0.0.{n % 50 + 1}:{2000 + n}", f"20.0.0.{n}:53") for n in range(1, 121)]


@pytest.mark.parametrize("target", [pytest.param("ovs", marks=SLOW), P4])
@isolated
def test_a_bundle_loses_a_member_and_only_its_flows_move(folder, target):
    ports = {"inside": 1, "outside": {"bundle": [2, 3, 4], "lacp": "no"}}
    with running(folder, target, ports, rewriter_links=2) as bed:

        def paths(cut=()):
            found = {frame[30:34]: port for port, frame in bed.send(1, FLOWS, cut)}
            assert len(found) == len(FLOWS)
            return found

        for functions in WIRE, NAPT:
            bed.apply(functions)
            before = paths()
            assert min(Counter(before.values())[port] for port in (2, 3, 4)) > 15
            assert paths() == before
        link("host2", "down")
        bed.in_use("outside", 3, 4)
        after = paths(cut=[2])
        assert {before[flow] for flow in before if after[flow] != before[flow]} == {2}
        assert bed.rack.client.ask("GET", "health")["state"] == "degraded"

        first, second = bed.rack.all_links["r1"]
        for device, left in ("r1-eth0", second), ("r1-eth1", first):
            link(device, "down")
            bed.in_use("r1", left)
            assert paths(cut=[2]) == after
            link(device, "up")
            bed.in_use("r1", first, second)
        assert not any("out of service" in event["text"] for event in bed.rack.status()["events"])

        [(_, sent)] = bed.send(1, FLOWS[:1], cut=[2])
        seen = parse(sent)
        for port in 3, 4:  # A reply may come by any member.
            [(out, _)] = bed.send(port, [udp(seen.target, seen.source)], cut=[2])
            assert out == 1


def from_station(number, vlan):
    frame = udp(f"10.0.0.{number}:4000", "20.0.0.1:53")
    return with_vlan(frame[:6] + bytes([2, 0, 0, 0, 5, number]) + frame[12:], vlan)


def answer(frame):
    seen = parse(frame)
    return frame[6:12] + frame[:6] + udp(seen.target, seen.source)[12:]


def vlan_of(frame):
    assert frame[12:14] == b"\x81\0"
    return int.from_bytes(frame[14:16])


@SLOW
@pytest.mark.parametrize("target", ["ovs", P4])
@isolated
def test_each_reply_leaves_by_its_subscribers_own_vlan(folder, target):
    with running(folder, target, {"access": 1, "outside": 2}, agent=True) as bed:
        rack, on_range = bed.rack, {"inside": {"port": "access", "vlan": 100, "last_vlan": 199}}
        bed.apply(NAPT, ports=on_range)
        time.sleep(0.5)
        vlans = [100, 137, 199]

        def round_trips():
            asked = [from_station(vlan - 99, vlan) for vlan in [*vlans, 99 + 101]]
            sent = [frame for port, frame in bed.send(1, asked) if port == 2]
            back = bed.send(2, [answer(frame) for frame in sent])
            return sorted((vlan_of(frame), frame[5] + 99) for _, frame in back)

        assert round_trips() == [(vlan, vlan) for vlan in vlans]
        rack.until(lambda found: found["ports"]["ranges"][0]["stations"] == 3)
        flooded = bed.send(2, [arp(1, "10.0.0.254", "10.0.0.77")])
        assert sorted(vlan_of(frame) for _, frame in flooded) == list(range(100, 200))
        with pytest.raises(ChainfoldError, match="has access@100-199"):
            bed.apply(WIRE, name="other", ports={"inside": {"port": "access", "vlan": 150}})

        rack.stop("agent")  # The switch knows them by now, also in the other bank.
        bed.apply(WIRE)
        assert round_trips() == [(vlan, vlan) for vlan in vlans]
        rack.start_agent()
        rack.until(lambda found: found["ports"]["agent"] == "up" and not found["problems"])
        time.sleep(1.5)
        assert rack.status()["ports"]["ranges"][0]["stations"] == 3

        rack.stop("controller")  # A new subscriber is served by the agent alone.
        vlans.insert(2, 150)
        assert round_trips() == [(vlan, vlan) for vlan in vlans]
        rack.start_controller()
        rack.until(lambda found: found["ports"]["ranges"][0]["stations"] == 4)

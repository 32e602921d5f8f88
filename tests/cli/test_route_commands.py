"""What the commands show of live routes, on a real rack."""

import os
import signal

from benchmarks.routed_rack import BLACKHOLE, routed_rack
from chainfold.common.prefixes import parse_prefix, prefix_of
from chainfold.controller.config.addresses import Address
from support.asking import command
from support.described import CheckingClient
from support.isolating import isolated
from support.running import SLOW

ROUTES = {
    parse_prefix("192.0.32.0/20"): ("192.0.2.1", "198.51.100.1"),
    parse_prefix("192.0.32.8"): BLACKHOLE,
    parse_prefix("172.16.5.0/24"): ("198.51.100.1",),
}
OWN = {"routes": ["172.16.0.0/12 via 192.0.2.1"]}


def said(*words, status=0):
    done = command(*words)
    assert done.status == status, done
    return done.out + done.err


def traced(destination):
    return said("trace", "--live", "default", "inside", f"udp 10.0.0.2:9 > {destination}:9")


@SLOW
@isolated
def test_routes_trace_why_and_status_know_the_live_routes(folder):
    with routed_rack(folder, "ovs", entries=800, routes=0) as bed:
        rack = bed.rack
        rack.client = CheckingClient([Address("unix", str(folder / "api.socket"))])
        bed.apply(**OWN)
        bed.load(ROUTES)
        assert bed.routes(address="192.0.32.9")["route"]["prefix"] == "192.0.32.0/20"
        assert "192.0.2.1 on up1 (50%), 198.51.100.1 on up2 (50%)" in said("routes")
        assert "rt: 192.0.32.8/32 via blackhole" in said("routes", "192.0.32.8")
        assert "rt: 172.16.5.0/24 via" in said("routes", "172.16.5.0/24")
        assert "no live route covers 10.9.9.9" in said("routes", "10.9.9.9")
        assert "no chain 'acme'" in said("routes", "--name", "acme", status=2)
        assert "BLACKHOLES" in said("status") and "blocks" in said("capacity")
        metrics = rack.client.fetch("GET", "metrics").decode()
        assert 'chainfold_routes{chain="default",router="rt"} 3' in metrics

        assert "out rt.up2" in traced("172.16.5.1") and "out rt.up1" in traced("172.16.6.1")
        assert "says blackhole" in traced("192.0.32.8") and "Both agree" in traced("192.0.32.9")
        assert "live route 192.0.32.8/32 says blackhole" in said("why", "10.0.0.2", status=1)

        # More routes inside the router's own than the switch has room to tell apart.
        first = 0xAC110000
        bed.post({prefix_of(first + 2 * n): ("198.51.100.1",) for n in range(1000)})
        assert any("does not fit the switch" in event["text"] for event in rack.status()["events"])
        assert bed.fates([(first, 1), (first + 1, 1)]) == ["198.51.100.1", "192.0.2.1"]

        bed.post({}, peers=["198.51.100.1"])
        assert "198.51.100.1, a BGP peer" in said("block", "198.51.100.0/24", status=2)
        said("block", "192.0.32.9", "--for", "0.1")
        rack.until(lambda found: not found["chains"][0]["filters"]["blocks"])
        os.kill(rack.daemons["controller"].pid, signal.SIGKILL)
        rack.stop("controller")
        rack.start_controller()
        rack.until(lambda found: found["switch"]["connected"] and not found["faults"])
        assert "198.51.100.1, a BGP peer" in said("block", "198.51.100.0/24", status=2)
        assert bed.fates([(first, 1), (first + 1, 1)]) == ["198.51.100.1", "192.0.2.1"]

"""A rack whose two ports take raw frames, on any VLAN."""

import json
import time
from contextlib import contextmanager

from chainfold.controller.config.addresses import Address
from chainfold.synthesizer.driver import Options
from chainfold.topologies.lab.rack import RackLab
from chainfold.topologies.runtime import links
from chainfold.topologies.runtime.testbed import switch_end
from support.described import CheckingClient
from support.packets import with_vlan

PORTS = {"inside": [1], "outside": [2]}


class Wires:
    def __init__(self):
        links.add_links([(switch_end(n), name) for name, [n] in PORTS.items()], 1504)
        self._taps = {name: links.Tap(name) for name in PORTS}

    def put(self, port, frame, vlan=0):
        self._taps[port].send(with_vlan(frame, vlan) if vlan else frame)

    def take(self, count=0, patience=2):
        """All that has come out, as (port, VLAN, frame), once there are so many."""
        found, deadline = [], time.monotonic() + patience
        while True:
            for port, tap in self._taps.items():
                for frame in tap.waiting():
                    tagged = frame[12:14] == b"\x81\0"
                    found.append(
                        (
                            port,
                            int.from_bytes(frame[14:16]) * tagged,
                            frame[:12] + frame[12 + 4 * tagged :],
                        )
                    )
            if len(found) >= count or time.monotonic() > deadline:
                return found
            time.sleep(0.002)

    def through(self, port, frame, vlan=0, patience=2):
        """What it comes out as, if at all."""
        self.put(port, frame, vlan)
        return next((frame for *_, frame in self.take(1, patience)), None)

    def drops(self, port, frame, vlan=0):
        return self.through(port, frame, vlan, 0.3) is None


@contextmanager
def raw_rack(folder, target="ovs", rewriters=2, prepare=lambda rack: None):
    wires = Wires()
    with RackLab(folder, Options(target, rewriters=rewriters), PORTS) as rack:
        rack.client = CheckingClient([Address("unix", str(folder / "api.socket"))])
        prepare(rack)
        rack.start()
        wires.take()  # What Open vSwitch flooded before the controller first secured it.
        yield rack, wires


def chain_file(folder, name, denied=(), nat="carrier_nat"):
    """A firewall that denies some UDP ports, and a NAT."""
    rules = [*(f"deny udp any any eq {port}" for port in denied), "permit ip any any"]
    nats = {
        "carrier_nat": {"subscribers": "100.64.0.0/10", "pool": "203.0.113.1"},
        "napt": {"address": "203.0.113.1"},
    }
    functions = {"fw": {"firewall": {"outbound": {"rules": rules}}}, "nat": {nat: nats[nat]}}
    (path := folder / f"{name}.yaml").write_text(json.dumps({"functions": functions}, indent=1))
    return path

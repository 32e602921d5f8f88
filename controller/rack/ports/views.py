"""What the API shows of bundles and ranges of VLANs."""

from typing import Any

from chainfold.controller.rack.model import Rack
from chainfold.controller.rack.ports.part import Ports
from chainfold.synthesizer.backends.runtime import LACP_VLANS

Json = dict[str, Any]


def summary(rack: Rack, ports: Ports) -> Json:
    down = rack.evidence.ports_down
    bundles = [
        {
            "name": name,
            "lacp": lacp,
            "members": [{"port": n, "up": n not in down, "in_use": n in in_use} for n in members],
        }
        for name, members, lacp, in_use in ports.bundles()
    ]
    ranges = [
        {
            "chain": tenant.name,
            "port": port,
            "vlans": f"{binding.vlan}-{binding.last_vlan}",
            "stations": len(ports.stations.get(binding.slot, ())),
        }
        for tenant in rack.live
        for port, binding in tenant.bindings.items()
        if binding.last_vlan
    ]
    return {"bundles": bundles, "ranges": ranges, "agent": ports.agent_state}


def for_agent(rack: Rack, ports: Ports) -> Json:
    """LACP has 16 bits for a port's number and for a bundle's key, so both count the members from 1."""
    numbers = {port: n for n, port in enumerate(ports.lacp_members, 1)}
    members = [
        {
            "port": port,
            "number": numbers[port],
            "key": numbers[bundle.members[0]],
            "vlan": LACP_VLANS + numbers[port] - 1,
            "up": port not in rack.evidence.ports_down,
        }
        for bundle in ports.bundles()
        for port in (bundle.members if bundle.lacp else ())
    ]
    ranges = [
        {"slot": slot, "first": first, "last": last, "digest": ports.digests.get(slot)}
        for slot, _, first, last, *_ in ports.ranges
    ]
    return {"lacp": members, "ranges": ranges}

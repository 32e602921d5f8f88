"""What the API shows of live routes and twins."""

import math
import time
from collections import Counter
from ipaddress import IPv4Address
from typing import Any

from chainfold.common.prefixes import covering, prefix_text
from chainfold.controller.rack.model import Rack
from chainfold.controller.rack.routing.router import Router, is_cut

Json = dict[str, Any]
_SHOWN_GROUPS = 100


def summary(router: Router) -> Json:
    table, copy = router.table, router.offload.copy
    return {
        "router": table.router.name,
        "routes": len(table.routes),
        "blackholes": table.blackholes,
        "group_count": len(+table.groups.routes),
        "in_switch": copy.installed if copy else 0,
        "refused": len(table.refused),
        "edits": table.edit_count,
        "refusals": table.refusal_count,
        "max_routes": table.router.max_routes,
        "max_blackholes": table.router.max_blackholes,
        "feed": table.feed_state,
        "silent_seconds": None if table.heard == -math.inf else time.monotonic() - table.heard,
    }


def details(router: Router, address: int | None) -> Json:
    table, offload, route = router.table, router.offload, None
    groups = [
        {
            "number": number,
            "routes": table.groups.routes[number],
            "in_switch": bool(offload.copy) and number in offload.served,
            "next_hops": _next_hops(router, number),
        }
        for number in table.groups.most_used(_SHOWN_GROUPS)
    ]
    prefix = None if address is None else next(covering(address, table.routes), None)
    if prefix is not None:
        number = table.routes[prefix]
        in_switch = offload.copy and offload.copy.has(prefix) and number in offload.served
        route = {
            "prefix": prefix_text(prefix),
            "group": number,
            "next_hops": _next_hops(router, number),
            "where": "switch" if in_switch else "rewriters",
        }
    return summary(router) | {"groups": groups, "route": route}


def _next_hops(router: Router, number: int) -> list[Json]:
    group, cut = router.table.groups.groups[number], router.cut_interfaces
    shares: Counter[tuple[str, int]] = Counter(group.in_use)
    return [
        {
            "interface": interface,
            "gateway": str(IPv4Address(gateway)) if gateway else None,
            "weight": weight,
            "up": interface not in cut and (interface, gateway) not in router.table.down,
            "share": shares[interface, gateway] / max(1, len(group.in_use)),
        }
        for interface, gateway, weight in group.next_hops
    ]


def twins(rack: Rack, forwarding: set[str]) -> Json:
    """What the agent must make and announce. `forwarding` names the chains that can forward."""
    found: list[Json] = []
    announced: list[str] = []
    for tenant in rack.live:
        for router in tenant.build.live_routers:
            twinned = [own for own in router.interfaces if own.twin]
            found += [
                {
                    "chain": tenant.name,
                    "router": router.name,
                    "interface": own.name,
                    "device": own.twin,
                    "vlan": tenant.bindings[own.twin_port].vlan,
                    "mac": own.mac.to_bytes(6).hex(":"),
                    "address": f"{IPv4Address(own.address)}/{own.length}",
                    "mtu": own.mtu,
                    "up": not is_cut(rack, tenant, own.port),
                }
                for own in twinned
            ]
            if twinned and tenant.name in forwarding:
                announced += map(prefix_text, router.announced)
    return {"twins": found, "announce": announced}

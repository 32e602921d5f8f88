"""Chains with address sets and live routers, in the shapes that networks have."""

from ipaddress import IPv4Address

import yaml

from chainfold.common.prefixes import parse_prefix
from chainfold.synthesizer.model.runtime import Contents, NextHop

SETS = {"bad": {"members": ["198.18.0.0/24"]}, "good": None}
FIREWALL = {
    "firewall": {
        "outbound": {
            "rules": ["permit udp set good any", "deny ip any set bad", "permit ip any any"]
        },
        "inbound": {
            "rules": ["permit udp any set good", "deny ip set bad any", "permit ip any any"]
        },
    }
}
CARRIER = {"carrier_nat": {"subscribers": "100.64.0.0/10", "pool": "203.0.113.0/30"}}
NAPT = {"napt": {"address": "203.0.113.1"}}
ACCESS = {"address": "100.64.0.1/10"}
UP1 = {"address": "192.0.2.2/29", "twin": "up1"}
UP2 = {"address": "192.0.2.10/29", "twin": "up2"}
FIXED = {"neighbours": {"192.0.2.9": "02:00:00:00:00:09"}}
NEAR = {"address": "10.255.0.1/30", "neighbours": {"10.255.0.2": "02:00:0a:ff:00:02"}}
FAR = {"address": "10.255.0.2/30", "neighbours": {"10.255.0.1": "02:00:0a:ff:00:01"}}


def router(*routes, live=None, **interfaces):
    settings = {"interfaces": interfaces} | ({"routes": list(routes)} if routes else {})
    return {"router": settings | ({} if live is None else {"live": live})}


def text_of(functions, **more):
    """The functions in order. The first has the port `inside`, and the last has the uplinks."""
    sets = {"sets": SETS} if FIREWALL in functions.values() else {}
    return yaml.safe_dump({**sets, "functions": functions, **more}, sort_keys=False)


SHAPES = {
    "edge": {
        "fw": FIREWALL,
        "access": router("default 10.255.0.2", inside=ACCESS, outside=NEAR),
        "nat": CARRIER,
        "rt": router(live={}, inside=FAR, up1=UP1, up2=UP2 | FIXED),
    },
    "alone": {
        "fw": FIREWALL,
        "rt": router(
            "default 192.0.2.1",
            "198.51.100.0/25 192.0.2.9",
            "prohibit 198.51.100.128/26",
            live={},
            inside=ACCESS,
            up1=UP1 | {"mtu": 600},
            up2=UP2 | FIXED,
        ),
    },
    "inside a carrier NAT": {
        "fw": FIREWALL,
        "rt": router(live={}, inside=ACCESS, outside=UP1),
        "nat": CARRIER,
    },
    "inside a NAPT": {
        "fw": FIREWALL,
        "rt": router(live={}, inside=ACCESS, outside=UP1),
        "nat": NAPT,
    },
    "outside a NAPT": {
        "access": router("default 10.255.0.2", inside=ACCESS, outside=NEAR),
        "nat": NAPT,
        "fw": FIREWALL,
        "rt": router("203.0.113.1 10.255.0.1", live={}, inside=FAR, up1=UP1, up2=UP2),
    },
}


def via(interface, gateway="0.0.0.0"):
    return NextHop(interface, int(IPv4Address(gateway)))


def contents(routes={}, **sets):  # noqa: B006
    """For the router `rt`. Each route is a prefix with its one next hop."""
    table = {parse_prefix(prefix): (hop,) for prefix, hop in routes.items()}
    return Contents(
        {name: set(map(parse_prefix, own)) for name, own in sets.items()}, {"rt": table}
    )

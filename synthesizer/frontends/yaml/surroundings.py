"""What a NAT and the routers of its chain must know of each other.

Every router answers ARP for a carrier NAT's public addresses. The router just inside that NAT hands
it PCP requests, and its own packets may pass untranslated. The router just inside any NAT hands it
hairpins. A live router on either side of a carrier NAT has a route to its public addresses.
"""

from collections.abc import Iterator, Mapping
from ipaddress import IPv4Address, IPv4Network
from itertools import pairwise, product
from typing import NamedTuple

from chainfold.synthesizer.frontends.yaml import values
from chainfold.synthesizer.frontends.yaml.building import Request
from chainfold.synthesizer.frontends.yaml.carrier_nat_settings import read_carrier
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.model.carrier_nat import Prefixes

_BUMPS = ("firewall", "napt", "carrier_nat", "load_balancer", "opaque")
_OPPOSITE = {"inside": "outside", "outside": "inside"}


class Router(NamedTuple):
    device: str  # As "FUNCTION.device": the interface towards the NAT.
    facing: IPv4Address  # The address of that interface.
    addresses: list[IPv4Address]


def _peers(root: Node) -> dict[str, str]:
    pairs = [[end.text for end in link.items()] for link in root.each("links")]
    if "links" not in root:
        pairs = [[f"{a}.outside", f"{b}.inside"] for a, b in pairwise(root["functions"].members)]
    return {one: other for pair in pairs for one, other in (pair, pair[::-1])}


def router_behind(root: Node, device: str, side: str = "outside") -> Router | None:
    """The router that `device` leads to, directly or through firewalls that face it with `side`."""
    peers, functions = _peers(root), root["functions"].members
    for _ in functions:
        name, _dot, own = peers.get(device, "").partition(".")
        function = functions.get(name, Node(None, root.place))
        if "firewall" in function and own == side:
            device = f"{name}.{_OPPOSITE[side]}"
        elif "router" in function:
            addresses = {
                key.text: values.interface(node["address"]).ip
                for key, node in function["router"].pairs("interfaces")
                if "address" in node
            }
            if own in addresses:
                return Router(f"{name}.{own}", addresses[own], list(addresses.values()))
    return None


def _carriers(root: Node) -> Iterator[tuple[str, Node]]:
    functions = root["functions"].members.items()
    return ((name, node["carrier_nat"]) for name, node in functions if "carrier_nat" in node)


def has_carrier(root: Node) -> bool:
    return any(_carriers(root))


def public_prefixes(root: Node) -> Prefixes:
    return tuple(p for name, node in _carriers(root) for p in read_carrier(name, node).public)


def carrier_beyond(request: Request, interface: str) -> Node | None:
    """The settings of the carrier NAT whose inside this router's interface leads to."""
    for name, settings in _carriers(request.root):
        for device in settings["subscribers"].members or ["inside"]:
            router = router_behind(request.root, f"{name}.{device}")
            if router and router.device == f"{request.name}.{interface}":
                return settings
    return None


def napt_beyond(request: Request, interface: str) -> IPv4Address | None:
    """The public address of the NAPT whose inside this router's interface leads to."""
    for name, function in request.root["functions"].members.items():
        router = router_behind(request.root, f"{name}.inside") if "napt" in function else None
        if router and router.device == f"{request.name}.{interface}":
            return values.address(function["napt"]["address"])
    return None


def napt_outside(root: Node, name: str) -> str | None:
    """The NAPT that all packets cross on their way to the outside of the function `name`."""
    peers, functions = _peers(root), root["functions"].members
    device = f"{name}.outside"
    for _ in functions:
        name, _dot, own = peers.get(device, "").partition(".")
        function = functions.get(name, Node(None, root.place))
        others = []
        if "napt" in function and own == "inside":
            return name
        if "firewall" in function and own in _OPPOSITE and "exits" not in function["firewall"]:
            others = [_OPPOSITE[own]]
        elif "router" in function:
            others = [
                key.text for key, _ in function["router"].pairs("interfaces") if key.text != own
            ]
        if len(others) != 1:
            break
        device = f"{name}.{others[0]}"
    return None


def pool_routes(
    request: Request, interface: str, network: IPv4Network
) -> Iterator[tuple[IPv4Network, int]]:
    """The public prefixes of the carrier NATs that an interface on `network` leads to, with gateways.

    From inside there is none, as a hairpin turns at the NAT. From outside it is the router inside.
    """
    root, device = request.root, f"{request.name}.{interface}"
    for name, settings in _carriers(root):
        sides = settings["subscribers"].members or ["inside"]
        inner = [router for side in sides if (router := router_behind(root, f"{name}.{side}"))]
        outer = router_behind(root, f"{name}.outside", "inside")
        public = read_carrier(name, settings).public
        if any(router.device == device for router in inner):
            yield from ((prefix, 0) for prefix in public)
        elif outer and outer.device == device and len(sides) == 1:
            gateways = [int(router.facing) for router in inner if router.facing in network]
            yield from product(public, gateways)


def far_end(root: Node, links: Mapping[str, str], device: str) -> str:
    """The unlinked device that `device` leads to through bumps in the wire, or "" if there is none."""
    while device in links:
        name, _, side = links[device].partition(".")
        [(kind, settings)] = root["functions"][name].members.items()
        forks = kind == "carrier_nat" and settings["subscribers"].members
        if kind not in _BUMPS or side not in _OPPOSITE or (forks and side == "outside"):
            return ""
        device = f"{name}.{_OPPOSITE[side]}"
    return device

"""Reads a router's `interfaces`."""

from ipaddress import IPv4Address, IPv4Interface
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer.frontends.yaml import values
from chainfold.synthesizer.frontends.yaml.building import Request
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.frontends.yaml.surroundings import carrier_beyond, napt_beyond


class Interface(NamedTuple):
    name: str
    settings: Node
    own: IPv4Interface | None
    carrier: Node | None  # The settings of a carrier NAT whose inside it leads to.
    napt: IPv4Address | None  # The public address of a NAPT whose inside it leads to.

    @property
    def mac(self) -> bytes:
        assert self.own
        given = self.settings.members.get("mac")
        return values.mac(given) if given else b"\2\0" + self.own.packed

    @property
    def neighbours(self) -> list[tuple[IPv4Address, Node]]:
        """Each address that has a fixed MAC address, with the line that gives it."""
        return [(values.address(key), node) for key, node in self.settings.pairs("neighbours")]


def read_interfaces(request: Request) -> list[Interface]:
    settings = request.settings
    listed = dict.fromkeys(("inside", "outside"), Node(None, settings.place))
    if "interfaces" in settings:
        listed = settings["interfaces"].members
    interfaces = []
    for name, node in listed.items():
        if "twin" in node and "live" not in settings:
            cause = "a twin is for routing daemons, but this router takes no live routes"
            raise ChainfoldError(node["twin"].place, cause, "add 'live: {}' to the router")
        own = values.interface(node["address"]) if "address" in node else None
        beyond = carrier_beyond(request, name), napt_beyond(request, name)
        interfaces.append(Interface(name, node, own, *beyond))
    bare = [interface for interface in interfaces if not interface.own]
    if 0 < len(bare) < len(interfaces):
        cause = f"interface {quoted(bare[0].name)} has no address, but others have"
        raise ChainfoldError(bare[0].settings.place, cause, "give one to all or to none")
    if bare and "live" in settings:
        cause = "a live router finds its next hops by ARP, so its interfaces need addresses"
        raise ChainfoldError(settings["live"].place, cause, "give each interface an 'address'")
    return interfaces

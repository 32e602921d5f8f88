"""Twins: the ports of a chain by which routing daemons use a router's interfaces.

A twin gets the BGP and BFD that come in by its interface for the router, and a copy of all ARP. What it
sends as the router leaves by that interface. Nothing is changed on either way, since BFD and many BGP
peers check the TTL.
"""

from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer.frontends.yaml.building import ARP, IPV4, Sketch
from chainfold.synthesizer.frontends.yaml.carrier_nat_settings import by_device
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.frontends.yaml.interfaces import Interface

# A packet from port 179 must belong to a connection, or it could open one to any service of the
# daemons' server.
_BGP = "tcp dst port 179 or (tcp src port 179 and (tcp opt ack or tcp opt rst))"
_BFD = "udp dst port 3784 or udp dst port 3785 or udp dst port 4784"  # RFC 5881 and RFC 5883.


class Arrivals(NamedTuple):
    """The outputs by which frames from an interface come to the router itself."""

    ipv4: str
    arp_requests: str
    arp_replies: str


def twin_device(interface: str) -> str:
    return f"{interface}_twin"


def twin_devices(function: Node) -> list[str]:
    """Those of an entry of `functions`."""
    interfaces = function["router"].pairs("interfaces") if "router" in function else []
    return [twin_device(name.text) for name, settings in interfaces if "twin" in settings]


def sort_arrivals(sketch: Sketch, interface: Interface, interfaces: list[Interface]) -> Arrivals:
    """Adds the elements that sort what comes in by an interface with an address, and any twin."""
    name, settings = interface.name, interface.settings
    kinds = f"kind@{name} :: Classifier({IPV4}, {ARP} 20/0001, {ARP} 20/0002)"
    sketch.add(f"from@{name} -> {kinds}", settings)
    if "twin" not in settings:
        return Arrivals(f"kind@{name}", f"kind@{name} [1]", f"kind@{name} [2]")
    _check(interface, interfaces)
    twin = twin_device(name)
    # A NAT could turn a packet for its public address into one for the router's inside address.
    reached = [interface] if interface.carrier or interface.napt else interfaces
    to_router = " or ".join(f"dst host {i.own.ip}" for i in reached if i.own)
    from_router = " or ".join(f"src host {i.own.ip}" for i in reached if i.own)
    sketch.device(twin, settings["twin"])
    for line in (
        f"punt@{name} :: IPClassifier(({to_router}) and ({_BGP} or {_BFD}), -) -> to@{twin}",
        f"kind@{name} -> marked@{name} :: MarkIPHeader(14) -> punt@{name}",
        f"kind@{name} [1] -> requests@{name} :: Tee(2) -> to@{twin}",
        f"kind@{name} [2] -> replies@{name} :: Tee(2) -> to@{twin}",
    ):
        sketch.add(line, settings["twin"])
    sent = f"sent@{twin} :: IPFilter(allow {from_router}) -> to@{name}"
    sketch.bump(twin, name, sent, settings["twin"])
    return Arrivals(f"punt@{name} [1]", f"requests@{name} [1]", f"replies@{name} [1]")


def _check(interface: Interface, interfaces: list[Interface]) -> None:
    twin = interface.settings["twin"]
    if twin.text == "lo":
        raise ChainfoldError(twin.place, "'lo' is Linux's loopback device", "choose another name")
    for other in interfaces:
        if other.name == twin_device(interface.name):
            cause = f"{quoted(other.name)} is the name of the port for the twin of {interface.name}"
            raise ChainfoldError(other.settings.place, cause, "rename the interface")
        if other.name != interface.name and other.settings.text_of("twin") == twin.text:
            cause = f"{interface.name} and {other.name} both have the twin {quoted(twin.text)}"
            raise ChainfoldError(other.settings["twin"].place, cause, "give each its own")
    if interface.carrier and interface.own:
        subscribers = by_device(interface.carrier, "subscribers").values()
        if any(interface.own.ip in prefix for prefixes in subscribers for prefix in prefixes):
            cause = f"the carrier NAT would translate BGP and BFD from {interface.own.ip}"
            raise ChainfoldError(twin.place, cause, "use an address that is not a subscriber's")

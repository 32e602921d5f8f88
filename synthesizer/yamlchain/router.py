"""The `router` function.

With addresses it is Click's IP router, with ARP and ICMP. Without, it only chooses an interface
and decrements the TTL.
"""

from ipaddress import IPv4Interface
from typing import NamedTuple

from chainfold.synthesizer.chain import Routes
from chainfold.synthesizer.errors import ChainfoldError, quoted
from chainfold.synthesizer.routes import Listing, Verdict, parse_routes, read_routes
from chainfold.synthesizer.routetable import Attached, build_table
from chainfold.synthesizer.yamlchain import values
from chainfold.synthesizer.yamlchain.building import ARP, IPV4, Function, Request, Sketch
from chainfold.synthesizer.yamlchain.document import Node

_UNREACHABLE_CODES = {Verdict.UNREACHABLE: 1, Verdict.PROHIBIT: 13}  # RFC 1812, 5.2.7.1.


class _Interface(NamedTuple):
    name: str
    settings: Node
    own: IPv4Interface | None


def build_router(request: Request) -> Function:
    sketch, interfaces = Sketch(request), _interfaces(request.settings)
    table = build_table(_listing(request), [_attached(interface) for interface in interfaces])
    own = interfaces[0].own
    sketch.add("routes :: RadixIPLookup", request.settings.members.get("routes"))
    sketch.add("unicast :: DropBroadcasts -> destination :: GetIPAddress(16) -> routes")
    if own:
        sketch.add(f"expired :: ICMPError({own.ip}, 11, 0) -> routes")
    for interface in interfaces:
        sketch.device(interface.name, interface.settings)
    for output, interface in enumerate(interfaces):
        last = _forwarding(sketch, interface, output)
        if interface.own:
            _addressed_link(sketch, interface, interface.own, last)
        else:
            peers = [other.name for other in interfaces if other is not interface]
            _plain_link(sketch, interface, peers, last)
    for output, verdict in enumerate(table.verdicts, len(interfaces)):
        sketch.add(f"routes [{output}] -> {_ending(verdict, own)}")
    return sketch.finish({"routes": Routes(table.routes)})


def _interfaces(settings: Node) -> list[_Interface]:
    if "interfaces" not in settings:
        return [
            _Interface(name, Node(None, settings.place), None) for name in ("inside", "outside")
        ]
    interfaces = [
        _Interface(name, node, values.interface(node["address"]) if "address" in node else None)
        for name, node in settings["interfaces"].members.items()
    ]
    bare = [interface for interface in interfaces if not interface.own]
    if 0 < len(bare) < len(interfaces):
        cause = f"interface {quoted(bare[0].name)} has no address, but others have"
        raise ChainfoldError(bare[0].settings.place, cause, "give one to all or to none")
    return interfaces


def _listing(request: Request) -> Listing:
    settings = request.settings
    if "routes" not in settings:
        if not any("address" in i or "networks" in i for _, i in settings.pairs("interfaces")):
            remedy = "add 'routes', or give its interfaces addresses"
            raise ChainfoldError(settings.place, "this router has no routes", remedy)
        return Listing(settings.place.file)
    routes = settings["routes"]
    if "file" in routes:
        return read_routes(
            request.path(routes["file"]), routes.text_of("vrf"), routes["file"].place
        )
    return parse_routes([(place.line, text) for text, place in routes.lines()], routes.place)


def _attached(interface: _Interface) -> Attached:
    name, settings, own = interface
    networks = [(values.network(node), node.place) for node in settings.each("networks")]
    if own:
        networks.insert(0, (own.network, settings["address"].place))
    names = (name, *(alias.text for alias in settings.each("aliases")))
    return Attached(names, own.ip if own else None, tuple(networks), settings.place)


def _forwarding(sketch: Sketch, interface: _Interface, output: int) -> str:
    """Add what a packet passes once it is routed to `interface`. Return the last element."""
    name, settings, own = interface
    fix = f"source@{name} :: FixIPSrc({own.ip}) -> " if own else ""
    sketch.add(f"routes [{output}] -> {fix}ttl@{name} :: DecIPTTL", settings)
    if own:
        sketch.add(f"ttl@{name} [1] -> expired", settings)
    if "mtu" not in settings:
        return f"ttl@{name}"
    mtu = settings["mtu"]
    sketch.add(f"ttl@{name} -> mtu@{name} :: IPFragmenter({mtu.text})", mtu)
    if own:
        error = f"too_big@{name} :: ICMPError({own.ip}, 3, 4, PMTU {mtu.text})"
        sketch.add(f"mtu@{name} [1] -> {error} -> routes", mtu)
    return f"mtu@{name}"


def _plain_link(sketch: Sketch, interface: _Interface, peers: list[str], last: str) -> None:
    name, settings, _ = interface
    enter = f"strip@{name} :: Strip(14) -> unicast"
    if len(peers) == 1:
        sketch.bump(name, peers[0], enter, settings)
    else:
        sketch.add(f"from@{name} -> ip@{name} :: MarkIPHeader(14) -> {enter}", settings)
    sketch.add(f"{last} -> unstrip@{name} :: Unstrip(14) -> to@{name}", settings)


def _addressed_link(sketch: Sketch, interface: _Interface, own: IPv4Interface, last: str) -> None:
    name, settings, _ = interface
    mac = (values.mac(settings["mac"]) if "mac" in settings else b"\2\0" + own.packed).hex(":")
    answered = " ".join(map(str, [own.ip, *map(values.network, settings.each("proxy_arp"))]))
    for line in (
        f"from@{name} -> kind@{name} :: Classifier({IPV4}, {ARP} 20/0001, {ARP} 20/0002)",
        f"kind@{name} -> strip@{name} :: Strip(14) -> ip@{name} :: CheckIPHeader -> unicast",
        f"kind@{name} [1] -> answer@{name} :: ARPResponder({answered} {mac}) -> to@{name}",
        f"kind@{name} [2] -> [1] ask@{name} :: ARPQuerier({own.ip}, {mac}) -> to@{name}",
    ):
        sketch.add(line, settings)
    neighbours = settings.pairs("neighbours")
    if not neighbours:
        sketch.add(f"{last} -> ask@{name}", settings)
        return
    # The lookup reads the next hop that the route left, so a gateway is settled when compiling.
    known = "".join(f"{values.address(key)}/32 {n}, " for n, (key, _) in enumerate(neighbours))
    lookup = f"neighbours@{name} :: RadixIPLookup({known}0.0.0.0/0 {len(neighbours)})"
    sketch.add(f"{last} -> {lookup} [{len(neighbours)}] -> ask@{name}", settings["neighbours"])
    for output, (_, node) in enumerate(neighbours):
        header = f"frame@{name}@{output} :: EtherEncap(0x0800, {mac}, {values.mac(node).hex(':')})"
        sketch.add(f"neighbours@{name} [{output}] -> {header} -> to@{name}", node)


def _ending(verdict: Verdict, own: IPv4Interface | None) -> str:
    """The elements for packets that a route does not forward."""
    if own and verdict is Verdict.LOCAL:
        return (
            "local :: IPClassifier(icmp type echo and ip unfrag, udp); "
            "local -> ping :: ICMPPingResponder -> destination; "
            f"local [1] -> closed :: ICMPError({own.ip}, 3, 3) -> routes"
        )
    if own and verdict in _UNREACHABLE_CODES:
        return f"{verdict.value} :: ICMPError({own.ip}, 3, {_UNREACHABLE_CODES[verdict]}) -> routes"
    return f"{verdict.value} :: Discard"

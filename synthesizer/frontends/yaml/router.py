"""The `router` function.

With addresses it is Click's IP router, with ARP and ICMP. Without, it only chooses an interface
and decrements the TTL.
"""

from dataclasses import replace
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer.frontends.routes.parse import parse_routes, read_routes
from chainfold.synthesizer.frontends.routes.resolve import Attached, build_table
from chainfold.synthesizer.frontends.routes.words import Listing, Verdict
from chainfold.synthesizer.frontends.yaml import values
from chainfold.synthesizer.frontends.yaml.building import ARP, IPV4, Function, Request, Sketch
from chainfold.synthesizer.frontends.yaml.carrier_nat_settings import by_device
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.frontends.yaml.surroundings import (
    carrier_beyond,
    napt_beyond,
    public_prefixes,
)
from chainfold.synthesizer.model.carrier_nat import ERROR_TYPES, PCP_PORT, Prefixes
from chainfold.synthesizer.model.chain import Element, Routes
from chainfold.synthesizer.model.operations import ReportError, ResolveARP

_UNREACHABLE_CODES = {Verdict.UNREACHABLE: 1, Verdict.PROHIBIT: 13}  # RFC 1812, 5.2.7.1.
_UNANSWERED_POLLS = 5  # A next hop is forgotten after this many.


class _Interface(NamedTuple):
    name: str
    settings: Node
    own: IPv4Interface | None
    carrier: Node | None = None  # The settings of a carrier NAT that it leads to.
    napt: IPv4Address | None = None  # The public address of a NAPT that it leads to.


def build_router(request: Request) -> Function:
    sketch = Sketch(request)
    interfaces = [
        i._replace(carrier=carrier_beyond(request, i.name), napt=napt_beyond(request, i.name))
        for i in _interfaces(request.settings)
    ]
    public = public_prefixes(request.root)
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
            _addressed_link(sketch, interface, interface.own, last, public)
        else:
            peers = [other.name for other in interfaces if other is not interface]
            _plain_link(sketch, interface, peers, last)
    for output, verdict in enumerate(table.verdicts, len(interfaces)):
        sketch.add(f"routes [{output}] -> {_ending(verdict, interfaces)}")
    drafts = sketch.finish({"routes": Routes(table.routes)}).elements
    return Function(
        {name: _as_router(element, request.settings) for name, element in drafts.items()}
    )


def _as_router(element: Element, settings: Node) -> Element:
    """Gives a Click element what a router has and Click lacks: ICMP rate limits, and shared ARP."""
    does = element.behaviour
    if isinstance(does, ReportError):
        does = replace(does, rate=values.number(settings, "icmp_rate", values.ICMP_RATE))
    elif isinstance(does, ResolveARP):
        poll = values.number(settings, "arp_refresh", does.poll)
        does = replace(does, shared=True, poll=poll, timeout=_UNANSWERED_POLLS * poll)
    return replace(element, behaviour=does)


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
    name, settings, own, *_ = interface
    networks = [(values.network(node), node.place) for node in settings.each("networks")]
    if own:
        networks.insert(0, (own.network, settings["address"].place))
    names = (name, *(alias.text for alias in settings.each("aliases")))
    return Attached(names, own.ip if own else None, tuple(networks), settings.place)


def _forwarding(sketch: Sketch, interface: _Interface, output: int) -> str:
    """Add what a packet passes once it is routed to `interface`. Return the last element."""
    name, settings, own, *_ = interface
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
    name, settings, *_ = interface
    enter = f"strip@{name} :: Strip(14) -> unicast"
    if len(peers) == 1:
        sketch.bump(name, peers[0], enter, settings)
    else:
        sketch.add(f"from@{name} -> ip@{name} :: MarkIPHeader(14) -> {enter}", settings)
    sketch.add(f"{last} -> unstrip@{name} :: Unstrip(14) -> to@{name}", settings)


def _mac(interface: _Interface) -> str:
    assert interface.own
    given = interface.settings.members.get("mac")
    return (values.mac(given) if given else b"\2\0" + interface.own.packed).hex(":")


def _addressed_link(
    sketch: Sketch, interface: _Interface, own: IPv4Interface, last: str, public: Prefixes
) -> None:
    name, settings, mac = interface.name, interface.settings, _mac(interface)
    answered = " ".join(
        map(str, [own.ip, *map(values.network, settings.each("proxy_arp")), *public])
    )
    for line in (
        f"from@{name} -> kind@{name} :: Classifier({IPV4}, {ARP} 20/0001, {ARP} 20/0002)",
        f"kind@{name} -> strip@{name} :: Strip(14) -> ip@{name} :: CheckIPHeader -> unicast",
        f"kind@{name} [1] -> answer@{name} :: ARPResponder({answered} {mac}) -> to@{name}",
        f"kind@{name} [2] -> [1] ask@{name} :: ARPQuerier({own.ip}, {mac}) -> to@{name}",
        f"answer@{name} [1] -> [1] ask@{name}",
    ):
        sketch.add(line, settings)
    neighbours = [
        (IPv4Network(values.address(key)), values.mac(node).hex(":"), node)
        for key, node in settings.pairs("neighbours")
    ]
    # A hairpin turns at the NAT, so nobody on the link need answer for it.
    neighbours += [(prefix, mac, settings) for prefix in public if interface.carrier]
    if interface.napt:
        neighbours.append((IPv4Network(interface.napt), mac, settings))
    if not neighbours:
        sketch.add(f"{last} -> ask@{name}", settings)
        return
    # The lookup reads the next hop that the route left, so a gateway is settled when compiling.
    known = "".join(f"{prefix} {n}, " for n, (prefix, *_) in enumerate(neighbours))
    lookup = f"neighbours@{name} :: RadixIPLookup({known}0.0.0.0/0 {len(neighbours)})"
    sketch.add(
        f"{last} -> {lookup} [{len(neighbours)}] -> ask@{name}",
        settings.members.get("neighbours", settings),
    )
    for output, (_, theirs, node) in enumerate(neighbours):
        header = f"frame@{name}@{output} :: EtherEncap(0x0800, {mac}, {theirs})"
        sketch.add(f"neighbours@{name} [{output}] -> {header} -> to@{name}", node)


def _pcp(interfaces: list[_Interface]) -> str:
    """The elements that hand PCP requests to the NAT, since PCP clients ask their gateway."""
    for interface in interfaces:
        if interface.carrier and interface.carrier.text_of("pcp") != "off":
            mac = _mac(interface)
            # Only subscribers' requests: the NAT would forward one from an address that bypasses it.
            subscribers = by_device(interface.carrier, "subscribers").values()
            sources = " or ".join(f"src net {net}" for nets in subscribers for net in nets)
            return (
                f"pcp :: IPClassifier(udp dst port {PCP_PORT} and ip unfrag and ({sources}), -); "
                f"pcp -> to_pcp :: EtherEncap(0x0800, {mac}, {mac}) -> to@{interface.name}; pcp [1] -> "
            )
    return ""


def _hairpins(interfaces: list[_Interface]) -> str:
    """The elements that pass hairpins to a NAPT that shares the router's address. Pings stay with
    the router."""
    errors = " or ".join(f"icmp type {kind}" for kind in ERROR_TYPES)
    return "".join(
        f"hairpin@{i.name} :: IPClassifier(dst host {i.napt} and (tcp or udp or {errors}), -); "
        f"hairpin@{i.name} -> ttl@{i.name}; hairpin@{i.name} [1] -> "
        for i in interfaces
        if i.own and i.own.ip == i.napt
    )


def _ending(verdict: Verdict, interfaces: list[_Interface]) -> str:
    """The elements for packets that a route does not forward."""
    own = interfaces[0].own
    if own and verdict is Verdict.LOCAL:
        return (
            f"{_pcp(interfaces)}{_hairpins(interfaces)}"
            "local :: IPClassifier(icmp type echo and ip unfrag, udp); "
            "local -> ping :: ICMPPingResponder -> destination; "
            f"local [1] -> closed :: ICMPError({own.ip}, 3, 3) -> routes"
        )
    if own and verdict in _UNREACHABLE_CODES:
        return f"{verdict.value} :: ICMPError({own.ip}, 3, {_UNREACHABLE_CODES[verdict]}) -> routes"
    return f"{verdict.value} :: Discard"

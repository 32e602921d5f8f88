"""The `router` function.

With addresses it is Click's IP router, with ARP and ICMP. Without, it only chooses an interface
and decrements the TTL.
"""

from dataclasses import replace
from ipaddress import IPv4Network

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.routes.parse import parse_routes, read_routes
from chainfold.synthesizer.frontends.routes.resolve import Attached, build_table
from chainfold.synthesizer.frontends.routes.words import Listing, Verdict
from chainfold.synthesizer.frontends.yaml import values
from chainfold.synthesizer.frontends.yaml.building import Function, Request, Sketch
from chainfold.synthesizer.frontends.yaml.carrier_nat_settings import by_device
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.frontends.yaml.interfaces import Interface, read_interfaces
from chainfold.synthesizer.frontends.yaml.live import VERDICTS, LiveTable
from chainfold.synthesizer.frontends.yaml.multipath import add_spread
from chainfold.synthesizer.frontends.yaml.surroundings import (
    public_prefixes,
)
from chainfold.synthesizer.frontends.yaml.twins import Arrivals, sort_arrivals
from chainfold.synthesizer.model.carrier_nat import ERROR_TYPES, PCP_PORT, Prefixes
from chainfold.synthesizer.model.chain import Behaviour, Element, Routes
from chainfold.synthesizer.model.operations import LiveRoutes, ReportError, ResolveARP, Way

_UNREACHABLE_CODES = {Verdict.UNREACHABLE: 1, Verdict.PROHIBIT: 13}  # RFC 1812, 5.2.7.1.
_UNANSWERED_POLLS = 5  # A next hop is forgotten after this many.


def build_router(request: Request) -> Function:
    settings, sketch = request.settings, Sketch(request)
    interfaces = read_interfaces(request)
    public = public_prefixes(request.root)
    table = build_table(_listing(request), [_attached(interface) for interface in interfaces])
    live = LiveTable(request, interfaces, table) if "live" in settings else None
    table = live.table if live else table
    lookup = live.entry if live else "routes"  # Where a packet goes to be routed.
    own = interfaces[0].own

    def routed(output: int) -> str:
        return f"routes [{output}], own [{output}]" if live else f"routes [{output}]"

    sketch.add("routes :: RadixIPLookup", settings.members.get("routes"))
    behaviours: dict[str, Behaviour] = {"routes": Routes(table.routes)}
    if live:
        behaviours |= live.declare(sketch)
    sketch.add(f"unicast :: DropBroadcasts -> destination :: GetIPAddress(16) -> {lookup}")
    if own:
        sketch.add(f"expired :: ICMPError({own.ip}, 11, 0) -> {lookup}")
    for interface in interfaces:
        sketch.device(interface.name, interface.settings)
    entries = []  # The element that each of the table's outputs leads to.
    for output, interface in enumerate(interfaces):
        first, last = _forwarding(sketch, interface, interface.name, routed(output), lookup)
        entries.append(first)
        if interface.own:
            arrivals = sort_arrivals(sketch, interface, interfaces)
            _addressed_link(sketch, interface, arrivals, last, public)
        else:
            peers = [other.name for other in interfaces if other is not interface]
            _plain_link(sketch, interface, peers, last)
        if live:
            _live_link(sketch, live, interface, first, public)
    entries += [ending.value if isinstance(ending, Verdict) else "" for ending in table.endings]
    for output, ending in enumerate(table.endings, len(interfaces)):
        if isinstance(ending, Verdict):
            sketch.add(f"{routed(output)} -> {_ending(ending, interfaces, lookup)}")
        else:
            name = f"multipath@{output}"
            add_spread(sketch, name, ending, entries, settings["routes"])
            sketch.add(f"{routed(output)} -> {name}", settings["routes"])
    if live:
        for refusal, verdict in VERDICTS.items():
            sketch.add(f"{live.outputs(Way(refusal))} -> {verdict.value}", settings["live"])
    drafts = sketch.finish(behaviours).elements
    elements = {name: _as_router(element, settings) for name, element in drafts.items()}
    return Function(elements, live=live.router if live else None)


def _as_router(element: Element, settings: Node) -> Element:
    """Gives a Click element what a router has and Click lacks: ICMP rate limits, and shared ARP."""
    does = element.behaviour
    if isinstance(does, ReportError):
        does = replace(does, rate=values.number(settings, "icmp_rate", values.ICMP_RATE))
    elif isinstance(does, ResolveARP):
        poll = values.number(settings, "arp_refresh", does.poll)
        does = replace(does, shared=True, poll=poll, timeout=_UNANSWERED_POLLS * poll)
    elif isinstance(does, LiveRoutes):
        return replace(element, kind="LiveRoutes")
    return replace(element, behaviour=does)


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


def _attached(interface: Interface) -> Attached:
    name, settings, own, *_ = interface
    networks = [(values.network(node), node.place) for node in settings.each("networks")]
    if own:
        networks.insert(0, (own.network, settings["address"].place))
    names = (name, *(alias.text for alias in settings.each("aliases")))
    return Attached(names, own.ip if own else None, tuple(networks), settings.place)


def _forwarding(
    sketch: Sketch, interface: Interface, name: str, routed: str, lookup: str
) -> tuple[str, str]:
    """Add what a packet passes once the outputs `routed` have sent it to `interface`. The elements'
    names end in `name`. Return the first and the last."""
    settings, own = interface.settings, interface.own
    first = f"source@{name}" if own else f"ttl@{name}"
    fix = f"source@{name} :: FixIPSrc({own.ip}) -> " if own else ""
    sketch.add(f"{routed} -> {fix}ttl@{name} :: DecIPTTL", settings)
    if own:
        sketch.add(f"ttl@{name} [1] -> expired", settings)
    if "mtu" not in settings:
        return first, f"ttl@{name}"
    mtu = settings["mtu"]
    sketch.add(f"ttl@{name} -> mtu@{name} :: IPFragmenter({mtu.text})", mtu)
    if own:
        error = f"too_big@{name} :: ICMPError({own.ip}, 3, 4, PMTU {mtu.text})"
        sketch.add(f"mtu@{name} [1] -> {error} -> {lookup}", mtu)
    return first, f"mtu@{name}"


def _live_link(
    sketch: Sketch, live: LiveTable, interface: Interface, first: str, public: Prefixes
) -> None:
    """Leads the live routes by `interface` to the element `first`, or to a copy of that path."""
    name, settings = interface.name, interface.settings
    for address, _ in interface.neighbours:
        sketch.add(f"{live.outputs(Way(name, int(address)))} -> {first}", settings)
    if not _fixed_hops(interface, public):
        sketch.add(f"{live.outputs(Way(name))} -> {first}", settings)
        return
    # No rule can test the next hop of a live route, so it must not meet the lookup of neighbours.
    _, last = _forwarding(sketch, interface, f"{name}@live", live.outputs(Way(name)), live.entry)
    sketch.add(f"{last} -> ask@{name}", settings)


def _plain_link(sketch: Sketch, interface: Interface, peers: list[str], last: str) -> None:
    name, settings, *_ = interface
    enter = f"strip@{name} :: Strip(14) -> unicast"
    if len(peers) == 1:
        sketch.bump(name, peers[0], enter, settings)
    else:
        sketch.add(f"from@{name} -> ip@{name} :: MarkIPHeader(14) -> {enter}", settings)
    sketch.add(f"{last} -> unstrip@{name} :: Unstrip(14) -> to@{name}", settings)


def _fixed_hops(interface: Interface, public: Prefixes) -> list[tuple[IPv4Network, str, Node]]:
    """The next hops that need no ARP, each with its MAC address and its line."""
    settings, mac = interface.settings, interface.mac.hex(":")
    hops = [(IPv4Network(a), values.mac(node).hex(":"), node) for a, node in interface.neighbours]
    # A hairpin turns at the NAT, so nobody on the link need answer for it.
    hops += [(prefix, mac, settings) for prefix in public if interface.carrier]
    if interface.napt:
        hops.append((IPv4Network(interface.napt), mac, settings))
    return hops


def _addressed_link(
    sketch: Sketch, interface: Interface, arrivals: Arrivals, last: str, public: Prefixes
) -> None:
    name, settings, own, *_ = interface
    assert own
    mac = interface.mac.hex(":")
    answered = " ".join(
        map(str, [own.ip, *map(values.network, settings.each("proxy_arp")), *public])
    )
    ipv4, requests, replies = arrivals
    for line in (
        f"{ipv4} -> strip@{name} :: Strip(14) -> ip@{name} :: CheckIPHeader -> unicast",
        f"{requests} -> answer@{name} :: ARPResponder({answered} {mac}) -> to@{name}",
        f"{replies} -> [1] ask@{name} :: ARPQuerier({own.ip}, {mac}) -> to@{name}",
        f"answer@{name} [1] -> [1] ask@{name}",
    ):
        sketch.add(line, settings)
    neighbours = _fixed_hops(interface, public)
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


def _pcp(interfaces: list[Interface]) -> str:
    """The elements that hand PCP requests to the NAT, since PCP clients ask their gateway."""
    for interface in interfaces:
        if interface.carrier and interface.carrier.text_of("pcp") != "off":
            mac = interface.mac.hex(":")
            # Only subscribers' requests: the NAT would forward one from an address that bypasses it.
            subscribers = by_device(interface.carrier, "subscribers").values()
            sources = " or ".join(f"src net {net}" for nets in subscribers for net in nets)
            return (
                f"pcp :: IPClassifier(udp dst port {PCP_PORT} and ip unfrag and ({sources}), -); "
                f"pcp -> to_pcp :: EtherEncap(0x0800, {mac}, {mac}) -> to@{interface.name}; pcp [1] -> "
            )
    return ""


def _hairpins(interfaces: list[Interface]) -> str:
    """The elements that pass hairpins to a NAPT that shares the router's address. Pings stay with
    the router."""
    errors = " or ".join(f"icmp type {kind}" for kind in ERROR_TYPES)
    return "".join(
        f"hairpin@{i.name} :: IPClassifier(dst host {i.napt} and (tcp or udp or {errors}), -); "
        f"hairpin@{i.name} -> ttl@{i.name}; hairpin@{i.name} [1] -> "
        for i in interfaces
        if i.own and i.own.ip == i.napt
    )


def _ending(verdict: Verdict, interfaces: list[Interface], lookup: str) -> str:
    """The elements for packets that a route does not forward."""
    own = interfaces[0].own
    if own and verdict is Verdict.LOCAL:
        return (
            f"{_pcp(interfaces)}{_hairpins(interfaces)}"
            "local :: IPClassifier(icmp type echo and ip unfrag, udp); "
            "local -> ping :: ICMPPingResponder -> destination; "
            f"local [1] -> closed :: ICMPError({own.ip}, 3, 3) -> {lookup}"
        )
    if own and verdict in _UNREACHABLE_CODES:
        code = _UNREACHABLE_CODES[verdict]
        return f"{verdict.value} :: ICMPError({own.ip}, 3, {code}) -> {lookup}"
    return f"{verdict.value} :: Discard"

"""The `carrier_nat` function: the tests that say what is translated, in a bump in the wire."""

from collections.abc import Iterable, Sequence
from ipaddress import IPv4Network

from chainfold.synthesizer.frontends.yaml import values
from chainfold.synthesizer.frontends.yaml.building import Function, Request
from chainfold.synthesizer.frontends.yaml.carrier_nat_settings import by_device, read_carrier
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.frontends.yaml.surroundings import router_behind
from chainfold.synthesizer.model import carrier_nat
from chainfold.synthesizer.model.carrier_nat import CarrierNat, Prefixes, place_of
from chainfold.synthesizer.model.chain import (
    Behaviour,
    Branch,
    Case,
    Element,
    Input,
    MarkIP,
    Receive,
    Send,
)
from chainfold.synthesizer.model.expressions import TRUE, All, Any, Base, Compare, Expression
from chainfold.synthesizer.model.operations import (
    AnswerPCP,
    CarrierTranslate,
    MirrorEthernet,
    StoreAddress,
)

_PCP_ANYCAST = IPv4Network("192.0.0.9")  # RFC 7723.
_NO_HOSTS = IPv4Network("224.0.0.0/3")
# The offsets of the addresses in the IP header.
_SOURCE: tuple[Base, int] = "ip", 12
_DESTINATION: tuple[Base, int] = "ip", 16
_QUOTED_DESTINATION: tuple[Base, int] = "transport", 24
_ARP_SENDER: tuple[Base, int] = "frame", 28
_ARP_TARGET: tuple[Base, int] = "frame", 38

_Way = tuple[Expression, str | None, Node]  # A condition, where it leads, and its line.


def _is(base: Base, offset: int, size: int, value: int, mask: int = -1) -> Compare:
    return Compare(base, offset, size, mask & (1 << 8 * size) - 1, "==", value)


def _among(at: tuple[Base, int], prefixes: Iterable[IPv4Network]) -> Any:
    return Any(tuple(_is(*at, 4, int(p.network_address), int(p.netmask)) for p in prefixes))


_IPV4, _ARP = (_is("frame", 12, 2, kind) for kind in (0x0800, 0x0806))
_ERROR = All(
    (_is("ip", 9, 1, 1), Any(tuple(_is("transport", 0, 1, t) for t in carrier_nat.ERROR_TYPES)))
)
_PCP = All(
    (_is("ip", 9, 1, 17), _is("ip", 6, 2, 0, 0x3FFF), _is("transport", 2, 2, carrier_nat.PCP_PORT))
)


class _Parts:
    def __init__(self, request: Request) -> None:
        self._name, self.settings = request.name, request.settings
        self.elements: dict[str, Element] = {}

    def add(self, name: str, kind: str, does: Behaviour, *outputs: str) -> None:
        full, wires = f"{self._name}/{name}", (Input(f"{self._name}/{n}", 0) for n in outputs)
        self.elements[full] = Element(full, kind, does, tuple(wires), self.settings.place)

    def sort(self, name: str, ways: Sequence[_Way], needs_ip: bool = True) -> None:
        """Adds a classifier. The first way whose condition holds is taken; a way to None, or no
        way, drops."""
        ways = [way for way in ways if not _is_never(way[0])]
        targets = list(dict.fromkeys(to for _, to, _ in ways if to))
        cases = (Case(test, targets.index(to) if to else None, n.place) for test, to, n in ways)
        self.add(
            name, "IPFilter" if needs_ip else "Classifier", Branch(tuple(cases), needs_ip), *targets
        )

    def device(self, name: str, ipv4: str, arp: Sequence[_Way]) -> None:
        self.add(f"from@{name}", "FromDevice", Receive(name, False), f"kind@{name}")
        self.add(f"to@{name}", "ToDevice", Send(name))
        self.sort(f"kind@{name}", [(_IPV4, f"ip@{name}", self.settings), *arp], needs_ip=False)
        self.add(f"ip@{name}", "MarkIPHeader", MarkIP(14), ipv4)

    def line(self, key: str) -> Node:
        return self.settings.members.get(key, self.settings)


def _is_never(test: Expression) -> bool:
    return test == Any(()) or (isinstance(test, All) and any(map(_is_never, test.terms)))


def build_carrier_nat(request: Request) -> Function:
    settings, parts = request.settings, _Parts(request)
    nat, subscribers = read_carrier(request.name, settings), by_device(settings, "subscribers")
    bypass = dict.fromkeys(subscribers, Prefixes()) | by_device(settings, "bypass")
    servers = [_PCP_ANYCAST, *nat.subscribers]
    routers = [prefix for node in settings.each("routers") for prefix in values.span(node)]
    not_its_own = dict.fromkeys(subscribers, nat.public)
    for device in subscribers:
        if router := router_behind(request.root, f"{request.name}.{device}"):
            not_its_own[device] = ()
            if place_of(nat.subscribers, int(router.facing)) is None:
                bypass[device] += (IPv4Network(router.facing),)
            else:
                routers.append(IPv4Network(router.facing))
            servers += map(IPv4Network, router.addresses)
    exempt = [prefix for node in settings.each("exempt") for prefix in values.span(node)]
    servers += [IPv4Network(values.address(node)) for node in settings.each("pcp_addresses")]
    for device, own in subscribers.items():
        others = [p for name, theirs in subscribers.items() if name != device for p in theirs]
        forged = All((_ARP, _among(_ARP_SENDER, [*others, *not_its_own[device]])))
        arp: list[_Way] = [(forged, None, settings), (_ARP, "to@outside", settings)]
        parts.device(device, f"sources@{device}", arp)
        ways: list[_Way] = [
            (_among(_SOURCE, own), "outbound", parts.line("subscribers")),
            (_among(_SOURCE, bypass[device]), "bypassing", parts.line("bypass")),
        ]
        parts.sort(f"sources@{device}", ways)
    behind = {device: (*own, *bypass[device]) for device, own in subscribers.items()}
    passing = [prefix for prefixes in bypass.values() for prefix in prefixes]
    servers = [] if settings.text_of("pcp") == "off" else servers
    _going_out(parts, nat, exempt, servers, routers, bool(passing))
    _coming_in(parts, nat, exempt, passing, behind)
    return Function(parts.elements)


def _going_out(
    parts: _Parts,
    nat: CarrierNat,
    exempt: list[IPv4Network],
    servers: list[IPv4Network],
    routers: list[IPv4Network],
    bypass: bool,
) -> None:
    whole = parts.settings
    parts.sort(
        "outbound",
        [
            (_among(_DESTINATION, [_NO_HOSTS]), None, whole),
            (All((_PCP, _among(_DESTINATION, servers))), "pcp", parts.line("pcp")),
            (_among(_DESTINATION, nat.public if exempt else ()), "out", parts.line("pool")),
            (_among(_DESTINATION, exempt), "to@outside", parts.line("exempt")),
            (All((_ERROR, _among(_SOURCE, routers))), "reporting", parts.line("routers")),
            (TRUE, "out", whole),
        ],
    )
    if routers:  # The NAT lets a subscriber's address report only on its own packets.
        parts.add("reporting", "StoreIPAddress", StoreAddress("src", int(nat.pool[0][0])), "out")
    if servers:
        parts.add("pcp", "PCPServer", AnswerPCP(nat), "deliver")
    if bypass:  # A router's error about a translated packet must not show the inside address.
        about_exempt = All((_ERROR, _among(_DESTINATION, exempt)))
        parts.sort(
            "bypassing",
            [
                (about_exempt, "leaving", whole),
                (_ERROR, "quoting", whole),
                (TRUE, "leaving", whole),
            ],
        )
        parts.sort(
            "quoting",
            [
                (_among(_QUOTED_DESTINATION, nat.subscribers), "out", whole),
                (TRUE, "leaving", whole),
            ],
        )
    parts.add("out", "CarrierNAT", CarrierTranslate(nat, False), "leaving", "deliver")
    hairpins = _among(_DESTINATION, nat.public), "hairpin", parts.line("pool")
    parts.sort("leaving", [hairpins, (TRUE, "to@outside", whole)])
    parts.add("hairpin", "CarrierNAT", CarrierTranslate(nat, True), "turn", "in")
    parts.add("turn", "EtherMirror", MirrorEthernet(), "deliver")


def _coming_in(
    parts: _Parts,
    nat: CarrierNat,
    exempt: list[IPv4Network],
    bypass: list[IPv4Network],
    behind: dict[str, Prefixes],
) -> None:
    """Adds the inbound side. With several inside ports, each gets the packets for its own prefixes."""
    whole = parts.settings

    def sorted_by(at: tuple[Base, int], *tests: Expression) -> list[_Way]:
        return [
            (All((*tests, _among(at, own)) if len(behind) > 1 else tests), f"to@{device}", whole)
            for device, own in behind.items()
        ]

    parts.device("outside", "inbound", sorted_by(_ARP_TARGET, _ARP))
    public, inside = _among(_DESTINATION, nat.public), _among(_DESTINATION, nat.subscribers)
    ways: list[_Way] = [
        (All((_among(_SOURCE, exempt), inside)), "deliver", parts.line("exempt")),
        (All((_ERROR, public)), "in", parts.line("pool")),
        (All((_ERROR, inside if exempt else Any(()))), "about_exempt", parts.line("exempt")),
        (_among(_SOURCE, nat.subscribers), None, parts.line("subscribers")),
        (public, "in", parts.line("pool")),
        (_among(_DESTINATION, bypass), "deliver", parts.line("bypass")),
    ]
    parts.sort("inbound", ways)
    if exempt:
        parts.sort("about_exempt", [(_among(_QUOTED_DESTINATION, exempt), "deliver", whole)])
    parts.add("in", "CarrierNAT", CarrierTranslate(nat, True), "deliver", "to@outside")
    parts.sort("deliver", sorted_by(_DESTINATION))

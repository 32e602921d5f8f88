"""Follows a subscriber's connection through a chain as written, given only the subscriber's address.

It finds the port that the subscriber is on, sends the first packet of a connection from there, and
then the reply. `chainfold why` adds what the running rack knows.
"""

from dataclasses import replace
from ipaddress import IPv4Address
from typing import NamedTuple

from chainfold.common.source_quote import Sources, line_of
from chainfold.synthesizer.explain.trace.tables import Tables
from chainfold.synthesizer.model.carrier_nat import CarrierNat, place_of
from chainfold.synthesizer.model.chain import (
    NO_LINE,
    Branch,
    Chain,
    Discard,
    Element,
    Forward,
    Routes,
    Translator,
)
from chainfold.synthesizer.model.conntrack import Tracking
from chainfold.synthesizer.model.fields import ICMP
from chainfold.synthesizer.model.filter_steps import FilterStep
from chainfold.synthesizer.model.nat_history import carrier_nats
from chainfold.synthesizer.model.operations import (
    CarrierTranslate,
    LiveRoutes,
    ReportError,
    ResolveARP,
)
from chainfold.synthesizer.model.runtime import Contents
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.interpreter import Interpreter, NotInterpreted, Output, Visit
from chainfold.synthesizer.reference.packet_text import answer_to, parts


class DecidingLine(NamedTuple):
    kind: str  # "acl", "route", or "function" for any other step that drops.
    function: str
    place: str
    text: str  # Empty if no line of the file matches, so that the default applies.
    drops: bool


class Leg(NamedTuple):
    """One packet's way through the chain."""

    packet: str
    lines: list[DecidingLine]
    next_hop: str | None  # The address that a router asks for by ARP.
    exit: str | None  # None if the packet is dropped.


class Fit(NamedTuple):
    """How well a port suits a subscriber. The best port has the greatest tuple.

    ACLs are left out of all but the last item, since a subscriber that one denies is still on its port.
    """

    is_translated: bool
    gets_reply: bool  # The reply leaves by this port.
    gets_out: bool
    steps: int  # How far a dropped packet comes. 0 if it gets out.
    is_permitted: bool


class Connection(NamedTuple):
    ports: list[str]  # The ports that fit best. The legs start at the first.
    fit: Fit
    outbound: Leg
    reply: Leg | None
    nat: CarrierNat | None  # The one whose `subscribers` has the address.
    nat_names: list[str]  # All of the chain's carrier NATs.
    address_of: str | None  # The function whose own or public address it is, if any.


class _Run(NamedTuple):
    frame: bytes
    visits: list[Visit]
    output: Output | None
    is_reply: bool = False


def follow(
    chain: Chain, frame: bytes, sources: Sources, contents: Contents | None = None
) -> Connection:
    """`frame` is a TCP packet, a UDP packet or a ping from the subscriber."""
    ports = [port for port in chain.ends(chain.entries) if port not in chain.twin_ports]
    tables = Tables(chain, contents)
    wired = _as_wired(chain)
    unfiltered = _without_acls(wired)
    exchanges = {port: _exchange(wired, tables, port, frame) for port in ports}
    fits = {port: _fit(unfiltered, tables, port, frame, exchanges[port][0]) for port in ports}
    best = max(fits.values())
    likeliest = [port for port in ports if fits[port] == best]
    outbound, reply = exchanges[likeliest[0]]
    subscriber = frames.number(frame, 26, 4)
    nats = carrier_nats(chain)
    return Connection(
        likeliest,
        best,
        _leg(chain, tables, outbound, sources),
        _leg(chain, tables, reply, sources) if reply else None,
        next((nat for nat in nats if place_of(nat.subscribers, subscriber) is not None), None),
        [nat.name for nat in nats],
        next((e.function for e in chain.elements.values() if _owns(e, subscriber)), None),
    )


def _owns(element: Element, address: int) -> bool:
    """Whether it is a NAT's public address or a router's own."""
    does = element.behaviour
    if isinstance(does, CarrierTranslate):
        return place_of(does.nat.public, address) is not None
    if isinstance(does, Translator):
        return any(pattern.src == address for pattern in does.patterns)
    return isinstance(does, ResolveARP) and does.address == address


def _as_wired(chain: Chain) -> Chain:
    """The chain with each opaque function as a wire, and with ARP that the interpreter may presume."""
    elements = {
        name: replace(element, behaviour=replace(element.behaviour, shared=True))
        for name, element in chain.elements.items()
        if isinstance(element.behaviour, ResolveARP)
    }
    return replace(chain, elements=chain.elements | elements, links=chain.links_through_opaque)


def _without_acls(chain: Chain) -> Chain:
    opened = {
        name: replace(element, behaviour=Forward())
        for name, element in chain.elements.items()
        if _kind(chain, element) == "acl"
    }
    return replace(chain, elements=chain.elements | opened)


def _exchange(chain: Chain, tables: Tables, port: str, frame: bytes) -> tuple[_Run, _Run | None]:
    """The run of `frame`, and that of its reply if it gets out by a port that takes one."""
    interpreter = Interpreter(chain, contents=tables.contents)
    interpreter.memory.presumes = True
    outbound = _send(interpreter, port, frame)
    if not outbound.output or outbound.output.port not in chain.entries:
        return outbound, None
    reply = answer_to(outbound.output.frame)
    assert reply
    return outbound, _send(interpreter, outbound.output.port, reply)._replace(is_reply=True)


def _send(interpreter: Interpreter, port: str, frame: bytes) -> _Run:
    """Follows the packet itself, and not an ICMP error that the chain sends about it."""

    def is_own(other: bytes) -> bool:
        if not frames.is_ipv4(other) or other[23] != frame[23]:
            return False
        return other[23] != ICMP or frames.transport(other)[:1] == frames.transport(frame)[:1]

    visits: list[Visit] = []
    interpreter.observe = visits.append
    try:
        outputs = interpreter.send(port, frame)
    except NotInterpreted:  # A PCP request, which ends at the NAT.
        outputs = []
    output = next((output for output in outputs if is_own(output.frame)), None)
    return _Run(frame, [visit for visit in visits if is_own(visit.frame)], output)


def _fit(unfiltered: Chain, tables: Tables, port: str, frame: bytes, filtered: _Run) -> Fit:
    outbound, reply = _exchange(unfiltered, tables, port, frame)
    return Fit(
        is_translated=any(
            new[26:30] != frame[26:30] for v in outbound.visits for _, new in v.results
        ),
        gets_reply=bool(reply and reply.output and reply.output.port == port),
        gets_out=outbound.output is not None,
        steps=0 if outbound.output else len(outbound.visits),
        is_permitted=filtered.output is not None,
    )


def _leg(chain: Chain, tables: Tables, run: _Run, sources: Sources) -> Leg:
    dropper = None if run.output else _dropper(run.visits)
    lines, next_hop = [], None
    for visit in run.visits:
        if visit is dropper or (_is_written(chain, visit) and not tables.is_hint(visit)):
            lines.append(_line(chain, visit, visit is dropper, sources, tables.about(visit)))
        if isinstance(visit.element.behaviour, ResolveARP) and visit.results:
            # The MAC address that the interpreter presumes ends in the next hop's IP address.
            next_hop = str(IPv4Address(visit.results[0][1][2:6]))
    shown = parts(run.frame)
    # The public address and port of a reply are the interpreter's choice, and not the rack's.
    later = [frame for visit in run.visits for _, frame in visit.results]
    is_translated = run.is_reply and any(frame[30:34] != run.frame[30:34] for frame in later)
    destination = "its public address" if is_translated else shown["dst"]
    packet = f"{shown['proto']} {shown['src']} > {destination}"
    return Leg(packet, lines, next_hop, run.output.port if run.output else None)


def _dropper(visits: list[Visit]) -> Visit | None:
    """The last step, unless that only carries out the decision of a step before it."""
    if visits and isinstance(visits[-1].element.behaviour, Discard | ReportError):
        decisions = [
            v for v in visits if isinstance(v.element.behaviour, Branch | Routes | LiveRoutes)
        ]
        visits = decisions or visits
    return visits[-1] if visits else None


def _kind(chain: Chain, element: Element) -> str:
    does = element.behaviour
    if isinstance(does, Routes | LiveRoutes):
        return "route"
    if isinstance(does, Branch) and does.needs_ip and len(element.outputs) == 1:
        # A carrier NAT tests its subscribers' addresses with such a filter too.
        in_nat = any(nat.name == element.function for nat in carrier_nats(chain))
        return "function" if in_nat else "acl"
    if isinstance(does, Branch) and does.needs_ip:
        own = (each for each in chain.elements.values() if each.function == element.function)
        if any(isinstance(each.behaviour, Tracking | FilterStep) for each in own):
            return "acl"
    return "function"


def _is_written(chain: Chain, visit: Visit) -> bool:
    """Whether a line of the user's ACL or route table decided. A YAML router's lookup of its fixed
    neighbours, named `neighbours@INTERFACE`, is no route table."""
    element = visit.element
    if isinstance(element.behaviour, LiveRoutes):
        return [output for output, _ in visit.results] != [0]
    is_list = _kind(chain, element) != "function" and "/neighbours@" not in element.name
    return is_list and visit.rule not in (None, NO_LINE)


def _line(chain: Chain, visit: Visit, drops: bool, sources: Sources, about: str) -> DecidingLine:
    """`about` is what the run-time tables had to do with it."""
    rule = None if visit.rule == NO_LINE else visit.rule
    kind, place = _kind(chain, visit.element), line_of(rule or visit.element.place)
    text = sources.text(place) if rule or kind == "function" else ""
    if about:
        text = f"{text} ({about})" if text else about
    return DecidingLine(kind, visit.element.function, str(place), text, drops)

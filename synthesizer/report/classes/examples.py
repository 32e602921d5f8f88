"""Picks an example packet for a match, and finds the lines of the chain that decide about it.

Folding keeps one source line for each rule, and none for a list's default. The interpreter meets
them all: the ACL line, the route and the translator.
"""

from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address

from chainfold.common.errors import Place
from chainfold.common.prefixes import covering
from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.chain import NO_LINE, Branch, Chain, Routes
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.match import Condition, between, equal, masked
from chainfold.synthesizer.reference.field_values import value_of
from chainfold.synthesizer.reference.frames import Flow
from chainfold.synthesizer.reference.interpreter import Interpreter, NotInterpreted, Visit
from chainfold.synthesizer.reference.packet_text import PacketSpec, packet_text, parse_packet

_RULES_TO_RUN = 100_000  # For all the examples of a page. Each may run every rule of the chain.
_MOST_VISITS = 200  # Elements that an example is followed through.
_CLIENT, _SERVER = int(IPv4Address("198.51.100.9")), int(IPv4Address("198.51.100.7"))
# The fields that an example chooses, each with the value that it takes if the match allows.
_USUAL = {
    fields.PROTO: fields.TCP, fields.SRC: _CLIENT, fields.DST: _SERVER, fields.SPORT: 1234,
    fields.DPORT: 443, fields.TTL: 64, fields.DSCP: 0, fields.TCP_FLAGS: 2,
}  # fmt: skip
_ECHO_REQUEST = 8 << 8


class _Enough(Exception):
    pass


class Examples:
    def __init__(self, chain: Chain, headers: Headers) -> None:
        self._chain, self._headers = chain, headers
        self._sets = {own.name: frozenset(own.members) for own in chain.sets}
        self._sets |= {router.specifics: frozenset() for router in chain.live_routers}
        rules = len(chain.elements)
        for element in chain.elements.values():
            if isinstance(element.behaviour, Branch):
                rules += len(element.behaviour.cases)
            elif isinstance(element.behaviour, Routes):
                rules += len(element.behaviour.routes)
        self._left = _RULES_TO_RUN // rules

    def find(self, port: int, packets: HeaderSet) -> tuple[str, list[Place]] | None:
        """One of `packets` as `chainfold trace` takes it, and its lines, if there is such a one."""
        if not self._left:
            return None
        text = packet_text(self._pick(packets)).removesuffix(" ttl=64").removesuffix(" flags=syn")
        frame = parse_packet(text)
        every = (*fields.NAMED, *self._headers.raw_fields)
        exact = (equal(field, value_of(frame, field, port)) for field in every)
        if not (packets & self._headers.of(*exact, *self._memberships(frame))).satisfiable():
            return None
        self._left -= 1
        return text, self._deciding(self._chain.ports[port], frame)

    def _memberships(self, frame: bytes) -> Iterator[Condition]:
        """Those that `chainfold trace` would find, which knows only the members that are listed."""
        for name, members in self._sets.items():
            for address in fields.SRC, fields.DST:
                holds = any(True for _ in covering(value_of(frame, address), members))
                yield equal(fields.member(name, address), holds)

    def _pick(self, packets: HeaderSet) -> bytes:
        chosen: dict[Field, int] = {}
        for field, usual in _USUAL.items():
            if field is fields.SPORT and chosen[fields.PROTO] == fields.ICMP:
                usual = _ECHO_REQUEST
            for wish in _wishes(field, usual):
                if (narrower := packets & self._headers.of(wish)).satisfiable():
                    packets = narrower
            chosen[field] = self._headers.example(packets, field)
            packets &= self._headers.of(equal(field, chosen[field]))
        proto, src, dst, sport, dport, ttl, dscp, flags = chosen.values()
        return PacketSpec(Flow(proto, src, sport, dst, dport), ttl, dscp, flags=flags).frame()

    def _deciding(self, port: str, frame: bytes) -> list[Place]:
        """The rules that `frame` meets as the first packet of a flow, until an answer is made."""
        visits: list[Visit] = []

        def note(visit: Visit) -> None:
            if len(visits) == _MOST_VISITS or _is_answer(frame, visit.frame):
                raise _Enough
            visits.append(visit)

        interpreter = Interpreter(self._chain, observe=note)
        interpreter.memory.presumes = True
        with suppress(NotInterpreted, _Enough):
            interpreter.send(port, frame)
        return [place for visit in visits if (place := _decided_by(visit))]


def _decided_by(visit: Visit) -> Place | None:
    """The rule that decided, or the list that had none. Tests that no line spells out are left out."""
    element = visit.element
    if visit.rule:
        return None if visit.rule in (element.place, NO_LINE) else visit.rule
    return element.place if isinstance(element.behaviour, Branch | Routes) else None


def _wishes(field: Field, usual: int) -> Iterator[Condition]:
    """What the value should be like, the most wanted first."""
    yield equal(field, usual)
    if field is fields.PROTO:
        yield from (equal(field, fields.UDP), equal(field, fields.ICMP))
    elif field in (fields.SRC, fields.DST):
        yield between(field, 1 << 24, (224 << 24) - 1)  # Unicast.
        yield masked(field, usual, 0xFF)
    elif field is fields.TTL:
        yield between(field, 1)


def _is_answer(packet: bytes, frame: bytes) -> bool:
    return value_of(frame, fields.DST) == value_of(packet, fields.SRC)

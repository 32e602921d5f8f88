"""Runs the unsynthesized chain on real frames, one element at a time, as Click would.

This is the oracle for the synthesizer and the rewriter, so it shares nothing with them but the
parsed chain: no fields, no matches, no BDDs. Every translator keeps its own table. Of the allowed
differences from Click it has two: frames that are not IPv4 are never treated as IPv4, and a
mapping's forward half serves only packets that came the way its first packet did. It has no clock.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from chainfold.common.errors import Place
from chainfold.synthesizer.model import chain, conntrack, operations
from chainfold.synthesizer.model.carrier_nat import CarrierNat
from chainfold.synthesizer.model.chain import Case, Chain, Element, Input, Route
from chainfold.synthesizer.model.expressions import All, Compare, Expression, InSet, Not
from chainfold.synthesizer.model.filter_steps import ClampMSS, NoNewFlow, RateLimit, Recent, Reject
from chainfold.synthesizer.model.runtime import Contents
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.elements.carrier_nat import Translations
from chainfold.synthesizer.reference.elements.conntrack import Connections, ReflexiveList, new_table
from chainfold.synthesizer.reference.elements.filter_steps import FilterSteps
from chainfold.synthesizer.reference.elements.nat import Entry, Tables
from chainfold.synthesizer.reference.elements.operations import ElementState
from chainfold.synthesizer.reference.elements.packet import Choose, Packet, Result
from chainfold.synthesizer.reference.elements.related import Datagrams, Relations
from chainfold.synthesizer.reference.elements.runtime import RunTimeTables

MAX_STEPS = 20_000  # A packet that takes more is in a loop that its TTL does not end.
_OPERATORS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt,
    "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip


class NotInterpreted(Exception):
    """The packet has come to something that only the real rewriter implements."""


class Output(NamedTuple):
    port: str
    frame: bytes


class Visit(NamedTuple):
    """A packet's passage through one element."""

    element: Element
    frame: bytes  # As it arrived, from the Ethernet header on.
    rule: Place | None  # Of the case or route that decided.
    results: list[tuple[int | None, bytes]]  # Each output and frame. None, or no result, drops.


def _first(options: Sequence[int], _packet_port: int | None) -> int:
    return options[0]


@dataclass
class Interpreter:
    """`choose` makes what the chain leaves open: the pattern and the port of a new flow, and which
    of a live route's next hops a packet takes.

    It gets the candidates, and for a port the packet's own. A port that is taken is passed over.
    """

    chain: Chain
    choose: Choose = _first
    entries: dict[tuple[object, ...], Entry] = field(default_factory=dict)
    observe: Callable[[Visit], None] | None = None
    memory: ElementState = field(default_factory=ElementState)
    carriers: dict[CarrierNat, Translations] = field(default_factory=dict)
    connections: dict[str, Connections | ReflexiveList] = field(default_factory=dict)  # By name.
    datagrams: Datagrams = field(default_factory=Datagrams)
    steps: FilterSteps = field(default_factory=FilterSteps)
    # Those of the last packet's outputs that are a filter's answers to packets that it rejected.
    answers: list[Output] = field(default_factory=list)
    contents: Contents = field(default_factory=Contents)  # It may be replaced between packets.
    presumed_state: conntrack.State | None = None  # What `Track` says, whatever it knows.

    def __post_init__(self) -> None:
        self._run_time = RunTimeTables(self.chain)

    def translations(self, nat: CarrierNat) -> Translations:
        return self.carriers.setdefault(nat, Translations(nat, self.choose))

    def send(self, port: str, frame: bytes) -> list[Output]:
        """Everything that leaves the chain when `frame` enters at `port`."""
        self.answers = []
        if len(frame) < frames.IP:
            return []
        waiting = [(Input(self.chain.receivers[port], 0), Packet(frame, (port, False)), 0)]
        outputs = []
        while waiting:
            at, packet, steps = waiting.pop()
            element = self.chain.elements[at.element]
            if isinstance(element.behaviour, chain.Send):
                device = chain.device_name(element.name, element.behaviour.device)
                if device not in self.chain.links:
                    outputs.append(Output(device, packet.frame[packet.start :]))
                    self.answers += outputs[-1:] if packet.is_answer else []
                waiting += [(to, packet, steps + 1) for to in self.chain.inputs_after(element)]
            elif steps < MAX_STEPS:
                results = self._run(element, at.number, packet)
                if self.observe:
                    rule = self._deciding(element, packet)
                    seen = [(number, result.frame) for number, result in results]
                    self.observe(Visit(element, packet.frame, rule and rule.place, seen))
                while self.datagrams.released:
                    name, fragment = self.datagrams.released.pop()
                    waiting.append((Input(name, 0), fragment, steps + 1))
                for number, result in reversed(results):
                    if number is not None and number < len(element.outputs):
                        waiting.append((element.outputs[number], result, steps + 1))
        return outputs

    def _run(self, element: Element, number: int, packet: Packet) -> list[Result]:
        frame, does, tables = packet.frame, element.behaviour, Tables(self.entries, self.choose)
        match does:
            case chain.Receive():
                group = does.notes_broadcasts and not packet.readdressed and bool(frame[0] & 1)
                destination = frames.number(frame, 30, 4) if does.marks_ip else 0
                fresh = replace(packet, destination=destination, for_group=group, paints=(), tci=0)
                return [(0, fresh)] if frames.is_ipv4(frame) or not does.marks_ip else []
            case chain.Forward():
                return [(0, packet)]
            case chain.Discard() | chain.Send():
                return []
            case chain.DropBroadcasts():
                return [(1 if packet.for_group else 0, packet)]
            case chain.Shift():
                return [(0, replace(packet, start=packet.start + does.count))]
            case chain.MarkIP():
                return [(0, packet)] if frames.is_ipv4(frame) else []
            case chain.Encapsulate():
                if packet.start != frames.IP:
                    packet = replace(packet, for_group=False)
                elif does.ethertype == 0x0800 != frames.number(frame, 12, 2):
                    return []
                macs = does.destination.to_bytes(6) + does.source.to_bytes(6)
                frame = macs + does.ethertype.to_bytes(2) + frame[packet.start :]
                return [(0, replace(packet, frame=frame, start=0, readdressed=True))]
            case chain.Branch() | chain.Routes():
                rule = self._deciding(element, packet)
                if isinstance(rule, Route) and rule.gateway:
                    packet = replace(packet, destination=rule.gateway)
                return [(rule.output if rule else None, packet)]
            case chain.GetAddress():
                at = does.offset + (frames.IP if does.base == "ip" else packet.start)
                annotated = replace(packet, destination=frames.number(frame, at, 4))
                return [(0, annotated)] if frames.is_ipv4(frame) else []
            case chain.SetAddress():
                return [(0, replace(packet, destination=does.address))]
            case chain.DecrementTTL():
                if not does.multicast and frame[30] >> 4 == 0xE:
                    return [(0, packet)]
                if frame[22] <= 1:
                    return [(1, packet)]
                return [(0, replace(packet, frame=frames.decrement(frame)))]
            case chain.Gateway():
                stamped = frames.fill_options(frame, does.addresses)
                if isinstance(stamped, int):
                    return [(1, replace(packet, fault=stamped))]
                return [(0, replace(packet, frame=stamped))]
            case chain.Fragment(cuts=False):
                return [(1 if len(frame) - packet.start > does.mtu else 0, packet)]
            case chain.Fragment():
                if len(frame) - frames.IP <= does.mtu:
                    return [(0, packet)]
                if frame[20] & 0x40 and does.honors_df:
                    return [(1, packet)]
                pieces = frames.fragment(frame, does.mtu)
                return [(0, replace(packet, frame=piece)) for piece in pieces]
            case chain.Translator():
                output, result = tables.rewrite(element.name, does, does.specs[number], packet)
                if output is not None:
                    self.datagrams.note(element.name, output, frame, result.frame)
                return [(output, result)]
            case operations.Related():
                settings = self.chain.elements[does.rewriter].behaviour
                assert isinstance(settings, chain.Translator)
                relations = Relations(tables, self.datagrams)
                return relations.run(element.name, does, settings, number, packet)
            case operations.RewriteErrors():
                function = element.function
                return [tables.rewrite_error(function, does, packet)]
            case operations.CarrierTranslate(nat, inbound):
                translated = self.translations(nat).translate(frame, inbound)
                return [(0, replace(packet, frame=each)) for each in translated]
            case conntrack.Track(table) if (state := self.presumed_state) is not None:
                misses = table.is_reflexive and state is not conntrack.State.ESTABLISHED
                return [(conntrack.State.NEW if misses else state, packet)]
            case (
                conntrack.Track(table)
                | conntrack.Commit(table)
                | conntrack.GatherFragments(table)
                | conntrack.ReleaseFragments(table)
            ):
                return self.connections.setdefault(table.name, new_table(table)).run(does, packet)
            case operations.LiveRoutes():
                return [self._run_time.route(self.contents, does, packet, self.choose)]
            case Reject() | RateLimit() | Recent() | ClampMSS() | NoNewFlow():
                return self.steps.on_packet(element.function, does, packet, self.memory.counts)
            case operations.AnswerPCP():
                raise NotInterpreted(f"{element.name} answers it, if it is a PCP request")
            case _:
                return self.memory.run(element, does, number, packet)

    def _deciding(self, element: Element, packet: Packet) -> Case | Route | None:
        does = element.behaviour
        if isinstance(does, chain.Branch):
            return next((case for case in does.cases if self.holds(case.condition, packet)), None)
        if isinstance(does, chain.Routes):
            fitting = (r for r in does.routes if packet.destination & r.mask == r.address)
            return max(fitting, key=lambda route: route.mask, default=None)
        return None

    def holds(self, expression: Expression, packet: Packet) -> bool:
        if isinstance(expression, Compare):
            return _compares(expression, packet)
        if isinstance(expression, InSet):
            return self._run_time.has(self.contents, expression, packet)
        if isinstance(expression, Not):
            return not self.holds(expression.term, packet)
        results = (self.holds(term, packet) for term in expression.terms)
        return all(results) if isinstance(expression, All) else any(results)


def _compares(expression: Compare, packet: Packet) -> bool:
    if expression.base == "transport":
        if frames.offset(packet.frame):  # A later fragment fails even a test of no bytes.
            return False
        data = frames.transport(packet.frame)
    else:
        data = packet.frame[{"frame": 0, "data": packet.start, "ip": frames.IP}[expression.base] :]
    if len(data) < expression.offset + expression.size:
        return False
    value = frames.number(data, expression.offset, expression.size) & expression.mask
    return bool(_OPERATORS[expression.operator](value, expression.value))

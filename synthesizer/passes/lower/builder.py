"""Builds the graph, one element's primitives at a time."""

from collections.abc import Sequence

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.ir.graph import DROP, Exit, Primitive, Test, Write
from chainfold.synthesizer.model import chain, fields
from chainfold.synthesizer.model.chain import Chain, Element, FlowTable, Input
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.match import Condition, Match, Rule, between, equal, masked
from chainfold.synthesizer.model.operations import FIX_SOURCE, Distribute, FixSource
from chainfold.synthesizer.passes.lower.predicates import FrameLayout


def icmp_type(kind: int, least_bytes: int) -> Match:
    """ICMP of one type and at least that length. The type lies where a source port's high byte does."""
    depth = between(fields.DEPTH, fields.FIRST + least_bytes)
    return depth, equal(fields.PROTO, fields.ICMP), masked(fields.SPORT, kind << 8, 0xFF00)


class Builder:
    """The graph so far, and the elements that wait to be lowered."""

    def __init__(self, source: Chain) -> None:
        self.chain = source
        self.nodes: list[Primitive] = [Exit(None)]
        self.places = [Place("")]
        self.tables: dict[str, FlowTable] = {}
        self.mtus: list[int] = []
        self.warnings: dict[str, None] = dict.fromkeys(source.warnings)
        behaviours = [element.behaviour for element in source.elements.values()]
        # Paint that nothing reads is left out, so that it tells no classes apart.
        self.paints = sorted(
            {b.byte for b in behaviours if isinstance(b, Distribute) and b.byte is not None}
            | {FIX_SOURCE for b in behaviours if isinstance(b, FixSource)}
        )
        self.waiting: list[tuple[int, Input, FrameLayout]] = []
        self._lowered: dict[tuple[Input, FrameLayout], int] = {}

    def add(self, node: Primitive, place: Place) -> int:
        self.nodes.append(node)
        self.places.append(place)
        return len(self.nodes) - 1

    def node_for(self, at: Input, layout: FrameLayout) -> int:
        """The node for an input. A new one is a placeholder, and its element joins `waiting`."""
        passed = set()
        while True:
            element = self.chain.elements[at.element]
            if isinstance(element.behaviour, chain.Discard):
                return DROP
            if not isinstance(element.behaviour, chain.Forward) or at in passed:
                break
            if element.behaviour.needs_frame and layout.offset:
                cause = (
                    f"{element.kind} '{element.name}' can get packets without their Ethernet header"
                )
                raise ChainfoldError(element.place, cause, "put it before Strip")
            if element.behaviour.paces:
                warning = f"{element.kind} passes every packet at once, and paces none"
                self.warnings[f"{element.place}: {warning}"] = None
            passed.add(at)
            at = element.outputs[0]
        if (at, layout) not in self._lowered:
            index = self._lowered[at, layout] = self.add(Exit(None), element.place)
            self.waiting.append((index, at, layout))
        return self._lowered[at, layout]

    def entry(self, port: str) -> int:
        element = self.chain.elements[self.chain.receivers[port]]
        first = self.node_for(Input(element.name, 0), FrameLayout())
        return self.add(Write(fields.OUTER_DST, fields.ETH_DST, first), element.place)


class Site:
    """Adds the nodes of one element, for one layout. Each method that adds nodes returns the one to start at."""

    def __init__(self, builder: Builder, element: Element, layout: FrameLayout) -> None:
        self.builder = builder
        self.element = element
        self.layout = layout

    def add(self, node: Primitive) -> int:
        return self.builder.add(node, self.element.place)

    def out(self, output: int | None, layout: FrameLayout | None = None) -> int:
        if output is None or output >= len(self.element.outputs):
            return DROP
        return self.builder.node_for(self.element.outputs[output], layout or self.layout)

    def when(self, conditions: Sequence[Condition], yes: int, no: int) -> int:
        return self.first([(tuple(conditions), yes)], no)

    def first(self, rules: Sequence[tuple[Match, int]], otherwise: int) -> int:
        place = self.element.place
        return self.add(Test(tuple(Rule(match, to, place) for match, to in rules), otherwise))

    def if_ipv4(self, onward: int) -> int:
        return self.when([between(fields.DEPTH, 1)], onward, DROP)

    def write(self, field: Field, value: int | Field, onward: int) -> int:
        return self.add(Write(field, value, onward))

    def refuse(self, cause: str, remedy: str) -> ChainfoldError:
        element = self.element
        return ChainfoldError(element.place, f"{element.kind} '{element.name}' {cause}", remedy)

    def need_ip(self) -> None:
        if not self.layout.marked:
            remedy = "put CheckIPHeader or MarkIPHeader first"
            raise self.refuse("can get packets with no IP header marked", remedy)

    def need_ip_at(self, offset: int) -> None:
        if (offset := self.layout.offset + offset) != fields.ETHERNET_BYTES:
            remedy = "it is at byte 14: use Strip(14) first, or give OFFSET 14"
            raise self.refuse(f"puts the IP header at byte {offset}", remedy)

    def paint(self, byte: int, colour: int, onward: int) -> int:
        read = byte in self.builder.paints
        return self.write(fields.paint(byte), int(colour), onward) if read else onward

    def unpainted(self, onward: int) -> int:
        for byte in self.builder.paints:
            onward = self.paint(byte, 0, onward)
        return self.write(fields.VLAN_NOTED, 0, onward)

    def fresh(self, onward: int) -> int:
        """Clears the annotations of a packet that an element has just made."""
        for field in (fields.OUTER_DST, fields.LINK_DST, fields.NEXT_HOP):
            onward = self.write(field, 0, onward)
        return self.unpainted(onward)

    def warn(self, text: str) -> None:
        self.builder.warnings[f"{self.element.place}: {text}"] = None

    def table(self, name: str) -> FlowTable:
        settings = self.builder.chain.elements[name].behaviour
        assert isinstance(settings, chain.Translator)
        return self.builder.tables.setdefault(name, FlowTable(name, settings))

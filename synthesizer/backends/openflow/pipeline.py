"""Lays a placement out as OpenFlow tables.

    0 entry ──> source ports ─> destination ports ─> ingress ─> stages... ─> shard ─> class
      └─> 1 return (rewriter links only)              └──────────── one bank ────────────┘

A program occupies one of two banks, and a single goto in table 0 chooses between them.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.openflow import dialect
from chainfold.synthesizer.backends.openflow.dialect import (
    CLASS_MASK,
    CODE_SHIFTS,
    TRANSPORTS,
    Dialect,
)
from chainfold.synthesizer.backends.openflow.flows import IN_PORT, VLAN_PRESENT, Action, Flow, Oxm
from chainfold.synthesizer.backends.rack import Rack
from chainfold.synthesizer.backends.target import TableUse, stage_kind
from chainfold.synthesizer.ir.actions import Owners
from chainfold.synthesizer.ir.plan import Decision, Drop, Emit, Node, Unclassified, has_class
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import DPORT, PROTO, SPORT, Field
from chainfold.synthesizer.model.match import blocks, exact_value
from chainfold.synthesizer.passes.place.nexthop_offload import with_gateway_mac
from chainfold.synthesizer.passes.place.placement import Placement, Start, priorities
from chainfold.synthesizer.passes.place.portranges import Coding, encode

ENTRY, RETURN, FIRST_BANK = 0, 1, 2
FIXED_TABLES = 5  # In each bank, besides the stages.
MOST_TABLES = 254
MAX_PRIORITY = 65535

_IPV4 = Oxm("eth_type", fields.IPV4)
_UNTAGGED = Oxm("vlan_vid", 0)
# How the ingress table knows each kind of frame, from the lowest priority up.
_KINDS = {
    "other": (_UNTAGGED,),
    "vlan": (Oxm("vlan_vid", VLAN_PRESENT, VLAN_PRESENT),),
    "ipv4": (_UNTAGGED, _IPV4),
}


def stages_for(tables: int) -> int:
    """How many stages fit in a bank, on a switch with this many tables."""
    stages = (min(tables, MOST_TABLES) - FIRST_BANK) // 2 - FIXED_TABLES
    if stages < 1:
        least = FIRST_BANK + 2 * (FIXED_TABLES + 1)
        cause = f"the program is too large for a switch with {tables} tables"
        raise ChainfoldError(None, cause, f"it needs at least {least}")
    return stages


@dataclass(frozen=True)
class Pipeline:
    flows: tuple[Flow, ...]
    tables: tuple[TableUse, ...]
    bank: range  # The tables that belong to this generation.
    extended: bool
    # The entries that send a class of `shortcuts` to this MAC address. They outrank its others.
    shortcut: Callable[[Node, int], list[Flow]]


class Table(NamedTuple):
    id: int
    name: str
    kind: str
    flows: Iterable[Flow]


@dataclass(frozen=True)
class BankLayout(ABC):
    """What is the same however a packet's class gets from one table to the next."""

    placement: Placement
    speech: Dialect
    rack: Rack
    classes: dict[Node, int]
    generation: int
    bank_size: int

    @abstractmethod
    def _before_ingress(self) -> list[Table]:
        """The first tables of the bank."""

    @abstractmethod
    def _shard_tables(self) -> list[Table]:
        """Those between the stages and the class table."""

    @property
    @abstractmethod
    def _ingress_table(self) -> int: ...

    @property
    @abstractmethod
    def _class_table(self) -> int: ...

    @abstractmethod
    def _number(self, kind: str, node: Node) -> int:
        """What the packets on their way to `node` carry."""

    @abstractmethod
    def _onward(self, flow: Flow, kind: str, node: Node) -> Flow:
        """`flow`, sending its packets to `node`."""

    @abstractmethod
    def _steered(self) -> Iterator[tuple[int, Oxm]]:
        """Shards, each with a match on the tags of the packets that are handed on to its owner."""

    @property
    def _unloading(self) -> tuple[Action, ...]:
        """What the class table must do first, to be left with the frame as it came."""
        return ()

    @cached_property
    def _codings(self) -> dict[Field, Coding]:
        return {}

    def pipeline(self) -> Pipeline:
        tables = [
            Table(ENTRY, "entry", "control", self._entry()),
            Table(RETURN, "return", "return", self._return()),
            *self._before_ingress(),
            Table(self._ingress_table, "ingress", "ingress", self._ingress()),
            *(
                Table(self._stage_table(n), f"stage_{n + 1}", stage_kind(s), self._stage(n))
                for n, s in enumerate(self.placement.stages)
            ),
            *self._shard_tables(),
            Table(self._class_table, "class", "class", self._fates()),
        ]
        flows = tuple(flow for table in tables for flow in table.flows)
        counts = Counter(flow.table for flow in flows)
        uses = tuple(TableUse(name, kind, counts[n], n) for n, name, kind, _ in tables if counts[n])
        bank = range(self._first, self._first + self.bank_size)
        return Pipeline(flows, uses, bank, self.speech.extended, self._shortcut)

    @property
    def _first(self) -> int:
        return FIRST_BANK + self.generation * self.bank_size

    def _stage_table(self, level: int) -> int:
        return self._ingress_table + 1 + level

    @property
    def _shard_table(self) -> int:
        return self._stage_table(len(self.placement.stages))

    @cached_property
    def _levels(self) -> dict[tuple[str, Decision], int]:
        return {item: n for n, stage in enumerate(self.placement.stages) for item in stage}

    def _entry(self) -> Iterator[Flow]:
        for port in self.rack.rewriters if self.placement.shard_fields else ():
            yield Flow(ENTRY, 1, (Oxm("in_port", port),), goto=RETURN)
        yield Flow(ENTRY, 0, goto=self._first)

    def _return(self) -> Iterator[Flow]:
        if not self.placement.shard_fields:
            return
        for index, port in self.rack.wired.items():
            tag = Oxm("vlan_vid", VLAN_PRESENT | tags.EXIT | index)
            yield Flow(RETURN, 1, (tag,), (Action("pop_vlan"), Action("output", port)))
        for shard, tag in self._steered() if self.rack.shard_groups > 1 else ():
            yield Flow(RETURN, 1, (tag,), (self._to_owner(shard),))
        yield Flow(RETURN, 0)

    def _to_owner(self, shard: int) -> Action:
        return Action("output", self.rack.rewriters[self.rack.owners[shard]])

    def _ingress(self) -> Iterator[Flow]:
        table = self._ingress_table
        starts = {(start.port, start.kind): start for start in self.placement.starts}
        for port in dict.fromkeys(port for port, _ in starts):
            own = Oxm("in_port", self.rack.ports[port])
            for priority, (kind, match) in enumerate(_KINDS.items(), 1):
                start = starts.get((port, kind), Start(port, kind, Drop()))
                # The entry for "other" would take IPv4 too.
                if start.node != Drop() or (kind == "ipv4" and (port, "other") in starts):
                    yield self._onward(Flow(table, priority, (own, *match)), kind, start.node)
                for higher, guard in enumerate(reversed(start.guards), priority + 1):
                    for said in self.speech.say(guard.match, (own, *match), self._codings):
                        yield self._onward(Flow(table, higher, said), kind, guard.target)
        yield Flow(table, 0)

    def _stage(self, level: int) -> Iterator[Flow]:
        table = self._stage_table(level)
        for kind, decision in self.placement.stages[level]:
            number, ranks = self._number(kind, decision), priorities(decision)
            if ranks[0] > MAX_PRIORITY:
                cause = f"the program is too large for the switch: this list needs {ranks[0]:,} priorities"
                remedy = f"OpenFlow has {MAX_PRIORITY:,}: split the list, or use --target software"
                raise ChainfoldError(decision.rules[0].place, cause, remedy)
            given = self.speech.carrying(number), *[_IPV4] * (kind == "ipv4")
            for rule, priority in zip(decision.rules, ranks, strict=True):
                flow = Flow(table, priority, place=rule.place, leaf=rule.target)
                onward = self._onward(flow, kind, rule.target)
                for match in self.speech.say(rule.match, given, self._codings):
                    yield replace(onward, match=match)
            if decision.default != Drop():
                flow = Flow(table, 1, (self.speech.carrying(number),))
                yield self._onward(flow, kind, decision.default)
        yield Flow(table, 0)

    def _to_shard(self, shard: int, tagged: bool) -> tuple[Action, ...]:
        """These wait in the action set, so that the shard's tag goes outside the class's."""
        return *(push_vlan(tags.SHARD | shard) if tagged else ()), self._to_owner(shard)

    def _class(self, port: int, leaf: Node) -> tuple[Oxm, ...]:
        return Oxm("in_port", self.rack.ports[port]), self.speech.carrying(self._number("", leaf))

    def _sending(self, port: int, leaf: Node, emit: Emit) -> Flow:
        edit = emit.edit
        writes = [Action("set_field", value, dialect.ADDRESSES[f]) for f, value in edit.values]
        out = Action("output", IN_PORT if emit.port == port else self.rack.ports[emit.port])
        match = *self._class(port, leaf), *[_IPV4] * bool(edit.ttl)
        actions = *self._unloading, *[Action("dec_ttl")] * edit.ttl, *writes, out
        return Flow(self._class_table, 1, match, actions, leaf=leaf)

    def _shortcut(self, leaf: Node, mac: int) -> list[Flow]:
        emit = with_gateway_mac(self.placement.offloads[leaf], mac)
        ports = (port for port, other in self.placement.leaves if other == leaf)
        return [replace(self._sending(p, leaf, emit), priority=3, clear=True) for p in ports]

    def _fates(self) -> Iterator[Flow]:
        table = self._class_table
        for port, leaf in self.placement.leaves:
            match = self._class(port, leaf)
            if isinstance(leaf, Emit):
                yield self._sending(port, leaf, leaf)
            elif isinstance(leaf, Unclassified):
                tag = push_vlan(tags.unsorted(self.generation, port))
                yield Flow(table, 1, match, (*self._unloading, *tag), leaf=leaf)
            elif has_class(leaf):
                for ttl in range(leaf.ttl + 1) if leaf.ttl and self.speech.extended else ():
                    yield Flow(table, 2, (*match, _IPV4, Oxm("nw_ttl", ttl)), clear=True)
                label = tags.label(self.generation, port, self.classes[leaf])
                actions = Action("push_mpls", 0x8847), Action("set_field", label, "mpls_label")
                yield Flow(table, 1, (*match, _IPV4), (*self._unloading, *actions), leaf=leaf)
        yield Flow(table, 0, clear=True)


@dataclass(frozen=True)
class Layout(BankLayout):
    """Metadata carries the class, the way to its shard, and the codes of the port ranges."""

    def _before_ingress(self) -> list[Table]:
        first = self._first
        return [
            Table(first, "source_ports", "port-range", self._ranges(first, SPORT)),
            Table(first + 1, "destination_ports", "port-range", self._ranges(first + 1, DPORT)),
        ]

    def _shard_tables(self) -> list[Table]:
        return [Table(self._shard_table, "shard", "shard", self._shards())]

    @property
    def _ingress_table(self) -> int:
        return self._first + 2

    @property
    def _class_table(self) -> int:
        return self._shard_table + 1

    def _number(self, kind: str, node: Node) -> int:
        return self.placement.number(kind, node)

    def _steered(self) -> Iterator[tuple[int, Oxm]]:
        groups = self.rack.shard_groups
        mask = VLAN_PRESENT | tags.KIND_MASK | groups - 1
        return ((n, Oxm("vlan_vid", VLAN_PRESENT | tags.SHARD | n, mask)) for n in range(groups))

    @cached_property
    def _codings(self) -> dict[Field, Coding]:
        matches = [rule.match for _, decision in self._levels for rule in decision.rules]
        coded = [
            (c.field, r)
            for match in matches
            for c in match
            if (r := self.speech.coded_range(c, exact_value(match, PROTO)))
        ]
        return {
            f: encode((r for field, r in coded if field is f), dialect.CODE_BITS)
            for f in CODE_SHIFTS
        }

    @cached_property
    def _shard_kinds(self) -> dict[tuple[Field | Owners | None, bool], int]:
        """Each way to choose a rewriter: by which field, and whether the shard goes in the tag."""
        kinds = dict.fromkeys(map(self._shard_kind, self.placement.shard_fields))
        return {kind: number for number, kind in enumerate(kinds, 1)}

    def _shard_kind(self, leaf: Node) -> tuple[Field | Owners | None, bool]:
        field = self.placement.shard_fields[leaf]
        # Where ports take no mask, the first rewriter steers the packet on.
        maskable, tagged = (
            self.speech.extended or field not in CODE_SHIFTS,
            has_class(leaf),
        )
        return field if maskable and self.rack.groups_for(tagged) > 1 else None, tagged

    def _onward(self, flow: Flow, kind: str, node: Node) -> Flow:
        if isinstance(node, Drop):
            return flow
        value, table = self._number(kind, node), self._class_table
        if isinstance(node, Decision):
            table = self._stage_table(self._levels[kind, node])
        elif not isinstance(node, Emit):
            value |= self._shard_kinds[self._shard_kind(node)] << dialect.SHARD_KIND_SHIFT
            table = self._shard_table
        return replace(flow, metadata=(value, CLASS_MASK | dialect.SHARD_KIND_MASK), goto=table)

    def _ranges(self, table: int, field: Field) -> Iterator[Flow]:
        coding, shift = self._codings[field], CODE_SHIFTS[field]
        mask = (1 << dialect.CODE_BITS) - 1 << shift
        for low, high, code in coding.regions:
            ports = (
                blocks(low, high, 16)
                if self.speech.extended
                else ((p, 0xFFFF) for p in range(low, high + 1))
            )
            for value, bits in ports:
                for match in on_field(field, value, bits):
                    yield Flow(table, 1, match, metadata=(code << shift, mask), goto=table + 1)
        yield Flow(table, 0, metadata=(coding.default << shift, mask), goto=table + 1)

    def _shards(self) -> Iterator[Flow]:
        table = self._shard_table
        for (field, tagged), number in self._shard_kinds.items():
            groups = self.rack.groups_for(tagged)
            kind = Oxm("metadata", number << dialect.SHARD_KIND_SHIFT, dialect.SHARD_KIND_MASK)
            for priority, match, shard in [(1, (), 0), *self._other_shards(field, groups)]:
                actions = self._to_shard(shard, tagged)
                yield Flow(table, priority, (kind, *match), write=actions, goto=table + 1)
        if self._shard_kinds:
            yield Flow(table, 0)

    def _other_shards(
        self, key: Field | Owners | None, groups: int
    ) -> Iterator[tuple[int, tuple[Oxm, ...], int]]:
        if isinstance(key, Field):
            for shard in range(1, groups):
                yield from ((2, match, shard) for match in on_field(key, shard, groups - 1))
        for priority, tier in enumerate(key.tiers if isinstance(key, Owners) else (), 2):
            for match, shard in tier:
                if self.speech.extended or all(
                    c.field is not DPORT or c.mask == DPORT.full for c in match
                ):
                    for parts in product(*(on_field(c.field, c.value, c.mask) for c in match)):
                        yield priority, tuple(dict.fromkeys(chain(*parts))), shard


def push_vlan(vid: int) -> tuple[Action, ...]:
    return Action("push_vlan", 0x8100), Action("set_field", VLAN_PRESENT | vid, "vlan_vid")


def on_field(field: Field, value: int, mask: int) -> list[tuple[Oxm, ...]]:
    """Matches on an address or a port, with their prerequisites."""
    if field in dialect.ADDRESSES:
        return [(_IPV4, Oxm(dialect.ADDRESSES[field], value, mask))]
    side, bits = "src" if field is SPORT else "dst", None if mask == field.full else mask
    return [
        (_IPV4, Oxm("ip_proto", p), Oxm(f"{name}_{side}", value, bits))
        for p, name in TRANSPORTS.items()
    ]

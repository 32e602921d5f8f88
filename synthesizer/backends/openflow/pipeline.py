"""Emits a placement as one bank of OpenFlow tables.

    0 entry ──> source ports ─> destination ports ─> ingress ─> stages... ─> shard ─> class
      └─> 1 return (rewriter links only)              └──────────── one bank ────────────┘

The layout fills tables 0 and 1, and moves the entries to whichever of the two banks is idle.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import chain, product
from typing import ClassVar

from chainfold.common.errors import ChainfoldError
from chainfold.common.memo import remembered
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.entries import (
    Entry,
    Key,
    Origin,
    Pipeline,
    RouteOffload,
    TableInfo,
    distinct,
    port_symbol,
    shard_symbol,
)
from chainfold.synthesizer.backends.openflow.dialect import (
    ADDRESSES,
    TRANSPORTS,
    Dialect,
)
from chainfold.synthesizer.backends.openflow.errands import (
    LastTables,
)
from chainfold.synthesizer.backends.openflow.flows import (
    ANY_TAG,
    FIRST_BANK,
    IN_PORT,
    IS_FRAGMENT,
    IS_IPV4,
    MAX_PRIORITY,
    UNTAGGED,
    Action,
    FlowInstructions,
    Oxm,
    canonical,
    flow,
    output,
    push_vlan,
)
from chainfold.synthesizer.backends.options import MOST_TABLES, Options
from chainfold.synthesizer.backends.rack import shard_groups
from chainfold.synthesizer.ir.placement import Placement, ShardKey, Start
from chainfold.synthesizer.ir.plan import (
    SHARDS,
    Decision,
    Drop,
    Emit,
    Node,
    Unclassified,
    has_class,
)
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import SPORT, Field
from chainfold.synthesizer.model.match import Condition, Match
from chainfold.synthesizer.passes.place.placement import priorities
from chainfold.synthesizer.passes.place.portranges import Coding

FIXED_TABLES = 5  # In each bank, besides the stages.

FilledTable = tuple[TableInfo, Iterable[Entry]]

_CLEAR = FlowInstructions(clear=True)
# How the ingress table knows each kind of frame, from the lowest priority up.
_KINDS = {
    "other": (UNTAGGED,),
    "vlan": (ANY_TAG,),
    "ipv4": (UNTAGGED, IS_IPV4),
}


def bank_size_for(tables: int) -> int:
    """How many tables each bank has, on a switch with this many."""
    if (size := (min(tables, MOST_TABLES) - FIRST_BANK) // 2) <= FIXED_TABLES:
        cause = f"the program is too large for a switch with {tables} tables"
        raise ChainfoldError(
            None, cause, f"it needs at least {FIRST_BANK + 2 * (FIXED_TABLES + 1)}"
        )
    return size


def shard_count(rewriters: int, tagged: bool) -> int:
    """How many shards the switch must tell apart. A class tag carries the whole shard, because that
    picks the core as well as the rewriter."""
    return SHARDS if tagged else shard_groups(rewriters)


@dataclass(frozen=True)
class BankEmitter(ABC):
    """What is the same however a packet's class gets from one table to the next."""

    ports: tuple[str, ...]
    placement: Placement
    classes: dict[Node, int]
    dialect: Dialect
    options: Options

    # What the class table must do first, to be left with the frame as it came.
    _unwrap: ClassVar[tuple[Action, ...]] = ()

    @abstractmethod
    def _shard_tables(self) -> list[FilledTable]:
        """The tables between the stages and the class table."""

    @property
    @abstractmethod
    def _class_table(self) -> int: ...

    @abstractmethod
    def _number(self, kind: str, node: Node) -> int:
        """What the packets on their way to `node` carry."""

    @abstractmethod
    def _onward(self, table: int, kind: str, node: Node) -> FlowInstructions:
        """The instructions by which `table` sends frames of this kind to `node`."""

    @property
    def _ingress_table(self) -> int:
        return FIRST_BANK

    def _range_tables(self) -> list[FilledTable]:
        return []

    @cached_property
    def _codings(self) -> dict[Field, Coding]:
        return {}

    def pipeline(self) -> Pipeline:
        tables = [
            *self._range_tables(),
            (TableInfo(self._ingress_table, "ingress", "ingress"), self._ingress()),
            *(
                (TableInfo(self._stage_table(n), f"stage_{n + 1}", _stage_kind(s)), self._stage(n))
                for n, s in enumerate(self.placement.stages)
            ),
            *self._shard_tables(),
            (TableInfo(self._class_table, "class", "class"), self._classes()),
        ]
        return Pipeline(
            self.ports,
            tuple(table for table, _ in tables),
            bank_size_for(self.options.max_tables),
            distinct(entry for _, entries in tables for entry in entries),
            tuple((self.classes[leaf], self._offload(leaf)) for leaf in self.placement.offloads),
            self.dialect.sets,
            tuple(self._route_offloads()),
            tuple(coding.uses for coding in self._codings.values()),
        )

    def _stage_table(self, level: int) -> int:
        return self._ingress_table + 1 + level

    @property
    def _shard_table(self) -> int:
        return self._stage_table(len(self.placement.stages))

    def _ingress(self) -> Iterator[Entry]:
        table = self._ingress_table
        starts = {(start.port, start.kind): start for start in self.placement.starts}
        for port in dict.fromkeys(port for port, _ in starts):
            for priority, (kind, match) in enumerate(_KINDS.items(), 1):
                given = Oxm("in_port", port_symbol(port)), *match
                start = starts.get((port, kind), Start(port, kind, Drop()))
                # Dropped IPv4 needs an entry of its own, or the one for "other" would take it.
                if start.node != Drop() or (kind == "ipv4" and (port, "other") in starts):
                    yield flow(table, priority, given, self._onward(table, kind, start.node))
                for higher, guard in enumerate(reversed(start.guards), priority + 1):
                    for encoded in self.dialect.encode_match(guard.match, given, self._codings):
                        yield flow(table, higher, encoded, self._onward(table, kind, guard.target))
        yield flow(table, 0)

    def _stage(self, level: int) -> Iterator[Entry]:
        table = self._stage_table(level)
        for kind, decision in self.placement.stages[level]:
            ranks = priorities(decision)
            if ranks[0] > MAX_PRIORITY:
                cause = f"the program is too large for the switch: this list needs {ranks[0]:,} priorities"
                remedy = f"OpenFlow has {MAX_PRIORITY:,}: split the list, or use --target software"
                raise ChainfoldError(decision.rules[0].place, cause, remedy)
            own = self.dialect.carrying(self._number(kind, decision))
            given = (own, IS_IPV4) if kind == "ipv4" else (own,)
            onward = cache(partial(self._onward, table, kind))
            question = self.dialect, given, *self._codings.values()
            encoded = remembered(question, partial(self._encoded, given))
            for rule, priority in zip(decision.rules, ranks, strict=True):
                origin = Origin(rule.place, rule.target)
                for match in encoded(rule.match):
                    yield Entry(Key(table, priority, match), onward(rule.target), origin)
            if decision.default != Drop():
                yield flow(table, 1, (own,), onward(decision.default))
        yield flow(table, 0)

    def _encoded(self, given: tuple[Oxm, ...], match: Match) -> list[tuple[Oxm, ...]]:
        return list(map(canonical, self.dialect.encode_match(match, given, self._codings)))

    def _to_shard(self, shard: int, tagged: bool) -> FlowInstructions:
        """The actions wait in the action set, so that the shard's tag goes outside the class's."""
        tag = push_vlan(tags.SHARD | shard) if tagged else ()
        link = output(shard_symbol(len(self.ports), shard))
        return FlowInstructions(write=(*tag, link), goto=self._class_table)

    def _class(self, port: int, leaf: Node) -> tuple[Oxm, ...]:
        return Oxm("in_port", port_symbol(port)), self.dialect.carrying(self._number("", leaf))

    def _finish(self, match: tuple[Oxm, ...], leaf: Node, *actions: Action) -> Entry:
        instructions = FlowInstructions((*self._unwrap, *actions))
        return flow(self._class_table, 1, match, instructions, Origin(None, leaf))

    def _send(self, port: int, leaf: Node, emit: Emit) -> Entry:
        match, edit = self._class(port, leaf), emit.edit
        hops = (Action("dec_ttl") for _ in range(edit.ttl))
        writes = (Action("set_field", value, ADDRESSES[field]) for field, value in edit.values)
        out = output(IN_PORT if emit.port == port else port_symbol(emit.port))
        return self._finish((*match, IS_IPV4) if edit.ttl else match, leaf, *hops, *writes, out)

    def _offload(self, leaf: Node) -> tuple[Entry, ...]:
        """These entries outrank the class's others, and cancel its trip to a rewriter."""
        emit = self.placement.offloads[leaf]
        sends = (self._send(port, leaf, emit) for port, own in self.placement.leaves if own == leaf)
        return tuple(
            Entry(k._replace(priority=3), send._replace(clear=True)) for k, send, _ in sends
        )

    def _route_offloads(self) -> Iterator[RouteOffload]:
        """There are none if the chain would reach the table of routes, when it is in the second bank."""
        bank_size = bank_size_for(self.options.max_tables)
        if self._class_table + bank_size < LastTables.of(bank_size).routes:
            for router, exits in self.placement.route_exits.items():
                yield RouteOffload(router, tuple(exits.items()), tuple(self._routed(router)))

    def _routed(self, router: str) -> Iterator[Entry]:
        """The class's label joins the rest of the trip to a rewriter in the action set, where a route
        can cancel it all. The layout leads these entries to the routes."""
        for port, leaf in self.placement.leaves:
            if self.placement.routed.get(leaf) == router:
                match = *self._class(port, leaf), IS_IPV4, Oxm("ip_frag", 0, IS_FRAGMENT)
                waiting = FlowInstructions(write=self._label(port, leaf))
                yield flow(self._class_table, 3, match, waiting, Origin(None, leaf))

    def _label(self, port: int, leaf: Node) -> tuple[Action, ...]:
        label = tags.label(0, port, self.classes[leaf])
        push = Action("push_mpls", 0x8847), Action("set_field", label, "mpls_label")
        if not self.dialect.sets_traffic_class:
            return push
        # Open vSwitch fills it from the packet's DSCP, and a rewriter would read that as its marks.
        return *push, Action("set_field", 0, "mpls_tc")

    def _classes(self) -> Iterator[Entry]:
        for port, leaf in self.placement.leaves:
            match = self._class(port, leaf)
            if isinstance(leaf, Emit):
                yield self._send(port, leaf, leaf)
            elif isinstance(leaf, Unclassified):
                yield self._finish(match, leaf, *push_vlan(tags.unclassified(0, port)))
            elif has_class(leaf):
                if leaf.ttl and self.dialect.extended:  # Drop what would expire in the rewriter.
                    for ttl in range(leaf.ttl + 1):
                        yield flow(
                            self._class_table, 2, (*match, IS_IPV4, Oxm("nw_ttl", ttl)), _CLEAR
                        )
                yield self._finish((*match, IS_IPV4), leaf, *self._label(port, leaf))
        yield flow(self._class_table, 0, (), _CLEAR)


def shard_choices(
    key: ShardKey,
    groups: int,
    encode: Callable[[Condition], Iterable[tuple[Oxm, ...]]],
) -> Iterator[tuple[int, tuple[Oxm, ...], int]]:
    """A rank from 0, a match and a shard, for each entry that picks a shard by `key`."""
    yield 0, (), 0
    if isinstance(key, Field):
        for shard in range(1, groups):
            yield from ((1, match, shard) for match in on_field(key, shard, groups - 1))
    elif key is not None:
        for rank, tier in enumerate(key.tiers, 1):
            for match, shard in tier:
                for parts in product(*map(encode, match)):
                    yield rank, tuple(dict.fromkeys(chain(*parts))), shard


def _stage_kind(stage: Sequence[tuple[str, Decision]]) -> str:
    """A stage is for routes if most of its rules read the destination alone."""
    routes = [[c.field for c in rule.match] == [fields.DST] for _, d in stage for rule in d.rules]
    return "route" if 2 * sum(routes) > len(routes) else "acl"


def on_field(field: Field, value: int, mask: int) -> list[tuple[Oxm, ...]]:
    """Matches on an address or a port, with their prerequisites."""
    if field in ADDRESSES:
        return [(IS_IPV4, Oxm(ADDRESSES[field], value, mask))]
    side = "src" if field is SPORT else "dst"
    return [
        (IS_IPV4, Oxm("ip_proto", p), Oxm(f"{name}_{side}", value, mask))
        for p, name in TRANSPORTS.items()
    ]

"""Emits a placement as entries for the tables of p4src/shared/pipeline.p4."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial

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
from chainfold.synthesizer.backends.p4 import keys
from chainfold.synthesizer.backends.p4.entries import (
    CLASSES,
    RANGE_TABLES,
    TABLES,
    ActionCall,
    FieldMatch,
    call,
    exact,
    key_of,
    within,
)
from chainfold.synthesizer.backends.runtime import SwitchSets
from chainfold.synthesizer.ir.actions import Owners
from chainfold.synthesizer.ir.placement import Placement
from chainfold.synthesizer.ir.plan import SHARDS, Drop, Emit, Node, Plan, has_class
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import DST, Field
from chainfold.synthesizer.model.match import Match, masked
from chainfold.synthesizer.passes import specialise
from chainfold.synthesizer.passes.place.placement import priorities
from chainfold.synthesizer.passes.place.portranges import PORTS, Coding, encode

MOST_CLASSES = 2047
_FIRST_OWNERS = 2 + len(fields.TUPLE)
_NOT_IP, _WHOLE, _IP_VALID = 0, 2, 3  # Values of shape_t.
_GENERATION = exact("generation", 0)  # The layout gives it its value.


@dataclass(frozen=True)
class P4Emitter:
    plan: Plan
    placement: Placement
    classes: dict[Node, int]
    rewriters: int

    def pipeline(self) -> Pipeline:
        if (count := len(self.placement.numbers)) > MOST_CLASSES:
            cause = f"the program is too large for the switch: it has {count:,} classes, not {MOST_CLASSES:,} at most"
            raise ChainfoldError(None, cause, "split the chain, or use another target")
        classes = (self._class(port, leaf) for port, leaf in self.placement.leaves)
        parts = self._ranges(), self._frames(), self._stages(), self._shards(), classes
        entries = distinct(entry for part in parts for entry in part)
        used = {entry.key.table for entry in entries}
        tables = (TableInfo(name, name, kind) for name, kind in TABLES.items() if name in used)
        offloads = ((self.classes[leaf], self._offload(leaf)) for leaf in self.placement.offloads)
        sets = SwitchSets(*self.placement.sets)
        routed = tuple(map(self._route_offload, self.placement.route_exits))
        coded = tuple(coding.uses for coding in self._codings.values())
        return Pipeline(
            self.plan.ports, tuple(tables), 0, entries, tuple(offloads), sets, routed, coded
        )

    @cached_property
    def _codings(self) -> dict[Field, Coding]:
        conditions = [c for _, d in self.placement.levels for rule in d.rules for c in rule.match]
        return {
            field: encode(
                (r for c in conditions if c.field is field and (r := keys.coded_range(c))),
                keys.CODE_BITS,
                self.placement.running_codes(field),
            )
            for field in RANGE_TABLES
        }

    @cached_property
    def _owners(self) -> list[Owners]:
        keys = self.placement.shard_fields.values()
        return list(dict.fromkeys(key for key in keys if isinstance(key, Owners)))

    def _shard_kind(self, leaf: Node) -> int:
        """0 means no rewriter, and 1 shard 0. Each field that picks a shard follows, then each map."""
        if leaf not in self.placement.shard_fields:
            return 0
        field = self.placement.shard_fields[leaf]
        if isinstance(field, Owners):
            return _FIRST_OWNERS + self._owners.index(field)
        spread = has_class(leaf) or self.rewriters != 1
        return 2 + fields.TUPLE.index(field) if field and spread else 1

    def _onward(self, action: str, kind: str, node: Node) -> ActionCall:
        number = 0 if isinstance(node, Drop) else self.placement.number(kind, node)
        return call(action, **{"class": number}, shard_kind=self._shard_kind(node))

    def _ranges(self) -> Iterator[Entry]:
        for field, table in RANGE_TABLES.items():
            coding = self._codings[field]
            for low, high, code in coding.regions:
                ports = within("port", low, high, PORTS - 1)
                yield Entry(_key(table, 2, *ports), call("set_code", value=code))
            if coding.default:
                yield Entry(_key(table, 1), call("set_code", value=coding.default))

    def _frames(self) -> Iterator[Entry]:
        shape = _IP_VALID if self.plan.reads_ip_valid else _WHOLE
        usual = [FieldMatch("shape", "ternary", shape, shape)]
        if specialise.reads_options(self.plan):
            usual.append(FieldMatch("ihl", "ternary", 5, 15))
        usual += within("length", 0, specialise.longest_frame(self.plan), fields.LENGTH.full)
        not_ip = FieldMatch("shape", "ternary", _NOT_IP, 3)
        kinds = {"exception": [], "ipv4": usual, "other": [not_ip]}
        starts = {(start.port, start.kind): start.node for start in self.placement.starts}
        for port in dict.fromkeys(port for port, _ in starts):
            for priority, kind in enumerate(self.placement.kinds, 1):
                key = _key("frames", priority, exact("in_port", port_symbol(port)), *kinds[kind])
                action = self._onward("begin", kind, starts.get((port, kind), Drop()))
                if kind == "ipv4" and any(self.placement.sets):
                    action = call("begin_with_sets", **dict(action.parameters), tables=0)
                yield Entry(key, action)

    def _stages(self) -> Iterator[Entry]:
        for level, stage in enumerate(self.placement.stages, 1):
            for kind, decision in stage:
                table, action = f"stage_{level}.acl", "rule"
                if all(c.field is DST for rule in decision.rules for c in rule.match):
                    table, action = f"stage_{level}.routes", "route"
                own = exact("class", self.placement.number(kind, decision))
                onward = cache(partial(self._onward, action, kind))
                question = own, self.placement.sets, *self._codings.values()
                encoded = remembered(question, partial(self._encoded, own))
                for rule, priority in zip(decision.rules, priorities(decision), strict=True):
                    origin = Origin(rule.place, rule.target)
                    for match in encoded(rule.match):
                        yield Entry(Key(table, priority, match), onward(rule.target), origin)
                yield Entry(_key(table, 1, own), onward(decision.default))

    def _encoded(self, own: FieldMatch, match: Match) -> list[tuple[FieldMatch, ...]]:
        every = keys.encode_match(match, self._codings, self.placement)
        return [_key("", 0, own, *parts).match for parts in every]

    def _shards(self) -> Iterator[Entry]:
        for kind in sorted(set(map(self._shard_kind, self.placement.shard_fields))):
            for priority, tier in enumerate(self._shard_tiers(kind), 1):
                for match, shard in tier:
                    own = (
                        FieldMatch(c.field.name, "ternary", c.value, c.mask)
                        for c in match
                        if c.mask
                    )
                    key = _key("shards", priority, exact("shard_kind", kind), *own)
                    link = shard_symbol(len(self.plan.ports), shard)
                    yield Entry(key, call("choose_rewriter", port=link, vid=tags.SHARD | shard))

    def _shard_tiers(self, kind: int) -> list[Iterable[tuple[Match, int]]]:
        if 1 < kind < _FIRST_OWNERS:
            field = fields.TUPLE[kind - 2]
            return [[((masked(field, shard, SHARDS - 1),), shard) for shard in range(SHARDS)]]
        return [[((), 0)], *(self._owners[kind - _FIRST_OWNERS].tiers if kind > 1 else ())]

    def _offload(self, leaf: Node) -> tuple[Entry, ...]:
        """These entries take the place of the class's own."""
        emit = self.placement.offloads[leaf]
        ports = (port for port, own in self.placement.leaves if own == leaf)
        return tuple(self._class(port, leaf, emit)._replace(note=None) for port in ports)

    def _route_offload(self, router: str) -> RouteOffload:
        """The pipeline itself leaves fragments to the rewriter."""
        entries = []
        for port, leaf in self.placement.leaves:
            if self.placement.routed.get(leaf) == router:
                ttls = within("ttl", 2, fields.TTL.full, fields.TTL.full)
                key = _key(CLASSES, 2, *self._class_match(port, leaf), *ttls)
                label = tags.label(0, port, self.classes[leaf])
                entries.append(Entry(key, call("tag_and_route", label=label, routes=0)))
        exits = self.placement.route_exits[router]
        return RouteOffload(router, tuple(exits.items()), tuple(entries))

    def _class_match(self, port: int, leaf: Node) -> tuple[FieldMatch, FieldMatch]:
        return exact("class", self.placement.number("", leaf)), exact("in_port", port_symbol(port))

    def _class(self, port: int, leaf: Node, instead: Emit | None = None) -> Entry:
        if isinstance(emit := instead or leaf, Emit):
            ttl, macs = emit.edit.ttl, {field.name: value for field, value in emit.edit.values}
            name = "readdress_and_send" if macs else "send"
            action = call(name, port=port_symbol(emit.port), hops=ttl, **macs)
        elif has_class(leaf):
            label = tags.label(0, port, self.classes[leaf])
            ttl, action = leaf.ttl, call("tag_with_class", label=label)
        else:
            ttl, action = 0, call("tag_unsorted", vid=tags.unclassified(0, port))
        own = self._class_match(port, leaf)
        surviving = within("ttl", ttl + 1 if ttl else 0, fields.TTL.full, fields.TTL.full)
        return Entry(_key(CLASSES, 1, *own, *surviving), action, Origin(None, leaf))


def _key(table: str, priority: int, *match: FieldMatch) -> Key:
    return key_of(table, priority, (_GENERATION, *match))

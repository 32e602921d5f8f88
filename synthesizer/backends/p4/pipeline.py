"""Fills the tables of p4src/shared/fold.p4 from a placement."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.p4 import keys
from chainfold.synthesizer.backends.p4.entries import LIVE, Entry, Key, Pipeline, going_live
from chainfold.synthesizer.backends.rack import Rack
from chainfold.synthesizer.backends.target import TableUse
from chainfold.synthesizer.ir.actions import Owners
from chainfold.synthesizer.ir.plan import SHARDS, Drop, Emit, Node, Plan, has_class
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import DPORT, DST, SPORT, Field
from chainfold.synthesizer.model.match import Match, Rule, masked
from chainfold.synthesizer.passes import specialise
from chainfold.synthesizer.passes.place.nexthop_offload import with_gateway_mac
from chainfold.synthesizer.passes.place.placement import Placement, priorities
from chainfold.synthesizer.passes.place.portranges import PORTS, Coding, encode

MOST_CLASSES = 2047
_FIRST_OWNERS = 2 + len(fields.TUPLE)
_NOT_IP, _WHOLE, _SOUND = 0, 2, 3  # shape_t
_RANGE_TABLES = {SPORT: "source_ports.ranges", DPORT: "destination_ports.ranges"}
# In the pipeline's order, with each one's kind.
TABLES = {
    LIVE: "control",
    "returns": "return",
    **dict.fromkeys(_RANGE_TABLES.values(), "port-range"),
    "frames": "ingress",
    **{
        f"stage_{n + 1}.{t}": kind
        for n in range(keys.STAGES)
        for t, kind in (("acl", "acl"), ("routes", "route"))
    },
    "shards": "shard",
    "fates": "class",
}


@dataclass(frozen=True)
class Layout:
    plan: Plan
    placement: Placement
    rack: Rack
    classes: dict[Node, int]
    generation: int

    def pipeline(self, with_returns: bool = True) -> Pipeline:
        if (count := len(self.placement.numbers)) > MOST_CLASSES:
            cause = f"the program is too large for the switch: it has {count:,} classes, not {MOST_CLASSES:,} at most"
            raise ChainfoldError(None, cause, "split the chain, or use another target")
        parts = (
            self._returns() if with_returns else (),
            self._ranges(),
            self._frames(),
            self._stages(),
            self._shards(),
            self._fates(),
        )
        entries = (*(entry for part in parts for entry in part), going_live(self.generation))
        counts = Counter(entry.table for entry in entries)
        uses = (
            TableUse(name, kind, counts[name], n) for n, (name, kind) in enumerate(TABLES.items())
        )
        return Pipeline(entries, tuple(use for use in uses if use.entries), self._shortcut)

    def _entry(
        self,
        table: str,
        match: tuple[Key, ...],
        action: str,
        priority: int,
        rule: Rule[Node] | None = None,
        /,
        **given: int,
    ) -> Entry:
        generation = Key("generation", "exact", self.generation)
        origin = (rule.place, rule.target) if rule else (None, None)
        return Entry(table, (generation, *match), action, tuple(given.items()), priority, *origin)

    @cached_property
    def _codings(self) -> dict[Field, Coding]:
        conditions = [
            c
            for stage in self.placement.stages
            for _, d in stage
            for rule in d.rules
            for c in rule.match
        ]
        return {
            field: encode(
                (r for c in conditions if c.field is field and (r := keys.coded_range(c))),
                keys.CODE_BITS,
            )
            for field in _RANGE_TABLES
        }

    @cached_property
    def _owners(self) -> list[Owners]:
        keys = self.placement.shard_fields.values()
        return list(dict.fromkeys(key for key in keys if isinstance(key, Owners)))

    def _shard_kind(self, leaf: Node) -> int:
        """0 for no rewriter, 1 for a single shard, from 2 the field that picks one, then owners."""
        if leaf not in self.placement.shard_fields:
            return 0
        field = self.placement.shard_fields[leaf]
        if isinstance(field, Owners):
            return _FIRST_OWNERS + self._owners.index(field)
        spread = field and self.rack.groups_for(has_class(leaf)) > 1
        return 2 + fields.TUPLE.index(field) if field and spread else 1

    def _onward(self, kind: str, node: Node) -> dict[str, int]:
        number = 0 if isinstance(node, Drop) else self.placement.number(kind, node)
        return {"class": number, "shard_kind": self._shard_kind(node)}

    def _returns(self) -> Iterator[Entry]:
        rack = self.rack
        for link in rack.rewriters if self.placement.shard_fields else ():
            exits = [
                (tags.EXIT | index, "untag_and_send", port) for index, port in rack.wired.items()
            ]
            owners = [
                (tags.SHARD | shard, "pass_on", rack.rewriters[owner])
                for shard, owner in enumerate(rack.owners)
            ]
            for vid, action, port in exits + owners:
                if port != link:
                    match = Key("in_port", "exact", link), Key("vid", "exact", vid)
                    yield self._entry("returns", match, action, 0, port=port)

    def _ranges(self) -> Iterator[Entry]:
        for field, table in _RANGE_TABLES.items():
            coding = self._codings[field]
            for low, high, code in coding.regions:
                yield self._entry(
                    table, _range("port", low, high, PORTS - 1), "set_code", 2, value=code
                )
            if coding.default:
                yield self._entry(table, (), "set_code", 1, value=coding.default)

    def _frames(self) -> Iterator[Entry]:
        shape = _SOUND if self.plan.reads_ip_valid else _WHOLE
        usual = [Key("shape", "ternary", shape, shape)]
        usual += [Key("ihl", "ternary", 5, 15)] * specialise.reads_options(self.plan)
        usual += _range("length", 0, specialise.longest_frame(self.plan), fields.LENGTH.full)
        kinds = {"odd": (), "ipv4": tuple(usual), "other": (Key("shape", "ternary", _NOT_IP, 3),)}
        starts = {(start.port, start.kind): start.node for start in self.placement.starts}
        for port in dict.fromkeys(port for port, _ in starts):
            for priority, kind in enumerate(self.placement.kinds, 1):
                onward = self._onward(kind, starts.get((port, kind), Drop()))
                yield self._entry(
                    "frames", (self._from(port), *kinds[kind]), "begin", priority, **onward
                )

    def _from(self, port: int) -> Key:
        return Key("in_port", "exact", self.rack.ports[port])

    def _stages(self) -> Iterator[Entry]:
        for level, stage in enumerate(self.placement.stages, 1):
            for kind, decision in stage:
                routes = all(c.field is DST for rule in decision.rules for c in rule.match)
                table, action = (
                    (f"stage_{level}.routes", "route") if routes else (f"stage_{level}.acl", "rule")
                )
                own = Key("class", "exact", self.placement.number(kind, decision))
                for rule, priority in zip(decision.rules, priorities(decision), strict=True):
                    onward = self._onward(kind, rule.target)
                    for match in keys.say(rule.match, self._codings):
                        yield self._entry(table, (own, *match), action, priority, rule, **onward)
                yield self._entry(table, (own,), action, 1, **self._onward(kind, decision.default))

    def _shards(self) -> Iterator[Entry]:
        rack = self.rack
        for kind in sorted(set(map(self._shard_kind, self.placement.shard_fields))):
            for priority, tier in enumerate(self._shard_tiers(kind), 1):
                for match, shard in tier:
                    own = (Key(c.field.name, "ternary", c.value, c.mask) for c in match if c.mask)
                    yield self._entry(
                        "shards",
                        (Key("shard_kind", "exact", kind), *own),
                        "choose_rewriter",
                        priority,
                        port=rack.rewriters[rack.owners[shard]],
                        vid=tags.SHARD | shard,
                    )

    def _shard_tiers(self, kind: int) -> list[Iterable[tuple[Match, int]]]:
        if 1 < kind < _FIRST_OWNERS:
            field = fields.TUPLE[kind - 2]
            return [[((masked(field, shard, SHARDS - 1),), shard) for shard in range(SHARDS)]]
        return [[((), 0)], *(self._owners[kind - _FIRST_OWNERS].tiers if kind > 1 else ())]

    def _fates(self) -> Iterator[Entry]:
        return (self._fate(port, leaf) for port, leaf in self.placement.leaves)

    def _shortcut(self, leaf: Node, mac: int | None) -> list[Entry]:
        emit = None if mac is None else with_gateway_mac(self.placement.offloads[leaf], mac)
        return [
            self._fate(port, leaf, emit) for port, other in self.placement.leaves if other == leaf
        ]

    def _fate(self, port: int, leaf: Node, instead: Emit | None = None) -> Entry:
        ttl, action, given = 0, "tag_unsorted", {"vid": tags.unsorted(self.generation, port)}
        if has_class(leaf):
            label = tags.label(self.generation, port, self.classes[leaf])
            ttl, action, given = leaf.ttl, "tag_with_class", {"label": label}
        if isinstance(emit := instead or leaf, Emit):
            macs = {field.name: value for field, value in emit.edit.values}
            ttl, action = emit.edit.ttl, "readdress_and_send" if macs else "send"
            given = {"port": self.rack.ports[emit.port], "hops": ttl, **macs}
        own = Key("class", "exact", self.placement.number("", leaf))
        surviving = _range("ttl", ttl + 1 if ttl else 0, fields.TTL.full, fields.TTL.full)
        entry = self._entry("fates", (own, self._from(port), *surviving), action, 1, **given)
        return replace(entry, leaf=leaf)


def _range(name: str, low: int, high: int, most: int) -> tuple[Key, ...]:
    return () if (low, high) == (0, most) else (Key(name, "range", low, high),)

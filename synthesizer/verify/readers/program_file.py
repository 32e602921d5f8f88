"""Reads rewriter.program back, as docs/formats.md describes it."""

import struct
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.model.opaque import Ring
from chainfold.synthesizer.verify.machines.effects import ACTIONS, TAGGED
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.events import Action
from chainfold.synthesizer.verify.symbolic.mappings import FlowMapping, TableId, identity
from chainfold.synthesizer.verify.symbolic.routes import ROUTE
from chainfold.synthesizer.verify.symbolic.variables import Term, Var

Link: TypeAlias = tuple[int, int]  # The node for any frame, and the one for the fast path.
_NONE = 0xFFFFFFFF
SET_CHECK = 5


class Check(NamedTuple):
    base: (
        int  # The frame, the transport header, a lane, the length, the header's validity, or a set.
    )
    offset: int
    size: int
    mask: int
    low: int
    high: int
    name: str = ""  # Of the address set. Its `size` is then 0 for the source, or 1.


class ProgramRule(NamedTuple):
    outcome: int
    lanes: tuple[int, ...]  # Each has its highest value in the upper 16 bits, and its lowest below.
    checks: tuple[Check, ...]


class Edit(NamedTuple):
    values: tuple[tuple[Var, int], ...]
    ttl: int
    gateways: tuple[tuple[int, ...], ...]


class Write(NamedTuple):
    """A node that writes. The frame then leaves by `port`, calls `action`, or goes straight on."""

    edit: Edit
    links: tuple[Link, ...] = ()
    port: int | None = None
    action: Action | None = None
    next_hop: Term | None = None


class TableQuery(NamedTuple):
    """Whether a table has the packet's tuple as a reply key, or as a forward key."""

    table: int
    reply: bool
    was_reply: bool = False


class Hit(NamedTuple):
    mapping: FlowMapping
    by_port: bool  # An allocated port keeps the flow on its core.
    link: Link


class Lookup(NamedTuple):
    query: TableQuery
    create: bool
    by_source: bool
    ttl: int
    shard: Var | None
    miss: Link
    hits: tuple[Hit, ...]

    def hit(self, mapping: FlowMapping) -> Hit | None:
        return next((hit for hit in self.hits if hit.mapping.identity == mapping.identity), None)


class Decision(NamedTuple):
    rules: int  # The number of the decision's list.
    targets: tuple[int, ...]


Node: TypeAlias = Write | Lookup | Decision | None


def has_shards(node: Node) -> bool:
    """Whether the node's state is in shards, so that a tag may name it."""
    action = node.action if isinstance(node, Write) else None
    return isinstance(node, Lookup) or bool(action and action.name in TAGGED)


class ParsedProgram:
    def __init__(self, data: bytes, file: str) -> None:
        self.place = Place(file)
        self._words = struct.unpack_from(f"<{len(data) // 4}I", data)
        self._at = 1
        self._require(data[:4] == b"CFPG" and not len(data) % 4, "is not a chainfold program")
        version = self._word()
        self._require(version in (1, 2), "is not of format 1 or 2")
        self.longest, self.ip_valid, self.pinned = self._word(), self._word(2), self._word(2)
        self.ports, tables, mappings, lists, self._count = self._take(5)
        # The run-time tables: each one's name, and for routes the number of their state.
        self._names = [self._name() for _ in range(self._word() if version == 2 else 0)]
        self._tables = [self._table() for _ in range(tables)]
        self._mappings = [self._mapping() for _ in range(mappings)]
        self.lists = [[self._rule() for _ in range(self._word())] for _ in range(lists)]
        self._outcomes = [max((r.outcome for r in rules), default=0) + 1 for rules in self.lists]
        nodes_at = self._at
        if shares := self._read_from_nodes():
            # The nodes hold mappings by value, so they are read again with these completed.
            for number, share in shares.items():
                mapping, by_port = self._mappings[number]
                self._mappings[number] = mapping._replace(host_share=share), by_port
            self._at = nodes_at
            self._read_from_nodes()

    def _read_from_nodes(self) -> dict[int, int]:
        """Returns the file's last part: a host's share, by the number of its mapping."""
        self.nodes = [self._node(number) for number in range(self._count)]
        named = self.nodes[1 << 12 :]
        self._require(not any(map(has_shards, named)), "has state that no tag can name")
        self.entries = [self._entry() for _ in range(self.ports)]
        self.rings = [self._ring() for _ in self._optional_part(self.ports // 2 + 1)]
        self.folds = dict(self._fold() for _ in self._optional_part())
        shares = {self._word(len(self._mappings)): self._word(100) for _ in self._optional_part()}
        self._require(self._at == len(self._words), "goes on past its end")
        return shares

    def _optional_part(self, limit: int = 1 << 32) -> range:
        """The items of one of the file's last parts, which it leaves out if they are all empty."""
        return range(self._word(limit) if len(self._words) - self._at > 1 else 0)

    def _require(self, holds: bool, otherwise: str) -> None:
        if not holds:
            raise ChainfoldError(self.place, f"this file {otherwise}", "compile the chain again")

    def _take(self, count: int) -> tuple[int, ...]:
        self._at += count
        self._require(self._at <= len(self._words), "is cut short")
        return self._words[self._at - count : self._at]

    def _word(self, limit: int = 1 << 32) -> int:
        [word] = self._take(1)
        self._require(word < limit, f"has a number out of range at byte {4 * self._at - 4}")
        return word

    def _identity(self) -> int:
        low, high = self._take(2)
        return high << 32 | low

    def _name(self) -> tuple[str, int]:
        state, size = self._word(), self._word()
        words = self._take((size + 3) // 4)
        return struct.pack(f"<{len(words)}I", *words)[:size].decode(errors="replace"), state

    def _link(self) -> Link:
        return self._word(self._count), self._word(self._count)

    def _entry(self) -> Link | None:
        if self._words[self._at : self._at + 2] != (_NONE, _NONE):
            return self._link()
        self._at += 2
        return None

    def _ring(self) -> tuple[tuple[int, ...], Ring]:
        worker = struct.pack("<8I", *self._take(8)).rstrip(b"\0").decode(errors="replace")
        ports = self._word(self.ports), self._word(self.ports)
        return ports, Ring(worker, bool(self._word(2)), *self._take(4))

    def _fold(self) -> tuple[FlowMapping, tuple[FlowMapping, ...]]:
        """A folded mapping, and the mapping of each of its hops alone."""
        whole = self._some_mapping()[0]
        return whole, tuple(self._some_mapping()[0] for _ in range(self._word()))

    def _table(self) -> TableId:
        name, capacity = self._identity(), self._word()
        return TableId(name, None if capacity == _NONE else capacity)

    def _some_table(self) -> TableId:
        return self._tables[self._word(len(self._tables))]

    def _some_mapping(self) -> tuple[FlowMapping, bool]:
        return self._mappings[self._word(len(self._mappings))]

    def _mapping(self) -> tuple[FlowMapping, bool]:
        name, table = self._identity(), self._some_table()
        src, dst, low, high, dport = self._take(5)
        self._require(low <= high <= 0xFFFF >= dport, "has a mapping with impossible ports")
        ranges = zip(v.TUPLE, ((src, src), (dst, dst), (low, high), (dport, dport)), strict=True)
        writes = tuple((var, ends) for var, ends in ranges if ends[1])
        order, by_port = self._word(3), self._word(2)
        return FlowMapping(name, table, writes, order, self._take(5)), bool(by_port)

    def _rule(self) -> ProgramRule:
        words = self._take(10)
        return ProgramRule(words[0], words[1:9], tuple(self._check() for _ in range(words[9])))

    def _check(self) -> Check:
        base, offset, size, mask, low, high = self._take(6)
        if base != SET_CHECK:
            self._require(max(base, size) <= 4 and offset < 1 << 16, "has a bad check")
            return Check(base, offset, size, mask, low, high)
        names_set = offset < len(self._names) and self._names[offset][1] == _NONE
        self._require(names_set and size < 2, "has a bad check of an address set")
        return Check(base, 0, size, mask, low, high, self._names[offset][0])

    def _edit(self) -> Edit:
        chosen, values = self._word(), []
        for bit, var in enumerate((*v.TUPLE, v.ETH_DST, v.ETH_SRC, v.ETH_TYPE)):
            value = self._word() << 32 | self._word() if var.bits > 32 else self._word()
            if chosen >> bit & 1:
                values.append((var, value & var.full))
        ttl = self._word(256)
        return Edit(tuple(values), ttl, tuple(self._counted() for _ in range(self._word())))

    def _counted(self) -> tuple[int, ...]:
        return self._take(self._word())

    def _node(self, number: int) -> Node:
        match self._word(7):
            case 1:
                return Write(self._edit(), port=self._word(self.ports))
            case 2:
                return Write(self._edit(), (self._link(),))
            case 3:
                edit, split = self._edit(), Action("FRAGMENT", (self._word(1 << 16),))
                return Write(edit, (self._link(), self._link()), action=split)
            case 4:
                return self._lookup()
            case 5:
                return self._action()
            case 6:
                rules = self._word(len(self.lists))
                targets = tuple(self._word(number) for _ in range(self._word()))
                is_complete = len(targets) >= self._outcomes[rules]
                self._require(is_complete, "has a decision with no target")
                return Decision(rules, targets)
        return None

    def _lookup(self) -> Lookup:
        table = self._some_table().identity
        reply, was_reply, create, by_source = (bool(self._word(2)) for _ in range(4))
        ttl, shard, miss = self._word(256), (None, *v.TUPLE)[self._word(5)], self._link()
        hits = tuple(Hit(*self._some_mapping(), self._link()) for _ in range(self._word()))
        query = TableQuery(table, reply, was_reply)
        return Lookup(query, create, by_source, ttl, shard, miss, hits)

    def _action(self) -> Write:
        edit, name = self._edit(), list(ACTIONS)[self._word(len(ACTIONS) - 1)]
        table, source, given = self._word(len(self._tables)), self._word(5), self._word()
        state = self._tables[table].identity
        if name == ROUTE:
            routers = [identity(router) for router, own in self._names if own == table]
            self._require(routers == [state], "does not name a table of live routes rightly")
        words = self._counted()
        mappings = tuple(self._some_mapping()[0] for _ in range(self._word()))
        links = tuple(self._link() for _ in range(self._word()))
        action = Action(name, words, 0 if state == identity("") else state, mappings)
        return Write(edit, links, None, action, (None, given, v.SRC, v.DST, v.ROUTED)[source])


@lru_cache(1)
def parse_program(data: bytes, file: str) -> ParsedProgram:
    """A rack reads a program twice, to count its rules and to prove it. Callers must not change it."""
    return ParsedProgram(data, file)

"""Reads rewriter.program, as the rewriter's loader does, and notes where each part lies."""

import struct
from functools import lru_cache
from types import SimpleNamespace
from typing import NamedTuple

DROP, EMIT, APPLY, SPLIT, LOOKUP, SERVE, DECISION = range(7)
CHECK, FIX_SOURCE, MIRROR_ETHERNET, ERROR = 3, 12, 15, 17  # Services.
NONE = 0xFFFFFFFF
_SETTABLE = ("src", "dst", "sport", "dport", "eth_dst", "eth_src", "eth_type")


class Rule(NamedTuple):
    outcome: int
    lanes: tuple[int, ...]
    checks: tuple[tuple[int, ...], ...]  # Base, offset, size, mask, low and high.


class Mapping(NamedTuple):
    table: int
    src: int
    dst: int
    low: int
    high: int
    dport: int


class Edit(NamedTuple):
    values: tuple[tuple[str, int], ...]
    ttl: int
    gateways: tuple[tuple[int, ...], ...]


def packed(words):
    return struct.pack(f"<{len(words)}I", *words)


class Program:
    """Names that end in `at` are positions in `words`."""

    def __init__(self, data):
        self.words, self._at = struct.unpack(f"<{len(data) // 4}I", data), 2
        self.longest, self.sound, _, ports, tables, mappings, lists, nodes = self._take(8)
        self.tables_at = [self._skip(3) for _ in range(tables)]
        self.mappings_at = [self._skip(15) for _ in range(mappings)]
        self.mappings = [Mapping(*self.words[at + 2 : at + 8]) for at in self.mappings_at]
        self.lists, self.lists_at, self.rules_at = [], [], []
        for _ in range(lists):
            self._list()
        self.nodes = [self._node() for _ in range(nodes)]
        self.entries = [self._take(2) for _ in range(ports)]
        if self._at < len(self.words):  # No ring, and the hops of each folded mapping.
            assert self._word() == 0
            self.folds = {self._word(): self._counted(1) for _ in range(self._word())}
        if self._at < len(self.words):
            self.host_shares = dict(self._counted(2))
        assert self._at == len(self.words)

    def after_services(self):
        """The nodes that follow any service but CheckIPHeader's."""
        services = [node for node in self.nodes if node.kind == SERVE and node.op != CHECK]
        return self._reachable(n for node in services for link in node.links for n in link)

    def _reachable(self, starts):
        found = {n for n in starts if n != NONE}
        waiting = list(found)
        for number in waiting:
            fresh = {n for link in self.nodes[number].links for n in link} - found
            found |= fresh
            waiting += fresh
        return found

    def _skip(self, count):
        self._at += count
        return self._at - count

    def _take(self, count):
        return self.words[self._skip(count) : self._at]

    def _word(self):
        return self._take(1)[0]

    def _counted(self, size):
        return tuple(self._take(size) for _ in range(self._word()))

    def _list(self):
        self.lists_at.append(self._at)
        rules, spans = [], []
        for _ in range(self._word()):
            start = self._at
            rules.append(Rule(self._word(), self._take(8), self._counted(6)))
            spans.append(slice(start, self._at))
        self.lists.append(tuple(rules))
        self.rules_at.append(spans)

    def _edit(self, node):
        present, values = self._word(), []
        for bit, name in enumerate(_SETTABLE):
            value = self._word() << 32 | self._word() if bit in (4, 5) else self._word()
            values += [(name, value)] * (present >> bit & 1)
        node.ttl_at, ttl = self._at, self._word()
        gateways = tuple(self._take(self._word()) for _ in range(self._word()))
        node.edit = Edit(tuple(values), ttl, gateways)

    def _node(self):
        node = SimpleNamespace(kind=self._word(), links=(), ttl_at=None)
        if node.kind in (EMIT, APPLY, SPLIT, SERVE):
            self._edit(node)
        if node.kind == EMIT:
            node.port_at, node.port = self._at, self._word()
        elif node.kind == APPLY:
            node.links = (self._take(2),)
        elif node.kind == SPLIT:
            node.mtu, node.links = self._word(), (self._take(2), self._take(2))
        elif node.kind == LOOKUP:
            node.table, node.reply, node.turned, node.create, _ = self._take(5)
            node.ttl_at, node.ttl, node.shard = self._at, self._word(), self._word()
            node.miss = self._take(2)
            node.hits = {hit[0]: hit[1:] for hit in self._counted(3)}
            node.links = (node.miss, *node.hits.values())
        elif node.kind == SERVE:
            node.op, node.state, _, _ = self._take(4)
            node.words = self._take(self._word())
            self._counted(1)
            node.links = self._counted(2)
        elif node.kind == DECISION:
            node.list, node.targets = self._word(), self._take(self._word())
            node.links = (node.targets,)
        return node


read_program = lru_cache(maxsize=8)(Program)

"""Writes the rewriter's program file. docs/formats.md describes it; rewriters/program.c reads it.

The file holds the whole plan twice over: specialised to plain frames, and for any frame. Leaves are
common to both, and come first, so that a tag's class is simply a leaf's number.
"""

import hashlib
import struct
import sys
from array import array
from collections.abc import Iterator
from dataclasses import dataclass

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.ir.actions import Op
from chainfold.synthesizer.ir.graph import FlowTable
from chainfold.synthesizer.ir.plan import (
    Apply,
    Decision,
    Drop,
    Edit,
    Emit,
    Invoke,
    Lookup,
    NatRule,
    NatStep,
    Next,
    Node,
    Plan,
    Resume,
    Split,
    Unclassified,
    bottom_up,
    has_class,
    reachable,
)
from chainfold.synthesizer.ir.shared_rules import RuleList, SharedRules
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import DPORT, DST, SPORT, SRC, Field
from chainfold.synthesizer.model.match import Condition, Match
from chainfold.synthesizer.passes import specialise
from chainfold.synthesizer.passes.explore.sharding import shard_field
from chainfold.synthesizer.passes.prune.decisions import Decisions, Shape, numbered

MAGIC = b"CFPG"
FORMAT = 1
NONE = 0xFFFFFFFF

_DROP, _EMIT, _APPLY, _SPLIT, _LOOKUP, _SERVE, _DECISION = range(7)
_FRAME, _TRANSPORT, _LANE, _LENGTH, _SOUND = range(5)  # Where a check reads.
_LANES = {SRC: 0, DST: 2, SPORT: 4, DPORT: 5, fields.PROTO: 6, fields.DEPTH: 7}
_SETTABLE = (SRC, DST, SPORT, DPORT, fields.ETH_DST, fields.ETH_SRC, fields.ETH_TYPE)
_ORDERS = ("same", "random", "sequential")
_ONE_WORD = 63  # Rules. The rewriter searches so many, and a default, as fast as it does one.
_FOREVER = 1 << 27  # Seconds. Eight ticks to each still fit a signed 32-bit difference.


@dataclass(frozen=True)
class Program:
    data: bytes
    classes: dict[Node, int]  # The number by which a tag names each leaf.
    plain: dict[int, Node]  # Each segment, as plain frames see it.
    counted: dict[tuple[int, int], Place]  # Kept rules, by node and outcome.


def write_program(plan: Plan, decisions: Decisions) -> Program:
    roots = list(plan.segments.values())
    plain, general = (
        dict(
            zip(
                plan.segments, specialise.specialise(decisions, roots, kind, free=free), strict=True
            )
        )
        for kind, free in (
            (specialise.fast_path_frames(plan), _ONE_WORD),
            (specialise.ANY_FRAME, 0),
        )
    )
    found = reachable(plan.segments, plan.entries.values())
    leaves: list[Node] = [n for n in found if not isinstance(n, Decision | Resume)]
    leaves.sort(key=lambda leaf: not has_class(leaf))
    if sum(map(has_class, leaves)) > 1 << tags.CLASS_BITS:
        cause = f"the chain has more than {1 << tags.CLASS_BITS} stateful classes"
        raise ChainfoldError(None, cause, "that is all a tag can name: split the chain")
    nodes = dict.fromkeys([*leaves, *bottom_up([*plain.values(), *general.values()])])
    writer = _Writer(plan, {node: n for n, node in enumerate(nodes)}, plain, general, decisions)
    words = array("I", writer.words())
    if sys.byteorder == "big":
        words.byteswap()
    data = MAGIC + words.tobytes()
    return Program(
        data,
        {leaf: n for n, leaf in enumerate(leaves[: 1 << tags.CLASS_BITS])},
        plain,
        writer.counted,
    )


def _identity(text: str) -> tuple[int, ...]:
    """Names state in a way that every rewriter agrees on."""
    return struct.unpack("<2I", hashlib.sha256(text.encode()).digest()[:8])


def _shard_code(field: Field | None) -> int:
    return fields.TUPLE.index(field) + 1 if field else 0


class _Writer:
    def __init__(
        self,
        plan: Plan,
        nodes: dict[Node, int],
        plain: dict[int, Node],
        general: dict[int, Node],
        decisions: Decisions,
    ) -> None:
        self.counted: dict[tuple[int, int], Place] = {}
        self._decisions = decisions
        self._plan = plan
        self._nodes = nodes
        self._views = general, plain
        self._tables: dict[tuple[str, int | None], int] = {}  # By name and capacity.
        self._mappings: dict[NatRule, int] = {}
        self._lists: dict[Shape | RuleList, int] = {}

    def words(self) -> Iterator[int]:
        plan = self._plan
        nodes = [word for node in self._nodes for word in self._node(node)]
        folds = self._folds()
        mappings = [word for mapping in self._mappings for word in self._mapping(mapping)]
        yield from (FORMAT, specialise.longest_frame(plan), plan.reads_ip_valid, plan.pinned)
        yield from map(len, (plan.ports, self._tables, self._mappings, self._lists, self._nodes))
        for name, capacity in self._tables:
            yield from (*_identity(name), NONE if capacity is None else capacity)
        yield from mappings
        for shape in self._lists:
            rules = shape.rules if isinstance(shape, RuleList) else list(zip(*shape, strict=True))
            yield len(rules)
            for match, outcome, *_ in rules:
                yield outcome
                yield from _rule(match)
        yield from nodes
        for port in range(len(plan.ports)):
            yield from (
                self._link(Resume(plan.entries[port])) if port in plan.entries else [NONE] * 2
            )
        shares = {n: m.host_share for m, n in self._mappings.items() if m.host_share < 100}
        yield from [len(plan.rings)] * bool(plan.rings or folds or shares)
        for ports, (worker, *terms) in plan.rings:
            yield from (*struct.unpack("<8I", worker.encode().ljust(32, b"\0")), *ports, *terms)
        yield from [len(folds)] * bool(folds or shares)
        for mapping, hops in folds.items():
            yield from (mapping, len(hops), *hops)
        yield from [len(shares)] * bool(shares)
        for mapping, percentage in shares.items():
            yield from (mapping, percentage)

    def _folds(self) -> dict[int, list[int]]:
        """The hops of each folded mapping that a service follows, as mappings of their own."""
        services = (node.service for node in self._nodes if isinstance(node, Invoke))
        followed = {hop for service in services for hop in service.follows}
        return {
            number: [
                self._mappings.setdefault(NatRule((hop,)), len(self._mappings))
                for hop in mapping.hops
            ]
            for mapping, number in list(self._mappings.items())
            if len(mapping.hops) > 1 and followed.intersection(mapping.hops)
        }

    def _link(self, onward: Next) -> list[int]:
        if isinstance(onward, Resume):
            return [self._nodes[view[onward.segment]] for view in self._views]
        return [self._nodes[onward]] * 2

    def _table(self, table: FlowTable) -> int:
        return self._tables.setdefault((table.name, table.settings.capacity), len(self._tables))

    def _node(self, node: Node) -> list[int]:
        match node:
            case Drop() | Unclassified():
                return [_DROP]
            case Emit():
                return [_EMIT, *_edit(node.edit), node.port]
            case Apply():
                return [_APPLY, *_edit(node.edit), *self._link(node.next)]
            case Split():
                return [
                    _SPLIT,
                    *_edit(node.edit),
                    node.mtu,
                    *self._link(node.first),
                    *self._link(node.later),
                ]
            case Lookup():
                words = [
                    _LOOKUP,
                    self._table(node.table),
                    node.reply,
                    node.was_reply,
                    node.create,
                    any(hop.pattern.by_source for hop in node.hits[0][0].hops),
                    node.ttl,
                ]
                words += [
                    _shard_code(shard_field(self._plan, node)),
                    *self._link(node.miss),
                    len(node.hits),
                ]
                for mapping, onward in node.hits:
                    words += [
                        self._mappings.setdefault(mapping, len(self._mappings)),
                        *self._link(onward),
                    ]
                return words
            case Invoke():
                return [_SERVE, *_edit(node.edit), *self._service(node)]
            case Decision():
                shape: Shape | RuleList
                if isinstance(node.rules, SharedRules):
                    shape, targets = node.rules.shared, list(node.rules.targets)
                elif self._decisions.keeps(node.rules):
                    shape, targets = self._by_line(node)
                else:
                    shape, targets = numbered(node.rules, node.default)
                number = self._lists.setdefault(shape, len(self._lists))
                return [_DECISION, number, len(targets), *(self._nodes[t] for t in targets)]

    def _by_line(self, node: Decision) -> tuple[Shape, list[Node]]:
        """Each kept rule has outcomes of its own, which a rewriter can count."""
        ends = [
            (r.target, r.place if r.place in self._decisions.kept else None) for r in node.rules
        ]
        numbers = {end: n for n, end in enumerate(dict.fromkeys([(node.default, None), *ends]))}
        self.counted |= {
            (self._nodes[node], n): place for (_, place), n in numbers.items() if place
        }
        shape = Shape(tuple(rule.match for rule in node.rules), tuple(numbers[end] for end in ends))
        return shape, [target for target, _ in numbers]

    def _service(self, node: Invoke) -> list[int]:
        service, next_hop = node.service, node.next_hop
        mappings = [NatRule((NatStep(*hop),)) for hop in service.patterns + service.follows]
        return [
            list(Op).index(service.op),
            self._tables.setdefault((service.state, None), len(self._tables)),
            *(
                [2 + (next_hop is DST), 0]
                if isinstance(next_hop, Field)
                else [service.reads_next_hop, next_hop]
            ),
            len(service.words),
            *service.words,
            len(mappings),
            *(self._mappings.setdefault(mapping, len(self._mappings)) for mapping in mappings),
            len(node.next),
            *(word for onward in node.next for word in self._link(onward)),
        ]

    def _mapping(self, mapping: NatRule) -> list[int]:
        written = mapping.written
        src, dst, sports, dport = (written.get(field, (0, 0)) for field in fields.TUPLE)
        orders = [hop.pattern.order for hop in mapping.hops if hop.pattern.sports] or ["same"]
        name = ";".join(
            f"{table.name} {p.src} {p.sports} {p.dst} {p.dport} {p.forward_output} {p.reply_output}"
            for table, p in mapping.hops
        )
        return [
            *_identity(name),
            self._table(mapping.table),
            *(src[0], dst[0], *sports, dport[0]),
            _ORDERS.index(orders[-1]),
            self._plan.shard_by.get(mapping.table) is SPORT,
            *(min(seconds, _FOREVER) for seconds in mapping.timeouts),
        ]


def _edit(edit: Edit) -> list[int]:
    values = dict(edit.values)
    words = [sum(1 << bit for bit, field in enumerate(_SETTABLE) if field in values)]
    for field in _SETTABLE:
        value = values.get(field, 0)
        words += [value >> 32, value & NONE] if field.bits > 32 else [value]
    words += [edit.ttl, len(edit.gateways)]
    for addresses in edit.gateways:
        words += [len(addresses), *addresses]
    return words


def _rule(match: Match) -> list[int]:
    """A range for each of the key's eight 16-bit lanes, then checks for whatever else is read."""
    lanes = [0xFFFF0000] * 8
    checks: list[tuple[int, ...]] = []
    for condition in match:
        field = condition.field
        if field not in _LANES:
            checks += _checks(condition)
            continue
        for lane, shift in enumerate(range((field.bits - 1) // 16 * 16, -1, -16), _LANES[field]):
            mask, value = condition.mask >> shift & 0xFFFF, condition.value >> shift & 0xFFFF
            free = ~mask & field.full & 0xFFFF
            low, high = value, value | free
            if field.bits <= 16:
                low, high = max(low, condition.low), min(high, condition.high)
            lanes[lane] = high << 16 | low
            if free & (free + 1):
                checks.append((_LANE, lane, 2, mask, value, value))
    return [*lanes, len(checks), *(word for check in checks for word in check)]


def _checks(condition: Condition) -> Iterator[tuple[int, ...]]:
    """(base, offset, size, mask, low, high): the masked big-endian value lies in the range."""
    field = condition.field
    if field is fields.IP_VALID:
        yield _SOUND, 0, 0, 1, condition.value, condition.value
        return
    base = {"frame": _FRAME, "transport": _TRANSPORT}.get(field.base, _LENGTH)
    offset, size = field.start // 8, (field.start % 8 + field.bits + 7) // 8
    shift = -(field.start + field.bits) % 8
    if condition.is_range:
        yield (
            base,
            offset,
            size,
            field.full << shift,
            condition.low << shift,
            condition.high << shift,
        )
    for at in range(0, size, 4):
        part = min(4, size - at)
        down, bits = 8 * (size - at - part), (1 << 8 * part) - 1
        mask, value = (x << shift >> down & bits for x in (condition.mask, condition.value))
        if mask:
            yield base, offset + at, part, mask, value, value

"""Writes the program file, which docs/formats.md describes and rewriters/datapath/loader/ reads.

The file holds the whole plan twice: specialised to the fast path's plain frames, and for any frame.
Leaves are common to both, and come first, so that a tag's class is simply a leaf's number.
"""

import hashlib
import struct
import sys
from array import array
from collections.abc import Iterator
from dataclasses import dataclass

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.rewriter.matches import match_words
from chainfold.synthesizer.ir.actions import ActionType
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
from chainfold.synthesizer.model.chain import FlowTable
from chainfold.synthesizer.model.fields import DPORT, DST, SPORT, SRC, Field
from chainfold.synthesizer.passes.explore.sharding import shard_field
from chainfold.synthesizer.passes.prune.decisions import Decisions, numbered
from chainfold.synthesizer.passes.prune.redundancy import Shape
from chainfold.synthesizer.passes.specialise import (
    ANY_FRAME,
    fast_path_frames,
    longest_frame,
    specialise,
)

MAGIC = b"CFPG"
FORMAT = 1
FORMAT_WITH_NAMES = 2  # Only for a program that reads run-time tables, whose names it lists.
NONE = 0xFFFFFFFF

_DROP, _EMIT, _APPLY, _SPLIT, _LOOKUP, _INVOKE, _DECISION = range(7)
_HOP_UNREAD, _HOP_GIVEN = range(2)  # Where the next hop is, if it is in none of these fields:
_HOP_FIELDS = {SRC: 2, DST: 3, fields.ROUTED_HOP: 4}
_SETTABLE = (SRC, DST, SPORT, DPORT, fields.ETH_DST, fields.ETH_SRC, fields.ETH_TYPE)
_ORDERS = ("same", "random", "sequential")
_ONE_WORD = 63  # The rewriter searches this many rules, and a default, as fast as one.
_FOREVER = 1 << 27  # Seconds. Eight ticks to each still fit a signed 32-bit difference.
_Views = tuple[dict[int, Node], dict[int, Node]]  # Each segment for any frame, and for plain ones.


@dataclass(frozen=True)
class ProgramFile:
    data: bytes
    classes: dict[Node, int]  # The number by which a tag names each leaf.
    plain: dict[int, Node]  # Each segment, as plain frames see it.
    counted: dict[tuple[int, int], Place]  # The rules whose hits count, by node and outcome.
    states: tuple[str, ...]  # The names of its tables, in their order.


def write_program(plan: Plan, decisions: Decisions) -> ProgramFile:
    roots = list(plan.segments.values())
    fast = specialise(decisions, roots, fast_path_frames(plan), free=_ONE_WORD)
    slow = specialise(decisions, roots, ANY_FRAME)
    plain, any_frame = (dict(zip(plan.segments, view, strict=True)) for view in (fast, slow))
    found = reachable(plan.segments, plan.entries.values())
    leaves: list[Node] = [n for n in found if not isinstance(n, Decision | Resume)]
    leaves.sort(key=lambda leaf: not has_class(leaf))
    if sum(map(has_class, leaves)) > 1 << tags.CLASS_BITS:
        cause = f"the chain has more than {1 << tags.CLASS_BITS} stateful classes"
        raise ChainfoldError(None, cause, "that is all a tag can name: split the chain")
    nodes = {node: n for n, node in enumerate(dict.fromkeys([*leaves, *bottom_up([*fast, *slow])]))}
    writer = _Writer(plan, nodes, (any_frame, plain), decisions)
    words = array("I", writer.words())
    if sys.byteorder == "big":
        words.byteswap()
    classes = {leaf: n for n, leaf in enumerate(leaves[: 1 << tags.CLASS_BITS])}
    return ProgramFile(MAGIC + words.tobytes(), classes, plain, writer.counted, writer.states)


def _identity(text: str) -> tuple[int, ...]:
    """Names state in a way that every rewriter agrees on."""
    return struct.unpack("<2I", hashlib.sha256(text.encode()).digest()[:8])


class _Writer:
    def __init__(
        self, plan: Plan, nodes: dict[Node, int], views: _Views, decisions: Decisions
    ) -> None:
        self.counted: dict[tuple[int, int], Place] = {}
        self._decisions = decisions
        self._plan = plan
        self._nodes = nodes
        self._views = views
        self._tables: dict[tuple[str, int | None], int] = {}  # By name and capacity.
        self._nat_rules: dict[NatRule, int] = {}
        self._lists: dict[Shape | RuleList, int] = {}
        self._names: dict[str, int] = {}  # Of the run-time tables.

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self._tables)

    def words(self) -> Iterator[int]:
        plan = self._plan
        nodes = [word for node in self._nodes for word in self._node(node)]
        folds = self._folds()
        nat_rules = [word for rule in self._nat_rules for word in self._nat_rule(rule)]
        lists = self._rule_lists()
        names = self._run_time_tables()
        yield FORMAT_WITH_NAMES if names else FORMAT
        yield from (longest_frame(plan), plan.reads_ip_valid, plan.pinned)
        yield from map(len, (plan.ports, self._tables, self._nat_rules, self._lists, self._nodes))
        yield from names
        for name, capacity in self._tables:
            yield from (*_identity(name), NONE if capacity is None else capacity)
        yield from nat_rules
        yield from lists
        yield from nodes
        for port in range(len(plan.ports)):
            entry = plan.entries.get(port)
            yield from (NONE, NONE) if entry is None else self._link(Resume(entry))
        # The last three sections are left out while they and all after them are empty, so that
        # rewriters from before a section was added still load the program during an upgrade.
        shares = {
            n: rule.host_share for rule, n in self._nat_rules.items() if rule.host_share < 100
        }
        if plan.rings or folds or shares:
            yield len(plan.rings)
        for ports, (worker, *terms) in plan.rings:
            yield from (*struct.unpack("<8I", worker.encode().ljust(32, b"\0")), *ports, *terms)
        if folds or shares:
            yield len(folds)
        for number, hops in folds.items():
            yield from (number, len(hops), *hops)
        if shares:
            yield len(shares)
        for share in shares.items():
            yield from share

    def _rule_lists(self) -> "array[int]":
        words = array("I")
        for shape in self._lists:
            rules = shape.rules if isinstance(shape, RuleList) else list(zip(*shape, strict=True))
            words.append(len(rules))
            for rule in rules:
                words.append(rule[1])
                words.fromlist(match_words(rule[0], self._names))
        return words

    def _run_time_tables(self) -> list[int]:
        """The sets that the lists have named, then the route tables, each with its ROUTE's state."""
        actions = (node.action for node in self._nodes if isinstance(node, Invoke))
        states = dict.fromkeys(self._names, NONE)
        states |= {
            a.state: self._tables[a.state, None] for a in actions if a.op is ActionType.ROUTE
        }
        words = [len(states)] if states else []
        for name, state in states.items():
            text = name.encode()
            padded = text + bytes(-len(text) % 4)
            words += [state, len(text), *struct.unpack(f"<{len(padded) // 4}I", padded)]
        return words

    def _folds(self) -> dict[int, list[int]]:
        """The steps of each folded NAT rule that an action follows, as rules of their own."""
        actions = (node.action for node in self._nodes if isinstance(node, Invoke))
        followed = {hop for action in actions for hop in action.follows}
        return {
            number: [self._rule_number(NatRule((hop,))) for hop in rule.hops]
            for rule, number in list(self._nat_rules.items())
            if len(rule.hops) > 1 and followed.intersection(rule.hops)
        }

    def _rule_number(self, rule: NatRule) -> int:
        return self._nat_rules.setdefault(rule, len(self._nat_rules))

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
                links = *self._link(node.first), *self._link(node.later)
                return [_SPLIT, *_edit(node.edit), node.mtu, *links]
            case Lookup():
                return [_LOOKUP, *self._lookup(node)]
            case Invoke():
                return [_INVOKE, *_edit(node.edit), *self._action(node)]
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
        """Gives each rule whose hits count an outcome of its own, since rewriters count those."""
        ends = [
            (r.target, r.place if r.place in self._decisions.kept else None) for r in node.rules
        ]
        numbers = {end: n for n, end in enumerate(dict.fromkeys([(node.default, None), *ends]))}
        self.counted |= {
            (self._nodes[node], n): place for (_, place), n in numbers.items() if place
        }
        shape = Shape(tuple(rule.match for rule in node.rules), tuple(numbers[end] for end in ends))
        return shape, [target for target, _ in numbers]

    def _lookup(self, node: Lookup) -> list[int]:
        by_source = any(hop.pattern.by_source for hop in node.hits[0][0].hops)
        field = shard_field(self._plan, node)
        shard_by = fields.TUPLE.index(field) + 1 if field else 0
        words = [self._table(node.table), node.reply, node.was_reply, node.create, by_source]
        words += [node.ttl, shard_by, *self._link(node.miss), len(node.hits)]
        for rule, onward in node.hits:
            words += [self._rule_number(rule), *self._link(onward)]
        return words

    def _action(self, node: Invoke) -> list[int]:
        action = node.action
        state = self._tables.setdefault((action.state, None), len(self._tables))
        rules = [NatRule((NatStep(*hop),)) for hop in action.patterns + action.follows]
        if isinstance(node.next_hop, Field):
            next_hop: tuple[int, int] = _HOP_FIELDS[node.next_hop], 0
        else:
            next_hop = _HOP_GIVEN if action.reads_next_hop else _HOP_UNREAD, node.next_hop
        return [
            *(action.op.value.number, state, *next_hop),
            *(len(action.words), *action.words),
            *(len(rules), *map(self._rule_number, rules)),
            *(len(node.next), *(word for onward in node.next for word in self._link(onward))),
        ]

    def _nat_rule(self, rule: NatRule) -> list[int]:
        written = rule.written
        src, dst, sports, dport = (written.get(field, (0, 0)) for field in fields.TUPLE)
        orders = [hop.pattern.order for hop in rule.hops if hop.pattern.sports] or ["same"]
        name = ";".join(
            f"{table.name} {p.src} {p.sports} {p.dst} {p.dport} {p.forward_output} {p.reply_output}"
            + ("" if p.order == "same" else f" {p.order}")
            for table, p in rule.hops
        )
        return [
            *_identity(name),
            self._table(rule.table),
            *(src[0], dst[0], *sports, dport[0]),
            _ORDERS.index(orders[-1]),
            self._plan.shard_by.get(rule.table) is SPORT,
            *(min(seconds, _FOREVER) for seconds in rule.timeouts),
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

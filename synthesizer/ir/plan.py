"""The synthesized chain, before it is divided between a switch and the rewriters.

A plan is a list of segments. Each is an acyclic graph of decisions, which read the packet as it
stands when the segment starts, and end in leaves. A leaf is a traffic class unit (TCU). One that
looks up state goes on in another segment, where the flow's translated tuple is known.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias, TypeGuard

from chainfold.synthesizer.ir.actions import Action
from chainfold.synthesizer.ir.shared_rules import SharedRules
from chainfold.synthesizer.model.chain import WELL_KNOWN_PORTS, FlowTable, Pattern, Timeouts
from chainfold.synthesizer.model.fields import (
    DPORT,
    DST,
    IP_VALID,
    ROUTED_HOP,
    SPORT,
    SRC,
    TUPLE,
    Field,
)
from chainfold.synthesizer.model.match import Rule, is_normal
from chainfold.synthesizer.model.opaque import Ring

SHARDS = 64  # A shard is the low bits of one field of the tuple.
# A range this wide can hand out a port with the same low bits as the port that it replaces.
_WIDE_RANGE = 64 * SHARDS


class NatStep(NamedTuple):
    """One hop of a `NatRule`: a translator, and the pattern that it applies."""

    table: FlowTable
    pattern: Pattern


@dataclass(frozen=True)
class NatRule:
    """One way through successive translators, folded into a single flow entry.

    The entry's forward key belongs to the first hop's table and its reply key to the last hop's.
    The hops say where the flow came from, so the reply retraces them.
    """

    hops: tuple[NatStep, ...]

    @property
    def table(self) -> FlowTable:
        return self.hops[-1].table

    @cached_property
    def written(self) -> dict[Field, tuple[int, int]]:
        """The range of values that each rewritten field ends in."""
        result: dict[Field, tuple[int, int]] = {}
        for hop in self.hops:
            result |= written_by(hop.pattern)
        return result

    @property
    def allocates(self) -> bool:
        low, high = self.written.get(SPORT, (0, 0))
        return low < high

    @property
    def timeouts(self) -> Timeouts:
        each = (hop.table.settings.timeouts for hop in self.hops)
        return Timeouts(*map(min, zip(*each, strict=True)))

    @property
    def host_share(self) -> int:
        return min(hop.table.settings.host_share for hop in self.hops)

    def keeps_shard(self, field: Field) -> bool:
        """Whether the low bits of `field` can be the same after translation as before."""
        low, high = self.written.get(field, (0, _WIDE_RANGE))
        return high - low >= _WIDE_RANGE or (low, high) == WELL_KNOWN_PORTS


def written_by(pattern: Pattern) -> dict[Field, tuple[int, int]]:
    single = {SRC: pattern.src, DST: pattern.dst, DPORT: pattern.dport}
    result = {field: (value, value) for field, value in single.items() if value is not None}
    return result | ({SPORT: pattern.sports} if pattern.sports else {})


@dataclass(frozen=True)
class Edit:
    """A net write. It drops a packet whose TTL is `ttl` or less, or whose options are malformed."""

    values: tuple[tuple[Field, int], ...] = ()
    ttl: int = 0  # How much to subtract.
    gateways: tuple[tuple[int, ...], ...] = ()  # The addresses of each that fills in IP options.


@dataclass(frozen=True)
class Drop:
    pass


@dataclass(frozen=True)
class Emit:
    """Write `edit` and any translated tuple, then leave."""

    edit: Edit
    port: int


@dataclass(frozen=True)
class Resume:
    segment: int


@dataclass(frozen=True)
class Apply:
    """Write early, because what follows reads bytes that depend on it, such as a checksum."""

    edit: Edit
    next: Resume | Drop


@dataclass(frozen=True)
class Split:
    """Write, then fragment. The piece with the transport header goes on at `first`."""

    edit: Edit
    mtu: int
    first: Next
    later: Next


@dataclass(frozen=True)
class Invoke:
    """Write, then do `action`. It picks one of `next` for each packet that results."""

    edit: Edit
    action: Action
    next_hop: int | Field  # The destination annotation, if the action reads it.
    next: tuple[Next, ...]

    @property
    def ttl(self) -> int:
        """The chain drops a TTL of this or less, so such a packet must not touch any state."""
        return self.edit.ttl


@dataclass(frozen=True)
class Lookup:
    """Find the flow by one half of its entry. On a miss, go to `miss`.

    With `create`, a miss makes a flow by one of the rules in `hits` instead. Then `miss` may be an
    `Apply` of the pending gateways, so that a packet whose options they refuse makes no flow.
    """

    table: FlowTable
    reply: bool  # Whether it looks for the reply half.
    was_reply: bool  # Forward halves made by packets that have been replies serve only those.
    ttl: int  # The chain drops a TTL of this or less, so such a packet must not touch the state.
    hits: tuple[tuple[NatRule, Next], ...]
    create: bool = False
    miss: Next = Drop()


@dataclass(frozen=True)
class Unclassified:
    """Only in a switch's part of a plan: a rewriter must classify the frame from its entry."""


@dataclass(frozen=True, eq=False)
class Decision:
    """The first rule that matches decides. `passes.prune` makes equal decisions one object."""

    rules: Sequence[Rule[Node]]
    default: Node
    # Its targets then have an order, and so get numbers, that an edit of its rules leaves alone.
    is_editable: bool = False

    @cached_property
    def targets(self) -> tuple[Node, ...]:
        if isinstance(self.rules, SharedRules):
            return tuple(dict.fromkeys([*self.rules.targets[1:], self.default]))
        by_identity = {id(rule.target): rule.target for rule in self.rules}
        found = dict.fromkeys([*by_identity.values(), self.default])
        return tuple(sorted(found, key=_ways_on) if self.is_editable else found)


Leaf: TypeAlias = Drop | Emit | Apply | Split | Invoke | Lookup | Unclassified
Node: TypeAlias = Decision | Leaf
Next: TypeAlias = Drop | Emit | Apply | Resume


@dataclass(frozen=True)
class Plan:
    ports: tuple[str, ...]
    segments: dict[int, Node]
    entries: dict[int, int]  # The segment that each entry port starts.
    shard_by: dict[FlowTable, Field | None]  # The field of the forward tuple. None is one shard.
    mtu: int | None  # The smallest at which anything is fragmented.
    warnings: tuple[str, ...]
    reads_ip_valid: bool = False  # Whether any test reads IP_VALID.
    pinned: bool = False  # All that the rewriters do must be done on one core.
    rings: tuple[tuple[tuple[int, ...], Ring], ...] = ()  # Each with its inner and outer port.
    # Those of IHL and LENGTH that a filter reads. No switch may then assume their usual values.
    filtered_by: frozenset[Field] = frozenset()
    reads_sets: bool = False  # Whether any test reads an address set.
    link_mtus: tuple[tuple[int, int], ...] = ()  # Each port whose MTU the chain gives, with it.

    @property
    def ring_ports(self) -> frozenset[int]:
        """The ports that face ring workers. The switch does not have them."""
        return frozenset(port for ports, _ in self.rings for port in ports)


def has_class(leaf: Node | Next) -> TypeGuard[Lookup | Invoke]:
    """Whether a leaf's state is in shards, so that a tag can name it."""
    return isinstance(leaf, Lookup) or (isinstance(leaf, Invoke) and leaf.action.op.value.sharded)


def continuations(leaf: Node | Next) -> list[Next]:
    match leaf:
        case Apply():
            return [leaf.next]
        case Split():
            return [leaf.first, leaf.later]
        case Invoke():
            return list(leaf.next)
        case Lookup():
            return [*(onward for _, onward in leaf.hits), leaf.miss]
        case _:
            return []


def bottom_up(roots: Iterable[Node]) -> list[Node]:
    """The nodes under `roots`, within their segments, each after its targets."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded or not isinstance(node, Decision):
            done[node] = None
        elif node not in done:
            stack += [(node, True), *((target, False) for target in reversed(node.targets))]
    return list(done)


def _ways_on(node: Node) -> list[tuple[str, int]]:
    """The kinds of step under a node, each with its port or its segment."""
    steps = (step for own in bottom_up([node]) for step in (own, *continuations(own)))
    return sorted({(type(s).__name__, getattr(s, "port", getattr(s, "segment", 0))) for s in steps})


def reachable(segments: dict[int, Node], starts: Iterable[int]) -> list[Node | Next]:
    """Every node and continuation that packets from the segments `starts` can get to."""
    found: dict[Node | Next, None] = {}
    waiting: list[Node | Next] = [Resume(start) for start in starts]
    for item in waiting:
        if item not in found:
            found[item] = None
            if isinstance(item, Resume):
                waiting += bottom_up([segments[item.segment]])
            waiting += continuations(item)
    return list(found)


def check_plan(plan: Plan) -> None:
    """Assert what the walk must ensure, and placement and the back ends rely on."""
    nodes = bottom_up(plan.segments.values())
    steps = [*nodes, *(onward for node in nodes for onward in continuations(node))]
    steps += [step.next for step in steps if isinstance(step, Apply)]
    used = {*plan.entries.values(), *(s.segment for s in steps if isinstance(s, Resume))}
    assert used == set(plan.segments), "a segment is missing or unused"
    assert not (plan.pinned and any(plan.shard_by.values())), "a pinned plan has shards"
    lists = (node.rules for node in nodes if isinstance(node, Decision))
    distinct = {own.shared if isinstance(own, SharedRules) else id(own): own for own in lists}
    for rules in distinct.values():
        assert all(is_normal(rule.match) for rule in rules), "a decision has a malformed match"
        read = {c.field for rule in rules for c in rule.match}
        assert all(field.base != "annotation" for field in read), "a decision reads an annotation"
        assert ROUTED_HOP not in read, "a decision reads a live route's next hop"
        assert plan.reads_sets or not any(f.address for f in read), "a set is read but not declared"
        assert plan.reads_ip_valid or IP_VALID not in read, "IP_VALID is read but not computed"
    for step in steps:
        assert not isinstance(step, Unclassified), "only a switch leaves a frame unclassified"
        if isinstance(step, Emit):
            assert step.port in range(len(plan.ports)), "a packet leaves by an unknown port"
        elif isinstance(step, Invoke):
            assert plan.pinned or not step.action.op.value.pins, "unsharded state is not pinned"
        elif isinstance(step, Lookup):
            assert step.hits, "a lookup can find nothing"
            for rule, onward in step.hits:
                keyed_in = rule.table if step.reply else rule.hops[0].table
                assert keyed_in is step.table, "a lookup's key belongs to another table"
                key = plan.shard_by[rule.table]
                assert not (step.reply and key) or rule.keeps_shard(key), "a reply changes shard"
                written = dict(onward.edit.values) if isinstance(onward, Emit) else {}
                assert written.keys().isdisjoint(TUPLE), "a constant overwrites a translation"

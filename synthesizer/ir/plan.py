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

from chainfold.synthesizer.ir.actions import Service
from chainfold.synthesizer.ir.graph import FlowTable
from chainfold.synthesizer.ir.shared_rules import SharedRules
from chainfold.synthesizer.model.chain import Pattern, Timeouts
from chainfold.synthesizer.model.fields import DPORT, DST, SPORT, SRC, Field
from chainfold.synthesizer.model.match import Rule
from chainfold.synthesizer.model.opaque import Ring

SHARDS = 64  # A shard is the low bits of one field of the tuple.


class NatStep(NamedTuple):
    table: FlowTable
    pattern: Pattern


@dataclass(frozen=True)
class NatRule:
    """One way through successive rewriters, folded into a single flow entry.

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


def written_by(pattern: Pattern) -> dict[Field, tuple[int, int]]:
    single = {SRC: pattern.src, DST: pattern.dst, DPORT: pattern.dport}
    result = {field: (value, value) for field, value in single.items() if value is not None}
    return result | ({SPORT: pattern.sports} if pattern.sports else {})


@dataclass(frozen=True)
class Edit:
    """A net write. It drops a packet whose TTL is `ttl` or less, or whose options are malformed."""

    values: tuple[tuple[Field, int], ...] = ()
    ttl: int = 0  # How much to subtract.
    gateways: tuple[tuple[int, ...], ...] = ()  # Those that fill in IP options, in order.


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
    """Write, then do `service`. It picks one of `next` for each packet that results."""

    edit: Edit
    service: Service
    next_hop: int | Field  # The destination annotation, if the service reads it.
    next: tuple[Next, ...]

    @property
    def ttl(self) -> int:
        """As for a lookup."""
        return self.edit.ttl


@dataclass(frozen=True)
class Lookup:
    """Find the flow by one half of its entry. On a miss, try `create` in turn, or go to `miss`.

    One that creates never goes there. Its `miss` may instead be an `Apply` with the gateways that
    are pending, so that a packet whose options they refuse makes no flow.
    """

    table: FlowTable
    reply: bool
    was_reply: (
        bool  # The packet has been a reply. Forward halves made by such packets serve only them.
    )
    ttl: int  # The chain drops a TTL of this or less, so such a packet must not touch the state.
    hits: tuple[tuple[NatRule, Next], ...]
    create: bool = False
    miss: Next = Drop()


@dataclass(frozen=True)
class Unclassified:
    """Only in a switch's part of a plan: a rewriter must classify the frame from its entry."""


@dataclass(frozen=True, eq=False)
class Decision:
    """The first rule that matches decides. Equal decisions are one object: see `Decisions`."""

    rules: Sequence[Rule[Node]]
    default: Node

    @cached_property
    def targets(self) -> tuple[Node, ...]:
        if isinstance(self.rules, SharedRules):
            return tuple(dict.fromkeys([*self.rules.targets[1:], self.default]))
        by_identity = {id(rule.target): rule.target for rule in self.rules}
        return tuple(dict.fromkeys([*by_identity.values(), self.default]))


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
    reads_ip_valid: bool = False  # Whether anything reads SOUND.
    pinned: bool = False  # All that the rewriters do must be done on one core.
    rings: tuple[tuple[tuple[int, ...], Ring], ...] = ()  # Each with its inner and outer port.
    # Those of IHL and LENGTH that a filter reads. No switch may then assume their usual values.
    filtered_by: frozenset[Field] = frozenset()
    link_mtus: tuple[
        tuple[int, int], ...
    ] = ()  # Each port whose MTU the chain gives, with that MTU.

    @property
    def ring_ports(self) -> frozenset[int]:
        """They exist only in the rewriters."""
        return frozenset(port for ports, _ in self.rings for port in ports)


def has_class(leaf: Node | Next) -> TypeGuard[Lookup | Invoke]:
    """Whether its state is in shards, so that a tag can name it."""
    return isinstance(leaf, Lookup) or (isinstance(leaf, Invoke) and leaf.service.op.value.sharded)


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


def reachable(segments: dict[int, Node], starts: Iterable[int]) -> list[Node | Next]:
    """Every node and continuation that packets from the segments `starts` can get to."""
    found: dict[Node | Next, None] = {}
    waiting: list[Node | Next] = [Resume(start) for start in starts]
    for item in waiting:
        if item not in found:
            found[item] = None
            waiting += (
                bottom_up([segments[item.segment]])
                if isinstance(item, Resume)
                else continuations(item)
            )
    return list(found)

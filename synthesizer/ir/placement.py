"""A switch's part of a plan: its decisions in stages, and the leaves that they end in."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from chainfold.synthesizer.ir.actions import Owners
from chainfold.synthesizer.ir.plan import Decision, Drop, Emit, Node, Plan, Unclassified, has_class
from chainfold.synthesizer.model.fields import DPORT, DST, Field
from chainfold.synthesizer.model.match import Rule

MAX_OWNERS = 8  # Maps of shard owners that a switch's metadata can tell apart, beside the fields.

ShardKey: TypeAlias = Field | Owners | None  # What picks a packet's shard. None is shard 0.
# For the source port and then the destination: each range that has a code, with its number of uses.
CodedRanges: TypeAlias = tuple[tuple[tuple[int, int, int], ...], ...]


class Start(NamedTuple):
    """Where the frames of one kind from one port begin."""

    port: int
    kind: str
    node: Node
    guards: tuple[Rule[Node], ...] = ()  # The first that matches decides, in place of `node`.

    @property
    def targets(self) -> list[Node]:
        return [self.node, *(guard.target for guard in self.guards)]


@dataclass(frozen=True)
class Placement:
    kinds: tuple[str, ...]
    starts: tuple[Start, ...]  # What is not listed is dropped.
    stages: tuple[tuple[tuple[str, Decision], ...], ...]  # Each decision with its kind of frame.
    leaves: tuple[tuple[int, Node], ...]  # Each entry port with each leaf that it can reach.
    numbers: dict[tuple[str, Node], int]  # What metadata calls a node; see `number`.
    shard_fields: dict[Node, ShardKey]  # For the leaves that go to a rewriter.
    offloads: dict[Node, Emit]  # What the switch does instead. The next hop's MAC is left as 0.
    # The address sets that rules test by source, and by destination, in the order of their bits.
    sets: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
    # The leaves that the switch may forward by live routes instead, each with its router. That is
    # right for a packet that is no fragment and has a TTL of 2 or more.
    routed: dict[Node, str] = field(default_factory=dict)
    # By router: the interfaces that it may then send by, each with the chain's port.
    route_exits: dict[str, dict[str, int]] = field(default_factory=dict)
    coded: CodedRanges = ()  # Those of a running build, if there is one, whose codes are worth keeping.

    @cached_property
    def levels(self) -> dict[tuple[str, Decision], int]:
        """The stage of each decision."""
        return {key: n for n, stage in enumerate(self.stages) for key in stage}

    @property
    def sends(self) -> list[Emit]:
        """What the switch may forward by itself."""
        own = [leaf for _, leaf in self.leaves if isinstance(leaf, Emit)]
        return [*own, *self.offloads.values()]

    def set_bit(self, member: Field) -> int:
        """Which of its address's bits holds a `fields.member`, counting from the lowest."""
        return self.sets[member.address is DST].index(member.set_name)

    def running_codes(self, port: Field) -> tuple[tuple[int, int, int], ...] | None:
        return self.coded[port is DPORT] if self.coded else None

    def number(self, kind: str, node: Node) -> int:
        return self.numbers[kind if isinstance(node, Decision) else "", node]


def check_placement(placement: Placement, plan: Plan) -> None:
    """Assert what placing must ensure, and every switch's back end relies on."""
    levels, leaves = placement.levels, set(placement.leaves)
    for start in placement.starts:
        assert start.port not in plan.ring_ports, "frames start at a port that the switch lacks"
        waiting = {(node, -1) for node in start.targets}  # Each with the stage that leads to it.
        while waiting:
            decisions = {node for node, _ in waiting if isinstance(node, Decision)}
            for node, after in waiting:
                if isinstance(node, Decision):
                    assert levels.get((start.kind, node), -1) > after, "a decision is out of stage"
                else:
                    assert node == Drop() or (start.port, node) in leaves, "a leaf is not listed"
            waiting = {(to, levels[start.kind, d]) for d in decisions for to in d.targets}
    numbers = {placement.numbers.get(key, 0) for key in {*levels, *(("", n) for _, n in leaves)}}
    assert 0 not in numbers and len(numbers) == len(placement.numbers), "numbers are not distinct"
    assert all(e.port not in plan.ring_ports for e in placement.sends), "the switch sends to a ring"
    assert set(placement.routed) <= set(placement.shard_fields), "a routed leaf is not listed"
    assert set(placement.routed.values()) == set(placement.route_exits), "a router has no exit"
    for _, leaf in leaves:
        if not isinstance(leaf, Emit):
            assert has_class(leaf) or leaf == Unclassified(), "no tag can name a leaf"
            assert leaf in placement.shard_fields, "a leaf has no shard key"

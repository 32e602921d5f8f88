"""The whole chain as a graph of a few primitives. No pass after lowering names an element.

Nodes refer to each other by position in `Graph.nodes`, since links make cycles.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from chainfold.common.errors import Place
from chainfold.synthesizer.ir.actions import Action, changed_by
from chainfold.synthesizer.model.chain import FlowTable, MissAction
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.match import Rule, is_normal

DROP = 0  # The node that drops.


@dataclass(frozen=True)
class Test:
    """Sends a packet to the target of the first rule that it matches."""

    rules: tuple[Rule[int], ...]
    default: int

    @cached_property
    def reads(self) -> list[Field]:
        return list({c.field: None for rule in self.rules for c in rule.match})


@dataclass(frozen=True)
class Write:
    field: Field
    value: int | Field
    next: int


@dataclass(frozen=True)
class Decrement:
    """Decrements the TTL, and drops a packet whose TTL is below 2."""

    next: int


@dataclass(frozen=True)
class FillOptions:
    """Fills in IP options for a gateway's `addresses`, and drops malformed ones."""

    addresses: tuple[int, ...]
    next: int


@dataclass(frozen=True)
class FragmentTo:
    """Fragments a packet that is longer than `mtu`."""

    mtu: int
    next: int


@dataclass(frozen=True)
class FlowLookup:
    """Looks a TCP or UDP packet up in `table`, and follows `on_miss` on a miss."""

    table: FlowTable
    on_miss: MissAction
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Call:
    """Has a rewriter do `action`, which picks one of `outputs` for each packet that results."""

    action: Action
    outputs: tuple[int, ...]
    # By output, the fields that this kind of action may change, but this one does not.
    keeps: Mapping[int, tuple[Field, ...]] = field(default_factory=dict)
    # A field that is changed on the way to output 0, with the ranges that it ends in.
    result: tuple[Field, tuple[tuple[int, int], ...]] | None = None
    deferrable: bool = False  # Later tests may be made first: see `passes.explore.calls`.

    def changes(self, output: int) -> list[Field]:
        kept = self.keeps.get(output, ())
        return [f for f in changed_by(self.action.op, output) if f not in kept]


@dataclass(frozen=True)
class Exit:
    port: int | None  # None drops.


Primitive: TypeAlias = (
    Test | Write | Decrement | FillOptions | FragmentTo | FlowLookup | Call | Exit
)


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Primitive, ...]
    places: tuple[Place, ...]  # Of the element that each node came from.
    entries: dict[int, int]  # By port.
    mtus: tuple[int, ...] = ()  # IP lengths past which some element treats a packet differently.
    warnings: tuple[str, ...] = ()


def successors(node: Primitive) -> list[int]:
    match node:
        case Test():
            return list(dict.fromkeys([*(rule.target for rule in node.rules), node.default]))
        case FlowLookup() | Call():
            return list(node.outputs)
        case Exit():
            return []
        case _:
            return [node.next]


def check_graph(graph: Graph) -> None:
    """Assert what lowering must ensure, and the walk relies on."""
    numbers = range(len(graph.nodes))
    assert len(graph.places) == len(numbers), "a node has no source position"
    assert all(node in numbers for node in graph.entries.values()), "an entry leads to no node"
    for n, node in enumerate(graph.nodes):
        # The builder holds an element's place with a drop, so another drop is an element left out.
        assert (node == Exit(None)) == (n == DROP), f"node {n}: exactly node {DROP} must drop"
        assert all(to in numbers for to in successors(node)), f"node {n} leads to no node"
        match node:
            case Test(rules):
                assert all(is_normal(r.match) for r in rules), f"node {n} has a malformed match"
            case Write(value=int(value)):
                assert 0 <= value <= node.field.full, f"node {n} writes too wide a value"
            case Write():  # An edit can hold only constants.
                assert node.field.base == "annotation", f"node {n} copies a field into the packet"
            case FlowLookup(table, _, outputs):
                assert len(outputs) == table.settings.output_count, f"node {n} lacks an output"


def forward_order(graph: Graph) -> dict[int, int]:
    """Rank the nodes so that only edges which close a cycle fail to lead to a higher rank."""
    finished: list[int] = []
    seen = set()
    stack = [(-1, iter(graph.entries.values()))]
    while stack:
        node, onward = stack[-1]
        child = next((n for n in onward if n not in seen), None)
        if child is None:
            finished.append(node)
            stack.pop()
        else:
            seen.add(child)
            stack.append((child, iter(successors(graph.nodes[child]))))
    return {node: rank for rank, node in enumerate(reversed(finished))}

"""The symbolic step through a call to one of the rewriter's actions.

A `deferrable` call is deferred, as a new flow's lookup is. The walk looks ahead through the tests that
do not read what the action changes, so that a switch can make them, and a packet that they drop never
touches state. Where that ends the call is made, and each place that was reached has a segment of its
own after it. That segment walks the same tests again, and finds them all decided.
"""

from chainfold.synthesizer.ir import graph
from chainfold.synthesizer.ir.graph import Graph
from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.ir.plan import Drop, Invoke, Leaf, Next
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.passes.explore.pullback import stale_annotation
from chainfold.synthesizer.passes.explore.rewrite import Choice, Unknown, Value
from chainfold.synthesizer.passes.explore.segments import Fork, Position, Segments


class Calls:
    def __init__(
        self, source: Graph, ranks: dict[int, int], headers: Headers, segments: Segments
    ) -> None:
        self._graph = source
        self._ranks = ranks
        self._headers = headers
        self._segments = segments

    def step(self, node: graph.Call, at: Position, reach: HeaderSet) -> Leaf | Position:
        if not node.deferrable or at.rewrite.unwritten:
            return self._invoke(node, at, reach, None)
        changes: dict[Field, Value] = dict.fromkeys(node.changes(0), Unknown.PENDING)
        if node.result:
            changes[node.result[0]] = Choice(node.action.state, node.result[1])
        first = at.deferred_call or (at.node, at.rewrite)
        return Position(node.outputs[0], at.rewrite.set(changes), deferred_call=first)

    def is_due(self, at: Position) -> bool:
        """Whether the deferred call must be made before this node."""
        match node := self._graph.nodes[at.node]:
            case graph.Test():
                return any(field.raw for field in node.reads)
            case graph.Call():
                return not node.deferrable
            case graph.Exit():
                return node.port is not None
        return isinstance(node, graph.FlowLookup | graph.FragmentTo)

    def keep_deferred(self, at: Position, fork: Fork) -> Fork:
        """`fork`, with the call still deferred, except where a loop may close."""
        branches = dict(fork.branches)
        for target, (onward, packets) in fork.branches.items():
            if isinstance(onward, Position):
                later = onward._replace(deferred_call=at.deferred_call)
                ahead = onward.node == graph.DROP or self._ranks[onward.node] > self._ranks[at.node]
                branches[target] = later if ahead else self.make(later, packets), packets
        return fork._replace(branches=branches)

    def make(self, at: Position, reach: HeaderSet) -> Leaf:
        """The deferred call, for the packets that have got to `at`."""
        assert at.deferred_call
        call = Position(*at.deferred_call)
        node = self._graph.nodes[call.node]
        assert isinstance(node, graph.Call)
        return self._invoke(node, call, reach, at._replace(deferred_call=None))

    def _invoke(
        self, node: graph.Call, at: Position, reach: HeaderSet, heading: Position | None
    ) -> Invoke:
        headers = self._headers
        edit, rewrite, reach = self._segments.flush(at.rewrite, reach)
        next_hop = rewrite.value_of(fields.NEXT_HOP) if node.action.reads_next_hop else 0
        if not isinstance(next_hop, int | Field):
            raise stale_annotation(self._graph.places[at.node])
        onward: list[Next] = []
        for number, output in enumerate(node.outputs):
            changed = node.changes(number)
            after = Position(output, rewrite.overwritten(changed))
            packets = headers.forget(reach, [*changed, *headers.raw_fields])
            if node.result and not number:
                packets &= headers.in_ranges(*node.result)
            if output == graph.DROP or not packets.satisfiable():
                onward.append(Drop())
            else:
                onward.append(self._segments.resume(after, packets, None if number else heading))
        return Invoke(edit, node.action, next_hop, tuple(onward))

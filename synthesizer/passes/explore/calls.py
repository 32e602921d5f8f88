"""The symbolic step through a service.

A call that `waits` is put off, as a new flow's lookup is. The walk looks ahead through the tests that
do not read what the service changes, so that a switch can make them, and a packet that they drop never
touches state. Where that ends the call is made, and each place that was reached has a segment of its
own after it. That segment walks the same tests again, and finds them all decided.
"""

from chainfold.synthesizer.ir import graph
from chainfold.synthesizer.ir.graph import Graph
from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.ir.plan import Drop, Invoke, Leaf, Next
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.match import between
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
        self._reads_bytes: dict[int, bool] = {}

    def step(self, node: graph.Call, at: Position, reach: HeaderSet) -> Leaf | Position:
        if not node.waits or at.rewrite.unwritten:
            return self._serve(node, at, reach, None)
        changes: dict[Field, Value] = dict.fromkeys(node.changes(0), Unknown.UNSETTLED)
        if node.result:
            changes[node.result[0]] = Choice(node.service.state, node.result[1])
        return Position(node.outputs[0], at.rewrite.set(changes), put_off=at.put_off or at[:2])

    def is_due(self, at: Position) -> bool:
        """Whether the call that was put off must be made before this node."""
        match node := self._graph.nodes[at.node]:
            case graph.Test():
                if at.node not in self._reads_bytes:
                    read = (c.field for rule in node.rules for c in rule.match)
                    self._reads_bytes[at.node] = any(field.raw for field in read)
                return self._reads_bytes[at.node]
            case graph.Call():
                return not node.waits
            case graph.Exit():
                return node.port is not None
        return isinstance(node, graph.FlowLookup | graph.FragmentTo)

    def carried_on(self, at: Position, fork: Fork) -> Fork:
        """`fork`, with the call still put off, except where a loop may close."""
        branches = dict(fork.branches)
        for target, (onward, packets) in fork.branches.items():
            if isinstance(onward, Position):
                later = onward._replace(put_off=at.put_off)
                ahead = onward.node == graph.DROP or self._ranks[onward.node] > self._ranks[at.node]
                branches[target] = later if ahead else self.make(later, packets), packets
        return fork._replace(branches=branches)

    def make(self, at: Position, reach: HeaderSet) -> Leaf:
        """The call that was put off, for the packets that have got to `at`."""
        assert at.put_off
        node = self._graph.nodes[at.put_off[0]]
        assert isinstance(node, graph.Call)
        return self._serve(node, Position(*at.put_off), reach, at._replace(put_off=None))

    def _serve(
        self, node: graph.Call, at: Position, reach: HeaderSet, heading: Position | None
    ) -> Invoke:
        headers = self._headers
        edit, rewrite, reach = self._segments.flush(at.rewrite, reach)
        next_hop = rewrite.value_of(fields.NEXT_HOP) if node.service.reads_next_hop else 0
        if not isinstance(next_hop, int | Field):
            raise stale_annotation(self._graph.places[at.node])
        onward: list[Next] = []
        for number, output in enumerate(node.outputs):
            changed = node.changes(number)
            after = Position(output, rewrite.overwritten(changed))
            packets = headers.forget(reach, [*changed, *headers.raw_fields])
            if node.result and not number:
                field, ranges = node.result
                packets &= headers.union(headers.of(between(field, *ends)) for ends in ranges)
            onward.append(
                Drop()
                if output == graph.DROP
                else self._segments.resume(after, packets, None if number else heading)
            )
        return Invoke(edit, node.service, next_hop, tuple(onward))

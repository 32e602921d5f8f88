"""Restates a test that comes after writes as a test on the header before them."""

from collections.abc import Iterable
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.ir.graph import DROP, FlowLookup, Graph, Test
from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.model.fields import DEPTH, DPORT, FIRST, NEXT_HOP, PROTO, SPORT, TCP, TTL
from chainfold.synthesizer.model.match import Condition, Rule, between, equal, match_of
from chainfold.synthesizer.passes.explore.rewrite import Rewrite, Unknown

MATERIALISE = -1  # The target of packets whose answer must wait for a pending lookup or write.

# Click leaves the ports of a TCP segment alone when it is too short to hold a checksum. A test of
# translated ports would misjudge such a segment, and so would a translator, so it is dropped there.
_SHORT_TCP = Rule((between(DEPTH, FIRST + 8, FIRST + 17), equal(PROTO, TCP)), DROP)


def stale_annotation(place: Place) -> ChainfoldError:
    cause = "this reads an annotation that holds an address from before a rewriter changed it"
    return ChainfoldError(place, cause, "add GetIPAddress(16) before it")


class PulledBack(NamedTuple):
    rules: tuple[Rule[int], ...]
    default: int
    sets: dict[int, HeaderSet]


class PullBack:
    """Remembers its answers: a long list is restated once for each way its fields were written."""

    def __init__(self, graph: Graph, headers: Headers) -> None:
        self._graph = graph
        self._headers = headers
        self._before_state = {
            number
            for number, node in enumerate(graph.nodes)
            if isinstance(node, Test)
            and any(isinstance(graph.nodes[rule.target], FlowLookup) for rule in node.rules[:1])
        }
        self._known: dict[tuple[object, ...], PulledBack] = {}

    def __call__(self, node: int, rewrite: Rewrite) -> PulledBack:
        test = self._graph.nodes[node]
        assert isinstance(test, Test)
        read = test.reads
        moved = rewrite.unwritten or rewrite.has_pending_hops
        guarded = moved and (SPORT in read or DPORT in read or node in self._before_state)
        # A test of a set depends on what has become of its address.
        seen = [rewrite.disturbs(f) if f.raw else rewrite.value_of(f.address or f) for f in read]
        key = node, guarded, rewrite.ttl if TTL in read else 0, *seen
        if key not in self._known:
            pulled: Iterable[Rule[int] | None] = test.rules
            unwritten = all(v is (f.address or f) for v, f in zip(seen, read, strict=True))
            if not unwritten or (rewrite.ttl and TTL in read):
                pulled = (self._rule(node, rule, rewrite) for rule in test.rules)
            rules = tuple(filter(None, [_SHORT_TCP, *pulled] if guarded else pulled))
            is_open = self._headers.is_editable(rules) and set(read) != {NEXT_HOP}
            sets = self._headers.outcomes(rules, test.default, 0 if is_open else None)
            self._known[key] = PulledBack(rules, test.default, sets)
        return self._known[key]

    def _rule(self, node: int, rule: Rule[int], rewrite: Rewrite) -> Rule[int] | None:
        if len(rule.match) == 1 and isinstance(only := rewrite.preimage(rule.match[0]), Condition):
            return Rule((only,), rule.target, rule.place)  # A short cut for large route tables.
        parts = [rewrite.preimage(condition) for condition in rule.match]
        if all(new is old for new, old in zip(parts, rule.match, strict=True)):
            return rule
        if any(part is False for part in parts):
            return None
        if Unknown.LOST in parts:
            raise stale_annotation(self._graph.places[node])
        match = match_of(part for part in parts if isinstance(part, Condition))
        target = MATERIALISE if Unknown.PENDING in parts else rule.target
        return None if match is None else Rule(match, target, rule.place)

"""The symbolic step through a translator, and the folding of successive ones into one lookup.

A new flow's lookup is deferred: the packet goes on with the pattern's values, and the hops that it
has passed are looked up together where it leaves, or where something needs their real values. So a
packet that is dropped later never touches state. A reply is looked up once, at the last hop, and
retraces the others symbolically.

Where that would change the chain's meaning, `CannotFold` is raised, and synthesis starts again with
that translator `unfolded`: it then has a lookup of its own, exactly as in Click.
"""

from collections.abc import Callable
from itertools import product
from math import prod

from chainfold.synthesizer.ir import plan
from chainfold.synthesizer.ir.graph import FlowLookup
from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.ir.plan import Apply, Drop, Edit, Leaf, Lookup, NatRule, NatStep, Next
from chainfold.synthesizer.model.chain import FlowTable, Pattern
from chainfold.synthesizer.model.fields import DPORT, DST, PROTO, SPORT, SRC, TCP, TUPLE, UDP, Field
from chainfold.synthesizer.model.match import Match, Rule, between, equal
from chainfold.synthesizer.passes.explore.flowkeys import Box, FlowKeys
from chainfold.synthesizer.passes.explore.rewrite import Choice, PendingFlow, Rewrite, changed_by
from chainfold.synthesizer.passes.explore.segments import Fork, Phase, Position, Segments

MAX_HOPS = 64
MAX_NAT_RULES = 256  # Folded load balancers multiply their back ends.


class CannotFold(Exception):
    def __init__(self, table: FlowTable) -> None:
        super().__init__(table.name)
        self.table = table


class Folding:
    def __init__(
        self, headers: Headers, segments: Segments, unfolded: frozenset[FlowTable]
    ) -> None:
        self._headers = headers
        self._segments = segments
        self._unfolded = unfolded
        self.keys = FlowKeys(headers)

    def step(self, node: FlowLookup, at: Position, reach: HeaderSet) -> Fork | Leaf | Position:
        rewrite, table = at.rewrite, node.table
        if hops := rewrite.pending_reverse:
            hop = hops[-1]
            if hop.table is not table:
                raise CannotFold(hop.table)
            self.keys.note_retraced(hops)
            return Position(node.outputs[hop.pattern.reply_output], rewrite.retrace(hops))
        if rewrite.pending_flows and table in self._unfolded:
            return self.materialise(at, reach)
        if at.phase is Phase.ARRIVED and not table.settings.finds_replies(node.on_miss):
            return at._replace(phase=Phase.NO_REPLY)
        if at.phase is Phase.ARRIVED:
            # A port that an earlier hop is still free to choose need never collide with a reply.
            rules = [] if rewrite.has_fresh_port else self.keys.ending_in(table)
            boxes = {r: self.keys.mirrored(self.keys.rewritten(r)) for r in rules}
            return self._probe(node, at, reach, boxes)
        finds_requests = table.settings.finds_requests(node.on_miss)
        if at.phase is Phase.NO_REPLY and table in self._unfolded and finds_requests:
            own = node.on_miss if isinstance(node.on_miss, tuple) else ()
            others = [r for r in self.keys.ending_in(table) if r.hops[0].pattern not in own]
            return self._probe(node, at, reach, {r: self.keys.boxes[r] for r in others})
        self._check_revisit(rewrite, table)
        self.keys.note_next_stop(rewrite, (table, node.on_miss), reach)
        if isinstance(node.on_miss, tuple):
            return self._open(node, node.on_miss, at, reach)
        return Drop() if node.on_miss is None else Position(node.outputs[node.on_miss], rewrite)

    def materialise(self, at: Position, reach: HeaderSet) -> Leaf:
        """Make pending values real, then go on from the same position."""
        rewrite = at.rewrite
        if rewrite.pending_reverse:
            raise CannotFold(rewrite.pending_reverse[-1].table)
        if not rewrite.pending_flows:
            return self._segments.apply(at, reach)
        changed = [field for field in TUPLE if rewrite.value_of(field) is not field]
        after = at._replace(rewrite=rewrite.rebased(changed))
        return self.bind(rewrite, reach, lambda r: self._after(after, self._forwarded(r, reach)))

    def bind(self, rewrite: Rewrite, reach: HeaderSet, onward: Callable[[NatRule], Next]) -> Lookup:
        """The one lookup for every pending flow of `rewrite`."""
        self.keys.note_next_stop(rewrite, None, reach)
        options = ([NatStep(table, p) for p in own] for table, own in rewrite.pending_flows)
        rules = [NatRule(hops) for hops in product(*options)]
        for rule in rules:
            self.keys.note_flows(rule, reach)
        hits = tuple((rule, onward(rule)) for rule in rules)
        miss = Apply(Edit(gateways=rewrite.gateways), Drop()) if rewrite.gateways else Drop()
        table = rewrite.pending_flows[0].table
        return Lookup(table, False, rewrite.was_reply, rewrite.ttl, hits, create=True, miss=miss)

    def _open(
        self, node: FlowLookup, patterns: tuple[Pattern, ...], at: Position, reach: HeaderSet
    ) -> Leaf | Position:
        rewrite, flow = at.rewrite, PendingFlow(node.table, patterns)
        earlier = rewrite.pending_flows
        if node.table in self._unfolded:
            pending = rewrite._replace(pending_flows=(flow,))
            return self.bind(pending, reach, lambda r: self._forward_hit(node, rewrite, r, reach))
        if len({(p.forward_output, p.allocates, *plan.written_by(p)) for p in patterns}) > 1:
            raise CannotFold(node.table)
        ways = prod(len(o.patterns) for o in (*earlier, flow))
        if earlier and (len(earlier) == MAX_HOPS or ways > MAX_NAT_RULES):
            return self.materialise(at, reach)
        if earlier and earlier[-1].table.settings.capacity is not None:
            # A folded entry counts only against its last table, so one with a limit must be last.
            return self.materialise(at, reach)
        return Position(node.outputs[patterns[0].forward_output], rewrite.open(flow))

    def _check_revisit(self, rewrite: Rewrite, table: FlowTable) -> None:
        """A packet that returns to a translator meets its own entry, unless it has a new port."""
        for flow in reversed(rewrite.pending_flows):
            if flow.patterns[0].allocates:
                return
            if flow.table is table:
                raise CannotFold(table)

    def _probe(
        self, node: FlowLookup, at: Position, reach: HeaderSet, boxes: dict[NatRule, Box]
    ) -> Fork | Position:
        """Send the packets that could hit one of these keys to a lookup, and the rest onward."""
        rewrite, reply = at.rewrite, at.phase is Phase.ARRIVED
        missed = at._replace(phase=Phase.NO_REPLY if reply else Phase.NO_ENTRY)
        hitting: dict[NatRule, HeaderSet] = {}
        hulls: dict[Match, None] = {}
        for rule, whole in boxes.items():
            box = self._preimage(whole, rewrite)
            if box is not None and (packets := reach & self.keys.within(box)).satisfiable():
                hitting[rule] = packets
                hulls |= dict.fromkeys(self._hulls(box))
        if not hitting:
            return missed
        tests = tuple(Rule(hull, 0) for hull in hulls)
        sets = {target: reach & s for target, s in self._headers.outcomes(tests, 1).items()}
        if rewrite.pending_flows:
            leaf = self.materialise(at, sets[0])
        else:
            follow = self._reply_hit if reply else self._forward_hit
            hits = tuple((r, follow(node, rewrite, r, packets)) for r, packets in hitting.items())
            miss = self._segments.resume(missed, sets[0])
            was_reply = rewrite.was_reply and not reply
            leaf = Lookup(node.table, reply, was_reply, rewrite.ttl, hits, miss=miss)
        return Fork(tests, 1, {0: (leaf, sets[0]), 1: (missed, sets[1])})

    def _preimage(self, box: Box, rewrite: Rewrite) -> Box | None:
        """What `box` asks of the segment's headers, or None if `rewrite` puts them outside it."""
        result = {}
        for field, allowed in box.items():
            value = rewrite.value_of(field)
            if isinstance(value, int | Choice):
                ranges = value.ranges if isinstance(value, Choice) else ((value, value),)
                if not (allowed & self._headers.in_ranges(field, ranges)).satisfiable():
                    return None
            else:
                result[field] = allowed
        return result

    def _hulls(self, box: Box) -> list[Match]:
        """A few matches, simple enough for any switch, that cover `box`."""

        def prefixes(*fields: Field) -> Match:
            each = (self._headers.common_prefix(box[f], f) for f in fields if f in box)
            return sum(each, ())

        addresses = prefixes(SRC, DST)
        ports = tuple(c for c in prefixes(SPORT, DPORT) if c.mask == c.field.full)
        protocols = [equal(PROTO, p) for p in (TCP, UDP)]
        protocols = [c for c in protocols if (box[PROTO] & self._headers.of(c)).satisfiable()]
        if len(protocols) == 2 and not ports:
            return [addresses]
        return [(protocol, *addresses, *ports) for protocol in protocols]

    def _forwarded(self, rule: NatRule, reach: HeaderSet) -> HeaderSet:
        written = sorted(rule.written.items(), key=lambda item: item[0].rank)
        values = self._headers.of(*(between(field, *r) for field, r in written))
        return self._headers.forget(reach, rule.written) & values

    def _forward_hit(
        self, node: FlowLookup, rewrite: Rewrite, rule: NatRule, reach: HeaderSet
    ) -> Next:
        rewrite = rewrite.rebased(changed_by(rule, reply=False)).annotated(node.table)
        at = Position(node.outputs[rule.hops[0].pattern.forward_output], rewrite)
        return self._after(at, self._forwarded(rule, reach))

    def _reply_hit(
        self, node: FlowLookup, rewrite: Rewrite, rule: NatRule, reach: HeaderSet
    ) -> Next:
        changed = changed_by(rule, reply=True)
        restored = self.keys.mirrored(self.keys.boxes[rule])
        reach = self._headers.forget(reach, changed)
        reach &= self.keys.within({field: restored[field] for field in changed})
        rewrite = rewrite.rebased(changed).retrace(rule.hops)._replace(was_reply=True)
        at = Position(node.outputs[rule.hops[-1].pattern.reply_output], rewrite)
        return self._after(at, reach)

    def _after(self, at: Position, reach: HeaderSet) -> Next:
        """Go on after a hit.

        Pending writes stay pending across a packet's first lookup, so that it is still written once.
        Later lookups make them, so that a loop through them has finitely many segments.
        """
        before = at.rewrite
        at = at._replace(rewrite=before._replace(pending_flows=(), translated=True, unwritten=True))
        if before.translated and before.edit(with_tuple=False) != Edit():
            return self._segments.apply(at, reach)
        return self._segments.resume(at, reach)

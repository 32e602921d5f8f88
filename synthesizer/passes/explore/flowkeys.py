"""Which keys the state tables can hold, and which translators cannot be folded.

A lookup can hit only on a key that a surviving flow created. Without that knowledge every NAT
would fork every class in three, and no traffic could stay in the switch.
"""

from collections import Counter
from itertools import combinations
from typing import TypeAlias

from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.ir.plan import NatRule, NatStep
from chainfold.synthesizer.model.chain import FlowTable, MissAction
from chainfold.synthesizer.model.fields import IN_PORT, MIRROR, PROTO, TUPLE, Field
from chainfold.synthesizer.model.match import between
from chainfold.synthesizer.passes.explore.rewrite import PendingFlow, Rewrite

KEY = (IN_PORT, PROTO, *TUPLE)

# The values of each field, taken alone. That is a superset, but it mirrors and rewrites cheaply.
Box: TypeAlias = dict[Field, HeaderSet]
# What a packet does next with its pending hops: meet a translator's input, or (None) be looked up.
_NextStop: TypeAlias = tuple[FlowTable, MissAction] | None


class FlowKeys:
    """Grows as exploration finds flows. `versions` tells when a table must be looked at again."""

    def __init__(self, headers: Headers) -> None:
        self._headers = headers
        self.boxes: dict[NatRule, Box] = {}  # Forward keys.
        self.versions: Counter[FlowTable] = Counter()
        self._noted: set[tuple[NatRule, HeaderSet]] = set()
        self._stops: dict[tuple[bool, tuple[PendingFlow, ...]], dict[_NextStop, HeaderSet]] = {}
        self._arrivals: dict[FlowTable, HeaderSet] = {}
        self._retraced: set[tuple[NatStep, ...]] = set()
        self._projected: dict[HeaderSet, HeaderSet] = {}

    def note_flows(self, rule: NatRule, reach: HeaderSet) -> None:
        keys = self._keys(reach)
        if (rule, keys) in self._noted:
            return
        self._noted.add((rule, keys))
        old = self.boxes.get(rule, {})
        new = {f: self._headers.values_of(keys, f) | old.get(f, self._headers.none) for f in KEY}
        if new != old:
            self.boxes[rule] = new
            self.versions[rule.table] += 1

    def note_next_stop(self, rewrite: Rewrite, stop: _NextStop, reach: HeaderSet) -> None:
        stops = self._stops.setdefault((rewrite.was_reply, rewrite.pending_flows), {})
        stops[stop] = stops.get(stop, self._headers.none) | self._keys(reach)
        if stop and not rewrite.pending_flows:
            self._arrivals[stop[0]] = self._arrivals.get(stop[0], self._headers.none) | stops[stop]

    def note_retraced(self, hops: tuple[NatStep, ...]) -> None:
        self._retraced.add(hops)

    def ending_in(self, table: FlowTable) -> list[NatRule]:
        return [rule for rule in self.boxes if rule.table is table]

    def rewritten(self, rule: NatRule, box: Box | None = None) -> Box:
        ranges = {f: self._headers.of(between(f, *r)) for f, r in rule.written.items()}
        return (box or self.boxes[rule]) | ranges

    def mirrored(self, box: Box) -> Box:
        """The tuples that answer those in `box`. They may come from any port."""
        swapped = {MIRROR[f]: self._headers.rename(box[f], f, MIRROR[f]) for f in TUPLE}
        return swapped | {PROTO: box[PROTO]}

    def within(self, box: Box) -> HeaderSet:
        result = self._headers.all
        for field in sorted(box, key=lambda field: -field.rank):
            result &= box[field]
        return result

    def unfoldable(self) -> set[FlowTable]:
        """Translators whose entries decide something that folding them would hide."""
        return self._shared_entries() | self._bypassed()

    def _shared_entries(self) -> set[FlowTable]:
        """Tables where a flow's packets part ways, as on TCP flags, yet share an entry in Click."""
        found = set()
        for (_, pending_flows), stops in self._stops.items():
            for (one, these), (other, those) in combinations(stops.items(), 2):
                opens = [stop is None or isinstance(stop[1], tuple) for stop in (one, other)]
                if one and other and one[0] is other[0]:
                    culprit = one[0] if any(opens) else None
                else:
                    culprit = pending_flows[-1].table if pending_flows and all(opens) else None
                if culprit and (these & those).satisfiable():
                    found.add(culprit)
        return found

    def _bypassed(self) -> set[FlowTable]:
        """Inner hops to which replies come from another port, and never by way of the later hops."""
        found = set()
        for rule, box in self.boxes.items():
            for count in range(1, len(rule.hops)):
                inner = NatRule(rule.hops[:count])
                if inner.hops in self._retraced or inner.table not in self._arrivals:
                    continue
                replies = self.within(self.mirrored(self.rewritten(inner, box)))
                if (self._arrivals[inner.table] & ~box[IN_PORT] & replies).satisfiable():
                    found.add(inner.table)
        return found

    def _keys(self, reach: HeaderSet) -> HeaderSet:
        if reach not in self._projected:
            self._projected[reach] = self._headers.project(reach, KEY)
        return self._projected[reach]

"""The interpreter, taught those of the allowed differences from Click that depend on the plan."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from chainfold.synthesizer.model.chain import Branch, Receive, Translator
from chainfold.synthesizer.model.expressions import Compare, InSet, Not
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.elements.nat import Tables
from chainfold.synthesizer.reference.interpreter import Interpreter
from support import packets

MOST_FUNCTIONS = 300  # A packet that passes more is in a loop that its TTL does not end.


class Hop(NamedTuple):
    """A place in a folded mapping."""

    first_key: tuple
    number: int


class Run(Interpreter):
    """One packet's way.

    `choose` also says whether a new mapping is folded into the next one. It then lives in a table
    named by its `Hop`, and the next one's forward key holds a `Hop`, so nothing else matches them.
    And it says whether a packet with a port from a range is taken to match no later entry.

    `as_click` allows no difference: a mapping's forward half serves packets from anywhere.
    """

    def __init__(self, chain, choose, entries, as_click=False):
        super().__init__(chain, choose, entries)
        self.as_click = as_click
        self.steps = 0
        self._copies = any(element.kind == "Tee" for element in chain.elements.values())
        self._passed = Counter()
        self.endless = False
        self.may_drop = False
        self.awaited = None  # The hop that the last mapping is folded into. It must come.
        self._owed = None  # The hop that a reply retraces next.
        self._arrivals = set()
        self._translated = False
        self._has_new_port = False

    def _run(self, element, number, packet):
        does = element.behaviour
        self.steps += 1
        if isinstance(does, Receive):
            arrival = element.name, packet, len(self.entries), self.awaited, self._owed
            lap = packet.frame[22:23] * self._copies  # Copies show every lap that a TTL allows.
            self._passed[lap] += 1
            if arrival in self._arrivals or self._passed[lap] > MOST_FUNCTIONS:
                self.endless = True
                return []
            self._arrivals.add(arrival)
        elif self.as_click:
            packet = replace(packet, origin=("anywhere", True))
        elif isinstance(does, Translator) and (flow := frames.flow_of(packet.frame)):
            spec = does.specs[number]
            seen = self._lookup(element.name, does, flow, packet.origin, spec)
            self.may_drop |= self._translated and _is_short_tcp(packet.frame)
            self._translated |= bool(seen)
            output, result = Tables(seen, self.choose).rewrite(element.name, does, spec, packet)
            if output is not None:
                self.datagrams.note(element.name, output, packet.frame, result.frame)
            return [(output, result)]
        elif isinstance(does, Branch) and self._translated and _is_short_tcp(packet.frame):
            self.may_drop |= any(_reads_ports(case.condition) for case in does.cases)
        return super()._run(element, number, packet)

    def _lookup(self, table, settings, flow, origin, spec):
        """The entry that the packet hits or makes, if any, as a table of its own."""
        entries, key = self.entries, (table, flow, origin)
        reply = entries.get(((table, self._owed), flow)) or entries.get((table, flow))
        may_miss = self._has_new_port and not isinstance(spec, tuple)
        is_known = reply or key in entries or ((table, Hop(key, 0)), flow, origin) in entries
        if may_miss and is_known and self.choose(range(2), None):
            return {}
        if reply and not self.awaited:
            self._has_new_port = False
            hop = _hop_of(reply.partner)
            self._owed = hop and hop._replace(number=hop.number - 1)
            return {(table, flow): reply}
        hop = self.awaited or Hop(key, 0)
        way = (*origin, hop) if self.awaited else origin
        last, inner = (table, flow, way), ((table, hop), flow, way)
        if last not in entries and inner not in entries:
            if not isinstance(spec, tuple):
                return {}
            self._create(inner if self.choose(range(2), None) else last, settings, spec)
        self.awaited = hop._replace(number=hop.number + 1) if inner in entries else None
        self._owed = None
        self._has_new_port |= isinstance(spec, tuple) and any(p.allocates for p in spec)
        return {key: entries.get(last) or entries[inner]}

    def _create(self, key, settings, patterns):
        """A folded mapping that is evicted goes whole."""
        before = set(self.entries)
        Tables(self.entries, self.choose).create(key[0], settings, key[1], patterns, key[2])
        evicted = {hop.first_key for gone in before - set(self.entries) if (hop := _hop_of(gone))}
        for old in before if evicted else ():
            if isinstance(old[0], tuple) and old[0][1].first_key in evicted:
                del self.entries[old]


def _hop_of(forward_key):
    """None for a mapping that nothing is folded into."""
    last = forward_key[-1][-1]
    return last if isinstance(last, Hop) else None


def _is_short_tcp(frame):
    """Such a segment keeps its ports when it is translated, and whatever reads them later drops it."""
    return (
        frames.is_ipv4(frame)
        and frame[23] == packets.TCP
        and 8 <= len(frames.transport(frame)) < 18
    )


def _reads_ports(expression):
    if isinstance(expression, InSet):
        return False
    if isinstance(expression, Compare):
        start = {"transport": 0, "frame": 34}.get(expression.base, 20)
        return start - expression.size < expression.offset < start + 4
    if isinstance(expression, InSet):
        return False
    terms = [expression.term] if isinstance(expression, Not) else expression.terms
    return any(map(_reads_ports, terms))

"""A switch and up to two rewriters, joined by their tags, over flow tables that may hold anything."""

import json
from functools import cache
from typing import NamedTuple

import z3

from support.mutation.frames import (
    ARRIVING,
    DROPPED,
    ENTRY,
    EXIT,
    SERVED,
    SHARD,
    TCP,
    UDP,
    UNMODELLED,
    UNSORTED,
    Frame,
    Sent,
    considered,
    function,
    unnamed,
)
from support.mutation.openflow_model import OpenFlowSwitch
from support.mutation.p4_model import P4Switch
from support.mutation.program_file import EMIT, LOOKUP, NONE, SERVE, read_program
from support.mutation.rewriter_model import AtLookup, Rewriter
from support.mutation.terms import any_of, between, both, equals, gathered, no, then, within

MOST_LOOKUPS = 3  # A frame that needs more is unmodelled, which fails the proof.
_MOMENT = unnamed("moment", 2)  # The frame that opened a flow met other tables than this one does.
_SERVED = equals(unnamed("served", 1), 1)  # The frame comes from a service, not from a port.
_SHARD_FIELDS = (None, "src", "dst", "sport", "dport")


class Flow(NamedTuple):
    """A flow that a frame finds or makes: its mapping, and a frame with its forward tuple."""

    mapping: int
    forward: Frame
    space: tuple[int, int, int] | None  # Table, turned and entry port. A reply does not know them.


class Made(NamedTuple):
    flow: Flow


@cache
def _translated(frame, number, mapping):
    port = mapping.low
    if mapping.high > mapping.low:
        offset = function(f"port{number}", 16, _MOMENT, frame.tuple)
        port = z3.If(z3.ULE(offset, mapping.high - mapping.low), offset + mapping.low, mapping.low)
    written = {"src": mapping.src, "dst": mapping.dst, "sport": port, "dport": mapping.dport}
    return frame.replace(**{n: v for n, v in written.items() if not isinstance(v, int) or v})


@cache
def _mirrored(f):
    return f.replace(src=f.dst, dst=f.src, sport=f.dport, dport=f.sport)


@cache
def _restored(frame, mapping):
    """The forward tuple of the flow that `frame` answers, and whether the mapping could give it."""
    sent, changes, fits = _mirrored(frame), {}, []
    ranges = {"src": (mapping.src,) * 2, "dst": (mapping.dst,) * 2}
    ranges |= {"sport": (mapping.low, mapping.high), "dport": (mapping.dport,) * 2}
    for name, (low, high) in ranges.items():
        if high:
            term = getattr(sent, name)
            fits.append(between(term, low, high))
            changes[name] = function(
                f"inside_{name}{mapping.table}", term.size(), _MOMENT, frame.tuple
            )
    return sent.replace(**changes), both(*fits)


class Rack:
    def __init__(self, files, odd_too=False):
        """With `odd_too`, of the deviations only malformed frames are left out."""
        report = json.loads(files["report.json"])
        self.ports, self.links = list(report["ports"].values()), report["rewriter_ports"]
        assert len(self.links) <= 2
        self.rewriter = Rewriter(read_program(files["rewriter.program"]))
        self.program, self.switch = self.rewriter.program, None
        deviations = tuple(
            d["name"]
            for d in report["deviations"]
            if not odd_too or d["name"] == "malformed-frames"
        )
        if "flows.txt" in files:
            assert "malformed-frames" in deviations
            self.switch = OpenFlowSwitch(files["flows.txt"].decode(), report["target"] == "ovs")
        elif "entries.txtpb" in files:
            self.switch = P4Switch(files["entries.txtpb"].decode())
        if self.switch:
            self._forward = cache(self.switch.forward)
        self.frames = both(
            considered(deviations, self.program.longest), between(ENTRY, 0, len(self.ports) - 1)
        )
        self.found = {}  # Each flow that a lookup may find, with the condition that it does.
        self._look_up = cache(self._look_up)
        ends = then({n: equals(ENTRY, n) for n in range(len(self.ports))}, self._enter)
        if (served := self.program.after_services()) and self.switch:
            ends = then(
                {True: _SERVED, False: no(_SERVED)}, lambda s: self._served(served) if s else ends
            )
        self.fates = {end: c for end, c in ends.items() if isinstance(end, Sent)}
        self.made = {end.flow: c for end, c in ends.items() if isinstance(end, Made)}

    def _served(self, nodes):
        """A service may make any frame, and the switch must treat that alike on its way out."""
        exits = sorted(
            {self.program.nodes[n].port for n in nodes if self.program.nodes[n].kind == EMIT}
        )
        stops = {Sent(port, ARRIVING): equals(ENTRY, port) for port in exits}
        stops[Sent(DROPPED, ARRIVING)] = no(any_of(stops.values()))
        links = {link: equals(unnamed("served_by", 8), n) for n, link in enumerate(self.links[1:])}
        links[self.links[0]] = no(any_of(links.values()))
        return then(links, lambda link: self._go_on(stops, link, None, 0))

    def _enter(self, entry):
        if self.switch:
            return then(
                self._forward(self.ports[entry], ARRIVING), lambda sent: self._deliver(sent, 0)
            )
        return self._go_on(
            self.rewriter.follow(self.program.entries[entry], ARRIVING), None, entry, 0
        )

    def _deliver(self, sent, depth, steered=False):
        """Takes what the switch has sent to its end."""
        port, frame, vid, label = sent
        if port not in self.links:
            known = port in self.ports or port == UNMODELLED
            return {sent if known else Sent(DROPPED, frame): True}
        if vid is None:  # Its own tag would be trusted.
            tagged = equals(frame.eth_type, 0x8100)
            return {Sent(UNMODELLED, frame): tagged, Sent(DROPPED, frame): no(tagged)}
        unsorted = vid & 0xF00 == UNSORTED and label is None
        if not unsorted and (vid & 0xF00 != SHARD or label is None):
            refused = vid & 0xF00 == EXIT or (label is None and no(equals(frame.eth_type, 0x8847)))
            return gathered(
                [(Sent(DROPPED, frame), refused), (Sent(UNMODELLED, frame), no(refused))]
            )
        entry = vid & 0xFF if unsorted else label >> 12
        if entry >= len(self.ports) or self.program.entries[entry][0] == NONE:
            return {Sent(DROPPED, frame): True}
        ways = {None: True}
        if not unsorted:
            assert self.program.nodes[label & 0xFFF].kind in (LOOKUP, SERVE)
            trusted = steered or self.rewriter.is_plain(frame)
            ways = gathered([(label & 0xFFF, trusted), (None, no(trusted))])
        afresh = self.program.entries[entry]
        stops = then(
            ways,
            lambda n: (
                self.rewriter.follow(afresh, frame) if n is None else self.rewriter.run(n, frame)
            ),
        )
        return self._go_on(stops, port, entry, depth)

    def _go_on(self, stops, link, entry, depth):
        def onward(stop):
            if isinstance(stop, AtLookup):
                return self._look_up(stop, link, entry, depth)
            if stop.port in (DROPPED, SERVED):
                return {stop: True}
            if not self.switch:
                return {stop._replace(port=self.ports[stop.port]): True}
            back = self._forward(link, stop.frame, EXIT | stop.port)
            return then(back, lambda sent: self._deliver(sent, depth))

        return then(stops, onward)

    def _look_up(self, stop, link, entry, depth):
        node, frame = self.program.nodes[stop.node], stop.frame
        if depth == MOST_LOOKUPS:
            return {Sent(UNMODELLED, frame): True}
        fit = both(
            between(frame.depth, 10),
            any_of([equals(frame.proto, TCP), equals(frame.proto, UDP)]),
            between(frame.ttl, node.ttl + 1) if node.ttl else True,
        )
        shards = {0: True}
        if len(self.links) > 1 and node.shard:
            key = getattr(frame, _SHARD_FIELDS[node.shard])
            shards = {shard: within(key, 63, shard, shard) for shard in range(64)}
        label = entry << 12 | stop.node

        def steer(shard):
            if link is None or self.links[shard % len(self.links)] == link:
                return {None: True}
            sent = self._forward(link, frame, SHARD | shard, label)
            return gathered(
                (s._replace(vid=SHARD) if s.label == label and s.vid else s, c)
                for s, c in sent.items()
            )

        def arrive(sent):
            if sent is None:
                return self._consult(node, frame, link, entry, depth)
            if sent.port == link:  # Back again, until the rewriter counts too many hops.
                return {
                    Sent(
                        DROPPED if sent == Sent(link, frame, SHARD, label) else UNMODELLED, frame
                    ): True
                }
            if sent.port in self.links and sent[1:] == (frame, SHARD, label):
                return self._consult(node, frame, sent.port, entry, depth)
            return self._deliver(sent, depth + 1, steered=True)

        ends = then(then(shards, steer), arrive)
        return gathered(
            [(Sent(DROPPED, frame), no(fit)), *((end, both(fit, c)) for end, c in ends.items())]
        )

    def _consult(self, node, frame, link, entry, depth):
        space = None if node.reply else (node.table, node.turned, entry)
        held = function(f"held{node.table}_{space}", 16, _MOMENT, frame.tuple)
        chosen, pairs = {number: equals(held, number) for number in node.hits}, []
        if node.create:  # It finds or makes a flow of some one of its mappings.
            *others, last = chosen
            chosen[last] = no(any_of(chosen[number] for number in others))
        for number, found in chosen.items():
            mapping = self.program.mappings[number]
            if node.reply:
                forward, fits = _restored(frame, mapping)
                after, found = _mirrored(forward), both(found, fits)
            else:
                forward, after = frame, _translated(frame, number, mapping)
            flow, chosen[number] = Flow(number, forward, space), found
            if node.create:
                after = after.replace(
                    created=function(f"made{number}_{space}", 16, frame.created, frame.tuple)
                )
                pairs.append((Made(flow), found))
            else:
                self.found[flow] = found
            ends = self._go_on(
                self.rewriter.follow(node.hits[number], after), link, entry, depth + 1
            )
            pairs += [(end, both(found, c)) for end, c in ends.items()]
        if not node.create:
            ends = self._go_on(self.rewriter.follow(node.miss, frame), link, entry, depth + 1)
            pairs += [(end, both(no(any_of(chosen.values())), c)) for end, c in ends.items()]
        return gathered(pairs)

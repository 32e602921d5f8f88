"""Explores the chain by itself, with a table for each translator as in Click."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

from chainfold.synthesizer.model.chain import Translator
from chainfold.synthesizer.verify.compare.search import MappingQuery, Search
from chainfold.synthesizer.verify.machines import related_effects as related
from chainfold.synthesizer.verify.readers.program_file import TableQuery
from chainfold.synthesizer.verify.source.chain import Source
from chainfold.synthesizer.verify.source.site import Arrival, AtElement, Onward
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.change import Change, Effect, flush
from chainfold.synthesizer.verify.symbolic.events import DROPPED, Calling, Event, Leaves, Reading
from chainfold.synthesizer.verify.symbolic.flows import Flows, Trail, translating
from chainfold.synthesizer.verify.symbolic.frame import Frame, Reader, arriving, by_kind, read
from chainfold.synthesizer.verify.symbolic.mappings import (
    FlowMapping,
    MappingHop,
    mapping_of,
)
from chainfold.synthesizer.verify.symbolic.space import Set, divide


class Point(NamedTuple):
    event: Event
    was_reply: bool = False
    made: bool = False  # The chain made it, as it does an ICMP error.


class Move(NamedTuple):
    """How some frames got to a point."""

    origin: Point | None  # None if they have just entered.
    frames: Set  # As they were at the origin.
    arrived: Set
    trail: Trail
    written: Frame | None = None  # What the first of the trail's changes makes real.
    action: str = ""
    words: tuple[int, ...] = ()
    effect: Effect | None = None
    reply: bool = False

    @property
    def changes(self) -> Sequence[Change]:
        return self.trail.changes if self.written else ()


class ChainSearch(Search[Point]):
    """If `flows` are given, the search opens no others."""

    def __init__(self, source: Source, flows: Iterable[Flows] | None = None) -> None:
        super().__init__(source.space)
        self._source, self._opens = source, flows is None
        self.flows = {each: each for each in flows or ()}
        self.moves: dict[tuple[Point, str], list[Move]] = {}

    def explore(self, ports: Iterable[str], chosen: Callable[[Reader], Set] | None = None) -> Self:
        for port in ports:
            for frame, frames in arriving(self.space):
                frames &= chosen(read(self.space, frame)) if chosen else frames
                entering = Move(None, frames, frames, Trail(port))
                self._go(self._source.entry(port, frame), Point(DROPPED), entering)
        self.run()
        return self

    def exits(self) -> Iterable[tuple[Point, Leaves, Move]]:
        for (point, _), moves in self.moves.items():
            if isinstance(point.event, Leaves):
                yield from ((point, point.event, move) for move in moves)

    def _go(self, at: Onward, like: Point, move: Move) -> None:
        for event, part in divide(move.arrived, self._source.outcomes(at)):
            if event != DROPPED:
                point = like._replace(event=event)
                moves = self.moves.setdefault((point, move.trail.port), [])
                moves.append(move._replace(arrived=part))
                self.push(point, part, move.trail)

    def _change(
        self, point: Point, at: AtElement, change: Change, frames: Set, trail: Trail
    ) -> tuple[AtElement, Move]:
        moved, after, trail = self.rebase([flush(at.frame), change], at, frames, trail)
        move = Move(point, frames, after, trail, at.frame)
        return moved._replace(frame=Frame(at.frame.ip)), move

    def step(self, at: Point, frames: Set, trail: Trail) -> None:
        event = at.event
        if isinstance(event, Reading):
            onward, move = self._change(at, event.at, Change(), frames, trail)
            self._go(onward, at, move)
        elif isinstance(event, Arrival):
            self._arrive(at, event, frames, trail)
        elif isinstance(event, Calling) and event.action.name in related.RELATED:
            self._relate(at, event, frames, trail)
        elif isinstance(event, Calling):
            for effect in self.effects_of(event):
                self._call(at, event, effect, frames, trail)

    def effects_of(self, call: Calling[AtElement]) -> Iterable[Effect]:
        return self._source.effects(call)

    def _relate(self, point: Point, call: Calling[AtElement], frames: Set, trail: Trail) -> None:
        """A ping that goes out opens a flow. Any other related packet needs a flow to be there."""
        action = call.action
        for mapping, reply in related.ways(action):
            if reply or action.name not in related.OPENING:
                self.ask(MappingQuery(mapping, reply), point, frames, trail)
                continue
            if self._opens:
                self.open((self._hop_of(mapping),), False, None, frames, trail)
            effect = related.translation(self.space, action, mapping, reply)
            self._call(point, call, effect, frames, trail)
        if action.name not in related.OPENING:
            self._call(point, call, related.UNRELATED, frames, trail)

    def _hop_of(self, mapping: FlowMapping) -> MappingHop:
        hops = (
            MappingHop(name, element.behaviour, pattern)
            for name, element in self._source.chain.elements.items()
            if isinstance(element.behaviour, Translator)
            for pattern in element.behaviour.patterns
        )
        return next(hop for hop in hops if mapping_of([hop]) == mapping)

    def found_by_mapping(
        self, at: Point, query: MappingQuery, flows: Flows, frames: Set, trail: Trail
    ) -> None:
        assert isinstance(at.event, Calling)
        effect = related.translation_by(self.space, at.event.action, flows, query.reply)
        self._call(at, at.event, effect, frames, trail, flows)

    def _call(
        self,
        point: Point,
        call: Calling[AtElement],
        effect: Effect,
        frames: Set,
        trail: Trail,
        needs: Flows | None = None,
    ) -> None:
        if not (output := call.outputs[effect.output]):
            return
        changes = replace(flush(call.frame), ensures=effect.guard), effect.change
        at, after, trail = self.rebase(changes, output, frames, trail)
        name, hop = call.action.name, call.next_hop
        words = (*call.action.words, *([hop] if isinstance(hop, int) else []))
        trail = trail._replace(reply=effect.restores, needs=needs, route=effect.route)
        move = Move(point, frames, after, trail, call.frame, name, words, effect, effect.restores)
        like = Point(point.event, point.was_reply or effect.restores, point.made or effect.makes)
        for frame, kind in by_kind(self.space):
            self._go(at._replace(frame=frame), like, move._replace(arrived=after & kind))

    def _arrive(self, point: Point, arrival: Arrival, frames: Set, trail: Trail) -> None:
        at, spec = arrival.at, arrival.settings.specs[arrival.at.input]
        if at.frame != Frame(True):
            moved, move = self._change(point, at, Change(), frames, trail)
            self._go(replace(arrival, at=moved), point, move)
            return
        for query in arrival.queries(point.was_reply):
            self.ask(query, point, frames, trail)
        if not isinstance(spec, tuple):
            self._go(self._source.site(at).out(spec), point, Move(point, frames, frames, trail))
        for turn, pattern in enumerate(spec if isinstance(spec, tuple) else ()):
            hop = MappingHop(at.element, arrival.settings, pattern)
            if self._opens:
                self.open((hop,), point.was_reply, None, frames, trail, turn)
            self._translate(point, hop, translating(mapping_of([hop])), frames, trail, turn=turn)

    def found(self, at: Point, query: TableQuery, flows: Flows, frames: Set, trail: Trail) -> None:
        assert isinstance(at.event, Arrival)
        hop, spec = flows.hops[0], at.event.settings.specs[at.event.at.input]
        if query.reply:
            self._translate(at, hop, flows.restoring(), frames, trail, needs=flows, reply=True)
        elif not isinstance(spec, tuple) or hop.pattern not in spec:
            self._translate(at, hop, translating(flows.mapping), frames, trail, needs=flows)

    def _translate(
        self, point: Point, hop: MappingHop, change: Change, frames: Set, trail: Trail, **noted: Any
    ) -> None:
        """`noted` are the new trail's `needs`, `reply` and `turn`."""
        assert isinstance(point.event, Arrival)
        at = point.event.at.heading_for(v.DST) if hop.settings.sets_annotation else point.event.at
        at, move = self._change(point, at, change, frames, trail)
        trail = move.trail._replace(**noted)
        output = hop.pattern.reply_output if trail.reply else hop.pattern.forward_output
        like = point._replace(was_reply=point.was_reply or trail.reply)
        self._go(
            self._source.site(at).out(output), like, move._replace(trail=trail, reply=trail.reply)
        )

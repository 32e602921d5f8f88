"""A rewriter's program on sets of frames. It follows rewriters/datapath/slow_path.c."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from chainfold.synthesizer.verify.machines.effects import ACTIONS, PINNED, SHARDED
from chainfold.synthesizer.verify.machines.related_effects import RELATED
from chainfold.synthesizer.verify.readers.program_file import (
    SET_CHECK,
    Check,
    Decision,
    Link,
    Lookup,
    ParsedProgram,
    ProgramRule,
    Write,
)
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.events import (
    DROPPED,
    Branches,
    Broken,
    Calling,
    Event,
    Machine,
)
from chainfold.synthesizer.verify.symbolic.frame import (
    Frame,
    Reader,
    Span,
    read,
    reads_ttl,
    unnamed,
)
from chainfold.synthesizer.verify.symbolic.space import Set, Space, Word

_LANE, _LENGTH, _IP_VALID = 2, 3, 4  # What a check reads, if not bytes.
_ANY_LANE = 0xFFFF0000
_LANES: tuple[Span, ...] = (
    *(("frame", at, 2) for at in (26, 28, 30, 32)),
    ("transport", 0, 2),
    ("transport", 2, 2),
    ("frame", 23, 1),
)
_LOWEST_FIRST = (3, 2, 1, 0, 5, 4, 6)  # Lanes in the BDD's order, so that each step is cheap.


class AtNode(NamedTuple):
    link: Link
    frame: Frame
    server: int = 0
    cleared: bool = False  # It has stopped at a `Reading`, and may now read the bytes.
    watched: int = -1


@dataclass(frozen=True)
class Asking(Event):
    at: AtNode
    lookup: Lookup
    steered_by: int  # The server that the frame was at before it was steered.

    def __hash__(self) -> int:
        return hash(self.at)


class Wiring(Protocol):
    def leave(self, server: int, port: int, frame: Frame) -> dict[Event, Set]:
        """What becomes of a frame that `server` has finished."""

    def steer(self, server: int, shard: Word, frame: Frame) -> dict[int | Event, Set]:
        """The server that a frame gets to, when it needs the owner of `shard`."""


class RewriterModel(Machine[AtNode]):
    def __init__(self, space: Space, program: ParsedProgram, wiring: Wiring) -> None:
        super().__init__(space)
        self._program = program
        self._wiring = wiring
        actions = [node.action for node in program.nodes if isinstance(node, Write)]
        # The mappings that an action must find even within a folded one.
        self.followed = {m for s in actions if s and s.name in RELATED for m in s.mappings}
        self._spans = [
            list(dict.fromkeys(_span(c) for rule in rules for c in rule.checks if c.base < _LANE))
            for rules in program.lists
        ]
        self._lists: dict[Hashable, dict[int, Set]] = {}
        # For each outcome of a decision, the first that has the same target. Counted rules differ so.
        self._alike: dict[Decision, tuple[int, ...]] = {}

    def rank(self, at: AtNode) -> int:
        rank = -2 * max(at.link)
        return rank if at.link[0] == at.link[1] else rank - 1

    def step(self, at: AtNode) -> Branches[AtNode]:
        now, (general, plain) = read(self.space, at.frame), at.link
        if general != plain:
            usual = self._fast_path(now)
            return [(at._replace(link=(n, n)), s) for n, s in ((plain, usual), (general, ~usual))]
        match node := self._program.nodes[general]:
            case Decision():
                return self._decide(at, node, now)
            case Lookup():
                return self._look_up(at, node, now)
            case Write():
                return self._write(at, node, now)
        return [(DROPPED, self.space.all)]

    def _fast_path(self, now: Reader) -> Set:
        usual = now.whole & ~now.fragment & ~now.for_group & now[v.IHL].equals(5)
        usual &= now[v.LENGTH].between(0, self._program.longest)
        return usual & now.ip_valid if self._program.ip_valid else usual

    def _decide(self, at: AtNode, node: Decision, now: Reader) -> Branches[AtNode]:
        spans = self._spans[node.rules]
        if not at.cleared and now.is_disturbed(unnamed(spans)):
            return self.pause(at)
        if node not in self._alike:
            first = {target: n for n, target in reversed(list(enumerate(node.targets)))}
            self._alike[node] = tuple(first[target] for target in node.targets)
        alike = self._alike[node]
        key = node.rules, alike, at.frame.ip, at.frame.new_tuple, *map(now.span, spans)
        if key not in self._lists:
            self._lists[key] = self._divide(self._program.lists[node.rules], alike, now)
        at = at._replace(cleared=False, watched=at.frame.ttl if reads_ttl(spans) else at.watched)
        return [
            (at._replace(link=(node.targets[n], node.targets[n])), part)
            for n, part in self._lists[key].items()
        ]

    def _divide(
        self, rules: list[ProgramRule], alike: tuple[int, ...], now: Reader
    ) -> dict[int, Set]:
        holds = partial(_holds, now=now, lanes=_lanes(now))
        outcomes = [alike[rule.outcome] for rule in rules]
        if self.space.summaries:
            tests = [ProgramRule(0, rule.lanes, rule.checks) for rule in rules]
            return self.space.summaries.of_compiled(
                now.frame, now.frame.ip, tests, holds, outcomes, 0
            )
        return self.space.decide(zip(map(holds, rules), outcomes, strict=True), 0)

    def _look_up(self, at: AtNode, node: Lookup, now: Reader) -> Branches[AtNode]:
        has_flow = now.has("transport", 8) & now[v.PROTO].among((v.TCP, v.UDP))
        fit = has_flow & _outlasts(now, node.ttl)
        yield DROPPED, ~fit
        shard = now[node.shard] if node.shard else self.space.word(0, 16)
        for server, part in self._wiring.steer(at.server, shard, at.frame).items():
            if isinstance(server, int):
                yield Asking(at._replace(server=server, watched=-1), node, at.server), fit & part
            else:
                yield server, fit & part

    def _write(self, at: AtNode, node: Write, now: Reader) -> Branches[AtNode]:
        frame, edit, alive = at.frame, node.edit, self.space.all
        if frame.ip:
            alive = _outlasts(now, edit.ttl)
            frame = Frame(True, frame.writes, frame.ttl + edit.ttl, frame.stamps + edit.gateways)
        frame = frame.write({f: n for f, n in edit.values if at.frame.ip or f not in v.TUPLE})
        yield DROPPED, ~alive
        if node.port is not None:
            for event, part in self._wiring.leave(at.server, node.port, frame).items():
                yield event, alive & part
        elif not node.action:
            yield at._replace(link=node.links[0], frame=frame), alive
        elif node.action.name in PINNED and (at.server or not self._program.pinned):
            yield Broken("keeps state on a core that other packets of it do not reach"), alive
        else:
            hop = frame.term(node.next_hop) if isinstance(node.next_hop, v.Var) else node.next_hop
            for server, part in self._servers(at, node.action.name).items():
                if isinstance(server, int):
                    outputs = tuple(AtNode(link, Frame(True), server) for link in node.links)
                    yield Calling(node.action, frame, outputs, hop), alive & part
                elif isinstance(server, Broken):
                    # The action picks its own shard, so an example may not take the faulty way.
                    where = f"on the way to a shard that {ACTIONS[node.action.name]}"
                    yield Broken(f"{server.phrase} {where}", server.lost), alive & part
                else:
                    yield server, alive & part

    def _servers(self, at: AtNode, action: str) -> dict[int | Event, Set]:
        """A sharded action picks the shard by itself, so the way to every shard must be right."""
        if action not in SHARDED:
            return {at.server: self.space.all}
        shard = 0 if self._program.pinned else self.space.spare("shard", 8)
        return self._wiring.steer(at.server, self.space.word(shard, 8), at.frame)

    def passing(self, start: AtNode, frames: Set) -> Iterable[Set]:
        """Those of `frames` that get to each write or lookup, by decisions alone."""
        found: dict[int, Set] = {}
        waiting = [(start, frames)]
        for at, part in waiting:
            node = self._program.nodes[at.link[0]]
            if at.link[0] != at.link[1] or isinstance(node, Decision):
                onward = ((to, part & guard) for to, guard in self.step(at._replace(cleared=True)))
                live = ((to, frames) for to, frames in onward if frames.satisfiable())
                waiting += [(to, frames) for to, frames in live if isinstance(to, AtNode)]
            elif node:
                found[at.link[0]] = found.get(at.link[0], self.space.none) | part
        return found.values()

    def follow(self, at: AtNode | Event, packet: Set) -> Iterator[str]:
        """The rules and nodes that one packet meets, up to its first hit or action."""
        for _ in self._program.nodes * 2:
            if isinstance(at, Asking) and not at.lookup.create:
                at = at.at._replace(link=at.lookup.miss)
            if not isinstance(at, AtNode):
                return
            node, now = self._program.nodes[at.link[0]], read(self.space, at.frame)
            if at.link[0] == at.link[1]:
                does = self._deciding(node, now, packet)
                yield f"{self._program.place}: node {at.link[0]}, {does}"
            onward = self.step(at._replace(cleared=True))
            at = next(to for to, part in onward if (packet & part).satisfiable())

    def _deciding(self, node: object, now: Reader, packet: Set) -> str:
        if not isinstance(node, Decision):
            return {Lookup: "a lookup", Write: "a write"}.get(type(node), "a drop")
        rules, lanes = enumerate(self._program.lists[node.rules]), _lanes(now)
        found = (f"rule {n}" for n, r in rules if (packet & _holds(r, now, lanes)).satisfiable())
        return f"{next(found, 'the default')} of list {node.rules}"


def _outlasts(now: Reader, hops: int) -> Set:
    return now[v.TTL].between(hops + 1) if hops else now.space.all


def _span(check: Check) -> Span:
    return "transport" if check.base else "frame", check.offset, check.size


def _lanes(now: Reader) -> list[Word]:
    """The classifier's lanes of a frame. Bytes that it lacks read as zero."""
    key = _lanes, now.frame.ip, now.frame.new_tuple
    if key not in now.space.memo:
        now.space.memo[key] = lanes = []
        for base, start, size in _LANES:
            offsets = range(start, start + size)
            each = (now.span((base, n, 1)).where(now.has(base, n + 1)) for n in offsets)
            lanes.append(Word(now.space, [bit for byte in each for bit in byte.bits]))
        lanes.append(now[v.DEPTH])
    found: list[Word] = now.space.memo[key]
    return found


def _holds(rule: ProgramRule, now: Reader, lanes: list[Word]) -> Set:
    deep = lanes[7].between(rule.lanes[7] & 0xFFFF, rule.lanes[7] >> 16)
    if not deep.satisfiable():
        return deep
    result = now.space.all
    for n in _LOWEST_FIRST:
        if (ends := rule.lanes[n]) != _ANY_LANE:
            result = lanes[n].between(ends & 0xFFFF, ends >> 16) & result
    for check in rule.checks:
        if check.base < _LANE:
            span = _span(check)
            word = now.span(span)
            result &= now.has(span[0], check.offset + check.size)
        elif check.base == SET_CHECK:
            word = Word(now.space, [now.member(check.name, "dst" if check.size else "src")])
        elif check.base == _IP_VALID:
            word = Word(now.space, [now.ip_valid])
        else:
            word = now[v.LENGTH] if check.base == _LENGTH else lanes[check.offset % 8]
        result &= word.between(check.low, check.high, check.mask)
    return deep & result

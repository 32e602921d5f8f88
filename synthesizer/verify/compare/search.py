"""Explores all that can happen to any frame, in any state that earlier frames can leave behind.

A table may hold any of the flows that can be opened, so a lookup both misses and hits. Whatever asked
a table is asked again when more flows turn out to be possible, until no more do.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from chainfold.synthesizer.verify.readers.program_file import TableQuery
from chainfold.synthesizer.verify.source.site import AtElement
from chainfold.synthesizer.verify.symbolic.change import Change
from chainfold.synthesizer.verify.symbolic.flows import Flows, Trail
from chainfold.synthesizer.verify.symbolic.mappings import (
    FlowMapping,
    MappingHop,
    identity,
    mapping_of,
)
from chainfold.synthesizer.verify.symbolic.space import Set, Space, too_intricate
from chainfold.synthesizer.verify.symbolic.variables import Var

P = TypeVar("P", bound=Hashable)
MOST_STEPS = 300_000


class MappingQuery(NamedTuple):
    """An action's query to a table: the flows of one mapping, whatever their ports."""

    mapping: FlowMapping
    reply: bool


_Asked: TypeAlias = tuple[TableQuery | MappingQuery, P, Set, Trail]


class Search(Generic[P]):
    def __init__(self, space: Space) -> None:
        self.space = space
        self.flows: dict[Hashable, Flows] = {}
        self._waiting: dict[tuple[P, str], list[tuple[Set, Trail]]] = {}
        self._seen: dict[tuple[P, str], Set] = {}
        self._asked: list[_Asked[P]] = []
        self._grown: dict[Flows, None] = {}
        self._steps = 0

    def step(self, at: P, frames: Set, trail: Trail) -> None:
        raise NotImplementedError

    def found(self, at: P, query: TableQuery, flows: Flows, frames: Set, trail: Trail) -> None:
        """Go on with frames that hit one of `flows`."""
        raise NotImplementedError

    def found_by_mapping(
        self, at: P, query: MappingQuery, flows: Flows, frames: Set, trail: Trail
    ) -> None:
        raise NotImplementedError

    def is_over(self) -> bool:
        return False

    def push(self, at: P, frames: Set, trail: Trail) -> None:
        if frames.satisfiable():
            self._waiting.setdefault((at, trail.port), []).append((frames, trail))

    def _take_next(self) -> None:
        """Frames that wait at the same point go on together, and only if they are new there."""
        key = at, port = next(iter(self._waiting))
        parts = self._waiting.pop(key)
        frames = self.space.union(part for part, _ in parts)
        seen = self._seen.get(key, self.space.none)
        if (new := seen.imp_strict(frames)).satisfiable():
            self._seen[key] = seen | new
            self._steps += 1
            self.step(at, new, parts[0][1] if len(parts) == 1 else Trail(port, joins=tuple(parts)))

    def run(self) -> None:
        while (self._waiting or self._grown) and not self.is_over():
            if self._steps > MOST_STEPS:
                raise too_intricate("it has too many states")
            if self._waiting:
                self._take_next()
                continue
            grown, self._grown = self._grown, {}
            for asked in list(self._asked):
                self._answer(grown, asked)

    def ask(self, query: TableQuery | MappingQuery, at: P, frames: Set, trail: Trail) -> None:
        """Goes on with the frames that hit. The caller goes on with the miss, which any frame may have."""
        self._asked.append((query, at, frames, trail))
        settled = [flows for flows in self.flows.values() if flows not in self._grown]
        self._answer(settled, self._asked[-1])

    def _answer(self, among: Iterable[Flows], asked: _Asked[P]) -> None:
        query, at, frames, trail = asked
        for flows in among:
            if isinstance(query, MappingQuery):
                if query.mapping == flows.mapping:
                    self.found_by_mapping(at, query, flows, frames, trail)
                continue
            if query == TableQuery(flows.mapping.table.identity, True):
                hitting = flows.replies(frames)
            elif query == forward_query(flows.hops, flows.was_reply) and trail.port == flows.entry:
                hitting = frames & flows.keys
            else:
                continue
            if hitting.satisfiable():
                self.found(at, query, flows, hitting, trail)

    def open(
        self,
        hops: tuple[MappingHop, ...],
        was_reply: bool,
        shard: Var | None,
        frames: Set,
        trail: Trail,
        turn: int = 0,
    ) -> None:
        key = hops, trail.port, was_reply, shard
        if key not in self.flows:
            self.flows[key] = Flows(self.space, hops, mapping_of(hops), *key[1:], self.space.none)
        if self.flows[key].add(frames, trail, turn):
            self._grown[self.flows[key]] = None

    def rebase(
        self, changes: Sequence[Change], at: AtElement, frames: Set, trail: Trail
    ) -> tuple[AtElement, Set, Trail]:
        """Moves on to the variables after `changes`. The chain's annotation keeps its value."""
        done, after, hop = [], frames, at.next_hop
        for change in changes:
            if not at.renewed:
                change, hop = change.keeping(self.space, hop)
            after = change.after(self.space, after)
            done.append(change)
        moved = Trail(trail.port, None, trail, frames, tuple(done))
        return at._replace(next_hop=hop, renewed=False), after, moved


def forward_query(hops: Sequence[MappingHop], was_reply: bool) -> TableQuery:
    return TableQuery(identity(hops[0].element), False, was_reply)

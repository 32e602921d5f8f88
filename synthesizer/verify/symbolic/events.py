"""Where a machine stops, be it the chain or its compiled files, and how it runs until then."""

import heapq
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, Self, TypeAlias, TypeVar

from chainfold.synthesizer.verify.symbolic.frame import Frame
from chainfold.synthesizer.verify.symbolic.mappings import FlowMapping
from chainfold.synthesizer.verify.symbolic.space import Set, Space, too_intricate
from chainfold.synthesizer.verify.symbolic.variables import IHL, Term

MOST_STEPS = 400_000


class Position(Hashable, Protocol):
    @property
    def frame(self) -> Frame: ...

    @property
    def watched(self) -> int:
        """How much had been subtracted from the TTL when something last read it, or -1."""

    def _replace(self, *, frame: Frame = ..., watched: int = ...) -> Self: ...


P = TypeVar("P", bound=Position)


class Event:
    """Where a machine stops: at an exit, a drop, a lookup, an action or a read of raw bytes."""


@dataclass(frozen=True)
class Dropped(Event):
    pass


@dataclass(frozen=True)
class Leaves(Event):
    port: str
    frame: Frame
    server: int | None = None  # The rewriter that it came back from.


@dataclass(frozen=True)
class Broken(Event):
    """The compiled files do something that no chain does."""

    phrase: str
    lost: bool = False  # Nothing leaves the rack.


class Worded(Event):
    """A step of the switch's own, which says in its own words what it does."""

    @property
    def phrase(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class Reading(Event, Generic[P]):
    """About to read a byte, such as a checksum, that depends on writes in a way that is not modelled."""

    at: P


class Action(NamedTuple):
    """A call to one of the rewriter's actions, as the program file states it."""

    name: str
    words: tuple[int, ...] = ()
    state: int = 0  # The identity of the element whose state it keeps.
    mappings: tuple[FlowMapping, ...] = ()


@dataclass(frozen=True)
class Calling(Event, Generic[P]):
    """The frame is at an action. Each output is where to go on, with a blank frame."""

    action: Action
    frame: Frame
    outputs: tuple[P | None, ...]
    next_hop: Term | None = None


DROPPED = Dropped()
Branches: TypeAlias = Iterable[tuple[P | Event, Set]]


class Machine(Generic[P]):
    """A machine is deterministic between events, so each position's outcomes divide all frames."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self._known: dict[P, dict[Event, Set]] = {}
        self._steps = 0

    def step(self, at: P) -> Branches[P]:
        raise NotImplementedError

    def rank(self, at: P) -> int:
        """The order of the walk: low for a position that leads to others, so that frames meet again."""
        raise NotImplementedError

    def pause(self, at: P) -> Branches[P]:
        """Before a read of a byte that writes have disturbed. Gateways change only IP options."""
        bare = self.space[IHL].equals(5) if at.frame.stamps else self.space.none
        unstamped = at._replace(frame=at.frame._replace(stamps=()))
        return [(unstamped, bare), (Reading(at._replace(watched=-1)), ~bare)]

    def outcomes(self, start: P | Event) -> dict[Event, Set]:
        if isinstance(start, Event):
            return {start: self.space.all}
        if start not in self._known:
            self._known[start] = self._walk(start)
        return self._known[start]

    def _walk(self, start: P) -> dict[Event, Set]:
        found: dict[Event, list[Set]] = {}
        waiting, queue = {start: [self.space.all]}, [(0, 0, 0, start)]
        visited: dict[tuple[P, bool, bool], Set] = {}
        while queue:
            at = heapq.heappop(queue)[-1]
            frames = self.space.union(waiting.pop(at))
            # A frame that is back with nothing changed but a TTL which nothing has read since, will
            # go round until that ends, or for ever.
            timeless = at._replace(frame=at.frame._replace(ttl=0, stamps=()))
            key = timeless, at.watched == at.frame.ttl, bool(at.frame.stamps)
            if (earlier := visited.get(key)) is None:
                visited[key] = frames
            else:
                found.setdefault(DROPPED, []).append(frames & earlier)
                frames, visited[key] = frames & ~earlier, frames | earlier
            for onward, guard in self.step(at) if frames.satisfiable() else ():
                self._steps += 1
                if not (part := frames & guard).satisfiable():
                    continue
                if isinstance(onward, Event):
                    found.setdefault(onward, []).append(part)
                    continue
                if onward not in waiting:
                    order = onward.frame.ttl, self.rank(onward), self._steps
                    heapq.heappush(queue, (*order, onward))
                waiting.setdefault(onward, []).append(part)
            if self._steps > MOST_STEPS:
                raise too_intricate("it has too many paths")
        joined = {event: self.space.union(parts) for event, parts in found.items()}
        return {event: frames for event, frames in joined.items() if frames.satisfiable()}

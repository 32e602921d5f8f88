"""Any switch's tables on sets of frames: priorities, ties, and what comes out at the end."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from chainfold.common.errors import Place
from chainfold.synthesizer.verify.symbolic.frame import Frame
from chainfold.synthesizer.verify.symbolic.space import Set, Space, Word
from chainfold.synthesizer.verify.symbolic.variables import Term

SET_BITS = 4
S = TypeVar("S", bound=Hashable)  # A frame's state on the way.
A = TypeVar("A", bound=Hashable)  # What an entry does.
T = TypeVar("T", bound=Hashable)


class Key(NamedTuple):
    """An entry's test of one field: the bits of `mask` make a number from `low` to `high`."""

    name: str
    low: int
    high: int
    mask: int = -1


class TableEntry(NamedTuple, Generic[A]):
    table: Hashable
    priority: int
    keys: tuple[Key, ...]
    action: A
    place: Place


Faults: TypeAlias = list[tuple[Place, str]]  # What a switch would refuse of a file, and where.


class SetNames(NamedTuple):
    """The address sets that the switch looks each address up in, in the order of their bits."""

    source: tuple[str, ...] = ()
    destination: tuple[str, ...] = ()


class Tag(NamedTuple):
    kind: int  # The tag's EtherType.
    value: int  # A VLAN id or an MPLS label.


class Output(NamedTuple):
    port: int
    tags: tuple[Tag, ...]  # Around the frame, the outermost first.
    frame: Frame | None  # None if it is mangled.


class Done(NamedTuple):
    outputs: tuple[Output, ...] = ()


Branches: TypeAlias = Iterable[tuple[S | Done, Set]]


class SwitchModel(Generic[S, A]):
    def __init__(self, space: Space, entries: Sequence[TableEntry[A]], sets: SetNames) -> None:
        self.space = space
        self.sets = sets
        self.entries = entries
        self.ties: dict[tuple[Place, Place], Set] = {}  # The frames that two entries both claim.
        self._tables: dict[Hashable, list[TableEntry[A]]] = {}
        for entry in sorted(entries, key=lambda entry: -entry.priority):
            self._tables.setdefault(entry.table, []).append(entry)
        self._names = {
            table: list(dict.fromkeys(key.name for entry in own for key in entry.keys))
            for table, own in self._tables.items()
        }
        self._divided: dict[Hashable, dict[A | None, Set]] = {}

    def start(self, port: int, frame: Frame, tags: tuple[Tag, ...]) -> Branches[S]:
        raise NotImplementedError

    def table(self, state: S) -> Hashable:
        raise NotImplementedError

    def key(self, state: S, name: str) -> Word:
        """The value of the field `name`. Equal values must be the same object, as they key a cache."""
        raise NotImplementedError

    def act(self, state: S, actions: Mapping[A | None, Set]) -> Branches[S]:
        """Where each action takes its frames. The action None stands for a miss."""
        raise NotImplementedError

    def entries_of(self, state: S) -> list[TableEntry[A]]:
        return self._tables.get(self.table(state), [])

    def reads(self, state: S) -> list[str]:
        return self._names.get(self.table(state), [])

    def matches(self, state: S) -> Iterator[tuple[TableEntry[A], Set]]:
        """The table's entries in falling priority, without those that cannot match in `state`."""
        words = {name: self.key(state, name) for name in self.reads(state)}
        known: dict[Key, Set] = {}
        for entry in self.entries_of(state):
            parts = []
            for key in entry.keys:
                if (part := known.get(key)) is None:
                    part = known[key] = words[key.name].between(key.low, key.high, key.mask)
                if not part.satisfiable():
                    break
                parts.append(part)
            else:
                match = self.space.all
                for part in sorted(parts, key=lambda part: -(part.node_level() or 0)):
                    match = part & match
                if match.satisfiable():
                    yield entry, match

    def branches(self, state: S) -> Branches[S]:
        key = self.table(state), *(self.key(state, name) for name in self.reads(state))
        if key not in self._divided:
            ranked = groupby(self.matches(state), key=lambda item: item[0].priority)
            levels = [self._level(list(group)) for _, group in ranked]
            levels.append({None: self.space.all})
            outcomes = self.space.first_match(levels)[1]
            self._divided[key] = {a: part for a, part in outcomes.items() if part.satisfiable()}
        return self.act(state, self._divided[key])

    def _level(self, group: list[tuple[TableEntry[A], Set]]) -> dict[A | None, Set]:
        """The frames for each action of entries with one priority. Where two overlap, either may win."""
        parts: dict[A | None, list[Set]] = {}
        for entry, match in group:
            parts.setdefault(entry.action, []).append(match)
        level = {action: self.space.union(matches) for action, matches in parts.items()}
        seen = self.space.none
        for action, frames in level.items() if len(level) > 1 else ():
            if (both := seen & frames).satisfiable():
                one, own = _first_meeting(both, (m for m in group if m[0].action == action))
                other, theirs = _first_meeting(own, (m for m in group if m[0].action != action))
                places = min(one.place, other.place), max(one.place, other.place)
                self.ties.setdefault(places, own & theirs)
            seen |= frames
        return level

    def results(
        self, starts: Branches[S], meaning: Callable[[Done], T], known: dict[S, dict[T, Set]]
    ) -> dict[T, Set]:
        """The frames for each `meaning` of what the switch sends. It works from the last table
        back, so that ways which mean the same are joined while their sets are still small. `known`
        caches the results for this `meaning`."""
        found: dict[T, list[Set]] = {}
        for state, part in starts:
            if not part.satisfiable():
                continue
            if isinstance(state, Done):
                found.setdefault(meaning(state), []).append(part)
                continue
            if state not in known:
                known[state] = self.results(self.branches(state), meaning, known)
            for result, frames in known[state].items():
                if (both := part & frames).satisfiable():
                    found.setdefault(result, []).append(both)
        return {result: self.space.union(parts) for result, parts in found.items()}

    def follow(self, starts: Branches[S], packet: Set) -> Iterator[TableEntry[A]]:
        """The entries that one packet hits."""
        while not isinstance(
            state := next(to for to, part in starts if (packet & part).satisfiable()), Done
        ):
            hits = (entry for entry, match in self.matches(state) if (packet & match).satisfiable())
            if entry := next(hits, None):
                yield entry
            starts = self.branches(state)

    def word_of(self, values: Iterable[tuple[int, Set]], bits: int) -> Word:
        """A number that each of these sets of frames has its own value of."""
        each = list(values)
        ones = (self.space.union(s for value, s in each if value >> n & 1) for n in range(bits))
        return self.interned(list(ones)[::-1])

    def set_bits(self, side: str, address: Term) -> Word:
        """What the set tables for "src" or "dst" say of `address`. The lowest bit is the first set's."""
        names = self.sets.source if side == "src" else self.sets.destination
        bits = [self.space.member(name, address) for name in names[:SET_BITS]]
        return self.interned([self.space.none] * (SET_BITS - len(bits)) + bits[::-1])

    def interned(self, bits: Sequence[Set]) -> Word:
        key = Word, *bits
        if key not in self.space.memo:
            self.space.memo[key] = Word(self.space, bits)
        word: Word = self.space.memo[key]
        return word


def _first_meeting(
    frames: Set, matches: Iterable[tuple[TableEntry[A], Set]]
) -> tuple[TableEntry[A], Set]:
    return next(found for found in matches if (found[1] & frames).satisfiable())

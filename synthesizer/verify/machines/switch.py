"""Any switch's tables on sets of frames: priorities, ties, and what comes out at the end."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from chainfold.common.errors import Place
from chainfold.synthesizer.verify.symbolic.frame import Frame
from chainfold.synthesizer.verify.symbolic.space import Set, Space, Word
from chainfold.synthesizer.verify.symbolic.variables import Term

SET_BITS = 4
_ADDRESSES = {"ip_src", "ip_dst", "src", "dst"}  # As OpenFlow and P4 name them.
S = TypeVar("S", bound="State")
A = TypeVar("A", bound=Hashable)  # What an entry does.
T = TypeVar("T", bound=Hashable)


class State(Hashable, Protocol):
    """A frame's state on the way."""

    @property
    def frame(self) -> Frame: ...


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
    # The top bit of a label's traffic class. None while it is still the copy of a bit of the DSCP.
    handed_on: bool | None = False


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
        self._addressed = {t for t, names in self._names.items() if _ADDRESSES.intersection(names)}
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
        holds = self._matcher(state)
        for entry in self.entries_of(state):
            if (match := holds(entry.keys)).satisfiable():
                yield entry, match

    def _matcher(self, state: S) -> Callable[[tuple[Key, ...]], Set]:
        words = {name: self.key(state, name) for name in self.reads(state)}
        known: dict[Key, Set] = {}

        def holds(keys: tuple[Key, ...]) -> Set:
            parts = []
            for key in keys:
                if (part := known.get(key)) is None:
                    part = known[key] = words[key.name].between(key.low, key.high, key.mask)
                if not part.satisfiable():
                    return part
                parts.append(part)
            match = self.space.all
            for part in sorted(parts, key=lambda part: -(part.node_level() or 0)):
                match = part & match
            return match

        return holds

    def branches(self, state: S) -> Branches[S]:
        key = self.table(state), *(self.key(state, name) for name in self.reads(state))
        if key not in self._divided:
            self._divided[key] = self._summarised(state) or self._divide(state)
        return self.act(state, self._divided[key])

    def _divide(self, state: S) -> dict[A | None, Set]:
        ranked = groupby(self.matches(state), key=lambda item: item[0].priority)
        levels = [self._level(list(group)) for _, group in ranked]
        levels.append({None: self.space.all})
        outcomes = self.space.first_match(levels)[1]
        return {action: part for action, part in outcomes.items() if part.satisfiable()}

    def _summarised(self, state: S) -> dict[A | None, Set]:
        """For an incremental proof, and a table that may hold a filter. Otherwise it is empty."""
        if not self.space.summaries or self.table(state) not in self._addressed:
            return {}
        entries, holds = self.entries_of(state), self._matcher(state)
        priorities = Counter([entry.priority for entry in entries])
        sharing = (entry for entry in entries if priorities[entry.priority] > 1)
        for _, group in groupby(sharing, key=lambda entry: entry.priority):
            # Ties fail the proof. Where there is none, any order of these entries is right.
            self._level([(entry, holds(entry.keys)) for entry in group])
        view = frozenset((name, self.key(state, name).bits) for name in self.reads(state))
        tests, actions = [entry.keys for entry in entries], [entry.action for entry in entries]
        return self.space.summaries.of_compiled(view, state.frame.ip, tests, holds, actions, None)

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

"""Works out the writes that change a switch's entries, in an order that is safe under traffic."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any, NamedTuple, TypeAlias

from chainfold.synthesizer.backends.entries import Changes, Entries, Instructions, Key

_Rule: TypeAlias = tuple[tuple[Any, ...], int]  # A match, and how many higher entries have it too.
_Level: TypeAlias = tuple[int | None, int | None]  # The priority before and after.


def differences(held: Entries, wanted: Changes) -> Changes:
    return {key: new for key, new in wanted.items() if held.get(key) != new}


def _priorities(entries: Entries) -> dict[_Rule, int]:
    seen: Counter[tuple[Any, ...]] = Counter()
    found = {}
    for _, priority, match in sorted(entries, key=lambda key: -key.priority):
        found[match, seen[match]] = priority
        seen[match] += 1
    return found


def _levels(held: Entries, wanted: Entries) -> dict[_Level, list[tuple[Any, ...]]]:
    before, after = _priorities(held), _priorities(wanted)
    levels: dict[_Level, list[tuple[Any, ...]]] = {}
    for rule in before | after:
        levels.setdefault((before.get(rule), after.get(rule)), []).append(rule[0])
    return levels


def _common_priorities(levels: list[_Level]) -> dict[_Level, int] | None:
    """One order for the old entries and the new together. None if they have been reordered."""
    kept = sorted((p, q) for p, q in levels if p is not None and q is not None)
    if any(low[1] > high[1] for low, high in pairwise(kept)):
        return None
    gone = sorted((p for p, q in levels if q is None and p is not None), reverse=True)
    new = sorted((q for p, q in levels if p is None and q is not None), reverse=True)
    found: dict[_Level, int] = {}
    last = -1
    for p, q in [*kept, (1 << 62, 1 << 62)]:
        while gone and gone[-1] < p:
            last = max(last + 1, gone[-1])
            found[gone.pop(), None] = last
        while new and new[-1] < q:
            last = max(last + 1, new[-1])
            found[None, new.pop()] = last
        last = found[p, q] = max(last + 1, p, q)
        if gone and gone[-1] == p:
            found[gone.pop(), None] = last
        if new and new[-1] == q:
            found[None, new.pop()] = last
    return found


class _Edit(NamedTuple):
    written: Entries
    deleted: Entries
    room: int  # For all that is written, before anything is deleted.
    has_moves: bool  # Some entries only change their priority.


def _edit_of(held: Entries, wanted: Entries) -> _Edit:
    written = {key: new for key, new in wanted.items() if held.get(key) != new}
    deleted = {key: held[key] for key in held.keys() - wanted.keys()}
    moves = {key.match for key in deleted}.intersection(key.match for key in written)
    return _Edit(written, deleted, sum(key not in held for key in written), bool(moves))


def _steps(entries: Entries, falling: bool) -> Iterator[Entries]:
    """One priority after another. Neighbours that all do the same may be written in any order."""
    step: Entries = {}
    does: set[Instructions] = set()
    keys = sorted(entries, key=lambda key: key.priority, reverse=falling)
    for _, level in groupby(keys, key=lambda key: key.priority):
        own = {key: entries[key] for key in level}
        does.update(own.values())
        if step and len(does) > 1:
            yield step
            step, does = {}, set(own.values())
        step |= own
    yield step


def room_in_place(held: Entries, wanted: Entries) -> int | None:
    """How many free entries `in_place` needs for one table. None if much of it has been reordered."""
    edit = _edit_of(held, wanted)
    if not edit.has_moves:
        return 1 + edit.room
    levels = _levels(held, wanted)
    if _common_priorities(list(levels)) is None:
        return 1 + edit.room if edit.room <= len(held) // 8 else None
    return 1 + sum(len(matches) for (p, _), matches in levels.items() if p is None)


def in_place(table: Any, held: Entries, wanted: Entries, room: int) -> Iterator[Changes]:
    """Steps between which every packet meets its old entry or its new one. `room` entries are free.

    New entries come from the top down, so one wins only once all above it are there. Old entries then go
    from the bottom up. If there is no room for two copies of those that stay and change their priority,
    these first move up a few at a time, to leave gaps, and the gaps close at the end.
    """
    edit = _edit_of(held, wanted)
    if edit.room <= room or not edit.has_moves:
        yield from _steps(edit.written, falling=True)
        yield from map(dict.fromkeys, _steps(edit.deleted, falling=False))
        return
    at_once = max(1, room - max(0, len(wanted) - len(held)))
    levels = _levels(held, wanted)
    shared = _common_priorities(list(levels))
    if shared is None:
        # Someone has reordered the table by hand, so no old behaviour is worth keeping.
        yield dict.fromkeys(held.keys() - wanted.keys())
        for priority in sorted({key.priority for key in wanted}, reverse=True):
            yield differences(held, {k: new for k, new in wanted.items() if k.priority == priority})
        return
    rising = sorted(((shared[level], *level, m) for level, m in levels.items()), key=lambda x: x[0])

    def move(
        matches: list[Any], source: int, target: int, entries: Entries, listed: int
    ) -> Iterator[Changes]:
        """Add each at the priority `target`, then delete it at `source`. `entries` has it at `listed`."""
        if source != target:
            for start in range(0, len(matches), at_once):
                some = matches[start : start + at_once]
                yield {Key(table, target, m): entries[Key(table, listed, m)] for m in some}
                yield {Key(table, source, m): None for m in some}

    for at, old, _, matches in reversed(rising):
        if old is not None:
            yield from move(matches, old, at, held, old)
    for at, old, new, matches in reversed(rising):
        if new is not None:
            yield {
                Key(table, at, match): wanted[Key(table, new, match)]
                for match in matches
                if old is None or held[Key(table, old, match)] != wanted[Key(table, new, match)]
            }
    for at, _, new, matches in rising:
        if new is None:
            yield {Key(table, at, match): None for match in matches}
    for at, _, new, matches in rising:
        if new is not None:
            yield from move(matches, at, new, wanted, new)

"""Works out the writes that change a switch's entries, in an order that is safe under traffic."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, TypeAlias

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


def in_same_order(old: Entries, new: Entries) -> bool:
    """Whether two tables have the same entries, and their priorities give each packet the same one."""
    levels = _levels(old, new)
    if any(None in level for level in levels) or _common_priorities(list(levels)) is None:
        return False
    table = next(iter(old)).table
    joined: dict[Any, list[set[Instructions]]] = {}
    for (p, q), matches in levels.items():
        before = [old[Key(table, p or 0, match)] for match in matches]
        if before != [new[Key(table, q or 0, match)] for match in matches]:
            return False
        joined.setdefault(q, []).append(set(before))
    return all(len(parts) == 1 or len(set().union(*parts)) == 1 for parts in joined.values())


def room_in_place(held: Entries, wanted: Entries) -> int | None:
    """How many free entries `in_place` needs for one table. None if it cannot promise a safe order."""
    levels = _levels(held, wanted)
    if _common_priorities(list(levels)) is None:
        return None
    return 1 + sum(len(matches) for (p, _), matches in levels.items() if p is None)


def in_place(table: Any, held: Entries, wanted: Entries, at_once: int) -> Iterator[Changes]:
    """Steps between which every packet meets its old entry or its new one.

    The entries that stay first move up, to leave gaps. New entries then come from the top down, so one wins
    only once all above it are there. Old entries go from the bottom up, and the gaps close.
    """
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

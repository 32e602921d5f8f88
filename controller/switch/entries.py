"""A switch's entries as plain values, whatever its protocol, and a safe order in which to change them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, TypeAlias

# A table, a priority and a match. `layouts` says what a match and a `Does` are for each protocol.
Key: TypeAlias = tuple[Any, int, tuple[Any, ...]]
Does: TypeAlias = tuple[Any, ...]
Rows: TypeAlias = dict[Key, Does]
Changes: TypeAlias = dict[Key, Does | None]  # None deletes. A switch may make them in any order.

_Rule: TypeAlias = tuple[tuple[Any, ...], int]  # A match, and how many higher rows have it too.
_Level: TypeAlias = tuple[int | None, int | None]  # The priority before and after.


def differences(held: Mapping[Key, Does], wanted: Mapping[Key, Does | None]) -> Changes:
    return {key: does for key, does in wanted.items() if held.get(key) != does}


def _priorities(rows: Rows) -> dict[_Rule, int]:
    seen: Counter[tuple[Any, ...]] = Counter()
    found = {}
    for _, priority, match in sorted(rows, key=lambda key: -key[1]):
        found[match, seen[match]] = priority
        seen[match] += 1
    return found


def _levels(held: Rows, wanted: Rows) -> dict[_Level, list[tuple[Any, ...]]]:
    before, after = _priorities(held), _priorities(wanted)
    levels: dict[_Level, list[tuple[Any, ...]]] = {}
    for rule in before | after:
        levels.setdefault((before.get(rule), after.get(rule)), []).append(rule[0])
    return levels


def _common_priorities(levels: list[_Level]) -> dict[_Level, int] | None:
    """One order for the old rows and the new together. None if they have been reordered."""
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


def in_same_order(old: Rows, new: Rows) -> bool:
    """Whether two tables have the same rows, and their priorities give each packet the same one."""
    levels = _levels(old, new)
    if any(None in level for level in levels) or _common_priorities(list(levels)) is None:
        return False
    table = next(iter(old))[0]
    joined: dict[Any, list[set[Does]]] = {}
    for (p, q), matches in levels.items():
        if any(old[table, p or 0, match] != new[table, q or 0, match] for match in matches):
            return False
        joined.setdefault(q, []).append({old[table, p or 0, match] for match in matches})
    return all(len(parts) == 1 or len(set().union(*parts)) == 1 for parts in joined.values())


def room_in_place(held: Rows, wanted: Rows) -> int | None:
    """How many free entries `in_place` needs for one table. None if it cannot promise a safe order."""
    levels = _levels(held, wanted)
    if _common_priorities(list(levels)) is None:
        return None
    return 1 + sum(len(matches) for (p, _), matches in levels.items() if p is None)


def in_place(table: Any, held: Rows, wanted: Rows, at_once: int) -> Iterator[Changes]:
    """Steps between which every packet meets its old row or its new one.

    The rows that stay first move up, to leave gaps. New rows then come from the top down, so one wins
    only once all above it are there. Old rows go from the bottom up, and the gaps close.
    """
    levels = _levels(held, wanted)
    shared = _common_priorities(list(levels))
    if (
        shared is None
    ):  # Someone has shuffled the table by hand, so no packet's fate is worth keeping.
        yield dict.fromkeys(held.keys() - wanted.keys())
        for priority in sorted({key[1] for key in wanted}, reverse=True):
            yield differences(held, {k: does for k, does in wanted.items() if k[1] == priority})
        return
    rising = sorted(((shared[level], *level, m) for level, m in levels.items()), key=lambda x: x[0])

    def moved(
        matches: list[Any], source: int, target: int, rows: Rows, own: int
    ) -> Iterator[Changes]:
        for start in range(0, len(matches) if source != target else 0, at_once):
            some = matches[start : start + at_once]
            yield {(table, target, match): rows[table, own, match] for match in some}
            yield {(table, source, match): None for match in some}

    for at, p, _, matches in reversed(rising):
        yield from moved(matches, p, at, held, p) if p is not None else ()
    for at, p, q, matches in reversed(rising):
        if q is not None:
            yield {
                (table, at, match): does
                for match in matches
                if (does := wanted[table, q, match])
                != (None if p is None else held[table, p, match])
            }
    for at, _, q, matches in rising:
        yield {(table, at, match): None for match in matches if q is None}
    for at, _, q, matches in rising:
        yield from moved(matches, at, q, wanted, q) if q is not None else ()

"""Deals shards to servers, and a server's shards to its cores."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def filled(owners: Sequence[T | None], members: Sequence[T]) -> list[T | None]:
    """Gives out the shards that have no owner, and moves no other."""
    result = list(owners)
    for start, end in _tiers(len(owners)) if members else ():
        counts = Counter(result[:end])
        for shard in range(start, end):
            if result[shard] is None:
                result[shard] = min(members, key=counts.__getitem__)
                counts[result[shard]] += 1
    return result


def evened(owners: Sequence[T | None], members: Sequence[T]) -> list[T | None]:
    """Leaves all with `members`, as evenly as can be, and moves few.

    A carrier NAT may use only the first 2, 4, 8... shards, so each such run is even too.
    """
    result: list[T | None] = []
    for start, end in _tiers(len(owners)):
        counts, (least, spare) = Counter(result), divmod(end, len(members))
        spare -= sum(counts[member] > least for member in members)
        for owner in owners[start:end]:
            keeps = owner in members and (
                counts[owner] < least or (counts[owner] == least and spare > 0)
            )
            if keeps:
                if counts[owner] == least:
                    spare -= 1
                counts[owner] += 1
            result.append(owner if keeps else None)
        result = filled(result, members)
    return result


def _tiers(count: int) -> list[tuple[int, int]]:
    return [(1 << n >> 1, min(count, 1 << n)) for n in range((count - 1).bit_length() + 1)]

"""Deals out a group's buckets so that flows keep their paths.

A flow's hash picks one of a fixed number of buckets, and the bucket names a member: a next hop, or a
port of a bundle. When members come and go, only as many buckets as need be change.
"""

import zlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

BUCKETS = 16
T = TypeVar("T")


def dealt(weights: Mapping[T, int], before: Sequence[T] = ()) -> tuple[T, ...]:
    """Buckets in proportion to the members' weights, as like those `before` as can be."""
    if len(weights) == 1:
        return tuple(weights)
    had = Counter(before)
    shares: Counter[T] = Counter()
    for _ in range(BUCKETS):  # Sainte-Laguë's method. A tie goes to the member that has the bucket.
        shares[
            max(weights, key=lambda m: (weights[m] / (2 * shares[m] + 1), had[m] > shares[m]))
        ] += 1
    kept: dict[int, T] = {}
    for bucket, member in enumerate(before if len(before) == BUCKETS else ()):
        if shares[member]:
            shares[member] -= 1
            kept[bucket] = member
    rest = shares.elements()
    return tuple(kept[bucket] if bucket in kept else next(rest) for bucket in range(BUCKETS))


def surviving(buckets: Sequence[T], alive: Collection[T]) -> tuple[T, ...]:
    """Each bucket of a failed member goes to the survivor that it ranks highest, so a second failure
    moves no other member's flows either. It is empty if none survives."""

    def heir(bucket: int) -> T:
        return max(alive, key=lambda member: _rank(bucket, member))

    return tuple(m if m in alive else heir(n) for n, m in enumerate(buckets)) if alive else ()


def _rank(bucket: int, member: object) -> int:
    """It is the same in every controller. The multiplication undoes a CRC's linearity."""
    return zlib.crc32(repr((bucket, member)).encode()) * 0x9E3779B1 % 2**32

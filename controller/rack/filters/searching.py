"""Finds the prefixes that overlap, in collections that may be large."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from itertools import islice

from chainfold.common.errors import counted
from chainfold.common.prefixes import MASKS, Prefix, address_of, length_of, prefix_of, prefix_text

MOST_NOTED = 20  # Prefixes of one request whose overlaps are pointed out.
_MOST_NAMED = 3


def last_inside(prefix: Prefix) -> Prefix:
    """As numbers, the prefixes inside `prefix` are those from it to this one."""
    return prefix_of(address_of(prefix) | ~MASKS[length_of(prefix)] & MASKS[32])


def around(prefix: Prefix, among: Container[Prefix]) -> Iterator[Prefix]:
    """The shorter prefixes that cover `prefix`, the shortest first."""
    shorter = (prefix_of(address_of(prefix), length) for length in range(length_of(prefix)))
    return (each for each in shorter if each in among)


def inside(prefix: Prefix, ordered: Sequence[Prefix]) -> Sequence[Prefix]:
    """Those of a sorted list that `prefix` covers, itself included."""
    return ordered[bisect_left(ordered, prefix) : bisect_right(ordered, last_inside(prefix))]


def overlapping(prefix: Prefix, among: Collection[Prefix]) -> list[Prefix]:
    """In the order of their addresses."""
    last = last_inside(prefix)
    return [*around(prefix, among), *sorted([each for each in among if prefix <= each <= last])]


def is_filled(prefix: Prefix, among: Collection[Prefix]) -> bool:
    """Whether each address of `prefix` is in one of `among`."""
    reached = address_of(prefix)  # The first address that is not known to be.
    for each in overlapping(prefix, among):
        if address_of(each) <= reached:
            reached = max(reached, address_of(last_inside(each)) + 1)
    return reached > address_of(last_inside(prefix))


def covered(prefixes: Iterable[Prefix], among: Container[Prefix]) -> list[dict[str, str]]:
    """For the API: the first few of `prefixes` that a shorter one of `among` covers."""
    pairs = ((prefix, next(around(prefix, among), None)) for prefix in islice(prefixes, 1000))
    found = ({"prefix": prefix_text(p), "by": prefix_text(by)} for p, by in pairs if by is not None)
    return list(islice(found, MOST_NOTED))


def named(prefixes: Collection[Prefix]) -> str:
    if 0 < len(prefixes) <= _MOST_NAMED:
        return ", ".join(map(prefix_text, sorted(prefixes)))
    return counted(len(prefixes), "prefix", "prefixes")

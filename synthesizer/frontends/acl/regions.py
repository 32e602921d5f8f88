"""The form that every reader produces: ordered rules over regions of header space.

A condition on a transport field always comes with `HAS_HEADER`, so that it contradicts `LATER`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple, TypeAlias

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl.words import Words, listed
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.filter_steps import Reject
from chainfold.synthesizer.model.match import (
    Condition,
    Match,
    between,
    blocks,
    equal,
    masked,
    match_of,
)

MAX_RULES = 250_000  # In one filter, with its groups, port lists and user chains written out.

HAS_HEADER = between(fields.DEPTH, fields.FIRST)  # A whole packet, or a first fragment.
LATER = equal(fields.DEPTH, fields.LATER_FRAGMENT)

Choice: TypeAlias = list[Match]  # Holds if any of its matches does.
Interval: TypeAlias = tuple[int, int]


class Region(NamedTuple):
    """The packets that meet `match`, and lie in none of `unless`."""

    match: Match = ()
    unless: tuple["Region", ...] = ()


@dataclass(frozen=True)
class Goto:
    """Goes on at a later stage of the filter: see `stages`."""

    stage: int


# A number permits, by that exit of the firewall, and None drops.
Outcome: TypeAlias = int | Reject | Goto | None


class FilterRule(NamedTuple):
    region: Region
    output: Outcome
    place: Place


def test(condition: Condition) -> Match:
    return (HAS_HEADER, condition) if condition.field.base == "transport" else (condition,)


def within(field: Field, intervals: Iterable[Interval]) -> Choice:
    """Matches a field against intervals. Address ranges become prefixes; other fields keep ranges."""
    kept = [(low, high) for low, high in intervals if low <= high]
    if field.bits > 16:
        return [(masked(field, *block),) for span in kept for block in blocks(*span, field.bits)]
    return [test(between(field, low, high)) for low, high in kept]


def gaps(intervals: Iterable[Interval], most: int) -> list[Interval]:
    """The numbers up to `most` that are in none of `intervals`."""
    found, start = [], 0
    for low, high in [*sorted(intervals), (most + 1, most + 1)]:
        if start < low:
            found.append((start, low - 1))
        start = max(start, high + 1)
    return found


def tos_byte(value: int, mask: int) -> Match:
    return masked(fields.DSCP, value >> 2, mask >> 2), masked(fields.ECN, value & 3, mask & 3)


def icmp_message(kind: int, code: int | None) -> Interval:
    """The values of `SPORT`, whose two bytes are an ICMP message's type and code."""
    return (kind << 8, kind << 8 | 255) if code is None else (kind << 8 | code,) * 2


def bits_of(mask: int) -> list[int]:
    return [1 << n for n in range(mask.bit_length()) if mask >> n & 1]


def size(choices: Sequence[Choice]) -> int:
    return prod(map(len, choices))


def combine(choices: Sequence[Choice], place: Place) -> Choice:
    """The matches that together hold where all of `choices` do."""
    check_size(size(choices), place)
    joined = (match_of(sum(parts, ())) for parts in product(*choices))
    return [match for match in joined if match is not None]


def check_size(count: int, place: Place) -> None:
    if count > MAX_RULES:
        cause = f"by this line, the filter expands to over {MAX_RULES:,} rules"
        remedy = "use smaller groups and lists, or split it into functions that follow each other"
        raise ChainfoldError(place, cause, remedy)


@lru_cache(1 << 16)
def intersect(one: Region, other: Region) -> Region | None:
    """The packets in both regions, or None if that is plainly empty."""
    if (match := match_of(one.match + other.match)) is None:
        return None
    unless: dict[Region, None] = {}
    for exception in one.unless + other.unless:
        if (inner := intersect(Region(match), exception)) is None:
            continue
        open_ = tuple(c for c in exception.match if match_of((*match, c)) != match)
        if not open_ and not inner.unless:
            return None
        unless[Region(open_, inner.unless)] = None
    return Region(match, tuple(unless))


def in_set(words: Words, name: str, address: Field, sets: Sequence[str]) -> Match:
    """The test that `address` lies in a set, which must be one of the chain's `sets`."""
    if name not in sets:
        remedy = f"the chain has {listed(sets)}" if sets else "declare it under the chain's 'sets'"
        raise words.error(f"there is no address set {quoted(name)}", remedy)
    return (equal(fields.member(name, address), 1),)


def assuming(region: Region, known: Mapping[Field, int]) -> Region | None:
    """`region` for packets whose fields have the `known` values, or None if it holds none of them."""
    if not all(c.holds(known[c.field]) for c in region.match if c.field in known):
        return None
    narrowed = (assuming(exception, known) for exception in region.unless)
    unless = tuple(exception for exception in narrowed if exception is not None)
    if Region() in unless:
        return None
    return Region(tuple(c for c in region.match if c.field not in known), unless)


def fields_of(region: Region) -> set[Field]:
    return {c.field for c in region.match}.union(*map(fields_of, region.unless))

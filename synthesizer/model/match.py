"""Conditions on one field, matches as conjunctions of them, and rules."""

from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from chainfold.common.errors import Place
from chainfold.synthesizer.model.fields import Field

T = TypeVar("T")


class Condition(NamedTuple):
    """`field & mask == value`, and `low <= field <= high`.

    Made by `condition`, so that an aligned block is always a mask, and a prefix is never combined
    with a range.
    """

    field: Field
    mask: int
    value: int
    low: int
    high: int

    @property
    def is_range(self) -> bool:
        return self.low > 0 or self.high < self.field.full

    def interval(self) -> tuple[int, int] | None:
        """The values as one interval, unless the mask has gaps."""
        free = self.field.full ^ self.mask
        if free & (free + 1):
            return None
        return max(self.low, self.value), min(self.high, self.value | free)

    def holds(self, number: int) -> bool:
        return number & self.mask == self.value and self.low <= number <= self.high


# At most one condition for each field, in the order of their ranks. The empty match is true.
Match: TypeAlias = tuple[Condition, ...]


class Rule(NamedTuple, Generic[T]):
    match: Match
    target: T
    place: Place | None = None


def condition(field: Field, mask: int, value: int, low: int, high: int) -> Condition | None:
    """The normal form of a condition, or None if no value meets it."""
    free = field.full ^ mask
    low, high = max(low, value), min(high, value | free)
    if low > high:
        return None
    if free & (free + 1):
        if (low, high) == (value, value | free):
            low, high = 0, field.full
        return Condition(field, mask, value, low, high)
    span = high - low
    if span & (span + 1) or low & span:
        return Condition(field, 0, 0, low, high)
    return Condition(field, field.full ^ span, low, 0, field.full)


def is_normal(match: Match) -> bool:
    """Whether it has one condition for each field, in order, and each value lies within its mask."""
    rank = -1
    for field, mask, value, _, _ in match:
        if field.rank <= rank or value & ~mask:
            return False
        rank = field.rank
    return True


def masked(field: Field, value: int, mask: int) -> Condition:
    return Condition(field, mask, value & mask, 0, field.full)


def equal(field: Field, value: int) -> Condition:
    return masked(field, value, field.full)


def between(field: Field, low: int, high: int | None = None) -> Condition:
    """A range that the caller knows not to be empty. It is open-ended by default."""
    found = condition(field, 0, 0, low, field.full if high is None else high)
    assert found
    return found


def match_of(conditions: Iterable[Condition]) -> Match | None:
    """The conjunction of `conditions`, or None if they contradict each other."""
    by_field: dict[Field, Condition] = {}
    for new in conditions:
        if (old := by_field.get(new.field)) is None:
            by_field[new.field] = new
            continue
        if (old.value ^ new.value) & old.mask & new.mask:
            return None
        low, high = max(old.low, new.low), min(old.high, new.high)
        both = condition(new.field, old.mask | new.mask, old.value | new.value, low, high)
        if both is None:
            return None
        by_field[new.field] = both
    kept = (c for c in by_field.values() if c.mask or c.is_range)
    return tuple(sorted(kept, key=lambda c: c.field.rank))


def find(match: Match, field: Field) -> Condition | None:
    return next((c for c in match if c.field is field), None)


def exact_value(match: Match, field: Field) -> int | None:
    found = find(match, field)
    return found.value if found and found.mask == field.full else None


def blocks(low: int, high: int, bits: int) -> Iterator[tuple[int, int]]:
    """Cover a range with the fewest aligned blocks, as (value, mask)."""
    while low <= high:
        size = min(low & -low or 1 << bits, 1 << ((high - low + 1).bit_length() - 1))
        yield low, (1 << bits) - size
        low += size


def as_masks(c: Condition) -> list[tuple[int, int]]:
    """A condition as (value, mask) alternatives."""
    parts = blocks(c.low, c.high, c.field.bits)
    return [(v | c.value, m | c.mask) for v, m in parts if not (v ^ c.value) & m & c.mask]

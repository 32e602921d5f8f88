"""Encodes what a rule matches, as the rewriter's classifier takes it. docs/formats.md has the words."""

from collections.abc import Iterator
from functools import lru_cache

from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import DPORT, DST, SPORT, SRC
from chainfold.synthesizer.model.match import Condition, Match

_FRAME, _TRANSPORT, _LANE, _LENGTH, _IP_VALID, _SET = range(6)  # Where a check reads.
_LANES = {SRC: 0, DST: 2, SPORT: 4, DPORT: 5, fields.PROTO: 6, fields.DEPTH: 7}


def match_words(match: Match, sets: dict[str, int]) -> list[int]:
    """A range for each of the key's eight 16-bit lanes, then checks for whatever else is read.

    `sets` numbers the address sets, and gains any that is new.
    """
    return _words_without_sets(match) or _words(match, sets)


@lru_cache(1 << 15)
def _words_without_sets(match: Match) -> list[int] | None:
    """A match that tests no set is written alike in any program."""
    return None if any(condition.field.address for condition in match) else _words(match, {})


def _words(match: Match, sets: dict[str, int]) -> list[int]:
    lanes = [0xFFFF0000] * 8
    checks: list[tuple[int, ...]] = []
    for condition in match:
        field = condition.field
        if field.address:
            table = sets.setdefault(field.set_name, len(sets))
            checks.append((_SET, table, field.address is DST, 1, condition.value, condition.value))
            continue
        if field not in _LANES:
            checks += _checks(condition)
            continue
        for lane, shift in enumerate(range((field.bits - 1) // 16 * 16, -1, -16), _LANES[field]):
            mask, value = condition.mask >> shift & 0xFFFF, condition.value >> shift & 0xFFFF
            free = ~mask & field.full & 0xFFFF
            low, high = value, value | free
            if field.bits <= 16:
                low, high = max(low, condition.low), min(high, condition.high)
            lanes[lane] = high << 16 | low
            if free & (free + 1):
                checks.append((_LANE, lane, 2, mask, value, value))
    return [*lanes, len(checks), *(word for check in checks for word in check)]


def _checks(condition: Condition) -> Iterator[tuple[int, ...]]:
    """(base, offset, size, mask, low, high): the masked big-endian value lies in the range."""
    field = condition.field
    if field is fields.IP_VALID:
        yield _IP_VALID, 0, 0, 1, condition.value, condition.value
        return
    base = {"frame": _FRAME, "transport": _TRANSPORT}.get(field.base, _LENGTH)
    offset, size = field.start // 8, (field.start % 8 + field.bits + 7) // 8
    shift = -(field.start + field.bits) % 8
    if condition.is_range:
        yield (
            base,
            offset,
            size,
            field.full << shift,
            condition.low << shift,
            condition.high << shift,
        )
    for at in range(0, size, 4):
        part = min(4, size - at)
        down, bits = 8 * (size - at - part), (1 << 8 * part) - 1
        mask, value = (x << shift >> down & bits for x in (condition.mask, condition.value))
        if mask:
            yield base, offset + at, part, mask, value, value

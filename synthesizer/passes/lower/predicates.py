"""Turns expressions over bytes into ordered rules over fields."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeAlias

from chainfold.common.errors import Place
from chainfold.synthesizer.ir.graph import Test
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.chain import LONG_FILTER
from chainfold.synthesizer.model.expressions import All, Compare, Expression, InSet, Not
from chainfold.synthesizer.model.match import (
    Condition,
    Match,
    Rule,
    between,
    equal,
    masked,
    match_of,
)

MAX_ALTERNATIVES = 256  # For one rule. Past it, the rule becomes tests of its own.
# A negated prefix is up to 32 alternatives, and a negated EtherType is beyond most switches. So a
# list with few negations tests each in a step of its own; later passes merge what is worth merging.
MAX_STEPS = 8

_Alternatives: TypeAlias = list[Match]


@dataclass(frozen=True)
class FrameLayout:
    """How an element sees a frame. This is known when compiling."""

    offset: int = 0  # Of the start of data, from the Ethernet header.
    marked: bool = False  # Whether the frame is known to be IPv4, with its header marked.


def lower_cases(
    cases: Sequence[tuple[Expression, int, Place | None]],
    default: int,
    layout: FrameLayout,
    add: Callable[[Test], int],
) -> int:
    """Make the tests for an ordered list of (condition, target, place). Return the first."""
    # A long list stays one test, so that an edit of it changes one table.
    in_steps = len(cases) < LONG_FILTER and sum(negates(case[0]) for case in cases) <= MAX_STEPS
    backwards: list[Rule[int]] = []
    for expression, target, place in reversed(cases):
        found = None if in_steps and negates(expression) else _holding(expression, layout)
        if found is not None:
            backwards += [Rule(match, target, place) for match in reversed(found)]
            continue
        rest = add(Test(tuple(reversed(backwards)), default))
        backwards, default = [], _in_steps(expression, target, rest, layout, place, add)
    return add(Test(tuple(reversed(backwards)), default))


@lru_cache(1 << 15)
def _holding(expression: Expression, layout: FrameLayout) -> _Alternatives | None:
    return _expand(expression, True, layout)


def negates(expression: Expression) -> bool:
    if isinstance(expression, Compare | InSet):
        return False
    return isinstance(expression, Not) or any(map(negates, expression.terms))


def _in_steps(
    expression: Expression,
    yes: int,
    no: int,
    layout: FrameLayout,
    place: Place | None,
    add: Callable[[Test], int],
) -> int:
    if isinstance(expression, Not):
        return _in_steps(expression.term, no, yes, layout, place, add)
    found = None if negates(expression) else _expand(expression, True, layout)
    if found is not None or isinstance(expression, Compare | InSet):
        return add(Test(tuple(Rule(match, yes, place) for match in found or ()), no))
    for term in reversed(expression.terms):
        step = _in_steps(term, yes, no, layout, place, add)
        yes, no = (step, no) if isinstance(expression, All) else (yes, step)
    return yes if isinstance(expression, All) else no


def _expand(expression: Expression, wanted: bool, layout: FrameLayout) -> _Alternatives | None:
    """Matches that together hold where `expression` is `wanted`. None if they are too many."""
    if isinstance(expression, Compare):
        return matches_for(expression, wanted, layout)
    if isinstance(expression, InSet):
        address = fields.SRC if expression.side == "src" else fields.DST
        return [(equal(fields.member(expression.name, address), int(wanted)),)]
    if isinstance(expression, Not):
        return _expand(expression.term, not wanted, layout)
    conjunction = isinstance(expression, All) == wanted
    result: _Alternatives = [()] if conjunction else []
    for term in expression.terms:
        part = _expand(term, wanted, layout)
        if part is None or (conjunction and len(result) * len(part) > MAX_ALTERNATIVES):
            return None
        if conjunction:
            result = [m for a in result for b in part if (m := match_of(a + b)) is not None]
        else:
            result += part
    return result


_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


@lru_cache(1 << 17)
def matches_for(test: Compare, wanted: bool, layout: FrameLayout) -> _Alternatives:
    """Matches that together hold where `test` is `wanted`."""
    base: Literal["frame", "transport"] = "transport" if test.base == "transport" else "frame"
    offset = test.offset + {"data": layout.offset, "ip": fields.ETHERNET_BYTES}.get(test.base, 0)
    end = offset + test.size
    if base == "transport":
        gauge, least = fields.DEPTH, fields.FIRST + end
    else:
        certain = fields.ETHERNET_BYTES + (20 if layout.marked else 0)
        gauge, least = fields.LENGTH, end if end > certain else 0
    # Each field with how far to shift it left to line it up with the compared bytes.
    parts = [(f, 8 * end - f.start - f.bits) for f in fields.fields_at(base, offset, test.size)]
    operator = test.operator if wanted else _OPPOSITE[test.operator]
    present = (between(gauge, least),) if least else ()
    found = (match_of((*present, *c)) for c in _relation(parts, test.mask, operator, test.value))
    absent = [(between(gauge, 0, least - 1),)] if least and not wanted else []
    return [match for match in found if match is not None] + absent


def _shifted(number: int, left: int) -> int:
    return number << left if left >= 0 else number >> -left


def _relation(
    parts: list[tuple[fields.Field, int]], mask: int, operator: str, value: int
) -> Iterator[list[Condition]]:
    """Alternatives for `bytes & mask OPERATOR value`."""

    def cube(value: int, mask: int) -> list[Condition]:
        return [masked(f, _shifted(value, -at), _shifted(mask, -at) & f.full) for f, at in parts]

    if operator == "==":
        yield cube(value, mask)
        return
    ranges = {
        "!=": [(0, value - 1), (value + 1, mask)],
        "<": [(0, value - 1)],
        "<=": [(0, value)],
        ">": [(value + 1, mask)],
        ">=": [(value, mask)],
    }[operator]
    for low, high in ((low, min(high, mask)) for low, high in ranges):
        if low > high:
            continue
        # Where the mask is the top of one small field, the comparison is a range on that field.
        step = mask & -mask
        whole = [(f, at) for f, at in parts if f.bits <= 16 and 1 << (f.bits + at) == mask + step]
        if whole and _shifted(step, -whole[0][1]):
            field, at = whole[0]
            first, beyond = -(-low // step) * step, (high // step + 1) * step
            if (least := _shifted(first, -at)) < (end := _shifted(beyond, -at)):
                yield [between(field, least, end - 1)]
        else:
            yield from (cube(v, m) for v, m in _masked_range(mask, low, high, 0, 0))


def _masked_range(
    free: int, low: int, high: int, value: int, mask: int
) -> Iterator[tuple[int, int]]:
    """Cover the numbers in a range that are `value` plus any of the bits `free`."""
    if low <= value and value | free <= high:
        yield value, mask
    elif value <= high and value | free >= low:
        top = 1 << (free.bit_length() - 1)
        yield from _masked_range(free ^ top, low, high, value, mask | top)
        yield from _masked_range(free ^ top, low, high, value | top, mask | top)

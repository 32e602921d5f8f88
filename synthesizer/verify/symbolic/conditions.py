"""The frames for which a filter's condition holds."""

from collections.abc import Iterable
from functools import lru_cache

from chainfold.synthesizer.model.expressions import All, Compare, Expression, InSet, Not
from chainfold.synthesizer.verify.symbolic.frame import Reader, Span
from chainfold.synthesizer.verify.symbolic.space import Set
from chainfold.synthesizer.verify.symbolic.variables import SHORTEST


def _span(test: Compare, start: int) -> Span:
    if test.base == "transport":
        return "transport", test.offset, test.size
    return "frame", test.offset + {"frame": 0, "data": start, "ip": SHORTEST}[test.base], test.size


def spans(expressions: Iterable[Expression], start: int) -> list[Span]:
    """The bytes that `expressions` read, when the element's data begins at byte `start`."""
    each = {_spans_of(expression, start): None for expression in expressions}
    return list(dict.fromkeys(span for own in reversed(each) for span in own))


@lru_cache(1 << 17)
def _spans_of(expression: Expression, start: int) -> tuple[Span, ...]:
    if isinstance(expression, Compare):
        return (_span(expression, start),)
    if isinstance(expression, InSet):
        return (("frame", 26 if expression.side == "src" else 30, 4),)
    terms = (expression.term,) if isinstance(expression, Not) else expression.terms
    return tuple(span for term in reversed(terms) for span in _spans_of(term, start))


class Holds:
    def __init__(self, reader: Reader, start: int = 0) -> None:
        self._reader = reader
        self._start = start

    def __call__(self, condition: Expression) -> Set:
        if isinstance(condition, Compare):
            return self._compare(condition)
        if isinstance(condition, InSet):
            return self._reader.member(condition.name, condition.side)
        if isinstance(condition, Not):
            return ~self(condition.term)
        if not isinstance(condition, All):
            return self._reader.space.union(map(self, condition.terms))
        result = self._reader.space.all
        for term in condition.terms:
            result &= self(term)
        return result

    def _compare(self, test: Compare) -> Set:
        base, offset, size = span = _span(test, self._start)
        value, most = test.value, test.mask
        low, high = {
            "<": (0, value - 1), "<=": (0, value), ">": (value + 1, most), ">=": (value, most),
        }.get(test.operator, (value, value))  # fmt: skip
        inside = self._reader.span(span).between(low, high, test.mask)
        present = self._reader.has(base, offset + size)
        return present & (~inside if test.operator == "!=" else inside)

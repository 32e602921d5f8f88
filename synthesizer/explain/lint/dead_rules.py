"""Finds the cases of an ordered list that decide nothing, and the cases that make them so.

The compiler prunes rules too, but it owes no reasons, and may pass over a costly rule in silence.
Every question here is whether some cases cover a set of packets. It is answered by taking one packet
of the set, finding a case that has it, and subtracting only that case. So a rule that is needed is
usually proved so by the first packet.
"""

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Literal, NamedTuple

from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.model.chain import Branch
from chainfold.synthesizer.model.expressions import All, Compare, Expression, InSet, Not
from chainfold.synthesizer.model.fields import DST, SRC, Field, member
from chainfold.synthesizer.model.match import Match, equal, match_of
from chainfold.synthesizer.passes.lower.predicates import FrameLayout, matches_for
from chainfold.synthesizer.passes.prune.redundancy import MAX_RULES, Overlaps, members_of

# Work is counted in packets tried and cases compared, so the same input gives the same findings.
MAX_WORK_FOR_ONE = 600
MAX_WORK = 150_000  # For one list.


class Dead(NamedTuple):
    kind: Literal["shadowed", "redundant", "duplicate"]
    covers: tuple[int, ...]  # The rules that take the dead rule's packets, or would get them.
    to_default: bool = False  # Some of its packets would go to the default drop.
    needs_gone: tuple[int, ...] = ()  # Dead rules that would come to life without it.


class Verdicts(NamedTuple):
    dead: dict[int, Dead]  # By position. All of them can be removed together.
    unexamined: int = 0


class _TooCostly(Exception):
    pass


def dead_cases(branch: Branch, headers: Headers) -> Verdicts:
    if len(branch.cases) > MAX_RULES:
        return Verdicts({}, len(branch.cases))
    return _List(branch, headers).verdicts()


class _List:
    """Examines one list. A set of its cases is an integer with a bit for each position."""

    def __init__(self, branch: Branch, headers: Headers) -> None:
        self._headers = headers
        self._cases = branch.cases
        self._layout = FrameLayout(marked=branch.needs_ip)
        self._compares: dict[Compare | InSet, list[Match]] = {}
        self._read: dict[Field, None] = {}
        self._overlaps = Overlaps([self._hull(case.condition) for case in branch.cases])
        self._sets: dict[int, HeaderSet] = {}
        self._work = self._limit = 0

    def verdicts(self) -> Verdicts:
        dead: dict[int, Dead] = {}
        by_output: dict[int | None, int] = {}
        kept = unexamined = 0
        for index in reversed(range(len(self._cases))):
            output = self._cases[index].output
            self._limit = min(self._work + MAX_WORK_FOR_ONE, MAX_WORK)
            try:
                verdict = self._verdict(index, kept, by_output.get(output, 0))
            except _TooCostly:
                verdict, unexamined = None, unexamined + 1
            if verdict:
                dead[index] = verdict
            else:
                kept |= 1 << index
            by_output[output] = by_output.get(output, 0) | 1 << index
        return Verdicts(dead, unexamined)

    def _verdict(self, index: int, kept: int, alike: int) -> Dead | None:
        self._spend()
        own, drops = self._set(index), self._cases[index].output is None
        if drops and index == len(self._cases) - 1 and own.valid():
            return None  # It spells out the default, as most lists do.
        near = self._overlaps.of(index)
        earlier, later = near & (1 << index) - 1, near >> index + 1 << index + 1
        if (covers := self._cover(own, earlier)) is not None:
            return Dead("shadowed", covers)
        successors = later & alike & kept
        if (covers := self._cover(own, earlier | successors)) is None and not drops:
            return None
        exposed = []
        for rival in members_of(later & ~alike):
            self._spend()
            if self._cover(own & self._set(rival), earlier | successors & (1 << rival) - 1) is None:
                if kept >> rival & 1:
                    return None
                exposed.append(rival)
        named = tuple(other for other in covers or () if other > index)
        return Dead("redundant", named, covers is None, tuple(exposed))

    def _cover(self, packets: HeaderSet, among: int) -> tuple[int, ...] | None:
        """Some of the cases `among` that together have all of `packets`, if there are such."""
        found = []
        while packets.satisfiable():
            if not among:
                return None
            self._spend()
            packet = {field: self._headers.example(packets, field) for field in self._read}
            alone = self._headers.of(*(equal(field, value) for field, value in packet.items()))
            for other in members_of(self._overlaps.of_packet(packet) & among):
                if (self._set(other) & alone).satisfiable():
                    break
                self._spend()
            else:
                return None
            packets &= ~self._set(other)
            found.append(other)
        return self._fewest(found) if found[1:] else tuple(found)

    def _fewest(self, covers: Sequence[int]) -> tuple[int, ...]:
        """`covers` without the cases that lie wholly within the last one."""
        outside = ~self._set(covers[-1])
        needed = (c for c in covers[:-1] if (self._set(c) & outside).satisfiable())
        return tuple(sorted([*needed, covers[-1]]))

    def _spend(self) -> None:
        self._work += 1
        if self._work > self._limit:
            raise _TooCostly

    def _set(self, index: int) -> HeaderSet:
        if index not in self._sets:
            self._sets[index] = self._packets(self._cases[index].condition)
        return self._sets[index]

    def _packets(self, expression: Expression) -> HeaderSet:
        headers = self._headers
        if isinstance(expression, Compare | InSet):
            return headers.union(headers.of(*match) for match in self._matches(expression))
        if isinstance(expression, Not):
            return ~self._packets(expression.term)
        terms = map(self._packets, expression.terms)
        if isinstance(expression, All):
            return reduce(and_, terms, headers.all)
        return headers.union(terms)

    def _hull(self, expression: Expression) -> Match:
        """A match that has every packet of `expression`. It also notes which fields are read."""
        if isinstance(expression, Not):
            self._hull(expression.term)
            return ()
        if isinstance(expression, Compare | InSet):
            parts = self._matches(expression)
        else:
            parts = [self._hull(term) for term in expression.terms]
        if isinstance(expression, All):
            return match_of(condition for part in parts for condition in part) or ()
        return tuple(c for c in parts[0] if all(c in part for part in parts[1:])) if parts else ()

    def _matches(self, test: Compare | InSet) -> list[Match]:
        """A set may come to hold any address, so its members now make no rule dead."""
        if test not in self._compares:
            if isinstance(test, InSet):
                found: list[Match] = [
                    (equal(member(test.name, SRC if test.side == "src" else DST), 1),)
                ]
            else:
                found = matches_for(test, True, self._layout)
            self._compares[test] = found
            for condition in (c for match in found for c in match):
                if condition.field not in self._read:
                    self._read[condition.field] = None
                    self._headers.of(condition)  # An unnamed byte has no variables until then.
        return self._compares[test]

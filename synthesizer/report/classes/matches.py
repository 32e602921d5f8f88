"""Finds the matches that lead to a class, by walking the plan's first-match lists.

A match is the conjunction of the rules on one path to the class's leaf, less the earlier rules that
overlap it. The work for each class is limited, so a list of any length costs about one reading.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from heapq import merge
from itertools import accumulate
from operator import or_
from typing import NamedTuple

from chainfold.common.errors import Place
from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.ir.plan import Decision, Node, bottom_up
from chainfold.synthesizer.ir.shared_rules import SharedRules
from chainfold.synthesizer.model.match import Match, Rule, match_of
from chainfold.synthesizer.passes.prune.decisions import numbered

MOST_EXCEPTIONS = 60  # Of one match.
LEAST_COMPARED = 300  # Earlier rules of a list that are checked for an overlap with a match.
_MOST_LISTS = 100  # On one path. A longer one ends the search, well before Python's stack would.
_SET_COST = 10  # Working out a set of headers costs about as much as this many comparisons.


class MatchPath(NamedTuple):
    """The packets that meet `match` and none of `exceptions`."""

    packets: HeaderSet
    match: Match = ()
    exceptions: tuple[Rule[Node], ...] = ()
    places: tuple[Place, ...] = ()  # Of the rules that make up `match`.
    uncompared: int = 0  # Earlier rules that may take some of `packets`, but were not checked.
    lists: int = 0  # How many lists the path has passed.


class _Index(NamedTuple):
    """A list's rules by target. Targets are numbered, and the default is number 0."""

    outcomes: Sequence[int]  # The target of each rule, and then of the default.
    positions: dict[int, list[int]]  # The rules that have each target.


class Matches:
    """Each search spends from `budget`, and ends early once that is not positive."""

    def __init__(self) -> None:
        self.headers = Headers()
        self.budget = 0
        self._indexes: dict[object, _Index] = {}
        self._targets: dict[Decision, Sequence[Node]] = {}
        self._ways_from: dict[Decision, dict[Node, list[int]]] = {}

    def leaves(self, node: Node) -> list[Node]:
        return list(self._ways(node)) if isinstance(node, Decision) else [node]

    def reaches(self, node: Node, leaf: Node) -> bool:
        return leaf in self._ways(node) if isinstance(node, Decision) else node == leaf

    def paths(self, node: Node, leaf: Node, so_far: MatchPath) -> Iterator[MatchPath]:
        """The ways in which packets of `so_far` get from `node` to `leaf`, in the rules' order."""
        if not isinstance(node, Decision):
            if node == leaf:
                yield so_far
            return
        positions = self._index(node).positions
        for position in merge(*(positions.get(n, ()) for n in self._ways(node).get(leaf, ()))):
            if so_far.lists == _MOST_LISTS:
                self.budget = 0
            if self.budget <= 0:
                return
            rule = node.rules[position] if position < len(node.rules) else Rule((), node.default)
            longer = self._extended(so_far, node, position, rule, leaf)
            if longer and longer.packets.satisfiable():
                yield from self.paths(rule.target, leaf, longer)

    def _extended(
        self, path: MatchPath, node: Decision, position: int, rule: Rule[Node], leaf: Node
    ) -> MatchPath | None:
        """`path` followed by `rule`, which is at `position` in the list of `node`."""
        self.budget -= 1
        if (match := match_of(path.match + rule.match)) is None:
            return None
        self.budget -= _SET_COST
        packets, exceptions = path.packets & self.headers.of(*rule.match), list(path.exceptions)
        (outcomes, positions), targets = self._index(node), self._targets[node]
        # An earlier rule is no exception if it sends its packets the same way, or to the leaf.
        harmless = {outcomes[position], *(n for n in self._ways(node)[leaf] if targets[n] == leaf)}
        compared, most = 0, min(position, max(LEAST_COMPARED, self.budget // 20))
        while compared < most and packets.satisfiable() and len(exceptions) < MOST_EXCEPTIONS:
            earlier = node.rules[compared]
            if outcomes[compared] not in harmless and match_of(match + earlier.match) is not None:
                if (rest := packets & ~self.headers.of(*earlier.match)) != packets:
                    packets = rest
                    exceptions.append(earlier)
                self.budget -= _SET_COST
            compared += 1
        self.budget -= compared
        uncompared = path.uncompared + position - compared
        places = (*path.places, rule.place) if rule.place else path.places
        for own in (positions.get(outcome, []) for outcome in harmless):
            uncompared -= bisect_left(own, position) - bisect_left(own, compared)
        return MatchPath(packets, match, tuple(exceptions), places, uncompared, path.lists + 1)

    def simplified(self, path: MatchPath, given: HeaderSet) -> MatchPath:
        """`path` without the conditions and exceptions that say nothing about packets in `given`."""
        match = self._essential(path.match, given)
        given &= self.headers.of(*match)
        taken = [given & self.headers.of(*rule.match) for rule in path.exceptions]
        earlier = list(accumulate(taken, or_, initial=self.headers.none))
        later, kept = self.headers.none, []
        for n, rule in reversed(list(enumerate(path.exceptions))):
            if (taken[n] & ~(earlier[n] | later)).satisfiable():
                later |= taken[n]
                kept.append(rule._replace(match=self._essential(rule.match, given)))
        return path._replace(match=match, exceptions=tuple(reversed(kept)))

    def _essential(self, match: Match, given: HeaderSet) -> Match:
        return tuple(c for c in match if (given & ~self.headers.of(c)).satisfiable())

    def _ways(self, root: Decision) -> dict[Node, list[int]]:
        """For each leaf under `root`, the numbers of the targets of `root` that lead to it."""
        if root not in self._ways_from:
            for node in bottom_up([root]):
                if isinstance(node, Decision) and node not in self._ways_from:
                    self._index(node)
                    ways: dict[Node, list[int]] = {}
                    for number, target in enumerate(self._targets[node]):
                        for leaf in self.leaves(target):
                            ways.setdefault(leaf, []).append(number)
                    self._ways_from[node] = ways
        return self._ways_from[root]

    def _index(self, node: Decision) -> _Index:
        """A very long list is indexed once, however many decisions share it."""
        rules = node.rules
        key = rules.shared if isinstance(rules, SharedRules) else node
        if isinstance(rules, SharedRules):
            self._targets[node] = rules.targets
        if key not in self._indexes:
            if isinstance(rules, SharedRules):
                outcomes = [*(rule.target for rule in rules.shared.rules), 0]
            else:
                shape, self._targets[node] = numbered(rules, node.default)
                outcomes = [*shape.outcomes, 0]
            positions: dict[int, list[int]] = {}
            for position, outcome in enumerate(outcomes):
                positions.setdefault(outcome, []).append(position)
            self._indexes[key] = _Index(outcomes, positions)
        return self._indexes[key]

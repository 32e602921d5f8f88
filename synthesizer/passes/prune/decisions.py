"""Builds decisions: as short as they can be, merged with their neighbours, and shared."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import TypeVar

from chainfold.common.errors import Place
from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.ir.plan import Decision, Drop, Edit, Emit, Node, bottom_up
from chainfold.synthesizer.ir.shared_rules import LONG, RuleList, SharedRules
from chainfold.synthesizer.model.fields import TTL
from chainfold.synthesizer.model.match import Match, Rule, find, match_of
from chainfold.synthesizer.passes.prune.redundancy import PruneCache, Shape, needed_rules

T = TypeVar("T")

SMALL_LIST = 1000  # Longer lists are pruned once, not again after every change.
SMALL_SET = 5000  # The most BDD nodes in a set of packets that a list is pruned against.
DESPERATE = 64  # The growth that is allowed when a switch has too few tables for any less.
SHARED_COPY = 64  # The longest list worth copying into one of several parents.


def numbered(rules: Sequence[Rule[Node]], default: Node) -> tuple[Shape, list[Node]]:
    """The shape of a list, and the target that each number stands for."""
    numbers = {default: 0}
    by_identity = {id(rule[1]): rule[1] for rule in rules}  # Spares hashing a leaf for every rule.
    known = {key: numbers.setdefault(target, len(numbers)) for key, target in by_identity.items()}
    outcomes = [known[id(rule[1])] for rule in rules]
    return Shape(tuple([rule[0] for rule in rules]), tuple(outcomes)), list(numbers)


class Decisions:
    """Makes every decision of one synthesis, so that equal ones are the same object."""

    def __init__(
        self,
        headers: Headers,
        kept: frozenset[Place] = frozenset(),
        cache: PruneCache | None = None,
    ) -> None:
        """A rule from one of the places `kept` stays a rule of its own, though it decides nothing."""
        self.headers = headers
        self.kept = kept
        self._cache = cache
        self._known: dict[tuple[object, ...], Decision] = {}
        self._known_long: dict[SharedRules[Node], Decision] = {}
        # Keyed by the id() of the rules. Each value holds them, so that the id is not reused.
        self._shared_lists: dict[tuple[int, int], tuple[object, RuleList, tuple[int, ...]]] = {}
        self._needed: dict[tuple[Shape, HeaderSet], list[int]] = {}

    def keeps(self, rules: Sequence[Rule[Node]]) -> bool:
        return bool(self.kept) and any(rule.place in self.kept for rule in rules)

    def _is_small(self, rules: Sequence[Rule[Node]]) -> bool:
        return len(rules) <= SMALL_LIST and not self.headers.is_editable(rules)

    def make(
        self, rules: Sequence[Rule[Node]], default: Node, reach: HeaderSet | None = None
    ) -> Node:
        """A node that treats the packets in `reach` as `rules` do.

        With no `reach` it is right for every packet, and a long list is taken as already pruned.
        """
        if self.keeps(rules):
            rules = tuple(rules[: _catch_all(rules) + 1])
            return self._known.setdefault((rules, default), self._new(rules, default))
        if (end := _catch_all(rules)) < len(rules):
            rules, default = rules[:end], rules[end].target
        shape, targets = numbered(rules, default)
        if len(targets) == 1:
            return default
        small = self._is_small(rules)
        if small or reach is not None:
            usable = reach is not None and small and reach.node_count() <= SMALL_SET
            within = reach if reach is not None and usable else self.headers.all
            if (needed := self._needed.get((shape, within))) is None:
                if self._cache and not small:
                    needed = self._cache.needed_rules(self.headers, shape)
                else:
                    bare = [Rule(*rule) for rule in zip(*shape, strict=True)]
                    needed = needed_rules(self.headers, bare, 0, within)
                self._needed[shape, within] = needed
            if len(needed) < len(rules):
                rules = [rules[index] for index in needed]
                shape, targets = numbered(rules, default)
        if not rules:
            return default
        return self._known.setdefault((shape, tuple(targets)), self._new(rules, default))

    def _new(self, rules: Sequence[Rule[Node]], default: Node) -> Decision:
        return Decision(tuple(rules), default, self.headers.is_editable(rules))

    def make_long(
        self, rules: tuple[Rule[int], ...], default: int, targets: dict[int, Node]
    ) -> Node:
        """Like `make`, for a very long list. A number that is not in `targets` gets no packet."""
        if (id(rules), default) not in self._shared_lists:
            end = _catch_all(rules)
            last = rules[end].target if end < len(rules) else default
            needed = needed_rules(self.headers, rules[:end], last, self.headers.all)
            pruned = RuleList.of((rules[n] for n in needed), last)
            self._shared_lists[id(rules), default] = rules, *pruned
        _, shared, numbers = self._shared_lists[id(rules), default]
        return self._long(shared, tuple(targets.get(number, Drop()) for number in numbers))

    def _long(self, shared: RuleList, targets: tuple[Node, ...]) -> Node:
        if len(set(targets)) == 1:
            return targets[0]
        rules = SharedRules(shared, targets)
        if len(rules) <= LONG:
            return self.make(list(rules), targets[0])
        return self._known_long.setdefault(rules, Decision(rules, targets[0]))

    def rebuild(
        self,
        roots: Sequence[Node],
        change: Callable[[Rule[Node]], Rule[Node] | None],
        substitute: Callable[[Node], Node] = lambda node: node,
    ) -> list[Node]:
        """Pass every node under `roots` through `substitute`, and every rule through `change`."""
        new: dict[Node, Node] = {}
        changed_lists: dict[RuleList, tuple[RuleList, tuple[Node, ...]]] = {}
        for node in bottom_up(roots):
            new[node] = substitute(node)
            if not isinstance(node, Decision) or new[node] is not node:
                continue
            if isinstance(old := node.rules, SharedRules):
                if old.shared not in changed_lists:
                    changed_lists[old.shared] = _changed(old.shared, len(old.targets), change)
                shared, more = changed_lists[old.shared]
                new[node] = self._long(shared, (*(new[target] for target in old.targets), *more))
            else:
                changed = _without_repeats(filter(None, map(change, _retargeted(node, new))))
                new[node] = self._remade(node, changed, new[node.default])
        return [new[root] for root in roots]

    def merge(self, roots: Sequence[Node], growth: int, free: int) -> list[Node]:
        """Join each decision with those after it, where that takes at most `growth` times the rules,
        or at most `free` rules. Every packet keeps its leaf."""
        nodes = bottom_up(roots)
        parents = Counter(t for n in nodes if isinstance(n, Decision) for t in n.targets)
        parents.update(set(roots))
        new: dict[Node, Node] = {}
        for node in nodes:
            new[node] = node
            if not isinstance(node, Decision):
                continue
            if isinstance(node.rules, SharedRules):
                new[node] = self._long(node.rules.shared, tuple(new[t] for t in node.rules.targets))
                continue
            merged = self._remade(node, _retargeted(node, new), new[node.default])
            for old in node.targets:
                child = new[old]
                if not (isinstance(child, Decision) and isinstance(merged, Decision)):
                    continue
                if parents[old] == 1 or len(child.rules) <= SHARED_COPY * growth:
                    merged = self._absorb(merged, child, growth, free)
            new[node] = merged
        return [new[root] for root in roots]

    def _remade(self, old: Decision, rules: Sequence[Rule[Node]], default: Node) -> Node:
        long = len(rules) == len(old.rules) and not self._is_small(rules)
        same = long and default == old.default and all(map(operator.is_, rules, old.rules))
        return old if same else self.make(rules, default)

    def _absorb(self, parent: Decision, child: Decision, growth: int, free: int) -> Node:
        allowed = max(free, (len(parent.rules) + len(child.rules) + 1) * growth)
        too_long = len(parent.rules) + len(child.rules) > LONG
        if too_long or (self.keeps(parent.rules) and self.keeps(child.rules)):
            return parent
        ways = [rule.match for rule in parent.rules if rule.target is child]
        if parent.default is child:
            ways.append(())
        if free and all(map(_expires, ways)):
            return parent  # The free rules are for lists that ordinary packets meet.
        editable = sum(self.headers.is_editable(own.rules) for own in (parent, child))
        if editable and growth < DESPERATE and (ways != [()] or editable == 2):
            return parent  # Such a list stays as it is, but for a short one's rules at either end.
        uses = len(ways)
        if not uses or len(parent.rules) + uses * len(child.rules) > max(allowed, SMALL_LIST):
            return parent
        rules: list[Rule[Node]] = []
        for rule in parent.rules:
            if rule.target is not child:
                rules.append(rule)
                continue
            for inner in child.rules:
                if (both := match_of(rule.match + inner.match)) is not None:
                    place = rule.place if rule.place in self.kept else inner.place or rule.place
                    rules.append(Rule(both, inner.target, place))
            rules.append(rule._replace(target=child.default))
        if parent.default is child:
            merged = self.make([*rules, *child.rules], child.default)
        else:
            merged = self.make(rules, parent.default)
        return parent if isinstance(merged, Decision) and len(merged.rules) > allowed else merged


def _catch_all(rules: Sequence[Rule[T]]) -> int:
    """The index of the first rule that matches everything, or else the number of rules."""
    return next((n for n, rule in enumerate(rules) if not rule.match), len(rules))


def _expires(match: Match) -> bool:
    """Whether a match is only for packets whose TTL ends here."""
    ttl = find(match, TTL)
    return ttl is not None and ttl.interval() == (0, 1)


def _without_repeats(rules: Iterable[Rule[T]]) -> list[Rule[T]]:
    """Neighbours become equal when they lose the conditions that set them apart."""
    return [rule for rule, _ in groupby(rules)]


def _changed(
    shared: RuleList, count: int, change: Callable[[Rule[Node]], Rule[Node] | None]
) -> tuple[RuleList, tuple[Node, ...]]:
    """A shared list after `change`, and the targets that this adds to the `count` that it had."""
    stand_ins: tuple[Node, ...] = tuple(Emit(Edit(), -1 - number) for number in range(count))
    numbers: dict[Node, int] = {stand_in: number for number, stand_in in enumerate(stand_ins)}
    rules, same = [], True
    for old, rule in zip(shared.rules, SharedRules(shared, stand_ins), strict=True):
        if (new := change(rule)) is rule:
            rules.append(old)
            continue
        same = False
        if new:
            rules.append(Rule(new.match, numbers.setdefault(new.target, len(numbers)), new.place))
    return shared if same else RuleList(tuple(_without_repeats(rules))), tuple(numbers)[count:]


def _retargeted(decision: Decision, new: dict[Node, Node]) -> Sequence[Rule[Node]]:
    if all(new[target] == target for target in decision.targets):
        return decision.rules
    by_identity = {id(rule.target): rule.target for rule in decision.rules}
    targets = {identity: new[target] for identity, target in by_identity.items()}
    return [Rule(match, targets[id(target)], place) for match, target, place in decision.rules]

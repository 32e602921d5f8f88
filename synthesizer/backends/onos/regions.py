"""Splits rule lists by port region, for a switch that must encode each port range as masks.

A rule with two ranges costs the product of their masks, and a list pays that again for every such
rule. A small decision on the ports pays it once. It leads to a copy of the list for each region, in
which the ranges that cover the region need no test, and the rules that miss it are gone.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import TypeAlias

from chainfold.synthesizer.backends.openflow.dialect import TRANSPORTS
from chainfold.synthesizer.ir.plan import Decision, Node, bottom_up
from chainfold.synthesizer.model.fields import DPORT, PROTO, SPORT
from chainfold.synthesizer.model.match import (
    Condition,
    Match,
    Rule,
    as_masks,
    between,
    equal,
    exact_value,
    match_of,
)
from chainfold.synthesizer.passes.place.portranges import Range
from chainfold.synthesizer.passes.prune.decisions import Decisions

MOST_CUTS = 6  # On the way to one region.
TRIED_RANGES = 8  # For each cut.

_PORTS = (SPORT, DPORT)
_Region: TypeAlias = tuple[Range, ...]  # A range for each of `_PORTS`.
_Uses: TypeAlias = Counter[Match]  # How many rules have just these conditions on the ports.
_EVERYWHERE: _Region = tuple((0, field.full) for field in _PORTS)


def split_by_ports(roots: list[Node], decisions: Decisions) -> list[Node]:
    """Nodes that treat every packet as `roots` do. It assumes that the switch can see each rule."""
    new: dict[Node, Node] = {}

    def replaced(node: Node) -> Node:
        return new.get(node, node) if isinstance(node, Decision) else node

    for node in bottom_up(roots):
        if not isinstance(node, Decision):
            continue
        rules, default = node.rules, replaced(node.default)
        if any(target in new for target in node.targets):
            rules = [rule._replace(target=replaced(rule.target)) for rule in rules]
            new[node] = decisions.make(rules, default)
        if len(regions := _regions(rules)) > 1:
            new[node] = _split(rules, default, regions, decisions)
    return [replaced(root) for root in roots]


def _split(
    rules: Sequence[Rule[Node]], default: Node, regions: list[_Region], decisions: Decisions
) -> Node:
    front: list[Rule[Node]] = []
    with_ports = [rule for rule in rules if _may_have_ports(rule.match)]
    for region in regions:
        kept = [
            rule._replace(match=match)
            for rule in with_ports
            if (match := _inside(rule.match, region)) is not None
        ]
        # Without their ranges, many rules hide each other.
        copy = decisions.make(kept, default, decisions.headers.all)
        for protocol in TRANSPORTS:
            match = match_of((equal(PROTO, protocol), *_bounds(region)))
            assert match is not None
            front.append(Rule(match, copy))
    others = [rule for rule in rules if exact_value(rule.match, PROTO) not in TRANSPORTS]
    return decisions.make(front, decisions.make(others, default))


def _may_have_ports(match: Match) -> bool:
    return exact_value(match, PROTO) in (None, *TRANSPORTS)


def _regions(rules: Sequence[Rule[Node]]) -> list[_Region]:
    """Regions that together cover all ports: just one, if splitting saves nothing."""
    if not any(c.is_range and c.field in _PORTS for rule in rules for c in rule.match):
        return [_EVERYWHERE]
    matches = [rule.match for rule in rules if _may_have_ports(rule.match)]
    uses = Counter(tuple(c for c in match if c.field in _PORTS) for match in matches)
    regions = list(_cut(_EVERYWHERE, uses, MOST_CUTS))
    # A rule for any protocol is also needed in the list for those that have no ports.
    again = sum(exact_value(match, PROTO) is None for match in matches)
    split = again + sum(_cost(region, uses) for region in regions)
    return regions if split < _entries(uses) else [_EVERYWHERE]


def _cut(region: _Region, uses: _Uses, cuts: int) -> Iterator[_Region]:
    """Cut at the ends of the range that saves most, and so on in each part."""
    uses = _within(uses, region)
    waste: Counter[Condition] = Counter()
    for match, count in uses.items():
        waste.update({c: count * (_masks(match) - 1) for c in match if c.is_range})
    choices = [[region]]
    choices += [_parts(region, c) for c, _ in waste.most_common(TRIED_RANGES if cuts else 0)]
    best = min(choices, key=lambda parts: sum(_cost(part, uses) for part in parts))
    for part in best:
        yield from _cut(part, uses, cuts - 1) if len(best) > 1 else [part]


def _parts(region: _Region, by: Condition) -> list[_Region]:
    axis = _PORTS.index(by.field)
    low, high = region[axis]
    edges = sorted({low, high + 1, *(e for e in (by.low, by.high + 1) if low < e <= high)})
    return [(*region[:axis], (a, b - 1), *region[axis + 1 :]) for a, b in pairwise(edges)]


def _cost(region: _Region, uses: _Uses) -> int:
    """The entries that lead to the region, and those of its list."""
    return len(TRANSPORTS) * _masks(_bounds(region)) + _entries(_within(uses, region))


def _entries(uses: _Uses) -> int:
    return sum(count * _masks(match) for match, count in uses.items())


@lru_cache(1 << 12)
def _masks(match: Match) -> int:
    return prod(len(as_masks(condition)) for condition in match)


def _bounds(region: _Region) -> Match:
    return tuple(between(field, *ends) for field, ends in zip(_PORTS, region, strict=True))


def _within(uses: _Uses, region: _Region) -> _Uses:
    found: _Uses = Counter()
    for match, count in uses.items():
        if (left := _inside(match, region)) is not None:
            found[left] += count
    return found


def _inside(match: Match, region: _Region) -> Match | None:
    """What is left to test of `match` in `region`, or None if nothing there meets it."""
    kept = []
    for condition in match:
        if condition.field in _PORTS and (own := condition.interval()):
            low, high = region[_PORTS.index(condition.field)]
            if own[1] < low or high < own[0]:
                return None
            if own[0] <= low and high <= own[1]:
                continue
        kept.append(condition)
    return tuple(kept)

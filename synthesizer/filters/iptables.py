"""Flattens a built-in iptables chain, and the user chains that it reaches, into one list.

A jump is replaced by the chain's rules, narrowed to the jump's packets. That leaves each RETURN as
a skip over the rest of its chain, which is resolved in the cheaper of two ways: the rules after the
jump are copied for the returning packets, or the skipped rules get those packets as an exception.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from chainfold.synthesizer.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.filters.iptables_rules import VERDICTS, ParsedRule, parse_rule
from chainfold.synthesizer.filters.iptables_table import BUILT_IN, RuleChain, filter_table
from chainfold.synthesizer.filters.regions import (
    FilterRule,
    Region,
    check_size,
    combine,
    intersect,
    size,
)
from chainfold.synthesizer.filters.words import Line, Words

MAX_NESTING = 32
MAX_WORK = 600_000  # Pairs of rules compared.
MAX_REPEATS = 16  # Of a chain or a RETURN, for the alternatives of the rules that lead to it.
COPIES_PER_EXCEPTION = 16  # About what an exception costs once its negation is written out.


@dataclass
class _Slot:
    """Rules that decide, or a RETURN of the packets in `skips` to the slot numbered `end`."""

    rules: list[FilterRule]
    place: Place
    skips: Region | None = None
    end: int = 0


def read(
    lines: Iterable[Line], whole: Place, name: str, devices: Mapping[str, str | None]
) -> list[FilterRule]:
    chains = filter_table(lines, whole)
    if name.upper() not in BUILT_IN:
        cause = f"{quoted(name)} is not a built-in chain"
        raise ChainfoldError(whole, cause, f"set 'chain' to one of {', '.join(BUILT_IN)}")
    chain = chains[name.upper()]
    if not chain.place.line and not chain.rules:
        cause = f"the filter table says nothing of chain {name.upper()}"
        raise ChainfoldError(whole, cause, "set 'chain' to the built-in chain that has the rules")
    flattener = _Flattener(chains, devices)
    flattener.inline((name.upper(),), Region())
    policy = FilterRule(Region(), 0 if chain.accepts else None, chain.place)
    return flattener.resolve(policy)


class _Flattener:
    def __init__(self, chains: dict[str, RuleChain], devices: Mapping[str, str | None]) -> None:
        self._chains, self._devices = chains, devices
        self._user_chains = chains.keys() - BUILT_IN
        self._parsed: dict[str, list[tuple[ParsedRule, list[Region]]]] = {}
        self._slots: list[_Slot] = []
        self._work = self._written = 0

    def inline(self, path: tuple[str, ...], context: Region, repeats: int = 1) -> None:
        """Add slots for the last chain of `path`, which the packets in `context` enter."""
        returns = []
        for rule, regions in self._rules(path[-1]):
            self._spend(1, rule.place)
            if rule.target not in VERDICTS and repeats * len(regions) > MAX_REPEATS:
                regions = [_union(regions)]
            for region in regions:
                if (packets := self._intersect(context, region, rule.place)) is None:
                    continue
                if rule.target in self._user_chains:
                    _check_jump(path, rule)
                    self.inline((*path, rule.target), packets, repeats * len(regions))
                elif rule.target in VERDICTS:
                    decided = FilterRule(packets, VERDICTS[rule.target], rule.place)
                    self._slots.append(_Slot([decided], rule.place))
                if rule.goes_to or rule.target == "RETURN":  # -g is a jump and then a RETURN.
                    returns.append(_Slot([], rule.place, packets))
                    self._slots.append(returns[-1])
                check_size(len(self._slots), rule.place)
        for slot in returns:
            slot.end = len(self._slots)

    def resolve(self, policy: FilterRule) -> list[FilterRule]:
        slots = self._slots
        slots.append(_Slot([policy], policy.place))
        # By where they end, the slots that a RETURN skips, up to the nearest RETURN so far. Those of
        # its siblings are left out, since they treat the returning packets as it would.
        skipped: dict[int, tuple[int, list[_Slot]]] = {}
        for index in reversed(range(len(slots))):
            slot = slots[index]
            if slot.skips is not None:
                nearest, between = skipped.get(slot.end, (slot.end, []))
                between += slots[index + 1 : nearest]
                skipped[slot.end] = index, between
                self._resolve_return(slot, slot.skips, between)
        rules = [rule for slot in slots for rule in slot.rules]
        check_size(len(rules), policy.place)
        return rules

    def _resolve_return(self, slot: _Slot, packets: Region, skipped: list[_Slot]) -> None:
        self._spend(len(skipped) // 8, slot.place)
        in_the_way = [
            (other, n)
            for other in skipped
            for n, rule in enumerate(other.rules)
            if self._intersect(Region(rule.region.match), packets, slot.place) is not None
        ]
        if not in_the_way:
            return
        copies = self._copies(slot, packets, COPIES_PER_EXCEPTION * len(in_the_way))
        if copies is not None:
            slot.rules = copies
            return
        for other, n in in_the_way:
            region = other.rules[n].region
            excepted = Region(region.match, (*region.unless, packets))
            other.rules[n] = other.rules[n]._replace(region=excepted)
            self._spend(len(excepted.unless) // 64, slot.place)

    def _copies(self, slot: _Slot, packets: Region, most: int) -> list[FilterRule] | None:
        """What the rules from the RETURN's end on do with its packets, unless that is too long."""
        copies = []
        for index in range(slot.end, len(self._slots)):
            self._spend(not self._slots[index].rules, slot.place)
            for rule in self._slots[index].rules:
                if (region := self._intersect(packets, rule.region, slot.place)) is not None:
                    copies.append(rule._replace(region=region))
                    if len(copies) > most:
                        return None
                    if region == packets:
                        return copies
        return copies

    def _rules(self, name: str) -> list[tuple[ParsedRule, list[Region]]]:
        if name not in self._parsed:
            parsed = []
            for words, place in self._chains[name].rules:
                if rule := parse_rule(Words(words, place), self._user_chains, self._devices):
                    self._written += size(rule.choices)
                    check_size(self._written, place)
                    parsed.append(rule)
            self._parsed[name] = [
                (rule, [Region(match, rule.unless) for match in combine(rule.choices, rule.place)])
                for rule in parsed
            ]
        return self._parsed[name]

    def _intersect(self, one: Region, other: Region, place: Place) -> Region | None:
        self._spend(1 + 3 * sum(1 + len(r.unless) for r in one.unless + other.unless), place)
        return intersect(one, other)

    def _spend(self, work: int, place: Place) -> None:
        self._work += work
        if self._work > MAX_WORK:
            cause = f"writing out the user chains takes over {MAX_WORK:,} steps"
            raise ChainfoldError(
                place, cause, "jump to large chains from fewer rules, or use fewer RETURNs"
            )


def _union(regions: list[Region]) -> Region:
    """One region for a rule's alternatives: what they share, unless it lies in none of them."""
    shared = tuple(c for c in regions[0].match if all(c in other.match for other in regions))
    in_none = Region((), tuple(Region(region.match) for region in regions))
    return Region(shared, (*regions[0].unless, in_none))


def _check_jump(path: tuple[str, ...], rule: ParsedRule) -> None:
    if rule.target in path:
        cause = f"chain {quoted(rule.target)} jumps back to itself"
        raise ChainfoldError(rule.place, cause, "remove this rule")
    if len(path) > MAX_NESTING:
        raise ChainfoldError(
            rule.place, f"user chains nest over {MAX_NESTING} deep", "flatten them"
        )

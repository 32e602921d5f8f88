"""Flattens a built-in iptables chain, and the user chains that it reaches, into one list.

A jump is replaced by the chain's rules, narrowed to the jump's packets. That leaves each RETURN as
a skip over the rest of its chain, which is resolved in the cheaper of two ways: the rules after the
jump are copied for the returning packets, or the skipped rules get those packets as an exception.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl.iptables.rules import (
    REWRITES,
    VERDICTS,
    ParsedRule,
    parse_rule,
    refused_target,
)
from chainfold.synthesizer.frontends.acl.iptables.table import BUILT_IN, Table
from chainfold.synthesizer.frontends.acl.regions import (
    FilterRule,
    Region,
    check_size,
    combine,
    intersect,
    size,
)
from chainfold.synthesizer.frontends.acl.words import Words
from chainfold.synthesizer.model.fields import Field

MAX_NESTING = 32
MAX_WORK = 600_000  # Pairs of rules compared.
MAX_REPEATS = 16  # Copies of a chain or a RETURN, one for each alternative of the jump to it.
COPIES_PER_EXCEPTION = 16  # About what an exception costs once its negation is written out.

_SOURCE_NAT = ("SNAT", "MASQUERADE", "NETMAP")


class Access(NamedTuple):
    """A rule that tests a header field on the way to a verdict, or that rewrites one."""

    field: Field
    writes: bool
    place: Place


@dataclass
class _Slot:
    """Rules that decide, or a RETURN of the packets in `skips` to the slot numbered `end`."""

    rules: list[FilterRule]
    place: Place
    skips: Region | None = None
    end: int = 0
    doubt: ChainfoldError | None = None  # Set if the rule has a match that is not understood.
    rewrites: tuple[Field, ...] = ()

    @property
    def regions(self) -> list[Region]:
        return [rule.region for rule in self.rules] if self.skips is None else [self.skips]


class Flattener:
    """Flattens one built-in chain. Call either `rules` or `drops`, once."""

    def __init__(
        self, chains: Table, table: str, hook: str, devices: Mapping[str, str | None]
    ) -> None:
        self._chains, self._table, self._hook, self._devices = chains, table, hook, devices
        self._user_chains = chains.keys() - BUILT_IN[table]
        self._parsed: dict[str, list[tuple[ParsedRule, list[Region]]]] = {}
        self._slots: list[_Slot] = []
        self._work = self._written = 0
        self.accesses: list[Access] = []  # In the order in which a packet meets them.

    def rules(self) -> list[FilterRule]:
        """The chain as a first-match list that ends with its policy."""
        self._inline((self._hook,), Region())
        chain = self._chains[self._hook]
        policy = FilterRule(Region(), 0 if chain.accepts else None, chain.place)
        self._slots.append(_Slot([policy], policy.place))
        if self._table != "filter":
            self._keep_what_bears_on_drops()
        for slot in self._slots:
            tested = dict.fromkeys(field for region in slot.regions for field in _tested(region))
            self.accesses += [Access(field, False, slot.place) for field in tested]
            self.accesses += [Access(field, True, slot.place) for field in slot.rewrites]
        return self._resolve(policy)

    def drops(self) -> list[FilterRule]:
        """The rules that drop, each without the packets that an earlier rule accepts."""
        accepted: list[Region] = []
        drops = []
        for rule in self.rules():
            if rule.output is not None:
                accepted.append(rule.region)
            elif self._table == "nat":
                cause = "the nat table sees only a connection's first packet, and cannot filter"
                raise ChainfoldError(rule.place, cause, "move this to the filter table")
            elif region := self._intersect(rule.region, Region((), tuple(accepted)), rule.place):
                drops.append(rule._replace(region=region))
        return drops

    def _inline(
        self,
        path: tuple[str, ...],
        context: Region,
        repeats: int = 1,
        jump_doubt: ChainfoldError | None = None,
    ) -> None:
        """Add slots for the last chain of `path`, which the packets in `context` enter."""
        returns = []
        for rule, regions in self._rules(path[-1]):
            self._spend(1, rule.place)
            doubt = jump_doubt or rule.doubt
            if rule.target not in VERDICTS and repeats * len(regions) > MAX_REPEATS:
                regions = [_union(regions)]
            for region in regions:
                if (packets := self._intersect(context, region, rule.place)) is None:
                    continue
                if rule.target in self._user_chains:
                    _check_jump(path, rule)
                    self._inline((*path, rule.target), packets, repeats * len(regions), doubt)
                elif rule.target in VERDICTS:
                    answers = rule.target == "REJECT" and self._table == "filter"
                    outcome = rule.answer if answers else VERDICTS[rule.target]
                    decided = FilterRule(packets, outcome, rule.place)
                    self._slots.append(_Slot([decided], rule.place, doubt=doubt))
                elif rule.target in REWRITES:
                    self._slots.append(_Slot([], rule.place, rewrites=REWRITES[rule.target]))
                elif rule.target != "RETURN":
                    raise refused_target(rule)
                if rule.goes_to or rule.target == "RETURN":  # -g is a jump and then a RETURN.
                    returns.append(_Slot([], rule.place, packets, doubt=doubt))
                    self._slots.append(returns[-1])
                check_size(len(self._slots), rule.place)
        for slot in returns:
            slot.end = len(self._slots)

    def _keep_what_bears_on_drops(self) -> None:
        """An ACCEPT or a RETURN matters only if a later rule would drop some of its packets.

        The others are emptied, so that what they match need not be understood.
        """
        later_drops: list[Region] = []
        doubt = None
        for slot in reversed(self._slots):
            if any(rule.output is None for rule in slot.rules):
                later_drops += slot.regions
            elif not any(
                self._intersect(region, dropped, slot.place)
                for region in slot.regions
                for dropped in later_drops
            ):
                if slot is not self._slots[-1]:  # The policy stays, for a RETURN to reach.
                    slot.rules, slot.skips = [], None
                continue
            doubt = slot.doubt or doubt
        if doubt:
            raise doubt

    def _resolve(self, policy: FilterRule) -> list[FilterRule]:
        slots = self._slots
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
        """Copies of the rules after a RETURN, narrowed to its packets. None if there are over `most`."""
        copies = []
        for index in range(slot.end, len(self._slots)):
            if not self._slots[index].rules:
                self._spend(1, slot.place)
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
                    parsed.append(self._in_this_table(rule))
                    if self._table != "filter" and _ends_its_chain(parsed[-1]):
                        break
            self._parsed[name] = [
                (rule, [Region(match, rule.unless) for match in combine(rule.choices, rule.place)])
                for rule in parsed
            ]
        return self._parsed[name]

    def _in_this_table(self, rule: ParsedRule) -> ParsedRule:
        if self._table == "filter":
            if rule.target not in (*VERDICTS, "RETURN") and rule.target not in self._user_chains:
                raise refused_target(rule)
            if rule.doubt:
                raise rule.doubt
        # The source is translated after the last table that can drop.
        is_last = self._table == "nat" and self._hook in ("INPUT", "POSTROUTING")
        return rule._replace(target="ACCEPT") if is_last and rule.target in _SOURCE_NAT else rule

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


def _ends_its_chain(rule: ParsedRule) -> bool:
    takes_all = not (rule.choices or rule.unless or rule.doubt)
    return takes_all and (rule.goes_to or rule.target in (*VERDICTS, "RETURN"))


def _tested(region: Region) -> Iterator[Field]:
    yield from (c.field for c in region.match if c.mask or c.is_range)
    for exception in region.unless:
        yield from _tested(exception)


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

"""Builds a firewall's translations around its filter. Each direction has Linux's order:

    arrive -> undo the other direction's SNAT, or else DNAT -> filter
    leave  -> undo the other direction's DNAT, or else SNAT -> the device

A reply must meet no translation rule. So a connection that is not translated, but whose replies
would match a rule, gets a flow that changes nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from chainfold.synthesizer.frontends.acl.regions import (
    FilterRule,
    Interval,
    Region,
    fields_of,
    test,
    within,
)
from chainfold.synthesizer.frontends.acl.stages import DNAT, Filter
from chainfold.synthesizer.frontends.acl.translations import Translate
from chainfold.synthesizer.frontends.yaml import nat_rules
from chainfold.synthesizer.frontends.yaml.nat_choice import Chosen, NatRule, Untranslated
from chainfold.synthesizer.frontends.yaml.nat_table import FORWARD, REPLY, Parts, Table, Way
from chainfold.synthesizer.model.chain import NO_LINE, WELL_KNOWN_PORTS, Forward, Pattern
from chainfold.synthesizer.model.conntrack import ConnectionTable, State
from chainfold.synthesizer.model.fields import DPORT, DST, ICMP, PROTO, SPORT, TCP, UDP, Field
from chainfold.synthesizer.model.filter_steps import NoNewFlow, Reject
from chainfold.synthesizer.model.match import between, equal, masked

KIND = 17  # The byte of paint that has a packet's `Kind`.


class Kind(IntEnum):
    PLAIN = 0
    DNAT = 1  # A rule translates its destination.
    SNAT_REPLY = 2  # It came to an address of the other direction's SNAT.
    ANSWER = 3  # The filter made it, to reject a packet of one of the first two kinds.


_HIGH_PORTS, _IDENTIFIERS = (1024, 65535), (1, 65535)
_TCP, _UDP, _ICMP = (Region((equal(PROTO, number),)) for number in (TCP, UDP, ICMP))
_PING = Region((*_ICMP.match, *test(masked(SPORT, 8 << 8, 0xFF00))))
# The checksums of DCCP and UDP-Lite cover the addresses, and no flow can have protocol 0.
_UNTRANSLATABLE = [_ICMP, *(Region((equal(PROTO, number),)) for number in (0, 33, 136))]
_UNCHANGED = Pattern(None, None, None, None, FORWARD, REPLY)


class Side(NamedTuple):
    """One direction of the firewall."""

    name: str
    device: str  # By which its packets leave.
    filter: Filter | None
    chosen: Chosen
    early: Sequence[FilterRule]  # Drops that come before any translation.


def add_translations(
    parts: Parts, sides: tuple[Side, Side], settings: ConnectionTable, is_tracked: bool
) -> None:
    """Adds `arrive@WAY`, which leads to the filter's `filter@WAY`, and `leave@WAY`, for each way."""
    pairs = sides, sides[::-1]
    ends = {
        (own.name, is_source): _End(parts, own, other, is_source, is_tracked)
        for own, other in pairs
        for is_source in (False, True)
    }
    for own, other in pairs:
        way, device = own.name, f"to@{own.device}"
        destination, source = ends[way, False], ends[way, True]
        snat, dnat = ends[other.name, True].table, ends[other.name, False].table
        filtering = f"filter@{way}"
        # What comes to an address that only SNAT uses, and is no reply, is not for the other side.
        public = (
            _public(other.chosen.source) if own.chosen.forwards and other.chosen.forwards else []
        )
        unsolicited = [(region, None, NO_LINE) for region in public]
        passed = parts.choice(f"unsolicited@{way}", unsolicited, filtering)

        replies = f"to@{other.device}", f"source@{other.name}"
        onward = destination.finish(settings, (filtering, passed), replies)
        onward = parts.paint(f"destination@{way}", KIND, Kind.PLAIN, onward)
        if snat:
            onward = snat.replies
            if public := _public(other.chosen.source):
                painted = parts.paint(f"public@{way}", KIND, Kind.SNAT_REPLY, onward)
                ways = [(region, painted, NO_LINE) for region in public]
                onward = parts.choice(f"public@{way}", ways, onward) or onward
            ways = [(r, snat.not_a_reply(), NO_LINE) for r in nat_rules.untracked(own.filter)]
            onward = parts.choice(f"untracked@{way}", ways, onward) or onward
        early = own.early
        first = parts.choice(f"early@{way}", [(r.region, None, r.place) for r in early], onward)
        parts.add(f"arrive@{way}", "Null", Forward(), [first])

        replies = f"filter@{other.name}", f"destination@{other.name}"
        onward = parts.by_paint(
            f"source@{way}",
            KIND,
            Kind.ANSWER,
            device,
            source.finish(settings, (device, device), replies),
        )
        parts.add(f"leave@{way}", "Null", Forward(), [dnat.replies if dnat else onward])
    for side in sides:
        parts.declare(f"arrive@{side.name}")
        parts.declare(f"leave@{side.name}")


def _public(rules: Sequence[NatRule]) -> list[Region]:
    """The packets that are sent to an address which these rules give as a source."""
    ranges = {
        to.addresses: None for _, to, _ in rules if isinstance(to, Translate) and to.addresses
    }
    return [Region(match) for match in within(DST, ranges)]


def _is_complete(verdicts: Sequence[tuple[FilterRule, bool]]) -> bool:
    return bool(verdicts) and verdicts[-1][0].region == Region()


class _End:
    """The rules for the destinations of one direction, or for its sources, and their table."""

    def __init__(
        self, parts: Parts, own: Side, other: Side, is_source: bool, is_tracked: bool
    ) -> None:
        self._parts, self._own, self._other = parts, own, other
        self._is_source, self._is_tracked = is_source, is_tracked
        self._name = f"{'snat' if is_source else 'dnat'}@{own.name}"
        self.table = Table(self._name, is_before_filter=not is_source)
        self._rules = own.chosen.source if is_source else own.chosen.destination
        # The rules that the replies to this direction meet at the same end of the filter.
        self._opposite = other.chosen.destination if is_source else other.chosen.source
        self._painted: dict[str, str] = {}
        self._translates = any(isinstance(rule.to, Translate) for rule in self._rules)
        self._protected = [
            (region, matches and not self._never_passes(region))
            for region, matches in nat_rules.with_matching_replies(self._opposite)
        ]
        has_flows = self._translates or any(matches for _, matches in self._protected)
        self._first = self._list() if has_flows else None

    def finish(
        self, settings: ConnectionTable, requests: tuple[str, str | None], replies: tuple[str, str]
    ) -> str | None:
        """Adds the table, and returns the element for requests to start at: see `Table.add_to`."""
        if self.table:
            self.table.add_to(self._parts, settings, self._first, requests, replies)
            return self.table.requests
        ways = [
            (region, requests[1] if to is Untranslated.EXEMPT else None, place)
            for region, to, place in nat_rules.settled(self._rules, is_dnat=False)
        ]
        return self._parts.choice(f"rules@{self._name}", ways, requests[1])

    def _list(self) -> str | None:
        passed, protected, diverted = self.table.untranslated(), self._protected, None
        if self._translates and not nat_rules.reads_only_flows([r.region for r in self._rules]):
            # A later packet may match another rule than the first did, so every flow must be known.
            passed, protected = self.table.known_or_untranslated(), [(Region(), True)]
            diverted = self.table.known_or_dropped()
        if not self._is_source:
            protected = [*((region, False) for region in _public(self._opposite)), *protected]
        ways: list[Way] = [
            (region, self._unchanged(region, passed) if is_protected else passed, NO_LINE)
            for region, is_protected in protected
        ]
        exempt = self._choice(ways, passed)
        plain = self._rules_for(exempt, diverted, is_dnat=False)
        if self._is_source and any(DNAT in fields_of(rule.region) for rule in self._rules):
            dnat = self._rules_for(exempt, diverted, is_dnat=True)
            return self._parts.by_paint(f"kind@{self._name}", KIND, Kind.DNAT, dnat, plain)
        return plain

    def _rules_for(self, exempt: str | None, diverted: str | None, is_dnat: bool) -> str | None:
        untracked = [] if self._is_source else nat_rules.untracked(self._own.filter)
        ways: list[Way] = [(region, self.table.untranslated(), NO_LINE) for region in untracked]
        for region, to, place in nat_rules.settled(self._rules, is_dnat):
            if isinstance(to, Translate):
                ways.append((region, self._translate(region, to), place))
            else:
                ways.append((region, exempt if to is Untranslated.EXEMPT else diverted, place))
        return self._choice(ways, exempt)

    def _unchanged(self, region: Region, passed: str) -> str | None:
        onward = self._by_protocol(
            region, self.table.flow(_UNCHANGED), _UNCHANGED, _UNCHANGED, passed
        )
        return self._if_it_may_pass(region, {}, onward, passed)

    def _translate(self, region: Region, to: Translate) -> str | None:
        ways: list[Way] = []
        for packets, address in nat_rules.by_address(to, self._is_source):
            if self._is_source:
                ways.append((packets, self._new_source(region, to, address), NO_LINE))
            else:
                ways.append((packets, self._new_destination(region, to, address), NO_LINE))
        onward = self._choice(ways, None)
        if self._is_source or not onward:
            return onward
        if onward not in self._painted:
            name = f"kind@{self._name}@{len(self._painted)}"
            self._painted[onward] = self._parts.paint(name, KIND, Kind.DNAT, onward)
        return self._painted[onward]

    def _new_source(self, region: Region, to: Translate, address: int | None) -> str | None:
        def pattern(ports: Interval | None, at_random: bool = to.random_port) -> Pattern:
            own = Pattern(address, ports, None, None, FORWARD, REPLY)
            return replace(own, order="random") if at_random and ports else own

        table, other = self.table, pattern(None)
        if to.keeps_host and not to.ports:  # Each host has an address to itself.
            return self._by_protocol(region, table.flow(other), other, other, None)
        ways: list[Way] = []
        if not to.ports:
            taken = nat_rules.forwarded_ports(self._opposite, address) if address else ()
            ways += [(own, table.flow(pattern(_HIGH_PORTS, True)), NO_LINE) for own in taken]
            well_known = Region(test(between(SPORT, 0, WELL_KNOWN_PORTS[1])))
            ways.append((well_known, table.flow(pattern(WELL_KNOWN_PORTS)), NO_LINE))
        flow = self._choice(ways, table.flow(pattern(to.ports or _HIGH_PORTS)))
        return self._by_protocol(region, flow, pattern(to.ports or _IDENTIFIERS), other, None)

    def _new_destination(self, region: Region, to: Translate, address: int | None) -> str | None:
        def with_port(port: int | None) -> str | None:
            pattern = Pattern(None, None, address, port, FORWARD, REPLY)
            portless = replace(pattern, dport=None)
            onward = self._by_protocol(region, self.table.flow(pattern), portless, portless, None)
            known = {f: value for f, value in ((DST, address), (DPORT, port)) if value}
            return self._if_it_may_pass(region, known, onward, self.table.known_or_dropped(), True)

        if not to.ports or to.ports[0] == to.ports[1]:
            return with_port(to.ports[0] if to.ports else None)
        in_range = Region(test(between(DPORT, *to.ports)))
        return self._choice([(in_range, with_port(None), NO_LINE)], with_port(to.ports[0]))

    def _by_protocol(
        self, region: Region, flow: str | None, ping: Pattern, other: Pattern, rest: str | None
    ) -> str | None:
        """Sends TCP and UDP to `flow`, and to `rest` the packets that can have no flow."""
        if nat_rules.has_ports(region.match):
            return flow
        ways = [(_TCP, flow), (_UDP, flow), (_PING, self.table.portless_flow(ping))]
        ways += [(own, rest) for own in _UNTRANSLATABLE]
        return self._choice(
            [(own, to, NO_LINE) for own, to in ways], self.table.portless_flow(other)
        )

    def _verdicts(
        self, region: Region, known: dict[Field, int], is_dnat: bool, state: State = State.NEW
    ) -> list[tuple[FilterRule, bool]] | None:
        """The filter's rules for a packet, each with whether it needs a flow. The answer to a
        packet that is rejected needs one only to be translated back."""
        if self._is_source or not self._own.filter:
            return None
        tracked = state if self._is_tracked else None
        rules = nat_rules.first_verdicts(self._own.filter, tracked, region, known, is_dnat)
        return [
            (rule, is_dnat if isinstance(rule.output, Reject) else rule.output is not None)
            for rule in rules
        ]

    def _never_passes(self, region: Region) -> bool:
        verdicts = self._verdicts(region, {}, False)
        return verdicts is not None and not any(needs_flow for _, needs_flow in verdicts)

    def _if_it_may_pass(
        self,
        region: Region,
        known: dict[Field, int],
        yes: str | None,
        no: str,
        is_dnat: bool = False,
    ) -> str | None:
        """Asks the filter before a flow is made, so that a packet which it drops leaves none."""
        if (verdicts := self._verdicts(region, known, is_dnat)) is None:
            return yes
        # A drop counts for its line if no packet of a known flow can come that way.
        counts = is_dnat and nat_rules.reads_only_flows([rule.region for rule, _ in verdicts])

        def as_new(denied: str | None, counts: bool) -> str | None:
            ways: list[Way] = [
                (rule.region, yes, NO_LINE)
                if needs_flow
                else (rule.region, denied, rule.place if counts else NO_LINE)
                for rule, needs_flow in verdicts
            ]
            return self._choice(ways, denied)

        denies = not all(needs_flow for _, needs_flow in verdicts) or not _is_complete(verdicts)
        if not (is_dnat and self._is_tracked and denies and yes):
            return as_new(no, counts)
        # A connection that earlier rules admitted goes on, if ESTABLISHED packets are accepted.
        later = self._verdicts(region, known, is_dnat, State.ESTABLISHED) or []
        if not any(needs_flow for _, needs_flow in later):
            return as_new(no, counts)
        closed = self._parts.step(f"closed@{self._name}", NoNewFlow(), yes)
        kept, dropped = self.table.known_or(as_new(closed, counts)), as_new(no, counts)
        ways: list[Way] = [(r.region, kept if passes else dropped, NO_LINE) for r, passes in later]
        return as_new(self._choice(ways, dropped), counts=False)

    def _choice(self, ways: Sequence[Way], otherwise: str | None) -> str | None:
        return self._parts.choice(f"rules@{self._name}", ways, otherwise)

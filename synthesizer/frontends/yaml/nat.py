"""Gives a firewall the translations that its files have, and fits its filters to them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile

from chainfold.common.errors import ChainfoldError, Place, Problems
from chainfold.synthesizer.frontends.acl import states
from chainfold.synthesizer.frontends.acl.regions import FilterRule, fields_of
from chainfold.synthesizer.frontends.acl.stages import DNAT, SNAT, Filter, Step
from chainfold.synthesizer.frontends.acl.translations import Translate
from chainfold.synthesizer.frontends.yaml import nat_choice, nat_order, nat_rules
from chainfold.synthesizer.frontends.yaml.building import Request, Sketch
from chainfold.synthesizer.frontends.yaml.filter_elements import Direction
from chainfold.synthesizer.frontends.yaml.nat_choice import Chosen, NatRule
from chainfold.synthesizer.frontends.yaml.nat_elements import Side, add_translations
from chainfold.synthesizer.frontends.yaml.nat_table import Parts
from chainfold.synthesizer.model.conntrack import ConnectionTable
from chainfold.synthesizer.model.fields import DPORT, DST, Field


class FirewallNat:
    """`directions` are the outbound and the inbound one, as `add_direction` is to build them."""

    def __init__(self, request: Request, directions: Sequence[Direction], is_tracked: bool) -> None:
        self._request, self._sides = request, list[Side]()
        self._is_tracked = is_tracked
        self.directions = list(directions)
        # A stateless filter may be all that is wanted of a file, whose sources another device
        # translates. A tracked one stands for the file's whole host.
        self._is_strict = is_tracked or request.settings.text_of("nat") == "apply"
        problems, chosen = Problems(), []
        for each in directions:
            with problems.noting():
                chosen.append(
                    nat_choice.choose(request, each.filter, each.address, self._is_strict)
                )
        problems.check()
        self._fit(chosen)
        chosen[0].warnings += nat_choice.targets_on_both_sides(*chosen)
        self.warnings: list[tuple[Place, str]] = [w for own in chosen for w in own.warnings]
        self.warnings += nat_order.dead_forwards(request, chosen[1].destination)
        for _, to, place in chosen[0].source:
            if isinstance(to, Translate) and to.addresses:
                self.warnings += nat_order.lost_replies(request, to.addresses, place)

    @contextmanager
    def around(self, sketch: Sketch, table: ConnectionTable) -> Iterator[None]:
        """Adds the translations' elements. The block adds the filters, which are wired to them."""
        parts = Parts(sketch, self._request.settings.place)
        if self._sides:
            outbound, inbound = self._sides
            add_translations(parts, (outbound, inbound), table, self._is_tracked)
        yield
        parts.connect()

    def _fit(self, chosen: list[Chosen]) -> None:
        try:
            self._fit_both(chosen)
        except ChainfoldError as error:
            if self._is_strict:
                raise
            translating = [own for own in chosen if own.source]
            for own in translating:
                nat_choice.leave_sources(own, error)
            if not translating:
                raise
            self._fit_both(chosen)

    def _fit_both(self, chosen: list[Chosen]) -> None:
        if not any(own.destination or own.source for own in chosen):
            return
        sides = []
        for direction, own, other in zip(self.directions, chosen, chosen[::-1], strict=True):
            rules, early = direction.filter, list[FilterRule]()
            if rules:
                flags = {DNAT} if any(_translates(each.destination) for each in chosen) else set()
                flags |= {SNAT} if any(each.source for each in chosen) else set()
                nat_rules.check_translated_states(rules, flags)
                if changed := _changed_on_arrival(own, other):
                    early, rules = _before_translation(rules, changed)
            sides.append(Side(direction.name, direction.targets[0], rules, own, early))
        self._sides = sides
        self.directions = [
            direction._replace(filter=side.filter, translates=True)
            for direction, side in zip(self.directions, sides, strict=True)
        ]


def _translates(rules: Sequence[NatRule]) -> bool:
    return any(isinstance(rule.to, Translate) for rule in rules)


def _changed_on_arrival(own: Chosen, other: Chosen) -> set[Field]:
    targets = [rule.to for rule in own.destination if isinstance(rule.to, Translate)]
    changed = {DST} if other.source or any(to.addresses for to in targets) else set()
    return changed | {DPORT} if other.source or any(to.ports for to in targets) else changed


def _before_translation(rules: Filter, changed: set[Field]) -> tuple[list[FilterRule], Filter]:
    """The drops to make while a packet is as it arrived, and the rest of the filter. The denies by
    source that a filter starts with are among them, so that a switch can hold them."""
    early, rest = rules.on_arrival(changed) if rules.on_arrival else ([], rules)
    by_source = list(takewhile(_ignores_destination, states.divide(rest).address_denies))
    first, *later = rest.stages
    assert not isinstance(first, Step)
    return [*early, *by_source], replace(rules, stages=(first[len(by_source) :], *later))


def _ignores_destination(rule: FilterRule) -> bool:
    return not any(DST in (field, field.address) for field in fields_of(rule.region))

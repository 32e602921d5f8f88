"""Settles a stateful filter's conditions on the state.

Where connections are tracked, the rules judge whole datagrams, as in Linux. So they are met only by
packets that have a transport header, and to them none of those is a fragment.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from chainfold.common.errors import Place
from chainfold.synthesizer.frontends.acl.regions import (
    HAS_HEADER,
    FilterRule,
    Goto,
    Outcome,
    Region,
    assuming,
    fields_of,
)
from chainfold.synthesizer.frontends.acl.stages import DNAT, SNAT, STATE, Filter, Step
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.fields import Field

_WHOLE = {fields.DEPTH: HAS_HEADER.low, fields.FRAGMENT: 0}
_IN_EVERY_FRAGMENT = {fields.SRC, fields.DST, fields.PROTO}


class Parts(NamedTuple):
    """A filter, with the denies that it starts with taken off. They test no state."""

    address_denies: list[FilterRule]  # These come first, and read only what every fragment has.
    other_denies: list[FilterRule]
    rest: Filter


def divide(rules: Filter) -> Parts:
    first = rules.stages[0]
    assert not isinstance(first, Step)
    denies = list(takewhile(_denies_in_any_state, first))
    by_address = list(takewhile(_reads_only_addresses, denies))
    rest = replace(rules, stages=(first[len(denies) :], *rules.stages[1:]))
    return Parts(by_address, whole(denies[len(by_address) :]), rest)


def _denies_in_any_state(rule: FilterRule) -> bool:
    return rule.output is None and not fields_of(rule.region) & {STATE, DNAT, SNAT}


def _reads_only_addresses(rule: FilterRule) -> bool:
    return all(field in _IN_EVERY_FRAGMENT or field.address for field in fields_of(rule.region))


def whole(rules: Sequence[FilterRule]) -> list[FilterRule]:
    """The rules as they apply to whole datagrams."""
    return _settled(rules, _WHOLE)


def in_state(rules: Filter, state: State, is_dnat: bool = False) -> Filter:
    known = _WHOLE | {STATE: 1 << state, DNAT: is_dnat, SNAT: 0}
    stages = (own if isinstance(own, Step) else _settled(own, known) for own in rules.stages)
    return replace(rules, stages=tuple(stages))


def _settled(rules: Sequence[FilterRule], known: Mapping[Field, int]) -> list[FilterRule]:
    """It ends at a rule that takes every packet only in this state, so that those behind it cost
    nothing."""
    found = []
    for rule in rules:
        if (region := assuming(rule.region, known)) is not None:
            found.append(rule._replace(region=region))
            if region == Region() != rule.region:
                break
    return found


def never_met(rules: Filter) -> list[Place]:
    """The places of the rules that are in no state's lists."""
    met = {rule.place for state in State for rule in in_state(rules, state).rules()}
    return list({rule.place: None for rule in rules.rules() if rule.place not in met})


def outcomes(stage: Sequence[FilterRule] | Step) -> list[Outcome]:
    if isinstance(stage, Step):
        return [stage.yes, stage.no]
    return list({rule.output: None for rule in stage})


def reachable(rules: Filter) -> set[int]:
    """The stages that a packet can come to."""
    found = {0}
    for number, stage in enumerate(rules.stages):
        if number in found:
            found |= {each.stage for each in outcomes(stage) if isinstance(each, Goto)}
    return found

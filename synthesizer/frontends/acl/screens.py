"""Finds what a stateful filter denies in every state, which needs no connection to be looked up.

Each state has a *screen*: its lists, as far as a packet can go without meeting a step that counts or
remembers it. A screen's rule drops, goes to a later list, or has the outcome `MAY_PASS`. A packet is
denied in every state if every screen drops it.
"""

from itertools import takewhile
from typing import TypeAlias

from chainfold.synthesizer.frontends.acl.regions import (
    FilterRule,
    Goto,
    Outcome,
    Region,
    fields_of,
    intersect,
)
from chainfold.synthesizer.frontends.acl.stages import DNAT, Filter, Step
from chainfold.synthesizer.frontends.acl.states import in_state
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.filter_steps import ClampMSS
from chainfold.synthesizer.model.match import equal

MAY_PASS = 0
_ICMP = Region((equal(fields.PROTO, fields.ICMP),))

Screen: TypeAlias = dict[int, list[FilterRule]]  # By the numbers of their stages, in order.


def screens(rules: Filter) -> list[Screen]:
    """Without repeats, and with that of NEW last. There are none if some state drops nothing."""
    settled = [(s, False) for s in (State.NEW, State.INVALID, State.RELATED, State.ESTABLISHED)]
    if any(DNAT in fields_of(rule.region) for rule in rules.rules()):
        settled.insert(1, (State.NEW, True))
    found: list[Screen] = []
    for state, is_dnat in settled:
        screen = _screen(in_state(rules, state, is_dnat))
        if state is State.RELATED:  # Only an ICMP error is.
            narrowed = ((rule, intersect(rule.region, _ICMP)) for rule in screen[0])
            screen[0] = [rule._replace(region=region) for rule, region in narrowed if region]
        if all(map(_drops_nothing, screen.values())):
            return []
        passes_some = any(rule.output == MAY_PASS for own in screen.values() for rule in own)
        if not found or (passes_some and screen not in found):
            found.insert(0, screen)
    return found


def _screen(rules: Filter) -> Screen:
    screen: Screen = {}
    reached = {0}
    for number, stage in enumerate(rules.stages):
        if number in reached and not isinstance(stage, Step):
            own = screen[number] = [r._replace(output=_next(rules, r.output)) for r in stage]
            reached |= {rule.output.stage for rule in own if isinstance(rule.output, Goto)}
    return screen


def _next(rules: Filter, outcome: Outcome) -> Outcome:
    """No verdict depends on a clamp, and a dropped packet needs none, so a screen passes over it."""
    while isinstance(outcome, Goto) and isinstance(step := rules.stages[outcome.stage], Step):
        outcome = step.yes if isinstance(step.does, ClampMSS) else MAY_PASS
    return outcome if outcome is None or isinstance(outcome, Goto) else MAY_PASS


def _drops_nothing(rules: list[FilterRule]) -> bool:
    before_any_drop = takewhile(lambda rule: rule.output is not None, rules)
    return any(rule.region == Region() for rule in before_any_drop)

"""Turns an ACL's entries into a filter's stages.

Each `evaluate` ends one list of rules, and a miss goes on to the next. The steps that reflect come last.
"""

from collections.abc import Iterator, Sequence

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.frontends.acl.cisco.entries import Divert
from chainfold.synthesizer.frontends.acl.cisco.lists import AccessList, Entry
from chainfold.synthesizer.frontends.acl.regions import (
    HAS_HEADER,
    LATER,
    FilterRule,
    Goto,
    Outcome,
    Region,
    combine,
)
from chainfold.synthesizer.frontends.acl.stages import (
    MAX_STAGES,
    Evaluate,
    Filter,
    Reflect,
    Stage,
    Step,
)
from chainfold.synthesizer.model.match import match_of


def to_filter(acls: Sequence[AccessList]) -> Filter:
    entries = [entry for acl in acls for entry in acl.entries]
    has_fragment_rules = all(acl.has_fragment_rules for acl in acls)
    reflects: dict[Reflect, Place] = {}
    first_reflect = 1
    for does, _, place in entries:
        if isinstance(does, Reflect):
            reflects.setdefault(does, place)
        elif isinstance(does, Evaluate):
            first_reflect += 2
        if first_reflect + len(reflects) > MAX_STAGES:
            cause = f"by this line, 'reflect' and 'evaluate' make over {MAX_STAGES:,} stages"
            raise ChainfoldError(place, cause, "use fewer reflexive lists")
    outcomes: dict[bool | Reflect, Outcome] = {True: 0, False: None}
    outcomes |= {reflect: Goto(number) for number, reflect in enumerate(reflects, first_reflect)}

    rules: list[FilterRule] = []
    stages: list[Stage] = [rules]
    for entry in entries:
        if isinstance(entry.does, Evaluate):
            step, onward = Goto(len(stages)), Goto(len(stages) + 1)
            # A later fragment has no ports by which to find its entry.
            rules.append(FilterRule(Region((HAS_HEADER,)), step, entry.place))
            rules.append(FilterRule(Region((LATER,)), onward, entry.place))
            rules = []
            stages += [Step(entry.does, 0, onward, entry.place), rules]
        else:
            outcome = entry.does.output if isinstance(entry.does, Divert) else outcomes[entry.does]
            rules += _rules(entry, outcome, has_fragment_rules)
    stages += [Step(reflect, 0, None, place) for reflect, place in reflects.items()]
    about_fragments = (entry.place for entry in entries if entry.is_for_fragments)
    return Filter(tuple(stages), fragment_lines=tuple(about_fragments))


def _rules(entry: Entry, outcome: Outcome, has_fragment_rules: bool) -> Iterator[FilterRule]:
    """A permit that tests the transport header admits later fragments on its other tests alone.

    A deny that does so passes them on to the next entry ("Access Control Lists and IP Fragments").
    """
    matches = combine(entry.choices, entry.place)
    for match in matches:
        if not isinstance(outcome, Goto):
            yield FilterRule(Region(match), outcome, entry.place)
            continue
        # Only a packet that has its ports can be reflected. A later fragment is just permitted.
        for kind, own in (HAS_HEADER, outcome), (LATER, 0):
            if both := match_of((kind, *match)):
                yield FilterRule(Region(both), own, entry.place)
    if outcome is not None and has_fragment_rules:
        network_parts = dict.fromkeys(
            tuple(c for c in match[1:] if c.field.base != "transport")
            for match in matches
            if match[:1] == (HAS_HEADER,)
        )
        for part in network_parts:
            output = 0 if isinstance(outcome, Goto) else outcome
            yield FilterRule(Region((LATER, *part)), output, entry.place)

"""What a reader's `Filter` does to a packet, worked out from its rules with no compile."""

from chainfold.common.errors import Place
from chainfold.synthesizer.frontends.acl.reader import Selection, parse_filter
from chainfold.synthesizer.frontends.acl.regions import Goto
from chainfold.synthesizer.frontends.acl.stages import STATE, Step
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.conntrack import State


def read(text, **selection):
    return parse_filter(text, Place("rules"), Selection(**selection))


def verdict(rules, frame, state=State.NEW, steps_hold=True):
    """0, None or a `Reject`."""
    outcome = Goto(0)
    while isinstance(outcome, Goto):
        stage = rules.stages[outcome.stage]
        if isinstance(stage, Step):
            outcome = stage.yes if steps_hold else stage.no
        else:
            outcome = next((r.output for r in stage if holds(r.region, frame, state)), None)
    return outcome


def holds(region, frame, state=State.NEW):
    if not all(c.holds(_value(c.field, frame, state)) for c in region.match):
        return False
    return not any(holds(exception, frame, state) for exception in region.unless)


def _value(field, frame, state):
    if field is STATE:
        return 1 << state
    if field is fields.DEPTH:
        is_later = int.from_bytes(frame[20:22]) & fields.OFFSET_BITS
        return fields.LATER_FRAGMENT if is_later else fields.FIRST
    if field.base == "derived":
        return 0
    if field.base == "transport":
        frame = frame[14 + 4 * (frame[14] & 15) :].ljust(64, b"\0")
    return int.from_bytes(frame) >> 8 * len(frame) - field.start - field.bits & field.full

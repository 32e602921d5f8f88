"""Lowers the steps of a filter. Each is one call of an action."""

from chainfold.synthesizer.ir.actions import Action, ActionType
from chainfold.synthesizer.ir.graph import DROP, Call
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import DEPTH, FIRST, PROTO, TCP
from chainfold.synthesizer.model.filter_steps import (
    MAX_HIT_COUNT,
    ClampMSS,
    FilterStep,
    NoNewFlow,
    RateLimit,
    Recent,
    Reject,
    state_name,
)
from chainfold.synthesizer.model.match import between, equal, masked
from chainfold.synthesizer.passes.lower.builder import Site
from chainfold.synthesizer.passes.lower.predicates import FrameLayout

_SYN = between(DEPTH, FIRST + 14), equal(PROTO, TCP), masked(fields.TCP_FLAGS, 2, 2)
_WORD = 0xFFFFFFFF


def lower_step(site: Site, does: FilterStep) -> int:
    site.need_ip()
    state = state_name(site.element.name)

    def call(op: ActionType, *outputs: int) -> int:
        words = () if isinstance(does, NoNewFlow) else does.words
        action = Action(op, words, state if op.value.sharded else "", step=does)
        return site.add(Call(action, outputs))

    match does:
        case Reject():
            # The action itself tells which packets get no answer, so a rule costs a switch no more.
            onward = site.out(0, FrameLayout(marked=True))
            op = ActionType.TCP_RESET if does.icmp_code is None else ActionType.UNREACHABLE
            return DROP if onward == DROP else call(op, _unaddressed(site, onward))
        case RateLimit():
            _check(site, "a rate", does.packets, 1, _WORD)
            _check(site, "a period in seconds", does.seconds, 1, _WORD)
            _check(site, "a burst", does.burst, 1, _WORD)
            return call(ActionType.RATE_LIMIT, site.out(0), site.out(1))
        case Recent():
            _check(site, "a hit count", does.hit_count, 0, MAX_HIT_COUNT)
            _check(site, "a time in seconds", does.seconds, 0, _WORD)
            return call(ActionType.RECENT, site.out(0), site.out(1))
        case NoNewFlow():
            return DROP if (onward := site.out(0)) == DROP else call(ActionType.NO_NEW_FLOW, onward)
        case ClampMSS():
            _check(site, "a segment size", does.mss, 0, 0xFFFF)
            if (onward := site.out(0)) == DROP:
                return DROP
            return site.when(_SYN, call(ActionType.CLAMP_MSS, onward), onward)


def _unaddressed(site: Site, onward: int) -> int:
    """An answer keeps the packet's paint, which says where that came from, and no other annotation."""
    for field in fields.OUTER_DST, fields.LINK_DST, fields.NEXT_HOP, fields.VLAN_NOTED:
        onward = site.write(field, 0, onward)
    return onward


def _check(site: Site, what: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise site.refuse(f"has {what} of {value:,}", f"give one from {low} to {high:,}")

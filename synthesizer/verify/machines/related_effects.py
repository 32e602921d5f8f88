"""What the actions for a flow's pings, ICMP errors and later fragments may do to a frame."""

from collections.abc import Iterator
from dataclasses import replace

from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.change import Change, Effect, anything, fixed
from chainfold.synthesizer.verify.symbolic.events import Action
from chainfold.synthesizer.verify.symbolic.flows import Flows
from chainfold.synthesizer.verify.symbolic.mappings import FlowMapping
from chainfold.synthesizer.verify.symbolic.space import Space

OPENING = (
    "FLOW_PING",
    "OPEN_PORTLESS",
)  # A request opens a flow, and no packet passes without one.
RELATED = (*OPENING, "FLOW_ERROR", "FLOW_FRAGMENT", "FIND_PORTLESS")
UNRELATED = Effect(1, Change())
_ADDRESS, _WAYS = 1, 2  # Positions among the action's words.
_ECHO_REPLY, _ECHO, _ERRORS = 0, 8, [3, 11, 12]  # ICMP types, where a source port's high byte is.


def ways(action: Action) -> list[tuple[FlowMapping, bool]]:
    """The mappings that `action` follows, each with whether it follows their replies."""
    return list(zip(action.mappings, map(bool, action.words[_WAYS:]), strict=False))


def related_effects(space: Space, action: Action) -> Iterator[Effect]:
    """All that `action` may do, whichever flows there are."""
    for mapping, reply in ways(action):
        yield translation(space, action, mapping, reply)
    if action.name not in OPENING:
        yield UNRELATED


def translation(space: Space, action: Action, mapping: FlowMapping, reply: bool) -> Effect:
    """If the function has one address, only flows to that get a new destination, so their replies
    come from it."""
    writes = dict(mapping.writes)
    if reply:
        sets = anything(v.DST) if v.SRC in writes else {}
        if v.DST in writes:
            own = action.words[_ADDRESS]
            sets |= fixed({v.SRC: own}) if own else anything(v.SRC)
    else:
        sets = {var: writes[var] for var in (v.SRC, v.DST) if var in writes}
    if action.name == "FLOW_FRAGMENT":
        later = space[v.DEPTH].equals(v.LATER)
        return Effect(0, Change(sets, scrambles="all", ensures=later), later, restores=reply)
    sets |= anything(v.DPORT)  # ICMP has its checksum there.
    types = _ERRORS if action.name == "FLOW_ERROR" else [_ECHO_REPLY if reply else _ECHO]
    icmp = space.union(space[v.SPORT].masked(kind << 8, 0xFF00) for kind in types)
    taken = icmp & space[v.PROTO].equals(v.ICMP)
    if action.name in ("FIND_PORTLESS", "OPEN_PORTLESS"):
        taken |= ~space[v.PROTO].among((v.ICMP, v.TCP, v.UDP))
    taken &= space[v.DEPTH].between(v.FIRST)
    return Effect(0, Change(sets, scrambles="all", ensures=taken), taken, restores=reply)


def translation_by(space: Space, action: Action, flows: Flows, reply: bool) -> Effect:
    """Like `translation`, for just the addresses of `flows`. An error may come from anywhere."""
    effect = translation(space, action, flows.mapping, reply)
    known = (v.DST,) if action.name == "FLOW_ERROR" else (v.PROTO, v.SRC, v.DST)
    assert effect.guard is not None
    if not reply:
        return effect._replace(guard=effect.guard & space.keep(flows.keys, known))
    restored = flows.restoring().ensures
    assert restored is not None
    ensures = effect.guard & space.keep(restored, known)
    return effect._replace(change=replace(effect.change, ensures=ensures))

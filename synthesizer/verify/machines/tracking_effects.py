"""What the actions of connection tracking may do to a frame, whichever connections there are."""

from collections.abc import Iterator

from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.operations import ERROR_TYPES
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.change import Change, Effect, anything, fixed
from chainfold.synthesizer.verify.symbolic.events import Action
from chainfold.synthesizer.verify.symbolic.space import Space

TRACKING = ("TRACK", "COMMIT", "GATHER_FRAGMENTS", "RELEASE_FRAGMENTS")
_IS_REFLEXIVE = 4  # A position among the action's words.
_SHARED_BY_FRAGMENTS = (
    v.ETH_DST,
    v.ETH_SRC,
    v.ETH_TYPE,
    v.VERSION,
    v.SRC,
    v.DST,
    v.PROTO,
    v.GROUP,
    v.CHOSEN,
    v.BLIND,
)


def tracking_effects(space: Space, action: Action) -> Iterator[Effect]:
    """A packet that a known connection lets in counts as a reply."""
    match action.name:
        case "TRACK" if action.words[_IS_REFLEXIVE]:
            yield Effect(State.ESTABLISHED, Change(), restores=True)
            yield Effect(State.NEW, Change())
        case "TRACK":
            kinds = space.union(space[v.SPORT].masked(kind << 8, 0xFF00) for kind in ERROR_TYPES)
            error = space[v.PROTO].equals(v.ICMP) & kinds
            yield Effect(State.ESTABLISHED, Change(), ~error, restores=True)
            yield Effect(State.NEW, Change(), ~error)
            yield Effect(State.RELATED, Change(), error, restores=True)
            yield Effect(State.INVALID, Change())
        case "COMMIT":
            yield Effect(0, Change())
        case "GATHER_FRAGMENTS":
            yield Effect(0, Change(), space[v.DEPTH].between(v.FIRST))
        case "RELEASE_FRAGMENTS":
            own = anything(*(var for var in v.NAMED if var not in _SHARED_BY_FRAGMENTS))
            yield Effect(0, Change())
            yield Effect(1, Change(own | fixed({v.DEPTH: v.LATER}), scrambles="all"))

"""What the actions of connection tracking may do to a frame, whichever connections there are."""

from collections.abc import Iterator

from chainfold.synthesizer.model.conntrack import TRACKED_STATES, State
from chainfold.synthesizer.model.operations import ERROR_TYPES
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.change import Change, Effect, anything, fixed
from chainfold.synthesizer.verify.symbolic.events import Action
from chainfold.synthesizer.verify.symbolic.space import Set, Space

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


def may_be_in(space: Space, state: State) -> Set:
    """The frames that can have this state. An ICMP error is either RELATED or INVALID."""
    if state is State.INVALID:
        return space.all
    kinds = space.union(space[v.SPORT].masked(kind << 8, 0xFF00) for kind in ERROR_TYPES)
    error = space[v.PROTO].equals(v.ICMP) & kinds
    return error if state is State.RELATED else ~error


def tracked_state(words: tuple[int, ...], effect: Effect | None) -> State | None:
    """The state that an effect of TRACK stands for. Any packet may miss in a reflexive list."""
    if not effect or (words[_IS_REFLEXIVE] and effect.output == State.NEW):
        return None
    return State(effect.output)


def tracking_effects(space: Space, action: Action) -> Iterator[Effect]:
    """A packet that a known connection lets in counts as a reply."""
    match action.name:
        case "TRACK" if action.words[_IS_REFLEXIVE]:
            yield Effect(State.ESTABLISHED, Change(), restores=True)
            yield Effect(State.NEW, Change())
        case "TRACK":
            for state in TRACKED_STATES:
                is_reply = state in (State.ESTABLISHED, State.RELATED)
                yield Effect(state, Change(), may_be_in(space, state), restores=is_reply)
        case "COMMIT":
            yield Effect(0, Change())
        case "GATHER_FRAGMENTS":
            yield Effect(0, Change(), space[v.DEPTH].between(v.FIRST))
        case "RELEASE_FRAGMENTS":
            own = anything(*(var for var in v.NAMED if var not in _SHARED_BY_FRAGMENTS))
            yield Effect(0, Change())
            yield Effect(1, Change(own | fixed({v.DEPTH: v.LATER}), scrambles="all"))

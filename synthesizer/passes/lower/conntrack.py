"""Lowers the elements of connection tracking. Each is one call of an action."""

from chainfold.synthesizer.ir.actions import Action, ActionType
from chainfold.synthesizer.ir.graph import Call
from chainfold.synthesizer.model import conntrack
from chainfold.synthesizer.model.conntrack import State, Tracking
from chainfold.synthesizer.model.fields import (
    DEPTH,
    DST,
    ETH_DST,
    ETH_SRC,
    ETH_TYPE,
    FIRST,
    PROTO,
    SRC,
    VERSION,
)
from chainfold.synthesizer.passes.lower.builder import Site

_SHARED_BY_FRAGMENTS = ETH_DST, ETH_SRC, ETH_TYPE, VERSION, SRC, DST, PROTO


def lower_tracking(site: Site, does: Tracking) -> int:
    site.need_ip()
    table = does.table

    def action(op: ActionType) -> Action:
        return Action(op, (does.inbound, *table.words), table.state, connections=table)

    match does:
        case conntrack.Track():
            last = State.NEW if table.is_reflexive else State.INVALID
            return site.add(Call(action(ActionType.TRACK), tuple(map(site.out, range(last + 1)))))
        case conntrack.Commit():
            return site.add(Call(action(ActionType.COMMIT), (site.out(0),)))
        case conntrack.GatherFragments():
            gather = action(ActionType.GATHER_FRAGMENTS)
            return site.add(Call(gather, (site.out(0),), result=(DEPTH, ((FIRST, DEPTH.full),))))
        case conntrack.ReleaseFragments():
            outputs = site.out(0), site.out(1)
            release = action(ActionType.RELEASE_FRAGMENTS)
            return site.add(Call(release, outputs, {1: _SHARED_BY_FRAGMENTS}))

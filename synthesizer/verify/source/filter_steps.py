"""When the steps of a filter call their actions."""

from chainfold.synthesizer.model.filter_steps import (
    ClampMSS,
    FilterStep,
    NoNewFlow,
    RateLimit,
    Recent,
    Reject,
    state_name,
)
from chainfold.synthesizer.verify.source.site import AtElement, Site
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.events import DROPPED, Action, Branches
from chainfold.synthesizer.verify.symbolic.mappings import identity

_SYN = 2


def call_step(site: Site, does: FilterStep) -> Branches[AtElement]:
    at, now = site.at, site.reader
    if not at.frame.ip or (isinstance(does, Reject | ClampMSS | NoNewFlow) and site.is_dead(0)):
        return site.always(DROPPED)
    state = identity(state_name(at.element))
    answer = at.child._replace(paints=at.paints)
    match does:
        case Reject(icmp_code=None):
            return site.always(site.call(Action("TCP_RESET"), site.out(0, answer)))
        case Reject():
            error = Action("UNREACHABLE", does.words, state)
            return site.always(site.call(error, site.out(0, answer)))
        case RateLimit() | Recent():
            name = "RECENT" if isinstance(does, Recent) else "RATE_LIMIT"
            return site.always(site.call(Action(name, does.words, state), site.out(0), site.out(1)))
        case NoNewFlow():
            return site.always(site.call(Action("NO_NEW_FLOW"), site.out(0)))
        case ClampMSS():
            tcp = now[v.PROTO].equals(v.TCP) & now.has("transport", 14)
            clamp = site.call(Action("CLAMP_MSS", does.words), site.out(0))
            return site.when(tcp & now[v.TCP_FLAGS].masked(_SYN, _SYN), clamp, site.out(0))

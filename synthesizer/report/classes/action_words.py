"""Says what each of a rewriter's actions does, for the steps of a class."""

from collections.abc import Iterator, Sequence

from chainfold.common.protocol_names import ICMP_TYPES
from chainfold.synthesizer.ir.actions import ActionType
from chainfold.synthesizer.ir.plan import (
    Invoke,
)
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.carrier_nat import CarrierNat
from chainfold.synthesizer.model.filter_steps import (
    ClampMSS,
    FilterStep,
    NoNewFlow,
    RateLimit,
    Recent,
    Reject,
)
from chainfold.synthesizer.model.operations import LiveRoutes
from chainfold.synthesizer.model.runtime import REFUSALS
from chainfold.synthesizer.report.classes.terms import field_label, value_text

MOST_CHOICES = 6  # Back ends, outputs or prefixes that one step lists.

_TRACKING = {
    ActionType.TRACK: (
        "connection's state",
        "Looks the packet's connection up in {table}, and checks the packet against it.",
    ),
    ActionType.COMMIT: (
        "new connection",
        "Makes the connection in {table}, or drops the packet if there is no room for it.",
    ),
    ActionType.GATHER_FRAGMENTS: (
        "fragment of a tracked datagram",
        "Holds the fragment until its datagram is whole. The first one then goes on for all.",
    ),
    ActionType.RELEASE_FRAGMENTS: (
        "accepted datagram",
        "Sends the first fragment on, and the held ones after it.",
    ),
}


def either(choices: Sequence[str]) -> str:
    shown = list(choices[:MOST_CHOICES])
    if len(choices) > MOST_CHOICES:
        shown.append(f"one of {len(choices) - MOST_CHOICES:,} more")
    return " or ".join(shown)


def _clamp(nat: CarrierNat) -> str:
    return f" It lowers TCP's maximum segment size to {nat.mss}." if nat.mss else ""


def _step_words(step: FilterStep) -> tuple[str, str]:
    match step:
        case Reject():
            return f"reject with {step}", f"Drops the packet, and answers it with {step}."
        case RateLimit():
            return "rate limit", f"Tests whether the packet is within the limit of {step}."
        case Recent():
            return "recent addresses", f"Runs the test “{step}”."
        case ClampMSS():
            return "clamp the MSS", f"Lowers TCP's maximum segment size to {step.mss}."
        case NoNewFlow():
            return "no new flow", "Drops the packet, since the rules no longer admit such a flow."


def route_cases(routes: LiveRoutes) -> Iterator[str]:
    yield "If there is none"
    for interface, neighbour in routes.ways:
        if interface in REFUSALS:
            yield f"If it says {interface.strip('()')}"
        else:
            via = f" via {value_text(fields.DST, neighbour)}" if neighbour else ""
            yield f"If it leads to {interface}{via}"


def action_words(invoke: Invoke) -> tuple[str, str]:
    """A few words for a heading, and a sentence or two."""
    action, hop = invoke.action, invoke.next_hop
    if action.nat and action.op is ActionType.CARRIER_NAT_OUT:
        public = either([str(prefix) for prefix in action.nat.public])
        return "new or known flow (carrier NAT)", (
            f"Finds the subscriber's mapping in {action.nat.name}, or makes one within its quotas,"
            f" and sets the source to a public address and port in {public}."
            f"{_clamp(action.nat)} A packet that cannot have a mapping is refused."
        )
    if action.nat and action.op is ActionType.CARRIER_NAT_IN:
        return "possible reply or forward (carrier NAT)", (
            f"Finds the mapping or the forward in {action.nat.name} that admits the packet, and"
            f" sets the destination to the subscriber's.{_clamp(action.nat)}"
            " A packet that none admits is refused."
        )
    if action.connections:
        outline, sentence = _TRACKING[action.op]
        return outline, sentence.format(table=action.connections.name)
    if action.routes:
        longer = " that is longer than the router's own" if action.routes.own else ""
        return "live route", f"Looks in {action.state} for a live route to the destination{longer}."
    if action.step:
        return _step_words(action.step)
    if action.op in (ActionType.NEXT_HOP, ActionType.ARP_RESOLVE):
        outline, address = "route to a connected host", "its destination"
        if hop is fields.ROUTED_HOP:
            outline, address = "route via its next hop", "the route's next hop"
        elif hop is not fields.DST:
            address = (
                value_text(fields.DST, hop) if isinstance(hop, int) else f"its {field_label(hop)}"
            )
            outline = f"route via {address}"
        return outline, f"Addresses the frame to {address}, whose MAC address it finds by ARP."
    name = action.name
    if action.op is ActionType.ICMP_ERROR:
        _, kind, code, *_ = action.words
        names = {number: word for word, number in ICMP_TYPES.items()}
        name += f" ({names.get(kind, f'type {kind}')}, code {code})"
    return name, f"Runs the action “{name}”."

"""Compares a chain with a switch that forwards by live routes, where it would have asked a rewriter.

The switch looks the destination up as the packet came in, takes one from the TTL, writes both MAC
addresses and sends. So the chain must look up the same table and then do just that, for every next hop
on every interface that the switch may use.
"""

from dataclasses import dataclass

from chainfold.synthesizer.model.runtime import RouterInterface, way_number
from chainfold.synthesizer.verify.compare.walk import NOWHERE, Pair, Walk
from chainfold.synthesizer.verify.machines.rack import LooksUpRoute
from chainfold.synthesizer.verify.source.site import AtElement
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.change import Change, TakenRoute, anything, flush
from chainfold.synthesizer.verify.symbolic.events import DROPPED, Calling, Leaves, Worded
from chainfold.synthesizer.verify.symbolic.flows import Trail
from chainfold.synthesizer.verify.symbolic.frame import Frame, differing
from chainfold.synthesizer.verify.symbolic.mappings import identity
from chainfold.synthesizer.verify.symbolic.routes import ROUTE, ROUTING, route_words
from chainfold.synthesizer.verify.symbolic.space import Set

_WHY = "the switch would forward it by a live route, but not as the chain does"
_ANY_MACS = {v.ETH_SRC: v.ETH_SRC, v.ETH_DST: v.ETH_DST}
_FORWARDED = Frame(True, ttl=1)


@dataclass(frozen=True)
class SendsByRoute(Worded):
    """The switch has found a route, and sends the packet to its next hop."""

    port: str
    interface: RouterInterface
    next_hop: int  # 0 for any that the chain does not name.

    @property
    def phrase(self) -> str:
        return f"sends it out of {self.port}, changing only its TTL and MAC addresses"


def look_up_in_switch(walk: Walk, pair: Pair, frames: Set, trail: Trail) -> None:
    call, lookup = pair.chain, pair.rack
    assert isinstance(lookup, LooksUpRoute)
    name, exits = lookup.claim
    routers = (router for router in walk.source.chain.live_routers if router.name == name)
    interfaces = {each.name: each for router in routers for each in router.interfaces}
    if not (_calls(pair, ROUTE) and call.action.state == identity(name)):
        walk.differ(pair, frames, trail, why=_WHY)
        return
    words = route_words(call.action.words)
    if words.own or not interfaces.keys() >= dict(exits).keys():
        walk.differ(pair, frames, trail, why=_WHY)
        return
    if _differs(walk, pair, call.frame.write(_ANY_MACS), lookup.frame, frames, trail):
        return
    for interface, port in ((interfaces[each], port) for each, port in exits):
        way = way_number(interface.name)
        named = [hop for own, hop in words.ways if own == way]
        for hop in dict.fromkeys([0, *named, *dict(interface.neighbours)]):
            onward = call.outputs[words.output(way, hop)]
            taken = trail, TakenRoute(call.action.state, way, hop)
            _go_on(walk, call, ROUTING, onward, SendsByRoute(port, interface, hop), frames, *taken)


def send_from_switch(walk: Walk, pair: Pair, frames: Set, trail: Trail) -> None:
    """The switch writes a fixed neighbour's MAC address, or else the one that the router's ARP finds."""
    chain, sending = pair.chain, pair.rack
    assert isinstance(sending, SendsByRoute)
    own, fixed = sending.interface, dict(sending.interface.neighbours).get(sending.next_hop)
    if fixed is not None and isinstance(chain, Leaves) and not pair.context.pending_hops:
        frame = _FORWARDED.write({v.ETH_SRC: own.mac, v.ETH_DST: fixed})
        walk.go(pair._replace(rack=Leaves(sending.port, frame)), frames, trail)
    elif fixed is None and _calls(pair, "NEXT_HOP") and _resolves(chain, sending):
        if not _differs(walk, pair, chain.frame.write(_ANY_MACS), _FORWARDED, frames, trail):
            addressed, sent = Change(anything(*_ANY_MACS)), Leaves(sending.port, Frame(True))
            _go_on(walk, chain, addressed, chain.outputs[0], sent, frames, trail)
    else:
        walk.differ(pair, frames, trail, why=_WHY)


def _calls(pair: Pair, name: str) -> bool:
    """Whether the chain is at this action, and has opened no flow on the way."""
    is_there = isinstance(pair.chain, Calling) and pair.chain.action.name == name
    return is_there and not pair.context.pending_hops


def _resolves(call: Calling[AtElement], sending: SendsByRoute) -> bool:
    """Whether the call asks for the route's next hop, in the name of the route's interface."""
    own = sending.interface.address, *divmod(sending.interface.mac, 1 << 32)
    return call.action.words[:3] == own and call.next_hop == (sending.next_hop or v.ROUTED)


def _differs(walk: Walk, pair: Pair, one: Frame, other: Frame, frames: Set, trail: Trail) -> bool:
    parts = differing(walk.space, frames, one, other)
    return any(walk.differ(pair, part, trail, why=_WHY) for part in parts)


def _go_on(
    walk: Walk,
    call: Calling[AtElement],
    change: Change,
    onward: AtElement | None,
    switch: Leaves | SendsByRoute,
    frames: Set,
    trail: Trail,
    route: TakenRoute | None = None,
) -> None:
    """Takes the chain through `call`, which makes `change`, and the switch to its next step."""
    at, frames, trail = walk.rebase([flush(call.frame), change], onward or NOWHERE, frames, trail)
    walk.go(Pair(at if onward else DROPPED, switch), frames, trail._replace(route=route))

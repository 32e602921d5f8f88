"""Finds the classes that a switch can forward by live routes, and the interfaces that it can send by.

Such a class is compiled to go to a rewriter. While the controller keeps the routes in the switch, it adds
entries that look the packet up there, take one from its TTL, write both MAC addresses and send it. That
is right only for an interface after which the chain does nothing else.
"""

from collections.abc import Sequence

from chainfold.synthesizer.ir.actions import ActionType
from chainfold.synthesizer.ir.plan import Edit, Emit, Invoke, Next, Node, Plan, Resume
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import ETH_DST, ETH_SRC, LENGTH
from chainfold.synthesizer.model.match import Match, between, equal
from chainfold.synthesizer.model.runtime import REFUSALS
from chainfold.synthesizer.passes import specialise
from chainfold.synthesizer.passes.prune.decisions import Decisions
from chainfold.synthesizer.passes.specialise import FrameKind

FORWARDED: Match = equal(fields.FRAGMENT, 0), between(fields.TTL, 2)  # Others need a rewriter.
HOP = Edit(((ETH_DST, 0), (ETH_SRC, 0)), ttl=1)  # What the switch does to them.


def find_routed(leaves: Sequence[Node]) -> dict[Node, str]:
    """The leaves that one lookup of a longest prefix decides, each with its router."""
    found: dict[Node, str] = {}
    for leaf in leaves:
        if not (isinstance(leaf, Invoke) and leaf.action.routes):
            continue
        if not leaf.action.routes.own and _writes_only_macs(leaf.edit, ttl=0):
            found[leaf] = leaf.action.routes.router
    return found


def find_exits(
    plan: Plan, decisions: Decisions, routed: Sequence[tuple[int, Node]], sees_length: bool
) -> dict[str, dict[str, int]]:
    """By router, each such interface with its port. `routed` has each leaf with each entry port."""
    ports: dict[str, dict[str, set[int | None]]] = {}
    for entry, leaf in routed:
        assert isinstance(leaf, Invoke) and leaf.action.routes
        # Nothing is assumed of the transport header, since no guard covers what follows a leaf.
        length = between(LENGTH, 34, _longest(plan, entry, sees_length))
        packets = FrameKind((between(fields.DEPTH, fields.FIRST), length, *FORWARDED))
        own = ports.setdefault(leaf.action.routes.router, {})
        for way, onward in zip(leaf.action.routes.ways, leaf.next[1:], strict=True):
            if way.interface not in REFUSALS:
                port = _exit_port(plan, decisions, onward, packets)
                own.setdefault(way.interface, set()).add(None if port in plan.ring_ports else port)
    exits: dict[str, dict[str, int]] = {router: {} for router in ports}
    for router, own in ports.items():
        for interface, (port, *others) in own.items():
            if port is not None and not others:
                exits[router][interface] = port
    return exits


def _longest(plan: Plan, entry: int, sees_length: bool) -> int:
    """The longest frame from `entry` that the switch takes for an ordinary one."""
    if sees_length:
        return specialise.longest_frame(plan)
    mtu = dict(plan.link_mtus).get(entry)
    if mtu is None or LENGTH in plan.filtered_by:
        return LENGTH.full
    return min(mtu + fields.ETHERNET_BYTES, LENGTH.full)


def _exit_port(plan: Plan, decisions: Decisions, onward: Next, packets: FrameKind) -> int | None:
    """The port by which all of `packets` leave, if they are just addressed to their next hop."""

    def after(step: Next) -> Node | None:
        if not isinstance(step, Resume):
            return None
        return specialise.specialise(decisions, [plan.segments[step.segment]], packets)[0]

    node = after(onward)
    if not (isinstance(node, Emit | Invoke) and _writes_only_macs(node.edit, ttl=1)):
        return None
    if isinstance(node, Emit):  # The next hop is a fixed neighbour.
        return node.port
    last = after(node.next[0]) if node.action.op is ActionType.NEXT_HOP else None
    is_routed = node.next_hop is fields.ROUTED_HOP
    return last.port if is_routed and isinstance(last, Emit) and last.edit == Edit() else None


def _writes_only_macs(edit: Edit, ttl: int) -> bool:
    only_macs = all(field in (ETH_DST, ETH_SRC) for field, _ in edit.values)
    return only_macs and edit.ttl == ttl and not edit.gateways

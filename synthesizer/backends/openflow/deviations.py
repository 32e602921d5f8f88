"""The harmless ways in which an OpenFlow switch, which cannot see all of a frame, differs from Click."""

from chainfold.synthesizer.backends.target import UNCHECKED, Deviation
from chainfold.synthesizer.ir.placement import Placement
from chainfold.synthesizer.ir.plan import Decision, Plan, bottom_up
from chainfold.synthesizer.model import fields

_MALFORMED = Deviation(
    "malformed-frames",
    "The switch drops IPv4 whose header it cannot parse. It ignores the IP version, and judges "
    "what an LLC/SNAP frame carries as if it came in a plain one.",
)
_OPTIONS = Deviation(
    "ip-options", "The switch neither fills in IP options nor drops a packet for malformed ones."
)
_OVERSIZE = Deviation(
    "oversize-packets",
    "The switch does not fragment a packet that is longer than the MTU of the port that it came in "
    "by, and sends no ICMP error for a long packet that it drops.",
)


def deviations(plan: Plan, placement: Placement) -> tuple[Deviation, ...]:
    nodes = bottom_up(plan.segments[segment] for segment in plan.entries.values())
    decisions = (node for node in nodes if isinstance(node, Decision))
    read = {c.field for decision in decisions for rule in decision.rules for c in rule.match}
    found = []
    if read - {fields.ETH_SRC, fields.ETH_DST}:
        found.append(_MALFORMED)
    fills_options = any(leaf.edit.gateways for leaf in placement.sends)
    if fills_options or (fields.IHL in read and fields.IHL not in plan.filtered_by):
        found.append(_OPTIONS)
    if plan.mtu is not None and fields.LENGTH in read - plan.filtered_by:
        found.append(_OVERSIZE)
    if plan.reads_ip_valid:
        found.append(UNCHECKED)
    return tuple(found)

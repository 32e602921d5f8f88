"""Runs a frame through the emitted OpenFlow entries, as Open vSwitch would."""

from chainfold.synthesizer.backends.openflow.dialect import ADDRESSES, TRANSPORTS
from chainfold.synthesizer.backends.openflow.flows import (
    IN_PORT,
    IS_FRAGMENT,
    IS_LATER,
    VLAN_PRESENT,
    Action,
    Flow,
)
from chainfold.synthesizer.backends.openflow.pipeline import ENTRY, Pipeline
from chainfold.synthesizer.explain.trace.header import edited, with_value
from chainfold.synthesizer.explain.trace.steps import Sent, Step
from chainfold.synthesizer.ir.plan import Edit
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.field_values import NotModelled, is_later_fragment, value_of

_FIELDS = {name: field for field, name in ADDRESSES.items()} | {
    "eth_type": fields.ETH_TYPE,
    "ip_proto": fields.PROTO,
    "ip_dscp": fields.DSCP,
    "ip_ecn": fields.ECN,
    "nw_ttl": fields.TTL,
}


def through_openflow(pipeline: Pipeline, arrived: Sent, steps: list[Step]) -> list[Sent]:
    """What the switch sends when `arrived` comes in at its port."""
    tables = {table.id: table for table in pipeline.tables}
    seen = _view(arrived, pipeline.extended)
    packet: Sent | None = arrived
    table: int | None = ENTRY
    action_set: tuple[Action, ...] = ()
    sent: list[Sent] = []
    while table is not None and packet:
        fitting = (f for f in pipeline.flows if f.table == table and _matches(f, seen))
        if not (flow := max(fitting, key=lambda flow: flow.priority, default=None)):
            steps.append(Step(f"table {table}", "no entry matches: drop"))
            return sent
        use = tables[table]
        minor = use.kind == "control" or (flow.goto is not None and not flow.match)
        steps.append(Step(use.name, str(flow), flow.place, minor=minor))
        packet = _act(flow.apply, packet, sent)
        if packet:  # With no metadata, a tag carries the class.
            seen["vlan_vid"] = packet.vid and VLAN_PRESENT | packet.vid
        action_set = (*(() if flow.clear else action_set), *flow.write)
        if flow.metadata:
            value, mask = flow.metadata
            seen["metadata"] = seen["metadata"] & ~mask | value
        table = flow.goto
    if packet:
        _act(action_set, packet, sent)
    else:
        steps.append(Step("switch", "the TTL ends: drop"))
    return sent


def _view(arrived: Sent, extended: bool) -> dict[str, int]:
    frame = arrived.frame
    seen = {name: value_of(frame, field) for name, field in _FIELDS.items()}
    fragment = frames.is_ipv4(frame) and value_of(frame, fields.FRAGMENT) != 0
    # A switch reads nothing of a header that is cut short, and a standard one nothing of a fragment's.
    header = 20 if seen["ip_proto"] == fields.TCP else 8
    hidden = value_of(frame, fields.DEPTH) < fields.FIRST + header or (fragment and not extended)
    sport, dport, flags = (
        0 if hidden else value_of(frame, field)
        for field in (fields.SPORT, fields.DPORT, fields.TCP_FLAGS)
    )
    for name in TRANSPORTS.values():
        seen |= {f"{name}_src": sport, f"{name}_dst": dport}
    return seen | {
        "in_port": arrived.port,
        "metadata": 0,
        "vlan_vid": arrived.vid and VLAN_PRESENT | arrived.vid,
        "ip_frag": fragment * (IS_FRAGMENT | IS_LATER * is_later_fragment(frame)),
        "tcp_flags": flags,
        "icmpv4_type": sport >> 8,
        "icmpv4_code": sport & 0xFF,
    }


def _matches(flow: Flow, seen: dict[str, int]) -> bool:
    for name, value, mask in flow.match:
        if name not in seen:
            raise NotModelled(f"a match on {name}")
        if seen[name] & (-1 if mask is None else mask) != value:
            return False
    return True


def _act(actions: tuple[Action, ...], packet: Sent, sent: list[Sent]) -> Sent | None:
    """The packet after `actions`, or None if its TTL ends."""
    for action in actions:
        match action:
            case Action("output", port):
                if port != packet.port:
                    sent.append(packet if port == IN_PORT else packet._replace(port=port))
            case Action("dec_ttl"):
                if not (frame := edited(packet.frame, Edit(ttl=1))):
                    return None
                packet = packet._replace(frame=frame)
            case Action("push_vlan" | "pop_vlan"):
                packet = packet._replace(vid=0)
            case Action("push_mpls"):
                packet = packet._replace(label=0)
            case Action("set_field", value, "vlan_vid"):
                packet = packet._replace(vid=value & ~VLAN_PRESENT)
            case Action("set_field", value, "mpls_label"):
                packet = packet._replace(label=value)
            case Action("set_field", value, name) if name in _FIELDS:
                packet = packet._replace(frame=with_value(packet.frame, _FIELDS[name], value))
            case _:
                raise NotModelled(f"the action {action.name} {action.field}".rstrip())
    return packet

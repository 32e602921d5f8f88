"""Runs a frame through the emitted OpenFlow entries, as Open vSwitch would."""

from chainfold.synthesizer.backends.compiled import Compiled
from chainfold.synthesizer.backends.openflow.dialect import ADDRESSES, TRANSPORTS
from chainfold.synthesizer.backends.openflow.errands import (
    DESTINATION_SETS,
    DESTINATION_SETS_SHIFT,
    SOURCE_SETS,
    SOURCE_SETS_SHIFT,
)
from chainfold.synthesizer.backends.openflow.flows import (
    ENTRY,
    IN_PORT,
    IS_FRAGMENT,
    IS_LATER,
    VLAN_PRESENT,
    Action,
    Oxm,
    flow_text,
)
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


def through_openflow(
    compiled: Compiled, arrived: Sent, steps: list[Step], set_bits: tuple[int, int]
) -> list[Sent]:
    """What the switch sends when `arrived` comes in at its port. `set_bits` are what its set tables
    say of the source and of the destination."""
    tables = {table.id: table for table in compiled.tables}
    seen = _view(arrived, extended=compiled.options.target == "ovs")
    source, destination = set_bits
    looked_up = {
        SOURCE_SETS: source << SOURCE_SETS_SHIFT,
        DESTINATION_SETS: destination << DESTINATION_SETS_SHIFT,
    }
    packet: Sent | None = arrived
    table: int | None = ENTRY
    action_set: tuple[Action, ...] = ()
    sent: list[Sent] = []
    while table is not None and packet:
        fitting = (
            e for e in compiled.entries if e.key.table == table and _matches(e.key.match, seen)
        )
        if not (entry := max(fitting, key=lambda entry: entry.key.priority, default=None)):
            steps.append(Step(f"table {table}", "no entry matches: drop"))
            return sent
        use, instructions = tables[table], entry.instructions
        minor = use.kind == "control" or (instructions.goto is not None and not entry.key.match)
        steps.append(Step(use.name, flow_text(entry), entry.note and entry.note.place, minor=minor))
        packet = _act(instructions.apply, packet, sent)
        # On ONOS, which writes no metadata, the next table reads the class from the tag.
        if packet:
            seen["vlan_vid"] = packet.vid and VLAN_PRESENT | packet.vid
        action_set = (*(() if instructions.clear else action_set), *instructions.write)
        if instructions.metadata:
            value, mask = instructions.metadata
            seen["metadata"] = seen["metadata"] & ~mask | value
        if use.kind == "sets":
            seen["metadata"] |= looked_up[table]
        table = instructions.goto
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
    fragment_bits = IS_FRAGMENT | IS_LATER if fragment and is_later_fragment(frame) else IS_FRAGMENT
    return seen | {
        "in_port": arrived.port,
        "metadata": 0,
        "vlan_vid": arrived.vid and VLAN_PRESENT | arrived.vid,
        "ip_frag": fragment_bits if fragment else 0,
        "tcp_flags": flags,
        "icmpv4_type": sport >> 8,
        "icmpv4_code": sport & 0xFF,
    }


def _matches(match: tuple[Oxm, ...], seen: dict[str, int]) -> bool:
    for name, value, mask in match:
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
            case Action("set_field", 0, "mpls_tc"):
                pass
            case Action("set_field", value, name) if name in _FIELDS:
                packet = packet._replace(frame=with_value(packet.frame, _FIELDS[name], value))
            case _:
                raise NotModelled(f"the action {action.name} {action.field}".rstrip())
    return packet

"""OpenFlow 1.3 messages as bytes. os-ken does the encoding."""

import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

from os_ken.ofproto import ofproto_protocol
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as messages

from chainfold.synthesizer.backends.openflow.flows import Action, Flow, field_text

VERSION: int = ofp.OFP_VERSION
HEADER = struct.Struct("!BBHI")  # Version, type, length, transaction.
HELLO, ERROR, ECHO_REQUEST, ECHO_REPLY = (
    ofp.OFPT_HELLO,
    ofp.OFPT_ERROR,
    ofp.OFPT_ECHO_REQUEST,
    ofp.OFPT_ECHO_REPLY,
)
ALL_TABLES: int = ofp.OFPTT_ALL
SAFEGUARD = 1 << 63  # The cookie of a row that the controller keeps for itself, and for no chain.
FRAGMENTS_NORMAL = 0
FRAGMENTS_NX_MATCH = 3  # Open vSwitch: show a first fragment's ports.

_PEER = ofproto_protocol.ProtocolDesc(VERSION)
_AS_TEXT = ("eth_src", "eth_dst", "ipv4_src", "ipv4_dst")


class Message(NamedTuple):
    version: int
    kind: int
    xid: int
    body: bytes


def encode(message: Any, xid: int) -> bytes:
    message.set_xid(xid)
    message.serialize()
    return bytes(message.buf)


def hello() -> Any:
    return messages.OFPHello(_PEER)


def echo_reply(data: bytes) -> Any:
    return messages.OFPEchoReply(_PEER, data)


def barrier() -> Any:
    return messages.OFPBarrierRequest(_PEER)


def features_request() -> Any:
    return messages.OFPFeaturesRequest(_PEER)


def table_count(features: Message) -> int:
    return features.body[12]


def datapath_id(features: Message) -> int:
    return int.from_bytes(features.body[:8])


def description_request() -> Any:
    return messages.OFPDescStatsRequest(_PEER)


def description(reply: Message) -> tuple[str, str]:
    """Of the hardware, and of the software."""
    hardware, software = (reply.body[at : at + 256].rstrip(b"\0") for at in (264, 520))
    return hardware.decode(errors="replace"), software.decode(errors="replace")


def become_master(term: int) -> Any:
    return messages.OFPRoleRequest(_PEER, ofp.OFPCR_ROLE_MASTER, term)


def flows_request() -> Any:
    return messages.OFPFlowStatsRequest(_PEER)


def ports_request() -> Any:
    return messages.OFPPortDescStatsRequest(_PEER)


def port_counters_request() -> Any:
    return messages.OFPPortStatsRequest(_PEER, 0, ofp.OFPP_ANY)


def table_features_request() -> Any:
    return messages.OFPTableFeaturesStatsRequest(_PEER)


def has_more(reply: Message) -> bool:
    return reply.kind == ofp.OFPT_MULTIPART_REPLY and bool(reply.body[3] & ofp.OFPMPF_REPLY_MORE)


def set_fragment_mode(mode: int) -> Any:
    return messages.OFPSetConfig(_PEER, mode, 0)


def config_request() -> Any:
    return messages.OFPGetConfigRequest(_PEER)


def fragment_mode(config: Message) -> int:
    return config.body[1] & 3


def totals_request(table: int) -> Any:
    everything = messages.OFPMatch()
    return messages.OFPAggregateStatsRequest(
        _PEER, 0, table, ofp.OFPP_ANY, ofp.OFPG_ANY, 0, 0, everything
    )


def packet_count(totals: Message) -> int:
    return int.from_bytes(totals.body[8:16])


def error_text(error: Message) -> str:
    kind, code = struct.unpack_from("!HH", error.body)
    return str(ofp.ofp_error_code_to_str(kind, code))


def is_table_full(error: Message) -> bool:
    return struct.unpack_from("!HH", error.body) == (
        ofp.OFPET_FLOW_MOD_FAILED,
        ofp.OFPFMFC_TABLE_FULL,
    )


def is_superseded(error: Message) -> bool:
    return struct.unpack_from("!HH", error.body) in (
        (ofp.OFPET_ROLE_REQUEST_FAILED, ofp.OFPRRFC_STALE),
        (ofp.OFPET_BAD_REQUEST, ofp.OFPBRC_IS_SLAVE),
    )


def clear_table(table: int) -> Any:
    return messages.OFPFlowMod(
        _PEER,
        table_id=table,
        command=ofp.OFPFC_DELETE,
        out_port=ofp.OFPP_ANY,
        out_group=ofp.OFPG_ANY,
    )


def clear_safeguards(table: int) -> Any:
    message = clear_table(table)
    message.cookie = message.cookie_mask = SAFEGUARD
    return message


def bundle(flow_mods: Iterable[Any]) -> tuple[Any, list[Any]]:
    """A request that makes them all at one instant, and the messages that go before it."""
    flags = ofp.ONF_BF_ATOMIC | ofp.ONF_BF_ORDERED
    opening, commit = (
        messages.ONFBundleCtrlMsg(_PEER, 0, step, flags, [])
        for step in (ofp.ONF_BCT_OPEN_REQUEST, ofp.ONF_BCT_COMMIT_REQUEST)
    )
    added = (messages.ONFBundleAddMsg(_PEER, 0, flags, message, []) for message in flow_mods)
    return commit, [opening, *added]


def add_flow(flow: Flow, safeguard: bool = False) -> Any:
    steps = []
    if flow.apply:
        steps.append(
            messages.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, [*map(_action, flow.apply)])
        )
    if flow.clear:
        steps.append(messages.OFPInstructionActions(ofp.OFPIT_CLEAR_ACTIONS, []))
    if flow.write:
        steps.append(
            messages.OFPInstructionActions(ofp.OFPIT_WRITE_ACTIONS, [*map(_action, flow.write)])
        )
    if flow.metadata:
        steps.append(messages.OFPInstructionWriteMetadata(*flow.metadata))
    if flow.goto is not None:
        steps.append(messages.OFPInstructionGotoTable(flow.goto))
    return messages.OFPFlowMod(
        _PEER,
        cookie=SAFEGUARD if safeguard else 0,
        table_id=flow.table,
        priority=flow.priority,
        match=_match(flow),
        instructions=steps,
    )


def delete_flow(flow: Flow) -> Any:
    return messages.OFPFlowMod(
        _PEER,
        table_id=flow.table,
        command=ofp.OFPFC_DELETE_STRICT,
        priority=flow.priority,
        out_port=ofp.OFPP_ANY,
        out_group=ofp.OFPG_ANY,
        match=_match(flow),
    )


class _RawMatch(messages.OFPMatch):  # type: ignore[misc]
    def __init__(self, fields: bytes) -> None:
        super().__init__()
        self._data = (
            struct.pack("!HH", ofp.OFPMT_OXM, 4 + len(fields))
            + fields
            + bytes(-(4 + len(fields)) % 8)
        )

    def serialize(self, buffer: bytearray, offset: int) -> int:
        buffer[offset:] = self._data
        return len(self._data)


def delete_raw_flow(table: int, priority: int, fields: bytes) -> Any:
    """One whose match is known only as the switch's bytes."""
    message = delete_flow(Flow(table, priority))
    message.match = _RawMatch(fields)
    return message


def _match(flow: Flow) -> Any:
    fields = [  # In our order, prerequisites first. os-ken's own puts extensions before them.
        (name, _value(name, value) if mask is None else (_value(name, value), _value(name, mask)))
        for name, value, mask in flow.match
    ]
    return messages.OFPMatch(_ordered_fields=fields)


def _value(name: str, value: int) -> int | str:
    return field_text(name, value) if name in _AS_TEXT else value


def _action(action: Action) -> Any:
    match action.name:
        case "output":
            return messages.OFPActionOutput(action.value, 0)
        case "set_field":
            return messages.OFPActionSetField(**{action.field: _value(action.field, action.value)})
        case "dec_ttl":
            return messages.OFPActionDecNwTtl()
        case "push_vlan":
            return messages.OFPActionPushVlan(action.value)
        case "pop_vlan":
            return messages.OFPActionPopVlan()
        case "push_mpls":
            return messages.OFPActionPushMpls(action.value)

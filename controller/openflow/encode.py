"""OpenFlow 1.3 messages as bytes. os-ken does the encoding."""

import asyncio
import struct
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from os_ken.ofproto import ofproto_protocol
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as messages

from chainfold.controller.openflow.decode import RAW
from chainfold.synthesizer.backends.entries import Key
from chainfold.synthesizer.backends.openflow.flows import (
    GROUPS,
    Action,
    Bucket,
    FlowInstructions,
    Group,
    Meter,
    field_text,
)

VERSION: int = ofp.OFP_VERSION
HEADER = struct.Struct("!BBHI")  # Version, type, length, transaction.
HELLO, ERROR, ECHO_REQUEST = ofp.OFPT_HELLO, ofp.OFPT_ERROR, ofp.OFPT_ECHO_REQUEST
ALL_TABLES: int = ofp.OFPTT_ALL
WHOLE_COOKIE = (1 << 64) - 1  # As a mask.
SAFEGUARD = 1 << 63  # The cookie of an entry that the controller keeps for itself.
FRAGMENTS_NORMAL = 0
FRAGMENTS_NX_MATCH = 3  # Open vSwitch: show a first fragment's ports.

_PEER = ofproto_protocol.ProtocolDesc(VERSION)
_AT_ONCE = ofp.ONF_BF_ATOMIC | ofp.ONF_BF_ORDERED
_AS_TEXT = ("eth_src", "eth_dst", "ipv4_src", "ipv4_dst")

hello = partial(messages.OFPHello, _PEER)
echo_reply = partial(messages.OFPEchoReply, _PEER)  # It takes the request's data.
barrier = partial(messages.OFPBarrierRequest, _PEER)
become_master = partial(messages.OFPRoleRequest, _PEER, ofp.OFPCR_ROLE_MASTER)  # It takes a term.
set_fragment_mode = partial(messages.OFPSetConfig, _PEER, miss_send_len=0)  # It takes the mode.
config_request = partial(messages.OFPGetConfigRequest, _PEER)
description_request = partial(messages.OFPDescStatsRequest, _PEER)
features_request = partial(messages.OFPFeaturesRequest, _PEER)
groups_request = partial(messages.OFPGroupDescStatsRequest, _PEER)
meters_request = partial(messages.OFPMeterConfigStatsRequest, _PEER)
port_counters_request = partial(messages.OFPPortStatsRequest, _PEER, 0, ofp.OFPP_ANY)
ports_request = partial(messages.OFPPortDescStatsRequest, _PEER)
table_counts_request = partial(messages.OFPTableStatsRequest, _PEER)
table_features_request = partial(messages.OFPTableFeaturesStatsRequest, _PEER)
_delete = partial(messages.OFPFlowMod, _PEER, out_port=ofp.OFPP_ANY, out_group=ofp.OFPG_ANY)


class Message(NamedTuple):
    version: int
    kind: int
    xid: int
    body: bytes


def encode(message: Any, xid: int) -> bytes:
    message.set_xid(xid)
    message.serialize()
    return bytes(message.buf)


async def receive(reader: asyncio.StreamReader) -> Message:
    version, kind, length, xid = HEADER.unpack(await reader.readexactly(HEADER.size))
    return Message(version, kind, xid, await reader.readexactly(length - HEADER.size))


def table_count(features: Message) -> int:
    return features.body[12]


def datapath_id(features: Message) -> int:
    return int.from_bytes(features.body[:8])


def description(reply: Message) -> tuple[str, str]:
    """How the switch describes its hardware, and its software."""
    hardware, software = (reply.body[at : at + 256].rstrip(b"\0") for at in (264, 520))
    return hardware.decode(errors="replace"), software.decode(errors="replace")


def has_more(reply: Message) -> bool:
    return reply.kind == ofp.OFPT_MULTIPART_REPLY and bool(reply.body[3] & ofp.OFPMPF_REPLY_MORE)


def fragment_mode(config: Message) -> int:
    return config.body[1] & 3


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


def flows_request(table: int, cookie: int = 0, mask: int = WHOLE_COOKIE) -> Any:
    """Open vSwitch has an index of whole cookies. With any other mask it walks the table."""
    return messages.OFPFlowStatsRequest(_PEER, table_id=table, cookie=cookie, cookie_mask=mask)


def flow_count_request(table: int, cookie: int) -> Any:
    anywhere = ofp.OFPP_ANY, ofp.OFPG_ANY
    return messages.OFPAggregateStatsRequest(
        _PEER, 0, table, *anywhere, cookie, WHOLE_COOKIE, messages.OFPMatch()
    )


def delete_safeguards(table: int) -> Any:
    """Delete the entries of a table that have `SAFEGUARD` in their cookie."""
    return _delete(
        command=ofp.OFPFC_DELETE, table_id=table, cookie=SAFEGUARD, cookie_mask=SAFEGUARD
    )


def bundle(flow_mods: Iterable[Any]) -> tuple[Any, list[Any]]:
    """A request that commits the flow-mods at one instant, and the messages that go before it."""
    opening, commit = (
        messages.ONFBundleCtrlMsg(_PEER, 0, step, _AT_ONCE, [])
        for step in (ofp.ONF_BCT_OPEN_REQUEST, ofp.ONF_BCT_COMMIT_REQUEST)
    )
    return commit, [opening, *map(in_bundle, flow_mods)]


def in_bundle(flow_mod: Any) -> Any:
    return messages.ONFBundleAddMsg(_PEER, 0, _AT_ONCE, flow_mod, [])


def add_flow(key: Key, instructions: FlowInstructions, cookie: int = 0) -> Any:
    apply, clear, write, metadata, goto = instructions
    steps = []
    if apply and apply[0].name == "meter":
        steps.append(messages.OFPInstructionMeter(apply[0].value))
        apply = apply[1:]
    if apply:
        steps.append(
            messages.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, [*map(_action, apply)])
        )
    if clear:
        steps.append(messages.OFPInstructionActions(ofp.OFPIT_CLEAR_ACTIONS, []))
    if write:
        steps.append(
            messages.OFPInstructionActions(ofp.OFPIT_WRITE_ACTIONS, [*map(_action, write)])
        )
    if metadata:
        steps.append(messages.OFPInstructionWriteMetadata(*metadata))
    if goto is not None:
        steps.append(messages.OFPInstructionGotoTable(goto))
    return messages.OFPFlowMod(
        _PEER,
        cookie=cookie,
        table_id=key.table,
        priority=key.priority,
        match=_match(key),
        instructions=steps,
    )


def delete_flow(key: Key) -> Any:
    is_raw = key.match and key.match[0].name == RAW
    match = _RawMatch(key.match[0].value.to_bytes(key.match[0].mask)) if is_raw else _match(key)
    strict = ofp.OFPFC_DELETE_STRICT
    return _delete(command=strict, table_id=key.table, priority=key.priority, match=match)


def change_shared(key: Key, new: Group | Meter | None, exists: bool) -> Any:
    """Adds, modifies or deletes a group or a meter. Deleting one deletes the flows that use it."""
    number = key.match[0].value
    if isinstance(new, Group):
        command = ofp.OFPGC_MODIFY if exists else ofp.OFPGC_ADD
        buckets = [*map(_bucket, new.buckets)]
        return messages.OFPGroupMod(_PEER, command, ofp.OFPGT_SELECT, number, buckets)
    if isinstance(new, Meter):
        command = ofp.OFPMC_MODIFY if exists else ofp.OFPMC_ADD
        band = messages.OFPMeterBandDrop(new.packets_per_s, new.burst)
        return messages.OFPMeterMod(
            _PEER, command, ofp.OFPMF_PKTPS | ofp.OFPMF_BURST, number, [band]
        )
    if key.table == GROUPS:
        return messages.OFPGroupMod(_PEER, ofp.OFPGC_DELETE, group_id=number)
    return messages.OFPMeterMod(_PEER, ofp.OFPMC_DELETE, meter_id=number)


def _bucket(bucket: Bucket) -> Any:
    watched = {bucket.watched.name: bucket.watched.value} if bucket.watched else {}
    port, group = watched.get("output", ofp.OFPP_ANY), watched.get("group", ofp.OFPG_ANY)
    return messages.OFPBucket(1, port, group, [*map(_action, bucket.actions)])


class _RawMatch(messages.OFPMatch):  # type: ignore[misc]
    """A match that is known only as the bytes of its fields."""

    def __init__(self, fields: bytes) -> None:
        super().__init__()
        size = 4 + len(fields)
        self._data = struct.pack("!HH", ofp.OFPMT_OXM, size) + fields + bytes(-size % 8)

    def serialize(self, buffer: bytearray, offset: int) -> int:
        buffer[offset:] = self._data
        return len(self._data)


def _match(key: Key) -> Any:
    fields = [  # Prerequisites come first here. os-ken's own order puts extensions before them.
        (name, _value(name, value) if mask is None else (_value(name, value), _value(name, mask)))
        for name, value, mask in key.match
    ]
    return messages.OFPMatch(_ordered_fields=fields)


def _value(name: str, value: int) -> int | str:
    return field_text(name, value) if name in _AS_TEXT else value


@lru_cache(1 << 10)
def action_bytes(actions: tuple[Action, ...]) -> bytes:
    data = bytearray()
    for action in actions:
        _action(action).serialize(data, len(data))
    return bytes(data)


def _action(action: Action) -> Any:
    match action.name:
        case "output":
            return messages.OFPActionOutput(action.value, 0)
        case "group":
            return messages.OFPActionGroup(action.value)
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

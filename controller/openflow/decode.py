"""Reads a switch's flows, groups, meters, ports and table features from its replies.

os-ken takes seconds over a large table, and the tables are read again and again.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from chainfold.controller.switch.driver import Reading
from chainfold.synthesizer.backends.entries import Key
from chainfold.synthesizer.backends.openflow.flows import (
    UNKNOWN,
    Action,
    Bucket,
    FlowInstructions,
    Group,
    Meter,
    Oxm,
    canonical,
    group_key,
    meter_key,
)

# A match that chainfold would never write is one field of this name. Its value holds the match's
# bytes, by which to delete the flow, and its mask their number.
RAW = "raw"
_BASIC = {
    0: "in_port", 2: "metadata", 3: "eth_dst", 4: "eth_src", 5: "eth_type", 6: "vlan_vid", 8: "ip_dscp",
    9: "ip_ecn", 10: "ip_proto", 11: "ipv4_src", 12: "ipv4_dst", 13: "tcp_src", 14: "tcp_dst",
    15: "udp_src", 16: "udp_dst", 19: "icmpv4_type", 20: "icmpv4_code", 34: "mpls_label",
    35: "mpls_tc",
}  # fmt: skip
_EXPERIMENTER = 0xFFFF
_NAMES = {(0x8000, number): name for number, name in _BASIC.items()}
_NAMES |= {
    (0, 0): "in_port_nxm",
    (1, 26): "ip_frag",
    (1, 29): "nw_ttl",
    (1, 33): "pkt_mark",
    (1, 34): "tcp_flags",
    (_EXPERIMENTER, 42): "tcp_flags",
}
_ACTIONS: dict[int, Any] = {
    0: "output",
    17: "push_vlan",
    18: "pop_vlan",
    19: "push_mpls",
    22: "group",
    24: "dec_ttl",
    25: "set_field",
}
_GOTO, _METADATA, _WRITE, _APPLY, _CLEAR, _METER = range(1, 7)
_INSTRUCTIONS, _WRITE_ACTIONS, _APPLY_ACTIONS, _MATCH = 0, 4, 6, 8  # Properties of a table.
_FLOW = struct.Struct("!HBx8xHHH6x8xQ8x")
_TABLE = struct.Struct("!HB5x32xQQ4xI")
_PORT = struct.Struct("!I28xII24x")
_PORT_COUNTERS = struct.Struct("!I4xQ96x")
_PORT_DOWN, _LINK_DOWN = 1, 1  # In a port's configuration, and in its state.
_TABLE_COUNTS = struct.Struct("!B3xI16x")
_GROUP, _BUCKET = struct.Struct("!HBxI"), struct.Struct("!HHII4x")
_SELECT, _NO_WATCH = 1, 0xFFFFFFFF
_METER_HEAD, _BAND = struct.Struct("!HHI"), struct.Struct("!HHII4x")
_PACKETS_WITH_BURST, _DROP_BAND = 6, 1
_HEAD = struct.Struct("!HH")


class Features(NamedTuple):
    size: int
    metadata: int  # The bits that it can both match and write.
    supported: frozenset[str]  # The names of match fields and actions, "goto", "clear" and "meter".


def _items(data: bytes, padded: bool = False) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        kind, length = _HEAD.unpack_from(data, at)
        yield kind, data[at + 4 : at + length]
        at += max(4, (length + 7) // 8 * 8 if padded else length)


@lru_cache(1 << 16)
def _field(data: bytes) -> Oxm:
    family, number = int.from_bytes(data[:2]), data[2] >> 1
    payload = data[8 if family == _EXPERIMENTER else 4 : 4 + data[3]]
    has_mask = data[2] & 1
    size = len(payload) // 2 if has_mask else len(payload)
    mask = int.from_bytes(payload[size:]) if has_mask else None
    return Oxm(_NAMES.get((family, number), RAW), int.from_bytes(payload[:size]), mask)


@lru_cache(1 << 17)
def _match(data: bytes) -> tuple[Oxm, ...]:
    parts, at = [], 0
    while at < len(data):
        end = at + 4 + data[at + 3]
        parts.append(_field(data[at:end]))
        at = end
    if any(part.name == RAW for part in parts):
        return (Oxm(RAW, int.from_bytes(data), len(data)),)
    return canonical(parts)


def _action(kind: int, body: bytes) -> Action:
    name = _ACTIONS.get(kind, UNKNOWN.name)
    if name == "set_field":
        field, value, mask = _field(body)
        return Action(name, value, field) if mask is None else UNKNOWN
    size = {"output": 4, "group": 4, "push_vlan": 2, "push_mpls": 2}.get(name, 0)
    return Action(name, int.from_bytes(body[:size]))


@lru_cache(1 << 14)
def _instructions(data: bytes, expires: bool) -> FlowInstructions:
    """A flow with a timeout gets an unknown action, so that it equals none that is wanted."""
    parts = dict(_items(data))
    apply, write = (
        tuple(_action(*a) for a in _items(parts.get(k, b"")[4:])) for k in (_APPLY, _WRITE)
    )
    if _METER in parts:
        apply = Action("meter", int.from_bytes(parts[_METER])), *apply
    if expires or max(parts, default=0) > _METER:
        apply += (UNKNOWN,)
    metadata = struct.unpack("!4xQQ", parts[_METADATA]) if _METADATA in parts else None
    goto = parts[_GOTO][0] if _GOTO in parts else None
    return FlowInstructions(apply, _CLEAR in parts, write, metadata, goto)


RawFlow: TypeAlias = tuple[int, int, bytes, bytes, bool, int]


def raw_flows(body: bytes) -> Iterator[RawFlow]:
    """From the body of one multipart reply: each flow's table, priority, match and instructions,
    whether it expires, and its count of packets."""
    at = 8
    while at < len(body):
        length, table, priority, idle, hard, packets = _FLOW.unpack_from(body, at)
        start = at + _FLOW.size
        size = _HEAD.unpack_from(body, start)[1]
        rest = body[start + (size + 7) // 8 * 8 : at + length]
        yield table, priority, body[start + 4 : start + size], rest, bool(idle or hard), packets
        at += max(length, _FLOW.size)


def flow_of(raw: RawFlow) -> tuple[Key, Reading]:
    table, priority, match, instructions, expires, packets = raw
    return Key(table, priority, _match(match)), Reading(
        _instructions(instructions, expires), packets
    )


def flows(body: bytes) -> Iterator[tuple[Key, Reading]]:
    return map(flow_of, raw_flows(body))


def flow_count(body: bytes) -> int:
    """From the reply to a request for the totals of some flows."""
    return int.from_bytes(body[24:28])


def table_counts(body: bytes) -> Iterator[tuple[int, int]]:
    """Each table's number of flows."""
    return _TABLE_COUNTS.iter_unpack(body[8:])


def _records(data: bytes, head: struct.Struct) -> Iterator[tuple[tuple[int, ...], bytes]]:
    """Records whose heads begin with their lengths: the rest of each head, and what follows it."""
    at = 0
    while at < len(data):
        length, *fields = head.unpack_from(data, at)
        yield tuple(fields), data[at + head.size : at + length]
        at += max(length, head.size)


@lru_cache(1 << 10)
def _group(kind: int, data: bytes) -> Group:
    """One that chainfold would never write gets an unknown action."""
    buckets = [] if kind == _SELECT else [Bucket((UNKNOWN,), None)]
    for (weight, port, group), listed in _records(data, _BUCKET):
        actions = tuple(_action(*item) for item in _items(listed))
        watched = Action("group", group) if port == _NO_WATCH else Action("output", port)
        buckets.append(Bucket(actions if weight == 1 else (*actions, UNKNOWN), watched))
    return Group(tuple(buckets))


def groups(body: bytes) -> Iterator[tuple[Key, Reading]]:
    for (kind, number), buckets in _records(body[8:], _GROUP):
        yield group_key(number), Reading(_group(kind, buckets), 0)


def meters(body: bytes) -> Iterator[tuple[Key, Reading]]:
    """One that chainfold would never write has the rate 0."""
    for (flags, number), bands in _records(body[8:], _METER_HEAD):
        meter = Meter(0, 0)
        if flags == _PACKETS_WITH_BURST and len(bands) == _BAND.size:
            kind, _, rate, burst = _BAND.unpack(bands)
            meter = Meter(rate if kind == _DROP_BAND else 0, burst)
        yield meter_key(number), Reading(meter, 0)


def links(body: bytes) -> Iterator[tuple[int, bool]]:
    """Each port's number, and whether it is up."""
    for number, configuration, state in _PORT.iter_unpack(body[8:]):
        yield number, not (configuration & _PORT_DOWN or state & _LINK_DOWN)


def frames_received(body: bytes) -> Iterator[tuple[int, int]]:
    """By port. A port that keeps no count gives all ones, and is left out."""
    return (pair for pair in _PORT_COUNTERS.iter_unpack(body[8:]) if pair[1] != 2**64 - 1)


@lru_cache(64)
def _supported(data: bytes) -> frozenset[str]:
    properties = dict(_items(data, padded=True))
    steps = {kind for kind, _ in _items(properties.get(_INSTRUCTIONS, b""))}
    named = {_GOTO: "goto", _CLEAR: "clear", _METER: "meter"}
    found = {name for kind, name in named.items() if kind in steps}
    for listed in _APPLY_ACTIONS, _WRITE_ACTIONS:
        found |= {_ACTIONS.get(kind, RAW) for kind, _ in _items(properties.get(listed, b""))}
    ids, at = properties.get(_MATCH, b""), 0
    while at < len(ids):
        family = int.from_bytes(ids[at : at + 2])
        found.add(_NAMES.get((family, ids[at + 2] >> 1), RAW))
        at += 8 if family == _EXPERIMENTER else 4
    return frozenset(found)


def features(body: bytes, wanted: set[int]) -> Iterator[tuple[int, Features]]:
    at = 8
    while at < len(body):
        length, table, matched, written, size = _TABLE.unpack_from(body, at)
        properties = body[at + _TABLE.size : at + length] if table in wanted else b""
        yield table, Features(size, matched & written, _supported(properties))
        at += max(length, _TABLE.size)

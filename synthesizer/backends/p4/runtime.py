"""Entries for FlowSpec rules and for groups of next hops: p4src/rack/filters.p4 and routes.p4."""

from collections.abc import Sequence

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import MASKS, address_of, length_of
from chainfold.synthesizer.backends.entries import Entries
from chainfold.synthesizer.backends.p4.entries import (
    ActionCall,
    Buckets,
    FieldMatch,
    call,
    exact,
    exact_key,
    key_of,
    ternary,
    within,
)
from chainfold.synthesizer.backends.runtime import Adjacency, PrefixTable
from chainfold.synthesizer.model.runtime import FlowMatch

_MOST_OFFSET = 0x1FFF
_AT_START = within("offset", 0, 0, _MOST_OFFSET)
_FRAGMENTS = {
    None: (),
    "whole": (*_AT_START, *ternary("more_fragments", 0, 1)),
    "first": (*_AT_START, *ternary("more_fragments", 1, 1)),
    "later": within("offset", 1, _MOST_OFFSET, _MOST_OFFSET),
}


def number_offset(kind: str) -> int:
    """What the pipeline adds to a table's number. In its filters, 0 stands for a frame of no chain."""
    return 1 if kind == "blocks" else 0


def flowspec_entries(blocks: PrefixTable, match: FlowMatch) -> Entries:
    """A chain's FlowSpec entries have the same number as its blocks. They all drop, so none has rank."""
    keys = [exact("chain", blocks.number + number_offset(blocks.kind)), *_FRAGMENTS[match.fragment]]
    for name, prefix in ("src", match.source), ("dst", match.destination):
        keys += ternary(name, address_of(prefix), MASKS[length_of(prefix)])
    if match.protocol is not None:
        keys += ternary("proto", match.protocol, 0xFF)
    if match.dscp is not None:
        keys += ternary("dscp", match.dscp, 0x3F)
    if match.length:
        keys += within("length", *match.length, 0xFFFF)
    return {key_of("flowspec", 1, [*keys, *_transport_keys(match)]): call("discard")}


def _transport_keys(match: FlowMatch) -> list[FieldMatch]:
    keys: list[FieldMatch] = []
    for name, ports in ("sport", match.source_ports), ("dport", match.destination_ports):
        if ports:
            keys += within(name, *ports, 0xFFFF)
    icmp = (match.icmp_type or 0) << 8 | (match.icmp_code or 0)
    mask = (0 if match.icmp_type is None else 0xFF00) | (0 if match.icmp_code is None else 0xFF)
    keys += ternary("icmp", icmp, mask)
    if match.source_ports or match.destination_ports or mask:
        keys += ternary("has_transport", 1, 1)
    if match.tcp_flags:
        if match.tcp_flags[1] > 0xFF:
            cause = "the switch cannot see TCP's reserved bits"
            raise ChainfoldError(None, cause, "match only the flags from FIN to CWR")
        keys += (*ternary("has_tcp", 1, 1), *ternary("tcp_flags", *match.tcp_flags))
    return keys


def next_hop_entries(table: PrefixTable, group: int, buckets: Sequence[Adjacency]) -> Entries:
    calls = tuple(map(_to_gateway, buckets)) or (call("discard"),)
    return {exact_key("next_hops", number=table.number, group=group): Buckets(calls)}


def _to_gateway(way: Adjacency) -> ActionCall:
    given = {"port": way.port, "eth_src": way.source_mac, "eth_dst": way.gateway_mac}
    if way.vlan:
        return call("to_gateway_tagged", **given, vid=way.vlan)
    return call("to_gateway", **given)

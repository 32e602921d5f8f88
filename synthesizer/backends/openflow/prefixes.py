"""The entries of the longest-prefix tables, and the next hops that routes lead to."""

from collections.abc import Sequence

from chainfold.common.prefixes import MASKS, Prefix, address_of, length_of
from chainfold.synthesizer.backends.entries import Entries, Key
from chainfold.synthesizer.backends.openflow.errands import (
    DESTINATION_SETS,
    DESTINATION_SETS_SHIFT,
    ERRAND_PRIORITY,
    SOURCE_SETS,
    SOURCE_SETS_SHIFT,
    Errand,
    LastTables,
    Mark,
    crossing,
    mark_in,
    metadata_of,
)
from chainfold.synthesizer.backends.openflow.flows import (
    DROP,
    IS_IPV4,
    RETURN,
    Action,
    Bucket,
    FlowInstructions,
    Group,
    Oxm,
    canonical,
    group_key,
    push_vlan,
)
from chainfold.synthesizer.backends.openflow.ports import ending_in, out_by
from chainfold.synthesizer.backends.runtime import SET_BITS, Adjacency, PrefixKind, PrefixTable

FIRST_NEXT_HOP_GROUP = 1 << 31  # The groups below are bundles.

_SET_MASK = (1 << SET_BITS) - 1
_SET_SHIFTS = {"source_sets": SOURCE_SETS_SHIFT, "destination_sets": DESTINATION_SETS_SHIFT}
# A switch sends nothing to the port that a frame came in by. Open vSwitch can forget that port.
_FORGET_IN_PORT = Action("set_field", 0, "in_port_nxm")
# Open vSwitch caches what a group does apart from the tables, where no eviction reaches. If all its
# frames have the same MAC addresses, no two of those cached flows can overlap.
_BLANK_MACS = Action("set_field", 0, "eth_src"), Action("set_field", 0, "eth_dst")


def table_for(kind: PrefixKind, last: LastTables) -> int:
    """Each kind has one table of the switch."""
    fixed = {"blocks": RETURN, "source_sets": SOURCE_SETS, "destination_sets": DESTINATION_SETS}
    return fixed.get(kind, last.routes)


def address_fields(kind: PrefixKind) -> tuple[str, ...]:
    """A prefix has an entry for each."""
    if kind == "blocks":
        return "ipv4_src", "ipv4_dst"
    return ("ipv4_src",) if kind == "source_sets" else ("ipv4_dst",)


def on_prefix(field: str, prefix: Prefix) -> Oxm:
    return Oxm(field, address_of(prefix), MASKS[length_of(prefix)])


def prefix_entry(
    table: PrefixTable, field: str, prefix: Prefix, value: int, last: LastTables
) -> tuple[Key, FlowInstructions]:
    kind, number = table
    at = table_for(kind, last)
    if kind == "blocks":
        own, does = crossing(number), DROP
    elif kind == "routes":
        own = Mark(Errand.ROUTES, number).match
        does = FlowInstructions(metadata=Mark(Errand.NEXT_HOP, detail=value).bits, goto=at + 1)
    else:
        own, shift = Mark(Errand.SETS, number).match, _SET_SHIFTS[kind]
        does = FlowInstructions(metadata=(value << shift, _SET_MASK << shift), goto=at + 1)
    priority = shortest_priority(field) + length_of(prefix)
    return Key(at, priority, canonical((own, IS_IPV4, on_prefix(field, prefix)))), does


def shortest_priority(field: str) -> int:
    """That of a /0. It names no address, so only this can tell a block's two entries apart."""
    return ERRAND_PRIORITY + 1 + (len(MASKS) if field == "ipv4_src" else 0)


def table_and_value(kind: PrefixKind, key: Key, does: FlowInstructions) -> tuple[PrefixTable, int]:
    """What `prefix_entry` was given, if it made this entry."""
    mark, written = mark_in(*metadata_of(key)), does.metadata or (0, 0)
    table = PrefixTable(kind, (mark and mark.number) or 0)
    if kind == "blocks":
        return table, 1
    if kind == "routes":
        onward = mark_in(*written)
        return table, (onward and onward.detail) or 0
    return table, written[0] >> _SET_SHIFTS[kind] & _SET_MASK


def next_hop_entries(
    table: PrefixTable, group: int, buckets: Sequence[Adjacency], last: LastTables
) -> Entries:
    """The entry cancels the trip to a rewriter, which waits in the frame's action set."""
    mark = Mark(Errand.NEXT_HOP, table.number, detail=group)
    key = Key(last.next_hops, ERRAND_PRIORITY + 1, (mark.match, IS_IPV4))
    forward = FlowInstructions((Action("dec_ttl"), _FORGET_IN_PORT), clear=True)
    if not buckets:
        return {key: FlowInstructions(clear=True)}
    if len(buckets) == 1:  # It needs no hash, which costs Open vSwitch a second pass.
        return {key: ending_in(forward, *_actions(buckets[0]))}
    number = FIRST_NEXT_HOP_GROUP | table.number << 16 | group
    return {
        group_key(number): Group(tuple(Bucket.ending_in(*_actions(each)) for each in buckets)),
        key: ending_in(forward, *_BLANK_MACS, Action("group", number)),
    }


def _actions(adjacency: Adjacency) -> tuple[Action, ...]:
    return (
        *(push_vlan(adjacency.vlan) if adjacency.vlan else ()),
        Action("set_field", adjacency.source_mac, "eth_src"),
        Action("set_field", adjacency.gateway_mac, "eth_dst"),
        out_by(adjacency.port, adjacency.bundled),
    )

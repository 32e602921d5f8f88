"""Chooses, for each state table, the bits that bring both directions of a flow to one core.

Symmetric RSS cannot: after a NAT, a reply is not the mirror of its request. But a field that none
of the table's mappings rewrites is the same in both, so its low bits serve.
"""

from collections.abc import Sequence

from chainfold.synthesizer.ir.actions import Owners
from chainfold.synthesizer.ir.graph import FlowTable
from chainfold.synthesizer.ir.headersets import Headers
from chainfold.synthesizer.ir.plan import (
    SHARDS,
    Invoke,
    Lookup,
    NatRule,
    Next,
    Node,
    Plan,
    Resume,
    bottom_up,
)
from chainfold.synthesizer.model.fields import DPORT, DST, MIRROR, SPORT, SRC, Field
from chainfold.synthesizer.model.match import masked
from chainfold.synthesizer.passes.explore.flowkeys import FlowKeys

# A range this wide can hand out a port with the same low bits as the port that it replaces.
WIDE_RANGE = 64 * SHARDS


def choose_shard_fields(
    nodes: Sequence[Node | Next], keys: FlowKeys, headers: Headers
) -> dict[FlowTable, Field | None]:
    lookups = [node for node in nodes if isinstance(node, Lookup)]
    answered = {lookup.table for lookup in lookups if lookup.reply}
    result: dict[FlowTable, Field | None] = {}
    for table in dict.fromkeys(mapping.table for lookup in lookups for mapping, _ in lookup.hits):
        mappings = keys.ending_in(table)
        # Reply keys that nothing looks up, and that no allocation avoids, need not meet.
        free = table not in answered and not any(mapping.allocates for mapping in mappings)
        spread = {}
        # Addresses first, since every switch can mask them.
        for field in (SRC, DST, SPORT, DPORT) if free else (DST, SRC, SPORT, DPORT):
            if free or all(_keeps_shard(mapping, field) for mapping in mappings):
                values = headers.union(keys.boxes[mapping][field] for mapping in mappings)
                shards = (values & headers.of(masked(field, s, SHARDS - 1)) for s in range(SHARDS))
                spread[field] = sum(shard.satisfiable() for shard in shards)
        best = max(spread, key=spread.__getitem__, default=None)
        result[table] = best if best and spread[best] > 1 else None
    return result


def _keeps_shard(mapping: NatRule, field: Field) -> bool:
    if field not in mapping.written:
        return True
    low, high = mapping.written[field]
    return high - low >= WIDE_RANGE


def shard_key(plan: Plan, leaf: Lookup | Invoke) -> Field | Owners | None:
    """What a switch picks the leaf's rewriter by. For a next hop, that is the state after it."""
    if isinstance(leaf, Lookup):
        return shard_field(plan, leaf)
    if plan.pinned or leaf.service.owners:
        return None if plan.pinned else leaf.service.owners
    segments = [onward.segment for onward in leaf.next[:1] if isinstance(onward, Resume)]
    for later in bottom_up(plan.segments[segment] for segment in segments):
        if isinstance(later, Lookup) or (isinstance(later, Invoke) and later.service.owners):
            return shard_key(plan, later)
    return DST if leaf.next_hop is DST else SRC


def shard_field(plan: Plan, lookup: Lookup) -> Field | None:
    """The field of the packet, as it comes to `lookup`, whose low bits are its shard."""
    field = plan.shard_by[lookup.hits[0][0].table]
    return MIRROR[field] if field and lookup.reply else field

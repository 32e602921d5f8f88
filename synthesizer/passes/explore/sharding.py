"""Chooses, for each state table, the bits that bring both directions of a flow to one core.

Symmetric RSS cannot: after a NAT, a reply is not the mirror of its request. But a field that none
of the table's NAT rules rewrites is the same in both, so its low bits serve.
"""

from collections.abc import Iterator, Sequence

from chainfold.synthesizer.ir.actions import Owners
from chainfold.synthesizer.ir.headersets import Headers
from chainfold.synthesizer.ir.placement import MAX_OWNERS, ShardKey
from chainfold.synthesizer.ir.plan import (
    SHARDS,
    Invoke,
    Lookup,
    Next,
    Node,
    Plan,
    Resume,
    bottom_up,
    has_class,
)
from chainfold.synthesizer.model.chain import FlowTable
from chainfold.synthesizer.model.fields import DPORT, DST, MIRROR, SPORT, SRC, Field
from chainfold.synthesizer.model.filter_steps import FilterStep, RateLimit, Recent
from chainfold.synthesizer.model.match import masked
from chainfold.synthesizer.passes.explore.flowkeys import FlowKeys


def choose_shard_fields(
    nodes: Sequence[Node | Next], keys: FlowKeys, headers: Headers
) -> dict[FlowTable, Field | None]:
    lookups = [node for node in nodes if isinstance(node, Lookup)]
    answered = {lookup.table for lookup in lookups if lookup.reply}
    result: dict[FlowTable, Field | None] = {}
    for table in dict.fromkeys(rule.table for lookup in lookups for rule, _ in lookup.hits):
        rules = keys.ending_in(table)
        # Any field will do if nothing looks up the reply keys, and no port allocation consults them.
        free = table not in answered and not any(rule.allocates for rule in rules)
        spread = {}
        # Addresses first, since every switch can mask them.
        by_source = free or table.settings.shards_by_source
        for field in (SRC, DST, SPORT, DPORT) if by_source else (DST, SRC, SPORT, DPORT):
            if free or all(rule.keeps_shard(field) for rule in rules):
                values = headers.union(keys.boxes[rule][field] for rule in rules)
                shards = (values & headers.of(masked(field, s, SHARDS - 1)) for s in range(SHARDS))
                spread[field] = sum(shard.satisfiable() for shard in shards)
        best = max(spread, key=spread.__getitem__, default=None)
        result[table] = best if best and spread[best] > 1 else None
    return result


def shard_keys(plan: Plan, leaves: Sequence[Node]) -> dict[Node, ShardKey]:
    """What a switch picks a rewriter by, for each of the leaves that need one."""
    first = bottom_up(plan.segments[segment] for segment in plan.entries.values())
    # Unclassified frames are spread as new flows are, so that most need not be steered again. Where
    # tables differ, an address is preferred to a port, which not every switch can mask.
    splits = (shard_field(plan, node) for node in first if isinstance(node, Lookup) and node.create)
    usual = min(splits, key=lambda f: f in (SPORT, DPORT), default=None if plan.pinned else SRC)
    keys = {leaf: _shard_key(plan, leaf) if has_class(leaf) else usual for leaf in leaves}
    # Past MAX_OWNERS, shard by source instead. A rewriter hands on what is not its own.
    excess = list({key: None for key in keys.values() if isinstance(key, Owners)})[MAX_OWNERS:]
    return {leaf: SRC if key in excess else key for leaf, key in keys.items()}


def _shard_key(plan: Plan, leaf: Lookup | Invoke) -> ShardKey:
    """A route or next-hop action has no key of its own, and takes that of the state after it."""
    if isinstance(leaf, Lookup):
        return shard_field(plan, leaf)
    if plan.pinned:
        return None
    if leaf.action.owners:
        return leaf.action.owners
    if table := leaf.action.connections:
        is_inbound = bool(leaf.action.words[0])
        return DST if is_inbound == (table.shard_by == "inside") else SRC
    if leaf.action.step:
        return _step_key(leaf.action.step)
    found = list(_state_after(plan, leaf))
    # Its packets are of many kinds, of which few are replies, as hairpins are.
    if leaf.action.routes:
        found.sort(key=lambda later: isinstance(later, Lookup) and later.reply)
    if found:
        return _shard_key(plan, found[0])
    return DST if leaf.next_hop is DST else SRC


def _step_key(step: FilterStep) -> ShardKey:
    """Under a mask that hides the address's low bits, the switch's choice only spreads the load, and
    the rewriter steers the packet on."""
    if isinstance(step, RateLimit) and not step.source_mask:
        return DST if step.destination_mask else None
    return DST if isinstance(step, Recent) and step.side == "dst" else SRC


def _has_key(leaf: Invoke) -> bool:
    action = leaf.action
    return bool(action.owners or action.connections or isinstance(action.step, RateLimit | Recent))


def _state_after(plan: Plan, leaf: Invoke) -> Iterator[Lookup | Invoke]:
    """The leaves with a key of their own that come next. After live routes, a next hop lies between."""
    ways = leaf.next[1:] if leaf.action.routes else leaf.next[:1]
    segments = [onward.segment for onward in ways if isinstance(onward, Resume)]
    for later in bottom_up(plan.segments[segment] for segment in segments):
        if isinstance(later, Lookup) or (isinstance(later, Invoke) and _has_key(later)):
            yield later
        elif leaf.action.routes and isinstance(later, Invoke) and later.action.reads_next_hop:
            yield from _state_after(plan, later)


def shard_field(plan: Plan, lookup: Lookup) -> Field | None:
    """The field of the packet, as it comes to `lookup`, whose low bits are its shard."""
    field = plan.shard_by[lookup.hits[0][0].table]
    return MIRROR[field] if field and lookup.reply else field

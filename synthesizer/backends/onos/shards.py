"""How a switch that matches only prefixes of addresses picks a packet's rewriter.

Most shards are the low bits of an address. Where they cannot be listed as a few prefixes, the switch
spreads the packets by a port instead, and the rewriter that gets one hands it on to its owner.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from chainfold.synthesizer.backends.openflow.flows import Oxm
from chainfold.synthesizer.backends.openflow.pipeline import on_field, shard_count
from chainfold.synthesizer.ir.actions import Owners
from chainfold.synthesizer.ir.placement import Placement, ShardKey
from chainfold.synthesizer.ir.plan import Lookup, Node, has_class
from chainfold.synthesizer.model.fields import DPORT, DST, SPORT, SRC, Field
from chainfold.synthesizer.model.match import Condition, Match

MOST_PREFIXES = 4096  # For one map of owners.


class Selector(NamedTuple):
    """A way to choose a shard. Each has a table."""

    key: ShardKey  # A port's low bits, a map, or shard 0 for all.
    tagged: bool  # Whether the shard goes in the tag.


def selectors_of(placement: Placement, rewriters: int) -> dict[Node, Selector]:
    """For each leaf that goes to a rewriter."""
    return {leaf: _selector(leaf, key, rewriters) for leaf, key in placement.shard_fields.items()}


def _selector(leaf: Node, key: ShardKey, rewriters: int) -> Selector:
    tagged = has_class(leaf)
    if shard_count(rewriters, tagged) == 1:
        return Selector(None, tagged)
    if isinstance(key, Owners):
        return Selector(_listable(key), tagged)
    if key in (SRC, DST):
        # The client's port, since a server's is the same in most flows.
        return Selector(DPORT if isinstance(leaf, Lookup) and leaf.reply else SPORT, tagged)
    return Selector(key, tagged)


def _listable(owners: Owners) -> Owners | Field:
    """The first tiers of `owners`, as many as fit. If none does, the port to spread packets by."""
    prefixes = 0
    for count, tier in enumerate(owners.tiers):
        more = sum(_prefix_count(match) for match, _ in tier)
        if prefixes + more > MOST_PREFIXES:
            if prefixes:
                return Owners(owners.tiers[:count])
            inbound = any(c.field is DST for match, _ in tier for c in match)
            return DPORT if inbound else SPORT
        prefixes += more
    return owners


def _gaps(condition: Condition) -> int:
    """The bits that keep an address's mask from being a prefix."""
    mask = condition.mask
    if condition.field not in (SRC, DST) or not mask:
        return 0
    return condition.field.full & ~(mask | mask - 1)


def _prefix_count(match: Match) -> int:
    return prod(1 << _gaps(condition).bit_count() for condition in match)


def as_prefixes(condition: Condition) -> Iterator[tuple[Oxm, ...]]:
    gaps, filling = _gaps(condition), 0
    for _ in range(1 << gaps.bit_count()):
        yield from on_field(condition.field, condition.value | filling, condition.mask | gaps)
        filling = filling - gaps & gaps  # The next subset of the gaps' bits.

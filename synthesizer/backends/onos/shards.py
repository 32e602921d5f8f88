"""How a switch that matches only prefixes of addresses picks a packet's rewriter.

Most shards are the low bits of an address. Where they cannot be listed as a few prefixes, the switch
spreads the packets by a port instead, and the rewriter that gets one hands it on to its owner.
"""

from collections.abc import Iterator
from itertools import chain, product
from math import prod
from typing import NamedTuple

from chainfold.synthesizer.backends.openflow.flows import Oxm
from chainfold.synthesizer.backends.openflow.pipeline import on_field
from chainfold.synthesizer.backends.rack import Rack
from chainfold.synthesizer.ir.actions import Owners
from chainfold.synthesizer.ir.plan import Lookup, Node, has_class
from chainfold.synthesizer.model.fields import DPORT, DST, SPORT, SRC, Field
from chainfold.synthesizer.model.match import Condition, Match
from chainfold.synthesizer.passes.place.placement import Placement

MOST_PREFIXES = 4096  # For one map of owners.


class Way(NamedTuple):
    """A way to choose a shard. Each has a table."""

    key: Field | Owners | None  # A port's low bits, a map, or shard 0 for all.
    tagged: bool  # Whether the shard goes in the tag.


def ways_of(placement: Placement, rack: Rack) -> dict[Node, Way]:
    """For each leaf that goes to a rewriter."""
    return {leaf: _way(leaf, key, rack) for leaf, key in placement.shard_fields.items()}


def _way(leaf: Node, key: Field | Owners | None, rack: Rack) -> Way:
    tagged = has_class(leaf)
    if rack.groups_for(tagged) == 1:
        return Way(None, tagged)
    if isinstance(key, Owners):
        return Way(_listable(key), tagged)
    if key in (SRC, DST):
        # The client's port, since a server's is the same in most flows.
        return Way(DPORT if isinstance(leaf, Lookup) and leaf.reply else SPORT, tagged)
    return Way(key, tagged)


def _listable(owners: Owners) -> Owners | Field:
    """Its first tiers, for as long as they fit. If that leaves nothing, the port to spread by."""
    prefixes = 0
    for count, tier in enumerate(owners.tiers):
        more = sum(_prefix_count(match) for match, _ in tier)
        if prefixes + more > MOST_PREFIXES:
            inbound = any(c.field is DST for match, _ in tier for c in match)
            return Owners(owners.tiers[:count]) if prefixes else DPORT if inbound else SPORT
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


def _spellings(condition: Condition) -> Iterator[tuple[Oxm, ...]]:
    gaps, filling = _gaps(condition), 0
    for _ in range(1 << gaps.bit_count()):
        for *needs, own in on_field(
            condition.field, condition.value | filling, condition.mask | gaps
        ):
            yield *needs, own._replace(mask=None) if own.mask == condition.field.full else own
        filling = filling - gaps & gaps


def choices(way: Way, rack: Rack) -> Iterator[tuple[int, tuple[Oxm, ...], int]]:
    """The entries of its table: a priority, a match and a shard."""
    yield 0, (), 0
    if isinstance(way.key, Field):
        groups = rack.groups_for(way.tagged)
        for shard in range(1, groups):
            yield from ((1, match, shard) for match in on_field(way.key, shard, groups - 1))
    for priority, tier in enumerate(way.key.tiers if isinstance(way.key, Owners) else (), 1):
        for match, shard in tier:
            for parts in product(*map(_spellings, match)):
                yield priority, tuple(dict.fromkeys(chain(*parts))), shard

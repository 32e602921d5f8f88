"""The rules by which a switch finds the shard of a carrier NAT's packet.

They only save work: a rewriter hands on what is not its own. So ICMP and fragments, which show no
port, go by their address alone, and a map that would take too many entries is left coarser.
"""

from collections.abc import Iterator
from itertools import islice, pairwise

from chainfold.synthesizer.ir.actions import Owners
from chainfold.synthesizer.model.carrier_nat import CarrierNat, address_at
from chainfold.synthesizer.model.fields import DPORT, DST, SRC
from chainfold.synthesizer.model.match import Condition, Match, blocks, equal, masked

MOST_RULES = 1024


def going_out(nat: CarrierNat) -> Owners:
    shards = nat.layout.deal.subscribers
    rules = (((masked(SRC, bits, len(shards) - 1),), n) for bits, n in enumerate(shards) if n)
    return Owners((tuple(rules),))


def coming_in(nat: CarrierNat) -> Owners:
    """The rules for inbound packets, from the broadest tier to the finest, as far as they fit."""
    tiers: list[tuple[tuple[Match, int], ...]] = []
    for tier in _by_address(nat), _by_lane(nat), _by_range(nat), _forwards(nat):
        rules = tuple(islice(tier, MOST_RULES + 1))
        if len(rules) + sum(map(len, tiers)) > MOST_RULES:
            break
        tiers.append(rules)
    return Owners(tuple(tiers))


def _groups(nat: CarrierNat) -> Iterator[tuple[Condition, int]]:
    groups, deal = nat.division.groups, nat.layout.deal
    for prefix, turn in zip(nat.pool, deal.turns, strict=True):
        first, mask = int(prefix.network_address), int(prefix.netmask) | groups - 1
        for offset in range(min(groups, prefix.num_addresses)):
            yield masked(DST, first + offset, mask), deal.groups[(turn + offset) % groups]


def _on_ports(address: Condition, ports: range, shard: int) -> Iterator[tuple[Match, int]]:
    for value, mask in blocks(ports.start, ports.stop - 1, DPORT.bits):
        yield (address, masked(DPORT, value, mask)), shard


def _by_address(nat: CarrierNat) -> Iterator[tuple[Match, int]]:
    """Each public address goes to the owner of its first lane."""
    row = nat.division.groups * nat.layout.deal.lanes[0]
    return (((address,), group + row) for address, group in _groups(nat) if group + row)


def _by_lane(nat: CarrierNat) -> Iterator[tuple[Match, int]]:
    rows = nat.layout.deal.lanes
    lanes = list(zip(rows, pairwise(nat.division.cuts), strict=True))
    for address, group in _groups(nat):
        for row, ends in lanes:
            if row != rows[0]:
                yield from _on_ports(address, range(*ends), group + nat.division.groups * row)


def _by_range(nat: CarrierNat) -> Iterator[tuple[Match, int]]:
    division = nat.division
    for host in range(division.hosts if division.lanes > 1 else 0):
        subscriber = address_at(nat.subscribers, division.skipped + host)
        own = nat.layout.range_of(subscriber)
        if own and subscriber % division.shards >= division.groups:
            yield from _on_ports(equal(DST, own[0]), own[1], subscriber % division.shards)


def _forwards(nat: CarrierNat) -> Iterator[tuple[Match, int]]:
    """The protocol is not matched, so of two forwards of one port, the second may be handed on."""
    forwards = (static for static in reversed(nat.statics) if static.protocol)
    shards = {s.public: nat.layout.shard_of(s.inside[0]) for s in forwards}
    return (((equal(DST, a), equal(DPORT, port)), shard) for (a, port), shard in shards.items())

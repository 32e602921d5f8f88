"""Lowers a carrier NAT's own elements, with the rules by which a switch finds a packet's shard.

Those rules only save work: a rewriter hands on what is not its own. So ICMP and fragments, which show
no port, go by their address alone, and a map that would take too many entries is left coarser.
"""

from collections.abc import Iterator
from itertools import islice, pairwise

from chainfold.synthesizer.ir.actions import Action, ActionType, Owners
from chainfold.synthesizer.ir.graph import Call
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.carrier_nat import CarrierNat, address_at, spans
from chainfold.synthesizer.model.fields import DPORT, DST, PROTO, SPORT, SRC
from chainfold.synthesizer.model.match import Condition, Match, blocks, equal, masked
from chainfold.synthesizer.model.operations import AnswerPCP, CarrierTranslate
from chainfold.synthesizer.passes.lower.builder import Site

MOST_RULES = 1024


def lower_carrier(site: Site, does: CarrierTranslate | AnswerPCP) -> int:
    nat = does.nat
    site.need_ip()
    if isinstance(does, AnswerPCP):
        return site.add(Call(_action(ActionType.PCP, nat), (site.fresh(site.out(0)),)))
    outputs = site.out(0), site.fresh(site.out(1))
    if does.inbound:
        result = DST, spans(nat.subscribers)
        return site.add(Call(_action(ActionType.CARRIER_NAT_IN, nat), outputs, result=result))
    if not nat.division.range and nat.quotas.ports >= nat.division.narrowest:
        site.warn(
            f"one subscriber may take {nat.quotas.ports:,} ports, which is all that its shard has "
            f"on an address ({nat.division.narrowest:,}); lower the quota, or have fewer shards"
        )
    action, result = _action(ActionType.CARRIER_NAT_OUT, nat), (SRC, spans(nat.public))
    icmp, other = (
        site.add(Call(action, outputs, {0: (kept,)}, result, deferrable=True))
        for kept in (SPORT, DPORT)
    )
    return site.when([equal(PROTO, fields.ICMP)], icmp, other)


def _action(op: ActionType, nat: CarrierNat) -> Action:
    rules = _coming_in(nat) if op is ActionType.CARRIER_NAT_IN else _going_out(nat)
    return Action(op, nat.words, nat.state, owners=rules, nat=nat)


def _going_out(nat: CarrierNat) -> Owners:
    shards = nat.layout.deal.subscribers
    rules = (((masked(SRC, bits, len(shards) - 1),), n) for bits, n in enumerate(shards) if n)
    return Owners((tuple(rules),))


def _coming_in(nat: CarrierNat) -> Owners:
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

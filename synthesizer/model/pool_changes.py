"""Divides a carrier NAT's new pool and ports so that the mappings that it already has stay put.

A mapping lives in its subscriber's shard, and that shard must also own its public port. A division
made from the settings alone would give most ports to other shards as soon as the pool grew. So a
running NAT keeps these rules:

- An address or a port stays with its shards, even if it leaves the pool and comes back.
- New ones are dealt out evenly.
- Shards that are left with nothing to hand out are merged into others. Their subscribers have no
  mappings left, so no state moves.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from ipaddress import IPv4Network
from itertools import pairwise, product

from chainfold.synthesizer.model.carrier_nat import CarrierNat, Prefixes, ShardMap

_MOST_PREFIXES, _MOST_LANES = 2048, 256  # A NAT that has been cut finer is divided afresh.
_LEAST_LANE = 256  # Ports. Fewer new ones than this for each row are not worth spreading.
_STARVED = 1 / 4  # A row of shards with under this share of the average ports is merged.

_Lane = tuple[int, int, int]  # Its first port, the port after its last, and its row of shards.


@dataclass(frozen=True)
class PoolHistory:
    """How a NAT's pool has been divided so far. Racks store it, under these field names.

    With G groups of addresses, shard n is in group n % G and row n // G.
    """

    name: str
    state: str
    pool: tuple[str, ...]
    low: int
    high: int
    block: int
    deterministic: bool
    given_shards: int
    turns: tuple[tuple[str, int], ...]  # Each prefix ever used, and its first address's group.
    lanes: tuple[_Lane, ...]  # Of all the ports that it has had, in order.
    groups: tuple[int, ...]  # The group that serves each of the G groups.
    rows: tuple[int, ...]  # The row that serves each row.

    def overlap(self, pool: Prefixes) -> int:
        """How many addresses of `pool` were in the earlier pool."""
        pairs = product(map(IPv4Network, self.pool), pool)
        return sum(min(a.num_addresses, b.num_addresses) for a, b in pairs if a.overlaps(b))


def initial_history(nat: CarrierNat) -> PoolHistory:
    """The history of a NAT that is divided just as its file describes it."""
    division, deal, pool = nat.division, nat.layout.deal, tuple(map(str, nat.pool))
    return PoolHistory(
        nat.name,
        nat.state,
        pool,
        division.low,
        division.high,
        division.block,
        bool(division.range),
        nat.given_shards,
        tuple(zip(pool, deal.turns, strict=True)),
        tuple((start, end, row) for row, (start, end) in enumerate(pairwise(division.cuts))),
        deal.groups,
        deal.lanes,
    )


def why_divided_afresh(nat: CarrierNat, earlier: PoolHistory) -> str | None:
    """Why the earlier division cannot be carried on, in words that follow "since"."""
    division = nat.division
    if division.range or earlier.deterministic:
        return "its deterministic ranges change"
    if not earlier.overlap(nat.pool):
        return "its pool keeps no address"
    if division.high < earlier.low or division.low > earlier.high:
        return "it keeps none of its ports"
    if division.block != earlier.block:
        return "its `block` changes"
    in_use = len(set(earlier.groups)) * len(set(earlier.rows))
    if nat.given_shards not in (0, earlier.given_shards, in_use):
        return f"its shards go from {in_use} to {nat.given_shards}"
    return None


def redivide(nat: CarrierNat, earlier: PoolHistory) -> tuple[CarrierNat, PoolHistory]:
    """Divide `nat` so that it keeps the mappings of `earlier`. Doing so twice changes nothing."""
    fresh = initial_history(nat)
    if why_divided_afresh(nat, earlier):
        return nat, fresh
    turns = _deal_addresses(nat.pool, earlier)
    all_lanes = _deal_ports(fresh, earlier)
    lanes = _in_use(all_lanes, fresh)
    ports = _ports_by_row(lanes, earlier.rows, fresh.block)
    if not ports.total() or len(turns) > _MOST_PREFIXES or len(all_lanes) > _MOST_LANES:
        return nat, fresh

    groups = _merged(earlier.groups, _addresses_by_group(turns, earlier.groups), least_share=0)
    rows = _merged(earlier.rows, ports, _STARVED)
    subscribers = tuple(group + len(groups) * row for row in rows for group in groups)
    deal = ShardMap(tuple(turns.values()), groups, tuple(rows[r] for _, _, r in lanes), subscribers)
    cuts = (*(start for start, _, _ in lanes), lanes[-1][1])
    division = nat.division._replace(groups=len(groups), lanes=len(lanes), cuts=cuts)
    dealt = replace(nat, pool=tuple(turns), division=division)
    if not (len(lanes) == len(rows) and dealt.layout.deal == deal):
        dealt = replace(dealt, division=division._replace(deal=deal))
    remembered = _remembered(turns, earlier)
    return dealt, replace(fresh, turns=remembered, lanes=all_lanes, groups=groups, rows=rows)


def _deal_addresses(pool: Prefixes, earlier: PoolHistory) -> dict[IPv4Network, int]:
    """Each prefix with its first address's group. It is split if no one group fits its old parts."""
    count = len(earlier.groups)
    known = [(IPv4Network(prefix), turn) for prefix, turn in earlier.turns]
    parts = dict(part for prefix in pool for part in _parts(prefix, known, count))
    dealt = {prefix: turn for prefix, turn in parts.items() if turn is not None}
    addresses, served = _addresses_by_group(dealt, earlier.groups), Counter(earlier.groups)
    for prefix in parts:
        if prefix not in dealt:
            dealt[prefix] = min(served, key=lambda group: addresses[group] / served[group])
            addresses += _addresses_by_group({prefix: dealt[prefix]}, earlier.groups)
    return {prefix: dealt[prefix] for prefix in parts}


def _parts(
    prefix: IPv4Network, known: list[tuple[IPv4Network, int]], count: int
) -> Iterator[tuple[IPv4Network, int | None]]:
    """The parts of `prefix`, each with its first address's group, or None if the part is all new."""
    near = [(other, turn) for other, turn in known if other.overlaps(prefix)]
    turns = {(turn + int(prefix[0]) - int(other[0])) % count for other, turn in near}
    if len(turns) <= 1:
        yield prefix, next(iter(turns), None)
        return
    for half in prefix.subnets():
        yield from _parts(half, near, count)


def _remembered(
    turns: Mapping[IPv4Network, int], earlier: PoolHistory
) -> tuple[tuple[str, int], ...]:
    """The pool's prefixes, then those that have left it. The oldest are forgotten first."""
    gone = [old for old in earlier.turns if not any(map(IPv4Network(old[0]).subnet_of, turns))]
    return (*((str(prefix), turn) for prefix, turn in turns.items()), *gone)[:_MOST_PREFIXES]


def _addresses_by_group(turns: Mapping[IPv4Network, int], groups: tuple[int, ...]) -> Counter[int]:
    found: Counter[int] = Counter()
    for prefix, turn in turns.items():
        rounds, rest = divmod(prefix.num_addresses, len(groups))
        for offset in range(len(groups)):
            found[groups[(turn + offset) % len(groups)]] += rounds + 1 if offset < rest else rounds
    return found


def _deal_ports(wanted: PoolHistory, earlier: PoolHistory) -> tuple[_Lane, ...]:
    """The earlier lanes, and new ones for any ports below and above them."""
    lanes = earlier.lanes
    ports = _ports_by_row(_in_use(lanes, wanted), earlier.rows, wanted.block)
    smallest_first = sorted(set(earlier.rows), key=lambda row: ports[row])
    below = _spread(wanted.low, lanes[0][0], smallest_first, wanted.block)
    above = _spread(lanes[-1][1], wanted.high + 1, smallest_first, wanted.block)
    return (*below, *lanes, *above)


def _spread(start: int, end: int, rows: list[int], block: int) -> list[_Lane]:
    """Divide new ports among `rows`, at round numbers, for which a switch needs few masks."""
    if start >= end:
        return []
    count = max(1, min(len(rows), (end - start) // max(_LEAST_LANE, 4 * block)))
    unit = 1 << max(0, ((end - start) // count).bit_length() - 2)
    even = (start + (end - start) * n // count for n in range(1, count))
    inner = ((cut + unit // 2) // unit * unit for cut in even)
    cuts = pairwise((start, *inner, end))
    return [(first, after, row) for (first, after), row in zip(cuts, rows, strict=False)]


def _in_use(lanes: tuple[_Lane, ...], wanted: PoolHistory) -> list[_Lane]:
    """The lanes cut to the wanted ports. Blocks count from a lane's start, which moves by whole ones."""
    found = []
    for start, end, row in lanes:
        if start < wanted.low:
            start = wanted.low + (start - wanted.low) % max(1, wanted.block)
        if start < (end := min(end, wanted.high + 1)):
            found.append((start, end, row))
    return found


def _ports_by_row(lanes: Iterable[_Lane], rows: tuple[int, ...], block: int) -> Counter[int]:
    """How many ports each row has. What follows a lane's last whole block does not count."""
    found: Counter[int] = Counter()
    for start, end, row in lanes:
        found[rows[row]] += end - start - (end - start) % max(1, block)
    return found


def _merged(serving: tuple[int, ...], amounts: Counter[int], least_share: float) -> tuple[int, ...]:
    """Merges each group or row that has nothing, or under that share of the average, into the richest."""
    served, amounts = Counter(serving), amounts.copy()
    while True:
        poorest = min(served, key=lambda n: amounts[n])
        if amounts[poorest] and amounts[poorest] >= least_share * amounts.total() / len(served):
            return serving
        load = served.pop(poorest)
        richest = max(served, key=lambda n: amounts[n] / served[n])
        served[richest] += load
        amounts[richest] += amounts.pop(poorest, 0)
        serving = tuple(richest if n == poorest else n for n in serving)

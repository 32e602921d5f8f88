"""A carrier NAT's settings, as a chain holds them. rewriters/carrier/layout.h reads the `words`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Network, collapse_addresses
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

Prefixes: TypeAlias = tuple[IPv4Network, ...]
Endpoint: TypeAlias = tuple[int, int]  # An address and a port.

PCP_PORT = 5351
ERROR_TYPES = (3, 11, 12)  # The ICMP errors that it translates.


class ShardMap(NamedTuple):
    """Which shard has each subscriber, address and port, once `redealing` has had to rearrange them.

    A port's shard is `groups[its address's group] + len(groups) * lanes[its lane]`.
    """

    turns: tuple[int, ...]  # The group of each prefix's first address. The rest follow in turn.
    groups: tuple[int, ...]  # The group that serves each group: itself, unless it once ran empty.
    lanes: tuple[int, ...]  # The row of shards that owns each lane.
    subscribers: tuple[int, ...]  # The shard for each value of a subscriber's low bits.


class Division(NamedTuple):
    """How the pool is shared out. docs/carrier-nat.md explains it."""

    groups: int  # Of the pool's addresses, which join them in turn.
    lanes: int  # Of each address's dynamic ports. Shard n has lane n // groups of group n % groups.
    low: int
    high: int
    block: int  # Ports in a block, or 0 to hand them out singly.
    range: int  # Ports in a deterministic range, or 0.
    ranges: int  # On each address.
    skipped: int  # Subscribers' addresses before the first that has a range.
    hosts: int  # Those that have one.
    cuts: tuple[int, ...]  # Where each lane starts, and the last one ends.
    deal: ShardMap | None = None  # If there is one, it overrides the comments above.

    @property
    def shards(self) -> int:
        return len(set(self.deal.subscribers)) if self.deal else self.groups * self.lanes

    @property
    def widths(self) -> Counter[int]:
        """How many ports each row of shards can hand out on an address."""
        rows = self.deal.lanes if self.deal else range(self.lanes)
        found: Counter[int] = Counter()
        for row, (start, end) in zip(rows, pairwise(self.cuts), strict=True):
            found[row] += end - start
        return found

    @property
    def narrowest(self) -> int:
        return min(self.widths.values())


class CarrierTimeouts(NamedTuple):
    udp: int = 300
    icmp: int = 60
    tcp_opening: int = 240
    tcp_established: int = 7440
    tcp_closing: int = 240


class Quotas(NamedTuple):
    """For each subscriber."""

    ports: int  # For TCP, and again for UDP.
    icmp: int
    sessions: int
    rate: int


class HoldDown(NamedTuple):
    seconds: int = 120
    ports: int = 1 << 20  # On each core.


class StaticMapping(NamedTuple):
    """A forward, or with protocol and ports 0, a one-to-one mapping."""

    protocol: int
    inside: Endpoint
    public: Endpoint


@dataclass(frozen=True, eq=False)
class CarrierNat:
    name: str
    state: str  # What its mappings are known by. That is its name, or the one that it first had.
    subscribers: Prefixes
    pool: Prefixes
    division: Division
    given_shards: int  # 0 if the chain leaves that open.
    given_quotas: tuple[tuple[str, int], ...]
    timeouts: CarrierTimeouts
    rest: HoldDown
    statics: tuple[StaticMapping, ...]
    by_address: bool  # Whether filtering is address-dependent.
    answers_syn: bool
    mss: int  # 0 clamps nothing.
    icmp_rate: int

    @cached_property
    def public(self) -> Prefixes:
        """The pool, and the addresses of one-to-one mappings."""
        whole = (IPv4Network(s.public[0]) for s in self.statics if not s.protocol)
        return tuple(collapse_addresses([*self.pool, *whole]))

    @property
    def layout(self) -> "PoolLayout":
        return PoolLayout(self.subscribers, self.pool, self.division)

    @property
    def quotas(self) -> Quotas:
        """By default no subscriber can fill a lane, even with as many ports resting as in use."""
        cut = self.division
        ports = max(1, min(2048, cut.narrowest // 3))
        if cut.range:
            overflow = min(cut.range // 4, cut.narrowest // 3)
            whole_blocks = max(1, overflow // cut.block) * cut.block if cut.block else 0
            ports = min(65535, cut.range + whole_blocks)
        usual = Quotas(ports, min(1024, ports), min(65535, max(8192, 2 * ports)), 1024)
        return usual._replace(**dict(self.given_quotas))

    @cached_property
    def words(self) -> tuple[int, ...]:
        words = list(self.division[:-2])
        words += [self.by_address, self.answers_syn, self.mss, *self.timeouts, *self.quotas]
        words += [*self.rest, self.icmp_rate, *self.division.cuts]
        for prefixes in self.subscribers, self.pool:
            words.append(len(prefixes))
            for prefix in prefixes:
                words += [int(prefix.network_address), prefix.num_addresses]
        words.append(len(self.statics))
        for protocol, inside, public in self.statics:
            words += [protocol, *inside, *public]
        words += [len(self.name), *self.name.encode()]
        if deal := self.division.deal:
            words += [*deal.turns, *deal.groups, *deal.lanes]
            words += [len(deal.subscribers), *deal.subscribers]
        return tuple(map(int, words))


def size_of(prefixes: Prefixes) -> int:
    return sum(prefix.num_addresses for prefix in prefixes)


def spans(prefixes: Prefixes) -> tuple[tuple[int, int], ...]:
    return tuple((int(p.network_address), int(p.broadcast_address)) for p in prefixes)


def place_of(prefixes: Prefixes, address: int) -> int | None:
    """Counting through the prefixes in their order."""
    before = 0
    for first, last in spans(prefixes):
        if first <= address <= last:
            return before + address - first
        before += last - first + 1
    return None


def address_at(prefixes: Prefixes, place: int) -> int:
    for prefix in prefixes:
        if place < prefix.num_addresses:
            break
        place -= prefix.num_addresses
    return int(prefix.network_address) + place


class PoolLayout(NamedTuple):
    """Who has what, as far as the settings alone say."""

    subscribers: Prefixes
    pool: Prefixes
    division: Division

    def range_of(self, subscriber: int) -> tuple[int, range] | None:
        """The public address and the ports of its deterministic range (RFC 7422)."""
        place, cut, count = (
            place_of(self.subscribers, subscriber),
            self.division,
            size_of(self.pool),
        )
        if place is None or not 0 <= place - cut.skipped < cut.hosts:
            return None
        first = cut.low + (place - cut.skipped) // count * cut.range
        return address_at(self.pool, place % count), range(first, first + cut.range)

    def subscriber_at(self, address: int, port: int) -> int | None:
        """Whose deterministic range has this port."""
        place, cut, count = place_of(self.pool, address), self.division, size_of(self.pool)
        if place is None or not 0 <= port - cut.low < cut.range * cut.ranges:
            return None
        host = (port - cut.low) // cut.range * count + (place - cut.skipped) % count
        return address_at(self.subscribers, host + cut.skipped) if host < cut.hosts else None

    @property
    def deal(self) -> ShardMap:
        """A NAT that has never been rearranged deals everything in order."""
        cut = self.division
        if cut.deal:
            return cut.deal
        before = accumulate((prefix.num_addresses for prefix in self.pool[:-1]), initial=0)
        turns = tuple(count % cut.groups for count in before)
        return ShardMap(turns, *(tuple(range(n)) for n in (cut.groups, cut.lanes, cut.shards)))

    def shard_of(self, subscriber: int) -> int:
        shards = self.deal.subscribers
        return shards[subscriber % len(shards)]

    def grouped(self) -> Iterator[tuple[int, int]]:
        """Each address of the pool, with the group that serves it."""
        deal = self.deal
        for (first, last), turn in zip(spans(self.pool), deal.turns, strict=True):
            for address in range(first, last + 1):
                yield address, deal.groups[(turn + address - first) % len(deal.groups)]

    def shard_at(self, address: int, port: int) -> int | None:
        """The shard that may hand this port out."""
        if (subscriber := self.subscriber_at(address, port)) is not None:
            return self.shard_of(subscriber)
        deal, cut = self.deal, self.division
        lane = sum(port >= start for start in cut.cuts[1:-1])
        for (first, last), turn in zip(spans(self.pool), deal.turns, strict=True):
            if first <= address <= last:
                group = deal.groups[(turn + address - first) % cut.groups]
                return group + cut.groups * deal.lanes[lane]
        return None

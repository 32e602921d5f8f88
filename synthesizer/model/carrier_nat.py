"""A carrier NAT's settings, and how its pool is divided among shards (see docs/carrier-nat.md)."""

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
TUNNEL_PROTOCOLS = {"gre": 47, "esp": 50}  # Those that it carries although they have no ports.
# A rewriter assumes these, unless the word _TUNNELS_FOLLOW brings in others.
_USUAL_TUNNELS, _USUAL_TUNNEL_SECONDS, _TUNNELS_FOLLOW = 16, 600, 0xFFFFFFFF
ERROR_TYPES = (3, 11, 12)  # The ICMP errors that it translates.


class ShardMap(NamedTuple):
    """Which shard has each subscriber, address and port, once `pool_changes` has rearranged them.

    A port's shard is `groups[its address's group] + len(groups) * lanes[its lane]`.
    """

    turns: tuple[int, ...]  # The group of each prefix's first address. The rest follow in turn.
    groups: tuple[int, ...]  # The group that serves each group: itself, unless it once ran empty.
    lanes: tuple[int, ...]  # The row of shards that owns each lane.
    subscribers: tuple[int, ...]  # The shard for each value of a subscriber's low bits.


class Division(NamedTuple):
    """How the pool's addresses and ports are shared out."""

    groups: int  # How many groups the pool's addresses are dealt into, in turn.
    lanes: int  # Per address. Shard n has lane n // groups of each address in group n % groups.
    low: int  # The lowest public port.
    high: int
    block: int  # Ports in a block, or 0 to hand them out singly.
    range: int  # Ports in a deterministic range, or 0.
    ranges: int  # Deterministic ranges on each address.
    skipped: int  # Subscribers' addresses before the first that has a range.
    hosts: int  # Subscribers that have a range.
    cuts: tuple[int, ...]  # Where each lane starts, and the last one ends.
    deal: ShardMap | None = None  # If set, it overrides the order given for `groups` and `lanes`.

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
    tunnel: int = _USUAL_TUNNEL_SECONDS


class Quotas(NamedTuple):
    """The limits of each subscriber."""

    ports: int  # For TCP, and again for UDP.
    icmp: int
    sessions: int
    rate: int
    tunnels: int = _USUAL_TUNNELS  # With 0, ESP and GRE are dropped.


class HoldDown(NamedTuple):
    """The `rest` setting: how long a freed port stays unused, and how many may be waiting."""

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
    state: str  # The name under which rewriters keep its mappings: the first that the NAT had.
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
        division = self.division
        ports = max(1, min(2048, division.narrowest // 3))
        if division.range:
            overflow = min(division.range // 4, division.narrowest // 3)
            block = division.block
            whole_blocks = max(1, overflow // block) * block if block else 0
            ports = min(65535, division.range + whole_blocks)
        usual = Quotas(ports, min(1024, ports), min(65535, max(8192, 2 * ports)), 1024)
        return usual._replace(**dict(self.given_quotas))

    def tunnels(self, protocol: int) -> bool:
        """Whether it carries this protocol for one subscriber at a time to each remote address."""
        return protocol in TUNNEL_PROTOCOLS.values() and self.quotas.tunnels > 0

    @cached_property
    def words(self) -> tuple[int, ...]:
        """The settings as a rewriter's program holds them."""
        words = list(self.division[:-2])
        (*timeouts, tunnel_timeout), (*quotas, tunnels) = self.timeouts, self.quotas
        words += [self.by_address, self.answers_syn, self.mss, *timeouts, *quotas]
        words += [*self.rest, self.icmp_rate, *self.division.cuts]
        for prefixes in self.subscribers, self.pool:
            words.append(len(prefixes))
            for prefix in prefixes:
                words += [int(prefix.network_address), prefix.num_addresses]
        words.append(len(self.statics))
        for protocol, inside, public in self.statics:
            words += [protocol, *inside, *public]
        words += [len(self.name), *self.name.encode()]
        if (tunnels, tunnel_timeout) != (_USUAL_TUNNELS, _USUAL_TUNNEL_SECONDS):
            words += [_TUNNELS_FOLLOW, tunnels, tunnel_timeout]
        if deal := self.division.deal:
            words += [*deal.turns, *deal.groups, *deal.lanes]
            words += [len(deal.subscribers), *deal.subscribers]
        return tuple(map(int, words))


def size_of(prefixes: Prefixes) -> int:
    return sum(prefix.num_addresses for prefix in prefixes)


def spans(prefixes: Prefixes) -> tuple[tuple[int, int], ...]:
    return tuple((int(p.network_address), int(p.broadcast_address)) for p in prefixes)


def place_of(prefixes: Prefixes, address: int) -> int | None:
    """The index of an address among all those of `prefixes`, taken in order."""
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
    """Which subscriber and shard own each address and port, as far as the settings alone say."""

    subscribers: Prefixes
    pool: Prefixes
    division: Division

    def range_of(self, subscriber: int) -> tuple[int, range] | None:
        """The public address and the ports of a subscriber's deterministic range (RFC 7422)."""
        place = place_of(self.subscribers, subscriber)
        division, count = self.division, size_of(self.pool)
        if place is None or not 0 <= place - division.skipped < division.hosts:
            return None
        first = division.low + (place - division.skipped) // count * division.range
        return address_at(self.pool, place % count), range(first, first + division.range)

    def subscriber_at(self, address: int, port: int) -> int | None:
        """Whose deterministic range has this port."""
        place, division, count = place_of(self.pool, address), self.division, size_of(self.pool)
        if place is None or not 0 <= port - division.low < division.range * division.ranges:
            return None
        host = (port - division.low) // division.range * count + (place - division.skipped) % count
        if host >= division.hosts:
            return None
        return address_at(self.subscribers, host + division.skipped)

    @property
    def deal(self) -> ShardMap:
        """A NAT that has never been rearranged deals everything in order."""
        division = self.division
        if division.deal:
            return division.deal
        before = accumulate((prefix.num_addresses for prefix in self.pool[:-1]), initial=0)
        turns = tuple(count % division.groups for count in before)
        sizes = division.groups, division.lanes, division.shards
        return ShardMap(turns, *(tuple(range(size)) for size in sizes))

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
        deal, division = self.deal, self.division
        lane = sum(port >= start for start in division.cuts[1:-1])
        for (first, last), turn in zip(spans(self.pool), deal.turns, strict=True):
            if first <= address <= last:
                group = deal.groups[(turn + address - first) % division.groups]
                return group + division.groups * deal.lanes[lane]
        return None

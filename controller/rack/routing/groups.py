"""A router's next-hop groups. Routes point at these, so a failure changes no route."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from ipaddress import IPv4Address
from itertools import cycle
from typing import NamedTuple

from chainfold.common.errors import quoted
from chainfold.controller.rack import buckets
from chainfold.controller.rewriter.table_commands import Groups
from chainfold.synthesizer.backends.runtime import TO_REWRITER
from chainfold.synthesizer.model.runtime import BLACKHOLE, REFUSALS, LiveRouter, NextHop, way_number

NextHops = tuple[NextHop, ...]  # In sorted order.
_MOST_GROUPS = 16_384  # Far fewer than there are numbers, so that none is used again soon.


class Path(NamedTuple):
    interface: str
    gateway: int


@dataclass
class Group:
    next_hops: NextHops
    buckets: tuple[Path, ...]  # While all next hops are up.
    in_use: tuple[Path, ...] = ()  # Those that the rewriters have been given.

    @property
    def is_blackhole(self) -> bool:
        return self.buckets[0].interface == BLACKHOLE


def why_unusable(router: LiveRouter, next_hops: NextHops) -> str | None:
    interfaces = {interface.name for interface in router.interfaces}
    for interface, gateway, _ in next_hops:
        address = IPv4Address(gateway)
        if interface in REFUSALS:
            if gateway or len(next_hops) > 1:
                return f"{interface} cannot have a gateway, or be one of several next hops"
        elif interface not in interfaces:
            return f"the router has no interface {quoted(interface)}"
        elif any(own.address == gateway for own in router.interfaces):
            return f"the next hop {address} is this router"
        elif address.is_multicast or address.is_loopback or address.is_reserved:
            return f"{address} cannot be a next hop"
    return None


class GroupTable:
    def __init__(self) -> None:
        self.groups: dict[int, Group] = {}
        self.routes: Counter[int] = Counter()  # How many point at each.
        self._numbers: dict[NextHops, int] = {}
        self._fresh: Iterator[int] = cycle(range(1, TO_REWRITER))
        self._adopted: dict[frozenset[Path], int] = {}  # Their weights are not known.
        # What `steer` was last given, unless a group has come since.
        self._steered_for: tuple[frozenset[str], frozenset[Path]] | None = None

    def number_of(self, next_hops: NextHops, like: int) -> int | None:
        """The group of these next hops. A new one keeps what buckets it can of the group `like`, so
        that a route's flows stay where they are. None if there are too many groups."""
        if number := self._numbers.get(next_hops):
            return number
        weights: Counter[Path] = Counter()
        for interface, gateway, weight in next_hops:
            weights[Path(interface, gateway)] += weight
        if number := self._adopted.pop(frozenset(weights), None):
            group = self.groups[number]
            group.next_hops, group.buckets = next_hops, buckets.dealt(weights, group.buckets)
        elif len(self.groups) < _MOST_GROUPS:
            number = next(n for n in self._fresh if n not in self.groups)
            before = self.groups[like].buckets if like in self.groups else ()
            self.groups[number] = Group(next_hops, buckets.dealt(weights, before))
        else:
            return None
        self._numbers[next_hops], self._steered_for = number, None
        return number

    def adopt(self, router: LiveRouter, held: Groups, routes: Counter[int]) -> None:
        """Takes up a rewriter's groups. A feed that names the same next hops then gets the same numbers."""
        names = {
            way_number(name): name for name in (*REFUSALS, *(i.name for i in router.interfaces))
        }
        self.routes, self._steered_for = routes, None
        for number in routes:
            paths = tuple(Path(names.get(way, "?"), gateway) for way, gateway in held[number])
            next_hops = tuple(sorted(NextHop(*path) for path in set(paths)))
            self.groups[number] = Group(next_hops, paths, paths)
            self._adopted[frozenset(paths)] = number

    def remove_unused(self) -> set[int]:
        if unused := {number for number in self.groups if not self.routes[number]}:
            self.groups = {n: group for n, group in self.groups.items() if n not in unused}
            self._numbers = {key: n for key, n in self._numbers.items() if n not in unused}
            self._adopted = {key: n for key, n in self._adopted.items() if n not in unused}
            self.routes = +self.routes
        return unused

    def is_steered(self, cut: frozenset[str], down: frozenset[Path]) -> bool:
        return self._steered_for == (cut, down)

    def steer(self, cut: frozenset[str], down: frozenset[Path]) -> Groups:
        """Takes the buckets away from interfaces that are `cut` and next hops that are `down`. Returns
        the groups that change, for the rewriters. A group with no other next hop stays as it is."""
        if self.is_steered(cut, down):
            return {}
        self._steered_for, changed = (cut, down), {}
        for number, group in self.groups.items():
            alive = {p for p in set(group.buckets) if p.interface not in cut and p not in down}
            in_use = buckets.surviving(group.buckets, alive) or group.buckets
            if in_use != group.in_use:
                group.in_use = in_use
                changed[number] = [
                    (way_number(interface), gateway) for interface, gateway in in_use
                ]
        return changed

    def most_used(self, count: int) -> Mapping[int, Group]:
        return {n: self.groups[n] for n, routes in self.routes.most_common(count) if routes}

"""Keeps as much of a route table in the switch as fits there.

A packet that the switch has no route for goes to a rewriter, which has them all. But a missing route
must not be hidden by a shorter one. So the addresses are divided into 256 regions, the /8s, and each is
either installed whole, or diverted: the switch then has just a *cover* for it, which leads to the rewriters.
"""

import asyncio
from collections.abc import Mapping
from itertools import islice

from chainfold.common.prefixes import REMOVE, Edits, Prefix, length_of, prefix_of
from chainfold.controller.switch.prefixes import ShadowPrefixes
from chainfold.synthesizer.backends.runtime import TO_REWRITER, PrefixTable

LEAST_ROOM = 512  # For a cover of each region, and every route that is shorter than one.
_REGION_LENGTH = 8
_SHORT = 256  # Stands for a region, for the routes that are shorter. Those are always installed.
_REFILL = 0.95  # A diverted region comes back only if the switch is then no fuller than this.
_AT_ONCE = 20_000  # Prefixes that are sorted into regions between two turns of the event loop.


def in_safe_order(edits: Edits) -> Edits:
    """An order in which each address has its old route or its new one at every step: new routes from
    the longest down, and then removals from the shortest up."""
    added = sorted(
        (p for p, value in edits.items() if value != REMOVE), key=length_of, reverse=True
    )
    removed = sorted((p for p, value in edits.items() if value == REMOVE), key=length_of)
    return {prefix: edits[prefix] for prefix in added + removed}


def _region_of(prefix: Prefix) -> int:
    return prefix >> 32 if prefix & 0xFF >= _REGION_LENGTH else _SHORT


def _cover(region: int) -> Prefix:
    return prefix_of(region << 24, _REGION_LENGTH)


class SwitchRoutes:
    """Its caller makes one call at a time, and starts a new one of these after any error."""

    def __init__(
        self, prefixes: ShadowPrefixes, table: PrefixTable, routes: Mapping[Prefix, int], room: int
    ) -> None:
        """`routes` is the whole table. The caller changes it, and then calls `edit`."""
        self.prefixes = prefixes
        self.table = table
        self.room = room
        self._routes = routes
        self._held: Mapping[Prefix, int] = {}
        self._regions: list[set[Prefix]] = [set() for _ in range(_SHORT + 1)]
        self._diverted: set[int] = set()
        # Regions of which the switch was found to hold something, with those prefixes.
        self._unchecked: dict[int, set[Prefix]] = {}

    async def start(self) -> None:
        """Afterwards the switch gives no packet a wrong route. `improve` then installs the regions."""
        self._held = await self.prefixes.held(self.table)
        self._regions = await _by_region(self._routes)
        self._unchecked = {n: own for n, own in enumerate(await _by_region(self._held)) if own}
        self._diverted = {n for n in range(_SHORT) if self._regions[n] or n in self._unchecked}
        await self._write({_cover(region): TO_REWRITER for region in self._diverted})
        await self._write(self._moved(_SHORT, True, {}))

    async def is_current(self) -> bool:
        """False once the switch has had to be read again."""
        return await self.prefixes.held(self.table) is self._held

    @property
    def installed(self) -> int:
        """The number of routes in the switch."""
        return sum(len(own) for n, own in enumerate(self._regions) if n not in self._diverted)

    @property
    def held(self) -> int:
        """The number of entries in the switch, with the covers."""
        return len(self._held)

    def has(self, prefix: Prefix) -> bool:
        return _region_of(prefix) not in self._diverted

    async def edit(self, edits: Edits) -> None:
        touched = set()
        for prefix, group in edits.items():
            touched.add(region := _region_of(prefix))
            if group == REMOVE:
                self._regions[region].discard(prefix)
            else:
                self._regions[region].add(prefix)
        # A region is checked in the same write, or its cover could go before a shorter route changes.
        checked = {
            region: self._checked(region, edits) for region in touched & self._unchecked.keys()
        }
        while self._size > self.room:
            region = self._largest
            await self._write(checked.pop(region, {}) | self._moved(region, False, edits))
        diverted = self._diverted
        wanted = {p: group for p, group in edits.items() if _region_of(p) not in diverted}
        for own in checked.values():
            wanted |= own
        await self._write(wanted)

    async def improve(self) -> bool:
        """Takes one step towards having all in the switch that fits. False if there is none to take."""
        if self._unchecked:
            await self._write(self._checked(next(iter(self._unchecked)), {}))
            return True
        smallest = min(self._diverted, key=lambda region: len(self._regions[region]), default=None)
        if smallest is None:
            return False
        all_fits = len(self._routes) <= self.room - len(self._diverted)
        if not all_fits and self._size + len(self._regions[smallest]) > _REFILL * self.room:
            return False
        await self._write(self._moved(smallest, True, {}))
        return True

    @property
    def _size(self) -> int:
        """How many entries the switch needs, counting those that it still has of unchecked regions."""
        return self.installed + len(self._diverted) + sum(map(len, self._unchecked.values()))

    @property
    def _largest(self) -> int:
        sizes = {n: len(self._regions[n]) for n in range(_SHORT) if n not in self._diverted}
        sizes |= {n: 1 + len(own) for n, own in self._unchecked.items()}
        return max(sizes, key=sizes.__getitem__)

    def _checked(self, region: int, edits: Edits) -> dict[Prefix, int]:
        growth = len(self._regions[region]) - len(self._unchecked[region])
        return self._moved(region, self._size + growth <= self.room, edits)

    def _moved(self, region: int, installed: bool, edits: Edits) -> dict[Prefix, int]:
        """Notes a region as installed or diverted, and returns the edits that make it so. `edits` are
        those that the switch has yet to follow."""
        own = self._regions[region]
        old = (
            own | self._unchecked.pop(region, set()) | {p for p in edits if _region_of(p) == region}
        )
        wanted = dict.fromkeys(old, REMOVE)
        if region != _SHORT:
            wanted[_cover(region)] = REMOVE if installed else TO_REWRITER
        if installed:
            wanted |= {prefix: self._routes[prefix] for prefix in own}
            self._diverted.discard(region)
        else:
            self._diverted.add(region)
        return wanted

    async def _write(self, edits: Edits) -> None:
        await self.prefixes.write(self.table, in_safe_order(edits))


async def _by_region(prefixes: Mapping[Prefix, int]) -> list[set[Prefix]]:
    regions: list[set[Prefix]] = [set() for _ in range(_SHORT + 1)]
    waiting = iter(prefixes)
    while some := list(islice(waiting, _AT_ONCE)):
        for prefix in some:
            regions[_region_of(prefix)].add(prefix)
        await asyncio.sleep(0)
    return regions

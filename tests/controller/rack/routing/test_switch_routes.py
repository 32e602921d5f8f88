"""The part of a route table that is in the switch, checked after every single write."""

import asyncio
import random

import pytest

from chainfold.common.prefixes import REMOVE, address_of, covering, prefix_of
from chainfold.controller.rack.routing.switch_routes import SwitchRoutes
from chainfold.controller.switch.prefixes import ShadowPrefixes
from chainfold.synthesizer.backends.runtime import TO_REWRITER, PrefixTable

TABLE = PrefixTable("routes", 1)


def look_up(table, address):
    return next((table[prefix] for prefix in covering(address, table)), None)


class Switch:
    """It takes one edit at a time, and may give a packet only a route of one of the `allowed` tables."""

    def __init__(self):
        self.table, self.allowed, self.addresses, self.writes = {}, [{}], [], 0

    async def read(self, kind):
        return {TABLE: dict(self.table)}

    async def write(self, table, edits, held):
        for prefix, value in edits.items():
            self.writes += 1
            if value == REMOVE:
                del self.table[prefix]
            else:
                self.table[prefix] = value
            for address in self.addresses:
                if prefix_of(address, prefix & 0xFF) == prefix:
                    self.check(address)

    def check(self, address):
        found = look_up(self.table, address)
        assert found in (None, TO_REWRITER, *(look_up(each, address) for each in self.allowed))


def nested_prefixes(rng):
    addresses = [
        rng.choice([1, 2, 3, 130]) << 24 | rng.getrandbits(24) & 0xC3C003 for _ in range(40)
    ]
    return addresses, [prefix_of(a, n) for a in addresses for n in (0, 6, 8, 10, 16, 18, 32)]


async def settled(copy):
    while await copy.improve():
        pass


@pytest.mark.parametrize("seed", range(20))
def test_no_write_hides_a_longer_route_or_gives_a_third_one(seed):
    async def run():
        rng, switch, routes = random.Random(seed), Switch(), {}
        switch.addresses, prefixes = nested_prefixes(rng)
        room = rng.choice([12, 30, 1000])
        copy = SwitchRoutes(ShadowPrefixes(switch), TABLE, routes, room)
        await copy.start()
        for _ in range(60):
            if rng.random() < 0.1:  # The controller restarts.
                copy = SwitchRoutes(ShadowPrefixes(switch), TABLE, routes, room)
                await copy.start()
            edits = {p: rng.randrange(4) for p in rng.sample(prefixes, rng.choice([1, 5, 30]))}
            edits = {p: value for p, value in edits.items() if routes.get(p, REMOVE) != value}
            switch.allowed = [dict(routes), routes]
            routes.update(edits)
            for prefix in [p for p, value in edits.items() if value == REMOVE]:
                del routes[prefix]
            await copy.edit(edits)
            switch.allowed = [routes]
            if rng.random() < 0.3:
                await settled(copy)
            for address in switch.addresses:
                switch.check(address)
        await settled(copy)
        assert len(switch.table) <= room
        assert room < 1000 or switch.table == routes

    asyncio.run(run())


def test_the_largest_regions_give_way_and_one_more_route_is_one_write():
    async def run():
        switch = Switch()
        routes = {prefix_of(a << 24 | b << 16, 16): 1 for a in (1, 2, 3) for b in range(50 * a)}
        routes[prefix_of(0, 0)] = 2
        copy = SwitchRoutes(ShadowPrefixes(switch), TABLE, routes, 200)
        await copy.start()
        await settled(copy)
        assert {address_of(p) >> 24 for p, value in switch.table.items() if value == 1} == {1, 2}
        assert look_up(switch.table, 3 << 24) == TO_REWRITER
        before, new = switch.writes, prefix_of(1 << 24, 24)
        routes[new] = 3
        await copy.edit({new: 3})
        assert (switch.writes - before, copy.installed) == (1, 152)

    asyncio.run(run())

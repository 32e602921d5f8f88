"""Orders of events that a real rack meets only by chance. The devices here answer when told to."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from chainfold.common.prefixes import REMOVE, pack_edits, parse_prefix, prefix_of, unpack_edits
from chainfold.controller.errors import Conflict
from chainfold.controller.rack.routing.groups import Path
from chainfold.controller.rack.routing.offload import Offload
from chainfold.controller.rack.routing.part import Routing
from chainfold.controller.rack.routing.table import RouteTable, Update
from chainfold.controller.rewriter.table_commands import TableCopy
from chainfold.controller.rewriter.tables import RewriterTable
from chainfold.synthesizer.model.runtime import LiveRouter, NextHop, RouterInterface, way_number

A, B = NextHop("up", 0xC0000201), NextHop("up", 0xC0000203)
UP = RouterInterface("up", 0xC0000202, 29, 2, 0, (), "")
ROUTER = LiveRouter("rt", (UP,), (), (), 100, 10, 10)
TEN, TWENTY, THIRTY = (parse_prefix(f"{n}.0.0.0/8") for n in (10, 20, 30))


class Rewriter:
    """A server and its link in one, with one table."""

    def __init__(self):
        self.name, self.link, self.last = "r1", self, {}
        self.entries, self.groups, self.draft = {}, {}, ({}, {})
        self.may_end = asyncio.Event()  # Until it is set, a whole table is on its way.
        self.may_end.set()

    def is_silent(self, now):
        return False

    async def attempt(self, kind, work):
        await work

    async def edit_table(self, chain, name, stamp, edits, groups, step="edit"):
        if step == "begin":
            self.draft = {}, {}
        entries, own = (self.entries, self.groups) if step == "edit" else self.draft
        entries.update(unpack_edits(edits))
        own.update(groups)
        if step == "more":
            await self.may_end.wait()
        if step in ("edit", "end"):
            self.entries = {prefix: value for prefix, value in entries.items() if value != REMOVE}
            self.groups = own
            self.last = {"tables": [{"chain": chain, "name": name, "stamp": stamp}]}

    async def read_table(self, chain, name):
        return TableCopy(self.last["tables"][0]["stamp"], pack_edits(self.entries), self.groups)

    async def next_hop_macs(self, program, router, hops):
        return {}


def tenant(chain):
    build = SimpleNamespace(live_routers=[ROUTER], route_offloads=())
    return SimpleNamespace(
        name="edge", program=Mock(chain=chain), build=build, allocation=None, bindings={}
    )


def start_controller(rewriter):
    rack = Mock(live=[tenant(1)], owners=[rewriter], servers={"r1": rewriter})
    rack.links, rack.tables = {"r1": rewriter}, AsyncMock(held={})
    rack.tables.driver.needs_pipeline = False
    rack.switch.return_value, rack.tenant_named.return_value = rack.tables, rack.live[0]
    routing = Routing(rack, AsyncMock())
    return rack, routing, routing.router("edge", "rt")


def update(step, prefixes=(), feed="one", down=()):
    dead = frozenset(Path(*hop[:2]) for hop in down)
    return Update(feed, step, [(A, B)], dict.fromkeys(prefixes, 1), dead, "")


async def loaded():
    rewriter = Rewriter()
    rack, routing, router = start_controller(rewriter)
    await router.take(update("begin", [TEN, TWENTY]))
    await router.take(update("end"))
    return rewriter, rack, routing, router


def test_edits_go_on_while_another_rewriter_is_given_the_whole_table():
    async def run():
        table, old, new = RewriterTable(1, "rt"), Rewriter(), Rewriter()
        await table.edit([], {TEN: 1, TWENTY: 1}, {1: [(1, 1)]})
        await table.equip([old])
        new.may_end.clear()
        equipping = asyncio.create_task(table.equip([old, new]))
        while not new.draft[0]:
            await asyncio.sleep(0)
        await asyncio.wait_for(table.edit([old, new], {TEN: REMOVE, THIRTY: 1}, {1: [(2, 2)]}), 5)
        new.may_end.set()
        await equipping
        for rewriter in old, new:
            assert (rewriter.entries, rewriter.groups) == ({TWENTY: 1, THIRTY: 1}, {1: [(2, 2)]})
            assert table.is_on(rewriter)

    asyncio.run(run())


def test_a_feed_that_reaches_a_new_controller_before_the_rewriter_does_empties_no_table():
    async def run():
        rewriter, *_ = await loaded()
        rewriter.link = None
        _, routing, router = start_controller(rewriter)
        with pytest.raises(Conflict, match="yet to read"):
            await router.take(update("begin"))
        rewriter.link = rewriter
        await routing.equip([tenant(1)])
        await router.take(update("begin"))
        assert rewriter.entries.keys() == {TEN, TWENTY}

    asyncio.run(run())


def test_routes_that_are_read_from_a_rewriter_avoid_a_next_hop_that_is_already_down():
    async def run():
        rewriter, *_ = await loaded()
        _, _, router = start_controller(rewriter)
        await router.take(update("begin", down=[B]))
        await router.steer()
        assert set(rewriter.groups[rewriter.entries[TEN]]) == {(way_number("up"), A.gateway)}

    asyncio.run(run())


def test_the_end_of_a_replaced_feed_sweeps_nothing():
    async def run():
        rewriter, _, _, router = await loaded()
        async with router.lock:
            begun = asyncio.create_task(router.take(update("begin", feed="two")))
            ended = asyncio.create_task(router.take(update("end")))
            await asyncio.sleep(0.01)
        await begun
        with pytest.raises(Conflict, match="does not know this feed"):
            await ended
        assert rewriter.entries.keys() == {TEN, TWENTY}

    asyncio.run(run())


def test_a_router_that_is_being_installed_holds_up_no_other_routers_groups():
    async def run():
        _, rack, routing, router = await loaded()
        await routing.tidy()
        await router.find_gateways()
        await routing.equip([tenant(1), tenant(2)])
        rack.tables.hold.reset_mock()
        await router.take(update("edit", down=[B]))
        rack.tables.hold.assert_awaited()

    asyncio.run(run())


def test_refused_routes_of_a_table_that_never_ends_are_not_remembered():
    async def run():
        _, _, router = start_controller(Rewriter())
        await router.take(update("begin", [prefix_of(n) for n in range(1000)]))
        assert router.table.named == router.table.routes.keys()

    asyncio.run(run())


def test_the_switch_is_not_led_back_to_routes_that_have_missed_an_edit(monkeypatch):
    async def run():
        rack, *_ = start_controller(Rewriter())
        rack.routed, live = {}, rack.live[0]
        rack.tables.held = rack.layout().route_offload_entries.return_value = {"key": "to routes"}
        for name in "exits_of", "_offload_of":
            monkeypatch.setattr(f"chainfold.controller.rack.routing.offload.{name}", Mock())
        offload = Offload(rack, RouteTable(1, ROUTER))
        assert offload.entries_for(live, [live])
        await offload.edit({TEN: 1})  # The switch has yet to answer the deletion.
        assert offload.entries_for(live, [live]) == {}

    asyncio.run(run())


def test_a_switch_that_runs_another_p4_program_leaves_routing_to_the_rewriters():
    async def run():
        rack, _, router = start_controller(Rewriter())
        rack.tables.driver.needs_pipeline = True
        await router.steer()
        rack.tables.hold.assert_awaited_with("next_hops", {})

    asyncio.run(run())

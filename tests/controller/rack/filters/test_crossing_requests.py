"""Requests that cross one another, or meet a failing switch. The switch here is a dictionary, so that a
test can hold up or refuse the write of its choice."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import parse_prefix
from chainfold.controller.errors import Conflict
from chainfold.controller.rack.filters.part import Filters
from chainfold.controller.store.clock import RackClock
from chainfold.controller.store.sqlite import SqliteStore
from chainfold.controller.switch.driver import NoPrefixes, Reading, Refused
from chainfold.controller.switch.shadow import ShadowTables
from chainfold.synthesizer.backends.entries import Key
from chainfold.synthesizer.backends.openflow.layout import OpenFlowLayout
from chainfold.synthesizer.backends.rack import Allocation
from chainfold.synthesizer.backends.runtime import SwitchSets
from chainfold.synthesizer.model.runtime import AddressSet

FULL = Refused(Key(1, 0, ()), "", full=True)
FIRST, SECOND = parse_prefix("10.0.0.0"), parse_prefix("10.0.0.1")
MANY = [FIRST + (n << 8) for n in range(9000)]  # They take several writes.


class Prefixes(NoPrefixes):
    def __init__(self):
        self.tables, self.before_write = {}, lambda edits: asyncio.sleep(0)

    async def room(self, kind):
        return 10_000

    async def count(self, kind):
        return None

    async def read(self, kind):
        return {table: dict(own) for table, own in self.tables.items() if table.kind == kind}

    async def write(self, table, edits, held):
        await self.before_write(edits)
        self.tables[table] = {p: n for p, n in (self.tables.get(table, {}) | edits).items() if n}

    @property
    def everything(self):
        return {prefix for own in self.tables.values() for prefix in own}


class Switch:
    def __init__(self):
        self.layout, self.prefixes = OpenFlowLayout(10, True), Prefixes()
        self.entries, self.needs_pipeline, self.refusal = {}, False, None

    async def read(self):
        return {key: Reading(does, 0) for key, does in self.entries.items()}

    async def write(self, changes, held):
        if self.refusal and any(changes.values()):
            raise self.refusal
        self.entries = {key: does for key, does in (self.entries | changes).items() if does}

    async def collect_counts(self):
        pass

    async def settle(self):
        pass


@asynccontextmanager
async def one_chain(folder):
    build = SimpleNamespace(
        live_routers=(),
        address_sets=(AddressSet("bad", (), 10_000),),
        listed={"bad": ()},
        sets=SwitchSets(("bad",)),
        is_outline=False,
    )
    tenant = SimpleNamespace(
        name="a",
        program=SimpleNamespace(chain=1),
        allocation=Allocation(0, 2, (), 0, 0),
        build=build,
    )
    tables = ShadowTables(switch := Switch(), None)
    async with (store := SqliteStore(folder / "state.db")).in_charge():
        rack = SimpleNamespace(
            store=store,
            clock=RackClock(None),
            file=SimpleNamespace(protected=()),
            state=SimpleNamespace(chains={"a": SimpleNamespace(id=1)}),
            live=[tenant],
            staged=None,
            tenant_named=lambda name: tenant,
            tables=tables,
            switch=lambda: tables,
            servers={},
            owners=[],
            bgp_peers={},
            dirty=asyncio.Event(),
            note=print,
            report=print,
        )
        await (filters := Filters(rack)).prepare(rack.live)
        yield rack, filters, tenant, switch


def test_a_list_that_fails_does_not_take_back_a_block_that_was_acknowledged_meanwhile(tmp_path):
    async def run():
        async with one_chain(tmp_path) as (_, filters, tenant, switch):
            begun = asyncio.Event()

            async def refuse_the_end(edits):
                await asyncio.sleep(0)
                begun.set()
                if edits.get(MANY[-1]):
                    raise FULL

            async def block_one():
                await begun.wait()
                return await filters.blocks.block(tenant, [SECOND], None)

            single, switch.prefixes.before_write = asyncio.create_task(block_one()), refuse_the_end
            with pytest.raises(Conflict, match="is full"):
                await filters.blocks.block(tenant, MANY, None)
            assert (await single).unchanged == 1
            assert switch.prefixes.everything == filters.blocks.deadlines(1).keys() == {SECOND}

    asyncio.run(run())


def test_what_becomes_protected_while_a_block_is_stored_is_not_cut_off(tmp_path):
    async def run():
        async with one_chain(tmp_path) as (rack, filters, tenant, switch):
            append = rack.store.append

            async def protect_meanwhile(*record):
                rack.file.protected = (FIRST,)
                await filters.blocks.prepare(tenant)
                await append(*record)

            rack.store.append = protect_meanwhile
            await filters.blocks.block(tenant, [FIRST, SECOND], None)
            assert switch.prefixes.everything == {SECOND}
            assert list(filters.blocks.suspended(1)) == [FIRST]

    asyncio.run(run())


def test_a_deleted_chain_leaves_no_member_behind_for_the_next_in_its_slots(tmp_path):
    async def run():
        async with one_chain(tmp_path) as (rack, filters, tenant, switch):
            begun = asyncio.Event()

            async def tell(edits):
                begun.set()
                await asyncio.sleep(0)

            switch.prefixes.before_write = tell
            editing = asyncio.create_task(filters.sets.edit(tenant, "bad", "add", set(MANY)))
            await begun.wait()
            rack.live, rack.state.chains = [], {}
            await filters.tidy()
            await editing
            assert not switch.prefixes.everything

    asyncio.run(run())


def discarding(*addresses):
    return [{"text": each, "action": "discard", "destination": each} for each in addresses]


def test_a_repeated_list_is_not_called_installed_until_the_switch_has_it(tmp_path):
    async def run():
        async with one_chain(tmp_path) as (_, filters, tenant, switch):
            switch.needs_pipeline, switch.refusal = True, ChainfoldError(None, "no such table", "")
            for _ in range(2):
                with pytest.raises(Conflict, match="another P4 program"):
                    await filters.flowspec.replace(tenant, discarding("10.0.0.1"))
            switch.needs_pipeline, switch.refusal = False, None
            [verdict] = await filters.flowspec.replace(tenant, discarding("10.0.0.1"))
            assert not verdict.reason and len(switch.entries) == 1

    asyncio.run(run())


def test_a_rule_can_be_withdrawn_while_another_no_longer_fits(tmp_path):
    async def run():
        async with one_chain(tmp_path) as (rack, filters, tenant, switch):
            await filters.flowspec.replace(tenant, discarding("10.0.0.1", "10.0.0.2"))
            switch.entries.popitem()
            switch.refusal = FULL
            await rack.tables.read()
            with pytest.raises(Refused):
                await filters.flowspec.replace(tenant, discarding("10.0.0.2"))
            assert not switch.entries

    asyncio.run(run())

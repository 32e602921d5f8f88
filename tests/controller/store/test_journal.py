"""Journals in SQLite: what is acknowledged comes back, and nothing else."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.controller.store.clock import RackClock
from chainfold.controller.store.journal import Journals
from chainfold.controller.store.sqlite import SqliteStore
from chainfold.controller.store.state import ClockReading


@asynccontextmanager
async def opened(folder, clock=None, complain=pytest.fail):
    async with (store := SqliteStore(folder / "state.db")).in_charge():
        journals = Journals(store, clock or RackClock(None))
        await journals.open(complain)
        yield store, journals, journals.get(1, "sets/a")


async def sizes(store):
    return [len(data) for records in (await store.journals()).values() for data in records.values()]


def test_one_more_entry_is_a_small_record_and_records_stay_few(tmp_path):
    async def run():
        async with opened(tmp_path) as (store, journals, journal):
            await journal.edit(dict.fromkeys(range(3000), 1.5))
            await journal.edit({7: None, 5000: float("inf")})
            await journals.upkeep()
            assert len(await sizes(store)) == 2 and (await sizes(store))[1] < 100
            for value in 2.5, 3.5, 4.5:
                await journal.edit(dict.fromkeys(range(10, 3000), value))
            await journals.upkeep()
            assert len(await sizes(store)) == 1
            await journal.edit({8: None})
        async with opened(tmp_path) as (store, journals, again):
            assert again.entries == journal.entries and len(again.entries) == 2999
            journals.keep_only({2})
            await journals.upkeep()
            assert await sizes(store) == []

    asyncio.run(run())


def test_a_write_that_fails_after_it_was_made_is_taken_back(tmp_path):
    async def run():
        async with opened(tmp_path) as (store, journals, journal):
            append = store.append

            async def failing(*record):
                await append(*record)
                raise ChainfoldError(None, "no answer", "try again")

            await journal.edit({1: True})
            store.append = failing
            with pytest.raises(ChainfoldError):
                await journal.edit({2: True})
            await journal.edit({3: True}, force=True)
            store.append = append
            await journals.upkeep()
        async with opened(tmp_path) as (*_, again):
            assert again.entries == journal.entries == {1: True, 3: True}

    asyncio.run(run())


def test_after_a_reboot_the_clock_goes_on_from_the_last_record_and_damage_is_told(tmp_path):
    async def run():
        async with opened(tmp_path, RackClock(ClockReading(5000, "a", 0))) as (store, _, journal):
            await journal.edit({1: True})
            await store.append("1/sets/a", 2, b"rubbish")
        clock, damaged = RackClock(ClockReading(1000, "b", 0)), []
        async with opened(tmp_path, clock, lambda *which: damaged.append(which)) as (*_, again):
            assert 5000 <= clock.now() < 5600
            assert (again.entries, damaged) == ({1: True}, [(1, "sets/a")])

    asyncio.run(run())

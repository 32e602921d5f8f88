"""The controller's copy of a switch's longest-prefix tables. Every write to them goes through it."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import islice

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import REMOVE, Edits, Prefix
from chainfold.controller.switch.driver import PREFIX_BATCH, PrefixDriver
from chainfold.synthesizer.backends.runtime import PrefixKind, PrefixTable

_Tables = dict[PrefixTable, dict[Prefix, int]]


class ShadowPrefixes:
    """Each kind of table is read when it is first needed, and has a lock of its own. So a block never
    waits for a million routes."""

    def __init__(self, driver: PrefixDriver) -> None:
        self.driver = driver
        self.written = 0  # The number of edits so far.
        self._kinds: dict[PrefixKind, _Tables] = {}
        self._locks: dict[PrefixKind, asyncio.Lock] = defaultdict(asyncio.Lock)

    def forget(self) -> None:
        """Call it when the switch may have lost its tables."""
        self._kinds.clear()

    def size(self, kind: PrefixKind) -> int:
        """The prefixes that are known to be in the tables of this kind."""
        return sum(map(len, self._kinds.get(kind, {}).values()))

    async def _tables(self, kind: PrefixKind) -> _Tables:
        if kind not in self._kinds:
            self._kinds[kind] = await self.driver.read(kind)
        return self._kinds[kind]

    async def held(self, table: PrefixTable) -> Mapping[Prefix, int]:
        """It is the same object, kept up to date, until the switch must be read again."""
        async with self._locks[table.kind]:
            return (await self._tables(table.kind)).setdefault(table, {})

    async def write(self, table: PrefixTable, edits: Edits) -> None:
        """Makes those of the edits that change something, in their order."""
        waiting = iter(edits.items())
        while some := list(islice(waiting, PREFIX_BATCH)):
            async with self._locks[table.kind]:
                held = (await self._tables(table.kind)).setdefault(table, {})
                if batch := {p: value for p, value in some if held.get(p, REMOVE) != value}:
                    await self._write(table, batch, held)
            await asyncio.sleep(0)

    async def _write(self, table: PrefixTable, batch: Edits, held: dict[Prefix, int]) -> None:
        try:
            await self.driver.write(table, batch, held)
        except (ChainfoldError, asyncio.CancelledError):
            self._kinds.pop(table.kind, None)  # Some of them may have been made.
            raise
        self.written += len(batch)
        for prefix, value in batch.items():
            if value == REMOVE:
                del held[prefix]
            else:
                held[prefix] = value

    async def keep_only(self, kind: PrefixKind, wanted: Collection[PrefixTable]) -> None:
        """Empties the other tables of this kind."""
        async with self._locks[kind]:
            others = [table for table in await self._tables(kind) if table not in wanted]
        for table in others:
            await self.write(table, dict.fromkeys(await self.held(table), REMOVE))

    async def audit(self, kind: PrefixKind) -> bool:
        """Whether the switch holds as many prefixes as it should. If not, it will be read again."""
        async with self._locks[kind]:
            if kind in self._kinds and await self.driver.count(kind) not in (None, self.size(kind)):
                self._kinds.pop(kind, None)
                return False
        return True

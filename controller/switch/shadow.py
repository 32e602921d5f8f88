"""What the switch holds, and the writes that change it."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from itertools import groupby
from typing import Any

from chainfold.common.errors import ChainfoldError
from chainfold.controller.switch.driver import BATCH, Driver, Refused
from chainfold.controller.switch.prefixes import ShadowPrefixes
from chainfold.controller.switch.updates import differences, in_place
from chainfold.synthesizer.backends.entries import Changes, Entries, Key
from chainfold.synthesizer.backends.p4.entries import RETURNS
from chainfold.synthesizer.backends.rack import Allocation
from chainfold.synthesizer.backends.runtime import Owner

# Rates are worked out from the times of readings, so those must not follow a step of the date.
_STARTED = time.time() - time.monotonic()
_DRAIN_S = 0.05  # For the packets that had entered a bank when its ports were led elsewhere.


class ShadowTables:
    """The controller's copy of a switch's tables. Every write goes through it."""

    def __init__(self, driver: Driver, most_entries: int | None) -> None:
        self.driver = driver
        self.layout = driver.layout
        self.held: Entries = {}
        self.prefixes = ShadowPrefixes(driver.prefixes)
        self.packets: dict[Key, int] = {}  # At the last reading.
        self.sizes: dict[Any, int] = {}  # As the switch last gave them.
        self.most_entries = most_entries
        self.written = 0  # The number of changes so far.
        self.reading_s = 0.0
        self.read_at = 0.0
        self.hazards: list[ChainfoldError] = []  # Why the switch is unsafe, when last inspected.
        self._stale = True
        # The keys of `held`, for owners that `hold` has met.
        self._owned: dict[Owner, set[Key]] = {}
        self._holding: dict[Owner, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._under_way: list[Changes] = []
        # For each reading, the keys written during it.
        self._crossings: dict[object, set[Key]] = {}
        self._refusals = 0

    async def read(self) -> None:
        """Read the switch, and repeat that for as long as a write of a chain's may have crossed the
        reading. Run-time entries may change all the time, so those keep what was written."""
        while True:
            refusals, start, token = self._refusals, time.monotonic(), object()
            crossed = self._crossings[token] = {key for batch in self._under_way for key in batch}
            try:
                readings = await self.driver.read()
            finally:
                del self._crossings[token]
            self.reading_s = time.monotonic() - start
            if refusals == self._refusals and "chains" not in map(self.layout.owner, crossed):
                break
        written = {key: self.held[key] for key in crossed if key in self.held}
        self.held = {key: r.instructions for key, r in readings.items() if key not in crossed}
        self.held |= written
        self.packets = {key: reading.packets for key, reading in readings.items()}
        self.read_at, self._stale, self._owned = _STARTED + time.monotonic(), False, {}

    async def inspect(self) -> list[str]:
        """Returns what the driver has put right. That may have emptied the tables."""
        repairs, self.hazards = await self.driver.ping()
        if repairs:
            self._stale = True
            self.prefixes.forget()
        return repairs

    @property
    def can_steer(self) -> bool:
        """Whether shards can be sent to their owners. On another P4 program, that needs its return entries."""
        return not self.driver.needs_pipeline or any(key.table == RETURNS for key in self.held)

    async def refresh(self) -> None:
        if self._stale:
            await self.read()

    async def write(self, changes: Changes) -> None:
        items = list(changes.items())
        for start in range(0, len(items), BATCH):
            batch = dict(items[start : start + BATCH])
            self._under_way.append(batch)
            for crossed in self._crossings.values():
                crossed.update(batch)
            try:
                await self.driver.write(batch, self.held)
            except Refused:
                self._stale = True  # Some of them may have been taken.
                self._refusals += 1
                raise
            finally:
                self._under_way.remove(batch)
                self.written += len(batch)
            for key, instructions in batch.items():
                owned = self._owned.get(self.layout.owner(key), set())
                if instructions:
                    self.held[key] = instructions
                    owned.add(key)
                else:
                    self.held.pop(key, None)
                    owned.discard(key)

    async def hold(self, owner: Owner, wanted: Entries) -> None:
        """Makes that owner's entries just `wanted`. It adds before it deletes.

        A group or a meter that another owner's entry still uses is left for a later call.
        """
        async with self._holding[owner]:
            await self.refresh()
            await self._write_by_rank(differences(self.held, wanted), falling=False)
            if owner not in self._owned:
                self._owned[owner] = {key for key in self.held if self.layout.owner(key) == owner}
            unwanted = self._owned[owner] - wanted.keys()
            if any(map(self.layout.is_shared, unwanted)):
                staying = (does for key, does in self.held.items() if key not in unwanted)
                unwanted -= {key for does in staying for key in self.layout.uses(does)}
            await self._write_by_rank(dict.fromkeys(unwanted), falling=True)

    async def _write_by_rank(self, changes: Changes, falling: bool) -> None:
        rank = self.layout.rank
        for _, keys in groupby(sorted(changes, key=rank, reverse=falling), rank):
            await self.write({key: changes[key] for key in keys})

    def counts(self) -> Counter[Any]:
        return Counter([key.table for key in self.held])

    def room(self, table: Any, counts: Counter[Any]) -> int:
        """How many more entries `table` takes, while the tables hold `counts`."""
        own = self.sizes.get(table, 1 << 62) - counts[table]
        return own if self.most_entries is None else min(own, self.most_entries - counts.total())

    async def bring(
        self, wanted: Entries, allocation: Allocation, running: bool, others: Container[Key]
    ) -> None:
        """Makes an allocation's rules `wanted`. It leaves the keys among `others` alone."""
        if not (missing := differences(self.held, wanted)):
            return
        if not running:
            await self.write(missing)
            return
        for table in sorted({key.table for key in missing}):
            own = self._of(
                allocation, (key for key in self.held if key.table == table and key not in others)
            )
            new = {key: wanted[key] for key in wanted if key.table == table}
            for changes in in_place(table, own, new, self.room(table, self.counts())):
                await self.write(changes)

    async def switch_over(self, wanted: Entries) -> None:
        """Make the chains' entries just `wanted`. Ingress entries change after all that they lead to."""
        await self.refresh()
        changes = differences(self.held, wanted)
        await self.write(
            {k: new for k, new in changes.items() if k.table != self.layout.entry_table}
        )
        await self.write(differences(self.held, changes))
        await self.driver.settle()
        others = self.held.keys() - wanted.keys()
        if unwanted := [key for key in others if self.layout.owner(key) == "chains"]:
            await asyncio.sleep(_DRAIN_S)
            await self.write(dict.fromkeys(unwanted))
            await self.driver.settle()

    def _of(self, allocation: Allocation, keys: Iterable[Key]) -> Entries:
        places = {(allocation.bank, allocation.base + n) for n in range(allocation.size)}
        return {key: self.held[key] for key in keys if self.layout.bank_and_slot(key) in places}

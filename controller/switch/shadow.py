"""What the switch holds, and the writes that change it."""

import time
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any

from chainfold.common.errors import ChainfoldError
from chainfold.controller.p4runtime.layout import RETURNS
from chainfold.controller.switch.allocation import Allocation
from chainfold.controller.switch.driver import BATCH, Driver, Refused
from chainfold.controller.switch.entries import Changes, Key, Rows, differences, in_place

# Rates are worked out from the times of readings, so those must not follow a step of the date.
_STARTED = time.time() - time.monotonic()


class Tables:
    def __init__(self, driver: Driver, most_entries: int | None) -> None:
        self.driver = driver
        self.layout = driver.layout
        self.held: Rows = {}
        self.packets: dict[Key, int] = {}  # At the last reading.
        self.sizes: dict[Any, int] = {}  # As the switch last gave them.
        self.most_entries = most_entries
        self.written = 0  # Changes.
        self.reading_s = 0.0
        self.read_at = 0.0
        self.hazards: list[ChainfoldError] = []  # Why the switch is unsafe, when last inspected.
        self._under_way = 0
        self._stale = True

    async def read(self) -> None:
        """Again, if a write may have crossed it."""
        self._stale = True
        while self._stale:
            before, start = (self.written, self._under_way), time.monotonic()
            readings = await self.driver.read()
            self.reading_s = time.monotonic() - start
            if before == (self.written, self._under_way) == (self.written, 0):
                self.held = {key: reading.does for key, reading in readings.items()}
                self.packets = {key: reading.packets for key, reading in readings.items()}
                self.read_at, self._stale = _STARTED + time.monotonic(), False

    async def inspect(self) -> list[str]:
        """Returns what the driver has put right. That may have emptied the tables."""
        repairs, self.hazards = await self.driver.ping()
        if repairs:
            self._stale = True
        return repairs

    @property
    def can_steer(self) -> bool:
        """Whether shards can be sent to their owners. Another P4 program must hold a rack's rows."""
        return not self.driver.needs_pipeline or any(key[0] == RETURNS for key in self.held)

    async def refresh(self) -> None:
        if self._stale:
            await self.read()

    async def write(self, changes: Changes) -> None:
        items = list(changes.items())
        for start in range(0, len(items), BATCH):
            batch = dict(items[start : start + BATCH])
            self._under_way += 1
            try:
                await self.driver.write(batch, self.held)
            except Refused:
                self._stale = True  # Some of them may have been taken.
                raise
            finally:
                self._under_way -= 1
                self.written += len(batch)
            for key, does in batch.items():
                if does:
                    self.held[key] = does
                else:
                    self.held.pop(key, None)

    def counts(self) -> Counter[Any]:
        return Counter([key[0] for key in self.held])

    def room(self, table: Any, counts: Counter[Any]) -> int:
        """For more rows in a table, when each holds `counts`."""
        own = self.sizes.get(table, 1 << 62) - counts[table]
        return own if self.most_entries is None else min(own, self.most_entries - counts.total())

    async def bring(
        self, wanted: Rows, allocation: Allocation, running: bool, others: Container[Key]
    ) -> None:
        """Makes an allocation's rules `wanted`. The rows among `others` are not its concern."""
        if not (missing := differences(self.held, wanted)):
            return
        if not running:
            await self.write(missing)
            return
        for table in sorted({key[0] for key in missing}):
            own = self._of(
                allocation, (key for key in self.held if key[0] == table and key not in others)
            )
            new = {key: does for key, does in wanted.items() if key[0] == table}
            at_once = self.room(table, self.counts()) - max(0, len(new) - len(own))
            for changes in in_place(table, own, new, min(BATCH, max(1, at_once))):
                await self.write(changes)

    def _of(self, allocation: Allocation, keys: Iterable[Key]) -> Rows:
        places = {(allocation.bank, allocation.base + n) for n in range(allocation.size)}
        return {key: self.held[key] for key in keys if self.layout.holder(key) in places}

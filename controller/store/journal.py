"""Mappings that are stored beside the state, as a run of edits. So one more block among 100,000 is
one small write, and a failover writes none of them."""

import asyncio
import zlib
from collections.abc import Callable, Container, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from chainfold.common.errors import ChainfoldError
from chainfold.controller.store.clock import RackClock
from chainfold.controller.store.manager import Store

K = TypeVar("K")
V = TypeVar("V")
# A journal is compacted once its records have this many edits more than twice its entries.
_SLACK = 4096
_RECORD_COST = 16  # What a record counts for besides its edits.


class _Record(NamedTuple):
    is_whole: bool  # Earlier records no longer count.
    time: float  # On the rack's clock.
    edits: dict[Any, Any]  # None removes a key.


class Journal(Generic[K, V]):
    def __init__(self, store: Store, clock: RackClock, name: str) -> None:
        self.entries: dict[K, V] = {}  # Change it only through the methods.
        self._store = store
        self._clock = clock
        self._name = name
        self._number = 0  # The last record's.
        self._cost = 0  # Of the records since the last whole one.
        self._differs = False  # The store may hold something else than `entries`.
        self._lock = asyncio.Lock()

    def replay(self, records: Mapping[int, bytes]) -> bool:
        """Returns whether all of them could be read. An empty one was never stored whole."""
        for self._number, data in sorted(records.items()):
            if not data:
                continue
            try:
                record = msgspec.msgpack.decode(zlib.decompress(data), type=_Record)
            except (zlib.error, msgspec.MsgspecError):
                self._differs = True
                continue
            if record.is_whole:
                self.entries, self._cost = {}, 0
            self._apply(record.edits)
            self._clock.advance_to(record.time)
        return not self._differs

    def _apply(self, edits: Mapping[K, V | None]) -> None:
        self._cost += len(edits) + _RECORD_COST
        for key, value in edits.items():
            if value is None:
                self.entries.pop(key, None)
            else:
                self.entries[key] = value

    async def edit(self, edits: Mapping[K, V | None], force: bool = False) -> None:
        """The edits hold once they are stored, or with `force` even if the store fails."""
        if not edits:
            return
        async with self._lock:
            try:
                if self._differs:
                    await self._compact()
                await self._append(False, edits)
            except ChainfoldError:
                self._differs = True  # A write that fails may have been made all the same.
                if not force:
                    raise
            self._apply(edits)

    def clear(self) -> None:
        """It holds at once, and `upkeep` stores it."""
        if self.entries:
            self.entries, self._differs = {}, True

    async def upkeep(self) -> None:
        """Stores what could not be stored before, and keeps the records few."""
        if self._differs or self._cost > 2 * len(self.entries) + _SLACK:
            async with self._lock:
                await self._compact()

    async def _append(self, is_whole: bool, edits: Mapping[K, V | None]) -> None:
        self._number += 1
        data = msgspec.msgpack.encode(_Record(is_whole, self._clock.now(), dict(edits)))
        packed = await asyncio.to_thread(zlib.compress, data, 1)
        await self._store.append(self._name, self._number, packed)

    async def _compact(self) -> None:
        first_kept, entries = self._number + 1, self.entries
        self._differs = True
        if entries:
            await self._append(True, entries)
        await self._store.trim(self._name, first_kept)
        self._cost, self._differs = len(entries), self.entries is not entries


class Journals:
    """Each belongs to a chain, and is found by the chain's id and a name."""

    def __init__(self, store: Store, clock: RackClock) -> None:
        self._store = store
        self._clock = clock
        self._all: dict[tuple[int, str], Journal[Any, Any]] = {}

    async def open(self, complain: Callable[[int, str], None]) -> None:
        """`complain` is told of each journal that has a damaged record."""
        for stored_name, records in (await self._store.journals()).items():
            chain, _, name = stored_name.partition("/")
            if not self.get(int(chain), name).replay(records):
                complain(int(chain), name)

    def get(self, chain: int, name: str) -> Journal[Any, Any]:
        if (chain, name) not in self._all:
            self._all[chain, name] = Journal(self._store, self._clock, f"{chain}/{name}")
        return self._all[chain, name]

    def names(self, chain: int) -> list[str]:
        """Those that hold something."""
        return [name for (own, name), each in self._all.items() if own == chain and each.entries]

    def keep_only(self, chains: Container[int]) -> None:
        for (chain, _), journal in self._all.items():
            if chain not in chains:
                journal.clear()

    async def upkeep(self) -> None:
        for journal in list(self._all.values()):
            await journal.upkeep()

"""Holds the state in memory, and keeps the store up to date with it.

An operator's change is stored before it holds: see `commit`. A failover cannot wait for a disk, a lock or
etcd, so it holds at once and is stored afterwards: see `commit_later`. If the controller dies in between, the
next one learns of the failover from the rewriters, in `ownership.recover_failover`.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from typing import Protocol

from chainfold.common.errors import ChainfoldError
from chainfold.controller.store import state as states
from chainfold.controller.store.clock import RackClock
from chainfold.controller.store.state import RackState

Change = Callable[[RackState], RackState]
_RETRY_S = 0.25
_READING_S = 2  # How often the clock's reading is stored while a change awaits confirmation.
_OTHER_READING_S = 10  # And while there are other deadlines, which may be weeks away.


class Store(Protocol):
    """Keeps the state with its sources and builds, and says which controller may use them."""

    leader: str | None  # While this controller waits: where the one in charge has its API.

    def in_charge(self) -> AbstractAsyncContextManager[None]:
        """Waits until no other controller is in charge. Call the other methods only within it."""

    async def lost(self) -> None:
        """Returns when this controller is no longer in charge."""

    async def load(self) -> bytes | None: ...

    async def read(self, name: str) -> bytes | None:
        """A build, or a version's sources."""

    async def save(
        self, state: bytes, added: Mapping[str, bytes], removed: Collection[str]
    ) -> None:
        """The state and what is added are stored together, or the state stays as it was."""

    async def journals(self) -> dict[str, dict[int, bytes]]:
        """Each journal's records, by their numbers. One that was not stored whole is empty."""

    async def append(self, journal: str, number: int, record: bytes) -> None: ...

    async def trim(self, journal: str, first_kept: int) -> None:
        """Removes the records with lower numbers, all at once."""


class StateManager:
    def __init__(self, store: Store, state: RackState, report: Callable[[object], None]) -> None:
        """`report` is told why the store fails, and None when it works again."""
        self.state = state
        self.clock = RackClock(state.clock)
        self.has_other_deadlines = False  # Than those of the state, such as a block's.
        self._store = store
        self._report = report
        self._stored = state
        self._stored_at = time.monotonic()
        self._must_save = False  # Even if the state is as it was last stored.
        self._unsaved: dict[str, bytes] = {}  # Builds and sources that the store has yet to take.
        self._saving = asyncio.Lock()
        self._changed = asyncio.Event()

    def commit_later(self, change: Change) -> None:
        """The change holds at once. `run` stores it as soon as it can."""
        if (new := change(self.state)) != self.state:
            self.state = new
            self._changed.set()

    async def commit(self, change: Change, added: Mapping[str, bytes], force: bool) -> None:
        """The change holds once it is stored, or with `force` even if the store fails.

        `added` are builds and sources to store with it. If `commit_later` is called while the store is
        busy, `change` is called again on the result.
        """
        async with self._saving:
            before, new = self.state, change(self.state)
            needed = new.blobs
            blobs = {n: data for n, data in {**self._unsaved, **added}.items() if n in needed}
            try:
                await self._save(new, blobs)
                self._unsaved = {}
                self._report(None)
            except ChainfoldError as error:
                if not force:
                    raise
                self._unsaved = blobs
                self._report(error)
            self.state = new if self.state is before else change(self.state)

    async def _save(self, state: RackState, blobs: Mapping[str, bytes]) -> None:
        held, added = self._stored.blobs, {}
        for name, data in blobs.items():
            # etcd writes in pieces, so a sound copy is never written over.
            if name not in held or await self._store.read(name) != data:
                added[name] = data
        if state != self._stored or added or self._must_save:
            self._must_save = True  # A write that fails may have been made all the same.
            data = states.encoded(replace(state, clock=self.clock.reading()))
            await self._store.save(data, added, held - state.blobs)
            self._stored, self._stored_at, self._must_save = state, time.monotonic(), False

    async def run(self) -> None:
        """Stores what `commit_later` changed, and whatever could not be stored before."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _RETRY_S)
            self._changed.clear()
            age = time.monotonic() - self._stored_at
            if age >= _READING_S and any(chain.trial for chain in self.state.chains.values()):
                self._must_save = True
            if age >= _OTHER_READING_S and self.has_other_deadlines:
                self._must_save = True
            await self.commit(lambda state: state, {}, force=True)

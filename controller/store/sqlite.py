"""The `Store` in SQLite. Whoever holds the lock file is in charge."""

import asyncio
import fcntl
import sqlite3
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import TypeVar

from chainfold.common.errors import ChainfoldError, Place

T = TypeVar("T")
_APPLICATION, _FORMAT = 0x43464C44, 1


class SqliteStore:
    leader: str | None = None

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def in_charge(self) -> AsyncIterator[None]:
        place = Place(str(self._path))
        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._path.touch(0o600)
            lock = self._path.with_name(self._path.name + ".lock").open("a")
        except OSError as error:
            cause = f"cannot keep the state here: {error.strerror}"
            raise ChainfoldError(place, cause, "set 'state' in the rack file") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                cause = "another controller has this state"
                raise ChainfoldError(place, cause, "stop it; a standby needs etcd") from None
            with closing(sqlite3.connect(self._path, check_same_thread=False)) as self._database:
                await self._run(self._prepare)
                yield

    def _prepare(self) -> None:
        execute = self._database.execute
        marks = [
            execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
        ]
        if not execute("SELECT 1 FROM sqlite_master").fetchone():
            self._database.executescript(
                f"""BEGIN; PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {_FORMAT};
                CREATE TABLE state (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
                CREATE TABLE builds (id TEXT PRIMARY KEY, data BLOB NOT NULL); COMMIT;"""
            )
        elif marks != [_APPLICATION, _FORMAT]:
            cause = f"this is not a rack's state of format {_FORMAT}"
            raise ChainfoldError(
                Place(str(self._path)), cause, "name another file, or use a newer chainfold"
            )
        execute(
            """CREATE TABLE IF NOT EXISTS journals
            (name TEXT, number INTEGER, data BLOB NOT NULL, PRIMARY KEY (name, number))"""
        )

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            async with self._lock:
                return await asyncio.to_thread(work)
        except sqlite3.Error as error:
            remedy = "check that the disk has room, and that the file is whole"
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                remedy = "wait until the program that has it open, such as a backup, is done"
            cause = f"the state cannot be kept: {error}"
            raise ChainfoldError(Place(str(self._path)), cause, remedy) from None

    async def lost(self) -> None:
        await asyncio.Future()

    async def _one(self, query: str, *values: str) -> bytes | None:
        row = await self._run(lambda: self._database.execute(query, values).fetchone())
        return bytes(row[0]) if row else None

    async def load(self) -> bytes | None:
        return await self._one("SELECT data FROM state")

    async def read(self, name: str) -> bytes | None:
        return await self._one("SELECT data FROM builds WHERE id = ?", name)

    async def save(
        self, state: bytes, added: Mapping[str, bytes], removed: Collection[str]
    ) -> None:
        def write() -> None:
            with self._database as database:
                database.executemany(
                    "DELETE FROM builds WHERE id = ?", [(name,) for name in removed]
                )
                database.executemany("REPLACE INTO builds VALUES (?, ?)", added.items())
                database.execute("REPLACE INTO state VALUES (1, ?)", (state,))

        await self._run(write)

    async def journals(self) -> dict[str, dict[int, bytes]]:
        query = "SELECT name, number, data FROM journals"
        found: dict[str, dict[int, bytes]] = {}
        for name, number, data in await self._run(lambda: self._database.execute(query).fetchall()):
            found.setdefault(name, {})[number] = bytes(data)
        return found

    async def _change(self, statement: str, *values: object) -> None:
        def write() -> None:
            with self._database as database:
                database.execute(statement, values)

        await self._run(write)

    async def append(self, journal: str, number: int, record: bytes) -> None:
        await self._change("REPLACE INTO journals VALUES (?, ?, ?)", journal, number, record)

    async def trim(self, journal: str, first_kept: int) -> None:
        statement = "DELETE FROM journals WHERE name = ? AND number < ?"
        await self._change(statement, journal, first_kept)

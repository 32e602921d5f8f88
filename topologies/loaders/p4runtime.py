"""Installs a program on a P4Runtime switch."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import finsy
from finsy.proto import p4r

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.backends.p4.entries import LIVE, Entry, Pipeline, going_live
from chainfold.synthesizer.backends.p4.p4info import Schema
from chainfold.synthesizer.backends.p4.pipeline import TABLES
from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.ir.plan import Node
from chainfold.topologies.loaders.artefacts import Artefacts
from chainfold.topologies.loaders.p4text import numbered_updates

BATCH = 500  # The report of a write's errors must fit in gRPC's metadata.
TIMEOUT_S = 60
DRAIN_S = 0.05  # For packets that had read the old generation when it changed.

logging.getLogger("finsy").addHandler(logging.NullHandler())  # What matters is raised.


@asynccontextmanager
async def connect(
    name: str, address: str, schema: Schema, p4info: Path, config: Path
) -> AsyncIterator["P4Switch"]:
    """Become the switch's primary controller, and push the pipeline unless it already runs it."""
    switch = finsy.Switch(
        name, address, finsy.SwitchOptions(p4info=p4info, p4blob=config, fail_fast=True)
    )
    try:
        async with switch:
            if not switch.is_primary:
                raise ChainfoldError(
                    None, f"another controller is in charge of {name}", "stop that one first"
                )
            yield P4Switch(switch, schema)
    except finsy.P4ClientError as error:
        raise ChainfoldError(
            None, f"{name} failed: {error.message}", "check that it is running"
        ) from None


class P4Switch:
    def __init__(self, switch: finsy.Switch, schema: Schema) -> None:
        self._switch = switch
        self._schema = schema

    async def install(self, compiled: Compiled) -> None:
        """Write the program's generation, check it, and switch to it. Alternate them to lose nothing.

        If the switch refuses an entry, that generation is removed again and traffic goes on as before.
        """
        pipeline, generation = compiled.pipeline, compiled.options.generation
        assert isinstance(pipeline, Pipeline)
        *updates, flip = self._schema.updates(pipeline.entries)
        before = await self._read()
        # The other generation is live already, or is empty and drops. Half a program never runs.
        await self._write(self._schema.updates([going_live(1 - generation)]), ())
        await self._delete(before[generation])
        try:
            for start in range(0, len(updates), BATCH):
                await self._write(
                    updates[start : start + BATCH], pipeline.entries[start : start + BATCH]
                )
            self._compare(pipeline.entries, updates, (await self._read())[generation])
            await self._write([flip], pipeline.entries[-1:])
        except ChainfoldError:
            await self._delete((await self._read())[generation])
            raise
        if before[1 - generation]:
            await asyncio.sleep(DRAIN_S)
            await self._delete(before[1 - generation])

    async def shortcut(self, compiled: Compiled, leaf: Node, mac: int | None) -> None:
        assert isinstance(compiled.pipeline, Pipeline)
        entries = compiled.pipeline.shortcut(leaf, mac)
        changes = [
            p4r.Update(type=p4r.Update.MODIFY, entity=update.entity)
            for update in self._schema.updates(entries)
        ]
        await self._write(changes, entries)

    async def table_packets(self, compiled: Compiled) -> dict[str, int]:
        counts = {}
        for table in (table.name for table in compiled.tables if table.name != LIVE):
            wanted = finsy.P4TableEntry(self._full_name(table), counter_data=finsy.P4CounterData())
            counts[table] = sum(e.counter_data.packet_count for e in await self._fetch(wanted))
        return counts

    async def load(self, artefacts: Artefacts) -> None:
        """Replace all entries with a file's. Unlike `install`, it is not safe under traffic."""
        await self._write(self._schema.updates([going_live(0)]), ())
        for rows in await self._read():
            await self._delete(rows)
        await self.apply(artefacts)

    async def apply(self, artefacts: Artefacts) -> None:
        """Send a file's updates, on top of what the switch holds."""
        # A switch may reorder one write's updates, so only those of one type share a write.
        for _, alike in groupby(numbered_updates(artefacts), key=lambda item: item[1].type):
            lines, updates = zip(*alike, strict=True)
            for start in range(0, len(updates), BATCH):
                try:
                    async with self._in_time():
                        await self._switch.write(updates[start : start + BATCH])
                except finsy.P4ClientError as error:
                    line, reason = 0, error.message
                    if error.details:
                        index, detail = min(error.details.items())
                        line = lines[start + index]
                        reason = detail.message or detail.canonical_code.name
                    raise ChainfoldError(
                        Place(artefacts.entry_file, line),
                        f"{self._switch.name} refused it: {reason}",
                        "correct it, or compile the chain again",
                    ) from None

    async def entry_packets(self, artefacts: Artefacts) -> list[int | None]:
        """By line of the file that was loaded. None if a line left no entry with a counter."""
        lines = {_key(u.entity.table_entry): line for line, u in numbered_updates(artefacts)}
        counts: list[int | None] = [None] * len(artefacts.entries.splitlines())
        for table in (name for name in TABLES if name != LIVE and self._schema.table(name)):
            wanted = finsy.P4TableEntry(self._full_name(table), counter_data=finsy.P4CounterData())
            for entry in await self._fetch(wanted):
                if line := lines.get(_key(entry.encode(self._switch.p4info).table_entry)):
                    counts[line - 1] = entry.counter_data.packet_count
        return counts

    async def counter(self, name: str) -> list[int]:
        return [cell.packet_count for cell in await self._fetch(finsy.P4CounterEntry(name))]

    def _full_name(self, table: str) -> str:
        return str(self._schema.table(table).preamble.name)

    async def _fetch(self, wanted: finsy.P4TableEntry | finsy.P4CounterEntry) -> list[Any]:
        found: Any = self._switch.read(wanted)  # finsy declares it as a coroutine.
        async with self._in_time():
            return [entity async for entity in found]

    @asynccontextmanager
    async def _in_time(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(TIMEOUT_S):
                yield
        except TimeoutError:
            cause = f"{self._switch.name} does not answer"
            raise ChainfoldError(None, cause, "check that it is running") from None

    async def _read(self) -> tuple[list[p4r.TableEntry], ...]:
        """The entries of each generation. A table at a time, since a reply's size is limited."""
        found: tuple[list[p4r.TableEntry], ...] = [], []
        for table in (name for name in TABLES if name != LIVE and self._schema.table(name)):
            for entry in await self._fetch(finsy.P4TableEntry(self._full_name(table))):
                row = entry.encode(self._switch.p4info).table_entry
                found[entry.match["generation"]].append(row)
        return found

    async def _delete(self, rows: Sequence[p4r.TableEntry]) -> None:
        for start in range(0, len(rows), BATCH):
            batch = (p4r.Entity(table_entry=row) for row in rows[start : start + BATCH])
            await self._write(
                [p4r.Update(type=p4r.Update.DELETE, entity=entity) for entity in batch], ()
            )

    async def _write(self, updates: Sequence[p4r.Update], entries: Sequence[Entry]) -> None:
        name = self._switch.name
        try:
            async with self._in_time():
                await self._switch.write(updates)
        except finsy.P4ClientError as error:
            if not (error.details and entries):
                raise ChainfoldError(
                    None, f"{name} refused a write: {error.message}", "check its log"
                ) from None
            index, detail = min(error.details.items())
            reason = detail.message or detail.canonical_code.name
            cause = f"{name} refused an entry of table {entries[index].table}: {reason}"
            raise ChainfoldError(
                entries[index].place,
                cause,
                "nothing was changed; if the table is full, raise its size",
            ) from None

    def _compare(
        self,
        entries: Sequence[Entry],
        updates: Sequence[p4r.Update],
        rows: Sequence[p4r.TableEntry],
    ) -> None:
        held = set(map(_normal, rows))
        for entry, update in zip(entries, updates, strict=False):
            if _normal(update.entity.table_entry) not in held:
                cause = f"{self._switch.name} does not hold an entry of table {entry.table} as it was written"
                raise ChainfoldError(entry.place, cause, "nothing was changed; check the switch")
        if len(held) != len(updates):
            raise ChainfoldError(
                None,
                f"{self._switch.name} holds entries that nobody wrote",
                "stop any other writer",
            )


def _key(row: p4r.TableEntry) -> tuple[object, ...]:
    """The table, priority and match."""
    return _normal(row)[:3]


def _normal(row: p4r.TableEntry) -> tuple[object, ...]:
    """A switch may reorder an entry's parts, and pad its numbers."""
    strings = (
        (m.field_id, (m.exact.value, m.ternary.value, m.ternary.mask, m.range.low, m.range.high))
        for m in row.match
    )
    match = frozenset((field, *map(int.from_bytes, parts)) for field, parts in strings)
    parameters = frozenset((p.param_id, int.from_bytes(p.value)) for p in row.action.action.params)
    return row.table_id, row.priority, match, row.action.action.action_id, parameters

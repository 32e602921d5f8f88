"""The pipeline's longest-prefix tables: blocks, address sets and live routes.

Each P4 table holds all the `PrefixTable`s of one kind, which its key `number` tells apart. P4Runtime
can neither count a table's entries nor read them by pages, and the switch takes no write while it
answers a read. So a large table is read whole only when the controller connects, or finds it damaged.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from itertools import islice
from typing import Protocol, TypeAlias, TypeVar

from finsy.proto import p4r

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import REMOVE, Edits, Prefix, address_of, length_of, prefix_of
from chainfold.controller.p4runtime.decode import refusal
from chainfold.controller.switch.driver import DAMAGED
from chainfold.synthesizer.backends.entries import Key
from chainfold.synthesizer.backends.p4.p4info import Schema
from chainfold.synthesizer.backends.p4.runtime import number_offset
from chainfold.synthesizer.backends.runtime import PrefixKind, PrefixTable

# The P4 tables that each prefix of a kind has an entry in, each with its action.
_TABLES: dict[PrefixKind, dict[str, str]] = {
    "blocks": {"source_blocks": "block_source", "destination_blocks": "block_destination"},
    "source_sets": {"source_sets": "source_in"},
    "destination_sets": {"destination_sets": "destination_in"},
    "routes": {"live_routes": "use_group"},
}
_AT_ONCE = 500  # Entries in one request. The switch's other work waits for about 10 ms.
_COUNTABLE = 2000  # Prefixes. Up to here, a table is read to count them.
_COUNT_EVERY_S = 1 / 100  # For each prefix, so that counting takes little of the switch's time.
_SAMPLES = 64

_T = TypeVar("_T")
_Contents: TypeAlias = dict[int, dict[Prefix, int]]  # By the key `number`.


class _Switch(Protocol):
    async def replies(self, wanted: Sequence[p4r.Entity]) -> list[p4r.ReadResponse]: ...

    async def send(self, updates: Sequence[p4r.Update]) -> dict[int, p4r.Error]: ...


class _Table:
    """Encodes and decodes the entries of one P4 table."""

    def __init__(self, schema: Schema, name: str, action: str) -> None:
        table = schema.table(name)
        self.name, self.id = name, table.preamble.id
        fields = {field.name: field.id for field in table.match_fields}
        self._number, self._address = fields["number"], fields["address"]
        called = schema.action(table, action)
        self._action = called.preamble.id
        self._parameter = called.params[0].id if called.params else None

    def name_entry(self, entry: p4r.TableEntry, number: int, prefix: Prefix) -> None:
        entry.table_id = self.id
        entry.match.add(field_id=self._number).exact.value = _bytes(number)
        if length := length_of(prefix):  # P4Runtime wants a field that matches anything left out.
            lpm = entry.match.add(field_id=self._address).lpm
            lpm.value, lpm.prefix_len = _bytes(address_of(prefix)), length

    def update(self, number: int, prefix: Prefix, value: int, is_held: bool) -> p4r.Update:
        update = p4r.Update()
        entry = update.entity.table_entry
        self.name_entry(entry, number, prefix)
        if value == REMOVE:
            update.type = p4r.Update.DELETE
            return update
        update.type = p4r.Update.MODIFY if is_held else p4r.Update.INSERT
        action = entry.action.action
        action.action_id = self._action
        if self._parameter:
            action.params.add(param_id=self._parameter, value=_bytes(value))
        return update

    def key(self, entry: p4r.TableEntry) -> tuple[int, Prefix]:
        number = prefix = 0
        for match in entry.match:
            if match.field_id == self._number:
                number = int.from_bytes(match.exact.value)
            else:
                lpm = match.lpm
                prefix = prefix_of(int.from_bytes(lpm.value), lpm.prefix_len)
        return number, prefix

    def contents(self, replies: Iterable[p4r.ReadResponse]) -> _Contents:
        found: _Contents = defaultdict(dict)
        for entry in _entries(replies):
            number, prefix = self.key(entry)
            value = int.from_bytes(entry.action.action.params[0].value) if self._parameter else 1
            found[number][prefix] = value or DAMAGED
        return found


class P4Prefixes:
    """A kind of table that the running program lacks reads as empty, and takes no writes."""

    def __init__(self, switch: _Switch, own: Schema) -> None:
        self._switch = switch
        self._own = own
        self._tables: dict[PrefixKind, list[_Table]] = {}
        self._sizes: Counter[PrefixKind] = Counter()  # As last read, and written since.
        self._counted_at: dict[PrefixKind, float] = defaultdict(float)
        # A few entries that should be there, each as its key `number` and its prefix.
        self._samples: dict[PrefixKind, set[tuple[int, Prefix]]] = defaultdict(set)

    def follow(self, running: Schema) -> None:
        """Takes up the ids of the program that the switch runs."""
        self._tables = {kind: [] for kind in _TABLES}
        for kind, actions in _TABLES.items():
            if all(
                running.agrees(self._own, name) and running.action(running.table(name), action)
                for name, action in actions.items()
            ):
                self._tables[kind] = [_Table(running, *pair) for pair in actions.items()]

    async def room(self, kind: PrefixKind) -> int:
        """In the rack's own program, since a chain is admitted before that is pushed."""
        return min(table.size if table else 0 for table in map(self._own.table, _TABLES[kind]))

    async def _whole(self, table: _Table) -> list[p4r.ReadResponse]:
        wanted = p4r.Entity(table_entry=p4r.TableEntry(table_id=table.id))
        return await self._switch.replies([wanted])

    async def read(self, kind: PrefixKind) -> dict[PrefixTable, dict[Prefix, int]]:
        tables = self._tables[kind]
        each = [await asyncio.to_thread(t.contents, await self._whole(t)) for t in tables]
        if len(tables) == 2:
            await self._delete_unpaired(tables[0], each[0], each[1])
            await self._delete_unpaired(tables[1], each[1], each[0])
        found = {number: own for number, own in each[0].items() if own} if each else {}
        self._sizes[kind] = sum(map(len, found.values()))
        self._samples[kind] = set(islice(((n, p) for n in found for p in found[n]), _SAMPLES))
        return {PrefixTable(kind, n - number_offset(kind)): own for n, own in found.items()}

    async def _delete_unpaired(self, table: _Table, own: _Contents, other: _Contents) -> None:
        """Half a block goes, so that the whole can be written afresh."""
        for number, prefixes in own.items():
            for some in _batches(prefixes.keys() - other[number].keys()):
                await self._send([table.update(number, p, REMOVE, True) for p in some], table)
                for prefix in some:
                    del prefixes[prefix]

    async def count(self, kind: PrefixKind) -> int | None:
        """A table is always asked for one entry, which shows whether someone has emptied it."""
        tables, size, now = self._tables[kind], self._sizes[kind], time.monotonic()
        if self._samples[kind]:
            number, prefix = min(self._samples[kind])
            for table in tables:
                if not await self._some(table, number, [prefix]):
                    return 0
        if size > _COUNTABLE or now - self._counted_at[kind] < size * _COUNT_EVERY_S:
            return None
        self._counted_at[kind] = now
        counts = [sum(len(reply.entities) for reply in await self._whole(t)) for t in tables]
        return next((count for count in counts if count != size), size if tables else 0)

    async def write(self, table: PrefixTable, edits: Edits, held: Container[Prefix]) -> None:
        """BMv2 makes a request's updates in their order."""
        if not (tables := self._tables[table.kind]):
            cause = f"the switch's P4 program has no table of {table.kind.replace('_', ' ')}"
            raise ChainfoldError(None, cause, "run `chainfold rebuild --disruptive` to replace it")
        number = table.number + number_offset(table.kind)
        for some in _batches(edits.items(), _AT_ONCE // len(tables)):
            updates = [t.update(number, p, value, p in held) for p, value in some for t in tables]
            await self._send(updates, tables[0])
        samples = self._samples[table.kind]
        for prefix, value in edits.items():
            self._sizes[table.kind] += (value != REMOVE) - (prefix in held)
            if value == REMOVE:
                samples.discard((number, prefix))
            elif len(samples) < _SAMPLES:
                samples.add((number, prefix))

    async def _send(self, updates: Sequence[p4r.Update], table: _Table) -> None:
        for error in (await self._switch.send(updates)).values():
            raise refusal(Key(table.name, 0, ()), error)

    async def packets(self, table: PrefixTable, prefixes: Collection[Prefix]) -> dict[Prefix, int]:
        found = dict.fromkeys(prefixes, 0)
        number = table.number + number_offset(table.kind)
        for own in self._tables[table.kind]:
            for some in _batches(prefixes):
                for entry in await self._some(own, number, some):
                    found[own.key(entry)[1]] += entry.counter_data.packet_count
        return found

    async def _some(
        self, table: _Table, number: int, prefixes: Iterable[Prefix]
    ) -> list[p4r.TableEntry]:
        """Those of these entries that the table has, with their counters."""
        wanted = []
        for prefix in prefixes:
            wanted.append(entity := p4r.Entity())
            table.name_entry(entity.table_entry, number, prefix)
            entity.table_entry.counter_data.SetInParent()
        return list(_entries(await self._switch.replies(wanted)))


def _entries(replies: Iterable[p4r.ReadResponse]) -> Iterator[p4r.TableEntry]:
    return (entity.table_entry for reply in replies for entity in reply.entities)


def _batches(items: Iterable[_T], size: int = _AT_ONCE) -> Iterator[list[_T]]:
    waiting = iter(items)
    while some := list(islice(waiting, size)):
        yield some


def _bytes(value: int) -> bytes:
    return value.to_bytes((value.bit_length() + 7) // 8 or 1)

"""The form that every back end emits: table entries that name no real port, bank or rewriter.

Ports and shards in a `Pipeline` are symbols, its tags name the chain's own port numbers, and its
tables are those of bank 0. A `Layout` links it to a rack. Stored builds hold this form.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from chainfold.common.errors import Place
from chainfold.synthesizer.backends.runtime import NO_SETS, SwitchSets
from chainfold.synthesizer.ir.placement import CodedRanges
from chainfold.synthesizer.ir.plan import Node


class Key(NamedTuple):
    """What identifies an entry in a switch."""

    table: Any  # A number on OpenFlow, and a name on P4.
    priority: int  # The highest wins.
    match: tuple[Any, ...]  # The protocol's fields, in a fixed order, so that keys can be compared.


Instructions: TypeAlias = Any  # The protocol's own tuple: `FlowInstructions` or `ActionCall`.
Entries: TypeAlias = dict[Key, Instructions]
Changes: TypeAlias = dict[Key, Instructions | None]  # None deletes the entry.


class Origin(NamedTuple):
    place: Place | None  # The rule that an entry comes from.
    leaf: Node  # Where that rule leads, or the class that the entry finishes.


class Entry(NamedTuple):
    key: Key
    instructions: Instructions
    note: Any = None  # A back end notes an `Origin`. A stored build keeps a summary of it.


_Field = TypeVar("_Field")
_Instructions = TypeVar("_Instructions")


class StoredEntry(NamedTuple, Generic[_Field, _Instructions]):
    """An `Entry` with one protocol's types, by which msgspec reads it."""

    key: tuple[int | str, int, tuple[_Field, ...]]
    instructions: _Instructions
    note: int | str | None = None


class RouteOffload(NamedTuple):
    """How the switch can forward by a router's live routes, where it would have asked a rewriter."""

    router: str
    exits: tuple[tuple[str, int], ...]  # Each interface that it can send by, with the chain's port.
    # They outrank the classes' own entries, and lead to the table of routes with the number 0.
    entries: tuple[Entry, ...]


class TableInfo(NamedTuple):
    id: Any  # As in a `Key`.
    name: str
    kind: str


@dataclass(frozen=True, eq=False)
class Pipeline:
    ports: tuple[str, ...]
    tables: tuple[TableInfo, ...]
    bank_size: int  # Tables in each of the switch's two banks. 0 on P4, whose banks share tables.
    entries: tuple[Entry, ...]
    # By class: the entries that send it straight to its gateway, with 0 for the gateway's MAC address.
    offloads: tuple[tuple[int, tuple[Entry, ...]], ...]
    sets: SwitchSets = NO_SETS
    route_offloads: tuple[RouteOffload, ...] = ()
    coded: CodedRanges = ()

    def __str__(self) -> str:
        names = {table.id: table.name for table in self.tables}
        return "".join(
            f"{names[table]} {priority} {' '.join(map(str, match)) or '*'} -> {instructions}\n"
            for (table, priority, match), instructions, _ in self.entries
        )

    def check(self) -> None:
        """Assert that no two entries have one key, and that just the listed tables have entries."""
        keys = {entry.key for entry in self.entries}
        assert len(keys) == len(self.entries), "two entries have the same key"
        assert {key.table for key in keys} == {table.id for table in self.tables}, "unlisted table"


def distinct(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """Keep the first entry for each key. Neighbouring rules whose ranges overlap can share a mask."""
    found: dict[Key, Entry] = {}
    for entry in entries:
        found.setdefault(entry.key, entry)
    return tuple(found.values())


def port_symbol(index: int) -> int:
    """What stands for one of the chain's ports, wherever an entry needs a switch port."""
    return index + 1


def shard_symbol(port_count: int, shard: int) -> int:
    """What stands for the link to a shard's rewriter. These follow the symbols of the chain's ports."""
    return port_symbol(port_count) + shard

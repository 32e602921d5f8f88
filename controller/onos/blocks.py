"""Blocks behind ONOS, which has no other prefix table.

The rack has one chain, so they are entries of table 0 for any port. They also see the frames that come
back from a rewriter, behind their tag.
"""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Container
from typing import NamedTuple

from chainfold.common.prefixes import MASKS, REMOVE, Edits, Prefix, prefix_of
from chainfold.controller.switch.driver import DAMAGED, NoPrefixes, Reading
from chainfold.synthesizer.backends.entries import Changes, Key
from chainfold.synthesizer.backends.openflow.flows import DROP, ENTRY, IS_IPV4, canonical
from chainfold.synthesizer.backends.openflow.prefixes import address_fields, on_prefix
from chainfold.synthesizer.backends.runtime import PrefixKind, PrefixTable

MOST_BLOCKS = 10_000  # Each write is followed by a listing of all the switch's flows.
_FIELDS = address_fields("blocks")
_PRIORITIES = range(1000, 1000 + 256 * len(_FIELDS))  # One for each table's number and field.


class Block(NamedTuple):
    table: PrefixTable
    prefix: Prefix


def _key(block: Block, side: int) -> Key:
    match = IS_IPV4, on_prefix(_FIELDS[side], block.prefix)
    return Key(ENTRY, _PRIORITIES[block.table.number * len(_FIELDS) + side], canonical(match))


def block_of(key: Key) -> Block | None:
    """The block that has this key for one of its two entries."""
    if key.table != ENTRY or key.priority not in _PRIORITIES:
        return None
    number, side = divmod(_PRIORITIES.index(key.priority), len(_FIELDS))
    prefix = 0
    for name, address, mask in key.match:
        if name == _FIELDS[side]:
            prefix = prefix_of(address, (mask or MASKS[32]).bit_count())
    block = Block(PrefixTable("blocks", number), prefix)
    return block if key == _key(block, side) else None


class OnosBlocks(NoPrefixes):
    def __init__(
        self,
        read_all: Callable[[], Awaitable[dict[Key, Reading]]],
        write: Callable[[Changes, Container[Key]], Awaitable[None]],
    ) -> None:
        self._read_all = read_all
        self._write = write

    async def _entries(self) -> list[tuple[Block, Reading]]:
        found = await self._read_all()
        return [(block, reading) for key, reading in found.items() if (block := block_of(key))]

    async def room(self, kind: PrefixKind) -> int:
        return MOST_BLOCKS if kind == "blocks" else 0

    async def read(self, kind: PrefixKind) -> dict[PrefixTable, dict[Prefix, int]]:
        dropping: Counter[Block] = Counter()
        for block, reading in await self._entries() if kind == "blocks" else ():
            dropping[block] += reading.instructions == DROP
        found: dict[PrefixTable, dict[Prefix, int]] = defaultdict(dict)
        for (table, prefix), sides in dropping.items():
            found[table][prefix] = 1 if sides == len(_FIELDS) else DAMAGED
        return dict(found)

    async def count(self, kind: PrefixKind) -> int | None:
        values = [value for own in (await self.read(kind)).values() for value in own.values()]
        return DAMAGED if DAMAGED in values else len(values)

    async def write(self, table: PrefixTable, edits: Edits, held: Container[Prefix]) -> None:
        if table.kind != "blocks":
            await super().write(table, edits, held)
        changes: Changes = {
            _key(Block(table, prefix), side): None if value == REMOVE else DROP
            for prefix, value in edits.items()
            for side in range(len(_FIELDS))
        }
        await self._write(changes, ())

    async def packets(self, table: PrefixTable, prefixes: Collection[Prefix]) -> dict[Prefix, int]:
        found = dict.fromkeys(prefixes, 0)
        for block, reading in await self._entries():
            if block.table == table and block.prefix in found:
                found[block.prefix] += reading.packets
        return found

"""The tables of a rack's OpenFlow switch that lie outside the banks, and the metadata that they read.

    0 entry ─> 1 return ─> 2 ─> 3 source sets ─> 4 destination sets ─> 5 ─> the bank ─> routes ─> next hops
               (blocks)    └──────── a chain with no sets ───────────────────┘    └───> stations

The banks take every table from 2 on, so these entries share tables with theirs. Metadata keeps them
apart: a frame in a bank has a class, and any other has the class 0 and an *errand*.
"""

from enum import IntEnum
from typing import NamedTuple, Self

from chainfold.synthesizer.backends.entries import Key, TableInfo
from chainfold.synthesizer.backends.openflow.flows import FIRST_BANK, Oxm

# Metadata in a bank, from bit 0: the class, the slot, the way to pick a shard, and each port's range code.
CLASS_MASK = 0xFFFFF  # It includes the slot, which a compiled file does without.
SLOT_SHIFT = 13
MOST_NUMBERS = (1 << SLOT_SHIFT) - 1  # Of classes and lists, in the bits that the slot leaves.
SLOT_MASK = CLASS_MASK & ~MOST_NUMBERS
SHARD_KIND_SHIFT, SHARD_KIND_MASK = 20, 0xF << 20
# A chain with sets has shorter codes, and each address's bits above one of them.
SOURCE_SETS_SHIFT, DESTINATION_SETS_SHIFT = 40, 60

SOURCE_SETS, DESTINATION_SETS = FIRST_BANK + 1, FIRST_BANK + 2  # Tables.
SET_TABLES = (
    TableInfo(FIRST_BANK, "bank", "control"),
    TableInfo(SOURCE_SETS, "source_sets", "sets"),
    TableInfo(DESTINATION_SETS, "destination_sets", "sets"),
)
TABLES_BEFORE_SETS_BANK = len(SET_TABLES)  # A chain with sets begins this far into its bank.
ERRAND_PRIORITY = 0x8000  # The lowest. It is above every entry of a bank that names no class.


class LastTables(NamedTuple):
    """The end of the second bank, which few chains reach."""

    routes: int
    next_hops: int
    stations: int

    @classmethod
    def of(cls, bank_size: int) -> Self:
        end = FIRST_BANK + 2 * bank_size
        return cls(end - 3, end - 2, end - 1)


class Errand(IntEnum):
    SETS = 1
    ROUTES = 2
    NEXT_HOP = 3
    # The next three differ only in the low two bits, so that one entry can match them all.
    ENTERING = 4
    ENTERING_TAGGED = 5  # By a range of VLANs, and still with its tag.
    LEAVING = 6
    STATION = 8  # On its way out by a range of VLANs.


class Mark(NamedTuple):
    """Metadata for an errand. It neither matches nor writes a part that is None."""

    errand: Errand
    number: int | None = None  # That of a prefix table.
    bank: int | None = None
    detail: int | None = None  # A next-hop group, or the first table of an entering frame's bank.
    slot: int | None = None
    errands: int = 1  # How many it matches, from `errand` on. A power of two.

    @property
    def bits(self) -> tuple[int, int]:
        """A value and a mask."""
        value = self.errand << SHARD_KIND_SHIFT
        mask = MOST_NUMBERS | -self.errands << SHARD_KIND_SHIFT & SHARD_KIND_MASK
        for part, (shift, width) in zip(self[1:5], _PARTS, strict=True):
            if part is not None:
                value, mask = value | part << shift, mask | (1 << width) - 1 << shift
        return value, mask

    @property
    def match(self) -> Oxm:
        return Oxm("metadata", *self.bits)


_PARTS = (24, 8), (32, 1), (33, 16), (SLOT_SHIFT, 7)  # The shift and width of each, after `errand`.
_ERRANDS = {errand.value: errand for errand in Errand}


def mark_in(value: int, mask: int) -> Mark | None:
    """None if these bits of metadata are a bank's."""
    errand = _ERRANDS.get((value & SHARD_KIND_MASK) >> SHARD_KIND_SHIFT)
    if not errand or value & MOST_NUMBERS or ~mask & MOST_NUMBERS:
        return None
    number, bank, detail, slot = (
        value >> shift & (1 << width) - 1 if mask >> shift & (1 << width) - 1 else None
        for shift, width in _PARTS
    )
    return Mark(errand, number, bank, detail, slot)


def metadata_of(key: Key) -> tuple[int, int]:
    """The value and the mask that an entry matches."""
    for name, value, mask in key.match:
        if name == "metadata":
            return value, -1 if mask is None else mask
    return 0, 0


def crossing(base: int) -> Oxm:
    """In the return table, it matches the frames that enter or leave the chain whose slots start at `base`."""
    return Mark(Errand.ENTERING, base, errands=4).match

"""Table entries by name, before any P4Info gives them ids."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from chainfold.common.errors import Place
from chainfold.synthesizer.backends.target import TableUse
from chainfold.synthesizer.ir.plan import Node

LIVE = "live"  # The keyless table whose default action names the generation.


class Key(NamedTuple):
    """A field that takes any value is left out."""

    name: str
    kind: Literal["exact", "ternary", "range"]
    value: int  # For a range, its low end.
    other: int = 0  # The mask, or the high end.


@dataclass(frozen=True, slots=True)
class Entry:
    table: str  # The end of its full name, such as "stage_1.acl".
    keys: tuple[Key, ...]
    action: str
    parameters: tuple[tuple[str, int], ...]
    priority: int = 0  # Higher wins. 0 where all of the table's keys are exact.
    place: Place | None = None
    # The class that it finishes, or where its rule leads.
    leaf: Node | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Pipeline:
    entries: tuple[Entry, ...]  # The last one makes the others live.
    tables: tuple[TableUse, ...]
    # A class of `shortcuts` as its entries are for this MAC address, or with None as they were.
    shortcut: Callable[[Node, int | None], list[Entry]]


def going_live(generation: int) -> Entry:
    return Entry(LIVE, (), "use", (("generation", generation),))

"""What a back end must provide. `targets.py` lists the back ends."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from chainfold.common.errors import Place
from chainfold.synthesizer.backends.entries import Entry, Pipeline
from chainfold.synthesizer.backends.layout import Layout
from chainfold.synthesizer.backends.options import Options
from chainfold.synthesizer.ir.placement import Placement
from chainfold.synthesizer.ir.plan import Node, Plan
from chainfold.synthesizer.passes.prune.decisions import Decisions


class TableUse(NamedTuple):
    name: str
    kind: str
    entries: int
    id: int


class TableSize(NamedTuple):
    entries: int
    constant: str  # What sets it in the switch's program.
    place: Place


class Deviation(NamedTuple):
    """A difference from Click that gets no packet round a rule, and breaks no valid traffic."""

    name: str
    description: str


UNCHECKED = Deviation(
    "unchecked-headers",
    "The switch checks no IP checksum or total length for CheckIPHeader, and trims no padding.",
)


class Target(Protocol):
    file: str  # The name of the compiled file that holds the entries.
    options: Options

    def __init__(self, options: Options) -> None:
        self.options = options

    def place(self, plan: Plan, decisions: Decisions) -> Placement:
        """Divide the plan between the rewriters and what this kind of switch can do."""

    def emit(self, plan: Plan, placement: Placement, classes: dict[Node, int]) -> Pipeline:
        """`classes` gives the number by which the rewriters' program knows each leaf."""

    def layout(self, bank_size: int, standalone: bool = False) -> Layout:
        """The link step for a rack, or with `standalone` for the compiled file."""

    def serialise(self, entries: Sequence[Entry]) -> bytes:
        """The compiled file, with an entry on each line."""

    def table_uses(self, counts: dict[Any, int], pipeline: Pipeline) -> tuple[TableUse, ...]:
        """The report's tables, given how many linked entries each has, by its id."""

    def deviations(self, plan: Plan, placement: Placement) -> tuple[Deviation, ...]:
        return ()

    def table_sizes(self, tables: Sequence[TableUse]) -> dict[str, TableSize]:
        """By name, for the tables that have a size of their own."""
        return {}

    def report(self, entries: Sequence[Entry]) -> dict[str, Any]:
        """Keys that the target adds to report.json."""
        return {}

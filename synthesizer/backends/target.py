"""What a back end must provide. `targets.py` lists the back ends."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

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

    def place(self, plan: Plan, decisions: Decisions, options: Options) -> Placement:
        """Divide the plan between the rewriters and what this kind of switch can do."""

    def emit(
        self, plan: Plan, placement: Placement, classes: dict[Node, int], options: Options
    ) -> Pipeline:
        """`classes` gives the number by which the rewriters' program knows each leaf."""

    def deviations(
        self, plan: Plan, placement: Placement, options: Options
    ) -> tuple[Deviation, ...]: ...

    def layout(self, bank_size: int, standalone: bool = False) -> Layout:
        """The link step for a rack, or with `standalone` for the compiled file."""

    def table_uses(self, counts: dict[Any, int], pipeline: Pipeline) -> tuple[TableUse, ...]:
        """From the number of linked entries, by table id."""

    def serialise(self, entries: Sequence[Entry], options: Options) -> bytes: ...

    def table_sizes(self, tables: Sequence[TableUse], options: Options) -> dict[str, int]:
        """By name, for the tables that have a size of their own."""
        return {}

    def check_sizes(self, tables: Sequence[TableUse], options: Options) -> tuple[str, ...]:
        """Raise if a table is too small. Return warnings."""
        return ()

    def report(self, entries: Sequence[Entry], options: Options) -> dict[str, Any]:
        """Keys that the target adds to report.json."""
        return {}

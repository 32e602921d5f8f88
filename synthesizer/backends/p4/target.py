"""The targets `p4` and `tofino`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from chainfold.synthesizer.backends.entries import Entry, Pipeline
from chainfold.synthesizer.backends.layout import Layout
from chainfold.synthesizer.backends.p4 import keys, source, tofino
from chainfold.synthesizer.backends.p4.entries import TABLES
from chainfold.synthesizer.backends.p4.layout import P4Layout, StandaloneP4Layout
from chainfold.synthesizer.backends.p4.pipeline import P4Emitter
from chainfold.synthesizer.backends.runtime import SET_BITS
from chainfold.synthesizer.backends.target import UNCHECKED, Deviation, TableSize, TableUse, Target
from chainfold.synthesizer.ir.placement import Placement
from chainfold.synthesizer.ir.plan import Node, Plan
from chainfold.synthesizer.model.fields import LENGTH
from chainfold.synthesizer.passes.place.placement import place
from chainfold.synthesizer.passes.prune.decisions import Decisions

if TYPE_CHECKING:
    from chainfold.synthesizer.backends.p4.p4info import Schema

_TRAILER = Deviation(
    "oversize-packets",
    "Tofino takes a frame's length from its IP header, so it misses a trailer that makes it too long.",
)


class P4Target(Target):
    file = "entries.txtpb"
    _set_bits = SET_BITS

    def _knows_length(self, plan: Plan) -> bool:
        return True

    def _schema(self) -> "Schema":
        from chainfold.synthesizer.backends.p4.p4info import Schema  # Protobuf is slow to import.

        return Schema(source.folder_or_bundled(self.options.p4src) / source.P4INFO)

    def place(self, plan: Plan, decisions: Decisions) -> Placement:
        capabilities = keys.capabilities(plan, self._knows_length(plan), self._set_bits)
        return place(plan, decisions, capabilities)

    def emit(self, plan: Plan, placement: Placement, classes: dict[Node, int]) -> Pipeline:
        return P4Emitter(plan, placement, classes, self.options.rewriters).pipeline()

    def layout(self, bank_size: int, standalone: bool = False) -> Layout:
        return StandaloneP4Layout() if standalone else P4Layout()

    def serialise(self, entries: Sequence[Entry]) -> bytes:
        return self._schema().as_text(entries)

    def table_uses(self, counts: dict[Any, int], pipeline: Pipeline) -> tuple[TableUse, ...]:
        uses = (
            TableUse(name, TABLES[name], counts.get(name, 0), n) for n, name in enumerate(TABLES)
        )
        return tuple(use for use in uses if use.entries)

    def table_sizes(self, tables: Sequence[TableUse]) -> dict[str, TableSize]:
        return source.table_sizes(tables, self.options.p4src, isinstance(self, TofinoTarget))


class TofinoTarget(P4Target):
    file = "bfrt.json"
    _set_bits = 0  # Its program has no tables of sets.

    def _knows_length(self, plan: Plan) -> bool:
        """Tofino reads a length from the IP header, which will do for an MTU but not for a filter."""
        return not self.options.exact and LENGTH not in plan.filtered_by

    def serialise(self, entries: Sequence[Entry]) -> bytes:
        return tofino.as_json(entries, self._schema())

    def deviations(self, plan: Plan, placement: Placement) -> tuple[Deviation, ...]:
        found = [] if plan.mtu is None else [_TRAILER]
        if plan.reads_ip_valid:
            found.append(UNCHECKED)
        return tuple(found) if self._knows_length(plan) else ()

    def report(self, entries: Sequence[Entry]) -> dict[str, Any]:
        return {"tofino": tofino.estimate(entries, self._schema())}

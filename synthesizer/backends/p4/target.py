"""The targets `p4` and `tofino`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from chainfold.synthesizer.backends.entries import Entry, Pipeline
from chainfold.synthesizer.backends.layout import Layout
from chainfold.synthesizer.backends.options import Options
from chainfold.synthesizer.backends.p4 import keys, source, tofino
from chainfold.synthesizer.backends.p4.entries import TABLES
from chainfold.synthesizer.backends.p4.layout import P4Layout, StandaloneP4Layout
from chainfold.synthesizer.backends.p4.pipeline import P4Emitter
from chainfold.synthesizer.backends.target import UNCHECKED, Deviation, TableUse, Target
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


def _schema(options: Options) -> "Schema":
    from chainfold.synthesizer.backends.p4.p4info import Schema  # Protobuf is slow to import.

    return Schema(source.folder_or_bundled(options.p4src) / source.P4INFO)


class P4Target(Target):
    file = "entries.txtpb"
    _is_tofino = False

    def _knows_length(self, plan: Plan, options: Options) -> bool:
        return True

    def place(self, plan: Plan, decisions: Decisions, options: Options) -> Placement:
        return place(plan, decisions, keys.capabilities(plan, self._knows_length(plan, options)))

    def emit(
        self, plan: Plan, placement: Placement, classes: dict[Node, int], options: Options
    ) -> Pipeline:
        return P4Emitter(plan, placement, classes, options.rewriters).pipeline()

    def deviations(
        self, plan: Plan, placement: Placement, options: Options
    ) -> tuple[Deviation, ...]:
        return ()

    def layout(self, bank_size: int, standalone: bool = False) -> Layout:
        return StandaloneP4Layout() if standalone else P4Layout()

    def table_uses(self, counts: dict[Any, int], pipeline: Pipeline) -> tuple[TableUse, ...]:
        tables = enumerate(TABLES.items())
        return tuple(
            TableUse(name, kind, counts[name], n) for n, (name, kind) in tables if name in counts
        )

    def serialise(self, entries: Sequence[Entry], options: Options) -> bytes:
        return _schema(options).as_text(entries)

    def table_sizes(self, tables: Sequence[TableUse], options: Options) -> dict[str, int]:
        sizes = source.table_sizes(tables, options.p4src, self._is_tofino)
        return {name: size.entries for name, size in sizes.items()}

    def check_sizes(self, tables: Sequence[TableUse], options: Options) -> tuple[str, ...]:
        return source.check_sizes(tables, options.p4src, self._is_tofino)


class TofinoTarget(P4Target):
    file = "bfrt.json"
    _is_tofino = True

    def _knows_length(self, plan: Plan, options: Options) -> bool:
        """Tofino reads a length from the IP header, which will do for an MTU but not for a filter."""
        return not options.exact and LENGTH not in plan.filtered_by

    def deviations(
        self, plan: Plan, placement: Placement, options: Options
    ) -> tuple[Deviation, ...]:
        if not self._knows_length(plan, options):
            return ()
        found = [] if plan.mtu is None else [_TRAILER]
        if plan.reads_ip_valid:
            found.append(UNCHECKED)
        return tuple(found)

    def serialise(self, entries: Sequence[Entry], options: Options) -> bytes:
        return tofino.as_json(entries, _schema(options))

    def report(self, entries: Sequence[Entry], options: Options) -> dict[str, Any]:
        return {"tofino": tofino.estimate(entries, _schema(options))}

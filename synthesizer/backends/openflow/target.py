"""The targets `openflow13` and `ovs`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from chainfold.synthesizer.backends.entries import Entry, Pipeline
from chainfold.synthesizer.backends.layout import Layout
from chainfold.synthesizer.backends.openflow.banks import StandaloneLayout
from chainfold.synthesizer.backends.openflow.deviations import deviations
from chainfold.synthesizer.backends.openflow.dialect import Dialect
from chainfold.synthesizer.backends.openflow.errands import SET_TABLES
from chainfold.synthesizer.backends.openflow.flows import SHARED_TABLES, flow_text
from chainfold.synthesizer.backends.openflow.layout import OpenFlowLayout
from chainfold.synthesizer.backends.openflow.metadata import MetadataEmitter
from chainfold.synthesizer.backends.openflow.pipeline import (
    FIXED_TABLES,
    BankEmitter,
    bank_size_for,
)
from chainfold.synthesizer.backends.runtime import SwitchSets
from chainfold.synthesizer.backends.target import Deviation, TableUse, Target
from chainfold.synthesizer.ir.placement import Placement
from chainfold.synthesizer.ir.plan import Node, Plan
from chainfold.synthesizer.passes.place.placement import place
from chainfold.synthesizer.passes.prune.decisions import Decisions


class OpenFlowTarget(Target):
    file = "flows.txt"
    _extended = False
    _emitter: type[BankEmitter] = MetadataEmitter

    @property
    def _dialect(self) -> Dialect:
        return Dialect(self._extended, self.options.exact)

    def place(self, plan: Plan, decisions: Decisions) -> Placement:
        stages = bank_size_for(self.options.max_tables) - FIXED_TABLES
        return place(plan, decisions, self._dialect.capabilities(plan, stages))

    def emit(self, plan: Plan, placement: Placement, classes: dict[Node, int]) -> Pipeline:
        dialect = replace(self._dialect, sets=SwitchSets(*placement.sets))
        return self._emitter(plan.ports, placement, classes, dialect, self.options).pipeline()

    def deviations(self, plan: Plan, placement: Placement) -> tuple[Deviation, ...]:
        return () if self.options.exact else deviations(plan, placement)

    def layout(self, bank_size: int, standalone: bool = False) -> Layout:
        if standalone:
            return StandaloneLayout(bank_size)
        return OpenFlowLayout(bank_size, self._extended)

    def table_uses(self, counts: dict[Any, int], pipeline: Pipeline) -> tuple[TableUse, ...]:
        tables = *SHARED_TABLES, *(SET_TABLES if any(pipeline.sets) else ()), *pipeline.tables
        return tuple(TableUse(name, kind, counts[n], n) for n, name, kind in tables if n in counts)

    def serialise(self, entries: Sequence[Entry]) -> bytes:
        return "".join(f"{flow_text(entry)}\n" for entry in entries).encode()


class OvsTarget(OpenFlowTarget):
    _extended = True

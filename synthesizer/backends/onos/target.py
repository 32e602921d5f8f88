"""The target `onos`."""

from collections.abc import Sequence

from chainfold.synthesizer.backends.entries import Entry, Pipeline
from chainfold.synthesizer.backends.layout import Layout
from chainfold.synthesizer.backends.onos.dialect import OnosDialect
from chainfold.synthesizer.backends.onos.pipeline import VlanEmitter, place_in_bank
from chainfold.synthesizer.backends.onos.rules import batch_of
from chainfold.synthesizer.backends.openflow.layout import OneChainLayout, StandaloneLayout
from chainfold.synthesizer.backends.openflow.pipeline import bank_size_for
from chainfold.synthesizer.backends.openflow.target import OpenFlowTarget
from chainfold.synthesizer.backends.options import Options
from chainfold.synthesizer.ir.placement import Placement
from chainfold.synthesizer.ir.plan import Node, Plan
from chainfold.synthesizer.passes.prune.decisions import Decisions


class OnosTarget(OpenFlowTarget):
    file = "flows.json"

    def place(self, plan: Plan, decisions: Decisions, options: Options) -> Placement:
        dialect, size = OnosDialect(self.extended, options.exact), bank_size_for(options.max_tables)
        return place_in_bank(plan, decisions, dialect, options.rewriters, size)

    def emit(
        self, plan: Plan, placement: Placement, classes: dict[Node, int], options: Options
    ) -> Pipeline:
        dialect = OnosDialect(self.extended, options.exact)
        return VlanEmitter(plan.ports, placement, classes, dialect, options).pipeline()

    def layout(self, bank_size: int, standalone: bool = False) -> Layout:
        if standalone:
            return StandaloneLayout(bank_size, masks_tags=False)
        return OneChainLayout(bank_size)

    def serialise(self, entries: Sequence[Entry], options: Options) -> bytes:
        return batch_of(entries)

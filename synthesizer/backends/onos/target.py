"""The target `onos`."""

from collections.abc import Sequence

from chainfold.synthesizer.backends.entries import Entry
from chainfold.synthesizer.backends.layout import Layout
from chainfold.synthesizer.backends.onos.dialect import OnosDialect
from chainfold.synthesizer.backends.onos.pipeline import VlanEmitter, place_in_bank
from chainfold.synthesizer.backends.onos.rules import batch_of
from chainfold.synthesizer.backends.openflow.banks import OneChainLayout, StandaloneLayout
from chainfold.synthesizer.backends.openflow.pipeline import bank_size_for
from chainfold.synthesizer.backends.openflow.target import OpenFlowTarget
from chainfold.synthesizer.ir.placement import Placement
from chainfold.synthesizer.ir.plan import Plan
from chainfold.synthesizer.passes.prune.decisions import Decisions


class OnosTarget(OpenFlowTarget):
    file = "flows.json"
    _emitter = VlanEmitter

    @property
    def _dialect(self) -> OnosDialect:
        return OnosDialect(extended=False, exact=self.options.exact)

    def place(self, plan: Plan, decisions: Decisions) -> Placement:
        bank_size = bank_size_for(self.options.max_tables)
        return place_in_bank(plan, decisions, self._dialect, self.options.rewriters, bank_size)

    def layout(self, bank_size: int, standalone: bool = False) -> Layout:
        return StandaloneLayout(bank_size, masks=False) if standalone else OneChainLayout(bank_size)

    def serialise(self, entries: Sequence[Entry]) -> bytes:
        return batch_of(entries)

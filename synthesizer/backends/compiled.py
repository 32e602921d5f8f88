"""The result of a compile."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from chainfold.synthesizer.backends.entries import Entry, Pipeline
from chainfold.synthesizer.backends.options import Options
from chainfold.synthesizer.backends.rack import StandaloneRack
from chainfold.synthesizer.backends.rewriter.program import ProgramFile
from chainfold.synthesizer.backends.target import Deviation, TableUse, Target
from chainfold.synthesizer.backends.targets import SWITCH_TARGETS
from chainfold.synthesizer.ir.placement import Placement
from chainfold.synthesizer.ir.plan import Plan
from chainfold.synthesizer.model.opaque import Opaque


@dataclass(frozen=True)
class Compiled:
    options: Options
    plan: Plan
    program: ProgramFile
    ipv6: tuple[tuple[str, str | None], ...]  # Copied from the chain.
    opaque: tuple[Opaque, ...]  # Copied from the chain.
    # The software target has neither of these.
    placement: Placement | None = None
    pipeline: Pipeline | None = None
    warnings: tuple[str, ...] = ()

    @property
    def rack(self) -> StandaloneRack:
        return StandaloneRack(len(self.plan.ports), self.options.rewriters, self.plan.ring_ports)

    @property
    def target(self) -> Target:
        return SWITCH_TARGETS[self.options.target](self.options)

    def _link(self, pipeline: Pipeline) -> list[Entry]:
        assert self.placement
        rack = self.rack if self.placement.shard_fields else self.rack._replace(rewriter_count=0)
        layout = self.target.layout(pipeline.bank_size, standalone=True)
        return layout.whole(pipeline, rack.allocation(), rack.wiring)

    @cached_property
    def entries(self) -> list[Entry]:
        """The pipeline linked to `rack`, in the order of the compiled file."""
        return self._link(self.pipeline) if self.pipeline else []

    @cached_property
    def tables(self) -> tuple[TableUse, ...]:
        """Linking keeps the number of the pipeline's own entries, so this links none of them."""
        if not self.pipeline:
            return ()
        shared = self._link(replace(self.pipeline, entries=()))
        counts = Counter([entry.key.table for entry in (*shared, *self.pipeline.entries)])
        return self.target.table_uses(counts, self.pipeline)

    @cached_property
    def deviations(self) -> tuple[Deviation, ...]:
        return self.target.deviations(self.plan, self.placement) if self.placement else ()

    def files(self) -> dict[str, bytes]:
        """The switch's file, by its name."""
        return {self.target.file: self.target.serialise(self.entries)} if self.pipeline else {}

    def table_sizes(self) -> dict[str, int]:
        sizes = self.target.table_sizes(self.tables) if self.pipeline else {}
        return {name: size.entries for name, size in sizes.items()}

    def target_report(self) -> dict[str, Any]:
        return self.target.report(self.entries) if self.pipeline else {}

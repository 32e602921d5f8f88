"""Takes from a compile all that a rack needs of it."""

from collections.abc import Iterable
from typing import Any

from chainfold.common.errors import ChainfoldError, Place
from chainfold.controller.build.build import Build
from chainfold.controller.build.needs import needs_of
from chainfold.controller.build.rule_counters import Tallies
from chainfold.controller.openflow import layout
from chainfold.controller.p4runtime import layout as p4
from chainfold.controller.switch.entries import Does, Key
from chainfold.controller.switch.layout import Layout
from chainfold.synthesizer.backends.openflow.flows import Flow
from chainfold.synthesizer.backends.openflow.pipeline import Pipeline
from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.frontends.bundle import Bundle
from chainfold.synthesizer.ir.plan import Invoke, bottom_up
from chainfold.synthesizer.model.carrier_nat import size_of
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.passes.lower.counted_lines import counted_places
from chainfold.synthesizer.report import report
from chainfold.synthesizer.verify.incremental import tagged_digest
from chainfold.synthesizer.verify.readers.program_file import Program

_SHARED_KINDS = ("control", "return")  # The rack has its own rows for these tables.


def layout_for(target: str, bank_size: int) -> Layout:
    if target == "p4":
        return p4.P4Layout()
    return (layout.OnosLayout if target == "onos" else layout.OpenFlowLayout)(bank_size)


def _row(entry: Any) -> tuple[Key, Does]:
    return layout.row_of(entry) if isinstance(entry, Flow) else p4.row_of(entry)


def pack(name: str, bundle: Bundle, chain: Chain, compiled: Compiled) -> Build:
    pipeline, placement, plan = compiled.pipeline, compiled.placement, compiled.plan
    assert pipeline and placement
    if len(placement.numbers) > layout.NUMBER_MASK:
        cause = f"the chain has over {layout.NUMBER_MASK:,} classes and lists"
        raise ChainfoldError(None, cause, "split it")
    flows = isinstance(pipeline, Pipeline)
    entries: Iterable[Any] = pipeline.flows if isinstance(pipeline, Pipeline) else pipeline.entries
    tables = {t.id if flows else t.name: t for t in pipeline.tables if t.kind not in _SHARED_KINDS}
    counted = sorted(counted_places(chain)) if compiled.options.keep_rules else []
    lines: dict[tuple[str, int], int] = {}

    def line(place: Place) -> int:
        return lines.setdefault(place[:2], len(lines))

    tallies = Tallies(compiled)
    texts = {leaf: report.describe(plan, leaf) for _, leaf in placement.leaves}

    def note(entry: Any) -> int | str | None:
        if tables[entry.table].kind == "class":
            return texts.get(entry.leaf)
        return (
            line(entry.place)
            if entry.place and tallies.in_switch(entry.place, entry.leaf)
            else None
        )

    rows = {
        key: (key, does, note(e)) for e in entries if e.table in tables for key, does in [_row(e)]
    }
    shortcuts = (
        (compiled.program.classes[leaf], tuple(map(_row, pipeline.shortcut(leaf, 0))))
        for leaf in placement.offloads
    )
    services = [
        node.service for node in bottom_up(plan.segments.values()) if isinstance(node, Invoke)
    ]
    nats = dict.fromkeys(service.nat for service in services if service.nat)
    counted_lines = tuple(dict.fromkeys(map(line, counted)))
    outcomes = tuple((*at, line(place)) for at, place in tallies.in_rewriters().items())
    return Build(
        name,
        compiled.options.target,
        bundle,
        plan.ports,
        compiled.program.data,
        tagged_digest(Program(compiled.program.data, "")),
        tuple((key, table.name, table.kind) for key, table in tables.items()),
        len(pipeline.bank) if isinstance(pipeline, Pipeline) else 0,
        tuple(rows.values()),
        tuple(shortcuts),
        tuple(lines),
        counted_lines,
        outcomes,
        tuple((n.name, size_of(n.pool) * (n.division.high - n.division.low + 1)) for n in nats),
        len(plan.shard_by) + len(nats),
        plan.pinned,
        tuple(report.report(compiled)["warnings"]),
        chain.ring_ports,
        needs=needs_of(chain, compiled),
    )

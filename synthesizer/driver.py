"""The passes, in order."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from oxidd.util import DDMemoryError

from chainfold.common.bdd_memory import blame_memory
from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.backends.onos import pipeline as onos
from chainfold.synthesizer.backends.onos.dialect import OnosDialect
from chainfold.synthesizer.backends.openflow import pipeline as openflow
from chainfold.synthesizer.backends.openflow.deviations import deviations
from chainfold.synthesizer.backends.openflow.dialect import Dialect
from chainfold.synthesizer.backends.p4 import keys as p4_keys
from chainfold.synthesizer.backends.p4 import pipeline as p4
from chainfold.synthesizer.backends.p4 import source as p4_source
from chainfold.synthesizer.backends.p4.entries import Pipeline as P4Pipeline
from chainfold.synthesizer.backends.rack import Rack
from chainfold.synthesizer.backends.rewriter.program import Program, write_program
from chainfold.synthesizer.backends.target import UNCHECKED, Deviation, TableUse
from chainfold.synthesizer.ir.headersets import MAX_NODES, Headers
from chainfold.synthesizer.ir.plan import Plan
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.fields import LENGTH
from chainfold.synthesizer.model.links import link_mtus
from chainfold.synthesizer.model.opaque import Opaque
from chainfold.synthesizer.passes.explore.walk import explore
from chainfold.synthesizer.passes.lower.counted_lines import counted_places
from chainfold.synthesizer.passes.lower.elements import lower
from chainfold.synthesizer.passes.place.placement import Placement, place
from chainfold.synthesizer.passes.prune.decisions import Decisions
from chainfold.synthesizer.passes.prune.redundancy import PruneCache
from chainfold.synthesizer.passes.specialise import filtered_by

_QUICKLY_LAID_OUT = 50_000  # Rules.
TARGETS = ("openflow13", "ovs", "p4", "tofino", "onos", "software")


@dataclass(frozen=True)
class Options:
    target: str
    exact: bool = False
    rewriters: int = 1
    generation: int = 0
    max_tables: int = openflow.MOST_TABLES
    max_entries: int = 1_000_000  # In the whole switch.
    p4src: Path | None = None  # An edited copy of the P4 program.
    placed: bool = True  # Otherwise a rack's controller adds the way back from the rewriters.
    keep_rules: bool = False  # Each rule of a filter keeps entries of its own, to be counted.


@dataclass(frozen=True)
class Compiled:
    options: Options
    plan: Plan
    program: Program
    rack: Rack
    placement: Placement | None = None
    pipeline: openflow.Pipeline | P4Pipeline | None = None
    deviations: tuple[Deviation, ...] = ()
    warnings: tuple[str, ...] = ()
    ipv6: tuple[tuple[str, str | None], ...] = ()  # As the chain has it.
    opaque: tuple[Opaque, ...] = ()  # Likewise.

    @property
    def tables(self) -> tuple[TableUse, ...]:
        return self.pipeline.tables if self.pipeline else ()


def _unheard(_phase: str) -> None:
    pass


def compile_chain(
    chain: Chain,
    options: Options,
    announce: Callable[[str], None] = _unheard,
    memory: PruneCache | None = None,
) -> Compiled:
    """`announce` is told of each phase as it starts. `memory` only saves time.

    The chain's assertions are not proved here: see `verify.assertions`.
    """
    with _decisions(
        counted_places(chain) if options.keep_rules else frozenset(), memory
    ) as decisions:
        plan = _plan(chain, decisions, announce)
        announce("writing the rewriter's program")
        program = write_program(plan, decisions)
        rack = Rack.assumed(len(plan.ports), options.rewriters, plan.ring_ports)
        compiled = Compiled(options, plan, program, rack, ipv6=chain.ipv6, opaque=chain.opaque)
        if options.target != "software":
            announce("filling the switch's tables")
            back_ends = {"p4": _for_p4, "tofino": _for_p4, "onos": _for_onos}
            compiled = back_ends.get(options.target, _for_openflow)(compiled, decisions)
    _check_size(compiled)
    return compiled


def plan_of(chain: Chain, announce: Callable[[str], None] = _unheard) -> Plan:
    """The part of a compile that no target affects."""
    with _decisions() as decisions:
        return _plan(chain, decisions, announce)


def _plan(chain: Chain, decisions: Decisions, announce: Callable[[str], None]) -> Plan:
    announce("lowering the elements")
    graph = lower(chain)
    announce("deriving the traffic classes")
    rings = tuple((tuple(map(chain.ports.index, f.ports)), f.ring) for f in chain.opaque if f.ring)
    plan = explore(graph, chain.ports, decisions)
    mtus = tuple((chain.ports.index(port), mtu) for port, mtu in link_mtus(chain).items())
    return replace(plan, rings=rings, link_mtus=mtus, filtered_by=filtered_by(chain, graph, plan))


@contextmanager
def _decisions(
    kept: frozenset[Place] = frozenset(), memory: PruneCache | None = None
) -> Iterator[Decisions]:
    try:
        yield Decisions(Headers(), kept, memory)
    except DDMemoryError:
        blame_memory(MAX_NODES)
        cause = "the chain's filters overlap in too many ways to be analysed"
        raise ChainfoldError(None, cause, "split the largest filter in two") from None


def _for_openflow(compiled: Compiled, decisions: Decisions) -> Compiled:
    options, plan = compiled.options, compiled.plan
    speech = Dialect(extended=options.target == "ovs", exact=options.exact)
    stages = openflow.stages_for(options.max_tables)
    placement = place(plan, decisions, speech.capabilities(plan, stages))
    _check_rules(placement, options)
    bank_size = stages + openflow.FIXED_TABLES
    layout = openflow.Layout(
        placement, speech, compiled.rack, compiled.program.classes, options.generation, bank_size
    )
    found = deviations(plan, placement, speech)
    return replace(compiled, placement=placement, pipeline=layout.pipeline(), deviations=found)


def _for_onos(compiled: Compiled, decisions: Decisions) -> Compiled:
    options, plan = compiled.options, compiled.plan
    speech = OnosDialect(extended=False, exact=options.exact)
    bank_size = openflow.stages_for(options.max_tables) + openflow.FIXED_TABLES
    placement = onos.place_in_bank(plan, decisions, speech, compiled.rack, bank_size)
    _check_rules(placement, options)
    layout = onos.Layout(
        placement, speech, compiled.rack, compiled.program.classes, options.generation, bank_size
    )
    found = deviations(plan, placement, speech)
    return replace(compiled, placement=placement, pipeline=layout.pipeline(), deviations=found)


def _for_p4(compiled: Compiled, decisions: Decisions) -> Compiled:
    options, plan = compiled.options, compiled.plan
    tofino = options.target == "tofino"
    # Tofino reads a length from the IP header, which will do for an MTU but not for a filter.
    lacks_length = tofino and (options.exact or LENGTH in plan.filtered_by)
    placement = place(plan, decisions, p4_keys.capabilities(plan, knows_length=not lacks_length))
    _check_rules(placement, options)
    layout = p4.Layout(plan, placement, compiled.rack, compiled.program.classes, options.generation)
    pipeline = layout.pipeline(with_returns=options.placed)
    warnings = p4_source.check_sizes(pipeline, p4_source.folder_or_bundled(options.p4src), tofino)
    unseen = [p4_keys.LENGTH_DEVIATION] * (plan.mtu is not None) + [UNCHECKED] * plan.reads_ip_valid
    found = tuple(unseen) if tofino and not lacks_length else ()
    return replace(
        compiled, placement=placement, pipeline=pipeline, deviations=found, warnings=warnings
    )


def _check_rules(placement: Placement, options: Options) -> None:
    """Each rule takes an entry at least, so a hopeless program need not be laid out."""
    rules = sum(len(decision.rules) for stage in placement.stages for _, decision in stage)
    if rules > max(options.max_entries, _QUICKLY_LAID_OUT):
        raise _too_large(f"at least {rules:,} entries", options)


def _too_large(need: str, options: Options) -> ChainfoldError:
    cause = f"the program is too large for the switch: it needs {need}, and the switch holds {options.max_entries:,}"
    return ChainfoldError(
        None, cause, "raise --max-entries if it has room, or use --target software"
    )


def _check_size(compiled: Compiled) -> None:
    total, most = sum(table.entries for table in compiled.tables), compiled.options.max_entries
    if total > most:
        largest = max(compiled.tables, key=lambda table: table.entries)
        need = f"{total:,} entries, {largest.entries:,} of them in table {largest.name}"
        raise _too_large(need, compiled.options)

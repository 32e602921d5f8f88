"""The passes, in order."""

from collections.abc import Callable
from dataclasses import replace

from chainfold.synthesizer.backends import limits
from chainfold.synthesizer.backends.compiled import Compiled
from chainfold.synthesizer.backends.options import Options
from chainfold.synthesizer.backends.rewriter.program import write_program
from chainfold.synthesizer.backends.targets import SWITCH_TARGETS, TARGETS
from chainfold.synthesizer.ir.graph import check_graph
from chainfold.synthesizer.ir.placement import CodedRanges, check_placement
from chainfold.synthesizer.ir.plan import Plan, check_plan
from chainfold.synthesizer.model.chain import Chain, check_chain
from chainfold.synthesizer.model.links import link_mtus
from chainfold.synthesizer.passes.explore.walk import explore
from chainfold.synthesizer.passes.lower.counted_lines import counted_places
from chainfold.synthesizer.passes.lower.elements import lower
from chainfold.synthesizer.passes.prune.decisions import Decisions
from chainfold.synthesizer.passes.prune.redundancy import PruneCache
from chainfold.synthesizer.passes.specialise import filtered_by

__all__ = ["TARGETS", "Compiled", "Options", "compile_chain", "plan_of"]

Announce = Callable[[str], None]  # It is told of each phase as that starts.


def compile_chain(
    chain: Chain,
    options: Options,
    announce: Announce = lambda _: None,
    memory: PruneCache | None = None,
    coded: CodedRanges = (),
) -> Compiled:
    """The chain's assertions are proved apart, by `verify.assertions`.

    The last two arguments keep a rack's edits quick and small, and change no packet's fate. With `memory`,
    nothing rests on what a long filter decides. `coded` are the port ranges that have codes in the switch.
    """
    kept = counted_places(chain) if options.keep_rules else frozenset()
    with limits.bounded_decisions(kept, memory) as decisions:
        plan = _plan(chain, decisions, announce)
        announce("writing the rewriter's program")
        program = write_program(plan, decisions)
        if options.target not in SWITCH_TARGETS:
            return Compiled(options, plan, program, chain.ipv6, chain.opaque)
        announce("filling the switch's tables")
        target = SWITCH_TARGETS[options.target](options)
        placement = replace(target.place(plan, decisions), coded=coded)
        check_placement(placement, plan)
        limits.check_rules(placement, options)
        pipeline = target.emit(plan, placement, program.classes)
        pipeline.check()
    compiled = Compiled(options, plan, program, chain.ipv6, chain.opaque, placement, pipeline)
    return limits.check_entries(compiled)


def plan_of(chain: Chain, announce: Announce = lambda _: None) -> Plan:
    """The part of a compile that no target affects."""
    with limits.bounded_decisions() as decisions:
        return _plan(chain, decisions, announce)


def _plan(chain: Chain, decisions: Decisions, announce: Announce) -> Plan:
    announce("lowering the elements")
    check_chain(chain)
    graph = lower(chain)
    check_graph(graph)
    announce("deriving the traffic classes")
    rings = tuple((tuple(map(chain.ports.index, f.ports)), f.ring) for f in chain.opaque if f.ring)
    plan = explore(graph, chain.ports, decisions)
    check_plan(plan)
    mtus = tuple((chain.ports.index(port), mtu) for port, mtu in link_mtus(chain).items())
    return replace(plan, rings=rings, link_mtus=mtus, filtered_by=filtered_by(chain, graph, plan))

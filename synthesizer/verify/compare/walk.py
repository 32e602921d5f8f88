"""Where a chain and its compiled files each stand in a proof, and how they move on together."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from chainfold.synthesizer.verify.compare.findings import Difference, Findings
from chainfold.synthesizer.verify.compare.search import Search
from chainfold.synthesizer.verify.machines.rack import RackModel
from chainfold.synthesizer.verify.machines.rewriter import Asking
from chainfold.synthesizer.verify.readers.program_file import TableQuery
from chainfold.synthesizer.verify.source.chain import Source
from chainfold.synthesizer.verify.source.site import Arrival, AtElement
from chainfold.synthesizer.verify.symbolic.events import DROPPED, Broken, Event
from chainfold.synthesizer.verify.symbolic.flows import Flows, Trail
from chainfold.synthesizer.verify.symbolic.frame import Frame
from chainfold.synthesizer.verify.symbolic.mappings import MappingHop
from chainfold.synthesizer.verify.symbolic.space import Set, divide

NOWHERE = AtElement("", 0, Frame(True))


@dataclass(frozen=True)
class Passed(Event):
    """The chain is about to go on from `at`, with hops that a lookup may now account for."""

    at: AtElement


@dataclass(frozen=True)
class Found(Event):
    """The chain's translator has found a reply."""

    at: AtElement
    flows: Flows


class FlowContext(NamedTuple):
    """What the chain has done with a packet's flow that the program has yet to match."""

    was_reply: bool = False
    # The packet's port has just been chosen from a range, so it can be one that matches no entry ahead.
    fresh: bool = False
    pending_hops: tuple[MappingHop, ...] = ()  # No lookup has accounted for these yet.
    choices: tuple[tuple[MappingHop, ...], ...] = ()  # What each of `pending_hops` could have been.
    known: Flows | None = None  # The flow that `pending_hops` follows, if it is not new.
    pending_reverse: tuple[MappingHop, ...] = ()  # A reply has yet to pass these in reverse.
    facts: tuple[tuple[TableQuery, Flows | None], ...] = ()  # The tables' answers for this tuple.


class Pair(NamedTuple):
    chain: Any  # An event, or for `go` a position.
    rack: Any
    context: FlowContext = FlowContext()

    def knowing(self, query: TableQuery, flows: Flows | None) -> "Pair":
        return self.recalling(facts=(*self.context.facts, (query, flows)))

    def recalling(self, **changes: Any) -> "Pair":
        return self._replace(context=self.context._replace(**changes))


class Walk(Search[Pair]):
    def __init__(self, source: Source, rack: RackModel, findings: Findings) -> None:
        super().__init__(source.space)
        self.source, self.rack, self.findings = source, rack, findings
        self.steered: list[tuple[Asking, Set, Trail]] = []

    def is_over(self) -> bool:
        return self.findings.are_enough

    def go(self, pair: Pair, frames: Set, trail: Trail) -> None:
        if not frames.satisfiable() or pair.chain == pair.rack == DROPPED:
            return
        for rack, some in divide(frames, self.rack.rewriter.outcomes(pair.rack)):
            if isinstance(rack, Asking) and rack.steered_by != rack.at.server:
                self.steered.append((rack, some, trail))
                rack = replace(rack, steered_by=rack.at.server)
            for chain, part in divide(some, self.source.outcomes(pair.chain)):
                if (
                    self.space.summaries
                    and not (part := part & self.space.summaries.facts).satisfiable()
                ):
                    continue
                if isinstance(chain, Passed):
                    self.step(Pair(chain, rack, pair.context), part, trail)
                elif chain != DROPPED or rack != DROPPED:
                    self.push(Pair(chain, rack, pair.context), part, trail)

    def differ(
        self, pair: Pair, frames: Set, trail: Trail, kind: str = "fate", why: str = ""
    ) -> bool:
        chain = pair.chain
        if isinstance(chain, Found):
            trail = Trail(trail.port, trail.start, trail, frames, (), chain.flows, True)
        elif pair.context.known:
            trail = Trail(trail.port, trail.start, trail, frames, (), pair.context.known)
        if isinstance(chain, Found | Passed | Arrival):
            hop = pair.context.pending_hops[-1] if isinstance(chain, Passed) else chain.at
            does = "finds a reply" if isinstance(chain, Found) else "translates it"
            chain = Broken(f"{does} in {hop.element}")
        return self.findings.add(Difference(kind, why, chain, pair.rack, frames, trail))

    def found(self, at: Pair, query: TableQuery, flows: Flows, frames: Set, trail: Trail) -> None:
        self.push(at.knowing(query, flows), frames, trail)

    def ask_table(self, query: TableQuery, pair: Pair, frames: Set, trail: Trail) -> None:
        self.step(pair.knowing(query, None), frames, trail)
        self.ask(query, pair, frames, trail)

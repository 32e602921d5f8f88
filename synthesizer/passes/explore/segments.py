"""Positions in the symbolic walk, and the segments that start at them."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.ir.plan import Apply, Edit, Leaf, Resume
from chainfold.synthesizer.model.chain import FlowTable
from chainfold.synthesizer.model.fields import IP_VALID, TTL
from chainfold.synthesizer.model.match import Rule, equal
from chainfold.synthesizer.passes.explore.rewrite import Rewrite


class Phase(IntEnum):
    """How far a packet has got inside a translator."""

    ARRIVED = 0
    NO_REPLY = 1  # It is not a reply.
    NO_ENTRY = 2  # Nor does it belong to a flow that another input opened.


class Position(NamedTuple):
    node: int
    rewrite: Rewrite
    phase: Phase = Phase.ARRIVED
    deferred_call: tuple[int, Rewrite] | None = None  # Its node and rewrite: see `calls`.


class Fork(NamedTuple):
    """Rules over the segment's headers. A target missing from `branches` gets no packet."""

    rules: tuple[Rule[int], ...]
    default: int
    branches: dict[int, tuple[Position | Leaf, HeaderSet]]


# Where the packets at a position go next.
Step: TypeAlias = Fork | Leaf


@dataclass
class Segment:
    number: int
    start: Position
    reach: HeaderSet
    walked_with: HeaderSet | None = None
    tables_seen: dict[FlowTable, int] = field(default_factory=dict)  # Their versions at that walk.


class Segments:
    """Packets that go on from the same position share a segment, whatever brought them there."""

    def __init__(self, headers: Headers) -> None:
        self._headers = headers
        self.by_start: dict[tuple[Position, Position | None], Segment] = {}

    def resume(self, start: Position, reach: HeaderSet, heading: Position | None = None) -> Resume:
        """The segment from `start`. Packets known to be `heading` for different places get their own."""
        new = Segment(len(self.by_start), start, reach)
        segment = self.by_start.setdefault((start, heading), new)
        segment.reach |= reach
        return Resume(segment.number)

    def apply(self, at: Position, reach: HeaderSet) -> Apply:
        edit, rewrite, reach = self.flush(at.rewrite, reach)
        return Apply(edit, self.resume(at._replace(rewrite=rewrite), reach))

    def flush(self, rewrite: Rewrite, reach: HeaderSet) -> tuple[Edit, Rewrite, HeaderSet]:
        """Write what is pending, except the tuple of hops that are yet to be looked up."""
        whole = not rewrite.has_pending_hops
        constants = rewrite.constants(with_tuple=whole)
        gone = [*constants, *self._headers.raw_fields]
        if rewrite.ttl:
            gone.append(TTL)
        if rewrite.gateways:
            gone.append(IP_VALID)
        reach = self._headers.forget(reach, gone)
        reach &= self._headers.of(*(equal(f, value) for f, value in constants.items()))
        clean = rewrite.rebased(list(constants))._replace(ttl=0, gateways=(), unwritten=False)
        return rewrite.edit(with_tuple=whole), clean, reach

"""A frame's position in the chain as written, and the means to say where it goes from there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from chainfold.synthesizer.model.chain import Chain, Discard, Element, Forward, Translator
from chainfold.synthesizer.verify.readers.program_file import TableQuery
from chainfold.synthesizer.verify.symbolic.events import DROPPED, Action, Branches, Calling, Event
from chainfold.synthesizer.verify.symbolic.frame import Frame, Reader
from chainfold.synthesizer.verify.symbolic.mappings import identity
from chainfold.synthesizer.verify.symbolic.space import Set
from chainfold.synthesizer.verify.symbolic.variables import Term, Var


class AtElement(NamedTuple):
    element: str
    input: int
    frame: Frame
    start: int = 0  # Where the element's data starts in the frame.
    next_hop: Term = 0
    group: Term = 0  # Whether DropBroadcasts takes it for a broadcast.
    readdressed: bool = False
    paints: tuple[tuple[int, int], ...] = ()
    noted: bool = False  # It carries a VLAN tag that was removed.
    renewed: bool = False  # `next_hop` names a field as the action before will leave it.
    cleared: bool = False  # It has stopped at a `Reading`, and may now read the bytes.
    watched: int = -1
    lenient: bool = False  # It is taken to have a valid header, no options, and to fit every link.

    def colour(self, byte: int) -> int:
        return dict(self.paints).get(byte, 0)

    def painted(self, byte: int, colour: int) -> "AtElement":
        paints = dict(self.paints) | {byte: colour}
        return self._replace(paints=tuple(sorted(item for item in paints.items() if item[1])))

    def heading_for(self, field: Var) -> "AtElement":
        return self._replace(next_hop=field, renewed=True)

    @property
    def child(self) -> "AtElement":
        """The position of a new packet that the element makes."""
        return AtElement(self.element, self.input, self.frame, readdressed=True)


Onward: TypeAlias = AtElement | Event


@dataclass(frozen=True)
class Arrival(Event):
    """A TCP or UDP packet is at a translator of flows."""

    at: AtElement
    settings: Translator

    def __hash__(self) -> int:
        return hash(self.at)

    def queries(self, was_reply: bool) -> Iterator[TableQuery]:
        """The lookups that the translator makes of it, in order."""
        table, spec = identity(self.at.element), self.settings.specs[self.at.input]
        if self.settings.finds_replies(spec):
            yield TableQuery(table, True)
        if self.settings.finds_requests(spec):
            yield TableQuery(table, False, was_reply)


class Site(NamedTuple):
    chain: Chain
    element: Element
    at: AtElement
    reader: Reader

    def is_dead(self, output: int | None) -> bool:
        """Whether the element's `output` leads straight to a drop."""
        element, passed = self.element, set()
        while output is not None and output < len(element.outputs):
            element, output = self.chain.elements[element.outputs[output].element], 0
            if not isinstance(element.behaviour, Forward) or element.name in passed:
                return isinstance(element.behaviour, Discard)
            passed.add(element.name)
        return True

    def out(self, output: int | None, at: AtElement | None = None) -> Onward:
        if output is None or self.is_dead(output):
            return DROPPED
        name, number = self.element.outputs[output]
        return (at or self.at)._replace(element=name, input=number)

    @property
    def came_for_group(self) -> Set:
        return self.reader.space.word(self.at.group, 1).bits[0]

    def always(self, onward: Onward) -> Branches[AtElement]:
        return [(onward, self.reader.space.all)]

    def when(self, holds: Set, yes: Onward, no: Onward) -> Branches[AtElement]:
        return [(yes, holds), (no, ~holds)]

    def first(self, rules: Sequence[tuple[Set, Onward]], otherwise: Onward) -> Branches[AtElement]:
        return self.reader.space.decide(rules, otherwise).items()

    def call(self, action: Action, *outputs: Onward, reads_next_hop: bool = False) -> Event:
        blank = Frame(True)
        onward = (
            o._replace(frame=blank, watched=-1) if isinstance(o, AtElement) else None
            for o in outputs
        )
        hop = self.at.next_hop if reads_next_hop else None
        return Calling(action, self.at.frame, tuple(onward), hop)

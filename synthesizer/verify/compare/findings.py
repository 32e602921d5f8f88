"""Makes a symbolic difference concrete: its packets, both fates, and the lines responsible."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from typing import NamedTuple

from chainfold.common.errors import Place
from chainfold.common.source_quote import Sources, line_of
from chainfold.synthesizer.model.chain import NO_LINE, Chain
from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.opaque import Ring, attached
from chainfold.synthesizer.model.operations import CarrierTranslate
from chainfold.synthesizer.model.runtime import Contents
from chainfold.synthesizer.reference.interpreter import Interpreter, NotInterpreted, Visit
from chainfold.synthesizer.reference.packet_text import changes, packet_text
from chainfold.synthesizer.verify.compare.contents import given
from chainfold.synthesizer.verify.compare.witness import Example, Packets, Witness, after, frame_of
from chainfold.synthesizer.verify.machines import rewriter
from chainfold.synthesizer.verify.machines.effects import ACTIONS
from chainfold.synthesizer.verify.machines.rack import RackModel
from chainfold.synthesizer.verify.symbolic.events import (
    DROPPED,
    Broken,
    Calling,
    Event,
    Leaves,
    Worded,
)
from chainfold.synthesizer.verify.symbolic.flows import Trail
from chainfold.synthesizer.verify.symbolic.frame import Frame
from chainfold.synthesizer.verify.symbolic.space import Set, Values
from chainfold.synthesizer.verify.symbolic.variables import DEPTH, DPORT, DST, PROTO, SRC, TCP, UDP

MOST = 3  # Findings of each kind.
_MOST_TRIED = 40  # Differences looked at, in search of ones that an ordinary packet shows.
_NO_DOUBTS = (False, False, False)


class Difference(NamedTuple):
    kind: str
    why: str
    chain: Event | None
    rack: Event | None
    frames: Set
    trail: Trail


@dataclass(frozen=True)
class ProofFinding:
    kind: str  # "fate", "state", "shard", "overlap", "prerequisite", "attachment" or "assertion".
    summary: str
    packets: Packets = field(default_factory=list)  # The last shows it. The others open its flows.
    chain: str = ""
    compiled: str = ""
    chain_lines: Sequence[str] = ()
    compiled_lines: Sequence[str] = ()

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> list[str]:
        lines = [self.summary]
        for number, (port, frame) in enumerate(self.packets, 1):
            word = "packet" if number == len(self.packets) else "after"
            lines.append(f"  {word}: into {port}, {packet_text(frame)}")
        for name, fate, own in (
            ("the chain", self.chain, self.chain_lines),
            ("the compiled files", self.compiled, self.compiled_lines),
        ):
            if fate or own:
                lines += [f"  {name}: {fate}".rstrip(), *(f"    {line}" for line in own)]
        return lines


class Choosing:
    """Makes the interpreter's choices as a rewriter does: patterns in turn, and ports kept if they can be."""

    def __init__(self) -> None:
        self._turns: Counter[int] = Counter()

    def __call__(self, options: Sequence[int], own: int | None) -> int:
        if own is not None:
            return own if own in options else options[0]
        self._turns[len(options)] += 1
        return options[(self._turns[len(options)] - 1) % len(options)]


def _presume(interpreter: Interpreter, before: Values, later: Values) -> str:
    public, inside = ((values[DST], values[DPORT]) for values in (before, later))
    for element in interpreter.chain.elements.values():
        if isinstance(does := element.behaviour, CarrierTranslate):
            interpreter.translations(does.nat).note(before[PROTO], inside, public, before[SRC])
    ports = before[PROTO] in (TCP, UDP)
    texts = (
        f"{IPv4Address(a)}:{port}" if ports else IPv4Address(a) for a, port in (public, inside)
    )
    return "given a mapping of {} to {}".format(*texts)


def interpret(
    chain: Chain, example: Example, sources: Sources, state: State | None = None
) -> tuple[list[str], list[str]]:
    """The lines that decide the last packet's way through the chain, and the ports that it leaves by.

    With `state`, every firewall gives that packet this state.
    """
    tables = given(chain, example.needs)
    lines, exits = _run(tables.chain, tables.contents, example, sources, state)
    if tables.taken_out and _run(chain, tables.contents, example, sources, state) != (lines, exits):
        lines[:0] = tables.taken_out
    return [*tables.lines, *lines][:12], exits


def _run(
    chain: Chain, contents: Contents, example: Example, sources: Sources, state: State | None
) -> tuple[list[str], list[str]]:
    visits: list[Visit] = []
    interpreter = Interpreter(chain, Choosing(), observe=visits.append, contents=contents)
    exits = list[str]()
    interpreter.memory.presumes = True
    assumed = [_presume(interpreter, *pair) for pair in example.mapped]
    for number, (port, frame) in enumerate(example.packets, 1):
        interpreter.presumed_state = state if number == len(example.packets) else None
        visits.clear()
        exits = []
        if port in chain.entries:
            with suppress(NotInterpreted):
                exits = [out.port for out in interpreter.send(port, frame)]
    places = [
        line_of(visit.rule or visit.element.place)
        for visit in visits
        if visit.rule not in (None, NO_LINE)
        or all(output is None for output, _ in visit.results)
        or "Rewriter" in visit.element.kind
    ]
    return [*assumed, *(f"{p}: {sources.text(p)}" for p in dict.fromkeys(places))], exits


def fate(event: Event | None, values: Values) -> str:
    if isinstance(event, Leaves | Calling):
        entered = frame_of(values)
        written = changes(entered, frame_of(after(values, event.frame)))
        if event.frame.stamps and entered[14] & 15 > 5:
            written += f" options filled in by {len(event.frame.stamps)}"
        written = f" with {written.strip()}" if written else ""
        if isinstance(event, Leaves):
            return f"sends it out of {event.port}{written}"
        if (hop := event.next_hop) is not None:
            written += f", next hop {IPv4Address(hop if isinstance(hop, int) else values[hop])}"
        return f"{ACTIONS[event.action.name]}{written}"
    if isinstance(event, rewriter.Asking):
        return "translates it as a flow" if event.lookup.create else "finds it in a flow table"
    return event.phrase if isinstance(event, Broken | Worded) else "drops it" if event else ""


class Findings:
    def __init__(self, chain: Chain, rack: RackModel) -> None:
        self._chain, self._rack = chain, rack
        self._entry_lines = rack.entries_text.split("\n") if rack.switch else []
        self.witness = Witness(rack.space)
        self._sources = Sources()
        self._found: list[tuple[tuple[bool, ...], ProofFinding]] = []  # Each with its doubts.
        self._tried: Counter[str] = Counter()

    @property
    def found(self) -> list[ProofFinding]:
        """A few of each kind: differences of fate first, and of those the plainest."""
        ranked = sorted(self._found, key=lambda item: (item[1].kind != "fate", item[0]))
        every = [finding for _, finding in ranked]
        return [f for n, f in enumerate(every) if sum(e.kind == f.kind for e in every[:n]) < MOST]

    @property
    def are_enough(self) -> bool:
        plain = sum(finding.kind == "fate" and not any(doubts) for doubts, finding in self._found)
        return plain >= MOST or self._tried["fate"] >= _MOST_TRIED

    def add(self, difference: Difference) -> bool:
        """Report `difference`. Returns False if no real frame shows it."""
        kind, why, chain, rack, frames, trail = difference
        most = _MOST_TRIED if kind == "fate" else MOST
        if not frames.satisfiable() or self._tried[kind] >= most:
            return frames.satisfiable()
        if not (example := self.witness.example(frames, trail)):
            return False
        self._tried[kind] += 1
        packets, entered, last, *_ = example
        lines, exits = interpret(self._chain, example, self._sources)
        own = self._compiled_lines(example, rack)
        summary = why or "a packet has two fates"
        fates = fate(chain, last), fate(rack, last)
        finding = ProofFinding(kind, summary, packets, *fates, lines, own)
        # Past an action the proof knows less than the interpreter, which may then not bear it out.
        borne_out = bool(exits) != (chain == DROPPED)
        if isinstance(chain, Leaves):
            borne_out = chain.port in exits
        odd = not (self._rack.space.exactly(entered) & self.witness.ordinary).satisfiable()
        # What makes it a poor example, the worst first.
        doubts = not borne_out, isinstance(rack, Calling), odd or example.is_one_sided
        as_good = ((f.kind, f.chain_lines, f.compiled_lines) for d, f in self._found if d <= doubts)
        if (kind, lines, own) not in as_good:
            self._found.append((doubts, finding))
        return True

    def _compiled_lines(self, example: Example, event: Event | None) -> list[str]:
        rack, lines = self._rack, []
        packets, entered, values, start, *_ = example
        if rack.switch and packets[-1][0] not in self._chain.ring_ports:
            packet = rack.space.exactly(entered)
            starts = rack.starts(packets[-1][0], Frame(bool(entered[DEPTH])), packet)
            lines += [self._quote(entry.place) for entry in rack.switch.follow(starts, packet)]
        if isinstance(start, rewriter.AtNode):
            lines += rack.rewriter.follow(start, rack.space.exactly(values))
        if isinstance(event, Leaves) and event.server is not None:
            lines.append("then the switch's entry for the rewriter's tag")
        return lines[:24]

    def _quote(self, place: Place) -> str:
        text = "".join(self._entry_lines[place.line - 1 : place.line])
        return f"{place}: {text if len(text) <= 160 else text[:157] + '...'}"

    def add_attachment_faults(self) -> None:
        ports, program = self._chain.ports, self._rack.program
        compiled = {tuple(ports[n] for n in own): ring for own, ring in program.rings}
        wanted: dict[tuple[str, ...], Ring | None] = {f.ports: f.ring for f in self._chain.opaque}
        for own in dict.fromkeys([*wanted, *compiled]):
            if wanted.get(own) != compiled.get(own):
                summary = f"{' and '.join(own)} are not attached as the chain says"
                ways = attached(wanted.get(own)), attached(compiled.get(own))
                self._found.append((_NO_DOUBTS, ProofFinding("attachment", summary, [], *ways)))

    def add_table_faults(self) -> None:
        rack = self._rack
        for place, fault in rack.faults[:MOST]:
            summary = f"a switch would refuse or widen this entry: {fault}"
            self._add_fault("prerequisite", summary, [place])
        for places, frames in rack.switch.ties.items() if rack.switch else ():
            if self._tried["overlap"] < MOST and (values := self.witness.pick(frames)):
                self._tried["overlap"] += 1
                packet = packet_text(frame_of(values))
                self._add_fault(
                    "overlap", f"two entries of equal priority disagree, as on {packet}", places
                )

    def _add_fault(self, kind: str, summary: str, places: Sequence[Place]) -> None:
        lines = [self._quote(place) for place in places]
        self._found.append((_NO_DOUBTS, ProofFinding(kind, summary, compiled_lines=lines)))

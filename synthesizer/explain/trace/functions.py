"""Follows a packet through the chain's own elements, by watching the interpreter."""

from collections.abc import Sequence

from chainfold.synthesizer.explain.trace.filter_steps import outcome_words
from chainfold.synthesizer.explain.trace.steps import Step
from chainfold.synthesizer.explain.trace.tables import Tables
from chainfold.synthesizer.explain.trace.tracking import tracking_words
from chainfold.synthesizer.model.chain import NO_LINE, Branch, Chain, Routes, Translator
from chainfold.synthesizer.model.conntrack import Tracking
from chainfold.synthesizer.model.filter_steps import FilterStep, Reject
from chainfold.synthesizer.model.operations import LiveRoutes
from chainfold.synthesizer.reference.interpreter import Interpreter, NotInterpreted, Output, Visit
from chainfold.synthesizer.reference.packet_text import changes


class Functions:
    """The chain as written, which keeps its flows from one packet to the next.

    Click may give a new flow any free port. `ports` are those that the compiled chain took from each
    range, and are taken here too, so that the two can be compared.
    """

    def __init__(self, chain: Chain, ports: dict[range, list[int]], tables: Tables) -> None:
        self._ports, self._tables = ports, tables
        self._steps: list[Step] = []
        self._interpreter = Interpreter(
            chain, self._choose, observe=self._note, contents=tables.contents
        )
        self._interpreter.memory.presumes = True

    def send(self, port: str, frame: bytes) -> tuple[list[Step], list[Output] | None]:
        self._steps = []
        try:
            return self._steps, self._interpreter.send(port, frame)
        except NotInterpreted as unknown:
            return [*self._steps, Step("then", str(unknown))], None

    @property
    def answers(self) -> list[Output]:
        """Those of the last packet's outputs that only say that a filter rejected it."""
        return self._interpreter.answers

    def _choose(self, options: Sequence[int], own: int | None) -> int:
        if own is None:
            return options[0]
        if taken := self._ports.get(range(options[0], options[-1] + 1)):
            return taken.pop(0)
        return own if own in options else options[0]

    def _note(self, visit: Visit) -> None:
        element = visit.element
        if isinstance(element.behaviour, FilterStep):
            said = f"{element.kind}: {outcome_words(element.behaviour, visit.frame, *visit.results[0])}"
            line = None if isinstance(element.behaviour, Reject) else element.place
            self._steps.append(Step(element.name, said, line, element.place))
            return
        if isinstance(element.behaviour, Tracking):
            said = tracking_words(element.behaviour, [output for output, _ in visit.results])
            self._steps.append(Step(element.name, f"{element.kind}: {said}", None, element.place))
            return
        if visit.rule == NO_LINE:  # No rule of the user's has decided anything.
            self._steps.append(
                Step(element.name, f"{element.kind}: pass", None, element.place, True)
            )
            return
        decides = isinstance(element.behaviour, Branch | Routes)
        chooses = isinstance(element.behaviour, Translator) or len(visit.results) > 1
        fates = []
        for number, frame in visit.results:
            if number is None or number >= len(element.outputs):
                fates.append("drop")
                continue
            named = number > 0 or (len(element.outputs) > 1 and (decides or chooses))
            words = [changes(visit.frame, frame), f"output {number}" if named else ""]
            fates.append(", ".join(filter(None, words)))
        if len(fates) > 3:
            fates[2:] = [f"and {len(fates) - 2} more"]
        does = "; ".join(filter(None, fates)) if fates else "drop"
        minor = not (does or decides or chooses or visit.rule) or _is_implied(visit)
        if decides and not visit.rule:
            does = f"nothing matches: {does}"
        if about := self._tables.about(visit):
            does, minor = f"{about}: {does or 'pass'}", False
        minor |= self._tables.is_hint(visit)
        does = f"{element.kind}: {does or 'pass'}"
        # A live router has two lookups, which are one to its user.
        name = (
            f"{element.function}/live"
            if isinstance(element.behaviour, LiveRoutes)
            else element.name
        )
        self._steps.append(Step(name, does, visit.rule, element.place, minor))


def _is_implied(visit: Visit) -> bool:
    """Whether a test of the kind of frame, which no line of the user's spells out, let it go on."""
    does = visit.element.behaviour
    unwritten = isinstance(does, Branch) and not does.needs_ip and visit.rule == visit.element.place
    return unwritten and visit.results == [(0, visit.frame)]

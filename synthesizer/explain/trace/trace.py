"""Follows a packet through a chain twice, as written and as compiled, and compares the results."""

from typing import Any, NamedTuple

from chainfold.common.source_quote import Sources, line_of
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.p4.target import P4Target
from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.explain.trace.functions import Functions
from chainfold.synthesizer.explain.trace.openflow import through_openflow
from chainfold.synthesizer.explain.trace.p4 import through_p4
from chainfold.synthesizer.explain.trace.rewriter import TracedRewriter
from chainfold.synthesizer.explain.trace.steps import Sent, Step
from chainfold.synthesizer.explain.trace.tables import Tables
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.runtime import Contents
from chainfold.synthesizer.reference.field_values import NotModelled
from chainfold.synthesizer.reference.interpreter import Output
from chainfold.synthesizer.reference.packet_text import answer_to, packet_text, parts

FORMAT = 1
_FIRST_SHOWN, _LAST_SHOWN = 30, 8  # Steps of a long trace, such as a loop's.
_WIDEST_NAME = 36


class Way(NamedTuple):
    steps: list[Step]
    outputs: list[Output] | None  # None if it could not be followed to its end.
    answers: tuple[Output, ...] = ()  # What a filter sent back, having rejected the packet.

    def with_answers(self, answers: list[Output]) -> "Way":
        """Moves the outputs that look like one of `answers` to a list of their own."""
        if not answers or self.outputs is None:
            return self
        looks = list(map(_look, answers))
        passed = [output for output in self.outputs if _look(output) not in looks]
        return Way(self.steps, passed, tuple(o for o in self.outputs if _look(o) in looks))


def _look(output: Output) -> tuple[Any, ...]:
    return output.port, len(output.frame), *parts(output.frame).items()


class Journey(NamedTuple):
    port: str
    frame: bytes
    written: Way
    compiled: Way

    @property
    def agree(self) -> bool | None:
        if self.written.outputs is None or self.compiled.outputs is None:
            return None
        one, other = (
            sorted(map(_look, [*(way.outputs or ()), *way.answers]))
            for way in (self.written, self.compiled)
        )
        return one == other


class Tracer:
    """Both forms of the chain keep their flows from one packet to the next."""

    def __init__(self, chain: Chain, compiled: Compiled, contents: Contents | None = None) -> None:
        self._chain = chain
        self._tables = Tables(chain, contents)
        self._compiled = compiled
        self._rewriter = TracedRewriter(compiled, self._tables)
        self._functions = Functions(chain, self._rewriter.ports, self._tables)

    def send(self, port: str, frame: bytes) -> Journey:
        steps: list[Step] = []
        outputs = None
        self._rewriter.ports.clear()
        try:
            left = self._through_rack(self._chain.ports.index(port), frame, steps)
            outputs = [Output(self._chain.ports[index], sent) for index, sent in left]
        except NotModelled as unknown:
            steps.append(Step("then", str(unknown)))
        ways = Way(*self._functions.send(port, frame)), Way(steps, outputs)
        return Journey(port, frame, *(way.with_answers(self._functions.answers) for way in ways))

    def reply(self, journey: Journey) -> Journey | str:
        """The journey of the answer to what came out, or why there is none."""
        outputs = journey.written.outputs or []
        answers = [(port, answer) for port, frame in outputs if (answer := answer_to(frame))]
        for port, answer in answers:
            if port in self._chain.entries:
                return self.send(port, answer)
        if answers:
            return f"the packet left by {answers[0][0]}, where no traffic enters"
        if journey.written.answers and not outputs:
            return "the packet was rejected"
        return "what came out calls for none" if outputs else "nothing came out"

    def _through_rack(self, entry: int, frame: bytes, steps: list[Step]) -> list[tuple[int, bytes]]:
        rack = self._compiled.rack
        if not self._compiled.pipeline:
            return self._rewriter.run(entry, frame, None, steps)
        left = []
        first = (
            [Sent(rack.rewriters[0], frame)]
            if entry in rack.ring_ports
            else self._through_switch(Sent(rack.ports[entry], frame), steps)
        )
        for sent in first:
            if sent.port not in rack.rewriters:
                left.append(sent)
                continue
            for port, done in self._rewriter.run(entry, sent.frame, sent.label, steps):
                if port in rack.ring_ports:
                    left.append(Sent(rack.ports[port], done))
                else:
                    left += self._through_switch(Sent(sent.port, done, tags.EXIT | port), steps)
        return [(rack.ports.index(sent.port), sent.frame) for sent in left]

    def _through_switch(self, arrived: Sent, steps: list[Step]) -> list[Sent]:
        compiled, bits = self._compiled, (0, 0)
        if compiled.pipeline and not arrived.vid:
            bits = self._tables.set_bits(compiled.pipeline.sets, arrived.frame, steps)
        if isinstance(compiled.target, P4Target):
            return through_p4(compiled.entries, arrived, steps, bits)
        return through_openflow(compiled, arrived, steps, bits)


def trace(
    chain: Chain,
    compiled: Compiled,
    port: str,
    frame: bytes,
    reply: bool,
    everything: bool,
    contents: Contents | None = None,
    sources: Sources | None = None,
) -> dict[str, Any]:
    """What `chainfold trace --json` prints. `everything` keeps the steps that do nothing.

    `contents` are a rack's tables. Without them a set has its listed members, and no route is live.
    """
    tracer, sources = Tracer(chain, compiled, contents), sources or Sources()
    journeys = [tracer.send(port, frame)]
    answer = tracer.reply(journeys[0]) if reply else None
    if isinstance(answer, Journey):
        journeys.append(answer)

    def way(
        steps: list[Step], outputs: list[Output] | None, answers: tuple[Output, ...]
    ) -> dict[str, Any]:
        shown = [
            {
                "where": step.where,
                "does": step.does,
                "place": str(line_of(place)) if (place := step.rule or step.element) else None,
                "rule": step.rule and sources.text(step.rule),
            }
            for step in steps
            if everything or not step.minor
        ]
        found: dict[str, Any] = {
            "steps": shown,
            "outputs": outputs and [_packet(*output) for output in outputs],
        }
        return found | ({"answers": [_packet(*each) for each in answers]} if answers else {})

    packets = [
        _packet(j.port, j.frame)
        | {"written": way(*j.written), "compiled": way(*j.compiled), "agree": j.agree}
        | _boundaries(chain, j.written.outputs or [])
        for j in journeys
    ]
    return {
        "format": FORMAT,
        "target": compiled.options.target,
        "packets": packets,
        "no_reply": answer if isinstance(answer, str) else None,
        "deviations": [deviation.name for deviation in compiled.deviations],
    }


def _boundaries(chain: Chain, outputs: list[Output]) -> dict[str, Any]:
    """For each packet that reaches an opaque function: how it would come out of the other side."""
    reached = [
        {"function": function.name} | _packet(function.across(port), frame)
        for port, frame in outputs
        if (function := chain.faced_by(port))
    ]
    return {"opaque": reached} if reached else {}


def _packet(port: str, frame: bytes) -> dict[str, Any]:
    return {"port": port, "packet": packet_text(frame), "frame": frame.hex()}


def trace_lines(found: dict[str, Any], everything: bool) -> list[str]:
    lines: list[str] = []
    for packet in found["packets"]:
        if lines:
            lines += ["", "The reply"]
        lines.append(f"in  {packet['port']}: {packet['packet']}")
        lines += ["", "As written", *_way_lines(packet["written"], everything)]
        lines += ["", f"As compiled for {found['target']}"]
        lines += _way_lines(packet["compiled"], everything)
        if packet["agree"]:
            lines += ["", "Both agree."]
        elif packet["agree"] is not None:
            known = ", ".join(found["deviations"])
            hint = f" This target's deviations are {known}; --exact removes them." if known else ""
            lines += ["", f"THE TWO DIFFER.{hint} docs/chains.md lists what folding may change."]
        for onward in packet.get("opaque", []):
            lines += [
                f"It has reached {onward['function']}, which is opaque. If that passes it unchanged, go on with:",
                f"  chainfold trace CHAIN {onward['port']} '{onward['packet']}'",
            ]
    if found["no_reply"]:
        lines.append(f"There is no reply: {found['no_reply']}.")
    return lines


def _way_lines(way: dict[str, Any], everything: bool) -> list[str]:
    steps, outputs = way["steps"], way["outputs"]
    width = min(max((len(step["where"]) for step in steps), default=0), _WIDEST_NAME)
    blocks = []
    for step in steps:
        block = [f"  {step['where']:<{width}}  {step['does']}"]
        if step["rule"] is not None:
            block.append(f"  {'':<{width}}    by {step['place']}  {step['rule']}".rstrip())
        blocks.append(block)
    if not everything and (hidden := len(blocks) - _FIRST_SHOWN - _LAST_SHOWN) > 1:
        blocks[_FIRST_SHOWN:-_LAST_SHOWN] = [[f"  ... {hidden:,} more steps, which --all shows"]]
    lines = [line for block in blocks for line in block]
    if outputs is None:
        return [*lines, "  The trace cannot follow that; `chainfold replay` runs it for real."]
    lines += [f"  out {o['port']}: {o['packet']}" for o in outputs] or ["  dropped"]
    return lines + [f"  answered at {a['port']}: {a['packet']}" for a in way.get("answers", [])]

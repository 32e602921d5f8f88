"""Proves what a chain's author asserts about it."""

from collections.abc import Iterable
from dataclasses import replace

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.common.source_quote import Sources
from chainfold.synthesizer.model.chain import Assertion, Chain
from chainfold.synthesizer.model.expressions import Expression
from chainfold.synthesizer.model.opaque import Opaque
from chainfold.synthesizer.reference.packet_text import packet_text
from chainfold.synthesizer.verify.compare.findings import ProofFinding, fate, interpret
from chainfold.synthesizer.verify.compare.witness import Witness
from chainfold.synthesizer.verify.machines.filter_effects import REJECTING
from chainfold.synthesizer.verify.source.chain import Source
from chainfold.synthesizer.verify.source.search import ChainSearch
from chainfold.synthesizer.verify.source.site import AtElement
from chainfold.synthesizer.verify.symbolic.change import Effect
from chainfold.synthesizer.verify.symbolic.conditions import Holds
from chainfold.synthesizer.verify.symbolic.events import Calling
from chainfold.synthesizer.verify.symbolic.frame import Reader, read
from chainfold.synthesizer.verify.symbolic.space import Set, bounded_memory, space_for


class _WithoutAnswers(ChainSearch):
    """To an assertion, a packet that a filter rejects is dropped, whatever its sender is told."""

    def effects_of(self, call: Calling[AtElement]) -> Iterable[Effect]:
        return () if call.action.name in REJECTING else super().effects_of(call)


def _meeting(condition: Expression | None, now: Reader) -> Set:
    """The frames that meet `condition`. Only IPv4 can meet one."""
    if condition is None:
        return now.space.all
    return Holds(now)(condition) if now.frame.ip else now.space.none


def broken_assertions(chain: Chain) -> dict[Assertion, ProofFinding]:
    if not chain.assertions:
        return {}
    with bounded_memory():
        source = Source(space_for(chain), chain)
        everything, witness = ChainSearch(source).explore(chain.entries), Witness(source.space)
        found = {a: _counterexample(a, everything, source, witness) for a in chain.assertions}
    return {assertion: finding for assertion, finding in found.items() if finding}


def _counterexample(
    assertion: Assertion, everything: ChainSearch, source: Source, witness: Witness
) -> ProofFinding | None:
    """An opaque function that the packets reach may then send any frame, from either side."""
    starts: list[Opaque | None] = [None]
    for start in starts:
        search = _WithoutAnswers(source, flows=everything.flows.values())
        if start:
            search.explore(start.ports)
        else:
            search.explore(assertion.entries, lambda now: _meeting(assertion.entering, now))
        if finding := _escape(assertion, search, source, witness):
            why = f", since {start.name} is opaque and may send anything" if start else ""
            return replace(finding, summary=finding.summary + why)
        ports = (e.port for at, e, _ in search.exits() if assertion.replies or not at.was_reply)
        reached = dict.fromkeys(map(source.chain.faced_by, ports))
        starts += [function for function in reached if function not in starts]
    return None


def _escape(
    assertion: Assertion, search: ChainSearch, source: Source, witness: Witness
) -> ProofFinding | None:
    found: list[tuple[tuple[bool, bool, int], ProofFinding]] = []
    for point, leaves, move in sorted(search.exits(), key=lambda item: item[0].was_reply):
        if leaves.port not in assertion.exits or (point.was_reply and not assertion.replies):
            continue
        frames = move.arrived & _meeting(assertion.leaving, read(source.space, leaves.frame))
        if example := witness.example(frames, move.trail) if frames.satisfiable() else None:
            lines, exits = interpret(source.chain, example, Sources())
            summary = f"{assertion.place}: the assertion {quoted(assertion.name)} does not hold"
            does = fate(leaves, example.last)
            finding = ProofFinding("assertion", summary, example.packets, does, "", lines)
            doubts = leaves.port not in exits, example.is_one_sided
            if not any(doubts):
                return finding
            found.append(((*doubts, len(example.packets)), finding))
    return min(found, key=lambda item: item[0])[1] if found else None


def require_assertions(chain: Chain) -> None:
    for assertion, finding in broken_assertions(chain).items():
        story = ", then ".join(f"'{packet_text(f)}' into {port}" for port, f in finding.packets)
        cause = f"the assertion {quoted(assertion.name)} does not hold: given {story}, the chain {finding.chain}"
        remedy = "change the chain or the assertion; `verify` shows the rules"
        given = [line for line in finding.chain_lines if line.startswith("given ")]
        if given and (chain.sets or chain.live_routers):
            cause += f" ({'; '.join(given)})"
            remedy = f"an assertion must hold whatever sets and live routes hold, so {remedy}"
        if function := chain.faced_by(finding.packets[-1][0]):
            remedy = f"{function.name} is opaque and may send anything, so filter after it, or change the assertion"
        raise ChainfoldError(assertion.place, cause, remedy)

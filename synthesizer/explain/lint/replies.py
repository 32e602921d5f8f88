"""Finds flows that no reply can get back to.

The plan leaves out only what cannot happen, so what it lacks is certain: a NAT rule that no reply
looks up, or a reply that has no way on to the port where its flow came in. A chain that lets some
replies through and drops others is taken to mean it.
"""

from collections.abc import Iterator

from chainfold.synthesizer.explain.lint.findings import LintFinding, listed
from chainfold.synthesizer.ir.plan import (
    Emit,
    Lookup,
    NatRule,
    Next,
    Plan,
    Resume,
    continuations,
    reachable,
)
from chainfold.synthesizer.model.chain import Chain


def broken_replies(chain: Chain, plan: Plan) -> list[LintFinding]:
    ways = _Ways(plan)
    exits_of: dict[tuple[int, NatRule], set[int]] = {}
    for entry in plan.entries:
        for lookup in ways.lookups[entry]:
            for rule, onward in lookup.hits if lookup.create and not lookup.was_reply else ():
                exits_of.setdefault((entry, rule), set()).update(ways.exits(onward))
    fates: dict[tuple[int, str], list[str | None]] = {}
    for (entry, rule), exits in exits_of.items():
        own = fates.setdefault((entry, rule.table.name), [])
        if away := exits - {entry}:
            own.append(_fate(ways, entry, rule, away))
        if entry in exits:  # Flows that turn back are judged only if there are no others.
            own.append(None if away else _fate(ways, entry, rule, exits))
    findings = []
    for (entry, name), own in fates.items():
        flows = "some flows" if len(set(own)) > 1 else "the flows"
        start = f"replies to {flows} that {name} takes from {plan.ports[entry]}"
        place = chain.elements[name].place if name in chain.elements else None
        findings += [
            LintFinding("reply", place, f"{start} {f}", name) for f in dict.fromkeys(own) if f
        ]
    return findings


class _Ways:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.lookups = {
            entry: [n for n in reachable(plan.segments, [segment]) if isinstance(n, Lookup)]
            for entry, segment in plan.entries.items()
        }
        self._exits: dict[int, set[int]] = {}

    def exits(self, onward: Next) -> set[int]:
        if isinstance(onward, Emit):
            return {onward.port}
        if not isinstance(onward, Resume):
            return {port for later in continuations(onward) for port in self.exits(later)}
        if onward.segment not in self._exits:
            nodes = reachable(self.plan.segments, [onward.segment])
            self._exits[onward.segment] = {n.port for n in nodes if isinstance(n, Emit)}
        return self._exits[onward.segment]

    def after_reply(self, entry: int, rule: NatRule) -> Iterator[Next]:
        for lookup in self.lookups[entry]:
            yield from (onward for hit, onward in lookup.hits if lookup.reply and hit == rule)


def _fate(ways: _Ways, entry: int, rule: NatRule, away: set[int]) -> str | None:
    """What goes wrong with the replies to flows that leave by the ports `away`, if anything."""
    plan = ways.plan

    def ports(numbers: set[int]) -> str:
        return listed([plan.ports[number] for number in sorted(numbers)])

    # A link may send by one device and receive by another.
    sources = away & plan.entries.keys() or plan.entries.keys() - {entry}
    onwards = [onward for source in sources for onward in ways.after_reply(source, rule)]
    reached = {port for onward in onwards for port in ways.exits(onward)}
    if entry in reached:
        return None
    if reached:
        return f"leave by {ports(reached)} instead"
    if onwards:
        return "are all dropped after it has found their flow"
    if away & plan.entries.keys():
        return f"can never come back: none that enters at {ports(sources)} reaches it"
    return f"can never come back: the flows leave by {ports(away)}, where no traffic enters"

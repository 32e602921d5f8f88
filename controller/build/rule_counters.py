"""Says where each rule's hits are counted, so that a packet which meets it twice counts once.

A rewriter classifies afresh what the switch leaves unclassified. And the rules behind a router are tried both
before its next hop is sought, so that a doomed packet asks for none, and after.
"""

from functools import cache

from chainfold.common.errors import Place
from chainfold.controller.build.program_shape import before_state
from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.ir.plan import Node, Unclassified, bottom_up
from chainfold.synthesizer.model.fields import ICMP, PROTO
from chainfold.synthesizer.model.match import Match, exact_value
from chainfold.synthesizer.report.report import PROGRAM_FILE
from chainfold.synthesizer.verify.readers.program_file import Decision, Write, parse_program


def _is_icmp(match: Match) -> bool:
    return exact_value(match, PROTO) == ICMP


class RuleCounters:
    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        self.program = parse_program(compiled.program.data, PROGRAM_FILE)
        self._places: dict[int, set[Place]] = {}
        for (node, _), place in compiled.program.counted.items():
            self._places.setdefault(node, set()).add(place)
        self._after_hops = cache(self._places_after_hops)
        self._after_classes = cache(self._places_after_classes)

    def _below(self, *nodes: int) -> list[int]:
        found = list(nodes)
        for number in found:
            if isinstance(node := self.program.nodes[number], Decision):
                found += set(node.targets).difference(found)
        return found

    def _places_after_hops(self, start: int) -> set[Place]:
        nodes = (self.program.nodes[number] for number in self._below(start))
        hops = [
            n for n in nodes if isinstance(n, Write) and n.action and n.action.name == "NEXT_HOP"
        ]
        onward = self._below(*(number for hop in hops for number in hop.links[0]))
        return {place for number in onward for place in self._places.get(number, ())}

    def _places_after_classes(self, target: Node) -> set[Place]:
        classes = self._compiled.program.classes
        own = (classes[leaf] for leaf in bottom_up([target]) if leaf in classes)
        return {place for number in own for place in self._after_hops(number)}

    def in_switch(self, place: Place, target: Node) -> bool:
        """Whether the hits of the rule at `place` are read from its entries in the switch."""
        if isinstance(target, Unclassified):
            return False
        return not (self._places and place in self._after_classes(target))

    def in_rewriters(self) -> dict[tuple[int, int], Place]:
        """The rules whose hits the rewriters count, by node and outcome in their program."""
        if not self._places:
            return {}
        assert self._compiled.placement
        rules = [r for stage in self._compiled.placement.stages for _, d in stage for r in d.rules]
        decided = {rule.place for rule in rules}
        decided -= {rule.place for rule in rules if isinstance(rule.target, Unclassified)}
        # OpenFlow cannot tell a ping's reply from a cut-short packet, so a guard sends it past the
        # switch's lists. That is the only ordinary traffic that guards take, and only ICMP rules meet it.
        guards = [g for start in self._compiled.placement.starts for g in start.guards]
        if any(isinstance(g.target, Unclassified) and _is_icmp(g.match) for g in guards):
            decided -= {rule.place for rule in rules if _is_icmp(rule.match)}
        front, found = before_state(self.program), {}
        for (number, outcome), place in self._compiled.program.counted.items():
            node = self.program.nodes[number]
            assert isinstance(node, Decision)
            if not (
                (number in front and place in decided)
                or place in self._after_hops(node.targets[outcome])
            ):
                found[number, outcome] = place
        return found

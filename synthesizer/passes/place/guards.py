"""Finds the packets that a switch might misjudge, because it cannot see a field that decides them.

A switch's tables are made for ordinary packets. Some others look ordinary to it: it shows a fragment's
ports as zero, for example. Each such family is a `BlindSpot`. Where its members are all treated alike, they
need no care. Otherwise a guard in front of the tables sends them to a rewriter.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from chainfold.common.memo import remembered
from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.ir.plan import Decision, Node, bottom_up
from chainfold.synthesizer.model.fields import FRAGMENT, Field
from chainfold.synthesizer.model.match import Condition, Match, Rule, match_of
from chainfold.synthesizer.passes.specialise import FrameKind

MOST_RULES = 1000  # A longer list is not analysed, but taken to depend on all that it reads.
MOST_GUARDS = 32  # For one blind spot at one port. Past it, one guard takes the whole blind spot.


@dataclass(frozen=True)
class BlindSpot:
    shown: Match  # How the switch sees these packets.
    packets: FrameKind  # What they may really be.
    hides: Callable[[Field], bool]  # Whether the switch may misread a field of theirs.
    # Packets that also meet `shown`, but are not in the blind spot. No match can say "not".
    apart_from: tuple[Match, ...] = ()


class BlindSpotAnalysis:
    """Which packets of one blind spot the switch may misjudge. It caches its work on each node."""

    def __init__(self, headers: Headers, spot: BlindSpot) -> None:
        self._headers, self.spot = headers, spot
        self._packets = spot.packets.headers(headers)
        matches = spot.packets.always, *spot.packets.either
        self._known = {c.field for match in matches for c in match}
        self._deciding = cache(self._deciding_under)
        self._holds = cache(self._holds_for_all)
        self._rules = cache(self._rules_that_apply)
        self._outcomes = cache(self._outcomes_of)

    def misjudged(self, root: Node) -> dict[Node, HeaderSet]:
        """Nodes under `root`, each with its packets that the switch cannot tell from another node's."""
        headers = self._headers
        ends, hidden = self._ends(root)
        alike = {node: headers.forget(packets, hidden) for node, packets in ends.items()}
        once = twice = headers.none
        for packets in alike.values():
            once, twice = once | packets, twice | (once & packets)
        shared = {node: packets & twice for node, packets in alike.items()}
        return {node: packets for node, packets in shared.items() if packets.satisfiable()}

    def guards(self, root: Node, visible: Callable[[Match], Match]) -> list[Match]:
        """A few matches that take in every misjudged packet, and as little else as they can.

        They are drawn from the rules themselves, of which `visible` gives what the switch can test.
        """
        doubtful = self._headers.union(self.misjudged(root).values())
        if not doubtful.satisfiable():
            return []
        settled = (d for d in self._deciding(root) if not self._headers.is_editable(d.rules))
        lists = map(self._rules, settled)
        parts = {
            tuple(c for c in rule.match if not self.spot.hides(c.field)): None
            for rules in lists
            if len(rules) <= MOST_RULES
            for rule in rules
        }
        joined = (match_of(self.spot.shown + visible(part)) for part in parts)
        matches = dict.fromkeys(match for match in joined if match is not None)
        needed = self._covering([*sorted(matches, key=_share), self.spot.shown], doubtful)
        return needed if len(needed) <= MOST_GUARDS else [self.spot.shown]

    def _covering(self, narrowest_first: list[Match], doubtful: HeaderSet) -> list[Match]:
        """Matches that take in all of `doubtful`. One is chosen only for packets that the narrower
        ones miss."""
        candidates = []
        missed = doubtful
        for match in narrowest_first:
            taken = self._headers.of(*(c for c in match if c not in self.spot.shown))
            if (missed & taken).satisfiable():
                candidates.append((match, taken, missed))
                missed &= ~taken
        chosen = []
        for match, taken, missed_by_narrower in reversed(candidates):
            if (doubtful & missed_by_narrower).satisfiable():
                chosen.append(match)
                doubtful &= ~taken
        return chosen

    def _ends(self, root: Node) -> tuple[dict[Node, HeaderSet], set[Field]]:
        """Follows the packets until no hidden field lies ahead. Returns where they end, and those fields."""
        deciding = self._deciding(root)
        if not deciding:
            return {}, set()
        reached = {root: self._packets}
        for decision in reversed(deciding):
            packets = reached.pop(decision, self._headers.none)
            for target, taken in self._outcomes(decision).items() if packets.satisfiable() else ():
                reached[target] = reached.get(target, self._headers.none) | (packets & taken)
        rules = (rule for decision in deciding for rule in self._rules(decision))
        read = self._known | {c.field for rule in rules for c in rule.match}
        return reached, set(filter(self.spot.hides, read))

    def _deciding_under(self, root: Node) -> list[Decision]:
        """The decisions that read a hidden field, or lead to one that does, each after its targets."""
        found: dict[Decision, None] = {}
        for node in bottom_up([root]):
            if isinstance(node, Decision):
                read = {c.field for rule in self._rules(node) for c in rule.match}
                if any(map(self.spot.hides, read)) or any(t in found for t in node.targets):
                    found[node] = None
        return list(found)

    def _outcomes_of(self, decision: Decision) -> dict[Node, HeaderSet]:
        numbers = {target: number for number, target in enumerate(decision.targets)}
        rules = [Rule(rule.match, numbers[rule.target]) for rule in self._rules(decision)]
        most = 0 if self._headers.is_editable(decision.rules) else MOST_RULES
        sets = self._headers.outcomes(rules, numbers[decision.default], most)
        return {decision.targets[number]: packets for number, packets in sets.items()}

    def _rules_that_apply(self, decision: Decision) -> list[Rule[Node]]:
        """The rules that a packet of the blind spot can meet, less the conditions that all such do."""
        undecided = remembered((BlindSpot, self.spot.packets), self._undecided)
        return [
            rule if len(left) == len(rule.match) else Rule(left, rule.target, rule.place)
            for rule in decision.rules
            if (left := undecided(rule.match)) is not None
        ]

    def _undecided(self, match: Match) -> Match | None:
        answers = {c: self._holds(c) for c in match if c.field in self._known}
        return None if False in answers.values() else tuple(c for c in match if not answers.get(c))

    def _holds_for_all(self, condition: Condition) -> bool | None:
        """False if it holds for no packet of the blind spot, and None if for only some."""
        meeting = self._packets & self._headers.of(condition)
        if meeting == self._packets:
            return True
        return None if meeting.satisfiable() else False


def _share(match: Match) -> float:
    """Roughly what part of all packets a match takes in."""
    share = 1.0
    for c in match:
        if c.field is FRAGMENT and c.holds(0):  # Nearly every packet meets this.
            continue
        share *= (c.high - c.low + 1) / (c.field.full + 1) / (1 << c.mask.bit_count())
    return share

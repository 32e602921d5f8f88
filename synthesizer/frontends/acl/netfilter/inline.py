"""Writes a base chain out as slots. A jump is replaced by the chain's rules, narrowed to its packets."""

from collections.abc import Sequence
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl.netfilter.notes import Note
from chainfold.synthesizer.frontends.acl.netfilter.rules import (
    RETURN,
    Accept,
    Ask,
    BaseChain,
    Changes,
    Drop,
    Effect,
    Jump,
    NoTrack,
    Part,
    Return,
    Rule,
    Test,
)
from chainfold.synthesizer.frontends.acl.netfilter.slots import Detour, Skip, Slot, Work
from chainfold.synthesizer.frontends.acl.regions import (
    Region,
    check_size,
    combine,
    fields_of,
    size,
)
from chainfold.synthesizer.model.filter_steps import ClampMSS

MAX_NESTING = 32
MAX_REPEATS = 16  # Copies of a chain or a RETURN, one for each alternative of the jump to it.


class _Way(NamedTuple):
    """How packets have come to a point in a chain."""

    packets: Region
    doubt: ChainfoldError | None = None
    after_step: bool = False
    repeats: int = 1
    depth: int = 0


class Inliner:
    """Writes out one base chain. The notes go on from one base chain to the next."""

    def __init__(self, base: BaseChain, mark: Note, tracking: Note, work: Work) -> None:
        self._base, self._mark, self._tracking, self._work = base, mark, tracking, work
        self._notes = (mark, tracking) if base.before_tracking else (mark,)
        self._chains: dict[str, list[Rule]] = {}
        self._with_effects: set[str] = (
            set()
        )  # Chains that a packet must not be taken through twice.
        self._regions: dict[int, list[Region]] = {}  # By the id of a `Test` in `_chains`.
        self._written = 0
        self._slots: list[Slot] = []

    def slots(self) -> list[Slot]:
        """The last one is the policy."""
        base = self._base
        self._load((base.name,))
        self._chain(base.name, _Way(Region()))
        self._slots.append(Slot(Region(), 0 if base.accepts else None, base.place))
        return self._slots

    def _load(self, path: tuple[str, ...]) -> list[Rule]:
        """The rules of the last chain of `path`, without those that can make no difference."""
        name = path[-1]
        if name in self._chains:
            return self._chains[name]
        kept: list[Rule] = []
        for rule in reversed(_without_unreachable_doubts(self._base.rules_of(name))):
            verdict = rule.verdict
            if isinstance(verdict, Jump):
                if verdict.chain in path:
                    cause = f"chain {quoted(verdict.chain)} jumps back to itself"
                    raise ChainfoldError(rule.place, cause, "remove this rule")
                _check_depth(len(path), rule.place)
                if not self._load((*path, verdict.chain)):
                    verdict = None if verdict.returns else RETURN
                elif verdict.chain in self._with_effects:
                    self._with_effects.add(name)
            if verdict == RETURN and not kept:
                verdict = None
            parts = list(rule.parts)
            while not verdict and parts and _leaves_no_trace(parts[-1]):
                parts.pop()
            if verdict or parts:
                kept.append(rule._replace(parts=tuple(parts), verdict=verdict))
            if not all(isinstance(part, Test) for part in parts):
                self._with_effects.add(name)
        self._chains[name] = kept[::-1]
        return self._chains[name]

    def _chain(self, name: str, way: _Way) -> None:
        returning = Skip()
        for rule in self._chains[name]:
            self._work.spend(1, rule.place)
            self._rule(rule, way._replace(doubt=way.doubt or rule.doubt), returning)
            check_size(len(self._slots), rule.place)
        returning.end = len(self._slots)

    def _rule(self, rule: Rule, way: _Way, returning: Skip) -> None:
        ways, detours = [way], []  # A packet that is still in the rule has come one of `ways`.
        for part in rule.parts:
            if isinstance(part, Test):
                ways = [new for old in ways for new in self._passing(part, old, rule.place)]
            elif isinstance(part, Ask):
                detours.append(self._detour(part, ways, rule.place))
                ways = [_joined(ways)._replace(packets=detours[-1].packets, after_step=True)]
            elif isinstance(part, ClampMSS):
                self._detour(part, ways, rule.place)
            else:
                self._effect(part, _joined(ways), rule.place)
            if not ways:
                break
        if ways:
            self._verdict(rule, ways, returning)
        for detour in detours:
            detour.end = len(self._slots)

    def _passing(self, test: Test, way: _Way, place: Place) -> list[_Way]:
        if id(test) not in self._regions:
            self._written += size(test.choices)
            check_size(self._written, place)
            self._regions[id(test)] = [Region(m, test.unless) for m in combine(test.choices, place)]
        found = [(region, way.doubt) for region in self._regions[id(test)]]
        for note in self._notes:
            if any(note.field in fields_of(region) for region, _ in found):
                found = [
                    (settled, doubt or unknown)
                    for region, doubt in found
                    for settled, unknown in note.settle(region, place)
                ]
        return [
            way._replace(packets=packets, doubt=doubt)
            for region, doubt in found
            if (packets := self._work.intersect(way.packets, region, place)) is not None
        ]

    def _detour(self, part: Ask | ClampMSS, ways: Sequence[_Way], place: Place) -> Detour:
        step, wanted = (part.step, part.wanted) if isinstance(part, Ask) else (part, True)
        body = len(self._slots) + len(ways)
        packets = ways[0].packets if len(ways) == 1 else Region(_joined(ways).packets.match)
        detour = Detour(step, wanted, packets, place, body, body)
        self._slots += [Slot(way.packets, detour, place, way.doubt, way.after_step) for way in ways]
        return detour

    def _effect(self, effect: Effect, way: _Way, place: Place) -> None:
        self._slots.append(Slot(way.packets, effect, place, way.doubt, way.after_step))
        if isinstance(effect, NoTrack):
            if self._base.before_tracking:
                self._tracking.written(self._slots)
        elif not isinstance(effect, Changes):
            self._mark.written(self._slots)

    def _verdict(self, rule: Rule, ways: list[_Way], returning: Skip) -> None:
        verdict, place = rule.verdict, rule.place
        if verdict is None:
            return
        if not isinstance(verdict, Jump | Return):
            denial = None if isinstance(verdict, Drop | Accept) else verdict
            does = verdict.output if isinstance(verdict, Accept) else denial
            self._slots += [Slot(w.packets, does, place, w.doubt, w.after_step) for w in ways]
            return
        once = isinstance(verdict, Jump) and verdict.chain in self._with_effects
        if once or (ways[0].repeats * len(ways) > MAX_REPEATS and not self._is_one_rule(verdict)):
            ways = [_joined(ways)]
        for way in ways:
            if isinstance(verdict, Jump):
                _check_depth(way.depth + 1, place)
                inner = way._replace(repeats=way.repeats * len(ways), depth=way.depth + 1)
                self._chain(verdict.chain, inner)
            if isinstance(verdict, Return) or not verdict.returns:
                self._slots.append(Slot(way.packets, returning, place, way.doubt, way.after_step))

    def _is_one_rule(self, verdict: Jump | Return) -> bool:
        """Whether it leads to a chain such as "log, then drop", whose copies cost nothing more."""
        rules = self._chains[verdict.chain] if isinstance(verdict, Jump) and verdict.returns else []
        return len(rules) == 1 and not isinstance(rules[0].verdict, Jump)


def _without_unreachable_doubts(rules: Sequence[Rule]) -> list[Rule]:
    """Behind a rule that takes every packet, the others are kept only for `check` to report."""
    for number, (parts, verdict, _, doubt) in enumerate(rules):
        leaves = verdict and not (isinstance(verdict, Jump) and verdict.returns)
        if (
            leaves
            and not doubt
            and all(isinstance(p, Test) and not (p.choices or p.unless) for p in parts)
        ):
            return [*rules[: number + 1], *(rule for rule in rules[number + 1 :] if not rule.doubt)]
    return list(rules)


def _leaves_no_trace(part: Part) -> bool:
    return isinstance(part, Test) or (isinstance(part, Ask) and part.private)


def _joined(ways: Sequence[_Way]) -> _Way:
    """One way for several alternatives: what they share, unless the packet lies in none of them."""
    if len(ways) == 1:
        return ways[0]
    regions = [way.packets for way in ways]
    match = tuple(c for c in regions[0].match if all(c in other.match for other in regions))
    unless = tuple(r for r in regions[0].unless if all(r in other.unless for other in regions))
    own = (Region(r.match, tuple(e for e in r.unless if e not in unless)) for r in regions)
    doubt = next((way.doubt for way in ways if way.doubt), None)
    return ways[0]._replace(packets=Region(match, (*unless, Region((), tuple(own)))), doubt=doubt)


def _check_depth(depth: int, place: Place) -> None:
    if depth > MAX_NESTING:
        raise ChainfoldError(place, f"user chains nest over {MAX_NESTING} deep", "flatten them")

"""Works out which outcomes a filter and a compiled list can have for one frame.

Most compiled rules come from one of the filter's, in the same order. Take a frame for which the filter's
rule R and the compiled rule C win. Then one of these holds, and each case notes a pair of outcomes:

- C comes from no rule of the filter, or the frame is one that C's own rule does not match.
- C comes from R.
- No compiled rule that comes from R matches the frame, as when R was pruned. Such frames are followed
  down the compiled list.

Nothing is trusted and nothing is refused here. A wrong list, or a wrong guess at where its rules come
from, only gives more pairs, and the proof then finds that they lead to different fates.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import NamedTuple

from chainfold.common.sequences import rising
from chainfold.synthesizer.verify.symbolic.space import Set
from chainfold.synthesizer.verify.verdicts.rules import Box, KnownRules, Rule

_FOREIGN = -1  # The origin of a compiled rule that comes from none of the filter's.
_ANY = -1  # As an outcome.
_MOST_AT_AN_END = 200  # Foreign rules before or after the filter's, as of a neighbouring list.
_MOST_HIDING = 1000  # Rules taken into account above a frame that is followed.


class RuleList(NamedTuple):
    """Outcomes are numbered from 0, which is the default's."""

    rules: tuple[Rule, ...]
    outcomes: tuple[int, ...]


class Verdict(NamedTuple):
    listed: RuleList
    parts: Sequence[Set]  # What stands for the frames of each outcome.


def relation(known: KnownRules, source: Verdict, compiled: Verdict) -> Set:
    """A set that holds every frame, together with what the two lists really decide for it."""
    origins = _origins(known, source.listed.rules, compiled.listed.rules)
    return _Pairs(known, source, compiled, origins).allowed() if origins else known.space.all


def _origins(known: KnownRules, source: Sequence[Rule], compiled: Sequence[Rule]) -> list[int]:
    """The filter's rule that each compiled one comes from, never falling. Empty for unlike lists."""
    first = {source[n].likeness: n for n in reversed(range(len(source)))}
    alike = rising({at: first[r.likeness] for at, r in enumerate(compiled) if r.likeness in first})
    if 8 * len(alike) < len(compiled):
        return []
    origins = [alike.get(at, _FOREIGN) for at in range(len(compiled))]
    if len(alike) == len(compiled):
        return origins
    start, ends = 0, iter([*alike.values(), len(source) - 1])
    end = next(ends)
    for at, rule in enumerate(compiled):
        if at in alike:
            start, end = end, next(ends)
            continue
        for n in range(start, end + 1):  # It may be a part of a rule, as one block of a range is.
            if source[n].box.holds(rule.box) and known.fit(rule, source[n]).is_within:
                origins[at] = start = n
                break
    return origins


def _by_box(rules: Sequence[Rule]) -> dict[Box, list[int]]:
    found: dict[Box, list[int]] = {}
    for n, rule in enumerate(rules):
        found.setdefault(rule.box, []).append(n)
    return found


def _among(positions: dict[Box, list[int]], boxes: list[Box]) -> Iterable[int]:
    return chain.from_iterable(filter(None, map(positions.get, boxes)))


class _Pairs:
    def __init__(
        self, known: KnownRules, source: Verdict, compiled: Verdict, origins: list[int]
    ) -> None:
        self._known, self._space = known, known.space
        self._source, self._compiled, self._origins = source, compiled, origins
        own = [at for at, origin in enumerate(origins) if origin != _FOREIGN]
        # Foreign rules at either end are taken just as they are.
        self._start = min(own[0], _MOST_AT_AN_END)
        self._end = max(own[-1] + 1, len(origins) - _MOST_AT_AN_END)
        rules, outcomes = compiled.listed.rules[self._end :], compiled.listed.outcomes[self._end :]
        self._tail = self._space.decide(zip([r.frames for r in rules], outcomes, strict=True), 0)
        self._source_boxes = _by_box(source.listed.rules)
        self._compiled_boxes = _by_box(compiled.listed.rules[: self._end])
        self._foreign = [at for at in range(self._end) if origins[at] == _FOREIGN]
        self._reached = list(accumulate(origins, max))
        # By the filter's outcome and the compiled one: an outline of the frames that may have them.
        self._pairs: dict[tuple[int, int], Set] = {}
        self._noted: set[tuple[int, int, Set]] = set()

    def allowed(self) -> Set:
        space, source, compiled = self._space, self._source, self._compiled
        for n, frames in self._note_origins().items():
            self._follow(n, frames)
        sides = ((*verdict.parts, space.all) for verdict in (source, compiled))
        one, other = sides  # `_ANY` picks the last of each.
        allowed = space.union(frames & one[a] & other[b] for (a, b), frames in self._pairs.items())
        # A frame that meets no rule of the filter, and so no rule that comes from one.
        taken = space.union(r.frames for r in source.listed.rules if r.frames == r.outline)
        ending = space.union(frames & other[outcome] for outcome, frames in self._tail.items())
        allowed |= one[0] & ~taken & ending
        rules, outcomes = compiled.listed
        for at in reversed(range(self._start)):
            allowed = rules[at].frames.ite(other[outcomes[at]], allowed)
        return allowed

    def _note_origins(self) -> dict[int, Set]:
        """Notes the first two cases. Returns the frames of each of the filter's rules to be followed."""
        known, origins = self._known, self._origins
        (rules, outcomes), (entries, targets) = self._source.listed, self._compiled.listed
        found: set[tuple[int, int, Set]] = set()
        made: dict[int, list[Rule]] = {}
        lacks: dict[int, Set | None] = {}
        for at in range(self._start, self._end):
            entry, n = entries[at], origins[at]
            if n == _FOREIGN:
                found.add((_ANY, targets[at], entry.outline))
                continue
            _, excess, lack = known.fit(entry, rules[n])
            found.add((outcomes[n], targets[at], entry.outline))
            found.add((_ANY, targets[at], excess))
            lacks[n] = None if n in made else lack
            made.setdefault(n, []).append(entry)
        left = {}
        for n, rule in enumerate(rules):
            if n not in made:
                left[n] = rule.frames
                continue
            if (lack := lacks[n]) is None:
                frames = rule.frames & ~self._space.union(entry.frames for entry in made[n])
                if known.has_ordinary(lack := known.outline(frames)):
                    left[n] = frames
                    continue
            found.add((outcomes[n], _ANY, lack))  # Odd frames must not depend on this list.
        for pair in found:
            self._note(*pair)
        return left

    def _note(self, outcome: int, target: int, outline: Set) -> None:
        self._pairs[outcome, target] = (
            self._pairs.get((outcome, target), self._space.none) | outline
        )

    def _is_noted(self, outcome: int, target: int, outline: Set) -> bool:
        if (outcome, target, outline) not in self._noted:
            left = outline
            for pair in (outcome, target), (outcome, _ANY), (_ANY, target):
                left &= ~self._pairs.get(pair, self._space.none)
            if left.satisfiable():
                return False
            self._noted.add((outcome, target, outline))
        return True

    def _follow(self, n: int, frames: Set) -> None:
        """Notes where the compiled list takes those of `frames` for which the filter's rule `n` wins."""
        (rules, outcomes), (entries, targets) = self._source.listed, self._compiled.listed
        box, outcome = rules[n].box, outcomes[n]
        near, around = self._known.near(box)
        for k in _among(self._source_boxes, around):
            if k < n and not (frames := frames & ~rules[k].frames).satisfiable():
                return
        passed: list[Rule] = []  # Compiled rules that take some of the frames, if they match.

        def hiding(within: Box) -> Iterator[Rule]:
            earlier = (rules[k] for k in _among(self._source_boxes, near) if k < n)
            yield from (rule for rule in chain(passed, earlier) if rule.box.meets(within))

        for at in self._after(n, box, near):
            entry = entries[at]
            if self._origins[at] > n and not self._is_noted(outcome, targets[at], entry.outline):
                self._note_unhidden(outcome, targets[at], frames & entry.frames, hiding(entry.box))
            if not entry.box.holds(box):
                passed.append(entry)
            elif not (frames := frames & ~entry.frames).satisfiable():
                return
        for target, part in self._tail.items():
            if not self._is_noted(outcome, target, rules[n].outline):
                self._note_unhidden(outcome, target, frames & part, hiding(box))

    def _after(self, n: int, box: Box, near: list[Box]) -> list[int]:
        """The compiled rules that meet `box`, and are foreign or come from a rule after `n`."""
        first = bisect_right(self._reached, n, hi=self._end)
        if self._end - first + len(self._foreign) < len(near) // 4:
            entries = self._compiled.listed.rules
            every = chain((at for at in self._foreign if at < first), range(first, self._end))
            return [at for at in every if entries[at].box.meets(box)]
        found = _among(self._compiled_boxes, near)
        return sorted([at for at in found if at >= first or self._origins[at] == _FOREIGN])

    def _note_unhidden(
        self, outcome: int, target: int, frames: Set, hiding: Iterable[Rule]
    ) -> None:
        if self._is_noted(outcome, target, self._known.outline(frames)):
            return
        for rule in islice(hiding, _MOST_HIDING):
            if not (frames := frames & ~rule.frames).satisfiable():
                return
        self._note(outcome, target, self._known.outline(frames))

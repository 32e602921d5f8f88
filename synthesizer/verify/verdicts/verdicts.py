"""The verdicts of one proof: an unknown for each long list as it is read, and the facts that tie them."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from operator import or_
from typing import TypeVar

from chainfold.synthesizer.model.chain import Branch, Chain
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.conditions import Holds
from chainfold.synthesizer.verify.symbolic.frame import Reader
from chainfold.synthesizer.verify.symbolic.space import Set
from chainfold.synthesizer.verify.symbolic.variables import Var
from chainfold.synthesizer.verify.verdicts import filters
from chainfold.synthesizer.verify.verdicts.relation import RuleList, Verdict, relation
from chainfold.synthesizer.verify.verdicts.rules import KnownRules, Rule

T = TypeVar("T", bound=Hashable)
H = TypeVar("H", bound=Hashable)
_Kind = dict[RuleList, Verdict]  # Those of filters are tied to those of compiled lists.

_MOST_EXACT = 80  # A list of so few rules needs no unknown, and may have been merged with others.
_FEW_PREFIXES = 4  # Nor does one that names so few of them.
_SAMPLES = 24
_MOST_LEADING = 8


class Verdicts:
    """Implements `space.Summaries`. Which lists get an unknown affects only speed and precision."""

    def __init__(self, known: KnownRules, chain: Chain) -> None:
        self._known, self._space, self._chain = known, known.space, chain
        self.facts = known.space.all
        self._prefixes = {p for long in chain.long_filters for p in filters.named_prefixes(long)}
        self._of_filters: _Kind = {}
        self._of_compiled: _Kind = {}
        self._unknowns: dict[Var, int] = {}  # Each with the bits that its list reads.

    def resting_on(self, variables: Iterable[Var]) -> list[Var]:
        bits = self._known.bits_of(variables)
        return [unknown for unknown, read in self._unknowns.items() if read & bits]

    def of_filter(self, name: str, now: Reader, start: int) -> dict[int | None, Set] | None:
        branch = self._chain.elements[name].behaviour
        assert isinstance(branch, Branch)
        if len(branch.cases) <= _MOST_EXACT:
            return None
        split = [filters.alternatives(case.condition) for case in branch.cases]
        tests = [test for own in split for test in own]
        outputs = [c.output for c, own in zip(branch.cases, split, strict=True) for _ in own]
        rules = self._known.rules((Branch, now.frame, start), tests, Holds(now, start))
        parts = self._parts(rules, outputs, None, self._of_filters)
        # The compiler decides at once what a translator's writes decide, and leaves those tests out.
        for writes in filters.writes_before(self._chain, name):
            terms = ((now.frame.term(var), ends) for var, ends in writes)
            if ranges := tuple((term, ends) for term, ends in terms if isinstance(term, Var)):
                fewer = [rule and self._known.given(rule, ranges) for rule in rules]
                self._tie(parts, self._parts(fewer, outputs, None, self._of_filters), ranges)
        return parts

    def of_compiled(
        self,
        view: Hashable,
        is_ip: bool,
        tests: Sequence[H],
        holds: Callable[[H], Set],
        outcomes: Sequence[T],
        default: T,
    ) -> dict[T, Set]:
        return self._parts(
            self._known.rules(view, tests, holds),
            outcomes,
            default,
            self._of_compiled if is_ip else {},
        )

    def _tie(self, one: dict[T, Set], other: dict[T, Set], ranges: filters.Writes) -> None:
        """Notes that two lists decide alike where the variables lie in these ranges."""
        space = self._space
        alike = space.union(part & other[key] for key, part in one.items() if key in other)
        self.facts &= alike | space.union(~space[var].between(*ends) for var, ends in ranges)

    def _parts(
        self, rules: Sequence[Rule | None], outcomes: Sequence[T], default: T, kind: _Kind
    ) -> dict[T, Set]:
        possible = [(rule, outcome) for rule, outcome in zip(rules, outcomes, strict=True) if rule]
        for n, (rule, outcome) in enumerate(possible):
            if not rule.read:  # It matches every frame.
                possible, default = possible[:n], outcome
                break
        names = list(dict.fromkeys([default, *(outcome for _, outcome in possible)]))
        if len(names) == 1:
            return {default: self._space.all}
        numbers = {name: number for number, name in enumerate(names)}
        listed = RuleList(
            tuple([rule for rule, _ in possible]), tuple([numbers[o] for _, o in possible])
        )
        sample = self._sample_of_prefixes(listed.rules)
        shared = [prefix for prefix in sample if prefix in self._prefixes]
        if 2 * len(shared) > len(sample):  # It is a long filter, or comes from one.
            is_simple = len(listed.rules) <= _MOST_EXACT or len(set(shared)) <= _FEW_PREFIXES
            parts = self._verdict(listed, kind, is_simple).parts
        else:
            parts = self._exact_parts(listed)
        return {name: part for name, part in zip(names, parts, strict=True) if part.satisfiable()}

    def _sample_of_prefixes(self, rules: Sequence[Rule]) -> list[filters.Prefix]:
        addresses = self._known.bits_of((v.SRC, v.DST))
        named = [rule for rule in rules if (rule.box.ones | rule.box.zeros) & addresses]
        return [
            (address, *prefix)
            for rule in named[:: len(named) // _SAMPLES + 1]
            for address in (v.SRC, v.DST)
            if (prefix := self._known.prefix_of(rule.box, address))[1]
        ]

    def _verdict(self, listed: RuleList, kind: _Kind, is_simple: bool) -> Verdict:
        if found := kind.get(listed):
            return found
        parts = self._exact_parts(listed) if is_simple else self._unknown_parts(listed)
        new = kind[listed] = Verdict(listed, parts)
        for source in self._of_filters.values() if kind is self._of_compiled else ():
            self.facts &= relation(self._known, source, new)
        for compiled in self._of_compiled.values() if kind is self._of_filters else ():
            self.facts &= relation(self._known, new, compiled)
        return new

    def _exact_parts(self, listed: RuleList) -> Sequence[Set]:
        frames = [rule.frames for rule in listed.rules]
        found = self._space.decide(zip(frames, listed.outcomes, strict=True), 0)
        return [found.get(n, self._space.none) for n in range(max(listed.outcomes) + 1)]

    def _unknown_parts(self, listed: RuleList) -> Sequence[Set]:
        space, last = self._space, max(listed.outcomes)
        bits = last.bit_length()
        unknown = space.spare(f"verdict {len(self._unknowns)} of {bits} bits", bits)
        self._unknowns[unknown] = reduce(or_, {rule.read for rule in listed.rules})
        word = space[unknown]
        parts = [*map(word.equals, range(last)), word.between(last)]
        # Leading rules on a frame's shape stay as they are. One keeps short segments from the rest.
        leading = []
        for rule, outcome in zip(listed.rules[:_MOST_LEADING], listed.outcomes, strict=False):
            if rule.frames != rule.outline:
                break
            leading.append((rule.frames, outcome))
        for frames, outcome in reversed(leading):
            parts = [p | frames if n == outcome else p & ~frames for n, p in enumerate(parts)]
        return parts

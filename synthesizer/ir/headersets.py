"""Sets of headers as BDDs. They answer questions about rule lists, and are never enumerated."""

from collections.abc import Collection, Iterable, Sequence, Sized
from contextlib import suppress
from typing import TypeAlias

from oxidd.bcdd import BCDDFunction

from chainfold.common.bdd_memory import new_manager
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.match import Condition, Match, Rule, as_masks, between, masked

HeaderSet: TypeAlias = BCDDFunction

MAX_NODES = 1 << 25  # Address space only: pages are touched as nodes are made.
# Past either of these, a list's outcomes are not computed: the BDD of a filter can grow as its square.
MAX_EXACT_RULES = 20_000
MAX_EXACT_NODES = 250_000
_NEVER_LARGE = 500  # The BDD of so few rules is not worth measuring.
_MOST_SETTLED = 32  # Rules. In an editable compile, nothing rests on what a longer filter decides.
_LAST_RANK = 1 << 20


class _TooLarge(Exception):
    pass


class Headers:
    """The variables of one synthesis. Sets from different instances do not mix."""

    def __init__(self, editable: bool = False) -> None:
        self._editable = editable
        self._manager = new_manager(MAX_NODES, 1 << 20)
        self.all = self._manager.true()
        self.none = self._manager.false()
        self._numbers: dict[Field, range] = {}
        self._bits: dict[Field, list[HeaderSet]] = {}
        self._conditions: dict[Condition, HeaderSet] = {}
        self._bytes: dict[tuple[Field, int, int], HeaderSet] = {}
        self._cubes: dict[frozenset[Field], HeaderSet] = {}
        self._renamed: dict[tuple[HeaderSet, Field, Field], HeaderSet] = {}
        self._verdicts: dict[Field, set[Field]] = {}  # The fields that each list reads.
        self._members: list[Field] = []
        for field in fields.NAMED:
            self._variables(field)

    @property
    def raw_fields(self) -> list[Field]:
        return [field for field in self._bits if field.raw]

    def of(self, *conditions: Condition) -> HeaderSet:
        result = self.all
        for condition in reversed(conditions):
            known = self._conditions.get(condition)
            if known is None:
                parts = (self._masked(condition.field, v, m) for v, m in as_masks(condition))
                known = self._conditions[condition] = self.union(parts)
            result = known & result
        return result

    def union(self, sets: Iterable[HeaderSet]) -> HeaderSet:
        result = self.none
        for one in sets:
            result |= one
        return result

    def in_ranges(self, field: Field, ranges: Iterable[tuple[int, int]]) -> HeaderSet:
        return self.union(self.of(between(field, low, high)) for low, high in ranges)

    def is_editable(self, rules: Sized) -> bool:
        """Whether the rest of the compile must be right whatever these rules decide.

        An edit of them then changes nothing else, and a proof need not work out what they decide.
        """
        return self._editable and len(rules) > _MOST_SETTLED

    def outcomes(
        self, rules: Sequence[Rule[int]], default: int, most: int | None = None
    ) -> dict[int, HeaderSet]:
        """Which headers each target of an ordered list gets.

        The verdict of a very large list, or of one with over `most` rules, is instead a new field, of
        which nothing is known but that it depends on what the list reads. Later passes then prune
        less, and lose no packet.
        """
        if len(rules) <= (MAX_EXACT_RULES if most is None else most):
            with suppress(_TooLarge):
                covered, sets = self._first_matches(rules) if rules else (self.none, {})
                return sets | {default: sets.get(default, self.none) | ~covered}
        targets = dict.fromkeys([default, *sorted({rule.target for rule in rules})])
        number = len(self._verdicts)
        bits = len(targets).bit_length()
        verdict = Field(f"verdict {number}", _LAST_RANK + number, bits, "derived")
        self._verdicts[verdict] = {c.field for rule in rules for c in rule.match}
        for field in sorted(self._verdicts[verdict], key=lambda field: field.rank):
            self._variables(field)  # So that it is among the fields which a write forgets.
        sets = {target: self.of(between(verdict, n, n)) for n, target in enumerate(targets)}
        return sets | {default: ~self.union(sets[t] for t in targets if t != default)}

    def is_exact(self, headers: HeaderSet) -> bool:
        """Whether the set rests on no verdict of a list that was too large for `outcomes`."""
        return not self._verdicts or self._exists(headers, self._verdicts) == headers

    def _first_matches(self, rules: Sequence[Rule[int]]) -> tuple[HeaderSet, dict[int, HeaderSet]]:
        """All matched headers, and each target's. It recurses on halves: rule by rule is quadratic."""
        if len(rules) == 1:
            only = self.of(*rules[0].match)
            return only, {rules[0].target: only}
        early, sets = self._first_matches(rules[: len(rules) // 2])
        late, late_sets = self._first_matches(rules[len(rules) // 2 :])
        covered = early | late
        if len(rules) > _NEVER_LARGE and covered.node_count() > MAX_EXACT_NODES:
            raise _TooLarge
        if len(sets.keys() | late_sets.keys()) == 1:
            return covered, {rules[0].target: covered}
        for target, headers in late_sets.items():
            sets[target] = early.ite(sets.get(target, self.none), headers)
        return covered, sets

    def forget(self, headers: HeaderSet, gone: Iterable[Field]) -> HeaderSet:
        """Let the fields `gone` take any value, and with an address the sets that it lies in."""
        gone = set(gone)
        gone |= {field for field in self._members if field.address in gone}
        verdicts = {verdict for verdict, read in self._verdicts.items() if read & gone}
        return self._exists(headers, gone | verdicts)

    def project(self, headers: HeaderSet, kept: Collection[Field]) -> HeaderSet:
        """What the set says of the fields `kept`, and of verdicts that read no others."""
        return self.forget(headers, self._bits.keys() - self._verdicts.keys() - set(kept))

    def values_of(self, headers: HeaderSet, field: Field) -> HeaderSet:
        return self._exists(headers, self._bits.keys() - {field})

    def _exists(self, headers: HeaderSet, gone: Iterable[Field]) -> HeaderSet:
        key = frozenset(gone)
        if key not in self._cubes:
            ordered = sorted(key, key=lambda field: field.rank)
            self._cubes[key] = self.of(*(masked(f, f.full, f.full) for f in ordered))
        return headers.exists(self._cubes[key])

    def rename(self, headers: HeaderSet, old: Field, new: Field) -> HeaderSet:
        key = headers, old, new
        if key not in self._renamed:
            pairs = zip(self._numbers[old], self._bits[new], strict=True)
            self._renamed[key] = headers.substitute(BCDDFunction.make_substitution(pairs))
        return self._renamed[key]

    def common_prefix(self, headers: HeaderSet, field: Field) -> Match:
        """The longest prefix of `field` that all of the non-empty `headers` share."""
        value = mask = 0
        for index, bit in enumerate(self._bits[field]):
            one, zero = (headers & bit).satisfiable(), (headers & ~bit).satisfiable()
            if one and zero:
                break
            mask |= 1 << (field.bits - 1 - index)
            if one:
                value |= 1 << (field.bits - 1 - index)
        return (masked(field, value, mask),) if mask else ()

    def example(self, headers: HeaderSet, field: Field) -> int:
        cube = headers.pick_cube() or []
        return sum(1 << i for i, n in enumerate(reversed(self._numbers[field])) if cube[n])

    def _variables(self, field: Field) -> list[HeaderSet]:
        """A field's BDD variables, the highest bit first."""
        if field not in self._bits:
            self._numbers[field] = self._manager.add_vars(field.bits)
            self._bits[field] = [self._manager.var(n) for n in self._numbers[field]]
            if field.address:
                self._members.append(field)
        return self._bits[field]

    def _masked(self, field: Field, value: int, mask: int) -> HeaderSet:
        result = self.all
        for shift in range(0, field.bits, 8):
            if byte := mask & 0xFF << shift:
                key = field, value & byte, byte
                if key not in self._bytes:
                    part = self.all
                    for index, bit in enumerate(reversed(self._variables(field))):
                        if byte >> index & 1:
                            part &= bit if value >> index & 1 else ~bit
                    self._bytes[key] = part
                result = self._bytes[key] & result
        return result

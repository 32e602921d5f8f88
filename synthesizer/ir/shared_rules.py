"""Very long rule lists, held once however many decisions use them.

A route table is met by forwarded packets, by replies, by errors and by fragments, each with targets
of its own. Copying a million rules for each, in each pass, would be most of a compile.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar, overload

from chainfold.synthesizer.model.match import Rule

T = TypeVar("T")

LONG = 20_000  # A list with more rules than this is shared.


@dataclass(frozen=True, eq=False)
class RuleList:
    rules: tuple[Rule[int], ...]  # A target is an index into a tuple. The default's is 0.

    @classmethod
    def of(cls, rules: Iterable[Rule[T]], default: T) -> tuple["RuleList", tuple[T, ...]]:
        numbers = {default: 0}
        listed = (Rule(m, numbers.setdefault(t, len(numbers)), place) for m, t, place in rules)
        return cls(tuple(listed)), tuple(numbers)


@dataclass(frozen=True)
class SharedRules(Sequence[Rule[T]], Generic[T]):
    """The rules of a shared list, with one decision's own targets."""

    shared: RuleList
    targets: tuple[T, ...]

    def __len__(self) -> int:
        return len(self.shared.rules)

    def __iter__(self) -> Iterator[Rule[T]]:
        return (Rule(match, self.targets[n], place) for match, n, place in self.shared.rules)

    @overload
    def __getitem__(self, at: int) -> Rule[T]: ...
    @overload
    def __getitem__(self, at: slice) -> list[Rule[T]]: ...
    def __getitem__(self, at: int | slice) -> Rule[T] | list[Rule[T]]:
        if isinstance(at, slice):
            return [self[n] for n in range(len(self))[at]]
        match, number, place = self.shared.rules[at]
        return Rule(match, self.targets[number], place)

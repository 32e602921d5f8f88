"""What is known of single rules. It depends on no chain, so it lasts from one proof to the next."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import NamedTuple, TypeVar

from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.space import Set, Space
from chainfold.synthesizer.verify.symbolic.variables import Var

H = TypeVar("H", bound=Hashable)

_ADDRESSES, _PORTS = (v.SRC, v.DST), (v.SPORT, v.DPORT)
_WELL_FORMED = {
    v.LENGTH: 78, v.EXTENT: v.EXACT, v.SUMS: 1, v.IHL: 5, v.VERSION: 4, v.ETH_TYPE: v.IPV4,
    v.MORE: 0, v.BAD_OFFSET: 0, v.BLIND: 1,
}  # fmt: skip


class Bits(NamedTuple):
    """Of a set of frames. Bit n of each number stands for the BDD variable n."""

    ones: int  # Those that are 1 in all of its frames.
    zeros: int
    read: int  # Those that it depends on.


@dataclass(eq=False, slots=True)
class Box:
    """The bits of the addresses, ports and protocol that a rule fixes."""

    ones: int
    zeros: int
    number: int
    # Once they have been asked for: the boxes that it meets, and those that hold it.
    near: tuple[list["Box"], list["Box"]] | None = None

    def meets(self, other: "Box") -> bool:
        return not (self.ones & other.zeros or self.zeros & other.ones)

    def note(self, other: "Box") -> None:
        assert self.near
        self.near[0].append(other)
        if other.holds(self):
            self.near[1].append(other)

    def holds(self, other: "Box") -> bool:
        return not (self.ones & ~other.ones or self.zeros & ~other.zeros)


@dataclass(eq=False, slots=True)
class Rule:
    """One object for each set of frames, so rules that match alike are the same object."""

    frames: Set
    outline: Set  # The same frames, with any addresses and ports.
    box: Box
    read: int  # As in `Bits`.
    # Its number is shared by rules that match the same ordinary packets. A switch or a fast path
    # leaves out conditions that only odd frames fail, so this is how a compiled rule is recognised.
    likeness: int


class Fit(NamedTuple):
    """How a compiled rule differs from the filter's rule that it seems to come from."""

    is_within: bool  # It matches no ordinary packet that the filter's rule does not.
    excess: Set  # The outline of the frames that only the compiled rule matches.
    lack: Set | None  # That of the frames which it misses, or None if ordinary ones are among them.


def _ones_of(number: int) -> Iterator[int]:
    while number:
        lowest = number & -number
        yield lowest.bit_length() - 1
        number ^= lowest


class KnownRules:
    def __init__(self, space: Space) -> None:
        self.space = space
        well_formed = space.exactly(_WELL_FORMED) & ~space[v.ETH_DST].bits[7]
        self._whole = well_formed & space.exactly({v.DEPTH: 46, v.OFFSET: 0})
        self._later = well_formed & space.exactly({v.DEPTH: v.LATER, v.OFFSET: 1})
        self._ordinary = self._whole | self._later
        self._boxed = self.bits_of((v.PROTO, *v.TUPLE))
        self._views: dict[Hashable, dict[Hashable, Rule | None]] = {}
        self._rules: dict[Set, Rule] = {}
        self._likenesses: dict[Set, int] = {}
        self._boxes: dict[tuple[int, int], Box] = {}
        self._numbered: list[Box] = []
        # Bit sets over `_numbered`: the boxes that fix each variable to 0 and to 1, and have a `near`.
        self._fixing = {n: [0, 0] for n in _ones_of(self._boxed)}
        self._watched = 0
        self._cube = cache(self._cube_of)
        self._bits = cache(self._find_bits)
        self._outline = cache(self._find_outline)
        self.fit = cache(self._fit)
        self.given = cache(self._given)

    def __len__(self) -> int:
        return len(self._rules)

    def bits_of(self, variables: Iterable[Var]) -> int:
        return sum(1 << n for var in variables for n in self.space.numbers[var])

    def prefix_of(self, box: Box, address: Var) -> tuple[int, int]:
        """The value and the mask that a box has for one address."""
        first = self.space.numbers[address][0]
        ones, zeros = (
            int(f"{n >> first & address.full:032b}"[::-1], 2) for n in (box.ones, box.zeros)
        )
        return ones, ones | zeros

    def rules(
        self, view: Hashable, tests: Sequence[H], holds: Callable[[H], Set]
    ) -> list[Rule | None]:
        """None for a test that no frame meets. `view` and a test must decide what `holds` gives."""
        known = self._views.setdefault(view, {})
        try:
            return [known[test] for test in tests]
        except KeyError:
            known.update((test, self._rule(holds(test))) for test in tests if test not in known)
            return [known[test] for test in tests]

    def _rule(self, frames: Set) -> Rule | None:
        if not frames.satisfiable():
            return None
        if frames not in self._rules:
            ones, zeros, read = self._find_bits(frames)
            box = self._box(ones & self._boxed, zeros & self._boxed)
            likeness = self._likenesses.setdefault(self._typical(frames), len(self._likenesses))
            self._rules[frames] = Rule(frames, self.outline(frames), box, read, likeness)
        return self._rules[frames]

    def _typical(self, frames: Set) -> Set:
        for kind in self._whole, self._later:
            if (some := frames & kind).satisfiable():
                return some
        return frames

    def outline(self, frames: Set) -> Set:
        return self._outline(self._without(frames, _ADDRESSES))

    def _find_outline(self, frames: Set) -> Set:
        return self._without(frames, _PORTS)

    def has_ordinary(self, frames: Set) -> bool:
        return (frames & self._ordinary).satisfiable()

    def _fit(self, compiled: Rule, source: Rule) -> Fit:
        if compiled is source:
            return Fit(True, self.space.none, self.space.none)
        excess, lack = compiled.frames & ~source.frames, source.frames & ~compiled.frames
        is_within = compiled.likeness == source.likeness
        is_within = is_within or not (self._typical(compiled.frames) & excess).satisfiable()
        missed = self.outline(lack)
        return Fit(is_within, self.outline(excess), None if self.has_ordinary(missed) else missed)

    def _given(self, rule: Rule, ranges: tuple[tuple[Var, tuple[int, int]], ...]) -> Rule | None:
        """A rule that is the same for the frames whose variables lie in these ranges, and reads less."""
        frames = rule.frames
        for var, ends in ranges:
            inside = self.space[var].between(*ends)
            blind = self._without(frames & inside, (var,))
            if blind & inside == frames & inside:
                frames = blind
        return self._rule(frames)

    def _without(self, frames: Set, gone: tuple[Var, ...]) -> Set:
        return frames.exists(self._cube(gone, 0))

    def _only(self, frames: Set, kept: tuple[Var, ...]) -> Set:
        return frames.exists(self._cube(kept, len(self.space.numbers)))

    def _cube_of(self, named: tuple[Var, ...], out_of: int) -> Set:
        """The variables `named`, or with `out_of` all the others among so many."""
        chosen = self.space.numbers.keys() - set(named) if out_of else named
        return self.space.exactly({var: var.full for var in chosen})

    def _find_bits(self, frames: Set) -> Bits:
        """Most rules test addresses, ports and the rest apart, and share those parts with others."""
        for group in _ADDRESSES, _PORTS:
            rest = self._without(frames, group)
            if rest != frames and not rest.valid():
                own = self._only(frames, group)
                if own & rest == frames:
                    return Bits(*map(int.__or__, self._bits(own), self._bits(rest)))
        if frames.pick_cube_dd() != frames:
            return self._walk(frames, {})
        values = [
            (n, value) for n, value in enumerate(frames.pick_cube() or ()) if value is not None
        ]
        ones, read = sum(1 << n for n, value in values if value), sum(1 << n for n, _ in values)
        return Bits(ones, read ^ ones, read)

    def _walk(self, frames: Set, seen: dict[Set, Bits]) -> Bits:
        if not (branches := frames.cofactors()):
            return Bits(0, 0, 0) if frames.satisfiable() else Bits(-1, -1, 0)
        if frames not in seen:
            bit = 1 << (frames.node_var() or 0)
            high, low = (self._walk(branch, seen) for branch in branches)
            ones, zeros = (high.ones | bit) & low.ones, high.zeros & (low.zeros | bit)
            seen[frames] = Bits(ones, zeros, high.read | low.read | bit)
        return seen[frames]

    def _box(self, ones: int, zeros: int) -> Box:
        if (ones, zeros) not in self._boxes:
            box = self._boxes[ones, zeros] = Box(ones, zeros, len(self._numbered))
            for number in _ones_of(self._watched and self._meeting(box) & self._watched):
                self._numbered[number].note(box)
            own = 1 << box.number
            for value, fixed in enumerate((zeros, ones)):
                for n in _ones_of(fixed):
                    self._fixing[n][value] |= own
            self._numbered.append(box)
        return self._boxes[ones, zeros]

    def _meeting(self, box: Box) -> int:
        apart = 0
        for value, fixed in enumerate((box.ones, box.zeros)):
            for n in _ones_of(fixed):
                apart |= self._fixing[n][value]
        return (1 << len(self._numbered)) - 1 ^ apart

    def near(self, box: Box) -> tuple[list[Box], list[Box]]:
        """The boxes of all known rules that meet this one, and those that hold it. It is among both."""
        if box.near is None:
            meeting = list(
                compress(self._numbered, map("1".__eq__, f"{self._meeting(box):b}"[::-1]))
            )
            box.near = meeting, [other for other in meeting if other.holds(box)]
            self._watched |= 1 << box.number
        return box.near

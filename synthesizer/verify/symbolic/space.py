"""Sets of frames as BDDs, and the few operations that proofs need of them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias, TypeVar

from oxidd.bcdd import BCDDFunction
from oxidd.util import DDMemoryError

from chainfold.common.bdd_memory import blame_memory, new_manager
from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.model.chain import Branch, Chain, Routes
from chainfold.synthesizer.verify.symbolic.variables import DST, ORDER, SRC, Base, Term, Var

T = TypeVar("T", bound=Hashable)
H = TypeVar("H", bound=Hashable)
Set: TypeAlias = BCDDFunction
Values: TypeAlias = dict[Var, int]

MOST_NODES = 100_000_000  # About 3 GB, touched only as nodes are made.


class Word:
    """A number whose bits, the highest first, each depend on the frame."""

    def __init__(self, space: "Space", bits: Sequence[Set]) -> None:
        self._space = space
        self.bits = tuple(bits)
        self.full = (1 << len(bits)) - 1
        self._known: dict[tuple[int, ...], Set] = {}

    def masked(self, value: int, mask: int) -> Set:
        if value & ~(mask & self.full):
            return self._space.none
        result = self._space.all
        for shift in range(0, len(self.bits), 8):
            if part := mask & self.full & 0xFF << shift:
                key = value & part, part
                if (known := self._known.get(key)) is None:
                    known = self._space.all
                    for n in range(shift, part.bit_length()):
                        if part >> n & 1:
                            known &= self.bits[~n] if value >> n & 1 else ~self.bits[~n]
                    self._known[key] = known
                result = known & result
        return result

    def equals(self, value: int) -> Set:
        return self.masked(value, self.full)

    def among(self, values: Iterable[int]) -> Set:
        return self._space.union(map(self.equals, values))

    def between(self, low: int, high: int | None = None, mask: int = -1) -> Set:
        """The frames in which the bits of `mask` alone make a number from `low` to `high`."""
        high, mask = self.full if high is None else min(high, self.full), mask & self.full
        if low >= high:
            return self.masked(low, mask) if low == high else self._space.none
        span = high - low
        if not span & (span + 1) and not low & span:
            return self.masked(low, mask & ~span)
        if (low, high, mask) not in self._known:
            above = below = self._space.all
            for n, bit in enumerate(reversed(self.bits)):
                one = bit if mask >> n & 1 else self._space.none
                above = one & above if low >> n & 1 else one | above
                below = ~one | below if high >> n & 1 else ~one & below
            self._known[low, high, mask] = above & below
        return self._known[low, high, mask]

    def plus(self, amount: int) -> "Word":
        """The sum wraps round, so a negative amount subtracts."""
        carry, bits = self._space.none, []
        for n, bit in enumerate(reversed(self.bits)):
            bits.append(~(bit ^ carry) if amount >> n & 1 else bit ^ carry)
            carry = bit | carry if amount >> n & 1 else bit & carry
        return Word(self._space, bits[::-1])

    def where(self, present: Set) -> "Word":
        """This word for the frames in `present`, and zero for the others."""
        return Word(self._space, [bit & present for bit in self.bits])

    def or_else(self, holds: Set, other: "Word") -> list[Set]:
        """The bits of this word for the frames in `holds`, and those of `other` for the rest."""
        return [holds.ite(own, theirs) for own, theirs in zip(self.bits, other.bits, strict=True)]

    def same(self, other: "Word") -> Set:
        result = self._space.all
        for own, theirs in zip(self.bits[::-1], other.bits[::-1], strict=True):
            result &= own.equiv(theirs)
        return result

    def below(self, other: "Word") -> Set:
        result = self._space.none
        for own, theirs in zip(self.bits[::-1], other.bits[::-1], strict=True):
            result = own.equiv(theirs).ite(result, theirs)
        return result


class Summaries(Protocol):
    """In an incremental proof, it divides frames by a long list's verdict, which is left unknown."""

    facts: Set  # What ties the verdicts to each other. It holds for every frame.

    def resting_on(self, variables: Iterable[Var]) -> list[Var]:
        """The verdicts that may change if these variables do."""

    def of_filter(self, name: str, now: Any, start: int) -> dict[int | None, Set] | None:
        """The frames for each output of a filter, as the `Reader` `now` reads them, unless it is short."""

    def of_compiled(
        self,
        view: Hashable,
        is_ip: bool,
        tests: Sequence[H],
        holds: Callable[[H], Set],
        outcomes: Sequence[T],
        default: T,
    ) -> dict[T, Set]:
        """As `Space.decide`. In any proof, `view` and a test must decide what `holds` gives."""


class Space:
    """The variables of one proof. `rules` is about how many its lists have."""

    def __init__(self, rules: int = 0) -> None:
        cache = 1 << min(22, max(14, (512 * rules).bit_length()))
        self._manager = new_manager(MOST_NODES, cache)
        self.all, self.none = self._manager.true(), self._manager.false()
        self.memo: dict[Hashable, Any] = {}  # For what other modules derive from these variables.
        self._nodes_in_use = 0
        self.summaries: Summaries | None = None
        self.numbers: dict[Var, range] = {}
        self.bytes: dict[tuple[Base, int], Var] = {}  # The bytes that are in no named field.
        self.spares: dict[Hashable, Var] = {}
        # For each address set, the bit that says whether it holds an address.
        self.members: dict[str, dict[Term, Var]] = {}
        self._owners: dict[int, tuple[Var, int]] = {}  # Each BDD variable's field and bit weight.
        self._words: dict[tuple[Term, int], Word] = {}
        self._cubes: dict[frozenset[Var], Set] = {}
        for group in ORDER:
            self._add(group)

    def _add(self, group: Sequence[Var]) -> None:
        numbers = self._manager.add_vars(sum(var.bits for var in group))
        for n, var in enumerate(group):
            self.numbers[var] = numbers[n :: len(group)]
            self._owners |= {at: (var, 1 << k) for k, at in enumerate(reversed(self.numbers[var]))}

    def byte(self, base: Base, at: int) -> Var:
        if (base, at) not in self.bytes:
            self.bytes[base, at] = Var(f"{base}[{at}]", 8, base, 8 * at)
            self._add([self.bytes[base, at]])
        return self.bytes[base, at]

    def spare(self, purpose: Hashable, bits: int) -> Var:
        """A value of which nothing is known, but that it is the same for the same purpose."""
        if purpose not in self.spares:
            self.spares[purpose] = Var(f"spare {len(self.spares)}", bits)
            self._add([self.spares[purpose]])
        return self.spares[purpose]

    def member(self, name: str, address: Term) -> Set:
        """Whether the address set `name` holds `address`. Nothing is known of that."""
        own = self.members.setdefault(name, {})
        for term in SRC, DST, address:
            if term not in own:
                own[term] = Var(f"{term} in {name}", 1)
                self._add([own[term]])
        return self[own[address]].bits[0]

    @property
    def member_bits(self) -> dict[Var, tuple[str, Term]]:
        """Each bit that `member` has made, with its set and its address."""
        return {bit: (name, at) for name, own in self.members.items() for at, bit in own.items()}

    def __getitem__(self, var: Var) -> Word:
        return self.word(var, var.bits)

    def word(self, term: Term, bits: int) -> Word:
        if (term, bits) not in self._words:
            if isinstance(term, Var):
                made = [self._manager.var(n) for n in self.numbers[term]]
            else:
                made = [self.all if term >> n & 1 else self.none for n in reversed(range(bits))]
            self._words[term, bits] = Word(self, made)
        return self._words[term, bits]

    def union(self, sets: Iterable[Set]) -> Set:
        """Joins the sets in pairs, since adding many small sets to one large one is quadratic."""
        level = list(sets) or [self.none]
        while len(level) > 1:
            paired = [a | b for a, b in zip(level[::2], level[1::2], strict=False)]
            level = paired + level[2 * len(paired) :]
        return level[0]

    def exactly(self, values: Mapping[Var, int]) -> Set:
        result = self.all
        for var in sorted(values, key=lambda var: -self.numbers[var][0]):
            result = self[var].equals(values[var]) & result
        return result

    def forget(self, frames: Set, gone: Iterable[Var]) -> Set:
        """`frames`, with the variables `gone` free to take any value."""
        key = frozenset(gone)
        if self.summaries:
            key = key.union(self.summaries.resting_on(key))
        if key not in self._cubes:
            self._cubes[key] = self.exactly({var: var.full for var in key})
        return frames.exists(self._cubes[key]) if key else frames

    def keep(self, frames: Set, kept: Iterable[Var]) -> Set:
        return self.forget(frames, self.numbers.keys() - set(kept))

    def substitute(self, frames: Set, words: Mapping[Var, Word]) -> Set:
        if self.summaries:
            frames = self.forget(frames, self.summaries.resting_on(words))
        pairs = [p for var, w in words.items() for p in zip(self.numbers[var], w.bits, strict=True)]
        return frames.substitute(BCDDFunction.make_substitution(pairs)) if pairs else frames

    def collect_garbage(self) -> None:
        """Frees unused nodes, once there may be as many of those as of the others."""
        if self._manager.num_inner_nodes() > 2 * self._nodes_in_use:
            self._manager.gc()
            self._nodes_in_use = self._manager.num_inner_nodes()

    def pick(self, frames: Set, liked: Mapping[Var, int]) -> Values:
        """One of `frames`. From the first variable down, each bit is that of `liked` if it can be."""
        values = dict.fromkeys(self.numbers, 0) | dict(liked)
        while (number := frames.node_var()) is not None:
            var, bit = self._owners[number]
            branches = frames.cofactors()
            assert branches
            one = branches[0].satisfiable() if values[var] & bit else not branches[1].satisfiable()
            values[var] = values[var] | bit if one else values[var] & ~bit
            frames = branches[0] if one else branches[1]
        return values

    def first_match(self, levels: Sequence[Mapping[T, Set]]) -> tuple[Set, dict[T, Set]]:
        """What any level matches, and what each outcome gets when the first level to match decides.

        The outcomes of one level may overlap, and then each gets those frames.
        """
        if len(levels) <= 1:
            only = dict(levels[0]) if levels else {}
            return self.union(only.values()), only
        early, outcomes = self.first_match(levels[: len(levels) // 2])
        late, later = self.first_match(levels[len(levels) // 2 :])
        covered = early | late
        if len(outcomes.keys() | later.keys()) == 1:
            return covered, dict.fromkeys(outcomes | later, covered)
        for outcome, frames in later.items():
            outcomes[outcome] = early.ite(outcomes.get(outcome, self.none), frames)
        return covered, outcomes

    def decide(self, rules: Iterable[tuple[Set, T]], default: T) -> dict[T, Set]:
        """A partition of all frames, by the first rule that holds."""
        levels = [{outcome: match} for match, outcome in rules if match.satisfiable()]
        outcomes = self.first_match([*levels, {default: self.all}])[1]
        return {outcome: frames for outcome, frames in outcomes.items() if frames.satisfiable()}


def space_for(*chains: Chain) -> Space:
    every = [element.behaviour for chain in chains for element in chain.elements.values()]
    cases = sum(len(does.cases) for does in every if isinstance(does, Branch))
    routes = sum(len(does.routes) for does in every if isinstance(does, Routes))
    return Space(len(every) + cases + routes)


def divide(frames: Set, partition: Mapping[T, Set]) -> Iterator[tuple[T, Set]]:
    """The parts of `frames`. A sample says which part to try next, because showing that two large
    sets have nothing in common costs far more than intersecting two that are alike."""
    left = dict(partition)
    while len(left) > 1 and frames.satisfiable():
        sample = frames.pick_cube_dd()
        outcome = next(key for key, part in left.items() if (sample & part).satisfiable())
        part = left.pop(outcome)
        yield outcome, frames & part
        frames &= ~part
    if frames.satisfiable():
        yield next(iter(left)), frames


def too_intricate(what: str) -> ChainfoldError:
    cause = f"this chain is too intricate for a proof: {what}"
    return ChainfoldError(None, cause, "split it, or simplify its loops and its largest filter")


@contextmanager
def bounded_memory() -> Iterator[None]:
    try:
        yield
    except DDMemoryError:
        blame_memory(MOST_NODES)
        raise too_intricate("its rules overlap in too many ways") from None

"""Finds the rules of an ordered list that decide nothing."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from itertools import chain, islice, starmap
from operator import or_

from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.match import Condition, Match, Rule, equal, match_of

# Work is bounded by counts, never by the clock, so that the same input gives the same output.
MAX_OVERLAPS = 300  # Overlaps examined for one rule.
MAX_WORK = 400_000  # Overlaps examined in one list.
MAX_RULES = 150_000  # The overlap index is quadratic, with a very small constant.

_ARBITRARY = 0x9E3779B97F4A7C15
_CACHED = 4096

_Byte = tuple[Field, int]


class PruneCache:
    """What became of the rules of a few long lists, for a process that compiles one chain again and again."""

    def __init__(self) -> None:
        self._lists: deque[tuple[Sequence[Rule[int]], frozenset[int]]] = deque(maxlen=4)

    def needed_rules(self, headers: Headers, rules: Sequence[Rule[int]]) -> list[int]:
        """As the function of that name, for every header and a default of 0."""
        known = max((_recalled(*earlier, rules) for earlier in self._lists), key=len, default={})
        needed = needed_rules(headers, rules, 0, headers.all, known)
        self._lists.append((rules, frozenset(needed)))
        return needed


def _recalled(
    old: Sequence[Rule[int]], needed: frozenset[int], new: Sequence[Rule[int]]
) -> dict[int, bool]:
    """Whether each rule of `old` was needed, by its index in `new`. Empty unless `new` only adds."""
    known: dict[int, bool] = {}
    for index, rule in enumerate(new):
        if len(known) < len(old) and rule == old[len(known)]:
            known[index] = len(known) in needed
    return known if len(known) == len(old) else {}


def needed_rules(
    headers: Headers,
    rules: Sequence[Rule[int]],
    default: int,
    within: HeaderSet,
    known: Mapping[int, bool] = {},
) -> list[int]:
    """The positions of the rules to keep. Every header `within` keeps its target.

    A rule goes if earlier rules take all of its packets (shadowed), or if later rules would treat
    them alike (redundant). A rule that is too costly to examine stays. `known` has the answers for a
    list that lacked the other rules; each holds unless its rule overlaps one that is new or has changed.
    """
    if len(rules) > MAX_RULES:
        return list(range(len(rules)))
    overlaps = Overlaps([rule.match for rule in rules])
    arbitrary = {field: _ARBITRARY & field.full for field in overlaps.fields}
    sets: dict[int, HeaderSet] = {}
    kept_by_target: dict[int, int] = {}
    work = 0

    def set_of(index: int) -> HeaderSet:
        nonlocal work
        work += 1
        if index not in sets:
            sets[index] = headers.of(*rules[index].match)
        return sets[index]

    def is_witness(index: int, others: int, match: Match | None) -> bool:
        """Whether an arbitrary packet in `match` would get another target without the rule."""
        packet = arbitrary | {c.field: _inside(c) for c in match or rules[index].match}
        for other in members_of(overlaps.of_packet(packet) & (others | 1 << index)):
            holds = all(c.holds(packet[c.field]) for c in rules[other].match)
            if holds != (other == index) and other <= index:
                return False
            if holds and other > index:
                return rules[other].target != rules[index].target
        return rules[index].target != default

    def is_needed(index: int, earlier: int, later: int) -> bool:
        match, target, _ = rules[index]
        if within.valid() and (earlier | later).bit_count() > 8:  # A guess costs less than a proof.
            rivals = islice(members_of(later & ~kept_by_target.get(target, 0)), 4)
            guesses = (match_of(match + rules[rival].match) for rival in rivals)
            if any(is_witness(index, earlier | later, guess) for guess in chain(guesses, [match])):
                return True
        own = set_of(index) & within
        for other in islice(members_of(earlier), MAX_OVERLAPS):
            own &= ~set_of(other)
            if not own.satisfiable():
                return False
        for count, other in enumerate(members_of(later)):
            if not own.satisfiable():
                return False
            if count == MAX_OVERLAPS:
                return True
            if rules[other].target == target:
                own &= ~set_of(other)
            elif (own & set_of(other)).satisfiable():
                return True
        return target != default and own.satisfiable()

    kept, kept_bits = [], 0
    changed = sum(1 << index for index in range(len(rules)) if index not in known) if known else -1
    for index in reversed(range(len(rules))):
        near = overlaps.of(index)
        if near & changed:
            costly = work > MAX_WORK + 4 * len(rules)
            needed = costly or is_needed(index, near & ((1 << index) - 1), near & kept_bits)
            if needed != known.get(index, needed):
                changed |= 1 << index
        else:
            needed = known[index]
        if needed:
            kept.append(index)
            kept_bits |= 1 << index
            target = rules[index].target
            kept_by_target[target] = kept_by_target.get(target, 0) | 1 << index
    return kept[::-1]


def _inside(condition: Condition) -> int:
    low, high = condition.low, condition.high
    return (low + _ARBITRARY % (high - low + 1)) & ~condition.mask | condition.value


def members_of(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class Overlaps:
    """For each rule, a bit set that includes every rule that it overlaps."""

    def __init__(self, matches: Sequence[Match]) -> None:
        self._everyone = (1 << len(matches)) - 1
        self._keys = [[key for c in match for key in _fixed_bytes(c)] for match in matches]
        members: dict[tuple[_Byte, int, int], bytearray] = {}
        for index, keys in enumerate(self._keys):
            for key in keys:
                if key not in members:
                    members[key] = bytearray(len(matches) // 8 + 1)
                members[key][index >> 3] |= 1 << (index & 7)
        self.fields = list(dict.fromkeys(c.field for match in matches for c in match))
        self._demands: dict[tuple[_Byte, int, int], int] = {}  # Rules by byte, bit and its value.
        for (byte, value, mask), group in members.items():
            rules = int.from_bytes(group, "little")
            for bit in members_of(mask):
                key = byte, bit, value >> bit & 1
                self._demands[key] = self._demands.get(key, 0) | rules
        self._opponents: dict[tuple[_Byte, int, int], int] = {}

    def of(self, index: int) -> int:
        return self._near(self._keys[index])

    def of_packet(self, packet: dict[Field, int]) -> int:
        return self._near(chain.from_iterable(starmap(_bytes_of, packet.items())))

    def _near(self, keys: Iterable[tuple[_Byte, int, int]]) -> int:
        opponents = 0
        for key in keys:
            if key not in self._opponents:
                byte, value, mask = key
                opposite = ((byte, bit, ~value >> bit & 1) for bit in members_of(mask))
                self._opponents[key] = reduce(or_, (self._demands.get(k, 0) for k in opposite))
            opponents |= self._opponents[key]
        return self._everyone ^ opponents


@lru_cache(_CACHED)
def _fixed_bytes(condition: Condition) -> list[tuple[_Byte, int, int]]:
    field, mask, value, low, high = condition
    shared = field.full >> (low ^ high).bit_length() << (low ^ high).bit_length()
    mask, value = mask | shared, value | low & shared & ~mask
    return [
        ((field, shift), value >> shift & 0xFF, mask >> shift & 0xFF)
        for shift in range(0, field.bits, 8)
        if mask >> shift & 0xFF
    ]


@lru_cache(_CACHED)
def _bytes_of(field: Field, value: int) -> list[tuple[_Byte, int, int]]:
    return _fixed_bytes(equal(field, value))

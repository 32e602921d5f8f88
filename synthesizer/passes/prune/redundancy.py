"""Finds the rules of an ordered list that decide nothing."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial, reduce
from itertools import chain, islice, starmap
from operator import or_
from typing import NamedTuple

from chainfold.common.sequences import kept_items
from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.match import Condition, Match, Rule, equal, match_of

# Work is bounded by counts, never by the clock, so that the same input gives the same output.
MAX_OVERLAPS = 300  # Overlaps examined for one rule.
MAX_WORK = 400_000  # Overlaps examined in one list.
MAX_RULES = 150_000  # The overlap index is quadratic, with a very small constant.

_ARBITRARY = 0x9E3779B97F4A7C15
_CACHED = 4096
_MOST_LISTS = 8
_MOST_EDITED = 100  # Rules. After a larger change, a list is pruned afresh.

_Byte = tuple[Field, int]


class Shape(NamedTuple):
    """A list with its targets numbered by first use. The default is 0."""

    matches: tuple[Match, ...]
    outcomes: tuple[int, ...]


class Recalled(NamedTuple):
    """What an earlier version of a list tells of it."""

    needed: Mapping[int, bool] = {}  # By position. It lacks the pruned rules that an edit overlaps.
    edited: Sequence[Match] = ()  # Those of the rules that have come or gone.


_NOTHING = Recalled()


class PruneCache:
    """What became of the rules of a few long lists, for a process that compiles one chain again and again.

    A rule that was needed stays, even if an edit now hides it. That is never wrong, and spares the switch
    its deletion.
    """

    def __init__(self) -> None:
        self._lists: deque[tuple[Shape, frozenset[int]]] = deque(maxlen=_MOST_LISTS)

    def needed_rules(self, headers: Headers, new: Shape) -> list[int]:
        """As the function of that name, for every header and a default of 0."""
        recalled = _NOTHING
        for earlier in self._lists:
            if abs(len(earlier[0].matches) - len(new.matches)) <= _MOST_EDITED:
                recalled = _recalled(*earlier, new)
            if recalled.needed:
                self._lists.remove(earlier)
                break
        if len(recalled.needed) == len(new.matches):
            needed = [index for index, is_needed in sorted(recalled.needed.items()) if is_needed]
        else:
            rules = [Rule(*rule) for rule in zip(*new, strict=True)]
            needed = needed_rules(headers, rules, 0, headers.all, recalled)
        self._lists.appendleft((new, frozenset(needed)))
        return needed


def _recalled(old: Shape, needed: frozenset[int], new: Shape) -> Recalled:
    """It is empty unless few rules differ."""
    kept = kept_items(old.matches, new.matches)
    renamed = {0: 0}  # An edit may change the order in which targets are first used.
    for pair, _ in Counter(
        [(old.outcomes[m], new.outcomes[n]) for n, m in kept.items()]
    ).most_common():
        if pair[1] not in renamed.values():
            renamed.setdefault(*pair)
    kept = {n: m for n, m in kept.items() if renamed.get(old.outcomes[m]) == new.outcomes[n]}
    added = [n for n in range(len(new.matches)) if n not in kept]
    removed = set(range(len(old.matches))).difference(kept.values())
    if len(added) + len(removed) > min(_MOST_EDITED, len(kept)):
        return _NOTHING
    edited = [*(new.matches[n] for n in added), *(old.matches[m] for m in removed)]
    known = dict.fromkeys(added, True)
    for n, m in kept.items():
        if m in needed or not any(_may_overlap(new.matches[n], other) for other in edited):
            known[n] = m in needed
    return Recalled(known, edited)


def _may_overlap(one: Match, other: Match) -> bool:
    for field, mask, value, _, _ in one:
        for c in other:
            if c.field is field and (c.value ^ value) & c.mask & mask:
                return False
    return True


def needed_rules(
    headers: Headers,
    rules: Sequence[Rule[int]],
    default: int,
    within: HeaderSet,
    recalled: Recalled = _NOTHING,
) -> list[int]:
    """The positions of the rules to keep. Every header `within` keeps its target.

    A rule goes if earlier rules take all of its packets (shadowed), or if later rules would treat
    them alike (redundant). A rule that is too costly to examine stays. A rule that is `recalled` as
    pruned is examined again where it overlaps an edited one, and everywhere if it overlaps one that comes back.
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

    def is_needed(index: int, near: int, within: HeaderSet) -> bool:
        match, target, _ = rules[index]
        earlier, later = near & ((1 << index) - 1), near & kept_bits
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
    known, edited = recalled
    in_edit = headers.union(headers.of(*match) for match in edited)
    near_edit = reduce(or_, map(overlaps.of_match, edited), 0)
    revived = 0  # The rules that were pruned, and are now needed.
    for index in reversed(range(len(rules))):
        if not (needed := known.get(index, False)):
            near, costly = overlaps.of(index), work > MAX_WORK + 4 * len(rules)
            if not known or near & revived:
                needed = costly or is_needed(index, near, within)
            elif index not in known:
                needed = costly or is_needed(index, near & near_edit, in_edit)
            if needed and known:
                revived |= 1 << index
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
        self._keys = list(map(_keys_of, matches))
        size = len(matches) // 8 + 1
        members: dict[tuple[_Byte, int, int], bytearray] = defaultdict(partial(bytearray, size))
        for index, keys in enumerate(self._keys):
            at, own = index >> 3, 1 << (index & 7)
            for key in keys:
                members[key][at] |= own
        self.fields = list(dict.fromkeys([c.field for match in matches for c in match]))
        self._demands: dict[tuple[_Byte, int, int], int] = {}  # Rules by byte, bit and its value.
        for (byte, value, mask), group in members.items():
            rules = int.from_bytes(group, "little")
            for bit in members_of(mask):
                key = byte, bit, value >> bit & 1
                self._demands[key] = self._demands.get(key, 0) | rules
        self._opponents: dict[tuple[_Byte, int, int], int] = {}

    def of(self, index: int) -> int:
        return self._near(self._keys[index])

    def of_match(self, match: Match) -> int:
        return self._near(_keys_of(match))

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


@lru_cache(1 << 15)
def _keys_of(match: Match) -> list[tuple[_Byte, int, int]]:
    return [key for condition in match for key in _fixed_bytes(condition)]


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

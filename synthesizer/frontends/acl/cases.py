"""Turns a filter's rules into cases, and gives later fragments a list of their own.

Where rules single out later fragments, the cases come in this order:

1. the rules before the first such rule, for every packet;
2. the other rules for packets that have a transport header, then a drop for the rest of those;
3. the other rules as they apply to later fragments, which are all that is left.

So no case negates anything on account of fragments. Before the first permit of part 3, a case drops
packets of offset 0. None gets there, but no switch sees the offset, so from that case on the rewriters
decide, and a line costs a switch one entry and not two.

A first fragment can be too short to hold the TCP flags, which then come in the next one (RFC 1858). Where
the flags would stand, such a fragment has nothing, or padding of the sender's choice. So a line that
tests flags drops it, if the line denies and might match, or permits and seems to.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, product

from chainfold.common.errors import Place
from chainfold.synthesizer.frontends.acl.regions import (
    HAS_HEADER,
    LATER,
    FilterRule,
    Region,
    intersect,
)
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.chain import Case
from chainfold.synthesizer.model.expressions import (
    Base,
    Compare,
    Expression,
    InSet,
    Not,
    all_of,
    any_of,
)
from chainfold.synthesizer.model.match import Condition, between, equal, masked

_NOT_A_LATER_FRAGMENT = Compare("transport", 0, 0, 0, "==", 0)
_OFFSET_ZERO = masked(fields.FRAGMENT, 0, fields.OFFSET_BITS)
_FIRST_OF_TCP = equal(fields.FRAGMENT, fields.MORE_FRAGMENTS), equal(fields.PROTO, fields.TCP)
# First fragments with under 16 bytes of TCP, for each length of the IP header.
_TINY_FRAGMENTS = [
    Region((equal(fields.IHL, n), between(fields.TOTAL_LENGTH, 0, 4 * n + 15), *_FIRST_OF_TCP))
    for n in range(5, 16)
]


def to_cases(rules: Sequence[FilterRule], whole: Place) -> tuple[Case, ...]:
    """Joins neighbouring rules of one line into one case. An implicit drop gets the place `whole`.

    Each rule's outcome must be the number of an output, or None.
    """
    lines = groupby(_with_tiny_fragments(_by_fragment(rules, whole), whole), key=_line)
    return tuple(
        Case(any_of([_expression(rule.region) for rule in group]), output, place)
        for (output, place), group in lines
    )


def _line(rule: FilterRule) -> tuple[int | None, Place]:
    assert rule.output is None or isinstance(rule.output, int)
    return rule.output, rule.place


def _with_tiny_fragments(rules: Sequence[FilterRule], whole: Place) -> Iterator[FilterRule]:
    for (output, place), group in groupby(rules, key=_line):
        line = list(group)
        regions = [rule.region for rule in line if _reads_flags(rule.region)]
        if output is None:
            regions = list(dict.fromkeys(map(_with_any_flags, regions)))
        for region, tiny in product(regions, _TINY_FRAGMENTS):
            if (both := intersect(region, tiny)) is not None:
                yield FilterRule(both, None, place if output is None else whole)
        yield from line


def _reads_flags(region: Region) -> bool:
    own = any(condition.field is fields.TCP_FLAGS for condition in region.match)
    return own or any(map(_reads_flags, region.unless))


def _with_any_flags(region: Region) -> Region:
    """Widens `region` to every packet that would be in it with some choice of TCP flags."""
    return Region(
        tuple(c for c in region.match if c.field is not fields.TCP_FLAGS),
        tuple(exception for exception in region.unless if not _reads_flags(exception)),
    )


def _by_fragment(rules: Sequence[FilterRule], whole: Place) -> Sequence[FilterRule]:
    shared = next((n for n, rule in enumerate(rules) if _singles_out(rule.region)), None)
    if shared is None:
        return rules
    rest = [*rules[shared:], FilterRule(Region(), None, whole)]
    later = [
        FilterRule(
            Region(tuple(c for c in region.match if c != LATER), region.unless), output, place
        )
        for region, output, place in _restricted(rest, LATER)
    ]
    permit = next((n for n, rule in enumerate(later) if rule.output is not None), None)
    if permit is not None:
        later.insert(permit, FilterRule(Region((_OFFSET_ZERO,)), None, whole))
    if later[-1] == rest[-1]:
        later.pop()
    first = list(_restricted(rest, HAS_HEADER))
    if any(rule.region == first[-1].region for rule in first[:-1]):
        first.pop()
    return [*rules[:shared], *first, *later]


def _singles_out(region: Region) -> bool:
    """Whether `region` tests for fragments explicitly, and not just by reading a transport field."""
    asks = LATER in region.match or (HAS_HEADER in region.match and not _reads_transport(region))
    return asks or any(map(_singles_out, region.unless))


def _reads_transport(region: Region) -> bool:
    return any(condition.field.base == "transport" for condition in region.match)


def _restricted(rules: Sequence[FilterRule], kind: Condition) -> Iterator[FilterRule]:
    """The rules for one kind of packet, up to the first that takes them all."""
    everything = Region((kind,))
    seen: set[Region] = set()
    for rule in rules:
        region = intersect(rule.region, everything)
        # A repeated line is kept in the list for whole packets, so that `check` reports it.
        if region is not None and (kind == HAS_HEADER or region not in seen):
            seen.add(region)
            yield rule._replace(region=region)
        if region == everything and kind == LATER:
            return


@lru_cache(1 << 15)
def _expression(region: Region) -> Expression:
    terms: list[Expression] = [
        term for c in region.match if c.field is not fields.DEPTH for term in _comparisons(c)
    ]
    if HAS_HEADER in region.match and not _reads_transport(region):
        terms.append(_NOT_A_LATER_FRAGMENT)
    if region.unless:
        terms.append(Not(any_of([_expression(exception) for exception in region.unless])))
    return all_of(terms)


@lru_cache(maxsize=4096)
def _comparisons(condition: Condition) -> tuple[Expression, ...]:
    field = condition.field
    if field.address:
        test = InSet(field.set_name, "src" if field.address is fields.SRC else "dst")
        return (test if condition.value else Not(test),)
    offset, skipped = divmod(field.start, 8)
    size = (skipped + field.bits + 7) // 8
    shift = 8 * size - skipped - field.bits
    base: Base = "transport" if field.base == "transport" else "frame"
    if base == "frame" and offset >= fields.ETHERNET_BYTES:
        base, offset = "ip", offset - fields.ETHERNET_BYTES
    found = []
    if condition.mask:
        mask, value = condition.mask << shift, condition.value << shift
        found.append(Compare(base, offset, size, mask, "==", value))
    if condition.low:
        found.append(Compare(base, offset, size, field.full << shift, ">=", condition.low << shift))
    if condition.high < field.full:
        high = condition.high << shift
        found.append(Compare(base, offset, size, field.full << shift, "<=", high))
    return tuple(found)

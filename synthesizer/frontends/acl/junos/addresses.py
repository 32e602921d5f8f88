"""A term's addresses and prefix lists.

All that a term gives for one side make one list, in which the longest prefix that holds an address
decides. An address matches unless that prefix has `except`, or there is none.
"""

from collections.abc import Iterator
from ipaddress import IPv6Interface
from typing import NamedTuple

from chainfold.common.errors import Problems, quoted
from chainfold.synthesizer.frontends.acl.junos.config import Statement, fits
from chainfold.synthesizer.frontends.acl.regions import Choice, Interval, bits_of, within
from chainfold.synthesizer.frontends.acl.words import FULL, Words, as_address, is_netmask
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.match import masked

MAX_PAIRS = 100_000  # Of an exception and a prefix, where some mask has gaps.


class Prefix(NamedTuple):
    address: int
    mask: int


def matching(field: Field, conditions: list[Statement], system: Statement) -> Choice | None:
    """None if the conditions have no active value. `system` has the prefix lists."""
    problems = Problems()
    values = [(each.word, value) for each in conditions for value in each.values()]
    excepted: dict[Prefix, bool] = {}
    for keyword, value in values:
        with problems.noting():
            value.finish("except")
            is_except = value.get("except") is not None
            for prefix in _listed(value, system) if "list" in keyword else [_prefix(value)]:
                if excepted.setdefault(prefix, is_except) != is_except:
                    cause = f"a prefix of {quoted(value.word)} is both matched and excepted"
                    raise value.error(cause, "remove one of the two")
    problems.check()
    if not values:
        return None
    first = values[0][1]
    if not excepted:
        cause = f"the prefix list {quoted(first.word)} has no IPv4 prefix"
        raise first.error(
            cause, "add one, or deactivate the term, which could match all or nothing"
        )
    if all(is_netmask(prefix.mask) for prefix in excepted):
        return within(field, _by_longest_match(excepted))
    return [(masked(field, *prefix),) for prefix in _with_gaps(excepted, first)]


def _with_gaps(excepted: dict[Prefix, bool], first: Statement) -> list[Prefix]:
    """For masks with gaps. One is the longer only if it has all the bits of the other."""
    kept = [prefix for prefix, is_except in excepted.items() if not is_except]
    holes = [prefix for prefix, is_except in excepted.items() if is_except]
    pieces = kept
    for hole in holes:
        if len(holes) * len(pieces) > MAX_PAIRS:
            cause = "this list has too many exceptions beside a mask with gaps"
            raise first.error(cause, "give the exceptions a term of their own")
        if any(_overlap(hole, prefix) and prefix.mask & ~hole.mask for prefix in kept):
            cause = "an exception overlaps a mask with gaps, and neither is the longer"
            raise first.error(cause, "give the exceptions a term of their own")
        pieces = [piece for prefix in pieces for piece in _without(prefix, hole)]
    return pieces


def _overlap(one: Prefix, other: Prefix) -> bool:
    return not (one.address ^ other.address) & one.mask & other.mask


def _without(prefix: Prefix, hole: Prefix) -> Iterator[Prefix]:
    if not _overlap(prefix, hole):
        yield prefix
        return
    address, mask = prefix
    for bit in reversed(bits_of(hole.mask & ~mask)):
        mask |= bit
        yield Prefix(address | ~hole.address & bit, mask)
        address |= hole.address & bit


def _by_longest_match(excepted: dict[Prefix, bool]) -> list[Interval]:
    found: list[Interval] = []
    around = [(FULL, True)]  # The last address of each prefix that is open, and its `except`.
    position = 0

    def advance(end: int, is_except: bool) -> None:
        nonlocal position
        if position <= end and not is_except:
            is_joined = found and found[-1][1] + 1 == position
            found.append((found.pop()[0] if is_joined else position, end))
        position = max(position, end + 1)

    for prefix in sorted(excepted):
        while around[-1][0] < prefix.address:
            advance(*around.pop())
        advance(prefix.address - 1, around[-1][1])
        around.append((prefix.address | FULL ^ prefix.mask, excepted[prefix]))
    while around:
        advance(*around.pop())
    return found


def _prefix(value: Statement) -> Prefix:
    if _is_ipv6(value.word):
        cause = f"{quoted(value.word)} is an IPv6 address, in an IPv4 filter"
        raise value.error(cause, "move it to a filter of family inet6")
    address, slash, length = value.word.partition("/")
    if slash:
        address += ".0" * (3 - address.count("."))  # As in 10/8.
    number, mask = Words((), value.place).prefix(address + slash + length)
    if "." in length and not mask >> 31:
        cause = (
            f"the mask of {quoted(value.word)} looks like a wildcard, but a netmask belongs here"
        )
        raise value.error(cause, "write it as A/LENGTH")
    return Prefix(number & mask, mask)


def _is_ipv6(word: str) -> bool:
    try:
        return ":" in word and IPv6Interface(word) is not None
    except ValueError:
        return False


def _listed(name: Statement, system: Statement) -> list[Prefix]:
    members = system.get("policy-options", "prefix-list", name.word)
    if members is None:
        cause = f"the prefix list {quoted(name.word)} is not in this file, or is inactive"
        raise name.error(cause, "add the output of 'show configuration policy-options'")
    problems = Problems()
    found: list[Prefix] = []
    for member in members.each():
        with problems.noting():
            if member.word == "apply-path":
                found += map(_prefix, _at_path(member, system))
            elif not _is_ipv6(member.word):
                member.finish()
                found.append(_prefix(member))
    problems.check()
    return found


def _at_path(keyword: Statement, system: Statement) -> Iterator[Statement]:
    """The IPv4 addresses and prefixes that `apply-path` gathers from the configuration."""
    if (path := keyword.value()) is None:
        return
    path.finish()
    patterns = path.word.removesuffix(";").split()
    if not patterns or system.get(patterns[0]) is None:
        cause = f"this file has nothing of {quoted(path.word)}"
        raise path.error(cause, "give the whole configuration, or list the prefixes")
    reached = [system]
    for pattern in patterns:
        reached = [child for each in reached for child in each.each() if fits(child.word, pattern)]
    for value in reached:
        if ("/" in value.word and not _is_ipv6(value.word)) or as_address(value.word) is not None:
            yield value
        elif not _is_ipv6(value.word):
            cause = f"'apply-path' at line {path.place.line} finds {quoted(value.word)}"
            raise value.error(cause, "write an address there, or list the prefixes")

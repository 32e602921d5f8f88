"""Picks an ACL out of a Cisco-style configuration, and puts its entries in order."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.common.memo import remembered
from chainfold.synthesizer.frontends.acl.cisco import entries as cisco_entries
from chainfold.synthesizer.frontends.acl.cisco import interfaces
from chainfold.synthesizer.frontends.acl.cisco.config import (
    Block,
    Configuration,
    action_of,
    by_name,
    scan,
)
from chainfold.synthesizer.frontends.acl.cisco.groups import Groups
from chainfold.synthesizer.frontends.acl.cisco.interfaces import BOTH
from chainfold.synthesizer.frontends.acl.cisco.terminal import commands
from chainfold.synthesizer.frontends.acl.regions import (
    HAS_HEADER,
    LATER,
    Choice,
    FilterRule,
    Region,
    check_size,
    combine,
    size,
)
from chainfold.synthesizer.frontends.acl.words import Line, Words, listed

MAX_SEQUENCE = 2**32 - 1
MAX_EDIT_WORK = 5_000_000  # Entries gone over for `no` and `resequence` commands.

# Its words alone do not say what it matches.
_NAMES_MORE = re.compile(r"group|\bset\b", re.IGNORECASE)
_FRAGMENTS = "remove it, and start the list with 'deny ip any any fragments' or the like"
# Settings of a whole list that change its verdicts.
_SETTINGS = {"fragments": _FRAGMENTS, "fragment-rules": _FRAGMENTS, "ignore": "remove it"}


class _Entry(NamedTuple):
    permits: bool
    choices: list[Choice]
    place: Place


def read(
    lines: Iterable[Line],
    whole: Place,
    acl: str | None,
    interface: str | None,
    direction: str | None,
    sets: tuple[str, ...] = (),
) -> list[FilterRule]:
    found = _scanned(tuple(lines), whole)
    if acl is not None and interface is not None:
        raise ChainfoldError(whole, "both an ACL and an interface are named", "name only one")
    if direction is not None and (interface is None or direction not in ("in", "out")):
        cause = f"direction {quoted(direction)} selects nothing"
        raise ChainfoldError(whole, cause, "name an interface, and 'in' or 'out'")
    if interface is not None:
        chosen = interfaces.find(found.sections, interface, whole)
        _, binding = interfaces.only_filter(chosen, direction, whole)
        blocks = [_bound(found, name, binding.place) for name in binding.acls]
    else:
        blocks = [_only(found, whole) if acl is None else _named(found, acl, whole)]
    groups = Groups(found.groups, wildcards=blocks[0].kind == "nxos", sets=sets)
    entries = [entry for block in blocks for entry in _entries(block, groups)]
    return [rule for entry in entries for rule in _rules(entry)]


def ipv6_filters(
    lines: Iterable[Line],
    whole: Place,
    acl: str | None,
    interface: str | None,
    direction: str | None,
) -> tuple[Place | None, Place | None]:
    """A line that filters IPv6 on an interface where the ACL filters IPv4.

    The first is for packets that go the ACL's way, the second for those that go the other way.
    """
    found = _scanned(tuple(lines), whole)
    if interface is not None:
        chosen = interfaces.find(found.sections, interface, whole)
        uses = [(chosen, interfaces.only_filter(chosen, direction, whole)[0])]
    else:
        block = _only(found, whole) if acl is None else _named(found, acl, whole)
        uses = [
            (each, way)
            for each in interfaces.every(found.sections)
            for way in BOTH
            for binding in each.bound("ip", way)
            if any(by_name(name, found.acls) is block for name in binding.acls)
        ]
    along = (each.ipv6_filter(way) for each, way in uses)
    against = (each.ipv6_filter("out" if way == "in" else "in") for each, way in uses)
    return next(filter(None, along), None), next(filter(None, against), None)


@lru_cache(4)
def _scanned(lines: tuple[Line, ...], whole: Place) -> Configuration:
    """A file is asked for its filter, and then for what filters IPv6."""
    return scan(commands(lines), whole)


def _only(found: Configuration, whole: Place) -> Block:
    if len(found.acls) > 1:
        cause = f"there are {len(found.acls)} ACLs here"
        raise ChainfoldError(whole, cause, f"set 'acl' to one of {listed(found.acls)}")
    if found.acls:
        block = next(iter(found.acls.values()))
        if found.orphans and not block.fault:
            cause = f"this entry is outside ACL {quoted(block.name)}"
            remedy = "move it in, or set 'acl' to leave it out"
            raise ChainfoldError(found.orphans[0].place, cause, remedy)
        return block
    if not found.orphans:
        remedy = "give a Cisco configuration, iptables-save output or a ClassBench set"
        raise ChainfoldError(whole, "there are no IPv4 filter rules here", remedy)
    return found.loose


def _named(found: Configuration, name: str, place: Place) -> Block:
    if block := by_name(name, found.acls):
        return block
    remedy = f"the file has {listed(found.acls)}" if found.acls else "add its definition"
    raise ChainfoldError(place, f"there is no IPv4 ACL {quoted(name)}", remedy)


def _bound(found: Configuration, name: str, place: Place) -> Block:
    block = _named(found, name, place)
    if block.name != name and not block.fault:
        cause = (
            f"to the router, {quoted(name)} is not ACL {quoted(block.name)}, and permits everything"
        )
        raise ChainfoldError(place, cause, "write both names in the same letter case")
    return block


def _entries(block: Block, groups: Groups) -> list[_Entry]:
    """Carry out the block's commands, as the router would."""
    if block.fault:
        raise block.fault
    entries: dict[int, _Entry | None] = {}  # None is a remark that has taken a number.
    last = total = edits = 0
    # It reads from the cursor `words` of the loop below, so that an error names its line.
    by_words = remembered((_entry, block.kind), lambda _: _entry(words, block, groups))
    for command in block.commands:
        words = Words(command.words, command.place)
        removes = words.accept("no")
        number = words.number("a sequence number", MAX_SEQUENCE) if words.peek().isdigit() else None
        if words.accept("statistics", "counters"):
            continue
        if words.accept("remark"):
            if block.kind in ("xr", "nxos") and not removes:
                number = last + 10 if number is None else number
                replaces = block.kind == "xr" or number not in entries
                entries[number] = None if replaces else entries[number]
                last = max(last, number)
            continue
        if (removes and number in (None, last)) or words.peek() == "resequence":
            edits += len(entries)
        if edits > MAX_EDIT_WORK:
            cause = "the ACL is edited too often for its length"
            raise words.error(cause, "give the output of 'show running-config' instead")
        if removes and number is not None:
            entries.pop(number, None)
            last = max(entries, default=0) if number == last else last
            continue
        if words.accept("resequence"):
            start, step = (words.number("a step", MAX_SEQUENCE) if words else 10 for _ in range(2))
            entries = {start + n * (step or 1): entries[k] for n, k in enumerate(sorted(entries))}
            last = max(entries, default=0)
            continue
        if _NAMES_MORE.search(" ".join(command.words)):
            entry = _entry(words, block, groups)
        else:
            entry = by_words(command.words)._replace(place=command.place)
        total += max(size(entry.choices), 1)
        check_size(total, entry.place)
        if removes:
            entries = {n: e for n, e in entries.items() if not e or e[:2] != entry[:2]}
            last = max(entries, default=0)
            continue
        number = last + 10 if number is None else number
        if (other := entries.get(number)) and block.kind != "xr" and other[:2] != entry[:2]:
            cause = f"sequence number {number} is taken by line {other.place.line}"
            raise words.error(cause, f"renumber it, or put 'no {number}' first")
        entries[number], last = entry, max(last, number)
    if not any(entries.values()):
        cause = f"ACL {quoted(block.name)} has no entries"
        raise ChainfoldError(block.place, cause, "add 'permit ip any any' if all should pass")
    return [kept for number in sorted(entries) if (kept := entries[number])]


def _entry(words: Words, block: Block, groups: Groups) -> _Entry:
    cisco_entries.refuse_unsupported(words)
    word = words.take("'permit' or 'deny'")
    if word.lower() in _SETTINGS:
        cause = f"{quoted(word)} is a setting of the whole list, which cannot be compiled"
        raise words.error(cause, _SETTINGS[word.lower()])
    if (action := action_of(word)) is None:
        cause = f"{quoted(word)} does not start an ACL entry"
        raise words.error(cause, "write permit, deny or remark")
    return _Entry(action == "permit", cisco_entries.entry(words, block.kind, groups), words.place)


def _rules(entry: _Entry) -> Iterator[FilterRule]:
    """A permit that tests the transport header admits later fragments on its other tests alone.

    A deny that does so passes them on to the next entry ("Access Control Lists and IP Fragments").
    """
    output = 0 if entry.permits else None
    matches = combine(entry.choices, entry.place)
    for match in matches:
        yield FilterRule(Region(match), output, entry.place)
    if entry.permits:
        network_parts = dict.fromkeys(
            tuple(c for c in match[1:] if c.field.base != "transport")
            for match in matches
            if match[:1] == (HAS_HEADER,)
        )
        for part in network_parts:
            yield FilterRule(Region((LATER, *part)), output, entry.place)

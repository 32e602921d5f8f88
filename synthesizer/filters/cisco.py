"""Picks an ACL out of an IOS or IOS XR configuration, and puts its entries in order."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from chainfold.synthesizer.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.filters import cisco_entries
from chainfold.synthesizer.filters.cisco_config import (
    Binding,
    Block,
    Configuration,
    action_of,
    by_name,
    is_entry,
    scan,
)
from chainfold.synthesizer.filters.cisco_groups import Groups
from chainfold.synthesizer.filters.cisco_terminal import commands
from chainfold.synthesizer.filters.regions import (
    HAS_HEADER,
    LATER,
    Choice,
    FilterRule,
    Region,
    check_size,
    combine,
    size,
)
from chainfold.synthesizer.filters.words import Line, Words, listed

MAX_SEQUENCE = 2**32 - 1
MAX_EDIT_WORK = 5_000_000  # Entries gone over for `no` and `resequence` commands.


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
) -> list[FilterRule]:
    found = scan(commands(lines), whole)
    if acl is not None and interface is not None:
        raise ChainfoldError(whole, "both an ACL and an interface are named", "name only one")
    if direction is not None and (interface is None or direction not in ("in", "out")):
        cause = f"direction {quoted(direction)} selects nothing"
        raise ChainfoldError(whole, cause, "name an interface, and 'in' or 'out'")
    if interface is not None:
        binding = _binding(found, interface, direction, whole)
        blocks = [_named(found, name, binding.place) for name in binding.acls]
    else:
        blocks = [_only(found, whole) if acl is None else _named(found, acl, whole)]
    groups = Groups(found.groups)
    entries = [entry for block in blocks for entry in _entries(block, groups)]
    return [rule for entry in entries for rule in _rules(entry)]


def _only(found: Configuration, whole: Place) -> Block:
    loose = [command for command in found.loose.commands if is_entry(command.words)]
    if len(found.acls) > 1:
        cause = f"there are {len(found.acls)} ACLs here"
        raise ChainfoldError(whole, cause, f"set 'acl' to one of {listed(found.acls)}")
    if found.acls:
        block = next(iter(found.acls.values()))
        # Text that starts with an entry is a bare list, and the ACL may be meant to go on from it.
        if loose and loose[0] is found.loose.commands[0] and not block.fault:
            cause = f"this entry is outside ACL {quoted(block.name)}"
            raise ChainfoldError(loose[0].place, cause, "move it in, or set 'acl' to leave it out")
        return block
    if not loose:
        remedy = "give a Cisco configuration, iptables-save output or a ClassBench set"
        raise ChainfoldError(whole, "there are no IPv4 filter rules here", remedy)
    return found.loose


def _named(found: Configuration, name: str, place: Place) -> Block:
    if block := by_name(name, found.acls):
        return block
    remedy = f"the file has {listed(found.acls)}" if found.acls else "add its definition"
    raise ChainfoldError(place, f"there is no IPv4 ACL {quoted(name)}", remedy)


def _binding(found: Configuration, interface: str, direction: str | None, whole: Place) -> Binding:
    wanted = "".join(interface.split())
    names = [name for name in found.interfaces if name.lower() == wanted.lower()] or [
        name for name in found.interfaces if _abbreviates(wanted.lower(), name.lower())
    ]
    if len(names) != 1:
        filtered = names or [name for name, bound in found.interfaces.items() if bound]
        cause = f"interface {quoted(interface)} is {'ambiguous' if names else 'not in this file'}"
        remedy = f"name one of {listed(filtered)}" if filtered else "set 'acl' instead"
        raise ChainfoldError(whole, cause, remedy)
    bound = {way: binding for way, binding in found.interfaces[names[0]].items() if binding.acls}
    fitting = [binding for way, binding in bound.items() if direction in (None, way)]
    if len(fitting) == 1:
        return fitting[0]
    has = " and ".join(f"{quoted(' '.join(b.acls))} {way}" for way, b in sorted(bound.items()))
    if fitting:
        raise ChainfoldError(whole, f"{names[0]} has ACLs {has}", "set 'direction' to in or out")
    cause = f"{names[0]} has no {f'{direction}bound ' if direction else ''}ACL"
    raise ChainfoldError(whole, cause, f"it has {has}" if bound else "set 'acl' instead")


def _abbreviates(short: str, name: str) -> bool:
    """As "gi0/1" does "gigabitethernet0/1"."""
    letters, rest = re.split(r"(?=[0-9])|$", short, maxsplit=1)
    return bool(letters) and name.startswith(letters) and re.sub(r"^[^0-9]*", "", name) == rest


def _entries(block: Block, groups: Groups) -> list[_Entry]:
    """Carry out the block's commands, as the router would."""
    if block.fault:
        raise block.fault
    entries: dict[int, _Entry] = {}
    last = total = edits = 0
    for command in block.commands:
        words = Words(command.words, command.place)
        removes = words.accept("no")
        number = words.number("a sequence number", MAX_SEQUENCE) if words.peek().isdigit() else None
        if words.accept("remark", "statistics"):
            if block.kind == "xr" and not removes:  # There a remark takes a number of its own.
                last = max(last, last + 10 if number is None else number)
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
        entry = _entry(words, block, groups)
        total += max(size(entry.choices), 1)
        check_size(total, entry.place)
        if removes:
            entries = {n: other for n, other in entries.items() if other[:2] != entry[:2]}
            last = max(entries, default=0)
            continue
        number = last + 10 if number is None else number
        if number in entries and block.kind != "xr" and entries[number][:2] != entry[:2]:
            cause = f"sequence number {number} is taken by line {entries[number].place.line}"
            raise words.error(cause, f"renumber it, or put 'no {number}' first")
        entries[number], last = entry, max(last, number)
    if not entries:
        cause = f"ACL {quoted(block.name)} has no entries"
        raise ChainfoldError(block.place, cause, "add 'permit ip any any' if all should pass")
    return [entries[number] for number in sorted(entries)]


def _entry(words: Words, block: Block, groups: Groups) -> _Entry:
    cisco_entries.refuse_unsupported(words)
    word = words.take("'permit' or 'deny'")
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

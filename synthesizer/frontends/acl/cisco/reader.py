"""Picks an ACL out of a Cisco-style configuration."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from chainfold.common.errors import ChainfoldError, Place, Problems, quoted
from chainfold.synthesizer.frontends.acl.cisco import entries, interfaces
from chainfold.synthesizer.frontends.acl.cisco.config import Block, Configuration, by_name, scan
from chainfold.synthesizer.frontends.acl.cisco.groups import Groups
from chainfold.synthesizer.frontends.acl.cisco.interfaces import BOTH
from chainfold.synthesizer.frontends.acl.cisco.lists import AccessList
from chainfold.synthesizer.frontends.acl.cisco.rules import to_filter
from chainfold.synthesizer.frontends.acl.cisco.terminal import commands
from chainfold.synthesizer.frontends.acl.stages import Filter, Reflect
from chainfold.synthesizer.frontends.acl.words import Line, Words, listed


def read(
    lines: Iterable[Line],
    whole: Place,
    acl: str | None,
    interface: str | None,
    direction: str | None,
    sets: tuple[str, ...],
    periods: Mapping[str, bool],
    diversions: Mapping[str, int | None],
) -> Filter:
    found = _scanned(tuple(lines), whole)
    check_selection(whole, acl, interface, direction)
    problems = Problems()
    if interface is not None:
        chosen = interfaces.find(found.sections, interface, whole)
        _, binding = interfaces.only_filter(chosen, direction, whole, problems)
        blocks = []
        for name in binding.acls:
            with problems.noting():
                blocks.append(_bound(found, name, binding.place))
    else:
        blocks = [_only(found, whole, problems) if acl is None else _named(found, acl, whole)]
    groups = Groups(found.groups, any(block.kind == "nxos" for block in blocks), sets)
    context = entries.Context(groups, _reflexive_timeout(found, problems), periods, diversions)
    acls = []
    for block in blocks:
        with problems.noting():
            acls.append(AccessList(block, context))
    problems.check()
    return to_filter(acls)


def check_selection(
    whole: Place, acl: str | None, interface: str | None, direction: str | None
) -> None:
    if acl is not None and interface is not None:
        raise ChainfoldError(whole, "both an ACL and an interface are named", "name only one")
    if direction is not None and (interface is None or direction not in BOTH):
        cause = f"direction {quoted(direction)} selects nothing"
        raise ChainfoldError(whole, cause, "name an interface, and 'in' or 'out'")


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
        uses = [(chosen, interfaces.only_filter(chosen, direction, whole, Problems())[0])]
    else:
        block = _only(found, whole, Problems()) if acl is None else _named(found, acl, whole)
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


def _only(found: Configuration, whole: Place, problems: Problems) -> Block:
    if len(found.acls) > 1:
        cause = f"there are {len(found.acls)} ACLs here"
        raise ChainfoldError(whole, cause, f"set 'acl' to one of {listed(found.acls)}")
    if found.acls:
        block = next(iter(found.acls.values()))
        for orphan in () if block.faults else found.orphans:
            cause = f"this entry is outside ACL {quoted(block.name)}"
            remedy = "move it in, or set 'acl' to leave it out"
            problems.add(ChainfoldError(orphan.place, cause, remedy))
        return block
    if not found.orphans:
        remedy = (
            "give a Cisco or Junos configuration, iptables or nftables rules, or a ClassBench set"
        )
        raise ChainfoldError(whole, "there are no IPv4 filter rules here", remedy)
    return found.loose


def _named(found: Configuration, name: str, place: Place) -> Block:
    if block := by_name(name, found.acls):
        return block
    remedy = f"the file has {listed(found.acls)}" if found.acls else "add its definition"
    raise ChainfoldError(place, f"there is no IPv4 ACL {quoted(name)}", remedy)


def _bound(found: Configuration, name: str, place: Place) -> Block:
    block = _named(found, name, place)
    if block.name != name and not block.faults:
        cause = (
            f"to the router, {quoted(name)} is not ACL {quoted(block.name)}, and permits everything"
        )
        raise ChainfoldError(place, cause, "write both names in the same letter case")
    return block


def _reflexive_timeout(found: Configuration, problems: Problems) -> int:
    seconds = Reflect.timeout
    if command := found.reflexive_timeout:
        with problems.noting():
            words = Words(command.words[3:], command.place)
            seconds = entries.timeout(words)
            words.finish()
    return seconds

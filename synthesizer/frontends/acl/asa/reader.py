"""Picks the lists that judge one direction out of an ASA's configuration, and adds the ASA's state.

An ASA's list judges only the first packet of a TCP or UDP connection. ICMP has connections only if it
is inspected, and other protocols have none, so the list judges each of their packets.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from chainfold.common.errors import ChainfoldError, Place, Problems, quoted
from chainfold.synthesizer.frontends.acl import names
from chainfold.synthesizer.frontends.acl.asa import lists
from chainfold.synthesizer.frontends.acl.asa.config import Block, Configuration, scan
from chainfold.synthesizer.frontends.acl.asa.device import GLOBAL, Device
from chainfold.synthesizer.frontends.acl.asa.entries import Context, entry
from chainfold.synthesizer.frontends.acl.asa.objects import Objects
from chainfold.synthesizer.frontends.acl.cisco.reader import check_selection
from chainfold.synthesizer.frontends.acl.cisco.terms import is_protocol
from chainfold.synthesizer.frontends.acl.regions import (
    MAX_RULES,
    Choice,
    FilterRule,
    Region,
    check_size,
    combine,
    icmp_message,
    size,
    test,
    within,
)
from chainfold.synthesizer.frontends.acl.stages import Filter, in_states
from chainfold.synthesizer.frontends.acl.words import Line, Words, listed
from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.fields import ICMP, SPORT, TCP, TCP_FLAGS, UDP
from chainfold.synthesizer.model.match import masked

_ICMP_ERRORS = 3, 4, 5, 11, 12
_IPV6 = re.compile(
    r"\s*(?:ipv6 (?:address|enable|access-list)|access-list \S+ (?!(?:line \S+ )?remark).*(?:any6|::))",
    re.I,
)


def read(
    lines: Iterable[Line],
    whole: Place,
    acl: str | None,
    interface: str | None,
    direction: str | None,
    sets: tuple[str, ...],
    periods: Mapping[str, bool],
) -> Filter:
    check_selection(whole, acl, interface, direction)
    found = scan(lines)
    device, problems = Device(found), Problems()
    last: list[FilterRule] = []
    if interface is not None:
        where = [device.find(interface, whole)]
        device.note_refusals(where[0], problems)
        blocks = _bound(found, device, where[0], direction or "in", problems)
        if not blocks and not problems:
            last = [_by_level(device, where[0], direction or "in", whole)]
    else:
        blocks = [_only(found, whole) if acl is None else _named(found, acl, whole)]
        where = [
            name for (name, _), bound in device.bindings.items() if bound.acl == blocks[0].name
        ]
    context = Context(Objects(found), device, found.names, sets, periods)
    rules = _rules(blocks, context, problems)
    inspected = device.inspections(where)
    stateful = _connections(inspected, Place(whole.file))
    return Filter(([*stateful, *rules, *last],), warnings=tuple(_warnings(inspected)))


def ipv6_filter(lines: Iterable[Line]) -> Place | None:
    """A line that shows the ASA to carry IPv6. Its lists and its state then judge that too."""
    return next((place for text, place in lines if _IPV6.match(text)), None)


def _only(found: Configuration, whole: Place) -> Block:
    if len(found.acls) == 1:
        return next(iter(found.acls.values()))
    if not found.acls:
        raise ChainfoldError(whole, "there are no access lists here", "add one, or set 'interface'")
    cause = f"there are {len(found.acls)} ACLs here"
    raise ChainfoldError(whole, cause, f"set 'interface', or 'acl' to one of {listed(found.acls)}")


def _named(found: Configuration, name: str, place: Place) -> Block:
    if name not in found.acls:
        remedy = f"the file has {listed(found.acls)}" if found.acls else "add its definition"
        raise ChainfoldError(place, f"there is no ACL {quoted(name)}", remedy)
    return found.acls[name]


def _bound(
    found: Configuration, device: Device, name: str, way: str, problems: Problems
) -> list[Block]:
    """A packet that enters meets the interface's own list, and then the global one."""
    blocks = []
    for binding in filter(None, map(device.bindings.get, [(name, way), (GLOBAL, way)])):
        with problems.noting():
            blocks.append(_named(found, binding.acl, binding.place))
    return blocks


def _by_level(device: Device, name: str, way: str, whole: Place) -> FilterRule:
    """Where no list is bound, connections pass from a higher security level to a lower one."""
    if way == "out":
        cause = (
            f"interface {quoted(name)} has no outbound ACL, and an ASA judges packets as they enter"
        )
        remedy = "name the interface by which they enter, and set 'direction' to in"
        raise ChainfoldError(whole, cause, remedy)
    if (passes := device.passes_by_level(name)) is None:
        cause = f"interface {quoted(name)} has no ACL, so what passes depends on where it leaves"
        raise ChainfoldError(whole, cause, "bind a list to it with 'access-group'")
    return FilterRule(Region(), 0 if passes else None, device.interfaces[name].place or whole)


def _rules(blocks: Sequence[Block], context: Context, problems: Problems) -> list[FilterRule]:
    read: list[tuple[bool, list[Choice], Place]] = []
    total = 0
    for block in blocks:
        for fault in block.faults:
            problems.add(fault)
        for words, _, place in lists.entries(block, problems):
            with problems.noting():
                permits, choices = entry(Words(words, place), context)
                read.append((permits, choices, place))
                total += size(choices)
                check_size(total, place)
            if total > MAX_RULES:
                problems.check()
    problems.check()
    return [
        FilterRule(Region(match), 0 if permits else None, place)
        for permits, choices, place in read
        for match in combine(choices, place)
    ]


def _connections(inspected: Mapping[str, Place], whole: Place) -> Iterator[FilterRule]:
    """What an ASA decides before any list."""

    def rules(state: State, output: int | None, place: Place, *choices: Choice) -> list[FilterRule]:
        matches = combine([[(in_states([state]),)], *choices], place)
        return [FilterRule(Region(match), output, place) for match in matches]

    tcp_or_udp, icmp = is_protocol(TCP) + is_protocol(UDP), is_protocol(ICMP)
    ack = names.TCP_FLAGS["ack"]
    yield from rules(State.ESTABLISHED, 0, whole, tcp_or_udp)
    yield from rules(State.INVALID, None, whole, tcp_or_udp)
    # Only a SYN opens a connection. Linux would also pick one up from a stray ACK.
    yield from rules(State.NEW, None, whole, is_protocol(TCP), [test(masked(TCP_FLAGS, ack, ack))])
    if place := inspected.get("icmp"):
        yield from rules(State.ESTABLISHED, 0, place, icmp)
        yield from rules(State.INVALID, None, place, icmp, within(SPORT, [icmp_message(0, None)]))
    if place := inspected.get("icmp error"):
        errors = within(SPORT, [icmp_message(kind, None) for kind in _ICMP_ERRORS])
        yield from rules(State.RELATED, 0, place, icmp)
        yield from rules(State.INVALID, None, place, icmp, errors)


def _warnings(inspected: Mapping[str, Place]) -> Iterator[tuple[Place, str]]:
    others = {
        what: place for what, place in inspected.items() if what not in ("icmp", "icmp error")
    }
    if others:
        text = (
            f"the inspection of {listed(others)} is not carried out, so no payload is checked;"
            " a connection that it would have admitted needs an entry of its own"
        )
        yield min(others.values()), text

"""The match conditions of a term. A packet must meet all of them, and one value of each.

Junos reads ports, flags and ICMP types at their place in the packet, whatever the protocol is.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from chainfold.common.errors import Problems, quoted
from chainfold.synthesizer.frontends.acl.junos import addresses, bits, names
from chainfold.synthesizer.frontends.acl.junos.config import Statement
from chainfold.synthesizer.frontends.acl.masks import masks_of
from chainfold.synthesizer.frontends.acl.regions import (
    HAS_HEADER,
    LATER,
    Choice,
    Interval,
    gaps,
    test,
    within,
)
from chainfold.synthesizer.frontends.acl.words import Words
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import DPORT, DST, FRAGMENT, SPORT, SRC, TCP_FLAGS
from chainfold.synthesizer.model.match import between, blocks, equal, masked


class Setting(NamedTuple):
    """Where a filter is."""

    system: Statement  # The whole configuration, or a logical system.
    in_interface: str | None  # The logical interface that its packets came in by.
    diversions: Mapping[
        str, int | None
    ]  # The output for each routing instance, next hop and so on.


class _Number(NamedTuple):
    what: str
    most: int
    names: Mapping[str, int]
    matching: Callable[[list[Interval]], Choice]


def _either_port(spans: list[Interval]) -> Choice:
    return within(SPORT, spans) + within(DPORT, spans)


def _icmp_types(spans: list[Interval]) -> Choice:
    return within(SPORT, [(low << 8, high << 8 | 255) for low, high in spans])


def _icmp_codes(spans: list[Interval]) -> Choice:
    return [test(masked(SPORT, *block)) for span in spans for block in blocks(*span, 8)]


def _precedences(spans: list[Interval]) -> Choice:
    return within(fields.DSCP, [(low << 3, high << 3 | 7) for low, high in spans])


def _offsets(spans: list[Interval]) -> Choice:
    found: Choice = []
    for low, high in spans:
        if low == 0:
            found.append((HAS_HEADER,))
        if low <= 1 and high == fields.OFFSET_BITS:
            found.append((LATER,))
        elif high:
            for more in 0, fields.MORE_FRAGMENTS:
                found.append((LATER, between(FRAGMENT, more | max(low, 1), more | high)))
    return found


_PROTOCOL = _Number("a protocol", 255, names.PROTOCOLS, partial(within, fields.PROTO))
_NUMBERS = {
    "protocol": _PROTOCOL,
    "ip-protocol": _PROTOCOL,
    "port": _Number("a port", 0xFFFF, names.PORTS, _either_port),
    "source-port": _Number("a port", 0xFFFF, names.PORTS, partial(within, SPORT)),
    "destination-port": _Number("a port", 0xFFFF, names.PORTS, partial(within, DPORT)),
    "icmp-type": _Number("an ICMP type", 255, names.ICMP_TYPES, _icmp_types),
    "icmp-code": _Number("an ICMP code", 255, names.ICMP_CODES, _icmp_codes),
    "dscp": _Number("a DSCP", 63, names.DSCP, partial(within, fields.DSCP)),
    "precedence": _Number("a precedence", 7, names.PRECEDENCE, _precedences),
    "ttl": _Number("a TTL", 255, {}, partial(within, fields.TTL)),
    "packet-length": _Number("a length", 0xFFFF, {}, partial(within, fields.TOTAL_LENGTH)),
    "fragment-offset": _Number("an offset", fields.OFFSET_BITS, {}, _offsets),
}
_SYN, _RST, _ACK = (names.TCP_FLAGS[name] for name in ("syn", "rst", "ack"))
_FLAGS: dict[str, Choice] = {
    "tcp-established": [test(masked(TCP_FLAGS, bit, bit)) for bit in (_ACK, _RST)],
    "tcp-initial": [test(masked(TCP_FLAGS, _SYN, _SYN | _ACK))],
    "is-fragment": [(LATER,)],
    "first-fragment": [(equal(FRAGMENT, fields.MORE_FRAGMENTS),)],
}


def choices_of(term: Statement, setting: Setting) -> list[Choice]:
    problems = Problems()
    found: list[Choice | None] = []
    conditions = term.each("from")
    for side, own in ("source", (SRC,)), ("destination", (DST,)), ("", (SRC, DST)):
        lists = [each for each in conditions if names.ADDRESS_LISTS.get(each.word) == side]
        with problems.noting():
            sides = [addresses.matching(field, lists, setting.system) for field in own]
            found.append(None if None in sides else [m for each in sides for m in each or ()])
    for condition in conditions:
        with problems.noting():
            if condition.word not in names.ADDRESS_LISTS:
                found.append(_choice(condition, setting))
            opposite = term.get("from", f"{condition.word}-except")
            if opposite and opposite.each() and condition.each():
                cause = f"a term cannot have both '{condition.word}' and '{opposite.word}'"
                raise opposite.error(cause, "remove one")
    problems.check()
    return [choice for choice in found if choice is not None]


def _choice(condition: Statement, setting: Setting) -> Choice | None:
    """None if the condition holds for every packet."""
    keyword = condition.word
    if keyword in _FLAGS or keyword in names.HINTS:
        condition.finish()
        return _FLAGS.get(keyword)
    if number := _NUMBERS.get(keyword.removesuffix("-except")):
        if number.what == "a DSCP":
            number = number._replace(names={**number.names, **_dscp_aliases(setting.system)})
        spans = [_span(value, number) for value in condition.values()]
        others = gaps(spans, number.most)
        wanted = others if keyword.endswith("-except") else gaps(others, number.most)
        return number.matching(wanted) if spans else None
    if keyword in ("tcp-flags", "fragment-flags"):
        return _flags(condition)
    if keyword in ("interface", "interface-set"):
        return _interfaces(condition, setting)
    if keyword == "ip-options" and condition.get("any"):
        return [(between(fields.IHL, 6),)]
    if keyword == "ip-options":
        cause = "a firewall sees whether a packet has IP options, but not which"
        raise condition.error(cause, "write 'ip-options any' if that will do")
    cause = f"the match condition {quoted(keyword)} is not supported"
    raise condition.error(cause, "match on addresses or headers instead, or deactivate the term")


def _dscp_aliases(system: Statement) -> dict[str, int]:
    aliases = system.each("class-of-service", "code-point-aliases", "dscp")
    values = ((alias.word.lower(), alias.value()) for alias in aliases)
    return {name: int(v.word, 2) for name, v in values if v and re.fullmatch("[01]{6}", v.word)}


def _span(value: Statement, number: _Number) -> Interval:
    """One value, or LOW-HIGH. A name may have a dash of its own."""
    text = value.word
    if dash := value.get("-"):
        end = dash.value()
        text, value = f"{text}-{end.word if end else ''}", end or value
    value.finish()
    words = Words((text,), value.place)

    def read(word: str) -> int:
        if number.what == "a DSCP" and re.fullmatch("b[01]{6}", word):
            return int(word[1:], 2)
        return words.number(number.what, number.most, number.names, word)

    for cut in (n for n, letter in enumerate(text[:80]) if letter == "-"):
        low, high = text[:cut], text[cut + 1 :]
        if all(end in number.names or end[:1].isdigit() for end in (low, high)):
            return words.ordered(read(low), read(high))
    return read(text), read(text)


def _flags(condition: Statement) -> Choice | None:
    if (value := condition.value()) is None:
        return None
    value.finish()
    if condition.word == "tcp-flags":
        holding = bits.values_of(value.word, names.TCP_FLAGS, value.place)
        return [test(masked(TCP_FLAGS, *pair)) for pair in masks_of(holding, 8)]
    holding = bits.values_of(value.word, names.FRAGMENT_FLAGS, value.place)
    return [
        (
            masked(fields.IP_FLAGS, flags >> 2, mask >> 2),
            masked(FRAGMENT, flags << 12, mask << 12 & fields.MORE_FRAGMENTS),
        )
        for flags, mask in masks_of(holding, 8)
    ]


def _interfaces(condition: Statement, setting: Setting) -> Choice | None:
    patterns = list(_interface_names(condition, setting.system))
    if not condition.values():
        return None
    if setting.in_interface is None:
        cause = "this term tests the interface that a packet came in by"
        raise condition.error(cause, "set 'in_interface' to its name, such as ge-0/0/0.0")
    own = with_unit(setting.in_interface)
    return [()] if any(fnmatchcase(own, with_unit(each)) for each in patterns) else []


def _interface_names(condition: Statement, system: Statement) -> Iterator[str]:
    for value in condition.values():
        value.finish()
        if condition.word == "interface":
            yield value.word
        elif members := system.get("firewall", "interface-set", value.word):
            yield from (member.word for member in members.each())
        else:
            raise value.error(f"there is no interface set {quoted(value.word)}", "add it")


def with_unit(name: str) -> str:
    """To Junos, an interface with no unit is its unit 0."""
    return name if "." in name or name.endswith("*") else f"{name}.0"

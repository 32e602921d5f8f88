"""The terms that ACL entries and object groups share: protocols, comparisons, ICMP messages."""

from collections.abc import Mapping

from chainfold.common.errors import quoted
from chainfold.synthesizer.frontends.acl import names
from chainfold.synthesizer.frontends.acl.regions import Choice, Interval, gaps, icmp_message, within
from chainfold.synthesizer.frontends.acl.words import FULL, Words, as_number, is_netmask
from chainfold.synthesizer.model.fields import PROTO, SPORT, Field
from chainfold.synthesizer.model.match import equal

OPERATORS = ("eq", "neq", "lt", "gt", "range")


def protocol(words: Words) -> int | None:
    """The protocol's number, or None for all of IP, which is also what IOS makes of 0."""
    if words.accept("ip", "ipv4"):
        return None
    return words.number("a protocol", 255, names.CISCO_PROTOCOLS) or None


def wildcard(words: Words, address: int) -> int:
    """Read the wildcard that follows `address`, and return the mask of the bits that must match.

    "10.1.0.0 255.255.0.0" is a network to PIX and to most people. As a wildcard it would ignore all
    that the address says.
    """
    ignored = words.address("a wildcard mask")
    if address and is_netmask(ignored) and not address & ~ignored:
        cause = "this mask looks like a netmask, as on PIX and ASA, but a wildcard belongs here"
        remedy = (
            "write it as A/LENGTH, or with 0.0.0.0 if a wildcard is meant, or set 'format' to asa"
        )
        raise words.error(cause, remedy)
    if not address and not ignored:
        cause = "'0.0.0.0 0.0.0.0' is every address on PIX and ASA, but only one on IOS"
        raise words.error(cause, "write 'any' or 'host 0.0.0.0', or set 'format' to asa")
    return FULL ^ ignored


def time_range(words: Words, periods: Mapping[str, bool]) -> Choice:
    """Reads a time range's name. `periods` says which of them the chain takes to be active."""
    name = words.take("the name of a time range")
    if name not in periods:
        cause = (
            f"'time-range' cannot be compiled, because {quoted(name)} depends on the time of day"
        )
        remedy = "say under 'time_ranges' whether it is active, and apply a chain for each period"
        raise words.error(cause, remedy)
    return [()] if periods[name] else []


def is_protocol(number: int | None) -> Choice:
    return [() if number is None else (equal(PROTO, number),)]


def comparison(
    words: Words, what: str, most: int, known: Mapping[str, int] | None = None
) -> list[Interval]:
    """An operator and its values, or one value alone. `eq` and `neq` take several."""
    operator = words.accept(*OPERATORS)
    first = words.number(what, most, known)
    if operator == "range":
        return [words.ordered(first, words.number(what, most, known))]
    if operator in ("lt", "gt"):
        return [(0, first - 1) if operator == "lt" else (first + 1, most)]
    values = [first]
    while operator and is_value(words.peek(), known or {}):
        values.append(words.number(what, most, known))
    points = [(value, value) for value in values]
    return gaps(points, most) if operator == "neq" else points


def is_value(word: str, known: Mapping[str, object]) -> bool:
    return word in known or as_number(word) is not None


def ports(words: Words, field: Field) -> Choice:
    return within(field, comparison(words, "a port", 0xFFFF, names.CISCO_PORTS))


def icmp(words: Words) -> Choice:
    if words.peek() in names.CISCO_ICMP:
        kind, code = names.CISCO_ICMP[words.take("an ICMP message").lower()]
    else:
        kind = words.number("an ICMP type", 255)
        code = words.number("an ICMP code", 255) if words.peek().isdigit() else None
    return within(SPORT, [icmp_message(kind, code)])

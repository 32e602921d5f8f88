"""The terms that an ASA's entries and objects share: addresses, protocols, ports and ICMP types.

An IPv6 address matches no packet here, so it is the empty choice.
"""

from collections.abc import Mapping
from ipaddress import IPv6Network

from chainfold.common.errors import quoted
from chainfold.synthesizer.frontends.acl import names
from chainfold.synthesizer.frontends.acl.cisco.terms import OPERATORS, is_protocol, is_value
from chainfold.synthesizer.frontends.acl.regions import Choice, combine, gaps, icmp_message, within
from chainfold.synthesizer.frontends.acl.words import Words
from chainfold.synthesizer.model.fields import DPORT, ICMP, SPORT, TCP, UDP, Field
from chainfold.synthesizer.model.match import equal, masked

ICMP6 = 58
ICMP_TYPES = {name: kind for name, (kind, code) in names.CISCO_ICMP.items() if code is None}


def network(words: Words, field: Field, aliases: Mapping[str, str]) -> Choice:
    """Reads `host A`, `range A B` or `A MASK`. `aliases` has the addresses that have a `name`."""

    def take(what: str) -> str:
        word = words.take(what)
        return aliases.get(word, word)

    if words.accept("fqdn"):
        cause = "a host's name cannot be compiled, because its addresses come from DNS"
        raise words.error(cause, "write the addresses, or keep them in an address set")
    form = words.accept("host", "range")
    first = take("an address")
    last = take("the range's last address") if form == "range" else first
    if ":" in first:
        _check_ipv6(words, first)
        return []
    address = words.address("an IPv4 address, or a name that this file gives one", first)
    if form == "host":
        return [(equal(field, address),)]
    if form == "range":
        return within(field, [words.ordered(address, words.address(word=last))])
    mask = words.address("a netmask", take("a netmask"))
    if (address or mask) and not mask >> 31:
        cause = "this mask looks like a wildcard, as on IOS, but an ASA takes a netmask"
        raise words.error(cause, "write it as in '10.0.0.0 255.255.255.0'")
    return [(masked(field, address, mask),)]


def _check_ipv6(words: Words, text: str) -> None:
    try:
        IPv6Network(text, strict=False)
    except ValueError:
        raise words.error(f"{quoted(text)} is not an address", "correct it") from None


def protocols(words: Words) -> Choice:
    if words.accept("tcp-udp"):
        return is_protocol(TCP) + is_protocol(UDP)
    return is_protocol(words.number("a protocol", 255, names.ASA_PROTOCOLS) or None)


def has_ports(choice: Choice) -> bool:
    return all([match] in map(is_protocol, names.WITH_PORTS) for match in choice)


def ports(words: Words, field: Field) -> Choice:
    if not (operator := words.accept(*OPERATORS)):
        cause = f"{quoted(words.take('a comparison'))} does not compare ports"
        raise words.error(cause, f"write one of {', '.join(OPERATORS)}")
    port = words.number("a port", 0xFFFF, names.ASA_PORTS)
    if operator == "range":
        return within(field, [words.ordered(port, words.number("a port", 0xFFFF, names.ASA_PORTS))])
    if operator == "neq":
        return within(field, gaps([(port, port)], 0xFFFF))
    spans = {"eq": (port, port), "lt": (0, port - 1), "gt": (port + 1, 0xFFFF)}
    return within(field, [spans[operator]])


def icmp(words: Words) -> Choice:
    kind = words.number("an ICMP type", 255, ICMP_TYPES)
    code = words.number("an ICMP code", 255) if words.peek().isdigit() else None
    return within(SPORT, [icmp_message(kind, code)])


def message(words: Words, protocol: Choice) -> Choice:
    """The ICMP type and code that may follow, or the choice that always holds."""
    if protocol == is_protocol(ICMP) and is_value(words.peek(), ICMP_TYPES):
        return icmp(words)
    if protocol == is_protocol(ICMP6) and words.peek() not in ("", "log", "time-range"):
        words.take("an ICMPv6 type")
        if words.peek().isdigit():
            words.take("an ICMPv6 code")
        return []
    return [()]


def service(words: Words) -> Choice:
    """Reads what follows `service` or `service-object`."""
    protocol = protocols(words)
    choices = [protocol, message(words, protocol)]
    if has_ports(protocol):
        if words.accept("source"):
            choices.append(ports(words, SPORT))
        if words.accept("destination") or words:
            choices.append(ports(words, DPORT))
    return combine(choices, words.place)

"""What one entry of an ASA's list matches."""

from collections.abc import Mapping
from typing import NamedTuple

from chainfold.common.errors import quoted
from chainfold.synthesizer.frontends.acl.asa import terms
from chainfold.synthesizer.frontends.acl.asa.device import Device
from chainfold.synthesizer.frontends.acl.asa.objects import Objects
from chainfold.synthesizer.frontends.acl.cisco.terms import OPERATORS, is_protocol, time_range
from chainfold.synthesizer.frontends.acl.regions import Choice, in_set
from chainfold.synthesizer.frontends.acl.words import Words
from chainfold.synthesizer.model.fields import DPORT, DST, ICMP, PROTO, SPORT, SRC, Field
from chainfold.synthesizer.model.match import equal

LOG_LEVELS = (
    "emergencies", "alerts", "critical", "errors", "warnings", "notifications", "informational",
    "debugging", "disable", "default", *"01234567",
)  # fmt: skip
_USER = "depends on who has logged in", "write the users' addresses"
_TAG = "depends on a TrustSec tag", "write the group's addresses"
_REFUSED = {
    **dict.fromkeys(("user", "user-group", "object-group-user"), _USER),
    **dict.fromkeys(("security-group", "object-group-security"), _TAG),
    "object-group-network-service": ("depends on DNS", "write the addresses and ports"),
    "advanced": ("leaves the verdict to Firepower's Snort", "write an 'extended' entry"),
}


class Context(NamedTuple):
    """What an entry's meaning depends on, besides its words."""

    objects: Objects
    device: Device
    aliases: Mapping[str, str]  # The addresses that have a `name`.
    sets: tuple[str, ...]
    periods: Mapping[str, bool]  # Whether each time range is active.


def entry(words: Words, context: Context) -> tuple[bool, list[Choice]]:
    """Whether the entry permits, and the tests that a packet must all pass."""
    _refuse_unsupported(words)
    is_standard = words.accept("extended", "standard") == "standard"
    if not (action := words.accept("permit", "deny")):
        cause = f"{quoted(words.take('permit or deny'))} does not start an ACL entry"
        raise words.error(cause, "write 'extended permit', 'extended deny' or 'remark'")
    # Unlike a router's, an ASA's standard list is about destinations.
    choices = [_addresses(words, DST, context)] if is_standard else _extended(words, context)
    while option := words.accept("log", "time-range"):
        if option == "log":
            words.accept(*LOG_LEVELS)
            if words.accept("interval"):
                words.number("an interval in seconds", 600)
        elif all(choices):
            choices.append(time_range(words, context.periods))
        else:  # An entry for IPv6 matches nothing at any time.
            words.take("the name of a time range")
    words.finish()
    return action == "permit", choices


def _refuse_unsupported(words: Words) -> None:
    if (word := words.peek()) in _REFUSED:
        why, remedy = _REFUSED[word]
        raise words.error(f"'{word}' cannot be compiled, because it {why}", remedy)


def _extended(words: Words, context: Context) -> list[Choice]:
    objects = context.objects
    if what := words.accept("object", "object-group"):
        protocol = objects.named(words, what, ("service", "protocol"), PROTO)
    else:
        protocol = terms.protocols(words)
    choices = [protocol]
    for address, port in (SRC, SPORT), (DST, DPORT):
        choices.append(_addresses(words, address, context))
        # After the source, only a group's kind tells whether it has ports or destinations.
        is_group = words.peek() == "object-group"
        if address is SRC and is_group and objects.kind_of_group(words.second()) != "port":
            continue
        if is_group and address is DST and protocol == is_protocol(ICMP):
            choices.append(
                objects.named(words, words.accept("object-group"), ("icmp-type",), SPORT)
            )
        elif is_group or words.peek() in OPERATORS:
            if not terms.has_ports(protocol):
                cause = "the entry tests ports, but its protocol has none, or has its own"
                raise words.error(cause, "name tcp or udp")
            if words.accept("object-group"):
                choices.append(objects.named(words, "object-group", ("port",), port))
            else:
                choices.append(terms.ports(words, port))
        elif address is DST:
            choices.append(terms.message(words, protocol))
    return choices


def _addresses(words: Words, field: Field, context: Context) -> Choice:
    _refuse_unsupported(words)
    if word := words.accept("any", "any4", "any6"):
        return [] if word == "any6" else [()]
    if what := words.accept("object", "object-group"):
        return context.objects.named(words, what, ("network",), field)
    if words.accept("set"):
        return [in_set(words, words.take("the name of an address set"), field, context.sets)]
    if words.accept("interface"):
        name = words.take("the name of an interface")
        if (address := context.device.address_of(name)) is None:
            cause = f"this file gives interface {quoted(name)} no fixed address"
            raise words.error(cause, "write 'host' and the address")
        return [(equal(field, address),)]
    return terms.network(words, field, context.aliases)

"""Words a match as an operator would: protocols, prefixes, ports, flags and ICMP types."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address
from typing import NamedTuple

from chainfold.common import protocol_names
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.match import Condition, Match, exact_value, masked

_LABELS = {
    fields.IN_PORT: "entry port", fields.LENGTH: "frame length", fields.ETH_TYPE: "EtherType",
    fields.ETH_DST: "destination MAC", fields.ETH_SRC: "source MAC", fields.VERSION: "IP version",
    fields.IHL: "IP header words", fields.DSCP: "DSCP", fields.ECN: "ECN",
    fields.TOTAL_LENGTH: "IP length", fields.IDENTIFICATION: "IP identification",
    fields.TTL: "TTL", fields.PROTO: "protocol", fields.SRC: "source", fields.DST: "destination",
    fields.SPORT: "source port", fields.DPORT: "destination port",
}  # fmt: skip
_ETHERNET = (fields.ETH_DST, fields.ETH_SRC, fields.ETH_TYPE)
_ARP = 0x0806

# A plan has no fields for these, and tests them through whichever of its fields lie there.
_ARP_HARDWARE = Field("ARP hardware", 0, 16, "frame", 8 * 14)
_ARP_PROTOCOL = Field("ARP protocol", 0, 16, "frame", 8 * 16)
_ARP_OPERATION = Field("ARP operation", 0, 16, "frame", 8 * 20)
_ARP_SENDER = Field("ARP sender", 0, 32, "frame", 8 * 28)
_ARP_TARGET = Field("ARP target", 0, 32, "frame", 8 * 38)
_ARP_FIELDS = (
    _ARP_HARDWARE,
    _ARP_PROTOCOL,
    Field("ARP hardware length", 0, 8, "frame", 8 * 18),
    Field("ARP protocol length", 0, 8, "frame", 8 * 19),
    _ARP_OPERATION,
    _ARP_SENDER,
    _ARP_TARGET,
)
_ICMP_TYPE = Field("ICMP type", 0, 8, "transport", 0)
_QUOTED_SOURCE = Field("quoted source", 0, 32, "transport", 8 * 20)
_QUOTED_DESTINATION = Field("quoted destination", 0, 32, "transport", 8 * 24)
_ICMP_FIELDS = (
    _ICMP_TYPE,
    Field("ICMP code", 0, 8, "transport", 8),
    _QUOTED_SOURCE,
    _QUOTED_DESTINATION,
)

_ADDRESSES = (fields.SRC, fields.DST, _ARP_SENDER, _ARP_TARGET, _QUOTED_SOURCE, _QUOTED_DESTINATION)
_NAMES = {
    fields.PROTO: {number: name for name, number in protocol_names.PROTOCOLS.items()},
    fields.ETH_TYPE: {fields.IPV4: "IPv4", _ARP: "ARP", 0x86DD: "IPv6"},
    _ICMP_TYPE: {number: name for name, number in protocol_names.ICMP_TYPES.items()},
    _ARP_HARDWARE: {1: "Ethernet"},
    _ARP_PROTOCOL: {fields.IPV4: "IPv4"},
    _ARP_OPERATION: {1: "request", 2: "reply"},
}
_FLAGS = {
    fields.TCP_FLAGS: ("TCP flags", protocol_names.TCP_FLAGS | {"ece": 64, "cwr": 128}),
    fields.IP_FLAGS: ("IP flags", {"df": 1, "reserved": 2}),
}


class Term(NamedTuple):
    label: str
    values: tuple[str, ...]  # Any one of them will do.


Terms = tuple[Term, ...]


def terms_of(match: Match, within: Match, ports: Sequence[str], is_ip: bool) -> Terms:
    """`within` is what else is known of the packets, and `ports` are the chain's."""
    known = (*match, *within)
    if not is_ip:
        match = _regrouped(
            match, _ARP_FIELDS if exact_value(known, fields.ETH_TYPE) == _ARP else ()
        )
    elif exact_value(known, fields.PROTO) == fields.ICMP:
        match = _regrouped(match, _ICMP_FIELDS)
    found = [Term(_label(c.field, is_ip), (_values(c, ports, is_ip),)) for c in match]
    return tuple(sorted(found, key=lambda term: term.label != "protocol"))


def joined(first: Terms, second: Terms) -> Terms | None:
    """One match for the packets of both, if they differ in at most one field."""
    if [term.label for term in first] != [term.label for term in second]:
        return None
    pairs = list(zip(first, second, strict=True))
    if sum(one != other for one, other in pairs) > 1:
        return None
    return tuple(Term(a.label, tuple(dict.fromkeys(a.values + b.values))) for a, b in pairs)


def value_text(field: Field, value: int) -> str:
    if field in _ADDRESSES:
        return str(IPv4Address(value))
    if field in (fields.ETH_SRC, fields.ETH_DST):
        return value.to_bytes(6).hex(":")
    return f"{value:#06x}" if field is fields.ETH_TYPE else str(value)


def field_label(field: Field) -> str:
    return _LABELS.get(field, field.name)


def _regrouped(match: Match, wanted: Sequence[Field]) -> Match:
    """`match`, with the masks that lie within the fields `wanted` moved to those fields."""
    rest, moved = list(match), []
    for new in wanted:
        value = mask = 0
        for at, old in enumerate(rest):
            if old.field.base == new.base and not old.is_range:
                shift = old.field.start + old.field.bits - new.start - new.bits
                own = _shifted(old.mask, shift) & new.full
                value, mask = value | _shifted(old.value, shift) & own, mask | own
                rest[at] = masked(old.field, old.value, old.mask & ~_shifted(own, -shift))
        if mask:
            moved.append(masked(new, value, mask))
    return (*(c for c in rest if c.mask or c.is_range), *moved)


def _shifted(number: int, right: int) -> int:
    return number >> right if right >= 0 else number << -right


def _is_bytes(field: Field, is_ip: bool) -> bool:
    """Whether the field is only a position: in a frame that is not IPv4, an IP field is that."""
    unparsed = not is_ip and field in fields.NAMED and field not in _ETHERNET
    return field.raw or (unparsed and field.base != "derived")


def _label(field: Field, is_ip: bool) -> str:
    if field.address:
        return field_label(field.address)
    if _is_bytes(field, is_ip):
        if field.start % 8 or field.bits % 8:
            return f"{field.base} bits {field.start}-{field.start + field.bits - 1}"
        first, last = field.start // 8, (field.start + field.bits) // 8 - 1
        return (
            f"{field.base} byte {first}" if first == last else f"{field.base} bytes {first}-{last}"
        )
    if field in _FLAGS:
        return _FLAGS[field][0]
    special = {fields.DEPTH: "content", fields.IP_VALID: "IP checksum and length"}
    return special.get(field) or field_label(field)


def _values(c: Condition, ports: Sequence[str], is_ip: bool) -> str:
    field, span = c.field, c.interval()
    if field.address:
        return _membership(field.set_name, bool(c.value))
    if _is_bytes(field, is_ip):
        return _numbers(c._replace(field=Field("", 0, field.bits, field.base)))
    if field in _FLAGS and not c.is_range:
        flags = [(name, bit) for name, bit in _FLAGS[field][1].items() if c.mask & bit]
        return " and ".join(name if c.value & bit else f"not {name}" for name, bit in flags)
    if field is fields.IN_PORT:
        return " or ".join(port for number, port in enumerate(ports) if c.holds(number))
    if field is fields.IP_VALID:
        return "right" if c.value else "wrong"
    if field is fields.DEPTH and span:
        return " or ".join(_depths(*span))
    if field is fields.FRAGMENT:
        named = {(0, 0): "no", (1, field.full): "yes"}
        return named.get(span or (0, -1)) or f"with the MF flag (8192) and offset at {_numbers(c)}"
    if field is fields.LENGTH and span and span[1] == field.full:
        return f"at least {span[0]}"
    if field in (fields.ETH_DST, fields.ETH_SRC) and c.mask == fields.GROUP_BIT:
        return "multicast" if c.value else "unicast"
    return _numbers(c)


def _membership(name: str, holds: bool) -> str:
    router, is_hint, _ = name.partition("/")  # Only a router's `specifics` has such a name.
    if is_hint:
        return f"under {'a' if holds else 'no'} live route within the own routes of {router}"
    return f"{'in' if holds else 'not in'} the set {name}"


def _numbers(c: Condition) -> str:
    field = c.field
    if not (span := c.interval()):
        limits = f", from {c.low} to {c.high}" if c.is_range else ""
        return f"{value_text(field, c.value)} under mask {value_text(field, c.mask)}{limits}"
    low, high = span
    if low == high:
        return _NAMES.get(field, {}).get(low) or value_text(field, low)
    if field in _ADDRESSES and not c.is_range:
        return f"{IPv4Address(low)}/{c.mask.bit_count()}"
    return f"{value_text(field, low)}-{value_text(field, high)}"


def _depths(low: int, high: int) -> Iterator[str]:
    if (low, high) == (fields.FIRST, fields.DEPTH.full):
        yield "a whole packet or a first fragment"
        return
    if low == fields.NOT_IP:
        yield "not IPv4"
    if low <= fields.LATER_FRAGMENT <= high:
        yield "a later fragment"
    if high >= fields.FIRST:
        least = max(low - fields.FIRST, 0)
        size = (
            f"at least {least}" if high == fields.DEPTH.full else f"{least}-{high - fields.FIRST}"
        )
        yield f"{size} transport bytes"

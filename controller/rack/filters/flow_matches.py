"""What a FlowSpec rule matches, by RFC 8955, as alternatives that a switch can test one by one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, product
from typing import Any, Literal

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.common.prefixes import covers, parse_prefix, prefix_of
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import ICMP, TCP, UDP
from chainfold.synthesizer.model.runtime import FlowMatch
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.field_values import value_of

Rule = Mapping[str, Any]  # As the API takes it.
_Range = tuple[int, int]
_Fragment = Literal["whole", "first", "later"]

MOST_MATCHES = 512  # Of one rule.
_HIGHEST = {
    "protocols": 255,
    "ports": 65535,
    "source_ports": 65535,
    "destination_ports": 65535,
    "icmp_types": 255,
    "icmp_codes": 255,
    "dscps": 63,
    "lengths": 65535,
}
_KEYS = {"text", "action", "source", "destination", "tcp_flags", "fragments", *_HIGHEST}
_PROTOCOLS_WITH = {  # A component matches no packet of another protocol (4.2.2.4 to 4.2.2.9).
    **dict.fromkeys(("ports", "source_ports", "destination_ports"), (TCP, UDP)),
    **dict.fromkeys(("icmp_types", "icmp_codes"), (ICMP,)),
    "tcp_flags": (TCP,),
}
_ALL_PORTS = 0, 65535
_SHORTEST = 20  # An IP packet's length.
_DF, _IS_FRAGMENT, _FIRST, _LAST = 1, 2, 4, 8
# The bits that a packet of each kind may have (4.2.2.12).
_FRAGMENT_BITS: dict[_Fragment, tuple[int, ...]] = {
    "whole": (0,),
    "first": (_FIRST,),
    "later": (_IS_FRAGMENT, _IS_FRAGMENT | _LAST),
}


def refusal(cause: str) -> ChainfoldError:
    return ChainfoldError(None, cause, "change the rule")


def matches_of(rule: Rule) -> tuple[FlowMatch, ...]:
    """Raises an error that names what cannot be done."""
    if "problem" in rule:
        raise refusal(rule["problem"] or "the feed could not read it")
    if rule["action"] != "discard":
        raise refusal(f"its action is {quoted(rule['action'])}, and only 'discard' is supported")
    if unknown := rule.keys() - _KEYS:
        raise refusal(f"its component {quoted(min(unknown))} is not supported")
    found = list(islice(_alternatives(rule), MOST_MATCHES + 1))
    if not found:
        raise refusal("its components match no packet together")
    if len(found) > MOST_MATCHES:
        raise refusal(f"it has over {MOST_MATCHES} alternatives")
    return tuple(dict.fromkeys(found))


def _alternatives(rule: Rule) -> Iterator[FlowMatch]:
    source, destination = (
        parse_prefix(rule.get(k, "0.0.0.0/0")) for k in ("source", "destination")
    )
    protocols, transport = _values(rule, "protocols"), rule.keys() & _PROTOCOLS_WITH.keys()
    for key in transport:
        protocols = [n for n in _PROTOCOLS_WITH[key] if n in protocols or protocols == [None]]
    lengths: Sequence[_Range | None] = _ranges(rule, "lengths")
    if any(low <= _SHORTEST and high == 65535 for low, high in _ranges(rule, "lengths")):
        lengths = [None]
    kinds = _fragments(rule)
    if transport:
        kinds = [kind for kind in kinds if kind != "later"]
    choices = (
        protocols,
        _port_pairs(rule),
        _values(rule, "icmp_types"),
        _values(rule, "icmp_codes"),
        _flags(rule),
        _values(rule, "dscps"),
        lengths,
    )
    for protocol, ports, kind, code, flags, dscp, length in product(*choices) if kinds else ():
        match = FlowMatch(source, destination, protocol, *ports, kind, code, flags, dscp, length)
        # A test of the transport header leaves out later fragments by itself.
        reads_header = any(part is not None for part in (*ports, kind, code, flags))
        if len(kinds) == (2 if reads_header else 3):
            yield match
        else:
            yield from (match._replace(fragment=fragment) for fragment in kinds)


def _ranges(rule: Rule, key: str) -> list[_Range]:
    """Sorted, and joined where they touch."""
    highest = _HIGHEST[key]
    joined: list[_Range] = []
    for low, high in sorted(map(tuple, rule.get(key, [(0, highest)]))):
        if not 0 <= low <= high <= highest:
            raise refusal(f"{low} to {high} is no range of {key.replace('_', ' ')}")
        if joined and low <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(high, joined[-1][1])
        else:
            joined.append((low, high))
    return joined


def _values(rule: Rule, key: str) -> list[int | None]:
    """None alone stands for every value."""
    if (ranges := _ranges(rule, key)) == [(0, _HIGHEST[key])]:
        return [None]
    return [value for low, high in ranges for value in range(low, high + 1)]


def _common(one: Iterable[_Range], other: Iterable[_Range]) -> list[_Range]:
    shared = ((max(a[0], b[0]), min(a[1], b[1])) for a, b in product(one, other))
    return [(low, high) for low, high in shared if low <= high]


def _port_pairs(rule: Rule) -> list[tuple[_Range | None, _Range | None]]:
    """`ports` matches if either port does (4.2.2.4)."""
    keys = "ports", "source_ports", "destination_ports"
    either, sources, destinations = (_ranges(rule, key) for key in keys)
    if max(map(len, (either, sources, destinations))) > MOST_MATCHES:
        raise refusal(f"it has over {MOST_MATCHES} alternatives")
    pairs = [
        *islice(product(_common(either, sources), destinations), MOST_MATCHES + 1),
        *islice(product(sources, _common(either, destinations)), MOST_MATCHES + 1),
    ]
    return [
        (None if source == _ALL_PORTS else source, None if target == _ALL_PORTS else target)
        for source, target in dict.fromkeys(pairs)
    ]


def _flags(rule: Rule) -> list[_Range | None]:
    pairs = [(value, mask) for value, mask in rule.get("tcp_flags", [(0, 0)])]
    for value, mask in pairs:
        if not 0 <= mask <= 0xFFF or value & ~mask:
            raise refusal(f"{value:#x} under the mask {mask:#x} is no test of TCP flags")
    return [None] if (0, 0) in pairs else list(dict.fromkeys(pairs))


def _fragments(rule: Rule) -> list[_Fragment]:
    def is_matched(bits: int) -> bool:
        return any(bits & mask == value for value, mask in rule.get("fragments", [(0, 0)]))

    for variants in _FRAGMENT_BITS.values():
        if any(is_matched(bits) != is_matched(bits | _DF) for bits in variants):
            raise refusal("the switch cannot match the fragment bit 'dont-fragment'")
        if len(set(map(is_matched, variants))) > 1:
            raise refusal("the switch cannot tell 'last-fragment' from other fragments")
    return [kind for kind, variants in _FRAGMENT_BITS.items() if is_matched(variants[0])]


def matches_frame(match: FlowMatch, frame: bytes) -> bool:
    """As the switch judges a well-formed frame."""
    if not frames.is_ipv4(frame):
        return False
    word, header = value_of(frame, fields.FRAGMENT), frames.transport(frame)
    fragment = "later" if word & fields.OFFSET_BITS else "first" if word & 0x2000 else "whole"
    flags, mask = match.tcp_flags or (0, 0)
    of_header = match.source_ports, match.destination_ports, match.icmp_type, match.icmp_code
    if fragment == "later" and (mask or any(part is not None for part in of_header)):
        return False
    header = header.ljust(14, b"\0")
    exact = (
        (match.protocol, value_of(frame, fields.PROTO)),
        (match.icmp_type, header[0]),
        (match.icmp_code, header[1]),
        (match.dscp, value_of(frame, fields.DSCP)),
        (match.fragment, fragment),
    )
    ranged = (
        (match.source_ports, frames.number(header, 0, 2)),
        (match.destination_ports, frames.number(header, 2, 2)),
        (match.length, value_of(frame, fields.TOTAL_LENGTH)),
    )
    return (
        covers(match.source, prefix_of(value_of(frame, fields.SRC)))
        and covers(match.destination, prefix_of(value_of(frame, fields.DST)))
        and frames.number(header, 12, 2) & mask == flags
        and all(wanted in (None, value) for wanted, value in exact)
        and all(not ends or ends[0] <= value <= ends[1] for ends, value in ranged)
    )

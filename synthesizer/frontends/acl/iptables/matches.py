"""The options of the match extensions that read nothing but a packet's headers.

Each reads its arguments, and returns the tests that a packet must all pass. As in the kernel, a
test of the transport header fails for a later fragment even when it is negated.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from chainfold.common.errors import quoted
from chainfold.synthesizer.frontends.acl import names
from chainfold.synthesizer.frontends.acl.regions import (
    HAS_HEADER,
    Choice,
    Interval,
    bits_of,
    gaps,
    icmp_message,
    test,
    tos_byte,
    within,
)
from chainfold.synthesizer.frontends.acl.stages import DNAT, SNAT, in_states
from chainfold.synthesizer.frontends.acl.words import Words
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.fields import DPORT, SPORT, TCP_FLAGS, Field
from chainfold.synthesizer.model.match import equal, masked

Option: TypeAlias = Callable[[Words, bool], list[Choice]]  # The flag says that `!` came first.

_FLAGS = {**names.TCP_FLAGS, "all": 0x3F, "none": 0}


def _among(field: Field, intervals: list[Interval], negated: bool) -> Choice:
    return within(field, gaps(intervals, field.full) if negated else intervals)


def _span(words: Words, text: str, what: str, known: dict[str, int] | None = None) -> Interval:
    """One 16-bit number, or LOW:HIGH with either left out."""
    low, colon, high = text.partition(":")
    ends = (low or "0", high or "65535") if colon else (low, low)
    first, last = (words.number(what, 0xFFFF, known, end) for end in ends)
    return words.ordered(first, last)


def _port(field: Field, words: Words, negated: bool) -> list[Choice]:
    span = _span(words, words.take("a port"), "a port", names.LINUX_PORTS)
    return [_among(field, [span], negated)]


def _ports(sides: tuple[Field, ...], words: Words, negated: bool) -> list[Choice]:
    texts = words.take("a list of ports").split(",")
    spans = [_span(words, text, "a port", names.LINUX_PORTS) for text in texts]
    each = [_among(field, spans, negated) for field in sides]
    return each if negated else [[match for choice in each for match in choice]]


def _flags_are(mask: int, value: int, negated: bool) -> list[Choice]:
    if value & ~mask:  # No packet has a flag set that is not examined.
        return [[(HAS_HEADER,)] if negated else []]
    if negated:
        return [[test(masked(TCP_FLAGS, ~value, bit)) for bit in bits_of(mask)]]
    return [[test(masked(TCP_FLAGS, value, mask))]]


def _flags(words: Words, negated: bool) -> list[Choice]:
    sets = [0, 0]
    for index in range(2):
        for name in words.take("a list of TCP flags").split(","):
            sets[index] |= words.number("a TCP flag", 255, _FLAGS, name)
    return _flags_are(sets[0], sets[1], negated)


def _syn(_words: Words, negated: bool) -> list[Choice]:
    examined = sum(_FLAGS[name] for name in ("fin", "syn", "rst", "ack"))
    return _flags_are(examined, _FLAGS["syn"], negated)


def _icmp(words: Words, negated: bool) -> list[Choice]:
    text = words.take("an ICMP type")
    if text.lower() in names.LINUX_ICMP:
        kind, code = names.LINUX_ICMP[text.lower()]
    else:
        first, slash, second = text.partition("/")
        kind = words.number("an ICMP type", 255, word=first)
        code = words.number("an ICMP code", 255, word=second) if slash else None
    # The kernel takes type 255 for any.
    return [_among(SPORT, [(0, 0xFFFF) if kind == 255 else icmp_message(kind, code)], negated)]


def _addresses(field: Field, words: Words, negated: bool) -> list[Choice]:
    low, dash, high = words.take("a range of addresses").partition("-")
    span = words.ordered(words.address(word=low), words.address(word=high if dash else low))
    return [_among(field, [span], negated)]


def _ttl(relation: str, words: Words, negated: bool) -> list[Choice]:
    ttl = words.number("a TTL", 255)
    low, high = {"eq": (ttl, ttl), "lt": (0, ttl - 1), "gt": (ttl + 1, 255)}[relation]
    return [_among(fields.TTL, [(low, high)] if low <= high else [], negated)]


def _dscp(words: Words, negated: bool) -> list[Choice]:
    value = words.number("a DSCP", 63, names.DSCP)
    return [_among(fields.DSCP, [(value, value)], negated)]


def _tos(words: Words, negated: bool) -> list[Choice]:
    text, slash, given = words.take("a type of service").partition("/")
    value = words.number("a type of service", 255, names.LINUX_TOS, text)
    usual = 0x3F if text.lower() in names.LINUX_TOS else 0xFF
    mask = words.number("a mask", 255, word=given) if slash else usual
    if value & ~mask:
        return [[()] if negated else []]
    if negated:
        return [[tos_byte(~value & bit, bit) for bit in bits_of(mask)]]
    return [[tos_byte(value, mask)]]


def _length(words: Words, negated: bool) -> list[Choice]:
    span = _span(words, words.take("a length"), "a length")
    return [_among(fields.TOTAL_LENGTH, [span], negated)]


def mac_address(words: Words, text: str) -> int:
    if not re.fullmatch(r"[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){5}", text):
        raise words.error(f"{quoted(text)} is not a MAC address", "write it as 02:00:00:00:00:01")
    return int(text.replace(":", ""), 16)


def _mac(words: Words, negated: bool) -> list[Choice]:
    value = mac_address(words, words.take("a MAC address"))
    return [_among(fields.ETH_SRC, [(value, value)], negated)]


_TRANSLATED = {"DNAT": DNAT, "SNAT": SNAT}


def _states(words: Words, negated: bool) -> list[Choice]:
    given = words.take("a list of states").upper().split(",")
    for name in given:
        if name not in State.__members__ and name not in _TRANSLATED:
            remedy = f"use only {', '.join([*State.__members__, *_TRANSLATED])}"
            raise words.error(f"{quoted(name)} is not a state that can be compiled", remedy)
    listed = {state for state in State if state.name in given}
    chosen = set(State) - listed if negated else listed
    by_state: Choice = [(in_states(chosen),)] if chosen else []
    ends: Choice = [(equal(f, int(not negated)),) for n, f in _TRANSLATED.items() if n in given]
    if negated:
        return [by_state] + [[end] for end in ends]
    return [by_state + ends]


def _comment(words: Words, _negated: bool) -> list[Choice]:
    words.take("a comment")
    return []


_PORTS: dict[str, Option] = {
    **dict.fromkeys(("--sport", "--source-port"), partial(_port, SPORT)),
    **dict.fromkeys(("--dport", "--destination-port"), partial(_port, DPORT)),
}
MODULES: dict[str, dict[str, Option]] = {
    "tcp": {**_PORTS, "--tcp-flags": _flags, "--syn": _syn},
    "udp": _PORTS,
    "sctp": _PORTS,
    "dccp": _PORTS,
    "icmp": {"--icmp-type": _icmp},
    "multiport": {
        **dict.fromkeys(("--sports", "--source-ports", "--sport"), partial(_ports, (SPORT,))),
        **dict.fromkeys(("--dports", "--destination-ports", "--dport"), partial(_ports, (DPORT,))),
        "--ports": partial(_ports, (SPORT, DPORT)),
    },
    "iprange": {
        "--src-range": partial(_addresses, fields.SRC),
        "--dst-range": partial(_addresses, fields.DST),
    },
    "ttl": {f"--ttl-{relation}": partial(_ttl, relation) for relation in ("eq", "lt", "gt")},
    "dscp": {"--dscp": _dscp, "--dscp-class": _dscp},
    "tos": {"--tos": _tos},
    "length": {"--length": _length},
    "mac": {"--mac-source": _mac},
    "state": {"--state": _states},
    "comment": {"--comment": _comment},
}
# The protocols that a module may be used with, where it reads the transport header.
PROTOCOLS = {
    **{name: (names.LINUX_PROTOCOLS[name],) for name in ("tcp", "udp", "sctp", "dccp", "icmp")},
    "multiport": names.WITH_PORTS,
}

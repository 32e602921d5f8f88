"""IPv4 prefixes as plain numbers, so that a million of them cost little.

A prefix is its address times 256, plus its length. An *edit* gives a prefix a 16-bit value, and the
value 0 removes it. Edits travel as little-endian 64-bit words: the prefix times 65,536, plus the value.
"""

import struct
from collections.abc import Container, Iterable, Iterator, Mapping
from ipaddress import IPv4Address, IPv4Interface
from itertools import pairwise
from typing import TypeAlias

from chainfold.common.errors import ChainfoldError, Place, quoted

Prefix: TypeAlias = int
Edits: TypeAlias = Mapping[Prefix, int]

REMOVE = 0
MASKS = tuple(0xFFFFFFFF << 32 - length & 0xFFFFFFFF for length in range(33))


def prefix_of(address: int, length: int = 32) -> Prefix:
    """The prefix of this length that covers `address`."""
    return (address & MASKS[length]) << 8 | length


def address_of(prefix: Prefix) -> int:
    return prefix >> 8


def length_of(prefix: Prefix) -> int:
    return prefix & 0xFF


def covers(outer: Prefix, inner: Prefix) -> bool:
    length = length_of(outer)
    return length <= length_of(inner) and prefix_of(address_of(inner), length) == outer


def overlap(one: Prefix, other: Prefix) -> bool:
    return covers(one, other) or covers(other, one)


def covering(address: int, table: Container[Prefix]) -> Iterator[Prefix]:
    """The prefixes of `table` that cover `address`, the longest first."""
    candidates = (prefix_of(address, length) for length in range(32, -1, -1))
    return (prefix for prefix in candidates if prefix in table)


def parse_prefix(text: str, place: Place | None = None) -> Prefix:
    """Reads "192.0.2.0/24", or an address alone."""
    try:
        given = IPv4Interface(text.strip())
    except ValueError:
        cause = f"{quoted(text)} is not an IPv4 address or prefix"
        if text.count(":") > 1:
            cause = f"{quoted(text)} looks like IPv6, and only IPv4 prefixes can be used"
        raise ChainfoldError(place, cause, "write one such as 192.0.2.0/24") from None
    if given.ip != given.network.network_address:
        cause = f"{given} has bits set beyond its length"
        raise ChainfoldError(place, cause, f"write {given.network}, or {given.ip} for the one host")
    return prefix_of(int(given.ip), given.network.prefixlen)


def refuse_masks(words: Iterable[str], place: Place | None = None) -> None:
    """Raises if an address is followed by a netmask or a wildcard mask, as in a router's ACL."""
    for first, second in pairwise(words):
        try:
            address, mask = int(IPv4Address(first)), int(IPv4Address(second))
        except ValueError:
            continue
        # Only masks in 240.0.0.0/4 and 0.0.0.0/8 count, where no host is. 128.0.0.0 may be one.
        if mask in MASKS[4:]:
            length = MASKS.index(mask)
        elif mask ^ MASKS[32] in MASKS[8:]:
            length = MASKS.index(mask ^ MASKS[32])
        else:
            continue
        meant = prefix_text(prefix_of(address, length))
        remedy = f"write {meant}, or {second}/32 if it is an address"
        raise ChainfoldError(place, f"{second} after {first} looks like a mask", remedy)


def prefix_text(prefix: Prefix) -> str:
    return f"{IPv4Address(address_of(prefix))}/{length_of(prefix)}"


def pack_edits(edits: Edits) -> bytes:
    return struct.pack(f"<{len(edits)}Q", *[p << 16 | value for p, value in edits.items()])


def unpack_edits(data: bytes) -> dict[Prefix, int]:
    """It does not check the prefixes: see `is_prefix`."""
    return {word >> 16: word & 0xFFFF for word in struct.unpack(f"<{len(data) // 8}Q", data)}


def is_prefix(number: int) -> bool:
    length = length_of(number)
    return length <= 32 and not address_of(number) & ~MASKS[length]

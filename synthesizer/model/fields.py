"""The fields that rules read and writes set.

Header fields are positions: `SRC` is bytes 26 to 29 of any frame, and `SPORT` the first two
transport bytes of any protocol. So every byte belongs to exactly one field, whichever filter
language names it. Bytes that have no name here are one-byte `raw` fields.
"""

from dataclasses import dataclass
from functools import cache
from typing import Literal

IPV4 = 0x0800
ETHERNET_BYTES = 14
TCP, UDP, ICMP = 6, 17, 1

# Values of DEPTH. An unfragmented packet or a first fragment has FIRST plus its transport bytes.
NOT_IP, LATER_FRAGMENT, FIRST = 0, 1, 2


@dataclass(frozen=True, eq=False, repr=False)
class Field:
    name: str
    rank: int  # Its place in a match, and in the order of BDD variables.
    bits: int
    base: Literal["frame", "transport", "derived", "annotation"]
    start: int = 0  # In bits from `base`.
    raw: bool = False
    set_name: str = ""  # These two are for a `member` field.
    address: "Field | None" = None

    @property
    def full(self) -> int:
        return (1 << self.bits) - 1

    def __repr__(self) -> str:
        return self.name


IN_PORT = Field("in_port", 0, 7, "derived")
DEPTH = Field("depth", 1, 16, "derived")  # How far the frame parses as IPv4.
LENGTH = Field("length", 2, 16, "derived")  # Of the whole frame.
ETH_TYPE = Field("eth_type", 3, 16, "frame", 96)
ETH_DST = Field("eth_dst", 4, 48, "frame", 0)
ETH_SRC = Field("eth_src", 5, 48, "frame", 48)
VERSION = Field("version", 6, 4, "frame", 112)
IHL = Field("ihl", 7, 4, "frame", 116)
DSCP = Field("dscp", 8, 6, "frame", 120)
ECN = Field("ecn", 9, 2, "frame", 126)
TOTAL_LENGTH = Field("total_length", 10, 16, "frame", 128)
IDENTIFICATION = Field("id", 11, 16, "frame", 144)
IP_FLAGS = Field("ip_flags", 12, 2, "frame", 160)  # Reserved, then DF.
FRAGMENT = Field("fragment", 13, 14, "frame", 162)  # MF, then the offset.
TTL = Field("ttl", 14, 8, "frame", 176)
PROTO = Field("proto", 15, 8, "frame", 184)
SRC = Field("src", 16, 32, "frame", 208)
DST = Field("dst", 17, 32, "frame", 240)
SPORT = Field("sport", 18, 16, "transport", 0)
DPORT = Field("dport", 19, 16, "transport", 16)
TCP_FLAGS = Field("tcp_flags", 20, 8, "transport", 104)
# 1 if the IP header's checksum holds, and its total length is just what the frame has.
IP_VALID = Field("sound", 24, 1, "derived")
# The next hop that a live route gave. It may be copied to NEXT_HOP, but no rule can read it.
ROUTED_HOP = Field("routed_hop", 26, 32, "derived")

# Annotations start at 0, and no packet carries them.
NEXT_HOP = Field("next_hop", 21, 32, "annotation")
LINK_DST = Field("link_dst", 22, 48, "annotation")  # What the function's device took for ETH_DST.
# ETH_DST as it entered the chain, until EtherEncap addresses the frame to the next function.
OUTER_DST = Field("outer_dst", 23, 48, "annotation")
VLAN_NOTED = Field("vlan_noted", 25, 1, "annotation")  # The rewriter holds a removed VLAN tag.

NAMED = (
    IN_PORT, DEPTH, LENGTH, ETH_TYPE, ETH_DST, ETH_SRC, VERSION, IHL, DSCP, ECN, TOTAL_LENGTH,
    IDENTIFICATION, IP_FLAGS, FRAGMENT, TTL, PROTO, SRC, DST, SPORT, DPORT, TCP_FLAGS, IP_VALID,
)  # fmt: skip
TUPLE = (SRC, DST, SPORT, DPORT)
MIRROR = {SRC: DST, DST: SRC, SPORT: DPORT, DPORT: SPORT}
GROUP_BIT = 1 << 40  # Of a MAC address.
MORE_FRAGMENTS, OFFSET_BITS = 0x2000, 0x1FFF  # Of FRAGMENT.
_FIRST_MEMBER_RANK = 1 << 32  # After every other field.


@cache
def paint(byte: int) -> Field:
    return Field(f"paint[{byte}]", 30 + byte, 8, "annotation")


@cache
def member(set_name: str, address: Field) -> Field:
    """1 if `address`, which is SRC or DST, lies in an address set. Nothing else is known of it."""
    # The rank comes from the name, so that it is the same whichever chains were compiled before.
    rank = _FIRST_MEMBER_RANK + 2 * int.from_bytes(set_name.encode()) + (address is DST)
    name = f"{address.name}_in[{set_name}]"
    return Field(name, rank, 1, "derived", set_name=set_name, address=address)


@cache
def fields_at(base: Literal["frame", "transport"], offset: int, size: int) -> tuple[Field, ...]:
    """The fields that hold these bytes, in wire order."""
    found: dict[Field, None] = {}
    for byte in range(offset, offset + size):
        named = [f for f in NAMED if f.base == base and -8 < 8 * byte - f.start < f.bits]
        found |= dict.fromkeys(named or [_raw(base, byte)])
    return tuple(found)


@cache
def _raw(base: Literal["frame", "transport"], byte: int) -> Field:
    rank = (101 if base == "frame" else 100) + 2 * byte
    return Field(f"{base}[{byte}]", rank, 8, base, 8 * byte, raw=True)

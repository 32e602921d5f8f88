"""The unknowns of a proof: a frame's fields, and a few facts that follow from its bytes."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Base: TypeAlias = Literal["frame", "transport"]


@dataclass(frozen=True, eq=False, repr=False)
class Var:
    name: str
    bits: int
    base: Base | None = None  # Where it lies in the frame, if it does.
    start: int = 0  # In bits.

    @property
    def full(self) -> int:
        return (1 << self.bits) - 1

    def __repr__(self) -> str:
        return self.name


Term: TypeAlias = int | Var

ETH_DST = Var("eth_dst", 48, "frame", 0)
ETH_SRC = Var("eth_src", 48, "frame", 48)
ETH_TYPE = Var("eth_type", 16, "frame", 96)
VERSION = Var("version", 4, "frame", 112)
IHL = Var("ihl", 4, "frame", 116)
DSCP = Var("dscp", 6, "frame", 120)
ECN = Var("ecn", 2, "frame", 126)
TOTAL = Var("total_length", 16, "frame", 128)
ID = Var("id", 16, "frame", 144)
IP_FLAGS = Var("ip_flags", 2, "frame", 160)
MORE = Var("more_fragments", 1, "frame", 162)
OFFSET = Var("offset", 13, "frame", 163)
TTL = Var("ttl", 8, "frame", 176)
PROTO = Var("proto", 8, "frame", 184)
SRC = Var("src", 32, "frame", 208)
DST = Var("dst", 32, "frame", 240)
SPORT = Var("sport", 16, "transport", 0)
DPORT = Var("dport", 16, "transport", 16)
TCP_FLAGS = Var("tcp_flags", 8, "transport", 104)

LENGTH = Var("length", 16)
DEPTH = Var("depth", 16)  # NOT_IP, LATER, or FIRST plus the number of transport bytes.
EXTENT = Var("extent", 2)  # How the IP header's total length compares with the frame's.
SUMS = Var("sums", 1)  # The IP checksum is right.
GROUP = Var("group", 1)  # The frame entered the chain for a group address.
CHOSEN = Var("chosen", 16)  # A port that only a translator inside the chain has seen.
ROUTED = Var("routed", 32)  # The next hop that the last live route gave.
BAD_OFFSET = Var("bad_offset", 1)  # TCP's data offset is under 5, or points past the packet's end.
# The switch reads as little as Open vSwitch's userspace datapath: nothing past the total length, and with
# no extensions no fragment's ports. Otherwise it reads all that it can, as a kernel or a chip may.
BLIND = Var("blind", 1)

NOT_IP, LATER, FIRST = 0, 1, 2
EXACT, PADDED, CUT, WRONG = range(4)  # Of EXTENT. With CUT, padding starts in the transport header.
IPV4, VLAN, MPLS = 0x0800, 0x8100, 0x8847  # EtherTypes.
VLAN_TYPES = (VLAN, 0x88A8)
ICMP, TCP, UDP = 1, 6, 17
SHORTEST, LONGEST = 14, 16384 - 8  # A rewriter's longest frame, less the tags.

TUPLE = (SRC, DST, SPORT, DPORT)
OPPOSITE = {SRC: DST, DST: SRC, SPORT: DPORT, DPORT: SPORT}

# The order of the BDD variables; those in one group alternate bit by bit. With the protocol and the
# ports above the addresses, a list's diagram is a sum over its port classes, not one large product.
ORDER = (
    (DEPTH, LENGTH, TOTAL),
    *((v,) for v in (EXTENT, SUMS, IHL, VERSION, ETH_TYPE, MORE, OFFSET, BAD_OFFSET, BLIND, GROUP)),
    *((v,) for v in (ETH_DST, ETH_SRC, TTL, DSCP, ECN, IP_FLAGS, ID, PROTO, TCP_FLAGS)),
    *((v,) for v in (CHOSEN, SPORT, DPORT, SRC, DST, ROUTED)),
)
NAMED = tuple(var for group in ORDER for var in group)

"""Run-time tables: what a chain declares of them, and what they may hold.

The compiler and the verifier see only the declarations, so one build and one proof serve any
contents. The interpreter and `trace` are given `Contents` as well.
"""

import zlib
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from chainfold.common.prefixes import Prefix

# What a live route can do with a packet instead of forwarding it. No interface has such a name.
BLACKHOLE, UNREACHABLE, PROHIBIT = REFUSALS = "(blackhole)", "(unreachable)", "(prohibit)"


class AddressSet(NamedTuple):
    name: str
    members: tuple[Prefix, ...]  # Those that the chain's files list. Others are added on a rack.
    limit: int


class NextHop(NamedTuple):
    interface: str  # One of the router's, or one of `REFUSALS`.
    gateway: int = 0  # 0 if the destination itself is on the link.
    weight: int = 1


def way_number(interface: str) -> int:
    """What stands for a next hop's interface in a rewriter. It is the same in every version of a chain."""
    return zlib.crc32(interface.encode())


class RouterInterface(NamedTuple):
    name: str
    address: int
    length: int  # Of the connected network's prefix.
    mac: int
    mtu: int  # 0 if the chain gives none.
    neighbours: tuple[tuple[int, int], ...]  # Addresses with fixed MAC addresses.
    port: str  # The chain's port that it leads to, through any bumps in the wire, or "".
    twin: str = ""  # The name of the TAP device that routing daemons use for it, if it has one.
    twin_port: str = ""  # The chain's port that leads to that device.


class LiveRouter(NamedTuple):
    """A router with a run-time route table, which has the router's name."""

    name: str
    interfaces: tuple[RouterInterface, ...]
    # Its connected networks, addresses and static routes, but for a default route. A live route is
    # used only where it is longer than all of these that cover the destination.
    own: tuple[Prefix, ...]
    announced: tuple[Prefix, ...]  # Offered to the routing daemons while the rack can forward.
    max_routes: int
    max_blackholes: int
    max_flowspec: int

    @property
    def specifics(self) -> str:
        """The name of an address set that covers at least every live route inside one of `own`.

        A packet for one of `own` needs the live table only if its destination is in this set.
        """
        return f"{self.name}/specifics"


class FlowMatch(NamedTuple):
    """One alternative of a FlowSpec rule. None is any value, and a pair is a range's two ends.

    Ports, flags, types and codes come with their protocol, and match no later fragment.
    """

    source: Prefix = 0
    destination: Prefix = 0
    protocol: int | None = None
    source_ports: tuple[int, int] | None = None
    destination_ports: tuple[int, int] | None = None
    icmp_type: int | None = None
    icmp_code: int | None = None
    tcp_flags: tuple[int, int] | None = None  # A value and a mask.
    dscp: int | None = None
    length: tuple[int, int] | None = None  # The IP packet's.
    fragment: Literal["whole", "first", "later"] | None = None


@dataclass(frozen=True)
class Contents:
    """What the tables hold at one moment, by their names, besides the members that a chain lists."""

    sets: Mapping[str, Container[Prefix]] = field(default_factory=dict)
    routes: Mapping[str, Mapping[Prefix, tuple[NextHop, ...]]] = field(default_factory=dict)

"""Connection tracking: a firewall's table of connections, and the elements that use it.

A connection is keyed by its protocol, its inside end and its outside end, so a packet finds it only
from the side on which its sender lives. `Track` gives each packet the state that Linux would. It
updates a known connection, but makes none: `Commit` does, once the rules have accepted the packet.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple, TypeAlias


class State(IntEnum):
    """The first four are also the outputs of `Track`."""

    ESTABLISHED = 0
    NEW = 1
    RELATED = 2
    INVALID = 3
    UNTRACKED = 4  # The rules have kept the packet away from the table.


TRACKED_STATES = State.ESTABLISHED, State.NEW, State.RELATED, State.INVALID


class Timeouts(NamedTuple):
    """Idle limits in seconds. The defaults are Linux's."""

    tcp_syn_sent: int = 120
    tcp_syn_received: int = 60
    tcp_established: int = 432_000
    tcp_fin_wait: int = 120
    tcp_close_wait: int = 60
    tcp_last_ack: int = 30
    tcp_time_wait: int = 120
    tcp_close: int = 10
    tcp_unacknowledged: int = 300
    udp: int = 30
    udp_stream: int = 120
    icmp: int = 30
    other: int = 600


@dataclass(frozen=True)
class ConnectionTable:
    name: str  # "FUNCTION/connections", or "FUNCTION/reflexive@LIST".
    # The end whose address picks the shard. It is the one by which the chain's NAT picks its own.
    shard_by: Literal["inside", "outside"] = "outside"
    timeouts: Timeouts = Timeouts()  # noqa: RUF009 (a tuple, so it is safe to share)
    loose: bool = True  # A stray ACK is NEW, as with Linux's nf_conntrack_tcp_loose.
    liberal: bool = False  # Only a reset can be out of the window: nf_conntrack_tcp_be_liberal.
    capacity: int = 0  # The most connections on each core. 0 leaves that to the rewriter.
    host_share: int = 50  # The percentage of the table that one address may open.
    # Cisco's reflexive list. It has no windows and no RELATED or INVALID. An entry is matched only
    # against the direction that made it, idles for `timeouts.other`, and ends at a reset, or 5 s
    # after a FIN from each side.
    is_reflexive: bool = False
    kept_under: str = ""  # On a rack, the first name of a firewall that has been renamed.

    @property
    def firewall(self) -> str:
        return self.name.partition("/")[0]

    @property
    def part(self) -> str:
        """Tells it from its firewall's other tables."""
        return self.name.partition("/")[2]

    @property
    def label(self) -> str:
        """Its name for an operator: "FUNCTION", or "FUNCTION@LIST"."""
        return self.firewall + self.part.removeprefix("connections").removeprefix("reflexive")

    @property
    def state(self) -> str:
        """The name of its state. Connections cannot outlive a change of their shards."""
        return f"{self.kept_under or self.firewall}/{self.part} by {self.shard_by}"

    @property
    def words(self) -> tuple[int, ...]:
        """The settings as a program file has them: see rewriters/conntrack/config.h."""
        flags = self.shard_by == "inside", self.loose, self.liberal, self.is_reflexive
        return (*map(int, flags), self.capacity, self.host_share, *self.timeouts)


@dataclass(frozen=True)
class Track:
    """Sends a packet to the output of its `State`.

    In a reflexive list it is Cisco's `evaluate`: a match is ESTABLISHED, and all else is NEW.
    """

    table: ConnectionTable
    inbound: bool


@dataclass(frozen=True)
class Commit:
    """Passes a NEW packet to output 0, and makes its connection unless that exists.

    It drops the packet if the table has no room. In a reflexive list it is Cisco's `reflect`.
    """

    table: ConnectionTable
    inbound: bool


@dataclass(frozen=True)
class GatherFragments:
    """Holds fragments until their datagram is whole, and then sends the first one to output 0.

    The rules judge that one for all. `Track` sees the length and the checksum of the whole datagram.
    As in Linux, a repeated fragment is dropped, and any other overlap drops the datagram. So does a
    first fragment that does not have the whole transport header.
    """

    table: ConnectionTable
    inbound: bool


@dataclass(frozen=True)
class ReleaseFragments:
    """Passes an accepted first fragment to output 0, and then the held ones to output 1, in order.

    They get its MAC addresses and its annotations.
    """

    table: ConnectionTable
    inbound: bool


Tracking: TypeAlias = Track | Commit | GatherFragments | ReleaseFragments

"""What a filter's rule can do besides testing a header, and passing or dropping the packet.

Each is the behaviour of one element. One that tests something sends a packet to output 0 if the test
holds, and to output 1 if not. A `name` is that of its state, which is shared by all elements of one
function that give the same name.
"""

import hashlib
import struct
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Literal, TypeAlias

MAX_HIT_COUNT = 255
ERROR_BURST = (
    6  # The ICMP errors that `Reject` sends to one address at once. Then it is one a second.
)
_COMMANDS = "set", "rcheck", "update", "remove"  # In the order of their numbers in a program file.
_HOST = 0xFFFFFFFF


def state_name(element: str) -> str:
    """The state that holds the buckets and lists of the element's whole function."""
    return f"{element.partition('/')[0]}/filter steps"


def _name_words(name: str) -> tuple[int, ...]:
    return struct.unpack("<2I", hashlib.sha256(name.encode()).digest()[:8])


def _masked(side: str, mask: int) -> str:
    return side if mask == _HOST else f"{side} under the mask {IPv4Address(mask)}"


@dataclass(frozen=True)
class Reject:
    """Replaces a packet with the answer that Linux's REJECT gives, on output 0, with its MAC addresses
    swapped and its paint kept. A packet that deserves no answer is just dropped."""

    icmp_code: int | None  # Of a destination unreachable. None is a TCP reset.
    source: int = 0  # Of an ICMP error. 0 takes the address that the packet was sent to.

    @property
    def words(self) -> tuple[int, ...]:
        return () if self.icmp_code is None else (self.source, self.icmp_code)

    def __str__(self) -> str:
        if self.icmp_code is None:
            return "a TCP reset"
        return f"an ICMP error (unreachable, code {self.icmp_code})"


@dataclass(frozen=True)
class RateLimit:
    """A token bucket that starts full. It holds if there is a token for the packet, and takes it."""

    name: str
    packets: int  # So many tokens are added...
    seconds: int  # ...in this time.
    burst: int
    # If either is not 0, each pair of a source and a destination under these masks has its own bucket.
    source_mask: int = 0
    destination_mask: int = 0

    @property
    def words(self) -> tuple[int, ...]:
        masks = self.source_mask, self.destination_mask
        return *_name_words(self.name), self.packets, self.seconds, self.burst, *masks

    def __str__(self) -> str:
        masks = {"source": self.source_mask, "destination": self.destination_mask}
        each = " and ".join(_masked(side, mask) for side, mask in masks.items() if mask)
        rate = f"{self.packets:,} in {self.seconds:,} s with a burst of {self.burst:,}"
        return f"{rate}, for each {each}" if each else rate


@dataclass(frozen=True)
class Recent:
    """Linux's `recent` match: a list of addresses, each with the times at which it was last seen."""

    name: str
    command: Literal["set", "rcheck", "update", "remove"]
    side: Literal["src", "dst"] = "src"
    mask: int = 0xFFFFFFFF
    seconds: int = 0  # 0 is any age.
    hit_count: int = 0
    inverted: bool = False  # As by `!`. It also changes when `update` notes a packet.

    @property
    def words(self) -> tuple[int, ...]:
        what = _COMMANDS.index(self.command), int(self.side == "dst"), self.mask
        return *_name_words(self.name), *what, self.seconds, self.hit_count, int(self.inverted)

    def __str__(self) -> str:
        side = _masked("source" if self.side == "src" else "destination", self.mask)
        words = [f"{'! ' * self.inverted}{self.command} the {side} in the list {self.name}"]
        if self.hit_count:
            words.append(f"seen {self.hit_count} times")
        if self.seconds:
            words.append(f"within {self.seconds:,} s")
        return ", ".join(words)


@dataclass(frozen=True)
class ClampMSS:
    """Lowers the maximum segment size of a TCP SYN, as Linux's TCPMSS does, and passes it to output 0."""

    mss: int
    adds_option: bool = True  # A SYN with no MSS option gets one. nftables adds none.

    @property
    def words(self) -> tuple[int, ...]:
        return self.mss, int(self.adds_option)


@dataclass(frozen=True)
class NoNewFlow:
    """Drops every packet. Its output leads to where the packet's flow would have been made.

    A program looks only for the flows that it could make itself. With this step in front of a
    translator, it also keeps and serves those that earlier rules admitted.
    """


FilterStep: TypeAlias = Reject | RateLimit | Recent | ClampMSS | NoNewFlow

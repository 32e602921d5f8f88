"""What a filter's rule can do besides testing a header, and passing or dropping the packet.

Each is the behaviour of one element. One that tests something sends a packet to output 0 if the test
holds, and to output 1 if not. A `name` is that of its state, which is shared by all elements of one
function that give the same name.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class Reject:
    """Replaces a packet with the answer that Linux's REJECT gives, on output 0, with its MAC addresses
    swapped. A packet that deserves no answer is just dropped."""

    icmp_code: int | None  # Of a destination unreachable. None is a TCP reset.
    source: int = 0  # Of an ICMP error. 0 takes the address that the packet was sent to.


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


@dataclass(frozen=True)
class ClampMSS:
    """Lowers the maximum segment size of a TCP SYN, as Linux's TCPMSS does, and passes it to output 0."""

    mss: int


FilterStep: TypeAlias = Reject | RateLimit | Recent | ClampMSS

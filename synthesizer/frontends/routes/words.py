"""What every format of route file is read into, and the words that they share."""

import re
from array import array
from dataclasses import dataclass, field
from enum import Enum
from ipaddress import IPv4Address
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer.frontends.acl.words import as_address

MASKS = [0xFFFFFFFF ^ 0xFFFFFFFF >> length for length in range(33)]
MAX_PATHS = 32  # Of one route.
DOTTED = r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}"
PAGER = "\f"  # Stands where `--More--` was, which hides how far the line was indented.


class Verdict(Enum):
    """What a route does other than forward."""

    LOCAL = "local"
    RECEIVE = "receive"  # The device that was dumped kept such packets for itself.
    UNSTATED = (
        "unstated"  # The file does not say, so the chain must have it as a connected network.
    )
    BLACKHOLE = "blackhole"
    UNREACHABLE = "unreachable"
    PROHIBIT = "prohibit"


class Hop(NamedTuple):
    gateway: int = 0  # 0 for none.
    interface: str = ""  # In lower case.
    verdict: Verdict | None = None
    metric: int = 0  # Or IOS's distance. Of two routes to one prefix, the lower wins.
    ordered: bool = False  # Whether an earlier route of equal metric wins, as in Linux.
    weight: int = 1  # Its share of the traffic, if it is one of several paths.
    paths: tuple["Hop", ...] = ()  # Of a multipath route, which has no next hop of its own.

    @property
    def is_empty(self) -> bool:
        return not (self.gateway or self.interface or self.verdict or self.paths)

    def joined(self, path: "Hop") -> "Hop":
        """This route with one more path."""
        if self.is_empty:
            return path._replace(metric=self.metric, ordered=self.ordered)
        paths = (*(self.paths or (self,)), *(path.paths or (path,)))
        if len(paths) > MAX_PATHS:
            raise LineError(f"this route has over {MAX_PATHS} next hops", "remove some")
        return Hop(metric=self.metric, ordered=self.ordered, paths=paths)


@dataclass
class Listing:
    """A file's routes, in its order, as parallel sequences."""

    file: str
    addresses: "array[int]" = field(default_factory=lambda: array("I"))
    lengths: "array[int]" = field(default_factory=lambda: array("B"))
    lines: "array[int]" = field(default_factory=lambda: array("I"))
    hops: list[Hop] = field(default_factory=list)
    # Interfaces, in lower case, that a router cannot stand for, each with the reason.
    refused: dict[str, ChainfoldError] = field(default_factory=dict)


class LineError(Exception):
    """A cause and a remedy, for the line being read."""


LENGTHS = {str(length): length for length in range(33)}
LENGTHS |= {str(IPv4Address(mask)): length for length, mask in enumerate(MASKS)}


def read_prefix(base: str, mask: str, example: str) -> tuple[int, int]:
    address, length = as_address(base), LENGTHS.get(mask)
    if address is None:
        raise LineError(f"{quoted(base)} is not an IPv4 prefix", f"write routes like {example}")
    if length is None:
        raise LineError(f"{quoted(mask)} is not a prefix's mask", f"write routes like {example}")
    if address & ~MASKS[length]:
        network = IPv4Address(address & MASKS[length])
        raise LineError(f"{base}/{length} has host bits set", f"did you mean {network}/{length}?")
    return address, length


def read_gateway(word: str) -> int:
    address = as_address(word)
    if address is None or (address and not 0 < address >> 24 < 224):
        raise LineError(f"{quoted(word)} is not an IPv4 next hop", "give one host's address")
    return address


def read_number(word: str, low: int, high: int, what: str) -> int:
    if not re.fullmatch("[0-9]{1,10}", word) or not low <= int(word) <= high:
        raise LineError(f"{quoted(word)} is not {what}", f"give a number from {low} to {high}")
    return int(word)


def unsupported(words: str) -> LineError:
    return LineError(
        f"a route with {quoted(words)} cannot be honoured", "remove that, or the route"
    )


def leaving_by(interface: str, gateway: int = 0) -> Hop:
    """The path out of `interface`, which may be a router's way to discard."""
    name = interface.lower()
    return Hop(verdict=Verdict.BLACKHOLE) if name in ("null0", "nu0") else Hop(gateway, name)


def in_another_vrf(name: str) -> LineError:
    cause = f"the next hop is in VRF {quoted(name)}, and a router here has one table"
    return LineError(cause, "give the forwarding table, which names the interface, or remove it")


def not_a_line_of(command: str, text: str) -> LineError:
    cause = f"{quoted(text)} is not a line of '{command}'"
    return LineError(cause, "remove it, or join it to the line above if the terminal wrapped it")

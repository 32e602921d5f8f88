"""What no block or FlowSpec rule may cut: the rack's own BGP and BFD, and the rack file's `protected`."""

from collections.abc import Collection, Iterable, Iterator
from ipaddress import IPv4Address
from typing import NamedTuple

from chainfold.common.prefixes import Prefix, overlap, prefix_of, prefix_text
from chainfold.controller.rack.filters.searching import around, inside
from chainfold.synthesizer.model.fields import TCP, UDP
from chainfold.synthesizer.model.runtime import FlowMatch, LiveRouter

_Range = tuple[int, int]
_ANY: Prefix = 0
_HIGH_PORTS = 1024, 65535


class _Traffic(NamedTuple):
    name: str
    protocol: int
    source_ports: _Range
    destination_ports: _Range
    length: _Range


_CONTROL = (
    _Traffic("BGP", TCP, _HIGH_PORTS, (179, 179), (40, 65535)),
    _Traffic("BGP", TCP, (179, 179), _HIGH_PORTS, (40, 65535)),
    _Traffic("BFD", UDP, (49152, 65535), (3784, 3784), (52, 128)),  # RFC 5881, 4.
    _Traffic("BFD", UDP, (49152, 65535), (4784, 4784), (52, 128)),  # RFC 5883, 5.
    _Traffic("BFD", UDP, _HIGH_PORTS, (3785, 3785), (28, 128)),  # Echoes.
)
_SESSION_FLAGS = 0x02, 0x12, 0x10, 0x18  # SYN, SYN-ACK, ACK, and ACK with data.


class Protection(NamedTuple):
    """For one chain."""

    prefixes: tuple[tuple[Prefix, str], ...]  # Each with words that name it.
    sessions: tuple[tuple[Prefix, Prefix], ...]  # An own address, and where its peer may be.
    listed: tuple[Prefix, ...]  # In the rack file.

    def against_blocks(self, blocks: Collection[Prefix]) -> dict[Prefix, str]:
        """For each block that overlaps something protected: what that is."""
        ordered = sorted(blocks) if self.prefixes else []
        return {
            block: what
            for prefix, what in reversed(self.prefixes)
            for block in (*around(prefix, blocks), *inside(prefix, ordered))
        }

    def against_rule(self, matches: Iterable[FlowMatch]) -> str | None:
        """The session that a FlowSpec rule could cut, if any. Other traffic of its ends may be dropped."""
        for match in matches:
            if not (name := next((each.name for each in _CONTROL if _admits(match, each)), None)):
                continue
            for own, peer in self.sessions:
                if _between(match, own, peer) or _between(match, peer, own):
                    return f"{name} between {_text(own)} and {_text(peer)}"
            # Their far ends are unknown, so only a rule that names them or names nobody counts.
            given = [prefix for prefix in (match.source, match.destination) if prefix != _ANY]
            for prefix in self.listed:
                if not given or any(overlap(prefix, each) for each in given):
                    return f"{name} of {_text(prefix)}, which the rack file protects"
        return None


def protection_of(
    routers: Iterable[LiveRouter], peers: Collection[int], listed: tuple[Prefix, ...]
) -> Protection:
    named: dict[Prefix, str] = {}
    sessions: dict[tuple[Prefix, Prefix], None] = {}
    for router in routers:
        for interface in (each for each in router.interfaces if each.twin):
            own, name = prefix_of(interface.address), f"{router.name}'s {interface.name}"
            named[own] = f"{_text(own)}, the address of {name}"
            ends = [prefix_of(end) for end in _far_end(interface.address, interface.length)]
            named |= {end: f"{_text(end)}, the far end of {name}" for end in ends}
            ends += map(prefix_of, peers)
            link = prefix_of(interface.address, interface.length)
            if not any(overlap(link, end) for end in ends):
                ends.append(link)  # Any neighbour may be the peer.
            sessions |= dict.fromkeys((own, end) for end in ends)
    named |= {prefix_of(peer): f"{IPv4Address(peer)}, a BGP peer of the rack" for peer in peers}
    for prefix in listed:
        named.setdefault(prefix, f"{_text(prefix)}, which the rack file protects")
    return Protection(tuple(named.items()), tuple(sessions), listed)


def _far_end(address: int, length: int) -> Iterator[int]:
    if length in (30, 31):
        yield address ^ (3 if length == 30 else 1)


def _text(prefix: Prefix) -> str:
    return prefix_text(prefix).removesuffix("/32")


def _between(match: FlowMatch, source: Prefix, destination: Prefix) -> bool:
    return overlap(match.source, source) and overlap(match.destination, destination)


def _admits(match: FlowMatch, traffic: _Traffic) -> bool:
    if match.protocol not in (None, traffic.protocol) or match.fragment not in (None, "whole"):
        return False
    value, mask = match.tcp_flags or (0, 0)
    ranges = (
        (match.source_ports, traffic.source_ports),
        (match.destination_ports, traffic.destination_ports),
        (match.length, traffic.length),
    )
    return any(flags & mask == value for flags in _SESSION_FLAGS) and all(
        not one or (one[0] <= other[1] and other[0] <= one[1]) for one, other in ranges
    )

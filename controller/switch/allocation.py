"""Where on a rack a build runs, and how the rack is wired."""

from typing import NamedTuple

SLOTS = 127  # Tags have seven bits for the port of a chain, among those of all chains.


class PortBinding(NamedTuple):
    """One of a chain's ports on the switch."""

    slot: int  # Its number in tags.
    ports: tuple[
        int, ...
    ]  # Frames come in by any of these, and leave by the first. A ring has none.
    vlan: int = 0


class Allocation(NamedTuple):
    """A chain's slots are `size` from `base`, which is a multiple of that power of two."""

    base: int
    size: int
    sockets: tuple[PortBinding, ...]  # For each of the build's ports.
    bank: int  # Which of the switch's two copies it takes.
    generation: int  # Which of a rewriter's.


class Wiring(NamedTuple):
    links: tuple[int, ...]  # The switch port of each rewriter.
    fenced: frozenset[int]  # Links from which only beacons are taken.
    owners: tuple[int | None, ...]  # The link of each shard.


def alone(ports: int, rewriters: int, ring_ports: int = 0) -> tuple[Allocation, Wiring]:
    """The rack that a compile assumes."""
    sockets = tuple(PortBinding(n, (n + 1,) * (n < ports - ring_ports)) for n in range(ports))
    links = tuple(range(ports + 1, ports + rewriters + 1))
    wiring = Wiring(links, frozenset(), tuple(links[n % rewriters] for n in range(64)))
    return Allocation(0, 1 << (ports - 1).bit_length(), sockets, 0, 0), wiring

"""What a pipeline is linked to: a chain's share of a rack, and the rack's links to its rewriters."""

from typing import NamedTuple

from chainfold.synthesizer.backends.runtime import PrefixTable
from chainfold.synthesizer.ir.plan import SHARDS

SLOTS = 127  # A tag has seven bits to tell apart the ports of all chains.


class PortBinding(NamedTuple):
    """One of a chain's ports on the switch."""

    slot: int  # Its number in tags.
    ports: tuple[int, ...]  # Frames enter by any, and leave by the first. A ring's port has none.
    vlan: int = 0
    last_vlan: int = 0  # If set, the port takes every VLAN from `vlan` to this one.
    bundled: bool = False  # Frames leave by whichever of `ports` their flow's hash picks.
    metered: bool = False  # It leads to a twin, which must not be flooded.
    base: int = 0  # That of its chain's `Allocation`.


class Allocation(NamedTuple):
    """A chain's slots are `size` from `base`, which is a multiple of that power of two."""

    base: int
    size: int
    bindings: tuple[PortBinding, ...]  # For each of the chain's ports.
    bank: int  # Which of the switch's two sets of tables the chain takes.
    generation: int  # Which of a rewriter's two programs for the chain.
    # Which of two copies of its sets it reads. A version with other sets or members takes the other.
    set_space: int = 0

    @property
    def blocks_table(self) -> PrefixTable:
        return PrefixTable("blocks", self.base)

    @property
    def set_tables(self) -> tuple[PrefixTable, PrefixTable]:
        number = 2 * self.base + self.set_space
        return PrefixTable("source_sets", number), PrefixTable("destination_sets", number)


class Wiring(NamedTuple):
    links: tuple[int, ...]  # The switch port of each rewriter.
    fenced: frozenset[int]  # Links from which only beacons are taken.
    owners: tuple[int | None, ...]  # The link of each shard's owner.
    # The links of several ports. The first stands for all.
    bundles: tuple[tuple[int, ...], ...] = ()

    def members(self, link: int) -> tuple[int, ...]:
        return next((ports for ports in self.bundles if ports[0] == link), (link,))


class StandaloneRack(NamedTuple):
    """The rack of the compiled files, the lab and replay. It runs one chain, whose ports are numbered
    from 1. The rewriters' ports follow, and shard n belongs to rewriter n modulo their number."""

    port_count: int
    rewriter_count: int
    ring_ports: frozenset[int] = frozenset()  # Each has a number, but the switch has no such port.

    @property
    def ports(self) -> tuple[int, ...]:
        return tuple(range(1, self.port_count + 1))

    @property
    def wired(self) -> dict[int, int]:
        """The switch port of each of the chain's ports that has one."""
        return {n: port for n, port in enumerate(self.ports) if n not in self.ring_ports}

    @property
    def rewriters(self) -> tuple[int, ...]:
        return tuple(self.port_count + 1 + n for n in range(self.rewriter_count))

    @property
    def wiring(self) -> Wiring:
        links = self.rewriters
        owners = (links[shard % len(links)] if links else None for shard in range(SHARDS))
        return Wiring(links, frozenset(), tuple(owners))

    def allocation(self, bank: int = 0) -> Allocation:
        bindings = tuple(
            PortBinding(n, () if n in self.ring_ports else (port,))
            for n, port in enumerate(self.ports)
        )
        return Allocation(0, 1 << (self.port_count - 1).bit_length(), bindings, bank, bank)


def shard_groups(rewriters: int) -> int:
    """The fewest groups of shards that a switch must tell apart, by low bits, to find an owner."""
    return rewriters if rewriters.bit_count() == 1 else SHARDS

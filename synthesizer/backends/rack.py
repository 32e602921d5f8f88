"""Where a plan runs: the switch's port numbers, and which rewriter owns each shard."""

from dataclasses import dataclass

from chainfold.synthesizer.ir.plan import SHARDS


@dataclass(frozen=True)
class Rack:
    ports: tuple[int, ...]  # The switch port of each of the chain's ports.
    rewriters: tuple[int, ...]  # The switch port of each rewriter.
    owners: tuple[int, ...]  # The rewriter of each shard.
    # The chain's ports that lead to a ring. Each has a number, but the switch has no such port.
    unwired: frozenset[int] = frozenset()

    @classmethod
    def assumed(
        cls, ports: int, rewriters: int = 1, unwired: frozenset[int] = frozenset()
    ) -> "Rack":
        """The chain's ports from 1 up, then the rewriters, with the shards dealt in turn."""
        return cls(
            tuple(range(1, ports + 1)),
            tuple(range(ports + 1, ports + rewriters + 1)),
            tuple(shard % rewriters for shard in range(SHARDS)),
            unwired,
        )

    @property
    def wired(self) -> dict[int, int]:
        """The switch port of each of the chain's ports that has one."""
        return {index: port for index, port in enumerate(self.ports) if index not in self.unwired}

    @property
    def shard_groups(self) -> int:
        """The fewest shards, a power of two, that a switch must tell apart to find the owner."""
        groups = 1
        while self.owners != self.owners[:groups] * (SHARDS // groups):
            groups *= 2
        return groups

    def groups_for(self, tagged: bool) -> int:
        """A class tag carries the whole shard, because it picks the core as well as the rewriter."""
        return SHARDS if tagged else self.shard_groups

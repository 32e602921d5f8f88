"""Where a plan runs: the switch's port numbers, and which rewriter owns each shard."""

from dataclasses import dataclass

from chainfold.synthesizer.plan import SHARDS


@dataclass(frozen=True)
class Rack:
    ports: tuple[int, ...]  # The switch port of each of the chain's ports.
    rewriters: tuple[int, ...]  # The switch port of each rewriter.
    owners: tuple[int, ...]  # The rewriter of each shard.

    @classmethod
    def assumed(cls, ports: int, rewriters: int = 1) -> "Rack":
        """The chain's ports from 1 up, then the rewriters, with the shards dealt in turn."""
        return cls(
            tuple(range(1, ports + 1)),
            tuple(range(ports + 1, ports + rewriters + 1)),
            tuple(shard % rewriters for shard in range(SHARDS)),
        )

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

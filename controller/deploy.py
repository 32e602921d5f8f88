"""Puts a compiled chain on a switch and its rewriters, in an order that loses no packet."""

from collections.abc import Sequence
from typing import Protocol

from chainfold.controller.rewriter import ELSEWHERE, Rewriter
from chainfold.synthesizer.driver import Compiled


class Switch(Protocol):
    async def install(self, compiled: Compiled) -> None: ...

    async def table_packets(self, compiled: Compiled) -> dict[str, int]:
        """How many packets have matched an entry of each table, by the switch's own counters."""
        ...


def cores_of(owners: Sequence[int], server: int, cores: int) -> list[int]:
    """For each shard, its core on `server`. That server's shards are dealt to its cores in turn."""
    own = [shard for shard, owner in enumerate(owners) if owner == server]
    dealt = {shard: turn % cores for turn, shard in enumerate(own)}
    return [dealt.get(shard, ELSEWHERE) for shard in range(len(owners))]


async def deploy(compiled: Compiled, switch: Switch, rewriters: Sequence[Rewriter]) -> None:
    """Rewriters first: they must know a generation before the switch tags packets with it."""
    for server, rewriter in enumerate(rewriters):
        state = await rewriter.load(compiled.options.generation, compiled.program.data)
        await rewriter.assign(cores_of(compiled.rack.owners, server, len(state["cores"])))
    await switch.install(compiled)

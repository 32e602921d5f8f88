"""Puts a compiled chain on a switch and its rewriters, in an order that loses no packet."""

from collections.abc import Sequence
from typing import Protocol

from chainfold.common.errors import ChainfoldError, Place
from chainfold.controller.rewriter.client import ELSEWHERE, Resting, Rewriter, State
from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.ir.plan import Node
from chainfold.topologies.loaders.artefacts import PROGRAM, Artefacts


class Switch(Protocol):
    async def install(self, compiled: Compiled) -> None: ...

    async def shortcut(self, compiled: Compiled, leaf: Node, mac: int | None) -> None:
        """Sends one of the placement's `shortcuts` straight to this address, or as compiled again."""
        ...

    async def table_packets(self, compiled: Compiled) -> dict[str, int]:
        """How many packets have matched an entry of each table, by the switch's own counters."""
        ...


def cores_of(owners: Sequence[int], server: int, cores: int) -> list[int]:
    """For each shard, its core on `server`. That server's shards are dealt to its cores in turn."""
    own = [shard for shard, owner in enumerate(owners) if owner == server]
    dealt = {shard: turn % cores for turn, shard in enumerate(own)}
    return [dealt.get(shard, ELSEWHERE) for shard in range(len(owners))]


async def load_program(source: Compiled | Artefacts, rewriter: Rewriter) -> State:
    if isinstance(source, Compiled):
        return await rewriter.load(source.options.generation, source.program.data)
    try:
        return await rewriter.load(source.options.generation, source.program)
    except ChainfoldError as error:
        place = Place(str(source.folder / PROGRAM))
        raise ChainfoldError(place, error.cause, "compile the chain again") from None


async def prepare(
    source: Compiled | Artefacts, rewriters: Sequence[Rewriter], resting: Sequence[Resting] = ()
) -> None:
    """Give each rewriter its shards and then the program, so that it never acts for another's."""
    for server, rewriter in enumerate(rewriters):
        state = await rewriter.state()
        await rewriter.assign(cores_of(source.rack.owners, server, len(state["cores"])))
        if resting:
            await rewriter.rest(resting)
        await load_program(source, rewriter)


async def deploy(
    compiled: Compiled,
    switch: Switch,
    rewriters: Sequence[Rewriter],
    resting: Sequence[Resting] = (),
) -> None:
    """Rewriters first: they must know a generation before the switch tags packets with it."""
    await prepare(compiled, rewriters, resting)
    await switch.install(compiled)

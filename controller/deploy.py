"""Puts a compiled chain on a switch and its rewriters, in an order that loses no packet."""

from collections.abc import Sequence
from typing import Protocol

from chainfold.controller.artefacts import PROGRAM, Artefacts
from chainfold.controller.rewriter import ELSEWHERE, Rewriter, State
from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.errors import ChainfoldError, Place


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


async def load_program(source: Compiled | Artefacts, rewriter: Rewriter) -> State:
    if isinstance(source, Compiled):
        return await rewriter.load(source.options.generation, source.program.data)
    try:
        return await rewriter.load(source.options.generation, source.program)
    except ChainfoldError as error:
        place = Place(str(source.folder / PROGRAM))
        raise ChainfoldError(place, error.cause, "compile the chain again") from None


async def prepare(source: Compiled | Artefacts, rewriters: Sequence[Rewriter]) -> None:
    """Give each rewriter the program and its shards."""
    for server, rewriter in enumerate(rewriters):
        state = await load_program(source, rewriter)
        await rewriter.assign(cores_of(source.rack.owners, server, len(state["cores"])))


async def deploy(compiled: Compiled, switch: Switch, rewriters: Sequence[Rewriter]) -> None:
    """Rewriters first: they must know a generation before the switch tags packets with it."""
    await prepare(compiled, rewriters)
    await switch.install(compiled)

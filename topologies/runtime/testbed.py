"""A switch and its rewriters on one machine, running a compiled chain."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

from chainfold.common.errors import ChainfoldError, Place
from chainfold.controller.rewriter.client import (
    ELSEWHERE,
    Counters,
    HolddownPorts,
    RewriterClient,
    RewriterState,
)
from chainfold.controller.switch.driver import Refused
from chainfold.controller.switch.shadow import ShadowTables
from chainfold.synthesizer.backends.entries import Entries
from chainfold.synthesizer.backends.p4.source import folder_or_bundled
from chainfold.synthesizer.driver import Compiled, Options
from chainfold.topologies.loaders.artefacts import PROGRAM, Artefacts
from chainfold.topologies.runtime import links
from chainfold.topologies.runtime.matchers import running_matchers
from chainfold.topologies.runtime.ovs import OpenVSwitch
from chainfold.topologies.runtime.rewriters import Start, on_link, running_rewriter
from chainfold.topologies.runtime.switch import SoftwareSwitch

# Where the P4 program sends a frame for which no entry chose a port. Edited entries may do so.
NOWHERE = 0
_GATEWAYS_EVERY_S = 0.5


def switch_end(port: int) -> str:
    """The switch's interface for a port number."""
    return f"s1-eth{port}"


async def load_program(
    source: Compiled | Artefacts, rewriter: RewriterClient, generation: int = 0
) -> RewriterState:
    if isinstance(source, Compiled):
        return await rewriter.load(generation, source.program.data)
    try:
        return await rewriter.load(generation, source.program)
    except ChainfoldError as error:
        place = Place(str(source.folder / PROGRAM))
        raise ChainfoldError(place, error.cause, "compile the chain again") from None


async def prepare(
    source: Compiled | Artefacts,
    rewriters: Sequence[RewriterClient],
    resting: Sequence[HolddownPorts] = (),
    generation: int = 0,
) -> None:
    """Give each rewriter its shards and then the program, so that it never acts for another's."""
    wiring = source.rack.wiring
    for link, rewriter in zip(wiring.links, rewriters, strict=True):
        cores = cycle(range(len((await rewriter.state())["cores"])))
        await rewriter.assign([next(cores) if own == link else ELSEWHERE for own in wiring.owners])
        if resting:
            await rewriter.rest(resting)
        await load_program(source, rewriter, generation)


@dataclass
class Testbed:
    """It links and writes a chain with a rack's own layout and driver, but stores no state."""

    software: SoftwareSwitch
    tables: ShadowTables
    rewriters: list[RewriterClient]
    links: list[int]  # The switch ports whose links `running_testbed` made.
    bank: int = 1  # That of the running chain. The first chain takes bank 0.
    _installed: Entries = field(default_factory=dict)

    async def install(self, compiled: Compiled, resting: Sequence[HolddownPorts] = ()) -> None:
        """Put a chain in the idle bank and switch to it. After a refusal, the old one runs on."""
        assert compiled.pipeline
        layout, allocation = self.tables.layout, compiled.rack.allocation(1 - self.bank)
        # The rewriters must know a generation before the switch tags packets with it.
        await prepare(compiled, self.rewriters, resting, allocation.generation)
        entries = layout.whole(compiled.pipeline, allocation, compiled.rack.wiring)
        wanted = {key: instructions for key, instructions, _ in entries}
        try:
            await self.tables.switch_over(wanted)
        except Refused as error:
            await self.tables.switch_over(self._installed)
            places = {key: note.place for key, _, note in entries if note}
            raise ChainfoldError(places.get(error.key), error.cause, error.remedy) from None
        self.bank, self._installed = allocation.bank, wanted

    async def keep_offloading(self, compiled: Compiled) -> None:
        """Keep the gateways' MAC addresses in the switch, for the classes that need no rewriter then.

        The switch's traffic makes no rewriter ask by ARP, so this has them ask. The class of a gateway
        that has fallen silent goes back to the rewriters.
        """
        assert compiled.pipeline
        layout, allocation = self.tables.layout, compiled.rack.allocation(self.bank)
        before: dict[int, int] = {}
        while True:
            known: dict[int, int] = {}
            for rewriter in self.rewriters:
                known |= await rewriter.gateways(allocation.generation)
            if known != before:
                rules = layout.rules(compiled.pipeline, allocation, tuple(known.items()))
                await self.tables.switch_over(self._installed | rules)
                before = known
            await self.tables.driver.ports(())  # Open vSwitch drops a connection that stays idle.
            await asyncio.sleep(_GATEWAYS_EVERY_S)

    async def counters(self) -> list[Counters]:
        return [(await rewriter.state())["cores"][0] for rewriter in self.rewriters]


def software_switch(options: Options, folder: Path) -> SoftwareSwitch:
    if options.target != "p4":
        return OpenVSwitch(folder)
    from chainfold.topologies.runtime.bmv2 import BMv2  # gRPC is slow to import.

    return BMv2(folder, folder_or_bundled(options.p4src))


@asynccontextmanager
async def running_testbed(
    source: Compiled | Artefacts,
    folder: Path,
    mtu: int,
    options: Sequence[str] = (),
    counted: bool = False,
    start: Start | None = None,
) -> AsyncIterator[Testbed]:
    """Call it inside `run_isolated`, once `switch_end` exists for each of the chain's ports."""
    rack, roomy, start = source.rack, mtu + links.TAG_ROOM, start or Start()
    ends = [(switch_end(port), f"r{n}-eth0") for n, port in enumerate(rack.rewriters, 1)]
    sinks = [NOWHERE] if isinstance(source, Artefacts) and source.options.target == "p4" else []
    links.add_links([*ends, *((switch_end(port), "sink") for port in sinks)], roomy)
    own = [*rack.rewriters, *sinks]
    async with AsyncExitStack() as cleanup:
        software = software_switch(source.options, folder)
        await software.launch({p: switch_end(p) for p in (*rack.wired.values(), *own)}, cleanup)
        tables = ShadowTables(await software.connect(source, cleanup), None)
        rewriters = [
            await cleanup.enter_async_context(
                running_rewriter(f"rewriter {n}", folder, on_link(end, roomy, options, start.logs))
            )
            for n, (_, end) in enumerate(ends, 1)
        ]
        testbed = Testbed(software, tables, rewriters, own)
        if start.ticks:
            for rewriter in rewriters:
                await rewriter.set_clock(start.ticks)
        if isinstance(source, Compiled):
            await testbed.install(source, start.resting)
        else:
            await prepare(source, rewriters, start.resting)
            await software.load(source, counted)
        for rewriter in rewriters:
            await cleanup.enter_async_context(running_matchers(start.workers, rewriter, folder))
        yield testbed

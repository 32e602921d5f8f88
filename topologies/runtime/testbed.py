"""A switch and its rewriters on one machine, running a compiled chain."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from chainfold.controller.rewriter.client import Counters, Resting, Rewriter
from chainfold.synthesizer.backends.p4.source import folder_or_bundled
from chainfold.synthesizer.driver import Compiled, Options
from chainfold.topologies.loaders.artefacts import Artefacts
from chainfold.topologies.loaders.deploy import Switch, deploy, prepare
from chainfold.topologies.runtime import links
from chainfold.topologies.runtime.matchers import running_matchers
from chainfold.topologies.runtime.ovs import OpenVSwitch
from chainfold.topologies.runtime.rewriters import Start, on_link, running_rewriter
from chainfold.topologies.runtime.switch import SoftwareSwitch

# Where the P4 program sends a frame for which no entry chose a port. Edited entries may do so.
NOWHERE = 0


def switch_end(port: int) -> str:
    """The switch's interface for a port number."""
    return f"s1-eth{port}"


@dataclass(frozen=True)
class Testbed:
    software: SoftwareSwitch
    switch: Switch
    rewriters: list[Rewriter]
    links: list[int]  # The switch ports whose links it made.

    async def load(
        self, artefacts: Artefacts, counted: bool = False, resting: Sequence[Resting] = ()
    ) -> None:
        await prepare(artefacts, self.rewriters, resting)
        await self.software.load(artefacts, counted)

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
    sinks = [NOWHERE] * (isinstance(source, Artefacts) and source.options.target == "p4")
    links.add_links([*ends, *((switch_end(port), "sink") for port in sinks)], roomy)
    own = [*rack.rewriters, *sinks]
    async with AsyncExitStack() as cleanup:
        software = software_switch(source.options, folder)
        switch = await software.start(
            {port: switch_end(port) for port in (*rack.wired.values(), *own)}, cleanup
        )
        rewriters = [
            await cleanup.enter_async_context(
                running_rewriter(f"rewriter {n}", folder, on_link(end, roomy, options, start.logs))
            )
            for n, (_, end) in enumerate(ends, 1)
        ]
        testbed = Testbed(software, switch, rewriters, own)
        for rewriter in rewriters if start.ticks else ():
            await rewriter.set_clock(start.ticks)
        if isinstance(source, Compiled):
            await deploy(source, switch, rewriters, start.resting)
        else:
            await testbed.load(source, counted, start.resting)
        for rewriter in rewriters:
            await cleanup.enter_async_context(running_matchers(start.workers, rewriter, folder))
        yield testbed

"""Replay through a software switch, with each rewriter a process on a link of its own."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.backends.rack import StandaloneRack
from chainfold.synthesizer.driver import Compiled
from chainfold.topologies.loaders.artefacts import Artefacts
from chainfold.topologies.replay.captures import Record
from chainfold.topologies.replay.schedule import Input, Replayed, batches, ordering_key_for
from chainfold.topologies.runtime import links, processes
from chainfold.topologies.runtime.rewriters import LONGEST_FRAME, REPEATABLE, Start
from chainfold.topologies.runtime.testbed import NOWHERE, Testbed, running_testbed, switch_end

# The largest batch. A default socket buffer, and a queue of BMv2, hold it with room to spare.
WINDOW_FRAMES, WINDOW_BYTES = 48, 32768
DRAIN_TIMEOUT_S = 20


def _fits_a_link(frame: bytes) -> bool:
    """Linux carries no frame that ends within two bytes of a VLAN tag, its own or the switch's."""
    shortest = 20 if frame[12:14] in (b"\x81\x00", b"\x88\xa8") else 16
    return shortest <= len(frame) <= LONGEST_FRAME


@asynccontextmanager
async def wired_testbed(
    source: Compiled | Artefacts,
    folder: Path,
    mtu: int,
    counted: bool = False,
    start: Start | None = None,
) -> AsyncIterator["Wires"]:
    """A repeatable testbed, with a tap on each of the chain's ports."""
    rack, ports = source.rack, source.rack.wired.values()
    links.add_links([(switch_end(port), f"h{port}-eth0") for port in ports], mtu)
    with ExitStack() as cleanup:
        taps = [cleanup.enter_context(closing(links.Tap(f"h{port}-eth0"))) for port in ports]
        async with running_testbed(source, folder, mtu, REPEATABLE, counted, start) as testbed:
            yield Wires(testbed, rack, taps)
    removals = (f"link delete {switch_end(port)}\n" for port in (*ports, *testbed.links))
    processes.run("ip", "-batch", "-", stdin="".join(removals))


def _ordering_key(source: Compiled | Artefacts) -> Callable[[bytes], bytes] | None:
    """Open vSwitch reorders the frames of a burst, so flows that compete must not share a batch."""
    if source.options.target == "p4":
        return None
    if isinstance(source, Compiled):
        return ordering_key_for(source.plan)
    return (lambda _: b"") if source.stateful else None


async def replay_on_switch(
    source: Compiled | Artefacts,
    inputs: Sequence[Input],
    folder: Path,
    singly: bool,
    counted: bool,
    start: Start,
) -> Replayed:
    inputs = [item for item in inputs if _fits_a_link(item.frame)]
    mtu = max([1500, *(len(item.frame) for item in inputs)])
    uncut = source.plan.mtu if isinstance(source, Compiled) else source.longest_uncut
    most_bytes = min(WINDOW_BYTES, WINDOW_FRAMES * (uncut or WINDOW_BYTES) // 2)
    entries = None
    async with wired_testbed(source, folder, mtu, counted, start) as wires:
        testbed, ticks = wires.testbed, None
        for batch in batches(
            inputs, 1 if singly else WINDOW_FRAMES, most_bytes, _ordering_key(source)
        ):
            if batch.ticks != ticks:
                ticks = batch.ticks
                await asyncio.gather(*(rewriter.set_clock(ticks) for rewriter in testbed.rewriters))
            await wires.send(batch.port, batch.frames, batch.time)
        states = [await rewriter.set_clock(ticks or 0) for rewriter in testbed.rewriters]
        if counted and isinstance(source, Artefacts):
            entries = await testbed.software.entry_packets(source)
    return Replayed(wires.outputs, [state["cores"][0] for state in states], entries)


class Wires:
    """Sends batches, and tells from the counters when each is through: a drop gives no other sign."""

    def __init__(self, testbed: Testbed, rack: StandaloneRack, taps: list[links.Tap]) -> None:
        self.testbed = testbed
        self._rack = rack
        self._taps = taps
        self._injected = 0
        self._counts = ""
        self.outputs: list[list[Record]] = [[] for _ in rack.ports]  # A ring's stays empty.

    async def send(self, port: int, frames: list[bytes], time: float) -> None:
        for frame in frames:
            self._taps[port].send(frame)
        self._injected += len(frames)
        deadline = asyncio.get_running_loop().time() + DRAIN_TIMEOUT_S
        while not await self._drained(time):
            if asyncio.get_running_loop().time() > deadline:
                cause = f"a frame among the first {self._injected:,} was lost between the switch and the rewriters"
                cause += f" ({self._counts})"
                remedy = "try again on a less busy machine, and check the ports in any edited entry"
                raise ChainfoldError(None, cause, remedy)

    async def _drained(self, time: float) -> bool:
        """Whether no frame is in flight. Each counter is read after those of whatever feeds it."""
        counters = await self.testbed.counters()
        progress = await self.testbed.software.progress()
        sent = links.frames_sent()
        for tap, records in zip(self._taps, self.outputs, strict=False):
            records += [Record(time, frame) for frame in tap.waiting()]
        left = [
            sent[switch_end(port)] for port in (*self._rack.wired.values(), *self._rack.rewriters)
        ]
        arrived = [*map(len, self.outputs[: len(self._taps)]), *(c["received"] for c in counters)]
        offered = self._injected + sum(c["transmitted"] for c in counters)
        self._counts = f"it took {progress.decided} of {offered}, and {sum(arrived)} of its {sum(left)} arrived"
        return (
            progress.decided == offered
            and progress.forwarded in (None, sum(left) + sent.get(switch_end(NOWHERE), 0))
            and left == arrived
            and all(c["returned"] + c["handed_in"] == c["lent"] + c["handed_out"] for c in counters)
        )

"""Replay in software-only mode: one process on pcap devices, with a core for each rewriter."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from itertools import islice
from pathlib import Path

from chainfold.synthesizer.driver import Compiled
from chainfold.topologies.loaders.artefacts import Artefacts
from chainfold.topologies.replay.captures import Record, capture_bytes, read_capture
from chainfold.topologies.replay.schedule import Input, Replayed, batches
from chainfold.topologies.runtime.matchers import running_matchers
from chainfold.topologies.runtime.rewriters import REPEATABLE, Launch, Start, running_rewriter
from chainfold.topologies.runtime.testbed import load_program


async def replay_in_software(
    source: Compiled | Artefacts, inputs: Sequence[Input], folder: Path, singly: bool, start: Start
) -> Replayed:
    ports, cores = source.rack.wired, range(source.options.rewriters)
    devices = []
    for port in ports:
        arriving = (Record(0, item.frame) for item in inputs if item.port == port)
        (folder / f"in{port}").write_bytes(capture_bytes(arriving))
        devices.append(
            f"net_pcap{port},rx_pcap=in{port}" + "".join(f",tx_pcap=out{port}.{c}" for c in cores)
        )
    launch = Launch(
        devices,
        ["--software", "--stepped", "--sleep", *REPEATABLE],
        len(cores),
        4096 + 1024 * len(cores),
    )
    marks = []  # After each batch: its time, and how many frames each core had sent to each port.
    async with AsyncExitStack() as cleanup:
        rewriter = await cleanup.enter_async_context(
            running_rewriter("the rewriter", folder, launch)
        )
        await rewriter.set_clock(start.ticks)
        await rewriter.rest(start.resting)
        state = await load_program(source, rewriter)
        await cleanup.enter_async_context(running_matchers(start.workers, rewriter, folder))
        ticks = None
        for batch in batches(inputs, 1 if singly else 1024, 1 << 30):
            if batch.ticks != ticks:
                await rewriter.set_clock(ticks := batch.ticks)
            state = await rewriter.step(batch.port, len(batch.frames))
            marks.append((batch.time, [core["sent"] for core in state["cores"]]))
        state = await rewriter.set_clock(ticks or 0)  # Every core has now published its counters.
    outputs: list[list[Record]] = [[] for _ in source.rack.ports]
    for port in ports:
        written = [iter(read_capture(folder / f"out{port}.{core}")) for core in cores]
        taken = [0] * len(cores)
        for time, sent in marks:
            for core in cores:
                frames = islice(written[core], sent[core][port] - taken[core])
                outputs[port] += [Record(time, frame) for _, frame in frames]
                taken[core] = sent[core][port]
    return Replayed(outputs, state["cores"])

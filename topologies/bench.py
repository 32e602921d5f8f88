"""Measures the rewriter in software-only mode, on one core, fed from memory."""

import asyncio
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from chainfold.synthesizer.driver import Compiled
from chainfold.topologies.replay.captures import Record, capture_bytes
from chainfold.topologies.runtime.matchers import running_matchers
from chainfold.topologies.runtime.rewriters import Launch, running_rewriter

WARM_UP_S = 1


class Measurement(NamedTuple):
    mpps: float  # Millions of packets taken in per second.
    sent: int
    dropped: int
    seconds: float
    drops: dict[str, int]  # By reason.


async def measure(
    compiled: Compiled, captures: Mapping[int, Sequence[Record]], seconds: float, folder: Path
) -> Measurement:
    """Each port's capture loops in DPDK's pcap device. What is sent is freed."""
    devices = []
    for port in compiled.rack.wired:
        if port in captures:
            (folder / f"in{port}").write_bytes(capture_bytes(captures[port]))
            devices.append(f"net_pcap{port},rx_pcap=in{port},infinite_rx=1")
        else:
            devices.append(f"net_null{port},no-rx=1")
    frames = [record.frame for records in captures.values() for record in records]
    core = max(os.sched_getaffinity(0))
    elsewhere = sorted(os.sched_getaffinity(0) - {core})
    launch = Launch(
        devices, ["--software"], [core], len(frames) + 4096, max(2048, *map(len, frames))
    )
    async with running_rewriter("the rewriter", folder, launch) as rewriter:
        await rewriter.load(0, compiled.program.data)
        async with running_matchers(compiled.opaque, rewriter, folder, elsewhere):
            await asyncio.sleep(WARM_UP_S)
            start = await rewriter.state()
            await asyncio.sleep(seconds)
            end = await rewriter.state()
    before, after, elapsed = start["cores"][0], end["cores"][0], end["seconds"] - start["seconds"]
    drops = Counter(after["drops"]) - Counter(before["drops"])
    return Measurement(
        (after["received"] - before["received"]) / elapsed / 1e6,
        sum(after["sent"]) - sum(before["sent"]),
        drops.total(),
        elapsed,
        dict(drops.most_common()),
    )

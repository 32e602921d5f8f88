"""Starts each program that is measured, on the same device and under the same tap (tap.c)."""

import asyncio
import os
import socket
import struct
import tempfile
import time
from array import array
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from benchmarks import vpp
from benchmarks.edges import Edge
from benchmarks.fastclick import as_one_click_file
from benchmarks.workloads import Filter, Workload
from chainfold.common.errors import ChainfoldError
from chainfold.common.programs import find
from chainfold.controller.rewriter.client import RewriterClient
from chainfold.topologies.replay.captures import Record, capture_bytes
from chainfold.topologies.runtime.processes import Daemon
from chainfold.topologies.runtime.rewriters import Launch, eal_arguments, running_rewriter

TIMEOUT_S = 60
START_TIMEOUT_S = 300  # VPP may have a million routes to read first.
SPARE_BUFFERS = 4096
ACL_MEGABYTES = 2048
BURST = 64  # The rewriter's default.
UNTIL_DONE = 2**62  # As a limit of time or of packets, it is never reached.

_Link = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Request(NamedTuple):
    """tap.c's `struct request`."""

    nanoseconds: int = 40_000_000
    packets: int = UNTIL_DONE
    first_variant: int = 0
    variants: int = 0
    in_turn: int = 0
    timed: bool = False
    samples: int = 0
    ip: int = 14
    stride: int = 1
    sources: int = 1
    first_script: int = 0
    second_script: int = 0


class Run(NamedTuple):
    nanoseconds: int
    received: int
    cycles: int  # Of the processor's time-stamp counter.
    burst_times: Sequence[int]  # From one burst's arrival to the next one's, in ns.
    latencies: Sequence[int]  # From a burst's arrival to its departure.
    inputs: list[bytes]
    outputs: list[tuple[int, bytes]]  # With their devices.


@dataclass
class Contender:
    folder: Path
    links: list[_Link] = field(default_factory=list)  # One for each core.
    rewriter: RewriterClient | None = None
    tagged: bool = False
    script_count: int = 0

    def beside(self, other: "Contender") -> "Contender":
        """The two as one contender, so that they run at the same time."""
        return replace(self, links=self.links + other.links)

    def script(self, frames: Sequence[bytes]) -> int:
        """Stores the frames' headers, and returns the number by which a request plays them."""
        self.script_count += 1
        headers = b"".join(frame[22:54] for frame in frames)
        (self.folder / f"script{self.script_count}").write_bytes(headers)
        return self.script_count

    @property
    def pid(self) -> int:
        link = self.links[0][1].get_extra_info("socket")
        return int(
            struct.unpack("3i", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        )

    async def run(self, request: Request) -> list[Run]:
        """All queues at once."""
        for _, writer in self.links:
            words = request._replace(ip=22 if self.tagged else 14)
            writer.write(struct.pack(f"<{len(words)}Q", *words))
        async with asyncio.timeout(TIMEOUT_S):
            return [await _answer(reader) for reader, _ in self.links]

    async def cost(self, request: Request) -> float:
        """Nanoseconds for each packet taken in."""
        return 1 / sum(run.received / run.nanoseconds for run in await self.run(request))

    async def counter(self, name: str) -> int:
        assert self.rewriter
        cores = (await self.rewriter.state())["cores"]
        return sum(
            count
            for core in cores
            for key, count in core.items()
            if key == name and isinstance(count, int)
        )


async def _answer(reader: asyncio.StreamReader) -> Run:
    frames: dict[bytes, list[tuple[int, bytes]]] = {b"in": [], b"out": []}
    times = {}
    while (words := (await reader.readuntil()).split())[0] != b"done":
        if words[0] in frames:
            frames[words[0]].append((int(words[1]), bytes.fromhex(words[2].decode())))
        else:
            times[words[0]] = array("I", await reader.readexactly(4 * int(words[1])))
    inputs = [frame for _, frame in frames[b"in"]]
    nanoseconds, received, cycles = map(int, words[1:])
    return Run(
        nanoseconds, received, cycles, times[b"bursts"], times[b"latencies"], inputs, frames[b"out"]
    )


class Arena(AsyncExitStack):
    """Contenders that wait side by side on one core, so that their runs can be interleaved."""

    def __init__(self, tools: Path, folder: Path, burst: int, hugepages: bool) -> None:
        super().__init__()
        self._tools = tools
        self._folder = folder
        self._burst = burst
        self._hugepages = hugepages

    async def floor(self, frames: Sequence[bytes], filters: Sequence[Filter] = ()) -> Contender:
        """Receive and free. With `filters`, also one rte_acl lookup."""
        return await self._yardstick([frames], 1, "free", filters)

    async def relay(self, queues: Sequence[Sequence[bytes]], devices: int) -> Contender:
        """Receive, and send out of the last of so many devices. Each queue gets a core."""
        return await self._yardstick(queues, devices, "send", ())

    async def _yardstick(
        self, queues: Sequence[Sequence[bytes]], devices: int, mode: str, filters: Sequence[Filter]
    ) -> Contender:
        async with self._tapped(queues, devices) as (launch, contender):
            command = [str(self._tools / "yardstick"), *eal_arguments(launch)]
            own = ["--", str(launch.buffers), str(self._burst), mode]
            if filters:
                (contender.folder / "rules").write_bytes(b"".join(map(_acl_words, filters)))
                if not self._hugepages:
                    command[command.index("-m") + 1] = str(ACL_MEGABYTES)
                own.append("rules")
            await self._start("the yardstick", command + own, launch, contender)
        return contender

    async def fastclick(self, workload: Workload) -> Contender:
        chain = workload.chain
        async with self._tapped([workload.frames], len(chain.ports)) as (launch, contender):
            text = as_one_click_file(chain, launch.buffers, self._burst)
            (contender.folder / "chain.click").write_text(text)
            command = [find("click"), "--dpdk", *eal_arguments(launch), "--", "chain.click"]
            await self._start("FastClick", command, launch, contender)
        return contender

    async def vpp(self, edge: Edge, frames: Sequence[bytes], replies: Sequence[bytes]) -> Contender:
        async with self._tapped([frames], 2, replies) as (launch, contender):
            vpp.write_configuration(edge, launch, contender.folder)
            late_tap, tap = (str(self._tools / name) for name in ("liblate-tap.so", "libtap.so"))
            launch = replace(launch, environment={"LD_PRELOAD": late_tap, "TAP": tap})
            await self._start("VPP", [find("vpp"), "-c", vpp.STARTUP], launch, contender)
        return contender

    async def chainfold(
        self,
        workload: Workload,
        *options: str,
        queues: Sequence[Sequence[bytes]] = (),
        tagged: bool = False,
        replies: Sequence[bytes] = (),
        first_core: int = 0,
    ) -> Contender:
        """In software-only mode, unless `queues` hold `tagged` frames. Each queue gets a core."""
        devices = 1 if tagged else len(workload.chain.ports)
        tapped = self._tapped(queues or [workload.frames], devices, replies, first_core)
        async with tapped as (launch, found):
            options = (*options, "--burst", str(self._burst), *([] if tagged else ["--software"]))
            running = running_rewriter("chainfold", found.folder, replace(launch, options=options))
            found.rewriter, found.tagged = await self.enter_async_context(running), tagged
            if not tagged:  # It polls nothing until then.
                await found.rewriter.load(0, workload.program)
        if tagged:  # Now that the tap holds back every packet.
            await found.rewriter.load(0, workload.program)
        return found

    async def _start(
        self, name: str, command: list[str], launch: Launch, contender: Contender
    ) -> None:
        environment = {"RUNTIME_DIRECTORY": str(contender.folder), **launch.environment}
        daemon = Daemon(name, command, contender.folder, environment)
        self.callback(daemon.stop)
        deadline = time.monotonic() + START_TIMEOUT_S
        while not contender.links:
            daemon.check()
            if time.monotonic() > deadline:
                cause = f"{name} has not polled its device after {START_TIMEOUT_S} s"
                raise ChainfoldError(None, cause, "build it against the system's own DPDK")
            await asyncio.sleep(0.01)

    @asynccontextmanager
    async def _tapped(
        self,
        queues: Sequence[Sequence[bytes]],
        devices: int,
        replies: Sequence[bytes] = (),
        first_core: int = 0,
    ) -> AsyncIterator[tuple[Launch, Contender]]:
        """Yields what to start a program with, then waits until each of its queues is polled.

        Device 0 loops the `queues`, and device 1 any `replies`. Cores are counted from the last.
        """
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir=self._folder)))
        contender = Contender(folder)
        server = await asyncio.start_unix_server(
            lambda reader, writer: contender.links.append((reader, writer)), folder / "tap"
        )
        self.callback(server.close)
        files = {f"in{number}": frames for number, frames in enumerate(queues)}
        sources = [f"net_pcap0{''.join(f',rx_pcap={name}' for name in files)},infinite_rx=1"]
        if replies:
            files["replies"] = replies
            sources.append("net_pcap1,rx_pcap=replies,infinite_rx=1")
        for name, frames in files.items():
            (folder / name).write_bytes(capture_bytes(Record(0, frame) for frame in frames))
        cores = sorted(os.sched_getaffinity(0), reverse=True)[first_core:][: len(queues)]
        launch = Launch(
            [*sources, *(f"net_null{n},no-rx=1" for n in range(len(sources), devices))],
            cores=sorted(cores),
            buffers=sum(map(len, files.values())) + SPARE_BUFFERS * len(queues),
            environment={"LD_PRELOAD": str(self._tools / "libtap.so")},
            hugepages=self._hugepages,
        )
        yield launch, contender
        async with asyncio.timeout(TIMEOUT_S):
            while len(contender.links) < len(queues):
                await asyncio.sleep(0.01)


def _acl_words(rule: Filter) -> bytes:
    networks = (n for net in (rule.src, rule.dst) for n in (int(net[0]), net.prefixlen))
    return struct.pack(
        "<10I", rule.proto, 0xFF if rule.proto else 0, *networks, *rule.sports, *rule.dports
    )

"""One real rewriter that runs chain after chain, a frame at a time, since starting one is slow."""

import asyncio
import struct
from contextlib import ExitStack, contextmanager

from chainfold.common.paths import scratch_folder
from chainfold.controller.rewriter.client import TICKS_PER_SECOND
from chainfold.topologies.replay.captures import capture_bytes
from chainfold.topologies.runtime.rewriters import REPEATABLE, Launch, running_rewriter

PORTS = range(10)
APART = 100_000  # Seconds in which every flow expires.
_RECORD = struct.Struct("=4I")


class Resident:
    """Its devices are capture files that grow. A step never reads past the frames that it names."""

    def __init__(self, wait, rewriter, inputs, outputs):
        self.wait = wait
        self.rewriter = rewriter
        self._inputs = inputs
        self._outputs = outputs  # By core, then by port.
        self._sent = [[0 for _ in PORTS] for _ in outputs]
        self._ticks = 0

    def load(self, compiled, timed=False):
        """`timed` says that it has other state than flows to forget, such as a router's."""
        self._ports = compiled.plan.ports
        self._stateful = bool(compiled.plan.shard_by) or timed
        self.wait(self.rewriter.load(0, compiled.program.data))

    def forget(self, seconds=APART):
        if self._stateful:
            self._ticks += seconds * TICKS_PER_SECOND
            self.wait(self.rewriter.set_clock(self._ticks))

    def send(self, port, *frames):
        return self.collect(self.feed(port, frames))

    def exchange(self, ports, port, frames):
        """For a program that was not put there by `load`. `ports` names each device."""
        self._ports = ports
        return self.send(port, *frames)

    def feed(self, port, frames):
        device = self._ports.index(port)
        self._inputs[device].write(b"".join(_RECORD.pack(0, 0, len(f), len(f)) + f for f in frames))
        return self.wait(self.rewriter.step(device, len(frames)))

    def collect(self, state):
        """What has left since the last call."""
        outputs = []
        for core, files, before in zip(state["cores"], self._outputs, self._sent, strict=True):
            for n, count in enumerate(core["sent"]):
                outputs += [
                    (self._ports[n], _next_frame(files[n])) for _ in range(count - before[n])
                ]
                before[n] = count
        return outputs


def _next_frame(file):
    if not file.tell():
        file.read(len(capture_bytes([])))
    return file.read(_RECORD.unpack(file.read(_RECORD.size))[2])


@contextmanager
def resident(cores, *more):
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        wait = stack.enter_context(asyncio.Runner()).get_loop().run_until_complete
        inputs = [stack.enter_context((folder / f"in{n}").open("wb", 0)) for n in PORTS]
        for file in inputs:
            file.write(capture_bytes([]))
        devices = [
            f"net_pcap{n},rx_pcap=in{n}" + "".join(f",tx_pcap=out{n}.{c}" for c in range(cores))
            for n in PORTS
        ]
        options = [
            "--software",
            "--stepped",
            "--sleep",
            "--flows",
            "8192",
            *REPEATABLE,
            *map(str, more),
        ]
        running = running_rewriter("the rewriter", folder, Launch(devices, options, cores))
        rewriter = wait(running.__aenter__())
        stack.callback(lambda: wait(running.__aexit__(None, None, None)))
        outputs = [
            [stack.enter_context((folder / f"out{n}.{core}").open("rb", 0)) for n in PORTS]
            for core in range(cores)
        ]
        yield Resident(wait, rewriter, inputs, outputs)

"""A carrier NAT on the real rewriter and the real clocks, to crash, restart, and step the clock under."""

import asyncio
import os
import signal
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import pytest

from chainfold.common.paths import scratch_folder
from chainfold.controller.rewriter.client import RewriterClient
from chainfold.topologies.replay.captures import capture_bytes
from chainfold.topologies.runtime.rewriters import Launch, start_rewriter
from support.carrier import Edge, X, chain_text
from support.packets import parse, udp
from support.resident import PORTS, Resident


def stepped_clock(file):
    """The environment of a process whose wall clock is ahead by what `file` says, such as +60."""
    libraries = [*Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")]
    if not libraries:
        pytest.skip("it needs libfaketime")
    return {
        "LD_PRELOAD": str(libraries[0]),
        "FAKETIME_TIMESTAMP_FILE": str(file),
        "FAKETIME_NO_CACHE": "1",
        "DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",
    }


def set_step(file, seconds):
    file.with_suffix(".new").write_text(f"{seconds:+}\n")
    file.with_suffix(".new").replace(file)


class Machine:
    """One rewriter at a time runs on it, with the same socket and log folder."""

    def __init__(self, folder, logs):
        self.folder, self.logs = folder, logs
        self.socket = folder / "r.sock"
        self._environment = {}
        self._running = ExitStack()

    def step_clock(self, seconds):
        """To so far from the true time. The first call must come before `start`."""
        set_step(self.folder / "step", seconds)
        self._environment = stepped_clock(self.folder / "step")

    def start(self, *options, cores=1, **settings):
        stack = self._running
        self.wait = stack.enter_context(asyncio.Runner()).get_loop().run_until_complete
        inputs = [stack.enter_context((self.folder / f"in{n}").open("wb", 0)) for n in PORTS]
        for file in inputs:
            file.write(capture_bytes([]))
        devices = [
            f"net_pcap{n},rx_pcap=in{n}" + "".join(f",tx_pcap=out{n}.{c}" for c in range(cores))
            for n in PORTS
        ]
        options = ["--software", "--stepped", "--sleep", "--flows", "8192", *map(str, options)]
        launch = Launch(devices, options, cores, environment=self._environment, logs=self.logs)
        self._daemon, _ = start_rewriter("r", self.folder, launch)
        stack.callback(self._daemon.stop)
        link = self.wait(self._daemon.when_ready(lambda: RewriterClient.connect("r", self.socket)))
        stack.callback(link.close)
        outputs = [
            [stack.enter_context((self.folder / f"out{n}.{c}").open("rb", 0)) for n in PORTS]
            for c in range(cores)
        ]
        self.nat = Edge(Resident(self.wait, link, inputs, outputs), self.folder)
        self.nat.load(chain_text(**settings))

    def open(self, subscriber, count, first=1):
        """Tries so many new flows, and returns the public endpoints that they get."""
        flows = (udp(f"{subscriber}:{n}", f"{X}:53") for n in range(first, first + count))
        return {parse(frame).source for frame in self.nat.out(*flows)}

    def stop(self):
        self._running.close()

    close = stop

    def crash(self):
        os.kill(self._daemon.pid, signal.SIGKILL)
        self.stop()

    def reboot(self):
        """What is beside the socket is in memory on a real server."""
        self.stop()
        for path in self.folder.glob("r.sock.*"):
            if path.is_file():
                path.unlink()


@pytest.fixture
def machine(tmp_path):
    with scratch_folder() as folder:
        own = Machine(folder, tmp_path / "logs")
        yield own
        own.stop()


def write_released_log(folder, settings, ended, lasting, megabytes, pool):
    """A run of the release that kept no ledgers, which ends at the Unix time `ended`.

    It maps the UDP endpoints in `lasting` first. Then come flows on `pool` that ended long ago.
    """

    def line(seconds, event, more=""):
        time = datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6]
        return f'{{"time":"{time}Z","event":"{event}"{more}}}\n'

    def mapping(endpoint):
        address, port = endpoint.split(":")
        return (
            ',"nat":0,"subscriber":"100.64.9.9","inside_port":40000,"protocol":"udp",'
            f'"public":"{address}","port":{port}'
        )

    start = ended - 3600
    since = ',"since":' + line(start, "")[8:34]
    flows = [mapping(endpoint) for endpoint in pool]
    filler = "".join(line(start, "map", flow) for flow in flows)
    filler = (filler + "".join(line(start + 300, "unmap", flow + since) for flow in flows)).encode()
    filler *= max(1, 2**20 // len(filler))
    folder.mkdir(parents=True, exist_ok=True)
    after, parts = 0, range(0, megabytes, 64)
    for number, done in enumerate(parts):
        header = f',"format":1,"run":"00000000000000aa","part":{number},"after":{after}'
        with (folder / f"nat-20260101T000000Z-00000000000000aa-{number:06}.jsonl").open(
            "wb"
        ) as file:
            file.write((line(start, "file", header) + settings).encode())
            file.writelines(line(start, "map", mapping(e)).encode() for e in lasting if not number)
            while file.tell() < min(64, megabytes - done) * 2**20:
                file.write(filler)
            file.write(line(ended, "alive").encode())
            after = file.tell()


def settings_line(folder):
    return max(folder.glob("nat-*")).read_text().splitlines(keepends=True)[1]

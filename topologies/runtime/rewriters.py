"""Starts the rewriter on DPDK's virtual devices."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from chainfold.common.errors import ChainfoldError
from chainfold.common.paths import PACKAGE
from chainfold.controller.rewriter.client import HolddownPorts, RewriterClient
from chainfold.synthesizer.model.opaque import Opaque
from chainfold.topologies.runtime.processes import Daemon

REPEATABLE = ("--seed", "1", "--manual-clock")
LOGS = Path("logs")  # Within the folder that a rewriter runs in.
LONGEST_FRAME = 16384
MOST_DEVICES = 32
_MBUF_OVERHEAD = 384
_BASE_MEGABYTES = 48


def binary() -> Path:
    """The rewriter that was built with the package, unless CHAINFOLD_REWRITER names another."""
    path = Path(os.environ.get("CHAINFOLD_REWRITER") or str(PACKAGE / "bin" / "chainfold-rewriter"))
    if not os.access(path, os.X_OK):
        remedy = "install DPDK and jansson (apt-get install libdpdk-dev libjansson-dev), then install chainfold again"
        raise ChainfoldError(None, "this chainfold was installed without its rewriter", remedy)
    return path.absolute()


@dataclass(frozen=True)
class Launch:
    devices: Sequence[str]  # DPDK's --vdev arguments.
    options: Sequence[str] = ()
    cores: Sequence[int] | int = 1  # Processors to pin to, or a number of unpinned cores.
    buffers: int = 4096
    buffer_size: int = 2048
    environment: Mapping[str, str] = field(default_factory=dict)
    logs: Path = LOGS
    hugepages: bool = False  # They must have been reserved.


@dataclass(frozen=True)
class Start:
    """What a rack's rewriters begin with."""

    ticks: int = 0  # The time that their manual clock is set to.
    resting: Sequence[HolddownPorts] = ()
    logs: Path = LOGS
    workers: Sequence[Opaque] = ()  # The chain's opaque functions, for those on rings.


def eal_arguments(launch: Launch) -> list[str]:
    if isinstance(launch.cores, int):
        anywhere = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        cores = [f"{n}@({anywhere})" for n in range(launch.cores)]
    else:
        cores = [f"{n}@{processor}" for n, processor in enumerate(launch.cores)]
    megabytes = (
        _BASE_MEGABYTES + launch.buffers * (launch.buffer_size + _MBUF_OVERHEAD) * 2 // 2**20
    )
    memory = ["--no-huge", "--no-shconf", "-m", str(megabytes)]
    return [
        *(["--in-memory"] if launch.hugepages else memory),
        *("--no-pci", "--no-telemetry", "--log-level=error", "--lcores", ",".join(cores)),
        *(f"--vdev={device}" for device in launch.devices),
    ]


def start_rewriter(name: str, folder: Path, launch: Launch) -> tuple[Daemon, Path]:
    """Returns the process, and the control socket that it is about to make."""
    if len(launch.devices) > MOST_DEVICES:
        cause = f"the chain has {len(launch.devices)} ports, and DPDK drives {MOST_DEVICES} devices at most"
        raise ChainfoldError(None, cause, "run it through a switch")
    socket = control_socket(name, folder)
    command = [
        str(binary()),
        *eal_arguments(launch),
        *("--", "--control", socket.name, "--attached", "--log", str(launch.logs)),
        *("--buffers", str(launch.buffers), "--buffer-size", str(launch.buffer_size)),
        *launch.options,
        *os.environ.get("CHAINFOLD_REWRITER_OPTIONS", "").split(),
    ]
    environment = {"RUNTIME_DIRECTORY": str(folder), **launch.environment}
    return Daemon(name, command, folder, environment), socket


def control_socket(name: str, folder: Path) -> Path:
    return folder / f"{name.replace(' ', '-')}.sock"


@asynccontextmanager
async def running_rewriter(
    name: str, folder: Path, launch: Launch
) -> AsyncIterator[RewriterClient]:
    daemon, socket = start_rewriter(name, folder, launch)
    try:
        rewriter = await daemon.when_ready(lambda: RewriterClient.connect(name, socket))
    except BaseException:
        daemon.stop()
        raise
    try:
        yield rewriter
    finally:
        rewriter.close()
        daemon.stop_cleanly()


def on_link(interface: str, mtu: int, options: Sequence[str], logs: Path = LOGS) -> Launch:
    """A rewriter that sleeps when idle, on a Linux interface."""
    size = max(2048, 1 << (mtu + 128).bit_length())
    device = (
        f"net_af_packet0,iface={interface},framesz={size},blocksz={max(size, 65536)},framecnt=1024"
    )
    return Launch([device], ["--sleep", *options], buffers=2048, buffer_size=size, logs=logs)

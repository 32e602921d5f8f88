"""BMv2's simple_switch_grpc, running the P4 program freshly compiled."""

import asyncio
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from chainfold.controller import p4runtime
from chainfold.controller.artefacts import Artefacts
from chainfold.synthesizer.errors import ChainfoldError, Place
from chainfold.synthesizer.p4.p4info import Schema
from chainfold.synthesizer.p4.source import P4INFO, V1MODEL, folder_or_bundled
from chainfold.topologies import processes
from chainfold.topologies.processes import Daemon
from chainfold.topologies.switch import Progress

# Inside the lab's own network namespace, which also confines a Thrift server, if the build has one.
HOST, PORT = "127.0.0.1", 9559
ADDRESS = f"{HOST}:{PORT}"


def compile_p4(source: Path, folder: Path) -> tuple[Path, Path]:
    """Return the P4Info and the switch's configuration."""
    p4info, config = folder / P4INFO, folder / "v1model.json"
    if not source.is_file():
        raise ChainfoldError(
            None, f"cannot read '{source}'", "give --p4src a copy of the p4src folder"
        )
    command = [
        processes.find("p4c-bm2-ss"),
        source.name,
        "-o",
        config.absolute(),
        "--p4runtime-files",
        p4info.absolute(),
    ]
    # An edited copy may include files from anywhere, so its build is never kept.
    bundled = source.parent == folder_or_bundled(None)
    kept = _kept_build(source, str(command[0])) if bundled else None
    if kept and kept.is_dir():
        with suppress(OSError):
            return Path(shutil.copy(kept / p4info.name, p4info)), Path(
                shutil.copy(kept / config.name, config)
            )
    done = subprocess.run(
        list(map(str, command)), cwd=source.parent, capture_output=True, text=True, check=False
    )
    if done.returncode:
        found = re.search(r"^(\S+)\((\d+)\): ?(.*error.*)", done.stderr, re.MULTILINE)
        place = Place(str(source.parent / found[1]), int(found[2])) if found else Place(str(source))
        raise ChainfoldError(
            place,
            f"p4c says: {found[3] if found else done.stderr.strip()}",
            "correct the P4 source",
        )
    if kept:
        _keep(kept, p4info, config)
    return p4info, config


def _keep(folder: Path, *files: Path) -> None:
    with suppress(OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, ignore_cleanup_errors=True) as staging:
            for file in files:
                shutil.copy(file, staging)
            Path(staging).rename(folder)


def _kept_build(source: Path, compiler: str) -> Path:
    """Where p4c's output for just these files and this compiler is kept, since p4c is slow."""
    digest = hashlib.sha256(
        f"{source.name} {compiler} {Path(compiler).stat().st_mtime_ns}".encode()
    )
    for path in sorted(path for path in source.parent.rglob("*") if path.is_file()):
        digest.update(
            str(path.relative_to(source.parent)).encode() + b"\0" + path.read_bytes() + b"\0"
        )
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "chainfold" / "p4-1" / digest.hexdigest()


class BMv2:
    def __init__(self, folder: Path, p4src: Path) -> None:
        self._folder = folder
        self._source = p4src / V1MODEL
        self._switch: p4runtime.P4Switch | None = None
        os.environ.update(no_grpc_proxy=HOST)

    async def start(self, ports: dict[int, str], cleanup: AsyncExitStack) -> p4runtime.P4Switch:
        p4info, config = compile_p4(self._source, self._folder)
        await self.launch(ports, cleanup)
        schema = Schema(p4info, Place(str(self._source)))
        connection = p4runtime.connect("BMv2", ADDRESS, schema, p4info, config)
        self._switch = await cleanup.enter_async_context(connection)
        return self._switch

    async def launch(self, ports: dict[int, str], cleanup: AsyncExitStack) -> None:
        """Run the switch, with no pipeline yet."""
        command = [processes.find("simple_switch_grpc"), "--no-p4", "--device-id", "1"]
        for number, name in ports.items():
            # With offloads on, libpcap sizes its ring for 64 KiB frames, and it then holds only 32.
            processes.run(
                "ethtool", "-K", name, "tx", "off", "sg", "off", "gso", "off", "gro", "off"
            )
            command += ["--interface", f"{number}@{name}"]
        daemon = Daemon("BMv2", [*command, "--", "--grpc-server-addr", ADDRESS], self._folder, {})
        cleanup.callback(daemon.stop)
        (await daemon.when_ready(lambda: asyncio.open_connection(HOST, PORT)))[1].close()

    async def load(self, artefacts: Artefacts, counted: bool) -> None:
        assert self._switch
        await self._switch.load(artefacts)

    async def entry_packets(self, artefacts: Artefacts) -> list[int | None]:
        assert self._switch
        return await self._switch.entry_packets(artefacts)

    async def progress(self) -> Progress:
        assert self._switch
        dropped, forwarded = await self._switch.counter("outcomes")
        return Progress(dropped + forwarded, forwarded)
